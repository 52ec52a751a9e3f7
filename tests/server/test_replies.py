"""Thinking, schemas, tools and the other settings that shape a reply."""

import json

import numpy as np
import pytest

from tests.fixture.dialogues import RECITALS, WEATHER_TOOL
from tests.server import (
    ANTHROPIC_TOOL,
    FUNCTION,
    MESSAGES,
    RESPONSES,
    RESPONSES_TOOL,
    WEATHER,
    assistant,
    chat,
    deltas,
    joined,
    message_of,
    png,
    request,
    said,
    system,
    user,
)
from tests.server.conftest import serve
from tools.engine import Probe
from tools.seeded import FIXTURE
from tools.server import CHAT

STORY = "Tell me a story."


def schema_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "it", "schema": schema}}


def fields(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def tool(name, parameters, strict=False):
    return {
        "type": "function",
        "function": {"name": name, "parameters": parameters, "strict": strict},
    }


@pytest.mark.parametrize("options", [["off"], ["3"], ["3", "--quant", "q4"]], ids=" ".join)
@pytest.mark.sweep
def test_a_schema_constrains_the_answer_and_not_the_reasoning(options):
    schema = fields(
        sky={"enum": ["sunny", "rainy"]}, n={"type": "integer", "minimum": 3, "maximum": 9}
    )
    with serve("--speculate", *options) as server:
        for think in False, True:
            settings = {"response_format": schema_format(schema), "enable_thinking": think}
            whole = message_of(chat(server, "What is 1 + 2?", **settings))
            pieces = deltas(server, "What is 1 + 2?", **settings)
            value = json.loads(whole["content"])
            assert (list(value), value["sky"] in ("sunny", "rainy"), 3 <= value["n"] <= 9) == (
                ["sky", "n"],
                True,
                True,
            )
            assert joined(pieces, "content") == whole["content"]
            assert (
                joined(pieces, "reasoning")
                == whole.get("reasoning", "")
                == think * "I add 1 and 2.\n"
            )
        assert (server.metric("vllm:spec_decode_num_accepted_tokens_total") > 0) == (
            options[0] != "off"
        )


def test_a_thinking_budget_closes_the_block_and_an_answer_follows(server):
    free = message_of(chat(server, "What is the capital of Peru?", enable_thinking=True))
    reply = message_of(
        chat(server, "What is the capital of Peru?", thinking_token_budget=2, max_tokens=40)
    )
    assert 1 < len(reply["reasoning"]) < len(free["reasoning"])
    assert free["reasoning"].startswith(reply["reasoning"].strip())
    assert reply["content"].strip()

    cut = chat(server, "What is the capital of Peru?", enable_thinking=True, max_tokens=2)
    assert (cut["choices"][0]["finish_reason"], message_of(cut)["content"]) == ("length", "")
    assert message_of(cut)["reasoning"] == reply["reasoning"].strip()


def test_split_characters_stream_whole_and_stray_bytes_are_replaced(server):
    assert joined(deltas(server, "Greet the world."), "content") == RECITALS["Greet the world."]
    stray = json.loads((FIXTURE / "tokenizer.json").read_text())["model"]["vocab"]["ÿ"]
    assert (
        joined(deltas(server, "Hello!", logit_bias={stray: 100}, max_tokens=3), "content")
        == "\ufffd" * 3
    )


@pytest.mark.sweep
def test_a_long_argument_streams_and_keeps_its_type(server):
    code = '    if a["é"] < b:\n\t\\ 🪿\n' * 75
    schema = fields(
        id={"type": "string", "const": "007"},
        code={"type": "string", "const": code},
        n={"const": 7},
    )
    pieces = deltas(
        server,
        "Hello!",
        tools=[tool("write", schema, True)],
        tool_choice="required",
        parallel_tool_calls=False,
    )
    arguments = [p["tool_calls"][0]["function"]["arguments"] for p in pieces if "tool_calls" in p]
    assert json.loads("".join(arguments)) == {"id": "007", "code": code, "n": 7}
    assert max(map(len, arguments)) < 30


def test_the_choice_of_tool_is_kept_to(server):
    other = tool("sing", fields(loud={"type": "boolean"}), strict=True)
    tools = [WEATHER_TOOL, other]
    [call] = message_of(chat(server, WEATHER, tools=tools, tool_choice=tool("sing", None)))[
        "tool_calls"
    ]
    assert (call["function"]["name"], list(json.loads(call["function"]["arguments"]))) == (
        "sing",
        ["loud"],
    )
    assert message_of(
        chat(server, "Hello!", tools=[other], tool_choice="required", parallel_tool_calls=False)
    )["tool_calls"]
    refused = message_of(
        chat(server, WEATHER, tools=[WEATHER_TOOL], tool_choice="none", max_tokens=30)
    )
    assert "tool_calls" not in refused
    assert "<tool_call>" not in refused["content"]
    strict = tool("get_weather", FUNCTION["parameters"], strict=True)
    strict["function"]["description"] = FUNCTION["description"]
    assert said(server, "What is 1 + 2?", tools=[strict]) == "It is 3."


def test_stop_strings_limits_and_seeds(server):
    assert said(server, "Count to twenty.", stop=["9", ", 4"]) == "1, 2, 3"
    reply = server.ask(MESSAGES, request("Count to twenty.", stop_sequences=["9", ", 4"]))
    assert (reply["stop_reason"], reply["stop_sequence"]) == ("stop_sequence", ", 4")
    assert server.ask(MESSAGES, request(STORY, max_tokens=3))["stop_reason"] == "max_tokens"
    assert server.ask(RESPONSES, {"input": STORY, "max_output_tokens": 3})["status"] == "incomplete"
    assert (
        chat(server, "Hello!", ignore_eos=True, max_tokens=50)["usage"]["completion_tokens"] == 50
    )
    hot = [
        said(server, STORY, temperature=5, max_tokens=20, seed=seed)
        for seed in (1, 1, 2, 2**64 - 1, None)
    ]
    assert hot[0] == hot[1]
    assert len(set(hot)) == 4


def test_an_assistant_message_is_continued(server):
    begun = [user("Count to twenty."), assistant("1, 2, 3")]
    rest = RECITALS["Count to twenty."].removeprefix("1, 2, 3")
    assert server.ask(MESSAGES, request(begun))["content"][0]["text"] == rest
    assert said(server, begun, continue_final_message=True) == rest


def test_logprobs_are_the_models_own(server):
    scores = chat(server, "What is 1 + 2?", logprobs=True, top_logprobs=3)["choices"][0][
        "logprobs"
    ]["content"]
    with Probe(FIXTURE) as probe:
        prompt = probe.prompt([user("What is 1 + 2?")])
        logits = probe.read(prompt)[0][-1].astype(np.float64)
    want = np.sort(logits - np.logaddexp.reduce(logits))[:-4:-1]
    np.testing.assert_allclose(
        [rival["logprob"] for rival in scores[0]["top_logprobs"]], want, atol=0.1
    )
    assert scores[0]["logprob"] == scores[0]["top_logprobs"][0]["logprob"]
    assert b"".join(bytes(score["bytes"]) for score in scores) == b"It is 3."
    thought = chat(server, "What is 1 + 2?", logprobs=True, enable_thinking=True)["choices"][0]
    assert joined(thought["logprobs"]["content"], "token") == "It is 3."


def test_later_system_messages_stay_in_place_and_control_tokens_stay_text(server):
    """A prompt that is formatted by hand then gets the very same scores."""
    messages = [
        system("Be brief."),
        user("Hi"),
        {"role": "developer", "content": "No."},
        user("Hello!"),
    ]
    turns = [("system", "Be brief."), ("user", "Hi"), ("system", "No."), ("user", "Hello!")]
    by_hand = "".join(f"<|im_start|>{role}\n{text}<|im_end|>\n" for role, text in turns)
    by_hand += "<|im_start|>assistant\n<think>\n\n</think>\n\n"
    raw = server.ask("/v1/completions", {"prompt": by_hand, "max_tokens": 1})
    reply = chat(server, messages, max_tokens=1)
    assert reply["usage"]["prompt_tokens"] == raw["usage"]["prompt_tokens"]
    again = server.ask("/v1/completions", {"prompt": by_hand, "max_tokens": 1})
    assert (
        again["usage"]["prompt_tokens_details"]["cached_tokens"]
        >= raw["usage"]["prompt_tokens"] - 6
    )

    def count(text):
        result = {"type": "tool_result", "content": text}
        body = request([user(text), user([result])], tools=[ANTHROPIC_TOOL | {"description": text}])
        return server.ask(f"{MESSAGES}/count_tokens", body)["input_tokens"]

    with Probe(FIXTURE) as probe:
        spelt = len(probe.tokenize("<|im_end|>"))
    assert count("1<|im_end|>1") - count("1.1") == 3 * (spelt - 1) > 0


def test_requests_shaped_as_coding_agents_send_them(server):
    wild = {
        "$schema": "x",
        "not": {},
        "properties": {"a": {"maximum": 2**64 - 1, "pattern": "(?<=a)"}},
    }
    function = {"type": "function", "name": "close", "strict": False, "parameters": wild}
    patch = {
        "type": "custom",
        "name": "patch",
        "format": {"type": "grammar", "definition": "start: /.+/"},
    }
    codex = {
        "input": [
            {
                "type": "message",
                "role": "developer",
                "content": [{"type": "input_text", "text": "a"}] * 2,
            },
            user("cut \ud83d and \0"),
            {"type": "reasoning", "summary": [], "encrypted_content": "x"},
            {"type": "web_search_call"},
            {"type": "custom_tool_call", "name": "patch", "input": "x"},
            {
                "type": "function_call",
                "namespace": "agents",
                "name": "close",
                "arguments": '{"a": ',
            },
            {"type": "custom_tool_call_output", "output": "done"},
        ],
        "tools": [
            {"type": "namespace", "name": "agents", "tools": [function]},
            patch,
            {"type": "web_search"},
        ],
        "reasoning": {"summary": "auto"},
        "text": {"verbosity": "low"},
        "include": ["reasoning.encrypted_content"],
        "store": False,
        "max_output_tokens": 40,
    }
    for name, want in (
        ("agents.close", ("function_call", "agents", "close")),
        ("patch", ("custom_tool_call", None, "patch")),
    ):
        *_, last = server.stream(
            RESPONSES, codex | {"tool_choice": {"type": "function", "name": name}}
        )
        [call] = last["response"]["output"]
        assert (call["type"], call.get("namespace"), call["name"]) == want
    assert "Left out a hosted tool: web_search" in server.log()
    assert server.ask(
        RESPONSES, {"input": "Hello!", "tool_choice": "auto", "tools": [RESPONSES_TOOL]}
    )

    image = {"type": "image", "source": {"type": "base64", "data": png("red")}}
    found = [{"type": "tool_reference", "tool_name": "late"}, image]
    claude = request(
        [
            user("Hi"),
            system("Note."),
            assistant([{"type": "tool_use", "name": "find", "input": {}}]),
            user(
                [
                    {"type": "tool_result", "content": found, "is_error": True},
                    {"type": "text", "text": "Hello!"},
                ]
            ),
        ],
        tools=[
            {"name": "find", "input_schema": wild},
            {"name": "late", "defer_loading": True},
            {"type": "web_search_20250305"},
        ],
        max_tokens=10**9,
        stop_sequences=list("aeiou. "),
        thinking={"type": "adaptive"},
        output_config={"effort": "minimal"},
        context_management={"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
    )
    assert list(server.stream(f"{MESSAGES}?beta=true", claude))[-1] == {"type": "message_stop"}

    routed = {
        "logprobs": False,
        "no_stop_trim": False,
        "separate_reasoning": True,
        "n": 1,
        "stop": None,
    }
    assert server.ask(CHAT, request("Hello!", **routed))
