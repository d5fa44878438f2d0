import pytest
from typer.main import get_command

from nearkin.cli import app
from nearkin.cli.flags import FLAGS, format_flag, format_message
from nearkin.core.errors import Parameter, ParameterError, ParameterWarning


def test_every_flag_belongs_to_a_command():
    commands = get_command(app).commands.values()
    declared_flags = {
        flag for command in commands for parameter in command.params for flag in parameter.opts
    }
    assert set(FLAGS.values()) <= declared_flags


@pytest.mark.parametrize(
    ("parameter", "expected"),
    [
        (Parameter("anomaly_label"), "--anomaly-label"),
        (Parameter("explain", True), "--explain"),
        (Parameter("header", False), "--no-header"),
        (Parameter("k", 1), "--k 1"),
        (Parameter("decimal", ","), "--decimal ,"),
        (Parameter("categorical", "zip\ncode"), r'--categorical "zip\ncode"'),
        (Parameter("ignore", ("a", "b")), '--ignore "a" --ignore "b"'),
        (Parameter("column_types", {"a": "text", "b": "image"}), '--text "a" --image "b"'),
        (Parameter("n_jobs", 0), "n_jobs=0"),
    ],
)
def test_parameter_is_formatted_as_flag(parameter, expected):
    assert format_flag(parameter) == expected


@pytest.mark.parametrize("message_class", [ParameterError, ParameterWarning])
def test_message_has_flags_in_place_of_parameters(message_class):
    message = message_class("Use ", Parameter("method", "knn"), ".")
    assert format_message(message) == "Use --method knn."
