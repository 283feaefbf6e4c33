# SPDX-License-Identifier: MIT
"""The class that vLLM makes for --load-format shmd."""

from __future__ import annotations

import contextlib
import contextvars
from typing import Any, NoReturn

from torch.nn import Module
from vllm.model_executor.model_loader.base_loader import BaseModelLoader
from vllm.model_executor.model_loader.default_loader import DefaultModelLoader

from .._connection import connect
from .._errors import NotFoundError
from ._conversion import Recipe
from ._settings import Options, check_shareable, refuse
from ._weights import Weights

# vLLM makes and drops its loaders itself, so this is how a worker hears from them.
loaded: contextvars.ContextVar[list[Weights]] = contextvars.ContextVar("loaded")
reported: contextvars.ContextVar[int] = contextvars.ContextVar("reported", default=0)


class Loader(BaseModelLoader):  # type: ignore[misc]
    def __init__(self, load_config: Any) -> None:
        super().__init__(load_config)
        self._options = Options(load_config)
        self._default = DefaultModelLoader(self._options.for_files)

    def download_model(self, model_config: Any) -> None:
        self._default.download_model(model_config)

    def load_model(self, vllm_config: Any, model_config: Any, prefix: str = "") -> Module:
        check_shareable(vllm_config)
        keywords = {"prefix": prefix} if prefix else {}
        recipe = Recipe(self._options.for_files, vllm_config, model_config, keywords)
        weights = Weights(recipe, self._options)
        vars(weights.model)["load_weights"] = self.load_weights
        loaded.get([]).append(weights)
        return weights.model

    def load_weights(self, *arguments: Any, **keywords: Any) -> NoReturn:
        refuse("weights that are then loaded again in place", "use shmclient.vllm.update()")

    def get_external_weight_memory(self, vllm_config: Any) -> int:
        """A newer vLLM asks for this before it looks at the free memory."""
        reported.set(self.resident_size(vllm_config))
        return reported.get()

    def resident_size(self, vllm_config: Any) -> int:
        """Of this rank's sets. One that is outdated counts too, since loading will free it."""
        check_shareable(vllm_config)
        draft = getattr(vllm_config.speculative_config, "draft_model_config", None)
        configs = filter(None, (vllm_config.model_config, draft))
        sizes = {}
        with connect(name="vllm") as c:
            heap = self._options.heap(c, vllm_config)
            for name in {self._options.name(vllm_config, config) for config in configs}:
                with (
                    contextlib.suppress(NotFoundError),
                    c.open_set(name, heap=heap, no_map=True) as found,
                ):
                    sizes.update({entry.buffer.id: entry.buffer.size for entry in found.values()})
        return sum(sizes.values())
