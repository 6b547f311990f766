"""verifier-contract (AID-H-012.005-G001): are the holdout and its judge independent of training?"""

from rewardguard_core.controls.subject import Subject
from rewardguard_core.controls.verifier_contract import published
from rewardguard_core.controls.verifier_contract.training import load_terms
from rewardguard_core.records.kinds import CONTRACT
from rewardguard_core.verdict import Outcome


def evaluate(subject: Subject, outcome: Outcome) -> None:
    if subject.has_published(CONTRACT):
        published.evaluate(subject, outcome)
    else:
        load_terms(subject, outcome).check(outcome)
    held = outcome.facts["holdout_sample_count"]
    outcome.conclude(f"the {held:,} held-out samples and their judge are apart from training")
