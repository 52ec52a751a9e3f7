"""Chat messages, as dictionaries in the style of transformers, in C's terms."""

from collections.abc import Mapping, Sequence
from typing import Any

from gander._engine import Strings
from gander._library import ffi

Messages = str | Sequence[Mapping[str, Any]]
"""One user message, or dictionaries of `role`, `content` and perhaps `reasoning_content`.

Content is a text, or a list of parts: `{"type": "text", "text": ...}`, and likewise `image` and
`video`, each with a path. An image may also be a file's bytes.
"""

_ROLES = ("system", "user", "assistant", "tool")


def _message(message: Mapping[str, Any], strings: Strings) -> dict[str, Any]:
    role, content = message.get("role"), message.get("content") or ""
    if role not in _ROLES:
        raise ValueError(f"a message's role is {role!r}; choose one of {', '.join(_ROLES)}")
    if message.get("tool_calls"):
        raise ValueError("tool_calls are not supported; put the call's text in the content")
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
    text, media = bytearray(), []
    for part in parts:
        kind = part.get("type")
        if kind not in ("text", "image", "video") or kind not in part:
            raise ValueError("a part needs a type of text, image or video, and a key of that name")
        if kind == "text":
            text += str.encode(part[kind])
        else:
            media.append(strings.media(part[kind], video=kind == "video") | {"offset": len(text)})
    return {
        "role": _ROLES.index(role),
        "content": strings.add(bytes(text)),
        "reasoning": strings.add(message.get("reasoning_content")),
        "media": strings.keep(ffi.new("gander_media[]", media)),
        "media_count": len(media),
    }


def c_messages(messages: Messages, strings: Strings) -> Any:
    listed = [{"role": "user", "content": messages}] if isinstance(messages, str) else messages
    return ffi.new("gander_message[]", [_message(message, strings) for message in listed])
