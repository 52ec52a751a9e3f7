"""Stores two values with the delta rule, then reads the first back from the state."""

import numpy as np
from gander import ops

keys = np.eye(2, dtype=np.float32).reshape(1, 2, 1, 2)  # [batch, tokens, heads, size]
values = np.array([[1, 2], [3, 4]], np.float32).reshape(1, 2, 1, 2)
no_decay, beta = np.zeros((1, 2, 1), np.float32), np.ones((1, 2, 1), np.float32)
_, state = ops.chunk_gated_delta_rule(keys, keys, values, no_decay, beta, output_final_state=True)

first = keys[:, :1]
out, _ = ops.fused_recurrent_gated_delta_rule(
    first, first, first, beta=0 * beta[:, :1], scale=1, initial_state=state
)
print("The first key holds", *out.ravel())
