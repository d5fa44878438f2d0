"""One greedy step of the ordering of features by correlation."""

import numpy as np

from nearkin.core.array_types import Float64Array, Int64Array
from nearkin.kernels.jit import kernel


@kernel
def select_next_feature(
    order: Int64Array,
    position: int,
    block_size: int,
    covariances: Float64Array,
    norms: Float64Array,
    previous_correlations: Float64Array,
) -> None:
    """Swap the next feature into `order[position]`.

    Within a block, it is the feature most correlated with the block's last one or two features.
    At the start of a block, it is the one least correlated with the last two.

    `covariances` are those with the feature at `position - 1`, and `previous_correlations` those
    with the one before it, which this updates. `norms` are those of the centered features.
    """
    last_norm = norms[order[position - 1]]
    position_in_block = position % block_size
    sign = 1.0 if position_in_block else -1.0
    best_position = position
    best_score = -np.inf
    for candidate in range(position, len(order)):
        feature = order[candidate]
        correlation = min(1.0, abs(covariances[feature] / last_norm / norms[feature]))
        if position_in_block == 1:
            score = sign * correlation
        else:
            score = sign * (correlation + previous_correlations[feature])
        previous_correlations[feature] = correlation
        if score > best_score:
            best_position = candidate
            best_score = score
    order[position], order[best_position] = order[best_position], order[position]
