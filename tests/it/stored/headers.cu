#include <grab.cuh>
#include <seize.cuh>
#include <spin.cuh>

__global__ void calls_grab(int* lock, int* total) {
    grab(lock);
    __threadfence();
    *total += 1;
    __threadfence();
    atomicExch(lock, 0);
}

__global__ void calls_seize(int* lock, int* total) {
    seize(lock);
    __threadfence();
    *total += 1;
    __threadfence();
    atomicExch(lock, 0);
}

__global__ void calls_spin(int* lock, int* total) {
    spin(lock);
    __threadfence();
    *total += 1;
    __threadfence();
    atomicExch(lock, 0);
}
