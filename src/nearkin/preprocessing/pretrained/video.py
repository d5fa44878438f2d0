"""`VideoEncoder`: one embedding per clip."""

import os
from collections.abc import Iterable

import numpy as np

from nearkin.core.array_types import DataFrameLike, Float32Array
from nearkin.core.stored_classes import stored_class
from nearkin.core.validation import check_type
from nearkin.preprocessing.pretrained.image import DEFAULT_IMAGE_MODEL, VisionEncoder, resize_image
from nearkin.preprocessing.pretrained.media_files import VIDEO_SUFFIXES, PathLike, list_inputs
from nearkin.preprocessing.pretrained.video_loading import sample_frames
from nearkin.preprocessing.pretrained.vision import embed_images


@stored_class("VideoEncoder", since=3)
class VideoEncoder(VisionEncoder):
    """Encode each video as a unit vector: the mean embedding of evenly spaced frames.

    Parameters
    ----------
    model : str or path-like, default="facebook/dinov2-small"
        The model that encodes each frame, as in `ImageEncoder`.
    frame_count : int, default=8
        The number of frames that are sampled from each video.
    image_size : int, default=224
        Each frame is resized to a square with this many pixels on a side.
    batch_size : int, default=4
        The number of frames that the network processes at once.
    cache_directory : str or path-like, optional
        Where embeddings are stored, so that no frame is encoded twice. A model file omits it.
    progress : bool, default=True
        Whether to show a progress bar, if standard error is a terminal.
    n_jobs : int, optional
        The number of threads. None is every core that the process may use.

    Attributes
    ----------
    weights_hash_ : str
        The SHA-256 of the weights that `fit` found. `transform` refuses other weights.

    Examples
    --------
    >>> from sklearn.pipeline import make_pipeline
    >>> from nearkin import KNeighborsClassifier, VideoEncoder
    >>> model = make_pipeline(VideoEncoder(), KNeighborsClassifier(1))
    >>> model.fit(["wave.mp4", "clap.mp4"], ["wave", "clap"])  # doctest: +SKIP
    """

    _positive_integer_params = (*VisionEncoder._positive_integer_params, "frame_count")

    def __init__(
        self,
        model: PathLike = DEFAULT_IMAGE_MODEL,
        *,
        frame_count: int = 8,
        image_size: int = 224,
        batch_size: int = 4,
        cache_directory: PathLike | None = None,
        progress: bool = True,
        n_jobs: int | None = None,
    ) -> None:
        self.model = model
        self.frame_count = frame_count
        self.image_size = image_size
        self.batch_size = batch_size
        self.cache_directory = cache_directory
        self.progress = progress
        self.n_jobs = n_jobs

    def transform(self, X: PathLike | Iterable[PathLike] | DataFrameLike) -> Float32Array:
        """Encode videos.

        Parameters
        ----------
        X : directory, path, or iterable of paths
            A directory is read with its subdirectories, in order of path.

        Returns
        -------
        ndarray of float32 of shape (n_videos, n_features)
            One row of unit length per video.

        Raises
        ------
        ValueError
            If a video is damaged, or its frames have more than 80 million pixels.

        Examples
        --------
        >>> from nearkin import VideoEncoder
        >>> VideoEncoder().transform(["wave.mp4", "clap.mp4"]).shape  # doctest: +SKIP
        (2, 384)
        """
        paths = list_inputs(X, VIDEO_SUFFIXES)
        for index, path in enumerate(paths):
            check_type(path, f"The video at index {index}", str, os.PathLike)
        embeddings = []
        with self._show_progress("Encoding") as set_progress:
            for path in paths:
                embeddings.append(self._embed_video(path))
                set_progress(len(embeddings) / len(paths))
        return np.stack(embeddings)

    def _embed_video(self, path: PathLike) -> Float32Array:
        frames = sample_frames(path, self.frame_count)
        pixels = (resize_image(frame.image, self.image_size).pixels for frame in frames)
        mean = np.mean(list(self._iter_embeddings(pixels, embed_images, "image")), axis=0)
        return mean / np.linalg.norm(mean)
