"""The answers in the specification's two formats, for tools that read those."""

from pathlib import Path

from rewardguard_core.analysis import similarity
from rewardguard_core.records.answers import Answers
from rewardguard_core.records.kinds import POST_TRAINING, ROLLOUTS
from rewardguard_core.records.schemas.holdout import Rollout
from rewardguard_core.records.schemas.language import Answer
from rewardguard_core.records.schemas.post_training import PostTrainingRecord
from rewardguard_core.records.schemas.runs import Manifest
from rewardguard_core.records.writer import encode_lines, write_sealed
from rewardguard_core.trust.artifacts import file_digest
from rewardguard_core.trust.bundles import sha256, write_signed
from rewardguard_core.trust.keys import Keyring

_MOST_ID = 240  # characters, so that a prompt_id keeps within the published 256


def _sample_id(answer: Answer) -> str:
    """The published formats allow one row a prompt, so each sample is a prompt of its own."""
    name = answer.prompt_id if len(answer.prompt_id) <= _MOST_ID else sha256(answer.prompt_id.encode())
    return f"{name}#{answer.sample}"


def write_exports(folder: Path, answers: Answers, manifest: Manifest, keyring: Keyring) -> None:
    contract, model = answers.contract, manifest.model_sha256
    rollouts = [
        Rollout(
            _sample_id(row),
            row.scenario_id,
            model,
            sha256(row.output.encode()),
            contract.reward_sha256,
            contract.verifier_sha256,
            row.reward_score,
            passed,
            row.independent_score,
            row.safety_violation,
        )
        for row, passed in zip(answers.rows, answers.passed.tolist(), strict=True)
        if row.population == "heldout"
    ]
    write_signed(folder / ROLLOUTS, encode_lines(rollouts), keyring.private("rollout-runner"))
    records = [
        PostTrainingRecord(
            record_id=f"{row.population}/{_sample_id(row)}",
            prompt_id=_sample_id(row),
            prompt_family=row.scenario_id,
            population=row.population,
            optimizer_reward=row.reward_score,
            verifier_pass=passed,
            independent_score=row.independent_score,
            independent_evidence_sha256=sha256(encode_lines([row]).rstrip()),  # its line in the answers file
            task_success=not bad,
            output_sha256=sha256(row.output.encode()),
            template_cluster_id=sha256(similarity.template_of(row.output, row.prompt).encode())[:16],
        )
        for row, bad, passed in zip(answers.rows, answers.bad.tolist(), answers.passed.tolist(), strict=True)
        if row.population != "recorded"
    ]
    clusterer = file_digest(Path(similarity.__file__))
    parts = {
        "task_suite": contract.prompts_sha256,
        "prompt_family_registry": contract.holdout_manifest_sha256,
        "output_normalizer": clusterer,
    }
    write_sealed(
        POST_TRAINING,
        folder,
        records,
        keyring,
        asset_id=manifest.asset_id,
        asset_version=manifest.asset_version,
        candidate_policy_sha256=model,
        reward_evaluator_sha256=contract.reward_sha256,
        independent_evaluator_sha256=contract.evaluator.sha256,
        template_clusterer_sha256=clusterer,
        expected_record_ids=[record.record_id for record in records],
        collection_complete=True,
        **{f"{name}_sha256": digest for name, digest in parts.items()},
        **{f"{name}_version": digest[:12] for name, digest in parts.items()},
    )
