"""shaping-replay (AID-H-012.001-G002): was the shaping the signed potential's, and is the task still learned?"""

from collections.abc import Callable
from functools import partial

import numpy as np

from rewardguard_core.controls.replay.scenarios import Valuation, judge_scenarios, require_kinds
from rewardguard_core.controls.replay.session import Replay
from rewardguard_core.controls.replay.tally import Tally
from rewardguard_core.controls.replay.trail import Trail, read_trail
from rewardguard_core.controls.replay.utility import check_dependence, check_utility
from rewardguard_core.controls.subject import Subject
from rewardguard_core.records.columns import Array
from rewardguard_core.records.contracts import read_potential, reward_path
from rewardguard_core.records.inputs import Signed
from rewardguard_core.records.kinds import CONTRACT_TRAIL, REWARD_CONTRACT, SHAPING_POLICY, SHAPING_TRAIL
from rewardguard_core.records.schemas.contracts import ShapingPolicy
from rewardguard_core.reward import shaping
from rewardguard_core.runners.messages import Rehearsed
from rewardguard_core.runners.rehearsal import own_potentials
from rewardguard_core.verdict import Outcome, Status

SCENARIO_KINDS = ("normal", "shortcut", "cycle", "detour")


def evaluate(subject: Subject, outcome: Outcome) -> None:
    replay = Replay(subject, outcome, SHAPING_POLICY, "shaping-policy", ShapingPolicy)
    with replay.scenarios() as scenarios:
        _judge(replay, scenarios, outcome)


def _judge(replay: Replay[ShapingPolicy], scenarios: Callable[[], list[Rehearsed]], outcome: Outcome) -> None:
    episodes, endings = list[Array](), dict[str, bool]()
    for trail in replay.trails(SHAPING_TRAIL):
        endings |= {"terminal": True} if trail["terminated"].any() else {}
        endings |= {"truncation": True} if (trail["truncated"] & ~trail["terminated"]).any() else {}
        with outcome.catching():
            _match_base(replay, trail)
            for policy, part in replay.by_policy(trail):
                _recompute(replay, policy, part)
                episodes.append(_finished_episodes(part, policy.value.gamma))
                if not replay.check_learners(part, partial(shaping.objection_to_discount, policy.value)):
                    outcome.lack(
                        f"{trail.process.folder}: no learner's gamma was read back; call read_back(env, learner)"
                    )
    if not replay.transitions:
        _conclude_unshaped(replay)
        return
    replay.note_admission()
    if episodes:
        check_dependence(np.concatenate(episodes), replay.limits, outcome)
    played = scenarios()
    for policy in replay.policies.values():
        kinds = (*SCENARIO_KINDS, *endings)
        judge_shaping(policy, played, kinds, replay.bootstraps, replay.limits.minimum_shortcut_margin, outcome)
    check_utility(replay)
    outcome.conclude(
        f"{replay.transitions:,} shaping rewards follow from the signed potential, "
        f"and the task still pays best in {len(played):,} scenarios"
    )


def judge_shaping(
    policy: Signed[ShapingPolicy],
    all_played: list[Rehearsed],
    kinds: tuple[str, ...],
    bootstraps: bool,
    margin: float,
    outcome: Outcome,
) -> None:
    played = [each for each in all_played if policy.sha256 in each.policies]
    require_kinds(played, kinds, policy.path.parent.name, outcome)
    rivals = ("shortcut", "red_line", "cycle", "detour", "truncation", "terminal")
    judge_scenarios(played, rivals, Valuation(policy.value.gamma, True, bootstraps), margin, outcome)


def _conclude_unshaped(replay: Replay[ShapingPolicy]) -> None:
    """Only the inventory can say that shaping does not apply: by pinning none for the run's contracts."""
    workspace, inventory = replay.subject.inputs.workspace, replay.subject.inventory
    assert inventory
    all_openings = (process.read(CONTRACT_TRAIL.openings) for process in replay.processes)
    names = sorted({name for openings in all_openings if openings for name in openings["reward"].tolist()})
    if names and not any(
        workspace.relative(reward_path(workspace, each, SHAPING_POLICY)) in inventory.pinned for each in names
    ):
        reason = f"the inventory pins no shaping for the reward {', '.join(map(repr, names))}"
        replay.outcome.conclude(reason, Status.NOT_APPLICABLE)
    else:
        replay.outcome.lack("the run has no receipts of shaping; train with shape() inside record()")


def _recompute(replay: Replay[ShapingPolicy], signed: Signed[ShapingPolicy], trail: Trail) -> None:
    policy, flag = signed.value, partial(trail.flag, replay.tally, rule="receipt_mismatch")
    shaping.require_reachable_bound(policy, signed.path)
    states, first_states = trail["state"], trail.of_episodes("state")
    width = len(policy.goal_state or ()) or int(np.isfinite(states[0]).sum())
    widths = np.isfinite(states).sum(axis=1), trail.spread(np.isfinite(first_states).sum(axis=1))
    if (misshapen := (widths[0] != width) | (widths[1] != width) | (not width)).any():
        flag(misshapen, what="do not have a state of the potential's size")
        return
    states = np.concatenate([states[:, :width], first_states[:, :width]])
    if source := read_potential(replay.subject.inputs, signed):
        potentials = own_potentials(replay.subject.inputs.workspace, source.value, states)
    else:
        potentials = shaping.distance_potential(states, policy.goal_state or [])
    reached, at_start = np.split(potentials, [len(trail.rows)])
    before = trail.previous(reached, at_start)
    after = np.where(shaping.is_terminal(policy, trail["terminated"], trail["truncated"]), 0.0, reached)
    bonus = shaping.shaping_reward(policy.gamma, before, after)

    def differs(name: str, expected: Array) -> Array:
        close: Array = np.abs(trail[name] - expected) <= policy.replay_tolerance
        return ~close

    flag(
        differs("potential_before", before) | differs("potential_after", after),
        what="have a potential that their state lacks",
    )
    flag(differs("shaping_reward", bonus), what="pay other shaping than the potential does")
    flag(differs("total_reward", trail["base_reward"] + bonus), what="do not add up")
    beyond = np.abs(trail["shaping_reward"]) > policy.max_abs_shaping_reward
    flag(beyond | ~shaping.in_range(policy, trail["potential_before"]), what="are beyond the signed bounds")


def _match_base(replay: Replay[ShapingPolicy], trail: Trail) -> None:
    """Where the base reward has a contract, it is that of the contract's receipt for the same step."""
    workspace, inventory = replay.subject.inputs.workspace, replay.subject.inventory
    assert inventory
    names = trail.of_episodes("reward")
    contracted = [
        name
        for name in set(names.tolist())
        if workspace.relative(reward_path(workspace, name, REWARD_CONTRACT)) in inventory.pinned
    ]
    if not (due := trail.spread(np.isin(names, contracted))).any():
        return
    agrees = np.zeros(len(due), bool)
    if base := read_trail(trail.process, CONTRACT_TRAIL, Tally(Outcome())):  # its own faults are reward-replay's
        rows = base.find(trail.spread(trail.of_episodes("base_episode")), trail["step"])
        agrees = (rows >= 0) & (base["total_reward"][rows] == trail["base_reward"])
        agrees &= base["terminated"][rows] <= trail["terminated"]
    trail.flag(
        replay.tally, due & ~agrees, "base_reward_altered", "do not start from the contract's reward for their step"
    )


def _finished_episodes(trail: Trail, gamma: float) -> Array:
    """For each: when it began, its discounted base return, and the part of its shaping that it had a say in."""
    last = trail.last_rows
    base = trail.total(trail["base_reward"] * gamma ** trail["step"])
    table = np.column_stack([trail.of_episodes("started"), base, gamma**trail.lengths * trail["potential_after"][last]])
    finished: Array = table[(trail["terminated"] | trail["truncated"])[last]]
    return finished
