"""What transformers computes in fp32, saved so that the tests need no PyTorch.

To save it again: python -m tests.references, and python -m tests.references.vision
"""

from pathlib import Path

import numpy as np

FOLDER = Path(__file__).parent
CHECKPOINTS = ["fixture", "ratio1", "ratio2", "ratio3", "llama", "moe", "fp8"]
REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Past one segment of keys. A sample of the logits and of the state keeps the files small.
TOKENS = np.random.RandomState(0).randint(0, 890, 300).tolist()
LOGIT_COLUMNS = slice(0, None, 25)
STATE_ITEMS = slice(0, None, 11)

ENCODERS = ["siglip", "siglip2", "vit"]
REAL_ENCODER = "google/vit-base-patch16-224"
SEEING_CHECKPOINT = "ratio2"
QUESTION = " What is this, and where?"
