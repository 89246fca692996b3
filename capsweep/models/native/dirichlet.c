/* The KL of Dirichlet posteriors from their prior, with its gradient. REAL is double.
 *
 * Concentrations are [links, parts, parents]. One distribution has the parents of one part, over
 * a group of links.
 */
#include "vector.h"

/* dirichlet.py lists the same fields. */
typedef struct {
    int64_t groups, parts, parents, threads;
    const int64_t *starts, *members; /* as in connectivity.py */
    const REAL *alpha, *prior;
    REAL *kl;    /* [groups][parts] */
    REAL *slope; /* with respect to log α */
} Job;

typedef struct { vec log, di, tri; } Gammas; /* the logarithm of Γ, and its two derivatives */

#define STEPS 10

/* By the asymptotic series, ten steps further up. */
INLINE Gammas gammas(vec x) {
    static const double bernoulli[] = {1. / 6, -1. / 30, 1. / 42, -1. / 30, 5. / 66, -691. / 2730, 7. / 6};
    vec product = x, first = filled(1), second = {0}; /* of x (x + 1) …, and its derivatives */
    for (long n = 1; n < STEPS; n++)
        second = second * (x + (REAL)n) + 2 * first, first = first * (x + (REAL)n) + product, product *= x + (REAL)n;
    const vec y = x + STEPS, inverse = 1 / y, log_y = logarithm(y, (bits){0}), steps = first / product;
    Gammas tails = {0};
    UNROLLED(i, 7) {
        const long k = 7 - i;
        tails.log = tails.log * inverse * inverse + bernoulli[k - 1] / (2 * k * (2 * k - 1));
        tails.di = tails.di * inverse * inverse + bernoulli[k - 1] / (2 * k);
        tails.tri = tails.tri * inverse * inverse + bernoulli[k - 1];
    }
    return (Gammas){
        (y - 0.5) * log_y - y + 0.9189385332046727 + tails.log * inverse - logarithm(product, (bits){0}),
        log_y - inverse * (0.5 + tails.di * inverse) - steps,
        inverse * (1 + inverse * (0.5 + tails.tri * inverse)) + (steps * steps - second / product),
    };
}

#define PARENTS(j) for (long j = 0; j < job.parents; j += LANES)

static int kl_share(const void *given, long share) {
    const Job job = *(const Job *)given;
    const REAL prior = *job.prior, log_gamma_prior = gammas(filled(prior)).log[0];
    vec lane;
    EACH(l, LANES) lane[l] = l;
    SHARE(one, job.groups * job.parts, share, job.threads) {
        const int64_t *links = job.members + job.starts[one / job.parts];
        const long count = job.members + job.starts[one / job.parts + 1] - links, part = one % job.parts;
        vec sum = {0}, kl = {0}, totals = filled(prior * count * job.parents);
        EACH(n, count) PARENTS(j) sum += load(job.alpha, links[n] * job.parts + part, j, job.parents);
        totals[0] = across(sum); /* the posterior's, beside the prior's */
        const Gammas whole = gammas(totals);
        const REAL whole_excess = totals[0] - totals[1];
        EACH(n, count) PARENTS(j) {
            const long row = links[n] * job.parts + part;
            const vec alpha = where((bits)(lane < (REAL)(job.parents - j)), load(job.alpha, row, j, job.parents), filled(prior));
            const Gammas own = gammas(alpha);
            kl += log_gamma_prior - own.log + (alpha - prior) * own.di;
            store(job.slope, row, j, job.parents, alpha * ((alpha - prior) * own.tri - whole_excess * whole.tri[0]));
        }
        job.kl[one] = across(kl) + whole.log[0] - whole.log[1] - whole_excess * whole.di[0];
    }
    return 0;
}

int dirichlet_kl(const Job *job) { return in_parallel(kl_share, job, job->threads); }
