"""Tokenizing, schemas, the server's APIs, and opening a model's files."""

import json
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from random import Random
from string import ascii_lowercase, digits
from typing import Any

import gander
import gguf
import numpy as np
from tokenizers import Tokenizer

from tools.engine import ROOT, gander_json
from tools.server import CHAT, Server
from tools.sweep import TOKENS, Case, Setup, Timer, launched, timed, user, words

Json = dict[str, Any]

LONG = 10_000_000  # bytes
MESSAGES, COUNT = "/v1/messages", "/v1/messages/count_tokens"
QUESTION = "List some birds of the coast as JSON, with all that you know of each."


def tokenizer_file(setup: Setup) -> Path:
    return Path(gander_json("pull", setup.model)["folder"]) / "tokenizer.json"


def posted(server: Server, path: str, body: Json) -> Timer:
    return timed(server.ask, path, json.dumps(body, ensure_ascii=False).encode())


def long_texts() -> Iterator[tuple[str, str]]:
    random = Random(0)
    code = "".join(path.read_text() for path in sorted(ROOT.glob("src/*/*.c"))).splitlines(True)
    han = [chr(0x4E00 + i) for i in range(3000)] + ["，", "。"] * 100
    yield "prose", words(LONG // 5)
    yield "code", "".join(random.choices(code, k=LONG // 30))
    yield "Chinese", "".join(random.choices(han, k=LONG // 3))
    yield "one word", "".join(random.choices(ascii_lowercase, k=LONG))
    yield "spaces", "x".join(" " * random.randrange(200_000) for _ in range(120))
    yield "digits", "".join(random.choices(digits, k=LONG))


def tokenizing(setup: Setup) -> Iterator[Case]:
    file = str(tokenizer_file(setup))
    peer = Tokenizer.from_file(file)
    with Server(setup.model) as server:
        for name, text in [("a line", QUESTION), *long_texts()]:
            text, lengthy = text[:LONG], text != QUESTION
            job = f"Tokenize 10 MB: {name}" if lengthy else f"Tokenize {name}"
            count = posted(server, COUNT, {"messages": user(text)})
            command = launched("tokenize", setup.model, stdin=text.encode())
            if lengthy:
                theirs = cache(timed(peer.encode_batch_fast, [text]))
                yield Case(job, "CLI", command, "tokenizers", theirs, lengthy)
                yield Case(job, "HTTP", count, "tokenizers", theirs, lengthy)
            else:
                yield Case(job, "CLI", command, "a launch", launched("--version"))
                yield Case(job, "HTTP", count, "GET /health", timed(server.ask, "/health"))


def record(fields: int, seed: int = 0) -> Json:
    choices = sorted({words(2, seed + i) for i in range(fields)})
    kinds: list[Json] = [
        {"type": "string", "maxLength": 12},
        {"type": "integer", "minimum": 0, "maximum": 1000},
        {"type": "boolean"},
        {"type": "string", "pattern": "^[A-Z][a-z]{2,8}-\\d{3}$"},
        {"enum": choices},
        {"type": "string", "minLength": 200, "maxLength": 2000},
        {"type": "string", "format": "date-time"},
        {"type": "array", "items": {"type": "number"}},
    ]
    properties = {
        f"field_{i}": kinds[i % len(kinds)] | {"description": words(8, i)} for i in range(fields)
    }
    return {"type": "object", "properties": properties, "required": list(properties)}


def tools(count: int, **options: bool) -> list[Json]:
    return [
        {"name": f"tool_{i}", "description": words(40, i), "input_schema": record(8, i), **options}
        for i in range(count)
    ]


def reply(server: Server, path: str = CHAT, tokens: int = TOKENS, **settings: object) -> Timer:
    """Its prompt is cached. A reply that ends early is scaled to its full length."""
    key = {"/v1/completions": "prompt", "/v1/responses": "input"}.get(path)
    body: Json = {key: QUESTION} if key else {"messages": user(QUESTION)}
    data = json.dumps(body | {"max_tokens": tokens, "seed": 1} | settings).encode()
    before = server.metric("vllm:generation_tokens_total")
    server.ask(path, data)
    scale = tokens / (server.metric("vllm:generation_tokens_total") - before)
    timer = timed(server.ask, path, data)
    return lambda: timer() * scale


def schemas(setup: Setup) -> Iterator[Case]:
    forms: dict[str, Json] = {
        "any JSON object": {"type": "object"},
        "a small schema": {"type": "array", "items": record(3), "minItems": 20},
        "200 fields": record(200),
        "long strings": {"type": "array", "items": {"minLength": 40, "maxLength": 60}},
        "5,000 choices": {"items": {"enum": [words(4, i) for i in range(5000)]}, "minItems": 20},
    }
    with Server(setup.model, "--speculate", "off") as server:
        for tokens in (1, TOKENS):
            for name, schema in forms.items():
                form = {"type": "json_schema", "schema": schema}
                bound = reply(server, tokens=tokens, response_format=form)
                free = reply(server, tokens=tokens, metadata=form, ignore_eos=True)
                yield Case(f"A reply of {tokens}: {name}", "HTTP", bound, "not enforced", free)
            strict, loose = (tools(100, strict=s, defer_loading=True) for s in (True, False))
            bound = reply(server, MESSAGES, tokens, tools=strict, tool_choice={"type": "any"})
            free = reply(server, MESSAGES, tokens, tools=loose, ignore_eos=True)
            yield Case(f"A reply of {tokens}: 100 strict tools", "HTTP", bound, "not strict", free)


def apis(setup: Setup) -> Iterator[Case]:
    llm = gander.LLM(setup.model, speculate=False)
    stops = [words(3, i) + "\a" for i in range(64)]
    with Server(setup.model, "--speculate", "off") as server:
        for tokens in (1, TOKENS):
            made = len(llm.chat(QUESTION, max_tokens=tokens, seed=1).tokens)
            engine = timed(llm.chat, QUESTION, max_tokens=made, seed=1)
            plain = reply(server, tokens=made)
            yield Case(f"A reply of {made}: chat", "HTTP", plain, "the library", engine)
        plain = reply(server, ignore_eos=True)
        variants: list[tuple[str, str, Json]] = [
            ("chat, streamed", CHAT, {"stream": True}),
            ("chat, 64 stop strings", CHAT, {"stop": stops}),
            ("chat, top 20 logprobs", CHAT, {"top_logprobs": 20}),
            ("chat, top 20 logprobs, streamed", CHAT, {"top_logprobs": 20, "stream": True}),
        ]
        for api in ("completions", "responses", "messages"):
            variants += [
                (api, f"/v1/{api}", {}),
                (f"{api}, streamed", f"/v1/{api}", {"stream": True}),
            ]
        for name, path, settings in variants:
            timer = reply(server, path, ignore_eos=True, **settings)
            yield Case(f"A reply of {TOKENS}: {name}", "HTTP", timer, "plain chat", plain)


def agent_history(turns: int) -> Iterator[Json]:
    for i in range(turns):
        values = {"field_0": words(20, i), "field_7": [i, i / 7]}
        call = {"type": "tool_use", "name": "tool_0", "input": values}
        result = {"type": "tool_result", "content": words(200, i)}
        yield {"role": "assistant", "content": [{"type": "text", "text": words(30, -i)}, call]}
        yield {"role": "user", "content": [result]}


def requests(setup: Setup) -> Iterator[Case]:
    with Server(setup.model) as server:
        for count in (100, 1000):
            body = {"tools": tools(count), "messages": [*user("Go."), *agent_history(5 * count)]}
            flat = posted(server, COUNT, {"messages": user(json.dumps(body, ensure_ascii=False))})
            job = f"A prompt of {count:,} tools and {10 * count:,} messages"
            yield Case(job, "HTTP", posted(server, COUNT, body), "its JSON as one message", flat)


def write_gguf(path: Path, tokenizer: Json) -> None:
    """A real vocabulary, which is most of any header, on one narrow layer."""
    tokens, width = list(tokenizer["vocab"]), 32
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(1)
    writer.add_head_count(1)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(width)
    writer.add_token_list(tokens)
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in tokenizer["merges"]])
    writer.add_tensor("token_embd.weight", np.zeros((len(tokens), width), np.float16))
    for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
        writer.add_tensor(f"{name}.weight", np.zeros(width, np.float32))
    for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
        writer.add_tensor(f"blk.0.{name}.weight", np.zeros((width, width), np.float16))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def opening(setup: Setup) -> Iterator[Case]:
    path = setup.folder / "narrow.gguf"
    write_gguf(path, json.loads(tokenizer_file(setup).read_text())["model"])
    for name, model in (("a checkpoint", setup.model), ("a GGUF", path)):
        yield Case(f"Describe {name}", "CLI", launched("info", model), "no model", launched("info"))


GROUPS: list[Callable[[Setup], Iterator[Case]]] = [tokenizing, schemas, apis, requests, opening]
