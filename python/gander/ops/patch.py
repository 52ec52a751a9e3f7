"""Swaps the operators into a transformers model."""

import inspect
import sys
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any, TypeVar

from gander.ops.conv import causal_conv1d_fn, causal_conv1d_update
from gander.ops.delta import chunk_gated_delta_rule, fused_recurrent_gated_delta_rule

Model = TypeVar("Model")

# By the names that the layer's code calls.
_SWAPS: dict[str, Callable[..., Any]] = {
    "torch_chunk_gated_delta_rule": chunk_gated_delta_rule,
    "torch_recurrent_gated_delta_rule": fused_recurrent_gated_delta_rule,
    "causal_conv1d_fn": causal_conv1d_fn,
    "causal_conv1d_update": causal_conv1d_update,
}
_HELPER = "causal_conv1d_forward"


def _without_model_options(function: Callable[..., Any]) -> Callable[..., Any]:
    """The layer passes on every keyword that the model was called with."""
    known = {*inspect.signature(function).parameters, "cu_seqlens"}
    if "conv" in function.__name__:
        known.remove("cu_seqlens")

    def call(*arguments: Any, **options: Any) -> Any:
        return function(*arguments, **{k: v for k, v in options.items() if k in known})

    return call


def _rebound(function: Any, names: dict[str, Any]) -> FunctionType:
    """The same code, looking its globals up in `names`."""
    plain = inspect.unwrap(function)
    copy = FunctionType(plain.__code__, names, None, plain.__defaults__, plain.__closure__)
    copy.__kwdefaults__ = plain.__kwdefaults__
    return copy


def patch_model(model: Model) -> Model:
    """Runs a Qwen3.5 model's convolutions and delta rules on Gander. Other models are not touched."""
    modules: Any = getattr(model, "modules", list)
    layers = [module for module in modules() if type(module).__name__.endswith("GatedDeltaNet")]
    if not layers:
        raise ValueError("this model has no Gated DeltaNet layer")
    names = dict(vars(sys.modules[type(layers[0]).__module__]))
    names |= {name: _without_model_options(function) for name, function in _SWAPS.items()}
    forward = _rebound(type(layers[0]).forward, names)
    called = set(forward.__code__.co_names)
    if _HELPER in called:
        names[_HELPER] = _rebound(names[_HELPER], names)
        called |= set(names[_HELPER].__code__.co_names)
    if not called >= _SWAPS.keys():
        raise RuntimeError("this transformers builds the layer in another way; use 5.27 or later")
    for layer in layers:
        layer.forward = MethodType(forward, layer)
    return model
