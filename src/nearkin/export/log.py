"""Read the log of samples that a device learned. runtime/nk_log.h defines the format."""

import json
import os
import warnings
import zlib
from pathlib import Path

import numpy as np

from nearkin.core.array_types import Float64Array, LabelArray
from nearkin.export.estimator_adapters import ClassifierAdapter, RegressorAdapter, make_adapter
from nearkin.export.pipelines import FittedModel, split_pipeline

RECORD_MARKER = 0x4E  # The first byte of each record. Erased memory holds only 0x00 or 0xFF.
_WORD_BYTES = 4
_HEADER_WORDS = 2  # The signature and its complement.
_ALL_ONES = 0xFFFFFFFF


def read_log(
    log: str | os.PathLike[str] | bytes, model: FittedModel
) -> tuple[Float64Array, LabelArray]:
    """Read the samples that a device logged, oldest first.

    A record that a power failure tore, or that is otherwise corrupt, is skipped with a warning.

    Parameters
    ----------
    log : str, path or bytes
        The path of the log, or its contents.
    model : estimator or Pipeline
        The exported classifier or regressor, or one fitted on the same features and classes.

    Returns
    -------
    X : ndarray of shape (n_samples, n_features)
        The raw features.
    y : ndarray of shape (n_samples,) or (n_samples, n_outputs)
        The labels or targets.

    Raises
    ------
    ValueError
        If `log` is not a device's log, or was written for other features or classes.

    Examples
    --------
    >>> from nearkin import KNeighborsClassifier
    >>> from nearkin.export import read_log
    >>> model = KNeighborsClassifier(1).fit([[0, 0], [5, 5]], ["near", "far"])
    >>> erased_flash = bytes([0xFF] * 4096)
    >>> X, y = read_log(erased_flash, model)
    >>> X.shape
    (0, 2)
    """
    steps = split_pipeline(model)
    adapter = make_adapter(steps.spec)
    if not isinstance(adapter, ClassifierAdapter | RegressorAdapter):
        raise ValueError(
            "Only classifiers and regressors that search their samples write a log, got "
            f"{steps.estimator_name}. Pass the exported model."
        )
    n_features = steps.n_features
    signature = compute_signature(n_features, adapter.n_targets, adapter.class_names)
    data = log if isinstance(log, bytes | bytearray) else Path(log).read_bytes()
    samples = _parse_records(data, n_features + adapter.n_targets, signature)
    X = samples[:, :n_features]
    targets = samples[:, n_features:]
    if isinstance(adapter, RegressorAdapter):
        return X, targets.reshape(-1, *adapter.spec.targets.shape[1:])

    class_indices = targets[:, 0]
    is_valid = np.isin(class_indices, np.arange(len(adapter.classes)))
    if not is_valid.all():
        sample_index = is_valid.argmin()
        raise ValueError(
            f"Sample {sample_index} of the log has the class index "
            f"{class_indices[sample_index]:g}, but the model has {len(adapter.classes)} classes."
        )
    return X, adapter.classes[class_indices.astype(np.intp)]


def compute_signature(n_features: int, n_targets: int, class_names: list[str] | None) -> int:
    """Hash the schema of a sample, which refitting leaves unchanged.

    Logs on devices store the result, so this function must never change.
    """
    schema = json.dumps([n_features, n_targets, class_names]).encode()
    return zlib.crc32(schema) & 0xFFFFFF00 | RECORD_MARKER


def _parse_records(data: bytes, sample_floats: int, signature: int) -> Float64Array:
    """Return the samples of the valid records, shape (n_samples, sample_floats)."""
    _check_signature(data, signature)
    record_words = _HEADER_WORDS + sample_floats + 1  # The last word is the checksum.
    record_count, tail_size = divmod(len(data), _WORD_BYTES * record_words)
    records = np.frombuffer(data, "<u4", record_count * record_words).reshape(-1, record_words)
    valid_indices = [
        index
        for index in np.flatnonzero(records[:, 0] == signature)
        if zlib.crc32(records[index, :-1].data) == records[index, -1]
    ]

    is_erased = (records == 0).all(axis=1) | (records == _ALL_ONES).all(axis=1)
    has_torn_tail = set(data[len(data) - tail_size :]) not in (set(), {0x00}, {0xFF})
    torn_count = record_count - len(valid_indices) - is_erased.sum() + has_torn_tail
    if torn_count and not valid_indices and data[0] != RECORD_MARKER:
        raise ValueError(
            "The data is not a device's log: it contains no valid record. Check its start offset."
        )
    if torn_count:
        warnings.warn(
            f"Left out {torn_count:,} torn or damaged record(s) of the log.", stacklevel=3
        )

    samples = records[valid_indices, _HEADER_WORDS:-1].view("<f4")
    is_finite = np.isfinite(samples).all(axis=1)
    if not is_finite.all():
        raise ValueError(
            f"Sample {is_finite.argmin()} of the log contains NaN or infinity, which a device "
            "never logs."
        )
    return samples.astype(np.float64)


def _check_signature(data: bytes, expected: int) -> None:
    """Raise ValueError if the first record has an intact signature other than `expected`."""
    if len(data) < _HEADER_WORDS * _WORD_BYTES or data[0] != RECORD_MARKER:
        return
    actual, complement = np.frombuffer(data, "<u4", _HEADER_WORDS).tolist()
    if actual ^ complement == _ALL_ONES and actual != expected:
        raise ValueError(
            "The log was written for other features or classes than this model's. "
            "Pass the model that was exported to the device."
        )
