# SPDX-License-Identifier: MIT
"""What the pods of scenes.sh run. Each prints what it has seen, for the test to judge."""

import errno
import itertools
import json
import random
import struct
import subprocess
import sys
import time
import zlib

MIB = 1 << 20
TENSOR_SIZE = 4 * MIB
N_FRAMES = 200


def contents(seed, size):
    return random.Random(seed).randbytes(4096) * (size // 4096)


def connect():
    import shmclient

    return shmclient.connect(timeout=600)


def write_model(path, mib):
    keys = range(int(mib) * MIB // TENSOR_SIZE)
    tensor = {"dtype": "U8", "shape": [TENSOR_SIZE]}
    offsets = {str(key): [key * TENSOR_SIZE, (key + 1) * TENSOR_SIZE] for key in keys}
    header = json.dumps({key: {**tensor, "data_offsets": at} for key, at in offsets.items()})
    with open(path, "wb") as file:
        file.write(struct.pack("<Q", len(header)) + header.encode())
        for key in keys:
            file.write(contents(key, TENSOR_SIZE))


def load(mib):
    write_model("/tmp/model.safetensors", mib)
    subprocess.run(["shmctl", "load", "model", "/tmp/model.safetensors"], check=True)


def check(weights, key):
    assert zlib.crc32(memoryview(weights[key])) == zlib.crc32(contents(int(key), TENSOR_SIZE)), key


def attach(c, name, **options):
    weights = c.open_set(name, **options)
    for key in weights:
        check(weights, key)
    size = sum(entry.size for entry in weights.values())
    print(f"attached to {size // MIB} MiB of version {weights.version}")
    return weights


def read():
    """Reads for ever, and has the daemon answer in each round."""
    c = connect()
    weights = attach(c, "model")
    for n, key in enumerate(itertools.cycle(weights)):
        check(weights, key)
        with c.open_set("model") as again:
            assert again.version == weights.version
        print("round", n)
        time.sleep(0.5)


def read_preloaded():
    c = connect()
    attach(c, "llama", heap="llama", wait=600)
    try:
        c.alloc(MIB, heap="llama")
    except PermissionError:
        print("cannot write")


def pry():
    """Tries for what another namespace has, and then for all the memory that it can get."""
    c = connect()
    for name, options in ("model", {}), ("model", {"heap": "tenant:team-a@host"}):
        try:
            c.open_set(name, **options)
            print("OPENED", name, options)
        except OSError as error:
            print("refused:", errno.errorcode[error.errno])
    fill(c)


def fill(c=None):
    c = c or connect()
    held = []
    try:
        while True:
            held.append(c.alloc(16 * MIB))
    except OSError as error:
        print(f"{errno.errorcode[error.errno]} after {16 * len(held)} MiB: {error}")


def send():
    with connect().open_channel("camera", send=True, slot_size=MIB, n_slots=4) as out:
        for n in range(N_FRAMES):
            out.send(contents(n, MIB))


def receive():
    frames = connect().open_channel("camera", wait=600)
    right = [bytes(memoryview(frame)) == contents(n, MIB) for n, frame in enumerate(frames)]
    print(f"{sum(right)} of {len(right)} frames are right")


def idle():
    connect()
    print("connected")
    time.sleep(3600)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
