"""`ImageEncoder`: one embedding per image."""

__lazy_modules__ = ["PIL", "PIL.Image"]

import math
from collections.abc import Iterator, Sequence
from itertools import batched, tee
from typing import ClassVar, NamedTuple

import numpy as np
from PIL import Image

from nearkin.core.array_types import Float32Array, NumericArray
from nearkin.core.parallel import map_in_threads, resolve_thread_count
from nearkin.core.stored_classes import stored_class
from nearkin.preprocessing.pretrained.base import PretrainedEncoder
from nearkin.preprocessing.pretrained.image_loading import (
    ImageLike,
    ImagesLike,
    list_images,
    load_image,
)
from nearkin.preprocessing.pretrained.media_files import PathLike
from nearkin.preprocessing.pretrained.vision import embed_images, embed_patches, get_patch_size

DEFAULT_IMAGE_MODEL = "facebook/dinov2-small"
MIN_IMAGE_SIZE = 32
MAX_IMAGE_SIZE = 2048  # A transformer's time grows with the fourth power of the size.
_MAX_STRETCH = 4  # Aspect ratios of up to its square are kept.


class ResizedImage(NamedTuple):
    """A network's input, of dtype uint8 and shape (height, width, 3), and its original size."""

    pixels: NumericArray
    original_size: tuple[int, int]


class EncodedImage(NamedTuple):
    """An image's patch features, shape (n_rows, n_columns, n_features), and its original size."""

    patches: Float32Array
    original_size: tuple[int, int]


def resize_image(
    image: Image.Image, image_size: int, patch_size: int | None = None
) -> ResizedImage:
    """Resize an RGB `image` to a square of `image_size` pixels on a side.

    With `patch_size`, keep the aspect ratio instead, in about as many whole patches.
    """
    size = image_size, image_size
    if patch_size is not None:
        stretch = math.sqrt(image.width / image.height)
        stretch = min(max(stretch, 1 / _MAX_STRETCH), _MAX_STRETCH)
        width, height = (
            patch_size * max(2, round(image_size * factor / patch_size))
            for factor in (stretch, 1 / stretch)
        )
        size = width, height
    return ResizedImage(np.asarray(image.resize(size, Image.Resampling.BICUBIC)), image.size)


class VisionEncoder(PretrainedEncoder):
    """Base of the encoders of images and of video frames."""

    image_size: int

    _positive_integer_params: ClassVar[tuple[str, ...]] = ("batch_size", "image_size")

    def _check_params(self) -> None:
        super()._check_params()
        if not MIN_IMAGE_SIZE <= self.image_size <= MAX_IMAGE_SIZE:
            raise ValueError(
                f"image_size must be in [{MIN_IMAGE_SIZE}, {MAX_IMAGE_SIZE}], "
                f"got {self.image_size}."
            )

    def _count_output_features(self) -> int:
        pixels = np.zeros((self.image_size, self.image_size, 3), np.uint8)
        (embedding,) = self._iter_embeddings([pixels], embed_images, "image")
        return len(embedding)


@stored_class("ImageEncoder", since=3)
class ImageEncoder(VisionEncoder):
    """Encode each image as a unit vector, with a pretrained network.

    Parameters
    ----------
    model : str or path-like, default="facebook/dinov2-small"
        The name of a vision model on the Hugging Face Hub, or a local directory, with weights in
        the safetensors format. None of the model's own code is run.
    image_size : int, default=224
        Each image is resized to a square with this many pixels on a side. `ImageAnomalyDetector`
        keeps the aspect ratio, at the same area.
    batch_size : int, default=4
        The number of images that the network processes at once.
    cache_directory : str or path-like, optional
        Where embeddings are stored, so that no image is encoded twice. A model file omits it.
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
    >>> from PIL import Image
    >>> from nearkin import ImageEncoder, Index
    >>> images = [Image.linear_gradient("L"), Image.radial_gradient("L")]
    >>> encoder = ImageEncoder()
    >>> index = Index(encoder.fit_transform(images))
    >>> index.search(encoder.transform(images[1].resize((90, 80))), k=1).indices
    array([[1]])
    """

    def __init__(
        self,
        model: PathLike = DEFAULT_IMAGE_MODEL,
        *,
        image_size: int = 224,
        batch_size: int = 4,
        cache_directory: PathLike | None = None,
        progress: bool = True,
        n_jobs: int | None = None,
    ) -> None:
        self.model = model
        self.image_size = image_size
        self.batch_size = batch_size
        self.cache_directory = cache_directory
        self.progress = progress
        self.n_jobs = n_jobs

    def transform(self, X: ImagesLike) -> Float32Array:
        """Encode images.

        Parameters
        ----------
        X : directory, image, or iterable of images
            An image is a path, a PIL image, or an array of shape (height, width[, channels]). A
            directory is read with its subdirectories, in order of path.

        Returns
        -------
        ndarray of float32 of shape (n_images, n_features)
            One row of unit length per image.

        Raises
        ------
        ValueError
            If an image is damaged, or has more than 80 million pixels.

        Examples
        --------
        >>> import numpy as np
        >>> from nearkin import ImageEncoder
        >>> ImageEncoder().transform(np.zeros((2, 48, 64, 3), np.uint8)).shape
        (2, 384)
        """
        images = list_images(X)
        pixels = (image.pixels for image in self._iter_resized_images(images))
        return np.stack(list(self._iter_embeddings(pixels, embed_images, "image", len(images))))

    def _iter_resized_images(
        self, images: Sequence[ImageLike], patch_size: int | None = None
    ) -> Iterator[ResizedImage]:
        def read_image(index: int) -> ResizedImage:
            image = load_image(images[index], f"The image at index {index}")
            return resize_image(image, self.image_size, patch_size)

        # A PIL image that occurs twice must not be decoded by two threads.
        has_pil_image = any(isinstance(image, Image.Image) for image in images)
        thread_count = 1 if has_pil_image else resolve_thread_count(self.n_jobs)
        for indices in batched(range(len(images)), self.batch_size, strict=False):
            yield from map_in_threads(read_image, indices, thread_count)


def resize_for_patches(encoder: ImageEncoder, image: Image.Image) -> Image.Image:
    """Resize an RGB `image` as `iter_patches` does, so that holding many takes little memory."""
    patch_size = get_patch_size(encoder._get_checkpoint())
    return Image.fromarray(resize_image(image, encoder.image_size, patch_size).pixels)


def iter_patches(encoder: ImageEncoder, images: Sequence[ImageLike]) -> Iterator[EncodedImage]:
    """Yield the patch features of each of `images`, encoding one batch at a time."""
    patch_size = get_patch_size(encoder._get_checkpoint())
    inputs, resized_images = tee(encoder._iter_resized_images(images, patch_size))
    pixels = (image.pixels for image in inputs)
    patches = encoder._iter_embeddings(pixels, embed_patches, "patches", len(images))
    sizes = (image.original_size for image in resized_images)
    return map(EncodedImage, patches, sizes, strict=True)
