"""`gander run` on a pseudo-terminal."""

import os
import pty
import select
import subprocess
import termios
import time

from tools.engine import GANDER


class Terminal:
    def __init__(self, *arguments):
        self.fd, child = pty.openpty()
        command = [GANDER, "run", *map(str, arguments)]
        environment = os.environ | {"TERM": "xterm", "LC_ALL": "C"}
        self.process = subprocess.Popen(
            command, stdin=child, stdout=child, stderr=child, env=environment
        )
        os.close(child)

    def expect(self, text):
        seen = b""
        while text.encode() not in seen:
            assert select.select([self.fd], [], [], 60)[0], seen
            seen += os.read(self.fd, 1)
        return seen.decode(errors="replace")

    def type(self, keys):
        while termios.tcgetattr(self.fd)[3] & termios.ICANON:  # the editor is not yet listening
            assert self.process.poll() is None
            time.sleep(0.001)
        os.write(self.fd, keys.encode())

    def say(self, keys, until="/s]\r\n>>> "):
        self.type(keys)
        return self.expect(until)

    def leave(self, keys):
        self.type(keys)
        status = self.process.wait(60)
        os.close(self.fd)
        return status
