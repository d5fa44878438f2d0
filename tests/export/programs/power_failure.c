/* Tests learning, with a power failure at every byte of the log. The model is 1-NN, with class 0 at
   (0, 0) and class 1 far away. Sample i is (i + 1, 0), of class 1. After each failure, writes the
   storage to standard output for Python to parse. */
#include <assert.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "model.h"

#define N_SAMPLES 4
#define CAPACITY (N_SAMPLES + 1)
#define STORAGE_BYTES (10 * MODEL_RECORD_BYTES + 5)
#define MAX_TRANSFER_BYTES 5
#define UNLIMITED -1

enum { ERASED_FLASH, ZEROED_FLASH, APPEND_ONLY_FILE, N_STORAGE_TYPES };

static uint8_t storage[STORAGE_BYTES];
static uint8_t is_written[STORAGE_BYTES];
static int storage_type;
static int storage_length;
static int bytes_until_failure;
static int read_error;
static float store[MODEL_STORE_FLOATS(CAPACITY)];

static int read_log(void *context, uint32_t offset, uint8_t *out, int size)
{
    int bytes_read = 0;
    assert(context == storage);
    while (bytes_read < size && bytes_read < MAX_TRANSFER_BYTES && (int)offset < storage_length)
        out[bytes_read++] = storage[offset++];
    return read_error ? read_error : bytes_read;
}

static int write_log(void *context, uint32_t offset, const uint8_t *data, int size)
{
    int bytes_written = 0;
    assert(context == storage);
    while (bytes_written < size && bytes_written < MAX_TRANSFER_BYTES && offset < STORAGE_BYTES) {
        if (bytes_until_failure == 0) return -5;
        bytes_until_failure--;
        assert(!is_written[offset]);
        if (storage_type == APPEND_ONLY_FILE) assert((int)offset == storage_length++);
        is_written[offset] = 1;
        storage[offset++] = data[bytes_written++];
    }
    return bytes_written;
}

static const nearkin_log sample_log = {read_log, write_log, storage};

static void erase_storage(void)
{
    memset(storage, storage_type == ERASED_FLASH ? 0xFF : 0, STORAGE_BYTES);
    memset(is_written, 0, STORAGE_BYTES);
    storage_length = storage_type == APPEND_ONLY_FILE ? 0 : STORAGE_BYTES;
    bytes_until_failure = UNLIMITED;
}

static int restart_device(void) { return model_use_store(store, CAPACITY, &sample_log); }

static int add_sample(float x, int class_index)
{
    const float row[] = {x, 0};
    return model_learn(row, class_index);
}

static int classify_point(float x)
{
    const float row[] = {x, 0};
    return model_classify(row);
}

static void test_power_failure(int failure_offset, int should_restart)
{
    int added_count = 0;
    erase_storage();
    assert(restart_device() == 0);
    bytes_until_failure = failure_offset;
    while (added_count < N_SAMPLES && add_sample((float)added_count + 1, 1) == 0) added_count++;
    assert(added_count == failure_offset / MODEL_RECORD_BYTES);
    assert(classify_point(0.75f) == (added_count > 0));

    bytes_until_failure = UNLIMITED;
    if (should_restart)
        assert(restart_device() >= added_count && restart_device() <= added_count + 1);
    assert(add_sample(-100, 1) == 0);
    const int restored_count = restart_device();
    /* The unwritten bytes of a torn checksum may equal the intended ones by chance. */
    assert(restored_count == added_count + 1 ||
           (restored_count == added_count + 2 && failure_offset % MODEL_RECORD_BYTES > 20));
    assert(classify_point(-100) == 1);
    assert(classify_point(0.75f) == (restored_count > 1));

    const int32_t header[] = {added_count, restored_count, storage_length};
    fwrite(header, sizeof header, 1, stdout);
    fwrite(storage, STORAGE_BYTES, 1, stdout);
}

static void test_full_store_evicts_oldest_sample(void)
{
    assert(model_use_store(store, 2, NULL) == 0);
    for (int i = 1; i <= 7; i++) {
        assert(add_sample(-10.0f * (float)i, i % 2) == 0);
        assert(classify_point(-10.0f * (float)i) == i % 2);
        assert(classify_point(-10.0f * (float)(i - 1)) == (i - 1) % 2);
    }
    assert(classify_point(-50) == 0);
    assert(classify_point(-10) == 0);
}

static void test_errors_leave_state_unchanged(void)
{
    assert(model_use_store(store, 0, NULL) == NEARKIN_NO_STORE);
    assert(add_sample(1, 1) == NEARKIN_NO_STORE);

    erase_storage();
    assert(restart_device() == 0);
    assert(add_sample(NAN, 1) == NEARKIN_BAD_ROW);
    assert(add_sample(1, 2) == NEARKIN_BAD_TARGET);
    assert(add_sample(1, -1) == NEARKIN_BAD_TARGET);
    assert(!is_written[0]);
    assert(classify_point(1) == 0);

    for (int i = 0; i < 10; i++) assert(add_sample(-10.0f * (float)(i + 1), i > 4) == 0);
    assert(add_sample(1, 1) == NEARKIN_LOG_FULL);
    assert(add_sample(1, 1) == NEARKIN_LOG_FULL);
    assert(classify_point(1) == 0);
    assert(restart_device() == CAPACITY);
    assert(classify_point(-45) == 1); /* Only the newest five samples are restored. */

    read_error = -9;
    assert(restart_device() == -9);
    assert(add_sample(1, 1) == NEARKIN_NO_STORE);
    read_error = 0;

    /* Another model's signature, and its complement. */
    storage[1] ^= 1;
    storage[5] ^= 1;
    assert(restart_device() == NEARKIN_FOREIGN_LOG);
    assert(add_sample(1, 1) == NEARKIN_NO_STORE);
}

int main(void)
{
    assert(add_sample(1, 1) == NEARKIN_NO_STORE);
    test_full_store_evicts_oldest_sample();
    for (storage_type = 0; storage_type < N_STORAGE_TYPES; storage_type++) {
        test_errors_leave_state_unchanged();
        for (int offset = 0; offset <= N_SAMPLES * MODEL_RECORD_BYTES; offset++) {
            test_power_failure(offset, 1);
            test_power_failure(offset, 0);
        }
    }
    return 0;
}
