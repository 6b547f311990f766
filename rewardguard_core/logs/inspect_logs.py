"""Inspect's logs. One log is one checkpoint: its epochs repeat samples, and are not training time."""

import copy
import io
import zipfile
import zlib
from compression import zstd
from contextlib import suppress
from pathlib import Path
from typing import Any

from rewardguard_core.logs.json_logs import loads
from rewardguard_core.logs.table import MAX_LOG_BYTES, Table, from_rows
from rewardguard_core.verdict import Refusal

_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}


def table_of_samples(path: Path, samples: list[dict[str, Any]], status: str | None) -> Table:
    rows = [
        scores_of(sample)
        | {"completion": [choice.get("message") for choice in (sample.get("output") or {}).get("choices") or ()]}
        for sample in samples
    ]
    notes = [] if status == "success" else [f"The evaluation in {path.name} did not finish."]
    return Table(path, "Inspect log", from_rows(rows), notes=notes, single_evaluation=True)


def scores_of(sample: dict[str, Any]) -> dict[str, Any]:
    return {name: _graded(score.get("value")) for name, score in (sample.get("scores") or {}).items()}


def _graded(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _graded(each) for name, each in value.items()}
    return _GRADES.get(value, value) if isinstance(value, str) else value


def read_eval(path: Path) -> Table:
    return table_of_samples(path, *read_archive(path, ("scores", "output")))


def read_archive(path: Path, keys: tuple[str, ...]) -> tuple[list[dict[str, Any]], str | None]:
    """Those keys of each sample, and the evaluation's status."""
    with zipfile.ZipFile(path) as archive:
        members = {member.filename: member for member in archive.infolist()}  # a sample that was retried is there twice
        if sum(member.file_size for member in members.values()) > MAX_LOG_BYTES:
            raise Refusal(f"unpacks to more than the limit of {MAX_LOG_BYTES >> 30} GiB", path)
        status = _member(archive, members["header.json"]).get("status") if "header.json" in members else None
        samples = (
            _member(archive, member)
            for name, member in members.items()
            if name.startswith("samples/") and member.file_size
        )
        return [{key: sample.get(key) for key in keys} for sample in samples], status


def _member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Any:
    with suppress(EOFError, zlib.error, zstd.ZstdError):
        content = _frames(archive, member) if member.compress_type == zipfile.ZIP_ZSTANDARD else archive.read(member)
        if zlib.crc32(content) == member.CRC:
            return loads(content.decode())
    raise zipfile.BadZipFile(f"{member.filename} is damaged")


def _frames(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    """Inspect writes a long sample as several frames, and zipfile would stop after the first."""
    stored = copy.copy(member)
    stored.compress_type, stored.file_size = zipfile.ZIP_STORED, member.compress_size
    del stored.CRC
    return zstd.ZstdFile(io.BytesIO(archive.read(stored))).read(member.file_size)
