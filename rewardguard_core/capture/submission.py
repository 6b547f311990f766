"""Ties a model to the run that made it: as a candidate, or as the checkpoint that the run resumed from."""

import operator
import os
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from rewardguard_core import strict_json
from rewardguard_core.capture.chain import POLL_SECONDS, claim, own_chain
from rewardguard_core.capture.checkpoints import read_checkpoint_step
from rewardguard_core.capture.jobs import mark_resumed
from rewardguard_core.capture.run import Run, open_run
from rewardguard_core.capture.window import SEAL_REQUEST, salvage
from rewardguard_core.files import locked, replace_directory, staging
from rewardguard_core.records.inputs import Inputs, current_digest
from rewardguard_core.records.inventory import load_inventory
from rewardguard_core.records.kinds import ADMISSION, RUN_OPENING
from rewardguard_core.records.runs import chains_of, is_sealed, load_link, resume_path, window_index, windows_of
from rewardguard_core.records.schemas.runs import ChainHead, Manifest, Resume, RunCitation
from rewardguard_core.trust.artifacts import ListedFile, copy_model, link_model, list_model, listing_digest
from rewardguard_core.trust.bundles import sha256, write_signed
from rewardguard_core.verdict import Missing, Refusal
from rewardguard_core.workspace import MANIFEST, Folder, Workspace

_SEAL_TIMEOUT_SECONDS = 120


def submit(
    model: Any,
    name: str,
    *,
    run: str | None = None,
    step: int | None = None,
    in_place: bool = False,
    workspace: Folder = None,
) -> Manifest:
    """Submit `model` as the candidate `name`, citing everything that `run` has recorded up to now.

    `model` is a file, a folder, a NumPy array (saved as model.npy), or has `save(path)` as Stable-Baselines3's do
    (model.zip). `run` defaults to the run called `name`, if there is one. With `in_place`, a folder is hashed where
    it lies and never copied. `step` is the checkpoint's training step, after which no record counts against it. By
    default it is read from a saved checkpoint, or else is the end of the run.
    """
    if step is not None:
        step = operator.index(step)
        if not 0 <= step < 2**63:
            raise ValueError(f"step={step} is not a training step, which is an integer from 0")
    elif isinstance(model, str | os.PathLike):
        step = read_checkpoint_step(Path(model))
    return submit_candidate(model, name, run, step, in_place, workspace)


def submit_candidate(
    model: Any, name: str, run: str | None, step: int | None, in_place: bool, workspace: Folder
) -> Manifest:
    """Store `model` and sign its manifest, as `submit` does. A `step` of None means the end of the run.

    The candidate is assembled under a hidden name, so an error leaves an earlier candidate of that name in place.
    """
    home, submitted_at = Workspace.at(workspace), datetime.now(UTC)
    inputs, folder = Inputs(home), home.candidate(name)
    inventory, key = load_inventory(inputs).value, inputs.keyring.private("trainer")
    run = run or (name if home.run(name).exists() else None)
    cited_run = _existing_run(home, run) if run else None
    if isinstance(model, str | os.PathLike):
        _require_separate(Path(model).resolve(), folder, in_place)
    with staging(home.candidates if home.candidates.exists() else home.root) as staged:
        if not (files := (_link if in_place else _store)(model, staged / "model")):
            raise Refusal("holds no file", model)
        manifest = Manifest(
            name=name,
            asset_id=inventory.asset_id,
            asset_version=inventory.asset_version,
            model_sha256=listing_digest(files),
            files=files,
            run=_cite(cited_run) if cited_run else None,
            submitted_at=submitted_at,
            in_place=in_place,
            step=step,
        )
        write_signed(staged / MANIFEST, strict_json.encode(manifest), key)
        with locked(home.candidates, "submission"):
            replace_directory(staged, folder, home.candidates / ".superseded")
    return manifest


def _require_separate(model_path: Path, candidate_directory: Path, in_place: bool) -> None:
    if candidate_directory.parent.is_relative_to(model_path):
        raise Refusal("contains the workspace's candidates; submit only the model's own file or directory", model_path)
    if in_place and model_path.is_relative_to(candidate_directory):
        raise Refusal("is inside the candidate that it would replace, so it cannot be submitted in place", model_path)


def resume(run: str, checkpoint: str | os.PathLike[str], *, workspace: Folder = None) -> int:
    """Declare that `run` continues from `checkpoint` in a new job. Returns the number of interrupted windows."""
    opened = _existing_run(Workspace.at(workspace), run)
    if (checkpoint_sha256 := current_digest(Path(checkpoint).resolve())) is None:
        raise Missing("there is no checkpoint to read here", Path(checkpoint))
    inputs, resumes = opened.inputs, _resumes(opened)
    explained = {link for path in resumes for link in inputs.document(path, "trainer", Resume).value.interrupted}
    windows = [
        window for chain, head in _settle(opened).items() for window in windows_of(chain)[: window_index(head) + 1]
    ]
    links = (load_link(inputs, window) for window in windows)
    if interrupted := sorted({link.sha256 for link in links if not link.value.complete} - explained):
        content = strict_json.encode(Resume(opened.opening_sha256, checkpoint_sha256, interrupted, datetime.now(UTC)))
        write_signed(resume_path(opened.folder, sha256(content)), content, inputs.keyring.private("trainer"))
    mark_resumed(opened.folder)
    return len(interrupted)


def _link(model: Any, target: Path) -> list[ListedFile]:
    if not (folder := Path(model).resolve()).is_dir():
        raise Refusal("only a folder can be submitted in place", model)
    link_model(folder, target)
    return list_model(folder)


def _store(model: Any, target: Path) -> list[ListedFile]:
    if isinstance(model, str | os.PathLike):
        return copy_model(Path(model), target, follow_links=True)  # model hubs' caches are made of links
    with tempfile.TemporaryDirectory() as saved:
        if isinstance(model, np.ndarray):
            np.save(Path(saved) / "model.npy", model, allow_pickle=False)
        elif hasattr(model, "save"):
            model.save(str(Path(saved) / "model.zip"))
        else:
            raise TypeError(f"cannot store a {type(model).__name__}: save it yourself, and submit the file or folder")
        return copy_model(Path(saved), target)


def _existing_run(workspace: Workspace, name: str) -> Run:
    if not (workspace.run(name) / RUN_OPENING).exists():
        raise Missing("no such run has been recorded", workspace.run(name))
    return open_run(workspace, name)


def _resumes(run: Run) -> list[Path]:
    return sorted(signature.with_suffix("") for signature in resume_path(run.folder, "").parent.glob("*.json.sig"))


def _cite(run: Run) -> RunCitation:
    heads = {
        chain.name: ChainHead(window_index(head), load_link(run.inputs, head).sha256)
        for chain, head in _settle(run).items()
    }
    resumes = [path.stem for path in _resumes(run)]
    return RunCitation(run.opening.run, run.opening_sha256, heads, resumes, current_digest(run.folder / ADMISSION))


def _settle(run: Run) -> dict[Path, Path]:
    """Have each open window sealed, by its writer if that is alive, or else here. Returns each chain's last window."""
    if own := own_chain(str(run.inputs.workspace.root), run.opening.run):
        own.seal()
    with locked(run.folder, "settling"):
        lasts = {chain: windows_of(chain)[-1] for chain in chains_of(run.folder)}
        waiting = {chain: last for chain, last in lasts.items() if not is_sealed(last)}
        for last in waiting.values():
            (last / SEAL_REQUEST).touch()
        deadline = time.monotonic() + _SEAL_TIMEOUT_SECONDS
        for chain, last in waiting.items():
            while last.exists() and not is_sealed(last):
                # Our own lock would be granted to us, so only another process's is tried.
                if not (own and own.folder == chain) and (lock := claim(chain, wait=False)):
                    with lock:
                        _salvage_last(run, chain)
                elif time.monotonic() > deadline:
                    raise Refusal(f"its process is alive, but did not seal it in {_SEAL_TIMEOUT_SECONDS} s", last)
                else:
                    time.sleep(POLL_SECONDS / 4)
    sealed = {chain: [window for window in windows_of(chain) if window <= last] for chain, last in lasts.items()}
    return {chain: windows[-1] for chain, windows in sealed.items() if windows}


def _salvage_last(run: Run, chain: Path) -> None:
    *earlier, last = windows_of(chain)
    if not is_sealed(last):
        salvage(run, last, load_link(run.inputs, earlier[-1]).sha256 if earlier else run.opening_sha256)
