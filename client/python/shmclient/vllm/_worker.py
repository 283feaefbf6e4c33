# SPDX-License-Identifier: MIT
"""What a worker must do differently when its weights are in shmd, on whichever platform."""

from __future__ import annotations

import contextlib
import errno
import functools
from collections.abc import Iterator
from typing import Any

from vllm.v1.worker.worker_base import WorkerBase

from .._errors import Error
from . import _loader, _ranks
from ._engine import check_updatable
from ._settings import FORMAT, refuse
from ._weights import Weights


def install() -> None:
    """vLLM lets no load format choose the worker's class, and a second flag would be forgotten."""
    original = WorkerBase.__init__

    @functools.wraps(original)
    def initialise(self: Any, *arguments: Any, **keywords: Any) -> None:
        original(self, *arguments, **keywords)
        if self.load_config.load_format == FORMAT and not isinstance(self, Sharing):
            self.__class__ = type(type(self).__name__, (Sharing, type(self)), {})

    WorkerBase.__init__ = initialise


class Sharing(WorkerBase):  # type: ignore[misc]
    """Comes before the platform's class."""

    _shmd: list[Weights]  # the model's, and then any draft model's

    @property
    def init_snapshot(self) -> Any:
        return self._shmd_snapshot

    @init_snapshot.setter
    def init_snapshot(self, snapshot: Any) -> None:
        """Shows the card as it would be without the resident weights.

        So they pass the check for free memory, and the profile counts them as this engine's.
        """
        if snapshot is not None and not _loader.reported.get():
            size = _loader.Loader(self.load_config).resident_size(self.vllm_config)
            snapshot.free_memory += size
            snapshot.cuda_memory -= size
            snapshot.non_torch_memory -= size
        _loader.reported.set(0)
        self._shmd_snapshot = snapshot

    def _maybe_get_memory_pool_context(self, tag: str) -> Any:
        if tag == "weights":
            return contextlib.nullcontext()
        return super()._maybe_get_memory_pool_context(tag)

    def load_model(self, *arguments: Any, **keywords: Any) -> None:
        """Outside the pool of vLLM's sleep mode, which would keep what a first load has freed."""
        self._shmd = []
        token, may_sleep = _loader.loaded.set(self._shmd), self.model_config.enable_sleep_mode
        self.model_config.enable_sleep_mode = False
        try:
            super().load_model(*arguments, **keywords)
        finally:
            self.model_config.enable_sleep_mode = may_sleep
            _loader.loaded.reset(token)
        # Another replica's update may have come between two ranks.
        if len(set(_ranks.gather(self._shmd[0].source))) > 1:
            _ranks.move_to_newest(self._shmd[0])

    def execute_model(self, scheduler_output: Any, *arguments: Any, **keywords: Any) -> Any:
        if scheduler_output.total_num_scheduled_tokens and self._shmd[0].set.suspended:
            raise Error(errno.EINVAL, "the engine got a request while asleep: call wake_up() first")
        return super().execute_model(scheduler_output, *arguments, **keywords)

    def sleep(self, level: int = 1) -> None:
        for weights in self._shmd:
            if not weights.set.suspended:
                weights.set.suspend()
        # For the KV cache. Level 2 would read the model's buffers, and later write them.
        if self.model_config.enable_sleep_mode:
            super().sleep(level=1)

    def wake_up(self, tags: list[str] | None = None) -> None:
        with self._failing_once():
            if tags is None or "weights" in tags:
                _ranks.together(self._wake_draft_models)
                _ranks.move_to_newest(self._shmd[0])
            if self.model_config.enable_sleep_mode:
                super().wake_up(tags)

    def _wake_draft_models(self) -> None:
        for weights in self._shmd[1:]:
            with weights.newest() as (version, _):
                weights.map(version)

    def reload_weights(self, *arguments: Any, **keywords: Any) -> None:
        with self._failing_once():
            refuse(
                "weights with reload_weights(), which writes them", "use shmclient.vllm.update()"
            )

    def shmd_update(
        self, name: str | None = None, heap: str | None = None, path: str | None = None
    ) -> dict[str, Any]:
        """For collective_rpc(). The caller sees to it that no request runs, and clears the caches.

        An engine that is asleep publishes the weights, and takes them as it wakes.
        """
        with self._failing_once():
            check_updatable(self.vllm_config)
            _ranks.publish(self._shmd[0], name, heap, path)
            if not self._shmd[0].set.suspended:
                _ranks.move_to_newest(self._shmd[0])
        return self.shmd_status()

    def shmd_status(self) -> dict[str, Any]:
        weights = self._shmd[0]
        return {
            "set": weights.name,
            "heap": weights.heap,
            "version": weights.set.version,
            "source": weights.source,
            "attached": weights.attached,
            "asleep": weights.set.suspended,
        }

    @contextlib.contextmanager
    def _failing_once(self) -> Iterator[None]:
        """For a failure that all ranks have. Only the last one raises it.

        vLLM reads no answers after a failure, and would take them for those of its next call.
        """
        try:
            yield
        except Error:
            parallel = self.parallel_config
            if (
                parallel.distributed_executor_backend != "mp"
                or self.rank == parallel.world_size - 1
            ):
                raise
