#!/usr/bin/env python3
# SPDX-License-Identifier: MIT
"""Checks shmd on an NVIDIA card, from the folder that bundle.sh makes.

It starts daemons of its own, and needs 8 GiB on CUDA's card 0, which CUDA_VISIBLE_DEVICES chooses.
Two steps make a kernel fault on purpose, which the driver logs as an Xid. The exit status is 0 if
all steps passed, 1 if one failed, and 77 if none failed but one was skipped.
"""

import argparse
import collections
import contextlib
import importlib
import os
import platform
import signal
import subprocess
import sys
import tempfile
import time

import rig

STEP_SECONDS = 480
SKIPPED = 77

STEPS = {
    "conformance": "rig",
    "restart": "kernel_steps",
    "guard": "kernel_steps",
    "read_only": "kernel_steps",
    "graph": "kernel_steps",
    "share": "torch_steps",
    "publish": "torch_steps",
    "attach": "torch_steps",
    "pretrained": "model_steps",
    "update": "model_steps",
}


def load_step(name):
    try:
        return getattr(importlib.import_module(STEPS[name]), name)
    except ImportError as error:
        if error.name == "torch":
            raise rig.Skip(f"{sys.executable} has no PyTorch") from None
        if error.name == "transformers":
            raise rig.Skip(f"{sys.executable} has no transformers") from None
        if not any(rig.FOLDER.glob(f"python/shmclient/_native.{sys.implementation.cache_tag}-*")):
            raise rig.Skip(f"the bundle is not for Python {platform.python_version()}") from None
        raise


def be_step(name):
    try:
        step = load_step(name)
        with rig.Daemon() as daemon:
            step(daemon)
    except rig.Skip as reason:
        print(reason)
        return SKIPPED
    return 0


def run_step(name):
    """In a process of its own, because a fault ends a CUDA context for good."""
    start = time.monotonic()
    command = [sys.executable, "-u", __file__, f"--be-step={name}"]
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)
        try:
            status = process.wait(STEP_SECONDS)
        except subprocess.TimeoutExpired:
            status = f"no end after {STEP_SECONDS} s"
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        verdict = {0: "passed", SKIPPED: "skipped"}.get(status, "FAILED")
        note = f"status: {status}" if verdict == "FAILED" else f"{time.monotonic() - start:.1f} s"
        log.seek(0)
        lines = [f"{verdict}: {name} ({note})", *log.read().splitlines()]
    print("\n    ".join(lines), flush=True)
    return verdict


def describe_machine():
    with rig.Daemon() as daemon:
        card = daemon.card()
    print(f"card: {card['name']}, {card['model']}, {card['total'] >> 20} MiB")
    print(f"driver: {card['driver']}; granularity {card['granularity'] >> 10} KiB")
    system = f"Linux {platform.release()} on {platform.machine()}"
    print(f"machine: {system}, Python {platform.python_version()}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steps", nargs="*", metavar="STEP", help=f"some of: {' '.join(STEPS)}")
    parser.add_argument("--be-step", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.be_step:
        return be_step(arguments.be_step)
    if unknown := set(arguments.steps) - set(STEPS):
        parser.error(f"there is no step {unknown.pop()}")
    if not (rig.FOLDER / "bin").is_dir():
        parser.error("run the copy in a folder from tests/gpu/bundle.sh")

    rig.prepare_environment()
    try:
        describe_machine()
    except rig.NoCard as error:
        sys.exit(f"check.py: {error}")
    counts = collections.Counter(run_step(name) for name in arguments.steps or STEPS)
    print(f"{counts['passed']} passed, {counts['FAILED']} failed, {counts['skipped']} skipped")
    return 1 if counts["FAILED"] else SKIPPED if counts["skipped"] else 0


if __name__ == "__main__":
    sys.exit(main())
