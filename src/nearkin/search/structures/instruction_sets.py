"""Selection of the fastest int8 instruction set that passes a self-test on this CPU."""

import os
import warnings
from functools import cache

import numpy as np

from nearkin.kernels.distance import NO_NORMS, DenseRows, KernelMetric, Manhattan
from nearkin.kernels.int8_dot import (
    FEATURE_BLOCK_SIZE,
    QUAD_SIZE,
    InstructionSet,
    detect_instruction_sets,
)
from nearkin.kernels.quantization import TERM_COUNT, QuantizedTiles
from nearkin.kernels.simd import TILE_SIZE
from nearkin.kernels.tiles import Int8Prefilter, sum_first_tile
from nearkin.search.structures.quantizer import ScalarQuantizer
from nearkin.search.structures.workspace import allocate_tile_codes


def select_instruction_set(metric: KernelMetric) -> InstructionSet:
    """Return the fastest correct set, starting from the one that `NEARKIN_KERNEL` names."""
    metric_class: type = type(metric)
    return _select_for_class(metric_class, os.environ.get("NEARKIN_KERNEL") or "auto")


@cache
def _select_for_class(metric_class: type, requested: str) -> InstructionSet:
    instruction_sets = detect_instruction_sets()
    names = list(instruction_sets)
    options = ["auto", "portable", *names]
    if requested not in options:
        raise ValueError(f"NEARKIN_KERNEL is {requested!r}. This CPU allows: {', '.join(options)}.")
    excluded = {"amx", "vnni", "avxvnni"} if requested == "portable" else set()
    if metric_class is Manhattan:
        excluded.add("amx")
    for name in names[names.index(requested) if requested in names else 0 :]:
        if name in excluded:
            continue
        if is_self_test_correct(metric_class(), instruction_sets[name]):
            return instruction_sets[name]
        warnings.warn(
            f"The {name} kernel computes wrong sums on this CPU, and is not used.", stacklevel=2
        )
    raise RuntimeError("No int8 kernel computes correct sums on this CPU.")


def is_self_test_correct(metric: KernelMetric, instruction_set: InstructionSet) -> bool:
    """Compare the sums of one tile with NumPy's integer arithmetic, at the extreme codes too."""
    n_features = 2 * FEATURE_BLOCK_SIZE + 3 * QUAD_SIZE
    values = np.random.default_rng(0).standard_normal((TILE_SIZE, n_features))
    values[:2] = [[9], [-9]]
    values[2:4] = 0
    values[2:4, :2] = [[9], [-9]]
    values[4:12] **= 5
    sample = np.stack([values[0], values[1], np.zeros(n_features)])
    quantizer = ScalarQuantizer.from_sample(metric, instruction_set, sample)
    batch = quantizer.quantize_batch(DenseRows(values, NO_NORMS))
    code_offset = quantizer.params.code_offset
    codes = batch.quantized.codes.view(np.int8)[:, :n_features]
    # The rows are the queries in reverse order.
    if isinstance(metric, Manhattan):
        query_codes = (codes.view(np.uint8) if code_offset else codes).astype(np.int64)
        row_codes = query_codes[::-1]
        expected = np.minimum(query_codes[:, None], row_codes).sum(axis=2)
    else:
        query_codes = codes.astype(np.int64)
        row_codes = query_codes[::-1] + code_offset
        expected = query_codes @ query_codes[::-1].T
    tile_codes = allocate_tile_codes(1, n_features // QUAD_SIZE)
    tile_codes[0] = row_codes.astype(np.uint8).view(np.int32).T
    terms = np.empty((1, TERM_COUNT, TILE_SIZE), np.float32)
    tiles = QuantizedTiles(tile_codes, terms, np.arange(TILE_SIZE))
    sum_first_tile(Int8Prefilter(metric, instruction_set, 1.0, tiles), batch, np.arange(TILE_SIZE))
    return np.array_equal(batch.group.sums[0], expected)
