import io
import sys

from nearkin.core.progress import show_progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


def record_nested_progress(monkeypatch, stream, outer_fraction):
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setenv("TERM", "xterm")
    with show_progress("Fitting") as set_outer_progress:
        set_outer_progress(outer_fraction)
        with show_progress("Encoding") as set_inner_progress:
            set_inner_progress(0.5)
    return stream.getvalue()


def test_nested_bar_is_shown_only_below_an_indeterminate_one(monkeypatch):
    assert "Encoding" in record_nested_progress(monkeypatch, Terminal(), None)
    output = record_nested_progress(monkeypatch, Terminal(), 0.1)
    assert "Fitting" in output
    assert "Encoding" not in output


def test_nothing_is_written_to_a_file(monkeypatch):
    assert record_nested_progress(monkeypatch, io.StringIO(), None) == ""
