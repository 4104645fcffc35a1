#pragma once
__device__ inline void take(int* lock) {
    while (atomicCAS(lock, 0, 1) != 0) {}
}
