"""Attaches to each framework when the program imports it."""

import contextlib
import functools
import re
import sys
from collections.abc import Callable
from types import ModuleType

from . import _folders, _gate, _imports, _numba, _triton
from ._worker import WorkerError


@functools.cache
def watch() -> None:
    """From now on, checks each kernel that this process compiles, before its first launch.

    One that can hang raises `DeadlockError` in the place of that launch.
    """
    _imports.install(
        {
            "triton": _framework("Triton", (3, 4), (4, 0), _triton.attach),
            "numba.cuda": _framework("numba-cuda", (0, 30), (1, 0), _numba.attach),
            "cupy": _framework("CuPy", (13, 0), (15, 0), _folders.attach_cupy),
            "warp": _framework("Warp", (1, 8), (2, 0), _folders.attach_warp),
            "cutlass": _framework("CuTe DSL", (4, 9), (5, 0), _folders.attach_cute, _folders.prepare_cute),
            "torch.utils.cpp_extension": _imports.Hooks(lambda: None, _folders.attach_torch),
        }
    )


def _framework(
    name: str,
    oldest: tuple[int, int],
    too_new: tuple[int, int],
    attach: Callable[[ModuleType], None],
    prepare: Callable[[], None] = lambda: None,
) -> _imports.Hooks:
    def before() -> None:
        with _gate.guarding(f"what {name} compiles"):
            prepare()

    def after(module: ModuleType) -> None:
        with _gate.guarding(f"what {name} compiles"):
            # numba-cuda puts its code under numba's name.
            package = sys.modules.get(module.__name__.replace(".", "_"), module)
            version = str(getattr(package, "__version__", "of no version"))
            attach(module)
            # The check of a kernel says so if there is no program.
            with contextlib.suppress(WorkerError, OSError):
                _gate.worker().start()
            if not oldest <= tuple(map(int, re.findall(r"\d+", version))) < too_new:
                _gate.give_up(f"{name} {version} is unknown: a kernel that is not counted was not checked")

    return _imports.Hooks(before, after)
