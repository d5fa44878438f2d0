"""Serve a saved index with keys over HTTP, from a web server that loads it once and then forks.

    INDEX_PATH=documents.nearkin gunicorn --preload --workers 4 --chdir examples serve_index
    curl localhost:8000 --data '{"vector": [0.1, 0.7, 0.2], "k": 2, "include": ["a", "b", "c"]}'

With `--preload`, the workers share the rows, the index structures and the compiled kernels.
"""

import json
import os
from http import HTTPStatus

import numpy as np

import nearkin

DEFAULT_K = 10
MAX_K = 1000
MAX_BODY_BYTES = 2**20
WARM_UP_QUERY_COUNT = 100

# The workers already use every core.
index = nearkin.load(os.environ["INDEX_PATH"]).with_n_jobs(1)


def search_index(vector, k=DEFAULT_K, include=None):
    """Return the keys and distances of the `k` nearest rows, among the keys `include` if given."""
    if k > MAX_K:
        raise ValueError(f"k must be at most {MAX_K}, got {k}.")
    row_ids = None if include is None else index.keys.get_row_ids(include)
    distances, indices = index.search(np.array([vector], float), k, include=row_ids)
    return {"keys": index.keys[indices[0]].tolist(), "distances": distances[0].tolist()}


def read_arguments(environ):
    body_length = int(environ.get("CONTENT_LENGTH") or 0)
    if not 0 < body_length <= MAX_BODY_BYTES:
        raise ValueError(f"The body must have 1 to {MAX_BODY_BYTES} bytes, got {body_length}.")
    return json.loads(environ["wsgi.input"].read(body_length))


def application(environ, start_response):
    """The WSGI application. The body of a request holds the arguments of `search_index`."""
    try:
        status, response = HTTPStatus.OK, search_index(**read_arguments(environ))
    except (TypeError, ValueError) as error:
        status, response = HTTPStatus.BAD_REQUEST, {"error": str(error)}
    start_response(f"{status.value} {status.phrase}", [("Content-Type", "application/json")])
    return [json.dumps(response).encode()]


# An index builds its structures on demand. Search before the fork, or each worker builds its own.
for row in index.points[index.row_numbers[:WARM_UP_QUERY_COUNT]]:
    search_index(row, min(DEFAULT_K, len(index)))
