"""What a trainer signs beside its reward events: the run's opening, its chained windows, and a candidate."""

from typing import Annotated

from rewardguard_core.records.schemas.fields import AtLeastOne, Count, Digest, Name, NotEmpty, ShortText, Time
from rewardguard_core.strict_json import Exact, Versioned
from rewardguard_core.trust.artifacts import ListedFile


class RunOpening(Versioned, tag="rewardguard.run.v1"):
    run: Name
    asset_id: ShortText
    asset_version: ShortText
    opened_at: Time


class Episode(Versioned, tag="rewardguard.episode.v1"):
    """A finished training episode, kept in the window of its last reward event."""

    last_sequence: Count
    steps: AtLeastOne
    total_reward: float
    terminated: bool
    success: bool | None
    progress: float | None


class WindowLink(Versioned, tag="rewardguard.window.v1"):
    """Seals one window of one writing process, and ties it to the window before (the first, to the opening)."""

    chain: Name
    index: Count
    previous_sha256: Digest
    complete: bool  # false if its writer died, or a write failed
    receipt_sha256: Digest | None  # of its reward events, if it has any
    transitions_sha256: Digest | None  # the receipt of its transitions, likewise
    attachments: dict[Name, Digest]


class Resume(Versioned, tag="rewardguard.resume.v1"):
    """Explains windows that a dead trainer left incomplete."""

    opening_sha256: Digest
    checkpoint_sha256: Digest
    interrupted: Annotated[list[Digest], NotEmpty]  # their links
    resumed_at: Time


class ChainHead(Exact):
    index: Count
    sha256: Digest


class RunCitation(Exact):
    name: Name
    opening_sha256: Digest
    heads: dict[Name, ChainHead]
    resumes: list[Digest]
    admission_sha256: Digest | None = None  # of a language model's job


class Manifest(Versioned, tag="rewardguard.candidate.v1"):
    name: Name
    asset_id: ShortText
    asset_version: ShortText
    model_sha256: Digest
    files: Annotated[list[ListedFile], NotEmpty]
    run: RunCitation | None
    submitted_at: Time
    in_place: bool = False  # model/ is a link to the checkpoint, and is promoted as one
    step: Count | None = None  # the checkpoint's training step; without one, the end of the cited run
