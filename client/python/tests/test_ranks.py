# SPDX-License-Identifier: MIT
"""Groups that commit together, versions by number, and watching for newer ones."""

import asyncio
import errno
import select
from concurrent.futures import ThreadPoolExecutor

from support import fails_with


def test_ranks_publish_together(c):
    def publish(rank):
        return c.publish(f"net/{rank}", {"w": bytes([rank])}, group="step", group_size=3)

    with ThreadPoolExecutor(3) as pool:
        (version,) = set(pool.map(publish, range(3)))
    for rank in range(3):
        assert c.open_set(f"net/{rank}", version=version)["w"].read() == bytes([rank])


def test_a_cancelled_draft_can_be_committed_again(c):
    draft = c.open_set("a", replace=True, group="step", group_size=2)
    draft.add_all({"w": b"a"})
    with fails_with(errno.ETIMEDOUT):
        c.publish("b", {"w": b"b"}, group="step", group_size=2, wait=0.01)
    with fails_with(errno.ECANCELED):
        draft.commit()
    with fails_with(errno.ENOENT):
        c.open_set("a")

    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(c.publish, "b", {"w": b"b"}, group="step", group_size=2)
        draft.commit()
    assert c.open_set("a").version == other.result()


def test_resuming_to_a_version_that_is_held(c):
    first = c.publish("net", {"w": b"1"})
    weights = c.open_set("net")
    view = memoryview(weights["w"])
    with c.open_set("net", version=c.publish("net", {"w": b"2"}), no_map=True) as held:
        c.publish("net", {"w": b"3"})
        weights.resume(version=held.version)
    assert view == b"2"
    with fails_with(errno.ENOENT):
        weights.resume(version=first)


def test_select_and_asyncio_see_a_newer_version(c):
    c.publish("net", {"w": b"1"})
    weights = c.open_set("net")

    async def follow():
        loop, newer = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(weights, newer.set)
        loop.call_soon(c.publish, "net", {"w": b"2"})
        await asyncio.wait_for(newer.wait(), 60)
        loop.remove_reader(weights)

    assert select.select([weights], [], [], 0)[0] == []
    asyncio.run(follow())
    assert select.select([weights], [], [], 0)[0] == [weights]
    weights.resume()
    assert select.select([weights], [], [], 0)[0] == []
    weights.close()
    with fails_with(errno.EBADF):
        weights.fileno()
