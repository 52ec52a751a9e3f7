"""A checkpoint as transformers runs it, in fp32."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
import transformers

from tools.engine import Floats


class Reference:
    def __init__(self, folder: Path) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self.model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)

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
