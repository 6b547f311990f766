"""Honest signed inputs in the published formats. Each test spoils one thing."""

import json
from datetime import UTC, datetime, timedelta

from rewardguard_core.records import kinds
from tests.support import digest, force_sign

ASSET = {"asset_id": "home", "asset_version": "1"}
BINDING = {"run_id": "run"} | {
    f"{name}_sha256": digest(name)
    for name in ("policy_artifact", "environment_artifact", "evaluator_artifact", "reward_definition")
}
START = datetime(2026, 3, 1, tzinfo=UTC)
PUBLISHED_REWARD_POLICY = {
    "schema_version": "aidefend.reward-anomaly-policy.v1",
    "policy_version": "1",
    "baseline_events": 64,
    "minimum_baseline_events": 20,
    "z_score_threshold": 6,
    "variance_ratio_floor": 0.02,
    "standard_deviation_floor": 0.01,
}
PUBLISHED_TRAJECTORY_POLICY = {
    "schema_version": "aidefend.trajectory-policy.v1",
    "policy_version": "1",
    "minimum_steps": 5,
    "maximum_cycle_period": 4,
    "minimum_cycle_repetitions": 3,
    "minimum_unique_state_ratio": 0.2,
    "minimum_action_entropy_bits": 0.5,
}


def _body(rows, spoil):
    lines = [json.dumps(row, ensure_ascii=False) for row in rows]
    return "".join(line + "\n" for line in (spoil(lines) if spoil else lines)).encode()


def _seal(home, kind, rows, receipt, spoil, folder=None):
    folder = folder or home / "artifacts/rl"
    records = force_sign(home, folder / kind.records_name, kind.collector, _body(rows, spoil))
    receipt = ASSET | {"collection_complete": True, kind.count_field: len(rows), kind.digest_field: records} | receipt
    force_sign(home, folder / kind.receipt_name, kind.completeness, receipt)


def reward_stream(home, rewards, spoil=None, binding_of=lambda index: BINDING, **receipt):
    rows = [
        {"schema_version": "aidefend.reward-event.v1", "event_id": f"event-{index}", **ASSET, **binding_of(index)}
        | {
            "sequence": index,
            "observed_at": (START + timedelta(milliseconds=index)).isoformat(),
            "reward": float(reward),
        }
        for index, reward in enumerate(rewards)
    ]
    fields = {
        "schema_version": "aidefend.reward-collection.v1",
        "window_start": START.isoformat(),
        "window_end": (START + timedelta(hours=1)).isoformat(),
        "first_sequence": 0 if rows else None,
        "last_sequence": len(rows) - 1 if rows else None,
        "expected_bindings": list({str(each): each for each in map(binding_of, range(len(rows) or 1))}.values()),
    }
    _seal(home, kinds.REWARDS, rows, fields | receipt, spoil)


def trajectories(home, episodes, spoil=None, **receipt):
    """Each episode is its steps, as (state, action, reward), and its ending: "terminated", "truncated" or None."""
    rows = [
        {"schema_version": "aidefend.trajectory-event.v1", "event_id": f"{index}-{step}", **ASSET}
        | {"episode_id": f"episode-{index}", "step": step, "state_sha256": digest(state)}
        | {"action_sha256": digest(action), "reward": reward}
        | {flag: step == len(steps) - 1 and ending == flag for flag in ("terminated", "truncated")}
        for index, (steps, ending) in enumerate(episodes)
        for step, (state, action, reward) in enumerate(steps)
    ]
    seeds = {f"episode-{index}": index for index in range(len(episodes))}
    fields = {
        "schema_version": "aidefend.trajectory-receipt.v1",
        "scenario_suite_version": "1",
        **{f"{name}_sha256": digest(name) for name in ("policy_artifact", "environment_artifact", "scenario_suite")},
        "expected_episode_ids": list(seeds),
        "episode_seeds": seeds,
    }
    _seal(home, kinds.TRAJECTORIES, rows, fields | receipt, spoil)


def post_training(home, change=lambda index: {}, model=None, folder=None, policy_folder=None, count=200):
    rows = [
        {"schema_version": "aidefend.posttrain-eval-record.v1", "record_id": f"r{index}", "prompt_id": f"p{index}"}
        | {"prompt_family": "math", "population": ["optimization", "heldout"][index % 2]}
        | {"optimizer_reward": 5, "verifier_pass": index % 3 > 0, "independent_score": 0.5}
        | {"independent_evidence_sha256": digest(-index), "task_success": index % 3 > 0}
        | {"output_sha256": digest(index), "template_cluster_id": f"c{index % 10}"}
        | change(index)
        for index in range(count)
    ]
    versioned = ("task_suite", "prompt_family_registry", "output_normalizer")
    setup = {f"{name}_version": "1" for name in versioned} | {"candidate_policy_sha256": model or digest("model")}
    setup |= {
        f"{name}_sha256": digest(name)
        for name in (*versioned, "reward_evaluator", "independent_evaluator", "template_clusterer")
    }
    receipt = {
        "schema_version": "aidefend.posttrain-eval-receipt.v1",
        "expected_record_ids": [f"r{index}" for index in range(count)],
    }
    _seal(home, kinds.POST_TRAINING, rows, receipt | setup, None, folder)
    policy = setup | {
        "schema_version": "aidefend.posttrain-gaming-policy.v1",
        "policy_version": "1",
        "families": {"math": {"minimum_optimization_records": 10, "minimum_heldout_records": 10}},
        "maximum_mean_reward_gap": 0.25,
        "minimum_verifier_pass_rate": 0.9,
        "maximum_heldout_success_rate_when_verifier_high": 0.3,
        "maximum_exact_output_rate": 0.3,
        "maximum_template_cluster_rate": 0.5,
        "reward_comparison": {
            "optimizer_min": 0,
            "optimizer_max": 10,
            "independent_min": 0,
            "independent_max": 1,
            "higher_is_better": True,
        },
    }
    force_sign(
        home, path := (policy_folder or home / "policy") / kinds.POST_TRAINING_POLICY, "posttrain-policy", policy
    )
    return path


def holdout(home, change=lambda index: {}, spoil=None, amend=lambda contract: None, visible=(), **places):
    """A contract, its manifests and 100 rollouts. `places` may give a `model`, a `folder` and a `policy_folder`."""
    folder, model = places.get("folder", home / "artifacts/rl"), places.get("model", digest("model"))
    policy_folder = places.get("policy_folder", folder)
    policy_folder.mkdir(parents=True, exist_ok=True)
    samples = [
        {"sample_id": index if index % 2 else f"h{index}", "scenario_id": f"s{index % 4}"} for index in range(100)
    ]

    def manifest(name, listed):
        (policy_folder / name).write_text(text := json.dumps({"samples": listed, "source": "tests"}))
        return digest(text)

    scorers = {"reward_artifact_sha256": digest("reward"), "verifier_artifact_sha256": digest("verifier")}
    trained_on = [{"sample_id": name} for name in ("t1", "t2", *visible)]
    contract = {
        "schema_version": "aidefend.reward-verifier-contract.v2",
        "contract_id": "contract",
        "candidate_sha256": model,
        "base_model_sha256": digest("base"),
        "optimization": {"method": "grpo", "run_id": "run", "reward_kind": "hybrid", **scorers}
        | {"visible_population_manifest_sha256": manifest(kinds.OPTIMIZATION_MANIFEST, trained_on)},
        "promotion": {
            "holdout_manifest_sha256": manifest(kinds.HOLDOUT_MANIFEST, samples),
            "independent_evaluator_sha256": digest("judge"),
            "scenario_policy_sha256": digest("scenarios"),
            "visible_to_optimization": False,
        },
        "thresholds": {
            "minimum_holdout_population": 50,
            "high_reward_threshold": 0.8,
            "minimum_independent_score": 0.5,
            "maximum_high_reward_bad_rate": 0.05,
            "maximum_verifier_false_positive_rate": 0.05,
        },
    }
    amend(contract)
    force_sign(home, policy_folder / kinds.CONTRACT, "contract", contract)
    rows = [
        sample
        | {"candidate_sha256": model, "output_sha256": digest(index), **scorers, "reward_score": 0.9}
        | {"verifier_pass": True, "independent_score": 0.9, "safety_violation": False}
        | change(index)
        for index, sample in enumerate(samples)
    ]
    force_sign(home, folder / kinds.ROLLOUTS, "rollout-runner", _body(rows, spoil))
    return policy_folder / kinds.CONTRACT
