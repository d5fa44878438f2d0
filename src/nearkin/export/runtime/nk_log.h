/* An append-only log of samples, in fixed-size records. No byte is written twice: a record that a
   power failure tore still occupies its slot, fails its checksum, and is skipped. */

typedef struct {
    uint32_t signature;  /* Of the features and classes. Its first byte is never 0x00 or 0xFF. */
    uint32_t complement; /* Distinguishes another model's signature from a torn one. */
    float sample[NK_SAMPLE_FLOATS];
    uint32_t checksum; /* CRC-32 of the preceding fields. */
} nk_record;

#define NK_RECORD_BYTES ((int)sizeof(nk_record))

static uint32_t nk_compute_checksum(const nk_record *record)
{
    const uint8_t *const bytes = (const uint8_t *)record;
    uint32_t crc = 0xFFFFFFFF;
    for (size_t i = 0; i < offsetof(nk_record, checksum); i++) {
        crc ^= bytes[i];
        for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0xEDB88320 : 0);
    }
    return ~crc;
}

/* Returns the number of the record's bytes that exist, 0 if they are erased, or an error code. */
static int nk_read_record(const nearkin_log *log, uint32_t offset, nk_record *record)
{
    uint8_t *const bytes = (uint8_t *)record;
    int size = 0;
    while (size < NK_RECORD_BYTES) {
        const int bytes_requested = NK_RECORD_BYTES - size;
        const int bytes_read =
            log->read(log->context, offset + (uint32_t)size, bytes + size, bytes_requested);
        if (bytes_read < 0) return bytes_read;
        if (bytes_read > bytes_requested) return NEARKIN_BAD_CALLBACK;
        if (bytes_read == 0) break;
        size += bytes_read;
    }
    for (int i = 0; i < size; i++)
        if (bytes[i] != bytes[0] || (bytes[0] != 0x00 && bytes[0] != 0xFF)) return size;
    return 0;
}

/* Reads the first valid record at or after *offset, and advances *offset past it.
   Returns 1, 0 at the end of the log, or an error code. */
static int nk_read_next_record(const nearkin_log *log, uint32_t *offset, nk_record *record)
{
    for (;;) {
        const int size = nk_read_record(log, *offset, record);
        if (size <= 0) return size;
        if (size >= 8 && (uint8_t)record->signature == (uint8_t)NK_LOG_SIGNATURE &&
            record->signature == (uint32_t)~record->complement &&
            record->signature != NK_LOG_SIGNATURE)
            return NEARKIN_FOREIGN_LOG;
        if (size < NK_RECORD_BYTES) return 0;
        if (*offset > 0xFFFFFFFF - 2 * sizeof *record) return NEARKIN_LOG_FULL;
        *offset += (uint32_t)sizeof *record;
        if (record->signature == NK_LOG_SIGNATURE &&
            record->checksum == nk_compute_checksum(record))
            return 1;
    }
}

/* Writes the first `size` bytes of `record`, and retries after a short write. */
static int nk_write_record(const nearkin_log *log, uint32_t offset, const nk_record *record,
                           int size)
{
    for (int total_written = 0, bytes_written; total_written < size;
         total_written += bytes_written) {
        bytes_written = log->write(log->context, offset + (uint32_t)total_written,
                                   (const uint8_t *)record + total_written, size - total_written);
        if (bytes_written < 0) return bytes_written;
        if (bytes_written == 0) return NEARKIN_LOG_FULL;
        if (bytes_written > size - total_written) return NEARKIN_BAD_CALLBACK;
    }
    return 0;
}

static int nk_append_record(const nearkin_log *log, uint32_t *offset, const float *sample)
{
    nk_record record;
    int status;
    int size;
    /* A failed write may have left data here. Pad a truncated record, so the log has no hole. */
    while ((size = nk_read_record(log, *offset, &record)) > 0) {
        if (*offset > 0xFFFFFFFF - 2 * sizeof record) return NEARKIN_LOG_FULL;
        memset(&record, 0, sizeof record);
        status = nk_write_record(log, *offset + (uint32_t)size, &record, NK_RECORD_BYTES - size);
        if (status) return status;
        *offset += (uint32_t)sizeof record;
    }
    if (size < 0) return size;
    record.signature = NK_LOG_SIGNATURE;
    record.complement = (uint32_t)~record.signature;
    memcpy(record.sample, sample, sizeof record.sample);
    record.checksum = nk_compute_checksum(&record);
    status = nk_write_record(log, *offset, &record, NK_RECORD_BYTES);
    if (!status) *offset += (uint32_t)sizeof record;
    return status;
}
