# SPDX-License-Identifier: MIT
"""Channels in asyncio."""

import asyncio
import contextlib
import os
import random

import pytest
from support import PATIENCE

import shmclient


@pytest.fixture
def ends(c):
    return c.open_channel("camera", send=True, slot_size=1, n_slots=1), c.open_channel("camera")


def run(*coroutines):
    async def together():
        return await asyncio.wait_for(asyncio.gather(*coroutines), PATIENCE)

    return asyncio.run(together())


async def send_all(out):
    with out:
        for i in range(0, 200, 2):
            await out.send_async(bytes([i]))
            with await out.acquire_async() as frame:
                frame.write(0, bytes([i + 1]))


@pytest.mark.parametrize("n_tasks", [1, 3])
def test_tasks_loop_over_one_slot(ends, n_tasks):
    async def loop():
        seen = []
        async for frame in ends[1]:
            await asyncio.sleep(0)
            seen.append(frame.read()[0])
        return seen

    _, *seen = run(send_all(ends[0]), *(loop() for _ in range(n_tasks)))
    assert sorted(i for part in seen for i in part) == list(range(200))


def test_cancelling_at_any_point_loses_no_frame(ends):
    seen, chance = [], random.Random(1)

    async def loop():
        async for frame in ends[1]:
            seen.append(frame.read()[0])
            frame.release()

    async def keep_cancelling():
        for n_cancelled in range(10**6):
            task = asyncio.ensure_future(loop())
            for _ in range(chance.randrange(8)):
                await asyncio.sleep(0)
            task.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await task
                return n_cancelled
        return None

    assert run(send_all(ends[0]), keep_cancelling())[1] > 50
    assert seen == list(range(200))


def test_a_wait_that_ends_leaves_nothing_behind(ends):
    out, receiver = ends

    async def main():
        out.fileno(), receiver.fileno()
        descriptors = os.listdir("/proc/self/fd")
        with pytest.raises(BlockingIOError):
            await receiver.receive_async(0.01)
        out.send(b"a")
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(out.send_async(b"b"), 0.01)
        assert os.listdir("/proc/self/fd") == descriptors
        assert bytes(await receiver.receive_async(0)) == b"a"
        assert await out.send_async(b"c", 0) == 2

    run(main())


def test_a_close_ends_the_waits_of_tasks(ends):
    async def wait():
        with pytest.raises(shmclient.ClosedError):
            await ends[1].receive_async()

    async def close():
        for _ in range(5):
            await asyncio.sleep(0)
        ends[1].close()

    run(wait(), wait(), close())


def test_a_busy_channel_lets_other_tasks_run(ends):
    turns = []

    async def stream():
        for _ in range(10):
            ends[0].send(b"x")
            await ends[1].receive_async()
            turns.append("stream")

    async def other():
        await asyncio.sleep(0)
        turns.append("other")

    run(stream(), other())
    assert turns.index("other") < 2


def test_async_with_closes(ends):
    async def main():
        async with ends[0] as out:
            await out.send_async(b"a")
        return [frame.read() async for frame in ends[1]]

    assert run(main()) == [[b"a"]]
