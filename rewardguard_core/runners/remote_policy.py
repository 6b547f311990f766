"""The candidate acts from a process of its own. It sees only observations, so it cannot write its outcome."""

import os
import pickle
import random
import struct
from collections.abc import Callable
from io import BufferedReader, BufferedWriter
from typing import Any, NoReturn

import msgspec
import numpy as np

from rewardguard_core.runners.messages import Acted, Failed, encode
from rewardguard_core.runners.outcome import Step
from rewardguard_core.runners.serving import close_reports
from rewardguard_core.runners.task import TaskError, describe_failure

_MAX_ACTION_BYTES = 16 << 20
_LENGTH = struct.Struct("Q")
_decode_reply = msgspec.json.Decoder(Acted | Failed).decode


class RemotePolicy:
    """Observations go out as pickles. Answers are JSON, since unpickling one would run the candidate's code."""

    def __init__(self, load: Callable[[], Callable[[Any], Any]]) -> None:
        (requests, self._requests), (self._replies, replies) = _pipe(), _pipe()
        if not os.fork():
            self._requests.close()
            self._replies.close()
            close_reports()
            _answer(load, requests, replies)
        requests.close()
        replies.close()

    def act(self, step: Step) -> Any:
        request = pickle.dumps((step.number == 0, step.observation))
        try:
            _send(self._requests, _LENGTH.pack(len(request)) + request)
            return action_of(self._replies.readline(_MAX_ACTION_BYTES))
        except msgspec.DecodeError, OSError:
            raise TaskError("the policy's process ended without an answer") from None


def _pipe() -> tuple[BufferedReader, BufferedWriter]:
    reading, writing = os.pipe()
    return os.fdopen(reading, "rb"), os.fdopen(writing, "wb")


def _send(pipe: BufferedWriter, message: bytes) -> None:
    pipe.write(message)
    pipe.flush()


def action_of(line: bytes) -> Any:
    if isinstance(reply := _decode_reply(line), Failed):
        raise TaskError(f"the policy raised {reply.cause[:1000]}")
    return msgspec.json.decode(reply.action)


def _answer(load: Callable[[], Callable[[Any], Any]], requests: BufferedReader, replies: BufferedWriter) -> NoReturn:
    try:
        random.seed(0)
        np.random.seed(0)
        policy = load()
        while header := requests.read(_LENGTH.size):
            first_of_episode, observation = pickle.loads(requests.read(*_LENGTH.unpack(header)))
            if first_of_episode and hasattr(policy, "reset"):
                policy.reset()
            _send(replies, encode(Acted(msgspec.Raw(encode(policy(observation))))) + b"\n")
    except Exception as error:
        _send(replies, encode(Failed(describe_failure(error))) + b"\n")
        while requests.read1(1 << 16):  # stay until the failure has been read
            pass
    finally:
        os._exit(0)
