/* The two streaming passes that batch normalisation needs, forwards and backwards.
 * Tensors are [rows, width], and row i belongs to feature i % features. */
#include <stdint.h>

/* Each row's sums of (a - a0) and of (a - a0)(b - b0), into sums[rows][2]. */
void row_sums(int64_t rows, int64_t features, int64_t width, int64_t threads, const REAL *a,
              const REAL *a0, const REAL *b, const REAL *b0, REAL *sums) {
#pragma omp parallel for num_threads(threads)
    for (int64_t i = 0; i < rows; i++) {
        REAL first = 0, second = 0, from_a = a0[i % features], from_b = b0[i % features];
#pragma omp simd reduction(+ : first, second)
        for (int64_t k = i * width; k < (i + 1) * width; k++) {
            first += a[k] - from_a;
            second += (a[k] - from_a) * (b[k] - from_b);
        }
        sums[2 * i] = first, sums[2 * i + 1] = second;
    }
}

/* out = ka a + kb (b - b0) + c, from terms[4][features] in that order. */
void row_lines(int64_t rows, int64_t features, int64_t width, int64_t threads, const REAL *a,
               const REAL *b, const REAL *terms, REAL *restrict out) {
#pragma omp parallel for num_threads(threads)
    for (int64_t i = 0; i < rows; i++) {
        const REAL *own = terms + i % features;
        REAL ka = own[0], kb = own[features], b0 = own[2 * features], c = own[3 * features];
        for (int64_t k = i * width; k < (i + 1) * width; k++)
            out[k] = ka * a[k] + kb * (b[k] - b0) + c;
    }
}
