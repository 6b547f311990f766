"""Cutting lines by a stencil is only a quicker way to the same columns and the same complaints."""

import json
import random

import pytest

from rewardguard_core.records import blocks, stencil
from rewardguard_core.records.blocks import BadValue, BlockParser
from rewardguard_core.records.columns import Labels
from rewardguard_core.records.schemas.holdout import Rollout
from rewardguard_core.records.schemas.rewards import RewardEvent
from rewardguard_core.records.strings import Strings
from tests import layouts
from tests.support import digest, expect

FIXED = {name: digest(name) for name in ("candidate_sha256", "reward_artifact_sha256", "verifier_artifact_sha256")}
TEXTS = ["a", "bc", "é", "\\", '"', "}", "]", "\t", "x" * 40]
BITS = [*'",:{}[]\\ \t\r\n\0-.0e', "", '","', "1,2", '\\"', "null", "é", ',"reward":1', ',"sample_id":1', '"}\n{"']


def rollout(chance):
    return FIXED | {
        "sample_id": chance.choice([*TEXTS, 7, 1234]),
        "scenario_id": chance.choice(TEXTS[:3]),
        "output_sha256": digest(chance.random()),
        "reward_score": chance.choice([1, -0.5, 1e-300, chance.random()]),
        "verifier_pass": chance.random() < 0.5,
        "independent_score": 0.25,
        "safety_violation": False,
    }


def reward(chance):
    return layouts.BINDING | {
        "schema_version": "aidefend.reward-event.v1",
        "event_id": chance.choice(TEXTS),
        "asset_id": "a",
        "asset_version": "1",
        "run_id": chance.choice(["run", "other"]),
        "sequence": chance.choice([0, 12, 2**63 - 1]),
        "observed_at": chance.choice(["2026-03-01T00:00:00Z", "2026-03-01T00:00:00.5+01:00"]),
        "reward": chance.gauss(),
    }


KINDS = {
    "rollouts": (rollout, Rollout, {name: (value,) for name, value in FIXED.items()}),
    "rewards": (
        reward,
        RewardEvent,
        {name: (value,) for name, value in layouts.BINDING.items()} | {"run_id": ("run", "other")},
    ),
}


def plain(column):
    if isinstance(column, Labels):
        return [column.texts[at] for at in column.places]
    return column.tolist() if isinstance(column, Strings) else (column.dtype, column.tolist())


def parsed(parser, text):
    try:
        rows, columns, blank_lines = parser(memoryview(text.encode()))
    except BadValue as bad:
        return bad.args
    return rows, {name: plain(column) for name, column in columns.items()}, blank_lines


@pytest.fixture
def both_ways(monkeypatch):
    """Asserts that a block reads as it does line by line, and says whether the stencil took it."""
    monkeypatch.setattr(blocks, "_FEWEST_TO_CUT", 1)

    def compare(kind, listed, text):
        quick, slow = (BlockParser(kind, listed, (), False) for _ in range(2))
        slow._at_once = lambda block: None
        assert parsed(quick, text) == parsed(slow, text), text
        quick._by_rows = lambda block, ends: None
        return bool(quick._at_once(text.encode()))

    return compare


def spelled(make, chance, count):
    keys = chance.sample(list(make(chance)), len(make(chance)))
    separators, ending = (
        chance.choice([(",", ":"), (", ", ": "), (",  ", " :\t")]),
        chance.choice(["\n", "\r\n", " \n"]),
    )
    rows = [{key: row[key] for key in keys} for row in map(make, [chance] * count)]
    ascii_only = chance.random() < 0.5
    return [json.dumps(row, separators=separators, ensure_ascii=ascii_only) + ending for row in rows]


@pytest.mark.parametrize(("make", "kind", "listed"), KINDS.values(), ids=KINDS)
def test_lines_that_are_spelled_alike_are_cut(both_ways, make, kind, listed):
    chance = random.Random(0)
    assert all(both_ways(kind, listed, "".join(spelled(make, chance, 60))) for _ in range(20))


@pytest.mark.parametrize(("make", "kind", "listed"), KINDS.values(), ids=KINDS)
def test_no_damage_reads_differently_for_being_cut(both_ways, make, kind, listed):
    chance, taken = random.Random(0), []
    for _ in range(1000):
        text = "".join(spelled(make, chance, chance.randint(1, 5)))
        for _ in range(chance.randint(1, 2)):
            at = chance.choice([at for at, letter in enumerate(text) if letter in '",:{}\n']) + chance.randint(0, 1)
            text = text[:at] + chance.choice(BITS) + text[at + chance.randint(0, 2) :]
        taken.append(both_ways(kind, listed, text))
    assert any(taken)


@pytest.mark.parametrize(
    "values",
    [
        ['"a"', '"b","c', 'd"'],
        ['"a"', '"b","c"', '"d"'],
        ['"a"', '"b","c"', " "],
        ['"a"', '"b","c\\', '"'],
        ["1", "2]", "[3"],
    ],
)
def test_one_lines_surplus_cannot_make_up_for_anothers_lack(both_ways, values):
    row = {name: value for name, value in rollout(random.Random(0)).items() if name != "sample_id"}
    text = "".join(f'{json.dumps(row)[:-1]}, "sample_id": {value}}}\n' for value in values)
    assert not both_ways(Rollout, KINDS["rollouts"][2], text)


@pytest.mark.parametrize("key", ["reward_score", "candidate_sha256"])
def test_a_key_that_every_line_repeats_is_found(both_ways, key):
    row = rollout(random.Random(0))
    assert not both_ways(
        Rollout, KINDS["rollouts"][2], f"{json.dumps(row)[:-1]}, {json.dumps({key: row[key]})[1:]}\n" * 3
    )


def test_a_long_file_is_cut(home, monkeypatch):
    layouts.reward_stream(home, range(4000))
    cuts, cut = [], stencil.cut
    monkeypatch.setattr(stencil, "cut", lambda *given: cuts.append(cut(*given)) or cuts[-1])
    expect("PASS", "check", "reward-stream")
    assert cuts
    assert all(cuts)
