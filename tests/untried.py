"""`blame` without its trials, for the tests of all that comes before them."""

from functools import partial

import netron_export

blame = partial(netron_export.blame, trials=False)
