"""What the commands share when their input is images or videos."""

__lazy_modules__ = [
    "nearkin.preprocessing.pretrained.image_loading",
    "nearkin.preprocessing.pretrained.media_files",
    "nearkin.storage",
    "nearkin.tasks.heat_maps",
    "nearkin.tasks.image_anomalies",
    "nearkin.tasks.image_locations",
    "nearkin.tasks.media_layout",
    "nearkin.tasks.media_models",
    "nearkin.core.atomic",
]

from collections.abc import Iterable, Sequence
from pathlib import Path

from nearkin.cli.options import reject_options
from nearkin.cli.paths import check_paths, identify_path
from nearkin.core.atomic import replace_atomically
from nearkin.core.column_types import ColumnOptions, EncoderName
from nearkin.preprocessing.pretrained.image_loading import ImageLike, load_image
from nearkin.preprocessing.pretrained.media_files import format_path
from nearkin.storage import load
from nearkin.tables.source import Source
from nearkin.tasks.heat_maps import render_heat_map
from nearkin.tasks.image_anomalies import ScoredImage
from nearkin.tasks.image_locations import iter_located_images
from nearkin.tasks.media_layout import (
    HEAT_MAP_SUFFIX,
    MediaFiles,
    format_file_name,
    is_media_path,
    list_media,
)
from nearkin.tasks.media_models import MediaModel, get_encoder, is_media_model

FOR_MEDIA = "to images or videos"
FOR_TABLES = "to a table"
FOR_CLASSIFIERS = "to a classifier"
FOR_DETECTORS = "to an image anomaly detector"


def is_media_input(source: Source, extra_paths: Sequence[Path] | None = None) -> bool:
    """Return whether a command's input is images, videos or directories, and not one table."""
    return bool(extra_paths) or (not source.is_standard_input and is_media_path(source.path))


def list_media_input(
    source: Source,
    extra_paths: Sequence[Path] | None = None,
    split_names: Sequence[str] = (),
    *,
    model_path: Path | None = None,
    outputs: Iterable[Path | None] = (),
) -> MediaFiles:
    """List a command's files, and check that none of them or `model_path` is among `outputs`."""
    reader_options = source._asdict()
    inputs = [reader_options.pop("path"), *(extra_paths or ())]
    reject_options(FOR_MEDIA, **reader_options)
    check_paths(inputs)
    files = list_media(inputs, split_names)
    check_paths([model_path, *files.paths], outputs)
    return files


def get_media_encoder(column_options: ColumnOptions) -> EncoderName | None:
    """Return the value of --encoder. The other column options do not apply to images."""
    reject_options(
        FOR_MEDIA,
        column_types=column_options.column_types,
        text_encoder=column_options.text_encoder,
    )
    return column_options.image_encoder


def load_media_model(path: Path, encoder_model: str | None = None) -> MediaModel:
    """Load a model of images or clips, whose weights are now at `encoder_model`, if that is set."""
    model = load(path)
    if not is_media_model(model):
        raise ValueError(
            f"{path} is a model of tables, so it takes one table, and not images or a directory."
        )
    if encoder_model is not None:
        get_encoder(model).set_params(model=encoder_model)
    return model


class HeatMapWriter:
    """Writes overlays below `directory`, each at its image's relative path with a suffix added.

    Distinct images therefore get distinct files, whose names no directory listing takes as input.
    """

    def __init__(self, directory: Path, files: MediaFiles, threshold: float) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self._directory = directory
        self._files = files
        self._threshold = threshold
        self._input_identities = set(map(identify_path, files.paths))

    def write_all(self, results: Sequence[ScoredImage]) -> list[str]:
        """Read the image of each of `results` again, write its overlay, and return the names."""
        results_by_location = {result.location: result for result in results}
        names_by_location = {
            location: self.write_heat_map(results_by_location[location], image)
            for location, image in iter_located_images(results_by_location)
        }
        return [names_by_location[result.location] for result in results]

    def write_heat_map(self, result: ScoredImage, image: ImageLike) -> str:
        """Write the overlay of `result` on its `image`, and return the file's name."""
        location = result.location
        frame_suffix = "" if location.frame_index is None else f".{location.frame_index:06}"
        relative_path = self._files.get_relative_path(location.path)
        path = self._directory / f"{relative_path}{frame_suffix}{HEAT_MAP_SUFFIX}"
        if identify_path(path) in self._input_identities:
            raise ValueError(f"{format_path(path)} is also an input. Write to another directory.")
        anomaly_map = result.explanation.compute_anomaly_map()
        overlay = render_heat_map(load_image(image), anomaly_map, self._threshold)
        path.parent.mkdir(parents=True, exist_ok=True)
        with replace_atomically(path) as temporary_path:
            overlay.save(temporary_path, "PNG", compress_level=1)
        return format_file_name(path)
