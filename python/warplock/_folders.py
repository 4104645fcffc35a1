"""The frameworks that have no hook of their own: CuPy, Warp, CuTe DSL and PyTorch's extensions.

Each passes its code through a folder just before it loads it, and Python's audit events tell when.
"""

import atexit
import functools
import hashlib
import os
import shutil
import sys
import tempfile
from pathlib import Path
from types import ModuleType
from typing import Any

from . import _gate, _stack
from ._gate import Code
from ._report import DeadlockError

EVENTS = {"open", "os.rename", "import", "ctypes.dlopen"}
SUFFIXES = (".cubin", ".meta", ".so")
admitted: set[bytes] = set()


def attach_cupy(_: ModuleType) -> None:
    if os.environ.get("CUPY_CACHE_IN_MEMORY", "0") not in ("", "0"):
        _gate.give_up("what CuPy compiles is not checked, since CUPY_CACHE_IN_MEMORY is set")
    _listen()


def attach_warp(warp: ModuleType) -> None:
    warp.config.lineinfo = True
    # PTX would be built by the driver, where its machine code cannot be seen.
    warp.config.cuda_output = warp.config.cuda_output or "cubin"
    _listen()


def prepare_cute() -> None:
    """It reads these when it is imported."""
    kept = os.environ.get("CUTE_DSL_KEEP")
    os.environ["CUTE_DSL_KEEP"] = "all" if kept == "all" else ",".join(filter(None, [kept, "cubin"]))
    os.environ.setdefault("CUTE_DSL_LINEINFO", "1")
    if not kept and "CUTE_DSL_DUMP_DIR" not in os.environ:
        os.environ["CUTE_DSL_DUMP_DIR"] = folder = tempfile.mkdtemp(prefix="warplock-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
    if "cutlass.cute" in sys.modules:
        _gate.give_up("what CuTe DSL compiles is not checked, since it was imported before warplock.watch()")


def attach_cute(_: ModuleType) -> None:
    _listen()


def attach_torch(_: ModuleType) -> None:
    os.environ["NVCC_APPEND_FLAGS"] = f"{os.environ.get('NVCC_APPEND_FLAGS', '')} -lineinfo".strip()
    _listen()


@functools.cache
def _listen() -> None:
    sys.addaudithook(_hear)


def _hear(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in EVENTS:
        return
    name = arguments[1 if event in ("os.rename", "import") else 0]
    if not isinstance(name, str | Path) or not str(name).endswith(SUFFIXES):
        return
    # This package reads the files too.
    if _stack.package_of(sys._getframe(1)) == "warplock" or event == "open" and arguments[2] & os.O_ACCMODE:
        return
    with _gate.guarding(str(name)):
        _route(event, Path(name), arguments[0])


def _route(event: str, path: Path, earlier_name: Any) -> None:
    caller = next(_stack.callers(), None)
    match caller and _stack.package_of(caller), event, path.suffix:
        case "cupy", "open", ".cubin":
            _admit(Code(path), path, "a CuPy module")
        case "cupy", "os.rename", ".cubin":
            try:
                _admit(Code(_read(earlier_name)), earlier_name, "a CuPy module")
            except DeadlockError:
                os.unlink(earlier_name)
                raise
        case "cutlass", "open", ".cubin":
            _admit(Code(_read(path)), path, f"the CuTe function {path.name.partition('.')[0]}")
        case "warp", "open", ".meta" if caller and getattr(caller.f_locals.get("device"), "is_cuda", False):
            binary = warp_binary(path, caller.f_locals["device"].arch)
            # Warp builds an adjoint of every kernel, which few programs launch.
            _admit(Code(binary, kernels=["*_forward"]), binary, f"the Warp module {path.stem}")
        case "torch", "import" | "ctypes.dlopen", ".so" if any(path.parent.glob("*.cuda.o")):
            _admit(Code(path), path, f"the PyTorch extension {path.stem}")


def warp_binary(metadata: Path, arch: int) -> Path:
    """What Warp is about to load for a card of `arch`."""
    built = [*metadata.parent.glob(f"*.sm{arch}*.cubin"), *metadata.parent.glob("*.ptx")]
    if not built:
        raise FileNotFoundError(f"no code for sm_{arch} lies beside it")
    return built[0]


def _read(path: Path) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def _admit(code: Code, path: Path, name: str) -> None:
    digest = hashlib.sha256(_read(path)).digest()
    if digest not in admitted:
        _gate.admit(code, name)
        admitted.add(digest)
