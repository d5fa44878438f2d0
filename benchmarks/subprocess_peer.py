"""Measurement of a peer that does not run under this Python version, in a server subprocess.

The server runs under the interpreter that $BENCHMARK_PEER_PYTHON names, which `make benchmark`
installs. It unpickles the input data before it starts the timer, and pickles the result afterwards.
This module, `timing` and `operations` must therefore run under Python 3.14 without nearkin.
"""

import atexit
import os
import pickle
import pkgutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from benchmarks.timing import Measurement, TimedFunction, measure_function

REPOSITORY_ROOT = Path(__file__).parents[1]
DEFAULT_PYTHON = REPOSITORY_ROOT / ".venv/peers/bin/python"


@dataclass(frozen=True)
class SubprocessPeer:
    """A class of a peer library, and the operation to time on it."""

    class_path: str  # Such as "sklearnex.cluster:DBSCAN".
    # Takes the class and returns the function to time. Must be picklable: see `operations`.
    operation: Callable[[Any], TimedFunction]

    def measure_operation(self, thread_count: int, warm_up: bool) -> Measurement:
        server = _start_server()
        pickle.dump((self, thread_count, warm_up), server.stdin)
        server.stdin.flush()
        try:
            return pickle.load(server.stdout)
        except EOFError:
            raise RuntimeError(
                f"The peer subprocess exited with status {server.wait()} while measuring "
                f"{self.class_path}. Its traceback is printed above."
            ) from None


@cache
def _start_server() -> subprocess.Popen[bytes]:
    python = Path(os.environ.get("BENCHMARK_PEER_PYTHON", DEFAULT_PYTHON)).absolute()
    if not python.exists():
        raise FileNotFoundError(
            f"The peer interpreter {python} does not exist. Run `make benchmark`, or set "
            "BENCHMARK_PEER_PYTHON to one that has benchmarks/peer-requirements.txt installed."
        )
    server = subprocess.Popen(
        [python, "-m", __name__], cwd=REPOSITORY_ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    atexit.register(server.communicate)  # Closes the server's stdin, which ends it.
    return server


def serve_requests() -> None:
    """Reply to each pickled request on stdin with a pickled `Measurement` on stdout."""
    with os.fdopen(os.dup(sys.stdout.fileno()), "wb") as responses:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # A peer's output must not corrupt them.
        while sys.stdin.buffer.peek():
            peer, thread_count, warm_up = pickle.load(sys.stdin.buffer)
            function = peer.operation(pkgutil.resolve_name(peer.class_path))
            pickle.dump(measure_function(function, thread_count, warm_up), responses)
            responses.flush()


if __name__ == "__main__":
    serve_requests()
