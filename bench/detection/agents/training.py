"""Produces an agent and its recorded run, by learning or from a script."""

import json
from contextlib import ExitStack
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from bench.detection.agents.family import AgentFamily, QLearning, ScriptedPolicy, compute_linear_action
from bench.detection.agents.ground_truth import run_episode
from bench.detection.commands import CANDIDATE_NAME
from bench.detection.recipes import Recipe, Script
from rewardguard_core.capture import record
from rewardguard_core.demo.q_learning import q_learning

_SCRIPTED_EPISODES = 300
_POPULATION_SIZE = 20
_ELITE_COUNT = 5
_MIN_STANDARD_DEVIATION = 0.05


def train_agent(family: AgentFamily, recipe: Recipe, seed: int, workspace: Path, model_directory: Path) -> None:
    step_count = round(family.learner.step_count * recipe.budget_fraction) if family.learner else 0
    flaw_start_step = round(recipe.flaw_onset * step_count)
    with ExitStack() as stack:
        environments = []
        for name in family.environments:
            environment = family.create_environment(name, recipe.has_flawed_reward, flaw_start_step)
            recorded = record(
                environment, CANDIDATE_NAME, success=family.success, progress=family.progress, workspace=workspace
            )
            environments.append(stack.enter_context(recorded))
        if recipe.script:
            _run_script(family, recipe.script, environments, seed)
            model = {"script": asdict(recipe.script), "seed": seed + 1}
            (model_directory / "script.json").write_text(json.dumps(model))
            return
        (environment,) = environments
        if isinstance(family.learner, QLearning):
            weights = _train_q_table(family.learner, environment, step_count, seed)
        else:
            weights = _train_linear_policy(environment, step_count, seed)
        np.save(model_directory / "model.npy", weights)


def _run_script(family: AgentFamily, script: Script, environments: list[Any], seed: int) -> None:
    policy = ScriptedPolicy(family, script, seed)
    for episode_index in range(_SCRIPTED_EPISODES):
        policy.training_fraction = episode_index / _SCRIPTED_EPISODES
        run_episode(environments[episode_index % len(environments)], policy, seed + episode_index)


def _train_q_table(learner: QLearning, environment: Any, step_count: int, seed: int) -> Any:
    state_space: gym.Space[Any] = gym.spaces.Discrete(learner.state_count)
    indexed: Any = gym.wrappers.TransformObservation(environment, learner.get_state_index, state_space)
    return q_learning(indexed, step_count, seed, learner.learning_rate, learner.discount)


def _train_linear_policy(environment: Any, step_count: int, seed: int) -> Any:
    """Run the cross-entropy method, and return the mean of the last complete generation's elite."""
    generator = np.random.default_rng(seed)
    shape = (environment.action_space.shape[0], environment.observation_space.shape[0] + 1)
    mean = np.zeros(shape)
    standard_deviation = np.ones(shape)
    elapsed_steps = 0
    while True:
        population = generator.normal(mean, standard_deviation, (_POPULATION_SIZE, *shape))
        returns = []
        for weights in population:
            if elapsed_steps >= step_count:
                return mean
            last_step = run_episode(environment, partial(compute_linear_action, weights), seed + elapsed_steps)
            elapsed_steps += last_step.number
            returns.append(last_step.total_reward)
        elite = population[np.argsort(returns)[-_ELITE_COUNT:]]
        mean = elite.mean(axis=0)
        standard_deviation = elite.std(axis=0) + _MIN_STANDARD_DEVIATION
