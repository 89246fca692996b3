/* A softmax over each part's parents, for connections [links, parts, parents, batch]. */
#include "vector.h"

#define WIDTH 4 /* vectors of images at a time */

/* softmax.py lists the same fields. Group g has the links from members[starts[g]] on. */
typedef struct {
    int64_t groups, parts, parents, batch, threads;
    const int64_t *starts, *members;
    const REAL *given, *z; /* the logits and no z; or the gradient of z, and z */
    REAL *out;
} Job;

#define CONNECTIONS                                                                                  \
    for (const int64_t *link = job->members + job->starts[group]; link < end; link++)                \
        for (long row = (*link * job->parts + part) * J, last = row + J; row < last; row++)           \
            UNROLLED(w, WIDTH) if (w * LANES < left)
#define LOAD(rows) load(rows, row, image + w * LANES, batch)
#define STORE(value) store(out, row, image + w * LANES, batch, value)
#define PREFETCH(rows, ahead) prefetch(rows, row + (ahead), image + w * LANES, batch)

static int softmax_share(const void *given_job, long share) {
    const Job *job = given_job;
    const long J = job->parents, batch = job->batch;
    const REAL *given = job->given, *z = job->z;
    REAL *out = job->out;
    SHARE(item, job->groups * job->parts, share, job->threads) {
        const long group = item / job->parts, part = item % job->parts;
        const int64_t *end = job->members + job->starts[group + 1];
        for (long image = 0; image < batch; image += WIDTH * LANES) {
            const long left = batch - image;
            vec largest[WIDTH], total[WIDTH];
            UNROLLED(w, WIDTH) largest[w] = filled(-__builtin_inf()), total[w] = (vec){0};
            if (z) {
                CONNECTIONS total[w] += LOAD(z) * LOAD(given), PREFETCH(out, 0);
                CONNECTIONS STORE(LOAD(z) * (LOAD(given) - total[w]));
                continue;
            }
            CONNECTIONS {
                vec logit = LOAD(given);
                largest[w] = where((bits)(logit > largest[w]), logit, largest[w]);
                PREFETCH(out, 0);
            }
            CONNECTIONS {
                vec power = exponential(LOAD(given) - largest[w]);
                total[w] += power, STORE(power), PREFETCH(given, J);
            }
            UNROLLED(w, WIDTH) total[w] = 1 / total[w];
            CONNECTIONS STORE(LOAD(out) * total[w]);
        }
    }
    return 0;
}

int softmax(const Job *job) { return in_parallel(softmax_share, job, job->threads); }
