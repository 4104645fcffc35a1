"""Triton, through its compilation listener."""

import contextlib
import inspect
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from . import _gate, _stack
from ._gate import Argument, Code, Launch


def attach(triton: ModuleType) -> None:
    earlier = triton.knobs.compilation.listener

    def listener(**event: Any) -> None:
        if earlier:
            earlier(**event)
        name = f"the Triton kernel {getattr(event.get('src'), 'name', '')}"
        # Triton keeps no kernel whose listener raises, so every attempt to launch it comes back here.
        with _gate.guarding(name):
            _gate.admit(_compiled(event["src"], event["metadata"], event["metadata_group"]), name)

    triton.knobs.compilation.listener = listener


def code_of(files: dict[str, str]) -> Code:
    """warplock reads the block, the shared memory and the cluster from the metadata beside the cubin."""
    cubins = [path for name, path in files.items() if name.endswith(".cubin")]
    if not cubins:
        raise ValueError("it was not built for an NVIDIA card")
    tools = Path(sys.modules["triton"].__path__[0], "backends", "nvidia", "bin")
    return Code(Path(cubins[0]), tools=tools)


def _compiled(source: Any, metadata: dict[str, Any], files: dict[str, str]) -> Code:
    code = code_of(files)
    settings = {name: metadata[name] for name in ("num_warps", "num_stages", "num_ctas")}
    # Compiled IR has no function, and a kernel whose launch is not understood is still worth checking.
    with contextlib.suppress(AttributeError, LookupError, TypeError, ValueError):
        names = source.fn.arg_names
        given = {names[path[0]]: value for path, value in source.constants.items() if len(path) == 1}
        declared = [it.name for it in source.fn.params if it.is_constexpr and it.name in given]
        settings = {name: given[name] for name in declared} | settings
        code.launch = _launch(source)
    code.configuration = ", ".join(f"{name}={value}" for name, value in settings.items())
    return code


def _launch(source: Any) -> Launch | None:
    """From the call of `kernel[grid](...)` that is having `source` compiled, if that is what it is."""
    from triton import JITFunction

    calls = (frame.f_locals for frame in _stack.callers() if frame.f_code is JITFunction.run.__code__)
    call = next((call for call in calls if call.get("self") is source.fn), None)
    if call is None or call["warmup"]:
        return None
    signature = inspect.signature(source.fn.fn)
    keywords = {name: value for name, value in call["kwargs"].items() if name in signature.parameters}
    bound = signature.bind(*call["args"], **keywords)
    bound.apply_defaults()
    grid = call["grid"](dict(bound.arguments)) if callable(call["grid"]) else call["grid"]
    values = tuple(bound.arguments[name] for name in source.signature)
    arguments = _gate.leading(_parameters(tuple(source.signature.values()), values))
    return {"grid": [*map(int, grid), 1, 1][:3], "arguments": arguments}


def _parameters(kind: Any, value: Any) -> Iterator[Argument | None]:
    """What the kernel gets for one argument."""
    if isinstance(kind, tuple):
        for inner_kind, inner in zip(kind, value, strict=True):
            yield from _parameters(inner_kind, inner)
    elif kind.startswith("*"):
        # A view may reach all of its storage.
        has_storage = hasattr(value, "untyped_storage")
        yield {"buffer": value.untyped_storage().nbytes() if has_storage else getattr(value, "nbytes", 0)}
    elif kind[0] in "iu" and kind[1:].isdigit():
        yield _gate.integer(value)
    elif kind in ("fp32", "fp64"):
        yield _gate.real(value, int(kind[2:]))
    elif kind != "constexpr":
        yield None
