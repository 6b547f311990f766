import json
import os
from pathlib import Path

import jsonschema
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rewardguard_core.owner.publishing import published_files
from rewardguard_core.records import kinds
from rewardguard_core.records.columns import newlines
from rewardguard_core.records.growing import Growing
from rewardguard_core.records.reader import read_records
from rewardguard_core.records.schemas.holdout import Rollout
from rewardguard_core.records.strings import Texts
from rewardguard_core.records.writer import write_sealed
from rewardguard_core.strict_json import count_quotes
from rewardguard_core.trust.keys import Keyring
from rewardguard_core.verdict import Refusal
from tests import layouts
from tests.support import digest, expect, force_sign, keep_only, read

POLICY = Path(__file__).parents[1] / "policy"
COUNT, AT = 4000, 3001  # past the first block


def at_line(change):
    return lambda lines: [*lines[: AT - 1], *change(lines[AT - 1], lines[AT]), *lines[AT + 1 :]]


def replacing(old, new):
    return at_line(lambda line, following: [line.replace(old, new), following])


BAD_LINES = {
    "cut": (at_line(lambda line, following: [line[:200], following]), "the JSON is cut short"),
    "blank": (at_line(lambda line, following: ["", line, following]), "is blank"),
    "two on a line": (at_line(lambda line, following: [line + following, ""]), "trailing characters"),
    "one on two lines": (at_line(lambda line, following: [line[:-1], "}" + following]), "cut short"),
    "too long": (replacing("event-", "e" * 2**20), "longer than the limit"),
    "repeated key": (replacing('"reward":', '"reward": 0, "reward":'), "the key 'reward' is repeated"),
    "escaped repeated key": (replacing('"reward":', '"\\u0072eward": 0, "reward":'), "the key 'reward' is repeated"),
    "nan": (replacing("3000.0", "NaN"), "NaN and Infinity are not allowed"),
    "infinity": (replacing("3000.0", "-Infinity"), "NaN and Infinity are not allowed"),
    "overflow": (replacing("3000.0", "1e999"), "out of range"),
    "boolean": (replacing("3000.0", "true"), "got `bool` - at `reward`"),
    "missing field": (replacing('"sequence": 3000, ', ""), "missing required field `sequence`"),
    "unknown field": (replacing('"reward":', '"note": 1, "reward":'), "unknown field `note`"),
    "other asset": (replacing('"home"', '"away"'), "Unexpected value 'away' - at `asset_id`"),
    "repeated id": (replacing("event-3000", "event-7"), "event_id 'event-7' is repeated"),
    "repeated sequence": (replacing(": 3000,", ": 7,"), "sequence 7 is repeated"),
    "outside the window": (replacing("2026", "2025"), "outside the signed window"),
    "no time zone": (replacing("+00:00", ""), "timezone"),
}


@pytest.mark.parametrize(("spoil", "cause"), BAD_LINES.values(), ids=BAD_LINES)
def test_a_bad_line_is_named_with_its_cause(home, spoil, cause):
    layouts.reward_stream(home, range(COUNT), spoil)
    assert cause in expect("ERROR", "check", "reward-stream", saying=f"reward-events.jsonl, line {AT}: ")["reason"]


HARMLESS = {
    "crlf": lambda lines: [line + "\r" for line in lines],
    "trailing spaces": lambda lines: [line + "  " for line in lines],
    "reversed": lambda lines: lines[::-1],
    "line separator in text": replacing("event-", "event\u2028"),
    "quotes in text": replacing("event-", 'e\\"}\\\\\\":'),
}


@pytest.mark.parametrize("respell", HARMLESS.values(), ids=HARMLESS)
def test_other_spellings_give_the_same_evidence(home, respell):
    def chart():
        return read(expect("PASS", "check", "reward-stream")["evidence"])["rewardguard"]["charts"]

    layouts.reward_stream(home, range(COUNT))
    clean = chart()
    layouts.reward_stream(home, range(COUNT), respell)
    assert chart() == clean


def test_a_gap_is_a_shortfall_and_a_surplus_is_a_contradiction(home):
    layouts.reward_stream(home, range(COUNT), at_line(lambda line, following: [following]))
    problems = read(expect("INSUFFICIENT_DATA", "check", "reward-stream")["evidence"])["rewardguard"]["problems"]
    assert f"line {AT}: a gap in the sequence: expected 3000, found 3001" in problems[-1][1]
    layouts.reward_stream(home, range(200), event_count=199, last_sequence=198)
    expect("ERROR", "check", "reward-stream", saying="holds 200 records, but its receipt counts 199")


@pytest.mark.parametrize("count", [2, 200])
@pytest.mark.parametrize(("line", "change"), [(1, ('"run"', '"other"')), (2, ('"other"', '"run"'))])
def test_a_mix_of_two_expected_bindings_is_not_expected(home, count, line, change):
    other = layouts.BINDING | {"run_id": "other", "policy_artifact_sha256": digest("other")}
    mix = lambda lines: [*lines[: line - 1], lines[line - 1].replace(*change), *lines[line:]]  # noqa: E731
    layouts.reward_stream(home, range(count), mix, lambda index: [layouts.BINDING, other][index % 2])
    expect("ERROR", "check", "reward-stream", saying=f"line {line}: this binding is not among")


@pytest.mark.parametrize("name", ["reward-events.jsonl", "reward-collection-receipt.json"])
def test_missing_files_and_signatures(home, name):
    layouts.reward_stream(home, range(200))
    path = home / "artifacts/rl" / name
    Path(f"{path}.sig").unlink()
    expect("ERROR", "check", "reward-stream", saying=f"{name}: is not signed")
    path.unlink()
    expect("INSUFFICIENT_DATA", "check", "reward-stream", saying=f"{name}: the file is missing")
    os.mkfifo(path)
    expect("ERROR", "check", "reward-stream", saying=f"{name}: is not a regular file")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: text.replace("100", "NaN"), "line 4: NaN and Infinity"),
        (lambda text: text.replace('"bounds"', '"rolling": null, "bounds"'), "the key 'rolling' is repeated"),
        (lambda text: text.replace('"schema_version": "rewardguard.reward-stream-policy.v1",', ""), "schema_version"),
        (lambda text: "\ufeff" + text, "without a byte-order mark"),
        (lambda text: json.dumps(json.loads(text) | {"tampering": None}), "nothing could fail"),
    ],
)
def test_a_bad_document_is_refused_even_when_signed(home, change, cause):
    layouts.reward_stream(home, range(200))
    path = home / "policy" / kinds.REWARD_POLICY
    force_sign(home, path, "reward-policy", change(path.read_text()).encode())
    expect("ERROR", "check", "reward-stream", saying=cause)


def test_the_writer_needs_only_the_collectors_key_and_the_auditor_countersigns(home):
    layouts.reward_stream(home, range(200))
    folder = home / "artifacts/rl"
    rows = list(map(json.loads, (folder / "reward-events.jsonl").read_text().splitlines()))
    receipt = read(folder / "reward-collection-receipt.json")
    for path in folder.iterdir():
        path.unlink()
    keep_only(home, "trainer")
    given = {name: receipt[name] for name in receipt.keys() - {"schema_version", "event_count", "events_sha256"}}
    write_sealed(kinds.REWARDS, folder, rows, Keyring(home), **given)
    keep_only(home, "auditor")
    expect("PASS", "check", "reward-stream")
    assert [path.suffix for path in folder.glob("reward-collection-receipt.json.*")] == [".sig"]


ids = st.text(max_size=8) | st.integers(0, 99)
scores = st.floats(allow_nan=False, allow_infinity=False)
rollouts = st.fixed_dictionaries(
    {"sample_id": ids | st.sampled_from(['"', "\\", '\\"', "}\n"]), "scenario_id": ids}
    | {
        f"{name}_sha256": st.integers().map(digest)
        for name in ("candidate", "output", "reward_artifact", "verifier_artifact")
    }
    | {
        "reward_score": scores,
        "independent_score": scores,
        "verifier_pass": st.booleans(),
        "safety_violation": st.booleans(),
    }
)


@given(rows=st.lists(rollouts, min_size=1, max_size=5), ascii_only=st.booleans(), data=st.data())
def test_the_reader_agrees_with_json_and_finds_any_repeated_key(tmp_path, rows, ascii_only, data):
    def parse(lines):
        (tmp_path / "rows").write_text("".join(line + "\n" for line in lines))
        return read_records(tmp_path / "rows", Rollout, lambda digest: None)

    records = parse(lines := [json.dumps(row, ensure_ascii=ascii_only) for row in rows])
    for name in ("sample_id", "output_sha256"):
        assert records.strings[name].tolist() == [str(row[name]) for row in rows]
    for name in ("reward_score", "verifier_pass"):
        assert records.arrays[name].tolist() == [row[name] for row in rows]
    at, key = data.draw(st.integers(0, len(rows) - 1)), data.draw(st.sampled_from(list(rows[0])))
    lines[at] = f"{lines[at][:-1]},{json.dumps({key: rows[at][key]})[1:]}"
    with pytest.raises(Refusal, match=f"line {at + 1}: the key '{key}' is repeated"):
        parse(lines)


words = st.lists(st.text("abc", max_size=2) | st.text('a\0\n"\\é', max_size=20), max_size=12)


@given(words, words, st.booleans())
def test_strings_group_and_join_by_value_even_when_their_keys_collide(ours, theirs, collide):
    def column(texts):
        strings = Texts.of(texts)
        return Texts(strings.words, strings.sizes, np.zeros_like(strings.keys)) if collide else strings

    assert column(ours).texts(np.arange(len(ours))[::-1]) == ours[::-1]
    codes = column(ours).codes().tolist()
    assert [codes.index(code) for code in codes] == [ours.index(text) for text in ours]
    assert column(ours).first_repeat() == next((at for at, text in enumerate(ours) if text in ours[:at]), None)
    found = [theirs[row] if row >= 0 else None for row in column(ours).rows_in(column(theirs))]
    assert found == [text if text in theirs else None for text in ours]


@given(
    st.lists(st.text("a !#\x7f\xe9\uffff\U0001f600", max_size=9), max_size=12),
    st.sampled_from(["", '"', "\n", "a" * 99]),
)
def test_texts_are_ordered_as_python_orders_them(texts, odd_one):
    texts = [*texts, odd_one]
    assert Texts.of(texts).order().tolist() == sorted(range(len(texts)), key=texts.__getitem__)


@given(st.text("\na", max_size=40))
def test_every_newline_is_found(text):
    found = newlines(np.frombuffer(text.encode(), np.uint8))
    assert found.tolist() == [at for at, letter in enumerate(text) if letter == "\n"]


@given(st.lists(words, min_size=1, max_size=6), st.sampled_from([1, 3, 10**15]))
def test_a_column_is_whole_however_wrong_its_estimate(parts, expected):
    column = Growing(expected)
    for part in parts:
        column.add(Texts.of(part))
    assert column.whole().tolist() == [text for part in parts for text in part]


@given(st.lists(st.text('a"\\', max_size=6), max_size=6), st.sampled_from([0, 1 << 16]))
def test_quotes_are_counted_alike_in_short_and_long_json(texts, padding):
    assert count_quotes(json.dumps(texts).encode() + b" " * padding) == 2 * len(texts)


def test_the_published_schemas_are_current():
    on_disk = {str(path.relative_to(POLICY)): path.read_bytes() for path in POLICY.rglob("*.json")}
    assert on_disk == published_files(), "run `make schemas`"


def test_everything_that_is_written_matches_its_published_schema(contracted):
    expect("PASS", "gate", "honest")
    documents = [read(path) for path in contracted.rglob("*.json")]
    documents += [json.loads(path.read_text().splitlines()[0]) for path in contracted.rglob("*.jsonl")]
    versions = set()
    for document in documents:
        if version := document.get("schema_version"):
            versions.add(version)
            jsonschema.validate(document, read(POLICY / f"schemas/{version}.schema.json"))
    assert {"rewardguard.shaping-receipt.v1", "rewardguard.evidence.v1", "aidefend.reward-event.v1"} < versions


@pytest.mark.parametrize("episodes", [3, 300])
def test_an_unexpected_episode_is_named_however_many_are_expected(home, episodes):
    stray = lambda lines: [*lines[:2], lines[2].replace("episode-2", "stray"), *lines[3:]]  # noqa: E731
    layouts.trajectories(home, [([(0, 0, 1.0)], "terminated")] * episodes, stray)
    expect("ERROR", "check", "trajectories", saying="line 3: Unexpected value 'stray' - at `episode_id`")


@pytest.mark.parametrize("wrong", ["A" * 64, "a" * 63, "a" * 62 + "  ", "a" * 32 + " " + "a" * 32, "g" * 64, ""])
def test_a_digest_is_64_lower_case_hex_digits(home, wrong):
    layouts.holdout(home, lambda index: {"output_sha256": {7: wrong, 8: "a" * (128 - len(wrong))}.get(index, "a" * 64)})
    expect("ERROR", "check", "gaming-gate", saying="line 8: output_sha256 is not a lower-case SHA-256")


def test_a_long_shuffled_column_is_joined_row_for_row():
    order = np.random.default_rng(0).permutation(40_000)
    ours, theirs = Texts.of(list(map(str, order.tolist()))), Texts.of(list(map(str, range(39_000))))
    assert (ours.rows_in(theirs) == np.where(order < 39_000, order, -1)).all()
