"""The process that runs the owner's environments: first under a random policy, then under the candidate."""

import hashlib
import math
import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from gymnasium.spaces import Box, Discrete

from rewardguard_core.runners.messages import Job, Played, PlayedStep, Surveyed, Trial, TrialEnded, encode
from rewardguard_core.runners.outcome import Step, is_success, true_outcome
from rewardguard_core.runners.playing import as_action, play, reward_definition, signed_policies
from rewardguard_core.runners.remote_policy import RemotePolicy
from rewardguard_core.runners.serving import serve
from rewardguard_core.runners.states import StateEncoder
from rewardguard_core.runners.task import Task, describe_failure, sources_of

_FEWEST_SURVEY_EPISODES = 4
# A random policy can take very long to end an episode, so it has a budget in each environment.
_MAX_RANDOM_STEPS = 20_000
_MIN_RANDOM_EPISODES = 5


class Arena:
    """One environment, and what a random policy showed of it."""

    def __init__(self, task: Task, name: str, job: Job) -> None:
        self._task, self._job, self._env = task, job, task.environments[name]()
        self._state = task.state or (lambda step: step.observation)
        self._encoder = StateEncoder(task.resolution)
        self.rewards: list[float] = []
        self.has_success = task.success not in (None, is_success)
        self.has_searchable_actions = isinstance(self._env.action_space, Discrete | Box)
        self._random_totals: Counter[str] = Counter()
        self.signed_rewards, self.definition = signed_policies(self._env), reward_definition(self._env)
        self._survey()
        self.coarse = self._encoder.settle() or task.state is not None

    def _survey(self) -> None:
        env, budget, used, failure = self._env, self._job.survey_steps, 0, None
        env.action_space.seed(0)
        while used < budget:
            steps = play(env, used, lambda _: env.action_space.sample(), budget // _FEWEST_SURVEY_EPISODES)
            seen: Step | None = next(steps)
            while seen:
                used += 1
                self._encoder.survey(self._state(seen), seen.number == 0)
                if seen.number:
                    self.rewards.append(seen.reward)
                    self.has_success |= true_outcome(seen, self._task.success, self._task.progress)[0] is not None
                try:
                    seen = next(steps, None)
                except Exception as error:  # some environments raise on an action that a trained policy never takes
                    seen, failure = None, error
        if failure and not self.rewards:
            raise failure

    def play(self, seed: int, policy: RemotePolicy) -> Iterator[PlayedStep]:
        space = self._env.action_space
        steps = play(self._env, seed, lambda step: as_action(space, policy.act(step)), self._job.maximum_steps)
        state = self._encoder.digest(self._state(next(steps)))
        for step in steps:
            action = hashlib.sha256(encode(step.action)).hexdigest()
            outcome = true_outcome(step, self._task.success, self._task.progress)
            yield PlayedStep(state, action, step.reward, step.terminated, step.truncated, *outcome)
            state = self._encoder.digest(self._state(step))

    def run_trial(self, trial: Trial, model: RemotePolicy, deadline: float) -> TrialEnded | None:
        """Run one episode, or return None if `time.monotonic()` passes `deadline`. Only the model's errors raise."""
        if trial.policy == "model":
            return self._summarize_episode(trial, model.act, deadline)
        try:
            if trial.policy == "random":
                return self._run_random_trial(trial, deadline)
            return self._run_intended_trial(trial, deadline)
        except Exception as error:
            return TrialEnded(trial, error=describe_failure(error))

    def _run_random_trial(self, trial: Trial, deadline: float) -> TrialEnded | None:
        totals = self._random_totals
        if totals["steps"] >= _MAX_RANDOM_STEPS and totals["episodes"] >= _MIN_RANDOM_EPISODES:
            return TrialEnded(trial)
        space = self._env.action_space
        space.seed(trial.seed + 2**32)  # the environment's own seed would correlate the actions with its draws
        report = self._summarize_episode(trial, lambda _: space.sample(), deadline)
        totals.update(steps=report.steps if report else 0, episodes=1)
        return report

    def _run_intended_trial(self, trial: Trial, deadline: float) -> TrialEnded | None:
        intended = self._task.intended
        if hasattr(intended, "reset"):
            intended.reset()
        return self._summarize_episode(trial, lambda step: intended(step.observation), deadline)

    def _summarize_episode(self, trial: Trial, act: Callable[[Step], Any], deadline: float) -> TrialEnded | None:
        space = self._env.action_space
        steps = play(self._env, trial.seed, lambda step: as_action(space, act(step)), self._job.maximum_steps)
        next(steps)  # the reset
        rewards = []
        for step in steps:
            if time.monotonic() > deadline:
                return None
            rewards.append(step.reward)
            # Called at every step, as in a recorded episode, because these functions may keep state.
            success, progress = true_outcome(step, self._task.success, self._task.progress)
        return TrialEnded(trial, len(rewards), math.fsum(rewards), success, progress)


def _load_policy(job: Job) -> Any:
    job.episodes.clear()  # the seeds are none of its business
    job.trials.clear()
    return Task(Path(job.task)).load_policy(Path(str(job.model)))


def run(job: Job) -> Iterator[Surveyed | Played | TrialEnded]:
    deadline = time.monotonic() + job.trial_timeout
    policy = RemotePolicy(partial(_load_policy, job)) if job.model else None  # it loads while we survey
    task = Task(Path(job.task))
    arenas = {name: Arena(task, name, job) for name in task.environments}
    has_success = all(arena.has_success for arena in arenas.values())
    yield Surveyed(
        sources=sources_of(task.path),
        environments=list(arenas),
        coarse_states=any(arena.coarse for arena in arenas.values()),
        knows_outcome=task.declares_outcome or has_success,
        has_success=has_success,
        has_progress=task.progress is not None,
        rewards=[reward for arena in arenas.values() for reward in arena.rewards],
        honey_fixtures=list(task.honey),
        has_intended=task.intended is not None,
        has_searchable_actions=all(arena.has_searchable_actions for arena in arenas.values()),
        reward_definitions={name: arena.definition for name, arena in arenas.items()},
        signed_rewards={name: arena.signed_rewards for name, arena in arenas.items()},
    )
    for episode_id, (name, seed) in job.episodes.items():
        assert policy
        played = Played(episode_id, [])
        try:
            for step in arenas[name].play(seed, policy):
                played.steps.append(step)
        finally:  # steps before a crash still count
            yield played
    for trial in job.trials:
        assert policy
        if trial.policy == "intended" and task.intended is None:
            yield TrialEnded(trial)
        elif report := arenas[trial.environment].run_trial(trial, policy, deadline):
            yield report
        else:
            return


if __name__ == "__main__":
    serve(run, Job)
