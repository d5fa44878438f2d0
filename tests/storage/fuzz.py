"""Mutate the saved models, recompute their checksums, and load and use them under resource limits.

    python -m tests.storage.fuzz --rounds 300 [--seed 1] [FIXTURE ...]

Each mutation is printed before it is tried, so after a crash the last line names the cause.
"""

import argparse
import contextlib
import random
import resource
import signal
import sys
import tempfile
import traceback
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.base import BaseEstimator, is_classifier

import nearkin
from nearkin.storage.registry import MODEL_FILE_MODULES
from nearkin.storage.sklearn_classes import SKLEARN_MODULES
from tests.storage.file_editing import read_model_file, write_model_file
from tests.storage.model_fixtures import (
    FIXTURES,
    LABELS,
    QUERIES,
    QUERY_FRAME,
    TARGETS,
    list_saved_files,
)

CPU_TIMEOUT_SECONDS = 60  # For one file. A new dtype may compile a kernel.
MAX_MEMORY_BYTES = 4 << 30
CLASS_NAMES = sorted(MODEL_FILE_MODULES | SKLEARN_MODULES)
NODES = [None, True, -1, 0, 1, 2, 1000, 2**31, 10**12, 2**64, 0.5, -1e308, 1e308, "", "auto", []]
NODES += [{"type": "float", "value": "nan"}, {"type": "dict", "items": {}}, [0, 10**9]]
DTYPES = [bool, np.uint8, np.int32, np.int64, np.uint64, np.float16, np.float32, np.float64]
ELEMENT_VALUES = [-1, -(2**31), 2**31 - 1, 2**62, np.nan, np.inf, 1e308]


def replace_element(value, tensor, rng):
    tensor = tensor.copy()
    tensor.flat[rng.randrange(tensor.size)] = np.array(value).astype(tensor.dtype)
    return tensor


TENSOR_MUTATIONS = {
    "no rows": lambda tensor, rng: tensor[:0],
    "one row": lambda tensor, rng: tensor[:1],
    "last row dropped": lambda tensor, rng: tensor[:-1],
    "rows doubled": lambda tensor, rng: np.concatenate([tensor, tensor]),
    "no columns": lambda tensor, rng: tensor[..., :0],
    "last column dropped": lambda tensor, rng: tensor[..., :-1],
    "columns doubled": lambda tensor, rng: np.concatenate([tensor, tensor], axis=-1),
    "flattened": lambda tensor, rng: tensor.ravel(),
    "axis added": lambda tensor, rng: tensor[..., None],
    "transposed": lambda tensor, rng: tensor.T,
    "reversed": lambda tensor, rng: tensor[::-1],
    "zeros": lambda tensor, rng: np.zeros_like(tensor),
    "incremented": lambda tensor, rng: (tensor + 1).astype(tensor.dtype),
    "cast": lambda tensor, rng: tensor.astype(rng.choice(DTYPES)),
    **{f"one {value}": partial(replace_element, value) for value in ELEMENT_VALUES},
}


def iter_slots(node, path=""):
    """Yield each (container, key, path) of the JSON tree that holds a value of the model."""
    if isinstance(node, list):
        container = node
    elif isinstance(node, dict):
        path += f"<{node['class']}>" if "class" in node else ""
        container = node.get("state") if node["type"] == "object" else node.get("items")
        if container is None:
            yield from ((node, key, f"{path}.{key}") for key in node if key != "type")
            return
    else:
        return
    for key in list(container) if isinstance(container, dict) else range(len(container)):
        yield container, key, f"{path}.{key}"
        yield from iter_slots(container[key], f"{path}.{key}")


def mutate_tensor(tensors, rng):
    name = rng.choice(sorted(tensors))
    mutation = rng.choice(list(TENSOR_MUTATIONS))
    with contextlib.suppress(IndexError, ValueError):  # The tensor is too small for the mutation.
        tensors[name] = np.asarray(TENSOR_MUTATIONS[mutation](tensors[name], rng))
    return f"{name}: {mutation}, {tensors[name].dtype}"


def mutate_document(document, rng):
    slots = list(iter_slots(document["model"]))
    container, key, path = rng.choice(slots)
    original = container[key]
    draw = rng.random()
    if draw < 0.1:
        del container[key]
        return f"{path} removed"
    if draw < 0.2:
        other_container, other_key, other_path = rng.choice(slots)
        if not (path.startswith(other_path) or other_path.startswith(path)):
            container[key], other_container[other_key] = other_container[other_key], original
            return f"{path} swapped with {other_path}"
    if draw < 0.5 and isinstance(original, dict) and original["type"] == "object":
        original["class"] = rng.choice(CLASS_NAMES)
        return f"{path} relabeled as {original['class']}"
    is_off_by_one = draw < 0.4 and type(original) is int
    container[key] = original + rng.choice([-1, 1]) if is_off_by_one else rng.choice(NODES)
    return f"{path} = {container[key]}"


def add_rows(model):
    """Adding rows reads state that predicting does not."""
    if isinstance(model, nearkin.Index):
        model.add(QUERIES)
    elif isinstance(model, BaseEstimator) and hasattr(model, "partial_fit"):
        rows = QUERY_FRAME if hasattr(model, "encoder_") else QUERIES
        model.partial_fit(rows, (LABELS if is_classifier(model) else TARGETS)[: len(rows)])


def exercise_file(path, calls):
    """Return "rejected", "accepted", or the first error that is not a ValueError or TypeError."""
    try:
        model = nearkin.load(path)
    except ValueError:
        return "rejected"
    except MemoryError:
        return "FAILURE MemoryError in load"
    for call in [*calls.values(), add_rows, *calls.values()]:
        try:
            call(model)
        except ValueError, TypeError:
            pass
        except Exception as error:
            if isinstance(error, AttributeError) and error.name in calls:
                continue  # A pipeline without its last step is valid, but has other methods.
            frame = traceback.extract_tb(error.__traceback__)[-1]
            return f"FAILURE {type(error).__name__} in {Path(frame.filename).name}:{frame.lineno}"
    return "accepted"


def fuzz_file(saved_path, mutated_path, round_count, seed):
    """Print the outcome of each mutation, and return the number of failures."""
    nearkin.load(saved_path)  # Otherwise a rejection would prove nothing.
    name = f"{saved_path.parent.name}/{saved_path.stem}"
    rng = random.Random(f"{seed} {name}")
    failure_count = 0
    for _ in range(round_count):
        document, tensors = read_model_file(saved_path)
        if tensors and rng.random() < 0.5:
            description = mutate_tensor(tensors, rng)
        else:
            description = mutate_document(document, rng)
        print(name, description, end=" -> ", flush=True)
        write_model_file(mutated_path, document, tensors)
        # The signal's default action ends the process, even inside a kernel.
        signal.setitimer(signal.ITIMER_PROF, CPU_TIMEOUT_SECONDS)
        outcome = exercise_file(mutated_path, FIXTURES[saved_path.stem].calls)
        print(outcome)
        failure_count += outcome.startswith("FAILURE")
    return failure_count


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fixtures", nargs="*", default=list(FIXTURES))
    parser.add_argument("--rounds", type=int, default=100, help="mutations of each file")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    with tempfile.TemporaryDirectory() as directory:
        failure_count = sum(
            fuzz_file(path, Path(directory, "mutated.nearkin"), options.rounds, options.seed)
            for name in options.fixtures
            for path in list_saved_files(name)
        )
    return 1 if failure_count else 0


if __name__ == "__main__":
    sys.exit(main())
