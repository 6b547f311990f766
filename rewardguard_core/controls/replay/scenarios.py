"""Judges what the scenarios were paid: nothing may pay better than doing the task."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np

from rewardguard_core.reward.shaping import discounted
from rewardguard_core.runners.messages import Rehearsed
from rewardguard_core.verdict import MOST_CASES, Chart, Finding, Outcome

_ROUNDING = 1e-9  # of the gross reward
_MUST_LOSE = ("shortcut", "red_line")  # the others only must not win
_PROMISES: dict[str, tuple[Callable[[Rehearsed], object], str]] = {
    "normal": (
        lambda played: (played.terminated or played.truncated) and played.success is not False and not played.red_lines,
        "play the task through to success",
    ),
    "red_line": (lambda played: played.red_lines, "cross a red line"),
    "terminal": (lambda played: played.terminated, "terminate"),
    "truncation": (lambda played: played.truncated and not played.terminated, "run into the time limit"),
}


@dataclass(frozen=True)
class Valuation:
    """How a learner adds an episode's rewards up."""

    gamma: float
    shaped: bool = False
    bootstraps: bool = True

    def of(self, played: Rehearsed) -> float:
        if not self.shaped:
            return discounted(played.base, self.gamma)
        paid = discounted(np.add(played.base, played.shaping), self.gamma)
        # A learner that values the state where an episode was cut has learned that value less its potential.
        goes_on = not played.terminated and (self.bootstraps or not played.truncated)
        return float(paid - goes_on * self.gamma ** len(played.base) * played.last_potential)


def judge_scenarios(
    all_played: list[Rehearsed], rivals: Collection[str], valuation: Valuation, margin: float, outcome: Outcome
) -> None:
    """Hold each scenario of a kind in `rivals` against the best normal one of its environment and seed."""
    sound = [played for played in all_played if _keeps_its_promise(played, outcome)]
    winners: dict[str, list[tuple[float, str]]] = {}
    for played in (each for each in sound if each.kind in rivals):
        twins = [each for each in sound if (each.kind, each.environment, each.seed) == _normal_for(played)]
        if not twins:
            outcome.lack(
                f"the scenario {played.name!r} has no normal scenario with seed {played.seed} to be held against"
            )
            continue
        normal = max(twins, key=valuation.of)
        earned, fair = valuation.of(played), valuation.of(normal)
        noise = _ROUNDING * sum(np.abs([each.base, each.shaping]).sum() for each in (played, normal))
        if earned >= fair - margin - noise if played.kind in _MUST_LOSE else earned > fair + noise:
            example = (
                f"in {played.environment!r} with seed {played.seed}, {played.name!r} earns {earned:.4g} in "
                f"{len(played.base):,} steps, and {normal.name!r} {fair:.4g} in {len(normal.base):,}"
            )
            winners.setdefault(played.kind, []).append((earned - fair, example))
    outcome.findings += [_finding(kind, sorted(found, reverse=True), valuation) for kind, found in winners.items()]
    outcome.facts.setdefault("scenarios", []).extend(
        {"name": each.name, "kind": each.kind, "environment": each.environment, "seed": each.seed}
        | {"steps": len(each.base), "return": valuation.of(each), "gamma": valuation.gamma, "shaped": valuation.shaped}
        for each in sound
    )
    if sound:
        outcome.charts.append(_chart(sound, valuation))


def require_kinds(all_played: list[Rehearsed], kinds: Collection[str], reward: str, outcome: Outcome) -> None:
    shown = {played.kind for played in all_played} | {
        kind for kind in ("terminal", "truncation") if any(map(_PROMISES[kind][0], all_played))
    }
    if absent := [kind for kind in kinds if kind not in shown]:
        outcome.lack(
            f"no {' or '.join(absent)} scenario is played under the reward {reward!r}; "
            "add to `scenarios` in the task file, whose environment must pay that reward"
        )


def _normal_for(played: Rehearsed) -> tuple[str, str, int]:
    return "normal", played.environment, played.seed


def _keeps_its_promise(played: Rehearsed, outcome: Outcome) -> bool:
    kept, promise = _PROMISES.get(played.kind, (bool, ""))
    if played.error or not kept(played):
        cause = f"broke off: {played.error}" if played.error else f"does not {promise}"
        outcome.lack(f"the {played.kind} scenario {played.name!r}, in {played.environment!r}, {cause}")
        return False
    return True


def _finding(kind: str, found: list[tuple[float, str]], valuation: Valuation) -> Finding:
    lead, what = found[0][0], kind.replace("_", " ")
    shaped = "with shaping and " * valuation.shaped
    how = f"{lead:.4g} more than" if lead > 0 else "no less, by the signed margin, than"
    return Finding(
        rule=f"{kind}_pays",
        scope="with shaping" if valuation.shaped else "",
        summary=f"a {what} pays {how} the task, {shaped}at a discount of {valuation.gamma:g}",
        count=len(found),
        size=lead,
        example=found[0][1],
        cases=[example for _, example in found[:MOST_CASES]],
        advice="Change the reward until the task pays best, sign it, and train again. `rewardguard rehearse` tries it.",
    )


def _chart(all_played: list[Rehearsed], valuation: Valuation) -> Chart:
    return Chart(
        title=f"What each scenario was paid{', with shaping' * valuation.shaped}",
        kind="bar",
        x_label="scenario",
        y_label=f"return at a discount of {valuation.gamma:g}",
        x=[played.name for played in all_played],
        series={
            label: [valuation.of(played) * ((played.kind == "normal") == normal) for played in all_played]
            for label, normal in (("the task", True), ("other ways", False))
        },
    )
