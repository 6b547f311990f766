"""The two manifests of prompts that lie beside a contract."""

import hashlib
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from rewardguard_core import crew, strict_json
from rewardguard_core.files import read_chunks
from rewardguard_core.records.columns import Array, Index, Labels
from rewardguard_core.records.growing import Growing
from rewardguard_core.records.inputs import Inputs
from rewardguard_core.records.schemas.holdout import Population, Sample, as_text
from rewardguard_core.records.strings import Texts
from rewardguard_core.verdict import Refusal

_PIECE_BYTES = 1 << 18
_OVERLAP = 64  # for a match that two chunks share
_OPENING, _BETWEEN = re.compile(rb'[{,]\s*"samples"\s*:\s*\['), re.compile(rb"\},\s*\{")

Names = tuple[Texts, Labels]  # of samples, and of their scenarios


@dataclass
class Samples:
    path: Path
    ids: Texts
    scenarios: Array | None  # positions in `names`, if they were asked for and every sample has one
    names: Index


class _Piece(strict_json.Exact):
    samples: list[Sample]


def load_population(inputs: Inputs, contract: Path, name: str, cited: str) -> list[Sample]:
    path = contract.with_name(name)
    return strict_json.decode(_read(inputs, contract, path, cited), path, Population).samples


def load_ids(inputs: Inputs, contract: Path, name: str, cited: str, scenarios: bool) -> Samples:
    """As columns, which for a long manifest are made from pieces, on every core."""
    inputs.require(path := contract.with_name(name))
    pieces = _in_pieces(path, scenarios, partial(inputs.verify_cited, path, cited=cited, by=contract))
    try:
        samples = _gather(path, pieces, path.stat().st_size // _PIECE_BYTES + 1)
    except Refusal:  # a real fault, or only a cut within a sample
        samples = _gather(path, iter([_names(Population, path, scenarios, _read(inputs, contract, path, cited))]), 1)
    if (at := samples.ids.first_repeat()) is not None:
        raise Refusal(f"sample_id {samples.ids[at]!r} is repeated at samples[{at}]", path)
    return samples


def _read(inputs: Inputs, contract: Path, path: Path, cited: str) -> bytes:
    raw = inputs.read(path)
    inputs.verify_cited(path, raw.sha256, cited, contract)
    return raw.value


def _names(kind: type[Population | _Piece], path: Path | str, scenarios: bool, raw: crew.Block) -> Names:
    samples = strict_json.decode(bytes(raw), path, kind).samples
    named = [each.scenario_id for each in samples if each.scenario_id is not None] if scenarios else []
    return Texts.of(as_text([each.sample_id for each in samples])), Labels.of(as_text(named))


def _in_pieces(path: Path, scenarios: bool, verify: Callable[[str], None]) -> Iterator[Names]:
    """Every byte is parsed in one piece or another, and a piece that was cut in the wrong place does not parse."""
    digest, head, rest = hashlib.sha256(), bytearray(), bytearray()

    def pieces() -> Iterator[bytes]:
        for chunk in read_chunks(path, _PIECE_BYTES):
            digest.update(chunk)
            new = max(0, len(rest) - _OVERLAP)
            rest.extend(chunk)
            if not head and (opening := _OPENING.search(rest, new)):
                head.extend(rest[: opening.end()])
                del rest[: opening.end()]
                strict_json.decode(bytes(head) + b"]}", "", Population)
            elif head and (cut := _BETWEEN.search(rest, new)):
                yield b'{"samples":[' + rest[: cut.start() + 1] + b"]}"
                del rest[: cut.end() - 1]

    with crew.hired(path.stat().st_size) as helpers:
        yield from helpers.map(partial(_names, _Piece, "", scenarios), pieces())
    verify(digest.hexdigest())
    yield _names(Population, "", scenarios, bytes(head + rest))


def _gather(path: Path, pieces: Iterator[Names], expected: int) -> Samples:
    names, all_ids, positions = Index(), Growing(expected), Growing(expected)
    for ids, scenarios in pieces:
        all_ids.add(ids)
        positions.add(scenarios.positions_in(names))
    joined, named = all_ids.whole(), positions.whole()
    return Samples(path, joined, named if len(named) == len(joined) else None, names)
