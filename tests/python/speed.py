"""What watching adds to Triton's compile, with cold caches and with warm ones. The benchmark runs this."""

import os
import statistics
import subprocess
import sys
import tempfile
import time

ROUNDS = 5


def measure():
    """Prints for each kernel the seconds of its first launch, and those of them spent in warplock."""
    import triton
    import warplock
    from no_card import Tensor
    from triton_kernels import launch_split_k, tutorials

    # What either side does once in a process is left out.
    warplock.watch()
    launch_split_k(Tensor, False, BLOCK=32)
    check, spent = triton.knobs.compilation.listener, []

    def timed(**event):
        start = time.perf_counter()
        check(**event)
        spent.append(time.perf_counter() - start)

    triton.knobs.compilation.listener = timed
    for name, launch in tutorials(Tensor).items():
        start = time.perf_counter()
        launch()
        print(name, time.perf_counter() - start, spent.pop(), sep="\t", file=sys.stderr)


def report():
    cold, warm = {}, {}
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as caches:
            variables = os.environ | {"TRITON_CACHE_DIR": caches, "WARPLOCK_CACHE_DIR": caches}
            for times in (cold, warm):
                command = [sys.executable, __file__, "--measure"]
                done = subprocess.run(command, env=variables, check=True, capture_output=True, text=True)
                for name, whole, ours in (line.split("\t") for line in done.stderr.splitlines()):
                    times.setdefault(name, []).append((float(whole) - float(ours), float(ours)))
    for times in (cold, warm):
        times["four together"] = [
            tuple(map(sum, zip(*it, strict=True))) for it in zip(*times.values(), strict=True)
        ]
    for name in cold:
        (compiling, checking), (_, recalling) = (
            map(statistics.median, zip(*it[name], strict=True)) for it in (cold, warm)
        )
        print(
            f"Triton's {name}: {1000 * checking:.0f} ms on a compile of {1000 * compiling:.0f}, "
            f"{checking / compiling:.1%} (at most 10%); warm, {1000 * recalling:.1f} ms (at most 5 a kernel)"
        )


measure() if "--measure" in sys.argv else report()
