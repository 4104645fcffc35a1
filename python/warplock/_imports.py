"""Runs code around the import of a module, so that nothing is imported that the program does not use."""

import importlib.util
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


@dataclass
class Hooks:
    before: Callable[[], None]
    after: Callable[[ModuleType], None]


class Finder:
    """Finds nothing of its own, and wraps the loader that the other finders come up with."""

    def __init__(self, hooks: dict[str, Hooks]) -> None:
        self._hooks = hooks

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if (hooks := self._hooks.pop(name, None)) is None:
            return None
        try:
            spec = importlib.util.find_spec(name)
        finally:
            # The program may only be asking whether the module exists.
            self._hooks[name] = hooks
        if spec is not None and spec.loader is not None:
            spec.loader = Loader(spec.loader, hooks)  # type: ignore[assignment]
        return spec


class Loader:
    def __init__(self, inner: Any, hooks: Hooks) -> None:
        self._inner, self._hooks = inner, hooks

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        module.__loader__ = module.__spec__.loader = self._inner
        self._hooks.before()
        self._inner.exec_module(module)
        self._hooks.after(module)


def install(hooks: dict[str, Hooks]) -> None:
    """The hooks of a module that is imported already run at once."""
    sys.meta_path.insert(0, Finder({name: it for name, it in hooks.items() if name not in sys.modules}))
    for name, it in hooks.items():
        if (module := sys.modules.get(name)) is not None:
            it.before()
            it.after(module)
