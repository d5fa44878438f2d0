"""The cases in scikit-learn's tests that nearkin does not pass, each with its reason."""

# These test scikit-learn's private functions, its density estimation, or its class hierarchy.
OUT_OF_SCOPE_PATTERN = (
    "is_sorted_by_data|sort_graph_by_row_values|valid_metrics_has_no_duplicate|_heap"
    "|simultaneous_sort|kernel_density|gaussian_kde|two_point|Tree64_subclass"
)

# Patterns by reason. A pattern matches a full test name without "test_", and without the parameter
# id if all its cases differ.
DIFFERENCES = {
    "Private attribute: _fit_method, _fit_X, _predict or _loss_grad_lbfgs.": [
        "auto_algorithm",
        "neighbors_minkowski_semimetric_algo_warn",  # It also expects a warning for p < 1.
        "lof",
        "lof_precomputed",
        "toy_example_collapse_points",
        "finite_differences",
    ],
    "Not implemented: the deprecated get_tree_stats and get_n_calls. Searches keep no counters.": [
        "thread_safety",
        "stats_deprecated",
    ],
    "Contract: neighbors are ordered by (distance, row index), in radius search too.": [
        "k_and_radius_neighbors_train_is_not_query",
        "k_and_radius_neighbors_duplicates",
    ],
    "Contract: distances are float64. (These compare the private 32-bit trees.)": [
        "(kd|ball)_tree_numerical_consistency",
    ],
    "Contract: `algorithm` never changes a result, so combinations that they reject succeed.": [
        r"neighbors_metrics\[.*-(haversine|mahalanobis|minkowski|seuclidean)",
        "predict_sparse_ball_kd_tree",
    ],
    "Contract: a self-search needs only the other rows, so a graph may omit its diagonal.": [
        "precomputed_sparse_invalid",
    ],
    "Contract: invalid input raises. `fit` rejects 3-column haversine and an indefinite VI.": [
        "neighbors_validate_parameters",
        r"(kneighbors|radius_neighbors)_brute_backend\[.*-mahalanobis",
    ],
    "Contract: LOF is correct on duplicate rows, so it does not warn about them.": [
        "lof_duplicate_samples",
    ],
    "Contract: the first search builds the structure, so an invalid metric function fails there.": [
        "bad_pyfunc_metric",
    ],
    "Contract: errors name the cause and the remedy, here in different words.": [
        "lof_error_n_neighbors_too_large",
    ],
}
