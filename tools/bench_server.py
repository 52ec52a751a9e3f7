"""The server beside llama.cpp's: an agent trace, eight clients, and one client against the CLI.

Earlier replies in the trace are scripted, so that every server gets the same requests.
"""

import argparse
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing
from dataclasses import replace
from functools import partial
from statistics import median
from typing import Any

from tools import peers
from tools.engine import ROOT, gander_json
from tools.peers import Peer
from tools.server import CHAT, Client, Server

CONVERSATIONS, TURNS, QUERY_EVERY, EDITED_TURN = 3, 10, 4, 6
SYSTEM_TOKENS, RESULT_TOKENS, REPLY_TOKENS = 4000, 200, 128
CLIENTS = 8
QUESTION = "Explain how a bicycle stays upright."
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": name,
            "description": f"{name.capitalize()} a file of the project.",
            "parameters": {"type": "object", "properties": {"path": {"type": "string"}}},
        },
    }
    for name in ("read", "search", "check")
]
PLAIN = {"temperature": 0, "chat_template_kwargs": {"enable_thinking": False}}

Messages = list[dict[str, Any]]


def passages(model: str) -> Callable[[int], str]:
    """Gives about so many tokens of the licence and the kernels, and never the same twice."""
    files = [ROOT / "LICENSE", *sorted((ROOT / "src/kernels").glob("*.[ch]"))]
    words = re.findall(r"\s*\S+", re.sub(" +", " ", "".join(file.read_text() for file in files)))

    def take(tokens: int) -> str:
        sample = "".join(words[: tokens * 2 // 3]).encode()
        per_word = len(gander_json("tokenize", model, stdin=sample)["tokens"]) / (tokens * 2 // 3)
        return "".join(words.pop(0) for _ in range(round(tokens / per_word)))

    return take


def conversation(system: str, take: Callable[[int], str]) -> Iterator[Messages]:
    """Each query leads to three calls. One turn goes back and rewords the last query."""
    messages: Messages = [{"role": "system", "content": system}]
    query = 0
    for turn in range(TURNS):
        if turn == EDITED_TURN:
            messages[query:] = [{"role": "user", "content": take(40)}]
        elif not query or len(messages) - query == 2 * QUERY_EVERY - 1:
            messages += [{"role": "assistant", "content": take(60)}] * bool(query)
            query = len(messages)
            messages.append({"role": "user", "content": take(40)})
        else:
            function = {"name": "read", "arguments": f'{{"path": "src/file{turn}.c"}}'}
            call = {"id": f"call{turn}", "type": "function", "function": function}
            messages.append({"role": "assistant", "content": "", "tool_calls": [call]})
            messages.append(
                {"role": "tool", "tool_call_id": f"call{turn}", "content": take(RESULT_TOKENS)}
            )
        yield list(messages)


def agent_trace(model: str) -> list[Messages]:
    take = passages(model)
    system = take(SYSTEM_TOKENS)
    turns = zip(*(conversation(system, take) for _ in range(CONVERSATIONS)), strict=True)
    return [messages for turn in turns for messages in turn]


def time_trace(server: Client, trace: list[Messages]) -> dict[str, float]:
    """A reply of one token ends when the first would come."""
    start = time.perf_counter()
    usages = [
        server.ask(CHAT, {"messages": m, "tools": TOOLS, "max_tokens": 1, **PLAIN})["usage"]
        for m in trace
    ]
    return {
        "agent trace, seconds to first tokens": time.perf_counter() - start,
        "agent trace, tokens read": sum(
            u["prompt_tokens"] - u.get("prompt_tokens_details", {}).get("cached_tokens", 0)
            for u in usages
        ),
        "agent trace, peak MB": server.memory_bytes("VmHWM") / 1e6,
    }


def stream(server: Client, question: str) -> tuple[int, float]:
    """Its tokens, and the seconds from the first to the last."""
    request = {
        "messages": [{"role": "user", "content": question}],
        "max_tokens": REPLY_TOKENS,
        "ignore_eos": True,
        "stream_options": {"include_usage": True},
        **PLAIN,
    }
    with closing(server.stream(CHAT, request)) as chunks:
        timed = [(time.perf_counter(), chunk) for chunk in chunks]
    first = next(at for at, c in timed if c["choices"] and c["choices"][0]["delta"].get("content"))
    return timed[-1][1]["usage"]["completion_tokens"], timed[-1][0] - first


def time_clients(server: Client) -> dict[str, float]:
    tokens, seconds = stream(server, QUESTION)
    start = time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as pool:
        replies = list(
            pool.map(partial(stream, server), (f"{i}. {QUESTION}" for i in range(CLIENTS)))
        )
    together = sum(count for count, _ in replies) / (time.perf_counter() - start)
    return {"one client, tokens/s": (tokens - 1) / seconds, "eight clients, tokens/s": together}


def time_cli(model: str, options: list[object]) -> dict[str, float]:
    reply = gander_json(
        "run",
        model,
        QUESTION,
        "--temperature",
        0,
        "--no-think",
        "--max-tokens",
        REPLY_TOKENS,
        *options,
    )
    return {"one client, tokens/s": reply["decode_tokens_per_s"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a Hugging Face name or a folder")
    parser.add_argument("--quant", default="q8")
    parser.add_argument("--peer", action="append", default=[], metavar=peers.METAVAR)
    parser.add_argument("--only", choices=["trace", "clients"])
    parser.add_argument("--no-flash", action="store_true", help="for the peers' attention")
    parser.add_argument("--cache-memory", metavar="MIB", help="for Gander")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--threads", type=int, default=gander_json("info")["machine"]["threads"])
    args = parser.parse_args()
    # Seeded weights repeat themselves, which drafts would gain from.
    options = ["--quant", args.quant, "--threads", args.threads, "--speculate", "off"]
    options += ["--cache-memory", args.cache_memory] * bool(args.cache_memory)
    starts: dict[str, Callable[..., AbstractContextManager[Client]]] = {
        "Gander": lambda *_: Server(args.model, *options)
    }
    for text in args.peer:
        peer = replace(Peer.parse(text, args.threads), flash=not args.no_flash)
        starts[str(peer)] = partial(peer.server, "--jinja", "-c", 32768)
    trace = agent_trace(args.model)
    time_cli(args.model, options)  # prepares the weights

    figures: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for _ in range(args.runs):
        turn = {"Gander's CLI": time_cli(args.model, options)} if args.only != "trace" else {}
        for name, start in starts.items():
            turn[name] = {}
            if args.only != "trace":
                with start("-np", CLIENTS) as server:
                    turn[name] |= time_clients(server)
            if args.only != "clients":
                with start() as server:
                    turn[name] |= time_trace(server, trace)
        for name, measured in turn.items():
            for figure, value in measured.items():
                figures[figure][name].append(value)

    print(f"In {args.quant}, the median of {args.runs} runs, and Gander's over it")
    for figure, contenders in figures.items():
        print(figure)
        for name, values in contenders.items():
            ratio = median(contenders["Gander"]) / median(values)
            print(f"{median(values):10.1f}{ratio:7.2f}  {name}")


if __name__ == "__main__":
    main()
