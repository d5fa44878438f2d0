/* The local outlier factor: the neighbors' mean local reachability density, divided by the row's.
   A sample's two targets are its k-distance and its density. */

static int nk_predict_row(const float *row, float *out)
{
    nk_collector collector;
    float reachability_sum = 0;
    float density_sum = 0;
    const int status = nk_search_neighbors(&collector, row);
    if (status) return status;
    for (size_t i = 0; i < collector.neighbor_count; i++) {
        const nk_neighbor *const neighbor = &collector.neighbors[i];
        reachability_sum +=
            nk_clamp(nk_to_distance(neighbor->reduced_distance), neighbor->targets[0], FLT_MAX);
        density_sum += neighbor->targets[1];
    }
    const float k = (float)collector.neighbor_count;
    *out = reachability_sum > 0 ? nk_clamp(reachability_sum / k * (density_sum / k), 0, FLT_MAX)
                                : 1;
    return 0;
}
