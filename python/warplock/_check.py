"""One kernel, on request."""

import os
from pathlib import Path
from typing import Any

from . import _gate, _numba, _triton
from ._gate import Code
from ._report import Report


def check(kernel: Any) -> Report:
    """The findings and verdicts for one compiled kernel. A hang is a finding here, and raises nothing.

    `kernel` is what `triton.compile`, `warmup` or `cute.compile` returns, a numba kernel that has been
    compiled, a CuPy `RawKernel` or `RawModule`, the bytes of a cubin, or a path.
    """
    reports = [_gate.examine(code) for code in _code_of(kernel)]
    if not reports:
        raise ValueError(f"{kernel!r} has not been compiled yet")
    problems = [problem for report in reports for problem in report.problems]
    if problems:
        _gate.give_up(f"the kernel was not checked in full: {'; '.join(problems)}")
    return Report(
        findings=[finding for report in reports for finding in report.findings],
        kernels=[verdict for report in reports for verdict in report.kernels],
        problems=problems,
        text="".join(report.text for report in reports),
    )


def _code_of(kernel: Any) -> list[Code]:
    if isinstance(kernel, bytes | bytearray):
        return [Code(bytes(kernel))]
    if isinstance(kernel, str | os.PathLike):
        return [Code(Path(kernel))]
    match type(kernel).__module__.partition(".")[0]:
        case "triton" if hasattr(kernel, "metadata_group"):
            return [_triton.code_of(kernel.metadata_group)]
        case "cutlass" if hasattr(kernel, "__cubin__"):
            if kernel.__cubin__ is None:
                raise ValueError("CuTe DSL has not kept the cubin; compile with options='--keep-cubin'")
            return _code_of(kernel.__cubin__)
        case "numba" if hasattr(kernel, "overloads"):
            return [_numba.code_of(overload) for overload in _numba.kernels_of(kernel)]
        case "cupy" if getattr(kernel, "code", None):
            return [_cupy_code(kernel)]
    raise TypeError(f"warplock.check takes a compiled kernel, a cubin or a path, not {type(kernel).__name__}")


def _cupy_code(kernel: Any) -> Code:
    """CuPy does not hand out what it has built, so it builds it again."""
    from cupy.cuda import compiler

    names = getattr(kernel, "name_expressions", None)
    cubin, _ = compiler.compile_using_nvrtc(kernel.code, kernel.options, name_expressions=names)
    # It drops the last byte, which is 0.
    return Code(cubin + b"\0", kernels=[kernel.name] if hasattr(kernel, "name") else [])
