"""What is read again, and what is not."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.fixture.dialogues import CITIES, WEATHER_TOOL
from tests.server import (
    MESSAGES,
    assistant,
    cached,
    chat,
    filler,
    message_of,
    picture,
    request,
    system,
    unread,
    user,
    wait_until,
)
from tests.server.conftest import serve
from tools.server import CHAT

SCORED = {"max_tokens": 1, "top_logprobs": 5}


def scores(reply):
    [first] = reply["choices"][0]["logprobs"]["content"]
    return [rival["logprob"] for rival in first["top_logprobs"]]


@pytest.mark.sweep
def test_prompts_that_differ_in_a_timestamp_read_little_more_and_answer_as_if_cold():
    prompts = [f"{filler(2000)} It is 12:0{minute}." for minute in range(3)]
    with serve("--quant", "bf16") as server:
        replies = [chat(server, prompt, **SCORED) for prompt in prompts]
    with serve("--quant", "bf16") as server:
        cold = chat(server, prompts[2], **SCORED)
    assert cached(replies[0]) == cached(cold) == 0
    assert (unread(replies[1]) <= 70, unread(replies[2]) <= 15) == (True, True)
    assert scores(replies[2]) == pytest.approx(scores(cold), abs=0.05)


def agent_turns(server, think):
    """Five queries, each of a call and an answer."""
    messages, replies = [], []
    for city in [*CITIES, CITIES[0]]:
        messages.append(user(f"What is the weather in {city}?"))
        for result in [{"role": "tool", "content": "rainy"}], []:
            forced = {"tool_choice": WEATHER_TOOL if result else "none", "max_tokens": 60}
            replies.append(
                chat(server, messages, tools=[WEATHER_TOOL], enable_thinking=think, **forced)
            )
            messages += [message_of(replies[-1]), *result]
    return replies


@pytest.mark.parametrize("think", [False, True])
def test_an_agent_reads_again_only_what_renders_differently(think):
    with serve("--speculate", "off") as server:
        replies = agent_turns(server, think)
    heading = 2 if think else 4  # the tokens of the think block that a prompt ends with
    usages = [reply["usage"] for reply in replies]
    assert cached(replies[1]) == usages[0]["total_tokens"] - 2  # all but the call's last token
    for turn in range(2, 10):
        if turn % 2:
            assert cached(replies[turn]) >= usages[turn - 1]["prompt_tokens"] - heading
        else:
            assert cached(replies[turn]) == usages[turn - 2]["prompt_tokens"] - heading
    with serve("--speculate", 4) as server:
        assert list(map(cached, agent_turns(server, think))) == list(map(cached, replies))
        assert server.metric("vllm:spec_decode_num_accepted_tokens_total") > 0


def test_a_system_prompt_is_read_once_even_by_requests_that_come_together(server):
    def ask(question, tokens):
        return chat(server, [system(filler(tokens, seed=1)), user(question)], max_tokens=1)

    assert cached(ask("Hello!", 300)) == 0
    assert cached(ask("What is 1 + 1?", 300)) >= 304
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(ask, "abcd", [3000] * 4))
    assert sum(map(unread, replies)) < 3100


def test_a_billing_line_does_not_spoil_the_cache(server):
    def ask(stamp, as_blocks):
        lines = [
            f"x-anthropic-billing-header: cc_version=2.1.358.{stamp}; cch={stamp};",
            filler(500, seed=2),
        ]
        prompt = (
            [{"type": "text", "text": line} for line in lines] if as_blocks else "\n".join(lines)
        )
        return server.ask(MESSAGES, request("Hello!", system=prompt, max_tokens=1))["usage"]

    assert ask("456", True)["cache_read_input_tokens"] == 0
    assert ask("67c", True)["input_tokens"] == ask("0", False)["input_tokens"] == 4


@pytest.mark.sweep
def test_a_retry_resumes_a_prefill_that_was_cut_off():
    long = request(filler(9000), max_tokens=1, stream=True)
    with serve() as server:
        connection = server.send(CHAT, long)
        assert connection.getresponse().status == 200
        wait_until(lambda: server.metric("gander:cache_used_bytes") > 0)
        connection.close()
        wait_until(lambda: server.metric('vllm:request_success_total{.*"abort'))
        assert 400 < cached(server.ask(CHAT, long | {"stream": False})) < 9000


@pytest.mark.sweep
def test_conversations_keep_within_the_budget_while_they_are_saved(tmp_path):
    conversations = [[system(filler(100, seed))] for seed in range(4)]
    with serve("--cache-memory", 4, "--cache-folder", tmp_path / "cache") as server:
        for turn in range(200):
            messages = conversations[turn % 4]
            messages.append(user("a"))
            assert unread(chat(server, messages, max_tokens=1)) < (25 if turn >= 4 else 130)
            messages.append(assistant("b"))
            assert 0 < server.metric("gander:cache_used_bytes") <= 4 << 20
    with serve("--cache-memory", 4, "--cache-folder", tmp_path / "cache") as server:
        assert all(unread(chat(server, [*m, user("a")], max_tokens=1)) < 25 for m in conversations)


def test_a_cache_folder_outlasts_a_restart_and_damage(tmp_path, checkpoint):
    folder = tmp_path / "cache"
    folder.mkdir()
    (folder / "notes.prefix").write_text("not the server's")
    messages = [
        user("Remember the word tiger."),
        assistant("I will remember it."),
        picture("green"),
    ]
    with serve("--cache-folder", folder) as server:
        chat(server, [picture("red")])  # so that the other's tokens differ in the next run
        first = chat(server, messages, **SCORED)
    with serve("--cache-folder", folder) as server:
        again = chat(server, messages, **SCORED)
        assert (unread(again), scores(again)) == (4, scores(first))
        assert (
            message_of(chat(server, [*messages[:2], picture("blue")]))["content"] == "It is blue."
        )
    for options in {"model": checkpoint("ratio2")}, {}:
        with serve(
            "--cache-folder", folder, "--quant", "q8" if options else "bf16", **options
        ) as server:
            assert cached(chat(server, messages, **SCORED)) == 0

    for file in folder.glob("????????????????.prefix"):
        assert file.stat().st_mode & 0o77 == 0
        file.write_bytes(file.read_bytes()[:-20] + bytes(20 * [1]))
    with serve("--cache-folder", folder, "--cache-disk", 1) as server:
        again = chat(server, messages, **SCORED)
        assert (cached(again), scores(again)) == (0, scores(first))
        for seed in range(6):
            chat(server, filler(500, seed), max_tokens=1)
    assert 1 << 19 < sum(file.stat().st_size for file in folder.iterdir()) <= (1 << 20) + 16
    assert (folder / "notes.prefix").exists()
