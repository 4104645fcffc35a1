#define LOCK(word) while (atomicCAS(word, 0, 1) != 0) {}

__global__ void count(int* word, int* total) {
    LOCK(word);
    __threadfence();
    *total += 1;
    __threadfence();
    atomicExch(word, 0);
}
