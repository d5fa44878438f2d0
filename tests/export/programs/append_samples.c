/* Replays the log at argv[1] and prints its sample count. Then appends the samples on standard
   input, each of which is the features and then the class index or the targets. */
#include <assert.h>

#include "model.h"
#include "nearkin_files.h"

#define CAPACITY 10

static float store[MODEL_STORE_FLOATS(CAPACITY)];

int main(int argc, char **argv)
{
    assert(argc == 2);
    const nearkin_log log = {nearkin_file_read, nearkin_file_write, fopen(argv[1], "a+b")};
    float sample[MODEL_SAMPLE_FLOATS];
    printf("%d\n", model_use_store(store, CAPACITY, &log));
    while (fread(sample, sizeof sample, 1, stdin) == 1) {
#ifdef MODEL_CLASSES
        assert(model_learn(sample, (int)sample[MODEL_FEATURES]) == 0);
#else
        assert(model_learn(sample, sample + MODEL_FEATURES) == 0);
#endif
    }
    return 0;
}
