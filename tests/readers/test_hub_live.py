"""Sources on the hub, with the real client against a server that the test starts."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import numpy as np
import onnx
import pytest
from huggingface_hub import constants, hf_api
from safetensors.numpy import save as as_safetensors

from netron_export import ExportError, blame, check, diff, load, profile, save, summarize
from netron_export.cli import main
from netron_export.readers.hub import Address, address_of
from tests import onnx_zoo, tflite_zoo

MODELS = Path(__file__).parents[1] / "fixtures" / "models"
COMMIT = "c0" * 20


def ir(name, source):
    return {f"{name}{suffix}": (MODELS / f"{source}{suffix}").read_bytes() for suffix in (".xml", ".bin")}


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, status, body=b"", **headers):
        self.send_response(status)
        for key, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(key.replace("_", "-"), str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def do_GET(self):
        self.server.agents.add(self.headers["User-Agent"])
        path = urlsplit(self.path).path
        _, name, *rest = map(unquote, path.removeprefix("/api/models").strip("/").split("/"))
        files = self.server.repos.get(name)
        if files is None:
            self.answer(401, X_Error_Code="RepoNotFound")
        elif rest and rest[1] not in ("main", "refs/pr/1", COMMIT):
            self.answer(404, X_Error_Code="RevisionNotFound")
        elif path.startswith("/api/"):
            siblings = [{"rfilename": file} for file in files]
            self.answer(200, json.dumps({"id": f"us/{name}", "sha": COMMIT, "siblings": siblings}).encode())
        elif name == "gated" and self.headers["Authorization"] != "Bearer let-me-in":
            self.answer(401, X_Error_Code="GatedRepo")
        else:
            file = "/".join(rest[2:])
            if self.command == "GET":
                self.server.fetched.append(file)
            facts = {"X_Repo_Commit": COMMIT, "ETag": f'"{hashlib.sha1(files[file]).hexdigest()}"'}
            if (asked := self.headers["Range"]) and name != "mirror":
                first, last = map(int, asked.removeprefix("bytes=").split("-"))
                self.server.sent += last + 1 - first
                self.answer(206, files[file][first : last + 1], **facts)
            else:
                self.answer(200, files[file], **facts)

    do_HEAD = do_GET


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.fetched, server.agents, server.sent = [], set(), 0
    server.repos = {
        "one": {**ir("openvino_model", "demo_int8"), **ir("openvino_tokenizer", "demo"), "README.md": b"#"},
        "deep": {**ir("model", "demo_int8"), **ir("float/model", "demo")},
        "gated": ir("model", "demo"),
        "checkpoint": {"pytorch_model.bin": b"0"},
    }
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    endpoint = f"http://127.0.0.1:{server.server_port}"
    settings = {
        "HF_HUB_CACHE": str(tmp_path / "cache"),
        "HF_ASSETS_CACHE": str(tmp_path / "assets"),
        "HF_TOKEN_PATH": str(tmp_path / "token"),
    }
    for key, value in settings.items():
        monkeypatch.setattr(constants, key, value)
        monkeypatch.setenv(key, value)
    monkeypatch.setenv("HF_ENDPOINT", endpoint)
    for key in "HF_TOKEN", "HF_HUB_OFFLINE", "HF_HUB_DISABLE_TELEMETRY":
        monkeypatch.delenv(key, raising=False)
    # The client has read its environment when it was imported.
    template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "ENDPOINT", endpoint)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(hf_api.api, "endpoint", endpoint)
    monkeypatch.chdir(tmp_path)
    yield server
    stop(server)


def stop(server):
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize(
    ("source", "parts"),
    [
        ("hf://a/b", ("a/b", None, "")),
        (Path("hf://a/b.c@v1/onnx/m.onnx"), ("a/b.c", "v1", "onnx/m.onnx")),
        ("hf://a/b@refs/pr/1/onnx/", ("a/b", "refs/pr/1", "onnx")),
        ("hf://a/b@x%2Fy", ("a/b", "x/y", "")),
    ],
)
def test_an_address_has_its_parts_and_its_text_names_the_same(source, parts):
    assert address_of(source) == Address(*parts) == address_of(str(Address(*parts)))


def test_only_gates_fetch_the_bin_and_the_cache_does_not_change_an_export(hub):
    local = MODELS / "demo_int8.xml"
    assert summarize("hf://us/one").to_dict()["statuses"] == summarize(local).to_dict()["statuses"]
    save(Path("hf://us/one@refs/pr/1"), "first.xml")
    assert hub.fetched == ["openvino_model.xml"]
    assert str(diff("hf://us/one", local)) == "No difference in the graph"
    assert hub.fetched == ["openvino_model.xml", "openvino_model.bin"]
    save("hf://us/one", "second.xml")
    assert Path("first.xml").read_bytes() == Path("second.xml").read_bytes()
    assert not diff("first.xml", "hf://us/one")


def test_tflite_files_are_models_of_a_repository(hub):
    hub.repos["lite"] = {"cnn.tflite": tflite_zoo.cnn(), "labels.txt": b"cat"}
    assert {node.name for node in load("hf://us/lite").nodes} >= set(tflite_zoo.LAYERS)
    assert not diff("hf://us/lite", "hf://us/lite/cnn.tflite")
    assert hub.fetched == ["cnn.tflite"]


@pytest.mark.parametrize("repository", ["shards", "mirror"])
def test_of_a_checkpoint_only_the_headers_are_fetched(hub, tmp_path, repository):
    shards = {
        f"model-0000{number}-of-00002.safetensors": as_safetensors(
            {f"layers.{number}.weight": np.zeros((2048, 1024), "f4")}
        )
        for number in (1, 2)
    }
    hub.repos[repository] = shards
    assert summarize(f"hf://us/{repository}").to_dict()["total_bytes"] == 2 * 2048 * 1024 * 4
    assert hub.sent <= 2 << 20 and not list((tmp_path / "cache").rglob("*.safetensors"))
    shards.popitem()
    with pytest.raises(ExportError, match=r"shard model-00002-of-00002\.safetensors is missing"):
        summarize(f"hf://us/{repository}")


def test_the_command_is_quiet_and_names_its_export_after_the_model(hub):
    done = subprocess.run(
        [sys.executable, "-m", "netron_export", "hf://us/one@main"],
        capture_output=True,
        text=True,
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])},
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert load("openvino_model.netron.xml").nodes
    assert not any("torch" in agent or "agent/" in agent for agent in hub.agents)


def test_a_gate_judges_the_deeper_models_also_without_a_network(hub):
    assert summarize("hf://us/deep").to_dict()["statuses"] == {"W8A8": 6}
    assert check("hf://us/deep/model.xml", no_float=True)
    assert {failure["model"] for failure in check("hf://us/deep", no_float=True).failures} == {"float/model"}
    stop(hub)
    assert {failure["model"] for failure in check("hf://us/deep", no_float=True).failures} == {"float/model"}


def test_a_partly_cached_repository_does_not_pass_offline(hub, monkeypatch):
    assert check("hf://us/deep/model.xml", no_float=True)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert check("hf://us/deep/model.xml", no_float=True)
    with pytest.raises(ExportError, match=r"float/model\.xml: it is not in the cache, and offline mode is on"):
        check("hf://us/deep", no_float=True)


def test_onnx_models_run_with_their_external_data_behind_links(hub, tmp_path):
    model = onnx_zoo.mlp()
    data = onnx_zoo.samples(model)
    quantized = onnx_zoo.static(model, tmp_path)
    expected = blame(model, quantized, data, trials=False).layers
    onnx.save(model, "m.onnx", save_as_external_data=True, location="weights.dat", size_threshold=0)
    hub.repos["pair"] = {
        "onnx/model.onnx": Path("m.onnx").read_bytes(),
        "onnx/weights.dat": Path("weights.dat").read_bytes(),
        "onnx/model_quantized.onnx": quantized.SerializeToString(),
        "onnx/model_fp16.onnx": b"never fetched",
    }
    with pytest.raises(ExportError, match=r"pair has 3 models\. Pass one of them: hf://us/pair/onnx/model\.onnx, "):
        load("hf://us/pair")
    summarize("hf://us/pair/onnx/model.onnx")
    assert hub.fetched == ["onnx/model.onnx"]
    assert blame("hf://us/pair", "hf://us/pair", data, trials=False).layers == expected
    assert sorted(hub.fetched) == ["onnx/model.onnx", "onnx/model_quantized.onnx", "onnx/weights.dat"]
    assert profile("hf://us/pair/onnx/model.onnx", data).nodes
    np.savez("data.npz", **{name: np.stack([sample[name] for sample in data]) for name in data[0]})
    cached = next(tmp_path.glob("cache/*/snapshots/*/onnx/model_quantized.onnx"))
    pair = ["hf://us/pair/onnx/model.onnx", "hf://us/pair/onnx/model_quantized.onnx"]
    words = ["blame", *pair, "--data", "data.npz", "--no-trials", "--repaired"]
    assert main([*words, str(cached)]) == 2
    assert main([*words, "repaired.onnx"]) == 0
    assert cached.read_bytes() == quantized.SerializeToString()


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("hf://us", "this is no name on the hub"),
        ("hf://us/one/../x.xml", "this is no name on the hub"),
        ("hf://us/absent", "the hub has no such model, or it is private"),
        ("hf://us/one@v9", "the repository has no revision 'v9'"),
        ("hf://us/one/absent.xml", "the repository has no such file or folder"),
        ("hf://us/one/absent", "the repository has no such file or folder"),
        ("hf://us/checkpoint", "this folder has no model"),
        ("hf://us/gated/model.xml", "this model is gated"),
    ],
)
def test_a_refusal_is_one_line(hub, capfd, source, cause):
    assert main(["summary", source]) == 2
    [line] = capfd.readouterr().err.splitlines()
    assert line.startswith(f"netron-export: {source}: {cause}")


def test_a_token_opens_a_gated_model(hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "let-me-in")
    assert load("hf://us/gated").nodes


def test_no_network_is_one_line(hub, capfd):
    stop(hub)
    assert main(["summary", "hf://us/one"]) == 2
    [line] = capfd.readouterr().err.splitlines()
    assert "the hub cannot be reached" in line
