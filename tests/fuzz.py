"""Fuzzes the IR reader and all that follows it: `make fuzz`. Every input must give ExportError, or a file that Netron loads."""

import random
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris
from lxml import etree

with atheris.instrument_imports(include=["netron_export"]):
    import netron_export
    import netron_export.readers.netron_file
    import netron_export.readers.openvino.ir
    import netron_export.writers.netron.printer

from tests import zoo
from tests.netron.loader import Loader
from tests.readers.openvino.test_ir import VERSION_2
from tests.strategies import ODD_TEXTS, TYPED_KEYS, TYPES

WORDS = [
    *ODD_TEXTS,
    *TYPES,
    "0",
    "1",
    "2",
    "-1",
    "99",
    "9" * 30,
    "²",
    "?",
    "...",
    "1..4",
    "u3",
    "i64",
    "i8",
    "0,1",
    "g1",
    "outer",
    "true",
]
MODES = ["auto", "modules", "qdq", "partitions"]


def mutate(data, max_size, seed):
    """Mostly change the tree, since nearly every change of bytes only breaks the XML."""
    pick = random.Random(seed)
    try:
        root = etree.fromstring(data, etree.XMLParser(resolve_entities=False))
    except etree.XMLSyntaxError:
        return atheris.Mutate(data, max_size)
    if pick.random() < 0.1:
        return atheris.Mutate(data, max_size)
    elements = list(root.iter("*"))
    element, other = pick.choice(elements), pick.choice(elements)
    word = pick.choice([pick.choice(WORDS), pick.choice(other.values() or [""])])
    with suppress(ValueError, TypeError, AttributeError, KeyError):  # a change that XML does not allow
        pick.choice([
            lambda: element.set(pick.choice(element.keys() or TYPED_KEYS), word),
            lambda: element.set(pick.choice(element.keys() or TYPED_KEYS), word),
            lambda: element.set(pick.choice([*TYPED_KEYS, *other.keys()]), word),
            lambda: element.attrib.pop(pick.choice(element.keys() or [""])),
            lambda: setattr(element, "text", word),
            lambda: setattr(element, "tag", other.tag),
            lambda: element.getparent().remove(element),
            lambda: element.append(etree.fromstring(etree.tostring(other))),
        ])()  # fmt: skip
    return etree.tostring(root)[:max_size]


def main(folder):
    corpus = folder / "corpus"
    corpus.mkdir()
    (corpus / "old.xml").write_text(VERSION_2)
    models = [
        zoo.quantize(zoo.build_model(1)),
        zoo.compressed("INT4_ASYM"),
        zoo.if_in_loop(),
        zoo.recurrent(),
        zoo.stateful(),
        zoo.awkward(),
    ]
    for number, model in enumerate(models):
        zoo.saved(model, corpus, str(number)).with_suffix(".bin").unlink()
        netron_export.save(model, corpus / f"{number}.export.xml", group="modules", fold=bool(number % 2))
    netron, source, target = Loader(folder), folder / "in.xml", folder / "out.xml"

    def check(data):
        source.write_bytes(data)
        try:
            netron_export.save(source, target, group=MODES[len(data) % 4], fold=bool(len(data) % 3))
        except netron_export.ExportError:
            return
        netron(target)
        netron_export.summarize(target).to_json()
        str(netron_export.diff(corpus / "0.xml", source))
        netron_export.save(source, folder / "out", format=["text", "dot", "explorer"][len(data) % 3])

    Path("out").mkdir(exist_ok=True)
    atheris.Setup(
        [*sys.argv, "-artifact_prefix=out/", "-max_len=60000", "-timeout=20", str(corpus)], check, custom_mutator=mutate
    )
    atheris.Fuzz()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
