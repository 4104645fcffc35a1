"""Stands in for the card alone. Triton's own code binds, compiles and caches, and a launch is only printed."""

import os

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget


class Tensor:
    def __init__(self, kind, count):
        self.dtype = getattr(tl, kind)
        self.nbytes = count * self.dtype.itemsize

    def data_ptr(self):
        return 1 << 20


class Driver:
    @property
    def utils(self):
        return self

    def get_current_target(self):
        return GPUTarget("cuda", int(os.environ.get("NO_CARD_ARCH", "90")), 32)

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0

    def get_device_properties(self, device):
        return {"max_shared_mem": 227 << 10}

    def load_binary(self, name, binary, shared, device):
        return 1, 1, 32, 0, 1024

    def unload_module(self, module):
        pass

    def launcher_cls(self, source, metadata):
        return lambda *arguments: print("launched", metadata.name)

    def get_benchmarker(self):
        return lambda call, quantiles: call() or [1.0] * len(quantiles)


triton.runtime.driver.set_active(Driver())
