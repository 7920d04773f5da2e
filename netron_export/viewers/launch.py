"""Starts each viewer on a graph, and tells where to find it."""

from __future__ import annotations

import json
import mimetypes
import secrets
import tempfile
import threading
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from netron_export import writers
from netron_export.errors import package_folder, require
from netron_export.graph.desc import GraphDesc
from netron_export.pipeline.export import write
from netron_export.viewers import server

_EXPLORER = "ai-edge-model-explorer"
_JSON_ADAPTER = {"id": "builtin_json", "type": "adapter", "fileExts": ["json"], "name": "JSON", "description": ""}
# Windows may have another type registered for these, with which a browser refuses to run them.
_TYPES = {".js": "text/javascript", ".css": "text/css"}


class Shown(NamedTuple):
    url: str
    done: threading.Event
    """Set once the viewer needs this process no longer. Never set for one that keeps asking it."""


def _secret() -> str:
    """A path that keeps out the machine's other users, and other web pages."""
    return secrets.token_hex(12)


def netron(page: bytes) -> Shown:
    path = f"/{_secret()}/"
    return Shown(server.address() + path, server.serve(path, lambda: page, "text/html; charset=utf-8"))


@cache
def _serve_explorer_app() -> None:
    """Serve just the page: Model Explorer's own server reads any file that it is asked for, and calls PyPI."""
    folder = package_folder("model_explorer", "showing Model Explorer", _EXPLORER) / "web_app"
    for file in filter(Path.is_file, folder.rglob("*")):
        path = f"/{file.relative_to(folder).as_posix()}".removesuffix("index.html")
        server.serve(path, file.read_bytes, _TYPES.get(file.suffix) or mimetypes.guess_type(file)[0] or "text/plain")
    server.serve("/api/v1/get_extensions", lambda: json.dumps([_JSON_ADAPTER]).encode(), "application/json")
    server.serve("/api/v1/check_new_version", lambda: b'{"version": ""}', "application/json")


def _explorer_url(address: str, model: str) -> str:
    return f"{address}/?data={quote(json.dumps({'models': [{'url': model}]}))}"


def _running_explorer(port: int | None) -> str | None:
    config = require("model_explorer", "reusing Model Explorer's server", _EXPLORER).config()
    config.set_reuse_server(server_port=port)
    return f"http://{config.reuse_server_host}:{config.reuse_server_port}" if config.reuse_server_port > 0 else None


def explorer(graph: GraphDesc, reuse_server: bool | int) -> Shown:
    content, done = writers.renderer("explorer")(graph), threading.Event()
    if reuse_server and (address := _running_explorer(None if reuse_server is True else reuse_server)):
        # That server outlives this process and reads the graph from the disk, so the file stays.
        with tempfile.NamedTemporaryFile(prefix="netron-export-", suffix=".json", delete=False) as file:
            file.write(content)
        done.set()
        return Shown(_explorer_url(address, file.name), done)
    _serve_explorer_app()
    model, answer = f"/{_secret()}/graph.json", json.dumps({"content": content.decode()}).encode()
    server.serve(f"/api/v1/read_text_file?path={model}", lambda: answer, "application/json")
    return Shown(_explorer_url(server.address(), model), done)


@cache
def _tensorboard_runs() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="netron-export-", ignore_cleanup_errors=True)


def tensorboard(graph: GraphDesc) -> Shown:
    """Each graph gets a server of its own: one that is running finds a new run late, and shows an old one till then."""
    program: Any = require("tensorboard.program", "showing TensorBoard").TensorBoard()
    logs = tempfile.mkdtemp(dir=_tensorboard_runs().name)
    write(writers.renderer("tensorboard")(graph), str(Path(logs) / "graph"), "tensorboard")
    program.configure(["", "--logdir", logs, "--host", "127.0.0.1", "--port", "0", "--load_fast", "false"])
    return Shown(f"{program.launch()}#graphs&run=graph", threading.Event())
