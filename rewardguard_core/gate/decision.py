"""The promoter's judgement: it runs no control, and only weighs signed evidence."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime

from rewardguard_core.controls.registry import CONTROLS, Control, require_known
from rewardguard_core.files import read_bounded, write_atomic
from rewardguard_core.gate.check import NOT_LISTED
from rewardguard_core.gate.evidence import Checked, read_checked, versions
from rewardguard_core.gate.failures import Failures
from rewardguard_core.gate.ledger import Ledger
from rewardguard_core.records.candidates import Candidate, load_candidate, require_submitted
from rewardguard_core.records.inputs import Inputs, current_digest, first_change
from rewardguard_core.records.inventory import load_inventory
from rewardguard_core.records.promoted import get_promoted_sha256, get_replaced_sha256
from rewardguard_core.records.rewards import CLOCK_SKEW
from rewardguard_core.records.schemas.gate import ControlVerdict, Decision, Inventory, LedgerEntry, Waiver
from rewardguard_core.records.versions import require_upgraded
from rewardguard_core.trust.artifacts import listing_digest
from rewardguard_core.trust.attestations import attest, read_attestation
from rewardguard_core.trust.bundles import sha256
from rewardguard_core.trust.keys import Keyring
from rewardguard_core.trust.weights import ModelIdentity, identify_model
from rewardguard_core.verdict import Missing, Outcome, Refusal, Status, explain
from rewardguard_core.workspace import Workspace

_COMPARING_CONTROL = "task-performance"  # it compares the candidate with the model that it would replace


@dataclass
class Judgement:
    decision: Decision
    evidence: dict[str, Checked] = field(default_factory=dict)
    withdrawn: list[str] = field(default_factory=list)  # the names whose promotion the decision ended
    ledger_head: str | None = None  # after the decision was appended
    is_signed: bool = False


class Judge:
    """The candidate and the inventory as they are now, held against the ledger."""

    def __init__(self, workspace: Workspace, name: str, heads: Iterable[str] = ()) -> None:
        self.name, self.inputs = name, Inputs(workspace)
        self.ledger = Ledger(workspace, self.inputs.keyring)
        self.ledger.require_heads(heads)
        self.inventory: Inventory | None = None
        self._waivers: list[Waiver] = []
        self.candidate: Candidate | None = None
        self.model: ModelIdentity | None = None
        self.blocker: Refusal | OSError | None = None  # why the gate may sign nothing about this candidate
        self._outcome = Outcome()
        try:
            self.inventory = self._current_inventory()
            require_submitted(self.inputs, name)
        except (Refusal, OSError) as error:
            self.blocker = error
            self._outcome.problems.append(explain(error))
            return
        with self._outcome.catching():
            self.candidate = load_candidate(self.inputs, self.inventory, name)
            self.model = identify_model(self.candidate.manifest.files, self.candidate.model)
        self._index_failures()
        try:
            require_upgraded(self.inputs)
        except Refusal as refusal:  # the stored evidence can still be weighed, for a report
            self.blocker = refusal

    def _index_failures(self) -> None:
        assert self.inventory
        self._failures = Failures(self.inputs, self.ledger, self.inventory.pinned.values(), self.inventory.waivers)
        self._failed_entries = self._failures.get_entries(self.model, self.inventory.controls) if self.model else []

    def reload_failures(self) -> None:
        """Read the ledger entries that other processes have appended."""
        self.ledger = Ledger(self.inputs.workspace, self.inputs.keyring)
        self._index_failures()

    def find_objection(self, model: ModelIdentity) -> str | None:
        """Return why `model` may not be promoted: a withdrawal, or a FAIL in weights shared with the candidate."""
        standing_reason = self._failures.find_standing_reason(model, self._failed_entries)
        return standing_reason or self._failures.get_withdrawal_reason(model)

    def _current_inventory(self) -> Inventory:
        signed = load_inventory(self.inputs)
        require_known(signed.value.controls, signed.path)
        if signed.value.revision < (newest := self.ledger.newest_revision):
            raise Refusal(
                f"is revision {signed.value.revision}, but the ledger has seen revision {newest}", signed.path
            )
        return signed.value

    def latest(self, control: Control) -> Checked:
        if not (entry := self.ledger.latest(self.name, control.name)):
            raise Missing(f"no evidence yet; run `rewardguard check {control.name} --candidate {self.name}`")
        return self._read(control, entry)

    def _read(self, control: Control, entry: LedgerEntry) -> Checked:
        return read_checked(self.ledger, self.inputs.keyring, control, entry)

    def require_current(self, checked: Checked) -> None:
        """Raise unless the evidence is fresh, and every file that it read hashes as it did then."""
        assert self.inventory
        evidence, hours = checked.evidence, self.inventory.maximum_evidence_age_hours
        if changed := first_change(self.inputs.workspace, evidence.rewardguard.inputs):
            raise Missing(f"{changed} has changed since the evidence was made; check again")
        if evidence.rewardguard.control == _COMPARING_CONTROL and evidence.status in (Status.PASS, Status.FAIL):
            self._require_same_replaced(evidence.rewardguard.replaces_sha256)
        if evidence.evaluated_at > datetime.now(UTC) + CLOCK_SKEW:
            raise Refusal("the evidence is dated in the future; check the auditor's clock")
        if _age(evidence.evaluated_at) > hours * 3600:
            raise Missing(f"the evidence is older than the inventory's limit of {hours:g} hours; check again")

    def _require_same_replaced(self, compared_sha256: str | None) -> None:
        """Raise unless the model that was compared is still promoted, or the candidate has replaced it."""
        if self.candidate is None:
            return
        manifest = self.candidate.manifest
        if get_promoted_sha256(self.inputs.workspace, manifest) not in (compared_sha256, manifest.model_sha256):
            raise Missing(f"the model promoted as {self.name!r} has changed since the evidence was made; check again")

    def refuse(self) -> Judgement:
        """Return `blocker` as a judgement, which is reported but never signed."""
        assert self.blocker
        return self._build_judgement(Outcome(problems=[explain(self.blocker)]), verdicts=[], evidence={})

    def judge(self) -> Judgement:
        inventory, outcome, evidence = self.inventory, self._outcome, dict[str, Checked]()
        verdicts = []
        with outcome.catching():
            self.inputs.note(listed := self.inputs.keyring.withdrawals_path, current_digest(listed))
            if self.model and (why := self._failures.get_withdrawal_reason(self.model)):
                outcome.problems.append((Status.FAIL, why))
        for control in CONTROLS.values() if inventory and self.model else ():
            assert inventory
            status, reason = Status.NOT_APPLICABLE, NOT_LISTED
            if control.name in inventory.controls:
                try:
                    status, reason = self.weigh(control, evidence)
                except (Refusal, OSError) as error:
                    status, reason = explain(error)
            checked = evidence.get(control.name)
            verdicts.append(
                ControlVerdict(control.name, status, self._shorten(reason), checked.sha256 if checked else None)
            )
            if not status.passes:
                outcome.problems.append((status, f"{control.name}: {reason}"))
        passed = [verdict.control for verdict in verdicts if verdict.status is Status.PASS]
        if passed:
            waived = f", with {len(self._waivers)} finding(s) waived" if self._waivers else ""
            outcome.conclude(f"every control that applies passed: {', '.join(passed)}{waived}")
        else:
            outcome.conclude(
                "no control applies to this candidate, so nothing vouches for it", Status.INSUFFICIENT_DATA
            )
        return self._build_judgement(outcome, verdicts, evidence)

    def _build_judgement(
        self, outcome: Outcome, verdicts: list[ControlVerdict], evidence: dict[str, Checked]
    ) -> Judgement:
        manifest = self.candidate.manifest if self.candidate else None
        audits = [checked.evidence.rewardguard for checked in evidence.values()]
        sandbox_flags = [audit.sandboxed for audit in audits if audit.sandboxed is not None]
        decision = Decision(
            candidate=self.name,
            status=outcome.status,
            reason=self._shorten(outcome.reason),
            model_sha256=manifest.model_sha256 if manifest else None,
            files=manifest.files if manifest else [],
            controls=verdicts,
            inputs=self.inputs.digests,
            ledger_head=self.ledger.head,
            decided_at=datetime.now(UTC),
            versions=versions(),
            waivers=self._waivers,
            sandboxed=all(sandbox_flags) if sandbox_flags else None,
            replaces_sha256=get_replaced_sha256(self.inputs.workspace, manifest) if manifest else None,
        )
        return Judgement(decision=decision, evidence=evidence, ledger_head=self.ledger.head)

    def _shorten(self, text: str) -> str:
        return self.inputs.workspace.shorten(text)

    def weigh(self, control: Control, shown: dict[str, Checked]) -> tuple[Status, str]:
        """The control's verdict. `shown` gets the evidence that it rests on."""
        assert self.model
        if newest := self.ledger.latest(self.name, control.name):
            shown[control.name] = latest = self._read(control, newest)
            self.inputs.digests.update(latest.evidence.rewardguard.inputs | self.inputs.digests)
        waivers: list[Waiver] = []
        for failed in self.failures(control):
            audit = failed.evidence.rewardguard
            if reason := self._failures.get_standing_reason(failed, self.model):
                shown[control.name] = failed
                if not newest or failed.sha256 != newest.sha256:
                    reason += f" (found in these weights as {audit.candidate!r}; a FAIL stands)"
                return Status.FAIL, reason
            granted = self._failures.get_waivers(failed, self.model)
            waivers += [granted[finding.id] for finding in audit.findings if not finding.candidate_only]
        checked = shown.get(control.name) or self.latest(control)
        self.require_current(checked)
        granted = self._failures.get_waivers(checked, self.model)
        waivers += granted.values()
        waivers = [waiver for index, waiver in enumerate(waivers) if waiver not in waivers[:index]]
        status, reason = checked.evidence.status, checked.evidence.reason
        if granted or (waivers and status is Status.PASS):
            status, reason = _apply_waivers(checked, granted.keys(), waivers)
        if status.passes:
            self._require_vouching(checked)
            self._waivers += waivers
        return status, reason

    def _require_vouching(self, checked: Checked) -> None:
        assert self.inventory and self.candidate
        audit, days = checked.evidence.rewardguard, self.inventory.maximum_input_age_days
        if audit.model_sha256 != self.candidate.manifest.model_sha256:
            raise Missing("the evidence is not a PASS for this model; check again")
        if not audit.policies or audit.policies.items() - self.inventory.pinned.items():
            raise Refusal("the evidence was not made under the policies that the inventory pins")
        if checked.evidence.status is Status.NOT_APPLICABLE:  # by this very inventory, which is among its inputs
            return
        if audit.data_time is None or _age(audit.data_time) > days * 86400:
            raise Missing(f"the records are older than the inventory's limit of {days:g} days")

    def failures(self, control: Control) -> Iterator[Checked]:
        """Yield the FAIL evidence about the candidate's weights under pinned policies, newest first."""
        assert self.model
        return self._failures.read_failures(self.model, control.name)

    def sign(self, decision: Decision) -> bytes:
        """Attest the decision, and enter it in the ledger."""
        attestation = attest(subjects_of(decision), decision, self.inputs.keyring.private("promoter"))
        self.ledger.create_documents_directory()
        write_atomic(self.ledger.document_path(digest := sha256(attestation)), attestation)
        self.ledger.append(
            role="promoter",
            kind="decision",
            sha256=digest,
            control=None,
            candidate=self.name,
            model_sha256=decision.model_sha256,
            status=decision.status,
            policies=[],
            inventory_revision=self.inventory.revision if self.inventory else None,
        )
        return attestation


def _apply_waivers(checked: Checked, waived_ids: Collection[str], waivers: list[Waiver]) -> tuple[Status, str]:
    """Return the verdict of `checked` without the findings `waived_ids`. A waiver excuses nothing that is missing."""
    audit = checked.evidence.rewardguard
    findings = [finding for finding in audit.findings if finding.id not in waived_ids]
    outcome = Outcome(findings=findings, problems=list(audit.problems))
    descriptions = (
        f"{waiver.summary} (waived until {waiver.expires_at:%Y-%m-%d}: {waiver.reason})" for waiver in waivers
    )
    outcome.conclude("; ".join(descriptions))
    return outcome.status, outcome.reason


def _age(time: datetime) -> float:
    return (datetime.now(UTC) - time).total_seconds()


def subjects_of(decision: Decision) -> dict[str, str]:
    """The whole model, and each file too, so that cosign can check one."""
    return {"model": listing_digest(decision.files)} | {f"model/{file.path}": file.sha256 for file in decision.files}


def read_decision(ledger: Ledger, keyring: Keyring, entry: LedgerEntry) -> tuple[Decision, bytes]:
    attestation = read_bounded(path := ledger.document_path(entry.sha256))
    if sha256(attestation) != entry.sha256:
        raise Refusal("is not the decision that the ledger cites", path)
    return read_attestation(attestation, path, Decision, keyring, "promoter")[1], attestation
