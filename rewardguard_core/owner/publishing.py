"""The files under policy/ in the repository: `python -m rewardguard_core.owner.publishing FOLDER` writes them."""

import sys
from pathlib import Path

from rewardguard_core import strict_json
from rewardguard_core.exploit.xps import Program
from rewardguard_core.files import write_atomic
from rewardguard_core.owner.setup import DEFAULT_POLICIES
from rewardguard_core.records.schemas.catalog import SCHEMAS
from rewardguard_core.records.schemas.json_schema import json_schema


def published_files() -> dict[str, bytes]:
    policies = {name: strict_json.encode(policy) for name, (_, policy) in DEFAULT_POLICIES.items()}
    schemas = SCHEMAS | {"xps": Program}
    return policies | {f"schemas/{name}.schema.json": json_schema(kind) for name, kind in schemas.items()}


if __name__ == "__main__":
    for name, content in published_files().items():
        write_atomic(Path(sys.argv[1]) / name, content)
