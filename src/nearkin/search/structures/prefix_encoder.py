"""Prefixes: a vector's leading principal coordinates, and the norm of what they leave out.

Two prefixes are never farther apart than their vectors. See docs/exactness.md.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from nearkin.core.array_types import Float32Array, Float64Array
from nearkin.core.parallel import map_slices
from nearkin.kernels.cascade import project_codes
from nearkin.kernels.distance import NO_NORMS, DenseRows, Euclidean
from nearkin.kernels.quantization import FLOAT32_MARGIN, SCALE, QuantizedQueries
from nearkin.kernels.tiles import Int8Prefilter
from nearkin.search.steps import Step, run_steps
from nearkin.search.structures.quantizer import MAX_TRAINING_SAMPLES, ScalarQuantizer, select_codes

PREFIX_BATCH_SIZE = 512  # The float64 prefixes of a batch stay in the L2 cache.


class PrefixEncoder:
    """Computes the codes of prefixes from the codes of all features."""

    def __init__(
        self, full_quantizer: ScalarQuantizer, axes: Float32Array, row_codes: QuantizedQueries
    ) -> None:
        """`axes` has orthonormal columns: one fewer than a multiple of `TILE_SIZE`."""
        self._full_quantizer = full_quantizer
        self._axes = _quantize_axes(full_quantizer, axes)
        stride = -(-len(row_codes.codes) // MAX_TRAINING_SAMPLES)
        sample_codes = select_codes(row_codes, np.arange(0, len(row_codes.codes), stride))
        sample = np.empty((len(sample_codes.codes), axes.shape[1] + 1))
        self._bind_projection(sample_codes, sample)()
        quantizer = ScalarQuantizer.from_sample(
            Euclidean(), full_quantizer.instruction_set, np.nan_to_num(sample, posinf=0)
        )
        # Prefixes are in scaled coordinates already.
        self.quantizer = replace(quantizer, params=quantizer.params._replace(coordinate_scale=1.0))

    def encode_rows(self, codes: QuantizedQueries, n_jobs: int | None) -> QuantizedQueries:
        """Return the codes of the prefixes of `codes`. Their errors omit those of `codes`."""
        out = self.quantizer.allocate_codes(len(codes.codes))

        def encode_chunk(chunk: slice) -> None:
            run_steps(self.bind_encoding(select_codes(codes, chunk), select_codes(out, chunk)))

        map_slices(encode_chunk, len(codes.codes), n_jobs, min_chunk_size=4 * PREFIX_BATCH_SIZE)
        return out

    def bind_encoding(self, codes: QuantizedQueries, out: QuantizedQueries) -> list[Step]:
        """Return the steps that write what `encode_rows` returns to `out`."""
        n_vectors = len(codes.codes)
        buffer = np.empty((min(n_vectors, PREFIX_BATCH_SIZE), len(self.quantizer.params.center)))
        steps = []
        for start in range(0, n_vectors, PREFIX_BATCH_SIZE):
            batch = slice(start, start + PREFIX_BATCH_SIZE)
            prefixes = DenseRows(buffer[: n_vectors - start], NO_NORMS)
            steps.append(self._bind_projection(select_codes(codes, batch), prefixes.values))
            steps.append(self.quantizer.bind_quantization(prefixes, select_codes(out, batch)))
        return steps

    def _bind_projection(self, codes: QuantizedQueries, out: Float64Array) -> Step:
        batch = self._full_quantizer.wrap_codes(codes)
        return partial(project_codes, self._axes, batch, np.arange(len(out)), out)


def _quantize_axes(quantizer: ScalarQuantizer, axes: Float32Array) -> Int8Prefilter:
    """Quantize a basis of the span of `axes`, and scale it so that it lengthens no vector."""
    n_features, axis_count = axes.shape
    # A rotation spreads the variance over the prefix, so that its codes use their whole range.
    rotation = np.linalg.qr(np.random.default_rng(0).standard_normal((axis_count, axis_count))).Q
    params = quantizer.params._replace(center=np.zeros(n_features), coordinate_scale=1.0)
    quantizer = replace(quantizer, metric=Euclidean(), params=params)
    codes = quantizer.quantize_batch(DenseRows(rotation @ axes.T, NO_NORMS)).quantized
    decoded = quantizer.decode_codes(codes)
    spectral_norm = np.linalg.eigvalsh(decoded @ decoded.T)[-1] ** 0.5
    prefilter = quantizer.pack_prefilter(codes, np.arange(axis_count), 1)
    prefilter.tiles.terms[-1, SCALE, -1] = 0  # The residual's norm takes this slot.
    return prefilter._replace(coordinate_scale=(1 - FLOAT32_MARGIN) / float(spectral_norm))
