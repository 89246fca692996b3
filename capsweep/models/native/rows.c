/* The two streaming passes that batch normalisation needs, forwards and backwards, with or
 * without a ReLU after it. Tensors are [rows, width], and row i belongs to feature i % features. */
#include "vector.h"

/* norm.py lists the same fields. */
typedef struct {
    int64_t rows, features, width, threads;
    const REAL *a, *b, *terms;
    const REAL *gate; /* [2][features]: a counts only where gate[0] (b - b0) + gate[1] is positive */
    int64_t rectify;  /* what row_lines writes */
    REAL *out;
} Job;

#define AHEAD (2048 / sizeof(REAL)) /* the processor's own prefetching stops at every page's end */

INLINE vec gated(const Job *job, long feature, vec a, vec centred_b) {
    if (!job->gate) return a;
    vec level = job->gate[feature] * centred_b + job->gate[job->features + feature];
    return where((bits)(level <= 0), (vec){0}, a);
}

static int sum_share(const void *given, long share) {
    const Job job = *(const Job *)given;
    static const whole numbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    bits lane;
    memcpy(&lane, numbers, BYTES);
    long feature = job.rows * share / job.threads % job.features;
    SHARE(i, job.rows, share, job.threads) {
        const REAL a0 = job.terms[feature], b0 = job.terms[job.features + feature];
        const REAL *a = job.a + i * job.width, *b = job.b + i * job.width;
        vec firsts = {0}, seconds = {0};
        for (long k = 0; k < job.width; k += LANES) {
            vec of_b = load(b, 0, k, job.width) - b0, of_a = gated(&job, feature, load(a, 0, k, job.width) - a0, of_b);
            if (job.width - k < LANES) of_a = where((bits)(lane < (whole)(job.width - k)), of_a, (vec){0});
            firsts += of_a, seconds += of_a * of_b;
            prefetch(a + k, 0, AHEAD, 0), prefetch(b + k, 0, AHEAD, 0);
        }
        job.out[2 * i] = across(firsts), job.out[2 * i + 1] = across(seconds);
        if (++feature == job.features) feature = 0;
    }
    return 0;
}

/* Each row's sums of (a - a0) and of (a - a0)(b - b0), into out[rows][2], from terms[2][features]. */
int row_sums(const Job *job) { return in_parallel(sum_share, job, job->threads); }

static int line_share(const void *given, long share) {
    const Job job = *(const Job *)given;
    long feature = job.rows * share / job.threads % job.features;
    SHARE(i, job.rows, share, job.threads) {
        const REAL *own = job.terms + feature, *a = job.a + i * job.width, *b = job.b + i * job.width;
        const REAL ka = own[0], kb = own[job.features], b0 = own[2 * job.features], c = own[3 * job.features];
        REAL *out = job.out + i * job.width;
        for (long k = 0; k < job.width; k += LANES) {
            vec of_b = load(b, 0, k, job.width) - b0;
            vec line = ka * gated(&job, feature, load(a, 0, k, job.width), of_b) + (kb * of_b + c);
            store(out, 0, k, job.width, job.rectify ? at_least(line, 0) : line);
            prefetch(a + k, 0, AHEAD, 0), prefetch(b + k, 0, AHEAD, 0), prefetch(out + k, 0, AHEAD, 0);
        }
        if (++feature == job.features) feature = 0;
    }
    return 0;
}

/* out = ka a + kb (b - b0) + c, from terms[4][features] in that order. */
int row_lines(const Job *job) { return in_parallel(line_share, job, job->threads); }
