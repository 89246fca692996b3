/* The gradients of votes.c, which make each vote again.
 *
 * One link's matrix has its gradient in registers while a whole tile passes, so memory sees it
 * once a tile. Compiled for one REAL and one POSE by compiler.py.
 */
#include "layer.h"

#ifndef CHUNK
#define CHUNK 2 /* parts that stay in the first-level cache, with their gradients and one parent's forms */
#endif
/* Of a matrix, as many at a time as fill half the registers. */
#ifndef COLUMNS
#define COLUMNS LESSER(POSE, REGISTERS / 2 / POSE)
#endif
#define PASSES ((POSE + COLUMNS - 1) / COLUMNS)
#define FOLDED ((POSE * COLUMNS + LANES - 1) / LANES) /* vectors that hold one pass's sums */
#define COLUMN(q) UNROLLED(q, COLUMNS) if (first + q < POSE)

/* What is differentiated. */
typedef enum { MEAN, MOMENTS, AGREEMENT, DISTANCE } Kind;

/* What one thread works in. Forms and sums are [parents][STRIP]; `seen` is [parts][STRIP]. */
typedef struct {
    Part parts[CHUNK][STRIP], d_parts[CHUNK][STRIP];
    Form *forms;
    Sums *sums;
    vec *d_weights;
    char *seen;
} Desk;

/* The gradient of the moments with respect to a vote's weight is a form in that vote.
 * Quadratic terms are doubled, as the slope needs them. Of moments, so are the offset and scores. */
INLINE void read_form(const Job *job, const Spot *spot, long parent, Form *form, const Kind kind) {
    const long batch = job->batch;
    const Tensors of = job->of, d = job->d;
    vec scale = 1 / at_least(LOAD(of.support, parent, parent), job->support_floor);
    vec of_log = LOAD(d.log_variance, parent, parent) / D, offset = LOAD(d.support, parent, parent) * (REAL)(kind == MOMENTS ? 2 : 1);
    ENTRIES(r, q) {
        const long row = ROW(parent, r, q);
        __auto_type at = &form->at[r][q];
        if (kind == AGREEMENT) at->linear = LOAD_ENTRY(of.linear, parent, row);
        else if (kind == DISTANCE) at->centre = LOAD_ENTRY(of.centre, parent, row), at->quadratic = 2 * LOAD_ENTRY(of.quadratic, parent, row);
        else at->linear = scale * LOAD_ENTRY(d.mean, parent, row);
        if (kind == MEAN) offset -= at->linear * LOAD_ENTRY(of.mean, parent, row);
        if (kind != MOMENTS) continue;
        vec variance = at_least(LOAD_ENTRY(of.variance, parent, row), job->variance_floor);
        at->centre = LOAD_ENTRY(of.mean, parent, row);
        at->quadratic = 2 * scale * (LOAD_ENTRY(d.variance, parent, row) + of_log / variance);
        offset -= at->quadratic * (variance - (REAL)job->variance_floor);
    }
    form->offset = offset;
}

/* One link's votes at every spot of a tile, in the columns from `first` on. Each vote's gradient
 * is its share times the slope of its form. Of moments, the forms' values are added to `scores`;
 * of scores, the weighted votes are added to `sums`. */
INLINE void back_columns(const Part *restrict part, Part *restrict d_part, const Form *restrict form,
                         Sums *restrict sums, const vec *restrict shares, vec *restrict scores, long count,
                         const REAL *w, vec *restrict d_weights, const long first, const Kind kind) {
    vec d_w[FOLDED * LANES];
    UNROLLED(i, FOLDED * LANES) d_w[i] = (vec){0};
    ROLLED(s, count) {
        vec share = shares[s], score = scores[s];
        ROLLED(r, POSE) {
            __asm__("" : "+r"(w)); /* or the matrix would be kept in registers that d_w needs */
            const __auto_type at = form[s].at[r] + first;
            vec m[POSE], d_m[POSE], v[COLUMNS], slope[COLUMNS];
            vec *firsts = sums[s].first[r] + first, *seconds = sums[s].second[r] + first;
            AXIS(c) m[c] = held(part[s].pose[r][c]);
            COLUMN(q) v[q] = kind == AGREEMENT ? filled(-0.0) : -at[q].centre;
            if (kind != MEAN) AXIS(c) COLUMN(q) v[q] += m[c] * w[c * POSE + first + q];
            __asm__("" : "+r"(w));
            if (kind == MOMENTS) COLUMN(q) {
                vec linear = held(at[q].linear), tangent = linear + at[q].quadratic * v[q];
                score += (linear + tangent) * v[q], slope[q] = share * tangent;
            }
            if (kind == DISTANCE) COLUMN(q) {
                vec weighted = share * v[q];
                firsts[q] += weighted, seconds[q] += weighted * v[q], slope[q] = at[q].quadratic * weighted;
            }
            if (kind == AGREEMENT) COLUMN(q) firsts[q] += share * v[q];
            if (kind == AGREEMENT || kind == MEAN) COLUMN(q) slope[q] = share * at[q].linear;
            if (kind == MEAN) { /* the score is as well the pose times the form taken back through W */
                AXIS(c) d_m[c] = filled(-0.0);
                COLUMN(q) AXIS(c) d_m[c] += at[q].linear * w[c * POSE + first + q];
                AXIS(c) score += m[c] * d_m[c], d_part[s].pose[r][c] += share * d_m[c];
                AXIS(c) COLUMN(q) d_w[q * POSE + c] += m[c] * slope[q];
                continue;
            }
            AXIS(c) {
                d_m[c] = d_part[s].pose[r][c];
                COLUMN(q) d_m[c] += slope[q] * w[c * POSE + first + q], d_w[q * POSE + c] += m[c] * slope[q];
                d_part[s].pose[r][c] = d_m[c];
            }
        }
        scores[s] = score;
    }
    UNROLLED(i, FOLDED) d_weights[i] += lane_sums(d_w + i * LANES);
}

/* The votes of the chunk's nth part for parent j. `ahead` is where the next chunk's nth lies. */
INLINE void back_link(const Job *job, const Tile *tile, Desk *desk, long n, long j, long link, long ahead,
                      REAL *d_z, const Kind kind) {
    const long batch = job->batch, count = tile->count, J = job->parents;
    const int of_scores = kind == AGREEMENT || kind == DISTANCE, per_image = of_scores || job->per_image;
    const REAL *given = of_scores ? job->d.z : job->of.z;
    Part *part = desk->parts[n], *d_part = desk->d_parts[n];
    Form *forms = desk->forms + j * STRIP;
    Sums *sums = desk->sums + j * STRIP;
    vec z[STRIP], shares[STRIP], scores[STRIP], total = {0};
    ROLLED(s, count) {
        const Spot *spot = tile->spots + s;
        z[s] = per_image ? LOAD(given, link, spot->link + link) : common_z(given, spot, spot->link + link);
        if (of_scores) sums[s].support += shares[s] = z[s];
        else shares[s] = z[s] * part[s].active, scores[s] = forms[s].offset;
        if (per_image) PREFETCH(given, spot->link + link + CHUNK * J);
        if (per_image && d_z) PREFETCH(d_z, spot->link + link + CHUNK * J);
        for (long d = j; d < D; d += J) {
            PREFETCH(job->of.poses, (spot->part + ahead) * D + d);
            PREFETCH(job->d.poses, (spot->part + ahead) * D + d);
        }
    }
    UNROLLED(pass, PASSES)
        back_columns(part, d_part, forms, sums, shares, scores, count, job->of.weights + link * D,
                     desk->d_weights + (link * PASSES + pass) * FOLDED, pass * COLUMNS, kind);
    if (!of_scores) ROLLED(s, count) {
        const Spot *spot = tile->spots + s;
        if (kind == MOMENTS) scores[s] *= (REAL)0.5;
        d_part[s].active += z[s] * scores[s];
        if (!d_z) continue;
        if (per_image) STORE(d_z, link, spot->link + link, part[s].active * scores[s]);
        else if (spot->twin.link) {
            const vec halves = half_sums(part[s].active * scores[s]);
            d_z[spot->link + link] += halves[0], d_z[spot->link + spot->twin.link + link] += halves[1];
        } else {
            total += part[s].active * scores[s];
            if (s + 1 == count || spot[1].link != spot->link)
                d_z[spot->link + link] += across(total), total = (vec){0};
        }
    }
}

/* Adds to a part's gradients, which hold nothing until they have been seen. */
static void unpack(const Job *job, const Spot *spot, long i, const Part *d_part, char *seen) {
    const long batch = job->batch;
    REAL *poses = job->d.poses, *active = job->d.active;
    const int first = !seen[i * STRIP + spot->place];
    seen[i * STRIP + spot->place] = 1;
    if (active) STORE(active, part, i, LOAD(first ? NULL : active, part, i) + d_part->active);
    if (first) ENTRIES(r, c) STORE_ENTRY(poses, part, ROW(i, r, c), d_part->pose[r][c]);
    else ENTRIES(r, c) STORE_ENTRY(poses, part, ROW(i, r, c), LOAD_ENTRY(poses, part, ROW(i, r, c)) + d_part->pose[r][c]);
}

static void write_form_gradients(const Job *job, const Spot *spot, long parent, const Form *form,
                                 const Sums *sums) {
    const long batch = job->batch;
    const Tensors d = job->d;
    if (d.offset) STORE(d.offset, parent, parent, sums->support);
    if (job->second) ENTRIES(r, q) {
        STORE_ENTRY(d.centre, parent, ROW(parent, r, q), -form->at[r][q].quadratic * sums->first[r][q]);
        STORE_ENTRY(d.quadratic, parent, ROW(parent, r, q), sums->second[r][q]);
    }
    else ENTRIES(r, q) STORE_ENTRY(d.linear, parent, ROW(parent, r, q), sums->first[r][q]);
}

INLINE void back_tile(const Job *job, const Tile *tile, Desk *desk, REAL *d_z, const Kind kind) {
    const long J = job->parents, voters = voters_of(job);
    const Spot *spots = tile->spots;
    EACH(j, J) EACH(s, tile->count)
        read_form(job, spots + s, spots[s].parent + j, desk->forms + j * STRIP + s, kind);
    if (kind >= AGREEMENT) memset(desk->sums, 0, J * STRIP * sizeof(Sums));
    for (long start = 0; start < voters; start += CHUNK) {
        long ahead[CHUNK], count = LESSER(CHUNK, voters - start);
        EACH(n, count) {
            ahead[n] = voter(job, LESSER(start + CHUNK + n, voters - 1));
            EACH(s, tile->count) pack(job, spots + s, start + n, &desk->parts[n][s]);
            memset(desk->d_parts[n], 0, tile->count * sizeof(Part));
        }
        ROLLED(j, J) ROLLED(n, count) back_link(job, tile, desk, n, j, (start + n) * J + j, ahead[n], d_z, kind);
        EACH(n, count) EACH(s, tile->count)
            unpack(job, spots + s, spots[s].part + voter(job, start + n), &desk->d_parts[n][s], desk->seen);
    }
    if (kind >= AGREEMENT) EACH(j, J) EACH(s, tile->count)
        write_form_gradients(job, spots + s, spots[s].parent + j, desk->forms + j * STRIP + s,
                             desk->sums + j * STRIP + s);
}

#define OF_KIND(name, kind)                                                                        \
    static __attribute__((noinline)) void name(const Job *job, const Tile *tile, Desk *desk, REAL *d_z) { \
        back_tile(job, tile, desk, d_z, kind);                                                     \
    }
OF_KIND(back_mean, MEAN)
OF_KIND(back_moments, MOMENTS)
OF_KIND(back_agreement, AGREEMENT)
OF_KIND(back_distance, DISTANCE)

/* Of twins, one may have seen a part and the other not, so their gradients start from zero. */
static void start_strip(const Job *job, Desk *desk, long parts) {
    const int has_twins = positions_in_a_vector(job->batch) == 2;
    memset(desk->seen, has_twins, parts * STRIP);
    if (!has_twins) return;
    memset(job->d.poses, 0, parts * D * job->batch * sizeof(REAL));
    if (job->d.active) memset(job->d.active, 0, parts * job->batch * sizeof(REAL));
}

static void back_walk(const Job *job, long share, Desk *desk) {
    static const Part nothing;
    const long links = voters_of(job) * job->parents, parts = job->height * job->width * job->parts;
    const int of_scores = !job->of.support;
    REAL *d_z = of_scores ? NULL : job->d.z, *d_weights = job->d.weights + share * links * D;
    if (d_z && !job->per_image) d_z += share * links * (job->per_position ? job->rows * job->columns : 1);
    memset(desk->d_weights, 0, links * PASSES * FOLDED * sizeof(vec));
    Walk walk = walk_of(job, share), before = walk;
    for (Tile tile; next_tile(job, &walk, STRIP, &tile); before = walk) {
        if (!before.done) start_strip(job, desk, parts);
        if (of_scores) (job->second ? back_distance : back_agreement)(job, &tile, desk, d_z);
        else (job->second ? back_moments : back_mean)(job, &tile, desk, d_z);
        EACH(place, walk.vector - before.vector) { /* at a strip's end: the parts that no window holds */
            Spot spot = {(before.vector + place) * LANES, place};
            EACH(i, parts) if (!desk->seen[i * STRIP + place]) unpack(job, &spot, i, &nothing, desk->seen);
        }
    }
    EACH(link, links) ENTRIES(c, q) {
        const long i = q % COLUMNS * POSE + c;
        const vec *sums = desk->d_weights + (link * PASSES + q / COLUMNS) * FOLDED;
        d_weights[link * D + c * POSE + q] = sums[i / LANES][i % LANES];
    }
}

static int back_share(const void *given, long share) {
    const Job *job = given;
    Desk *desk = room(sizeof(Desk));
    if (!desk) return 1;
    desk->forms = room(job->parents * STRIP * sizeof(Form));
    desk->sums = room(job->parents * STRIP * sizeof(Sums));
    desk->d_weights = room(voters_of(job) * job->parents * PASSES * FOLDED * sizeof(vec));
    desk->seen = room(job->height * job->width * job->parts * STRIP);
    const int failed = !desk->forms || !desk->sums || !desk->d_weights || !desk->seen;
    if (!failed) back_walk(job, share, desk);
    free(desk->forms), free(desk->sums), free(desk->d_weights), free(desk->seen), free(desk);
    return failed;
}

/* Of sum_votes if there is a support, else of score_votes. Each thread has its own d.weights, and
 * its own d.z, which must hold zeros, unless that is per image. */
int vote_gradients(const Job *job) { return in_parallel(back_share, job, job->threads); }
