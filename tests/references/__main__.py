import json
import tempfile
from pathlib import Path

import numpy as np
from transformers import AutoTokenizer

from tests import references
from tools import samples, seeded
from tools.engine import gander_json, relative_error
from tools.reference import ROUNDINGS, Reference
from tools.shapes import SHAPES


def sample(folder, rounding=None):
    logits, state = Reference(folder, rounding).read(references.TOKENS)
    return {"logits": logits[:, references.LOGIT_COLUMNS], "state": state[references.STATE_ITEMS]}


def save_logits(name, folder):
    exact = sample(folder)
    noise = {
        f"{part}_noise_{rounding}": relative_error(values, exact[part])
        for rounding in ROUNDINGS
        for part, values in sample(folder, rounding).items()
    }
    np.savez(references.FOLDER / name, **exact, **noise)


def greedy_replies(folder):
    """For each prompt, the tokens and by how much each one won."""
    reference, tokenizer = Reference(folder), AutoTokenizer.from_pretrained(folder)
    replies = {}
    for text in samples.PROMPTS:
        messages = [{"role": "user", "content": text}]
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
        tokens, margins = [], []
        while len(tokens) < samples.GREEDY_TOKENS:
            [logits], _ = reference.read(prompt + tokens, len(prompt + tokens) - 1)
            second, best = logits.argsort()[-2:]
            if best == tokenizer.eos_token_id:
                break
            tokens.append(int(best))
            margins.append(round(float(logits[best] - logits[second]), 2))
        replies[text] = {"tokens": tokens, "margins": margins}
    return replies


save_logits("fixture", seeded.FIXTURE)
for shape in references.CHECKPOINTS[1:]:
    with tempfile.TemporaryDirectory() as temporary:
        seeded.write(Path(temporary), SHAPES[shape])
        save_logits(shape, Path(temporary))
real = gander_json("pull", references.REAL_MODEL)["folder"]
replies = {"fixture": greedy_replies(seeded.FIXTURE), "real": greedy_replies(real)}
(references.FOLDER / "greedy.json").write_text(json.dumps(replies) + "\n")
