"""Behavior that all commands share: help, lazy imports, signals and pipes."""

import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from nearkin.cli import COMMANDS

MAIN_WITH_MODULE_LIST = """
import atexit, pathlib, sys, nearkin.cli
atexit.register(lambda: pathlib.Path("modules.txt").write_text(" ".join(sys.modules)))
nearkin.cli.main()
"""


def run_and_list_packages(start_cli, command_line):
    """Return a command's standard output, and the top-level packages that it imported."""
    with start_cli(command_line, ["-c", MAIN_WITH_MODULE_LIST]) as process:
        stdout, stderr = process.communicate()
    assert process.returncode == 0, stderr
    return stdout, {name.partition(".")[0] for name in Path("modules.txt").read_text().split()}


def test_help_imports_no_slow_package(start_cli):
    stdout, packages = run_and_list_packages(start_cli, "--help")
    assert b"nearkin fit" in stdout
    assert "typer" in packages
    assert not packages & {"filelock", "matplotlib", "numba", "numpy", "polars", "rich", "sklearn"}


@pytest.mark.usefixtures("houses")
@pytest.mark.parametrize("command", ["neighbors", "cluster"])
def test_command_without_estimator_does_not_import_scikit_learn(start_cli, command):
    stdout, packages = run_and_list_packages(start_cli, f"{command} train.csv")
    assert b"Oslo" in stdout
    assert not packages & {"matplotlib", "rich", "sklearn"}


@pytest.mark.usefixtures("saved_classifier")
def test_table_command_imports_no_media_package(start_cli):
    _, packages = run_and_list_packages(start_cli, "evaluate model test.csv")
    assert not packages & {"PIL", "av", "torch", "transformers"}


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_example(run_cli, command):
    _, _, examples = run_cli(f"{command} --help").stdout.partition("Example")
    assert f"  nearkin {command} " in examples


@pytest.mark.usefixtures("houses")
def test_missing_plot_extra_is_reported_before_fitting(run_cli, monkeypatch):
    for name in list(sys.modules):
        if name.startswith(("nearkin.plot", "nearkin.report")):
            monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    error = run_cli("fit train.csv --target price -o model --report report.html").get_error()
    assert 'pip install ".[plot]"' in error
    assert not Path("model").exists()


@pytest.mark.usefixtures("saved_classifier")
def test_closed_pipe_prints_no_error(start_cli):
    with start_cli("predict model test.csv") as process:
        process.stdout.close()
        assert process.stderr.read() == b""


@pytest.mark.usefixtures("saved_classifier")
def test_terminal_shows_progress_and_sigint_leaves_no_file(start_cli):
    initial_paths = set(Path().iterdir())
    reader_fd, terminal_fd = pty.openpty()
    command = "predict model - -o output.csv"
    with start_cli(command, stdin=subprocess.PIPE, stderr=terminal_fd) as process:
        os.close(terminal_fd)
        # These exceed the pipe's buffer, so the write returns only once the process is reading.
        process.stdin.write(b"area,town,price\n" + b"1,Oslo,2\n" * 100_000)
        process.stdin.flush()
        process.send_signal(signal.SIGINT)
        process.stdin.close()
        terminal_output = b""
        with suppress(OSError):  # The process has closed its terminal.
            while chunk := os.read(reader_fd, 1 << 16):
                terminal_output += chunk
    os.close(reader_fd)
    assert process.returncode == 130
    assert b"Predicting" in terminal_output
    assert b"Traceback" not in terminal_output
    assert set(Path().iterdir()) == initial_paths
