"""The module that declares each stored class.

Files name a class by its stored name alone, so a class may be renamed or moved. Only the modules
that a file needs are imported.
"""

from importlib import import_module

from nearkin.core.stored_classes import DECLARATIONS_BY_NAME, ClassDeclaration

_STORED_NAMES_BY_MODULE = {
    "estimators.anomaly.detector": ["AnomalyDetector"],
    "estimators.anomaly.reference_set": ["Baseline"],
    "estimators.anomaly.scaling": ["Scaling"],
    "estimators.anomaly.scorers": ["LocalMeasure", "WideMeasure"],
    "estimators.auto.cell_kriging": ["CellKriging", "KrigingCell"],
    "estimators.auto.classifier": ["AutoClassifier"],
    "estimators.auto.ensemble": ["AutoMemory", "NearView"],
    "estimators.auto.feature_blocks": ["FeatureBlock"],
    "estimators.auto.feature_selection": ["Reduction"],
    "estimators.auto.global_kriging": ["WideView"],
    "estimators.auto.joint_metric": ["JointMetric"],
    "estimators.auto.learned_metric": ["LearnedSpace"],
    "estimators.auto.monotone_splines": ["Curves"],
    "estimators.auto.regressor": ["AutoRegressor"],
    "estimators.auto.target_encoding": ["LevelMeans"],
    "estimators.auto.targets": ["Answers"],
    "estimators.cluster.dbscan": ["DBSCAN"],
    "estimators.image_anomaly.detector": ["ImageAnomalyDetector"],
    "estimators.image_anomaly.patch_bank": ["PatchBank"],
    "estimators.image_anomaly.training_images": ["TrainingImages"],
    "estimators.knnn.classifier": ["KNNNClassifier", "KNNN_class"],
    "estimators.knnn.feature_blocks": ["Blocks"],
    "estimators.knnn.model": ["KNNN"],
    "estimators.knnn.neighborhoods": ["Patches"],
    "estimators.labels": ["Labels"],
    "estimators.metric_learning.nca": ["NeighborhoodComponentsAnalysis"],
    "estimators.neighbors.classifiers": ["KNeighborsClassifier", "RadiusNeighborsClassifier"],
    "estimators.neighbors.condensed": ["CondensedClassifier"],
    "estimators.neighbors.cross_validation": ["KNeighborsClassifierCV", "KNeighborsRegressorCV"],
    "estimators.neighbors.graphs": ["KNeighborsTransformer", "RadiusNeighborsTransformer"],
    "estimators.neighbors.lof": ["LocalOutlierFactor"],
    "estimators.neighbors.metric_adapter": ["NamedDistance"],
    "estimators.neighbors.regressors": ["KNeighborsRegressor", "RadiusNeighborsRegressor"],
    "estimators.neighbors.trees": ["BallTree", "KDTree"],
    "estimators.neighbors.unsupervised": ["NearestNeighbors"],
    "estimators.protonn.classifier": ["ProtoNNClassifier"],
    "estimators.protonn.quantization": ["Prototypes"],
    "estimators.recommender.hyperparameters": ["RecommenderSettings"],
    "estimators.recommender.item_similarity": ["Tastes"],
    "estimators.recommender.model": ["Recommender"],
    "preprocessing.column_encoders": [
        "BooleanEncoder",
        "CategoricalEncoder",
        "DateEncoder",
        "EmptyEncoder",
        "IdentifierEncoder",
        "NumberEncoder",
        "TimeEncoder",
    ],
    "preprocessing.embedded_columns": ["NgramColumn", "PretrainedColumn"],
    "preprocessing.frame_adapter": ["Cells"],
    "preprocessing.frame_encoder": ["FrameEncoder"],
    "preprocessing.migrations": ["Field"],
    "preprocessing.monotonic_filter": ["MonotonicFilter"],
    "preprocessing.pretrained.image": ["ImageEncoder"],
    "preprocessing.pretrained.text": ["TextEncoder"],
    "preprocessing.pretrained.video": ["VideoEncoder"],
    "search.algorithms": ["LSH", "Tree"],
    "search.index": ["Index"],
    "search.metrics": ["Mahalanobis", "Minkowski", "Pairwise"],
    "search.row_keys": ["StoredKeys"],
    "search.stored_graphs": ["Graph", "GraphCalibration", "GraphSegments"],
    "search.stored_rows": ["RetainedRows"],
    "tables.parsers": ["Column"],
    "tasks.media_classifier": ["MediaClassifier"],
    "tasks.model": ["TableModel"],
    "tasks.scaled_encoder": ["ScaledEncoder"],
}
# These refer to rows in a file or on a cluster. `save` copies such rows, or raises TypeError.
_PICKLE_ONLY_NAMES_BY_MODULE = {
    "distributed.estimators": ["ShardedClassifier", "ShardedDetector", "ShardedRegressor"],
    "search.sources": ["MappedSource", "ReaderSource", "StreamedRows"],
    "search.stored_graphs": ["Graph", "GraphCalibration", "GraphSegments"],
    "search.stored_rows": ["SubsetReader"],
    "tables.parquet": ["ParquetReader"],
}


def _index_by_name(names_by_module: dict[str, list[str]]) -> dict[str, str]:
    return {
        name: f"nearkin.{module}" for module, names in names_by_module.items() for name in names
    }


MODEL_FILE_MODULES = _index_by_name(_STORED_NAMES_BY_MODULE)
PICKLE_MODULES = MODEL_FILE_MODULES | _index_by_name(_PICKLE_ONLY_NAMES_BY_MODULE)


def find_declaration(name: str) -> ClassDeclaration:
    """Import and return the declaration with the stored name `name`."""
    if name not in PICKLE_MODULES:
        raise ValueError(f"This release has no stored class {name!r:.60}. Upgrade nearkin.")
    if name not in DECLARATIONS_BY_NAME:
        import_module(PICKLE_MODULES[name])
    return DECLARATIONS_BY_NAME[name]
