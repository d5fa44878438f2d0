/* The scalers and projections of a pipeline, folded into one affine transform. */

/* Returns component j of the transformed row. */
static float nk_transform_component(const float *row, size_t j)
{
#ifdef NK_MATRIX
    float sum = 0;
    for (size_t i = 0; i < NK_N_FEATURES; i++)
        sum += (row[i] - NK_CENTERS(i)) * NK_MATRIX(j * NK_N_FEATURES + i);
    return sum + NK_OFFSETS(j);
#else
    return (row[NK_FEATURE_INDICES(j)] - NK_CENTERS(j)) * NK_SCALES(j);
#endif
}
