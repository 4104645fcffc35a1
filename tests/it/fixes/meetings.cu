#define FULL_MASK 0xffffffffu
constexpr int TILE = 64;

__global__ void tiled(const float* in, float* out, int n) {
    __shared__ float tile[TILE];
    int i = blockIdx.x * TILE + threadIdx.x;
    if (i < n) {
        float sum = 0;
        const float own = in[i];
        // Each step takes one tile.
#pragma unroll 1
        for (int step = 0; step < 3; ++step) {
            tile[threadIdx.x] = own + step;
            __syncthreads();
            sum += tile[0];  // the first thread is always inside
        }
        out[i] = sum;
    }
    __syncthreads();
    out[n + threadIdx.x] = tile[0];
}

__global__ void strided(const int* in, int* out, int n) {
    __shared__ int total;
    for (int i = threadIdx.x; i < n; i += blockDim.x) {
        atomicAdd(&total, in[i]);
        __syncthreads();
    }
    __syncthreads();
    if (threadIdx.x == 0) *out = total;
}

__device__ int count_odd(unsigned mask, int value) { return __popc(__ballot_sync(mask, value & 1)); }

__global__ void masked(const int* in, int* out, int n) {
    int odd = 0;
    for (int i = threadIdx.x; i < n; i += blockDim.x)
        odd += count_odd(FULL_MASK, in[i]);
    __syncthreads();
    out[threadIdx.x] = odd;
}

__global__ void skipping(int* out) {
    for (int round = 0; round < 4; ++round) {
        if (threadIdx.x % 8 == round) continue;
        out[threadIdx.x] += round;
        __syncwarp();
    }
    __syncthreads();
    out[64 + threadIdx.x] = 1;
}

__global__ void then_shuffled(int* out, int n) {
    __shared__ int first;
    int own = 0;
    if (threadIdx.x < n) {
        if (threadIdx.x == 0) first = out[0];
        __syncthreads();
        own = out[threadIdx.x] - first;
    }
    out[64 + threadIdx.x] = own + __shfl_xor_sync(FULL_MASK, own, 1);
}

void launch(float* floats, int n) { tiled<<<4, TILE>>>(floats, floats, n); }
