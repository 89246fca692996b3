/* Makes calls of a kernel that was built for another processor: replay LIBRARY FUNCTION.
 *
 * For each call, standard input has the number of fields, then for each its value and a length.
 * Where that is not zero, the field is a tensor and its bytes follow. Standard output gets the
 * tensors afterwards.
 */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

static void take(void *to, size_t bytes) {
    if (fread(to, 1, bytes, stdin) != bytes) exit(2);
}

int main(int count, char **arguments) {
    int (*function)(void *) = dlsym(dlopen(arguments[1], RTLD_NOW), arguments[2]);
    int64_t fields, job[64], lengths[64];
    while (fread(&fields, 8, 1, stdin)) {
        for (int i = 0; i < fields; i++) {
            take(job + i, 8), take(lengths + i, 8);
            if (lengths[i]) take((void *)(job[i] = (int64_t)malloc(lengths[i])), lengths[i]);
        }
        if (function(job)) return 1;
        for (int i = 0; i < fields; i++)
            if (lengths[i]) fwrite((void *)job[i], 1, lengths[i], stdout), free((void *)job[i]);
        fflush(stdout);
    }
    return 0;
}
