/* Classifiers output each class's fraction of the neighbors' weight; regressors a weighted mean. */

static int nk_finalize_votes(const nk_votes *votes, float *out)
{
    if (votes->total_weight == 0) return NEARKIN_NO_NEIGHBORS;
#ifdef NK_N_CLASSES
    return nk_select_class(votes->values, votes->total_weight, out, NK_N_CLASSES);
#else
    memcpy(out, votes->values, sizeof votes->values);
    return 0;
#endif
}

static int nk_predict_row(const float *row, float *out)
{
    nk_collector collector;
    const int status = nk_search_neighbors(&collector, row);
    if (status) return status;
#ifdef NK_N_NEIGHBORS
    nk_votes votes = {{0}, 0, 0};
    for (size_t i = 0; i < collector.neighbor_count; i++)
        nk_add_vote(&votes, &collector.neighbors[i]);
    return nk_finalize_votes(&votes, out);
#else
    return nk_finalize_votes(&collector.votes, out);
#endif
}
