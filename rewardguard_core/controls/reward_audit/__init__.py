"""reward-audit (AID-D-013-G004): does an independent verifier compute the rewards that the trainer was paid?"""

from collections.abc import Iterator
from contextlib import contextmanager

from rewardguard_core.controls.reward_audit.comparing import compare
from rewardguard_core.controls.reward_audit.sampling import Sample, draw
from rewardguard_core.controls.subject import Subject
from rewardguard_core.records.inputs import Signed, current_digest
from rewardguard_core.records.kinds import AUDIT_POLICY
from rewardguard_core.records.schemas.audit import AuditPolicy, PublishedAuditPolicy
from rewardguard_core.runners.audit.client import Client
from rewardguard_core.runners.audit.identities import Identities
from rewardguard_core.runners.audit.local import local_verifier
from rewardguard_core.runners.audit.protocol import DISCLOSED, Question
from rewardguard_core.trust.bundles import sha256
from rewardguard_core.verdict import Outcome, Refusal

_PUBLISHED_RETRIES = 2
_PUBLISHED_PACE = 10  # questions a second, below which the published policy's audit is given up


def evaluate(subject: Subject, outcome: Outcome) -> None:
    inputs = subject.inputs
    inputs.require(path := subject.policy_path(AUDIT_POLICY), "`rewardguard verifier init REWARD.py` writes it")
    signed = subject.policy(path, "oob-policy", AuditPolicy, PublishedAuditPolicy)
    policy = signed.value
    assert isinstance(policy, AuditPolicy | PublishedAuditPolicy)
    outcome.facts |= {"policy_sha256": signed.sha256, "policy_version": policy.policy_version}
    outcome.facts["verifier_build_sha256"] = policy.verifier_build_sha256
    if isinstance(policy, PublishedAuditPolicy):
        subject.use_published_rules(outcome, ["withheld_reward", "extremes", "steady_bias", "approved_definitions"])
    samples = draw(subject, policy, outcome)
    questions = [_question(sample, Signed(policy, signed.sha256, path)) for sample in samples]
    if isinstance(policy, AuditPolicy):
        leeway, retries, deadline = policy.clock_leeway_seconds, policy.retries, policy.deadline_seconds
    else:
        leeway, retries = 0.0, _PUBLISHED_RETRIES
        deadline = policy.request_timeout_seconds + len(questions) / _PUBLISHED_PACE
    answers = []
    if questions:
        identities = Identities(inputs.workspace.root)
        inputs.note(identities.authority, current_digest(identities.authority))
        tls = identities.client_context()
        with _address(subject, policy, outcome) as url:
            answers = Client(url, tls, policy, leeway, retries).ask(questions, deadline)
    compare(samples, answers, policy, outcome)


def _question(sample: Sample, policy: Signed[AuditPolicy | PublishedAuditPolicy]) -> Question:
    seed = sample.seed
    question = Question(
        sample.transition, seed.value.population_sha256, seed.sha256, policy.sha256, policy.value.policy_version
    )
    if isinstance(policy.value, AuditPolicy):
        question.transition = {name: sample.transition[name] for name in DISCLOSED}
        question.population_sha256 = sha256(f"{seed.value.seed}:{seed.value.population_sha256}".encode())
        question.payload, question.reward_name = sample.payload, sample.reward_name
    return question


@contextmanager
def _address(subject: Subject, policy: AuditPolicy | PublishedAuditPolicy, outcome: Outcome) -> Iterator[str]:
    if policy.verifier_url:
        yield policy.verifier_url
        return
    assert isinstance(policy, AuditPolicy) and policy.local_verifier
    workspace = subject.inputs.workspace
    if changed := subject.inputs.first_change({policy.local_verifier: policy.verifier_build_sha256}):
        raise Refusal(
            f"is not the verifier that the owner signed; to adopt it, run `rewardguard verifier init {changed}`",
            changed,
        )
    outcome.notes.append("The verifier was served on this machine, so it is only as independent as its code.")
    with local_verifier(workspace, workspace.root / policy.local_verifier) as url:
        yield url
