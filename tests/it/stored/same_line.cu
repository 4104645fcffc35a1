#include <take.cuh>
__global__ void on_the_same_line(int* lock, int* total) {
    take(lock);
    __threadfence();
    *total += 1;
    __threadfence();
    atomicExch(lock, 0);
}
