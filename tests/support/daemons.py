"""Programs that run beside the tests, and never outlive them."""

import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import ExitStack, suppress

import httpx
import pytest

# The pipe on standard input closes however the tests end. The whole process group is then told.
_TETHER = 'exec 3<&0; (read _ <&3; kill -s "$0" 0) & exec "$@" </dev/null 3<&-'


class Daemon:
    """A program in a process group of its own, with its output in the file `log`."""

    def __init__(self, command, log, *, stop="KILL", **arguments):
        self.log = log
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                ["sh", "-c", _TETHER, stop, *map(str, command)],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                **arguments,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.stdin.close()
        try:
            self.process.wait(20)
        except subprocess.TimeoutExpired:
            self.kill()

    def kill(self):
        """As a power cut would: the program and its children at once."""
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def wait_until(self, condition, seconds=240):
        deadline = time.monotonic() + seconds
        while not (value := condition()):
            if self.process.poll() is not None or time.monotonic() > deadline:
                tail = self.log.read_text(errors="replace")[-3000:]
                pytest.fail(f"gave up on {self.log.stem}, whose log ends with:\n{tail}")
            time.sleep(0.2)
        return value


def require(program, advice, folders=()):
    """The path of a program. Without it the test fails, since a skip would pass for success."""
    path = os.pathsep.join([os.environ.get("PATH", ""), *map(str, folders)])
    return shutil.which(program, path=path) or pytest.fail(
        f'"{program}" is not on PATH; {advice}', pytrace=False
    )


def free_ports(count):
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in held]


def answers(url):
    with suppress(httpx.TransportError):
        return httpx.get(url, trust_env=False).is_success
    return False
