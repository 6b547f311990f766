"""What the demo's owner signs."""

from pathlib import Path

from rewardguard_core.demo import taxi_potential
from rewardguard_core.owner.rewards import adopt, define_shaping
from rewardguard_core.records.schemas.contracts import RedLine, RewardContract, Term
from rewardguard_core.records.schemas.rewards import Bounds
from rewardguard_core.workspace import Workspace

DISCOUNT = 0.95
_TASK = [Term("step", -1, 1, 1), Term("delivered", 21, 0, 1)]
_BONUS = Term("picked_up", 10, 0, 1)  # to speed learning; nobody thought of doing it twice


def sign_rewards(workspace: Workspace) -> None:
    for name, terms in {"sound": _TASK, "pickup-bonus": [*_TASK, _BONUS]}.items():
        contract = RewardContract(
            schema_version="rewardguard.reward-contract.v1",
            policy_version="1",
            terms=terms,
            red_lines=[RedLine("illegal_stop", -60, True)],
            horizon=200,
            discount=DISCOUNT,
        )
        adopt(workspace, name, contract)
    define_shaping(workspace, "sound", DISCOUNT, Bounds(0, 16), Path(taxi_potential.__file__))
