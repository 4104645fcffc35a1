// Locks and waits for CUDA kernels that do not depend on how a compiler lays out a loop.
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

}  // namespace warplock
