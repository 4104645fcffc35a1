"""Checks compiled code, and decides what the user's program hears of it."""

import contextlib
import functools
import itertools
import os
import shutil
import struct
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypedDict

from . import _report, _stack
from ._report import DeadlockError, FindingWarning, NotCheckedWarning, Report
from ._worker import Worker, WorkerError

Argument = dict[str, int]


class Launch(TypedDict, total=False):
    grid: list[int]
    block: list[int]
    shared_bytes: int
    arguments: list[Argument]
    """The first parameters, each as its `bits` or as the size of its `buffer`."""


def integer(value: Any) -> Argument:
    return {"bits": int(value) % (1 << 64)}


def real(value: Any, bits: int) -> Argument:
    return {"bits": int.from_bytes(struct.pack("<d" if bits == 64 else "<f", value), "little")}


def leading(arguments: Iterator[Argument | None]) -> list[Argument]:
    """Up to the first that is not understood, since it may take any number of parameters."""
    return list(filter(None, itertools.takewhile(bool, arguments)))


@dataclass
class Code:
    """A file of machine code, or its content."""

    source: Path | bytes
    launch: Launch | None = None
    kernels: list[str] = field(default_factory=list)
    """Patterns for those to check, if not all."""
    configuration: str = ""
    tools: Path | None = None
    """A folder with the framework's own nvdisasm."""


worker = functools.cache(Worker)
verdicts: Counter[str] = Counter()
doubts: list[str] = []


def examine(code: Code) -> Report:
    launched_at = _stack.users_line()
    request = {
        "kernels": code.kernels,
        "launch": code.launch,
        "launched_at": launched_at,
        "tools": code.tools and os.fspath(code.tools),
    }

    def ask(path: Path) -> Report:
        try:
            answer = worker().ask({"path": os.fspath(path), **request})
        except (WorkerError, OSError, ValueError) as error:
            return _report.not_checked(str(error))
        return _report.parse(answer["report"], answer["text"], launched_at)

    if isinstance(code.source, Path):
        return ask(code.source)
    path = Path(tempfile.mkdtemp(prefix="warplock-"), "kernel.cubin")
    path.write_bytes(code.source)
    report = ask(path)
    # The command that shows a hang needs the file.
    if not any(finding.is_hang for finding in report.findings):
        shutil.rmtree(path.parent)
    return report


def admit(code: Code, name: str) -> None:
    """Raises if the code can hang. `name` says what it is, in case its kernels cannot be read."""
    report = examine(code)
    configuration = f" ({code.configuration})" if code.configuration else ""
    verdicts.update(kernel.verdict for kernel in report.kernels)
    for kernel in report.kernels:
        reasons = [site.reason for site in kernel.sites if site.verdict == "unknown"]
        if kernel.verdict == "unknown":
            doubts.append(f"unknown: {kernel.kernel}{configuration}: {reasons[0]}")
    if report.problems:
        extent = "checked only in part" if report.kernels else "not checked"
        give_up(f"{name}{configuration} was {extent}: {'; '.join(report.problems)}")
    if hang := next((finding for finding in report.findings if finding.is_hang), None):
        raise DeadlockError(f"{hang.kernel}{configuration} can hang\n{hang}\n\n{report.text}", report)
    for finding in report.findings:
        if finding.severity != "note":
            _warn(f"{finding} [in {finding.kernel}{configuration}]", FindingWarning)


def give_up(message: str) -> None:
    doubts.append(message)
    _warn(f"warplock: {message}", NotCheckedWarning)


@contextlib.contextmanager
def guarding(subject: str) -> Iterator[None]:
    """Lets nothing but a hang reach the user's program."""
    try:
        yield
    except DeadlockError:
        raise
    except Exception as error:  # noqa: BLE001
        give_up(f"{subject} was not checked: {type(error).__name__}: {error}")


def summary() -> list[str]:
    total = verdicts.total()
    counts = ", ".join(f"{verdicts[name]} {name}" for name in ("proved", "checked", "unknown", "faulty"))
    return [*dict.fromkeys(doubts), f"{total} kernel{'s' * (total != 1)}: {counts}."]


def _warn(message: str, category: type[Warning]) -> None:
    place = _stack.users_line() or {"file": "warplock", "line": 0}
    try:
        warnings.warn_explicit(message, category, place["file"], place["line"])
    except Warning:
        # Not even a filter that makes errors of warnings is to stop the program.
        print(message, file=sys.stderr)
