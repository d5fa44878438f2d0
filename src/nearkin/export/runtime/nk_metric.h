/* The transform from a raw row to the samples' quantized space, and distances in that space.

   Searches compare reduced distances, which have the same order as distances and cost less: for
   Euclidean distance, its square. */

/* Samples lie within 65,536 of the origin. Squares of coordinates up to this cannot overflow. */
#define NK_MAX_MAGNITUDE 1e15f

#ifdef NK_MINKOWSKI_P
#include <math.h>
#endif

/* Extends a reduced distance by the difference along one more component. */
static inline float nk_accumulate_distance(float reduced_distance, float difference)
{
#if defined(NK_EUCLIDEAN)
    return reduced_distance + difference * difference;
#elif defined(NK_MANHATTAN)
    return reduced_distance + nk_abs(difference);
#elif defined(NK_CHEBYSHEV)
    return nk_abs(difference) > reduced_distance ? nk_abs(difference) : reduced_distance;
#else
    /* Powers of a ratio below 1 cannot overflow. */
    difference = nk_abs(difference);
    const float larger = difference > reduced_distance ? difference : reduced_distance;
    const float smaller = difference > reduced_distance ? reduced_distance : difference;
    return smaller > 0
               ? larger * powf(1 + powf(smaller / larger, NK_MINKOWSKI_P), 1 / NK_MINKOWSKI_P)
               : larger;
#endif
}

/* Returns the estimator's distance, up to a constant factor. */
static inline float nk_to_distance(float reduced_distance)
{
#ifdef NK_REDUCED_IS_SQUARED
    return nk_sqrt(reduced_distance);
#else
    return reduced_distance;
#endif
}

#ifdef NK_GRID_ORIGIN
/* Cosine distance is half the squared Euclidean distance between unit vectors. */
static int nk_normalize_point(float *point)
{
    float max_magnitude = 0;
    float squared_norm = 0;
    for (size_t j = 0; j < NK_N_COMPONENTS; j++)
        if (nk_abs(point[j]) > max_magnitude) max_magnitude = nk_abs(point[j]);
    if (max_magnitude == 0) return NEARKIN_BAD_ROW;
    for (size_t j = 0; j < NK_N_COMPONENTS; j++) {
        point[j] /= max_magnitude;
        squared_norm += point[j] * point[j];
    }
    const float norm = nk_sqrt(squared_norm);
    for (size_t j = 0; j < NK_N_COMPONENTS; j++)
        point[j] = (point[j] / norm - NK_GRID_ORIGIN(j)) * NK_GRID_SCALE;
    return 0;
}
#endif

static int nk_transform_row(const float *row, float *point)
{
    if (!nk_is_all_finite(row, NK_N_FEATURES)) return NEARKIN_BAD_ROW;
    for (size_t j = 0; j < NK_N_COMPONENTS; j++)
        point[j] = nk_clamp(nk_transform_component(row, j), -NK_MAX_MAGNITUDE, NK_MAX_MAGNITUDE);
#ifdef NK_GRID_ORIGIN
    return nk_normalize_point(point);
#else
    return 0;
#endif
}

static inline float nk_compute_reduced_distance(const float *x, const float *y)
{
    float reduced_distance = 0;
    for (size_t j = 0; j < NK_N_COMPONENTS; j++)
        reduced_distance = nk_accumulate_distance(reduced_distance, x[j] - y[j]);
    return reduced_distance;
}
