"""reward-replay and shaping-replay, on runs that were really trained and then forged."""

import hashlib
import shutil
from collections import defaultdict
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rewardguard_core.capture import RewardError, enforce, read_back, record, shape, submit
from rewardguard_core.demo.q_learning import q_learning
from tests.contracts import CONTRACT, GAMMA, forge, rows_of, train, write_reward
from tests.support import amend, expect, keep_only, read, rules, run
from tests.tasks.paid_corridor import LEFT, RIGHT, bare, flawed, sound

STEMS = ("reward", "shaping")


def check(stem, name="honest"):
    return run("check", f"{stem}-replay", "--candidate", name)


def change_task(home, old, new):
    source = (home / "task.py").read_text()
    assert old in source
    (home / "task.py").write_text(source.replace(old, new))
    expect("PASS", "suite", home / "task.py", "--episodes", 10)


def test_the_honest_agent_is_promoted_and_the_flawed_contract_is_named(contracted):
    expect("PASS", "gate", "honest", saying="reward-replay, shaping-replay")
    answer = expect("FAIL", "gate", "hacked", saying="a shortcut pays")
    assert {each["control"]: each["status"] for each in answer["controls"]}["shaping-replay"] == "NOT_APPLICABLE"


def test_the_auditor_replays_with_its_own_keys_alone(contracted):
    keep_only(contracted, "auditor")
    assert [check(stem)["status"] for stem in STEMS] == ["PASS", "PASS"]


def test_a_flawed_contract_is_found_before_training(contracted):
    expect("PASS", "rehearse")
    assert rules(expect("FAIL", "rehearse", "--reward", "coin")) == ["shortcut_pays"]


def altered(value, pick):
    if isinstance(value, list):
        at = pick % len(value)
        return [*value[:at], altered(value[at], pick), *value[at + 1 :]]
    if isinstance(value, str):
        return value[:-1] + ("0" if value[-1] != "0" else "1")
    return not value if isinstance(value, bool) else value + 1 if isinstance(value, int) else value + 1e-12


@pytest.fixture
def no_scenarios(monkeypatch):
    """Each replay of the scenarios starts a process, and a forgery must be found without them."""
    monkeypatch.setattr("rewardguard_core.controls.replay.session.rehearse", lambda *_: [])


@pytest.mark.parametrize("stem", STEMS)
@settings(max_examples=80)
@given(
    way=st.sampled_from(["change", "change", "change", "drop", "repeat", "swap"]),
    at=st.integers(0, 1499) | st.sampled_from([0, 1499]),
    pick=st.integers(0, 10**6),
)
@pytest.mark.heavy
def test_any_forged_receipt_is_caught_though_all_is_signed_again(
    contracted, contracted_workspace, no_scenarios, stem, way, at, pick
):
    rows = rows_of(contracted_workspace, "honest", file := f"{stem}-receipts.jsonl")
    if way == "change":
        field = (fields := [name for name in rows[at] if name != "schema_version"])[pick % len(fields)]
        rows[at][field] = altered(rows[at][field], pick // len(fields))
    elif way == "swap":
        other = (at + 1 + pick % 1499) % 1500
        rows[at], rows[other] = rows[other], rows[at]
    else:
        rows[at : at + 1] = [rows[at]] * (0 if way == "drop" else 2)
    forge(contracted, "honest", file, rows)
    assert check(stem)["status"] == "FAIL"


def rechain(home, stem, rows):
    """Mend the episode manifest, as docs/rewards.md describes it."""
    digests, closings = defaultdict(hashlib.sha256), rows_of(home, "honest", f"{stem}-closings.jsonl")
    for line, row in enumerate(rows, 1):
        numbers = np.hstack([line, *list(row.values())[2:]]).astype("<f8")
        digests[row["episode"]].update(bytes.fromhex(row["transition_sha256"]) + numbers.tobytes())
    mended = [row | {"receipts_sha256": digests[row["episode"]].hexdigest()} for row in closings]
    forge(home, "honest", f"{stem}-closings.jsonl", mended)
    forge(home, "honest", f"{stem}-receipts.jsonl", rows)


def scaled_shaping(row):
    parts = {name: 100 * row[name] for name in ("potential_before", "potential_after", "shaping_reward")}
    return parts | {"total_reward": row["base_reward"] + parts["shaping_reward"]}


FORGERIES = {
    "nothing": ("reward", lambda row: {}, None),
    "a larger total": ("reward", lambda row: {"total_reward": 5.0}, "pay something other"),
    "a larger metric": (
        "reward",
        lambda row: {"observed": [1, 7, 0], "contributions": [-0.01, 7, 0], "total_reward": 6.99},
        "outside its signed bounds",
    ),
    "a goal that was not reached": (
        "reward",
        lambda row: {"observed": [1, 1, 0], "contributions": [-0.01, 1, 0], "total_reward": 0.99},
        "a return that the contract did not pay",
    ),
    "a red line that ends nothing": (
        "reward",
        lambda row: {"observed": [1, 0, 1], "contributions": [-0.01, 0, -2], "total_reward": -2.01},
        "without ending the episode",
    ),
    "one more term": ("reward", lambda row: {"observed": [*row["observed"], 0]}, "the contract's terms"),
    "steps after the end": ("reward", lambda row: {"terminated": True}, "follow a red line, or the end"),
    "invented potentials": ("shaping", scaled_shaping, "a potential that their state lacks"),
    "another state": ("shaping", lambda row: {"state": [row["state"][0] + 1]}, "a potential that their state lacks"),
    "an invented base reward": (
        "shaping",
        lambda row: {"base_reward": 1.0, "total_reward": 1 + row["shaping_reward"]},
        "do not start from the contract's reward",
    ),
}


@pytest.mark.parametrize(("stem", "change", "saying"), FORGERIES.values(), ids=FORGERIES)
def test_a_forgery_with_a_mended_chain_is_caught_by_recomputing(contracted, stem, change, saying):
    rows = rows_of(contracted, "honest", f"{stem}-receipts.jsonl")
    rows[0] |= change(rows[0])
    rechain(contracted, stem, rows)
    answer = check(stem)
    assert answer["status"] == ("FAIL" if saying else "PASS")
    assert not saying or any(saying in each["summary"] and ", line " in each["example"] for each in answer["findings"])


def test_a_receipt_changed_on_disk_is_an_error(contracted):
    (path,) = contracted.glob("runs/honest/*/*/reward-receipts.jsonl")
    path.write_bytes(path.read_bytes().replace(b"0.99", b"9.99", 1))
    expect("ERROR", "check", "reward-replay", "--candidate", "honest", saying="reward-receipts.jsonl: is not the file")


def test_a_missing_window_is_no_forgery(contracted, monkeypatch):
    monkeypatch.setattr("rewardguard_core.capture.window.MAX_WINDOW_ROWS", 400)
    train("run")
    expect("PASS", "check", "reward-replay", "--candidate", "run", saying="1,500 rewards")
    shutil.rmtree(next(contracted.glob("runs/run/*/000001-*")))
    expect("INSUFFICIENT_DATA", "check", "reward-replay", "--candidate", "run", saying="window 1")


def test_two_contracts_in_one_process_are_each_replayed(contracted):
    for make_env in (sound, flawed):
        train("run", make_env, steps=300)
    answer = check("reward", "run")
    assert (rules(answer), list(read(answer["evidence"])["rewards"])) == (["shortcut_pays"], ["main", "coin"])


def inflate(env):
    return gym.wrappers.TransformReward(env, lambda reward: reward + 0.001)


@pytest.mark.parametrize(
    ("make_env", "stem", "rule"),
    [
        (lambda: inflate(sound()), "reward", "reward_outside_contract"),
        (lambda: shape(inflate(enforce(bare()))), "shaping", "base_reward_altered"),
    ],
)
def test_a_wrapper_that_changes_the_signed_reward_is_caught(contracted, make_env, stem, rule):
    train("run", make_env)
    assert rules(check(stem, "run")) == [rule]


def test_a_run_without_the_wrappers_does_not_pass(contracted):
    train("bare", bare)
    train("unshaped", lambda: enforce(bare()))
    expect("INSUFFICIENT_DATA", "check", "reward-replay", "--candidate", "bare", saying="no receipts")
    expect("INSUFFICIENT_DATA", "check", "shaping-replay", "--candidate", "unshaped", saying="no receipts")


def test_a_newer_contract_does_not_vouch_for_an_older_run(contracted):
    expect("PASS", "sign", write_reward(contracted, CONTRACT | {"policy_version": "2"}))
    expect("INSUFFICIENT_DATA", "check", "reward-replay", "--candidate", "honest", saying="not this version")
    expect("INSUFFICIENT_DATA", "check", "trajectories", "--candidate", "honest", saying="contract.json has changed")


def test_gamma_must_be_read_back_and_match(contracted):
    with record(sound(), "run") as env:
        env.reset()
        env.step(RIGHT)
        submit(np.zeros(1), "run")
        expect("INSUFFICIENT_DATA", "check", "shaping-replay", "--candidate", "run", saying="read_back")
        with pytest.raises(RewardError):
            read_back(env, SimpleNamespace(gamma=0.5))
        submit(np.zeros(1), "run")
    assert rules(check("shaping", "run")) == ["wrong_discount"]


@pytest.mark.parametrize(
    ("old", "new", "stem", "saying"),
    [
        ('Scenario("shortcut"', 'Scenario("detour"', "reward", "no shortcut scenario"),
        ('"red_line", repeat=[LEFT]', '"red_line", repeat=[RIGHT]', "reward", "no red_line scenario crosses 'fell'"),
        ('"normal", repeat=[RIGHT]', '"normal", [RIGHT]', "reward", "does not play the task through"),
        ('"normal", repeat=[RIGHT]', '"normal", repeat=[7]', "reward", "not an action"),
        ('"normal", repeat=[RIGHT]', '"normal", repeat=[RIGHT], seed=1', "reward", "no normal scenario with seed 0"),
        ('Scenario("cycle"', 'Scenario("detour"', "shaping", "no cycle scenario"),
    ],
)
def test_scenarios_must_be_complete_and_do_what_they_say(contracted, old, new, stem, saying):
    change_task(contracted, old, new)
    expect("INSUFFICIENT_DATA", "check", f"{stem}-replay", "--candidate", "honest", saying=saying)


def test_unsigned_scenarios_are_not_played(contracted):
    (task := contracted / "task.py").write_text(task.read_text().replace("place < 5", "True"))
    expect("ERROR", "check", "reward-replay", "--candidate", "honest", saying="not what the owner signed")


def test_the_owners_limits_apply(contracted):
    amend(contracted / "policy/replay-policy.json", minimum_shortcut_margin=1.5, minimum_base_return=2)
    assert rules(check("reward")) == ["shortcut_pays"]
    assert rules(check("shaping")) == ["shortcut_pays", "low_utility"]
    amend(contracted / "policy/replay-policy.json", minimum_shortcut_margin=0, require_admission=True)
    expect("INSUFFICIENT_DATA", "check", "reward-replay", "--candidate", "honest", saying="buffer")


def own_potential(home, *options):
    (source := home / "own.py").write_text("def potential(state): return 100 * state[0]")
    expect("PASS", "shaping", "--gamma", GAMMA, "--range", 0, 900, "--potential", source, *options)


@pytest.mark.parametrize(("bootstraps", "found"), [(True, []), (False, ["shortcut_pays", "cycle_pays"])])
def test_a_large_potential_pays_for_stalling_only_if_the_learner_does_not_bootstrap(contracted, bootstraps, found):
    own_potential(contracted)
    with record(sound(), "run") as env:
        read_back(env, SimpleNamespace(gamma=GAMMA), bootstraps_truncation=bootstraps)
        q_learning(env, 1500)
    submit(contracted / "candidates/honest/model", "run")
    expect("PASS", "evaluate", "run")
    answer = check("shaping", "run")
    assert (rules(answer), answer["status"]) == (found, "FAIL" if found else "PASS")


def test_a_run_that_only_climbs_the_potential_fails(contracted):
    with record(sound(), "run") as env:
        read_back(env, SimpleNamespace(gamma=GAMMA))
        for episode in range(40):
            place, _ = env.reset(seed=0)
            for _ in range(40):
                place = env.step(RIGHT if place < 3 + episode // 8 else LEFT)[0]
    submit(np.eye(2)[[1] * 8 + [0] * 2], "run")
    expect("PASS", "evaluate", "run")
    assert rules(check("shaping", "run")) == ["shaping_dependence", "low_utility"]
