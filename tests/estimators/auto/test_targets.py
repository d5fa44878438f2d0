import numpy as np
import pytest

from nearkin.core.stored_fields import check_fields
from nearkin.estimators.auto.targets import TrainingTargets


@pytest.mark.parametrize(
    ("values", "classes", "class_weights", "message"),
    [
        ([0, 1], None, None, "values must have dtype float64"),
        ([0, 2], ["a", "b"], [1.0, 1.0], r"values must be in \[0, 2\)"),
        ([0, 1], ["a", "b"], [1.0], "class_weights must have shape"),
        ([0, 1], ["a", "b"], None, "class_weights must be ndarray"),
        ([0, 1], ["b", "a"], [1.0, 1.0], "classes must be sorted"),
    ],
)
def test_inconsistent_stored_fields_raise_value_error(values, classes, class_weights, message):
    fields = [
        None if field is None else np.array(field) for field in (values, classes, class_weights)
    ]
    with pytest.raises(ValueError, match=message):
        check_fields(TrainingTargets(*fields))
