"""Who is calling. Hooks tell little, and the calls that lead to them tell the rest."""

import os
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

FRAMEWORKS = {"cupy", "cupyx", "cutlass", "numba", "torch", "triton", "warp"}


def callers() -> Iterator[FrameType]:
    """Innermost first, without those of this package and of Python's own."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if package_of(frame) != "warplock" and package_of(frame) not in sys.stdlib_module_names:
            yield frame
        frame = frame.f_back


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def users_line() -> dict[str, Any] | None:
    for frame in callers():
        file = frame.f_code.co_filename
        if package_of(frame) not in FRAMEWORKS and os.path.isfile(file):
            return {"file": os.path.abspath(file), "line": frame.f_lineno}
    return None
