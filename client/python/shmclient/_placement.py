# SPDX-License-Identifier: MIT
"""Where in a draft's buffer each source goes, and copying it there.

The place depends only on keys, dtypes, shapes, strides and overlaps, and is the one that
`shmctl load` chooses. So a reader can resume from either's version to the other's.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from typing import Callable, NamedTuple

from . import _parallel
from ._memory import Buffer
from ._publish import Source

# Ascend's kernels reach to a multiple of this, counted from each tensor's own start.
_TAIL_SIZE = 32
# Strides are given up only if their gaps take this much, and most of a block.
_GAPS_SIZE_MAX = 1 << 20
_SIZE_PER_USED_MAX = 4


class Block(NamedTuple):
    """Sources that overlap, and keep their distances."""

    offset: int
    size: int
    members: dict[str, tuple[int, Source]]  # by key, each with its offset in the block


def overlapping(ranges: Mapping[str, tuple[Hashable, int, int]]) -> list[list[str]]:
    """Groups the keys of (space, start, size), each group by start. Empty ranges are left out."""
    groups: list[list[str]] = []
    last: dict[Hashable, tuple[list[str], int]] = {}
    for key in sorted(ranges, key=lambda key: (ranges[key][1], -ranges[key][2], key)):
        space, start, size = ranges[key]
        if size == 0:
            continue
        group, end = last.get(space, ([], 0))
        if start >= end:
            groups.append(group := [])
        group.append(key)
        last[space] = group, max(end, start + size)
    return groups


def _blocks(sources: Mapping[str, Source]) -> list[Block]:
    blocks = []
    for keys in overlapping({key: (s.space, s.start, s.size) for key, s in sources.items()}):
        group = {key: sources[key] for key in keys}
        start = group[keys[0]].start
        size = max(s.start + s.size for s in group.values()) - start
        if _is_mostly_gaps(group.values(), size):
            blocks += _blocks({k: s.gaps.contiguous() if s.gaps else s for k, s in group.items()})
            continue
        widest = max(group.values(), key=lambda s: s.item_size)
        lead = -(widest.start - start) % widest.item_size
        tail = _TAIL_SIZE if group[keys[-1]].start > start else 0
        members = {key: (lead + s.start - start, s) for key, s in group.items()}
        blocks.append(Block(0, lead + size + tail, members))
    return blocks


def _is_mostly_gaps(group: Iterable[Source], size: int) -> bool:
    distinct = {(s.start, s.size, s.meta): s.gaps.n_used if s.gaps else s.size for s in group}
    used = sum(distinct.values())
    return size > max(used + _GAPS_SIZE_MAX, used * _SIZE_PER_USED_MAX)


def place(sources: Mapping[str, Source], footprint: Callable[[int], int]) -> list[Block]:
    """The buffer ends with the last block. Empty sources are in none."""
    blocks, offset = [], 0
    for block in sorted(_blocks(sources), key=lambda block: min(block.members)):
        blocks.append(block._replace(offset=offset))
        offset += footprint(block.size)
    return blocks


def copy(buffer: Buffer, blocks: Iterable[Block]) -> None:
    """What no member's elements cover stays zero."""
    plain = []
    for block in blocks:
        whole, staged, end = [], None, 0
        for offset, source in block.members.values():
            if offset + source.size <= end:
                continue
            if source.gaps:
                staged = staged or bytearray(block.size)
                source.gaps.scatter(staged, offset)
            else:
                whole.append((offset, source))
                end = offset + source.size
        if staged:
            buffer.write(block.offset, staged)
        for offset, source in whole:
            if source.space == "cpu":
                plain.append((block.offset + offset, source))
            else:
                source.copy_to(buffer, block.offset + offset)
    _parallel.write(buffer, plain)
