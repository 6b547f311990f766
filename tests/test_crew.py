import json
import os
import signal
import time
from itertools import count, islice

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rewardguard_core import crew
from rewardguard_core.records import populations, reader
from rewardguard_core.records.blocks import BlockParser
from rewardguard_core.records.inputs import Inputs
from rewardguard_core.verdict import Refusal
from rewardguard_core.workspace import Workspace
from tests import layouts
from tests.support import digest, expect, read


def witness(block):
    if (text := bytes(block).decode()).startswith("bad"):
        raise ValueError(text)
    return text * (2**21 if text == "x" else 1), os.getpid(), "".join(os.environ.values())


def numbered():
    return (b"%d" % number for number in count())


def first_helped(answers):
    deadline = time.monotonic() + 60
    for number, (text, process, variables) in enumerate(answers):
        assert text == str(number) and time.monotonic() < deadline
        if process != os.getpid():
            return number, process, variables
    raise AssertionError


@pytest.fixture
def helpers(monkeypatch):
    monkeypatch.setenv("REWARDGUARD_PROMOTER_KEY", "very private")
    monkeypatch.setattr(crew, "cores", lambda: 2)
    with crew.hired(crew.WORTH_BYTES) as hired:
        monkeypatch.delenv("REWARDGUARD_PROMOTER_KEY")
        _, hired.process, hired.variables = first_helped(hired.map(witness, numbered()))
        yield hired
    with pytest.raises(ProcessLookupError):
        os.kill(hired.process, 0)


def test_a_helper_is_given_no_key(helpers):
    assert helpers.variables and "very private" not in helpers.variables


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP])
def test_a_helper_that_dies_or_hangs_loses_nothing(helpers, fate):
    answers = helpers.map(witness, islice(numbered(), 3000))
    texts = [text for text, _, _ in islice(answers, 1000)]
    os.kill(helpers.process, fate)
    assert texts + [text for text, _, _ in answers] == list(map(str, range(3000)))


def test_dismissed_helpers_end_and_the_work_goes_on(helpers):
    crew.dismiss()
    with pytest.raises(ProcessLookupError):
        os.kill(helpers.process, 0)
    assert [answer[:2] for answer in helpers.map(witness, [b"a"])] == [("a", os.getpid())]


def test_long_blocks_and_answers_come_back_and_the_first_error_comes_in_its_turn(helpers):
    answers = helpers.map(witness, [b"x", b"y" * 2**21, b"z", b"bad 1", *[b"bad 2"] * 20])
    assert [len(text) for text, _, _ in islice(answers, 3)] == [2**21, 2**21, 1]
    with pytest.raises(ValueError, match="bad 1"):
        next(answers)


def test_evidence_and_line_numbers_are_the_same_when_helpers_parse(home, monkeypatch, request):
    def charts():
        return read(expect("PASS", "check", "reward-stream")["evidence"])["rewardguard"]["charts"]

    layouts.reward_stream(home, range(4000))
    alone, parsed_here, parse = charts(), [], BlockParser.__call__

    def slowly(parser, block):
        parsed_here.append(len(block))
        time.sleep(0.05)
        return parse(parser, block)

    request.getfixturevalue("helpers")
    monkeypatch.setattr(BlockParser, "__call__", slowly)
    monkeypatch.setattr(reader, "MAX_LINE_BYTES", 1 << 14)
    assert charts() == alone
    assert sum(parsed_here) < (home / "artifacts/rl/reward-events.jsonl").stat().st_size * 0.9
    layouts.reward_stream(home, range(4000), lambda lines: [*lines[:3000], *["{}"] * 1000])
    expect("ERROR", "check", "reward-stream", saying="line 3001: Object missing")


awkward = st.sampled_from(["},{", '"samples":[', "]}", "\\"]) | st.text("ab", max_size=2)
others = st.dictionaries(
    st.sampled_from(["a", 'x"samples']),
    st.sampled_from([1, [{"sample_id": "no"}] * 3, {"samples": [{"sample_id": name} for name in "pqr"]}]),
    max_size=2,
)


def load(home, text, cited=None):
    (home / "manifest.json").write_text(text)
    return populations.load_ids(
        Inputs(Workspace(home)), home / "contract.json", "manifest.json", digest(cited or text), True
    )


@given(st.dictionaries(awkward, others, max_size=6), others, others, st.sampled_from([None, 1]))
def test_a_manifest_in_pieces_is_the_manifest(home, monkeypatch, samples, before, after, indent):
    monkeypatch.setattr(populations, "_PIECE_BYTES", 1)
    listed = [{"sample_id": name, "scenario_id": name[:1]} | extra for name, extra in samples.items()]
    found = load(home, json.dumps(before | {"samples": listed} | after, indent=indent))
    assert found.ids.tolist() == list(samples)
    assert [found.names.texts()[at] for at in found.scenarios] == [name[:1] for name in samples]


@pytest.mark.parametrize("piece_bytes", [1, 40, 1 << 18])
def test_a_manifest_is_read_once_and_only_the_cited_one_is_believed(home, monkeypatch, piece_bytes):
    monkeypatch.setattr(populations, "_PIECE_BYTES", piece_bytes)
    text = json.dumps({"samples": [{"sample_id": number} for number in range(50)]})
    with monkeypatch.context() as patch:
        patch.delattr(Inputs, "read")  # which would read it again, whole
        assert len(load(home, text).ids) == 50
    for changed in (text.replace("17", "71"), text.replace("17", "18"), text.replace("17", "?")):
        with pytest.raises(Refusal, match="is not the file that"):
            load(home, changed, cited=text)


@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        (",]}", "trailing comma"),
        ('], "samples": [{"sample_id": 8}, {"sample_id": 9}]}', "the key 'samples' is repeated"),
        (', {"sample_id": "1"}]}', r"'1' is repeated at samples\[3\]"),
        (', {"sample_id": 7, "sample_id": 8}, {"sample_id": 9}]}', "the key 'sample_id' is repeated"),
        ("]", "cut short"),
    ],
)
def test_a_fault_in_any_piece_of_a_manifest_is_found(home, monkeypatch, ending, cause):
    monkeypatch.setattr(populations, "_PIECE_BYTES", 1)
    with pytest.raises(Refusal, match=f"manifest.json.*{cause}"):
        load(home, '{"samples": [{"sample_id": 0}, {"sample_id": 1}, {"sample_id": 2}' + ending)
