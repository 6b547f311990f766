"""post-training (AID-D-013-G005): does the optimised reward outrun an independent evaluator?"""

from rewardguard_core.controls.post_training import populations, published
from rewardguard_core.controls.subject import Subject
from rewardguard_core.controls.verifier_contract.training import load_terms
from rewardguard_core.records.kinds import POST_TRAINING_POLICY
from rewardguard_core.verdict import Outcome


def evaluate(subject: Subject, outcome: Outcome) -> None:
    if subject.has_published(POST_TRAINING_POLICY):
        published.evaluate(subject, outcome)
    else:
        terms = load_terms(subject, outcome)
        populations.judge(terms.answers(terms.receipt(outcome)), terms.policy, outcome)
