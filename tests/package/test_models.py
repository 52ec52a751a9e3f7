"""gander.LLM and gander.Encoder, against the fixture and the command."""

from concurrent.futures import ThreadPoolExecutor

import gander
import numpy as np
import pytest
from PIL import Image

from tests import pictures
from tests.test_seeing import QUESTION, swatch
from tools.engine import embeddings, gander_json, gander_lines
from tools.seeded import FIXTURE


@pytest.fixture
def llm():
    with gander.LLM(FIXTURE) as opened:
        yield opened


def test_chat_stream_and_generate_agree_with_the_command(llm):
    reply = llm.chat("Count to twenty.", temperature=0)
    printed = gander_json("run", FIXTURE, "Count to twenty.", "--temperature", 0)
    assert (reply.text, reply.tokens, reply.finish) == (printed["text"], printed["tokens"], "end")
    pieces = list(llm.stream("Count to twenty.", temperature=0))
    assert len(pieces) > 10
    assert "".join(pieces) == str(reply)
    raw = gander_json("run", FIXTURE, "Once", "--raw", "--seed", 3, "--max-tokens", 9, "--top-k", 5)
    assert llm.generate("Once", seed=3, max_tokens=9, top_k=5).tokens == raw["tokens"]


def test_speculation_changes_no_sampled_text_in_q4():
    def reply(speculate):
        with gander.LLM(FIXTURE, quant="q4", speculate=speculate) as opened:
            return opened.generate("Once", seed=3, max_tokens=80).tokens

    assert reply(True) == reply(False)


def test_thinking_stops_and_later_turns(llm):
    thought = llm.chat("What is 1 + 3?", think=True, seed=1)
    assert (thought.text, bool(thought.reasoning)) == ("It is 4.", True)
    stopped = llm.chat("Count to twenty.", temperature=0, stop=", 4,")
    assert (stopped.text, stopped.finish) == ("1, 2, 3", "stop")
    messages = [{"role": "user", "content": "What is 2 + 2?"}]
    messages.append({"role": "assistant", "content": llm.chat(messages, temperature=0).text})
    later = llm.chat([*messages, {"role": "user", "content": "What is 3 + 4?"}], temperature=0)
    assert later.text == "It is 7."
    assert 0 < later.cached_tokens < later.prompt_tokens


def test_conversations_take_turns_and_none_is_read_again(llm, tmp_path):
    def ask(messages, content):
        messages.append({"role": "user", "content": content})
        reply = llm.chat(messages, temperature=0)
        messages.append({"role": "assistant", "content": reply.text})
        return reply

    image = {"type": "image", "image": swatch(tmp_path / "a.png", "red")}
    sums, picture = [], []
    first = ask(sums, "What is 2 + 2?"), ask(picture, [image, {"type": "text", "text": QUESTION}])
    later = ask(sums, "What is 3 + 4?"), ask(picture, "What is 1 + 2?")
    assert [r.text for r in first + later] == ["It is 4.", "It is red.", "It is 7.", "It is 3."]
    assert all(b.cached_tokens >= a.prompt_tokens - 6 for a, b in zip(first, later, strict=True))


def test_a_model_with_no_state_reuses_any_prefix_of_an_earlier_prompt(checkpoint):
    story = "Once upon a time there was a goose. " * 8
    with gander.LLM(checkpoint("llama"), quant="bf16") as llm:
        first, _, again, shorter = (
            llm.generate(text, temperature=0, max_tokens=8)
            for text in (story, "And " + story, story, story[:100])
        )
    assert (again.cached_tokens, again.tokens) == (first.prompt_tokens - 1, first.tokens)
    assert shorter.cached_tokens >= shorter.prompt_tokens - 2


def test_images_by_path_and_by_bytes(llm, tmp_path):
    red, blue = swatch(tmp_path / "a.png", "red"), swatch(tmp_path / "b.png", "blue")
    for image, colour in (red, "red"), (blue.read_bytes(), "blue"):
        parts = [{"type": "image", "image": image}, {"type": "text", "text": QUESTION}]
        assert (
            llm.chat([{"role": "user", "content": parts}], temperature=0).text == f"It is {colour}."
        )


def test_an_image_stays_where_it_is_among_the_texts(llm, tmp_path):
    def length(*items):
        kinds = ["text" if isinstance(item, str) else "image" for item in items]
        parts = [{"type": kind, kind: item} for kind, item in zip(kinds, items, strict=True)]
        return llm.chat([{"role": "user", "content": parts}], max_tokens=1).prompt_tokens

    image = swatch(tmp_path / "a.png", "red")
    # It cuts a word that is otherwise one token.
    assert length("é Wh", image, "at") > length(image, "é Wh", "at") == length("é What", image)


def test_threads_take_turns_and_a_closed_stream_frees_the_model(llm):
    stream = llm.stream("Count to twenty.", temperature=0)
    assert next(stream) == "1"
    stream.close()
    with ThreadPoolExecutor(4) as pool:
        replies = pool.map(lambda n: llm.chat(f"What is {n} + 2?", temperature=0).text, range(1, 5))
    assert list(replies) == [f"It is {n + 2}." for n in range(1, 5)]


def test_bad_input_raises_and_the_model_goes_on(llm, tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        gander.LLM(tmp_path / "absent")
    with pytest.raises(ValueError, match="role is 'judge'"):
        llm.chat([{"role": "judge", "content": "Hi"}])
    with pytest.raises(ValueError, match="NUL"):
        llm.chat("Hi\0there")
    with pytest.raises(ValueError, match="top-p is 2"):
        llm.chat("Hi", top_p=2)
    with pytest.raises(TypeError, match="no setting tempreature"):
        llm.chat("Hi", tempreature=0)
    with pytest.raises(gander.GanderError, match="context of 8"):
        gander.LLM(FIXTURE, context=8, kv="fp8").chat("What is 2 + 2?")
    assert llm.chat("What is 2 + 2?", temperature=0).text == "It is 4."
    llm.close()
    with pytest.raises(ValueError, match="closed"):
        llm.chat("Hi")


def test_an_encoder_agrees_with_the_command(checkpoint, tmp_path):
    folder, files = checkpoint("siglip"), pictures.stills(tmp_path)
    with gander.Encoder(folder) as encoder:
        images = encoder.embed_images([files[0].read_bytes(), *files[1:]])
        np.testing.assert_allclose(images, embeddings(folder, *files), atol=1e-6)
        np.testing.assert_allclose(
            encoder.embed_texts(["a cat"]), embeddings(folder, "--text", "a cat"), atol=1e-6
        )
        [printed] = gander_lines("classify", folder, files[0], "--labels", "a cat,a dog")
        wanted = [(item["label"], pytest.approx(item["score"], 1e-5)) for item in printed["labels"]]
        assert encoder.classify(files[0], ["a cat", "a dog"]) == wanted
        encoder.classify(files[0], labels := ["a dog", "a bus"])
        labels[1] = "a cat"
        assert encoder.classify(files[0], labels) == wanted

        pixels = np.random.default_rng(1).integers(0, 255, encoder.image_shape, np.uint8)
        Image.fromarray(pixels).save(tmp_path / "exact.png")
        first, second = encoder.embed_images([pixels, tmp_path / "exact.png"])
        assert (first == second).all()
        assert encoder.embed_texts([]).shape == encoder.embed_images([]).shape == (0, len(first))
        with pytest.warns(UserWarning, match="cut"):
            encoder.embed_texts(["a cat " * 100])
        with pytest.raises(gander.GanderError):
            encoder.embed_images([b"not an image"])


def test_many_images_keep_their_order(checkpoint, tmp_path):
    files = [pictures.draw(tmp_path / f"{i}.png", 9, 9, seed=i) for i in range(7)]
    with gander.Encoder(checkpoint("vit"), threads=3) as encoder:
        images = [*files, pictures.pixels(*encoder.image_shape[:2])]
        alone = np.concatenate([encoder.embed_images([image]) for image in images])
        order = [7, 7, *np.arange(150) % 7, 7]
        assert (encoder.embed_images([images[i] for i in order]) == alone[order]).all()
        with pytest.raises(FileNotFoundError, match="first"):
            encoder.embed_images([*files, tmp_path / "first", *files, tmp_path / "second"])


def test_a_classifier_names_its_own_classes(checkpoint, tmp_path):
    file = pictures.stills(tmp_path)[0]
    [printed] = gander_lines("classify", checkpoint("vit"), file, "--top", 1)
    assert gander.Encoder(checkpoint("vit")).classify(file)[0][0] == printed["labels"][0]["label"]
