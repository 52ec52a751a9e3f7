"""Gander's kernels on NumPy arrays and PyTorch CPU tensors, with the signatures of FLA,
causal-conv1d and vLLM.

Arrays are used where they lie, and the GIL is released. There is no backward pass.
"""

from gander.ops._runtime import set_threads
from gander.ops.attention import unified_attention
from gander.ops.conv import causal_conv1d_fn, causal_conv1d_update
from gander.ops.delta import chunk_gated_delta_rule, fused_recurrent_gated_delta_rule
from gander.ops.patch import patch_model

__all__ = [
    "causal_conv1d_fn",
    "causal_conv1d_update",
    "chunk_gated_delta_rule",
    "fused_recurrent_gated_delta_rule",
    "patch_model",
    "set_threads",
    "unified_attention",
]
