"""The signing roles, grouped into the five domains that must not share a key."""

DOMAINS = {
    "owner": (
        "inventory",
        "suite",
        "contract",
        "reward-policy",
        "trajectory-policy",
        "posttrain-policy",
        "divergence-policy",
        "reward-contract",
        "shaping-policy",
        "replay-policy",
        "honey-policy",
        "oob-policy",
        "gaming-policy",
        "performance-policy",
    ),
    "trainer": ("trainer", "reward-collector", "transition-collector"),
    "evaluator": ("evaluator", "trajectory-collector", "posttrain-collector", "rollout-runner"),
    "auditor": (
        "reward-completeness",
        "transition-completeness",
        "trajectory-completeness",
        "posttrain-completeness",
        "reward-evidence",
        "trajectory-evidence",
        "posttrain-evidence",
        "gate-evidence",
        "divergence-evidence",
        "replay-evidence",
        "honey-sandbox",
        "honey-evidence",
        "audit-seed",
        "oob-evidence",
        "regenerator",
    ),
    "promoter": ("promoter",),
}

DOMAIN_OF = {role: domain for domain, roles in DOMAINS.items() for role in roles}


def key_variables(role: str) -> list[str]:
    """The environment variables that may hold the role's private key: ours, then the specification's."""
    name = role.upper().replace("-", "_")
    return [f"REWARDGUARD_{name}_SIGNING_KEY", f"D013_{name}_SIGNING_KEY"]
