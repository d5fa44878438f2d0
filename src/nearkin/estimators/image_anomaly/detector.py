"""`ImageAnomalyDetector`: scores, p-values, flags and anomaly maps for images."""

from numbers import Real
from typing import ClassVar, Self

import numpy as np
from sklearn.base import clone
from sklearn.utils import Tags

from nearkin.core.array_types import Float32Array, Float64Array, Int64Array
from nearkin.core.errors import Parameter, ParameterError, warn_at_caller
from nearkin.core.stored_classes import stored_class
from nearkin.estimators.base import Estimator, FittedAttribute
from nearkin.estimators.detector_protocol import Assessment
from nearkin.estimators.image_anomaly.explanation import (
    Calibration,
    ImageExplanation,
    explain_image,
)
from nearkin.estimators.image_anomaly.scoring import compute_image_score
from nearkin.estimators.image_anomaly.state import BankParams, ImageAnomalyState, add_images
from nearkin.estimators.p_values import (
    compute_p_values,
    compute_threshold,
    warn_if_rate_is_unattainable,
)
from nearkin.estimators.sklearn_compat import (
    N_JOBS,
    POSITIVE_INTEGER,
    Interval,
    ParameterConstraints,
    StrOptions,
    validate_params,
)
from nearkin.preprocessing.pretrained.image import ImageEncoder
from nearkin.preprocessing.pretrained.image_loading import ImagesLike, list_images


@stored_class("ImageAnomalyDetector", since=3)
class ImageAnomalyDetector(Estimator[ImageAnomalyState]):
    """Detect and locate defects in images, having seen only normal ones.

    Each patch is scored against a memory bank of the normal patches, in the features of a
    pretrained network. The threshold comes from scoring each training image against the others.

    Parameters
    ----------
    false_alarm_rate : float, default=0.01
        The fraction of new normal images to flag, in (0, 1).
    encoder : ImageEncoder, optional
        The network, its input size and its cache. None is `ImageEncoder()`.
    scorer : {"nearest", "knnn"}, default="nearest"
        A patch's score is the distance to its nearest normal patch, or its `KNNN` score.
    max_patches : int, default=65536
        The size limit of the bank, beyond which the most redundant patches are dropped. By
        default an image has about 256 patches, of 1.5 kB each.
    n_jobs : int, optional
        The number of threads. None is every core that the process may use.

    Attributes
    ----------
    anomaly_scores_ : ndarray of shape (n_scores,)
        The sorted calibration scores: one for each training image or group of near duplicates.
    threshold_ : float
        An image with a greater anomaly score is flagged.
    offset_ : float
        The threshold on the scale of `score_samples`.
    encoder_ : ImageEncoder
        The fitted encoder, which records the hash of its weights.
    image_paths_ : tuple of str or None
        The absolute path of each training image that came from a file.
    n_images_ : int
        The number of training images.
    n_patches_ : int
        The number of patches in the bank.

    Examples
    --------
    >>> from PIL import Image
    >>> from nearkin import ImageAnomalyDetector
    >>> good = [Image.effect_noise((224, 224), 8) for _ in range(9)]
    >>> detector = ImageAnomalyDetector(false_alarm_rate=0.1).fit(good)
    >>> stained = Image.effect_noise((224, 224), 8)
    >>> stained.paste(0, (70, 70, 98, 98))
    >>> detector.predict([good[0], stained])
    array([ 1, -1])
    >>> (anomaly_map,) = detector.compute_anomaly_maps(stained)
    >>> print(anomaly_map[84, 84] > detector.threshold_)
    True
    """

    _state_class = ImageAnomalyState
    _parameter_constraints: ClassVar[ParameterConstraints] = {
        "false_alarm_rate": [Interval(Real, 0, 1, closed="neither")],
        "encoder": [ImageEncoder, None],
        "scorer": [StrOptions({"nearest", "knnn"})],
        "max_patches": POSITIVE_INTEGER,
        "n_jobs": N_JOBS,
    }

    anomaly_scores_ = FittedAttribute[Float64Array]()
    encoder_ = FittedAttribute[ImageEncoder]()
    image_paths_ = FittedAttribute[tuple[str | None, ...]]()
    n_images_ = FittedAttribute[int]()
    n_patches_ = FittedAttribute[int]()

    def __init__(
        self,
        false_alarm_rate: float = 0.01,
        *,
        encoder: ImageEncoder | None = None,
        scorer: str = "nearest",
        max_patches: int = 65_536,
        n_jobs: int | None = None,
    ) -> None:
        self.false_alarm_rate = false_alarm_rate
        self.encoder = encoder
        self.scorer = scorer
        self.max_patches = max_patches
        self.n_jobs = n_jobs

    def fit(self, X: ImagesLike, y: object = None) -> Self:
        """Fit on normal images.

        Parameters
        ----------
        X : directory, image, or iterable of images
            An image is a path, a PIL image, or an array of shape (height, width[, channels]). A
            directory is read with its subdirectories, in order of path.
        y : object, optional
            Ignored.

        Returns
        -------
        ImageAnomalyDetector
            The fitted detector.

        Raises
        ------
        ValueError
            If an image is damaged, or has more than 80 million pixels.

        Warns
        -----
        UserWarning
            If there are too few distinct images for `false_alarm_rate`.

        Examples
        --------
        >>> from PIL import Image
        >>> from nearkin import ImageAnomalyDetector
        >>> good = [Image.effect_noise((64, 48), 8) for _ in range(4)]
        >>> ImageAnomalyDetector(0.2).fit(good).n_images_
        4
        """
        self._fit_state(self._build_state, X)
        self._warn_if_rate_is_unattainable()
        return self

    def partial_fit(self, X: ImagesLike, y: object = None) -> Self:
        """Add normal images. The threshold is calibrated again after every 10% of growth.

        Parameters
        ----------
        X : directory, image, or iterable of images
            The images to add. On an unfitted detector, this is `fit`.
        y : object, optional
            Ignored.

        Returns
        -------
        ImageAnomalyDetector
            The updated detector. A call that fails changes nothing.

        Examples
        --------
        >>> from PIL import Image
        >>> from nearkin import ImageAnomalyDetector
        >>> good = [Image.effect_noise((64, 48), 8) for _ in range(4)]
        >>> detector = ImageAnomalyDetector(0.2).fit(good)
        >>> detector.partial_fit(Image.effect_noise((64, 48), 8)).n_images_
        5
        """
        self._update_state(self._build_state, self._extend_state, X)
        self._warn_if_rate_is_unattainable()
        return self

    def assess(self, X: ImagesLike) -> Assessment:
        """Compute the anomaly scores, p-values and flags of images, from one encoding.

        Parameters
        ----------
        X : directory, image, or iterable of images
            The images to score.

        Returns
        -------
        Assessment
            The `scores`, `p_values` and `flagged` mask, each of shape (n_images,).

        Examples
        --------
        >>> from PIL import Image
        >>> from nearkin import ImageAnomalyDetector
        >>> good = [Image.effect_noise((64, 48), 8) for _ in range(4)]
        >>> detector = ImageAnomalyDetector(0.2).fit(good)
        >>> detector.assess([good[0], Image.radial_gradient("L")]).flagged
        array([False,  True])
        """
        state = self._get_state()
        calibration = self._get_calibration(state.anomaly_scores)
        scores = self._compute_scores(state, X)
        p_values = compute_p_values(calibration.scores, scores)
        return Assessment(scores, p_values, scores > calibration.threshold)

    def predict(self, X: ImagesLike) -> Int64Array:
        """Label images.

        Parameters
        ----------
        X : directory, image, or iterable of images
            The images to score.

        Returns
        -------
        ndarray of shape (n_images,)
            -1 for an anomaly, and 1 for a normal image.

        Examples
        --------
        >>> from PIL import Image
        >>> from nearkin import ImageAnomalyDetector
        >>> good = [Image.effect_noise((64, 48), 8) for _ in range(4)]
        >>> detector = ImageAnomalyDetector(0.2).fit(good)
        >>> detector.predict([good[0], Image.radial_gradient("L")])
        array([ 1, -1])
        """
        return np.where(self.decision_function(X) < 0, -1, 1)

    def score_samples(self, X: ImagesLike) -> Float64Array:
        """Compute the negated anomaly scores of images.

        Parameters
        ----------
        X : directory, image, or iterable of images
            The images to score.

        Returns
        -------
        ndarray of shape (n_images,)
            As in scikit-learn, larger is more normal.

        Examples
        --------
        >>> from PIL import Image
        >>> from nearkin import ImageAnomalyDetector
        >>> good = [Image.effect_noise((64, 48), 8) for _ in range(4)]
        >>> detector = ImageAnomalyDetector(0.2).fit(good)
        >>> print(detector.score_samples([good[0], Image.radial_gradient("L")]).argmin())
        1
        """
        return -self._compute_scores(self._get_state(), X)

    def decision_function(self, X: ImagesLike) -> Float64Array:
        """Compute `score_samples` less `offset_`.

        Parameters
        ----------
        X : directory, image, or iterable of images
            The images to score.

        Returns
        -------
        ndarray of shape (n_images,)
            Negative for an anomaly.

        Examples
        --------
        >>> from PIL import Image
        >>> from nearkin import ImageAnomalyDetector
        >>> good = [Image.effect_noise((64, 48), 8) for _ in range(4)]
        >>> detector = ImageAnomalyDetector(0.2).fit(good)
        >>> detector.decision_function([good[0], Image.radial_gradient("L")]) < 0
        array([False,  True])
        """
        state = self._get_state()
        threshold = self._get_calibration(state.anomaly_scores).threshold
        return threshold - self._compute_scores(state, X)

    def p_values(self, X: ImagesLike) -> Float64Array:
        """Compute the conformal p-values of images.

        Parameters
        ----------
        X : directory, image, or iterable of images
            The images to score.

        Returns
        -------
        ndarray of shape (n_images,)
            The probability that a normal image scores at least as high.

        Examples
        --------
        >>> from PIL import Image
        >>> from nearkin import ImageAnomalyDetector
        >>> good = [Image.effect_noise((64, 48), 8) for _ in range(4)]
        >>> detector = ImageAnomalyDetector(0.2).fit(good)
        >>> detector.p_values([good[0], Image.radial_gradient("L")])
        array([1. , 0.2])
        """
        state = self._get_state()
        return compute_p_values(state.anomaly_scores, self._compute_scores(state, X))

    def compute_anomaly_maps(self, X: ImagesLike) -> list[Float32Array]:
        """Compute the anomaly score of each pixel.

        Parameters
        ----------
        X : directory, image, or iterable of images
            The images to score.

        Returns
        -------
        list of ndarray of float32 of shape (height, width)
            One map per image, at the size of the upright image and on the scale of `threshold_`.

        Examples
        --------
        >>> from PIL import Image
        >>> from nearkin import ImageAnomalyDetector
        >>> good = [Image.effect_noise((64, 48), 8) for _ in range(4)]
        >>> detector = ImageAnomalyDetector(0.2).fit(good)
        >>> detector.compute_anomaly_maps(good[0])[0].shape
        (48, 64)
        """
        return [explanation.compute_anomaly_map() for explanation in self.explain(X)]

    def explain(self, X: ImagesLike) -> list[ImageExplanation]:
        """Compute all results for images from one encoding, with the defects of each.

        Parameters
        ----------
        X : directory, image, or iterable of images
            The images to score.

        Returns
        -------
        list of ImageExplanation
            One for each image.

        Examples
        --------
        >>> from PIL import Image
        >>> from nearkin import ImageAnomalyDetector
        >>> good = [Image.effect_noise((64, 48), 8) for _ in range(4)]
        >>> detector = ImageAnomalyDetector(0.2).fit(good)
        >>> detector.explain(good[2])[0].nearest_image_index
        2
        """
        state = self._get_state()
        calibration = self._get_calibration(state.anomaly_scores)
        return [
            explain_image(state, matches, size, calibration)
            for matches, size in state.iter_matches(list_images(X))
        ]

    def explain_training_images(self) -> list[ImageExplanation]:
        """Explain each training image against the others, to find the unusual ones.

        An image's near duplicates are left out with it. No image is read or encoded again.

        Returns
        -------
        list of ImageExplanation
            One for each of `image_paths_`. About the fraction `false_alarm_rate` is flagged.

        Examples
        --------
        >>> from PIL import Image
        >>> from nearkin import ImageAnomalyDetector
        >>> good = [Image.effect_noise((64, 48), 8) for _ in range(4)]
        >>> detector = ImageAnomalyDetector(0.2).fit([*good, Image.radial_gradient("L")])
        >>> [explanation.flagged for explanation in detector.explain_training_images()]
        [False, False, False, False, True]
        """
        state = self._get_state()
        # An image must not count its own score. Omitting the highest has that effect on each rank.
        other_count = max(1, len(state.anomaly_scores) - 1)
        calibration = self._get_calibration(state.anomaly_scores[:other_count])
        return [
            explain_image(state, state.images.get_matches(index), tuple(size), calibration)
            for index, size in enumerate(state.images.sizes.tolist())
        ]

    @property
    def threshold_(self) -> float:
        """The anomaly score above which an image is flagged."""
        return self._get_calibration(self.anomaly_scores_).threshold

    @property
    def offset_(self) -> float:
        """The threshold on the scale of `score_samples`."""
        return -self.threshold_

    def _build_state(self, X: ImagesLike) -> ImageAnomalyState:
        images = list_images(X)
        encoder = ImageEncoder() if self.encoder is None else clone(self.encoder)
        return add_images(None, encoder.fit(), images, self._get_bank_params())

    def _extend_state(self, state: ImageAnomalyState, X: ImagesLike) -> ImageAnomalyState:
        validate_params(self)
        if self.scorer != state.scorer:
            raise ParameterError(
                "The detector was fitted with ",
                Parameter("scorer", state.scorer),
                f", but now has {self.scorer!r}. Restore the parameter, or fit again.",
            )
        return add_images(state, state.encoder, list_images(X), self._get_bank_params())

    def _get_bank_params(self) -> BankParams:
        return BankParams(self.scorer, self.max_patches, self.n_jobs)

    def _get_calibration(self, scores: Float64Array) -> Calibration:
        validate_params(self)
        return Calibration(scores, compute_threshold(scores, self.false_alarm_rate))

    def _compute_scores(self, state: ImageAnomalyState, X: ImagesLike) -> Float64Array:
        images = list_images(X)
        return np.array([compute_image_score(m.scores) for m, _ in state.iter_matches(images)])

    def _warn_if_rate_is_unattainable(self) -> None:
        score_count = len(self.anomaly_scores_)
        if score_count == 1:
            warn_at_caller(
                "One distinct image cannot calibrate ",
                Parameter("false_alarm_rate", float(self.false_alarm_rate)),
                ". The threshold is estimated from the variation within it. Add images.",
            )
        else:
            noun = "distinct images" if score_count < self._state.calibrated_count else "images"
            warn_if_rate_is_unattainable(score_count, self.false_alarm_rate, noun)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "outlier_detector"
        tags.input_tags.string = True
        tags.input_tags.one_d_array = True
        return tags
