import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import haversine_distances

from nearkin.tasks.cluster import cluster_table
from nearkin.tasks.inputs import as_table
from nearkin.tasks.neighbors import find_neighbors
from nearkin.tasks.search_inputs import SearchConfig

HAVERSINE = SearchConfig("haversine")

LATITUDES = [60.0, 60.0, 60.7, -33.9]
LONGITUDES = [10.0, 11.0, 10.0, 151.2]
DISTANCES = np.sort(haversine_distances(np.radians(np.c_[LATITUDES, LONGITUDES])))


def make_table(**columns):
    return as_table(pl.DataFrame(columns))


@pytest.mark.parametrize(
    ("latitude_name", "longitude_name"),
    [
        ("latitude", "longitude"),
        ("LAT", "Lng"),
        ("pickup_lat", "pickup_long"),
        ("decimalLatitude", "decimalLongitude"),
        ("lat", "east"),
        ("north", "lon"),
        ("Y", "X"),
    ],
)
@pytest.mark.parametrize("step", [1, -1])
def test_coordinates_are_identified_by_name(latitude_name, longitude_name, step):
    columns = [(latitude_name, LATITUDES), (longitude_name, LONGITUDES)]
    table = make_table(**dict(columns[::step]))
    queries = make_table(**dict(columns[::-step]))
    assert_allclose(find_neighbors(table, k=3, config=HAVERSINE).distances, DISTANCES[:, 1:])
    assert_allclose(find_neighbors(table, queries, k=4, config=HAVERSINE).distances, DISTANCES)
    clustering = cluster_table(table, radius=0.01, min_samples=2, metric="haversine")
    assert clustering.labels.tolist() == [0, 0, -1, -1]


def test_other_columns_are_reported_and_not_used():
    table = make_table(lon=LONGITUDES, long_name=list("abcd"), lat=LATITUDES)
    with pytest.warns(UserWarning, match='"long_name" is not used'):
        assert_allclose(find_neighbors(table, k=3, config=HAVERSINE).distances, DISTANCES[:, 1:])


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"a": LONGITUDES, "b": LATITUDES}, 'row 3, column "a": "151.2" is not a latitude'),
        ({"lon": [1, 400], "lat": [1, 2]}, 'row 1, column "lon": "400" is not a longitude'),
        ({"lon": [1, 2], "lat": [1, None]}, 'row 1, column "lat" has no latitude'),
        ({"lon": ["east", "west"], "lat": [1, 2]}, 'column "lon" is of type categorical'),
        ({"a": [1, 2], "b": [1, 2], "c": [1, 2]}, "takes a latitude and a longitude"),
        ({"lat_1": [1, 2], "lat_2": [1, 2], "lon": [1, 2]}, "more than one latitude"),
    ],
)
def test_invalid_coordinates_are_rejected(columns, message):
    with pytest.raises(ValueError, match=message):
        find_neighbors(make_table(**columns), k=1, config=HAVERSINE)


def test_invalid_query_and_scaling_are_rejected():
    table = make_table(lon=LONGITUDES, lat=LATITUDES)
    with pytest.raises(ValueError, match='row 0, column "lat": "91" is not a latitude'):
        find_neighbors(table, make_table(lat=[91], lon=[0]), k=1, config=HAVERSINE)
    with pytest.raises(ValueError, match="cannot be standardized"):
        find_neighbors(table, k=1, config=SearchConfig("haversine", scale=True))
