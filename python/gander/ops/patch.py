"""Swaps the operators into a transformers model.

Its layers call functions of their module by name. Each is replaced by a router, which picks
Gander's only while a patched layer is running.
"""

import inspect
import sys
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from gander.ops.conv import causal_conv1d_fn, causal_conv1d_update
from gander.ops.delta import chunk_gated_delta_rule, fused_recurrent_gated_delta_rule

Model = TypeVar("Model")
Function = Callable[..., Any]

_SWAPS: dict[str, Function] = {
    "torch_chunk_gated_delta_rule": chunk_gated_delta_rule,
    "torch_recurrent_gated_delta_rule": fused_recurrent_gated_delta_rule,
    "causal_conv1d_fn": causal_conv1d_fn,
    "causal_conv1d_update": causal_conv1d_update,
}
_running = threading.local()
_routed_modules: set[str] = set()


def _router(theirs: Function, ours: Function) -> Function:
    # A layer passes on every keyword that the model was called with.
    known = set(inspect.signature(ours).parameters)
    if "options" in known:
        known.add("cu_seqlens")

    def route(*arguments: Any, **options: Any) -> Any:
        if not getattr(_running, "patched", False):
            return theirs(*arguments, **options)
        return ours(*arguments, **{name: x for name, x in options.items() if name in known})

    return route


def _enter(*_: object) -> None:
    _running.patched = True


def _leave(*_: object) -> None:
    _running.patched = False


def patch_model(model: Model) -> Model:
    """Runs a Qwen3.5 model's convolutions and delta rules on Gander. Others keep their own."""
    modules: Any = getattr(model, "modules", list)
    layers = [module for module in modules() if type(module).__name__.endswith("GatedDeltaNet")]
    if not layers:
        raise ValueError("this model has no Gated DeltaNet layer")
    source = sys.modules[type(layers[0]).__module__]
    if hasattr(layers[0], "causal_conv1d_fn") or not vars(source).keys() >= _SWAPS.keys():
        raise RuntimeError("this transformers builds the layer in another way; use 5.27 or later")
    if source.__name__ not in _routed_modules:
        _routed_modules.add(source.__name__)
        for name, ours in _SWAPS.items():
            setattr(source, name, _router(getattr(source, name), ours))
    for layer in layers:
        layer.register_forward_pre_hook(_enter)
        layer.register_forward_hook(_leave, always_call=True)
    return model
