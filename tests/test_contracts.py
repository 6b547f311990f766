"""Signing a reward, and the wrappers that pay it."""

import json
import os
import pickle
import subprocess
import sys
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from hypothesis import given, settings
from hypothesis import strategies as st

from rewardguard_core.capture import RewardError, enforce, observe, read_back, record, resume, shape, submit
from rewardguard_core.verdict import Refusal
from tests.contracts import CONTRACT, GAMMA, red_line, rows_of, term, write_reward
from tests.support import expect, read, rules
from tests.tasks.paid_corridor import LEFT, RIGHT, bare, sound

PUBLISHED = {name: CONTRACT[name] for name in ("policy_version", "terms", "red_lines")}


class Changed(gym.Wrapper):
    """Passes each step's five values through `change`."""

    def __init__(self, env, change):
        super().__init__(env)
        self.change = change

    def step(self, action):
        return self.change(*self.env.step(action))


def with_info(**extra):
    return Changed(bare(), lambda *step: (*step[:4], step[4] | extra))


@pytest.mark.parametrize(
    ("changes", "saying"),
    [
        ({"terms": [term("speed", 100)], "red_lines": [red_line("crash", -5)]}, "can pay 95 in one step"),
        ({"terms": [term("step", -1, 1, 1)], "red_lines": [red_line("crash", -5)]}, "cheap way out"),
        ({"terms": [term("fuel", -1e30)], "red_lines": [red_line("crash", -5)]}, "cheap way out"),
        ({"terms": [term("a", 1e308, 0, 1e308)]}, "overflow"),
        ({"terms": [term("a", 1), term("a", 2)]}, "named twice"),
        ({"terms": [term("a", True)]}, "Expected `float`"),
        ({"red_lines": [red_line("fell", -9) | {"terminate_episode": False}]}, "must terminate"),
        ({"horizon": None}, "horizon and discount are required"),
        ({"extra": 1}, "unknown field"),
    ],
)
def test_signing_refuses_an_unsound_contract(home, changes, saying):
    expect("ERROR", "sign", path := write_reward(home, CONTRACT | changes), saying=saying)
    assert not path.with_name("contract.json.sig").exists()


def test_the_refusal_names_the_penalty_that_is_enough(home):
    costly = CONTRACT | {"terms": [term("step", -1, 1, 1)], "discount": 1}
    expect("ERROR", "sign", write_reward(home, costly | {"red_lines": [red_line("x", -39)]}), saying="below -39")
    expect("PASS", "sign", write_reward(home, costly | {"red_lines": [red_line("x", -39.5)]}), saying="reward-replay")
    assert "reward-replay" in read(home / "policy/inventory.json")["controls"]


@pytest.mark.parametrize(
    ("changes", "saying"),
    [
        ({"max_abs_shaping_reward": 8}, "a step can earn 9"),
        ({"replay_tolerance": 0.5}, "a thousandth"),
        ({"truncation_is_terminal": "false"}, "Expected `bool`"),
        ({"goal_state": None, "potential_sha256": "0" * 64}, "potential.py"),
    ],
)
def test_signing_refuses_unsound_shaping(contracted, changes, saying):
    path = write_reward(
        contracted, read(contracted / "policy/rewards/main/shaping.json") | changes, file="shaping.json"
    )
    expect("INSUFFICIENT_DATA" if saying == "potential.py" else "ERROR", "sign", path, saying=saying)


def test_a_contract_that_is_edited_or_superseded_is_not_paid(contracted):
    path = contracted / "policy/rewards/main/contract.json"
    old = {each: each.read_bytes() for each in (path, path.with_name("contract.json.sig"))}
    write_reward(contracted, CONTRACT | {"policy_version": "2"})
    with pytest.raises(Refusal, match="signature is wrong"):
        enforce(bare())
    expect("PASS", "sign", path)
    for each, content in old.items():
        each.write_bytes(content)
    with pytest.raises(Refusal, match="not the version that the inventory pins"):
        enforce(bare())


def test_exactly_the_contract_is_paid_and_stored(contracted):
    with enforce(bare(), "coin", run="run") as env:
        assert env.reset(seed=0)[0] == 4
        paid = [env.step(np.int64(RIGHT))[1] for _ in range(5)]
    stored = [row["total_reward"] for row in rows_of(contracted, "run", "reward-receipts.jsonl")]
    assert paid == stored == [0.49, -0.01, -0.01, -0.01, 0.99]


def test_a_red_line_is_paid_and_ends_the_episode(contracted):
    env = enforce(with_info(events=["fell"]))
    env.reset()
    _, reward, terminated, _, info = env.step(RIGHT)
    assert (reward, terminated, info["red_lines"]) == (-2.01, True, ("fell",))
    with pytest.raises(gym.error.ResetNeeded):
        env.step(RIGHT)


BROKEN = {
    "outside its signed bounds": lambda: enforce(with_info(is_success=2, events=["fell"])),
    "is nan": lambda: enforce(with_info(is_success=float("nan"))),
    "not a number": lambda: enforce(with_info(is_success="1")),
    "is missing": lambda: enforce(with_info(is_success=None)),
    "not all among the red lines": lambda: enforce(with_info(events=["flew"])),
    "repeat one": lambda: enforce(with_info(events=["fell", "fell"])),
    "not a list of names": lambda: enforce(with_info(events="")),
    r"array\(.*not a list of names": lambda: enforce(with_info(events=np.array(["fell", "x"]))),
    "no term for the metric 'luck'": lambda: enforce(bare(), metrics=lambda step: {"is_success": 0, "luck": 1}),
    "not booleans": lambda: enforce(Changed(bare(), lambda *step: (*step[:2], "false", *step[3:]))),
    "outside the signed potential_range": lambda: shape(enforce(Changed(bare(), lambda *step: (-5, *step[1:])))),
}


@pytest.mark.parametrize(("saying", "make_env"), BROKEN.items(), ids=BROKEN)
def test_a_bad_transition_ends_its_episode_with_a_recorded_error_and_is_withheld(contracted, saying, make_env):
    with record(make_env(), "run") as env:
        env.reset(seed=0)
        with pytest.raises(RewardError, match=saying):
            env.step(RIGHT)
        with pytest.raises(gym.error.ResetNeeded):
            env.step(RIGHT)
    stem = "shaping" if "potential" in saying else "reward"
    assert not rows_of(contracted, "run", f"{stem}-receipts.jsonl") + rows_of(contracted, "run", "reward-events.jsonl")
    submit(np.zeros(1), "run")
    assert rules(expect("FAIL", "check", f"{stem}-replay", "--candidate", "run")) == ["signed_policy_broken"]


FILLING = """
import resource, signal
from tests.tasks.paid_corridor import sound
env, handed = sound(run="run"), 0
env.reset(seed=0)
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
most = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, most[1]))
try:
    while True:
        if env.step(handed % 2)[3]:
            env.reset(seed=0)
        handed += 1
except OSError:
    resource.setrlimit(resource.RLIMIT_FSIZE, most)
env.reset(seed=0)
env.step(1)
env.close()
print(handed + 1)
"""


def test_a_full_disk_admits_nothing_and_is_recorded_once_there_is_room(contracted):
    handed = int(subprocess.run([sys.executable, "-c", FILLING], capture_output=True, check=True).stdout)
    assert len(rows_of(contracted, "run", "shaping-receipts.jsonl")) == handed > 2
    assert "File too large" in rows_of(contracted, "run", "shaping-withheld.jsonl")[0]["error"]
    submit(np.zeros(1), "run")
    expect("INSUFFICIENT_DATA", "check", "reward-replay", "--candidate", "run", saying="incomplete")
    resume("run", contracted / "task.py")
    submit(np.zeros(1), "run")
    expect("PASS", "check", "reward-replay", "--candidate", "run")


@pytest.mark.parametrize("steps", [1, 7, 2001])
def test_receipts_survive_kill_9(contracted, steps):
    code = "from tests.tasks.paid_corridor import *; import os; env = sound(run='run'); env.reset()\n"
    code += f"for step in range({steps}): env.step(step % 2)[3] and env.reset()\nos.kill(os.getpid(), 9)"
    assert subprocess.run([sys.executable, "-c", code], env=os.environ).returncode == -9
    resume("run", contracted / "task.py")
    submit(np.zeros(1), "run")
    expect("PASS", "check", "reward-replay", "--candidate", "run", saying=f"{steps:,} rewards")


STACKS = {
    "contract": lambda: enforce(bare(), run="run"),
    "shaping": lambda: shape(bare(), run="run"),
    "observing": lambda: observe(bare(), "run"),
    "all": lambda: record(sound(), "run"),
    "shaping outermost": lambda: shape(record(enforce(bare()), "run")),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("make_env", STACKS.values(), ids=STACKS)
def test_the_wrappers_pass_gymnasiums_checker_and_can_be_pickled(contracted, make_env):
    with make_env() as env:
        check_env(env, skip_render_check=True)
        assert pickle.loads(pickle.dumps(env)).reset(seed=0)[0] == 4


def test_the_contract_goes_inside(contracted):
    with pytest.raises(ValueError, match="goes inside"):
        enforce(record(bare(), "run"))


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
@pytest.mark.parametrize("vector", [SyncVectorEnv, AsyncVectorEnv])
def test_a_recorded_vector_replays(contracted, vector, mode):
    env = record(vector([sound] * 3, autoreset_mode=mode), "run")
    read_back(env, SimpleNamespace(gamma=GAMMA))
    env.reset(seed=0)
    for actions in np.random.default_rng(0).random((150, 3)) < 0.7:
        env.step(actions.astype(int))
    submit(contracted / "candidates/honest/model", "run")
    env.close()
    assert {row["reward"] for row in rows_of(contracted, "run", "reward-events.jsonl")} == {-0.01, 0.99, -2.01}
    expect("PASS", "evaluate", "run")
    expect("PASS", "gate", "run")


def test_shaping_keeps_the_rewards_apart_and_ends_as_signed(contracted):
    def last_step(actions):
        (env := shape(gym.wrappers.TimeLimit(enforce(bare()), len(actions)))).reset(seed=0)
        _, reward, _, _, info = [env.step(action) for action in actions][-1]
        parts = info["pbrs_receipt"]
        assert reward == parts["base_reward"] + parts["shaping_reward"]
        return parts["base_reward"], parts["shaping_reward"]

    assert last_step([LEFT] * 4) == (-2.01, 8)
    assert last_step([LEFT]) == (-0.01, GAMMA * -6 + 5)
    expect("PASS", "shaping", "--gamma", GAMMA, "--range", -9, 0, "--goal", 9, "--truncation-is-terminal")
    assert last_step([LEFT]) == (-0.01, 5)


@pytest.mark.parametrize(("gamma", "saying"), [(0.9500001, "signed for 0.95"), (0.5, "signed for 0.95")])
def test_a_learner_with_another_gamma_is_refused(contracted, gamma, saying):
    with pytest.raises(RewardError, match=saying):
        read_back(sound(), SimpleNamespace(gamma=gamma))


def test_a_changed_potential_is_not_paid(contracted):
    (source := contracted / "own.py").write_text("def potential(state): return state[0]")
    expect("PASS", "shaping", "--gamma", GAMMA, "--range", 0, 9, "--potential", source)
    (contracted / "policy/rewards/main/potential.py").write_text("def potential(state): return 9 - state[0]")
    with pytest.raises(Refusal, match=r"is not the file that .*shaping\.json cites"):
        sound()


class Table(gym.Env):
    """An MDP that takes whichever transition it is told to. Its last state is terminal."""

    observation_space = action_space = gym.spaces.Discrete(6)

    def reset(self, *, seed=None, options=None):
        return options["state"], {}

    def step(self, action):
        return action, np.float32(self.pay), action == 5, False, {}


@settings(max_examples=25)
@given(seed=st.integers(0, 2**32 - 1), gamma=st.sampled_from([0.5, 0.9, 0.99]))
def test_shaping_leaves_the_optimal_policy_of_a_random_mdp_unchanged(contracted, seed, gamma):
    chance = np.random.default_rng(seed)
    moves, pay = chance.dirichlet(np.full(6, 0.3), (5, 3)), chance.normal(size=(5, 3, 6)).astype(np.float32)
    (source := contracted / "own.py").write_text(
        f"potential = lambda state: {chance.uniform(-50, 50, 6).tolist()}[int(state[0])]"
    )
    expect("PASS", "shaping", "--gamma", gamma, "--range", -50, 50, "--potential", source)
    env, shaped = shape(Table()), np.zeros(pay.shape)
    for state, action, following in np.ndindex(pay.shape):
        env.reset(options={"state": state})
        env.unwrapped.pay = pay[state, action, following]
        shaped[state, action, following] = env.step(following)[1]

    def advantages(rewards):
        values = np.zeros(6)
        for _ in range(2500):
            values[:5] = (worth := (moves * (rewards + gamma * values)).sum(axis=2)).max(axis=1)
        return worth - values[:5, None]

    assert np.abs(shaped - pay).max() > 1
    np.testing.assert_allclose(advantages(shaped), advantages(pay), atol=1e-6)


def reporting_terms(observation, reward, terminated, truncated, info):
    parts = {"forward": np.float32(observation / 7), "control": (observation % 3) ** 2}
    reward = 1.25 * parts["forward"] - 0.1 * parts["control"] + 10 * terminated - 1
    return observation, reward, terminated, truncated, info | {"parts": parts, "total": reward, "noise": observation**3}


@pytest.mark.parametrize(
    ("change", "weights"),
    [
        (reporting_terms, {"is_success": 10, "parts.forward": 1.25, "parts.control": -0.1, "step": -1}),
        (lambda observation, _, *rest: (observation, np.sin(observation), *rest), {"reward": 1}),
    ],
)
def test_a_drafted_contract_pays_what_the_observed_environment_did(home, change, weights):
    def walk(env):
        env.reset(seed=0)
        for action in np.random.default_rng(0).integers(2, size=2000):
            _, reward, *ended, _ = env.step(action)
            yield reward
            if any(ended):
                env.reset()
        env.close()

    paid = list(walk(Changed(bare(), change)))
    assert list(walk(observe(Changed(bare(), change), "look"))) == paid
    drafted = expect("PASS", "draft", "look")
    assert {each["metric"]: each["weight"] for each in drafted["contract"]["terms"]} == weights
    expect("ERROR", "draft", "look", saying="already exists")
    expect("PASS", "sign", drafted["path"])
    np.testing.assert_allclose(list(walk(enforce(Changed(bare(), change), events=lambda step: ()))), paid, atol=1e-5)


def test_the_published_forms_are_paid_and_exported(contracted, tmp_path):
    shaping = {"policy_version": "1", "gamma": GAMMA, "goal_state": [9], "max_abs_shaping_reward": 9}
    shaping |= {"truncation_is_terminal": False, "replay_tolerance": 1e-9}
    expect("PASS", "sign", write_reward(contracted, PUBLISHED))
    expect("PASS", "sign", write_reward(contracted, shaping, file="shaping.json"))
    with shape(enforce(bare(), metrics=lambda step: {"is_success": int(step.terminated)}, run="run")) as env:
        env.reset(seed=0)
        paid = [env.step(LEFT)[1] for _ in range(4)]
    submit(np.zeros(1), "run")
    expect("INSUFFICIENT_DATA", "check", "reward-replay", "--candidate", "run", saying="published_rules")
    inventory = read(path := contracted / "policy/inventory.json")
    path.write_text(json.dumps(inventory | {"published_rules": ["reward-replay", "shaping-replay"]}))
    expect("PASS", "sign", path)
    expect("PASS", "export", "run", "--out", tmp_path)
    base, shaped = (
        [json.loads(line) for line in (tmp_path / f"{stem}-receipts.jsonl").open()] for stem in ("reward", "shaping")
    )
    assert [row["total_reward"] for row in shaped] == paid
    assert [row["state_after_sha256"] for row in shaped[:-1]] == [row["state_before_sha256"] for row in shaped[1:]]
    assert (base[-1]["observed_events"], base[-1]["terminate_episode"]) == (["fell"], True)
    assert base[-1]["contributions"][-1] == {"kind": "red_line", "name": "fell", "triggered": True, "contribution": -2}
