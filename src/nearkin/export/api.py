"""`export_c`: select the representation of a model, write its C files, and report their cost."""

# Only ProtoNN and distillation need these.
__lazy_modules__ = ["nearkin.export.distillation", "nearkin.export.prototypes"]

import math
import os
import warnings
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path

from sklearn.base import is_classifier

from nearkin.core.array_types import Float64Array
from nearkin.core.errors import Parameter, ParameterError, ParameterWarning
from nearkin.estimators.export_spec import ProtoNNSpec
from nearkin.export.codegen import validate_name, write_program
from nearkin.export.distillation import distill_classifier
from nearkin.export.errors import UnsupportedModelError
from nearkin.export.estimator_adapters import make_adapter
from nearkin.export.neighbors import NeighborsExporter
from nearkin.export.pipelines import (
    FittedModel,
    PipelineSteps,
    ValidationInput,
    convert_validation_input,
    split_pipeline,
)
from nearkin.export.program import Program
from nearkin.export.prototypes import PrototypeExporter
from nearkin.export.quantization import NUMBER_TYPES
from nearkin.export.validation import MAX_DISAGREEMENT, Agreement
from nearkin.search.algorithms import Tree

MIN_AGREEMENT = 0.9  # Near ties that float32 reorders explain a few percent, but no more.
# From this agreement up, a quantized classifier is preferable to a distilled one.
MIN_CLASSIFIER_AGREEMENT = 0.97


@dataclass(frozen=True)
class Export:
    """The files that `export_c` wrote, their cost on the device, and their accuracy.

    Parameters
    ----------
    method : str
        The exported estimator's class name, and the original's if it was distilled.
    number_type : {"uint8", "uint16", "float32"}
        The dtype of the stored samples or prototypes.
    table_bytes : int
        The size of the constant arrays, class names included.
    ram_bytes : int
        An upper bound on the stack usage of one query, plus the class names, which an AVR holds in
        RAM.
    agreement : float
        The fraction of the checked rows on which the export predicts as the model does.
    checked_rows : int
        The number of rows on which `agreement` was measured.
    checked_on : str
        A description of those rows.
    files : tuple of Path
        The files that were written.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> from nearkin import KNeighborsClassifier, export_c
    >>> model = KNeighborsClassifier(1).fit([[0, 0], [0, 1], [5, 5], [5, 6]], list("aabb"))
    >>> with TemporaryDirectory() as directory:
    ...     export = export_c(model, directory, verbose=False)
    >>> export.number_type, export.table_bytes, export.agreement
    ('uint8', 20, 1.0)
    """

    method: str
    number_type: str
    table_bytes: int
    ram_bytes: int
    agreement: float
    checked_rows: int
    checked_on: str
    files: tuple[Path, ...]

    def __str__(self) -> str:
        return (
            f"Model:        {self.method}, in {self.number_type}\n"
            f"Tables:       {self.table_bytes:,} bytes\n"
            f"Working RAM:  {self.ram_bytes:,} bytes\n"
            f"Agreement:    {self.agreement:.2%} of {self.checked_rows:,} {self.checked_on}"
        )


@dataclass(frozen=True)
class _ExportOptions:
    """The validated parameters of `export_c` that select the representation."""

    max_bytes: int | None
    number_type: str
    tree: Tree | None
    has_external_samples: bool


def export_c(
    model: FittedModel,
    output_directory: str | os.PathLike[str],
    name: str = "model",
    *,
    validation: ValidationInput | None = None,
    max_bytes: int | None = None,
    number_type: str = "auto",
    tree: Tree | None = None,
    samples: str = "flash",
    verbose: bool = True,
) -> Export:
    """Write a fitted model as C99 that uses no heap and no recursion.

    Parameters
    ----------
    model : estimator or Pipeline
        A fitted k-nearest or radius classifier or regressor, `CondensedClassifier`,
        `ProtoNNClassifier`, `LocalOutlierFactor` or `KNNN`, optionally after linear transformers.
        With `max_bytes`, any classifier of numeric features.
    output_directory : str or path
        Where to write NAME.h, NAME.c and the runtime's headers. It is created if necessary.
    name : str, default="model"
        The prefix of the file names, functions and macros.
    validation : array-like of shape (n_rows, n_features), optional
        New rows of raw features, on which to compare the export with the model. By default each
        training row is left out in turn.
    max_bytes : int, optional
        A limit on the constant arrays. A classifier that exceeds it is distilled into ProtoNN.
    number_type : {"auto", "uint8", "uint16", "float32"}, default="auto"
        The dtype of the stored samples. "auto" selects the smallest that agrees with the model on
        99.5% of new rows.
    tree : Tree, optional
        Search a tree instead of scanning all samples. The default follows the model's `algorithm`.
    samples : {"flash", "file"}, default="flash"
        "file" omits the samples from the constant arrays, and writes NAME.samples for a loader.
    verbose : bool, default=True
        Whether to print the result.

    Returns
    -------
    Export
        The written files, their flash and RAM usage, and their agreement with the model.

    Raises
    ------
    ValueError
        If the C runtime cannot represent the model, within `max_bytes` or with an agreement of at
        least 90%. No file is written then.
    OSError
        If a file cannot be written. The previous files are then unchanged.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> from nearkin import KNeighborsClassifier, export_c
    >>> model = KNeighborsClassifier(1).fit([[0, 0], [0, 1], [5, 5], [5, 6]], list("aabb"))
    >>> with TemporaryDirectory() as directory:
    ...     export = export_c(model, directory, "corner")
    Model:        KNeighborsClassifier, in uint8
    Tables:       20 bytes
    Working RAM:  292 bytes
    Agreement:    100.00% of 4 training rows, each left out in turn
    """
    validate_name(name)
    options = _validate_options(max_bytes, number_type, tree, samples)
    steps = split_pipeline(model)
    X_validation = None
    if validation is not None:
        X_validation = convert_validation_input(model, steps, validation)
    try:
        if isinstance(steps.spec, ProtoNNSpec):
            program, agreement = _export_prototypes(steps, steps.spec, X_validation, options)
        else:
            program, agreement = _export_neighbors(steps, X_validation, options)
    except UnsupportedModelError as error:
        program, agreement = _export_distilled(steps, X_validation, options, error)
    export = Export(
        method=program.method,
        number_type=program.number_type,
        table_bytes=program.table_bytes,
        ram_bytes=program.ram_bytes,
        agreement=agreement.fraction,
        checked_rows=agreement.row_count,
        checked_on=agreement.description,
        files=write_program(program, Path(output_directory), name, steps.feature_names),
    )
    if verbose:
        print(export)
    return export


def _validate_options(
    max_bytes: int | None, number_type: str, tree: Tree | None, samples: str
) -> _ExportOptions:
    if max_bytes is not None and not (isinstance(max_bytes, int | Integral) and max_bytes > 0):
        raise ParameterError(
            Parameter("max_bytes"), f" must be an integer above 0, got {max_bytes!r}."
        )
    if number_type not in ("auto", *NUMBER_TYPES):
        raise ParameterError(
            Parameter("number_type"),
            f" must be one of auto, {', '.join(NUMBER_TYPES)}, got {number_type!r}.",
        )
    if not (tree is None or isinstance(tree, Tree)):
        raise TypeError(f'tree must be a nearkin.Tree, such as Tree(shape="kd"), got {tree!r}.')
    if samples not in ("flash", "file"):
        raise ParameterError(Parameter("samples"), f' must be "flash" or "file", got {samples!r}.')
    if samples == "file" and (tree or number_type not in ("auto", "float32")):
        raise ParameterError(
            Parameter("samples", "file"),
            " writes float32 samples, which are read sequentially. Omit ",
            Parameter("tree"),
            " and ",
            Parameter("number_type"),
            ".",
        )
    return _ExportOptions(
        max_bytes=None if max_bytes is None else int(max_bytes),
        number_type=number_type,
        tree=tree,
        has_external_samples=samples == "file",
    )


def _export_prototypes(
    steps: PipelineSteps,
    spec: ProtoNNSpec,
    X_validation: Float64Array | None,
    options: _ExportOptions,
) -> tuple[Program, Agreement]:
    if options.tree or options.has_external_samples or options.number_type not in ("auto", "uint8"):
        raise ParameterError(
            "ProtoNN has no samples. Omit ",
            Parameter("number_type"),
            ", ",
            Parameter("tree"),
            " and ",
            Parameter("samples"),
            ".",
        )
    exporter = PrototypeExporter(spec.prototypes, spec.classes, steps.compose_preprocessing())
    program = exporter.build_program()
    if options.max_bytes and program.table_bytes > options.max_bytes:
        raise _make_size_error(program, options.max_bytes)
    description = "validation rows"
    if X_validation is None:
        X_validation = exporter.generate_queries()
        description = "made-up rows among the prototypes"
    is_equal = exporter.predict_on_device(X_validation) == exporter.predict(X_validation)
    agreement = Agreement.from_mask(is_equal, description)
    _check_agreement(agreement)
    return program, agreement


def _export_neighbors(
    steps: PipelineSteps, X_validation: Float64Array | None, options: _ExportOptions
) -> tuple[Program, Agreement]:
    adapter = make_adapter(steps.spec, steps.calibrated_threshold)
    if adapter is None:
        package = type(steps.estimator).__module__.partition(".")[0]
        raise UnsupportedModelError(
            f"{package}'s {steps.estimator_name} has no C runtime. These have one: nearkin's "
            "k-nearest and radius classifiers and regressors, CondensedClassifier, "
            "ProtoNNClassifier, LocalOutlierFactor and KNNN."
        )
    exporter = NeighborsExporter(steps, adapter, X_validation)
    if options.has_external_samples:
        number_types = ["float32"]
        tree = None
    else:
        number_types = [*NUMBER_TYPES] if options.number_type == "auto" else [options.number_type]
        tree = options.tree or exporter.default_tree
    candidates = [
        exporter.build_candidate(number_type, tree, options.has_external_samples)
        for number_type in number_types
    ]
    max_bytes = options.max_bytes or math.inf
    feasible = [candidate for candidate in candidates if candidate.program.table_bytes <= max_bytes]
    if options.max_bytes and not feasible:
        raise _make_size_error(candidates[0].program, options.max_bytes)
    program, agreement = exporter.select_candidate(feasible)
    if options.number_type != "auto" or (tree and tree.alpha > 1):
        return program, agreement  # The caller has requested this loss of accuracy.

    override = Parameter("number_type", program.number_type)
    min_agreement = MIN_CLASSIFIER_AGREEMENT if adapter.class_names else 1 - MAX_DISAGREEMENT
    if (
        len(feasible) < len(candidates)
        and agreement.fraction + agreement.tie_fraction < min_agreement
    ):
        next_size = candidates[len(feasible)].program.table_bytes
        raise UnsupportedModelError(
            "Within ",
            Parameter("max_bytes", options.max_bytes),
            f" the export agrees on only {agreement.fraction:.1%} of rows. Allow {next_size:,} "
            "bytes, or accept the loss with ",
            override,
            ".",
        )
    _check_agreement(agreement, ", or accept the loss with ", override)
    return program, agreement


def _export_distilled(
    steps: PipelineSteps,
    X_validation: Float64Array | None,
    options: _ExportOptions,
    error: UnsupportedModelError,
) -> tuple[Program, Agreement]:
    """Recover from `error` by distillation, or raise it if that is not possible or requested."""
    if not is_classifier(steps.estimator) or getattr(steps.estimator, "outputs_2d_", False):
        raise ParameterError(*error.args) from None
    if not options.max_bytes:
        raise ParameterError(
            *error.args,
            " Or set ",
            Parameter("max_bytes"),
            ", to distill the classifier into a small model.",
        ) from None
    program, agreement = distill_classifier(steps, X_validation, options.max_bytes)
    if agreement.fraction < MIN_AGREEMENT:
        warning = ParameterWarning(
            f"The small model agrees on only {agreement.fraction:.1%} of rows. Increase ",
            Parameter("max_bytes"),
            ".",
        )
        warnings.warn(warning, stacklevel=3)
    return program, agreement


def _make_size_error(program: Program, max_bytes: int) -> UnsupportedModelError:
    loader_remedy = (", or use ", Parameter("samples", "file")) if program.has_loader else ()
    return UnsupportedModelError(
        f"The constant arrays take {program.table_bytes:,} bytes in {program.number_type}, which "
        "exceeds ",
        Parameter("max_bytes", max_bytes),
        ". Increase the limit, or fit on fewer rows or columns",
        *loader_remedy,
        ".",
    )


def _check_agreement(agreement: Agreement, *remedy: str | Parameter) -> None:
    """Raise ParameterError, which ends in `remedy`, below 90% apart from ties. Warn below 99.5%."""
    summary = (
        f"The export agrees with the model on only {agreement.fraction:.1%} of "
        f"{agreement.description}."
    )
    untied_fraction = agreement.fraction + agreement.tie_fraction
    if untied_fraction < MIN_AGREEMENT:
        raise ParameterError(
            f"{summary} A C float has 7 significant digits, too few for a column such as a "
            "timestamp. Subtract large offsets and fit again",
            *remedy,
            ".",
        )
    if agreement.fraction < 1 - MAX_DISAGREEMENT:
        cause = (
            "Rounding reorders nearly equal distances."
            if untied_fraction < 1 - MAX_DISAGREEMENT
            else "On the others it finds equally distant neighbours, which is equally correct."
        )
        warnings.warn(f"{summary} {cause}", stacklevel=4)
