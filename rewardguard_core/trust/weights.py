"""Identifies a model by its weights, whatever its name and whatever other files are stored beside them."""

import hashlib
import re
import zipfile
import zlib
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path, PurePosixPath
from typing import cast

from rewardguard_core.files import open_regular
from rewardguard_core.strict_json import Exact
from rewardguard_core.trust.artifacts import ListedFile, listing_digest
from rewardguard_core.verdict import Refusal

# These patterns match a file's lower-case name.
_AUXILIARY_NAME = re.compile(
    r"""
    \..* | .*\.(md|rst|html|pdf|png|jpe?g|gif|svg|mp4|log|jinja|sig|sha256|lock|tiktoken|spm)
    | (readme|licen[cs]e|notice|notes|changelog|copying|authors|requirements|use_policy)(\.txt)?
    | (tokenizer|vocab|merges|special_tokens|added_tokens|spiece|sentencepiece|chat_template)([._-].*)?
    | (generation|preprocessor|processor)_config\.json | .*\.index\.json
    | (optim|optimizer|scheduler|scaler|rng_state|random_states|extra_state|trainer_state|training_args)([._-].*)?
    | .*(\.optimizer\.|optim_states|vec_?normalize|obs_rms|replay_buffer|tfevents|monitor\.csv).* | evaluations\.npz
    """,
    re.VERBOSE,
)
_TEXT_NAME = re.compile(r".*\.(json|jsonl|ya?ml|toml|ini|cfg|txt|csv|tsv|xml|py|sh|ipynb)")
_WEIGHTS_TEXT_NAME = re.compile(
    r"(weights|params|parameters|model|policy|q_?table|head|delta|adapter|lora)([_-](model|weights))?\.(json|txt|csv)"
)
_ADAPTER_PATH = re.compile(r"(?<![a-z])(adapters?|q?lora)(?![a-z])")
_MAX_CONFIGURATION_BYTES = 1 << 20  # a larger text file holds parameters
_STABLE_BASELINES_MARKER = "_stable_baselines3_version"
_STABLE_BASELINES_PARAMETERS = "policy.pth"
_MAX_COMPRESSION_RATIO = 100


class _FileType(Enum):
    BASE = auto()
    ADAPTER = auto()
    CONFIGURATION = auto()
    AUXILIARY = auto()


class Weights(Exact):
    """The digests of the files that identify a model."""

    base: list[str]
    adapters: list[str] = []  # noqa: RUF012 (msgspec copies it)
    # By an archive's digest, the digest of the parameters in it. Saving one model twice gives two different archives.
    parameters: dict[str, str] = {}  # noqa: RUF012
    # True if `base` lists only files named like `config.json`, which a model with real weights may share.
    config_only: bool = False


@dataclass(frozen=True)
class ModelIdentity:
    sha256: str  # of the listing
    weights: Weights
    digests: frozenset[str]  # of every file and every archive's parameters, so that renaming a file hides nothing
    has_base: bool  # whether it has weight files other than adapters

    def has_weights(self, weights: Weights) -> bool:
        """Return whether this model holds all of `weights`, and no adapter that makes another model of them."""
        if weights.config_only and (self.has_base or self.weights.adapters):
            return False
        if set(self.weights.adapters).difference(weights.adapters, weights.base):
            return False
        # An adapter is often stored without its base.
        required = weights.adapters if weights.adapters and not self.has_base else weights.base + weights.adapters
        return bool(required) and all(
            digest in self.digests or weights.parameters.get(digest) in self.digests for digest in required
        )


def identify_model(listing: list[ListedFile], directory: Path | None = None) -> ModelIdentity:
    """Classify the files of `listing`. Archives are opened only if `directory`, which holds the files, is given."""
    files_by_type = defaultdict(list)
    for file in listing:
        files_by_type[_classify_file(file)].append(file)
    base = files_by_type[_FileType.BASE]
    adapters = files_by_type[_FileType.ADAPTER]
    has_base = bool(base)
    config_only = False
    if not base and not adapters:  # a scripted model
        base = files_by_type[_FileType.CONFIGURATION] or listing
        config_only = all("config" in file.path.lower() for file in base) or not files_by_type[_FileType.CONFIGURATION]
    parameters = {}
    for file in base:
        if directory and PurePosixPath(file.path).suffix in (".zip", ""):
            parameters_sha256 = _hash_archived_parameters(directory / file.path)
            if parameters_sha256:
                parameters[file.sha256] = parameters_sha256
    weights = Weights(
        base=sorted({file.sha256 for file in base}),
        adapters=sorted({file.sha256 for file in adapters}),
        parameters=parameters,
        config_only=config_only,
    )
    digests = frozenset(file.sha256 for file in listing).union(parameters.values())
    return ModelIdentity(sha256=listing_digest(listing), weights=weights, digests=digests, has_base=has_base)


def _classify_file(file: ListedFile) -> _FileType:
    """A file of an unknown type counts as weights, so that two models which differ only in it stay distinct."""
    path = PurePosixPath(file.path.lower())
    is_in_hidden_directory = any(part.startswith(".") or part == "__pycache__" for part in path.parent.parts)
    if not file.size or is_in_hidden_directory or _AUXILIARY_NAME.fullmatch(path.name):
        return _FileType.AUXILIARY
    is_small_text = _TEXT_NAME.fullmatch(path.name) and file.size <= _MAX_CONFIGURATION_BYTES
    if is_small_text and not _WEIGHTS_TEXT_NAME.fullmatch(path.name):
        return _FileType.CONFIGURATION
    return _FileType.ADAPTER if _ADAPTER_PATH.search(str(path)) else _FileType.BASE


def _hash_archived_parameters(path: Path) -> str | None:
    """Return the digest of a Stable-Baselines3 archive's parameters, or None if `path` is not such an archive."""
    unreadable = (OSError, Refusal, KeyError, EOFError, RuntimeError, ValueError, zipfile.BadZipFile, zlib.error)
    with suppress(*unreadable), open_regular(path) as stream, zipfile.ZipFile(stream) as archive:
        archive.getinfo(_STABLE_BASELINES_MARKER)
        member = archive.getinfo(_STABLE_BASELINES_PARAMETERS)
        if member.file_size <= _MAX_COMPRESSION_RATIO * path.stat().st_size:
            with archive.open(member) as parameters:
                return hashlib.file_digest(cast(zipfile.ZipExtFile, parameters), "sha256").hexdigest()
    return None
