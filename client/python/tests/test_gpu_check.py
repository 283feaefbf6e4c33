# SPDX-License-Identifier: MIT
"""tests/gpu, as far as it runs without a card."""

import os
import pickle
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import MIB, TOP, n_buffers, output_of

pytestmark = pytest.mark.skipif(sys.version_info < (3, 11), reason="a newer Python does these")


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    if not shutil.which("cuda-simctl"):
        pytest.skip("the cuda simulator is not built")
    tree, folder = Path(shutil.which("shmd")).parents[1], tmp_path_factory.mktemp("bundle")
    command = TOP / "tests/gpu/bundle.sh", tree, folder / "made", sys.executable
    output_of(*command, env={**os.environ, "CFLAGS": "-O0"})
    return (folder / "made").rename(folder / "moved here")


def check(bundle, *steps, **variables):
    """With nothing of the build in reach but the simulated driver."""
    simulator = Path(shutil.which("cuda-simctl")).parent / "cuda-lib"
    environment = {"CUDA_SIM_DIR": os.environ["CUDA_SIM_DIR"], "LD_LIBRARY_PATH": simulator}
    command = [sys.executable, bundle / "check.py", *steps]
    done = subprocess.run(command, env=environment | variables, capture_output=True, text=True)
    print(done.stdout, done.stderr)
    return done


def test_the_bundle_is_small_and_has_its_libraries(bundle):
    assert sum(path.stat().st_size for path in bundle.rglob("*")) < 32 * MIB
    search = {"LD_LIBRARY_PATH": bundle / "lib/programs"}
    found = output_of(shutil.which("ldd"), *bundle.glob("bin/*"), env=search)
    outside = re.findall(rf"(\S+)\.so\S* => (?!{re.escape(str(bundle))})", found)
    assert "libc" in outside
    assert set(outside) <= {"libc", "libdl", "libm", "libpthread", "librt"}


def test_only_what_has_run_is_passed(bundle):
    done = check(bundle, "conformance", "guard", "share")
    assert done.returncode == 77
    assert "card: cuda:2, Simulated NVIDIA GPU, 8192 MiB" in done.stdout
    assert re.search(r"passed: conformance .*\n +Checks: \d\d", done.stdout)
    assert re.search(r"skipped: guard .*\n +this libcuda.so.1 runs no kernels", done.stdout)
    assert re.search(r"skipped: share .*\n.* has no (PyTorch|CUDA here)", done.stdout)
    assert done.stdout.endswith("1 passed, 0 failed, 2 skipped\n")


def test_a_driver_that_fails_is_a_failure(bundle):
    done = check(bundle, "restart", CUDA_VISIBLE_DEVICES="")
    assert (done.returncode, "passed" in done.stdout) == (1, False)
    assert "no NVIDIA card" in done.stderr

    done = check(bundle, "conformance", CUDA_SIM_FAIL="cuMemImportFromShareableHandle")
    assert done.returncode == 1
    assert "FAILED: conformance" in done.stdout


def test_the_steps_for_kernels_with_a_stand_in(bundle, folder):
    copy = shutil.copytree(bundle, folder / "bundle")
    shutil.copy(TOP / "tests/gpu/stand_in_driver.py", copy / "driver.py")
    done = check(copy, "restart", "guard", "read_only", "graph")
    assert done.returncode == 0
    assert done.stdout.endswith("4 passed, 0 failed, 0 skipped\n")


def test_the_steps_for_pytorch_on_the_cpu(daemon, monkeypatch, capsys):
    pytest.importorskip("torch")
    monkeypatch.syspath_prepend(TOP / "tests/gpu")
    import torch_steps

    host = torch_steps.Place("@host", "cpu")
    torch_steps.share(None, host)
    torch_steps.attach(None, host, n_tensors=3, size=MIB, n_rounds=1)
    assert capsys.readouterr().out.count(" ms (") == 3


def test_the_steps_for_transformers_on_the_cpu(daemon, monkeypatch, capsys):
    pytest.importorskip("transformers")
    monkeypatch.syspath_prepend(TOP / "tests/gpu")
    import model_steps
    import torch_steps

    host = torch_steps.Place("@host", "cpu")
    monkeypatch.setattr(model_steps, "in_new_process", lambda function, *given: function(*given))
    model_steps.pretrained(None, host, width=64)
    model_steps.update(None, host, width=64)
    assert capsys.readouterr().out.count(" ms") == 3


def test_a_received_tensor_outlives_the_work_on_it(c, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.syspath_prepend(TOP / "tests/gpu")
    import torch_steps

    class Place:
        def finish(self):
            self.n_buffers = n_buffers(c, "@host")

    monkeypatch.setattr("shmclient._transfer._connections", {c._handle.notes: c})
    place, pickled = Place(), pickle.dumps(c.alloc(4, heap="@host"))
    torch_steps.double(place, pickled)
    assert place.n_buffers == 1


def test_the_kernels_assemble(folder):
    if not shutil.which("ptxas"):
        pytest.skip("ptxas, from the CUDA toolkit, is not on PATH")
    output_of("ptxas", "-arch=sm_80", TOP / "tests/gpu/kernels.ptx", "-o", folder / "kernels")
