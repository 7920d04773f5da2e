"""Fuzzes one reader and all that follows it: `python -m tests.fuzz READER [libFuzzer's options]`.

Every input must give ExportError in one line, or a file that Netron loads. A finding is saved under `out/`.
"""

import pkgutil
import random
import sys
import tempfile
from importlib import import_module
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["netron_export"]):
    import netron_export

    for package in "readers", "writers", "reports":
        for module in pkgutil.walk_packages([f"{netron_export.__path__[0]}/{package}"], f"netron_export.{package}."):
            if not any(word in module.name for word in ("tvm", "nncf", "blame")):
                import_module(module.name)

from netron_export.graph.invariants import broken_invariants
from tests.netron.loader import Loader

READERS = {"ir": "ir"} | {name: f"{name}_files" for name in ("onnx", "pt2", "pte", "tflite", "gguf", "safetensors")}
MODES = ["auto", "modules", "qdq", "partitions"]
FORMATS = ["text", "dot", "explorer", "tensorboard", "html"]


def checker(reader, folder, first_seed):
    netron, target = Loader(folder), folder / "out.xml"
    source, other = folder / f"in{reader.SUFFIX}", folder / f"other{reader.SUFFIX}"
    other.write_bytes(reader.as_file(first_seed))

    def check(data):
        source.write_bytes(reader.as_file(data))
        try:
            netron_export.save(source, target, group=MODES[len(data) % 4], fold=bool(len(data) % 3))
        except netron_export.ExportError as error:
            assert "\n" not in str(error)
            return
        netron(target)
        assert broken_invariants(netron_export.load(source)) == []
        summary = netron_export.summarize(source if len(data) % 2 else target)
        str(summary), summary.to_json()
        str(netron_export.diff(other, source))
        file_format = FORMATS[len(data) % len(FORMATS)]
        with tempfile.TemporaryDirectory() as scratch:
            netron_export.save(source, Path(scratch, "out"), format=file_format)

    return check


def mutator(reader):
    def mutate(data, max_size, seed):
        """Mostly change the structure, since nearly every change of bytes only breaks the syntax."""
        pick = random.Random(seed)
        changed = reader.mutate(data, pick) if pick.random() < 0.9 else None
        return atheris.Mutate(data, max_size) if changed is None else changed[:max_size]

    return mutate


def main(name, options, folder):
    reader, corpus = import_module(f"tests.fuzz.{READERS[name]}"), folder / "corpus"
    corpus.mkdir()
    reader.write_seeds(corpus)
    check = checker(reader, folder, (corpus / f"0{reader.SUFFIX}").read_bytes())
    Path("out").mkdir(exist_ok=True)
    defaults = [f"-artifact_prefix=out/{name}-", "-max_len=100000", "-timeout=20", "-rss_limit_mb=4096"]
    atheris.Setup([sys.argv[0], *defaults, *options, str(corpus)], check, custom_mutator=mutator(reader))
    atheris.Fuzz()


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in READERS:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1], sys.argv[2:], Path(scratch))
