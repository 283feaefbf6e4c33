# SPDX-License-Identifier: MIT
"""A quantisation, "reversed", whose processing leaves each kind of state that vLLM's own do.

Theirs need a card. The tests choose one further trick by name.
"""

import types

import torch
from torch.nn import Parameter
from vllm.attention import Attention
from vllm.model_executor.layers.linear import LinearBase, UnquantizedLinearMethod
from vllm.model_executor.layers.quantization import register_quantization_config
from vllm.model_executor.layers.quantization.base_config import QuantizationConfig
from vllm.model_executor.layers.quantization.kv_cache import BaseKVCacheMethod

trick = None


class Handle:
    def __del__(self):
        pass


def leave_a_handle(layer):
    layer.handle = Handle()


def leave_addresses(layer):
    layer.table = torch.tensor([layer.codes.data_ptr()])


def leave_a_number_from_the_weights(layer):
    layer.total = layer.codes.sum().item()


def leave_a_sparse_tensor(layer):
    layer.sparse = layer.codes.to_sparse()


class ReversedLinear(UnquantizedLinearMethod):
    def create_weights(self, layer, *arguments, **keywords):
        super().create_weights(layer, *arguments, **keywords)
        layer.scratch_locks = Parameter(torch.ones(2100), requires_grad=False)

    def process_weights_after_loading(self, layer):
        weight = layer.weight.data
        scale = weight.abs().amax().clamp(min=1e-6).float() / 127
        codes = (weight / scale).round().to(torch.int8).flip(0)
        del layer.weight
        layer.codes = Parameter(codes.t(), requires_grad=False)
        half = layer.codes.shape[1] // 2
        self.kernel = types.SimpleNamespace(halves=[layer.codes[:, :half], layer.codes[:, half:]])
        rest = weight.flip(0) - codes * scale
        layer.add_rest = lambda x, y: y + x @ rest.t().to(x.dtype)
        layer.scale = scale
        layer.workspace = torch.zeros(2100)
        if trick:
            trick(layer)

    def apply(self, layer, x, bias=None):
        layer.workspace.add_(1)
        assert layer.scratch_locks.mul_(1).eq(1).all()
        parts = [x @ (half * layer.scale).to(x.dtype) for half in self.kernel.halves]
        return layer.add_rest(x, torch.cat(parts, -1)).flip(-1)


@register_quantization_config("reversed")
class Reversed(QuantizationConfig):
    def get_name(self):
        return "reversed"

    def get_supported_act_dtypes(self):
        return [torch.bfloat16]

    @classmethod
    def get_min_capability(cls):
        return 0

    @staticmethod
    def get_config_filenames():
        return []

    @classmethod
    def from_config(cls, config):
        return cls()

    def get_quant_method(self, layer, prefix):
        if isinstance(layer, Attention):
            return BaseKVCacheMethod(self)
        return ReversedLinear() if isinstance(layer, LinearBase) else None
