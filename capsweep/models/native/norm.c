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

/* A feature's y is scale (x - centre) + shift. Its x has the gradient scale d_y + slope (x - centre) + level.
 * Narrow features share a row, so each lane has numbers of its own. */
typedef struct { vec centre, scale, shift, slope, level; } Line;
typedef double doubles __attribute__((vector_size(LANES * sizeof(double)), aligned(BYTES)));
typedef struct { doubles first, second; } Sums;

/* A position has `rows` of `width` numbers, each of `together` features. Sums are [threads][rows]. */
typedef struct { Job job; long together, rows, width; Line *lines; Sums *sums; } Pass;

#define AHEAD (2048 / sizeof(REAL)) /* the processor's own prefetching stops at every page's end */

/* The gradient before the ReLU. Beyond the row's end it is zero. */
INLINE vec upstream(const Pass *pass, const Line *line, long i, long k, vec centred) {
    vec d_y = load(pass->job.d_y, i, k, pass->width);
    prefetch(pass->job.d_y, i, k + AHEAD, pass->width);
    return pass->job.relu ? where((bits)(line->scale * centred + line->shift <= 0), (vec){0}, d_y) : d_y;
}

/* Where in a position a thread's share begins. */
INLINE long first_row(const Pass *pass, long share) {
    return pass->job.positions * pass->rows * share / pass->job.threads % pass->rows;
}

/* Of a and of a (x - centre), where a is x - centre or the gradient. Unused lanes count for nothing. */
static int sum_share(const void *given, long share) {
    const Pass pass = *(const Pass *)given;
    const Job job = pass.job;
    long row = first_row(&pass, share);
    SHARE(i, job.positions * pass.rows, share, job.threads) {
        const Line *line = pass.lines + row;
        vec first = {0}, second = {0};
        for (long k = 0; k < pass.width; k += LANES) {
            vec centred = load(job.x, i, k, pass.width) - line->centre;
            if (pass.width - k < LANES) centred = where(first_lanes(pass.width - k), centred, (vec){0});
            vec a = job.d_y ? upstream(&pass, line, i, k, centred) : centred;
            first += a, second += a * centred;
            prefetch(job.x, i, k + AHEAD, pass.width);
        }
        Sums *sums = pass.sums + share * pass.rows + row;
        sums->first += __builtin_convertvector(first, doubles);
        sums->second += __builtin_convertvector(second, doubles);
        if (++row == pass.rows) row = 0;
    }
    return 0;
}

static int write_share(const void *given, long share) {
    const Pass pass = *(const Pass *)given;
    const Job job = pass.job;
    long row = first_row(&pass, share);
    SHARE(i, job.positions * pass.rows, share, job.threads) {
        const Line line = pass.lines[row];
        if (++row == pass.rows) row = 0;
        for (long k = 0; k < pass.width; k += LANES) {
            vec centred = load(job.x, i, k, pass.width) - line.centre, out = line.scale * centred + line.shift;
            if (job.d_y) out = line.scale * upstream(&pass, &line, i, k, centred) + (line.slope * centred + line.level);
            else if (job.relu) out = at_least(out, 0);
            store(job.out, i, k, pass.width, out);
            prefetch(job.x, i, k + AHEAD, pass.width), prefetch(job.out, i, k + AHEAD, pass.width);
        }
    }
    return 0;
}

/* The most features that fit in one vector, if every row is to have as many. */
static long features_in_a_row(const Job *job) {
    long together = LANES / job->width;
    while (together > 1 && job->features % together) together--;
    return together ? together : 1;
}

/* Where a feature lies: its row, and its lanes from `start` to before `end`. */
typedef struct { long row, start, end; } Place;

static Place place_of(const Pass *pass, long f) {
    const long lanes = LESSER(LANES, pass->job.width), start = f % pass->together * lanes;
    return (Place){f / pass->together, start, start + lanes};
}

static void set(vec *numbers, Place place, REAL value) {
    *numbers = where(first_lanes(place.end) & ~first_lanes(place.start), filled(value), *numbers);
}

static REAL scale_of(const Job *job, long f) {
    return job->statistics[2 * job->features + f] * (job->weight ? job->weight[f] : 1);
}

static void set_line(const Job *job, long f, Line *line, Place place) {
    set(&line->centre, place, job->statistics[f]);
    set(&line->scale, place, scale_of(job, f));
    set(&line->shift, place, job->bias ? job->bias[f] : 0);
}

/* The mean of one position's row. Sums are taken about it, so that the squares do not cancel. */
static REAL first_guess(const Job *job, long f) {
    const REAL *row = job->x + (job->positions / 2 * job->features + f) * job->width;
    double sum = 0;
    EACH(k, job->width) sum += row[k];
    return sum / job->width;
}

/* From a feature's sums to its statistics, or to their gradients. */
static void conclude(const Pass *pass, long f) {
    const Job *job = &pass->job;
    const long F = job->features;
    const double count = job->positions * job->width;
    const Place place = place_of(pass, f);
    Line *line = pass->lines + place.row;
    REAL *own = job->statistics + f;
    double first = 0, second = 0;
    EACH(t, job->threads) for (long l = place.start; l < place.end; l++) {
        const Sums *sums = pass->sums + t * pass->rows + place.row;
        first += sums->first[l], second += sums->second[l];
    }
    first /= count, second /= count;
    if (job->d_y) {
        job->d_affine[f] = count * second * own[2 * F], job->d_affine[F + f] = count * first;
        set(&line->slope, place, -scale_of(job, f) * second * own[2 * F] * own[2 * F]);
        set(&line->level, place, -scale_of(job, f) * first);
    } else {
        double variance = second < first * first ? 0 : second - first * first;
        own[0] = line->centre[place.start] + first, own[F] = variance * count / (count - 1);
        own[2 * F] = 1 / __builtin_sqrt(variance + job->eps);
        set_line(job, f, line, place);
    }
}

/* The forward pass, or with a d_y the backward one. */
int normalise(const Job *job) {
    const long together = features_in_a_row(job), rows = job->features / together;
    const size_t of_lines = rows * sizeof(Line), of_sums = job->threads * rows * sizeof(Sums);
    const Pass pass = {*job, together, rows, together * job->width, room(of_lines), room(of_sums)};
    const int failed = !pass.lines || !pass.sums;
    if (!failed) {
        memset(pass.lines, 0, of_lines), memset(pass.sums, 0, of_sums);
        EACH(f, job->features) {
            const Place place = place_of(&pass, f);
            if (job->d_y) set_line(job, f, pass.lines + place.row, place);
            else set(&pass.lines[place.row].centre, place, first_guess(job, f));
        }
        in_parallel(sum_share, &pass, job->threads);
        EACH(f, job->features) conclude(&pass, f);
        in_parallel(write_share, &pass, job->threads);
    }
    free(pass.lines), free(pass.sums);
    return failed;
}
