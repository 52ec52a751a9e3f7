"""What surrounds a reply's steps: sampling, drafts, the prefix cache and saved conversations."""

import json
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from random import Random
from string import ascii_lowercase
from typing import Any

import gander

from tools.engine import ROOT, gander_json
from tools.server import CHAT, Server
from tools.sweep import TOKENS, Case, Setup, Timer, launched, plus, timed, user, words

Settings = dict[str, Any]

STORY = "Once upon a time, in a town by the sea, there lived"
GREEDY: Settings = {"temperature": 0}
FREE: Settings = {"temperature": 1, "top_k": 0, "top_p": 1, "presence_penalty": 0}
PENALTIES: Settings = GREEDY | {"repetition_penalty": 1.2, "presence_penalty": 1}
SAMPLINGS: dict[str, Settings] = {
    "the default sampling": {},
    "top-p alone": FREE | {"top_p": 0.9},
    "top-p alone at temperature 2": FREE | {"top_p": 0.9, "temperature": 2},
    "min-p alone": FREE | {"min_p": 0.05},
    "min-p alone at temperature 2": FREE | {"min_p": 0.05, "temperature": 2},
    "no filter": FREE,
    "no filter at temperature 2": FREE | {"temperature": 2},
    "top-k 20,000": FREE | {"top_k": 20_000},
}


def printed(*arguments: object, settings: Settings) -> Timer:
    """A reply may end early, so this and the next give the seconds of TOKENS at its rate."""
    options = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
    command = ["run", *arguments, *options, "--seed", 1, "--max-tokens", TOKENS]
    return lambda: TOKENS / gander_json(*command)["decode_tokens_per_s"]


def generated(llm: gander.LLM, settings: Settings) -> Timer:
    def timer() -> float:
        tokens: list[int] = []
        reply = timed(
            lambda: tokens.extend(llm.generate(STORY, seed=1, max_tokens=TOKENS, **settings).tokens)
        )
        return reply() * TOKENS / max(len(tokens), 1)

    return timer


def asked(server: Server, text: str, tokens: int, settings: Settings) -> Timer:
    body = {"messages": user(text), "max_tokens": tokens}
    return timed(server.ask, CHAT, json.dumps(body | {"ignore_eos": True} | settings).encode())


def sampling(setup: Setup) -> Iterator[Case]:
    for quant in "q8", "q4":
        run = [setup.model, "--raw", STORY, "--quant", quant, "--speculate", "off"]
        greedy = printed(*run, settings=GREEDY)
        for name, settings in SAMPLINGS.items():
            timer = printed(*run, settings=settings)
            yield Case(f"{TOKENS} tokens in {quant}, {name}", "CLI", timer, "greedy", greedy)


def from_python(setup: Setup) -> Iterator[Case]:
    random = Random(0)
    stops = ["".join(random.choices(ascii_lowercase, k=12)) for _ in range(1000)]
    cases = {name: SAMPLINGS[name] for name in ("the default sampling", "top-p alone")}
    with gander.LLM(setup.model, speculate=False) as llm:
        greedy = generated(llm, GREEDY)
        greedy()
        for name, settings in (cases | {"1,000 stop strings": GREEDY | {"stop": stops}}).items():
            timer = generated(llm, settings)
            yield Case(f"{TOKENS} tokens, {name}", "Python", timer, "greedy", greedy)


def scores(setup: Setup) -> Iterator[Case]:
    with Server(setup.model, "--speculate", "off") as server:
        greedy = asked(server, STORY, TOKENS, GREEDY)
        greedy()
        timer = asked(server, STORY, TOKENS, GREEDY | {"logprobs": True, "top_logprobs": 20})
        yield Case(f"{TOKENS} tokens with 20 logprobs", "HTTP", timer, "with none", greedy)


def long_context(setup: Setup) -> Iterator[Case]:
    """On the fixture, whose steps are so short that they hide nothing."""
    model = shutil.copytree(ROOT / "tests/fixture/model", setup.folder / "long")
    config = model / "config.json"
    config.write_text(config.read_text().replace("32768", "131072"))
    text = words(50_000)
    text = text[
        : len(text) * 65536 // len(gander_json("tokenize", model, stdin=text.encode())["tokens"])
    ]
    with Server(model, "--speculate", "off") as plain, Server(model) as drafting:
        timers = [asked(server, text, 10 * TOKENS, GREEDY) for server in (plain, drafting)]
        for warm_up in timers:
            warm_up()
        job = f"{10 * TOKENS} of the fixture's tokens after 64K"
        timer = asked(plain, text, 10 * TOKENS, PENALTIES)
        yield Case(f"{job}, penalties", "HTTP", timer, "greedy", timers[0])
        noise = FREE | {"temperature": 50, "seed": 1}
        with_drafts, without = (asked(s, text, 10 * TOKENS, noise) for s in (drafting, plain))
        yield Case(f"{job}, that no draft guesses", "HTTP", with_drafts, "no drafts", without)
        count = timed(plain.ask, "/v1/messages/count_tokens", {"messages": user(text)})
        yield Case(
            "A cached turn of the fixture after 64K",
            "HTTP",
            asked(plain, text, 1, GREEDY),
            "tokenizing, and one step",
            lambda: count() + timers[0]() / (10 * TOKENS),
        )


def write_durably(source: Path, target: Path) -> None:
    shutil.copyfile(source, target)
    with target.open() as file:
        os.fsync(file.fileno())


def sessions(setup: Setup) -> Iterator[Case]:
    saved, used = setup.folder / "saved.session", setup.folder / "used.session"
    run = ["run", setup.model, "--max-tokens", 1]
    launched(*run, "--session", saved, stdin=words(2500).encode())()
    turn, alone = launched(*run, "--session", used, "Go on."), launched(*run, "Go on.")
    copy = timed(write_durably, saved, setup.folder / "copy.session")

    def next_turn() -> float:
        write_durably(saved, used)
        return turn()

    yield Case(
        f"A turn of a {saved.stat().st_size / 1e6:.0f} MB session",
        "CLI",
        next_turn,
        "a first turn, and copying the file",
        plus(alone, copy),
    )


GROUPS: list[Callable[[Setup], Iterator[Case]]] = [
    sampling,
    from_python,
    scores,
    long_context,
    sessions,
]
