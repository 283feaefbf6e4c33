# SPDX-License-Identifier: MIT
"""One daemon for all tests, with a keeper of its own, and checkpoints with the same headers."""

import contextlib
import gc
import os
import subprocess
import tempfile
from pathlib import Path

import checkpoints
import pytest
from support import shmctl, wait_until

import shmclient


class Daemon:
    def __init__(self, folder):
        self._socket, self._config = folder / "keeper.sock", folder / "shmd.conf"
        self._config.touch()
        self._keeper = self._start("--keeper", f"--socket={self._socket}")
        wait_until(self._socket.exists)
        self.start_front_end()

    def _start(self, *arguments):
        return subprocess.Popen(["shmd", f"--config={self._config}", *arguments])

    def start_front_end(self):
        def is_up():
            assert self._front.poll() is None, "shmd has ended"
            with contextlib.suppress(FileNotFoundError), shmclient.connect():
                return True

        address = os.environ["SHMD_SOCKET"]
        self._front = self._start(f"--attach={self._socket}", f"--socket={address}")
        wait_until(is_up)

    def kill_front_end(self):
        self._front.kill()
        self._front.wait()

    def stop(self):
        for process in (self._front, self._keeper):
            process.terminate()
            process.wait()


@pytest.fixture(scope="session")
def daemon():
    """Nothing may reach the machine's own daemon or driver."""
    with tempfile.TemporaryDirectory() as name, pytest.MonkeyPatch.context() as patch:
        patch.setenv("SHMD_SOCKET", f"{name}/shmd.sock")
        patch.setenv("ASCEND_SIM_DIR", f"{name}/simulator")
        patch.setenv("CUDA_SIM_DIR", f"{name}/cuda-simulator")
        patch.setenv("VLLM_CACHE_ROOT", f"{name}/cache")
        patch.setenv("TMPDIR", name)
        patch.setattr(tempfile, "tempdir", name)
        for variable in ("NOTIFY_SOCKET", "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"):
            patch.delenv(variable, raising=False)
        running = Daemon(Path(name))
        yield running
        running.stop()


@pytest.fixture(autouse=True)
def c(daemon, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with shmclient.connect() as connection:
        yield connection
        gc.collect()
        for row in shmctl("sets"):
            with contextlib.suppress(FileNotFoundError):
                connection.unlink_set(row["name"], heap=row["heap"])


@pytest.fixture
def base(tmp_path):
    return checkpoints.save(tmp_path / "Llama-3.1-8B", seed=1)


@pytest.fixture
def tuned(tmp_path):
    return checkpoints.save(tmp_path / "tuned", seed=2)
