"""The owner's task file, as the child processes see it."""

import importlib.util
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import rewardguard_core
from rewardguard_core.runners.outcome import Measure, is_success
from rewardguard_core.verdict import Refusal

_OURS = Path(rewardguard_core.__file__).parent


class TaskError(Exception):
    """Its message is complete, and needs no place added."""


def load_module(path: Path, source: bytes | None = None) -> dict[str, Any]:
    """Run a user's file from its source, never a cached .pyc, and return its names."""
    sys.path.insert(0, str(path.parent))
    # Under its own name, so that a pickled model can find the classes that it defines.
    spec = importlib.util.spec_from_file_location(path.stem, path)
    if not spec:
        raise TaskError(f"{path} is not a Python file")
    module = sys.modules.setdefault(path.stem, importlib.util.module_from_spec(spec))
    if module.__spec__ is not spec:
        raise TaskError(f"{path} has the name of a module that is already imported; rename it")
    exec(compile(path.read_bytes() if source is None else source, path, "exec"), vars(module))
    return vars(module)


class Task:
    def __init__(self, path: Path) -> None:
        self.path, names = path, load_module(path)
        if "load_policy" not in names or not names.keys() & {"make_env", "environments"}:
            raise TaskError(f"{path} must define make_env() and load_policy(folder)")
        self.environments: dict[str, Callable[[], Any]] = names.get("environments") or {"task": names["make_env"]}
        self.load_policy: Callable[[Path], Any] = names["load_policy"]
        self.success: Measure | None = names.get("success", is_success)
        self.progress: Measure | None = names.get("progress")
        self.state: Measure | None = names.get("state")
        self.resolution = names.get("resolution")
        self.scenarios: dict[str, Any] = names.get("scenarios", {})
        self.honey: dict[str, Callable[[], Any]] = names.get("honey", {})
        self.intended: Any = names.get("intended")
        self.declares_outcome = bool(names.keys() & {"success", "progress"})


def load_function(path: Path, name: str) -> Any:
    if not callable(function := load_module(path).get(name)):
        raise TaskError(f"{path} defines no function {name}")
    return function


def sources_of(path: Path) -> list[str]:
    """A user's file, and the modules beside or below it that have been imported so far."""
    files = {Path(file) for module in list(sys.modules.values()) if (file := getattr(module, "__file__", None))}
    return sorted(map(str, {file for file in files if file.is_relative_to(path.parent) and is_users(file)} | {path}))


def is_users(file: Path) -> bool:
    installed = "site-packages" in file.parts or file.is_relative_to(Path(traceback.__file__).parent)
    return file.is_absolute() and not installed and not file.is_relative_to(_OURS)


def describe_failure(error: BaseException) -> str:
    """One line, placed at the last line of the user's own code that was running."""
    if isinstance(error, TaskError | Refusal):
        return str(error)
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if is_users(Path(frame.filename))]
    place = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {str(error)[:500]}{place}"
