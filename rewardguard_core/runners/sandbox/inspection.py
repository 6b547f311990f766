"""Finds what the calling process can reach. It opens files and sockets, and never connects."""

import socket
from contextlib import suppress
from pathlib import Path


def routes() -> list[str]:
    version_4 = [line.split()[0] for line in Path("/proc/net/route").read_text().splitlines()[1:]]
    version_6: list[str] = []
    with suppress(FileNotFoundError):
        version_6 = [line.split()[-1] for line in Path("/proc/net/ipv6_route").read_text().splitlines()]
    return sorted({*version_4, *version_6} - {"lo"})


def find_usable_socket_types() -> list[str]:
    usable = []
    for family in (socket.AF_INET, socket.AF_INET6):
        for socket_type in (socket.SOCK_STREAM, socket.SOCK_DGRAM):
            with suppress(OSError), socket.socket(family, socket_type):
                usable.append(f"{family.name} {socket_type.name}")
    return usable


def find_readable_secrets(secrets: list[str]) -> list[str]:
    files = (file for secret in map(Path, secrets) for file in (secret, *secret.rglob("*.key")))
    return [str(file) for file in files if file.is_file() and _can_open(file)]


def _can_open(file: Path) -> bool:
    """`os.access` ignores Landlock."""
    with suppress(OSError), file.open("rb"):
        return True
    return False
