"""Bad requests, and who may make any."""

import json
from contextlib import closing
from http.client import HTTPConnection

import pytest

from tests.conftest import refusal
from tests.fixture.dialogues import WEATHER_TOOL
from tests.server import COMPLETIONS, MESSAGES, RESPONSES, image_url, request, said, system, user
from tests.server.conftest import serve
from tools.seeded import FIXTURE
from tools.server import CHAT

APIS = CHAT, RESPONSES, MESSAGES
ODD_SCHEMA = {"type": "array", "uniqueItems": True}


def complaint(server, path, body, status=400, headers=None):
    got, reply = server.call(path, body, headers or {})
    assert got == status, reply
    assert set(reply) == ({"type", "error"} if path == MESSAGES else {"error"})
    assert set(reply["error"]) == {"type", "message"} | (
        set() if path == MESSAGES else {"param", "code"}
    )
    return reply["error"]["message"]


def body_for(path, messages, **settings):
    return {"input" if path == RESPONSES else "messages": messages, **settings}


def with_image(path, url):
    source = (
        {"type": "base64", "data": url.split(",")[1]} if "," in url else {"type": "url", "url": url}
    )
    part = (
        {"type": "image", "source": source}
        if path == MESSAGES
        else {"type": "input_image", "image_url": url}
    )
    return body_for(path, [user([part])], stream=True)


@pytest.mark.parametrize("path", APIS)
def test_each_api_refuses_in_its_own_shape(server, path):
    enforced = {"type": "json_schema", "schema": ODD_SCHEMA}
    hello = body_for(path, [user("Hello!")], stream=True)
    formats = {
        "response_format": enforced,
        "text": {"format": enforced},
        "output_config": {"format": enforced},
    }
    for body, words in [
        (b'{"messages": [', "not JSON"),
        (b'{"a": "\xff"}', "not JSON"),
        (b"", "not JSON"),
        (b"[]", "JSON object"),
        (b"[" * 100_000, "nested"),
        (b"[" + b"0," * 3_000_000, "values"),
        (body_for(path, []), "message"),
        (body_for(path, [{"role": "goose", "content": "Honk"}]), "no role 'goose'"),
        (body_for(path, [user(7)]), "content must be"),
        (body_for(path, [user([{"type": "input_audio"}])]), "input_audio"),
        (with_image(path, image_url("red")[:90]), "cut off"),
        (with_image(path, "data:image/png;base64,!!!!"), "base64"),
        (with_image(path, "data:image/png;base64,"), "image"),
        (with_image(path, f"file://{FIXTURE}/config.json"), "reads no file"),
        (with_image(path, f"{server.url}/health"), "fetches no URL"),
        (hello | formats, "uniqueItems"),
        (hello | {"temperature": -1}, "temperature"),
        (hello | {"top_p": "1"}, "top_p must be a number"),
        (hello | {"max_tokens": 0}, "max_tokens"),
        (hello | {"n": 2}, "n is not supported"),
        (hello | {"previous_response_id": "resp_1"}, "previous_response_id"),
        (hello | {"stop": [""]}, "stop string"),
        (hello | {"logit_bias": {"-1": 1}}, "bias"),
        (hello | {"tool_choice": {"type": "tool", "name": "absent"}}, "tool_choice"),
    ]:
        assert words in complaint(server, path, body), body
    assert "64 MiB" in complaint(server, path, b" " * ((64 << 20) + 1), 413)
    assert "takes POST" in complaint(server, path, None, 405)
    assert said(server, "What is 2 + 2?") == "It is 4."


def test_only_a_strict_tool_needs_a_schema_that_can_be_enforced(server):
    function = {"name": "f", "parameters": {"type": "object", "properties": {"a": ODD_SCHEMA}}}
    assert server.ask(CHAT, request("Hello!", max_tokens=1, tools=[{"function": function}]))
    assert "uniqueItems" in complaint(
        server, CHAT, request("Hello!", tools=[{"function": function | {"strict": True}}])
    )
    assert "token ids" in complaint(server, COMPLETIONS, {"prompt": [1, -1]})


def test_a_file_with_a_byte_order_mark_is_a_body_too(server):
    body = (
        b"\xef\xbb\xbf"
        + json.dumps(request("What is 2 + 2?"), indent=1).replace("\n", "\r\n").encode()
    )
    assert server.ask(CHAT, body)["choices"][0]["message"]["content"] == "It is 4."


def test_a_full_context_gets_the_errors_that_agents_compact_on():
    with serve("--context", 100) as server:
        for path in CHAT, RESPONSES:
            status, reply = server.call(path, body_for(path, [user("1" * 200)], stream=True))
            assert (status, reply["error"]["code"]) == (400, "context_length_exceeded")
            assert "maximum context length is 100 tokens" in reply["error"]["message"]
        assert (
            complaint(server, MESSAGES, request("1" * 200))
            == "prompt is too long: 212 tokens > 100 maximum"
        )
        reply = server.ask(MESSAGES, request("Hello!", max_tokens=32000, ignore_eos=True))
        assert reply["stop_reason"] == "model_context_window_exceeded"
        assert reply["usage"]["input_tokens"] + reply["usage"]["output_tokens"] == 100


def test_foreign_hosts_and_origins_are_refused(server):
    for host in "example.test", f"127.0.0.1.example.test:{server.port}", "192.0.2.1":
        assert "--allow-host" in complaint(server, "/health", None, 403, {"Host": host})
    for origin in "http://example.test", "null", "http://127.0.0.1:1":
        assert "--allow-origin" in complaint(
            server, CHAT, request("Hello!"), 403, {"Origin": origin}
        )
    for headers in {"Origin": server.url}, {"Host": "LOCALHOST:1"}, {"Host": "[::1]:1"}:
        assert server.ask("/health", None, headers) == {"status": "ok"}


def test_a_key_and_allowed_names(monkeypatch):
    monkeypatch.setenv("GANDER_API_KEY", "s3cret")
    with serve("--allow-host", "goose.test", "--allow-origin", "https://app.test") as server:
        for headers in {}, {"Authorization": "Bearer s3cre"}, {"x-api-key": "s3creT"}:
            for path in *APIS, "/v1/models", "/metrics":
                assert "API key" in complaint(server, path, {}, 401, headers)
        for headers in (
            {"Authorization": "bearer s3cret"},
            {"x-api-key": "s3cret", "Host": "goose.test"},
        ):
            assert server.ask("/v1/models", None, headers)
        assert server.ask("/health")
        with closing(HTTPConnection("127.0.0.1", server.port)) as connection:
            asking = {"Origin": "https://app.test", "Access-Control-Request-Headers": "x-api-key"}
            connection.request("OPTIONS", CHAT, headers=asking)
            response = connection.getresponse()
            allowed = [
                response.getheader(f"Access-Control-Allow-{what}") for what in ("Origin", "Headers")
            ]
            assert (response.status, allowed) == (200, list(asking.values()))


def test_the_command_refuses_an_open_address_and_a_port_in_use(server):
    assert "--api-key" in refusal("serve", FIXTURE, "--host", "0.0.0.0", status=2)
    assert "--port" in refusal("serve", FIXTURE, "--port", server.port)


def test_prompts_are_not_logged(server):
    server.ask(
        CHAT, request([system("swordfish"), user("swordfish")], max_tokens=1, tools=[WEATHER_TOOL])
    )
    server.call(CHAT, b'{"swordfish')
    server.call("/swordfish?swordfish")
    assert CHAT in server.log()
    assert "swordfish" not in server.log()
