"""The official clients, with every field of what they receive checked against their own types."""

import base64
import json
from typing import Literal

import anthropic
import numpy as np
import openai
import pydantic
import pytest

from tests import pictures, references
from tests.fixture.dialogues import WEATHER_TOOL
from tests.server import ANTHROPIC_TOOL, RESPONSES_TOOL, WEATHER, image_url, picture, png, user
from tests.server.conftest import serve
from tools.engine import embeddings

pytestmark = pytest.mark.unsanitized
either_way = pytest.mark.parametrize("streams", [False, True])
STRICT = {"api_key": "none", "max_retries": 0, "_strict_response_validation": True}


def openai_client(server):
    return openai.OpenAI(base_url=f"{server.url}/v1", **STRICT)


def complete(server, streams, messages, **settings):
    completions = openai_client(server).chat.completions
    settings |= {"model": "any", "messages": messages, "temperature": 0}
    if not streams:
        return completions.create(**settings).choices[0]
    state = openai.lib.streaming.chat.ChatCompletionStreamState()
    for chunk in completions.create(stream=True, **settings):
        state.handle_chunk(chunk)
    return state.get_final_completion().choices[0]


def respond(server, streams, items, **settings):
    responses = openai_client(server).responses
    settings |= {"model": "any", "input": items, "temperature": 0}
    if not streams:
        return responses.create(**settings)
    with responses.stream(**settings) as stream:
        text = "".join(e.delta for e in stream if e.type == "response.output_text.delta")
        assert text == stream.get_final_response().output_text
        return stream.get_final_response()


def converse(server, streams, messages, **settings):
    client = anthropic.Anthropic(base_url=server.url, **STRICT)
    settings |= {
        "model": "any",
        "messages": messages,
        "max_tokens": 2000,
        "extra_body": {"temperature": 0},
    }
    if not streams:
        return client.messages.create(**settings)
    with client.messages.stream(**settings) as stream:
        return stream.get_final_message()


@either_way
def test_chat_completions_use_a_tool_and_see_an_image(server, streams):
    messages, settings = [user(WEATHER)], {"tools": [WEATHER_TOOL], "reasoning_effort": "high"}
    choice = complete(server, streams, messages, **settings)
    [call] = choice.message.tool_calls
    assert (choice.finish_reason, choice.message.reasoning_content) == (
        "tool_calls",
        "I need the tool.\n",
    )
    assert (call.function.name, json.loads(call.function.arguments)) == (
        "get_weather",
        {"city": "Lima"},
    )
    messages += [
        choice.message.to_dict(),
        {"role": "tool", "tool_call_id": call.id, "content": "windy"},
    ]
    choice = complete(server, streams, messages, **settings)
    assert (choice.finish_reason, choice.message.content) == ("stop", "It is windy in Lima.")
    messages += [choice.message.to_dict(), picture("blue")]
    assert complete(server, streams, messages, **settings).message.content == "It is blue."


@either_way
def test_responses_use_a_tool_and_see_an_image(server, streams):
    items, settings = [user(WEATHER)], {"tools": [RESPONSES_TOOL], "reasoning": {"effort": "low"}}
    thought, call = respond(server, streams, items, **settings).output
    assert (thought.content[0].text, call.name) == ("I need the tool.\n", "get_weather")
    assert json.loads(call.arguments) == {"city": "Lima"}
    items += [
        thought.to_dict(),
        call.to_dict(),
        {"type": "function_call_output", "call_id": call.call_id, "output": "windy"},
    ]
    response = respond(server, streams, items, **settings)
    assert (response.status, response.output_text) == ("completed", "It is windy in Lima.")
    assert response.usage.input_tokens - response.usage.input_tokens_details.cached_tokens < 25
    parts = [
        {"type": "input_image", "image_url": image_url("blue")},
        {"type": "input_text", "text": "What colour is this?"},
    ]
    items += [*(item.to_dict() for item in response.output), user(parts)]
    assert respond(server, streams, items, **settings).output_text == "It is blue."


@either_way
def test_messages_use_a_tool_and_see_an_image(server, streams):
    messages = [user(WEATHER)]
    settings = {"tools": [ANTHROPIC_TOOL], "thinking": {"type": "enabled", "budget_tokens": 1024}}
    reply = converse(server, streams, messages, **settings)
    thought, call = reply.content
    assert (reply.stop_reason, thought.thinking) == ("tool_use", "I need the tool.\n")
    assert (call.name, call.input) == ("get_weather", {"city": "Lima"})
    counted = anthropic.Anthropic(base_url=server.url, **STRICT).messages.count_tokens(
        model="any", messages=messages, **settings
    )
    assert counted.input_tokens == reply.usage.input_tokens + reply.usage.cache_read_input_tokens

    result = {"type": "tool_result", "tool_use_id": call.id, "content": "windy"}
    messages += [{"role": "assistant", "content": reply.content}, user([result])]
    reply = converse(server, streams, messages, **settings)
    assert (reply.stop_reason, reply.content[-1].text) == ("end_turn", "It is windy in Lima.")
    assert reply.usage.input_tokens < 25
    image = {
        "type": "image",
        "source": {"type": "base64", "media_type": "image/png", "data": png("blue")},
    }
    messages += [
        {"role": "assistant", "content": reply.content},
        user([image, {"type": "text", "text": "What colour is this?"}]),
    ]
    assert converse(server, streams, messages, **settings).content[-1].text == "It is blue."


@either_way
@pytest.mark.filterwarnings("ignore:deprecated")
def test_plain_completions_give_scores(server, streams):
    prompt = (
        "<|im_start|>user\nWhat is 1 + 2?<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"
    )
    client = openai.OpenAI(
        base_url=f"{server.url}/v1", api_key="none"
    )  # its type lacks a chunk's null
    reply = client.completions.create(
        model="any", prompt=prompt, temperature=0, logprobs=2, stream=streams
    )
    choices = [chunk.choices[0] for chunk in (reply if streams else [reply])]
    scores = [choice.logprobs for choice in choices if choice.logprobs]
    tokens = [token for part in scores for token in part.tokens]
    assert "".join(choice.text for choice in choices) == "".join(tokens) == "It is 3."
    offsets = [offset for part in scores for offset in part.text_offset]
    assert offsets == [len("".join(tokens[:i])) for i in range(len(tokens))]


def test_both_list_the_model_with_its_context(server):
    [model] = openai_client(server).models.list()
    assert (model.id, model.max_model_len) == ("goose", 30000)
    [model] = anthropic.Anthropic(base_url=server.url, api_key="none").models.list()
    assert (model.id, model.max_input_tokens) == ("goose", 30000)


def test_embeddings_are_those_of_the_command(checkpoint, tmp_path):
    model, photo = checkpoint("siglip"), pictures.draw(tmp_path / "photo.png")
    url = "data:image/png;base64," + base64.b64encode(photo.read_bytes()).decode()
    want = np.concatenate([embeddings(model, "--text", "a goose"), embeddings(model, photo)])
    with serve(model=model) as server:
        create = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none").embeddings.create
        for settings in {}, {"encoding_format": "float"}:
            reply = create(model="any", input=["a goose", {"image_url": url}], **settings)
            np.testing.assert_allclose([item.embedding for item in reply.data], want, atol=1e-6)
        for wrong in {"input": "goose " * 500}, {"input": [[1]]}, {"input": "a", "dimensions": 3}:
            with pytest.raises(openai.BadRequestError):
                create(model="any", **wrong)
        assert "is an encoder" in server.call("/v1/messages", {})[1]["error"]["message"]


class Capital(pydantic.BaseModel):
    city: Literal["Lima", "Paris", "Tokyo"]
    millions: int


@pytest.mark.download
def test_both_chat_with_a_real_model():
    question = [user("What is the capital of France?")]
    with serve("--threads", 2, model=references.REAL_MODEL) as server:
        for streams in False, True:
            assert "Paris" in complete(server, streams, question, max_tokens=10**6).message.content
            assert "Paris" in respond(server, streams, question).output_text
            assert "Paris" in converse(server, streams, question).content[0].text
        parse = openai_client(server).chat.completions.parse
        reply = parse(model="any", messages=question, temperature=0, response_format=Capital)
        assert reply.choices[0].message.parsed.city == "Paris"
        tool = openai.pydantic_function_tool(Capital)
        [call] = complete(server, True, question, tools=[tool], tool_choice=tool).message.tool_calls
        Capital.model_validate_json(call.function.arguments)
