"""The JSON Schema of a record or document."""

import msgspec

from rewardguard_core import strict_json


def json_schema(kind: type[msgspec.Struct]) -> bytes:
    return strict_json.encode({"$schema": "https://json-schema.org/draft/2020-12/schema", **msgspec.json.schema(kind)})
