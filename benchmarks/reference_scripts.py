"""The script that a user would write instead of each command.

Usage: `python reference_scripts.py FUNCTION ARGUMENT ...`. Imports are lazy, so that each script
pays only for the libraries that it uses.
"""

__lazy_modules__ = [
    "emlearn.neighbors",
    "implicit.nearest_neighbours",
    "joblib",
    "json",
    "numpy",
    "pandas",
    "scipy.sparse",
    "sklearn.cluster",
    "sklearn.metrics",
    "sklearn.model_selection",
    "sklearn.neighbors",
    "sklearn.pipeline",
    "sklearn.preprocessing",
]

import json
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from emlearn.neighbors import c_generate_neighbors
from implicit.nearest_neighbours import CosineRecommender
from scipy.sparse import csr_matrix
from sklearn.cluster import DBSCAN
from sklearn.metrics import classification_report
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier, LocalOutlierFactor, NearestNeighbors
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler


def _create_classifier() -> Pipeline:
    return make_pipeline(StandardScaler(), KNeighborsClassifier(10))


def _read_labeled(*csv_paths: str) -> tuple[pd.DataFrame, pd.Series]:
    table = pd.concat(map(pd.read_csv, csv_paths))
    return table.drop(columns="label"), table["label"]


def _read_standardized(csv_path: str) -> tuple[pd.DataFrame, np.ndarray]:
    table = pd.read_csv(csv_path)
    X = table.drop(columns="label")
    return table, ((X - X.mean()) / X.std(ddof=0)).to_numpy()


def fit_and_predict(train_path: str, query_path: str) -> None:
    table = pd.read_csv(train_path)
    queries = pd.read_csv(query_path)
    model = _create_classifier().fit(table.drop(columns="label"), table["label"])
    queries["prediction"] = model.predict(queries.drop(columns="label"))
    queries.to_csv(sys.stdout, index=False)


def fit_classifier(csv_path: str, model_path: str) -> None:
    X, y = _read_labeled(csv_path)
    n_test = min(len(X) // 5, 20_000)
    print(_create_classifier().fit(X[n_test:], y[n_test:]).score(X[:n_test], y[:n_test]))
    joblib.dump(_create_classifier().fit(X, y), model_path)


def tune_classifier(csv_path: str, model_path: str) -> None:
    search = GridSearchCV(_create_classifier(), {"kneighborsclassifier__n_neighbors": [5, 15, 45]})
    print(search.fit(*_read_labeled(csv_path)).best_score_)
    joblib.dump(search.best_estimator_, model_path)


def refit_classifier(model_path: str, *csv_paths: str) -> None:
    """Fit on all files, since scikit-learn's classifier has no `partial_fit`."""
    joblib.dump(_create_classifier().fit(*_read_labeled(*csv_paths)), model_path)


def fit_detector(csv_path: str, model_path: str) -> None:
    X, _ = _read_labeled(csv_path)
    detector = LocalOutlierFactor(novelty=True, contamination=0.01)
    joblib.dump(make_pipeline(StandardScaler(), detector).fit(X), model_path)


def predict_labels(model_path: str, csv_path: str) -> None:
    table = pd.read_csv(csv_path)
    table["prediction"] = joblib.load(model_path).predict(table.drop(columns="label"))
    table.to_csv(sys.stdout, index=False)


def evaluate_model(model_path: str, csv_path: str) -> None:
    X, y = _read_labeled(csv_path)
    predictions = joblib.load(model_path).predict(X)
    print(json.dumps(classification_report(y, predictions, output_dict=True)))


def find_outliers(csv_path: str) -> None:
    table, X = _read_standardized(csv_path)
    table["anomaly_score"] = -LocalOutlierFactor().fit(X).negative_outlier_factor_
    table.nlargest(len(table) // 100, "anomaly_score").to_csv(sys.stdout, index=False)


def find_neighbors(csv_path: str) -> None:
    table, X = _read_standardized(csv_path)
    distances, indices = NearestNeighbors(n_neighbors=5).fit(X).kneighbors()
    neighbors = table.iloc[indices.ravel()]
    neighbors = neighbors.assign(row=table.index.repeat(5), distance=distances.ravel())
    neighbors.to_csv(sys.stdout, index_label="neighbor")


def cluster_rows(csv_path: str, radius: str) -> None:
    table, X = _read_standardized(csv_path)
    table["cluster"] = DBSCAN(float(radius), min_samples=10).fit_predict(X)
    table.to_csv(sys.stdout, index=False)


def recommend_items(csv_path: str) -> None:
    """Recommend without the hyperparameter search and the explanations of the command."""
    table = pd.read_csv(csv_path)
    user_indices, users = table["user"].factorize()
    item_indices, items = table["item"].factorize()
    user_items = csr_matrix((np.ones(len(table)), (user_indices, item_indices)))
    model = CosineRecommender()
    model.fit(user_items, show_progress=False)
    top_items, scores = model.recommend(np.arange(len(users)), user_items, 10)
    columns = {"user": users.repeat(10), "item": items[top_items.ravel()], "score": scores.ravel()}
    pd.DataFrame(columns).to_csv(sys.stdout, index=False)


def export_model(model_path: str, header_path: str) -> None:
    """Export with emlearn, which takes int16 and leaves the scaling to the firmware."""
    classifier = joblib.load(model_path)[-1]
    samples = (classifier._fit_X * 1000).astype("int16")
    Path(header_path).write_text(c_generate_neighbors(samples, classifier._y, 10, "model"))


def describe_model(model_path: str) -> None:
    pipeline = joblib.load(model_path)
    print(pipeline, pipeline.feature_names_in_, pipeline.classes_, pipeline[-1].n_samples_fit_)


if __name__ == "__main__":
    function_name, *arguments = sys.argv[1:]
    globals()[function_name](*arguments)
