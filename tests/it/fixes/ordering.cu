#include <cuda/atomic>

__device__ void lock(int* word) {
  while (atomicCAS(word, 0, 1) != 0) {
  }
}

__device__ void unlock(int* word) {
  atomicExch(word, 0);
}

__global__ void unfenced(int* word, int* total) {
  if (threadIdx.x != 0) return;
  lock(word);
  *total += blockIdx.x;
  unlock(word);
}

__global__ void narrow(int* hits) {
  __shared__ int own;
  atomicAdd_block(&own, 1);
  atomicMax_block(hits, threadIdx.x);
}

__global__ void narrow_object(unsigned* hits) {
  cuda::atomic_ref<unsigned, cuda::thread_scope_block> counter(*hits);
  counter.fetch_add(1, cuda::memory_order_relaxed);
}
