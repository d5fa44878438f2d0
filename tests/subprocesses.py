"""Runs Python in a subprocess that imports the same nearkin as the tests."""

import os
import subprocess
import sys


def run_python(*arguments, check=True):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=check)
