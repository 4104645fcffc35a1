"""numba-cuda, through its compiler events and its extensions for arguments."""

import itertools
import weakref
from collections.abc import Iterator
from types import ModuleType
from typing import Any, NoReturn

from . import _gate, _stack
from ._gate import Argument, Code, Launch
from ._report import DeadlockError

# How far below an event the method is that holds the compiler's lock.
CALLS_TO_THE_LOCK = 8


class Refusal:
    """An extension that stops every launch. Raising from the event would leave the compiler locked."""

    def __init__(self, error: DeadlockError) -> None:
        self._error = error

    def prepare_args(self, *_: Any, **__: Any) -> NoReturn:
        raise DeadlockError(*self._error.args)


def attach(cuda: ModuleType) -> None:
    from numba.cuda.core import event

    seen: weakref.WeakSet[Any] = weakref.WeakSet()

    class Listener(event.Listener):  # type: ignore[misc]
        def on_start(self, _: Any) -> None:
            pass

        def on_end(self, _: Any) -> None:
            with _gate.guarding("a numba kernel"):
                for kernel in _just_compiled():
                    if kernel not in seen:
                        seen.add(kernel)
                        _admit(kernel)

    event.register("numba-cuda:compiler_lock", Listener())


def kernels_of(dispatcher: Any) -> list[Any]:
    """Device functions are among its overloads too."""
    return [kernel for kernel in dispatcher.overloads.values() if hasattr(kernel, "launch")]


def code_of(kernel: Any) -> Code:
    return Code(bytes(kernel.library.get_cubin().code))


def _just_compiled() -> list[Any]:
    from numba.cuda.dispatcher import CUDADispatcher

    for frame in itertools.islice(_stack.callers(), CALLS_TO_THE_LOCK):
        match frame.f_locals.get("args"):
            case tuple([CUDADispatcher() as dispatcher, *_]):
                return kernels_of(dispatcher)
    return []


def _admit(kernel: Any) -> None:
    code = code_of(kernel)
    code.launch = _launch(kernel)
    try:
        _gate.admit(code, f"the numba kernel {kernel.py_func.__name__}")
    except DeadlockError as error:
        kernel.extensions = [*kernel.extensions, Refusal(error)]
        if not kernel.argument_types:
            raise


def _launch(kernel: Any) -> Launch | None:
    from numba.cuda import launchconfig

    config = launchconfig.current_launch_config()
    if config is None or config.dispatcher.py_func is not kernel.py_func:
        return None
    parameters = itertools.chain.from_iterable(map(_parameters, kernel.argument_types, config.args or ()))
    return {
        "grid": list(config.griddim),
        "block": list(config.blockdim),
        "shared_bytes": config.sharedmem,
        # Extensions may put other values in the place of those given.
        "arguments": [] if kernel.extensions else _gate.leading(parameters),
    }


def _parameters(kind: Any, value: Any) -> Iterator[Argument | None]:
    from numba.cuda import types

    if isinstance(kind, types.Array) and hasattr(value, "strides"):
        yield from map(_gate.integer, (0, 0, value.size, value.dtype.itemsize))
        yield {"buffer": value.nbytes}
        yield from map(_gate.integer, (*value.shape, *value.strides))
    elif isinstance(kind, types.Integer | types.Boolean):
        yield _gate.integer(value)
    elif kind in (types.float32, types.float64):
        yield _gate.real(value, kind.bitwidth)
    else:
        yield None
