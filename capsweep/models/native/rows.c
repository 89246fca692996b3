/* The two streaming passes that batch normalisation needs, forwards and backwards.
 * Tensors are [rows, width], and row i belongs to feature i % features. */
#include "vector.h"

/* norm.py lists the same fields. */
typedef struct {
    int64_t rows, features, width, threads;
    const REAL *a, *b, *terms;
    REAL *out;
} Job;

#define AHEAD (2048 / sizeof(REAL)) /* the processor's own prefetching stops at every page's end */

static int sum_share(const void *given, long share) {
    const Job job = *(const Job *)given;
    long feature = job.rows * share / job.threads % job.features;
    SHARE(i, job.rows, share, job.threads) {
        const REAL a0 = job.terms[feature], b0 = job.terms[job.features + feature];
        const REAL *a = job.a + i * job.width, *b = job.b + i * job.width;
        vec firsts = {0}, seconds = {0};
        long k = 0;
        for (; k + LANES <= job.width; k += LANES) {
            vec centred = load(a + k, 0, 0, LANES) - a0;
            firsts += centred, seconds += centred * (load(b + k, 0, 0, LANES) - b0);
            prefetch(a + k, 0, AHEAD, 0), prefetch(b + k, 0, AHEAD, 0);
        }
        REAL first = across(firsts), second = across(seconds);
        for (; k < job.width; k++) first += a[k] - a0, second += (a[k] - a0) * (b[k] - b0);
        job.out[2 * i] = first, job.out[2 * i + 1] = second;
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
            store(out, 0, k, job.width, ka * load(a, 0, k, job.width) + kb * (load(b, 0, k, job.width) - b0) + c);
            prefetch(a + k, 0, AHEAD, 0), prefetch(b + k, 0, AHEAD, 0), prefetch(out + k, 0, AHEAD, 0);
        }
        if (++feature == job.features) feature = 0;
    }
    return 0;
}

/* out = ka a + kb (b - b0) + c, from terms[4][features] in that order. */
int row_lines(const Job *job) { return in_parallel(line_share, job, job->threads); }
