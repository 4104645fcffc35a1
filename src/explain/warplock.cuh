// Locks, waits and rings for CUDA kernels that do not depend on how a compiler lays out a loop.
// `warplock header` wrote this file. It is under the MIT licence, and needs C++11.
//
// A lock is an `int` or `unsigned` in global or shared memory that starts as 0, and so is a flag.
// Every pattern has the fences that plain reads and writes in its `body` need.
//
//   with_lock(&lock, body)             each thread runs body() under the lock
//   with_locks(&a, &b, body)           the same under two locks, named in any order
//   with_lock_per_warp(&lock, body)    one lane takes the lock, and the whole warp runs body()
//   with_lock_per_block(&lock, body)   one thread takes it, and the whole block runs body()
//   take_turns(body)                   the lanes of a warp run body() one after another
//   set_flag(&flag), wait_for_flag(&flag)   a signal from one warp to another
//   after_flag(&flag, body)            a wait for a flag that a lane of the same warp may set
//   ring<Stages>(trips, produce, consume)   producer warps fill stages while the others drain them
#pragma once

namespace warplock {

constexpr unsigned all_lanes = 0xffffffffu;

namespace detail {

__device__ __forceinline__ unsigned lane() {
    unsigned id;
    asm("mov.u32 %0, %%laneid;" : "=r"(id));
    return id;
}

// From Volta on, this lets the other lanes of the warp run, even where the compiler emits no YIELD.
__device__ __forceinline__ void give_way() {
#if __CUDA_ARCH__ >= 700
    __nanosleep(32);
#endif
}

template <class Word>
__device__ __forceinline__ bool try_lock(Word* lock) {
    return atomicCAS(lock, Word(0), Word(1)) == 0;
}

// Only one lane of a warp may be here at a time.
template <class Word>
__device__ __forceinline__ void lock_alone(Word* lock) {
    while (!try_lock(lock)) give_way();
}

template <class Word>
__device__ __forceinline__ void unlock(Word* lock) {
    __threadfence();
    atomicExch(lock, Word(0));
}

// Repeats attempt() in each lane until it returns true. The lanes leave together, by a vote that each
// must reach in every pass, so no compiler may move a part of an attempt to after the loop.
template <class Attempt>
__device__ __forceinline__ void retry_together(unsigned lanes, Attempt attempt) {
    bool done = false;
    for (;;) {
        if (!done) done = attempt();
        if (__all_sync(lanes, done)) return;
        give_way();
    }
}

}  // namespace detail

// Runs body() while this thread holds the lock. Any threads may call it, with the same lock or with
// different ones. body() must not wait for another thread, so it takes no lock and has no sync.
template <class Word, class Body>
__device__ __forceinline__ void with_lock(Word* lock, Body body) {
    detail::retry_together(__activemask(), [&] {
        if (!detail::try_lock(lock)) return false;
        __threadfence();
        body();
        detail::unlock(lock);
        return true;
    });
}

// The same with two locks, which may be one word. No thread keeps one while it waits for the other.
template <class Word, class Body>
__device__ __forceinline__ void with_locks(Word* one, Word* other, Body body) {
    // With one order everywhere, threads cannot keep making each other back off.
    Word* first = one < other ? one : other;
    Word* second = one < other ? other : one;
    detail::retry_together(__activemask(), [&] {
        if (!detail::try_lock(first)) return false;
        bool has_both = second == first || detail::try_lock(second);
        if (has_both) {
            __threadfence();
            body();
            if (second != first) detail::unlock(second);
        }
        detail::unlock(first);
        return has_both;
    });
}

// The lowest of `lanes` takes the lock, and all of them run body() side by side.
// All of `lanes` must call it, with the same lock.
template <class Word, class Body>
__device__ __forceinline__ void with_lock_per_warp(Word* lock, Body body, unsigned lanes = all_lanes) {
    bool leads = detail::lane() == __ffs(lanes) - 1;
    if (leads) detail::lock_alone(lock);
    __syncwarp(lanes);
    __threadfence();
    body();
    __threadfence();
    __syncwarp(lanes);
    if (leads) detail::unlock(lock);
}

// The block's first thread takes the lock, and all of its threads run body(), which may use
// __syncthreads(). Every thread of the block must call it, with the same lock.
template <class Word, class Body>
__device__ __forceinline__ void with_lock_per_block(Word* lock, Body body) {
    bool leads = threadIdx.x == 0 && threadIdx.y == 0 && threadIdx.z == 0;
    if (leads) detail::lock_alone(lock);
    __syncthreads();
    __threadfence();
    body();
    __threadfence();
    __syncthreads();
    if (leads) detail::unlock(lock);
}

// Runs body() in one of `lanes` at a time, so that it may use a plain spin lock of your own.
// All of `lanes` must call it.
template <class Body>
__device__ __forceinline__ void take_turns(Body body, unsigned lanes = all_lanes) {
#pragma unroll 1
    for (unsigned turn = 0; turn < 32; ++turn) {
        if (detail::lane() == turn) body();
        __syncwarp(lanes);
    }
}

// Publishes all that this thread has written so far. `value` must not be 0.
template <class Word>
__device__ __forceinline__ void set_flag(Word* flag, int value = 1) {
    __threadfence();
    *static_cast<volatile Word*>(flag) = value;
}

// Waits until the flag is not 0, and returns it. Its setter must be in another warp, and in a block
// that is running: this one, or any block of a cooperative launch.
template <class Word>
__device__ __forceinline__ Word wait_for_flag(const Word* flag) {
    Word value;
    while ((value = *static_cast<const volatile Word*>(flag)) == 0) detail::give_way();
    __threadfence();
    return value;
}

// Runs body() once the flag is not 0. Here the setter may also be the body() of another of `lanes`,
// as in a chain of dependent rows. All of `lanes` must call it, each with a flag of its choice.
template <class Word, class Body>
__device__ __forceinline__ void after_flag(const Word* flag, Body body, unsigned lanes = all_lanes) {
    detail::retry_together(lanes, [&] {
        if (*static_cast<const volatile Word*>(flag) == 0) return false;
        __threadfence();
        body();
        return true;
    });
}

namespace detail {

typedef unsigned long long Mbarrier;

#if __CUDA_ARCH__ >= 900
__device__ __forceinline__ unsigned shared_address(const void* object) {
    return static_cast<unsigned>(__cvta_generic_to_shared(object));
}

__device__ __forceinline__ void init(Mbarrier* barrier, unsigned arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(barrier)), "r"(arrivals) : "memory");
}

__device__ __forceinline__ void retire(Mbarrier* barrier) {
    asm volatile("mbarrier.inval.shared::cta.b64 [%0];" ::"r"(shared_address(barrier)) : "memory");
}

__device__ __forceinline__ void arrive(Mbarrier* barrier) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(barrier)) : "memory");
}

__device__ __forceinline__ void wait(Mbarrier* barrier, unsigned phase) {
    unsigned is_over;
    do {
        asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.b32 %0, 1, 0, p; }"
                     : "=r"(is_over)
                     : "r"(shared_address(barrier)), "r"(phase & 1)
                     : "memory");
    } while (!is_over);
}
#endif

}  // namespace detail

// What consume() is given: the trip, and the stage that holds its data.
struct Stage {
    int trip;
    int index;
    // This thread's number among the threads of its role, and how many those are.
    unsigned thread;
    unsigned threads;
};

// What produce() is given.
struct FillingStage : Stage {
    __device__ FillingStage(Stage stage, detail::Mbarrier* full) : Stage(stage), full(full) {}

    // Copies from global to shared memory, and the stage is not full before that is done. Each thread that
    // calls it makes a copy of its own. Both addresses and `bytes` must be multiples of 16.
    __device__ __forceinline__ void copy(void* to, const void* from, unsigned bytes) const {
#if __CUDA_ARCH__ >= 900
        unsigned barrier = detail::shared_address(full);
        asm volatile("mbarrier.expect_tx.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
        asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                     :
                     : "r"(detail::shared_address(to)), "l"(__cvta_generic_to_global(from)), "r"(bytes), "r"(barrier)
                     : "memory");
#else
        for (unsigned i = 0; i < bytes / 16; ++i) static_cast<int4*>(to)[i] = static_cast<const int4*>(from)[i];
#endif
    }

private:
    detail::Mbarrier* full;
};

// In each trip, the first `producer_warps` warps run produce(FillingStage) and then the other warps run
// consume(Stage). Keep your data in an array of `Stages` buffers. The arrival counts, byte counts, parities
// and trips all come from here, so the two sides cannot disagree. From sm_90 on, the producers run up to
// `Stages` trips ahead; before, the two take turns.
//
// Every thread of the block must call it, with the same numbers. Neither lambda may use __syncthreads().
template <int Stages, class Produce, class Consume>
__device__ __forceinline__ void ring(int trips, Produce produce, Consume consume, unsigned producer_warps = 1) {
    static_assert(Stages > 0, "a ring needs a stage");
    unsigned thread = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
    unsigned threads = blockDim.x * blockDim.y * blockDim.z, producers = 32 * producer_warps;
    if (producers == 0 || threads <= producers) __trap();
    unsigned consumers = threads - producers;
#if __CUDA_ARCH__ >= 900
    __shared__ detail::Mbarrier full[Stages], empty[Stages];
    if (thread == 0) {
        for (int index = 0; index < Stages; ++index) {
            detail::init(&full[index], producers);
            detail::init(&empty[index], consumers);
        }
        // The copy engine must see the barriers too.
        asm volatile("fence.proxy.async;" ::: "memory");
    }
    __syncthreads();
    if (thread < producers) {
        for (int trip = 0; trip < trips; ++trip) {
            int index = trip % Stages;
            if (trip >= Stages) detail::wait(&empty[index], trip / Stages - 1);
            produce(FillingStage(Stage{trip, index, thread, producers}, &full[index]));
            detail::arrive(&full[index]);
        }
    } else {
        for (int trip = 0; trip < trips; ++trip) {
            int index = trip % Stages;
            detail::wait(&full[index], trip / Stages);
            consume(Stage{trip, index, thread - producers, consumers});
            detail::arrive(&empty[index]);
        }
    }
    __syncthreads();
    if (thread == 0) {
        for (int index = 0; index < Stages; ++index) {
            detail::retire(&full[index]);
            detail::retire(&empty[index]);
        }
    }
#else
    for (int trip = 0; trip < trips; ++trip) {
        __syncthreads();
        if (thread < producers) produce(FillingStage(Stage{trip, trip % Stages, thread, producers}, nullptr));
        __syncthreads();
        if (thread >= producers) consume(Stage{trip, trip % Stages, thread - producers, consumers});
    }
    __syncthreads();
#endif
}

}  // namespace warplock
