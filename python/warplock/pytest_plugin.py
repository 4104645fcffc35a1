"""`pytest --warplock`: a kernel that can hang fails the test that compiles it."""

from typing import Any

import pytest

from . import _gate, watch


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--warplock", action="store_true", help="check each GPU kernel for deadlocks as it compiles"
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """A conftest may import a framework."""
    if early_config.known_args_namespace.warplock:
        watch()


def pytest_sessionfinish(session: pytest.Session) -> None:
    # Under pytest-xdist, the process that prints is not the one that checks.
    if (output := getattr(session.config, "workeroutput", None)) is not None:
        output["warplock"] = (dict(_gate.verdicts), _gate.doubts)


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node: Any) -> None:
    verdicts, doubts = getattr(node, "workeroutput", {}).get("warplock", ({}, []))
    _gate.verdicts.update(verdicts)
    _gate.doubts.extend(doubts)


def pytest_terminal_summary(terminalreporter: "pytest.TerminalReporter", config: pytest.Config) -> None:
    if config.getoption("warplock"):
        terminalreporter.section("warplock")
        for line in _gate.summary():
            terminalreporter.line(line)
