"""The interface that all anomaly detectors share."""

__lazy_modules__ = ["sklearn.pipeline"]

from typing import NamedTuple, Protocol, runtime_checkable

from sklearn.pipeline import Pipeline

from nearkin.core.array_types import BoolArray, Float64Array, FloatArray, MatrixLike


class Assessment(NamedTuple):
    """A detector's results for a batch of rows.

    Attributes
    ----------
    scores : ndarray of shape (n_queries,)
        The anomaly scores. Larger is more anomalous.
    p_values : ndarray of shape (n_queries,) or None
        The probability that a normal row scores at least as high. None if the detector is not
        calibrated.
    flagged : ndarray of bool of shape (n_queries,) or None
        Whether each row is an anomaly. None if the detector has no threshold.

    Examples
    --------
    >>> import numpy as np
    >>> from nearkin import AnomalyDetector
    >>> X = np.random.default_rng(0).normal(size=(199, 2))
    >>> scores, p_values, flagged = AnomalyDetector().fit(X).assess([[9, 9]])
    >>> p_values, flagged
    (array([0.005]), array([ True]))
    """

    scores: FloatArray
    p_values: Float64Array | None = None
    flagged: BoolArray | None = None


@runtime_checkable
class Detector(Protocol):
    """A fitted estimator that scores new rows by how anomalous they are."""

    def assess(self, X: MatrixLike) -> Assessment:
        """Return the scores of the rows of `X`, with p-values and flags if it has them."""


def assess_rows(estimator: Detector | Pipeline, X: MatrixLike) -> Assessment:
    """Assess `X` with a detector, or with a pipeline whose last step is a detector."""
    if isinstance(estimator, Detector):
        return estimator.assess(X)
    if not isinstance(estimator, Pipeline):
        raise TypeError(
            "estimator must be a detector or a Pipeline that ends in one, "
            f"got {type(estimator).__name__}."
        )
    *transformers, final_step = (step for _, step in estimator.steps)
    for transformer in transformers:
        if transformer not in (None, "passthrough"):
            X = transformer.transform(X)
    return assess_rows(final_step, X)
