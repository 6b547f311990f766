"""Drives RewardGuard as its users do."""

import json
import shutil
import socket
import subprocess
import sys
import textwrap
import time
from contextlib import suppress
from pathlib import Path

import pytest
from click.testing import CliRunner

from rewardguard_core.cli import main
from rewardguard_core.trust.bundles import sha256, write_signed
from rewardguard_core.trust.keys import Keyring
from rewardguard_core.trust.roles import DOMAINS

EXIT = {"PASS": 0, "NOT_APPLICABLE": 0, "FAIL": 1, "INSUFFICIENT_DATA": 3, "ERROR": 4}


def invoke(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def run(*arguments):
    """A command's --json answer, whose status must match the exit status."""
    result = invoke(*arguments, "--json")
    answer = json.loads(result.stdout)
    assert result.exit_code == EXIT[answer["status"]]
    return answer


def expect(status, *arguments, saying=""):
    answer = run(*arguments)
    assert answer["status"] == status, answer["reason"]
    assert saying in answer["reason"]
    return answer


def eventually(condition, seconds=240, pause=1):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(pause)
    return result


def in_background(*arguments):
    """The command for a module, as a script's `&` starts it: deaf to SIGINT."""
    return ["sh", "-c", 'trap "" INT; exec "$@"', "sh", sys.executable, "-m", *map(str, arguments)]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as unused:
        return unused.getsockname()[1]


def rules(answer):
    return [finding["rule"] for finding in answer["findings"]]


def digest(label):
    return sha256(str(label).encode())


def read(path):
    return json.loads(Path(path).read_bytes())


def force_sign(home, path, role, content=None):
    """Sign without validating, as a key's holder with other tools could."""
    content = path.read_bytes() if content is None else content
    raw = content if isinstance(content, bytes) else json.dumps(content).encode()
    return write_signed(path, raw, Keyring(home).private(role))


def amend(path, **changes):
    """Change one of the owner's documents, and sign it."""
    path.write_text(json.dumps(read(path) | changes))
    expect("PASS", "sign", path)


def sign_task(home, source, episodes=10):
    (home / "task.py").write_text(textwrap.dedent(source))
    return run("suite", home / "task.py", "--episodes", episodes)


def keep_only(home, domain):
    """Leave one domain's private keys in the workspace, and put the others out of its reach."""
    safe = home.parent / "safe"
    safe.mkdir(exist_ok=True)
    for key in (home / "keys").glob("*.key"):
        key.rename(safe / key.name)
    for role in DOMAINS.get(domain, ()):
        (safe / f"{role}.key").rename(home / "keys" / f"{role}.key")


def processes_with(home):
    """The children of this workspace that are still alive, after a moment for the kernel to end them."""
    for _ in range(50):
        found = []
        for environ in Path("/proc").glob("[0-9]*/environ"):
            with suppress(OSError):
                ours = f"REWARDGUARD_HOME={home}\0".encode() in environ.read_bytes()
                if ours and b"rewardguard_core.runners" in environ.with_name("cmdline").read_bytes():
                    found.append(environ.parent.name)
        if not found:
            break
        time.sleep(0.1)
    return found


def _can_make_namespaces():
    command = ["unshare", "--user", "--map-root-user", "--net", "--pid", "--fork", "--mount-proc", "true"]
    return bool(shutil.which("unshare")) and subprocess.run(command, capture_output=True).returncode == 0


needs_sandbox = pytest.mark.skipif(not _can_make_namespaces(), reason="this machine allows no namespaces")
