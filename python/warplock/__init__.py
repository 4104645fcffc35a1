"""Tells you that a GPU kernel will deadlock before it does.

Importing this package changes nothing. `watch()` checks every kernel that is compiled from then on,
and `check(kernel)` checks one.
"""

from ._check import check
from ._report import DeadlockError, Finding, FindingWarning, KernelVerdict, NotCheckedWarning, Report, Site
from ._watch import watch

__all__ = [
    "DeadlockError",
    "Finding",
    "FindingWarning",
    "KernelVerdict",
    "NotCheckedWarning",
    "Report",
    "Site",
    "check",
    "watch",
]
