"""What the readers of text files share."""

import codecs
from pathlib import Path

from rewardguard_core.files import read_bounded
from rewardguard_core.logs.table import MAX_LOG_BYTES
from rewardguard_core.verdict import Refusal


def read_text(path: Path, is_complete: bool = False) -> str:
    """Decode `path` as UTF-8. Unless `is_complete`, its writer may be halfway through the last character."""
    raw = read_bounded(path, MAX_LOG_BYTES)
    try:
        text = codecs.getincrementaldecoder("utf-8")().decode(raw, final=is_complete).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        raise Refusal(
            f"is not UTF-8 text (byte {raw[error.start]:#04x}), and may be Windows-1252 or UTF-16; save it as UTF-8",
            path,
            raw.count(b"\n", 0, error.start) + 1,
        ) from None
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def half_written(path: Path) -> str:
    return f"The last line of {path.name} is half written, and was left out."
