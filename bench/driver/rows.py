# SPDX-License-Identifier: MIT
"""What is timed, and what each row is held against."""

from __future__ import annotations

from dataclasses import dataclass, replace

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
BATCH = 1000
VIDEO_FRAME = 3840 * 2160 * 3


@dataclass(frozen=True)
class Work:
    system: str  # the worker: shmd, bare, plasma, iceoryx, shmclient or multiprocessing
    name: str
    size: int = 4 * KIB
    count: int = 0


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    work: Work
    clients: int = 1
    items: int = 1  # each sample covers so many buffers, and figures are for one
    company: Work | None = None  # connected to the same daemon, and idle
    settings: str = ""  # that daemon's shmd.conf
    neighbour: Work | None = None  # takes one step, and the row is timed meanwhile
    rounds: int | None = None  # for slow rows: so many, each a single step
    only: str | None = None  # the one mode that it makes sense in


@dataclass(frozen=True)
class Comparison:
    """A row's figure over its baseline's. A rate is one over the mean time."""

    row: str
    baseline: str
    figure: str = "median"  # or "p99", "worst" or "rate"
    at_most: float | None = None
    at_least: float | None = None
    faster: bool = False  # the baseline's time over the row's
    mode: str | None = None  # in which it is judged, if the target says


@dataclass(frozen=True)
class Scale:
    """Titles name the full scale. The quick one only shows that everything runs."""

    rounds: int = 60
    turn: float = 0.01  # seconds
    million: int = 1_000_000
    idlers: int = 1000
    clients: int = 16
    freed: int = 4 * GIB
    large: int = 256 * MIB
    heap: int = GIB
    refusals: int = 500
    idle: float = 10  # seconds
    crowd: int = 500  # connections
    crowd_batches: int = 2000  # in each round, and 20 times as many single calls
    polled: int = 100  # round trips in a sample
    stream: int = 10_000  # frames in a sample
    video: int = VIDEO_FRAME


QUICK = Scale(1, 0.001, 2000, 10, 2, 32 * MIB, 16 * MIB, 256 * MIB, 5, 0.05, 5, 10, 1, 300, MIB)


def groups(scale: Scale) -> dict[str, list[Row]]:
    def shmd(name: str, size: int = 4 * KIB, count: int = 0) -> Work:
        return Work("shmd", name, size, count)

    def plasma(name: str, size: int = 4 * KIB, count: int = 0) -> Work:
        return Work("plasma", name, size, count)

    def batch(verb: str) -> Row:
        work = shmd(f"batch-{verb}", count=BATCH)
        return Row(f"batch-{verb}", f"`shmc_{verb}_many()`, per buffer", work, items=BATCH)

    def swap(name: str, live: int) -> Row:
        work = shmd("replace", 64, live)
        return Row(f"{name}-swap", f"replace one of a {name}", work, items=BATCH)

    def beside(name: str, title: str, system: str, work: str) -> Row:
        neighbour = Work(system, work, scale.freed)
        return Row(name, f"`cycle` while {title}", shmd("cycle"), neighbour=neighbour, rounds=3)

    def crowd(kind: str, connections: int, name: str, title: str) -> Row:
        steps = scale.crowd_batches * (1 if kind == "batches" else 20)
        neighbour = shmd(f"crowd-{kind}", steps, connections)
        return Row(name, f"`cycle` beside {title}", shmd("cycle"), neighbour=neighbour, rounds=3)

    def large(name: str, title: str, system: str = "shmd", work: str = "") -> Row:
        return Row(name, title, Work(system, work or name, scale.large), rounds=7)

    def frames(name: str, title: str, system: str, work: str) -> Row:
        trips = {"polled": scale.polled, "apart": 1}
        size, n = (4 * KIB, trips[work]) if work in trips else (64, scale.stream)
        return Row(name, title, Work(system, f"frame-{work}", size, n), items=n, only="unpinned")

    def video(name: str, title: str, system: str) -> Row:
        work = Work(system, "video", scale.video, 8)
        return Row(name, title, work, items=work.count, rounds=7, only="unpinned")

    def among_tenants(name: str, title: str, work: Work) -> Row:
        company = shmd("idle-tenants", count=scale.idlers)
        settings = "".join(f"[Tenant t{i}]\n" for i in range(scale.idlers))
        return Row(name, f"{title}, 1,000 idle tenants", work, company=company, settings=settings)

    alloc = Row("alloc", "warm allocation", shmd("alloc", count=1000))
    idlers = shmd("idle", count=scale.idlers)
    return {
        "calls": [
            Row("socket", "bare round trip", Work("bare", "round-trip")),
            Row("socket-epoll", "bare round trip, waiting in epoll", Work("bare", "epoll-trip")),
            alloc,
            Row("cycle", "allocate and release", shmd("cycle")),
            Row("import", "warm import", shmd("import", count=100)),
            Row("import-cycle", "import and release", shmd("import-cycle", count=100)),
            Row("socket-fd", "bare descriptor, map, touch, unmap", Work("bare", "borrow")),
            Row("first-import", "first import and touch", shmd("first-import", count=100)),
            Row("first-cycle", "first import, touch, release", shmd("first-cycle", count=100)),
            Row("plasma-cycle", "Plasma: create, seal, release, delete", plasma("cycle")),
            Row("iceoryx-loan", "iceoryx: loan and release", Work("iceoryx", "loan")),
            Row(
                "iceoryx-trip",
                "iceoryx: sleeping round trip",
                Work("iceoryx", "frame-trip", count=1),
            ),
        ],
        "frames": [
            frames("polled", "round trip, both polling", "shmd", "polled"),
            frames("iceoryx-polled", "iceoryx: both polling", "iceoryx", "polled"),
            frames("words", "bare shared words", "bare", "polled"),
            Row("trip", "round trip, default waiting", shmd("frame-trip", count=1)),
            frames("apart", "round trip, waiting, a core each", "shmd", "apart"),
            frames("iceoryx-apart", "iceoryx: sleeping, a core each", "iceoryx", "apart"),
            Row("trip-24m", "round trip of 24 MiB", shmd("frame-trip", 24 * MIB, 1)),
            frames("stream", "stream to one receiver", "shmd", "stream"),
            frames("iceoryx-stream", "iceoryx: stream to one", "iceoryx", "stream"),
            frames("fan", "stream to four receivers", "shmd", "fan"),
            frames("iceoryx-fan", "iceoryx: stream to four", "iceoryx", "fan"),
            video("py-video", "Python: 4K frames, each written", "shmclient"),
            video("mp-video", "`multiprocessing.Queue`", "multiprocessing"),
        ],
        "sharing": [
            Row("share-4k", "share 4 KiB", shmd("share")),
            Row("plasma-4k", "Plasma: share 4 KiB", plasma("share")),
            Row("share-1m", "share 1 MiB", shmd("share", MIB)),
            Row("plasma-1m", "Plasma: share 1 MiB", plasma("share", MIB)),
            Row("set", "open a set of 1,000 entries", shmd("open-set", count=BATCH)),
            Row("plasma-get", "Plasma: get 1,000 objects", plasma("get", count=BATCH)),
        ],
        "batches": [batch(verb) for verb in ("alloc", "export", "import", "release")],
        "load": [
            Row("clients", "16 clients allocate and release", shmd("cycle"), scale.clients),
            Row("plasma-clients", "Plasma: 16 clients", plasma("cycle"), scale.clients),
            Row("thousand", "allocation, a thousand live", shmd("alloc", 64, 1000)),
            Row("million", "allocation, a million live", shmd("alloc", 64, scale.million)),
            swap("thousand", BATCH),
            swap("million", scale.million),
            replace(alloc, name="idlers", title="allocation, 1,000 idle clients", company=idlers),
            among_tenants("tenants", "allocation", alloc.work),
            among_tenants("tenants-share", "share 4 KiB", shmd("share")),
            Row("miss", "open a set that is not there", shmd("miss-set")),
            among_tenants("tenants-miss", "a missing set", shmd("miss-set")),
        ],
        "python": [
            Row("py-cycle", "Python: allocate, write, release", Work("shmclient", "cycle")),
            Row(
                "mp-cycle",
                "`shared_memory`: create, write, unlink",
                Work("multiprocessing", "cycle"),
            ),
            Row("py-share", "Python: share 4 KiB", Work("shmclient", "share")),
            Row("mp-share", "`shared_memory`: share 4 KiB", Work("multiprocessing", "share")),
        ],
        "neighbours": [
            beside("beside-other", "an unrelated process frees 4 GiB", "bare", "free"),
            beside(
                "beside-other-huge",
                "a process frees pages from `MADV_COLLAPSE`",
                "bare",
                "free-huge",
            ),
            beside("beside-free", "a client frees 4 GiB", "shmd", "free"),
            beside(
                "beside-free-huge", "a client frees pages from `SHMC_POPULATE`", "shmd", "free-huge"
            ),
            beside("beside-clear", "a client has 4 GiB cleared", "shmd", "clear"),
            crowd("calls", 1, "beside-caller", "one busy connection"),
            crowd("calls", scale.crowd, "beside-callers", "500 busy connections"),
            crowd("batches", 1, "beside-batcher", "one busy with batches"),
            crowd("batches", scale.crowd, "beside-batchers", "500 busy with batches"),
        ],
        "large": [
            large("fill", "allocate and fill 256 MiB"),
            large("fill-populated", "fill 256 MiB with `SHMC_POPULATE`"),
            large("fill-advised", "the same with `MADV_HUGEPAGE`"),
            large("fill-collapsed", "the same with `MADV_COLLAPSE`"),
            large("private", "fill 256 MiB of private memory", "bare", "fill"),
            large("private-huge", "the same with `MADV_HUGEPAGE`", "bare", "fill-huge"),
            large("read", "import 256 MiB, read each page"),
            large("read-populated", "the same with `SHMC_POPULATE`"),
        ],
    }


COMPARISONS = [
    Comparison("alloc", "socket"),
    Comparison("import", "socket"),
    Comparison("first-import", "socket-fd", at_most=1.3),
    Comparison("share-4k", "plasma-4k", "rate", at_least=3),
    Comparison("share-1m", "plasma-1m", "rate", at_least=3),
    Comparison("batch-alloc", "socket"),
    Comparison("batch-export", "socket"),
    Comparison("batch-import", "socket"),
    Comparison("batch-release", "socket"),
    Comparison("clients", "plasma-clients", "rate", at_least=3),
    Comparison("set", "plasma-get", faster=True, at_least=5),
    Comparison("million", "thousand", at_most=1.2),
    Comparison("idlers", "alloc", at_most=1.05),  # "no effect", with room for noise
    Comparison("tenants", "alloc", at_most=1.05),
    Comparison("tenants-share", "share-4k", at_most=1.05),
    Comparison("tenants-miss", "miss", at_most=1.05),
    Comparison("beside-free", "beside-other", "p99", at_most=5),
    Comparison("beside-free-huge", "beside-other-huge", "p99", at_most=5),
    Comparison("beside-clear", "beside-other", "p99", at_most=5),
    Comparison("beside-callers", "beside-caller", "p99", at_most=5),
    Comparison("beside-batchers", "beside-batcher", "p99", at_most=5),
    Comparison("polled", "iceoryx-polled", at_most=0.33, mode="unpinned"),
    Comparison("polled", "words", at_most=4, mode="unpinned"),
    Comparison("trip", "iceoryx-trip", at_most=0.25, mode="unpinned"),
    Comparison("apart", "iceoryx-apart", at_most=0.25, mode="unpinned"),
    Comparison("trip", "iceoryx-trip", at_most=1, mode="pinned"),
    Comparison("trip-24m", "trip", at_most=1.1, mode="pinned"),  # "the same", with room for noise
    Comparison("stream", "iceoryx-stream", "rate", at_least=3, mode="unpinned"),
    Comparison("fan", "iceoryx-fan", "rate", at_least=3, mode="unpinned"),
    Comparison("py-video", "mp-video", "rate", at_least=10, mode="unpinned"),
    Comparison("alloc", "socket-epoll"),
    Comparison("import", "socket-epoll"),
    Comparison("cycle", "socket"),
    Comparison("import-cycle", "socket"),
    Comparison("first-cycle", "socket-fd"),
    Comparison("million-swap", "thousand-swap"),
    Comparison("beside-free", "beside-other", "worst"),
    Comparison("beside-free-huge", "beside-other-huge", "worst"),
    Comparison("beside-clear", "beside-other", "worst"),
    Comparison("cycle", "plasma-cycle"),
    Comparison("cycle", "iceoryx-loan"),
    Comparison("share-4k", "iceoryx-trip"),
    Comparison("py-cycle", "mp-cycle"),
    Comparison("py-share", "mp-share"),
    Comparison("fill-populated", "fill"),
    Comparison("fill-advised", "fill"),
    Comparison("fill-collapsed", "fill"),
    Comparison("private-huge", "private"),
    Comparison("read-populated", "read"),
]

# What a user decides by, as a row and its baseline.
HEADLINES = [
    ("alloc", "socket"),
    ("batch-alloc", "socket"),
    ("share-4k", "plasma-4k"),
    ("share-4k", "iceoryx-trip"),
    ("py-share", "mp-share"),
    ("clients", "plasma-clients"),
    ("fill-populated", "fill"),
    ("beside-callers", "beside-caller"),
]
