# SPDX-License-Identifier: MIT
"""One rank's weights of one model: loading them, publishing others, and moving to those."""

from __future__ import annotations

import contextlib
import errno
from collections.abc import Iterator, Mapping
from typing import Any, Callable

from torch.nn import Module
from vllm.logger import init_logger

from .. import _fingerprint, _modules, _publish
from .._connection import connect
from .._errors import BusyError, Error, NotFoundError
from .._sets import Set
from . import _replay, _settings
from ._conversion import Conversion, Recipe, Tensors, empty_cache
from ._survey import describe_all, differing, some, survey, tensors_in

# For room, and for the other ranks' commits.
_WAIT = 60
_log = init_logger("vllm.shmd")


class Weights:
    def __init__(self, recipe: Recipe, options: _settings.Options) -> None:
        self.c = connect(name="vllm")
        self.heap = options.heap(self.c, recipe.vllm_config)
        self.name = options.name(recipe.vllm_config, recipe.model_config)
        self.recipe = recipe.apart()
        self.attached = True
        self._expected: dict[str, str] = {}  # what the model must come to, and where that matters
        self._changed: set[str] = set()

        scratch = _replay.Scratch()
        with contextlib.ExitStack() as on_failure:
            with contextlib.ExitStack() as hooks:
                construction = hooks.enter_context(scratch.take_new_parameters())
                initial: dict[str, str] = {}

                def prepare(model: Module) -> None:
                    construction.remove()
                    found = survey(model)
                    initial.update(describe_all(found))
                    self._open(model, found, on_failure)
                    _replay.restore_inputs(found, self.set)
                    hooks.enter_context(scratch.after_each_layer(model, tensors_in(found).values()))

                self.model = recipe.run(prepare)

            found = survey(self.model)
            final = describe_all(found)
            self._changed |= differing(initial, final)
            if self.set.is_draft:
                self._commit_if_reproduced(final)
            self._expected = final
            rows = _rows_of_files(self.model)
            private = {*rows, *_modules.matching("private", options.private, tensors_in(found))}
            self._copies = _replay.bind(found, self.set, scratch, private)
            self._copies.update({path: found[path].data[:n] for path, n in rows.items()})
            on_failure.pop_all()
        scratch.free()
        empty_cache(recipe)
        metadata = self.set.metadata
        self.source, self._checkpoint = metadata["source"], metadata["checkpoint"]
        self._keys = set(self.set) - {_publish.METADATA_KEY}
        self._places = {
            path: (tensor, tensor.data_ptr())
            for path, tensor in tensors_in(found).items()
            if path in self._keys
        }
        verb = "Attached to" if self.attached else "Loaded the weights into"
        _log.info("%s set %s in heap %s, from %s", verb, self.name, self.heap, self.source)

    def _open(self, model: Module, found: dict[str, Any], on_failure: contextlib.ExitStack) -> None:
        """The set, or a draft that this rank has filled."""
        recipe = self.recipe
        files = recipe.files(model)
        stamp = _fingerprint.fingerprint(files, {}, [])
        self.fingerprint = _settings.fingerprint(
            recipe.vllm_config, recipe.model_config, files, found
        )
        while True:
            try:
                self.set = on_failure.enter_context(
                    self.open(build=True, populate=True, wait=_WAIT)
                )
                break
            except BusyError:
                _log.info("Waiting for another engine, which loads set %s", self.name)
        if not self.set.is_draft:
            return

        self.attached = False
        # The commit would replace an outdated version, but a card may not have room until then.
        with contextlib.suppress(NotFoundError):
            self.c.unlink_set(self.name, heap=self.heap)
        with Conversion(recipe, found.values()) as conversion:
            conversion.load(recipe.read)
            self._expected, self._changed = conversion.final, conversion.changed
            conversion.store(self.set, "the model's files")
        # An engine that finds the earlier files again would else get these weights.
        if _fingerprint.fingerprint(recipe.files(model), {}, []) != stamp:
            source = recipe.model_config.model
            raise Error(errno.ESTALE, f"the files of {source} changed as they were loaded")

    def _commit_if_reproduced(self, final: Mapping[str, str]) -> None:
        """So the first engine fails where a later one would go wrong."""
        if wrong := differing(self._expected, final) & self._changed:
            _settings.refuse(f"{some(wrong)}, which cannot be made again without the weights")
        self.set.commit()

    def open(self, **options: Any) -> Set:
        return self.c.open_set(self.name, heap=self.heap, fingerprint=self.fingerprint, **options)

    @contextlib.contextmanager
    def newest(self) -> Iterator[tuple[int, str]]:
        """Holds the newest version, and gives its number and source."""
        with self.open(no_map=True) as held:
            source = self.source
            if held.version != self.set.version:
                with self.open(version=held.version) as mapped:
                    source = mapped.metadata["source"]
            yield held.version, source

    def new_draft(self, group: str, group_size: int) -> Set:
        return self.open(replace=True, wait=_WAIT, group=group, group_size=group_size)

    def fill(self, draft: Set, read: Callable[[Module], Tensors], source: str) -> None:
        """Refuses weights that the running model would not follow whole."""
        if moved := [
            path for path, (t, address) in self._places.items() if t.data_ptr() != address
        ]:
            raise Error(errno.EXDEV, f"the engine has copied {some(moved)}, which would stay old")
        with Conversion(self.recipe, survey(self.model).values()) as conversion:
            conversion.load(read, self._keys)
            conversion.check_complete(self._checkpoint)
            wrong = differing(self._expected, conversion.final)
            wrong &= self._changed | conversion.changed
            if wrong := wrong | (self._keys ^ conversion.tensors.keys()):
                raise Error(
                    errno.EXDEV,
                    f"the new weights change {some(wrong)}, which a running engine cannot follow",
                )
            conversion.store(draft, source)

    def map(self, version: int) -> None:
        """At the same addresses."""
        if self.set.suspended or version != self.set.version:
            self.set.resume(version=version, populate=True, keep_copies=True)

    def refresh(self, source: str) -> None:
        """Brings the copies up to the version that is mapped."""
        if source != self.source:
            for path, tensor in self._copies.items():
                value = _replay.plain_tensor(self.set[path])
                _replay.copy_values(tensor, value[: len(tensor)] if tensor.dim() else value)
            self.source = source


def _rows_of_files(model: Module) -> dict[str, int]:
    """How many rows are loaded in embeddings below which LoRA writes those of its own tokens."""
    return {
        f"{path}.weight": layer.shard_indices.num_org_elements
        for path, layer in model.named_modules()
        if type(layer).__name__ == "VocabParallelEmbedding" and layer.num_added_embeddings
    }
