"""examples/serve_index.py answers from forked gunicorn workers, on a loopback socket."""

import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import pytest

import nearkin

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="gunicorn requires fork")

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "examples"
POINTS, QUERIES = np.split(np.random.default_rng(0).normal(size=(3040, 20)), [3000])
KEYS = np.array([f"document {row_id}" for row_id in range(len(POINTS))])
TIMEOUT_SECONDS = 300  # The server may have to compile its kernels.


def post_json(port, body):
    with closing(HTTPConnection("127.0.0.1", port, timeout=TIMEOUT_SECONDS)) as connection:
        connection.request("POST", "/", json.dumps(body))
        response = connection.getresponse()
        return response.status, json.load(response)


@pytest.fixture(scope="module")
def post_request(tmp_path_factory):
    directory = tmp_path_factory.mktemp("server")
    nearkin.save(nearkin.Index(POINTS, keys=KEYS), directory / "index.nearkin")
    python_path = os.pathsep.join([str(EXAMPLES_DIRECTORY), *sys.path])
    environment = os.environ | {"INDEX_PATH": "index.nearkin", "PYTHONPATH": python_path}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        options = (
            f"--preload --workers 2 --threads 2 --no-control-socket --bind fd://{listener.fileno()}"
        )
        command = [sys.executable, "-m", "gunicorn", *options.split(), "serve_index"]
        server = subprocess.Popen(
            command, cwd=directory, env=environment, pass_fds=[listener.fileno()]
        )
    with server:
        yield partial(post_json, port)
        server.terminate()


@pytest.mark.parametrize("step", [1, 50])
def test_concurrent_requests_get_nearest_keys(post_request, step):
    filters = {} if step == 1 else {"include": KEYS[::step].tolist()}
    bodies = [{"vector": query.tolist(), "k": 3, **filters} for query in QUERIES]
    with ThreadPoolExecutor(4) as pool:
        responses = list(pool.map(post_request, bodies))
    for query, (status, response) in zip(QUERIES, responses, strict=True):
        distances = np.linalg.norm(POINTS[::step] - query, axis=1)
        nearest = distances.argsort()[:3]
        assert (status, response["keys"]) == (200, KEYS[::step][nearest].tolist())
        assert response["distances"] == pytest.approx(distances[nearest])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"vector": [1, 2]}, "has 2 columns, but the index has 20"),
        ({"vector": [0] * 20, "include": ["missing"]}, "Unknown key 'missing'"),
        ({"vector": [0] * 20, "k": 2000}, "at most 1000"),
    ],
)
def test_invalid_request_gets_error_message(post_request, body, message):
    status, response = post_request(body)
    assert status == 400
    assert message in response["error"]
