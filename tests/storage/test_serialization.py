"""Every supported type of value survives a round trip through a model file."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst
from scipy import sparse
from sklearn.linear_model import Ridge
from sklearn.preprocessing import Normalizer, StandardScaler

from nearkin import load, save


@pytest.fixture(scope="module")
def round_trip(tmp_path_factory):
    path = tmp_path_factory.mktemp("values") / "model"

    def save_and_load(value):
        container = Normalizer()
        container.value = value
        save(container, path)
        return load(path).value

    return save_and_load


dtypes = st.one_of(
    npst.boolean_dtypes(),
    npst.integer_dtypes(),
    npst.unsigned_integer_dtypes(),
    npst.floating_dtypes(),
    npst.datetime64_dtypes(),
    npst.timedelta64_dtypes(),
    npst.byte_string_dtypes(),
    npst.unicode_string_dtypes(endianness="="),
)
arrays = npst.arrays(dtypes, npst.array_shapes(min_dims=0, min_side=0))
leaves = st.one_of(st.none(), st.booleans(), st.integers(), st.floats(), st.text(), st.binary())
trees = st.recursive(
    leaves,
    lambda children: st.one_of(
        st.lists(children),
        st.tuples(children, children),
        st.dictionaries(st.text() | st.integers(), children),
    ),
    max_leaves=12,
)


@given(trees)
def test_primitives_and_containers_round_trip(round_trip, value):
    assert repr(round_trip(value)) == repr(value)


@given(arrays, st.sampled_from([np.asarray, np.transpose, np.flip]))
def test_arrays_of_any_dtype_and_layout_round_trip(round_trip, array, change_layout):
    array = np.asarray(change_layout(array))
    loaded = round_trip(array)
    native = array.astype(array.dtype.newbyteorder("="))
    assert (loaded.dtype, loaded.shape, loaded.tobytes()) == (
        native.dtype,
        array.shape,
        native.tobytes(),
    )
    assert loaded.flags.writeable
    assert loaded.flags.f_contiguous or not array.flags.f_contiguous


@given(dtypes.flatmap(npst.from_dtype))
def test_numpy_scalars_round_trip(round_trip, value):
    assert repr(round_trip(value)) == repr(value)


@pytest.mark.parametrize(
    "value",
    [
        [date(2024, 2, 29), datetime(2024, 1, 1, 3, tzinfo=UTC), time(1, 2), timedelta(-1, 2, 3)],
        [Decimal("1.50"), {1, 2}, frozenset("a"), {"type": "same", "id": 1}, {(1, 2): None}],
        np.array([["007", 7], ["\ud800", ""]], object),
        np.array(["a", None, 1.0, True, np.str_("b"), np.nan], object),
        np.empty((3, 0), object),
        {"a.b": np.ones(1), "a": {"b": np.zeros(1)}, "\ud800": np.ones(2)},
    ],
    ids=range(6),
)
def test_labels_and_collections_round_trip(round_trip, value):
    assert repr(round_trip(value)) == repr(value)


@pytest.mark.parametrize("cls", [sparse.csr_array, sparse.csr_matrix, sparse.csc_array])
@pytest.mark.parametrize("density", [0, 0.3])
def test_sparse_matrices_round_trip(round_trip, cls, density):
    matrix = cls(sparse.random(7, 5, density, random_state=0))
    loaded = round_trip(matrix)
    assert type(loaded) is cls
    assert np.array_equal(loaded.toarray(), matrix.toarray())


def test_random_state_resumes_its_stream(round_trip):
    random_state = np.random.RandomState(3)
    random_state.normal()
    assert round_trip(random_state).normal(size=5).tolist() == random_state.normal(size=5).tolist()


def test_shared_references_keep_their_identity(round_trip):
    array, scaler = np.arange(3), StandardScaler()
    loaded = round_trip([array, scaler, array, scaler, array.copy()])
    assert loaded[0] is loaded[2]
    assert loaded[1] is loaded[3]
    assert loaded[0] is not loaded[4]


class SameNameScaler(StandardScaler):
    pass


SameNameScaler.__name__ = "StandardScaler"
CYCLIC_LIST = []
CYCLIC_LIST.append(CYCLIC_LIST)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"weights": len}, "model.value.weights: it is the function len"),
        ([Ridge()], "model.value.0: .* cannot hold a sklearn.*Ridge"),
        (SameNameScaler(), "cannot hold a .*test_serialization.StandardScaler"),
        (np.ones(2, complex), "array of complex128"),
        (np.ma.array([1], mask=[True]), "MaskedArray"),
        (dict.fromkeys(range(10_001)), "more than 10,000"),
        (CYCLIC_LIST, "holds itself"),
    ],
)
def test_unsupported_value_raises_type_error_with_its_path(round_trip, value, message):
    with pytest.raises(TypeError, match=message):
        round_trip(value)
