"""Starts `gander serve` on loopback, and calls a server with nothing but the standard library."""

import json
import re
import socket
import subprocess
import tempfile
import time
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPResponse
from pathlib import Path
from typing import Any

from tools.engine import GANDER

CHAT = "/v1/chat/completions"


class Client:
    def __init__(self, url: str, process: "subprocess.Popen[bytes]") -> None:
        self.url, self.process = url, process
        self.port = int(url.rsplit(":", 1)[1])

    def send(
        self, path: str, body: object = None, headers: Mapping[str, str] = {}
    ) -> HTTPConnection:
        """A GET, unless there is a body. Bytes are sent as they are."""
        connection = HTTPConnection("127.0.0.1", self.port, timeout=600)
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        all_headers = {"Content-Type": "application/json", **headers}
        connection.request("GET" if body is None else "POST", path, data, all_headers)
        return connection

    def call(
        self, path: str, body: object = None, headers: Mapping[str, str] = {}
    ) -> tuple[int, Any]:
        with closing(self.send(path, body, headers)) as connection:
            response = connection.getresponse()
            is_json = "json" in response.getheader("Content-Type", "")
            return response.status, json.load(response) if is_json else response.read().decode()

    def ask(self, path: str, body: object = None, headers: Mapping[str, str] = {}) -> Any:
        status, reply = self.call(path, body, headers)
        if status != 200:
            raise RuntimeError(f"{path} gave {status}: {reply}")
        return reply

    def stream(self, path: str, body: Mapping[str, object]) -> Generator[Any, None, None]:
        """Closing it hangs up."""
        with closing(self.send(path, {**body, "stream": True})) as connection:
            yield from events(connection.getresponse())

    def wait_until_healthy(self) -> None:
        while self.process.poll() is None:
            with suppress(ConnectionError):
                if self.call("/health")[0] == 200:
                    return
            time.sleep(0.05)
        raise RuntimeError(f"{self.process.args!r} ended before it was ready")

    def memory_bytes(self, field: str = "VmRSS") -> int:
        """`VmHWM` is the peak."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return 1024 * int(re.findall(rf"{field}:\s*(\d+)", status)[0])

    def metric(self, name: str) -> float:
        """The sum over its labels."""
        lines = re.findall(rf"^{name}\b.* (\S+)$", self.ask("/metrics"), re.MULTILINE)
        return sum(map(float, lines)) if lines else float("nan")


def events(response: HTTPResponse) -> Iterator[Any]:
    if response.status != 200:
        raise RuntimeError(f"the stream gave {response.status}: {response.read()!r}")
    for line in response:
        if line.startswith(b"data: {"):
            yield json.loads(line[len("data: ") :])


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as free:
        return int(free.getsockname()[1])


class Server(Client):
    def __init__(self, model: object, *options: object, program: Path = GANDER) -> None:
        command = [program, "serve", model, "--port", 0, "--json", *options]
        self._log = tempfile.TemporaryFile("a+")  # noqa: SIM115
        process = subprocess.Popen(
            list(map(str, command)), stdout=subprocess.PIPE, stderr=self._log
        )
        assert process.stdout
        with process.stdout as output:
            if not (line := output.readline()):
                raise RuntimeError(self.log())
        super().__init__(json.loads(line)["url"], process)

    def log(self) -> str:
        self._log.seek(0)
        return self._log.read()

    def __enter__(self) -> "Server":
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        """It must end well, since that is when sanitizers report."""
        ended = self.process.poll() is not None
        if not ended:
            self.process.kill() if kind else self.process.terminate()
        status = self.process.wait(120)
        with self._log:
            if status and not kind and not (ended and status == -9):
                raise RuntimeError(f"the server ended with {status}:\n{self.log()[-6000:]}")
