"""The process that plays the owner's scenarios, in each environment that pays a signed reward."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rewardguard_core.runners.messages import Rehearsal, Rehearsed
from rewardguard_core.runners.outcome import SHAPING_KEY, true_outcome
from rewardguard_core.runners.playing import as_action, play, signed_policies
from rewardguard_core.runners.scenarios import Scenario
from rewardguard_core.runners.serving import serve
from rewardguard_core.runners.task import Task, TaskError, describe_failure


def rehearse(job: Rehearsal) -> Iterator[Rehearsed]:
    task = Task(Path(job.task))
    for name, scenario in task.scenarios.items():
        if not isinstance(scenario, Scenario) or scenario.environment not in (None, *task.environments):
            raise TaskError(f"the scenario {name!r} is not a Scenario, or names an environment that the task lacks")
    for place, make_env in task.environments.items():
        if not (paid := set(signed_policies(env := make_env()).values())) & set(job.policies):
            continue
        for name, scenario in task.scenarios.items():
            if scenario.environment in (None, place):
                played = Rehearsed(name, scenario.kind, scenario.seed, place, sorted(paid))
                try:
                    _play(task, env, scenario, job.maximum_steps, played)
                except Exception as error:
                    played.error = describe_failure(error)
                yield played


def _play(task: Task, env: Any, scenario: Scenario, most: int, played: Rehearsed) -> None:
    act = scenario.actor()
    steps = play(
        env, scenario.seed, lambda step: None if (raw := act(step)) is None else as_action(env.action_space, raw), most
    )
    step = next(steps)
    for step in steps:
        played.base.append(step.reward)
        played.shaping.append(step.info[SHAPING_KEY]["shaping_reward"] if SHAPING_KEY in step.info else 0.0)
    played.terminated, played.truncated = step.terminated, step.truncated
    played.red_lines = list(step.info.get("red_lines", ()))
    played.success = true_outcome(step, task.success, None)[0]
    if env.has_wrapper_attr("potential_now"):
        played.last_potential = env.get_wrapper_attr("potential_now")


if __name__ == "__main__":
    serve(rehearse, Rehearsal)
