// Types, and the host's side of the operations: what the PTX manual says, in plain C++.
#include <math.h>
#include <stdint.h>
#include <string.h>

#include <limits>
#include <type_traits>

typedef int8_t i8;
typedef uint8_t u8;
typedef int16_t i16;
typedef uint16_t u16;
typedef int32_t i32;
typedef uint32_t u32;
typedef long long i64;
typedef unsigned long long u64;
typedef __int128 i128;
typedef unsigned __int128 u128;
typedef float f32;
typedef double f64;
// Narrow floats are their bits.
typedef u16 f16, bf16;
typedef u32 f16x2, bf16x2;

#ifdef __CUDACC__
#define FUNCTION __device__ __forceinline__
#define ARCH __CUDA_ARCH__
// A debug build reaches constants through an address that only the driver knows.
#ifdef __CUDACC_DEBUG__
#undef __constant__
#define __constant__ __device__
#endif
#define OP(since, result, name, parameters, host, device) \
    template <class T = int, class S = int> FUNCTION result name parameters { return device; }
#define PTX(since, result, name, parameters, host, text, output, ...) \
    template <class T = int> FUNCTION result name parameters { result r; asm(text : output(r) : __VA_ARGS__); return r; }
// The same value, in a register of the thread's own. ptxas 12.9 and 13.0 make wrong code of a few operations on uniform ones.
template <class T> FUNCTION T varying(T value) { return value ^ threadIdx.z; }
#else
#include <fenv.h>
#include <stdio.h>
#define FUNCTION static
#define ARCH 9990
#define __device__
#define __constant__
#define OP(since, result, name, parameters, host, device) \
    template <class T = int, class S = int> result name parameters { return host; }
#define PTX(since, result, name, parameters, host, ...) OP(since, result, name, parameters, host, )
#endif
#define INTEGER(result, name, parameters, both) OP(50, result, name, parameters, both, both)
#define REAL INTEGER
#define PLAIN INTEGER

template <class To, class From> FUNCTION To cast_bits(From from) {
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

// An unsigned type in which T's arithmetic wraps.
template <class T> using Wrapping = decltype(T() + 0u + (typename std::make_unsigned<T>::type)0);
#define W(value) Wrapping<T>(value)
#define BITS (8 * sizeof(T))

// A result as it is stored. Which NaN an operation gives is not defined.
template <class T> FUNCTION u64 stored(T value) { return value; }
FUNCTION u64 stored(f32 value) { return value != value ? 0x7fffffff : cast_bits<u32>(value); }
FUNCTION u64 stored(f64 value) { return value != value ? ~0ull : cast_bits<u64>(value); }
FUNCTION u64 stored_narrow(u32 pair, u32 infinity) {
    return ((pair & 0x7fff) > infinity ? 0x7fff : pair & 0xffff) | ((pair >> 16 & 0x7fff) > infinity ? 0x7fff : pair >> 16) << 16;
}

template <class T> FUNCTION T from_table(T a, T b, u32 index) {
    T table[8];
    for (int i = 0; i < 8; ++i) table[(i + index) % 8] = W(a) * i ^ b;
    return table[index / 8 % 8];
}

template <class T> FUNCTION T in_loop(T a, T b, u32 trips) {
    for (u32 i = 0; i < trips % 8; ++i) a = a < b ? W(a) * 3 + i : W(a) - W(b);
    return a;
}

#ifndef __CUDACC__
template <class T> T clamp(i128 value, i128 least, i128 most) { return value < least ? least : value > most ? most : value; }
template <class T> T saturated(i128 value) { return clamp<T>(value, std::numeric_limits<T>::min(), std::numeric_limits<T>::max()); }
template <class T> T distance(T a, T b) { return a < b ? W(b) - W(a) : W(a) - W(b); }
static int highest_bit(u64 value) { return value ? 63 - __builtin_clzll(value) : -1; }
static u64 low_bits(u32 count) { return count < 64 ? (1ull << count) - 1 : ~0ull; }
static u32 at_most(u32 value, u32 most) { return value < most ? value : most; }

static u64 reversed(u64 value) {
    u64 result = 0;
    for (int bit = 0; bit < 64; ++bit) result |= (value >> bit & 1) << (63 - bit);
    return result;
}

static u32 permuted(u32 low, u32 high, u32 selector) {
    u32 result = 0;
    for (int at = 0; at < 4; ++at, selector >>= 4) {
        i8 byte = (u64(high) << 32 | low) >> 8 * (selector & 7);
        result |= u32(u8(selector & 8 ? byte >> 7 : byte)) << 8 * at;
    }
    return result;
}

template <class T> T bit_field(T value, u32 start, u32 length) {
    u64 result = 0;
    bool fill = T(-1) < 0 && length > 0 && value >> at_most(start + length - 1, BITS - 1) & 1;
    for (u32 bit = 0; bit < BITS; ++bit) result |= u64(bit < length && start + bit < BITS ? value >> (start + bit) & 1 : fill) << bit;
    return result;
}

template <class T> T with_field(T field, T base, u32 start, u32 length) {
    return start >= BITS ? base : base & ~(low_bits(length) << start) | (field & low_bits(length)) << start;
}

// `each` on the parts of type T of three words.
template <class T, class Each> u32 by_parts(u32 a, u32 b, u32 c, Each each) {
    u32 result = 0;
    for (u32 at = 0; at < 32; at += BITS) result |= (each(T(a >> at), T(b >> at), T(c >> at)) & low_bits(BITS)) << at;
    return result;
}
#define PARTS(type, value) by_parts<type>(a, b, 0, [](type a, type b, type) { return value; })
#define PARTS3(type, value) by_parts<type>(a, b, c, [](type a, type b, type c) { return value; })

template <class A, class B> u32 dot(u32 a, u32 b, u32 sum) {
    for (u32 part = 0; part < 4 / sizeof(A); ++part) sum += A(a >> 8 * sizeof(A) * part) * B(b >> 8 * part);
    return sum;
}

template <class Compute> auto with_rounding(int mode, Compute compute) {
    fesetround(mode);
    volatile auto result = compute();
    fesetround(FE_TONEAREST);
    return +result;
}
#define RZ(value) with_rounding(FE_TOWARDZERO, [&] { return value; })
#define RD(value) with_rounding(FE_DOWNWARD, [&] { return value; })
#define RU(value) with_rounding(FE_UPWARD, [&] { return value; })

static f32 ftz(f32 value) { return fpclassify(value) == FP_SUBNORMAL ? copysignf(0, value) : value; }
// Flushed if it is below the normal numbers once it is rounded to their precision.
static f32 narrowed_ftz(f64 value) { return fabs(f32(4 * value)) < 0x1p-124f ? copysign(0, value) : value; }
template <class F> F unit(F value) { return value > 1 ? 1 : value > 0 ? value : 0; }
template <class F> F lesser(F a, F b) { return a != a ? b : b != b || a < b || a == b && signbit(a) ? a : b; }
template <class F> F greater(F a, F b) { return -lesser(-a, -b); }

template <class T, class F> T whole(F value) {
    if (value != value) return sizeof(T) == 8 || sizeof(F) == 8 ? T(1ull << (BITS - 1)) : 0;
    return saturated<T>(fmax(fmin(value, 1e30), -1e30));
}

// The inexact sum keeps a trace of what it lost in its last bit, so that it can be rounded again.
static f64 odd_fma(f64 a, f64 b, f64 c) {
    f64 down = RD(fma(a, b, c)), up = RU(fma(a, b, c));
    return down == up ? fma(a, b, c) : cast_bits<u64>(down) & 1 ? down : up;
}

template <int fraction> struct Narrow {
    static const int bias = (1 << (14 - fraction)) - 1, infinity = 0x7fff >> fraction << fraction;

    static f64 widen(u16 bits) {
        int exponent = (bits & 0x7fff) >> fraction, rest = bits & low_bits(fraction);
        f64 size = exponent > 2 * bias ? (rest ? NAN : INFINITY) : ldexp(rest + (exponent ? 1 << fraction : 0), (exponent ? exponent : 1) - bias - fraction);
        return bits & 0x8000 ? -size : size;
    }

    static u16 narrow(f64 value, bool truncates = false) {
        if (value != value) return 0x7fff;
        u16 sign = signbit(value) ? 0x8000 : 0;
        if (isinf(value)) return sign | infinity;
        int exponent = value == 0 || ilogb(value) < 1 - bias ? 1 - bias : ilogb(value);
        f64 steps = ldexp(fabs(value), fraction - exponent);
        return sign | at_most(((exponent + bias - 1) << fraction) + u32(truncates ? steps : nearbyint(steps)), infinity - truncates);
    }
};
#define H(value) Narrow<10>::widen(value)
#define TO_H Narrow<10>::narrow
#define B(value) Narrow<7>::widen(value)
#define TO_B Narrow<7>::narrow
static u16 ftz_half(u16 bits) { return bits & 0x7c00 ? bits : bits & 0x8000; }
#endif
