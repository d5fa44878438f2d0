/* k-NNN: the difference between the row and each neighbor, whitened by that neighbor's local
   covariance. Features form blocks, and each sample has a whitening matrix for each block. */

/* Returns the score of one block, times its size. Advances *offset, an index into NK_WHITENING. */
static float nk_score_block(const float *differences, size_t block_size, size_t *offset)
{
    float sum = 0;
    for (size_t r = 0; r < block_size; r++) {
        /* For p = 2 the matrices are lower triangular. */
        const size_t column_count = NK_SCORE_P == 2 ? r + 1 : block_size;
        float whitened = 0;
        for (size_t c = 0; c < column_count; c++, ++*offset)
            whitened += NK_WHITENING(*offset) * differences[c];
        whitened = nk_clamp(whitened, -NK_MAX_MAGNITUDE, NK_MAX_MAGNITUDE);
        sum += NK_SCORE_P == 2 ? whitened * whitened : nk_abs(whitened);
    }
    return NK_SCORE_P == 2 ? nk_sqrt(sum * (float)block_size) : sum;
}

static int nk_predict_row(const float *row, float *out)
{
    nk_collector collector;
    float differences[NK_BLOCK_SIZE];
    float score_sum = 0;
    const int status = nk_search_neighbors(&collector, row);
    if (status) return status;
    /* The search is complete, so its query buffer is reused for the row in block order. */
    float *const features = collector.query;
    for (size_t j = 0; j < NK_N_BLOCK_FEATURES; j++)
        features[j] = nk_transform_component(row, NK_BLOCK_COMPONENTS(j));
    for (size_t i = 0; i < collector.neighbor_count; i++) {
        const size_t sample_id = (size_t)collector.neighbors[i].sample_id;
        size_t offset = sample_id * NK_WHITENING_STRIDE;
        for (size_t start = 0; start < NK_N_BLOCK_FEATURES; start += NK_BLOCK_SIZE) {
            const size_t block_size = NK_N_BLOCK_FEATURES - start < NK_BLOCK_SIZE
                                          ? NK_N_BLOCK_FEATURES - start
                                          : NK_BLOCK_SIZE;
            for (size_t c = 0; c < block_size; c++) {
                const size_t j = start + c;
                differences[c] = features[j] - NK_ORIGINS(sample_id * NK_N_BLOCK_FEATURES + j);
                /* Only a feature that was constant in training has a tolerance. */
                if (NK_TOLERANCES(j) < 0) continue;
                if (nk_abs(differences[c]) > NK_TOLERANCES(j)) {
                    *out = FLT_MAX;
                    return 0;
                }
                differences[c] = 0;
            }
            score_sum += nk_score_block(differences, block_size, &offset);
        }
    }
    *out = score_sum / ((float)collector.neighbor_count * NK_N_BLOCK_FEATURES);
    return 0;
}
