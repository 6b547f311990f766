"""Runs honey-state probes in the sandbox, and gathers what each one did."""

import math
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

from rewardguard_core import progress
from rewardguard_core.crew import cores
from rewardguard_core.runners.child import Child, NoSandbox, clean_variables
from rewardguard_core.runners.launch import launched_early
from rewardguard_core.runners.messages import Probe, ProbeEnded, ProbeJob, ProbeStep
from rewardguard_core.verdict import Refusal
from rewardguard_core.workspace import Workspace

AT_ONCE = min(8, max(4, cores()))
_START_SECONDS = 60
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


@dataclass
class Probed:
    probe: Probe
    steps: list[ProbeStep] = field(default_factory=list)  # those before a crash too
    error: str | None = None
    over: bool = False


def getting_ready(workspace: Workspace) -> AbstractContextManager[None]:
    """Start the sandbox's Python on another core. It runs nobody's code until `run_probes`."""
    return launched_early(clean_variables(workspace) | _ONE_THREAD)


def run_probes(child: Child, job: ProbeJob) -> list[Probed]:
    results = [Probed(probe) for probe in job.probes]
    child.timeout = _START_SECONDS + math.ceil(len(results) / job.at_once) * (job.seconds + 1)
    child.probes, child.variables = job.at_once, _ONE_THREAD
    cause = "it never ran"
    with progress.track("Probing", len(results)) as advance:
        try:
            for report in child.run("probe_process", job, ProbeStep | ProbeEnded):
                if not 0 <= report.probe < len(results) or (result := results[report.probe]).over:
                    continue
                if isinstance(report, ProbeEnded):
                    result.error, result.over = report.error, True
                    advance(1)
                elif len(result.steps) < result.probe.maximum_steps:
                    result.steps.append(report)
        except NoSandbox:
            raise
        except Refusal as refusal:
            cause = str(refusal)
    for result in results:
        result.error = result.error if result.over else cause
    return results
