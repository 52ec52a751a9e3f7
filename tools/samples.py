"""Texts and conversations for comparing tokenizers and chat formats."""

from pathlib import Path
from random import Random

from tools.engine import ROOT

SCRIPTS = [
    "Hello, world! It's 2027; I'LL say we've 3.14159 or 1,000,000 of 'em.",
    "Grüße aus Köln, ça va? Ñandú, İstanbul, e\u0301 and é, A\u030a and \u212b.",
    "Съешь же ещё этих мягких булок. Γειά σου κόσμε. Բարեւ. გამარჯობა.",
    "今天天气很好，我们去公园吧。カタカナとひらがな。한국어 \u1112\u1161\u11ab",
    "مرحبا بالعالم ١٢٣ שָׁלוֹם עוֹלָם",
    "नमस्ते दुनिया १२३ क़ \u0958 সুপ্রভাত வணக்கம் สวัสดีครับ ສະບາຍດີ မင်္ဂလာပါ ሰላም",
    "👩\u200d👩\u200d👧 🇳🇿 ✌🏽 ❤\ufe0f 𝔘𝔫𝔦 ½ Ⅷ ² ∑x→∞",
    "def f(x):\n\tif x:\r\n        return {'a': [1, 2]}  \n\n\n    # done   ",
    " \u00a0\u2003x\u180e \u180ey\u2028\u0085 z\u200b\u3000\x0b\x0c\x1c \x04\x00\x7f\ufeff",
]
KL_LIMITS = {"bf16": 0.001, "q8": 0.01, "q5": 0.06, "q4": 0.12}  # on English prose
FP8_CACHE_KL = 0.02  # what it may add
GREEDY_TOKENS = 48  # compared for each prompt
NEAR_TIE = 0.1  # in logits: a few roundings of bf16
PROMPTS = [
    "Tell me a story.",
    "Count to twenty.",
    "Say the alphabet.",
    "Write some code.",
    "Greet the world.",
]

LABELS = [
    f"a photo of {thing}"
    for thing in "a cat|a person|a cup of coffee|a rocket|a motorcycle|coins|space|a wall".split(
        "|"
    )
] + ["a scanned page", "a screenshot", "a medical image", "a logo", "grass", "a clock"]
CAPTIONS = [
    *LABELS[:4],
    "Two DOGS,  running on the beach/dunes at 5:30 p.m.!",
    " ﬁne Ｗｉｄｅ ① café ",
    "word " * 100,
    "?",
    *SCRIPTS[:7],
]

Conversation = list[dict[str, str]]


def scrambled(count: int) -> list[str]:
    """Short runs of the scripts, joined in ways that nobody would write."""
    random, pool = Random(0), "".join(SCRIPTS)

    def run() -> str:
        start = random.randrange(len(pool))
        return pool[start : start + random.randint(1, 6)] * random.choice([1, 1, 1, 5])

    return ["".join(run() for _ in range(random.randint(1, 12))) for _ in range(count)]


def conversations(count: int) -> list[Conversation]:
    random = Random(1)
    texts = ["", " ", "\n\npadded\u2003\x1f\n", *SCRIPTS[:-1]]

    def message(role: str) -> dict[str, str]:
        reasons = role == "assistant" and random.random() < 0.5
        extra = {"reasoning_content": random.choice(texts)} if reasons else {}
        return {"role": role, "content": random.choice(texts)} | extra

    def conversation() -> Conversation:
        later = random.choices(["user", "assistant", "tool"], k=random.randint(0, 5))
        return [message(role) for role in ["system"] * random.randint(0, 1) + ["user", *later]]

    return [conversation() for _ in range(count)]


def prose() -> str:
    """Text that no model has been trained on: this project's own manual."""
    pages: list[Path] = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    return "\n".join(page.read_text() for page in pages)
