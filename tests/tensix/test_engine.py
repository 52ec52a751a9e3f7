"""Whole models, with their delta layers on the card."""

import gc

import gander
import numpy as np
import pytest
from gander._engine import engine
from gander._library import call, ffi
from gander.tensix import Device

from tests.tensix import formulas
from tests.tensix.transports import MODEL, Threads, model_ffi
from tools import samples
from tools.engine import relative_error
from tools.seeded import FIXTURE
from tools.tensix import Shape

pytestmark = pytest.mark.tensix
BOUND = formulas.conv_bound(Shape(), True) + formulas.delta_bound(Shape(), True)


def read_on(llm, tokens):
    """The logits of some more tokens, and the state after them."""
    model, sequence, ids = llm._opened, llm._sequence[0], ffi.new("gander_token[]", tokens)
    info = engine().gander_model_get_info(model)
    item = ffi.new("gander_step_item *", [sequence, ids, len(tokens), len(tokens)])
    call(engine().gander_step, model, item, 1)
    logits = np.frombuffer(ffi.buffer(item.logits, 4 * len(tokens) * item.logit_stride), "f4")
    state = np.empty(info.state_bytes // 4, np.float32)
    model_ffi.dlopen(str(MODEL)).read_state(ffi.from_buffer("float[]", state), sequence)
    return logits.reshape(len(tokens), -1)[:, : info.vocabulary].copy(), state


@pytest.mark.slow
def test_the_gate(transport):
    """The second turn's prompt is long enough to be a chunk."""
    messages = [
        {"role": "user", "content": "What is 2 + 2?"},
        {"role": "assistant", "content": "It is 4."},
        {"role": "user", "content": samples.PROMPTS[0]},
    ]
    results = []
    for device in None, Device(transport()):
        with gander.LLM(FIXTURE, quant="bf16", speculate=False, tensix=device) as llm:
            reply = llm.chat(messages, temperature=0, max_tokens=samples.GREEDY_TOKENS)
            results.append((reply.tokens, *read_on(llm, reply.tokens[-3:])))
    (want, want_logits, want_state), (tokens, logits, state) = results
    assert reply.prompt_tokens > 32
    assert (len(tokens), tokens) == (48, want)
    errors = relative_error(logits, want_logits), relative_error(state, want_state)
    print("logits and state differ by {:.1e} and {:.1e}".format(*errors))
    assert max(errors) < BOUND
    assert not np.array_equal(state, want_state)  # as it would be if the CPU had done the work


def test_a_model_keeps_its_device_and_takes_later_turns():
    llm = gander.LLM(FIXTURE, tensix=Device(Threads(4)))
    gc.collect()
    messages = [{"role": "user", "content": "What is 2 + 2?"}]
    messages.append({"role": "assistant", "content": llm.chat(messages, temperature=0).text})
    later = llm.chat([*messages, {"role": "user", "content": "What is 3 + 4?"}], temperature=0)
    assert (messages[1]["content"], later.text) == ("It is 4.", "It is 7.")
    assert later.cached_tokens
    assert llm.chat("What is 1 + 2?", temperature=0).text == "It is 3."
    llm.close()


def test_a_state_goes_from_the_card_to_a_file_and_back(tmp_path):
    path, text = bytes(tmp_path / "chat"), ffi.new("char[]", b"Remember the word tiger.")
    messages, session = (
        ffi.new("gander_message[]", [[engine().GANDER_USER, text]]),
        ffi.new("gander_session **"),
    )
    with gander.LLM(FIXTURE, tensix=Device(Threads(4))) as llm:
        call(engine().gander_session_save, path, llm._sequence[0], messages, 1)
        want = read_on(llm, [5])
        call(engine().gander_session_load, session, llm._sequence[0], path)
        engine().gander_session_destroy(session[0])
        np.testing.assert_equal(read_on(llm, [5]), want)


def test_models_that_the_card_cannot_take_are_refused(checkpoint):
    device = Device(Threads(), l1_bytes=300_000)
    with pytest.raises(gander.GanderError, match="does not fit L1"):
        gander.LLM(FIXTURE, tensix=device)
    with pytest.raises(ValueError, match="no delta layers"):
        gander.LLM(checkpoint("llama"), tensix=device)
    with pytest.raises(ValueError, match="not beside a GPU"):
        gander.LLM(FIXTURE, device="cuda", tensix=device)


def test_a_core_that_stops_fails_the_reply():
    link = Threads()
    link.timeout = 0.5
    with gander.LLM(FIXTURE, tensix=Device(link)) as llm:
        link.reset((1, 2), 0x47800)
        with pytest.raises(gander.GanderError, match=r"core \(1, 2\) timed out"):
            llm.chat("What is 2 + 2?")
