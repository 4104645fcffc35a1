"""`python tests/python/on_card.py FRAMEWORK...` on a machine with a card, and the wheel installed.

For each, a faulty kernel must raise twice without being launched, and its sound twin must run. Each is
in a process of its own, which never waits for the faulty kernel and ends at once if that gets through.
"""

import os
import subprocess
import sys

import warplock

SOURCE = """extern "C" __global__ void add(int* lock, int* total) {
    if (threadIdx.x != 0) return;
    while (atomicCAS(lock, 0, 1) != 0) {}
    __threadfence();
    *total += 1;
    if (LEAK && blockIdx.x % 2 == 0) return;
    __threadfence();
    atomicExch(lock, 0);
}
"""


def triton(leak):
    import torch
    from triton_kernels import launch_split_k, tutorials

    def zeros(kind, count):
        return torch.zeros(count, dtype=getattr(torch, kind), device="cuda")

    launch_split_k(zeros, leak, BLOCK=128)
    if not leak:
        for launch in tutorials(zeros).values():
            launch()
        torch.cuda.synchronize()


def cupy_kernel(leak):
    import cupy

    lock, total = cupy.zeros(1, "int32"), cupy.zeros(1, "int32")
    cupy.RawKernel(SOURCE, "add", (f"-DLEAK={leak:d}",))((4,), (32,), (lock, total))
    assert leak or total.sum().item() == 4


def cupy_module(leak):
    import cupy

    source, name = SOURCE.replace('extern "C"', "template <bool LEAK>"), f"add<{leak:d}>"
    lock, total = cupy.zeros(1, "int32"), cupy.zeros(1, "int32")
    cupy.RawModule(code=source, name_expressions=[name]).get_function(name)((4,), (32,), (lock, total))
    assert leak or total.item() == 4


def numba(leak):
    import numpy
    from numba import cuda

    @cuda.jit(lineinfo=True)
    def add(lock, total):
        if cuda.threadIdx.x != 0:
            return
        while cuda.atomic.cas(lock, 0, 0, 1) != 0:
            pass
        cuda.threadfence()
        total[0] += 1
        if leak and cuda.blockIdx.x % 2 == 0:
            return
        cuda.threadfence()
        cuda.atomic.exch(lock, 0, 0)

    lock, total = (cuda.to_device(numpy.zeros(1, "int32")) for _ in range(2))
    if leak:
        refuses(lambda: add[2, 64](lock, total))
    add[4, 32](lock, total)
    assert leak or total.copy_to_host()[0] == 4


def torch_extension(leak):
    import torch
    from torch.utils.cpp_extension import load_inline

    start = "void start(int64_t lock, int64_t total)"
    module = load_inline(
        f"add_{leak:d}",
        f"#include <torch/csrc/utils/pybind.h>\n{start};",
        f"#include <cstdint>\n{SOURCE}{start} {{ add<<<4, 32>>>((int*)lock, (int*)total); }}",
        functions=["start"],
        extra_cuda_cflags=[f"-DLEAK={leak:d}"],
        no_implicit_headers=True,
        with_pytorch_error_handling=False,
    )
    lock, total = torch.zeros(2, 1, dtype=torch.int32, device="cuda")
    module.start(lock.data_ptr(), total.data_ptr())
    assert leak or total.item() == 4


def refuses(launch):
    try:
        launch()
    except warplock.DeadlockError as error:
        print("  raised:", error.args[0].splitlines()[1])
    else:
        print("  the faulty kernel was launched", flush=True)
        os._exit(1)


FRAMEWORKS = {it.__name__: it for it in (triton, cupy_kernel, cupy_module, numba, torch_extension)}

if sys.argv[1:2] == ["--watched"]:
    framework = FRAMEWORKS[sys.argv[2]]
    framework(False)
    print("  the sound kernel ran")
    for _ in range(2):
        refuses(lambda: framework(True))
else:
    for name in sys.argv[1:] or FRAMEWORKS:
        print(name, flush=True)
        subprocess.run(
            [sys.executable, "-m", "warplock", __file__, "--watched", name], check=True, timeout=180
        )
