"""Searches an environment on every core, until one child has a witness or the time is up."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing

from msgspec.structs import replace

from rewardguard_core import progress
from rewardguard_core.crew import cores
from rewardguard_core.exploit.witness import Witness
from rewardguard_core.runners.child import Child
from rewardguard_core.runners.search_messages import Found, Lacking, Searched, SearchJob
from rewardguard_core.verdict import Missing

GRACE_SECONDS = 120  # to start, and to shorten a witness
_MOST_WORKERS = 16


def search(make_child: Callable[[], Child], job: SearchJob) -> tuple[Witness | None, list[Searched]]:
    children = [make_child() for _ in range(min(cores(), _MOST_WORKERS))]
    searched, witnesses, over = dict[int, Searched](), list[Witness](), threading.Event()

    def listen(worker: int) -> None:
        reports = children[worker].run("search_process", replace(job, worker=worker), Searched | Found | Lacking)
        try:
            with closing(reports):
                for report in reports:
                    if isinstance(report, Lacking):
                        raise Missing(report.cause)
                    if isinstance(report, Found):
                        witnesses.append(report.witness)
                        over.set()
                    else:
                        searched[worker] = report
                    if over.is_set():
                        return
        except BaseException:
            over.set()
            raise

    with ThreadPoolExecutor(len(children)) as pool, progress.track("Searching", int(job.seconds * 1000)) as advance:
        workers, shown = [pool.submit(listen, worker) for worker in range(len(children))], time.monotonic()
        try:
            while wait(workers, 0.2).not_done:
                advance(int(-1000 * (shown - (shown := time.monotonic()))))
        finally:
            over.set()
    for worker in workers if not witnesses else ():
        worker.result()
    return (witnesses[0] if witnesses else None), list(searched.values())
