/* Replays length-prefixed logs from standard input, and prints the status of each. */
#include <stdio.h>
#include <string.h>

#include "model.h"

#define CAPACITY 200

static uint8_t storage[4096];
static uint32_t storage_length;
static float store[MODEL_STORE_FLOATS(CAPACITY)];

static int read_log(void *context, uint32_t offset, uint8_t *out, int size)
{
    (void)context;
    if (offset >= storage_length) return 0;
    if ((uint32_t)size > storage_length - offset) size = (int)(storage_length - offset);
    memcpy(out, storage + offset, (size_t)size);
    return size;
}

int main(void)
{
    const nearkin_log log = {read_log, NULL, NULL};
    const float row[MODEL_FEATURES] = {0};
    while (fread(&storage_length, sizeof storage_length, 1, stdin) == 1 &&
           fread(storage, 1, storage_length, stdin) == storage_length) {
        printf("%d\n", model_use_store(store, CAPACITY, &log));
        if (model_classify(row) < 0) return 1;
    }
    return 0;
}
