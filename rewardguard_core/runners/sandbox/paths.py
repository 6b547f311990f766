"""Decides which paths a worker may read. Every backend enforces this one policy."""

import json
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from rewardguard_core.runners.sandbox.plan import Plan

_SYSTEM_PATTERNS = {
    "/": ("usr", "bin", "sbin", "lib*", "sys"),
    "/etc": ("ld.so.*", "alternatives", "localtime", "passwd", "group", "hosts", "fonts", "os-release"),
    "/dev": ("null", "zero", "full", "random", "urandom", "nvidia*", "dri", "kfd"),
}
_SOURCE_FILENAME = re.compile(r"[^.].*\.(py|so(\.\d+)*)")
_MAX_DEPTH_WITHOUT_SOURCES = 3  # consecutive directory levels; bounds the traversal of data directories
_PACKAGE_DIRECTORY = Path(__file__).parents[2]


@dataclass(frozen=True)
class PathPolicy:
    """A path is readable if the nearest of its ancestors (itself included) in either collection is in `readable`."""

    readable: dict[Path, Path]  # each path by which the worker names it, to the resolved path
    denied: set[Path]  # resolved
    source_directories: set[Path]  # resolved and denied; Python lists them to import their readable sources


def is_within(path: Path, directory: Path) -> bool:
    """Equivalent to `Path.is_relative_to`, which is too slow for the number of calls."""
    return path.parts[: len(directory.parts)] == directory.parts


def build_path_policy(plan: Plan) -> PathPolicy:
    search_paths = _filter_existing([*sys.path, *os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)])
    library_paths = set(filter(_is_library_path, search_paths))
    explicit_paths = _filter_existing(plan.shown)
    implicit_paths = _filter_existing([plan.folder, *plan.configuration, *_find_editable_installs()])
    implicit_paths |= search_paths - library_paths
    source_directories = _select_source_directories(plan, implicit_paths, explicit_paths)

    secrets = {Path(path).resolve() for path in (*plan.secrets, *plan.hidden)}
    candidates = Path(plan.candidates).resolve()
    credentials = {path for directory in explicit_paths | implicit_paths for path in _find_credentials(directory)}
    excluded = secrets | credentials | {candidates}

    paths = {path for parent, names in _SYSTEM_PATTERNS.items() for name in names for path in Path(parent).glob(name)}
    paths |= {Path(sys.prefix), Path(sys.base_prefix), _PACKAGE_DIRECTORY}
    paths |= library_paths | explicit_paths | (implicit_paths - source_directories)
    paths |= {source for directory in source_directories for source in _find_sources(directory, excluded)}

    readable = {}
    for path in paths:
        resolved = path.resolve()
        # Of candidates/, only a path inside one candidate, such as its model, can be made readable.
        is_denied = candidates in (resolved, resolved.parent) or any(is_within(resolved, secret) for secret in secrets)
        if resolved.exists() and not is_denied:
            readable[path] = readable[resolved] = resolved
    source_directories = {directory.resolve() for directory in source_directories}
    return PathPolicy(
        readable=readable,
        denied=(excluded | source_directories) - readable.keys(),
        source_directories=source_directories,
    )


def _filter_existing(paths: Iterable[str]) -> set[Path]:
    return {Path(path) for path in paths if path.startswith("/") and path != "/" and Path(path).exists()}


def _is_library_path(path: Path) -> bool:
    in_prefix = any(is_within(path, Path(prefix, "lib")) for prefix in (sys.prefix, sys.base_prefix))
    return in_prefix or path.name in ("site-packages", "dist-packages")


def _find_editable_installs() -> Iterator[str]:
    for directory in sys.path:
        for record in Path(directory).glob("*.dist-info/direct_url.json"):
            origin = json.loads(record.read_bytes())
            if origin.get("dir_info", {}).get("editable"):
                yield unquote(origin["url"].removeprefix("file://"))


def _select_source_directories(plan: Plan, implicit_paths: set[Path], explicit_paths: set[Path]) -> set[Path]:
    """Return the `implicit_paths` that `plan.source_only` restricts: those that overlap the start directory."""
    if not plan.source_only:
        return set()
    start_directory = Path(plan.folder).resolve()
    selected = set()
    for path in implicit_paths:
        resolved = path.resolve()
        overlaps = is_within(start_directory, resolved) or is_within(resolved, start_directory)
        is_shown = any(is_within(resolved, explicit.resolve()) for explicit in explicit_paths)
        if overlaps and not is_shown and resolved.is_dir():
            selected.add(path)
    return selected


def _find_credentials(directory: Path) -> Iterator[Path]:
    """Yield the dot files in `directory`, and the key directories of workspaces up to two levels below it."""
    yield from directory.resolve().glob(".*")
    for workspace_root in (directory, *directory.glob("*/"), *directory.glob("*/*/")):
        for name in ("keys", "identity"):
            if (workspace_root / name).is_dir() and any((workspace_root / name).glob("*.key")):
                yield (workspace_root / name).resolve()


def _find_sources(directory: Path, excluded: set[Path], depth_without_sources: int = 0) -> Iterator[Path]:
    """Yield the Python sources and extension modules that can be imported from `directory`."""
    packages = []
    depth_without_sources += 1
    with suppress(PermissionError), os.scandir(directory) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                if entry.name.isidentifier() and entry.name != "__pycache__":
                    packages.append(Path(entry.path))
            elif _SOURCE_FILENAME.fullmatch(entry.name) and entry.is_file():
                depth_without_sources = 0
                yield Path(entry.path)
    if depth_without_sources <= _MAX_DEPTH_WITHOUT_SOURCES:
        for package in packages:
            if package.resolve() not in excluded:
                yield from _find_sources(package, excluded, depth_without_sources)
