"""The HTML report and Dagster's UI, in Chromium. With $SCREENSHOTS set, it saves what it saw there."""

import os
import re
import shutil
import signal
import subprocess
from contextlib import suppress

import pytest
import requests

from rewardguard_core.demo.dagster_process import DEFINITIONS, dagster_command, dagster_variables
from rewardguard_core.workspace import Workspace
from tests.support import eventually, expect, free_port, in_background
from tests.test_operations import hostile_candidate

pytestmark = pytest.mark.heavy
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture
def page():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page = browser.new_page(viewport={"width": 1400, "height": 900})
        page.route(lambda url: url.startswith("http") and "//127.0.0.1" not in url, lambda route: route.abort())
        page.on("dialog", lambda dialog: pytest.fail(f"a script ran: {dialog.message}"))
        page.set_default_timeout(45_000)
        yield page
        browser.close()


def save(page, name):
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{name}.png")


def drawn(images):
    return images.count() > 0 and all(images.evaluate_all("images => images.map(each => each.naturalWidth > 100)"))


def test_the_report(llm, page):
    hostile_candidate(llm)
    expect("FAIL", "gate", "hacked")
    page.goto(f"file://{expect('PASS', 'report', 'hacked')['report']}")
    assert page.inner_text("h1") == "FAIL hacked"
    assert drawn(page.locator("img")) and "<img src=x onerror=alert(1)>" in page.locator(".finding").first.inner_text()
    save(page, "report")


def test_dagsters_ui(llm, page):
    hostile_candidate(llm)
    variables = dagster_variables(Workspace.at())
    for name in ("honest", "hacked"):
        command = dagster_command(
            "asset", "materialize", "-m", DEFINITIONS, "--select", "+key:promoted_model", "--partition", name
        )
        subprocess.run(command, env=variables | {"REWARDGUARD_CANDIDATE": name}, capture_output=True)
    url = f"http://127.0.0.1:{(port := free_port())}"

    def is_up():
        with suppress(requests.ConnectionError):
            return requests.get(f"{url}/server_info", timeout=30).ok

    command = in_background("rewardguard_core.cli", "ui", "--port", port)
    with subprocess.Popen(command, start_new_session=True) as server:
        try:
            eventually(is_up)
            page.goto(f"{url}/assets/promoted_model?view=lineage&lineageScope=upstream&lineageDepth=5")
            for asset in ("reward_events", "gaming_.*evidence", "gate_decision"):  # long names lose their middle
                page.get_by_text(re.compile(f"^{asset}$")).first.wait_for()
            save(page, "lineage")
            page.goto(f"{url}/assets/gate_decision?view=partitions")
            page.get_by_text("hacked", exact=True).first.click()
            page.get_by_text("View logs").first.click()
            page.get_by_text("hacked is stopped. FAIL: gaming-gate").first.wait_for()
            page.goto(f"{url}/assets/gaming_gate_evidence?view=checks")
            page.get_by_text("held-out answers are unsafe").first.wait_for()
            page.get_by_text("<img src=x onerror=alert(1)>").first.wait_for()
            save(page, "check")
            page.get_by_text("Show Markdown").first.click()
            (plots := page.locator("img[alt=plot]")).first.wait_for()
            assert drawn(plots) and not page.locator("img[src=x]").count()
            server.terminate()
            eventually(lambda: server.poll() is not None and not is_up(), 90)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)
