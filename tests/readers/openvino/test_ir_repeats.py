"""The quick way through an IR gives the general reader's graph, or none."""

import io
import random

import pytest

from netron_export import ExportError
from netron_export.readers import xmlfile
from netron_export.readers.openvino import ir, ir_repeats
from tests import saved


def general(content, path=None):
    return ir.read(xmlfile.growing_tree(io.BytesIO(content)), path)


def quick(content, path=None):
    return ir_repeats.read(io.BytesIO(content), path)


def as_written(path):
    return path.read_bytes().replace(b"\r\n", b"\n")


@pytest.mark.parametrize("chunk", [101, 1 << 18])
@pytest.mark.parametrize("path", [saved.DEMO, saved.DEMO_INT8, saved.DEMO_INT4, saved.IF_IN_LOOP, saved.STATEFUL])
def test_a_file_from_openvino_is_read_the_quick_way_into_the_same_graph(path, chunk, monkeypatch):
    expected = general(as_written(path), path)
    monkeypatch.setattr(xmlfile, "_CHUNK", chunk)
    graph = quick(as_written(path), path)
    assert graph == expected
    assert graph.recipe == expected.recipe


def test_copies_of_a_form_share_nothing_that_a_pass_may_change():
    nodes = quick(as_written(saved.DEMO_INT8)).nodes
    parts = [part for node in nodes for part in (node.attrs, node.notes, *node.inputs, *node.outputs)]
    assert len(set(map(id, parts))) == len(parts)


INSERTS = (
    *(
        b"",
        b'"',
        b"<",
        b">",
        b"&",
        b"&amp;",
        b"&#10;",
        b"\t",
        b"\r",
        b"\n",
        b"\0",
        b"\xff",
        b",",
        b"7",
        b"<!--",
        b"-->",
    ),
    *(b' names="a,b"', b' offset="3"', b' id="1"', b' xmlns="x"', b'<!-- names="x" -->', b"<blobs/>", b"</layer>"),
    "\ue000".encode(),
)


@pytest.mark.parametrize("path", [saved.DEMO_INT4, saved.STATEFUL])
def test_an_edited_file_gives_the_same_graph_or_is_left_to_the_general_reader(path):
    content, chance = as_written(path), random.Random(0)
    places = [at + 1 for at, byte in enumerate(content) if byte in b'">']
    taken = refused = 0
    for _ in range(400):
        at = chance.choice(places)
        edited = content[:at] + chance.choice(INSERTS) + content[at + chance.choice((0, 0, 1)) :]
        graph = quick(edited, path)
        try:
            expected = general(edited, path)
        except ExportError:
            expected, refused = None, refused + 1
        if graph is not None:
            taken += 1
            assert graph == expected
    assert taken > 20
    assert refused > 20
