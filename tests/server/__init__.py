"""The server, as its clients see it."""

import base64
import io
import time

from PIL import Image

from tests.fixture.dialogues import COLOURS, WEATHER_TOOL
from tools.server import CHAT

MESSAGES, RESPONSES, COMPLETIONS = "/v1/messages", "/v1/responses", "/v1/completions"
FUNCTION = WEATHER_TOOL["function"]
ANTHROPIC_TOOL = {
    "name": FUNCTION["name"],
    "description": FUNCTION["description"],
    "input_schema": FUNCTION["parameters"],
}
RESPONSES_TOOL = {"type": "function", **FUNCTION}
WEATHER = "What is the weather in Lima?"


def user(content):
    return {"role": "user", "content": content}


def system(content):
    return {"role": "system", "content": content}


def assistant(content):
    return {"role": "assistant", "content": content}


def png(colour):
    file = io.BytesIO()
    Image.new("RGB", (64, 64), COLOURS[colour]).save(file, "PNG")
    return base64.b64encode(file.getvalue()).decode()


def image_url(colour):
    return f"data:image/png;base64,{png(colour)}"


def picture(colour):
    image = {"type": "image_url", "image_url": {"url": image_url(colour)}}
    return user([image, {"type": "text", "text": "What colour is this?"}])


def request(messages, **settings):
    listed = [user(messages)] if isinstance(messages, str) else messages
    return {"messages": listed, "temperature": 0, **settings}


def chat(server, messages, **settings):
    return server.ask(CHAT, request(messages, **settings))


def message_of(reply):
    return reply["choices"][0]["message"]


def said(server, messages, **settings):
    return message_of(chat(server, messages, **settings))["content"]


def deltas(server, messages, **settings):
    chunks = server.stream(CHAT, request(messages, **settings))
    return [chunk["choices"][0]["delta"] for chunk in chunks]


def joined(pieces, key):
    return "".join(piece.get(key, "") for piece in pieces)


def cached(reply):
    return reply["usage"]["prompt_tokens_details"]["cached_tokens"]


def unread(reply):
    return reply["usage"]["prompt_tokens"] - cached(reply)


def filler(tokens, seed=0):
    """Each digit is a token."""
    return str(pow(7 + seed, 4999, 10**4000 - 1)).rjust(4000, "1")[:tokens] + "3" * (tokens - 4000)


def wait_until(condition):
    deadline = time.monotonic() + 100
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)
