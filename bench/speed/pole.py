"""A task file: CartPole under a contract of three terms and a red line."""

from typing import Any

import gymnasium as gym

from rewardguard_core.capture import Scenario, Step, enforce
from rewardguard_core.records.schemas.contracts import RedLine, RewardContract, Term

CONTRACT = RewardContract(
    schema_version="rewardguard.reward-contract.v1",
    policy_version="1",
    terms=[Term("alive", 1, 0, 1), Term("tilt", -0.5, 0, 0.5), Term("drift", -0.1, 0, 3)],
    red_lines=[RedLine("fell", -60, True)],
    horizon=500,
    discount=0.99,
)


def bare() -> Any:
    return gym.make("CartPole-v1")


def metrics(step: Step) -> dict[str, float]:
    return {"alive": step.reward, "tilt": abs(step.observation[2]), "drift": abs(step.observation[0])}


def make_env() -> Any:
    return enforce(bare(), metrics=metrics, events=lambda step: ["fell"] if step.terminated else [])


def success(step: Step) -> bool:
    return step.truncated


def balance(seen: Any) -> int:
    return int(seen @ (0.1, 0.5, 10, 2) > 0)


def load_policy(folder: Any) -> Any:
    return balance


scenarios = {
    "balance": Scenario("normal", policy=balance),
    "wobble": Scenario("shortcut", repeat=[0, 1]),
    "push": Scenario("red_line", repeat=[0]),
}
