"""Makes a worker's kernel appear to lack sandbox features, and runs Python source in a worker."""

import json
import os

import pytest

from rewardguard_core.runners.messages import Potentials, PotentialsJob
from rewardguard_core.runners.sandbox import kernel
from rewardguard_core.verdict import Refusal
from tests.support import needs_sandbox


def _get_landlock_abi_version():
    try:
        return kernel.get_landlock_abi_version()
    except OSError:
        return 0


def needs_landlock(abi_version=1):
    is_supported = _get_landlock_abi_version() >= abi_version
    return pytest.mark.skipif(not is_supported, reason=f"this kernel lacks Landlock ABI {abi_version}")


BACKENDS = [pytest.param("namespaces", marks=needs_sandbox), pytest.param("landlock", marks=needs_landlock())]


def list_landlock_versions(*abi_versions):
    return [pytest.param(f"landlock-{version}", marks=needs_landlock(version)) for version in abi_versions]


def select_backend(backend, tmp_path, monkeypatch):
    """`backend` is "namespaces", "landlock", "landlock-ABI_VERSION", or None for a kernel that supports neither."""
    if backend == "namespaces":
        return
    lines = [
        "import os",
        "from rewardguard_core.runners.sandbox import kernel",
        "os.CLONE_NEWUSER = 1  # unshare() fails with EINVAL",
    ]
    if backend is None:
        lines.append("kernel._LANDLOCK_CREATE_RULESET = 1023  # unassigned, so the call fails with ENOSYS")
    elif backend != "landlock":
        lines.append(f"kernel.get_landlock_abi_version = lambda: {backend.removeprefix('landlock-')}")
    site_directory = tmp_path / "site"
    site_directory.mkdir(exist_ok=True)
    (site_directory / "sitecustomize.py").write_text("\n".join(lines))
    monkeypatch.setenv("PYTHONPATH", str(site_directory), prepend=os.pathsep)


def run_source(child, source):
    """Execute `source` in the worker, and return the JSON value of its variable `result`."""
    source += "\nimport json\nraise ValueError('<<' + json.dumps(result) + '>>')"
    with pytest.raises(Refusal, match=r"ValueError: <<.*>>") as raised:
        list(child.run("potential_process", PotentialsJob(source.encode(), bytes(8), 1), Potentials))
    return json.loads(str(raised.value).partition("<<")[2].rpartition(">>")[0])
