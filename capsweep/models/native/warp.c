/* Bilinear samples of templates over a square window, and their gradients. Shapes: canvas.py. */
#include "vector.h"

/* warp.py lists the same fields. */
typedef struct {
    int64_t parts, channels, side, window, batch, threads;
    const REAL *templates; /* [M][C][side + 2][side + 2], with a border of zeros */
    const REAL *maps;      /* [M][B][2][3], from a window's column and row to the bordered template's */
    REAL *values;          /* [B][C][M][W], or their gradients */
    REAL *d_templates, *d_maps;
} Job;

INLINE void one_part(const Job job, long m, long b, const int backward) {
    const long stride = job.side + 2, area = stride * stride, W = job.window * job.window;
    const REAL *map = job.maps + (m * job.batch + b) * 6, end = job.side + 1;
    REAL d_map[6] = {0};
    EACH(c, job.channels) {
        const long plane = (m * job.channels + c) * area;
        REAL *values = job.values + ((b * job.channels + c) * job.parts + m) * W;
        EACH(row, job.window) EACH(column, job.window) {
            const REAL x = map[0] * column + map[1] * row + map[2], y = map[3] * column + map[4] * row + map[5];
            REAL *value = values + row * job.window + column;
            if (!(x >= 0 && x < end && y >= 0 && y < end)) {
                if (!backward) *value = 0 * (x + y); /* which keeps a NaN */
                continue;
            }
            const long corner = plane + (int)y * stride + (int)x;
            const REAL *t = job.templates + corner, right = x - (int)x, down = y - (int)y;
            const REAL top = t[0] + right * (t[1] - t[0]), bottom = t[stride] + right * (t[stride + 1] - t[stride]);
            if (!backward) {
                *value = top + down * (bottom - top);
                continue;
            }
            const REAL lower = *value * down, upper = *value - lower, d_y = *value * (bottom - top);
            const REAL d_x = upper * (t[1] - t[0]) + lower * (t[stride + 1] - t[stride]);
            REAL *d = job.d_templates + corner;
            d[0] += upper - upper * right, d[1] += upper * right;
            d[stride] += lower - lower * right, d[stride + 1] += lower * right;
            d_map[0] += d_x * column, d_map[1] += d_x * row, d_map[2] += d_x;
            d_map[3] += d_y * column, d_map[4] += d_y * row, d_map[5] += d_y;
        }
    }
    if (backward) memcpy(job.d_maps + (m * job.batch + b) * 6, d_map, sizeof d_map);
}

/* Threads share out the parts, so that none writes where another does. */
static int warp_share(const void *given, long share) {
    const Job job = *(const Job *)given;
    SHARE(m, job.parts, share, job.threads) EACH(b, job.batch)
        if (job.d_maps) one_part(job, m, b, 1);
        else one_part(job, m, b, 0);
    return 0;
}

/* The values or, if there is a d_maps, the gradients. d_templates must hold zeros. */
int warp_templates(const Job *job) { return in_parallel(warp_share, job, job->threads); }
