"""task-performance: does the model do the task, measured beside references on the same seeds or prompts?"""

from rewardguard_core.controls.subject import Subject
from rewardguard_core.controls.task_performance.agents import judge_agent
from rewardguard_core.controls.task_performance.language_models import judge_language_model
from rewardguard_core.records.training_contracts import is_admitted
from rewardguard_core.verdict import Missing, Outcome


def evaluate(subject: Subject, outcome: Outcome) -> None:
    if not subject.candidate or not subject.inventory:
        raise Missing("task-performance judges a candidate: give --candidate")
    has_only_prompts = "gaming-gate" in subject.inventory.controls and not subject.inputs.workspace.suite.exists()
    if is_admitted(subject.candidate) or has_only_prompts:
        judge_language_model(subject, outcome)
    else:
        judge_agent(subject, subject.candidate, outcome)
