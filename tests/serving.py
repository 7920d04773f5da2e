"""Runs a server of the test's own, and ends it."""

import os
import re
import socket
import subprocess
import sys
from contextlib import contextmanager

from tests.netron.browser import wait_until


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running(*words, port=None, env=None, **options):
    # `true` takes the address as a browser would, and opens nothing.
    process = subprocess.Popen(
        [sys.executable, *map(str, words)], env={**os.environ, "BROWSER": "true", **(env or {})}, **options
    )
    try:
        if port is not None:
            wait_until(lambda: is_listening(port) or process.poll() is not None)
        yield process
    finally:
        process.terminate()
        process.communicate()


@contextmanager
def shown(*words):
    """Run Python with these arguments, and yield the process and the address that it prints."""
    with running(*words, stdout=subprocess.PIPE, text=True) as process:
        yield (
            process,
            next(match[1] for line in process.stdout if (match := re.match(r"Showing the graph at (\S+)", line))),
        )
