/* What the kernels share: vectors of images, exp and log for them, and torch's threads.
 *
 * Tensors are rows of `batch` numbers. compiler.py defines REAL.
 */
#ifndef __clang__ /* Independent sums are interleaved to hide latency; GCC would undo that. */
#pragma GCC optimize("no-tree-ter", "no-math-errno", "fp-contract=fast")
#endif
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#ifdef __AVX512F__
#include <immintrin.h>
#elif defined(__SSE__)
#include <xmmintrin.h>
#endif

#if defined(__AVX512F__)
#define BYTES 64
#elif defined(__AVX__)
#define BYTES 32
#else
#define BYTES 16
#endif
#if defined(__AVX512F__) || defined(__aarch64__)
#define REGISTERS 32
#else
#define REGISTERS 16
#endif
#define LANES ((long)(BYTES / sizeof(REAL)))
#define HALF (LANES / 2)
#define SINGLE (sizeof(REAL) == 4)
#define INLINE static inline __attribute__((always_inline))
#define EACH(i, n) for (long i = 0; i < (n); i++)
#define UNROLLED(i, n) _Pragma("GCC unroll 64") EACH(i, n)
#define ROLLED(i, n) _Pragma("GCC unroll 1") EACH(i, n)
#define LESSER(a, b) ((a) < (b) ? (a) : (b))

typedef REAL vec __attribute__((vector_size(BYTES)));
typedef __typeof__(_Generic((REAL)0, float: (int32_t)0, double: (int64_t)0)) whole;
typedef whole bits __attribute__((vector_size(BYTES)));

INLINE vec filled(REAL value) { return value - (vec){0}; }

INLINE void *room(size_t bytes) { return aligned_alloc(64, (bytes + 63) / 64 * 64); }

/* Keeps a vector in a register, where a compiler would load it again for each use. */
INLINE vec held(vec v) {
#ifdef __x86_64__
    __asm__("" : "+v"(v));
#endif
    return v;
}

INLINE bits first_lanes(long count) {
    bits numbers = {0};
    UNROLLED(l, LANES) numbers[l] = l;
    return (bits)(numbers < (whole)count);
}

/* Fewer numbers than a vector holds, as at the end of a row. The other lanes read as zero. */
#if defined(__AVX512F__)
INLINE __mmask16 mask_of(long count) { return (1u << count * (SINGLE ? 1 : 2)) - 1; }
INLINE vec load_some(const REAL *from, long count) { return (vec)_mm512_maskz_loadu_ps(mask_of(count), from); }
INLINE void store_some(REAL *to, long count, vec v) { _mm512_mask_storeu_ps(to, mask_of(count), (__m512)v); }
#else
static __attribute__((noinline)) vec load_some(const REAL *from, long count) {
    vec v = {0};
    UNROLLED(l, LANES - 1) if (l < count) v[l] = from[l];
    return v;
}

static __attribute__((noinline)) void store_some(REAL *to, long count, vec v) {
    UNROLLED(l, LANES - 1) if (l < count) to[l] = v[l];
}
#endif

/* Up to half a vector at `lower`, and as much at `upper`. */
#if defined(__AVX512VL__) && defined(__AVX512DQ__)
INLINE vec load_halves(const REAL *lower, const REAL *upper, long count) {
    const __m512 first = _mm512_castps256_ps512(_mm256_maskz_loadu_ps(mask_of(count), lower));
    return (vec)_mm512_insertf32x8(first, _mm256_maskz_loadu_ps(mask_of(count), upper), 1);
}

INLINE void store_halves(REAL *lower, REAL *upper, long count, vec v) {
    _mm256_mask_storeu_ps(lower, mask_of(count), _mm512_castps512_ps256((__m512)v));
    _mm256_mask_storeu_ps(upper, mask_of(count), _mm512_extractf32x8_ps((__m512)v, 1));
}
#else
static __attribute__((noinline)) vec load_halves(const REAL *lower, const REAL *upper, long count) {
    vec v = {0};
    UNROLLED(l, HALF) if (l < count) v[l] = lower[l], v[HALF + l] = upper[l];
    return v;
}

static __attribute__((noinline)) void store_halves(REAL *lower, REAL *upper, long count, vec v) {
    UNROLLED(l, HALF) if (l < count) lower[l] = v[l], upper[l] = v[HALF + l];
}
#endif

/* A batch that fills no more than half a vector leaves the upper half to a second position, its twin. */
INLINE long positions_in_a_vector(long batch) { return batch <= HALF ? 2 : 1; }

/* The images from `image` on, and those of a twin whose row lies `apart` further, unless that is 0.
 * Lanes beyond the batch are zero, and so is an absent tensor. */
INLINE vec load_twins(const REAL *rows, long row, long apart, long image, long batch) {
    if (!rows) return (vec){0};
    const REAL *from = rows + row * batch + image;
    if (__builtin_expect(batch - image < LANES, 0))
        return apart ? load_halves(from, from + apart * batch, batch) : load_some(from, batch - image);
    vec all;
    memcpy(&all, from, BYTES);
    return all;
}

INLINE void store_twins(REAL *rows, long row, long apart, long image, long batch, vec all) {
    REAL *to = rows + row * batch + image;
    if (__builtin_expect(batch - image >= LANES, 1)) memcpy(to, &all, BYTES);
    else if (apart) store_halves(to, to + apart * batch, batch, all);
    else store_some(to, batch - image, all);
}

INLINE vec load(const REAL *rows, long row, long image, long batch) { return load_twins(rows, row, 0, image, batch); }

INLINE void store(REAL *rows, long row, long image, long batch, vec all) { store_twins(rows, row, 0, image, batch, all); }

/* Into the second-level cache. Rows lie too far apart for the processor to guess the next. */
INLINE void prefetch(const REAL *rows, long row, long image, long batch) {
    __builtin_prefetch(rows + row * batch + image, 0, 2);
}

/* The sums of neighbouring lanes: those of a, then those of b. */
INLINE vec pair_sums(vec a, vec b) {
#ifdef __clang__
    vec even = a, odd = a;
    UNROLLED(l, LANES / 2) {
        even[l] = a[2 * l], even[l + LANES / 2] = b[2 * l];
        odd[l] = a[2 * l + 1], odd[l + LANES / 2] = b[2 * l + 1];
    }
    return even + odd;
#else
    static const whole evens[16] = {0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30};
    bits even;
    memcpy(&even, evens, BYTES);
    return __builtin_shuffle(a, b, even) + __builtin_shuffle(a, b, even + 1);
#endif
}

#define HALVINGS (LANES == 16 ? 4 : LANES == 8 ? 3 : LANES == 4 ? 2 : 1)

/* Lane l gets the sum of the lanes of values[l]. There are LANES of them, and they are used up. */
INLINE vec lane_sums(vec *values) {
    UNROLLED(level, HALVINGS) UNROLLED(l, LANES / 2) if (l < LANES >> (level + 1))
        values[l] = pair_sums(values[2 * l], values[2 * l + 1]);
    return values[0];
}

/* Lane 0 gets the sum of the lower half, and lane 1 that of the upper. */
INLINE vec half_sums(vec v) {
    UNROLLED(level, HALVINGS - 1) v = pair_sums(v, v);
    return v;
}

INLINE REAL across(vec v) {
    v = half_sums(v);
    return v[0] + v[1];
}

INLINE vec where(bits chosen, vec a, vec b) { return (vec)((chosen & (bits)a) | (~chosen & (bits)b)); }

/* NaN stays NaN, so that a run that diverges is seen to. */
INLINE vec at_least(vec v, REAL floor) { return where((bits)(v < floor), filled(floor), v); }

#define MANTISSA (SINGLE ? 23 : 52)
#define LN2_HIGH ((REAL)0.693359375)
#define LN2_LOW ((REAL)-2.121944400546905828e-4)
#define ROUNDER ((REAL)(3L << (MANTISSA - 1))) /* adding it leaves a whole number in the lowest bits */

/* For x ≤ 0. What would be subnormal is zero. */
INLINE vec exponential(vec x) {
    vec rounded = x * (REAL)1.4426950408889634 + ROUNDER, n = rounded - ROUNDER;
    vec rest = x - n * LN2_HIGH - n * LN2_LOW, series = {0};
    const long terms = SINGLE ? 8 : 14;
    double coefficient = SINGLE ? 1 / 5040.0 : 1 / 6227020800.0;
    UNROLLED(k, terms) series = series * rest + (REAL)coefficient, coefficient *= terms - 1 - k;
    vec power = (vec)((((bits)rounded - (bits)filled(ROUNDER)) << MANTISSA) + (bits)filled(1));
    return where((bits)(x < (REAL)(SINGLE ? -87 : -708)), (vec){0}, series * power);
}

/* Positive x is the result, from √½ to √2, times a power of two, which is added to `exponent`. */
INLINE vec mantissa(vec x, bits *exponent) {
    bits own = ((bits)x - (bits)filled(0.7071067811865476)) >> MANTISSA;
    *exponent += own;
    return (vec)((bits)x - (own << MANTISSA)) + x * 0; /* which keeps a NaN */
}

/* Of x times 2 to the `exponent`. */
INLINE vec logarithm(vec x, bits exponent) {
    vec m = mantissa(x, &exponent), s = (m - 1) / (m + 1), series = {0};
    vec n = (vec)(exponent + (bits)filled(ROUNDER)) - ROUNDER;
    const long terms = SINGLE ? 5 : 11;
    UNROLLED(k, terms) series = series * (s * s) + (REAL)(2.0 / (2 * (terms - k) - 1));
    return n * LN2_HIGH + (n * LN2_LOW + s * series);
}

/* torch_parallel_for, which compiler.py puts here. Before torch 2.10 there is none. */
int32_t (*parallel_for)(int64_t, int64_t, int64_t, void (*)(int64_t, int64_t, void *), void *);

typedef int Task(const void *job, long share); /* returns 1 if memory ran out */
typedef struct { Task *task; const void *job; int failed; } Work;

static void do_shares(int64_t from, int64_t to, void *given) {
    Work *work = given;
#ifdef __SSE__ /* Sparse routing gives numbers so small that x86 is a hundred times slower on them. */
    unsigned mode = _mm_getcsr();
    _mm_setcsr(mode | 0x8040);
#endif
    for (long share = from; share < to; share++)
        if (work->task(work->job, share)) __atomic_store_n(&work->failed, 1, __ATOMIC_RELAXED);
#ifdef __SSE__
    _mm_setcsr(mode);
#endif
}

/* The result depends on the number of shares alone, and not on which thread takes which. */
static int in_parallel(Task *task, const void *job, long shares) {
    Work work = {task, job, 0};
    if (parallel_for) parallel_for(0, shares, 1, do_shares, &work);
    else {
#pragma omp parallel for num_threads(shares)
        EACH(share, shares) do_shares(share, share + 1, &work);
    }
    return work.failed;
}

/* One thread's part of `count` items. */
#define SHARE(i, count, share, shares) \
    for (long i = (count) * (share) / (shares), i##_end = (count) * ((share) + 1) / (shares); i < i##_end; i++)
