/* The store of samples learned on the device: a ring buffer in the caller's memory, which evicts
   its oldest entry when it is full. The log, if there is one, retains every sample. */

#define NK_ENTRY_FLOATS (NK_N_COMPONENTS + NK_N_TARGETS)

static struct {
    float *entries;
    size_t capacity;
    size_t length;
    size_t head; /* The index of the oldest entry. */
} nk_ring_buffer;

/* A function pointer, so that a program with no store does not link this code. */
static void (*nk_ring_buffer_hook)(nk_collector *collector);

static nearkin_log nk_log;
static uint32_t nk_log_end_offset;

/* `index` counts from the oldest entry. */
static float *nk_get_entry(size_t index)
{
    return nk_ring_buffer.entries +
           (nk_ring_buffer.head + index) % nk_ring_buffer.capacity * NK_ENTRY_FLOATS;
}

static void nk_append_entry(const float *entry)
{
    memcpy(nk_get_entry(nk_ring_buffer.length), entry, NK_ENTRY_FLOATS * sizeof(float));
    if (nk_ring_buffer.length < nk_ring_buffer.capacity)
        nk_ring_buffer.length++;
    else
        nk_ring_buffer.head = (nk_ring_buffer.head + 1) % nk_ring_buffer.capacity;
}

static void nk_search_ring_buffer(nk_collector *collector)
{
    for (size_t i = 0; i < nk_ring_buffer.length; i++) nk_push_entry(collector, nk_get_entry(i));
}

/* Resets the ring buffer and replays `log` into it. Returns its length, or an error code. */
static int nk_init_ring_buffer(float *entries, int capacity, const nearkin_log *log)
{
    nk_record record;
    float entry[NK_ENTRY_FLOATS];
    int status;

    memset(&nk_ring_buffer, 0, sizeof nk_ring_buffer);
    if (!entries || capacity < 1) return NEARKIN_NO_STORE;
    nk_ring_buffer.entries = entries;
    nk_ring_buffer.capacity = (size_t)capacity;
    nk_ring_buffer_hook = nk_search_ring_buffer;
    nk_log.write = NULL;
    if (!log) return 0;
    nk_log = *log;
    nk_log_end_offset = 0;
    while ((status = nk_read_next_record(log, &nk_log_end_offset, &record)) > 0)
        if (nk_make_entry(record.sample, entry) == 0) nk_append_entry(entry);
    if (status == 0) return (int)nk_ring_buffer.length;
    /* Disable learning, so that nothing is appended to a log that could not be read. */
    memset(&nk_ring_buffer, 0, sizeof nk_ring_buffer);
    return status;
}

static int nk_add_sample(const float *row, const float *targets)
{
    float sample[NK_SAMPLE_FLOATS];
    float entry[NK_ENTRY_FLOATS];
    if (!nk_ring_buffer.capacity) return NEARKIN_NO_STORE;
    memcpy(sample, row, NK_N_FEATURES * sizeof(float));
    memcpy(sample + NK_N_FEATURES, targets, NK_N_TARGETS * sizeof(float));
    int status = nk_make_entry(sample, entry);
    if (!status && nk_log.write) status = nk_append_record(&nk_log, &nk_log_end_offset, sample);
    if (!status) nk_append_entry(entry);
    return status;
}
