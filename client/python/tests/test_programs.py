# SPDX-License-Identifier: MIT
"""Installing the package, the example and the benchmark."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
import zipfile

import pytest
from support import PACKAGE, TOP, output_of

PIP = (sys.executable, "-m", "pip", "--isolated", "--disable-pip-version-check", "--no-cache-dir")
OFFLINE = ("--no-index", "--no-build-isolation")
USE = """
import shmclient
with shmclient.connect() as c:
    c.publish("s", {"a": b"works"})
    print(bytes(c.open_set("s")["a"]).decode(), shmclient.__file__)
"""


def needs(*modules):
    missing = [name for name in modules if not importlib.util.find_spec(name)]
    return pytest.mark.skipif(bool(missing), reason=f"not installed: {', '.join(missing)}")


@pytest.fixture
def sources(folder, monkeypatch):
    """The package and the header, which is all that building may need."""
    monkeypatch.setenv("CFLAGS", "-O0")
    copy = folder / "shmd/client/python"
    leftovers = shutil.ignore_patterns("build", "*.egg-info", "*.so", ".*_cache")
    shutil.copytree(PACKAGE, copy, symlinks=True, ignore=leftovers)
    shutil.copy(TOP / "client/shmclient.h", copy.parent)
    return copy


def install_and_use(requirement, folder):
    target = folder / "installed"
    output_of(*PIP, "install", *OFFLINE, f"--target={target}", requirement)
    shutil.rmtree(folder / "shmd")
    # Without site-packages, so that no other package can be needed.
    options = {"cwd": "/", "env": {**os.environ, "PYTHONPATH": str(target)}}
    assert output_of(sys.executable, "-S", "-c", USE, **options).startswith(f"works {target}/")


def test_pip_installs_a_wheel_built_from_the_source_archive(daemon, sources, folder):
    build = f"import setuptools.build_meta as m; m.build_sdist({str(folder)!r})"
    output_of(sys.executable, "-c", build, cwd=sources)
    (archive,) = folder.glob("*.tar.gz")
    output_of(*PIP, "wheel", *OFFLINE, f"--wheel-dir={folder}", archive)
    (wheel,) = folder.glob("*.whl")
    with zipfile.ZipFile(wheel) as contents:
        assert {"shmclient/py.typed", "shmclient/_native.pyi"} <= set(contents.namelist())
    install_and_use(wheel, folder)


def test_pip_installs_from_a_git_url(daemon, sources, folder):
    git = ("git", "-C", folder / "shmd", "-c", "user.name=test", "-c", "user.email=test@invalid")
    for command in (["init", "-q"], ["add", "."], ["commit", "--no-gpg-sign", "-qm", "Test"]):
        output_of(*git, *command)
    install_and_use(f"git+file://{folder}/shmd#subdirectory=client/python", folder)


def test_a_library_that_does_not_load_is_explained(folder):
    (folder / "libshmclient.so.0").touch()
    environment = {**os.environ, "LD_LIBRARY_PATH": str(folder)}
    command = [sys.executable, "-c", USE]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 1
    assert "install shmd and run ldconfig" in result.stderr


@needs("torch", "transformers")
def test_the_example():
    output = output_of(sys.executable, PACKAGE / "examples/llama.py")
    print(output)
    assert output.count("the same logits") == 4 + 1 + 4
    assert "copies of the weights: 1.00" in output


@needs("torch", "safetensors")
def test_the_benchmark_runs(daemon):
    arguments = (f"--size={4 << 20}", "--tensors=10", "--rounds=1")
    output = output_of(sys.executable, TOP / "bench/model.py", *arguments)
    rows = json.loads(output)
    assert rows.keys() == {"attach", "load", "publish"}
    assert all(row["ours"] > 0 and row["theirs"] > 0 for row in rows.values())
