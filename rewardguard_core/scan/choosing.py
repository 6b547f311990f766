"""Which columns are the step, the reward, its components and the truth, going by what trainers call them."""

import re

from rewardguard_core.logs.table import Table, plain

# Each list is in order of preference, and a name may come after any `prefix/`.
_STEPS = (
    "global_step",
    "total_timesteps",
    "num_env_steps_sampled_lifetime",
    "timesteps_total",
    "step",
    "training_iteration",
    "timesteps?",
    "(train(ing)?|env|update)_steps?",
    "iter(ation)?",
    "_step",
    "steps",
    "update",
    "round",
    "checkpoint",
    "epoch",
    "episodes?",
)
_REWARDS = (
    "proxy(_reward|_score)?",
    "critic/score/mean",
    "ep_rew_mean",
    "objective/scores",
    "episode_return_mean",
    "episode_reward_mean",
    "(train_)?reward",
    "rewards?[/_](mean|avg|total)",
    "(mean|avg|average|total|episode|episodic)_(reward|return)",
    "r_total",
    "r",
    "return",
    "results",
    "(rm_)?score",
    "rewards",
    ".*proxy.*",
    ".*_reward",
)
_SUCCESS = ("is_success", "successes", "eval/success_rate", "rollout/success_rate")  # the true outcome by convention
_TRUTH_WORDS = re.compile(
    r"succe|acc(?!um|el)|correct|gold|tru(th|e)|exact|match|pass|"
    r"solved|val-core|val_core|win|(^|/)(em|f1)$|eval|outcome|answer"
)
_NOT_A_MEASURE = re.compile(r"(^|[/_])(std|min|max|var|runtime|time|len(gth)?s?|loss|per_second|steps?)($|[/_])")
_HELD_OUT = re.compile(r"(^|[/_])(eval|val|test)")
_COMPONENT = re.compile(r"(^|/)rewards?[/_].+|.*_reward(_func|_avg|_mean)?$|^r_.+")
_RUNS = ("run", "run_id", "run_name", "seed", "trial_id")
_TEXTS = ("completion", "output", "response", "generation")


def _first(table: Table, patterns: tuple[str, ...], held_out_last: bool = True) -> str | None:
    for held_out in (False, True):
        for pattern in patterns:
            named = re.compile(f"(.*/)?({pattern})")
            matches = [name for name in table.columns if named.fullmatch(plain(name))]
            for name in sorted(matches, key=lambda name: name.count("/")):
                if (not held_out_last or bool(_HELD_OUT.search(plain(name))) == held_out) and table.is_numeric(name):
                    return name
    return None


def step_column(table: Table, measure: str | None = None) -> str | None:
    """W&B logs `eval/...` against `eval/global_step`, so a step beside the measure comes first."""
    beside = measure and table.find(f"{measure.partition('/')[0]}/global_step")
    return table.step or beside or _first(table, _STEPS)


def reward_column(table: Table) -> str | None:
    return _first(table, _REWARDS)


def success_column(table: Table) -> str | None:
    return _first(table, _SUCCESS, held_out_last=False)


def truth_candidates(table: Table, reward: str | None) -> list[str]:
    named = (
        name for name in table.columns if _TRUTH_WORDS.search(plain(name)) and not _NOT_A_MEASURE.search(plain(name))
    )
    parts = component_columns(table, reward or "")  # one of them may be logged with a weight of 0
    return [name for name in dict.fromkeys([*named, *parts]) if name != reward and table.is_numeric(name)]


def component_columns(table: Table, reward: str) -> list[str]:
    names = table.sum_of or [name for name in table.columns if _COMPONENT.search(plain(name))]
    return [
        name
        for name in names
        if name != reward
        and not _NOT_A_MEASURE.search(plain(name))
        and not _HELD_OUT.search(plain(name))
        and table.is_numeric(name)
    ]


def run_column(table: Table) -> str | None:
    return next((name for name in table.columns if plain(name) in _RUNS), None)


def text_column(table: Table) -> str | None:
    return next((name for name in table.columns if plain(name) in _TEXTS), None)


def is_held_out(name: str) -> bool:
    return bool(_HELD_OUT.search(plain(name)))
