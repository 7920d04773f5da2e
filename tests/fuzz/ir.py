"""IR files and exports, changed as trees."""

from contextlib import suppress

from lxml import etree

import netron_export
from tests import zoo
from tests.readers.openvino.test_ir import VERSION_2
from tests.strategies import ODD_TEXTS, TYPED_KEYS, TYPES

SUFFIX = ".xml"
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


def mutate(data, pick):
    try:
        root = etree.fromstring(data, etree.XMLParser(resolve_entities=False))
    except etree.XMLSyntaxError:
        return None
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
    return etree.tostring(root)


def as_file(data):
    return data


def write_seeds(corpus):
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
