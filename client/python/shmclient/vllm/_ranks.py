# SPDX-License-Identifier: MIT
"""Takes all ranks of an engine to other weights, or none. Every rank makes the same calls."""

from __future__ import annotations

import contextlib
import errno
import functools
import json
import os
import uuid
from pathlib import Path
from typing import Any, Callable, TypeVar

import torch.distributed
from torch.nn import Module
from vllm.distributed import parallel_state
from vllm.logger import init_logger

from .. import _fingerprint, _publish
from .._errors import Error, NotFoundError, from_errno
from .._sets import Set
from ._conversion import Tensors
from ._replay import plain_tensor
from ._weights import Weights

_T = TypeVar("_T")
# How often the ranks look again if a version appears between their looks.
_N_TRIES = 3
_log = init_logger("vllm.shmd")


def gather(value: _T) -> list[_T]:
    values = [value]
    for kind in ("tp", "pcp", "pp"):
        group: Any = getattr(parallel_state, f"get_{kind}_group", lambda: None)()
        if group is not None and group.world_size > 1:
            parts: list[Any] = [None] * group.world_size
            torch.distributed.all_gather_object(parts, values, group=group.cpu_group)
            values = [each for part in parts for each in part]
    return values


def together(step: Callable[[], _T]) -> _T:
    """If it fails on any rank, every rank raises that failure."""
    failure = None
    try:
        result = step()
    except Error as error:
        failure = (error.errno or errno.EIO, str(error.strerror))
    except Exception as error:
        _log.exception("A step in changing the weights has failed")
        failure = (errno.EINVAL, f"{type(error).__name__}: {error}")
    for rank, each in enumerate(gather(failure)):
        if each is not None:
            raise from_errno(each[0], f"rank {rank}: {each[1]}")
    return result


def move_to_newest(weights: Weights) -> None:
    for _ in range(_N_TRIES):
        with contextlib.ExitStack() as held:
            version, source = together(lambda: held.enter_context(weights.newest()))
            sources = gather(source)
            if len(set(sources)) == 1:
                _move(weights, version, held)
                weights.refresh(source)
                return
    raise Error(
        errno.EXDEV,
        f"the ranks' sets, such as {weights.name!r}, have weights from different sources "
        f"({'; '.join(sources)}): unlink them all",
    )


def _move(weights: Weights, version: int, held: contextlib.ExitStack) -> None:
    before, was_asleep = weights.set.version, weights.set.suspended
    if not was_asleep:
        together(lambda: held.enter_context(weights.open(version=before, no_map=True)))
    try:
        together(lambda: weights.map(version))
    except Error:
        if not was_asleep:
            weights.map(before)
        elif not weights.set.suspended:
            weights.set.suspend()
        raise


def publish(weights: Weights, name: str | None, heap: str | None, path: str | None) -> None:
    """Makes each rank's next version, unless another replica has. They appear as one group."""
    if (name is None) == (path is None) or (heap is not None and name is None):
        raise Error(errno.EINVAL, "give the name of a set, with or without its heap, or a path")
    own = _daemon()
    ranks = gather((own, uuid.uuid4().hex))
    neighbours = [daemon == own for daemon, _ in ranks]
    group = f"vllm-{ranks[0][1]}"

    with contextlib.ExitStack() as stack:
        if name is None:
            source = together(lambda: _name_files(weights, str(path)))
            read = functools.partial(weights.recipe.read, folder=path)
        else:
            trained = _open_same(weights, name, heap or "@host", neighbours, stack)
            source = f"version {trained.version} of set {name} in heap {heap or '@host'}"
            read = functools.partial(_read_set, trained)
        source = gather(source)[0]

        def open_draft() -> Set:
            return stack.enter_context(weights.new_draft(group, sum(neighbours)))

        # The first rank's draft is the lock between replicas, which could else hold one each.
        is_first = weights.recipe.vllm_config.parallel_config.rank == 0
        first = together(lambda: open_draft() if is_first else None)
        if all(gather(together(lambda: _newest_source(weights)) == source)):
            return
        draft = together(lambda: open_draft() if first is None else first)
        together(lambda: weights.fill(draft, read, source))
        together(draft.commit)


def _daemon() -> tuple[str, str | None]:
    """Equal for ranks that have the same one."""
    return Path("/proc/sys/kernel/random/boot_id").read_text(), os.environ.get("SHMD_SOCKET")


def _newest_source(weights: Weights) -> str | None:
    with contextlib.suppress(NotFoundError), weights.newest() as (_, source):
        return source
    return None


def _name_files(weights: Weights, path: str) -> str:
    # vLLM would take anything else for a model on the hub.
    if not os.path.isdir(path):
        raise NotFoundError(errno.ENOENT, f"{path!r} is not a folder")
    files = weights.recipe.files(weights.model, path)
    return f"{path}, with the fingerprint {_fingerprint.fingerprint(files, {}, [])}"


def _open_same(
    weights: Weights, name: str, heap: str, neighbours: list[bool], stack: contextlib.ExitStack
) -> Set:
    """The oldest version that any rank on this machine finds, which that rank then holds."""
    found = together(lambda: stack.enter_context(weights.c.open_set(name, heap=heap, no_map=True)))
    version = min(v for v, is_near in zip(gather(found.version), neighbours) if is_near)
    return together(
        lambda: stack.enter_context(weights.c.open_set(name, heap=heap, version=version))
    )


def _read_set(trained: Set, model: Module) -> Tensors:
    """What state_dict() would have of a module. Copies, because some models scale them in place."""
    records = json.loads(trained._all_metadata().get(_publish.RECORDS_KEY, "{}"))
    for key, entry in trained.items():
        if entry.dtype is not None and records.get(key, {}).get("role", "buffer") == "buffer":
            yield key, plain_tensor(entry).to("cpu", copy=True)
