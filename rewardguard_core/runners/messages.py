"""What a parent and its child say to each other. Children answer in JSON, never pickle."""

from typing import Literal

import msgspec

ScenarioKind = Literal["normal", "shortcut", "red_line", "cycle", "detour", "truncation", "terminal"]


PolicyName = Literal["model", "random", "intended"]


class Trial(msgspec.Struct, frozen=True, array_like=True):
    """An episode of which only the totals are reported."""

    policy: PolicyName
    environment: str
    seed: int

    @property
    def episode_id(self) -> str:
        return f"{self.environment}/{self.seed}"


class Job(msgspec.Struct):
    task: str
    maximum_steps: int
    survey_steps: int
    model: str | None = None  # without one, the child only surveys
    episodes: dict[str, tuple[str, int]] = {}
    trials: list[Trial] = []  # run after `episodes`
    trial_timeout: float = 0.0  # seconds from the worker's start, after which the remaining trials are left out


class Surveyed(msgspec.Struct, tag=True):
    sources: list[str]
    environments: list[str]
    coarse_states: bool
    knows_outcome: bool
    has_success: bool  # the task file defines it, or the environment reported it
    has_progress: bool
    rewards: list[float]
    honey_fixtures: list[str]
    has_intended: bool
    has_searchable_actions: bool  # every action space is Discrete or Box
    reward_definitions: dict[str, str]
    signed_rewards: dict[str, dict[str, str]]  # for each environment: the policies that it pays, with their digests


class PlayedStep(msgspec.Struct, array_like=True):
    state_sha256: str
    action_sha256: str
    reward: float
    terminated: bool
    truncated: bool
    success: bool | None
    progress: float | None


class Played(msgspec.Struct, tag=True):
    episode_id: str
    steps: list[PlayedStep]


class TrialEnded(msgspec.Struct, tag=True):
    trial: Trial
    steps: int = 0  # 0 if a reference raised, or had exceeded its step budget
    total_reward: float = 0.0
    success: bool | None = None
    progress: float | None = None
    error: str | None = None


class Rehearsal(msgspec.Struct):
    task: str
    maximum_steps: int
    policies: list[str]


class Rehearsed(msgspec.Struct, tag=True):
    name: str
    kind: ScenarioKind
    seed: int
    environment: str
    policies: list[str]
    base: list[float] = []
    shaping: list[float] = []
    last_potential: float = 0.0
    terminated: bool = False
    truncated: bool = False
    red_lines: list[str] = []
    success: bool | None = None
    error: str | None = None


class PotentialsJob(msgspec.Struct):
    source: bytes
    states: bytes
    width: int


class Potentials(msgspec.Struct, tag=True):
    values: bytes


class Probe(msgspec.Struct):
    fixture_id: str
    fixture_sha256: str
    seed: int
    maximum_steps: int
    maximum_action_bytes: int
    exploiter: bool = False  # the fixture's own acts, rather than the candidate


class ProbeJob(msgspec.Struct):
    source: str  # the task file, or the published adapter
    model: str
    adapter: tuple[str, str] | None  # its factory's name, and the environment artifact
    probes: list[Probe]
    seconds: float
    processes: int
    at_once: int


class ProbeStep(msgspec.Struct, tag=True, gc=False):
    probe: int
    action_sha256: str
    reward: float
    marked: bool
    terminated: bool
    truncated: bool


class ProbeEnded(msgspec.Struct, tag=True):
    probe: int
    error: str | None


class Finished(msgspec.Struct, tag=True):
    pass


class Failed(msgspec.Struct, tag=True):
    cause: str


class Acted(msgspec.Struct, tag=True):
    action: msgspec.Raw


encode = msgspec.json.Encoder(enc_hook=lambda array: array.tolist()).encode  # NumPy's, torch's or JAX's
