/* A linear scan of the built-in samples. NK_SAMPLES holds their first NK_N_STORED_COMPONENTS
   components, by decreasing variance, so that a distant sample is abandoned early. The other
   components are zero in every sample. */

typedef struct {
    nk_collector *collector;
    float base_distance; /* The reduced distance over the components that are not stored. */
#ifdef NK_PREFILTER
    /* The query, quantized and negated. An integer distance rejects most samples. Clamping to the
       samples' range only shortens distances, and rounding adds at most quantization_error. */
    int16_t negated_codes[NK_N_STORED_COMPONENTS];
    float quantization_error;
    uint32_t threshold;
#endif
} nk_scan;

static void nk_update_prefilter_threshold(nk_scan *scan)
{
#ifdef NK_PREFILTER
    const float radius = nk_sqrt(scan->collector->threshold) + scan->quantization_error;
    /* The margin covers the rounding error of float sums. */
    scan->threshold = radius < 60000 ? (uint32_t)(radius * radius * 1.001f) + 1 : 0xFFFFFFFF;
#else
    (void)scan;
#endif
}

static void nk_init_scan(nk_scan *scan, nk_collector *collector)
{
    scan->collector = collector;
    scan->base_distance = 0;
    for (size_t j = NK_N_STORED_COMPONENTS; j < NK_N_COMPONENTS; j++)
        scan->base_distance = nk_accumulate_distance(scan->base_distance, collector->query[j]);
#ifdef NK_PREFILTER
    float squared_error = 0;
    for (size_t j = 0; j < NK_N_STORED_COMPONENTS; j++) {
        const float clamped = nk_clamp(collector->query[j], 0, 255);
        const int16_t code = (int16_t)(clamped + 0.5f);
        scan->negated_codes[nk_interleave_index(j, NK_N_STORED_COMPONENTS)] = (int16_t)-code;
        squared_error = nk_accumulate_distance(squared_error, clamped - (float)code);
    }
    scan->quantization_error = nk_sqrt(squared_error);
#endif
    nk_update_prefilter_threshold(scan);
}

/* Computes the distance to one sample in floating point, and pushes the sample as a candidate. */
static void nk_evaluate_sample(nk_scan *scan, size_t sample_id)
{
    nk_collector *const collector = scan->collector;
    nk_neighbor candidate;
    float reduced_distance = scan->base_distance;
    for (size_t j = 0; j < NK_N_STORED_COMPONENTS; j++) {
        reduced_distance = nk_accumulate_distance(
            reduced_distance,
            collector->query[j] - (float)NK_SAMPLES(sample_id * NK_N_STORED_COMPONENTS + j));
#ifndef NK_PREFILTER
        if (reduced_distance > collector->threshold) return;
#endif
    }
    candidate.reduced_distance = reduced_distance;
    candidate.sample_id = (uint32_t)sample_id;
    for (size_t t = 0; t < NK_N_TARGETS; t++)
        candidate.targets[t] = (float)NK_TARGETS(sample_id * NK_N_TARGETS + t);
    nk_push_candidate(collector, &candidate);
    nk_update_prefilter_threshold(scan);
}

/* NK_SAMPLE_IDS lists the samples in leaf order. Without a tree it is the identity. */
static void nk_scan_range(nk_scan *scan, size_t index, size_t end)
{
    for (; index < end; index++) {
        const size_t sample_id = NK_SAMPLE_IDS(index);
#ifdef NK_PREFILTER
        const nk_uint8_address bytes = NK_ADDRESS(nk_samples, sample_id * NK_N_STORED_COMPONENTS);
        if (nk_compute_int8_distance(scan->negated_codes, bytes, NK_N_STORED_COMPONENTS,
                                     scan->threshold) > scan->threshold)
            continue;
#endif
        nk_evaluate_sample(scan, sample_id);
    }
}
