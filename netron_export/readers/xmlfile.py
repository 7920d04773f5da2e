"""Parses an XML file piece by piece, however it was saved, and says what a wrong file is instead."""

from __future__ import annotations

import codecs
import json
import re
from collections.abc import Iterator
from typing import IO, Any

from lxml import etree

from netron_export.errors import ExportError, first_line
from netron_export.graph import limits
from netron_export.support import progress

Element = Any  # lxml's stubs type every attribute as str | bytes | None, which buries the readers in casts

_CHUNK = 1 << 18
_DECLARATION = re.compile(rb"<\?xml\s[^>]{0,500}\?>")
_PROLOG_ITEM = re.compile(rb"\s*(?:<!--.*?-->|<\?.*?\?>|<!(?!--)[^>]*>|\]\s*>|\xef\xbb\xbf)", re.DOTALL)
_ROOT = re.compile(rb"\s*<([^\s/>!?]+)")
_LAYER = re.compile(rb"<layer[\s/>]")
_NO_OPERATION = re.compile(
    rb'\n<layer (?:id="(?:[gbm]|[0-9]+c)|type="Const" id=)'
)  # the groups and weight rows of an export

_PARSER_OPTIONS: dict[str, Any] = {
    "resolve_entities": False, "no_network": True, "load_dtd": False, "collect_ids": False,
    "remove_blank_text": True, "remove_comments": True, "remove_pis": True,
}  # fmt: skip

_PASS_XML = "Pass the model's .xml file."


def _chunks(stream: IO[bytes], encoding: str) -> Iterator[bytes]:
    """Yield the file in pieces, with UTF-16 and UTF-32 as UTF-8. A declared code page is left to the parser."""
    recoded = stream if encoding == "utf-8" else codecs.EncodedFile(stream, "utf-8", encoding)
    try:
        yield from iter(lambda: recoded.read(_CHUNK), b"")
    except UnicodeError:
        raise ExportError(f"this is binary data, or not valid {encoding} text. {_PASS_XML}") from None


def _tidied_prolog(prolog: bytes, encoding: str) -> bytes:
    """Put the declaration first. Drop it where the bytes know better: editors change them and leave it."""
    declared = _DECLARATION.search(prolog)
    names_code_page = declared is not None and encoding == "utf-8" and b"utf" not in declared[0].lower()
    declaration = declared[0] if declared and names_code_page else b""
    return declaration + _DECLARATION.sub(b"", prolog, 1).replace(codecs.BOM_UTF8, b"")


def _checked_head(head: bytes, encoding: str) -> bytes:
    """Return the start of an IR file as the parser wants it, or name what kind of file this is."""
    if not head.strip():
        raise ExportError("the file is empty. Save or download the model again.")
    end = 0
    while item := _PROLOG_ITEM.match(head, end):
        end = item.end()
        if b"<!ENTITY" in item[0] and not item[0].lstrip().startswith(b"<!--"):
            raise ExportError("the file declares XML entities, which are never expanded. Remove its DOCTYPE.")
    root = _ROOT.match(head, end)
    if re.search(rb"[\0-\x08]", head[:4096]):
        raise ExportError(f"this is binary data, perhaps the .bin with the weights, and not an IR. {_PASS_XML}")
    if root is None and head.lstrip().startswith(b"<"):
        raise ExportError("the XML ends before its first element. Is the file cut short?")
    if root is None:
        raise ExportError(f"this is not XML, so not an OpenVINO IR. {_PASS_XML}")
    if root[1] != b"net":
        root_name = root[1][:40].decode(errors="replace")
        raise ExportError(f"this is XML, but not an OpenVINO IR: its root is <{root_name}>, not <net>. {_PASS_XML}")
    return _tidied_prolog(head[:end], encoding) + re.sub(
        rb"""\A(\s*<net[^>]{0,999}?)\sxmlns=(?:"[^"]*"|'[^']*')""", rb"\1", head[end:]
    )


def checked_size(stream: IO[bytes], encoding: str) -> int:
    size = stream.seek(0, 2)
    stream.seek(0)
    if size > limits.MAX_FILE_BYTES:
        limit = limits.MAX_FILE_BYTES >> 30
        raise ExportError(f"the file is larger than the limit of {limit} GiB. Is it the .bin? {_PASS_XML}")
    # Counting first refuses in seconds, and in no memory, what would take minutes and gigabytes to parse.
    if size > limits.MAX_OPERATIONS * len("<layer/>"):
        count, tail = 0, b""
        for chunk in _chunks(stream, encoding):
            count += len(_LAYER.findall(tail + chunk)) - len(_NO_OPERATION.findall(chunk))
            tail = chunk[-len("<layer") :]  # a tag may lie across two pieces
            limits.check_operations(count)
        stream.seek(0)
    return size


def _syntax_error(error: Any, at_end: bool) -> ExportError:
    reason = re.sub(r", line \d+, column \d+.*", "", first_line(error))
    if "depth" in reason.lower():
        return ExportError(f"line {error.lineno}: elements are nested too deep, past the limit. Flatten the model.")
    if "unsupported encoding" in reason.lower():
        return ExportError(f"unknown encoding ({reason}). Save the file as UTF-8.")
    if at_end:
        return ExportError(f"line {error.lineno}: the file is cut short ({reason}). Save or download it again.")
    if "encoding" in reason.lower() or "UTF-8" in reason:
        return ExportError(f"line {error.lineno}: not UTF-8, and no other encoding is declared. Save it as UTF-8.")
    return ExportError(f"line {error.lineno}: broken XML ({reason}). Save the model again.")


def growing_tree(stream: IO[bytes]) -> Iterator[tuple[Element, bool]]:
    """Yield the root after each piece of the file, and whether it is complete.

    The caller may delete the elements that it is done with, which keeps the memory of a large file small.
    """
    stream.seek(0)
    encoding = json.detect_encoding(stream.read(4))  # XML starts with ASCII, as JSON does
    size = checked_size(stream, encoding)
    chunks = _chunks(stream, encoding)
    chunk = _checked_head(next(chunks, b""), encoding)
    # `huge_tree` lifts the bounds on depth and on the length of a value. That is safe with entities refused.
    parser: Any = etree.XMLPullParser(events=("start",), tag="net", huge_tree=True, **_PARSER_OPTIONS)
    root, at_end = None, False
    try:
        while chunk:
            parser.feed(chunk)
            for _, element in parser.read_events():
                root = element if root is None else root
            if root is not None:
                yield root, False
            progress.report("reading", stream.tell() / size)
            chunk = next(chunks, b"")
        at_end = True
        root = parser.close()
    except etree.XMLSyntaxError as error:
        raise _syntax_error(error, at_end) from None
    yield root, True


def utf8_chunks(stream: IO[bytes], size: int) -> Iterator[bytes]:
    """Yield the file's bytes as they are."""
    for chunk in _chunks(stream, "utf-8"):
        yield chunk
        progress.report("reading", stream.tell() / size)


def parsed(text: str) -> Element:
    """Parse one element that was cut from a file."""
    return etree.fromstring(text, etree.XMLParser(**_PARSER_OPTIONS))


def fault(element: Element, message: str) -> ExportError:
    """Return an error that names the element's line. libxml2 stops counting at 65,535."""
    line = element.sourceline
    return ExportError(f"line {line}: {message}" if line and line < 65535 else message)
