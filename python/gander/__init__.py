"""Gander: fast inference for hybrid Gated-DeltaNet models and SigLIP encoders, and its kernels."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gander import tensix
from gander._library import VERSION as __version__
from gander._library import GanderError
from gander.encoder import Encoder
from gander.llm import LLM, Reply

if TYPE_CHECKING:
    from gander import ops

__all__ = ["LLM", "Encoder", "GanderError", "Reply", "__version__", "ops", "tensix"]


def __getattr__(name: str) -> Any:
    # `ops` imports PyTorch where there is one, which takes seconds.
    if name == "ops":
        return import_module("gander.ops")
    raise AttributeError(f"module 'gander' has no attribute '{name}'")
