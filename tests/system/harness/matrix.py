"""Which cases run in which io model and build.

The full matrix runs every case in every model and every build. The quick one multiplies only the
cases that are marked `threads`, whose result can depend on which thread runs which lane:

build   marked cases   other cases
plain   every model    pool
asan    shared         shared
tsan    pool           none
"""

import os

from .daemon import MODELS, SANITIZER

IS_FULL = os.environ.get("ARKNET_MATRIX") == "full"


def is_marked(node):
    return node.get_closest_marker("threads") is not None


def models_for(node):
    if IS_FULL or (is_marked(node) and not SANITIZER):
        return list(MODELS)
    return ["shared" if SANITIZER == "address" else "pool"]


def is_wanted(node):
    return IS_FULL or SANITIZER != "thread" or is_marked(node)
