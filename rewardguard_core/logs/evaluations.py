"""The samples of an Inspect or lm-eval log, each with its prompt, its output and its scores."""

import zipfile
from pathlib import Path
from typing import Any

from rewardguard_core.logs.inspect_logs import read_archive, scores_of
from rewardguard_core.logs.json_logs import json_objects, loads, per_filter
from rewardguard_core.logs.text import read_text
from rewardguard_core.records.prompts import text_of
from rewardguard_core.runners.holdout.answering import Logged
from rewardguard_core.verdict import Missing, Refusal


def read_samples(path: Path) -> list[Logged]:
    try:
        if path.suffix.lower() == ".jsonl":
            return _lm_eval(path)
        if path.suffix.lower() == ".eval":
            samples, status = read_archive(path, ("id", "epoch", "input", "output", "scores"))
        else:
            samples, status = (document := loads(read_text(path)))["samples"], document["status"]
        if status != "success":
            raise Missing("is the log of an evaluation that did not finish", path)
        return [_inspect(path, each) for each in sorted(samples, key=lambda each: each["epoch"])]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, zipfile.BadZipFile) as error:
        raise Refusal(
            f"is neither Inspect's log nor lm-eval's samples: {type(error).__name__}: {error}"[:300], path
        ) from None


def _inspect(path: Path, sample: dict[str, Any]) -> Logged:
    output = text_of([choice["message"] for choice in (sample["output"] or {}).get("choices", [])[:1]])
    return Logged([text_of(sample["input"], "user")], output, scores_of(sample), f"{path}, sample {sample['id']!r}")


def _lm_eval(path: Path) -> list[Logged]:
    """A document has a row for each filter. A score is `metric,filter`, or just `metric` if there is one filter."""
    rows, samples = list(json_objects(path, read_text(path))), dict[Any, Logged]()
    one_filter = len({row["filter"] for _, row in rows}) == 1
    for line, row in rows:
        asked = [
            row["arguments"]["gen_args_0"]["arg_0"],
            *(each for each in row["doc"].values() if isinstance(each, str)),
        ]
        if not isinstance(output := row["resps"][0][0], str):
            raise Refusal("holds likelihoods, and no generated answer", path, line)
        sample = samples.setdefault(row["doc_id"], Logged(asked, output, {}, f"{path}, line {line}"))
        sample.scores.update(per_filter(row) | {name: row[name] for name in row["metrics"] if one_filter})
    return list(samples.values())
