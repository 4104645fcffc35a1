#include <cuda/barrier>
#pragma nv_diag_suppress static_var_with_dynamic_init
constexpr int CONSUMERS = 128;

__global__ void __launch_bounds__(160) hand_over(int* out) {
    __shared__ cuda::barrier<cuda::thread_scope_block> full;
    if (threadIdx.x == 0) init(&full, CONSUMERS + 32);
    __syncthreads();
    if (threadIdx.x >= 32) {
        full.arrive_and_wait();
        out[threadIdx.x] = 1;
    } else if (threadIdx.x == 0) {
        (void)full.arrive();
    }
}

__global__ void __launch_bounds__(128) named(int* out) {
    if (threadIdx.x < 64) asm volatile("bar.sync 1, 96;" ::: "memory");
    __syncthreads();
    out[threadIdx.x] = 1;
}
