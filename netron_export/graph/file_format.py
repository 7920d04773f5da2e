"""The words of an exported file on which its writer and its reader must agree."""

from __future__ import annotations

import re

# Netron sorts attributes by name, and an underscore comes first.
STATUS_ATTRIBUTE = "_quantization"
# The names of the attributes that the writer adds about a layer's ports.
ABOUT_PORTS = re.compile(r"(in|out)put_\d+_(type|row)")
# The view options that a file records.
VIEW_KEYS = ("fold", "group", "cut")
