"""What a check found. The fields are those of the JSON report."""

from dataclasses import dataclass, fields
from typing import Any, Literal, TypeVar, get_args

Verdict = Literal["faulty", "unknown", "checked", "proved"]
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)
T = TypeVar("T")


@dataclass(frozen=True)
class Finding:
    rule: str
    severity: Literal["note", "warning", "error"]
    effect: Literal["hang", "wrong-result"]
    kernel: str
    target: str
    message: str
    help: str
    file: str | None
    line: int | None

    @property
    def is_hang(self) -> bool:
        return self.effect == "hang" and self.severity != "note"

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}: " if self.file else ""
        return f"{place}{self.severity}[{self.rule}]: {self.message}"


@dataclass(frozen=True)
class Site:
    """A place where a thread can wait."""

    kind: str
    verdict: Verdict
    reason: str
    address: int
    file: str | None
    line: int | None


@dataclass(frozen=True)
class KernelVerdict:
    kernel: str
    target: str
    verdict: Verdict
    assumptions: list[str]
    launches: list[str]
    sites: list[Site]


@dataclass(frozen=True)
class Report:
    findings: list[Finding]
    kernels: list[KernelVerdict]
    problems: list[str]
    """Why some of the code was not checked."""
    text: str
    """What `warplock check` prints."""

    @property
    def verdict(self) -> Verdict:
        """The worst of the kernels' verdicts."""
        verdicts: list[Verdict] = [kernel.verdict for kernel in self.kernels]
        verdicts.append("unknown" if self.problems else "proved")
        return min(verdicts, key=VERDICTS.index)

    def __str__(self) -> str:
        return self.text


class DeadlockError(RuntimeError):
    """Raised in the place of a launch that can hang."""

    def __init__(self, message: str, report: Report) -> None:
        super().__init__(message, report)
        self.report = report

    def __str__(self) -> str:
        return str(self.args[0])


class FindingWarning(UserWarning):
    """A kernel has a fault that is no hang, such as a lock with no fence."""


class NotCheckedWarning(UserWarning):
    """warplock itself failed, so nothing is known of a kernel."""


def parse(document: dict[str, Any], text: str, launched_at: dict[str, Any] | None) -> Report:
    """A finding in code with no line information is placed where it was `launched_at`."""

    def finding(entry: dict[str, Any]) -> Finding:
        place = entry["labels"][0]
        place = place if place["file"] or not launched_at else launched_at
        return _build(Finding, {**place, **entry})

    def kernel(entry: dict[str, Any]) -> KernelVerdict:
        return _build(KernelVerdict, {**entry, "sites": [_build(Site, site) for site in entry["sites"]]})

    incomplete = [entry for entry in document["inputs"] if entry["status"] != "analyzed"]
    return Report(
        findings=[finding(entry) for entry in document["findings"]],
        kernels=[kernel(entry) for entry in document["kernels"]],
        problems=[message for entry in incomplete for message in entry["messages"]],
        text=text,
    )


def not_checked(cause: str) -> Report:
    return Report(findings=[], kernels=[], problems=[cause], text=f"Nothing was checked: {cause}\n")


def _build(kind: type[T], entry: dict[str, Any]) -> T:
    return kind(**{field.name: entry[field.name] for field in fields(kind)})  # type: ignore[arg-type]
