"""Language models: generation, streaming and chat."""

import os
import queue
import secrets
import threading
from collections.abc import Generator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Literal, TypedDict

from typing_extensions import Unpack

from gander._engine import FilePath, Quant, Resource, Strings, engine, options
from gander._library import call, ffi
from gander._messages import Messages, c_messages
from gander.tensix import Device

_FINISHES = ("end", "stop", "max_tokens", "context", "cancelled")


class Settings(TypedDict, total=False):
    """Sampling defaults to the model's advice, and the seed to a random one."""

    max_tokens: int
    stop: str | Sequence[str]
    think: bool
    temperature: float
    top_k: int
    top_p: float
    min_p: float
    repetition_penalty: float
    presence_penalty: float
    frequency_penalty: float
    seed: int


@dataclass(frozen=True)
class Reply:
    text: str
    reasoning: str
    tokens: list[int]
    finish: str
    """`end`, `stop`, `max_tokens` or `context`."""
    prompt_tokens: int
    cached_tokens: int
    """Of the prompt, which an earlier call had already read."""

    def __str__(self) -> str:
        return self.text


def _close(destroy: Any, sequence: Any, close: Any, model: Any, _card: Any) -> None:
    """The card is here to stay open until the model has closed.

    The collector may call this while cffi holds its lock, so it must look up no function.
    """
    destroy(sequence[0])
    close(model)


class LLM(Resource):
    """A model, by its Hugging Face name or folder. Calls from several threads take turns.

    It caches its prompts and replies, so any conversation's next turn reads only what is new.
    With `tensix`, its delta layers run on that device, and it makes no drafts.
    """

    def __init__(
        self,
        model: FilePath,
        *,
        quant: Quant = "q8",
        kv: Literal["bf16", "fp8"] = "bf16",
        threads: int = 0,
        context: int = 0,
        device: str = "cpu",
        speculate: bool = True,
        tensix: Device | None = None,
    ) -> None:
        if kv not in ("bf16", "fp8"):
            raise ValueError(f"there is no cache type '{kv}'; choose bf16 or fp8")
        strings = Strings()
        chosen = options(
            quant, device, strings, threads=threads, context=context, kv_fp8=kv == "fp8"
        )
        if not speculate:
            chosen.speculate = engine().GANDER_SPECULATE_OFF
        card = tensix.handle if tensix else ffi.NULL
        chosen.tensix = card
        opened, self._sequence = ffi.new("gander_model **"), ffi.new("gander_sequence **")
        call(engine().gander_model_open, opened, strings.add(os.fsencode(model)), chosen)
        self._opened = opened[0]
        destroy, close = engine().gander_sequence_destroy, engine().gander_model_close
        super().__init__(_close, destroy, self._sequence, close, self._opened, card)
        call(engine().gander_sequence_create, self._sequence, self._opened)

    def generate(self, prompt: str, **settings: Unpack[Settings]) -> Reply:
        """Continues a text as it is, with no chat format. Control tokens may be spelt out in it."""
        return _drain(self._run(prompt, True, settings))

    def chat(self, messages: Messages, **settings: Unpack[Settings]) -> Reply:
        """Answers the last message."""
        return _drain(self._run(messages, False, settings))

    def stream(
        self, messages: Messages, *, raw: bool = False, **settings: Unpack[Settings]
    ) -> Generator[str, None, Reply]:
        """Yields `chat`'s answer, or with `raw` that of `generate`. Closing it stops the model."""
        return self._run(messages, raw, settings)

    def _run(self, asked: Messages, raw: bool, settings: Settings) -> Generator[str, None, Reply]:
        """The engine runs on a thread of its own, so that this one can yield and be interrupted."""
        pieces: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        cancel, result = threading.Event(), Future[Reply]()

        def work() -> None:
            try:
                with self._lock:
                    result.set_result(self._answer(asked, raw, settings, pieces, cancel))
            except Exception as error:
                result.set_exception(error)
            pieces.put(None)

        threading.Thread(target=work, daemon=True).start()
        try:
            while (piece := pieces.get()) is not None:
                yield piece
        finally:
            cancel.set()
        return result.result()

    def _encode(self, prompt: Any, asked: Messages, raw: bool, think: bool) -> None:
        lib, strings = engine(), Strings()
        if not raw:
            messages = c_messages(asked, strings)
            call(lib.gander_chat_encode, prompt, self._opened, messages, len(messages), think)
            return
        if not isinstance(asked, str):
            raise TypeError("a raw prompt is a string")
        if not (tokenizer := lib.gander_model_tokenizer(self._opened)):
            raise ValueError("this model has no tokenizer")
        text, tokens = asked.encode(), ffi.addressof(prompt, "tokens")
        call(lib.gander_tokenize, tokens, tokenizer, text, len(text), lib.GANDER_PARSE_CONTROL)

    def _request(self, settings: Settings, think: bool, strings: Strings) -> Any:
        chosen: dict[str, Any] = {"seed": secrets.randbits(64), **settings}
        if unknown := chosen.keys() - Settings.__annotations__.keys():
            raise TypeError(f"there is no setting {', '.join(sorted(unknown))}")
        if chosen.get("max_tokens", 1) < 1:
            raise ValueError("max_tokens must be at least 1")
        stop = chosen.get("stop", ())
        stops = [strings.add(text) for text in ([stop] if isinstance(stop, str) else stop)]
        request = ffi.new("gander_request *", {"max_tokens": chosen.get("max_tokens", 0)})
        request.stop, request.stop_count = strings.keep(ffi.new("char *[]", stops)), len(stops)
        # Whoever asks for temperature 0 expects the likeliest token, with no penalty on it.
        if chosen.get("temperature") == 0:
            request.sampling = {"top_p": 1, "repetition_penalty": 1}
        else:
            request.sampling = engine().gander_model_sampling(self._opened, think)
        for name in chosen.keys() & set(dir(request.sampling)):
            setattr(request.sampling, name, chosen[name])
        return request

    def _answer(
        self,
        asked: Messages,
        raw: bool,
        settings: Settings,
        pieces: "queue.SimpleQueue[str | None]",
        cancel: threading.Event,
    ) -> Reply:
        if not self._release.alive:
            raise ValueError("the model is closed")
        lib, strings = engine(), Strings()
        think = settings.get("think", not raw and lib.gander_model_thinks_by_default(self._opened))
        answer: list[str] = []
        reasoning: list[str] = []

        def on_text(_: Any, channel: int, text: Any, size: int) -> None:
            piece = ffi.unpack(text, size).decode()
            (answer if channel == lib.GANDER_ANSWER else reasoning).append(piece)
            if channel == lib.GANDER_ANSWER:
                pieces.put(piece)

        request = self._request(settings, think, strings)
        request.on_text = strings.keep(ffi.callback(ffi.typeof(request.on_text), on_text))
        request.cancelled = strings.keep(ffi.callback("bool(void *)", lambda _: cancel.is_set()))
        prompt, reply = ffi.new("gander_prompt *"), ffi.new("gander_reply *")
        with ExitStack() as cleanup:
            for holder in prompt, reply:
                cleanup.callback(lib.gander_tokens_free, ffi.addressof(holder, "tokens"))
            self._encode(prompt, asked, raw, think)
            call(lib.gander_generate, reply, self._sequence[0], prompt, request)
            return Reply(
                "".join(answer),
                "".join(reasoning),
                [reply.tokens.ids[i] for i in range(reply.tokens.count)],
                _FINISHES[reply.finish],
                prompt.tokens.count,
                reply.cached_tokens,
            )


def _drain(pieces: Generator[str, None, Reply]) -> Reply:
    try:
        while True:
            next(pieces)
    except StopIteration as end:
        reply: Reply = end.value
        return reply
    finally:
        pieces.close()
