"""Many clients, a full queue, metrics and shutting down."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import islice
from random import Random

import pytest

from tests.fixture import dialogues
from tests.server import (
    MESSAGES,
    RESPONSES,
    chat,
    filler,
    joined,
    picture,
    request,
    said,
    wait_until,
)
from tests.server.conftest import serve
from tools.server import CHAT, events

ENDLESS = request("Hello!", ignore_eos=True, stream=True)


def running(server):
    return server.metric("vllm:num_requests_running")


def test_a_full_queue_gets_429_and_a_disconnect_frees_its_place():
    with serve("--parallel", 1, "--queue", 2) as server:
        connections = [server.send(CHAT, ENDLESS | {"stream": i != 1}) for i in range(3)]
        wait_until(lambda: server.metric("vllm:num_requests_waiting") == 2 and running(server))
        status, reply = server.call(MESSAGES, request("Hello!"))
        assert (status, reply["error"]["type"]) == (429, "rate_limit_error")
        for connection in connections:
            connection.close()
        wait_until(lambda: server.metric('vllm:request_success_total{.*"abort') == 3)
        assert said(server, "What is 2 + 2?") == "It is 4."


@pytest.mark.long
def test_headers_go_out_at_once_and_pings_follow():
    with serve("--parallel", 1) as server, closing(server.send(CHAT, ENDLESS)) as busy:
        busy.getresponse().readline()
        waiting = [
            server.send(path, request("Hi", input="Hi", stream=True))
            for path in (CHAT, MESSAGES, RESPONSES)
        ]
        chunks, messages, responses = (connection.getresponse() for connection in waiting)
        assert [chunks.readline() for _ in range(3)][2] == b": ping\n"
        assert [event["type"] for event in islice(events(messages), 2)] == ["message_start", "ping"]
        assert [event["type"] for event in islice(events(responses), 3)][
            2
        ] == "response.in_progress"
        for connection in waiting:
            connection.close()


@pytest.mark.sweep
def test_a_stream_flows_while_a_long_prompt_is_read():
    with serve("--speculate", "off") as server, closing(server.send(CHAT, ENDLESS)) as stream:
        stream.getresponse().readline()
        with closing(server.send(CHAT, request(filler(6000), max_tokens=1))) as long:
            wait_until(lambda: running(server) == 2)
            before = server.metric("vllm:generation_tokens_total")
            wait_until(lambda: server.metric("vllm:generation_tokens_total") > before + 2)
            assert running(server) == 2
            assert long.getresponse().status == 200


def test_metrics_count_what_was_done():
    with serve("--name", 'a"b') as server:
        usages = [chat(server, "Count to twenty.")["usage"] for _ in range(2)]
        page = server.ask("/metrics")
        assert server.metric("vllm:prompt_tokens_total") == 2 * usages[0]["prompt_tokens"]
        assert (
            server.metric("vllm:prefix_cache_hits_total")
            == usages[1]["prompt_tokens_details"]["cached_tokens"]
            > 0
        )
        assert server.metric("vllm:generation_tokens_total") == 2 * (
            usages[0]["completion_tokens"] - 1
        )
        assert server.metric('vllm:time_to_first_token_seconds_bucket{.*"\\+Inf') == 2
        assert running(server) == server.metric("vllm:kv_cache_usage_perc") == 0
    sample = r'[a-z0-9_:]+\{engine="0",model_name="a\\"b"(,\w+="[^"]+")?\} [0-9.e+-]+'
    assert all(
        re.fullmatch(rf"# TYPE \S+ (gauge|counter|histogram)|{sample}", line)
        for line in page.splitlines()
    )


@pytest.mark.parametrize("again", [False, True])
@pytest.mark.sweep
def test_sigterm_lets_requests_finish_and_a_second_cancels_them(again):
    with serve() as server:
        stream = server.stream(CHAT, ENDLESS | {"max_tokens": 30000 if again else 2500})
        next(stream)
        server.process.terminate()
        wait_until(lambda: server.call("/health")[0] == 503)
        assert server.call(CHAT, request("Hello!"))[0] == 503
        if again:
            server.process.terminate()
        *_, last = stream
        assert (
            last["error"]["code"] == "cancelled"
            if again
            else last["choices"][0]["finish_reason"] == "length"
        )
        assert server.process.wait(60) == 0


def visit(server, seed):
    """One request of any kind, which may hang up at any time. Returns whether it was checked."""
    random = Random(seed)
    colour = random.choice(list(dialogues.COLOURS))
    *asked, answer = random.choice([dialogues.answer, dialogues.recite, dialogues.recall])(random)[
        "messages"
    ]
    asked = [{"role": m["role"], "content": m["content"]} for m in asked]
    messages, want = (
        ([picture(colour)], f"It is {colour}.") if seed % 7 == 0 else (asked, answer["content"])
    )
    body = request(messages, enable_thinking=seed % 3 == 0)
    fate = random.random()
    if fate < 0.1:
        server.send(CHAT, body | {"stream": fate < 0.05}).close()
    elif fate < 0.3:
        with closing(server.stream(CHAT, body)) as chunks:
            list(islice(chunks, random.randint(1, 5)))
    elif fate < 0.6:
        assert (
            joined([chunk["choices"][0]["delta"] for chunk in server.stream(CHAT, body)], "content")
            == want
        )
    else:
        assert server.ask(CHAT, body)["choices"][0]["message"]["content"] == want
    return fate >= 0.3


def load(server, seeds):
    with ThreadPoolExecutor(64) as pool:
        assert sum(pool.map(lambda seed: visit(server, seed), seeds)) > len(seeds) / 2
    wait_until(lambda: running(server) + server.metric("vllm:num_requests_waiting") == 0)


def test_a_crowd_gets_right_answers_in_little_memory():
    with serve("--cache-memory", 1, "--threads", 2) as server:
        load(server, range(150))


@pytest.mark.long
def test_memory_stays_flat_under_load():
    with serve("--cache-memory", 16, "--threads", 2) as server:
        resident = []
        for first in range(0, 6000, 2000):
            load(server, range(first, first + 2000))
            resident.append(server.memory_bytes())
    print("resident bytes:", resident)
    assert resident[-1] < 1.1 * resident[0]
