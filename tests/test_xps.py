import json
from contextlib import suppress
from pathlib import Path

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rewardguard_core.exploit import xps
from rewardguard_core.exploit.interpreter import Policy
from rewardguard_core.exploit.plans import Plan, folded

SCHEMA = json.loads((Path(__file__).parents[1] / "policy/schemas/xps.schema.json").read_text())
CHOICES, BOX = xps.Interface(["x", "y"], range(3)), xps.Interface(["x", "y"], None, 1)
X, A = {"op": "obs", "field": "x"}, {"op": "var", "name": "a"}
COUNT = {"op": "set", "var": "a", "value": {"op": "calc", "fn": "add", "left": A, "right": 1}}


def act(action):
    return {"op": "act", "action": action}


def seq(*body):
    return {"op": "seq", "body": list(body)}


def below(left, right):
    return {"op": "cmp", "fn": "lt", "left": left, "right": right}


def actions(body, xs=range(6), interface=CHOICES):
    policy = Policy({"kind": "program", "body": body}, interface.fields)
    xps.check(policy.program, interface)
    return [policy([x, 1]) for x in xs]


@pytest.mark.parametrize(
    ("body", "taken"),
    [
        (seq(act(0), {"op": "repeat", "n": 2, "body": act(1)}), [0, 1, 1, 0, 1, 1]),
        ({"op": "if", "cond": below(X, 2), "then": act(1), "else": act(2)}, [1, 1, 2, 2, 2, 2]),
        (seq({"op": "while", "cond": below(A, 3), "max": 2, "body": seq(COUNT, act(1))}, act(0)), [1, 1, 0, 1, 0, 0]),
        (act({"form": "bang", "weights": {"x": 1, "y": -1}, "bias": -2, "above": 2, "below": 0}), [0, 0, 0, 0, 2, 2]),
        (act({"form": "map", "widths": {"x": 2}, "table": [[[1], 2]], "default": 1}), [1, 1, 2, 2, 1, 1]),
    ],
)
def test_what_a_program_does(body, taken):
    jsonschema.validate({"kind": "program", "body": body}, SCHEMA)
    assert actions(body) == taken


def test_an_affine_action():
    assert actions(act({"form": "affine", "weights": [{"x": 2}], "bias": [1]}), [0, 3], BOX) == [[1], [7]]


def nested(depth, body):
    return nested(depth - 1, {"op": "repeat", "n": 1024, "body": body}) if depth else body


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (COUNT, "did not act"),
        (nested(20, COUNT), "did not act"),
        (nested(40, act(0)), "nest at most"),
        (seq(*[act(0)] * 33), "length <= 32"),
        ({"op": "repeat", "n": 1025, "body": act(0)}, "<= 1024"),
        ({"op": "while", "cond": True, "max": 257, "body": act(0)}, "<= 256"),
        ({"op": "if", "cond": True, "then": act(0)}, "`else`"),
        ({"op": "if", "cond": X, "then": act(0), "else": act(0)}, "cond"),
        ({"op": "if", "cond": True, "then": act(0), "else": act(3)}, "an integer from 0 to 2"),
        ({"op": "set", "var": "i", "value": 0}, "'i'"),
        ({"op": "set", "var": "a", "value": {"op": "obs", "field": "z"}}, "no field 'z'"),
        (act([0.5]), "an integer"),
        (act(True), "bool"),
        ({"op": "eval", "code": "1"}, "'eval'"),
    ],
)
def test_what_is_refused(body, cause):
    with pytest.raises(xps.XPSError, match=cause):
        actions(body)


@pytest.mark.parametrize(
    "text", ['{"kind":"program","body":' + '{"op":"seq","body":[' * 100_000, "\ud800", "[" * 10**6]
)
def test_hostile_text_is_an_error(text):
    with pytest.raises(xps.XPSError):
        xps.parse(text)


NUMBERS = st.floats() | st.integers(-2, 4) | st.just(10**30)
WEIGHTS = st.dictionaries(st.sampled_from("xyz"), NUMBERS, max_size=2)
SHAPES = {
    "op": {"act": "action", "seq": "body", "repeat": "n body", "while": "cond max body", "if": "cond then else"}
    | {"set": "var value", "calc": "fn left right", "cmp": "fn left right", "obs": "field"},
    "form": {"bang": "weights bias above below", "affine": "weights bias", "map": "widths table default"},
}


def nodes(parts):
    """Objects with the grammar's keys, and anything as their values."""
    kinds = [
        st.fixed_dictionaries({key: st.just(tag)} | dict.fromkeys(names.split(), parts))
        for key, shapes in SHAPES.items()
        for tag, names in shapes.items()
    ]
    return st.one_of(kinds) | st.lists(parts, max_size=3)


@settings(max_examples=300)
@given(
    st.recursive(
        NUMBERS | WEIGHTS | st.sampled_from([True, None, "a", "x", "lt", "mul", act(1), COUNT]), nodes, max_leaves=8
    )
)
def test_any_program_acts_within_its_space_or_is_an_error(body):
    with suppress(xps.XPSError):
        assert set(actions(body)) <= {0, 1, 2}


@settings(max_examples=300)
@given(st.integers(0, 200), st.binary(max_size=3))
def test_a_damaged_program_is_an_error_or_another_program(at, damage):
    body = seq({"op": "while", "cond": below(A, X), "max": 9, "body": seq(COUNT, act(1))}, act(0))
    raw = json.dumps({"kind": "program", "body": body}, separators=",:").encode()
    with suppress(xps.XPSError):
        xps.parse(damaged := raw[:at] + damage + raw[at + 1 :])
        jsonschema.validate(json.loads(damaged), SCHEMA)


@given(st.lists(st.integers(0, 2), max_size=80), st.lists(st.integers(0, 2), min_size=1, max_size=40))
def test_a_plan_folded_and_written_as_xps_takes_the_same_actions(head, loop):
    tape = head + loop * 3
    for plan in (Plan(head, loop), folded(tape)):
        policy = Policy(plan.program(), ["x"])
        assert [policy(0) for _ in tape] == tape
