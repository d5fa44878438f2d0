from pathlib import Path

import pytest


@pytest.mark.parametrize(("argument", "separator"), [("^", "^"), ("tab", "\t"), (r"'\t'", "\t")])
def test_header_and_separator_flags_reach_the_reader(run_cli, argument, separator):
    Path("table").write_text("7_3\n1_2\n5_9\n4_4\n".replace("_", separator))
    command = f"neighbors table -k 1 --separator {argument}"
    assert run_cli(f"{command} --header").parse_csv().columns[-2:] == ["7", "3"]
    assert run_cli(f"{command} --no-header").parse_csv().height == 4


@pytest.mark.parametrize("argument", ["''", "'\"'"])
def test_invalid_separator_is_a_usage_error(run_cli, argument):
    Path("table").write_text("a,b\n1,2\n")
    assert run_cli(f"neighbors table --separator {argument}").exit_code == 2


def test_ambiguous_first_row_names_both_flags(run_cli):
    Path("table").write_text("A,B\n" + "A,A\nB,A\nB,B\nA,B\n" * 5)
    assert "Pass --header or --no-header." in run_cli("neighbors table").get_error()
