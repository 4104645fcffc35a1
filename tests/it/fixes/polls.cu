struct Slot { unsigned key; short ready; };
__device__ int started;

__global__ void by_field(Slot* slot, int* out) {
    if (threadIdx.x == 32) *(volatile short*)&slot->ready = 1;
    if (threadIdx.x != 0) return;
    while (!slot->ready);
    *out = 1;
}

__global__ void by_variable(int* out) {
    if (threadIdx.x != 0) return;
    if (blockIdx.x == 1) atomicExch(&started, 1);
    int seen;
    do {
        seen = started;
    } while (seen == 0);
    *out = seen;
}

template <class Flag>
__device__ void wait_for(const Flag* flags, int index) {
    while (flags[index] == 0) {}
}

__global__ void by_helper(unsigned long long* flags, int* out) {
    if (threadIdx.x != 0) return;
    if (blockIdx.x > 0) wait_for(flags, blockIdx.x - 1);
    out[blockIdx.x] = 1;
    __threadfence();
    atomicExch(&flags[blockIdx.x], 1ull);
}
