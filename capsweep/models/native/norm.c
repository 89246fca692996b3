/* Batch normalisation of [positions, features, width], with or without a ReLU after it.
 * Each direction has two streaming passes: one that sums, and one that writes. */
#include "vector.h"

/* norm.py lists the same fields. An absent tensor is NULL. */
typedef struct {
    int64_t positions, features, width, threads, relu;
    double eps;
    const REAL *x, *weight, *bias;
    REAL *statistics; /* [3][features]: the mean, the unbiased variance, and 1 / deviation */
    REAL *out;        /* y, or the gradient of x */
    const REAL *d_y;
    REAL *d_affine; /* [2][features]: of the weight, and of the bias */
} Job;

/* A feature's y is scale (x - centre) + shift. Its x has the gradient scale d_y + slope (x - centre) + level. */
typedef struct { REAL centre, scale, shift, slope, level; } Line;
typedef struct { double first, second; } Sums;
typedef struct { Job job; Line *lines; Sums *sums; } Pass; /* sums are [threads][features] */

#define AHEAD (2048 / sizeof(REAL)) /* the processor's own prefetching stops at every page's end */

/* The gradient before the ReLU. Beyond the row's end it is zero. */
INLINE vec upstream(const Job *job, Line line, long i, long k, vec centred) {
    vec d_y = load(job->d_y, i, k, job->width);
    prefetch(job->d_y, i, k + AHEAD, job->width);
    return job->relu ? where((bits)(line.scale * centred + line.shift <= 0), (vec){0}, d_y) : d_y;
}

/* Of a and of a (x - centre), where a is x - centre or the gradient. */
static int sum_share(const void *given, long share) {
    const Pass *pass = given;
    const Job job = pass->job;
    vec lane;
    EACH(l, LANES) lane[l] = l;
    SHARE(i, job.positions * job.features, share, job.threads) {
        const long f = (uint32_t)i % (uint32_t)job.features;
        const Line line = pass->lines[f];
        vec first = {0}, second = {0};
        for (long k = 0; k < job.width; k += LANES) {
            vec centred = load(job.x, i, k, job.width) - line.centre;
            if (job.width - k < LANES) centred = where((bits)(lane < (REAL)(job.width - k)), centred, (vec){0});
            vec a = job.d_y ? upstream(&job, line, i, k, centred) : centred;
            first += a, second += a * centred;
            prefetch(job.x, i, k + AHEAD, job.width);
        }
        Sums *sums = pass->sums + share * job.features + f;
        sums->first += across(first), sums->second += across(second);
    }
    return 0;
}

static int write_share(const void *given, long share) {
    const Pass *pass = given;
    const Job job = pass->job;
    SHARE(i, job.positions * job.features, share, job.threads) {
        const Line line = pass->lines[(uint32_t)i % (uint32_t)job.features];
        for (long k = 0; k < job.width; k += LANES) {
            vec centred = load(job.x, i, k, job.width) - line.centre, out = line.scale * centred + line.shift;
            if (job.d_y) out = line.scale * upstream(&job, line, i, k, centred) + (line.slope * centred + line.level);
            else if (job.relu) out = at_least(out, 0);
            store(job.out, i, k, job.width, out);
            prefetch(job.x, i, k + AHEAD, job.width), prefetch(job.out, i, k + AHEAD, job.width);
        }
    }
    return 0;
}

static Line line_of(const Job *job, long f) {
    REAL scale = job->statistics[2 * job->features + f] * (job->weight ? job->weight[f] : 1);
    return (Line){job->statistics[f], scale, job->bias ? job->bias[f] : 0};
}

/* About the mean of one position's row, so that the squares do not cancel. */
static Line first_guess(const Job *job, long f) {
    const REAL *row = job->x + (job->positions / 2 * job->features + f) * job->width;
    double sum = 0;
    EACH(k, job->width) sum += row[k];
    return (Line){sum / job->width};
}

/* The forward pass, or with a d_y the backward one. */
int normalise(const Job *job) {
    const long F = job->features;
    const double count = job->positions * job->width;
    Pass pass = {*job, malloc(F * sizeof(Line)), calloc(job->threads * F, sizeof(Sums))};
    const int failed = !pass.lines || !pass.sums;
    if (!failed) {
        EACH(f, F) pass.lines[f] = job->d_y ? line_of(job, f) : first_guess(job, f);
        in_parallel(sum_share, &pass, job->threads);
        EACH(f, F) {
            Line *line = pass.lines + f;
            REAL *own = job->statistics + f;
            double first = 0, second = 0;
            EACH(t, job->threads) first += pass.sums[t * F + f].first / count, second += pass.sums[t * F + f].second / count;
            if (job->d_y) {
                job->d_affine[f] = count * second * own[2 * F], job->d_affine[F + f] = count * first;
                line->slope = -line->scale * second * own[2 * F] * own[2 * F], line->level = -line->scale * first;
            } else {
                double variance = second < first * first ? 0 : second - first * first;
                own[0] = line->centre + first, own[F] = variance * count / (count - 1);
                own[2 * F] = 1 / __builtin_sqrt(variance + job->eps);
                *line = line_of(job, f);
            }
        }
        in_parallel(write_share, &pass, job->threads);
    }
    free(pass.lines), free(pass.sums);
    return failed;
}
