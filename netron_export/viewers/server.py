"""A server on loopback that answers with what it was given, and looks for nothing on the disk."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple
from urllib.parse import unquote

# Keeps every page that it serves from reaching another host.
_POLICY = "default-src 'self' 'unsafe-inline' 'unsafe-eval' blob: data:"


class _Answer(NamedTuple):
    content: Callable[[], bytes]
    content_type: str
    fetched: threading.Event


_answers: dict[str, _Answer] = {}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        answer = _answers.get(unquote(self.path)) or _answers.get(path) or _answers.get(f"{path}/")
        with suppress(ConnectionError):
            if answer is None:
                self.send_error(404)
                return
            content = answer.content()
            self.send_response(200)
            self.send_header("Content-Type", answer.content_type)
            self.send_header("Content-Length", str(len(content)))
            self.send_header("Content-Security-Policy", _POLICY)
            self.end_headers()
            self.wfile.write(content)
            answer.fetched.set()

    def log_message(self, format: str, *args: Any) -> None:
        """Keep the terminal quiet."""


@cache
def address() -> str:
    """Start the process's one server, and return where it listens."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"


def serve(path: str, content: Callable[[], bytes], content_type: str) -> threading.Event:
    """Answer requests for ``path``, and return an event that is set once it has been fetched."""
    _answers[path] = _Answer(content, content_type, threading.Event())
    return _answers[path].fetched
