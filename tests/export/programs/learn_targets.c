/* Learns the first rows, with their leading features as targets. Then replays the log, as after a
   restart, and predicts the remaining rows. */
#include <assert.h>

#include "model.h"
#include "nearkin_files.h"

#define N_SAMPLES 30

static float store[MODEL_STORE_FLOATS(N_SAMPLES)];

int main(void)
{
    const nearkin_log log = {nearkin_file_read, nearkin_file_write, fopen("log", "a+b")};
    float row[MODEL_FEATURES];
    float out[MODEL_OUTPUTS];
    assert(model_use_store(store, N_SAMPLES, &log) == 0);
    for (int i = 0; i < N_SAMPLES; i++) {
        assert(fread(row, sizeof row, 1, stdin) == 1);
        assert(model_learn(row, row) == 0);
    }
    assert(model_use_store(store, N_SAMPLES, &log) == N_SAMPLES);
    while (fread(row, sizeof row, 1, stdin)) {
        assert(model_score(row, out) == 0);
        fwrite(out, sizeof out, 1, stdout);
    }
    return 0;
}
