"""Parses an XML file piece by piece, however it was saved, and says what a wrong file is instead."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator
from typing import IO, Any

from lxml import etree

from netron_export import progress
from netron_export.errors import ExportError, first_line
from netron_export.graph import limits

Element = Any  # lxml's stubs type every attribute as str | bytes | None, which buries the readers in casts

_CHUNK = 1 << 18
_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"), (codecs.BOM_UTF32_BE, "utf-32"), (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"), (codecs.BOM_UTF16_BE, "utf-16"),
)  # fmt: skip
_DECLARATION = re.compile(rb"<\?xml\s[^>]{0,500}\?>")
_DECLARED = re.compile(rb"""<\?xml\s[^>]{0,200}?encoding\s*=\s*["']([\w.-]+)""")
_PROLOG_ITEM = re.compile(rb"\s*(?:<!--.*?-->|<\?.*?\?>|<!(?!--)[^>]*>|\]\s*>|\xef\xbb\xbf)", re.DOTALL)
_ROOT = re.compile(rb"\s*<([^\s/>!?]+)")
_LAYER = re.compile(rb"<layer[\s/>]")
_NO_OPERATION = re.compile(rb'\n<layer id="(?:[gbm]|[0-9]+c)')  # the groups and weight rows of an export

_PASS_XML = "Pass the model's .xml file."


def _encoding(head: bytes) -> str:
    """Trust the bytes over the declaration: editors change the one and leave the other."""
    for bom, name in _BOMS:
        if head.startswith(bom):
            return name
    if re.match(rb"(?:\s\0)*<\0[?!a-z]\0", head):
        return "utf-16-le"
    if re.match(rb"(?:\0\s)*\0<\0[?!a-z]", head):
        return "utf-16-be"
    declared = _DECLARED.search(head, 0, 4096)
    label = declared[1].decode() if declared else "utf-8"
    try:
        return codecs.lookup(label).name if b"<net".decode(label, "replace") == "<net" else "utf-8"
    except (LookupError, UnicodeError):
        raise ExportError(f"unknown encoding {label!r}. Save the file as UTF-8.") from None


def _utf8_chunks(stream: IO[bytes]) -> Iterator[bytes]:
    chunk = stream.read(_CHUNK)
    encoding = _encoding(chunk)
    decoder = None if encoding == "utf-8" else codecs.getincrementaldecoder(encoding)()
    while chunk:
        try:
            yield decoder.decode(chunk).encode() if decoder else chunk
        except UnicodeError:
            raise ExportError(f"the file is not valid {encoding} text. {_PASS_XML}") from None
        chunk = stream.read(_CHUNK)


def _checked_head(head: bytes) -> bytes:
    """Return the start of an IR file as the parser wants it, or name what kind of file this is."""
    if not head.strip():
        raise ExportError("the file is empty. Save or download the model again.")
    end = 0
    while item := _PROLOG_ITEM.match(head, end):
        end = item.end()
        if b"<!ENTITY" in item[0] and not item[0].lstrip().startswith(b"<!--"):
            raise ExportError("the file declares XML entities, which are never expanded. Remove its DOCTYPE.")
    root = _ROOT.match(head, end)
    if b"\0" in head[:4096]:
        raise ExportError(f"this is binary data, perhaps the .bin with the weights, and not an IR. {_PASS_XML}")
    if root is None and head.lstrip().startswith(b"<"):
        raise ExportError("the XML ends before its first element. Is the file cut short?")
    if root is None:
        raise ExportError(f"this is not XML, so not an OpenVINO IR. {_PASS_XML}")
    if root[1] != b"net":
        found = root[1][:40].decode(errors="replace")
        raise ExportError(f"this is XML, but not an OpenVINO IR: its root is <{found}>, not <net>. {_PASS_XML}")
    # A declaration may only stand at the very start, and no longer tells the encoding.
    prolog = _DECLARATION.sub(b"", head[:end], 1).replace(codecs.BOM_UTF8, b"")
    return prolog + re.sub(rb"""\A(\s*<net[^>]{0,999}?)\sxmlns=(?:"[^"]*"|'[^']*')""", rb"\1", head[end:])


def _check_size(stream: IO[bytes]) -> int:
    size = stream.seek(0, 2)
    stream.seek(0)
    if size > limits.MAX_FILE_BYTES:
        limit = limits.MAX_FILE_BYTES >> 30
        raise ExportError(f"the file is larger than the limit of {limit} GiB. Is it the .bin? {_PASS_XML}")
    # Counting first refuses in seconds, and in no memory, what would take minutes and gigabytes to parse.
    if size > limits.MAX_OPERATIONS * len("<layer/>"):
        count, tail = 0, b""
        for chunk in _utf8_chunks(stream):
            count += len(_LAYER.findall(tail + chunk)) - len(_NO_OPERATION.findall(chunk))
            tail = chunk[-len("<layer") :]  # a tag may lie across two pieces
            limits.check_operations(count)
        stream.seek(0)
    return size


def _syntax_error(error: Any, at_end: bool) -> ExportError:
    reason = re.sub(r", line \d+, column \d+.*", "", first_line(error))
    if "depth" in reason.lower():
        return ExportError(f"line {error.lineno}: elements are nested too deep, past the limit. Flatten the model.")
    if at_end:
        return ExportError(f"line {error.lineno}: the file is cut short ({reason}). Save or download it again.")
    if "encoding" in reason.lower() or "UTF-8" in reason:
        return ExportError(f"line {error.lineno}: not UTF-8, and no other encoding is declared. Save it as UTF-8.")
    return ExportError(f"line {error.lineno}: broken XML ({reason}). Save the model again.")


def growing_tree(stream: IO[bytes]) -> Iterator[tuple[Element, bool]]:
    """Yield the root after each piece of the file, and whether it is complete.

    The caller may delete the elements that it is done with, which keeps the memory of a large file small.
    """
    size = _check_size(stream)
    chunks = _utf8_chunks(stream)
    chunk = _checked_head(next(chunks, b""))
    # `huge_tree` lifts the bounds on depth and on the length of a value. That is safe with entities refused.
    parser: Any = etree.XMLPullParser(
        events=("start",), tag="net", resolve_entities=False, no_network=True, load_dtd=False, huge_tree=True,
        remove_blank_text=True, remove_comments=True, remove_pis=True, collect_ids=False,
    )  # fmt: skip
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


def fault(element: Element, message: str) -> ExportError:
    """Return an error that names the element's line. libxml2 stops counting at 65,535."""
    line = element.sourceline
    return ExportError(f"line {line}: {message}" if line and line < 65535 else message)
