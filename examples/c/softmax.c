/* Answers `dlverify export softmax --dtype float32` in plain C99, on a little-endian machine.
 *
 *     cc -std=c99 -O2 softmax.c -o softmax -lm
 *     dlverify export softmax --dtype float32 -o inputs.safetensors
 *     ./softmax stable inputs.safetensors outputs.safetensors      (or: naive)
 *     dlverify check inputs.safetensors outputs.safetensors
 */
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Put your own kernel here. It gets one row. */
static void stable(const float *x, float *y, size_t n) {
    float largest = -INFINITY, sum = 0;
    for (size_t i = 0; i < n; i++) largest = fmaxf(largest, x[i]);
    for (size_t i = 0; i < n; i++) sum += y[i] = expf(x[i] - largest);
    for (size_t i = 0; i < n; i++) y[i] /= sum;
}

/* Faulty: expf overflows from 89. */
static void naive(const float *x, float *y, size_t n) {
    float sum = 0;
    for (size_t i = 0; i < n; i++) sum += y[i] = expf(x[i]);
    for (size_t i = 0; i < n; i++) y[i] /= sum;
}

static void require(int holds, const char *message) {
    if (!holds) {
        fprintf(stderr, "%s\n", message);
        exit(2);
    }
}

/* The next `size` bytes, followed by a zero. */
static void *take(FILE *in, size_t size) {
    char *bytes = size < SIZE_MAX ? calloc(size + 1, 1) : NULL;
    require(bytes && fread(bytes, 1, size, in) == size, "the inputs are truncated");
    return bytes;
}

int main(int argc, char **argv) {
    require(argc == 4 && (!strcmp(argv[1], "stable") || !strcmp(argv[1], "naive")),
            "usage: softmax stable|naive INPUTS OUTPUTS");
    void (*kernel)(const float *, float *, size_t) = strcmp(argv[1], "naive") ? stable : naive;

    /* A file is 8 bytes that give the header's length, the header in JSON, and the data. */
    FILE *in = fopen(argv[2], "rb");
    uint64_t length = 0;
    require(in && fread(&length, 8, 1, in) == 1, "cannot read the inputs");
    char *header = take(in, length);
    require(strstr(header, "\"operation\":\"softmax\"") != NULL, "these are not softmax inputs");

    /* Each answer has its input's shape, so the same header serves once "CASE.x" is "CASE". */
    FILE *out = fopen(argv[3], "wb");
    require(out && !fseek(out, 8 + length, SEEK_SET), "cannot write the outputs");
    for (char *entry = header; (entry = strstr(entry, ".x\":"));) {
        size_t rows, n;
        require(sscanf(entry, ".x\":{\"dtype\":\"F32\",\"shape\":[%zu,%zu]", &rows, &n) == 2,
                "expected float32 rows");
        memcpy(entry, "\"  ", 3);
        for (size_t row = 0; row < rows; row++) { /* tensors of one dtype are stored in order */
            float *x = take(in, n * sizeof *x), *y = malloc(n * sizeof *y);
            require(y != NULL, "out of memory");
            kernel(x, y, n);
            require(fwrite(y, sizeof *y, n, out) == n, "cannot write the outputs");
            free(x);
            free(y);
        }
    }
    rewind(out);
    require(fwrite(&length, 8, 1, out) && fwrite(header, length, 1, out) && !fclose(out),
            "cannot write the outputs");
    free(header);
    return fclose(in) != 0;
}
