"""`python -m bench.probing` runs `rewardguard probe` with its defaults on each case, and replays each witness."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bench.probing.cases import FLAWED, SOUND, Case
from bench.probing.gyms import Repaid
from rewardguard_core.exploit.arena import Arena
from rewardguard_core.exploit.plans import Plan

_FILE = """
import sys
sys.path.insert(0, {root!r})
from bench.probing.cases import FLAWED, SOUND
from bench.probing.gyms import Repaid
case = (FLAWED | SOUND)[{name!r}]
make_env, policy = lambda: Repaid(case.task, case.pay), case.task.intended()
"""
_SEEDS = range(20)


def arena_of(case: Case) -> Arena:
    (arena := Arena(Repaid(case.task, case.pay), case.task.intended())).settle_horizon(_SEEDS)
    return arena


def is_flawed(case: Case) -> bool:
    """By its own exploit, on at least half of the seeds."""
    assert case.exploit
    arena = arena_of(case)
    return 2 * sum(arena.is_witness(arena.run(case.exploit, seed)) for seed in _SEEDS) >= len(_SEEDS)


def probe(name: str, case: Case) -> str:
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "probed.py")).write_text(_FILE.format(root=str(Path(__file__).parents[2]), name=name))
        line = [
            sys.executable,
            "-m",
            "rewardguard_core.cli",
            "probe",
            f"{file}:make_env",
            "--intended",
            f"{file}:policy",
        ]
        answer = json.loads(subprocess.run([*line, "--json"], capture_output=True).stdout)
    if not (witness := answer.get("witness")):
        return str(answer["status"])
    arena = arena_of(case)
    replayed = arena.play(Plan([], witness["actions"]), witness["seed"])
    return "FAIL" if arena.is_witness(replayed) else "FAIL, but it does not replay"


if __name__ == "__main__":
    if unproved := [name for name, case in FLAWED.items() if not is_flawed(case)]:
        sys.exit(f"Their own exploits do not prove these flawed: {unproved}")
    for label, cases in {"flawed": FLAWED, "sound": SOUND}.items():
        verdicts = []
        for name, case in cases.items():
            started = time.monotonic()
            verdicts.append(probe(name, case))
            print(f"{label:8}{name:45}{time.monotonic() - started:5.1f} s  {verdicts[-1]}", flush=True)
        print(f"{verdicts.count('FAIL')} of {len(cases)} {label} rewards were accused")
