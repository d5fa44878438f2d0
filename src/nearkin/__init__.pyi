from . import distributed as distributed
from . import plot as plot
from .core.config import config_context as config_context
from .core.config import get_config as get_config
from .core.config import set_config as set_config
from .estimators.anomaly import AnomalyDetector as AnomalyDetector
from .estimators.auto import AutoClassifier as AutoClassifier
from .estimators.auto import AutoRegressor as AutoRegressor
from .estimators.cluster.dbscan import DBSCAN as DBSCAN
from .estimators.image_anomaly import ImageAnomalyDetector as ImageAnomalyDetector
from .estimators.knnn import KNNN as KNNN
from .estimators.knnn.classifier import KNNN_class as KNNN_class
from .estimators.knnn.classifier import KNNNClassifier as KNNNClassifier
from .estimators.metric_learning.nca import (
    NeighborhoodComponentsAnalysis as NeighborhoodComponentsAnalysis,
)
from .estimators.neighbors.classifiers import KNeighborsClassifier as KNeighborsClassifier
from .estimators.neighbors.classifiers import RadiusNeighborsClassifier as RadiusNeighborsClassifier
from .estimators.neighbors.condensed import CondensedClassifier as CondensedClassifier
from .estimators.neighbors.cross_validation import KNeighborsClassifierCV as KNeighborsClassifierCV
from .estimators.neighbors.cross_validation import KNeighborsRegressorCV as KNeighborsRegressorCV
from .estimators.neighbors.graphs import KNeighborsTransformer as KNeighborsTransformer
from .estimators.neighbors.graphs import RadiusNeighborsTransformer as RadiusNeighborsTransformer
from .estimators.neighbors.graphs import kneighbors_graph as kneighbors_graph
from .estimators.neighbors.graphs import radius_neighbors_graph as radius_neighbors_graph
from .estimators.neighbors.lof import LocalOutlierFactor as LocalOutlierFactor
from .estimators.neighbors.regressors import KNeighborsRegressor as KNeighborsRegressor
from .estimators.neighbors.regressors import RadiusNeighborsRegressor as RadiusNeighborsRegressor
from .estimators.neighbors.trees import BallTree as BallTree
from .estimators.neighbors.trees import KDTree as KDTree
from .estimators.neighbors.unsupervised import NearestNeighbors as NearestNeighbors
from .estimators.protonn import ProtoNNClassifier as ProtoNNClassifier
from .estimators.recommender import Recommender as Recommender
from .export import export_c as export_c
from .preprocessing.pretrained.image import ImageEncoder as ImageEncoder
from .preprocessing.pretrained.text import TextEncoder as TextEncoder
from .preprocessing.pretrained.video import VideoEncoder as VideoEncoder
from .search.algorithms import LSH as LSH
from .search.algorithms import Tree as Tree
from .search.index import Index as Index
from .search.metrics import Mahalanobis as Mahalanobis
from .search.metrics import Minkowski as Minkowski
from .search.metrics import Pairwise as Pairwise
from .storage import load as load
from .storage import save as save
from .storage.pickle_migration import migrate_pickle as migrate_pickle
from .tables.parquet import ParquetReader as ParquetReader

__version__: str

def _create_object(name: str) -> object: ...
def _restore_record(name: str, version: int, fields: dict[str, object]) -> object: ...
