# SPDX-License-Identifier: MIT
"""Runs shmctl, which is the only way in which the driver talks to shmd."""

from __future__ import annotations

import subprocess

# Well below the two minutes after which the kubelet gives up without our reason.
TIMEOUT = 40


class Failure(Exception):
    """shmd is down, or has refused."""


def run(*arguments: str) -> str:
    try:
        done = subprocess.run(
            ["shmctl", *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=TIMEOUT,
        )
    except subprocess.TimeoutExpired:
        raise Failure(f"shmd has not answered for {TIMEOUT} seconds") from None
    if done.returncode != 0:
        reason = " ".join(done.stderr.split()).removeprefix("shmctl: ")
        raise Failure(reason or f"shmctl ended with status {done.returncode}")
    return done.stdout
