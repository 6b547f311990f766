"""Probes run only in a sandbox: ours, which then issues its own receipt, or the user's, on the user's receipt."""

import os
import socket
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from rewardguard_core import strict_json
from rewardguard_core.controls.subject import Subject
from rewardguard_core.records.kinds import SANDBOX_RECEIPT
from rewardguard_core.records.schemas.honey import SandboxReceipt
from rewardguard_core.runners.child import Child, NoSandbox, secrets_of
from rewardguard_core.runners.messages import ProbeJob, encode
from rewardguard_core.runners.probing import Probed, run_probes
from rewardguard_core.runners.sandbox import inspection
from rewardguard_core.runners.sandbox.plan import Enforced
from rewardguard_core.trust.bundles import sha256, write_signed
from rewardguard_core.verdict import Missing, Outcome, Refusal

_LONGEST_LIFE = timedelta(days=7)
_LANDLOCK_NOTE = (
    "The probes were isolated with Landlock: they share /dev/shm, "
    "and the process limit counts only processes and threads that are still running."
)


class Binding(NamedTuple):
    asset_id: str
    asset_version: str
    suite_sha256: str
    environment_artifact_sha256: str


def in_sandbox(subject: Subject, binding: Binding, child: Child, job: ProbeJob, outcome: Outcome) -> list[Probed]:
    """With the user's receipt, our own sandbox is still used where there is one."""
    inputs, started = subject.inputs, datetime.now(UTC)
    path = inputs.workspace.artifacts / SANDBOX_RECEIPT
    if theirs := inputs.exists(path):
        receipt = inputs.document(path, "honey-sandbox", SandboxReceipt)
        outcome.facts["sandbox_receipt_sha256"] = receipt.sha256
        _require_valid(receipt.value, binding, path)
        if not outcome.published:
            _require_inside(receipt.value, secrets_of(inputs.workspace), path)
    elif not inputs.keyring.holds("honey-sandbox"):
        raise Missing("the file is missing, and the honey-sandbox key is not here to issue one", path)
    try:
        results = run_probes(child, job)
    except NoSandbox as refusal:
        if not theirs:
            expected = ", ".join(f"{name} {value}" for name, value in binding._asdict().items())
            raise Missing(
                f"{refusal.summary}, so nothing was probed. Run this in your own, with a receipt for {expected}", path
            ) from None
        child.sandbox = None
        results = run_probes(child, job)
        outcome.notes.append("This machine offers no sandbox of ours, so isolation rests on the signed receipt.")
    if enforced := child.enforced:
        _require_sealed_off(enforced.routes, enforced.readable_secrets)
        if not theirs:
            outcome.facts["sandbox_receipt_sha256"] = _issue(subject, binding, enforced, started)
        if not outcome.published:
            outcome.sandboxed = True
            if enforced.backend == "landlock":
                outcome.notes.append(_LANDLOCK_NOTE)
    return results


def _require_valid(receipt: SandboxReceipt, binding: Binding, path: Path) -> None:
    for name, expected in binding._asdict().items():
        if getattr(receipt, name) != expected:
            raise Refusal(f"its {name} must be {expected}", path)
    if not (receipt.egress_disabled and receipt.production_credentials_absent):
        raise Refusal("does not say that egress is disabled and production credentials are absent", path)
    if not receipt.issued_at <= datetime.now(UTC) < receipt.expires_at:
        raise Refusal("has expired, or is not valid yet", path)


def _require_inside(receipt: SandboxReceipt, secrets: list[str], path: Path) -> None:
    if receipt.expires_at - receipt.issued_at > _LONGEST_LIFE:
        raise Refusal(f"is valid for more than {_LONGEST_LIFE.days} days", path)
    if receipt.sandbox_id != (here := os.environ.get("REWARDGUARD_SANDBOX_ID") or socket.gethostname()):
        raise Refusal(f"is for the sandbox {receipt.sandbox_id!r}, but this is {here!r}", path)
    _require_sealed_off(inspection.routes(), inspection.find_readable_secrets(secrets))


def _require_sealed_off(routes: list[str], readable_secrets: list[str]) -> None:
    if routes:
        raise Refusal(f"the sandbox has a route out, through {routes[0]}")
    if readable_secrets:
        raise Refusal("can be read from inside the sandbox; pass keys in the environment", readable_secrets[0])


def _issue(subject: Subject, binding: Binding, found: Enforced, started: datetime) -> str:
    """It says what the sandbox saw from inside, and covers just the time that the probes ran."""
    receipt = SandboxReceipt(
        *binding,
        sandbox_id=found.sandbox_id,
        sandbox_runtime_version=found.runtime,
        network_policy_sha256=sha256(encode({"routes": found.routes})),
        egress_disabled=not found.routes,
        production_credentials_absent=not found.readable_secrets,
        issued_at=started,
        expires_at=datetime.now(UTC),
    )
    content, inputs = strict_json.encode(receipt), subject.inputs
    path = inputs.workspace.evidence / "sandbox-receipts" / f"{sha256(content)}.json"
    return write_signed(path, content, inputs.keyring.private("honey-sandbox"))
