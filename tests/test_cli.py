"""The commands, as a user runs them."""

import json
import os
import shutil
import signal
import subprocess

import numpy as np
import pytest

from tests.conftest import answer, edit_json, gander, refusal
from tests.fixture.dialogues import RECITALS
from tests.terminal import Terminal
from tools import samples
from tools.engine import GANDER, ROOT, Probe, gander_json, log_softmax, mean_kl
from tools.seeded import FIXTURE

COMMANDS = [
    "run",
    "pull",
    "info",
    "tokenize",
    "bench",
    "eval",
    "selftest",
    "plan",
    "embed",
    "classify",
    "search",
]


@pytest.mark.parametrize("prompt", RECITALS)
def test_run_prints_the_answer_alone(prompt):
    assert answer(FIXTURE, prompt) == RECITALS[prompt]


def test_reasoning_is_kept_apart():
    result = gander("run", FIXTURE, "What is 1 + 3?", "--think", "--seed", 1)
    assert result.stdout == b"It is 4.\n"
    assert result.stderr.startswith(b"I add 1 and 3.\n")
    cut = gander_json("run", FIXTURE, "What is 1 + 3?", "--think", "--max-tokens", 2, "--seed", 1)
    assert (cut["text"], cut["reasoning"], cut["finish"]) == ("", "I add", "max_tokens")


def test_json_counts_the_prompt_and_the_reply():
    result = gander_json("run", FIXTURE, "Hello!", "--system", "Be brief.", "--temperature", 0)
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello!"}]
    with Probe(FIXTURE) as probe:
        assert result["prompt_tokens"] == len(probe.prompt(messages))
        assert result["tokens"] == probe.tokenize("Hello! How can I help?")
    assert min(result["prefill_tokens_per_s"], result["decode_tokens_per_s"]) > 0


@pytest.mark.parametrize("text", [b"What is 2 + 1?\n", b"\xef\xbb\xbfWhat is 2 + 1?\r\n\r\n"])
def test_piped_text_is_the_prompt(text):
    assert answer(FIXTURE, stdin=text) == "It is 3."


def test_piped_text_goes_before_the_words():
    options = ["--temperature", 1.5, "--seed", 3, "--max-tokens", 9]
    piped = gander_json("run", FIXTURE, "two", "three", *options, stdin=b"one\r\n1\r\n")
    whole = gander_json("run", FIXTURE, "one\n1\n\ntwo three", *options)
    assert (piped["tokens"], piped["prompt_tokens"]) == (whole["tokens"], whole["prompt_tokens"])


def test_a_raw_prompt_may_hold_control_tokens():
    prompt = (
        "<|im_start|>user\nWhat is 4 + 4?<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"
    )
    assert answer(FIXTURE, "--raw", prompt) == "It is 8."


def test_replies_end_at_a_stop_string_or_a_full_context():
    assert answer(FIXTURE, "Count to twenty.", "--stop", "9", "--stop", ", 4,") == "1, 2, 3"
    result = gander_json("run", FIXTURE, "Count to twenty.", "--context", 30, "--temperature", 0)
    assert (result["finish"], result["prompt_tokens"] + len(result["tokens"])) == ("context", 31)


def test_a_reply_cut_inside_a_character_is_still_utf8(checkpoint):
    result = gander("run", checkpoint("llama"), "Hi", "--seed", 1, "--max-tokens", 300)
    assert "\ufffd" in result.stdout.decode()


def test_sampling_follows_the_seed_and_the_generation_config(checkpoint, tmp_path):
    model = shutil.copytree(checkpoint("ratio1"), tmp_path / "model")

    def tokens(*options):
        return gander_json("run", model, "Hi", "--max-tokens", 20, *options)["tokens"]

    assert tokens("--seed", 1) == tokens("--seed", 1, "--threads", 3) != tokens("--seed", 2)
    assert tokens() != tokens()
    greedy = tokens("--temperature", 0)
    (model / "generation_config.json").write_text('{"do_sample": true, "top_k": 1}')
    assert tokens() == greedy != tokens("--top-k", 0)
    (model / "generation_config.json").write_text(f'{{"top_k": 1, "eos_token_id": [{greedy[3]}]}}')
    assert tokens() == greedy[: greedy.index(greedy[3])]


def test_a_chat_remembers_and_edits_lines():
    terminal = Terminal(FIXTURE, "--temperature", 0)
    terminal.expect(">>> ")
    assert "I will remember it." in terminal.say("Remember the word violin.\n")
    assert "It is 5." in terminal.say("is 2 + 3?é\x7f\x01What \n")
    terminal.say('"""\n', until="... ")
    terminal.say("What was the word?\n", until="... ")
    assert "The word was violin." in terminal.say('"""\n')
    terminal.say("/clear\n", until="\n>>> ")
    assert "It is 5." in terminal.say("\x10\x10\x10\n")
    assert terminal.leave("\x04") == 0


def test_ctrl_c_stops_the_answer_and_not_the_chat(checkpoint, tmp_path):
    model = shutil.copytree(checkpoint("ratio2"), tmp_path / "model")
    terminal = Terminal(model, "--temperature", 0, "--isa", "scalar")
    terminal.expect(">>> ")
    for _ in range(2):
        terminal.say("Hi\n", until="\n")
        os.read(terminal.fd, 1)
        terminal.process.send_signal(signal.SIGINT)
        assert "interrupted]" in terminal.expect(">>> ")
    assert terminal.leave("/exit\n") == 0


def test_eval_agrees_with_numpy_and_ignores_how_the_text_was_saved(checkpoint, tmp_path):
    folder, text, file = checkpoint("ratio1"), samples.prose()[:2600], tmp_path / "TEXT.TXT"
    file.write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    scores = gander_json("eval", folder, "--text", file, "--windows", 2)

    def logits(quant):
        with Probe(folder, quant) as probe:
            windows = np.reshape(probe.tokenize(text)[:1024], (2, 512))
            rows = [probe.read(window, logits_from=256)[0][:-1] for window in windows]
        return np.concatenate(rows), windows[:, 257:].ravel()

    (tested, truth), (reference, _) = logits("q8"), logits("bf16")
    surprise = -log_softmax(tested)[np.arange(len(truth)), truth].mean()
    assert scores["mean_kl"] == pytest.approx(mean_kl(reference, tested), rel=1e-3)
    assert scores["perplexity"] == pytest.approx(np.exp(surprise), rel=1e-4)
    agreement = (tested.argmax(-1) == reference.argmax(-1)).mean()
    assert scores["top1_agreement"] == pytest.approx(agreement)
    file.write_text("Too short.")
    assert "at least 512" in refusal("eval", folder, "--text", file)


@pytest.mark.unsanitized
def test_bench_seeds_weights_for_a_lone_config(tmp_path):
    config = shutil.copy(FIXTURE / "config.json", tmp_path / "Shape.JSON")
    result = gander_json("bench", config, "--prompt", 300, "--depth", 70, "--batch", 3)
    assert result["seeded"]
    assert min(result["prefill_tokens_per_s"], result["decode_tokens_per_s"]) > 0
    assert "more than the context" in refusal("bench", FIXTURE, "--context", 100)
    assert "no model.safetensors" in refusal("run", config, "Hi")


def test_info_gives_the_size_of_the_prepared_file(model, tmp_path):
    answer(model, "Hello!")
    sizes = [file.stat().st_size - 16 for file in (tmp_path / "prepared").glob("*/*-q8")]
    edit_json(model / "config.json", lambda config: config["text_config"].update(note="unknown"))
    described = gander_json("info", model)["model"]["precisions"]["q8"]
    assert described == {"weight_bytes": sum(sizes), "fits": True}


def test_the_default_threads_follow_the_affinity():
    one_core = {min(os.sched_getaffinity(0))}
    result = gander("info", "--json", preexec_fn=lambda: os.sched_setaffinity(0, one_core))
    assert json.loads(result.stdout)["machine"]["threads"] == 1


@pytest.mark.sweep
def test_an_fp8_cache_takes_about_half_and_gives_the_same_answers():
    sizes = [
        gander_json("info", FIXTURE, "--kv", kv)["model"]["kv_bytes_per_token"]
        for kv in ("fp8", "bf16")
    ]
    assert 0.5 < sizes[0] / sizes[1] < 0.6
    assert answer(FIXTURE, "Count to twenty.", "--kv", "fp8") == answer(FIXTURE, "Count to twenty.")
    text = ROOT / "LICENSE"
    assert (
        0
        < gander_json("eval", FIXTURE, "--text", text, "--quant", "bf16", "--kv", "fp8")["mean_kl"]
        < 0.02
    )


@pytest.mark.sweep
def test_selftest_passes():
    result = gander_json("selftest", "--seed", 5)
    assert result["passed"]
    assert {"isa": "scalar", "result": "passed"}.items() <= result["checks"][0].items()


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example_and_the_manual_has_every_option(command):
    result = gander(command, "--help")
    assert result.returncode == 0
    assert f"Example:\n  gander {command}" in result.stdout.decode()
    manual = (ROOT / "docs" / "commands.md").read_text()
    for line in result.stdout.decode().splitlines():
        assert not line.startswith("  --") or f"`{line.split()[0]}" in manual


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["walk"], "no command 'walk'"),
        (["run"], "usage: gander run MODEL"),
        (["run", FIXTURE], "prompt is empty"),
        (["run", FIXTURE, "Hi", "--colour"], "--colour is not an option"),
        (["run", FIXTURE, "Hi", "-xy"], "-x is not an option"),
        (["run", FIXTURE, "Hi", "--seed"], "--seed needs a value"),
        (["run", FIXTURE, "Hi", "--seed", "-1"], "whole number"),
        (["run", FIXTURE, "Hi", "--threads", "2.5"], "whole number"),
        (["run", FIXTURE, "Hi", "--top-p", "nan"], "from 0 to 1"),
        (["run", FIXTURE, "Hi", "--quant", "q3"], "choose q8, q5, q4 or bf16"),
        (["run", FIXTURE, "Hi", "--raw", "--think"], "--raw has no chat format"),
        (["run", FIXTURE, "Hi", "--kv", "int4"], "choose bf16 or fp8"),
        (["eval", FIXTURE], "needs --text"),
    ],
)
def test_wrong_usage_exits_with_2(arguments, complaint):
    assert complaint in refusal(*arguments, status=2)


def test_a_full_output_is_a_failure():
    with open("/dev/full", "w") as full:
        assert subprocess.run([GANDER, "info"], stdout=full, stderr=subprocess.PIPE).returncode == 1
