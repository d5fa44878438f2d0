/* ProtoNN. Each prototype adds exp2(-gamma * energy) to its class, where the energy is its squared
   distance from the projected row, plus its penalty. Clamping keeps every sum in range. */

/* Writes the projection negated, as nk_compute_int8_distance requires. */
static void nk_project_row(const float *row, int16_t *negated_point)
{
    int16_t inputs[NK_N_COMPONENTS];
    for (size_t j = 0; j < NK_N_COMPONENTS; j++)
        inputs[nk_interleave_index(j, NK_N_COMPONENTS)] =
            nk_round_to_int16(nk_transform_component(row, j), NK_MAX_INPUT_CODE);
    for (size_t j = 0; j < NK_N_DIMENSIONS; j++) {
        const float dot_product = (float)nk_compute_int8_dot(
            inputs, NK_ADDRESS(nk_projection, j * NK_N_COMPONENTS), NK_N_COMPONENTS);
        const float coordinate = dot_product * NK_PROJECTION_SCALES(j) + NK_PROJECTION_OFFSETS(j);
        negated_point[nk_interleave_index(j, NK_N_DIMENSIONS)] =
            (int16_t)-nk_round_to_int16(coordinate, NK_MAX_POINT_CODE);
    }
}

static int nk_predict_row(const float *row, float *out)
{
    int16_t negated_point[NK_N_DIMENSIONS];
    /* Weights are relative to the running minimum, so that they cannot all underflow. */
    uint32_t min_energy = 0x7FFFFFFF;
    float weights[NK_N_CLASSES];
    float total_weight = 0;
    size_t prototype = 0;

    if (!nk_is_all_finite(row, NK_N_FEATURES)) return NEARKIN_BAD_ROW;
    nk_project_row(row, negated_point);
    for (int class_index = 0; class_index < NK_N_CLASSES; class_index++) {
        weights[class_index] = 0;
        for (const size_t end = NK_CLASS_END_OFFSETS(class_index); prototype < end; prototype++) {
            const uint32_t threshold = min_energy + NK_ENERGY_CUTOFF;
            const nk_uint8_address bytes = NK_ADDRESS(nk_prototypes, prototype * NK_N_DIMENSIONS);
            const uint32_t energy =
                NK_PENALTY_SCALE * (uint32_t)NK_PENALTIES(prototype) +
                nk_compute_int8_distance(negated_point, bytes, NK_N_DIMENSIONS, threshold);
            if (energy > threshold) continue;
            float weight =
                nk_exp2_negative(NK_GAMMA * (float)(energy < min_energy ? min_energy - energy
                                                                        : energy - min_energy));
            if (energy < min_energy) {
                for (int i = 0; i <= class_index; i++) weights[i] *= weight;
                total_weight *= weight;
                weight = 1;
                min_energy = energy;
            }
            weights[class_index] += weight;
            total_weight += weight;
        }
    }
    return nk_select_class(weights, total_weight, out, NK_N_CLASSES);
}
