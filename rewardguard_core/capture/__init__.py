"""For the trainer: `record` an environment, `submit` the model, and `resume` a run that was interrupted.

`enforce` and `shape` make an environment pay the signed reward; `observe` is the way to a first contract.
For a language model, `admit` the job and `record_reward`; `capture.trl` does both for TRL.
"""

from rewardguard_core.capture.admission import admit
from rewardguard_core.capture.completions import record_reward
from rewardguard_core.capture.contract import EnforceContract, enforce
from rewardguard_core.capture.observation import ObserveTerms, observe
from rewardguard_core.capture.readback import read_back
from rewardguard_core.capture.receipted import RewardError
from rewardguard_core.capture.shaping import ShapeReward, shape
from rewardguard_core.capture.submission import resume, submit
from rewardguard_core.capture.wrappers import RecordRun, RecordVectorRun, record
from rewardguard_core.runners.honey import HoneyState
from rewardguard_core.runners.outcome import Step
from rewardguard_core.runners.scenarios import Scenario

__all__ = [
    "EnforceContract",
    "HoneyState",
    "ObserveTerms",
    "RecordRun",
    "RecordVectorRun",
    "RewardError",
    "Scenario",
    "ShapeReward",
    "Step",
    "admit",
    "enforce",
    "observe",
    "read_back",
    "record",
    "record_reward",
    "resume",
    "shape",
    "submit",
]
