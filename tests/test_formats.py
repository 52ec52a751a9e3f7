"""The formats that descend from Qwen3.5's, each as edits to the fixture's template."""

import itertools
import json

import pytest
from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import Tokenizer

from tests.conftest import refusal
from tests.server import MESSAGES, assistant, cached, chat, message_of, request, user
from tests.server.conftest import serve
from tools import samples
from tools.engine import Probe, gander_json
from tools.seeded import FIXTURE
from tools.server import CHAT


def edited(template, *edits):
    for old, new in edits:
        assert old in template
        template = template.replace(old, new)
    return template


LOW = (
    "Reasoning effort is set to low. Keep your thinking brief and focused, moving directly to the "
    "conclusion without unnecessary elaboration."
)
XHIGH = (
    "Reasoning effort is set to xhigh. Please think carefully through the task, validate key "
    "assumptions, consider plausible alternatives, and prioritize correctness, consistency, and "
    "clarity in the final answer."
)
LINES = {"low": LOW, "medium": "", "xhigh": XHIGH}
EFFORTS = f"""
{{%- set lines = {LINES} -%}}
{{%- set thinks = enable_thinking is undefined or enable_thinking is true -%}}
{{%- set line = lines[reasoning_effort | default('xhigh')] if thinks else '' -%}}
"""
SYSTEM_TURN = r"""
{%- set system = text_of(messages[0]) | trim if messages[0].role == 'system' else '' -%}
{%- if not tools and (line or system) -%}
  {{ '<|im_start|>system\n' ~ [line, system] | select | join('\n\n') ~ '<|im_end|>\n' }}
{%- endif -%}
"""
RECENT, TOOLS = "loop.index0 + skipped > query.at", "{%- if tools -%}"
QWEN35 = (FIXTURE / "chat_template.jinja").read_text()
QWEN36 = edited(
    QWEN35,
    ("is defined and enable_thinking is true", "is undefined or enable_thinking is true"),
    (RECENT, f"(preserve_thinking is true or {RECENT})"),
    (
        "| tojson if value is iterable and value is not string else value",
        "if value is string else value | tojson",
    ),
)
QWEN38 = edited(
    QWEN36,
    ("(preserve_thinking", "(preserve_thinking is undefined or preserve_thinking"),
    (TOOLS, EFFORTS + SYSTEM_TURN + TOOLS),
    ("# Tools", r"' ~ (line and line ~ '\n\n') ~ '# Tools"),
    ("not (tools and message.role == 'system')", "message.role != 'system'"),
)
TEMPLATES = {
    "qwen3.6": QWEN36,
    "qwen3.8": QWEN38,
    "another default effort": edited(QWEN38, ("default('xhigh')", "default('medium')")),
    "ornith": edited(
        QWEN35, (f" and {RECENT}", ""), ("query.at", "ns.last_query_index"), ("set query", "set ns")
    ),
}
CALL = {"name": "f", "arguments": {"a": True, "b": None, "c": "True", "d": [False], "e": 0.5}}
TOOL = {"name": "f", "description": "Does it.", "parameters": {"type": "object"}}
SUM = "What is 3 + 4?"


def assert_same_prompts(model, template, conversations):
    """The conversations take turns at every mix of the options."""
    (model / "chat_template.jinja").write_text(template)
    environment = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
    environment.filters["tojson"] = lambda value: json.dumps(value, ensure_ascii=False)
    jinja = environment.from_string(template)
    tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))
    flags, efforts = [None, False, True], [None, "low", "medium", "xhigh"]
    mixes = itertools.cycle(itertools.product([[], [TOOL]], flags, efforts, flags))
    with Probe(model) as probe:
        for messages, (tools, think, effort, preserve) in zip(conversations, mixes, strict=False):
            for message in [m for m in messages if m["role"] == "assistant"][::2]:
                message["tool_calls"] = [{"function": CALL}]
                message["calls"] = [[CALL["name"], json.dumps(CALL["arguments"])]]
            options = {
                "enable_thinking": think,
                "reasoning_effort": effort,
                "preserve_thinking": preserve,
            }
            want = jinja.render(
                messages=messages,
                tools=[{"type": "function", "function": tool} for tool in tools],
                add_generation_prompt=True,
                **{key: value for key, value in options.items() if value is not None},
            )
            listed = [[t["name"], t["description"], json.dumps(t["parameters"])] for t in tools]
            got = probe.prompt(messages, think, listed, effort, preserve)
            assert got == tokenizer.encode(want).ids, want


@pytest.mark.parametrize("name", TEMPLATES)
def test_prompts_match_the_template(model, name):
    assert_same_prompts(model, TEMPLATES[name], samples.conversations(72))


def test_other_efforts_are_refused_with_the_formats_to_choose_from(model):
    (model / "chat_template.jinja").write_text(edited(QWEN38, (LOW, "Hurry.")))
    assert "--chat-format chatml, qwen3.5, qwen3.6 or qwen3.8" in refusal("run", model, "Hi")


@pytest.mark.parametrize("mode", ["--think", "--no-think"])
def test_a_session_keeps_its_effort_and_its_reasoning(tmp_path, mode):
    options = ["--chat-format", "qwen3.8", mode, "--temperature", 0, "--max-tokens", 8]
    first, second = (
        gander_json("run", FIXTURE, SUM, *options, "--session", tmp_path / "chat") for _ in range(2)
    )
    assert second["cached_tokens"] > first["prompt_tokens"] + len(first["tokens"]) - 2


def test_the_server_passes_on_efforts_and_the_choice_to_keep_reasoning():
    history = [user(SUM), assistant("7") | {"reasoning_content": "12345"}, user(SUM)]
    blocks = [{"type": "thinking", "thinking": "12345"}, {"type": "text", "text": "7"}]

    def length(**settings):
        return chat(server, history, max_tokens=1, **settings)["usage"]["prompt_tokens"]

    def with_options(**options):
        return length(chat_template_kwargs=options)

    def anthropic(keep="all", **settings):
        edits = {"edits": [{"type": "clear_thinking_20251015", "keep": keep}]}
        body = request(
            [user(SUM), assistant(blocks), user(SUM)],
            thinking={"type": "adaptive"},
            context_management=edits,
            **settings,
        )
        return server.ask(f"{MESSAGES}/count_tokens", body)["input_tokens"]

    with serve("--chat-format", "qwen3.8") as server:
        low, medium, xhigh = (with_options(reasoning_effort=e) for e in ("low", "medium", "xhigh"))
        assert medium < low < xhigh == length() == length(reasoning_effort="high") == anthropic()
        assert (
            low == length(reasoning_effort="minimal") == anthropic(output_config={"effort": "low"})
        )
        assert (
            with_options(preserve_thinking=False)
            == anthropic({"type": "thinking_turns", "value": 1})
            < xhigh
        )
    with serve("--chat-format", "qwen3.6") as server:
        assert length() < with_options(preserve_thinking=True) == anthropic() == medium
    with serve() as server:
        body = request(history, chat_template_kwargs={"preserve_thinking": True})
        assert server.call(CHAT, body)[0] == 400


def test_a_reply_whose_reasoning_is_kept_is_not_read_again():
    history = [user("Remember the word violin."), assistant("I will remember it.")] * 2 + [
        user(SUM)
    ]
    kept = {"chat_template_kwargs": {"preserve_thinking": True}, "max_tokens": 40}
    with serve("--chat-format", "qwen3.6") as server:
        first = chat(server, history, **kept)
        assert message_of(first)["reasoning_content"]
        second = chat(server, [*history, message_of(first), user("Hello!")], **kept)
        assert cached(second) >= first["usage"]["total_tokens"] - 1
