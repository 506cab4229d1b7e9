"""The commands `sparsed` and `sparsectl`, which run the programs in this package's folder bin."""

import os
import signal
import sys
from typing import NoReturn


def _run(name: str) -> NoReturn:
    # Python ignores these, and the program would inherit that.
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    os.execv(os.path.join(os.path.dirname(__file__), "bin", name), [name, *sys.argv[1:]])


def sparsed() -> NoReturn:
    _run("sparsed")


def sparsectl() -> NoReturn:
    _run("sparsectl")
