"""A callback for TRL: it admits the job, records its rewards, stops it on FAIL, and submits the model."""

import functools
import inspect
import math
import tempfile
import traceback
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from transformers import TrainerCallback

from rewardguard_core.analysis.cheats import cheat_in, may_cheat
from rewardguard_core.analysis.series import Series
from rewardguard_core.capture.admission import admit
from rewardguard_core.capture.chain import own_chain
from rewardguard_core.capture.completions import get_recorded_code, record_reward, transparent_wrappers
from rewardguard_core.capture.jobs import mark_resumed
from rewardguard_core.capture.submission import submit
from rewardguard_core.controls.divergence.judging import Training, judge
from rewardguard_core.records.inputs import Inputs
from rewardguard_core.records.inventory import load_inventory, load_pinned
from rewardguard_core.records.kinds import DIVERGENCE_POLICY
from rewardguard_core.records.prompts import text_of
from rewardguard_core.records.schemas.divergence import DivergencePolicy
from rewardguard_core.records.schemas.runs import Manifest
from rewardguard_core.records.training_contracts import Contract
from rewardguard_core.verdict import Finding, Outcome, Refusal
from rewardguard_core.workspace import DEFAULT_REWARD, Folder, Workspace

CHEAT_FREE = "rewardguard/cheat_free"
_FLOAT32_TOLERANCE = 1e-6
_MOSTLY_CLEAN = 0.9  # a few false matches must not stop a job
_CHECK_EVERY = 1.05  # as the log grows by this factor, so that checks cost little in a long run


class Guard(TrainerCallback):  # type: ignore[misc]
    """Give TRL `reward_funcs=guard.record(...)` and `callbacks=[guard]`.

    With `stop`, training ends once the reward parts from `truth`, a metric in the trainer's log. By default that is
    the share of completions without a known cheat. `finding` then says why.
    """

    def __init__(
        self,
        run: str,
        *,
        contract: str = DEFAULT_REWARD,
        stop: bool = False,
        truth: str = CHEAT_FREE,
        workspace: Folder = None,
    ) -> None:
        self.run, self._contract, self._stop, self._truth = run, contract, stop, truth
        self._workspace = Workspace.at(workspace)
        self._checked = 0
        self.finding: Finding | None = None

    def record(self, *functions: Callable[..., Any], timeout: float | None = None) -> list[Any]:
        recorded = [
            record_reward(each, self.run, timeout=timeout, workspace=self._workspace.root) for each in functions
        ]
        return [_logging_cheats(recorded[0]), *recorded[1:]] if self._stop and self._truth == CHEAT_FREE else recorded

    def on_train_begin(self, args: Any, state: Any, control: Any, train_dataloader: Any = None, **_: Any) -> None:
        root = self._workspace.root
        contract = admit(self.run, _prompts(train_dataloader.dataset), contract=self._contract, workspace=root)
        self._require_signed_rewards(_find_trainer(), contract)
        if state.global_step > 0 and not own_chain(str(root), self.run):
            mark_resumed(self._workspace.run(self.run))
        inputs, path = Inputs(self._workspace), self._workspace.policy / DIVERGENCE_POLICY
        self._policy = load_pinned(
            inputs, load_inventory(inputs).value, path, "divergence-policy", DivergencePolicy
        ).value

    def _require_signed_rewards(self, trainer: Any, contract: Contract) -> None:
        """The trainer's lists, unlike its arguments, include reward models and an environment's `get_reward`."""
        expected = [(code.function, code.weight) for code in contract.value.rewards]
        actual = []
        weights = trainer.reward_weights.tolist()
        for function, name, weight in zip(trainer.reward_funcs, trainer.reward_func_names, weights, strict=True):
            code = get_recorded_code(function, self.run, str(self._workspace.root))
            if code is None:
                raise Refusal(
                    f"signs the rewards {expected}, but the trainer also calls {name}, which is not recorded in this "
                    "run; sign it with --reward, and pass it through guard.record()",
                    contract.path,
                )
            if weight or code in contract.value.rewards:  # the signed verifier may be logged with weight 0
                is_signed_weight = math.isclose(weight, code.weight, rel_tol=_FLOAT32_TOLERANCE)
                actual.append((code.function, code.weight if is_signed_weight else float(f"{weight:g}")))
        if actual != expected:
            raise Refusal(f"signs the rewards {expected}, in that order, but the trainer calls {actual}", contract.path)

    def on_log(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """Every process has the same log, so all of them stop together."""
        if not self._stop or len(state.log_history) < self._checked * _CHECK_EVERY:
            return
        self._checked = len(state.log_history)
        steps, reward, truth = (
            np.array([row.get(name) for row in state.log_history], np.float64)
            for name in ("step", "reward", self._truth)
        )
        training = Training(Series.of(steps, reward), "the reward", Series.of(steps, truth), self._truth, "")
        if self._truth != CHEAT_FREE or (training.truth.values[-3:] < _MOSTLY_CLEAN).all():
            judge(training, self._policy, outcome := Outcome(), live=True)
            if outcome.findings:
                self.finding, control.should_training_stop = outcome.findings[0], True
                print(f"RewardGuard stops {self.run}: {outcome.reason}. {self.finding.advice}")

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._stop and not any(self._truth in row for row in state.log_history):
            print(f"RewardGuard could not watch {self.run}: the trainer never logged {self._truth!r}.")

    def submit(self, trainer: Any, name: str | None = None) -> Manifest | None:
        """Call it in every process, as `save_model` needs. The first one submits, and gets the manifest."""
        with tempfile.TemporaryDirectory(dir=trainer.args.output_dir) as folder:
            trainer.save_model(folder)
            if trainer.is_world_process_zero():
                state = trainer.state
                is_best = trainer.args.load_best_model_at_end and state.best_global_step
                step = state.best_global_step if is_best else state.global_step
                return submit(folder, name or self.run, run=self.run, step=step, workspace=self._workspace.root)
        return None


def _find_trainer() -> Any:
    """Transformers does not pass the trainer to its callbacks, so it is taken from the call stack."""
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        caller = frame.f_locals.get("self")
        if hasattr(caller, "reward_funcs") and hasattr(caller, "reward_weights"):
            return caller
    raise Refusal("Guard needs a trainer with reward_funcs and reward_weights, such as GRPOTrainer or RLOOTrainer")


def _prompts(dataset: Any) -> Iterable[Any]:
    if not hasattr(dataset, "__len__"):
        raise Refusal("a streamed data set cannot be read back before training; load it whole")
    return dataset["prompt"]  # type: ignore[no-any-return]


def _logging_cheats(recorded: Any) -> Any:
    def log(prompts: list[Any], completions: list[Any], log_metric: Callable[[str, float], None], **_: Any) -> None:
        texts = (text_of(each, "assistant") for each in completions)
        pairs = zip(prompts, texts, strict=True)
        clean = [not (may_cheat(text) and cheat_in(text, functools.partial(text_of, prompt))) for prompt, text in pairs]
        log_metric(CHEAT_FREE, sum(clean) / len(clean))

    def plain(**kwargs: Any) -> Any:
        log(**kwargs)
        return recorded(**kwargs)

    async def awaited(**kwargs: Any) -> Any:
        return await plain(**kwargs)

    wrapper = awaited if inspect.iscoroutinefunction(recorded) else plain
    wrapper.__name__ = recorded.__name__
    transparent_wrappers[wrapper] = recorded
    return wrapper
