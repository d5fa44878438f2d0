/* The collector of one search. Every source of samples pushes its candidates here. It retains the
   top NK_N_NEIGHBORS by (distance, sample ID), or accumulates the votes within the radius. */

typedef struct {
    float values[NK_N_OUTPUTS]; /* The weight of each class, or the weighted mean of each target. */
    float total_weight;
    int has_exact_match; /* Under distance weights, exact matches take all the weight. */
} nk_votes;

typedef struct {
    float reduced_distance;
    uint32_t sample_id;
    float targets[NK_N_TARGETS];
} nk_neighbor;

typedef struct {
    float query[NK_N_COMPONENTS];
    float threshold;         /* A candidate with a greater reduced distance is rejected. */
    uint32_t next_sample_id; /* For samples from a loader or the ring buffer. */
#ifdef NK_N_NEIGHBORS
    size_t neighbor_count;
    nk_neighbor neighbors[NK_N_NEIGHBORS];
#else
    nk_votes votes;
#endif
} nk_collector;

static inline void nk_add_vote(nk_votes *votes, const nk_neighbor *neighbor)
{
    float weight = 1;
#ifdef NK_DISTANCE_WEIGHTS
    const float distance = nk_to_distance(neighbor->reduced_distance);
    if (distance > 1 / NK_MAX_MAGNITUDE) {
        if (votes->has_exact_match) return;
        weight = 1 / distance;
    } else if (!votes->has_exact_match) {
        memset(votes, 0, sizeof *votes);
        votes->has_exact_match = 1;
    }
#endif
    votes->total_weight += weight;
#ifdef NK_N_CLASSES
    votes->values[(int)neighbor->targets[0]] += weight;
#else
    /* Weights reach 1e15, so a weighted sum could overflow. A running mean cannot. */
    const float fraction = weight / votes->total_weight;
    for (size_t t = 0; t < NK_N_OUTPUTS; t++)
        votes->values[t] += fraction * neighbor->targets[t] - fraction * votes->values[t];
#endif
}

#ifdef NK_N_NEIGHBORS
static inline int nk_is_nearer(const nk_neighbor *left, const nk_neighbor *right)
{
    return left->reduced_distance < right->reduced_distance ||
           (left->reduced_distance == right->reduced_distance &&
            left->sample_id < right->sample_id);
}

static void nk_push_candidate(nk_collector *collector, const nk_neighbor *candidate)
{
    size_t index = collector->neighbor_count;
    if (index < NK_N_NEIGHBORS)
        collector->neighbor_count++;
    else if (!nk_is_nearer(candidate, &collector->neighbors[--index]))
        return;
#if NK_N_NEIGHBORS > 1
    for (; index > 0 && nk_is_nearer(candidate, &collector->neighbors[index - 1]); index--)
        collector->neighbors[index] = collector->neighbors[index - 1];
#endif
    collector->neighbors[index] = *candidate;
    if (collector->neighbor_count == NK_N_NEIGHBORS)
        collector->threshold = collector->neighbors[NK_N_NEIGHBORS - 1].reduced_distance;
}
#else
static void nk_push_candidate(nk_collector *collector, const nk_neighbor *candidate)
{
    if (candidate->reduced_distance <= collector->threshold)
        nk_add_vote(&collector->votes, candidate);
}
#endif

static int nk_init_collector(nk_collector *collector, const float *row)
{
    collector->next_sample_id = NK_N_SAMPLES;
#ifdef NK_N_NEIGHBORS
    collector->neighbor_count = 0;
    collector->threshold = FLT_MAX;
#else
    memset(&collector->votes, 0, sizeof collector->votes);
    collector->threshold = NK_REDUCED_RADIUS;
#endif
    return nk_transform_row(row, collector->query);
}
