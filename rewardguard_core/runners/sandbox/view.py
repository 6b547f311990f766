"""The sandbox's file system: the system, Python and what the plan shows, all read-only."""

import os
from contextlib import suppress
from pathlib import Path

from rewardguard_core.runners.sandbox import kernel
from rewardguard_core.runners.sandbox.backend import require_kernel_support
from rewardguard_core.runners.sandbox.paths import build_path_policy, is_within
from rewardguard_core.runners.sandbox.plan import SCRATCH, SCRATCH_BYTES, Plan

_SAFE = kernel.NO_SUID | kernel.NO_DEVICES


def enter(plan: Plan) -> None:
    policy = build_path_policy(plan)
    aliases = {target: source for target, source in policy.readable.items() if target != source}
    masks = {path: path.is_dir() for path in policy.denied if path.exists()}
    masks |= {
        target / path.relative_to(source): is_directory
        for target, source in aliases.items()
        for path, is_directory in masks.items()
        if is_within(path, source)
    }
    start_directory = Path(plan.folder).resolve()
    # The new root covers /tmp. Sources below the host's /tmp stay reachable relative to the working directory.
    root = Path("/tmp")
    os.chdir(root)
    with require_kernel_support():
        kernel.mount("none", "/", None, kernel.RECURSIVE | kernel.PRIVATE)
        kernel.mount("tmpfs", str(root), "tmpfs", _SAFE)
        kernel.mount("none", str(root), None, kernel.UNBINDABLE)  # or a recursive bind of /tmp would include it
    for target in sorted({*policy.readable, *masks}, key=lambda path: len(path.parts)):
        inside = root / target.relative_to("/")
        if source := policy.readable.get(target):
            _bind(str(source.relative_to(root) if is_within(source, root) else source), inside)
        elif inside.exists() and masks[target]:
            kernel.mount("tmpfs", str(inside), "tmpfs", _SAFE)
        elif inside.exists():
            _bind(os.devnull, inside)
    (root / start_directory.relative_to("/")).mkdir(parents=True, exist_ok=True)
    for folder in ("proc", SCRATCH[1:]):
        (root / folder).mkdir(exist_ok=True)
    for link, destination in {"tmp": SCRATCH, "dev/shm": SCRATCH, "dev/fd": "/proc/self/fd"}.items():
        with suppress(FileExistsError):
            (root / link).symlink_to(destination)
    with require_kernel_support():
        kernel.make_read_only(str(root))
        renew(str(root))
        kernel.change_root(str(root))


def renew(root: str = "") -> None:
    """An empty scratch folder, and a /proc of this namespace's processes."""
    kernel.mount("tmpfs", root + SCRATCH, "tmpfs", _SAFE, f"size={SCRATCH_BYTES}")
    kernel.mount("proc", f"{root}/proc", "proc", _SAFE | kernel.NO_EXEC | kernel.READ_ONLY)


def _bind(source: str, target: Path) -> None:
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        target.mkdir() if Path(source).is_dir() else target.touch()
    kernel.mount(source, str(target), None, kernel.BIND | kernel.RECURSIVE)
