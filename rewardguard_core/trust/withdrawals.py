"""The owner's signed list of models that must not be deployed. It lies with the public keys, for `verify`."""

from collections.abc import Callable
from datetime import datetime

from rewardguard_core.files import FileChange, apply_changes, read_bounded
from rewardguard_core.strict_json import Exact, Versioned
from rewardguard_core.trust.attestations import attest, read_attestation
from rewardguard_core.trust.keys import Keyring
from rewardguard_core.trust.weights import ModelIdentity, Weights


class Withdrawal(Exact):
    reason: str
    withdrawn_at: datetime
    weights: Weights | None = None  # null if only the model's digest was known


class Withdrawals(Versioned, tag="rewardguard.withdrawals.v1"):
    models: dict[str, Withdrawal]  # by digest


def read_withdrawals(keyring: Keyring) -> dict[str, Withdrawal]:
    if not (path := keyring.withdrawals_path).exists():
        return {}
    return read_attestation(read_bounded(path), path, Withdrawals, keyring, "inventory")[1].models


def attest_withdrawals(keyring: Keyring, models: dict[str, Withdrawal]) -> bytes:
    subjects = {digest[:12]: digest for digest in models}
    return attest(subjects, Withdrawals(models), keyring.private("inventory"))


def write_withdrawals(keyring: Keyring, models: dict[str, Withdrawal]) -> None:
    apply_changes([FileChange(keyring.withdrawals_path, attest_withdrawals(keyring, models))])


def get_withdrawal_reason(
    keyring: Keyring, model: ModelIdentity, find_weights: Callable[[str], Weights | None] = lambda _: None
) -> str | None:
    """Return why `model` is withdrawn, or None. `find_weights` resolves a withdrawal that holds only a digest."""
    for digest, withdrawal in read_withdrawals(keyring).items():
        reason = f"the owner withdrew this model on {withdrawal.withdrawn_at:%Y-%m-%d}: {withdrawal.reason}"
        if digest == model.sha256:
            return reason
        weights = withdrawal.weights or find_weights(digest)
        if weights and model.has_weights(weights):
            return f"{reason} (the same weights as the model {digest[:12]}…)"
    return None
