"""The command's process: its streams, Ctrl-C and its exit code. All else is imported once those are in hand."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from contextlib import suppress

OK, DIFFERENT, FAILED, INTERRUPTED = 0, 1, 2, 130


def _prepare_streams() -> None:
    """Python has ``None`` for a stream that was closed. Writing to such an output is to fail as any write can."""
    if sys.stdout is None:
        sys.stdout = os.fdopen(os.open(os.devnull, os.O_RDONLY), "w")
    if sys.stderr is None:
        sys.stderr = os.fdopen(os.open(os.devnull, os.O_WRONLY), "w")
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may have letters that the terminal lacks


def _release_streams() -> None:
    """What cannot be flushed now would make Python complain at its end, and change the exit code."""
    for stream in sys.stdout, sys.stderr:
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _fail(message: str) -> int:
    with suppress(OSError):
        print(f"netron-export: {message}", file=sys.stderr)
    return FAILED


def _answer(words: list[str]) -> int:
    from netron_export.cli import commands
    from netron_export.errors import ExportError
    from netron_export.support.text import visible

    is_well = True
    try:
        lines, answer = commands.run(words)
        with suppress(BrokenPipeError):  # the reader has seen enough, as `head` does
            for line in lines:
                sys.stdout.write(f"{line}\n")
                if callable(answer):  # such lines come one by one
                    sys.stdout.flush()
            sys.stdout.flush()
        is_well = answer() if callable(answer) else answer
    except ExportError as error:
        return _fail(visible(str(error)))
    except BrokenPipeError:
        pass  # that of an export
    except OSError as error:
        return _fail(f"cannot write the output: {error.strerror}. Free space, or choose another place.")
    return OK if is_well else DIFFERENT


def main(argv: Sequence[str] | None = None) -> int:
    try:
        _prepare_streams()
        return _answer(list(sys.argv[1:] if argv is None else argv))
    except KeyboardInterrupt:
        return INTERRUPTED
    except Exception:
        # A fault of ours or of a plug-in. Python would exit with 1, which means "the models differ".
        with suppress(OSError):
            sys.excepthook(*sys.exc_info())
        return FAILED
    finally:
        _release_streams()
