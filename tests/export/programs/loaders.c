/* Tests the loader contract. The model is 1-NN, with class 0 at (0, 0) and class 1 at (9, 9). */
#include <assert.h>
#include <math.h>

#include "model.h"
#include "nearkin_files.h"
#include "nearkin_loaders.h"

#define N_SAMPLES 50

/* Sample i is at (i, 0), of class (i + 1) % 2. */
static float samples[N_SAMPLES][MODEL_SAMPLE_FLOATS];
static const float flash_samples[] NEARKIN_FLASH = {0, 0, 1, 9, 9, 0};
static FILE *sample_file;
static int cursor;
static int max_batch_size = N_SAMPLES;
static int failure_index = -1;
static int should_overreport;

NEARKIN_RAM_LOADER(ram, samples, N_SAMPLES)
NEARKIN_RAM_LOADER(empty, samples, 0)
NEARKIN_FLASH_LOADER(flash, flash_samples, 2)
NEARKIN_FILE_LOADER(disk, sample_file)

/* Resets its cursor at the end and after an error, so it needs no rewind callback. */
int read_samples(float *out, int n_features, int n_samples)
{
    int batch_size = 0;
    assert(n_features == 3 && n_samples > 0);
    while (batch_size < n_samples && batch_size < max_batch_size && cursor < N_SAMPLES) {
        if (cursor == failure_index) {
            cursor = 0;
            return -5;
        }
        memcpy(out + batch_size * n_features, samples[cursor], sizeof samples[0]);
        batch_size++;
        cursor++;
    }
    if (!batch_size) cursor = 0;
    return should_overreport ? n_samples + 1 : batch_size;
}

static int rewind_with_error(void) { return -7; }

static int classify_point(float x)
{
    const float row[] = {x, 0};
    return model_classify(row);
}

static void assert_all_samples_are_searched(void)
{
    for (int i = 0; i < N_SAMPLES; i++) assert(classify_point((float)i + 0.25f) == (i + 1) % 2);
    assert(classify_point(0.5f) == 1); /* A tie goes to the earlier sample. */
}

static void test_callback_loader(void)
{
    model_use_loader(read_samples, NULL);
    for (max_batch_size = 1; max_batch_size <= N_SAMPLES; max_batch_size += 7)
        assert_all_samples_are_searched();
    for (failure_index = 0; failure_index < N_SAMPLES; failure_index++)
        assert(classify_point(0) == -5);
    assert_all_samples_are_searched();

    const float invalid_targets[] = {-1, 2, 0.5f, 1e30f, NAN};
    for (int i = 0; i < 5; i++) {
        samples[3][2] = invalid_targets[i];
        assert(classify_point(0) == NEARKIN_BAD_TARGET);
    }
    samples[3][2] = 0;
    samples[3][1] = INFINITY;
    assert(classify_point(0) == NEARKIN_BAD_ROW);
    samples[3][1] = 0;
    assert_all_samples_are_searched();

    should_overreport = 1;
    assert(classify_point(0) == NEARKIN_BAD_CALLBACK);
}

static void test_array_loaders(void)
{
    model_use_loader(ram_read, rewind_with_error);
    assert(classify_point(0) == -7);
    model_use_loader(ram_read, ram_rewind);
    assert_all_samples_are_searched();
    model_use_loader(empty_read, empty_rewind);
    assert(classify_point(0) == NEARKIN_NO_NEIGHBORS);
    model_use_loader(flash_read, flash_rewind);
    assert(classify_point(0) == 1);
    assert(classify_point(20) == 0);
}

static void test_file_loader(void)
{
    model_use_loader(disk_read, disk_rewind);
    assert(classify_point(0) == NEARKIN_FILE_ERROR);
    sample_file = fopen("samples", "w+b");
    fwrite(samples, sizeof samples, 1, sample_file);
    assert_all_samples_are_searched();
    fputc(0, sample_file); /* A truncated sample. */
    assert(classify_point(0) == NEARKIN_FILE_ERROR);
}

static void test_null_loader_restores_builtin_samples(void)
{
    model_use_loader(NULL, NULL);
    assert(classify_point(0) == 0);
    assert(classify_point(20) == 1);
}

int main(void)
{
    for (int i = 0; i < N_SAMPLES; i++) {
        samples[i][0] = (float)i;
        samples[i][2] = (float)((i + 1) % 2);
    }
    test_callback_loader();
    test_array_loaders();
    test_file_loader();
    test_null_loader_restores_builtin_samples();
    return 0;
}
