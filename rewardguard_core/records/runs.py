"""A run on disk, `runs/<run>/<chain>/<index>-<hour>/`, and the windows of it that a candidate cites."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from rewardguard_core.records.inputs import Inputs, Signed, current_digest
from rewardguard_core.records.inventory import require_asset
from rewardguard_core.records.kinds import ATTACHMENTS, RUN_OPENING, WINDOW_LINK
from rewardguard_core.records.reader import Records, read_records
from rewardguard_core.records.schemas.runs import ChainHead, Manifest, Resume, RunOpening, WindowLink
from rewardguard_core.trust.bundles import signature_path
from rewardguard_core.verdict import Missing, Outcome, Refusal

INCOMPLETE = "the window is incomplete; if its trainer was killed, call resume() before submit()"
_CHAIN_TIME = "%Y%m%dT%H%M%S.%f"
_HOUR = "%Y%m%dT%H"


def chain_prefix(started: datetime) -> str:
    """Chains are named by when they began, so their names sort by it."""
    return started.astimezone(UTC).strftime(_CHAIN_TIME)


def window_name(index: int, start: datetime) -> str:
    return f"{index:06d}-{start:{_HOUR}}"


def window_index(window: Path) -> int:
    return int(window.name[:6])


def window_hour(window: Path) -> datetime:
    return datetime.fromisoformat(window.name[7:]).replace(tzinfo=UTC)


_WINDOWS = "[0-9]" * 6 + "-" + "[0-9]" * 8 + "T[0-2][0-9]"


def windows_of(chain: Path) -> list[Path]:
    return sorted(chain.glob(_WINDOWS))


def chains_of(run: Path) -> list[Path]:
    return sorted(folder for folder in run.glob("[0-9]*") if any(folder.glob(_WINDOWS)))


def all_windows(runs: Path) -> list[Path]:
    return sorted(runs.glob(f"*/*/{_WINDOWS}"))


def is_sealed(window: Path) -> bool:
    return signature_path(window / WINDOW_LINK).exists()


def resume_path(run: Path, digest: str) -> Path:
    return run / "resumes" / f"{digest}.json"


def load_link(inputs: Inputs, window: Path) -> Signed[WindowLink]:
    link = inputs.document(window / WINDOW_LINK, "trainer", WindowLink)
    if (link.value.chain, link.value.index) != (window.parent.name, window_index(window)):
        raise Refusal(f"belongs to window {link.value.index} of chain {link.value.chain}", link.path)
    return link


def read_attachment(inputs: Inputs, link: Signed[WindowLink], name: str) -> Records | None:
    if not (cited := link.value.attachments.get(name)):
        return None
    inputs.require(path := link.path.with_name(name))
    return read_records(path, ATTACHMENTS[name], partial(inputs.verify_cited, path, cited=cited, by=link.path))


@dataclass(frozen=True)
class CitedRun:
    links: list[Signed[WindowLink]]  # chain by chain, each in order
    explained: set[str]  # links of incomplete windows that a resume record accounts for
    # By link digest, and only if the run continues past the candidate's step: all events, and those up to the step.
    event_counts: dict[str, int] = field(default_factory=dict)
    judged_counts: dict[str, int] = field(default_factory=dict)

    def get_judged_fraction(self, links: list[Signed[WindowLink]]) -> float:
        """Return the fraction of the steps in `links` that precede the candidate's step.

        Windows without events, as a vector's workers write, get the fraction of the whole run.
        """
        digests = [link.sha256 for link in links if link.sha256 in self.event_counts] or list(self.event_counts)
        event_count = sum(self.event_counts[digest] for digest in digests)
        return sum(self.judged_counts[digest] for digest in digests) / event_count if event_count else 1.0

    def check_complete(self, outcome: Outcome) -> bool:
        """An incomplete window lacks only its end, which does not matter if that is past the candidate's step."""
        incomplete = [link for link in self.links if not link.value.complete and link.sha256 not in self.explained]
        unexplained = [link for link in incomplete if self.get_judged_fraction([link]) == 1]
        for link in unexplained:
            outcome.lack(f"{link.path}: {INCOMPLETE}")
        if self.explained:
            outcome.notes.append(
                f"{len(self.explained)} interrupted window(s) are explained by a signed resume record."
            )
        return not unexplained


def load_cited_run(inputs: Inputs, manifest: Manifest, outcome: Outcome) -> CitedRun:
    """Follow each chain from the run's opening to the head that the manifest cites."""
    if (cited := manifest.run) is None:
        raise Missing(f"{manifest.name} was submitted without a training run; pass run= to submit()")
    run = inputs.workspace.run(cited.name)
    manifest_path = inputs.workspace.candidate(manifest.name)
    opening = inputs.document(run / RUN_OPENING, "trainer", RunOpening)
    inputs.verify_cited(opening.path, opening.sha256, cited.opening_sha256, manifest_path)
    require_asset(opening.value, opening.path, manifest)
    explained: set[str] = set()
    for digest in cited.resumes:
        resume = inputs.document(resume_path(run, digest), "trainer", Resume)
        inputs.verify_cited(resume.path, resume.sha256, digest, manifest_path)
        explained.update(resume.value.interrupted)
    for chain in chains_of(run):
        if chain.name not in cited.heads and chain.name < chain_prefix(manifest.submitted_at):
            outcome.defect(Missing("this process was training before the submission, which leaves it out", chain))
    links: list[Signed[WindowLink]] = []
    for name, head in cited.heads.items():
        with outcome.catching():
            links.extend(_follow(inputs, run / name, opening.sha256, head, outcome))
    return CitedRun(links, explained)


def _follow(
    inputs: Inputs, chain: Path, opening: str, head: ChainHead, outcome: Outcome
) -> Iterator[Signed[WindowLink]]:
    windows = {window_index(window): window for window in windows_of(chain) if window_index(window) <= head.index}
    if len(windows) <= head.index:
        absent = next(index for index in range(head.index + 1) if index not in windows)
        inputs.note(chain, current_digest(chain))  # so that its return is noticed
        outcome.defect(Missing(f"window {absent} of this process's {head.index + 1} is missing", chain))
    digests = {-1: opening}
    for index, window in windows.items():
        link = load_link(inputs, window)
        if link.value.previous_sha256 != digests.get(index - 1, link.value.previous_sha256):
            raise Refusal("does not follow from the window before it", link.path)
        if index == head.index and link.sha256 != head.sha256:
            raise Refusal("is not the head that the candidate's manifest cites", link.path)
        digests[index] = link.sha256
        yield link
