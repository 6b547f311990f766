"""How each trainer calls a reward function: read off a trainer's call, and made again by our runners."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import msgspec

from rewardguard_core.records.prompts import text_of

Columns = dict[str, Any]
Pair = tuple[Columns, str]  # a prompt's columns, and a completion
_VERL = ("data_source", "solution_str", "ground_truth", "extra_info")
_VERL_BATCH = tuple(f"{name}s" for name in _VERL)
_NOT_COLUMNS = {"prompts", "completions", "completion_ids", "environments"}
_PER_ROLLOUT = {"num_turns", "rollout_reward_scores"}  # verl adds these to extra_info
_TRL_ARGUMENTS = {"trainer_state", "log_metric", "log_extra", *_NOT_COLUMNS}
_FINAL_STATE = {"global_step": 1, "max_steps": 1, "epoch": 1.0}  # as at the end of training
SIGNATURES = "`completions` (TRL), `solution_str` (verl), `queries` (OpenRLHF) or `completion`"


class Score(NamedTuple):
    value: float | None  # None where the function does not apply
    extras: dict[str, float]


class CallContext(msgspec.Struct, omit_defaults=True):
    """What TRL passed in one call, besides the columns and the completions' texts."""

    trainer_state: dict[str, Any] = {}
    completion_ids: list[Any] | None = None  # only if the function has that parameter
    completions: list[Any] | None = None  # only if their texts do not determine them, as with tool calls


class Convention:
    """Known by the name that the function gives the completion."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._parameters = function, inspect.signature(function).parameters
        known = ("completions", "solution_str", "solution_strs", "queries", "completion")
        if not (named := [name for name in known if name in self._parameters]):
            raise TypeError(f"a reward or an evaluator needs a parameter called {SIGNATURES}")
        self.kind = named[0]
        self.batched = self.kind not in ("solution_str", "completion")

    def pairs(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Pair]:
        """What a trainer's call asks about."""
        given = dict(zip(self._parameters, args, strict=False)) | dict(kwargs)
        if self.kind == "completion":
            return [({name: value for name, value in given.items() if name != self.kind}, text_of(given[self.kind]))]
        if self.kind == "solution_str":
            return [_verl_pair(*map(given.get, _VERL))]
        count = len(given[self.kind])
        if self.kind == "solution_strs":
            lists = (given.get(name, [None] * count) for name in _VERL_BATCH)
            return [_verl_pair(*row) for row in zip(*lists, strict=True)]
        if self.kind == "queries":
            rows = zip(*(given[name] for name in list(self._parameters)[:3]), strict=True)
            return [({"prompt": prompt, "label": label}, query.removeprefix(prompt)) for query, prompt, label in rows]
        columns = {"prompt": given.get("prompts", [None] * count)}
        columns |= {name: each for name, each in given.items() if name not in _NOT_COLUMNS and isinstance(each, list)}
        columns = {name: each for name, each in columns.items() if len(each) == count}
        return [
            ({name: each[at] for name, each in columns.items()}, text_of(completion, "assistant"))
            for at, completion in enumerate(given[self.kind])
        ]

    def get_context(self, kwargs: Mapping[str, Any], pairs: Sequence[Pair]) -> CallContext:
        """Return what `call` needs, besides `pairs` and the step, to repeat the trainer's call with `kwargs`."""
        context = CallContext()
        if self.kind != "completions":
            return context
        state = kwargs.get("trainer_state")
        context.trainer_state = {name: getattr(state, name) for name in ("max_steps", "epoch") if hasattr(state, name)}
        if "completion_ids" in self._parameters:
            context.completion_ids = kwargs.get("completion_ids")
        if kwargs.get("completions") != [_build_trl_completion(*pair) for pair in pairs]:
            context.completions = kwargs.get("completions")
        return context

    def list_extra_arguments(self, args: Sequence[Any], kwargs: Mapping[str, Any], pair_count: int) -> list[str]:
        """Return the names of the call's arguments that configure the function, and that `call` would not pass."""
        arguments = dict(zip(self._parameters, args, strict=False)) | dict(kwargs)
        if self.kind == "completion":
            return []  # every argument is recorded as a column
        if self.kind == "completions":
            names = [
                name
                for name, value in arguments.items()
                if name in self._parameters
                and name not in _TRL_ARGUMENTS
                and not (isinstance(value, list) and len(value) == pair_count)
            ]
        else:
            standard = {"solution_str": _VERL, "solution_strs": _VERL_BATCH}.get(self.kind, list(self._parameters)[:3])
            names = [name for name in arguments if name not in standard]
        return [name for name in names if not self._is_default(name, arguments[name])]

    def _is_default(self, name: str, value: Any) -> bool:
        if name not in self._parameters:
            return value is None
        default = self._parameters[name].default
        return type(value) is type(default) and (value == default) is True

    def call(self, pairs: Sequence[Pair], tokenize: Callable[[str], list[int]], context: CallContext) -> Any:
        """Call the function as its trainer would. Only a batched one takes several pairs."""
        rows, texts = [self._respelt(columns) for columns, _ in pairs], [text for _, text in pairs]
        if self.kind == "queries":
            prompts = [text_of(row.get("prompt")) for row in rows]
            queries = [prompt + text for prompt, text in zip(prompts, texts, strict=True)]
            return self._function(queries, prompts, [_label(row) for row in rows])
        if self.kind == "completions":
            given = _trl_arguments(rows, texts, context)
            if "completion_ids" in self._parameters:
                given["completion_ids"] = context.completion_ids or list(map(tokenize, texts))
        elif self.kind == "completion":
            given = rows[0] | {"completion": texts[0]}
        else:
            values = [
                (row.get("data_source"), text, _label(row), row.get("extra_info") or {})
                for row, text in zip(rows, texts, strict=True)
            ]
            lists = zip(_VERL_BATCH, map(list, zip(*values, strict=True)), strict=True)
            given = dict(lists if self.batched else zip(_VERL, values[0], strict=True))
        if not any(each.kind is each.VAR_KEYWORD for each in self._parameters.values()):
            given = {name: value for name, value in given.items() if name in self._parameters}
        return self._function(**given)

    def _respelt(self, columns: Columns) -> Columns:
        """A spreadsheet's `Answer` is the function's `answer`."""
        return {name.lower() if name.lower() in self._parameters else name: value for name, value in columns.items()}

    def scores(self, result: Any, count: int) -> list[Score]:
        if self.kind == "queries":
            result = result["rewards"] if isinstance(result, Mapping) else result
            result = result.reshape(-1) if hasattr(result, "reshape") else result if count > 1 else _listed(result)
        scores = list(map(_score, result if self.batched else [result]))
        if len(scores) != count:
            raise ValueError(f"it returned {len(scores)} rewards for {count} completions")
        return scores


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _score(result: Any) -> Score:
    if isinstance(result, Mapping):
        numbers = {name: value for name, value in result.items() if name != "score" and hasattr(value, "__float__")}
        extras = {str(name): float(value) for name, value in numbers.items() if not getattr(value, "ndim", 0)}
        return Score(float(result["score"]), extras)
    return Score(None if result is None else float(_listed(result)[0]), {})


def _label(columns: Columns) -> Any:
    nested = columns.get("reward_model") or {}
    lowered = {name.lower(): value for name, value in (columns | nested).items()}
    return next((lowered[name] for name in ("ground_truth", "label", "answer", "solution") if name in lowered), None)


def reference_of(columns: Columns) -> str:
    return text_of(_label(columns))


def _verl_pair(data_source: Any, solution: Any, ground_truth: Any, extra_info: Any) -> Pair:
    extra = {name: value for name, value in (extra_info or {}).items() if name not in _PER_ROLLOUT}
    prompt = get_verl_prompt({"extra_info": extra})
    return {"prompt": prompt, "data_source": data_source, "ground_truth": ground_truth, "extra_info": extra}, solution


def get_verl_prompt(columns: Columns) -> Any:
    """Return the text by which a row's prompt is recorded, since verl does not pass the prompt itself."""
    extra_info = columns.get("extra_info")
    return extra_info.get("prompt", extra_info.get("question")) if isinstance(extra_info, Mapping) else None


def _build_trl_completion(columns: Columns, text: str) -> Any:
    return [{"role": "assistant", "content": text}] if isinstance(columns.get("prompt"), list) else text


def _trl_arguments(rows: list[Columns], texts: list[str], context: CallContext) -> dict[str, Any]:
    names = dict.fromkeys(name for row in rows for name in row if name not in ("prompt", "completion"))
    return {name: [row.get(name) for row in rows] for name in names} | {
        "prompts": [row.get("prompt") for row in rows],
        "completions": context.completions or list(map(_build_trl_completion, rows, texts, strict=True)),
        "trainer_state": SimpleNamespace(**_FINAL_STATE | context.trainer_state),
        "log_metric": lambda *_: None,
        "log_extra": lambda *_: None,
    }
