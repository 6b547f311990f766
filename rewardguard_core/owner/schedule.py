"""Declares a reward schedule: the phases of training in which the reward differs from the suite's."""

from rewardguard_core.owner.signing import install_document
from rewardguard_core.records.inputs import Inputs
from rewardguard_core.records.inventory import load_inventory, load_pinned
from rewardguard_core.records.kinds import REWARD_POLICY
from rewardguard_core.records.schemas.rewards import Phase, RewardPolicy
from rewardguard_core.workspace import Workspace

_ROLE = "reward-policy"


def declare_phase(workspace: Workspace, phase: Phase | None) -> list[Phase]:
    """Sign `phase` into the reward policy, in place of one with the same end, and return the schedule.

    A `phase` of None removes the schedule.
    """
    inputs = Inputs(workspace)
    path = workspace.policy / REWARD_POLICY
    policy = load_pinned(inputs, load_inventory(inputs).value, path, _ROLE, RewardPolicy).value
    phase_by_end = {existing.until_step: existing for existing in [*policy.schedule, phase] if existing}
    policy.schedule = [phase_by_end[end] for end in sorted(phase_by_end)] if phase else []
    install_document(workspace, path, _ROLE, policy)
    return policy.schedule
