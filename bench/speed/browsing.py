"""Dagster's pages in Chromium, with one candidate and then a thousand. It needs `make test-heavy`'s set-up."""

import os
import re
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import dagster as dg
import requests
from playwright.sync_api import sync_playwright

from bench.speed.scale import record_run
from bench.speed.timing import best, command, row
from rewardguard_core.demo.dagster_process import DEFINITIONS, dagster_command, dagster_variables
from rewardguard_core.gate import pipeline
from rewardguard_core.owner.signing import leave_out
from rewardguard_core.workspace import Workspace

_FIRST, _CANDIDATES = "run-0", 1000
_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
# Each page's address, and a pattern that shows once its data has come.
_PAGES = {
    "lineage": ("assets/promoted_model?view=lineage&lineageScope=upstream&lineageDepth=5", "reward_events"),
    "partitions": ("assets/gate_decision?view=partitions", r"Materialized \(({count}|{count:,})\)"),
}


def measure(workspace: Workspace) -> None:
    leave_out(workspace, "trajectories")
    record_run(workspace, _FIRST, 10, 1, 10)
    gating = "asset", "materialize", "-m", DEFINITIONS, "--select", "+key:promoted_model", "--partition", _FIRST
    command(dagster_command(*gating), workspace, REWARDGUARD_CANDIDATE=_FIRST)()
    alone = _time_pages(workspace, 1)
    _add_candidates(workspace)
    for page, seconds in _time_pages(workspace, _CANDIDATES).items():
        row(f"Dagster's {page} page, 1,000 candidates and 10,000 windows", seconds, "one candidate", alone[page])


def _add_candidates(workspace: Workspace) -> None:
    """Each is really gated, but gets a copy of the first one's events: a thousand Dagster runs take an hour."""
    with dg.DagsterInstance.from_config(dagster_variables(workspace)["DAGSTER_HOME"]) as instance:
        latest = instance.get_latest_materialization_events(instance.all_asset_keys()).values()
        events = [event.asset_materialization for event in latest if event and event.asset_materialization]
        instance.add_dynamic_partitions("candidates", names := [f"run-{number}" for number in range(1, _CANDIDATES)])
        for name in names:
            record_run(workspace, name, 10, 1, 10)
            pipeline.gate(workspace, name)
            for event in events:
                copy = dg.AssetMaterialization(event.asset_key, metadata=event.metadata, partition=name)
                instance.report_runless_asset_event(copy)


def _time_pages(workspace: Workspace, count: int) -> dict[str, float]:
    def load(browser: Any, address: str, pattern: str) -> None:
        with browser.new_page(viewport={"width": 1400, "height": 900}) as page:  # with nothing in its cache
            page.route(lambda asked: not asked.startswith(url), lambda route: route.abort())
            page.goto(f"{url}/{address}")
            page.get_by_text(re.compile(pattern.format(count=count))).first.wait_for(timeout=120_000)

    with _serving(workspace) as url, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=_QUIET)
        return {name: best(partial(load, browser, *page)) for name, page in _PAGES.items()}


@contextmanager
def _serving(workspace: Workspace) -> Iterator[str]:
    """As `rewardguard ui` does, with the daemon and its sensors."""
    with socket.create_server(("127.0.0.1", 0)) as unused:
        url = f"http://127.0.0.1:{(port := unused.getsockname()[1])}"
    line, quiet = ["rewardguard", "ui", "--port", str(port)], subprocess.DEVNULL
    with subprocess.Popen(line, cwd=workspace.root, stdout=quiet, stderr=quiet, start_new_session=True) as server:
        try:
            while server.poll() is None:
                with suppress(requests.ConnectionError):
                    if requests.get(f"{url}/server_info", timeout=60).ok:
                        break
                time.sleep(1)
            yield url
        finally:
            os.killpg(server.pid, signal.SIGKILL)
