"""Classification, regression and anomaly detection on CSV files, from the command line.

The data sets ship with scikit-learn. The wine data is from Forina and others, by way of UCI, and
the diabetes data is from Efron, Hastie, Johnstone and Tibshirani (2004).
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import polars as pl
from sklearn.datasets import load_diabetes, load_wine


def run_nearkin(arguments: str, working_directory: str) -> str:
    """Print and run a nearkin command, and return its standard output."""
    print(f"$ nearkin {arguments}", flush=True)
    command = [sys.executable, "-m", "nearkin", *arguments.split()]
    return subprocess.check_output(command, cwd=working_directory).decode()


def fit_and_predict(train: pl.DataFrame, test: pl.DataFrame, fit_options: str) -> pl.DataFrame:
    """Fit a model on `train`, and return `test` with its prediction columns."""
    with tempfile.TemporaryDirectory() as directory:
        train.write_csv(Path(directory, "train.csv"))
        test.write_csv(Path(directory, "test.csv"))
        print(run_nearkin(f"fit train.csv {fit_options} -o model.nearkin", directory))
        return pl.read_csv(run_nearkin("predict model.nearkin test.csv", directory).encode())


def split_train_test(table: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    shuffled = table.sample(fraction=1, shuffle=True, seed=0)
    n_train = 3 * len(table) // 4
    return shuffled[:n_train], shuffled[n_train:]


def run_classification(wines: pl.DataFrame) -> None:
    print("Classification: which cultivar is a wine made from?")
    results = fit_and_predict(*split_train_test(wines), "--target cultivar")
    n_correct = (results["prediction"] == results["cultivar"]).sum()
    print(f"Correct for {n_correct} of {len(results)} test wines.")


def run_regression(patients: pl.DataFrame) -> None:
    print("\nRegression: how far will a patient's diabetes progress in a year?")
    train, test = split_train_test(patients)
    results = fit_and_predict(train, test, "--target progression")
    error = (results["prediction"] - results["progression"]).abs().mean()
    baseline_error = (train["progression"].mean() - test["progression"]).abs().mean()
    print(f"Mean absolute test error {error:.1f}, against {baseline_error:.1f} for the mean.")


def run_anomaly_detection(wines: pl.DataFrame) -> None:
    print("\nAnomaly detection: after training on two cultivars, is the third one flagged?")
    is_novel = pl.col("cultivar") == "class_2"
    train, test = split_train_test(wines.filter(~is_novel))
    test = pl.concat([test, wines.filter(is_novel)])
    results = fit_and_predict(train, test, "--ignore cultivar --false-alarm-rate 0.05")
    for description, condition in [("the third cultivar", is_novel), ("the other two", ~is_novel)]:
        is_flagged = results.filter(condition)["prediction"] == "anomaly"
        print(f"Flagged {is_flagged.sum()} of {len(is_flagged)} wines of {description}.")


def main() -> None:
    wine = load_wine()
    wines = pl.DataFrame(wine.data, wine.feature_names, orient="row")
    wines = wines.with_columns(cultivar=pl.Series(wine.target_names[wine.target]))
    diabetes = load_diabetes(scaled=False)
    patients = pl.DataFrame(diabetes.data, diabetes.feature_names, orient="row")
    patients = patients.with_columns(progression=diabetes.target)

    run_classification(wines)
    run_regression(patients)
    run_anomaly_detection(wines)


if __name__ == "__main__":
    main()
