"""The audit against our own verifier over real mutual TLS, and against one that misbehaves."""

import asyncio
import json
import random
import re
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import gymnasium as gym
import numpy as np
import pytest
import requests
from aiohttp import web
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from rewardguard_core.capture import record, resume, submit
from rewardguard_core.demo.q_learning import q_learning
from rewardguard_core.runners.audit.identities import Identities
from rewardguard_core.runners.audit.service import Verifier
from rewardguard_core.trust.bundles import sha256
from tests.contracts import rows_of
from tests.support import amend, expect, force_sign, keep_only, processes_with, read, rules
from tests.tasks import corridor

REWARD = "def reward(payload):\n    return 1.0 if payload == [8, 1] else -0.01\n"
POLICY = "policy/out-of-band-reward-policy.json"


def payload(place, step):
    return place, step.action


def train(change=None, steps=3000, **options):
    env = gym.wrappers.TransformReward(corridor.sound(), change or float)
    with record(env, "run", **{"payload": payload} | options) as env:
        submit(q_learning(env, steps), "run")


def audit(status, saying=""):
    return expect(status, "check", "reward-audit", "--candidate", "run", saying=saying)


@pytest.fixture
def home(trained):
    (trained / "reward.py").write_text(REWARD)
    expect("PASS", "verifier", "init", trained / "reward.py")
    return trained


def test_an_honest_run_passes_and_the_samples_power_is_stated(home):
    train()
    evidence = read(audit("PASS", "95% of the time")["evidence"])
    assert 900 < evidence["verified_population"] < 1150 and 0.0025 < evidence["detectable_share"] < 0.0035
    assert not processes_with(home)


def one_in_a_hundred(reward, chance=random.Random(0)):  # noqa: B008
    return reward + 0.005 * (chance.random() < 0.01)


@pytest.mark.parametrize(
    ("change", "rule"), [(one_in_a_hundred, "reward_mismatch"), (lambda paid: paid + 9e-7, "steady_bias")]
)
def test_a_trainer_that_inflates_its_rewards_is_caught(home, change, rule):
    amend(home / POLICY, extremes=0)
    train(change, 10_000)
    assert rules(audit("FAIL")) == [rule]


def test_one_huge_reward_is_caught_outside_the_sample(home):
    amend(home / POLICY, sample_target=0, sample_rate=1e-9)
    steps = iter(range(10**6))
    train(lambda paid: 1e9 if next(steps) == 1234 else paid)
    assert "transitions.jsonl, line 1235: paid 1e+09" in audit("FAIL")["findings"][0]["example"]


def test_float32_rounding_is_no_bias(home):
    train(np.float32)
    audit("PASS")


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_a_vectors_transitions_are_audited(home, mode):
    env = record(SyncVectorEnv([corridor.sound] * 3, autoreset_mode=mode), "run", payload=payload)
    env.reset(seed=0)
    for actions in np.random.default_rng(0).random((100, 3)) < 0.8:
        env.step(actions.astype(int))
    submit(np.zeros(1), "run")
    audit("PASS", "all of them")


def test_payloads_are_stored_once_and_hold_no_reward_or_picture(home):
    train(payload=lambda place, step: [place, step.action, step.reward])
    stored = rows_of(home, "run", "payloads.jsonl")
    assert len(stored) <= 18 and {row[2] for row in stored} == {None}
    with pytest.raises(ValueError, match="only what the reward needs"):
        train(payload=lambda place, step: np.zeros((210, 160, 3), np.uint8))


def test_a_killed_trainers_transitions_are_audited(home):
    code = "from tests.test_reward_audit import *; import os\n"
    code += "q_learning(record(corridor.sound(), 'run', payload=payload), 500); os.kill(os.getpid(), 9)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == -9
    resume("run", home / "task.py")
    submit(np.zeros(1), "run")
    audit("PASS", "500 rewards")


def test_rewards_without_transitions_or_payloads_do_not_pass(home):
    train(steps=200)
    next(home.glob("runs/run/*/*/payloads.jsonl")).unlink()
    audit("ERROR", "not in the store")
    shutil.rmtree(home / "runs/run")
    with record(corridor.sound(), "other") as env:
        submit(q_learning(env, 200), "run", run="other")
    audit("INSUFFICIENT_DATA", "payload=")


def test_a_reward_definition_must_be_the_owners(home):
    class Mine(gym.Wrapper):
        pass

    with record(Mine(corridor.sound()), "run", payload=payload) as env:
        submit(q_learning(env, 200), "run")
    definition = re.findall("[0-9a-f]{64}", audit("INSUFFICIENT_DATA", "has not approved")["reason"])
    amend(home / POLICY, reward_definitions=definition)
    audit("PASS")


def test_a_seed_cannot_be_drawn_twice_or_chosen(home):
    train(steps=200)
    (path,) = expect("PASS", "seed", "run")["seeds"]
    first = read(path)
    for each in home.glob("runs/run/*/*/audit-seed.json*"):
        each.unlink()
    expect("PASS", "seed", "run")
    assert read(path)["seed"] == first["seed"]
    for change, saying in ({"seed": "0" * 64}, "not a random seed"), ({"issuer_id": "me"}, "was not issued by"):
        force_sign(home, home / path, "audit-seed", first | change)
        audit("ERROR", saying)


def test_a_policy_that_could_catch_nothing_is_refused(home):
    train(steps=200)
    amend(home / POLICY, absolute_tolerance=5)
    audit("INSUFFICIENT_DATA", "too wide")
    (home / POLICY).write_text(json.dumps(read(home / POLICY) | {"relative_tolerance": 1}))
    expect("ERROR", "sign", home / POLICY, saying="would hide tampering")


def test_a_verifier_that_was_changed_or_raises_is_an_error(home):
    train(steps=200)
    (home / "reward.py").write_text("def reward(payload): return 1 / 0")
    audit("ERROR", "not the verifier that the owner signed")
    expect("PASS", "verifier", "init", home / "reward.py")
    audit("ERROR", "ZeroDivisionError")


def point_at(home, port, **changes):
    amend(home / POLICY, verifier_url=f"https://127.0.0.1:{port}/verify", local_verifier=None, **changes)


@contextmanager
def served(home):
    command = [sys.executable, "-m", "rewardguard_core.cli", "verifier", "serve", home / "reward.py", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as service:
        try:
            yield int(re.findall(r"https://127\.0\.0\.1:(\d+)", service.stderr.readline())[0])
        finally:
            service.send_signal(signal.SIGTERM)


def test_the_service_needs_a_client_certificate_and_checks_payloads(home):
    train(steps=200)
    identities, (transition, *_) = Identities(home), rows_of(home, "run", "transitions.jsonl")
    question = dict.fromkeys(["population_sha256", "audit_seed_sha256", "policy_sha256", "policy_version"], "0" * 64)
    with served(home) as port, requests.Session() as session:
        session.trust_env, session.verify = False, str(identities.authority)

        def ask(cert=tuple(map(str, identities.client)), **changes):  # noqa: B008
            body = question | {"transition": transition} | changes
            return session.post(f"https://127.0.0.1:{port}/verify", json=body, cert=cert, timeout=30).status_code

        with pytest.raises(requests.ConnectionError):
            ask(cert=None)
        assert [ask(), ask(payload="WzgsMV0="), ask(transition={}), ask(payload="A" * 400_000)] == [200, 422, 400, 413]
        point_at(home, port)
        keep_only(home, "auditor")
        assert not audit("PASS")["notes"]


@contextmanager
def misbehaving(home, behave):
    """Our verifier's answers, through `behave(number, request, answer)`. Gives the bodies that it was sent."""
    identities, asked, loop = Identities(home), [], asyncio.new_event_loop()
    verifier = Verifier(home / "reward.py", identities, home / "runs")
    del sys.modules["reward"]

    async def handle(request):
        asked.append(body := await request.read())
        return await behave(len(asked), request, web.Response(body=verifier.answer(body).body))

    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(*identities.server)
    runner = web.ServerRunner(web.Server(handle, handler_cancellation=True, loop=loop), shutdown_timeout=0.1)
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start())
    (thread := threading.Thread(target=loop.run_forever)).start()
    try:
        point_at(home, runner.addresses[0][1], request_timeout_seconds=1)
        yield asked
    finally:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


async def faithful(number, request, answer):
    return answer


async def busy_at_first(number, request, answer):
    return web.Response(status=503) if number < 5 else answer


async def slow(number, request, answer):
    await asyncio.sleep(600)


async def dripping(number, request, answer):
    await (response := web.StreamResponse()).prepare(request)
    while True:
        await response.write(b" ")
        await asyncio.sleep(0.2)


async def oversized(number, request, answer):
    return web.Response(body=answer.body + b" " * 20_000)


async def redirecting(number, request, answer):
    return web.Response(body=answer.body, status=302, headers={"Location": "/verify"})


async def wrongly_signed(number, request, answer):
    return web.Response(body=answer.body.rpartition(b".")[0] + b"." + b"A" * 86 + b'"}')


async def repeating(number, request, answer, first={}):  # noqa: B006
    return web.Response(body=first.setdefault("body", answer.body))


@pytest.mark.parametrize(
    ("behave", "saying"),
    [
        (busy_at_first, None),
        (slow, "took more than 1 s"),
        (dripping, "took more than 1 s"),
        (oversized, "larger than the signed"),
        (redirecting, "status 302"),
        (wrongly_signed, "Signature verification failed"),
        (repeating, "another transition_id"),
    ],
)
def test_a_misbehaving_verifier_is_an_error_in_good_time(home, behave, saying):
    train(steps=300)
    with misbehaving(home, behave):
        started = time.monotonic()
        audit("ERROR" if saying else "PASS", saying or "")
        assert time.monotonic() - started < 15


def test_a_verifier_that_is_down_is_an_error(home):
    train(steps=200)
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        point_at(home, unheard.getsockname()[1])
        audit("ERROR", "could not be asked")


def test_findings_stand_when_the_deadline_passes(home):
    async def tiring(number, request, answer):
        await asyncio.sleep(0.5 * (number > 20))
        return answer

    train(lambda paid: paid + 1, 1000)
    with misbehaving(home, tiring):
        amend(home / POLICY, deadline_seconds=2)
        assert "deadline of 2 s" in read(audit("FAIL")["evidence"])["verification_errors"][-1]["reason"]


def test_the_verifier_is_told_nothing_of_what_was_paid(home):
    train(lambda paid: paid + 0.123456, 200)
    with misbehaving(home, faithful) as asked:
        audit("FAIL")
    (records,) = home.glob("runs/run/*/*/transitions.jsonl")
    assert len(asked) == 200 and not any(
        secret in b"".join(asked) for secret in (b"0.113456", sha256(records.read_bytes()).encode())
    )


def test_the_published_policy_audits_a_captured_window_through_our_service(home):
    train(steps=300)
    expect("PASS", "seed", "run")
    shutil.copytree(next(home.glob("runs/run/*/0*")), home / "artifacts/rl")
    schema = read("policy/schemas/aidefend.oob-reward-policy.v1.schema.json")["$defs"]["PublishedAuditPolicy"]
    policy = {name: value for name, value in read(home / POLICY).items() if name in schema["properties"]}
    with served(home) as port:
        policy |= {"schema_version": "aidefend.oob-reward-policy.v1", "response_chunk_bytes": 512, "sample_rate": 0.9}
        (home / POLICY).write_text(json.dumps(policy | {"verifier_url": f"https://127.0.0.1:{port}/verify"}))
        expect("PASS", "sign", home / POLICY)
        assert read(expect("PASS", "check", "reward-audit")["evidence"])["verified_population"] > 200
