/* Sums over capsule votes, with each vote made in registers and never stored.
 *
 * One vector holds LANES images. Threads share out blocks of that many, so that none writes where
 * another does. Compiled for one REAL and one POSE by compiler.py. Shapes: votes/base.py.
 */
#ifndef __clang__ /* Independent sums are interleaved to hide latency; GCC would undo that. */
#pragma GCC optimize("no-tree-ter", "no-math-errno", "fp-contract=fast")
#endif
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#ifdef _OPENMP
#include <omp.h>
#else
#define omp_get_thread_num() 0
#define omp_get_num_threads() 1
#endif
#ifdef __SSE__
#include <xmmintrin.h>
#endif

#if defined(__AVX512F__)
#define BYTES 64
#elif defined(__AVX__)
#define BYTES 32
#else
#define BYTES 16
#endif
#define LANES ((long)(BYTES / sizeof(REAL)))
#define D (POSE * POSE)
#define CHUNK 16 /* parts whose poses stay in the first-level cache while every parent sums them */
#define AHEAD 32 /* rows to prefetch: in a large batch they lie too far apart for the processor to guess */
#define INLINE static inline __attribute__((always_inline))
#define EACH(i, n) for (long i = 0; i < (n); i++)
#define AXIS(i) _Pragma("GCC unroll 8") EACH(i, POSE)
/* Leaves `values` in memory, so that what comes before and after each fits the registers. */
#define PHASE(values) __asm__ volatile("" : : "r"(values) : "memory")

typedef REAL vec __attribute__((vector_size(BYTES)));

/* votes/kernel.py lists the same fields in the same order. An absent tensor is NULL and counts as zero. */
typedef struct {
    int64_t size, kernel, stride, side, parts, parents, batch, threads;
    int64_t per_image; /* z has a batch dimension */
    int64_t second;    /* squared votes count too */
    int64_t raw;       /* plain sums and coefficients, in place of moments and their gradients */
    double support_floor, variance_floor;
    REAL *active, *poses, *z, *weights;
    REAL *support, *mean, *variance, *log_variance;
    REAL *d_support, *d_mean, *d_variance, *d_log_variance;
    REAL *d_active, *d_poses, *d_z, *d_weights;
} Job;

/* A block of images: `lanes` of them, from `first` on, in rows of `batch`. */
typedef struct { long first, lanes, batch; } Block;

typedef struct { vec pose[D], active; } Part;

/* A parent's score for a vote v is offset + sum of (v - centre)(linear + quadratic (v - centre)). */
typedef struct { vec centre[D], linear[D], quadratic[D], offset; } Form;

INLINE vec load(const REAL *rows, long row, Block b) {
    vec v = {0};
    if (!rows) return v;
    const REAL *from = rows + row * b.batch + b.first;
    __builtin_prefetch(from + AHEAD * b.batch, 0);
    if (b.lanes == LANES) memcpy(&v, from, BYTES);
    else {
        REAL some[LANES] = {0};
        EACH(l, b.lanes) some[l] = from[l];
        memcpy(&v, some, BYTES);
    }
    return v;
}

INLINE void store(REAL *rows, long row, Block b, vec v) {
    REAL *to = rows + row * b.batch + b.first;
    __builtin_prefetch(to + AHEAD * b.batch, 1);
    if (b.lanes == LANES) memcpy(to, &v, BYTES);
    else EACH(l, b.lanes) to[l] = v[l];
}

INLINE REAL across(vec v) {
    REAL sum = 0;
    EACH(l, LANES) sum += v[l];
    return sum;
}

/* NaN stays NaN, so that a run that diverges is seen to. */
INLINE vec at_least(vec v, REAL floor) {
    __typeof__(v < floor) low = v < floor;
    return (vec)((low & (__typeof__(low))((vec){0} + floor)) | (~low & (__typeof__(low))v));
}

/* The mean logarithm. A double holds the product of eight floats, which saves seven calls. */
INLINE vec mean_log(const vec *values) {
    vec result;
    double wide[LANES], sum[LANES] = {0};
    EACH(l, LANES) wide[l] = 1;
    EACH(d, D) {
        EACH(l, LANES) wide[l] *= values[d][l];
        if (d % 8 == 7 || d == D - 1) EACH(l, LANES) sum[l] += log(wide[l]), wide[l] = 1;
    }
    EACH(l, LANES) result[l] = sum[l] / D;
    return result;
}

static void *room(size_t bytes, int *failed) {
    void *memory = aligned_alloc(64, (bytes + 63) / 64 * 64);
    if (!memory) *failed = 1;
    return memory;
}

/* Sparse routing gives numbers so small that x86 is a hundred times slower on them. */
INLINE unsigned flush_tiny_numbers(void) {
#ifdef __SSE__
    unsigned mode = _mm_getcsr();
    _mm_setcsr(mode | 0x8040);
    return mode;
#else
    return 0;
#endif
}

INLINE void restore(unsigned mode) {
#ifdef __SSE__
    _mm_setcsr(mode);
#endif
}

INLINE Block block_at(const Job *job, long index) {
    long first = index * LANES, left = job->batch - first;
    return (Block){first, left < LANES ? left : LANES, job->batch};
}

static void pack(const Job *job, Block b, Part *parts) {
    EACH(i, job->size * job->size * job->parts) {
        parts[i].active = job->active ? load(job->active, i, b) : (vec){0} + 1;
        EACH(d, D) parts[i].pose[d] = load(job->poses, i * D + d, b);
    }
}

/* The part that is the nth to vote at parent position p. */
INLINE long voter(const Job *job, long p, long n) {
    long k = n / job->parts;
    long y = p / job->side * job->stride + k / job->kernel;
    long x = p % job->side * job->stride + k % job->kernel;
    return (y * job->size + x) * job->parts + n % job->parts;
}

INLINE vec connection(const Job *job, long index, Block b) {
    return job->per_image ? load(job->z, index, b) : (vec){0} + job->z[index];
}

typedef struct { vec first[D], second[D], support; } Sums;

INLINE void add_votes(const Part *const *from, const vec *shares, const REAL *weights, long count,
                      long parents, Sums *sums, const int second) {
    EACH(n, count) sums->support += shares[n];
    EACH(r, POSE) {
        vec s1[POSE], s2[POSE];
        AXIS(q) s1[q] = sums->first[q * POSE + r], s2[q] = sums->second[q * POSE + r];
        EACH(n, count) {
            const REAL *w = weights + n * parents * D;
            vec v[POSE];
            AXIS(c) {
                vec m = from[n]->pose[c * POSE + r];
                if (!second) m *= shares[n];
                if (!second) AXIS(q) s1[q] += m * w[c * POSE + q];
                else AXIS(q) v[q] = c ? v[q] + m * w[c * POSE + q] : m * w[q];
            }
            if (second) AXIS(q) s1[q] += v[q] * shares[n], v[q] *= v[q];
            if (second) AXIS(q) s2[q] += v[q] * shares[n];
        }
        AXIS(q) sums->first[q * POSE + r] = s1[q], sums->second[q * POSE + r] = s2[q];
    }
}

static void write_moments(const Job *job, long parent, Block b, Sums *sums) {
    store(job->support, parent, b, sums->support);
    vec scale = 1 / at_least(sums->support, job->support_floor);
    if (!job->raw) EACH(d, D) {
        vec mean = sums->first[d] *= scale;
        vec variance = sums->second[d] * scale - mean * mean;
        sums->second[d] = at_least(variance, 0) + (REAL)job->variance_floor;
    }
    EACH(d, D) store(job->mean, parent * D + d, b, sums->first[d]);
    if (job->variance) EACH(d, D) store(job->variance, parent * D + d, b, sums->second[d]);
    if (job->log_variance) store(job->log_variance, parent, b, mean_log(sums->second));
}

static void sum_block(const Job *job, Block b, const Part *parts, Sums *sums, vec *shares) {
    long voters = job->kernel * job->kernel * job->parts, J = job->parents;
    EACH(p, job->side * job->side) {
        memset(sums, 0, J * sizeof *sums);
        for (long start = 0; start < voters; start += CHUNK) {
            long count = voters - start < CHUNK ? voters - start : CHUNK;
            const Part *from[CHUNK];
            EACH(n, count) {
                from[n] = parts + voter(job, p, start + n);
                EACH(j, J) shares[j * CHUNK + n] =
                    from[n]->active * connection(job, (p * voters + start + n) * J + j, b);
            }
            EACH(j, J) {
                const REAL *weights = job->weights + (start * J + j) * D;
                if (job->second) add_votes(from, shares + j * CHUNK, weights, count, J, sums + j, 1);
                else add_votes(from, shares + j * CHUNK, weights, count, J, sums + j, 0);
            }
        }
        EACH(j, J) write_moments(job, p * J + j, b, sums + j);
    }
}

/* Each parent's weighted votes. Returns 1 if memory ran out. */
int sum_votes(const Job *job) {
    int failed = 0;
    long blocks = (job->batch + LANES - 1) / LANES;
#pragma omp parallel num_threads(job->threads) reduction(| : failed)
    if (omp_get_thread_num() < blocks) {
        unsigned mode = flush_tiny_numbers();
        long me = omp_get_thread_num(), team = omp_get_num_threads();
        if (team > blocks) team = blocks;
        Part *parts = room(job->size * job->size * job->parts * sizeof(Part), &failed);
        Sums *sums = room(job->parents * sizeof(Sums), &failed);
        vec *shares = room(job->parents * CHUNK * sizeof(vec), &failed);
        for (long i = blocks * me / team; !failed && i < blocks * (me + 1) / team; i++) {
            pack(job, block_at(job, i), parts);
            sum_block(job, block_at(job, i), parts, sums, shares);
        }
        free(parts), free(sums), free(shares);
        restore(mode);
    }
    return failed;
}

/* The gradient of the moments with respect to a vote's weight is a form in that vote. */
static void read_form(const Job *job, long parent, Block b, Form *form) {
    vec scale = (vec){0} + 1, of_log = load(job->d_log_variance, parent, b) / D;
    if (!job->raw) scale = 1 / at_least(load(job->support, parent, b), job->support_floor);
    form->offset = load(job->d_support, parent, b);
    EACH(d, D) {
        form->centre[d] = load(job->mean, parent * D + d, b);
        form->linear[d] = scale * load(job->d_mean, parent * D + d, b);
        form->quadratic[d] = scale * load(job->d_variance, parent * D + d, b);
        if (job->raw || !job->second) continue;
        vec variance = at_least(load(job->variance, parent * D + d, b), job->variance_floor);
        form->quadratic[d] += scale * of_log / variance;
        form->offset -= form->quadratic[d] * (variance - (REAL)job->variance_floor);
    }
}

/* One vote's score. With `gradients`, adds those of share times score to d_pose and d_weights. */
INLINE vec score_vote(const vec *restrict pose, const REAL *restrict w, const Form *restrict form,
                      vec share, vec *restrict d_pose, vec *restrict d_weights, const int second,
                      const int gradients) {
    vec votes[D], parts[POSE] = {form->offset};
    _Pragma("GCC unroll 4") for (long from = 0; from < POSE; from += 2) {
        long to = from + 2 < POSE ? from + 2 : POSE;
        vec v[D];
        AXIS(c) AXIS(r) AXIS(q) if (from <= q && q < to) {
            long d = q * POSE + r;
            if (c) v[d] += pose[c * POSE + r] * w[c * POSE + q];
            else v[d] = pose[r] * w[q] - form->centre[d];
        }
        AXIS(q) if (from <= q && q < to) AXIS(r) votes[q * POSE + r] = v[q * POSE + r];
        PHASE(votes);
    }
    AXIS(q) { /* each vote gives way to its gradient */
        vec v[POSE], slope[POSE];
        const vec *quadratic = form->quadratic + q * POSE;
        AXIS(r) v[r] = votes[q * POSE + r], slope[r] = form->linear[q * POSE + r];
        if (second) AXIS(r) slope[r] += quadratic[r] * v[r];
        AXIS(r) parts[r] += slope[r] * v[r];
        if (second && gradients) AXIS(r) slope[r] += quadratic[r] * v[r];
        if (gradients) AXIS(r) votes[q * POSE + r] = share * slope[r];
    }
    AXIS(r) if (r) parts[0] += parts[r];
    if (gradients) AXIS(c) {
        PHASE(votes);
        vec d_m[POSE], d_w[POSE];
        AXIS(r) d_m[r] = d_pose[c * POSE + r], d_w[r] = d_weights[c * POSE + r];
        AXIS(turn) AXIS(q) { /* along diagonals, so that no sum waits for the one before */
            long r = (q + turn) % POSE;
            d_w[q] += pose[c * POSE + r] * votes[q * POSE + r];
            d_m[r] += w[c * POSE + q] * votes[q * POSE + r];
        }
        AXIS(r) d_pose[c * POSE + r] = d_m[r], d_weights[c * POSE + r] = d_w[r];
    }
    return parts[0];
}

/* What one thread works in. Its d_weights and d_z are sums over its own images. */
typedef struct { Part *parts, *d_parts; Form *forms; vec *d_weights, *d_z; } Desk;

INLINE void score_block(const Job *job, Block b, Desk desk, const int second, const int gradients) {
    long voters = job->kernel * job->kernel * job->parts, J = job->parents;
    EACH(p, job->side * job->side) {
        EACH(j, J) read_form(job, p * J + j, b, desk.forms + j);
        EACH(n, voters) {
            long i = voter(job, p, n);
            const Part *part = desk.parts + i;
            EACH(j, J) {
                long index = (p * voters + n) * J + j;
                vec z = gradients ? connection(job, index, b) : (vec){0};
                vec score = score_vote(
                    part->pose, job->weights + (n * J + j) * D, desk.forms + j, z * part->active,
                    gradients ? desk.d_parts[i].pose : NULL,
                    gradients ? desk.d_weights + (n * J + j) * D : NULL, second, gradients);
                if (gradients) desk.d_parts[i].active += z * score;
                if (!job->d_z) continue;
                if (job->per_image) store(job->d_z, index, b, part->active * score);
                else desk.d_z[index] += part->active * score;
            }
        }
    }
}

static void score_blocks(const Job *job, long from, long to, Desk desk) {
    long parts = job->size * job->size * job->parts;
    for (long index = from; index < to; index++) {
        Block b = block_at(job, index);
        pack(job, b, desk.parts);
        if (!job->d_poses) {
            if (job->second) score_block(job, b, desk, 1, 0);
            else score_block(job, b, desk, 0, 0);
            continue;
        }
        memset(desk.d_parts, 0, parts * sizeof(Part));
        if (job->second) score_block(job, b, desk, 1, 1);
        else score_block(job, b, desk, 0, 1);
        EACH(i, parts) {
            if (job->d_active) store(job->d_active, i, b, desk.d_parts[i].active);
            EACH(d, D) store(job->d_poses, i * D + d, b, desk.d_parts[i].pose[d]);
        }
    }
}

/* Every vote's score into d_z and, if there is a d_poses, the other gradients of sum_votes.
 * d_weights, and a d_z that is not per image, must hold zeros. Returns 1 if memory ran out. */
int score_votes(const Job *job) {
    int failed = 0;
    long blocks = (job->batch + LANES - 1) / LANES, parts = job->size * job->size * job->parts;
    long links = job->kernel * job->kernel * job->parts * job->parents;
    long weights = job->d_poses ? links * D : 0;
    long zs = job->d_z && !job->per_image ? job->side * job->side * links : 0;
#pragma omp parallel num_threads(job->threads) reduction(| : failed)
    {
        unsigned mode = flush_tiny_numbers();
        long me = omp_get_thread_num(), team = omp_get_num_threads();
        if (team > blocks) team = blocks;
        Desk desk = {0};
        if (me < team) {
            desk.parts = room(2 * parts * sizeof(Part), &failed);
            desk.forms = room(job->parents * sizeof(Form), &failed);
            desk.d_weights = room((weights + zs + 1) * sizeof(vec), &failed);
        }
        if (me < team && !failed) {
            desk.d_parts = desk.parts + parts, desk.d_z = desk.d_weights + weights;
            memset(desk.d_weights, 0, (weights + zs) * sizeof(vec));
            score_blocks(job, blocks * me / team, blocks * (me + 1) / team, desk);
        }
        /* In the threads' order, so that the same count of them gives the same bits. */
#pragma omp for ordered schedule(static, 1)
        EACH(turn, team) {
#pragma omp ordered
            if (!failed) {
                EACH(i, weights) job->d_weights[i] += across(desk.d_weights[i]);
                EACH(i, zs) job->d_z[i] += across(desk.d_z[i]);
            }
        }
        free(desk.parts), free(desk.forms), free(desk.d_weights);
        restore(mode);
    }
    return failed;
}
