"""Compares a workspace with its earlier state."""

import hashlib


def take_snapshot(root):
    """Return each file's mode and digest, and each directory's mode, by relative path. Locks are left out."""
    snapshot = {}
    for path in root.rglob("*"):
        name = path.relative_to(root).as_posix()
        if path.suffix != ".lock" and name != "evidence/locks" and "__pycache__" not in path.parts:
            content_sha256 = hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else None
            snapshot[name] = (path.lstat().st_mode, content_sha256)
    return snapshot


def list_changes(before, after):
    return sorted(name for name in before.keys() | after.keys() if before.get(name) != after.get(name))
