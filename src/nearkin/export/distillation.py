"""Distill any classifier, the teacher, into a ProtoNN student that fits a size budget."""

__lazy_modules__ = ["sklearn.impute"]

import warnings

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.impute import KNNImputer

from nearkin.core.array_types import Float64Array, IntegerArray, LabelArray, NumericArray
from nearkin.core.errors import Parameter, ParameterError
from nearkin.estimators.export_spec import DistillationSpec, NeighborsClassifierSpec
from nearkin.estimators.neighbors.metric_adapter import decode_missing_values
from nearkin.estimators.protonn.fitting import fit_prototypes
from nearkin.export.affine import AffineTransform
from nearkin.export.errors import UnsupportedModelError
from nearkin.export.pipelines import PipelineSteps, as_dense
from nearkin.export.program import Program
from nearkin.export.prototypes import PrototypeExporter
from nearkin.export.validation import MIN_VALIDATION_ROWS, Agreement, interpolate_rows

MAX_TRAINING_ROWS = 50_000
MAX_IMPUTATION_DONORS = 2000
HOLDOUT_DIVISOR = 5  # One row in this many is held out.


def distill_classifier(
    steps: PipelineSteps, X_validation: Float64Array | None, max_bytes: int
) -> tuple[Program, Agreement]:
    """Return the student's program, and its agreement on rows that it was not fitted on."""
    rng = np.random.RandomState(0)
    X = _recover_training_rows(steps, rng)
    description = "training rows"
    if X is None:
        if X_validation is None:
            raise ParameterError(
                "Distillation needs raw training rows, and the model does not retain them. Pass "
                "them, or similar rows, as ",
                Parameter("validation"),
                f", or fit ProtoNNClassifier(max_bytes={max_bytes}) on them.",
            )
        X = X_validation
        X_validation = None
        description = "validation rows"
    X = X[rng.permutation(len(X))[:MAX_TRAINING_ROWS]]

    student = _fit_student(steps, X, max_bytes, rng)
    evaluated_student = student
    if X_validation is not None:
        description = "validation rows"
    elif len(X) < HOLDOUT_DIVISOR:
        X_validation = X
    else:
        X_validation, X_train = np.split(X, [len(X) // HOLDOUT_DIVISOR])
        evaluated_student = _fit_student(steps, X_train, max_bytes, rng)
        description += ", held out of a trial fit"
    expected = _predict_class_indices(steps.pipeline, steps.estimator.classes_, X_validation)
    is_equal = evaluated_student.predict_on_device(X_validation) == expected

    program = student.build_program()
    program.method += f" that imitates the {steps.estimator_name}"
    return program, Agreement.from_mask(is_equal, description)


def _fit_student(
    steps: PipelineSteps, X: NumericArray, max_bytes: int, rng: np.random.RandomState
) -> PrototypeExporter:
    """Fit ProtoNN to the teacher's predictions on the raw rows `X`, augmented if they are few."""
    # A radius classifier may raise on an interpolated row, which can have no neighbors.
    uses_radius = isinstance(steps.spec, NeighborsClassifierSpec) and steps.spec.n_neighbors is None
    if len(X) < MIN_VALIDATION_ROWS and not uses_radius:
        interpolated_rows, _ = interpolate_rows(X, MIN_VALIDATION_ROWS - len(X), rng)
        X = np.vstack([X, interpolated_rows])
    classes = steps.estimator.classes_
    class_indices = _predict_class_indices(steps.pipeline, classes, X)
    has_class = class_indices >= 0
    prototypes = fit_prototypes(X[has_class], class_indices[has_class], classes, max_bytes, rng)
    return PrototypeExporter(prototypes, classes, AffineTransform.from_scaling(steps.n_features))


def _predict_class_indices(
    teacher: BaseEstimator, classes: LabelArray, X: NumericArray
) -> IntegerArray:
    """Return each prediction's index in `classes`, or -1 for an outlier label."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        labels = teacher.predict(X)
    index_by_label = {label: index for index, label in enumerate(classes.tolist())}
    return np.array([index_by_label.get(label, -1) for label in labels.tolist()])


def _recover_training_rows(steps: PipelineSteps, rng: np.random.RandomState) -> Float64Array | None:
    """Return raw rows that preprocessing maps to the teacher's samples, if it retains any."""
    try:
        preprocessing = steps.compose_preprocessing()
    except UnsupportedModelError:
        return None
    match steps.spec:
        case NeighborsClassifierSpec(index=index) if index.metric != "precomputed":
            sample_ids = rng.permutation(index.row_numbers)[:MAX_TRAINING_ROWS]
            samples = as_dense(index.points[sample_ids])
            if index.n_features > preprocessing.n_components:  # metric="nan_euclidean" adds a mask.
                samples = decode_missing_values(samples)
        case DistillationSpec() as spec:
            samples = spec.get_training_rows()
        case _:
            return None
    if np.isnan(samples).any():  # The device accepts only complete rows.
        donors = samples[rng.permutation(len(samples))[:MAX_IMPUTATION_DONORS]]
        samples = KNNImputer(n_neighbors=1, keep_empty_features=True).fit(donors).transform(samples)
    X = preprocessing.inverse_transform(samples)
    if samples.shape[1] >= X.shape[1]:
        return X
    # Noise in the projection's null space trains the student to ignore those directions too.
    noisy = X + rng.normal(size=X.shape) * X.std(axis=0) / 2
    return X + (noisy - preprocessing.inverse_transform(preprocessing.transform(noisy)))
