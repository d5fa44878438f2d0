"""Neighborhood components analysis, in memory that is linear in n_samples."""

# Slow to import, and `transform` does not need them.
__lazy_modules__ = ["sklearn.decomposition", "sklearn.discriminant_analysis"]

import time
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Annotated, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize
from scipy.sparse import csr_array, issparse
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_array, check_random_state, check_X_y
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from nearkin.core.array_types import (
    Float64Array,
    FloatArray,
    Int64Array,
    MatrixLike,
    RandomStateLike,
)
from nearkin.core.errors import warn_user
from nearkin.core.parallel import check_n_jobs, limit_blas_threads
from nearkin.core.stored_classes import stored_class
from nearkin.core.stored_fields import Stored
from nearkin.estimators.base import Estimator, FittedAttribute, MatrixFittedState
from nearkin.estimators.metric_learning.nca_objective import NCAObjective, make_nca_objective
from nearkin.estimators.sklearn_compat import (
    N_JOBS,
    POSITIVE_INTEGER,
    Interval,
    ParameterConstraints,
    StrOptions,
)
from nearkin.estimators.validation import validate_training_input

_SPARSE_INITS = ["pca", "random", "identity"]


@dataclass(frozen=True, kw_only=True, eq=False)
class NCAState(MatrixFittedState):
    """The learned projection."""

    components: Annotated[Float64Array, Stored("components_", shape=(None, "n_features_in"))]
    n_iter: Annotated[int, Stored("n_iter_")]
    random_state: Annotated[np.random.RandomState, Stored("random_state_")]


@stored_class("NeighborhoodComponentsAnalysis")
class NeighborhoodComponentsAnalysis(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator[NCAState]
):
    """Learn a linear projection under which nearest neighbors tend to have the same class.

    Parameters
    ----------
    n_components : int, optional
        The number of output features. None is n_features.
    init : str or ndarray of shape (n_components, n_features), default="auto"
        The initial projection: "pca", "lda", "identity", "random", or an array. "auto" is "lda" if
        n_components < n_classes, else "pca" if n_components < min(n_samples, n_features), else
        "identity". Sparse input supports neither "auto" nor "lda".
    warm_start : bool, default=False
        Whether `fit` starts from the previous `components_`, if there are any.
    max_iter : int, default=50
        The maximum number of L-BFGS iterations.
    tol : float, default=1e-5
        The convergence tolerance of L-BFGS.
    callback : callable, optional
        Called after each iteration, with the flattened projection and the iteration number.
    verbose : int, default=0
        Progress is printed if this is positive.
    random_state : int or RandomState, optional
        The seed of the initializations "pca" and "random".
    n_jobs : int, optional
        The number of threads. None is every core that the process may use.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The learned projection.
    n_iter_ : int
        The number of iterations, counting the initial projection as one.
    random_state_ : RandomState
        The generator that the initialization used.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        The column names seen in `fit`. Defined only if they are all strings.

    Examples
    --------
    >>> import numpy as np
    >>> from nearkin import NeighborhoodComponentsAnalysis
    >>> X, y = [[0, 0], [0, 1], [3, 0], [3, 1]], ["low", "high", "low", "high"]
    >>> nca = NeighborhoodComponentsAnalysis(n_components=1, init=np.ones((1, 2))).fit(X, y)
    >>> int(abs(nca.components_).argmax())
    1
    """

    _parameter_constraints: ClassVar[ParameterConstraints] = {
        "n_components": [*POSITIVE_INTEGER, None],
        "init": [StrOptions({"auto", "pca", "lda", "identity", "random"}), np.ndarray],
        "warm_start": ["boolean"],
        "max_iter": POSITIVE_INTEGER,
        "tol": [Interval(Real, 0, None, closed="left")],
        "callback": [callable, None],
        "verbose": ["verbose"],
        "random_state": ["random_state"],
        "n_jobs": N_JOBS,
    }
    _state_class = NCAState

    components_ = FittedAttribute[Float64Array]()
    n_iter_ = FittedAttribute[int]()
    random_state_ = FittedAttribute[np.random.RandomState]()

    def __init__(
        self,
        n_components: int | None = None,
        *,
        init: str | FloatArray = "auto",
        warm_start: bool = False,
        max_iter: int = 50,
        tol: float = 1e-5,
        callback: Callable[[Float64Array, int], object] | None = None,
        verbose: int = 0,
        random_state: RandomStateLike = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.init = init
        self.warm_start = warm_start
        self.max_iter = max_iter
        self.tol = tol
        self.callback = callback
        self.verbose = verbose
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: MatrixLike, y: ArrayLike) -> Self:
        """Learn the projection.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The training rows.
        y : array-like of shape (n_samples,)
            The class labels.

        Returns
        -------
        Self
            The fitted estimator.

        Raises
        ------
        ValueError
            If `X` is sparse and `init` is "auto" or "lda", or if squared distances overflow.

        Examples
        --------
        >>> from nearkin import NeighborhoodComponentsAnalysis
        >>> X, y = [[0, 0], [0, 1], [3, 0], [3, 1]], [0, 1, 0, 1]
        >>> NeighborhoodComponentsAnalysis().fit(X, y).components_.shape
        (2, 2)
        """
        return self._fit_state(self._build_state, X, y)

    def transform(self, X: MatrixLike) -> Float64Array:
        """Project rows with `components_`.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_queries, n_features)
            The rows to project.

        Returns
        -------
        ndarray of shape (n_queries, n_components)
            The projected rows.

        Examples
        --------
        >>> from nearkin import NeighborhoodComponentsAnalysis
        >>> X, y = [[0, 0], [0, 1], [3, 0], [3, 1]], [0, 1, 0, 1]
        >>> NeighborhoodComponentsAnalysis(1, init="identity").fit(X, y).transform(X).shape
        (4, 1)
        """
        components = self._get_state().components
        rows = validate_data(self, X, reset=False, accept_sparse=("csr", "csc"))
        with limit_blas_threads(self.n_jobs):
            return rows @ components.T

    def _build_state(self, X: MatrixLike, y: ArrayLike) -> NCAState:
        check_n_jobs(self.n_jobs)
        validated = validate_training_input(self, X, accept_sparse=True)
        rows, targets = check_X_y(
            validated.rows, y, "csr", dtype=np.float64, ensure_min_samples=2, estimator=self
        )
        if issparse(rows):
            rows = csr_array(rows)
        check_classification_targets(targets)
        labels = np.unique(targets, return_inverse=True)[1]
        previous_components = getattr(self, "components_", None) if self.warm_start else None
        self._check_shapes(validated.n_features, previous_components)
        random_state = check_random_state(self.random_state)
        start_time = time.perf_counter()
        initial_components = previous_components
        if initial_components is None:
            with limit_blas_threads(self.n_jobs):
                initial_components = self._initialize_components(rows, labels, random_state)
        objective = make_nca_objective(rows, labels, self.n_jobs)
        components, n_iter = self._minimize_objective(objective, initial_components)
        if self.verbose:
            self._print_message(f"Training took {time.perf_counter() - start_time:8.2f}s.")
        return NCAState(
            n_features_in=validated.n_features,
            feature_names_in=validated.feature_names,
            components=components,
            n_iter=n_iter,
            random_state=random_state,
        )

    def _check_shapes(self, n_features: int, previous_components: Float64Array | None) -> None:
        # The messages are scikit-learn's, because callers may match them.
        n_components_phrase = (
            "The preferred dimensionality of the projected space `n_components` "
            f"({self.n_components})"
        )
        init_phrase = "the given linear transformation `init`"
        if self.n_components is not None and self.n_components > n_features:
            raise ValueError(
                f"{n_components_phrase} cannot be greater than the given data dimensionality "
                f"({n_features})!"
            )
        if previous_components is not None and previous_components.shape[1] != n_features:
            raise ValueError(
                f"The new inputs dimensionality ({n_features}) does not match the input "
                "dimensionality of the previously learned transformation "
                f"({previous_components.shape[1]})."
            )
        if isinstance(self.init, str):
            return
        n_outputs, n_inputs = check_array(self.init, input_name="init").shape
        if n_inputs != n_features:
            raise ValueError(
                f"The input dimensionality ({n_inputs}) of {init_phrase} must match the "
                f"dimensionality of the given inputs `X` ({n_features})."
            )
        if n_outputs > n_inputs:
            raise ValueError(
                f"The output dimensionality ({n_outputs}) of {init_phrase} cannot be greater than "
                f"its input dimensionality ({n_inputs})."
            )
        if self.n_components not in (None, n_outputs):
            raise ValueError(
                f"{n_components_phrase} does not match the output dimensionality of {init_phrase} "
                f"({n_outputs})!"
            )

    def _initialize_components(
        self,
        rows: Float64Array | csr_array,
        labels: Int64Array,
        random_state: np.random.RandomState,
    ) -> Float64Array:
        """Return the projection that `init` specifies, shape (n_components, n_features)."""
        if not isinstance(self.init, str):
            return np.asarray(self.init, np.float64)
        method = self.init
        if issparse(rows) and method not in _SPARSE_INITS:
            raise ValueError(
                f"Sparse input is only supported for init in {_SPARSE_INITS}, got init={method!r}."
            )
        n_features = rows.shape[1]
        n_components = self.n_components or n_features
        if method == "auto":
            unsupervised_method = "pca" if n_components < min(rows.shape) else "identity"
            method = "lda" if n_components <= labels.max() else unsupervised_method
        if method == "identity":
            return np.eye(n_components, n_features)
        if method == "random":
            return random_state.standard_normal((n_components, n_features))
        start_time = time.perf_counter()
        if method == "pca":
            components = PCA(n_components, random_state=random_state).fit(rows).components_
        else:
            lda = LinearDiscriminantAnalysis(n_components=n_components)
            components = lda.fit(rows, labels).scalings_.T
        if self.verbose:
            description = "principal" if method == "pca" else "most discriminative"
            elapsed = time.perf_counter() - start_time
            print(f"Finding {description} components... done in {elapsed:5.2f}s")
        return components[:n_components]

    def _minimize_objective(
        self, objective: NCAObjective, initial_components: Float64Array
    ) -> tuple[Float64Array, int]:
        """Run L-BFGS, and return `components_` and `n_iter_`."""
        n_iter = 1

        def finish_iteration(flat_components: Float64Array) -> None:
            nonlocal n_iter
            if self.callback is not None:
                self.callback(flat_components, n_iter)
            n_iter += 1

        def evaluate_and_print(flat_components: Float64Array) -> tuple[float, FloatArray]:
            start_time = time.perf_counter()
            loss, gradient = objective(flat_components)
            elapsed = time.perf_counter() - start_time
            self._print_message(f"{n_iter:>10} {-loss:>20.6e} {elapsed:>10.2f}")
            return loss, gradient

        if self.verbose:
            header = f"{'Iteration':>10} {'Objective Value':>20} {'Time(s)':>10}"
            for line in ("", header, "-" * len(header)):
                self._print_message(line)
        # L-BFGS's own products are small, and its BLAS threads would contend with the objective's.
        with limit_blas_threads(1):
            result = minimize(
                evaluate_and_print if self.verbose else objective,
                initial_components.ravel(),
                method="L-BFGS-B",
                jac=True,
                tol=self.tol,
                options={"maxiter": self.max_iter},
                callback=finish_iteration,
            )
        if self.verbose and not result.success:
            message = f"[{type(self).__name__}] NCA did not converge: {result.message}"
            warn_user(message, ConvergenceWarning)
        return result.x.reshape(initial_components.shape), n_iter

    def _print_message(self, message: str) -> None:
        print(f"[{type(self).__name__}] {message}".rstrip(), flush=True)

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.sparse = not isinstance(self.init, str) or self.init in _SPARSE_INITS
        return tags
