__device__ void lock(int* word) { while (atomicCAS(word, 0, 1) != 0) {} __threadfence(); }
__device__ void unlock(int* word) { __threadfence(); atomicExch(word, 0); }

__device__ int take(int* word, int* stock) {
    lock(word);
    if (stock[0] == 0)
        return stock[1];  // the fallback
    stock[0] -= 1;
    unlock(word);
    return 1;
}

__global__ void leaks(int* word, int* stock, int* out) {
    if (threadIdx.x == 0) out[blockIdx.x] = take(word, stock);
}

__global__ void swap(int* locks, int* cells) {
    if (threadIdx.x != 0) return;
    int mine = blockIdx.x & 1, theirs = mine ^ 1;
    lock(locks + mine);
    lock(locks + theirs);
    cells[mine] += cells[theirs];
    unlock(locks + theirs);
    unlock(locks + mine);
}
