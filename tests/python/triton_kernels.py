"""Kernels of the kinds that Triton's tutorials teach, and a split-K product with and without a fault."""

import triton
import triton.language as tl


@triton.jit
def split_k(a, b, c, locks, k, LEAK: tl.constexpr, BLOCK: tl.constexpr):
    tile, part = tl.program_id(0), tl.program_id(1)
    lanes = tl.arange(0, BLOCK)
    total = tl.zeros((BLOCK,), tl.float32)
    for step in range(part, k, tl.num_programs(1)):
        total += tl.load(a + step) * tl.load(b + step * BLOCK + lanes)
    while tl.atomic_cas(locks + tile, 0, 1) == 1:  # the lock
        pass
    out = c + tile * BLOCK + lanes
    if LEAK:  # noqa: SIM102
        if part >= k:
            return
    tl.store(out, tl.load(out) + total)
    tl.debug_barrier()
    tl.atomic_xchg(locks + tile, 0)


@triton.jit
def softmax(out, x, stride, rows, columns, BLOCK: tl.constexpr):
    lanes = tl.arange(0, BLOCK)
    for row in tl.range(tl.program_id(0), rows, tl.num_programs(0), num_stages=2):
        values = tl.load(x + row * stride + lanes, mask=lanes < columns, other=-float("inf"))
        weights = tl.exp(values - tl.max(values, axis=0))
        tl.store(out + row * stride + lanes, weights / tl.sum(weights, axis=0), mask=lanes < columns)


@triton.jit
def matmul(a, b, c, m, n, k, TILE: tl.constexpr, STEP: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)
    inner = tl.arange(0, STEP)
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, k, STEP):
        at = start + inner
        left = tl.load(a + rows[:, None] * k + at[None, :], mask=at[None, :] < k, other=0.0)
        right = tl.load(b + at[:, None] * n + columns[None, :], mask=at[:, None] < k, other=0.0)
        total = tl.dot(left, right, total)
    inside = (rows[:, None] < m) & (columns[None, :] < n)
    tl.store(c + rows[:, None] * n + columns[None, :], total.to(tl.float16), mask=inside)


@triton.jit
def layer_norm_backward(dx, dy, dw, x, w, scale, locks, n, GROUPS: tl.constexpr, BLOCK: tl.constexpr):
    row, lanes = tl.program_id(0), tl.arange(0, BLOCK)
    inside, group = lanes < n, row % GROUPS
    inverse = tl.load(scale + row)
    normal = tl.load(x + row * n + lanes, mask=inside, other=0).to(tl.float32) * inverse
    gradient = tl.load(dy + row * n + lanes, mask=inside, other=0).to(tl.float32)
    weighted = gradient * tl.load(w + lanes, mask=inside, other=0)
    pull = normal * tl.sum(normal * weighted, axis=0) / n + tl.sum(weighted, axis=0) / n
    tl.store(dx + row * n + lanes, (weighted - pull) * inverse, mask=inside)
    partial = gradient * normal
    while tl.atomic_cas(locks + group, 0, 1) == 1:
        pass
    if tl.load(locks + GROUPS + group) == 0:
        tl.atomic_xchg(locks + GROUPS + group, 1)
    else:
        partial += tl.load(dw + group * n + lanes, mask=inside)
    tl.store(dw + group * n + lanes, partial, mask=inside)
    tl.debug_barrier()
    tl.atomic_xchg(locks + group, 0)


@triton.jit
def attention(q, k, v, out, length, scale, TILE: tl.constexpr, HEAD: tl.constexpr):
    first = tl.program_id(0) * TILE
    head = tl.program_id(1) * length * HEAD + tl.arange(0, HEAD)
    rows = first + tl.arange(0, TILE)
    query = tl.load(q + rows[:, None] * HEAD + head[None, :])
    peak = tl.full((TILE,), -float("inf"), tl.float32)
    mass, total = tl.zeros((TILE,), tl.float32), tl.zeros((TILE, HEAD), tl.float32)
    for start in range(0, first + TILE, TILE):
        keys = start + tl.arange(0, TILE)
        scores = tl.dot(query, tl.load(k + keys[None, :] * HEAD + head[:, None])) * scale
        scores = tl.where(rows[:, None] >= keys[None, :], scores, -1e6)
        higher = tl.maximum(peak, tl.max(scores, 1))
        weights, decay = tl.exp2(scores - higher[:, None]), tl.exp2(peak - higher)
        values = tl.load(v + keys[:, None] * HEAD + head[None, :])
        total = tl.dot(weights.to(tl.float16), values, total * decay[:, None])
        peak, mass = higher, mass * decay + tl.sum(weights, 1)
    tl.store(out + rows[:, None] * HEAD + head[None, :], (total / mass[:, None]).to(tl.float16))


def launch_split_k(zeros, leak, kernel=split_k, **options):
    buffers = [zeros("float32", 4096) for _ in range(3)]
    return kernel[(2, 4)](*buffers, zeros("int32", 2), 2, leak, **options)


def tutorials(zeros):
    """A launch of each, at a size that people use. `zeros(type, count)` makes a tensor."""
    half, single = (lambda: zeros("float16", 1 << 24)), (lambda: zeros("float32", 1 << 24))
    locks = zeros("int32", 256)
    return {
        "softmax": lambda: softmax[(1056,)](single(), single(), 781, 1823, 781, 1024, num_warps=8),
        "matmul": lambda: matmul[(32, 32)](half(), half(), half(), 4096, 4096, 4096, 128, 64, num_warps=8),
        "layer norm": lambda: layer_norm_backward[(1151,)](
            half(), half(), single(), half(), half(), single(), locks, 8192, 96, 8192, num_warps=8
        ),
        "attention": lambda: attention[(16, 32)](half(), half(), half(), half(), 1024, 0.2, 64, 64),
    }
