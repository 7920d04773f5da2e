"""Runs `blame` on drawn graphs until the time is over: `python -m tests.fuzz.blame SECONDS [FIRST_SEED]`.

A seed that fails belongs into the seeds of `tests/accuracy/test_property_live.py`.
"""

import contextlib
import io
import logging
import multiprocessing
import random
import sys
import time
import traceback
from collections import Counter

from tests.accuracy import drawn


def take_seeds(seed, is_blaming, until, results):
    logging.disable(logging.WARNING)
    while time.time() < until:
        result = "not run"
        with contextlib.redirect_stdout(io.StringIO()):  # the toolkits' progress bars
            is_blaming.value = False
            if case := drawn.case_of(seed.value):
                is_blaming.value, result = True, "answered"
                try:
                    drawn.assert_blame_answers(case)
                except Exception:
                    result = "failed"
                    print(f"seed {seed.value}: {traceback.format_exc()}", file=sys.stderr)
        results.append(result)
        seed.value += 1


def main(seconds, first=None):
    """The seeds run in another process, since OpenVINO ends its own on some quantized graphs."""
    context, until = multiprocessing.get_context("spawn"), time.time() + seconds
    first = random.randrange(10**9) if first is None else first
    seed, is_blaming = context.Value("q", first), context.Value("b")
    with context.Manager() as manager:
        results = manager.list()
        while time.time() < until:
            worker = context.Process(target=take_seeds, args=(seed, is_blaming, until, results))
            worker.start()
            worker.join()
            if worker.exitcode:
                has_failed = is_blaming.value or worker.exitcode > 0
                print(
                    f"seed {seed.value}: exit code {worker.exitcode}, {'a failure' if has_failed else 'before blame'}"
                )
                results.append("failed" if has_failed else "not run")
                seed.value += 1
        counts = Counter(results[:])
    print(f"from seed {first}: {dict(counts)}")
    return int(counts["failed"] > 0 or not counts["answered"])


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])) if sys.argv[1:] else __doc__)
