# SPDX-License-Identifier: MIT
"""tests/tools/python-stage.sh puts the package, the programs and the libraries within reach."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from support import running_daemon

import shmclient


@pytest.fixture(autouse=True)
def folder(monkeypatch):
    """Short enough for a socket. Nothing may reach the machine's own daemon or driver."""
    with tempfile.TemporaryDirectory() as name:
        monkeypatch.setenv("SHMD_SOCKET", f"{name}/shmd.sock")
        monkeypatch.setenv("ASCEND_SIM_DIR", f"{name}/simulator")
        monkeypatch.setenv("HF_HUB_OFFLINE", "1")
        for variable in ("SHMC_GUARD", "NOTIFY_SOCKET", "ASCEND_RT_VISIBLE_DEVICES"):
            monkeypatch.delenv(variable, raising=False)
        yield Path(name)


@pytest.fixture
def daemon(folder):
    with running_daemon(folder) as process:
        yield process


@pytest.fixture
def c(daemon):
    with shmclient.connect() as connection:
        yield connection


@pytest.fixture
def ascend(daemon):
    """A simulated card, which the runtime of a process that sees all of them calls 2."""
    if not shutil.which("ascend-simctl"):
        pytest.skip("the Ascend simulator is not built")
    yield "@ascend:6"
    subprocess.run(["ascend-simctl", "violations"], check=True)
