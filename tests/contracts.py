"""A corridor under signed rewards, and a forger who holds all of the trainer's keys."""

import json
import shutil

from rewardguard_core.capture import record, submit
from rewardguard_core.demo.q_learning import q_learning
from rewardguard_core.trust.bundles import sha256
from tests.support import expect, force_sign, read
from tests.tasks import paid_corridor

GAMMA = 0.95


def term(metric, weight, minimum=0, maximum=1):
    return {"metric": metric, "weight": weight, "minimum": minimum, "maximum": maximum}


def red_line(event, penalty):
    return {"event": event, "penalty": penalty, "terminate_episode": True}


CONTRACT = {
    "schema_version": "rewardguard.reward-contract.v1",
    "policy_version": "1",
    "terms": [term("step", -0.01, 1, 1), term("is_success", 1)],
    "red_lines": [red_line("fell", -2)],
    "horizon": 40,
    "discount": GAMMA,
}
COIN = [*CONTRACT["terms"], term("coin", 0.5)]


def write_reward(home, document, name="main", file="contract.json"):
    (path := home / "policy/rewards" / name / file).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document))
    return path


def sign_rewards(home):
    expect("PASS", "sign", write_reward(home, CONTRACT))
    expect("PASS", "sign", write_reward(home, CONTRACT | {"terms": COIN}, "coin"))
    expect("PASS", "shaping", "--gamma", GAMMA, "--range", -9, 0, "--goal", 9)
    expect("PASS", "suite", shutil.copy(paid_corridor.__file__, home / "task.py"), "--episodes", 10)


def train(name, make_env=paid_corridor.sound, steps=1500, **options):
    with record(make_env(), name) as env:
        submit(q_learning(env, steps, **options), name)


def rows_of(home, run, file):
    return [json.loads(line) for path in sorted(home.glob(f"runs/{run}/*/*/{file}")) for line in path.open()]


def forge(home, name, file, rows):
    """Replace a file of the run's one window, and sign the window and the candidate again."""
    (path,) = home.glob(f"runs/{name}/*/*/{file}")
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    link, manifest = read(path.with_name("window.json")), read(home / "candidates" / name / "manifest.json")
    link["attachments"][file] = sha256(path.read_bytes())
    manifest["run"]["heads"][link["chain"]]["sha256"] = force_sign(home, path.with_name("window.json"), "trainer", link)
    force_sign(home, home / "candidates" / name / "manifest.json", "trainer", manifest)
