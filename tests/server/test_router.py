"""Two replicas under vllm-router, as the manual has them."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.server import MESSAGES, assistant, filler, request, system, unread, user, wait_until
from tests.server.conftest import serve
from tools.engine import ROOT
from tools.server import CHAT, Client, free_port

pytestmark = pytest.mark.long
SESSIONS = 12


def start_router(replicas):
    manual = (ROOT / "docs/server.md").read_text().replace("\\\n", " ")
    command = re.findall(r"^vllm-router .*", manual, re.MULTILINE)[0]
    port = free_port()
    changes = {
        "http://a:8080": replicas[0].url,
        "http://b:8080": replicas[1].url,
        "8000": port,
        "29000": free_port(),
    }
    program, *words = (str(changes.get(word, word)) for word in shlex.split(command))
    process = subprocess.Popen(
        [Path(sys.executable).with_name(program), *words], stdout=subprocess.DEVNULL
    )
    return Client(f"http://127.0.0.1:{port}", process)


def test_sessions_stay_with_a_replica_and_outlive_it():
    conversations = [[system(filler(200, seed))] for seed in range(SESSIONS)]

    def take_turns(router):
        for session, messages in enumerate(conversations):
            messages.append(user("Hello!"))
            yield unread(
                router.ask(CHAT, request(messages, max_tokens=1), {"X-Session-Id": f"s{session}"})
            )
            messages.append(assistant("Hi."))

    with serve() as first, serve() as second:
        router = start_router([first, second])
        try:
            router.wait_until_healthy()
            assert min(take_turns(router)) > 200
            assert max(take_turns(router)) < 40
            moved = first.metric("vllm:request_success_total") / 2
            assert 0 < moved < SESSIONS
            first.process.kill()
            first.process.wait()
            assert sum(count > 200 for count in take_turns(router)) == moved
            assert max(take_turns(router)) < 40
            wait_until(lambda: router.call(MESSAGES, request("Hello!"))[0] == 200)
            pieces = [
                c["choices"][0]["delta"].get("content") or ""
                for c in router.stream(CHAT, request("What is 2 + 2?"))
            ]
            assert "".join(pieces) == "It is 4."
        finally:
            router.process.kill()
            router.process.wait()
