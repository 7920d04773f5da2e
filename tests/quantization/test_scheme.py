import pytest

from netron_export import NodeDesc
from netron_export.graph.scheme import Scheme, Status
from netron_export.graph.status_notes import parsed_status, set_status

WORDS = {
    "float": Status(Scheme()),
    "W8A8": Status(Scheme(bits=8, stored_as="i8", symmetric=True), 8),
    "W4 g64": Status(Scheme(bits=4, stored_as="u4", group_size=64, symmetric=False), assumed=True),
    "W4A16 g32": Status(Scheme(bits=4, stored_as="i4", group_size=32), 16),
}


@pytest.mark.parametrize("words", WORDS)
def test_status_is_said_in_words_and_read_back_whole(words):
    node = NodeDesc("0", "fc", "MatMul")
    set_status(node, WORDS[words])
    assert (node.notes["quantization"], parsed_status(node.notes)) == (words, WORDS[words])
