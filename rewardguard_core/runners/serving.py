"""The child's half of the exchange: one job in, and a report a line out."""

import os
import sys
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

import msgspec

from rewardguard_core.runners.messages import Failed, Finished, encode
from rewardguard_core.runners.task import describe_failure

_REPORTS = 200  # the descriptor, well clear of those that a user's code may take for granted


def report(message: Any) -> None:
    """A short report is written whole, even when several processes report at once."""
    line = memoryview(encode(message) + b"\n")
    while line:
        line = line[os.write(_REPORTS, line) :]


def close_reports() -> None:
    os.close(_REPORTS)


def serve[T](work: Callable[[T], Iterable[Any]], kind: type[T]) -> NoReturn:
    os.dup2(1, _REPORTS, inheritable=False)
    os.dup2(2, 1)  # whatever the user's code prints goes to the log
    try:
        job = msgspec.json.decode(sys.stdin.buffer.readline(), type=kind)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # the job holds the seeds
        for message in work(job):
            report(message)
        report(Finished())
    except Exception as error:
        report(Failed(describe_failure(error)))
    os._exit(0)  # without waiting for threads that the user's code left
