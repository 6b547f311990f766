"""Refuses to add a second experiment to a run. Another worker of the same job, or a resumed job, may join it."""

import multiprocessing
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

from rewardguard_core.files import locked
from rewardguard_core.records.runs import chains_of, windows_of
from rewardguard_core.trust.bundles import sha256
from rewardguard_core.verdict import Refusal

_JOB_VARIABLE = "REWARDGUARD_JOB_ID"
_RESUME_MARKER = ".resumed"
_IMPORT_TIME = time.time()
_START_TIME_FIELD = 19  # of /proc/self/stat, counted from the field after the command name


def mark_resumed(run_directory: Path) -> None:
    """Let the next job that writes to the run continue it."""
    (run_directory / _RESUME_MARKER).touch()


def join_run(run_directory: Path, has_live_writer: Callable[[Path], bool]) -> None:
    """Register this process's job as a writer of the run. Call it before the process's first write.

    A process belongs to the run's job if it shares a job id with an earlier writer, or if it was running while
    another writer was. `has_live_writer` says whether a chain's process is alive.

    Raises:
        Refusal: An earlier job recorded the run, and it has not been resumed.
    """
    marker = run_directory / _RESUME_MARKER
    job_paths = [run_directory / f".job-{job_id}" for job_id in _get_job_ids()]
    with locked(run_directory, "jobs"):
        chains = chains_of(run_directory)
        is_known_job = marker.exists() or any(path.exists() for path in job_paths)
        if chains and not is_known_job and not any(map(has_live_writer, chains)) and not _overlaps_writes(chains):
            raise Refusal(
                f"the run {run_directory.name!r} was recorded by an earlier job. Give this experiment another name or, "
                f"to continue that run, first call resume({run_directory.name!r}, CHECKPOINT) or `rewardguard resume`",
                run_directory,
            )
        for path in job_paths:
            path.touch()
        marker.unlink(missing_ok=True)


def _get_job_ids() -> list[str]:
    """`multiprocessing` gives a program and all of its workers one random key, which is hashed because it is secret."""
    identities = [bytes(multiprocessing.current_process().authkey), os.environb.get(_JOB_VARIABLE.encode())]
    return [sha256(b"rewardguard job " + identity)[:32] for identity in identities if identity]


def _overlaps_writes(chains: list[Path]) -> bool:
    """Whether this process started before the last write to any of `chains`."""
    last_write_time = max(windows_of(chain)[-1].stat().st_mtime for chain in chains)
    return _get_start_time() < last_write_time


def _get_start_time() -> float:
    """Return the Unix time at which this process started or, outside Linux, imported this module."""
    if sys.platform != "linux":
        return _IMPORT_TIME
    fields = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
    seconds_after_boot = (int(fields[_START_TIME_FIELD]) + 1) / os.sysconf("SC_CLK_TCK")  # rounded up to a tick
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + seconds_after_boot
