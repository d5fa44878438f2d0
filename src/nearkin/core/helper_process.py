"""A second interpreter that runs functions for this process. It exits when this process does.

`multiprocessing` would import `__main__` again, and is unavailable in a daemonic worker.
"""

import atexit
import os
import pickle
import signal
import subprocess
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, cast

from nearkin.core.locks import ForkSafeLock

_SCRIPT = (
    "import sys; sys.path[:] = sys.argv[1:]; "
    "from nearkin.core.helper_process import serve_requests; serve_requests()"
)
# By the ID of the process that started each, so that a forked child starts its own.
_HELPERS_BY_PID: dict[int, subprocess.Popen[bytes]] = {}
_LOCK = ForkSafeLock()


def call_in_helper_process[*Ts, T](function: Callable[[*Ts], T], *arguments: *Ts) -> T:
    """Return `function(*arguments)`, and repeat its warnings and its exception here."""
    request = pickle.dumps(pickle.dumps((function, arguments)))
    with _LOCK:
        try:
            result, error, caught_warnings = _exchange_messages(request)
        except BaseException:  # The next call must not read the response to this one.
            _stop_helper()
            raise
    for warning in caught_warnings:
        warnings.warn(warning, stacklevel=2)
    if error is not None:
        raise error
    return cast(T, result)


def serve_requests() -> None:
    """Answer the requests on standard input until it is closed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole process group.
    with os.fdopen(os.dup(1), "wb") as responses, suppress(EOFError, BrokenPipeError):
        os.dup2(2, 1)  # Printed text must not mix with the responses.
        while True:
            request = pickle.load(sys.stdin.buffer)
            result = None
            error = None
            with warnings.catch_warnings(record=True, action="always") as records:
                try:
                    function, arguments = pickle.loads(request)
                    result = function(*arguments)
                except Exception as caught_error:
                    error = caught_error
            pickle.dump((result, error, [record.message for record in records]), responses)
            responses.flush()


def _exchange_messages(request: bytes) -> tuple[object, Exception | None, list[Warning]]:
    helper = _HELPERS_BY_PID.get(os.getpid())
    try:
        if helper is None or helper.poll() is not None:
            _stop_helper()
            command = [_find_interpreter(), "-c", _SCRIPT, *map(str, sys.path)]
            helper = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            _HELPERS_BY_PID[os.getpid()] = helper
        requests = cast(IO[bytes], helper.stdin)
        requests.write(request)
        requests.flush()
        return pickle.load(cast(IO[bytes], helper.stdout))
    except (EOFError, BrokenPipeError, FileNotFoundError, PermissionError) as error:
        raise RuntimeError(
            f"The helper process {_find_interpreter()}, which parses text after fork, failed: "
            f'{error!r}. Start this process with the "spawn" or "forkserver" method instead.'
        ) from error


def _find_interpreter() -> str:
    """Return the path of Python. In an embedding server, `sys.executable` may be the server."""
    if Path(sys.executable or "").name.lower().startswith("python"):
        return sys.executable
    return str(Path(sys.exec_prefix, "bin", "python{}.{}".format(*sys.version_info)))


@atexit.register
def _stop_helper() -> None:
    if (helper := _HELPERS_BY_PID.pop(os.getpid(), None)) is not None:
        with suppress(BrokenPipeError), helper:
            helper.kill()
