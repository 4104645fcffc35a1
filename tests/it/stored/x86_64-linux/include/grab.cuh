#pragma once

__device__ inline void grab(int* lock) {
    while (atomicCAS(lock, 0, 1) != 0) {}
}
