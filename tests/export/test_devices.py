"""Exported models on simulated microcontrollers, and the C and Arduino examples."""

import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits, load_iris
from sklearn.decomposition import PCA
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline

from benchmarks.devices import (
    CLASSIFY_ADAPTER,
    DEVICES,
    SCORE_ADAPTER,
    measure_firmware,
    run_command,
)
from nearkin import (
    KNNN,
    KNeighborsClassifier,
    KNeighborsRegressor,
    LocalOutlierFactor,
    ProtoNNClassifier,
    Tree,
    export_c,
)
from nearkin.export import read_log

EXAMPLE_DIRECTORY = Path(__file__).parents[2] / "examples"
ARDUINO_DIRECTORY = Path("/usr/share/arduino/hardware/arduino/avr")
ARDUINO_CORE_SOURCES = [
    "wiring.c",
    "wiring_analog.c",
    "wiring_digital.c",
    "hooks.c",
    "abi.cpp",
    "Print.cpp",
    "HardwareSerial.cpp",
    "HardwareSerial0.cpp",
]
BAD_ROW = -1001
DIGITS = load_digits()
X_TRAIN, X_TEST, Y_TRAIN, Y_TEST = train_test_split(
    DIGITS.data, DIGITS.target, test_size=0.25, random_state=0, stratify=DIGITS.target
)
LOADER_AND_LOG_ADAPTER = """#include "model.h"
#include "nearkin_loaders.h"
static const float samples[] NEARKIN_FLASH = {0, 0, 1, 9, 9, 0};
NEARKIN_FLASH_LOADER(flash, samples, 2)
static uint8_t storage[3 * MODEL_RECORD_BYTES];
static float store[MODEL_STORE_FLOATS(2)];
static int read_log(void *context, uint32_t offset, uint8_t *out, int size)
{
    memcpy(out, (uint8_t *)context + offset, size);
    return size;
}
static int write_log(void *context, uint32_t offset, const uint8_t *data, int size)
{
    memcpy((uint8_t *)context + offset, data, size);
    return size;
}
uint32_t predict_row(const float *row)
{
    const nearkin_log log = {read_log, write_log, storage};
    model_use_loader(flash_read, flash_rewind);
    const int restored_count = model_use_store(store, 2, &log);
    const int class_index = model_classify(row);
    if (!restored_count) model_learn(row, !class_index);
    return 10 * restored_count + class_index;
}"""


def require_device(name):
    if missing_tools := DEVICES[name].list_missing_tools():
        pytest.skip(f"needs {' and '.join(missing_tools)}")
    return DEVICES[name]


@pytest.fixture(params=DEVICES)
def device(request):
    return require_device(request.param)


@pytest.fixture(scope="module")
def protonn():
    return ProtoNNClassifier(2048).fit(X_TRAIN, Y_TRAIN)


@pytest.fixture
def run_on_device(tmp_path):
    def run_on_device(device, model, queries, adapter=CLASSIFY_ADAPTER, **options):
        export = export_c(model, tmp_path, verbose=False, **options)
        measurement = measure_firmware(device, tmp_path, adapter, queries)
        assert measurement.stack_bytes <= export.ram_bytes or "use_store" in adapter
        return measurement

    return run_on_device


def test_protonn_matches_predictions(device, protonn, run_on_device):
    queries = np.vstack([X_TEST[:40], X_TEST[:10] * 1e4 - 5e4])
    actual = run_on_device(device, protonn, queries).predictions
    assert_array_equal(actual, protonn.predict(queries))


@pytest.mark.parametrize("n_features", [7, 29])
def test_uint8_distance_handles_simd_remainder(n_features, device, run_on_device):
    columns = slice(17, 17 + n_features)
    model = KNeighborsClassifier(3).fit(X_TRAIN[:250, columns], Y_TRAIN[:250])
    queries = X_TEST[:30, columns] + 0.0625 * (X_TEST[30:60, :n_features] % 3)
    queries[-1, 0] = np.nan
    actual = run_on_device(device, model, queries).predictions.view(np.int32)
    assert actual.tolist() == [*model.predict(queries[:-1]), BAD_ROW]


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (make_pipeline(PCA(3), KNeighborsRegressor(weights="distance")), {"tree": Tree(1, "ball")}),
        (LocalOutlierFactor(novelty=True, p=3), {"tree": Tree(), "number_type": "uint16"}),
        (KNNN(set_size=3), {"number_type": "float32"}),
    ],
    ids=["regressor", "lof", "knnn"],
)
def test_scores_match(model, options, device, make_blobs, run_on_device):
    X, _, queries = make_blobs(n_samples=120)
    model.fit(X, X[:, 0] + 20)
    queries = queries[:20]
    is_detector = hasattr(model, "score_samples")
    expected = -model.score_samples(queries) if is_detector else model.predict(queries)
    measurement = run_on_device(device, model, queries, SCORE_ADAPTER, **options)
    assert_allclose(measurement.predictions.view(np.float32), expected, rtol=2e-3)


def test_flash_loader_and_logged_learning(device, run_on_device):
    model = KNeighborsClassifier(1).fit([[0, 0], [9, 9]], [0, 1])
    queries = np.array([[2, 2], [2, 2], [0, 0]])
    actual = run_on_device(device, model, queries, LOADER_AND_LOG_ADAPTER).predictions
    assert actual.tolist() == [1, 10, 11]


def test_cortex_m4_matches_predictions_on_all_test_digits(protonn, run_on_device):
    device = require_device("Cortex-M4")
    knn = KNeighborsClassifier(3).fit(X_TRAIN, Y_TRAIN)
    for model in (knn, protonn):
        assert_array_equal(run_on_device(device, model, X_TEST).predictions, model.predict(X_TEST))
    assert protonn.score(X_TEST, Y_TEST) >= knn.score(X_TEST, Y_TEST) - 0.015


def test_tree_and_alpha_each_reduce_instruction_count(make_blobs, run_on_device):
    device = require_device("Cortex-M4")
    X, y, queries = make_blobs(n_features=3, n_samples=3000)
    model = KNeighborsClassifier().fit(X, y)
    scan_cost, exact_tree_cost, approximate_tree_cost = (
        run_on_device(device, model, queries[:50], tree=tree, number_type="uint16").cost_per_query
        for tree in (None, Tree(), Tree(alpha=3))
    )
    assert approximate_tree_cost < 0.8 * exact_tree_cost < 0.3 * scan_cost


@pytest.mark.parametrize("optimization", ["-O0", "-Os", "-flto"])
def test_models_beyond_64_kb_match_predictions_on_atmega2560(optimization, protonn, tmp_path):
    device = replace(
        require_device("ATmega328P"),
        compiler_flags=("-mmcu=atmega2560", "-Os", optimization),
        simulator_command="simavr -m atmega2560 -f 16000000",
    )
    queries = X_TEST[:4]
    expected = np.zeros(len(queries), int)
    adapter = "".join(f'#include "model{index}.h"\n' for index in range(5))
    adapter += "uint32_t predict_row(const float *row) { uint32_t digits = 0;"
    for index, number_type in enumerate(["uint8", "uint8", "uint16", "float32", "uint8"]):
        rows = slice(100 * index, 100 * index + 499 // np.dtype(number_type).itemsize)
        model = KNeighborsClassifier(1).fit(X_TRAIN[rows], Y_TRAIN[rows]) if index < 4 else protonn
        export_c(model, tmp_path, f"model{index}", number_type=number_type)
        expected = 10 * expected + model.predict(queries)
        adapter += f"digits = 10 * digits + model{index}_classify(row);"
    measurement = measure_firmware(device, tmp_path, adapter + "return digits; }", queries)
    assert measurement.flash_bytes > 120_000
    assert_array_equal(measurement.predictions, expected)


def test_flash_loader_reads_beyond_64_kb_on_atmega2560(run_on_device):
    device = replace(
        require_device("ATmega328P"),
        compiler_flags=("-mmcu=atmega2560", "-Os", "-fno-toplevel-reorder"),
        simulator_command="simavr -m atmega2560 -f 16000000",
    )
    padding = "".join(f"const char pad{index}[30000] PROGMEM = {{1}};" for index in range(3))
    adapter = LOADER_AND_LOG_ADAPTER.replace("static const float", padding + "static const float")
    adapter = adapter.replace(
        "    model_use_loader", "if (!row) return pad0 < pad1 && pad1 < pad2;\nmodel_use_loader"
    )
    model = KNeighborsClassifier(1).fit([[0, 0], [9, 9]], [0, 1])
    measurement = run_on_device(device, model, np.array([[2, 2], [8, 8]]), adapter)
    assert measurement.flash_bytes > 90_000
    assert measurement.predictions.tolist() == [1, 10]


def test_ram_bytes_covers_class_names_on_avr(tmp_path):
    X = np.arange(30.0)[:, None]
    model = KNeighborsClassifier(1).fit(X, [f"{index:030}" for index in range(30)])
    export = export_c(model, tmp_path, validation=X)
    measurement = measure_firmware(require_device("ATmega328P"), tmp_path, CLASSIFY_ADAPTER, X[:2])
    assert 30 * 31 < measurement.static_ram_bytes + measurement.stack_bytes <= export.ram_bytes


def test_c_example_persists_a_correction(compile_c, tmp_path):
    iris = load_iris()
    model = KNeighborsClassifier(1).fit(iris.data, iris.target_names[iris.target])
    export_c(model, tmp_path, verbose=False)
    command = [compile_c(EXAMPLE_DIRECTORY / "c" / "classify.c"), tmp_path / "log"]
    outputs = [
        subprocess.run(command, input=line, capture_output=True, text=True, check=True).stdout
        for line in ("? 4 4 1 0", "2 4 4 1 0", "? 4 4 1 0")
    ]
    assert outputs == ["setosa (100%)\n", "", "virginica (100%)\n"]
    assert read_log(tmp_path / "log", model)[1].tolist() == ["virginica"]


def test_arduino_sketch_runs_on_uno(tmp_path):
    device = require_device("ATmega328P")
    if not (ARDUINO_DIRECTORY.exists() and shutil.which("avr-g++")):
        pytest.skip("needs arduino-core-avr")
    model = KNeighborsClassifier(1).fit([[900, 900, 900], [20, 0, 10]], ["bright", "dark"])
    export_c(model, tmp_path, verbose=False)
    (tmp_path / "main.cpp").write_text(
        "#include <Arduino.h>\n#include <avr/sleep.h>\n"
        f'#include "{EXAMPLE_DIRECTORY}/arduino/teach/teach.ino"\n'
        "int main() { init(); setup(); loop(); Serial.flush(); cli(); sleep_mode(); }\n"
    )
    core_directory = ARDUINO_DIRECTORY / "cores" / "arduino"
    include_directories = [
        tmp_path,
        core_directory,
        ARDUINO_DIRECTORY / "variants" / "standard",
        ARDUINO_DIRECTORY / "libraries" / "EEPROM" / "src",
    ]
    flags = ["-DF_CPU=16000000L", "-std=gnu++11", "-ffunction-sections", "-Wl,--gc-sections"]
    flags += [*device.compiler_flags, *(f"-I{directory}" for directory in include_directories)]
    sources = [core_directory / name for name in ARDUINO_CORE_SOURCES]
    sources += [tmp_path / "main.cpp", tmp_path / "model.c"]
    image = tmp_path / "sketch.elf"
    run_command(["avr-gcc", *flags, *sources, "-o", image])
    output = run_command([*device.simulator_command.split(), image])
    assert re.search(r"Restored samples: 0.*dark", output, re.DOTALL)
