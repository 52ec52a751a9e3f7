"""A checkpoint as transformers runs it, in fp32."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
import transformers

from tools.engine import Floats


def round_to_bf16(x: torch.Tensor) -> torch.Tensor:
    return x.bfloat16().float()


def round_to_q8_0(x: torch.Tensor) -> torch.Tensor:
    """Eight bits with a scale for every 32 values, as other engines use."""
    blocks = torch.nn.functional.pad(x, (0, -x.shape[-1] % 32)).unflatten(-1, (-1, 32))
    scales = (blocks.abs().amax(-1, keepdim=True) / 127).clamp_min(1e-30)
    return ((blocks / scales).round() * scales).flatten(-2)[..., : x.shape[-1]]


ROUNDINGS = {"bf16": round_to_bf16, "q8": round_to_q8_0}


class Reference:
    def __init__(self, folder: Path, rounding: str | None = None, sees: bool = False) -> None:
        """With `rounding`, both sides of each product are rounded, to show what that costs."""
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        kind = (
            transformers.AutoModelForImageTextToText if sees else transformers.AutoModelForCausalLM
        )
        self.model = kind.from_pretrained(folder, dtype=torch.float32)
        for layer in self.model.modules():
            multiplies = type(layer).__name__.endswith(("Linear", "Experts", "Router"))
            if rounding and multiplies:
                for weights in layer.parameters():
                    weights.data = (
                        ROUNDINGS[rounding](weights.data) if weights.ndim > 1 else weights.data
                    )
                layer.register_forward_pre_hook(lambda _, x: (ROUNDINGS[rounding](x[0]), *x[1:]))

    def read(self, tokens: Sequence[int], logits_from: int = 0) -> tuple[Floats, Floats]:
        """The logits from a position on, and the final state in the engine's layout."""
        with torch.no_grad():
            out = self.model(torch.tensor([list(tokens)]), logits_to_keep=len(tokens) - logits_from)
        parts = [np.zeros(0, np.float32)]
        for layer in out.past_key_values.layers:
            if hasattr(layer, "recurrent_states"):
                parts.append(layer.recurrent_states[0][0].transpose(1, 2).flatten().numpy())
                parts.append(layer.conv_states[0][0, :, 1:].T.flatten().numpy())
        return out.logits[0].numpy(), np.concatenate(parts)
