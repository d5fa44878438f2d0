/* Search of the samples that the caller's read_samples supplies, instead of the built-in ones. */

#define NK_SAMPLE_FLOATS (NK_N_FEATURES + NK_N_TARGETS)

/* The number of samples to request per call. The batch is on the stack during a search. */
#ifndef NEARKIN_BATCH
#define NEARKIN_BATCH (NK_SAMPLE_FLOATS < 64 ? 64 / NK_SAMPLE_FLOATS : 1)
#endif

static struct {
    nearkin_read_samples read;
    nearkin_rewind rewind;
} nk_loader;

/* A function pointer, so that a program with no loader needs neither its code nor its stack. */
static int (*nk_loader_hook)(nk_collector *collector);

/* Validates a raw sample and converts it to an entry: the transformed point, then the targets. */
static int nk_make_entry(const float *sample, float *entry)
{
    const float *const targets = sample + NK_N_FEATURES;
    if (!nk_is_all_finite(targets, NK_N_TARGETS)) return NEARKIN_BAD_TARGET;
#ifdef NK_N_CLASSES
    if (*targets < 0 || *targets >= NK_N_CLASSES || *targets != (float)(int)*targets)
        return NEARKIN_BAD_TARGET;
#endif
    memcpy(entry + NK_N_COMPONENTS, targets, NK_N_TARGETS * sizeof(float));
    return nk_transform_row(sample, entry);
}

static void nk_push_entry(nk_collector *collector, const float *entry)
{
    nk_neighbor candidate;
    candidate.reduced_distance = nk_compute_reduced_distance(collector->query, entry);
    candidate.sample_id = collector->next_sample_id++;
    memcpy(candidate.targets, entry + NK_N_COMPONENTS, sizeof candidate.targets);
    nk_push_candidate(collector, &candidate);
}

static int nk_search_loader(nk_collector *collector)
{
    float batch[NEARKIN_BATCH * NK_SAMPLE_FLOATS];
    float entry[NK_N_COMPONENTS + NK_N_TARGETS];
    int sample_count;
    int status = nk_loader.rewind ? nk_loader.rewind() : 0;
    if (status < 0) return status;
    status = 0;
    /* Read on past an invalid sample: a loader without a rewind callback resets only at its end. */
    while ((sample_count = nk_loader.read(batch, NK_SAMPLE_FLOATS, NEARKIN_BATCH)) > 0) {
        if (sample_count > NEARKIN_BATCH) return NEARKIN_BAD_CALLBACK;
        for (int i = 0; i < sample_count && !status; i++) {
            status = nk_make_entry(batch + i * NK_SAMPLE_FLOATS, entry);
            if (!status) nk_push_entry(collector, entry);
        }
    }
    return sample_count < 0 ? sample_count : status;
}

static void nk_set_loader(nearkin_read_samples read, nearkin_rewind rewind)
{
    nk_loader.read = read;
    nk_loader.rewind = rewind;
    nk_loader_hook = read ? nk_search_loader : NULL;
}
