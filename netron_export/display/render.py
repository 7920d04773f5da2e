"""A document as text for a terminal, as Markdown, and as HTML for a notebook. The page has its own renderer."""

from __future__ import annotations

import html
import re
import sys
import textwrap
from collections.abc import Iterator, Sequence

from netron_export.display.colours import known_status_colour
from netron_export.display.document import Block, Code, Document, Entry, Finding, Names, Part, Table, Text, shown_blocks
from netron_export.support.text import code_span, counted, markdown, visible

_WIDEST_COLUMN = 48
_ENTRY_WIDTH = 100  # beside the longest term, in 120 columns


def _printed_parts(document: Document) -> Iterator[Part]:
    for part in document.parts:
        blocks = list(shown_blocks(part.blocks, on_page=False))
        if blocks or part.is_answer:
            yield part._replace(blocks=blocks)


def _sentences(blocks: Sequence[Block]) -> Iterator[str]:
    """Yield each text, list of names and piece of code as one line."""
    for block in shown_blocks(blocks, on_page=False):
        if isinstance(block, Text):
            yield block.text
        elif isinstance(block, Names):
            yield f"{block.lead} {', '.join(cell.text for cell in block.shown())}."
        elif isinstance(block, Code):
            yield " ".join([block.lead, *block.lines]).strip()


def _text_lines(part: Part) -> Iterator[str]:
    indent = "  " if part.title and not part.is_answer else ""
    term_width = max((len(block.term) for block in part.blocks if isinstance(block, Entry)), default=0)
    if part.title:
        yield part.title
    for block in part.blocks:
        if isinstance(block, Table):
            header = [block.header] if block.header and not block.is_obvious else []
            rows = [list(map(visible, row)) for row in [*header, *block.texts()]]
            widths = [min(max(map(len, column)), _WIDEST_COLUMN) for column in zip(*rows, strict=True)]
            for row in rows:
                yield f"  {'  '.join(map(str.ljust, row, widths))}".rstrip()
        elif isinstance(block, Finding):
            yield indent + block.title
            yield from (f"{indent}    {name}" for name in block.names)
        elif isinstance(block, Entry):
            term = block.term
            for sentence in map(visible, _sentences(block.blocks)):
                for line in textwrap.wrap(sentence, _ENTRY_WIDTH, break_long_words=False, break_on_hyphens=False):
                    yield f"{indent}{term:{term_width}}  {line}"
                    term = ""
        elif isinstance(block, Code) and len(block.lines) > 1:
            yield from ["", *block.lines]  # not indented, so that it can be pasted
        else:
            yield from (indent + sentence for sentence in _sentences([block]))


def as_text(document: Document) -> str:
    texts = ["\n".join(map(visible, _text_lines(part))) for part in _printed_parts(document)]
    texts += [f"== {visible(name)} ==\n{as_text(one)}" for name, one in document.models.items()]
    return "\n\n".join(texts)


def _markdown_block(block: Block) -> str:
    if isinstance(block, Code) and len(block.lines) > 1:
        code = "\n".join(map(visible, block.lines))
        fence = "`" * max([3, *[len(run) + 1 for run in re.findall("`+", code)]])
        return f"\n{fence}{'python' if 'import ' in code else ''}\n{code}\n{fence}\n"
    if isinstance(block, Table):
        rows = block.texts()
        header = block.header or [""] * len(rows[0])
        lines = [f"| {' | '.join(map(markdown, row))} |" for row in [header, ["---"] * len(header), *rows]]
        return "\n".join(lines) + "\n"
    if isinstance(block, Finding):
        title, lines = f"**{markdown(block.subject)}**: {code_span(block.text)}", list(map(code_span, block.names))
    elif isinstance(block, Entry):
        title, lines = f"**{markdown(block.term)}**", list(map(markdown, _sentences(block.blocks)))
    else:
        title, lines = markdown("".join(_sentences([block])).strip()), []
    return "\n  - ".join([f"- {title}", *lines])


def as_markdown(document: Document, most_bytes: int = sys.maxsize) -> str:
    """Return Markdown. Findings that would take it past ``most_bytes`` are only counted."""
    texts, size = [], 0
    for part in _printed_parts(document):
        title = markdown(part.title)
        lines = [f"### {title}\n" if part.is_answer else f"**{title}**\n"] if title else []
        left_out = 0
        for block in part.blocks:
            text = _markdown_block(block)
            size += len(text.encode()) + 1
            if size > most_bytes and isinstance(block, Finding):
                left_out += 1
            else:
                lines.append(text)
        if left_out:
            lines.append(f"\n{counted(left_out, 'more finding')} did not fit. The JSON has all.")
        texts.append("\n".join(lines).rstrip())
    for name, one in document.models.items():
        texts.append(f"## {markdown(name)}\n\n{as_markdown(one, most_bytes // len(document.models))}")
    return "\n\n".join(texts)


def html_text(text: str) -> str:
    # MathJax would take the text between two dollar signs for a formula.
    return html.escape(visible(text)).replace("$", "<span>$</span>")


def _html_row(tag: str, row: Sequence[str]) -> str:
    cells = []
    for text in row:
        colour = known_status_colour(text) if tag == "td" else None
        style = f";background:{colour};color:#000" if colour else ""
        cells.append(f'<{tag} style="text-align:left{style}">{html_text(text)}</{tag}>')
    return f"<tr>{''.join(cells)}</tr>"


def _html_block(block: Block) -> str:
    if isinstance(block, Code) and len(block.lines) > 1:
        return "<pre>" + "\n".join(map(html_text, block.lines)) + "</pre>"
    if isinstance(block, Table):
        return f"<table>{_html_row('th', block.header)}{''.join(_html_row('td', row) for row in block.texts())}</table>"
    if isinstance(block, Finding):
        title, lines = block.title, list(block.names)
    elif isinstance(block, Entry):
        title, lines = block.term, list(_sentences(block.blocks))
    else:
        title, lines = "".join(_sentences([block])), []
    items = "".join(f"<li>{html_text(line)}</li>" for line in lines)
    return f"<div>{html_text(title)}</div>" + (f"<ul>{items}</ul>" if items else "")


def as_html(document: Document) -> str:
    parts = []
    for part in _printed_parts(document):
        parts.append(f"<div><b>{html_text(part.title)}</b>{''.join(map(_html_block, part.blocks))}</div>")
    models = "".join(f"<h4>{html_text(name)}</h4>{as_html(one)}" for name, one in document.models.items())
    return f'<div style="display:flex;flex-wrap:wrap;gap:1em;align-items:flex-start">{"".join(parts)}</div>{models}'
