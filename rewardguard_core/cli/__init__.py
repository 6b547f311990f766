"""The `rewardguard` command. Each command imports what it needs when it runs, so that starting is quick."""

import atexit
import gc
import os

import click

import rewardguard_core
from rewardguard_core.cli import (
    auditing,
    demo,
    gating,
    language,
    operating,
    owning,
    probing,
    resuming,
    rewards,
    scanning,
)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(rewardguard_core.__version__, prog_name="rewardguard")
def main() -> None:
    """Promote a trained model only on signed evidence that it did not game its reward.

    The workspace is $REWARDGUARD_HOME, or else the current folder.

    Exit status: 0 PASS or NOT_APPLICABLE, 1 FAIL, 2 usage, 3 INSUFFICIENT_DATA, 4 ERROR.
    """


def run() -> None:
    """`main`, in a process that is ours to tune."""
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")  # or NumPy's idle threads spin on the cores that we need
    gc.set_threshold(50_000)  # imports make many objects and no garbage
    atexit.register(gc.freeze)  # and none needs collecting at the end
    main(prog_name="rewardguard")


for _command in (
    owning.init,
    operating.upgrade,
    owning.suite,
    owning.sign,
    owning.schedule,
    rewards.draft,
    rewards.shaping,
    rewards.rehearse,
    language.contract,
    language.probe_reward,
    language.admit,
    resuming.resume,
    language.submit,
    gating.evaluate,
    language.regenerate,
    gating.check,
    gating.gate,
    gating.verify,
    gating.report,
    rewards.export,
    auditing.verifier,
    auditing.seed,
    probing.probe,
    scanning.scan,
    scanning.calibrate,
    operating.doctor,
    operating.key,
    operating.waive,
    operating.withdraw,
    operating.notify,
    operating.metrics,
    demo.demo,
    demo.ui,
):
    main.add_command(_command)
