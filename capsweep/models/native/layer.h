/* One capsule layer's tensors, and the walk over them in tiles that fit the caches.
 *
 * A spot is one parent position for one vector of images, or two positions for a small batch, and
 * a tile is a few spots. A tile's windows are copied a chunk of parts at a time, and every parent
 * visits the chunk. Threads share out the images, so that none writes where another does.
 * Shapes: votes/base.py.
 */
#include "vector.h"

#define D (POSE * POSE)
#define AXIS(i) UNROLLED(i, POSE)
#ifndef STRIP
#define STRIP (256 / BYTES) /* vectors of images that go through all positions together */
#endif

/* votes/kernel.py lists the same fields in the same order. An absent tensor is NULL. */
typedef struct {
    REAL *active, *poses, *z, *weights;
    REAL *support, *mean, *variance, *log_variance;
    REAL *centre, *linear, *quadratic, *offset; /* a form, whose scores are in z */
} Tensors;

typedef struct {
    int64_t height, width;                       /* of the parts' grid */
    int64_t kernel_height, kernel_width, stride; /* of a window */
    int64_t rows, columns;                       /* of the parents' grid */
    int64_t parts, parents, batch, threads;
    int64_t per_image;    /* z has a batch dimension */
    int64_t per_position; /* z has more than one position */
    int64_t second;       /* squared votes count too */
    double support_floor, variance_floor;
    Tensors of, d; /* values, and gradients */
} Job;

typedef struct { long parent, part, link; } Rows;

typedef struct {
    long image, place; /* the first image, and the vector's place in its strip */
    long parent, part, link; /* the position's first row among the parents, the parts and z */
    Rows twin;               /* how much further those of its twin lie; 0 without one */
} Spot;

typedef struct { long count; Spot spots[STRIP]; } Tile;

/* The packed tensors go row by row, since a pose's rows vote independently. */
typedef struct { vec pose[POSE][POSE], active; } Part;
typedef struct { vec first[POSE][POSE], second[POSE][POSE], support; } Sums;

/* A parent's score for a vote v is offset + sum of (v - centre)(linear + quadratic (v - centre)). */
typedef struct { struct { vec centre, linear, quadratic; } at[POSE][POSE]; vec offset; } Form;

#define ENTRIES(r, c) EACH(c, POSE) AXIS(r)
#define ROW(capsule, r, c) (((capsule) * POSE + (c)) * POSE + (r))
/* A spot's number for one `kind` of row, which is parent, part or link; or an entry of its pose. */
#define LOAD(rows, kind, row) load_twins(rows, row, spot->twin.kind, spot->image, batch)
#define STORE(rows, kind, row, value) store_twins(rows, row, spot->twin.kind, spot->image, batch, value)
#define LOAD_ENTRY(rows, kind, row) load_twins(rows, row, spot->twin.kind * D, spot->image, batch)
#define STORE_ENTRY(rows, kind, row, value) store_twins(rows, row, spot->twin.kind * D, spot->image, batch, value)
#define PREFETCH(rows, row) prefetch(rows, row, spot->image, batch)

INLINE long voters_of(const Job *job) { return job->kernel_height * job->kernel_width * job->parts; }

/* A thread's way through its images: strip by strip, and within one, position by position. */
typedef struct { long vector, end, done; } Walk;

INLINE Walk walk_of(const Job *job, long share) {
    long vectors = (job->batch + LANES - 1) / LANES;
    return (Walk){vectors * share / job->threads, vectors * (share + 1) / job->threads, 0};
}

INLINE Rows rows_at(const Job *job, long position) {
    long corner = (position / job->columns * job->width + position % job->columns) * job->stride;
    long link = job->per_position ? position * voters_of(job) * job->parents : 0;
    return (Rows){position * job->parents, corner * job->parts, link};
}

/* Fills the next tile with up to `most` spots, if any are left. `done` is 0 after a strip's last. */
static int next_tile(const Job *job, Walk *walk, long most, Tile *tile) {
    const long positions = job->rows * job->columns, together = positions_in_a_vector(job->batch);
    long vectors = LESSER(STRIP, walk->end - walk->vector), spots = vectors * ((positions + together - 1) / together);
    if (!vectors) return 0;
    tile->count = LESSER(most, spots - walk->done);
    EACH(s, tile->count) {
        long p = (walk->done + s) / vectors * together, place = (walk->done + s) % vectors;
        Rows own = rows_at(job, p), twin = {0};
        if (together == 2 && p + 1 < positions) {
            Rows next = rows_at(job, p + 1);
            twin = (Rows){next.parent - own.parent, next.part - own.part, next.link - own.link};
        }
        tile->spots[s] = (Spot){(walk->vector + place) * LANES, place, own.parent, own.part, own.link, twin};
    }
    walk->done += tile->count;
    if (walk->done == spots) walk->vector += vectors, walk->done = 0;
    return 1;
}

/* How far the nth part of a window lies from its first. */
INLINE long voter(const Job *job, long n) {
    long row = job->kernel_width * job->parts;
    return n + (long)((uint32_t)n / (uint32_t)row) * (job->width * job->parts - row);
}

/* A link's z where all images share it. */
INLINE vec common_z(const REAL *z, const Spot *spot, long link) {
    if (!spot->twin.link) return filled(z[link]);
    return where(first_lanes(HALF), filled(z[link]), filled(z[link + spot->twin.link]));
}

static void pack(const Job *job, const Spot *spot, long n, Part *restrict part) {
    const long i = spot->part + voter(job, n), batch = job->batch;
    const REAL *poses = job->of.poses;
    part->active = job->of.active ? LOAD(job->of.active, part, i) : filled(1);
    ENTRIES(r, c) part->pose[r][c] = LOAD_ENTRY(poses, part, ROW(i, r, c));
}
