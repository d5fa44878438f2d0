from dataclasses import dataclass, replace
from typing import Annotated, Literal

import numpy as np
import pytest

from nearkin.core.array_types import Float64Array, IntegerArray
from nearkin.core.stored_fields import Stored, check_fields, get_declared_fields, to_attributes


@dataclass(frozen=True)
class Graph:
    n_features: Annotated[int, Stored("width")]
    vertices: Annotated[Float64Array, Stored("rows", shape=("n_vertices", "n_features"))]
    edges: Annotated[IntegerArray, Stored("edges", shape=(None, 2), index_into="n_vertices")]
    metric: Annotated[Literal["l1", "l2"], Stored("metric")] = "l2"
    names: Annotated[tuple[str, ...], Stored("names")] = ()
    bounds: Annotated[tuple[int, float], Stored("bounds")] = (0, 1.0)
    weights: Annotated[
        Float64Array | None, Stored("weights", shape=("n_vertices",), finite=False, optional=True)
    ] = None

    def check_consistency(self):
        if (self.edges[:, 0] == self.edges[:, 1]).any():
            raise ValueError("edges must not hold loops.")


GRAPH = Graph(2, np.ones((3, 2)), np.uint8([[0, 2]]))


def test_fields_round_trip_by_stored_name():
    fields = get_declared_fields(GRAPH)
    assert list(fields) == ["width", "rows", "edges", "metric", "names", "bounds"]
    restored = Graph(**to_attributes(Graph, fields))
    assert restored.vertices is GRAPH.vertices
    assert restored.weights is None


def test_missing_and_undeclared_fields_are_rejected():
    with pytest.raises(ValueError, match="width is missing"):
        to_attributes(Graph, {})
    with pytest.raises(ValueError, match="'vertices' is not declared"):
        to_attributes(Graph, get_declared_fields(GRAPH) | {"vertices": None})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"n_features": 2.0}, "width must be Integral, got float"),
        ({"n_features": 3}, r"rows must have shape \(3, 3\), got \(3, 2\)"),
        ({"vertices": [[1.0, 1.0]]}, "rows must be ndarray, got list"),
        ({"vertices": np.ones(3)}, r"rows must have shape \(any, any\)"),
        ({"vertices": np.ones((3, 2), np.float32)}, "dtype float64, got float32"),
        ({"vertices": np.full((3, 2), np.inf)}, "rows contains NaN or infinity"),
        ({"edges": np.array([[0, 3]])}, r"edges must be in \[0, 3\), got min=0, max=3"),
        ({"edges": np.array([[-1, 1]])}, "min=-1"),
        ({"edges": np.array([[0, 1]], "m8[s]")}, "edges must have dtype integer"),
        ({"edges": np.array([[1, 1]])}, "loops"),
        ({"metric": "l3"}, "metric must be one of"),
        ({"metric": np.array(["l1", "l2"])}, "metric must be one of"),
        ({"names": ("a", 1)}, r"names\[1\] must be str"),
        ({"names": ["a"]}, "names must be tuple"),
        ({"bounds": (0,)}, "bounds must have 2 items"),
        ({"bounds": (0.5, 1.0)}, r"bounds\[0\] must be Integral"),
        ({"weights": np.ones(2)}, r"weights must have shape \(3,\)"),
        ({"weights": 1.0}, "weights must be ndarray"),
    ],
)
def test_invalid_field_is_named(changes, message):
    valid = replace(GRAPH, weights=np.full(3, np.nan))
    check_fields(valid)
    with pytest.raises(ValueError, match=message):
        check_fields(replace(valid, **changes))


def test_misspelled_dimension_is_declaration_error():
    class Record:
        values: Annotated[Float64Array, Stored("values", shape=("n_sampels",))]

    with pytest.raises(TypeError, match="'n_sampels' of Record constrains nothing"):
        check_fields(Record())
