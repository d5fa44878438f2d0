"""`AnomalyDetector`: scores, p-values, flags and explanations for arrays and raw data frames."""

from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Annotated, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OutlierMixin
from sklearn.utils import Tags

from nearkin.core.array_types import Float32Array, Float64Array, Int64Array, MatrixLike, ObjectArray
from nearkin.core.column_types import ColumnTypes, EncoderName
from nearkin.core.errors import warn_at_caller
from nearkin.core.formatting import quote_values
from nearkin.core.stored_classes import stored_class
from nearkin.core.stored_fields import Stored
from nearkin.estimators.anomaly.continuation import MIN_CONTINUING_ROWS, CounterCandidates
from nearkin.estimators.anomaly.explanation import AnomalyExplanation, explain_rows
from nearkin.estimators.anomaly.reference_set import (
    NoveltyParams,
    ReferenceSet,
    build_novelty_reference_set,
    build_outlier_reference_set,
    extend_reference_set,
)
from nearkin.estimators.anomaly.training_set import FeatureMap, list_counter_columns
from nearkin.estimators.base import FittedAttribute, FittedState
from nearkin.estimators.detector_protocol import Assessment
from nearkin.estimators.frame_estimator import FrameEstimator
from nearkin.estimators.novelty import requires_novelty
from nearkin.estimators.p_values import (
    compute_p_values,
    compute_threshold,
    count_flagged_ranks,
    warn_if_rate_is_unattainable,
)
from nearkin.estimators.sklearn_compat import (
    N_JOBS,
    RECALL,
    Interval,
    ParameterConstraints,
    validate_params,
)
from nearkin.preprocessing.column_encoders import DecodedValue
from nearkin.preprocessing.frame_adapter import RawColumns
from nearkin.preprocessing.frame_encoder import FrameEncoder


@dataclass(frozen=True, kw_only=True, eq=False)
class AnomalyDetectorState(FittedState):
    """The encoding of the columns, and the reference rows."""

    encoder: Annotated[FrameEncoder, Stored("encoder_")]
    reference_set: Annotated[ReferenceSet, Stored("baseline_")]

    @property
    def n_features_in(self) -> int:
        return self.encoder.n_features_in_

    @property
    def feature_names_in(self) -> ObjectArray | None:
        return self.encoder.feature_names_in_

    @cached_property
    def feature_map(self) -> FeatureMap:
        return FeatureMap(self.encoder, self.reference_set.monotonic_filter)

    @property
    def monotonic_columns(self) -> tuple[str, ...]:
        columns = self.encoder.columns_
        return tuple(columns[index].name for index in self.feature_map.monotonic_indices)

    @cached_property
    def _counter_candidates(self) -> CounterCandidates:
        return CounterCandidates(
            self.encoder, self.reference_set.raw_columns, self.feature_map.monotonic_indices
        )

    @cached_property
    def _states_by_counters(self) -> dict[tuple[int, ...], AnomalyDetectorState]:
        return {}

    def embed_rows(self, queries: RawColumns) -> Float32Array:
        """Return the encoded and scaled `queries`."""
        return self.reference_set.scaling.scale_features(self.feature_map.compute_features(queries))

    def select_scoring_state(
        self, queries: RawColumns, params: NoveltyParams
    ) -> AnomalyDetectorState:
        """Return this state or, if `queries` reveal counters, one that is fitted without them."""
        if queries.n_rows < MIN_CONTINUING_ROWS or not self.reference_set.is_novelty:
            return self
        counter_indices = tuple(self._counter_candidates.find_continued_columns(queries))
        if not counter_indices:
            return self
        state = self._states_by_counters.get(counter_indices)
        if state is None:
            known_indices = [*counter_indices, *list_counter_columns(self.feature_map)]
            encoder, reference_set = build_novelty_reference_set(
                self.encoder, self.reference_set.raw_columns, params, known_indices
            )
            state = AnomalyDetectorState(encoder=encoder, reference_set=reference_set)
            self._states_by_counters.clear()  # One entry bounds the memory.
            self._states_by_counters[counter_indices] = state
        names = [name for name in state.monotonic_columns if name not in self.monotonic_columns]
        if not names:  # No other column varies.
            return self
        warn_at_caller(
            f"These rows continue {quote_values(names)} beyond the training values, like a "
            "counter, so a new value there is no anomaly."
        )
        return state

    def check_consistency(self) -> None:
        self.encoder.check_raw_columns(self.reference_set.raw_columns)
        if self.reference_set.monotonic_filter is not None:
            self.reference_set.monotonic_filter.check_encoder(self.encoder)
        encoded_count = len(self.feature_map.roles)
        scaled_count = self.reference_set.scaling.n_features
        if scaled_count != encoded_count:
            raise ValueError(
                f"scaling has {scaled_count} features, but the encoder gives {encoded_count}."
            )


class _ScoredRows(NamedTuple):
    scores: Float64Array
    calibration_scores: Float64Array
    threshold: float


@stored_class("AnomalyDetector")
class AnomalyDetector(OutlierMixin, FrameEstimator[AnomalyDetectorState]):
    """Detect anomalous rows in an array or a raw data frame, and explain them by column.

    Columns may hold numbers, categories, dates, free text, image paths and missing values, and
    need no scaling.

    Parameters
    ----------
    false_alarm_rate : float, default=0.01
        The fraction of new normal rows to flag, in (0, 1). With `novelty=False`, the fraction of
        the training rows to flag.
    novelty : bool, default=True
        True fits on mostly normal rows, and scores new rows. False scores the training rows.
    column_types : dict, optional
        "text", "image" or "categorical" by column name or position, in place of the inferred type.
    text_encoder : str or path-like, optional
        "ngrams", or the hub name or the directory of a pretrained model. By default, a pretrained
        model if the `encoders` extra is installed, and otherwise n-grams.
    image_encoder : str or path-like, optional
        The hub name or the directory of the pretrained model for columns of image paths.
    recall : float, default=1.0
        Below 1, the search is approximate, and finds this fraction of the true neighbors.
    n_jobs : int, optional
        The number of threads. None is every core that the process may use.

    Attributes
    ----------
    anomaly_scores_ : ndarray of shape (n_scores,)
        With `novelty=False`, the score of each training row. Otherwise the sorted calibration
        scores, from which p-values are computed.
    threshold_ : float
        A row with a greater anomaly score is flagged.
    offset_ : float
        The threshold on the scale of `score_samples`.
    encoder_ : FrameEncoder
        The encoding of the columns.
    monotonic_columns_ : tuple of str
        The dates, counters and other columns that only grow. Of these, only calendar cycles and
        extreme values count towards a score.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        The column names seen in `fit`, if there were any.

    Examples
    --------
    >>> import numpy as np
    >>> import polars as pl
    >>> from nearkin import AnomalyDetector
    >>> rng = np.random.default_rng(0)
    >>> size = rng.choice(["small", "large"], 500)
    >>> kg = np.where(size == "small", 2, 30) * rng.uniform(0.9, 1.1, 500)
    >>> detector = AnomalyDetector().fit(pl.DataFrame({"size": size, "kg": kg}))
    >>> parcels = pl.DataFrame({"size": ["large", "large"], "kg": [31, 310]})
    >>> detector.predict(parcels)
    array([ 1, -1])
    >>> print(detector.explain(parcels)[1])  # doctest: +ELLIPSIS
    kg is 310 (neighbours suggest 32...)
    """

    _state_class = AnomalyDetectorState
    _parameter_constraints: ClassVar[ParameterConstraints] = {
        "false_alarm_rate": [Interval(Real, 0, 1, closed="neither")],
        "novelty": ["boolean"],
        **FrameEstimator._parameter_constraints,
        "recall": RECALL,
        "n_jobs": N_JOBS,
    }

    encoder_ = FittedAttribute[FrameEncoder]()
    monotonic_columns_ = FittedAttribute[tuple[str, ...]]()
    reference_set_ = FittedAttribute[ReferenceSet]()

    def __init__(
        self,
        false_alarm_rate: float = 0.01,
        novelty: bool = True,
        *,
        column_types: ColumnTypes | None = None,
        text_encoder: EncoderName | None = None,
        image_encoder: EncoderName | None = None,
        recall: float = 1.0,
        n_jobs: int | None = None,
    ) -> None:
        self.false_alarm_rate = false_alarm_rate
        self.novelty = novelty
        self.column_types = column_types
        self.text_encoder = text_encoder
        self.image_encoder = image_encoder
        self.recall = recall
        self.n_jobs = n_jobs

    def fit(self, X: MatrixLike, y: object = None) -> Self:
        """Fit on rows that are mostly normal.

        Parameters
        ----------
        X : array-like or data frame of shape (n_samples, n_features)
            The training rows, at least two. A few anomalies among them are tolerated.
        y : object, optional
            Ignored.

        Returns
        -------
        AnomalyDetector
            The fitted detector.

        Warns
        -----
        UserWarning
            If `n_samples` is too small for `false_alarm_rate`, or a column is not used.

        Examples
        --------
        >>> from nearkin import AnomalyDetector
        >>> AnomalyDetector().fit([[x] for x in range(100)]).n_features_in_
        1
        """
        self._fit_state(self._build_state, X)
        self._warn_monotonic_columns(reported_indices=[])
        self._warn_if_rate_is_unattainable()
        return self

    @requires_novelty(True)
    def partial_fit(self, X: MatrixLike, y: object = None) -> Self:
        """Add rows. After every 3% of growth, the detector is fitted again on all of them.

        Parameters
        ----------
        X : array-like or data frame of shape (n_samples, n_features)
            The rows to add. On an unfitted detector, this is `fit`.
        y : object, optional
            Ignored.

        Returns
        -------
        AnomalyDetector
            The updated detector. A call that fails changes nothing.

        Examples
        --------
        >>> from nearkin import AnomalyDetector
        >>> detector = AnomalyDetector().fit([[x] for x in range(100)])
        >>> len(detector.partial_fit([[10.5], [20.5]]).anomaly_scores_)
        102
        """
        is_fitted = self.__sklearn_is_fitted__()
        reported_indices = self._state.feature_map.monotonic_indices if is_fitted else []
        self._update_state(self._build_state, self._extend_state, X)
        self._warn_monotonic_columns(reported_indices)
        self._warn_if_rate_is_unattainable()
        return self

    @requires_novelty(False)
    def fit_predict(self, X: MatrixLike, y: object = None) -> Int64Array:
        """Fit on `X`, and label its rows. Requires `novelty=False`.

        Parameters
        ----------
        X : array-like or data frame of shape (n_samples, n_features)
            The rows to label.
        y : object, optional
            Ignored.

        Returns
        -------
        ndarray of shape (n_samples,)
            -1 for the fraction `false_alarm_rate` with the highest scores, and 1 for the others.

        Examples
        --------
        >>> from nearkin import AnomalyDetector
        >>> X = [[x] for x in range(9)] + [[50]]
        >>> AnomalyDetector(0.1, novelty=False).fit_predict(X)
        array([ 1,  1,  1,  1,  1,  1,  1,  1,  1, -1])
        """
        scores = self.fit(X).anomaly_scores_
        return np.where(scores > self._compute_threshold(scores), -1, 1)

    @requires_novelty(True)
    def assess(self, X: MatrixLike) -> Assessment:
        """Compute the anomaly scores, p-values and flags of new rows, from one search.

        Parameters
        ----------
        X : array-like or data frame of shape (n_queries, n_features)
            The rows to assess.

        Returns
        -------
        Assessment
            The `scores`, `p_values` and `flagged` mask, each of shape (n_queries,).

        Examples
        --------
        >>> from nearkin import AnomalyDetector
        >>> detector = AnomalyDetector().fit([[x] for x in range(100)])
        >>> detector.assess([[50], [500]]).flagged
        array([False,  True])
        """
        scores, calibration_scores, threshold = self._score_rows(X)
        return Assessment(scores, compute_p_values(calibration_scores, scores), scores > threshold)

    @requires_novelty(True)
    def predict(self, X: MatrixLike) -> Int64Array:
        """Label new rows.

        Parameters
        ----------
        X : array-like or data frame of shape (n_queries, n_features)
            The rows to label.

        Returns
        -------
        ndarray of shape (n_queries,)
            -1 for an anomaly, and 1 for a normal row.

        Examples
        --------
        >>> from nearkin import AnomalyDetector
        >>> AnomalyDetector().fit([[x] for x in range(100)]).predict([[50], [500]])
        array([ 1, -1])
        """
        scores, _, threshold = self._score_rows(X)
        return np.where(scores > threshold, -1, 1)

    @requires_novelty(True)
    def score_samples(self, X: MatrixLike) -> Float64Array:
        """Compute the negated anomaly scores of new rows.

        Parameters
        ----------
        X : array-like or data frame of shape (n_queries, n_features)
            The rows to score.

        Returns
        -------
        ndarray of shape (n_queries,)
            As in scikit-learn, larger is more normal.

        Examples
        --------
        >>> from nearkin import AnomalyDetector
        >>> detector = AnomalyDetector().fit([[x] for x in range(100)])
        >>> print(detector.score_samples([[50], [500], [60]]).argmin())
        1
        """
        return -self._score_rows(X).scores

    @requires_novelty(True)
    def decision_function(self, X: MatrixLike) -> Float64Array:
        """Compute `score_samples` less `offset_`.

        Parameters
        ----------
        X : array-like or data frame of shape (n_queries, n_features)
            The rows to score.

        Returns
        -------
        ndarray of shape (n_queries,)
            Negative for an anomaly.

        Examples
        --------
        >>> from nearkin import AnomalyDetector
        >>> detector = AnomalyDetector().fit([[x] for x in range(100)])
        >>> detector.decision_function([[50], [500]]) < 0
        array([False,  True])
        """
        scores, _, threshold = self._score_rows(X)
        return threshold - scores

    @requires_novelty(True)
    def p_values(self, X: MatrixLike) -> Float64Array:
        """Compute the conformal p-values of new rows.

        Parameters
        ----------
        X : array-like or data frame of shape (n_queries, n_features)
            The rows to score.

        Returns
        -------
        ndarray of shape (n_queries,)
            The probability that a normal row scores at least as high.

        Examples
        --------
        >>> from nearkin import AnomalyDetector
        >>> AnomalyDetector().fit([[x] for x in range(199)]).p_values([[1000]])
        array([0.005])
        """
        scores, calibration_scores, _ = self._score_rows(X)
        return compute_p_values(calibration_scores, scores)

    def explain(
        self, X: MatrixLike, rows: ArrayLike | None = None, *, most_reasons: int = 5
    ) -> list[AnomalyExplanation]:
        """Attribute the anomaly score of each row to its columns.

        Parameters
        ----------
        X : array-like or data frame of shape (n_queries, n_features)
            The rows to explain.
        rows : array-like of int or bool, optional
            The indices or the mask of the rows of `X` to explain. None is all rows.
        most_reasons : int, default=5
            The maximum number of columns in an explanation.

        Returns
        -------
        list of AnomalyExplanation
            One for each selected row.

        Examples
        --------
        >>> from nearkin import AnomalyDetector
        >>> detector = AnomalyDetector().fit([[x, 5] for x in range(100)])
        >>> print(detector.explain([[50, 7]])[0])
        x1 is 7 (neighbours suggest 5)
        """
        state = self._get_checked_state()
        if most_reasons < 1:
            raise ValueError(f"most_reasons must be at least 1, got {most_reasons}.")
        queries = state.encoder.read_columns(X)
        scoring_state = state.select_scoring_state(queries, self._get_novelty_params())
        if rows is not None:
            queries = queries.take_rows(_to_row_indices(rows, queries.n_rows))
        reference_set = scoring_state.reference_set
        explanations = list(
            explain_rows(scoring_state.encoder, reference_set, queries, most_reasons)
        )
        if scoring_state is state:
            return explanations
        scores = np.array([explanation.score for explanation in explanations])
        scores = self._align_scores(scores, scoring_state, state)
        return [
            replace(explanation, score=score)
            for explanation, score in zip(explanations, scores.tolist(), strict=True)
        ]

    def embed(self, X: MatrixLike) -> Float32Array:
        """Transform rows to the space in which neighbors are searched.

        Parameters
        ----------
        X : array-like or data frame of shape (n_queries, n_features)
            The rows to transform.

        Returns
        -------
        ndarray of shape (n_queries, n_encoded_features)
            The encoded and scaled rows.

        Examples
        --------
        >>> from nearkin import AnomalyDetector
        >>> detector = AnomalyDetector().fit([[x % 11, x % 13] for x in range(100)])
        >>> detector.embed([[5, 3]]).shape
        (1, 2)
        """
        state = self._get_checked_state()
        return state.embed_rows(state.encoder.read_columns(X))

    def get_training_row(self, row_index: int) -> dict[str, DecodedValue]:
        """Return the original values of a training row, such as a neighbor in an explanation.

        Parameters
        ----------
        row_index : int
            The position of the row among all rows passed to `fit` and `partial_fit`.

        Returns
        -------
        dict of str to object
            The values by column name. A missing value is None.

        Examples
        --------
        >>> from nearkin import AnomalyDetector
        >>> AnomalyDetector().fit([[x, 5] for x in range(100)]).get_training_row(42)
        {'x0': 42, 'x1': 5}
        """
        state = self._get_state()
        return state.encoder.decode_row(state.reference_set.raw_columns, row_index)

    @property
    def anomaly_scores_(self) -> Float64Array:
        """The training rows' scores if `novelty=False`, and else the sorted calibration scores."""
        return self._get_checked_state().reference_set.scores

    @property
    def threshold_(self) -> float:
        """The anomaly score above which a row is flagged."""
        return self._compute_threshold(self.anomaly_scores_)

    @property
    def offset_(self) -> float:
        """The threshold on the scale of `score_samples`."""
        return -self.threshold_

    def _build_state(self, X: MatrixLike) -> AnomalyDetectorState:
        encoder = self._create_encoder()
        raw_columns = encoder.fit_read(X, n_jobs=self.n_jobs)
        if raw_columns.n_rows < 2:
            raise ValueError(
                f"AnomalyDetector requires n_samples >= 2, got n_samples={raw_columns.n_rows}."
            )
        if self.novelty:
            params = self._get_novelty_params()
            encoder, reference_set = build_novelty_reference_set(encoder, raw_columns, params)
        else:
            reference_set = build_outlier_reference_set(encoder, raw_columns, self.n_jobs)
        return AnomalyDetectorState(encoder=encoder, reference_set=reference_set)

    def _extend_state(self, state: AnomalyDetectorState, X: MatrixLike) -> AnomalyDetectorState:
        validate_params(self)
        self._check_novelty(state)
        encoder, reference_set = extend_reference_set(
            state.reference_set,
            state.encoder,
            state.encoder.read_columns(X),
            self._get_novelty_params(),
        )
        return AnomalyDetectorState(encoder=encoder, reference_set=reference_set)

    def _score_rows(self, X: MatrixLike) -> _ScoredRows:
        state = self._get_checked_state()
        queries = state.encoder.read_columns(X)
        scoring_state = state.select_scoring_state(queries, self._get_novelty_params())
        scores = scoring_state.reference_set.scorer.compute_scores(
            scoring_state.embed_rows(queries)
        )
        calibration_scores = scoring_state.reference_set.scores
        if scoring_state is not state:
            scores = self._align_scores(scores, scoring_state, state)
            calibration_scores = self._align_scores(calibration_scores, scoring_state, state)
        threshold = self._compute_threshold(state.reference_set.scores)
        return _ScoredRows(scores, calibration_scores, threshold)

    def _align_scores(
        self, scores: Float64Array, source: AnomalyDetectorState, target: AnomalyDetectorState
    ) -> Float64Array:
        """Shift the `scores` of `source`, so that the threshold of `target` applies to them."""
        margins = scores - self._compute_threshold(source.reference_set.scores)
        return margins + self._compute_threshold(target.reference_set.scores)

    def _get_novelty_params(self) -> NoveltyParams:
        return NoveltyParams(
            false_alarm_rate=self.false_alarm_rate, recall=self.recall, n_jobs=self.n_jobs
        )

    def _get_checked_state(self) -> AnomalyDetectorState:
        state = self._get_state()
        self._check_novelty(state)
        return state

    def _check_novelty(self, state: AnomalyDetectorState) -> None:
        if state.reference_set.is_novelty != self.novelty:
            raise ValueError(
                f"novelty={self.novelty}, but the detector was fitted with "
                f"novelty={not self.novelty}. Restore the parameter, or fit again."
            )

    def _compute_threshold(self, scores: Float64Array) -> float:
        """Return the highest score that is not flagged, given the reference set's `scores`."""
        if self.novelty:
            return compute_threshold(scores, self.false_alarm_rate)
        flagged_count = max(1, count_flagged_ranks(len(scores), self.false_alarm_rate))
        return float(np.sort(scores)[max(0, len(scores) - flagged_count - 1)])

    def _warn_monotonic_columns(self, reported_indices: list[int]) -> None:
        state = self._state
        monotonic_filter = state.reference_set.monotonic_filter
        if monotonic_filter is not None and state.feature_map.monotonic_indices != reported_indices:
            monotonic_filter.warn_unused_columns(state.encoder, reported_indices, stacklevel=4)

    def _warn_if_rate_is_unattainable(self) -> None:
        score_count = len(self.anomaly_scores_)
        noun = "distinct rows" if score_count < self.reference_set_.n_samples else "rows"
        warn_if_rate_is_unattainable(score_count, self.false_alarm_rate, noun, self.novelty)

    def _check_stored_fields(self) -> None:
        super()._check_stored_fields()
        if self.__sklearn_is_fitted__():
            self._check_novelty(self._state)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        return tags


def _to_row_indices(rows: ArrayLike, row_count: int) -> Int64Array:
    """Convert indices or a mask to nonnegative indices."""
    selector = np.ravel(rows)
    try:
        # An empty list has a float dtype, which cannot index.
        return np.arange(row_count)[selector if selector.size else slice(0)]
    except IndexError as error:
        raise ValueError(f"rows must select among the {row_count:,} rows of X: {error}.") from None
