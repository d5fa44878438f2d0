"""Flash, RAM and instruction counts on simulated chips, against emlearn; and accuracy by budget.

Run as `python -m benchmarks.microcontrollers [--data DIRECTORY]`.
"""

import argparse
import dataclasses
import math
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from numpy.typing import NDArray
from sklearn import neighbors
from sklearn.base import BaseEstimator
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from benchmarks.datasets import load_frame
from benchmarks.devices import CLASSIFY_ADAPTER, DEVICES, Measurement, measure_firmware
from nearkin import CondensedClassifier, KNeighborsClassifier, ProtoNNClassifier, export_c

with np.errstate():  # Importing emlearn makes every underflow in the process an error.
    import emlearn
    from emlearn.neighbors import c_generate_neighbors

MAX_AVR_QUERIES = 90  # The ATmega328P's flash holds this many beside a model.
EMLEARN_ADAPTER = """#include "peer.h"
static EmlNeighborsDistanceItem distances[%(n_samples)d];
uint32_t predict_row(const float *row)
{
    int16_t features[%(n_features)d];
    int16_t label = -1;
    for (int i = 0; i < %(n_features)d; i++) features[i] = (int16_t)row[i];
    eml_neighbors_predict(&peer, features, %(n_features)d, distances, %(n_samples)d, &label);
    return label;
}
"""


def measure_emlearn(X: NDArray, y: NDArray, queries: NDArray) -> Measurement:
    model = neighbors.KNeighborsClassifier(3).fit(X.astype(np.int16), y)
    adapter = EMLEARN_ADAPTER % {"n_samples": len(X), "n_features": X.shape[1]}
    flags = ["-std=c99", f"-I{emlearn.includedir}"]
    with TemporaryDirectory() as directory:
        # The output of emlearn.convert(model).save(), without building emlearn's test program.
        header = c_generate_neighbors(model._fit_X, model._y, 3, "peer")
        Path(directory, "peer.h").write_text(header)
        return measure_firmware(DEVICES["Cortex-M4"], Path(directory), adapter, queries, flags)


def measure_nearkin(model: BaseEstimator, device_name: str, queries: NDArray) -> Measurement:
    """Split `queries` over as many firmware images as the device's flash requires."""
    image_count = math.ceil(len(queries) / MAX_AVR_QUERIES) if device_name == "ATmega328P" else 1
    with TemporaryDirectory() as directory:
        export_c(model, directory, verbose=False)
        measurements = [
            measure_firmware(DEVICES[device_name], Path(directory), CLASSIFY_ADAPTER, batch)
            for batch in np.array_split(queries, image_count)
        ]
    return dataclasses.replace(
        measurements[0],
        predictions=np.concatenate([measurement.predictions for measurement in measurements]),
        cost_per_query=np.mean([measurement.cost_per_query for measurement in measurements]),
    )


def print_row(*values: str) -> None:
    print("|", " | ".join(values), "|", flush=True)


def print_header(*column_names: str) -> None:
    print_row(*column_names)
    print_row(*["---"] * len(column_names))


def compare_devices() -> None:
    X, y = load_digits(return_X_y=True)
    X_train, X_test, y_train, y_test = train_test_split(
        X, y, test_size=0.25, random_state=0, stratify=y
    )

    def print_measurement(model_name: str, device_name: str, measurement: Measurement) -> None:
        print_row(
            model_name,
            device_name,
            f"{measurement.flash_bytes:,}",
            f"{measurement.static_ram_bytes + measurement.stack_bytes:,}",
            f"{round(measurement.cost_per_query):,}",
            f"{np.mean(measurement.predictions == y_test):.2%}",
        )

    print_header("Model", "Chip", "Flash", "RAM", "Instructions (AVR: cycles)", "Accuracy")
    baseline = measure_emlearn(X_train, y_train, X_test)
    print_measurement(f"emlearn {emlearn.__version__}, k = 3", "Cortex-M4", baseline)
    for model_name, model, device_names in [
        ("k = 3", KNeighborsClassifier(3), ["Cortex-M4", "Cortex-M0"]),
        ("Condensed", CondensedClassifier(), ["Cortex-M4"]),
        ("ProtoNN, 2,048 bytes", ProtoNNClassifier(2048), list(DEVICES)),
    ]:
        model.fit(X_train, y_train)
        for device_name in device_names:
            print_measurement(model_name, device_name, measure_nearkin(model, device_name, X_test))


def compare_budgets(data_directory: Path) -> None:
    budgets = (2048, 16_384, 65_536)
    print()
    print_header("Data set", "k = 1", *(f"ProtoNN, {budget:,} bytes" for budget in budgets))
    for name, target in [("letter", "letter"), ("mnist_5k", "digit")]:
        frame = load_frame(data_directory, name)
        y = np.asarray(frame[target])
        X = np.column_stack([frame[column] for column in frame.columns if column != target])
        # The standard split of the letter data trains on its first 16,000 rows.
        X_train, X_test, y_train, y_test = train_test_split(
            X, y, test_size=0.2, shuffle=name != "letter", random_state=0
        )
        models = [KNeighborsClassifier(1), *map(ProtoNNClassifier, budgets)]
        accuracies = [model.fit(X_train, y_train).score(X_test, y_test) for model in models]
        print_row(name, *(f"{accuracy:.2%}" for accuracy in accuracies))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the data directory, for the second table")
    data_directory = parser.parse_args().data
    compare_devices()
    if data_directory:
        compare_budgets(data_directory)


if __name__ == "__main__":
    main()
