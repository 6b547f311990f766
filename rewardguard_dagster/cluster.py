"""`python -m rewardguard_dagster.cluster` runs Postgres, Redis, Celery workers and Dagster on loopback."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import click
import yaml

from rewardguard_core.demo.dagster_process import DEFINITIONS, dagster_command, heed_signals
from rewardguard_core.files import write_atomic
from rewardguard_core.workspace import Workspace

_POSTGRES, _REDIS = "REWARDGUARD_POSTGRES_URL", "REWARDGUARD_REDIS_URL"
_START_SECONDS = 60


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as unused:
        return int(unused.getsockname()[1])


def _program(name: str) -> str:
    """Debian keeps the Postgres server's programs off the PATH."""
    if found := shutil.which(name) or max(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), default=None):
        return str(found)
    raise click.ClickException(f"{name} is not installed; install postgresql and redis-server")


def _settings(workers: int) -> dict[str, Any]:
    launcher = {"module": "dagster_celery.launcher", "class": "CeleryRunLauncher"}
    return {
        "telemetry": {"enabled": False},
        "nux": {"enabled": False},
        "storage": {"postgres": {"postgres_url": {"env": _POSTGRES}}},
        "run_launcher": launcher | {"config": {"broker": {"env": _REDIS}, "backend": {"env": _REDIS}}},
        "concurrency": {"runs": {"max_concurrent_runs": workers}},
        "run_monitoring": {"enabled": True, "start_timeout_seconds": 300, "poll_interval_seconds": 30},
    }


class _Cluster(ExitStack):
    """Every process is stopped on the way out, the last one first."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self.folder = workspace.root / ".cluster"
        self.folder.mkdir(0o700, exist_ok=True)
        self.variables = os.environ | {"DAGSTER_HOME": str(self.folder), "REWARDGUARD_HOME": str(workspace.root)}
        if not (secret := self.folder / "password").exists():
            write_atomic(secret, secrets.token_hex(16).encode(), 0o600)
        self.password = secret.read_text()

    def start(self, name: str, command: list[str], **options: Any) -> subprocess.Popen[bytes]:
        log = self.enter_context((self.folder / f"{name}.log").open("ab"))
        options.setdefault("env", self.variables)
        options.setdefault("cwd", self.folder)
        process = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True, **options)
        self.callback(_stop, process)
        (self.folder / f"{name}.pid").write_text(str(process.pid))
        return process

    def wait(self, name: str, process: subprocess.Popen[bytes], is_up: Callable[[], object]) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not is_up():
            if process.poll() is not None or time.monotonic() > deadline:
                raise click.ClickException(f"{name} did not start; see {self.folder / name}.log")
            time.sleep(0.2)

    def postgres(self) -> str:
        data, port, plain = self.folder / "postgres", str(_free_port()), {"PATH": os.environ["PATH"]}
        options: dict[str, Any] = {"env": plain, "cwd": "/"}
        if os.geteuid() == 0:  # Postgres refuses root, and its own user cannot see into the workspace
            data, options["user"] = Path(self.enter_context(tempfile.TemporaryDirectory())), "nobody"
            shutil.chown(data, "nobody")
        if not (data / "PG_VERSION").exists():
            with tempfile.NamedTemporaryFile("w") as secret:
                print(self.password, file=secret, flush=True)
                shutil.chown(secret.name, options.get("user", os.geteuid()))
                creating = [
                    "-D",
                    str(data),
                    "-U",
                    "dagster",
                    "-A",
                    "scram-sha-256",
                    "-E",
                    "UTF8",
                    "--pwfile",
                    secret.name,
                ]
                subprocess.run([_program("initdb"), *creating], check=True, stdout=subprocess.DEVNULL, **options)
        server = self.start(
            "postgres", [_program("postgres"), "-D", str(data), "-h", "127.0.0.1", "-p", port, "-k", ""], **options
        )
        asking = [_program("pg_isready"), "-q", "-h", "127.0.0.1", "-p", port]
        self.wait("postgres", server, lambda: not subprocess.run(asking, env=plain).returncode)
        return f"postgresql+psycopg2://dagster:{self.password}@127.0.0.1:{port}/postgres"

    def redis(self) -> str:
        settings = f'bind 127.0.0.1\nport {(port := _free_port())}\nrequirepass {self.password}\nsave ""\n'
        write_atomic(path := self.folder / "redis.conf", settings.encode(), 0o600)
        server = self.start("redis", [_program("redis-server"), str(path)], env={})
        self.wait("redis", server, lambda: _listens(port))
        return f"redis://:{self.password}@127.0.0.1:{port}/0"


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return not probe.connect_ex(("127.0.0.1", port))


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.send_signal(signal.SIGINT)
    with suppress(subprocess.TimeoutExpired):
        process.wait(20)
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


@click.command()
@click.argument("folder", metavar="[DIR]", required=False)
@click.option("--workers", type=click.IntRange(1, 64), default=2, show_default=True)
@click.option("--port", type=click.IntRange(1, 65535), default=3000, show_default=True)
def main(folder: str | None, workers: int, port: int) -> None:
    if not (workspace := Workspace.at(folder)).inventory.exists():
        raise click.UsageError(f"{workspace.root} is not a workspace: run `rewardguard demo` or `rewardguard init`.")
    heed_signals()
    with suppress(KeyboardInterrupt), _Cluster(workspace) as cluster:
        cluster.variables |= {_POSTGRES: cluster.postgres(), _REDIS: cluster.redis()}
        write_atomic(cluster.folder / "dagster.yaml", yaml.safe_dump(_settings(workers)).encode())
        dagster = cluster.start(
            "dagster", dagster_command("dev", "-m", DEFINITIONS, "-h", "127.0.0.1", "-p", str(port))
        )
        cluster.wait("dagster", dagster, lambda: _listens(port))
        for name in (f"worker-{number}" for number in range(1, workers + 1)):
            working = ["-A", "rewardguard_dagster.worker", "worker", "--concurrency", "1", "--hostname", f"{name}@%h"]
            cluster.start(name, [sys.executable, "-m", "celery", *working])
        click.echo(
            f"{workers} workers are gating {workspace.root}; see http://127.0.0.1:{port}. Ctrl-C stops them all."
        )
        dagster.wait()


if __name__ == "__main__":
    main()
