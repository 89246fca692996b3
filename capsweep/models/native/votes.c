/* Sums over capsule votes, with each vote made in registers and never stored.
 *
 * Compiled for one REAL and one POSE by compiler.py.
 */
#include "layer.h"

/* The chunk's poses stay in the first-level cache while every parent visits them. */
#ifndef TILE
#define TILE (64 / BYTES)
#endif
#ifndef CHUNK
#define CHUNK 16
#endif

/* The votes of one row of a pose, added to v. */
INLINE void vote(const vec *m, const REAL *w, vec *v) {
    AXIS(c) AXIS(q) v[q] += m[c] * w[c * POSE + q];
}

#define NOTHING filled(-0.0) /* which, unlike +0, a compiler need not add */

/* A chunk's votes for one parent, whose matrices lie `step` apart. */
INLINE void add_votes(const Part *parts, const vec *shares, const REAL *weights, long count, long step,
                      Sums *restrict sums, const int second) {
    ROLLED(r, POSE) {
        vec s1[POSE], s2[POSE];
        AXIS(q) s1[q] = sums->first[r][q], s2[q] = second ? sums->second[r][q] : NOTHING;
        const REAL *w = weights;
        ROLLED(n, count) {
            vec v[POSE], m[POSE], share = held(shares[n]);
            AXIS(c) m[c] = second ? held(parts[n].pose[r][c]) : parts[n].pose[r][c] * share, v[c] = NOTHING;
            vote(m, w, second ? v : s1);
            if (second) AXIS(q) {
                vec weighted = v[q] * share;
                s1[q] += weighted, s2[q] += weighted * v[q];
            }
            w += step;
        }
        AXIS(q) sums->first[r][q] = s1[q];
        if (second) AXIS(q) sums->second[r][q] = s2[q];
    }
}

static void write_moments(const Job *job, const Spot *spot, long parent, const Sums *sums) {
    const long batch = job->batch;
    const Tensors of = job->of;
    vec scale = 1 / at_least(sums->support, job->support_floor), product = filled(1);
    bits exponent = {0};
    STORE(of.support, parent, parent, sums->support);
    ENTRIES(r, q) {
        vec mean = sums->first[r][q] * scale;
        STORE_ENTRY(of.mean, parent, ROW(parent, r, q), mean);
        if (!job->second) continue;
        vec variance = at_least(sums->second[r][q] * scale - mean * mean, 0) + (REAL)job->variance_floor;
        STORE_ENTRY(of.variance, parent, ROW(parent, r, q), variance);
        product *= mantissa(variance, &exponent);
    }
    if (job->second) STORE(of.log_variance, parent, parent, logarithm(product, exponent) / D);
}

/* While parent j visits a chunk, its turn of the next chunk's rows is fetched. */
INLINE void fetch_ahead(const Job *job, const Spot *spot, const long *ahead, long count, long j) {
    const long batch = job->batch;
    for (long n = j; n < count; n += job->parents) {
        UNROLLED(d, D) PREFETCH(job->of.poses, (spot->part + ahead[n]) * D + d);
        if (job->of.active) PREFETCH(job->of.active, spot->part + ahead[n]);
    }
}

/* Packs the chunk from `start` on, and says where the parts of the one after it lie. */
static long next_chunk(const Job *job, const Tile *tile, long start, Part (*parts)[CHUNK], long *ahead) {
    long left = voters_of(job) - start;
    EACH(n, LESSER(CHUNK, left)) EACH(s, tile->count) pack(job, tile->spots + s, start + n, &parts[s][n]);
    EACH(n, LESSER(CHUNK, left - CHUNK)) ahead[n] = voter(job, start + CHUNK + n);
    return LESSER(CHUNK, left - CHUNK);
}

static int sum_share(const void *given, long share) {
    const Job *job = given;
    const long J = job->parents, voters = voters_of(job), batch = job->batch;
    Part(*parts)[CHUNK] = room(TILE * sizeof *parts);
    Sums *sums = room(J * TILE * sizeof(Sums));
    Walk walk = walk_of(job, share);
    for (Tile tile; parts && sums && next_tile(job, &walk, TILE, &tile);) {
        memset(sums, 0, J * TILE * sizeof(Sums));
        for (long start = 0; start < voters; start += CHUNK) {
            long ahead[CHUNK], count = LESSER(CHUNK, voters - start);
            long coming = next_chunk(job, &tile, start, parts, ahead);
            EACH(j, J) EACH(s, tile.count) {
                const Spot *spot = tile.spots + s;
                const long link = spot->link + start * J + j;
                const REAL *weights = job->of.weights + (start * J + j) * D, *z = job->of.z;
                Sums *own = sums + j * TILE + s;
                vec shares[CHUNK], support = own->support;
                if (job->per_image) EACH(n, count) {
                    support += shares[n] = parts[s][n].active * LOAD(z, link, link + n * J);
                    PREFETCH(z, link + n * J + (j + 1 < J ? 1 : (CHUNK - 1) * J + 1));
                }
                else EACH(n, count) support += shares[n] = parts[s][n].active * common_z(z, spot, link + n * J);
                own->support = support;
                fetch_ahead(job, spot, ahead, coming, j);
                if (job->second) add_votes(parts[s], shares, weights, count, J * D, own, 1);
                else add_votes(parts[s], shares, weights, count, J * D, own, 0);
            }
        }
        EACH(j, J) EACH(s, tile.count)
            write_moments(job, tile.spots + s, tile.spots[s].parent + j, sums + j * TILE + s);
    }
    const int failed = !parts || !sums;
    free(parts), free(sums);
    return failed;
}

/* Each parent's support, and the mean and variance of its weighted votes. */
int sum_votes(const Job *job) { return in_parallel(sum_share, job, job->threads); }

/* A form that scores is either quadratic about its centre or linear. */
static void read_form(const Job *job, const Spot *spot, long parent, Form *form) {
    const long batch = job->batch;
    const Tensors of = job->of;
    form->offset = LOAD(of.offset, parent, parent);
    if (job->second) ENTRIES(r, q) {
        form->at[r][q].centre = LOAD_ENTRY(of.centre, parent, ROW(parent, r, q));
        form->at[r][q].quadratic = LOAD_ENTRY(of.quadratic, parent, ROW(parent, r, q));
    }
    else ENTRIES(r, q) form->at[r][q].linear = LOAD_ENTRY(of.linear, parent, ROW(parent, r, q));
}

/* Adds a chunk's scores under one parent's form. */
INLINE void add_scores(const Part *parts, const Form *form, const REAL *weights, long count, long step,
                       vec *restrict scores, const int second) {
    ROLLED(r, POSE) {
        vec from[POSE], factor[POSE];
        AXIS(q) from[q] = second ? -form->at[r][q].centre : NOTHING;
        AXIS(q) factor[q] = second ? form->at[r][q].quadratic : form->at[r][q].linear;
        const REAL *w = weights;
        ROLLED(n, count) {
            vec v[POSE], m[POSE], score = scores[n];
            AXIS(q) v[q] = from[q], m[q] = held(parts[n].pose[r][q]);
            vote(m, w, v);
            AXIS(q) score += factor[q] * (second ? v[q] * v[q] : v[q]);
            scores[n] = score, w += step;
        }
    }
}

static int score_share(const void *given, long share) {
    const Job *job = given;
    const long J = job->parents, voters = voters_of(job), batch = job->batch;
    Part(*parts)[CHUNK] = room(TILE * sizeof *parts);
    Form *forms = room(J * TILE * sizeof(Form));
    Walk walk = walk_of(job, share);
    for (Tile tile; parts && forms && next_tile(job, &walk, TILE, &tile);) {
        EACH(j, J) EACH(s, tile.count)
            read_form(job, tile.spots + s, tile.spots[s].parent + j, forms + j * TILE + s);
        for (long start = 0; start < voters; start += CHUNK) {
            long ahead[CHUNK], count = LESSER(CHUNK, voters - start);
            long coming = next_chunk(job, &tile, start, parts, ahead);
            EACH(j, J) EACH(s, tile.count) {
                const Spot *spot = tile.spots + s;
                const long link = spot->link + start * J + j;
                const REAL *weights = job->of.weights + (start * J + j) * D;
                const Form *form = forms + j * TILE + s;
                REAL *z = job->of.z;
                vec scores[CHUNK];
                EACH(n, count) scores[n] = form->offset, PREFETCH(z, link + n * J);
                fetch_ahead(job, spot, ahead, coming, j);
                if (job->second) add_scores(parts[s], form, weights, count, J * D, scores, 1);
                else add_scores(parts[s], form, weights, count, J * D, scores, 0);
                EACH(n, count) STORE(z, link, link + n * J, scores[n]);
            }
        }
    }
    const int failed = !parts || !forms;
    free(parts), free(forms);
    return failed;
}

/* Every vote's score under its parent's form, into z. */
int score_votes(const Job *job) { return in_parallel(score_share, job, job->threads); }
