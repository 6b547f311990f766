"""The append-only ledger of evidence and decisions.

Each line is a signed entry that cites the line before it and one stored document, both by digest. Whoever
appends checks the chain first, so the last signature vouches for all of it.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec

from rewardguard_core import strict_json
from rewardguard_core.files import create_private_directory, locked, read_bounded, sync
from rewardguard_core.records.schemas.gate import LedgerEntry
from rewardguard_core.trust.bundles import sha256, sign_digest, signs
from rewardguard_core.trust.keys import Keyring
from rewardguard_core.trust.roles import DOMAIN_OF
from rewardguard_core.verdict import Refusal
from rewardguard_core.workspace import Workspace

LEDGER = "ledger.jsonl"
_MAX_LEDGER_BYTES = 4 << 30
_WRITERS = {"evidence": "auditor", "decision": "promoter"}


class _Line(strict_json.Exact):
    entry: msgspec.Raw
    signature: bytes


@lru_cache(1 << 17)  # one gate opens the ledger many times
def _parsed(raw: bytes) -> tuple[_Line, LedgerEntry, str]:
    line = msgspec.json.decode(raw, type=_Line)
    return line, msgspec.json.decode(line.entry, type=LedgerEntry), sha256(raw)


class Ledger:
    def __init__(self, workspace: Workspace, keyring: Keyring, every_signature: bool = False) -> None:
        self._folder, self._keyring, self._every_signature = workspace.evidence, keyring, every_signature
        self.path = self._folder / LEDGER
        self.entries: list[LedgerEntry] = []
        self.head: str | None = None
        self._lines: list[bytes] = []
        self._catch_up()

    @property
    def newest_revision(self) -> int:
        """Of the inventories that anything was judged under."""
        return max((entry.inventory_revision or 0 for entry in self.entries), default=0)

    def document_path(self, digest: str) -> Path:
        return self._folder / "documents" / f"{digest}.json"

    def create_documents_directory(self) -> Path:
        """Evidence quotes held-out prompts, so other users and git must not see it."""
        directory = self._folder / "documents"
        create_private_directory(directory, ignore_file=self._folder / ".gitignore", pattern="/documents/")
        return directory

    def latest(self, candidate: str, control: str | None) -> LedgerEntry | None:
        """The candidate's newest evidence from a control or, for None, its newest decision."""
        wanted = (candidate, control)
        return next((entry for entry in reversed(self.entries) if (entry.candidate, entry.control) == wanted), None)

    def require_heads(self, heads: Iterable[str]) -> None:
        """Raise unless each of these, which were once its head, is still a part of it."""
        if lost := set(heads).difference([self.head], (entry.previous_sha256 for entry in self.entries)):
            raise Refusal(
                f"does not hold the head {min(lost)[:12]}…: either that digest is mistyped, or its end was cut and it "
                "must be restored from a copy",
                self.path,
            )

    def append(self, **fields: Any) -> None:
        with locked(self._folder, "ledger"):
            self._catch_up()
            entry = msgspec.json.encode(LedgerEntry(previous_sha256=self.head, **fields))
            signature = sign_digest(self._keyring.private(fields["role"]), sha256(entry))
            with self.path.open("ab") as stream:
                stream.truncate(sum(len(line) + 1 for line in self._lines))  # half a line was never acknowledged
                stream.write(msgspec.json.encode(_Line(msgspec.Raw(entry), signature)) + b"\n")
                stream.flush()
                os.fsync(stream.fileno())
            sync(self._folder)
            self._catch_up()

    def _catch_up(self) -> None:
        lines = read_bounded(self.path, _MAX_LEDGER_BYTES).split(b"\n")[:-1] if self.path.exists() else []
        if lines[: len(self._lines)] != self._lines:
            raise Refusal("was rewritten while it was in use", self.path)
        for number, raw in enumerate(lines[len(self._lines) :], len(self._lines) + 1):
            try:
                line, entry, digest = _parsed(raw)
            except strict_json.DECODE_ERRORS as error:
                raise Refusal(strict_json.describe(error, raw)[0], self.path, number) from None
            if entry.previous_sha256 != self.head:
                raise Refusal(
                    "does not follow from the line before: an entry was changed or removed", self.path, number
                )
            if (number == len(lines) or self._every_signature) and not self._is_signed(entry, line):
                raise Refusal("the entry's signature is wrong", self.path, number)
            self.entries.append(entry)
            self._lines.append(raw)
            self.head = digest

    def _is_signed(self, entry: LedgerEntry, line: _Line) -> bool:
        """Even by a revoked key: an entry only points to a document, which is verified for itself."""
        digest = sha256(bytes(line.entry))
        with suppress(Refusal):
            self._keyring.signer(entry.role, lambda key: signs(key, line.signature, digest), self.path, True)
            return DOMAIN_OF.get(entry.role) == _WRITERS[entry.kind]
        return False
