"""The `novelty` parameter: a detector scores either new rows or its own training rows."""

from collections.abc import Callable
from typing import Protocol

from sklearn.utils.metaestimators import available_if


class _HasNovelty(Protocol):
    novelty: bool


def requires_novelty[**P, R](required: bool) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Return a decorator for a method that exists only while `novelty` equals `required`."""

    def decorate_method(method: Callable[P, R]) -> Callable[P, R]:
        def check_novelty(detector: _HasNovelty) -> bool:
            if detector.novelty != required:
                raise AttributeError(
                    f"{method.__name__} is not available when novelty={detector.novelty}. Use "
                    "novelty=True to score new rows, and novelty=False with fit_predict to label "
                    "the training rows."
                )
            return True

        return available_if(check_novelty)(method)

    return decorate_method
