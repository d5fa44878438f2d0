import pytest

from nearkin.kernels.distance import Euclidean, Manhattan
from nearkin.kernels.int8_dot import detect_instruction_sets
from nearkin.search.structures import instruction_sets


@pytest.mark.parametrize("name", detect_instruction_sets())
def test_available_instruction_set_matches_integer_arithmetic(name):
    instruction_set = detect_instruction_sets()[name]
    assert instruction_sets.is_self_test_correct(Euclidean(), instruction_set)
    assert name == "amx" or instruction_sets.is_self_test_correct(Manhattan(), instruction_set)


def test_instruction_set_that_fails_self_test_is_skipped(monkeypatch):
    monkeypatch.setattr(
        instruction_sets, "detect_instruction_sets", lambda: {"faulty": "bad", "correct": "good"}
    )
    monkeypatch.setattr(
        instruction_sets, "is_self_test_correct", lambda metric, candidate: candidate == "good"
    )
    with pytest.warns(UserWarning, match="faulty kernel computes wrong sums"):
        assert instruction_sets._select_for_class.__wrapped__(Euclidean, "auto") == "good"


def test_unknown_kernel_name_raises_value_error(monkeypatch):
    monkeypatch.setenv("NEARKIN_KERNEL", "fastest")
    with pytest.raises(ValueError, match="allows: auto, portable"):
        instruction_sets.select_instruction_set(Euclidean())
