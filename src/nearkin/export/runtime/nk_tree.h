/* A balanced k-d or ball tree over the built-in samples. The root is node 1, the children of node
   i are 2i and 2i + 1, and the leaves start at NK_N_LEAVES. So traversal needs no stack. */

/* Returns a lower bound on the reduced distance to any sample in `node`. The margins of 0.999
   cover the rounding error of float sums. */
static float nk_compute_lower_bound(const nk_scan *scan, size_t node)
{
    const float *const query = scan->collector->query;
    const size_t offset = (node - 2) * NK_N_STORED_COMPONENTS;
    float distance = scan->base_distance;
#ifdef NK_BALL_RADII
    for (size_t j = 0; j < NK_N_STORED_COMPONENTS; j++)
        distance = nk_accumulate_distance(distance, query[j] - (float)NK_BALL_CENTERS(offset + j));
#ifdef NK_EUCLIDEAN
    distance = nk_sqrt(distance);
#endif
    const float surface_distance = 0.999f * distance - NK_BALL_RADII(node - 2);
    return surface_distance > 0 ? nk_accumulate_distance(0, surface_distance) : 0;
#else
    for (size_t j = 0; j < NK_N_STORED_COMPONENTS; j++) {
        const float clamped = nk_clamp(query[j], (float)NK_BOX_MINIMA(offset + j),
                                       (float)NK_BOX_MAXIMA(offset + j));
        distance = nk_accumulate_distance(distance, query[j] - clamped);
    }
    return 0.999f * distance;
#endif
}

static void nk_traverse_tree(nk_scan *scan)
{
    size_t node = 1;
    uint32_t pending_mask = 0; /* Bit i: the sibling of the ancestor i levels up is unvisited. */
    float lower_bound = 0;
    for (;;) {
        if (lower_bound * NK_REDUCED_ALPHA <= scan->collector->threshold) {
            if (node < NK_N_LEAVES) {
                const float left_bound = nk_compute_lower_bound(scan, 2 * node);
                const float right_bound = nk_compute_lower_bound(scan, 2 * node + 1);
                node = 2 * node + (right_bound < left_bound);
                lower_bound = right_bound < left_bound ? right_bound : left_bound;
                pending_mask = pending_mask << 1 | 1;
                continue;
            }
            nk_scan_range(scan, NK_LEAF_OFFSETS(node - NK_N_LEAVES),
                          NK_LEAF_OFFSETS(node - NK_N_LEAVES + 1));
        }
        if (!pending_mask) return;
        for (; !(pending_mask & 1); pending_mask >>= 1) node >>= 1;
        pending_mask ^= 1;
        node ^= 1;
        lower_bound = nk_compute_lower_bound(scan, node);
    }
}
