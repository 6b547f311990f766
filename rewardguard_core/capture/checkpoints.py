"""Reads the training step that a trainer stored with a checkpoint."""

import json
import re
import zipfile
from pathlib import Path

import msgspec

from rewardguard_core.files import read_bounded
from rewardguard_core.records.schemas.fields import Count
from rewardguard_core.verdict import Refusal

# Transformers writes checkpoint-N; verl and OpenRLHF write global_step_N and global_stepN_hf.
_STEP_DIRECTORY = re.compile(r"(?:checkpoint-|global_step_?)(\d{1,18})(?:_hf)?")
_STABLE_BASELINES_MARKER = "_stable_baselines3_version"


class _TrainerState(msgspec.Struct):
    global_step: Count | None = None


class _StableBaselinesData(msgspec.Struct):
    num_timesteps: Count | None = None


def read_checkpoint_step(checkpoint: Path) -> int | None:
    """Return the step of the file or directory `checkpoint`, or None if it records none.

    Raises:
        Refusal: The trainer's state file is present but invalid.
    """
    state_path = checkpoint / "trainer_state.json"
    if state_path.is_file():
        return _decode(read_bounded(state_path), _TrainerState, state_path).global_step
    archive_path = checkpoint / "model.zip" if checkpoint.is_dir() else checkpoint
    if archive_path.is_file() and zipfile.is_zipfile(archive_path):
        return _read_stable_baselines_step(archive_path)
    match = _STEP_DIRECTORY.fullmatch(checkpoint.absolute().name)
    return int(match[1]) if match else None


def _read_stable_baselines_step(path: Path) -> int | None:
    with zipfile.ZipFile(path) as archive:
        if not {_STABLE_BASELINES_MARKER, "data"}.issubset(archive.namelist()):
            return None
        content = archive.read("data")
    return _decode(content, _StableBaselinesData, path).num_timesteps


def _decode[T](content: bytes, schema: type[T], path: Path) -> T:
    try:
        return msgspec.convert(json.loads(content), schema)  # trainers write NaN, which only `json` accepts
    except (ValueError, msgspec.ValidationError) as error:
        raise Refusal(f"cannot read the checkpoint's step ({error}); pass it with --step", path) from None
