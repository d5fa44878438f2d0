"""Detection of rows that are copies of each other, as opposed to repeats by chance.

A copy leaks its row's target across a split, and no future row has one. A row of discrete data
recurs by chance, as future rows will, so it must not be grouped.
"""

__lazy_modules__ = ["scipy.sparse.csgraph"]  # Only tables with near duplicates need it.

from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from nearkin.core.array_types import (
    BoolArray,
    Float32Array,
    Float64Array,
    Int64Array,
    LabelArray,
    NumericArray,
    ObjectArray,
)
from nearkin.search.index import Index

HASH_BATCH_SIZE = 2**18  # In values.
MIN_REPEAT_FRACTION = 0.01  # Fewer repeats bias a score by less than its sampling error.
FALSE_DISCOVERY_RATE = 0.1  # Of the repeated rows that are taken for copies.
NEGLIGIBLE_PROBABILITY = 0.005  # Of a repeat by chance.
MIN_EXPLAINED_PROBABILITY = 1e-5  # No error of estimation makes a rarer repeat plausible.
MIN_AUC_EXCESS = 0.1  # Of a row's probability as a predictor of its recurrence.
# With fewer distinct rows, all their counts can have a common divisor by chance.
MIN_ROWS_FOR_COMMON_DIVISOR = 12
# Up to this many distinct rows, each this frequent on average, enumerate a discrete distribution.
MAX_ENUMERATED_ROWS = 100
MIN_ENUMERATED_MEAN_COUNT = 5
# Copies agree on their target. Above this fraction of conflicts, repeats are independent draws.
MAX_CONFLICT_FRACTION = 0.25
MAX_ADJACENT_DISTANCE = 1.5  # In steps of the columns' values. One step in each of two columns.

PROBE_COUNT = 128
NEAR_NEIGHBOR_COUNT = 32
# Groups that exceed the neighbor count are measured in samples, each smaller by this factor.
THINNING_FACTOR = 6
MIN_THINNED_ROWS = 90
# A few large groups are clusters, unless their sizes are more equal than those of random draws.
MIN_EQUAL_GROUP_COUNT = 25
MAX_EQUAL_SIZE_DISPERSION = 0.25  # The variance over the mean, which is 1 for random draws.
MIN_ROWS_FOR_NEAR_DUPLICATES = 40
MAX_SCALE_SAMPLE_ROWS = 256
MAX_NEAR_DIFFERENCE = 0.1  # The root mean square over the columns, in interquartile ranges.
MAX_COPY_SPACING = 0.3  # Relative to the spacing of independent rows.
# Doubling a radius at least doubles the pairs within it, unless those pairs are near duplicates.
MAX_PAIR_GROWTH = 1.15
MIN_Z_SCORE = 4.0
MAX_CONTINUOUS_OCCUPANCY = 0.1
# If fewer rows keep their target when one column differs, that column affects the target.
MIN_EDITED_AGREEMENT = 0.98


@dataclass(frozen=True, eq=False)
class _DistinctRows:
    """One row for each distinct combination of features and targets."""

    numeric_values: NumericArray
    text_codes: Int64Array
    targets: NumericArray
    feature_hashes: Int64Array
    has_discrete_target: bool

    @property
    def feature_columns(self) -> list[NumericArray]:
        return [*self.numeric_values.T, *self.text_codes.T]


def find_duplicate_groups(
    numeric_values: NumericArray,
    text_values: ObjectArray | None = None,
    targets: LabelArray | None = None,
    *,
    is_classification: bool = False,
    include_near: bool = True,
) -> Int64Array | None:
    """Return the first row of each row's group of copies, or None if no row has a copy.

    `numeric_values` and `text_values` have shape (n_samples, n_columns), and hold only features.
    Copies have the same `targets`, shape (n_samples,) or (n_samples, n_outputs). `include_near`
    also groups rows whose numeric values differ by far less than those of other neighbors, and
    rows with a target that differ in one column only.
    """
    n_samples = len(numeric_values)
    if n_samples < 2:
        return None
    if text_values is None:
        text_values = np.empty((n_samples, 0), object)
    if targets is None:
        targets = np.empty((n_samples, 0))
    targets = targets.reshape(n_samples, -1)
    if is_classification or targets.dtype.kind not in "fiu":
        is_classification = True
        targets = _encode_columns(targets)
    has_distinct_rows = numeric_values.shape[1] > 0 and _is_distinct(numeric_values[:, 0])
    if has_distinct_rows and not include_near:
        return None
    text_codes = _encode_columns(text_values)
    row_ids = np.arange(n_samples)
    group_ids = row_ids
    if not has_distinct_rows:
        group_ids = _group_exact_copies(numeric_values, text_codes, targets, is_classification)
    for group_copies in (_group_near_copies, _group_edited_copies) if include_near else ():
        rows = np.flatnonzero(group_ids == row_ids)
        subset = slice(None) if len(rows) == n_samples else rows
        near_ids = group_copies(
            numeric_values[subset], text_codes[subset], targets[subset], is_classification
        )
        if near_ids is not None:
            group_ids = rows[near_ids[np.searchsorted(rows, group_ids)]]
    return None if (group_ids == row_ids).all() else group_ids


def has_close_neighbors(values: NumericArray, nearest_rows: Int64Array) -> bool:
    """Return False if too few rows are close to their `nearest_rows` to be near duplicates."""
    n_samples, n_features = values.shape
    step = max(1, n_samples // PROBE_COUNT)
    probes = values[::step].astype(np.float64)
    # In standard deviations. Independent rows are about n^(-1/d) apart in each column.
    max_difference = min(2 * MAX_NEAR_DIFFERENCE, MAX_COPY_SPACING * n_samples ** (-1 / n_features))
    with np.errstate(all="ignore"):
        precisions = 1 / np.fmax(probes.var(axis=0), np.finfo(np.float32).tiny)
        squared_distances = np.square(probes - values[nearest_rows[::step]]) @ precisions
    close_count = np.count_nonzero(squared_distances <= n_features * max_difference**2)
    return bool(close_count >= MIN_Z_SCORE**2)


def compute_row_hashes(values: NumericArray) -> Int64Array:
    """Return a 64-bit hash of each row, shape (n_samples,). NaN equals NaN, and 0 equals -0."""
    n_samples, n_columns = values.shape
    multipliers = _mix_bits(np.arange(1, n_columns + 1, dtype=np.uint64)) | np.uint64(1)
    hashes = np.empty(n_samples, np.uint64)
    batch_size = 1 + HASH_BATCH_SIZE // max(1, n_columns)
    for start in range(0, n_samples, batch_size):
        batch = np.add(values[start : start + batch_size], 0.0, dtype=np.float64)
        batch[np.isnan(batch)] = np.nan
        hashes[start : start + batch_size] = _mix_bits(batch.view(np.uint64)) @ multipliers
    return hashes.view(np.int64)


def _mix_bits(bits: NumericArray) -> NumericArray:
    """Apply the finalizer of SplitMix64 to unsigned 64-bit integers."""
    mixed = bits.astype(np.uint64, copy=False)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return mixed ^ (mixed >> np.uint64(31))


def _is_distinct(values: NumericArray) -> bool:
    """Return True if no two values are equal, and none is NaN."""
    sorted_values = np.sort(values)
    return bool((sorted_values[1:] > sorted_values[:-1]).all())


def _encode_columns(values: LabelArray) -> Int64Array:
    """Replace the distinct values of each column by consecutive integers."""
    codes = np.empty(values.shape, np.int64)
    for out, column in zip(codes.T, values.T, strict=True):
        if column.dtype.kind == "O":
            items = column.tolist()
            code_by_value = {value: code for code, value in enumerate(dict.fromkeys(items))}
            out[:] = np.fromiter(map(code_by_value.__getitem__, items), np.int64, len(items))
        else:
            out[:] = np.unique(column, return_inverse=True)[1]
    return codes


def _group_exact_copies(
    numeric_values: NumericArray,
    text_codes: Int64Array,
    targets: NumericArray,
    is_classification: bool,
) -> Int64Array:
    """Return the first row of each row's group of exact copies."""
    row_ids = np.arange(len(targets))
    feature_hashes = compute_row_hashes(numeric_values)
    if text_codes.shape[1]:
        feature_hashes = 3 * feature_hashes + compute_row_hashes(text_codes)
    repeat_count = np.count_nonzero(np.diff(np.sort(feature_hashes)) == 0)
    if repeat_count < MIN_REPEAT_FRACTION * len(row_ids):
        return row_ids
    _, first_rows, distinct_ids, row_counts = np.unique(
        3 * feature_hashes + compute_row_hashes(targets),
        return_index=True,
        return_inverse=True,
        return_counts=True,
    )
    distinct = _DistinctRows(
        numeric_values[first_rows],
        text_codes[first_rows],
        targets[first_rows],
        feature_hashes[first_rows],
        is_classification or _has_only_lattices(targets[first_rows]),
    )
    divisor = _find_repetition_count(distinct, row_counts)
    if divisor > 1:
        order = np.argsort(distinct_ids, kind="stable")
        row_ids[order] = np.repeat(order[::divisor], divisor)
    is_copied = _find_copied_rows(distinct, row_counts // divisor)
    return np.where(is_copied[distinct_ids], first_rows[distinct_ids], row_ids)


def _find_repetition_count(distinct: _DistinctRows, row_counts: Int64Array) -> int:
    """Return how many times the whole table was repeated, its chance repeats included."""
    divisor = int(np.gcd.reduce(row_counts))
    if divisor == 1 or len(row_counts) < MIN_ROWS_FOR_COMMON_DIVISOR:
        return 1
    # A balanced design replicates every combination of a few levels, and so will future rows.
    is_balanced = (
        (row_counts == divisor).all()
        and (distinct.has_discrete_target or divisor >= MIN_ENUMERATED_MEAN_COUNT)
        and all(len(np.unique(x)) <= MAX_ENUMERATED_ROWS for x in distinct.numeric_values.T)
        and np.median(_estimate_chance_counts(distinct.feature_columns, row_counts // divisor))
        > 0.5
    )
    return 1 if is_balanced else divisor


def _find_copied_rows(distinct: _DistinctRows, row_counts: Int64Array) -> BoolArray:
    """Return whether the repeats of each distinct row are copies."""
    is_repeated = row_counts > 1
    no_rows = np.zeros_like(is_repeated)
    if not is_repeated.any() or _is_enumeration(distinct, row_counts):
        return no_rows
    columns = distinct.feature_columns
    conflict_fraction = _compute_conflict_fraction(distinct.feature_hashes, row_counts)
    if distinct.has_discrete_target and conflict_fraction > MAX_CONFLICT_FRACTION:
        return no_rows
    # A target that the features determine recurs whenever they do, so it is no evidence.
    if conflict_fraction > 0:
        columns += [*distinct.targets.T]
    chance_counts = _estimate_chance_counts(columns, row_counts)
    if _is_repetition_explained(chance_counts, is_repeated) or _are_repeats_in_dense_regions(
        distinct, is_repeated
    ):
        return no_rows
    # The Benjamini-Hochberg procedure. An expected count bounds the probability of a repeat.
    p_values = np.sort(chance_counts[is_repeated])
    limits = FALSE_DISCOVERY_RATE * np.arange(1, len(p_values) + 1) / len(row_counts)
    max_p_value = p_values[p_values <= limits].max(initial=NEGLIGIBLE_PROBABILITY)
    is_copied = is_repeated & (chance_counts <= max_p_value)
    # Many tables have a default row of zeros, such as that of an inactive customer.
    if distinct.numeric_values.size:
        is_default = ~np.nan_to_num(distinct.numeric_values).any(axis=1)
        if not distinct.has_discrete_target:
            is_default &= ~distinct.targets.any(axis=1)
        is_copied &= ~is_default
    return is_copied


def _is_repetition_explained(chance_counts: Float64Array, is_repeated: BoolArray) -> bool:
    """Return True if the more probable rows are those that recur, which copying would not cause.

    Dependent columns make `chance_counts` too small, but leave their order informative.
    """
    repeated = chance_counts[is_repeated]
    is_plausible = np.median(repeated) >= MIN_EXPLAINED_PROBABILITY
    return bool(is_plausible) and _is_significantly_greater(repeated, chance_counts[~is_repeated])


def _are_repeats_in_dense_regions(distinct: _DistinctRows, is_repeated: BoolArray) -> bool:
    """Return True if the rows that recur, unlike others, have neighbors one step away.

    Rounded measurements collide where they are dense, however many columns they have.
    """
    if is_repeated.all() or not _has_only_lattices(distinct.numeric_values):
        return False
    codes = np.hstack([_encode_columns(distinct.numeric_values), distinct.text_codes])
    index = Index(codes.astype(np.float32))
    repeated, others = (
        index.search(index.points[rows[:: 1 + len(rows) // (2 * PROBE_COUNT)]], 2).distances[:, 1]
        for rows in (np.flatnonzero(is_repeated), np.flatnonzero(~is_repeated))
    )
    is_adjacent = np.median(repeated) <= MAX_ADJACENT_DISTANCE
    return bool(is_adjacent) and _is_significantly_greater(-repeated, -others)


def _is_significantly_greater(repeated: Float64Array, others: Float64Array) -> bool:
    """Apply the Mann-Whitney test to a statistic of the rows that recur, and of the others."""
    if not len(others):
        return False
    auc = np.searchsorted(np.sort(others), repeated).mean() / len(others)
    standard_error = np.sqrt((1 / len(repeated) + 1 / len(others)) / 12)
    return bool(auc > 0.5 + max(MIN_AUC_EXCESS, 3 * standard_error))


def _is_enumeration(distinct: _DistinctRows, row_counts: Int64Array) -> bool:
    """Return True if the rows look like frequent draws from a short list, or from named items."""
    if row_counts.mean() < MIN_ENUMERATED_MEAN_COUNT or np.median(row_counts) == 1:
        return False
    return len(row_counts) <= MAX_ENUMERATED_ROWS or any(map(_is_distinct, distinct.text_codes.T))


def _has_only_lattices(values: NumericArray) -> bool:
    """Return True if each column takes most of the values that its resolution allows."""
    return all(_estimate_occupancy(np.unique(column)) > 0.5 for column in values.T)


def _compute_conflict_fraction(feature_hashes: Int64Array, row_counts: Int64Array) -> float:
    """Return the fraction of the repeated feature vectors that have more than one target."""
    feature_ids = np.unique(feature_hashes, return_inverse=True)[1]
    is_repeated = np.bincount(feature_ids, row_counts) > 1
    return float((np.bincount(feature_ids)[is_repeated] > 1).mean())


def _estimate_occupancy(sorted_values: NumericArray) -> float:
    """Estimate the fraction of a column's possible values that occur: near 0 if continuous."""
    with np.errstate(over="ignore", invalid="ignore"):
        steps = np.diff(sorted_values.astype(np.float64))
    steps = np.sort(steps[np.isfinite(steps) & (steps > 0)])
    return float(steps[0] / steps[len(steps) // 2]) if len(steps) else 1.0


def _estimate_chance_counts(columns: list[NumericArray], row_counts: Int64Array) -> Float64Array:
    """Estimate how often each distinct row would occur among as many independent draws.

    A row's probability follows from the chain rule over `columns`, estimated from the other rows.
    Where no other row shares the preceding values, a column's marginal frequency stands in.
    """
    n_samples = row_counts.sum()
    encoded_columns = [np.unique(column, return_inverse=True) for column in columns]
    expected_counts = np.full(len(row_counts), float(n_samples))
    prefix_ids = np.zeros(len(row_counts), np.int64)
    prefix_counts: NumericArray = n_samples - row_counts
    for values, codes in sorted(encoded_columns, key=lambda column: len(column[0])):
        # A row's own copies show that its value is possible, but not that it is likely.
        other_counts = np.bincount(codes, row_counts)[codes] - row_counts
        probabilities = (other_counts + _estimate_occupancy(values)) / n_samples
        if prefix_counts.any():
            prefix_ids = np.unique(prefix_ids * len(values) + codes, return_inverse=True)[1]
            match_counts = np.bincount(prefix_ids, row_counts)[prefix_ids] - row_counts
            probabilities = np.maximum(probabilities, match_counts / (prefix_counts + 1))
            prefix_counts = match_counts
        expected_counts *= probabilities
    return expected_counts


def _group_near_copies(
    numeric_values: NumericArray,
    text_codes: Int64Array,
    targets: NumericArray,
    is_classification: bool,
) -> Int64Array | None:
    """Return the first row of each row's group of near duplicates, or None if there are none."""
    n_samples = len(numeric_values)
    if n_samples < MIN_ROWS_FOR_NEAR_DUPLICATES or not numeric_values.shape[1]:
        return None
    points = _scale_columns(numeric_values)
    max_radius = MAX_NEAR_DIFFERENCE * np.sqrt(points.shape[1])
    if text_codes.shape[1]:
        # Two coordinates from the hash put rows with different text far apart.
        text_hashes = compute_row_hashes(text_codes)[:, None] >> [0, 16] & 0xFFFF
        points = np.hstack([points, (4 * max_radius * text_hashes).astype(np.float32)])
    if not is_classification and targets.shape[1] == 1:
        group_ids = _group_by_continuous_target(points, targets[:, 0], max_radius)
        if group_ids is not None:
            return group_ids
    index = Index(points)
    # In most tables too few rows have a close neighbor, which a much faster search shows.
    nearest_distances = index.search(points[_select_probe_rows(n_samples)], 2).distances[:, 1]
    if (nearest_distances <= max_radius).sum() < MIN_Z_SCORE**2:
        return None
    radius, max_group_size = _find_duplicate_radius(index, max_radius)
    if radius is None:
        return None
    distances, indices = index.search(None, NEAR_NEIGHBOR_COUNT)
    # Equal features are the exact test's concern, and a row in a dense cluster is not a copy.
    is_pair = (distances > 0) & (distances <= radius)
    if max_group_size == NEAR_NEIGHBOR_COUNT:
        is_pair &= distances[:, -1:] > radius
    sources = np.nonzero(is_pair)[0]
    destinations = indices[is_pair]
    scaled_targets = targets if is_classification else _scale_columns(targets)
    differences = np.abs(scaled_targets[sources] - scaled_targets[destinations])
    is_copy = (differences <= MAX_NEAR_DIFFERENCE).all(axis=1)
    if is_copy.sum() <= (1 - MAX_CONFLICT_FRACTION) * len(is_copy):
        return None
    edges = is_copy[is_copy], (sources[is_copy], destinations[is_copy])
    labels = connected_components(coo_array(edges, (n_samples, n_samples)), directed=False)[1]
    group_ids = np.unique(labels, return_index=True)[1][labels]
    if max_group_size > NEAR_NEIGHBOR_COUNT:
        group_sizes = np.bincount(labels)
        if _are_clusters(group_sizes):
            return None
        is_cluster = group_sizes[labels] > 2 * max_group_size
        group_ids[is_cluster] = np.flatnonzero(is_cluster)
    if is_classification and targets.shape[1] == 1:
        # A group that is a whole class is the cluster which that class's future rows fall in.
        classes = targets[:, 0]
        is_whole_class = np.bincount(labels)[labels] == np.bincount(classes)[classes]
        group_ids[is_whole_class] = np.flatnonzero(is_whole_class)
    return group_ids


def _group_edited_copies(
    numeric_values: NumericArray,
    text_codes: Int64Array,
    targets: NumericArray,
    is_classification: bool,
) -> Int64Array | None:
    """Group the rows that differ in one column only, as after a join or a correction.

    They must share their target and two continuous values, which independent rows never do.
    """
    n_samples = len(numeric_values)
    if n_samples < MIN_ROWS_FOR_NEAR_DUPLICATES or not targets.shape[1]:
        return None
    sample = np.sort(numeric_values[:: 1 + n_samples // MAX_SCALE_SAMPLE_ROWS], axis=0)
    is_continuous = (sample[1:] > sample[:-1]).mean(axis=0) > 1 / MIN_ENUMERATED_MEAN_COUNT
    is_continuous &= (np.floor(sample) < sample).any(axis=0)
    row_ids = np.arange(n_samples)
    # One column differs, so the copies agree in at least one of any two.
    for keys in numeric_values.T[np.flatnonzero(is_continuous)[:2]]:
        if _is_distinct(keys):
            continue
        values, first_rows, value_ids = np.unique(keys, return_index=True, return_inverse=True)
        is_frequent = n_samples >= MIN_ENUMERATED_MEAN_COUNT * len(values)
        if is_frequent or _estimate_occupancy(values) > MAX_CONTINUOUS_OCCUPANCY:
            continue
        rows = np.flatnonzero(first_rows[value_ids] != row_ids)
        sources = first_rows[value_ids[rows]]
        left, right = numeric_values[rows], numeric_values[sources]
        is_equal = left == right
        difference_counts = (~is_equal & ~(np.isnan(left) & np.isnan(right))).sum(axis=1)
        difference_counts += (text_codes[rows] != text_codes[sources]).sum(axis=1)
        is_edited = (difference_counts == 1) & (is_equal[:, is_continuous].sum(axis=1) >= 2)
        is_copy = is_edited & (targets[rows] == targets[sources]).all(axis=1)
        min_count = max(MIN_Z_SCORE**2, MIN_REPEAT_FRACTION * n_samples)
        if is_copy.sum() >= max(min_count, MIN_EDITED_AGREEMENT * is_edited.sum()):
            row_ids[rows[is_copy]] = sources[is_copy]
            return row_ids
    return None


def _select_probe_rows(n_samples: int) -> Int64Array:
    probe_count = min(PROBE_COUNT, n_samples // 2)
    return np.arange(probe_count) * n_samples // probe_count


def _find_duplicate_radius(index: Index, max_radius: float) -> tuple[float | None, int]:
    """Return the radius of near duplicates, or None, and the largest group size tested."""
    max_group_size = NEAR_NEIGHBOR_COUNT
    while True:
        probe_points = index.points[_select_probe_rows(len(index))]
        distances = index.search(probe_points, NEAR_NEIGHBOR_COUNT + 1).distances
        radius = _select_duplicate_radius(distances, max_radius)
        sample_size = len(index) // THINNING_FACTOR
        is_truncated = (distances[:, -1] <= max_radius).sum() >= MIN_Z_SCORE**2 / 2
        if radius is not None or not is_truncated or sample_size < MIN_THINNED_ROWS:
            return radius, max_group_size
        rows = np.random.default_rng(0).choice(len(index), sample_size, replace=False)
        index = Index(index.points[rows])
        max_group_size *= THINNING_FACTOR


def _are_clusters(group_sizes: Int64Array) -> bool:
    """Return True if future rows will fall in these groups too, like draws from a short list."""
    has_equal_sizes = group_sizes.var() < MAX_EQUAL_SIZE_DISPERSION * group_sizes.mean()
    return len(group_sizes) < (MIN_EQUAL_GROUP_COUNT if has_equal_sizes else MAX_ENUMERATED_ROWS)


def _group_by_continuous_target(
    points: Float32Array, targets: NumericArray, max_radius: float
) -> Int64Array | None:
    """Group the close rows with an equal target, if that explains nearly all equal targets."""
    if _is_distinct(targets):
        return None
    values, first_rows, value_ids, value_counts = np.unique(
        targets, return_index=True, return_inverse=True, return_counts=True
    )
    if (
        len(values) < MIN_ROWS_FOR_NEAR_DUPLICATES
        or _estimate_occupancy(values) > MAX_CONTINUOUS_OCCUPANCY
    ):
        return None
    group_ids = np.arange(len(targets))
    sources = first_rows[value_ids]
    rows = np.flatnonzero(sources != group_ids)
    distances = np.linalg.norm(points[rows] - points[sources[rows]], axis=1)
    is_close = (distances > 0) & (distances <= max_radius)
    # A frequent target whose rows are spread out is a default or a cap.
    close_counts = np.bincount(value_ids[rows], is_close, len(values))
    is_tested = (value_counts <= NEAR_NEIGHBOR_COUNT) | (close_counts > 0.9 * value_counts)
    is_tested = is_tested[value_ids[rows]]
    copies = rows[is_close & is_tested]
    if len(copies) < max(MIN_Z_SCORE**2, 0.9 * is_tested.sum()):
        return None
    group_ids[copies] = sources[copies]
    return group_ids


def _scale_columns(values: NumericArray) -> Float32Array:
    """Center the columns, and divide them by their interquartile range. NaN is an outlier."""
    sample = np.sort(values[:: 1 + len(values) // MAX_SCALE_SAMPLE_ROWS], axis=0).astype(np.float64)
    last_indices = np.maximum((~np.isnan(sample)).sum(axis=0) - 1, 0)
    quartile_indices = np.arange(5)[:, None] * last_indices // 4
    minimum, low, median, high, maximum = np.take_along_axis(sample, quartile_indices, axis=0)
    points = np.empty(values.shape, np.float32)
    with np.errstate(over="ignore", invalid="ignore"):
        scales = np.where(high > low, high - low, (maximum - minimum) / 4)
        scales[~(scales > 0)] = 1
        batch_size = 1 + HASH_BATCH_SIZE // max(1, values.shape[1])
        for start in range(0, len(values), batch_size):
            batch = slice(start, start + batch_size)
            points[batch] = (values[batch] - median) / scales
    return np.fmax(np.minimum(points, 1e6, out=points), -1e6, out=points)


def _select_duplicate_radius(distances: Float64Array, max_radius: float) -> float | None:
    """Return a radius beyond which the number of pairs stops growing, or None if there is none.

    `distances` holds the ascending neighbor distances of a sample of rows.
    """
    nearest_distances = np.sort(np.where(distances > 0, distances, np.inf).min(axis=1))
    if (nearest_distances <= max_radius).sum() < MIN_Z_SCORE**2:
        return None
    pair_distances = np.sort(distances[distances > 0])
    radii = pair_distances[pair_distances <= max_radius]
    outer_radii = 2.05 * radii  # Above 2, to include the second neighbors of an even spacing.
    inner_counts = np.searchsorted(pair_distances, radii, "right")
    growth = np.searchsorted(pair_distances, outer_radii, "right") / inner_counts
    # The pairs of one row are correlated, so the sample size is the number of rows.
    paired_counts = np.searchsorted(nearest_distances, radii, "right")
    z_scores = (2 - growth) * np.sqrt(paired_counts / growth)
    # The search truncates the pairs of a row in a dense region, which would imitate a plateau.
    truncated_counts = np.searchsorted(np.sort(distances[:, -1]), outer_radii, "right")
    z_scores[(growth > MAX_PAIR_GROWTH) | (truncated_counts > 0.05 * paired_counts)] = 0
    if z_scores.max() < MIN_Z_SCORE:
        return None
    return 1.25 * float(radii[z_scores.argmax()])
