"""Runs RewardGuard's commands in this process, as a user's shell would."""

import json
from pathlib import Path
from typing import Any

from click.testing import CliRunner

from rewardguard_core import strict_json
from rewardguard_core.cli import main

CANDIDATE_NAME = "candidate"


class CommandError(Exception):
    """A command that prepares a candidate did not pass."""


def run_command(workspace: Path, *arguments: object) -> dict[str, Any]:
    """Return the command's `--json` output."""
    runner = CliRunner(env={"REWARDGUARD_HOME": str(workspace)})
    result = runner.invoke(main, [*map(str, arguments), "--json"], catch_exceptions=False)
    if not result.stdout:
        raise CommandError(f"`{arguments[0]}` exited with status {result.exit_code}: {result.stderr}")
    output: dict[str, Any] = json.loads(result.stdout)
    return output


def require_pass(workspace: Path, *arguments: object) -> None:
    output = run_command(workspace, *arguments)
    if output["status"] != "PASS":
        raise CommandError(f"`{arguments[0]}` returned {output['status']}: {output['reason']}")


def sign_policy(workspace: Path, path: Path, policy: dict[str, Any]) -> None:
    """Write `policy` in the commands' own encoding, so that running them again leaves its digest unchanged."""
    path.write_bytes(strict_json.encode(policy))
    require_pass(workspace, "sign", path)
