"""The field types that the schemas share. A record field's type also decides the column that it is read into."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta

from rewardguard_core.workspace import MAX_NAME_LENGTH, NAME_PATTERN

# `$` also matches before a final newline; the length rules that out.
Digest = Annotated[str, Meta(pattern="^[0-9a-f]{64}$", min_length=64, max_length=64)]
Text = Annotated[str, Meta(min_length=1)]
Label = Annotated[str, Meta(min_length=1, description="A name that many records share.")]
ShortText = Annotated[str, Meta(min_length=1, max_length=256)]
Name = Annotated[str, Meta(pattern=NAME_PATTERN, max_length=MAX_NAME_LENGTH)]
Time = Annotated[datetime, Meta(tz=True)]

Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
AtLeastOne = Annotated[int, Meta(ge=1, le=2**63 - 1)]
AtLeastTwo = Annotated[int, Meta(ge=2, le=2**63 - 1)]
Seed = Annotated[int, Meta(ge=0, le=2**32 - 1)]
Share = Annotated[float, Meta(ge=0, le=1)]
Positive = Annotated[float, Meta(gt=0)]
NonNegative = Annotated[float, Meta(ge=0)]

Vector = list[float]  # read as a table, in which NaN pads the shorter rows

NotEmpty = Meta(min_length=1)


def require(condition: object, otherwise: str) -> None:
    """For `__post_init__`: msgspec reports the error as the document's, with its place."""
    if not condition:
        raise ValueError(otherwise)
