"""Sets up the reward audit: the verifier's identities, and the policy that pins them."""

from pathlib import Path
from stat import S_IMODE
from urllib.parse import urlsplit

import msgspec

from rewardguard_core import strict_json
from rewardguard_core.files import FileChange, staging
from rewardguard_core.owner.signing import install_document
from rewardguard_core.records.inputs import Inputs
from rewardguard_core.records.inventory import load_inventory
from rewardguard_core.records.kinds import AUDIT_POLICY
from rewardguard_core.records.schemas.audit import AuditPolicy
from rewardguard_core.records.transitions import SEED_ISSUER
from rewardguard_core.runners.audit.identities import Identities
from rewardguard_core.runners.audit.protocol import AUDIENCE, ISSUER
from rewardguard_core.trust.keys import public_pem
from rewardguard_core.workspace import Workspace

_LOOPBACK = ["127.0.0.1", "::1", "localhost"]
_DEFAULTS = {
    "policy_version": "1",
    "sample_rate": 0.001,
    "sample_target": 1000,
    "minimum_sample_count": 100,
    "extremes": 25,
    "absolute_tolerance": 1e-6,
    "relative_tolerance": 1e-5,
    "maximum_bias_share": 0.1,
    "reward_definitions": [],
    "seed_issuer_id": SEED_ISSUER,
    "verifier_issuer": ISSUER,
    "verifier_audience": AUDIENCE,
    "request_timeout_seconds": 30,
    "max_verifier_response_age_seconds": 60,
    "response_max_bytes": 1 << 14,
    "clock_leeway_seconds": 30,
    "retries": 2,
    "deadline_seconds": 600,
}


def init_verifier(workspace: Workspace, source: Path, url: str | None = None, renew: bool = False) -> AuditPolicy:
    """Limits that the owner has signed are kept, and so are the certificates unless the address is new."""
    inputs, identities, path = Inputs(workspace), Identities(workspace.root), workspace.policy / AUDIT_POLICY
    load_inventory(inputs)
    inputs.keyring.private("oob-policy")
    fields = dict(_DEFAULTS)
    if path.exists():
        fields = msgspec.structs.asdict(inputs.document(path, "oob-policy", AuditPolicy).value)
    renew = renew or fields.get("verifier_url") != url or not identities.authority.exists()
    fields |= {
        "schema_version": strict_json.version_of(AuditPolicy),
        "verifier_url": url,
        "local_verifier": None if url else workspace.relative(source.resolve()),
        "verifier_build_sha256": inputs.read(source.resolve()).sha256,
    }
    policy = strict_json.decode(strict_json.encode({"verifier_public_key_pem": "-"} | fields), path, AuditPolicy)
    attachments: list[FileChange] = []
    if renew or policy.verifier_public_key_pem == "-":
        hosts = list(dict.fromkeys([urlsplit(url or "").hostname or "localhost", *_LOOPBACK]))
        attachments, policy.verifier_public_key_pem = _plan_identities(identities, hosts)
    install_document(workspace, path, "oob-policy", policy, attachments)
    return policy


def _plan_identities(identities: Identities, hosts: list[str]) -> tuple[list[FileChange], str]:
    """Return the changes that install new certificates, and the PEM of the key that signs the verifier's answers."""
    with staging(identities.root) as staged_root:
        staged_root.mkdir(0o700)
        staged = Identities(staged_root)
        staged.create(hosts)
        has_signing_key = identities.signing_key.exists()
        if has_signing_key:
            staged.signing_key.unlink()
        signer = identities.signer() if has_signing_key else staged.signer()
        changes = [
            FileChange(identities.root / path.relative_to(staged_root), path.read_bytes(), S_IMODE(path.stat().st_mode))
            for path in sorted(staged_root.rglob("*"))
            if path.is_file()
        ]
    return changes, public_pem(signer).decode()
