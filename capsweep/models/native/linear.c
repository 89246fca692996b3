/* One matrix applied at every position of [positions, features, batch], and its gradient.
 *
 * torch makes a small product at each position, and for the gradient stores them all.
 */
#include "vector.h"

/* linear.py lists the same fields. */
typedef struct {
    int64_t positions, inputs, outputs, batch, threads;
    int64_t adds; /* to what y holds */
    REAL *x, *y, *matrix;
} Job;

/* Vectors of images are numbered position by position. Beyond the last, the first comes again. */
typedef struct { long position, image, has_twin; } Column;

INLINE long groups(long count, long size) { return (count + size - 1) / size; }

INLINE long columns_of(const Job *job) {
    return groups(job->positions, positions_in_a_vector(job->batch)) * groups(job->batch, LANES);
}

INLINE Column column_at(const Job *job, long index) {
    const long vectors = groups(job->batch, LANES), together = positions_in_a_vector(job->batch);
    const long position = index % columns_of(job) / vectors * together;
    return (Column){position, index % vectors * LANES, together == 2 && position + 1 < job->positions};
}

/* Of a tensor that has `rows` at a position. */
INLINE vec load_at(const REAL *from, long rows, long row, Column at, long batch) {
    return load_twins(from, at.position * rows + row, at.has_twin * rows, at.image, batch);
}

INLINE void store_at(REAL *to, long rows, long row, Column at, long batch, vec value) {
    store_twins(to, at.position * rows + row, at.has_twin * rows, at.image, batch, value);
}

#define TALL (REGISTERS == 32 ? 8 : 4) /* outputs by columns, whose sums stay in registers */
#define WIDE (REGISTERS == 32 ? 2 : 3)

static int map_share(const void *given, long share) {
    const Job job = *(const Job *)given;
    const long F = job.inputs, O = job.outputs, batch = job.batch, tiles = groups(O, TALL);
    const long count = columns_of(&job);
    vec(*x)[WIDE] = room(F * sizeof *x);
    REAL(*matrix)[TALL] = room(tiles * F * sizeof *matrix);
    const int failed = !x || !matrix;
    if (!failed) EACH(o, tiles * TALL) EACH(f, F)
        matrix[o / TALL * F + f][o % TALL] = o < O ? job.matrix[o * F + f] : 0;
    if (!failed) SHARE(item, groups(count, WIDE), share, job.threads) {
        Column at[2 * WIDE];
        EACH(w, 2 * WIDE) at[w] = column_at(&job, item * WIDE + w);
        EACH(f, F) UNROLLED(w, WIDE) x[f][w] = load_at(job.x, F, f, at[w], batch);
        EACH(tile, tiles) {
            const long first = tile * TALL, rows = LESSER(TALL, O - first);
            for (long f = tile; f < F; f += tiles) UNROLLED(w, WIDE)
                prefetch(job.x, at[WIDE + w].position * F + f, at[WIDE + w].image, batch);
            EACH(t, rows) UNROLLED(w, WIDE) prefetch(job.y, at[w].position * O + first + t, at[w].image, batch);
            vec y[TALL][WIDE];
            UNROLLED(t, TALL) UNROLLED(w, WIDE)
                y[t][w] = load_at(job.adds && t < rows ? job.y : NULL, O, first + t, at[w], batch);
            ROLLED(f, F) {
                vec own[WIDE];
                UNROLLED(w, WIDE) own[w] = held(x[f][w]);
                UNROLLED(t, TALL) UNROLLED(w, WIDE) y[t][w] += own[w] * matrix[tile * F + f][t];
            }
            UNROLLED(t, TALL) UNROLLED(w, WIDE) if (t < rows && item * WIDE + w < count)
                store_at(job.y, O, first + t, at[w], batch, y[t][w]);
        }
    }
    free(x), free(matrix);
    return failed;
}

/* y = matrix x. */
int map_rows(const Job *job) { return in_parallel(map_share, job, job->threads); }

#define DEEP (1024 / BYTES) /* columns that are summed before the lanes are */
#define OF_Y 4
#define OF_X (REGISTERS / 8)

/* `count` rows from `first` on, of a tensor that has `rows` at a position. The rest is zero. */
INLINE void pack(const REAL *from, long rows, long first, const long count, const Column *at, long deep,
                 long batch, vec *to) {
    EACH(k, deep) {
        const Column own = at[k];
        UNROLLED(i, count) to[k * count + i] = load_at(first + i < rows ? from : NULL, rows, first + i, own, batch);
    }
}

/* Out of line, so that it has all the registers. */
static __attribute__((noinline)) void add_products(const vec *x, const vec *y, long deep, vec *sums) {
    vec products[OF_Y * OF_X];
    UNROLLED(i, OF_Y * OF_X) products[i] = (vec){0};
    ROLLED(k, deep) {
        vec of_x[OF_X];
        UNROLLED(j, OF_X) of_x[j] = held(x[k * OF_X + j]);
        UNROLLED(i, OF_Y) {
            vec of_y = held(y[k * OF_Y + i]);
            UNROLLED(j, OF_X) products[i * OF_X + j] += of_y * of_x[j];
        }
    }
    UNROLLED(i, OF_Y * OF_X / LANES) sums[i] += lane_sums(products + i * LANES);
}

static int gradient_share(const void *given, long share) {
    const Job job = *(const Job *)given;
    const long F = job.inputs, O = job.outputs, batch = job.batch, count = columns_of(&job);
    const long across = groups(F, OF_X), down = groups(O, OF_Y), bytes = down * across * OF_Y * OF_X * sizeof(REAL);
    vec *x = room(across * DEEP * OF_X * sizeof(vec)), *sums = room(bytes), y[DEEP * OF_Y];
    const int failed = !x || !sums;
    if (!failed) memset(sums, 0, bytes);
    if (!failed) SHARE(item, groups(count, DEEP), share, job.threads) {
        const long deep = LESSER(DEEP, count - item * DEEP);
        Column at[2 * DEEP];
        EACH(k, 2 * DEEP) at[k] = column_at(&job, item * DEEP + k);
        EACH(a, across) pack(job.x, F, a * OF_X, OF_X, at, deep, batch, x + a * DEEP * OF_X);
        vec *sum = sums;
        EACH(d, down) {
            pack(job.y, O, d * OF_Y, OF_Y, at, deep, batch, y);
            const Column *next = d + 1 < down ? at : at + DEEP;
            const long next_row = d + 1 < down ? (d + 1) * OF_Y : 0;
            EACH(a, across) {
                for (long k = a; k < DEEP; k += across) UNROLLED(i, OF_Y)
                    prefetch(job.y, next[k].position * O + next_row + i, next[k].image, batch);
                for (long k = d; k < DEEP; k += down) UNROLLED(i, OF_X)
                    prefetch(job.x, at[DEEP + k].position * F + a * OF_X + i, at[DEEP + k].image, batch);
                add_products(x + a * DEEP * OF_X, y, deep, sum);
                sum += OF_Y * OF_X / LANES;
            }
        }
    }
    if (!failed) EACH(o, O) EACH(f, F) {
        const long i = (o / OF_Y * across + f / OF_X) * OF_Y * OF_X + o % OF_Y * OF_X + f % OF_X;
        job.matrix[(share * O + o) * F + f] = sums[i / LANES][i % LANES];
    }
    free(x), free(sums);
    return failed;
}

/* The sum of y xᵀ over positions and images. Each thread has its own matrix. */
int matrix_gradient(const Job *job) { return in_parallel(gradient_share, job, job->threads); }
