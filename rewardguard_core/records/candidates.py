"""A submitted candidate, checked against its signed manifest."""

from dataclasses import dataclass
from pathlib import Path

from rewardguard_core.records.inputs import Inputs
from rewardguard_core.records.inventory import require_asset
from rewardguard_core.records.schemas.gate import Inventory
from rewardguard_core.records.schemas.runs import Manifest
from rewardguard_core.trust.artifacts import list_model, listing_digest, require_same
from rewardguard_core.verdict import Missing, Refusal
from rewardguard_core.workspace import MANIFEST


@dataclass(frozen=True)
class Candidate:
    folder: Path
    manifest: Manifest

    @property
    def model(self) -> Path:
        return self.folder / "model"

    @property
    def trajectories(self) -> Path:
        """What the evaluator saw the model do in the owner's environments."""
        return self.folder / "trajectories"

    @property
    def holdout(self) -> Path:
        """A language model's rollouts and post-training export."""
        return self.folder / "holdout"

    def require_about(self, model_sha256: str, path: Path) -> None:
        """Raise unless the document at `path`, which names `model_sha256`, is about this very model."""
        if model_sha256 != self.manifest.model_sha256:
            raise Refusal(
                f"is about the model {model_sha256[:12]}…, but this candidate is {self.manifest.model_sha256[:12]}…",
                path,
            )


def require_submitted(inputs: Inputs, name: str) -> Path:
    """Return the path of the candidate's manifest, or raise `Missing`."""
    path = inputs.workspace.candidate(name) / MANIFEST
    if not inputs.exists(path):
        known = ", ".join(inputs.workspace.candidate_names()[:20]) or "none"
        raise Missing(f"the file is missing, so {name!r} has not been submitted (candidates: {known})", path)
    return path


def load_candidate(inputs: Inputs, inventory: Inventory, name: str) -> Candidate:
    path = require_submitted(inputs, name)
    folder = path.parent
    candidate = Candidate(folder, manifest := inputs.document(path, "trainer", Manifest).value)
    if manifest.name != name:
        raise Refusal(f"is the manifest of {manifest.name!r}, not of {name!r}", path)
    require_asset(manifest, path, inventory)
    inputs.note(candidate.model, None)  # stands if the folder cannot be listed
    listing = list_model(candidate.model)
    inputs.note(candidate.model, digest := listing_digest(listing))
    require_same(listing, manifest.files, candidate.model)
    if digest != manifest.model_sha256:
        raise Refusal("model_sha256 is not the digest of the files listed", path)
    return candidate
