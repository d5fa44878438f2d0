/* A complete search: the loader's samples or else the built-in ones, and then the learned ones. */

static void nk_search_builtin_samples(nk_collector *collector)
{
#if NK_N_SAMPLES
    nk_scan scan;
    nk_init_scan(&scan, collector);
#ifdef NK_N_LEAVES
    nk_traverse_tree(&scan);
#else
    nk_scan_range(&scan, 0, NK_N_SAMPLES);
#endif
#else
    (void)collector;
#endif
}

static int nk_search_neighbors(nk_collector *collector, const float *row)
{
    int status = nk_init_collector(collector, row);
    if (status) return status;
#ifdef NK_SAMPLE_FLOATS
    if (nk_loader_hook)
        status = nk_loader_hook(collector);
    else
#endif
        nk_search_builtin_samples(collector);
#ifdef NK_LOG_SIGNATURE
    if (nk_ring_buffer_hook) nk_ring_buffer_hook(collector);
#endif
#ifdef NK_N_NEIGHBORS
    if (!status && !collector->neighbor_count) return NEARKIN_NO_NEIGHBORS;
#endif
    return status;
}
