// Critical sections in the forms that people write.
struct Mutex {
    int word;
    __device__ void lock() { while (atomicExch(&word, 1) == 1) {} __threadfence(); }
    __device__ void unlock() { __threadfence(); atomicExch(&word, 0); }
};

__global__ void append(Mutex* mutex, int* length, int* places) {
    mutex->lock();
    const int place = *length;  // where this thread's entry goes
    /* make room */
    *length = place + 1;
    mutex->unlock();
    places[place & 1023] = 1;
}

__device__ bool raise_to(Mutex* mutex, int* best, int value) {
    mutex->lock();
    if (*best >= value) {
        mutex->unlock();
        return false;
    }
    *best = value;
    mutex->unlock();
    return true;
}

__global__ void maximum(Mutex* mutex, int* best) {
    if (threadIdx.x < 20)
        raise_to(mutex, best, threadIdx.x);
    __syncthreads();
    best[1 + threadIdx.x] = 1;
}

struct Guard {
    Mutex& mutex;
    __device__ explicit Guard(Mutex& taken) : mutex(taken) { mutex.lock(); }
    __device__ ~Guard() { mutex.unlock(); }
};

__global__ void guarded(Mutex* mutex, int* total) {
    int turn = 1;
    Guard guard(*mutex);
    *total += turn;
}

struct Entry { Entry* next; };

// The order of the list is that in which the threads got the lock, which no schedule fixes.
__global__ void push(Mutex* mutex, Entry* pool, Entry** head, int count) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= count) return;
#ifndef UNLOCKED
    mutex->lock();
    Entry* below = *head;
    *head = &pool[i];
    mutex->unlock();
#endif
    pool[i].next = below;
}

__global__ void on_one_line(Mutex* mutex, int* total) { mutex->lock(); *total += 1; mutex->unlock(); total[1 + threadIdx.x] = 1; }
