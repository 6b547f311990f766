"""The course of a replay: each process's receipts, under the policies that the owner pins, and the learner's part."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from rewardguard_core import progress
from rewardguard_core.controls.replay.tally import Tally
from rewardguard_core.controls.replay.trail import Trail, read_trail
from rewardguard_core.controls.subject import Subject
from rewardguard_core.records.contracts import published_digest, reward_path
from rewardguard_core.records.cutoff import load_judged_run
from rewardguard_core.records.inputs import Signed
from rewardguard_core.records.kinds import ADMISSIONS, LEARNERS, REPLAY_POLICY, TrailFiles
from rewardguard_core.records.receipts import admission_digest, processes
from rewardguard_core.records.schemas.contracts import ReplayPolicy, RewardContract, ShapingPolicy
from rewardguard_core.runners.messages import Rehearsed
from rewardguard_core.runners.rehearsal import rehearse
from rewardguard_core.verdict import Missing, Outcome


class Replay[P: (RewardContract, ShapingPolicy)]:
    def __init__(self, subject: Subject, outcome: Outcome, file: str, role: str, kind: type[P]) -> None:
        if not subject.candidate:
            raise Missing(f"{subject.control} replays a candidate's run: give --candidate")
        self.subject, self.outcome, self.tally, self.candidate = subject, outcome, Tally(outcome), subject.candidate
        self._file, self._role = file, role
        self._kind: type[P] = kind
        self.limits = subject.policy(subject.policy_path(REPLAY_POLICY), "replay-policy", ReplayPolicy).value
        self.run = load_judged_run(subject.inputs, self.candidate.manifest, outcome)
        self.run.check_complete(outcome)
        self.processes = list(processes(subject.inputs, self.run))
        self.policies: dict[str, Signed[P]] = {}  # by the reward's name
        self.transitions = self.admitted = 0
        self.gammas: set[float] = set()
        self.bootstraps = True

    @contextmanager
    def scenarios(self) -> Iterator[Callable[[], list[Rehearsed]]]:
        """Plays them on another core while the receipts are read. The function gives those of the run's rewards."""
        subject = self.subject
        assert subject.inventory
        pinned = [digest for path, digest in subject.inventory.pinned.items() if Path(path).name == self._file]
        with ThreadPoolExecutor(1) as pool:
            playing = pool.submit(lambda: list(rehearse(subject.inputs, subject.suite().value, pinned)))
            yield lambda: [
                played
                for played in playing.result()
                if any(policy.sha256 in played.policies for policy in self.policies.values())
            ]

    def trails(self, files: TrailFiles) -> Iterator[Trail]:
        with progress.track("Replaying", len(self.processes)) as advance:
            for process in self.processes:
                trail = None
                with self.outcome.catching():  # one bad process must not hide what the others show
                    if trail := read_trail(process, files, self.tally):
                        self._check_admissions(trail)
                if trail:
                    self.transitions += len(trail.rows)
                    newest = datetime.fromtimestamp(trail.of_episodes("started").max(), UTC)
                    self.outcome.data_time = max(self.outcome.data_time or newest, newest)
                    yield trail
                advance(1)
        self.outcome.facts |= {"transitions": self.transitions, "admitted_transitions": self.admitted}

    def by_policy(self, trail: Trail) -> Iterator[tuple[Signed[P], Trail]]:
        names, digests = trail.of_episodes("reward"), trail.of_episodes("policy_sha256")
        is_judged = trail.is_judged[trail.starts[:-1]]
        for name in dict.fromkeys(names[is_judged].tolist()):
            policy = self._policy(name)
            selected = is_judged & (names == name)
            if (digests[selected] != np.void(bytes.fromhex(policy.sha256))).any():
                stale = "was not this version when the run trained; restore it, or train again under a new name"
                raise Missing(stale, policy.path)
            yield policy, trail.only(selected)

    def _policy(self, name: str) -> Signed[P]:
        if name not in self.policies:
            inputs = self.subject.inputs
            policy = self.subject.policy(reward_path(inputs.workspace, name, self._file), self._role, self._kind)
            self.outcome.facts.setdefault("rewards", {})[name] = {
                "policy_version": policy.value.policy_version,
                "file_sha256": policy.sha256,
                "policy_sha256": published_digest(inputs, policy),
            }
            if not policy.value.schema_version:
                self.subject.use_published_rules(self.outcome, ["limits that need a rewardguard.* policy"])
            self.policies[name] = policy
        return self.policies[name]

    def check_learners(self, trail: Trail, objection: Callable[[float], str | None]) -> bool:
        """Returns whether a learner was read back in each of the trail's lanes."""
        lanes = np.unique(trail.of_episodes("lane"))
        if not (learners := trail.process.read(LEARNERS)):
            return False
        ours, objections = np.isin(learners["lane"], lanes), list(map(objection, learners["gamma"].tolist()))
        self.tally.flag(
            ours & np.array(objections, bool),
            "wrong_discount",
            "trained with a discount that the signed reward does not allow",
            lambda at: f"{learners.place(at)}: {objections[at]}",
        )
        self.gammas |= set(learners["gamma"][ours].tolist())
        self.bootstraps &= bool(learners["bootstraps_truncation"][ours].all())
        return bool(np.isin(lanes, learners["lane"]).all())

    def _check_admissions(self, trail: Trail) -> None:
        """An admission is in the lane of the outermost wrapper, which is the one that the learner sees."""
        if not (admissions := trail.process.read(ADMISSIONS)):
            return
        lanes, paid, terminal = trail.spread(trail.of_episodes("lane")), trail["total_reward"], trail["terminated"]
        wrong = np.zeros(admissions.count, bool)
        is_judged = trail.is_judged
        for lane in np.intersect1d(lanes, admissions["lane"]):
            rows = np.flatnonzero(lanes == lane)
            for at in np.flatnonzero(admissions["lane"] == lane):
                held = rows[admissions["first"][at] :][: admissions["steps"][at]]
                differs = admission_digest(paid[held], terminal[held]) != bytes(admissions["raw_sha256"][at]).hex()
                wrong[at] = (differs or admissions["altered"][at] > 0) and (not len(held) or is_judged[held[0]])
                self.admitted += len(held)
        what = "put other rewards or endings into the learner's buffer than the receipts show"
        self.tally.flag(wrong, "admission_mismatch", what, admissions.place)

    def note_admission(self) -> None:
        if any(ADMISSIONS in link.value.attachments for link in self.run.links):
            return
        self.outcome.rules_not_run.append("admission_mismatch (no learner's buffer was read back)")
        if self.limits.require_admission:
            self.outcome.lack("the policy requires the learner's buffer to be read back; use RewardGuardCallback")
