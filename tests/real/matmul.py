"""Compiles Triton matmuls that use TMA, with and without warp specialisation. It needs no GPU."""

import itertools
import sys
from pathlib import Path

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource


@triton.jit
def tile_of(a, b, c, tile, n, k, specialised: tl.constexpr) -> None:  # type: ignore[no-untyped-def]
    row, column = tile // tl.cdiv(n, 128) * 128, tile % tl.cdiv(n, 128) * 128
    total = tl.zeros((128, 128), dtype=tl.float32)
    for step in tl.range(tl.cdiv(k, 64), warp_specialize=specialised):
        total = tl.dot(a.load([row, step * 64]), b.load([column, step * 64]).T, total)
    rows, columns = row + tl.arange(0, 128), column + tl.arange(0, 128)
    tl.store(c + rows[:, None] * n + columns[None, :], total.to(tl.float16))


@triton.jit
def matmul(  # type: ignore[no-untyped-def]
    a, b, c, m, n, k, persistent: tl.constexpr, specialised: tl.constexpr, flat: tl.constexpr
) -> None:
    if persistent:
        tiles = tl.cdiv(m, 128) * tl.cdiv(n, 128)
        for tile in tl.range(
            tl.program_id(0), tiles, tl.num_programs(0), warp_specialize=specialised, flatten=flat
        ):
            tile_of(a, b, c, tile, n, k, False)
    else:
        tile_of(a, b, c, tl.program_id(0), n, k, specialised)


def main(folder: Path) -> None:
    operand = "tensordesc<fp16[128, 64]>"
    signature = {"a": operand, "b": operand, "c": "*fp16", "m": "i32", "n": "i32", "k": "i32"}
    for arch, persistent, specialised in itertools.product((90, 100), (False, True), (False, True)):
        # Hopper specialises only nested loops, and Blackwell only flat ones.
        constants = {"persistent": persistent, "specialised": specialised, "flat": arch == 100}
        source = ASTSource(matmul, signature | dict.fromkeys(constants, "constexpr"), constants)
        options = {"num_warps": 4, "num_stages": 3}
        kernel = triton.compile(source, target=GPUTarget("cuda", arch, 32), options=options)
        name = f"triton_sm{arch}" + "_persistent" * persistent + "_specialised" * specialised
        (folder / f"{name}.cubin").write_bytes(kernel.asm["cubin"])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
