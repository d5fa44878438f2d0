"""Write the embedding files that `--embeddings` reads: `points` and `queries`, as unit rows.

Images are embedded patch by patch. The sentences are those of the installed packages' docstrings,
and the `text` column of each CSV file. It needs the `encoders` extra, and downloads two models.
"""

import argparse
import re
import sysconfig
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.preprocessing import normalize

from nearkin import ImageEncoder, TextEncoder
from nearkin.preprocessing.pretrained.image import iter_patches
from nearkin.preprocessing.pretrained.media_files import list_files

QUERY_COUNT = 10_000
QUERY_IMAGE_FRACTION = 0.07  # Queries come from other images than the rows.
DOCSTRING_PATTERN = re.compile(r'"""(.*?)"""', re.DOTALL)
SENTENCE_END_PATTERN = re.compile(r"(?<=\.)\s+|\n\s*\n")
SENTENCE_PATTERN = re.compile(r"[A-Z][A-Za-z0-9 ,'`()\-]{20,118}\.?")


def embed_patches(paths: Sequence[Path]) -> NDArray[np.float32]:
    grids = [image.patches for image in iter_patches(ImageEncoder(), paths)]
    return normalize(np.concatenate([grid.reshape(-1, grid.shape[-1]) for grid in grids]))


def collect_docstring_sentences(max_count: int) -> list[str]:
    sentences = {
        " ".join(sentence.split())
        for path in Path(sysconfig.get_path("purelib")).rglob("*.py")
        for docstring in DOCSTRING_PATTERN.findall(path.read_text(errors="ignore"))
        for sentence in SENTENCE_END_PATTERN.split(docstring)
    }
    valid = sorted(filter(SENTENCE_PATTERN.fullmatch, sentences))
    return [valid[index] for index in np.random.default_rng(0).permutation(len(valid))[:max_count]]


def write_image_files(image_directory: Path, output_directory: Path) -> None:
    rng = np.random.default_rng(0)
    paths = [
        path
        for path in list_files(image_directory)
        if not re.search("ground_truth|mask", str(path.relative_to(image_directory)))
    ]
    rng.shuffle(paths)
    query_image_count = max(1, int(QUERY_IMAGE_FRACTION * len(paths)))
    queries = rng.permutation(embed_patches(paths[:query_image_count]))[:QUERY_COUNT]
    points = embed_patches(paths[query_image_count:])
    np.savez(output_directory / "image_patches.npz", points=points, queries=queries)


def write_text_files(text_directory: Path, output_directory: Path, sentence_count: int) -> None:
    tables = [pd.read_csv(path) for path in sorted(text_directory.glob("*.csv*"))]
    messages = TextEncoder().transform(pd.concat(tables)["text"].tolist())
    sentences = TextEncoder().transform(collect_docstring_sentences(sentence_count))
    mixed = np.random.default_rng(0).permutation(np.concatenate([sentences, messages]))
    queries, points = np.split(mixed, [min(QUERY_COUNT, len(mixed) // 10)])
    np.savez(output_directory / "sentences.npz", points=points, queries=queries)
    # Queries that are unlike the rows, as questions are unlike documents.
    queries = messages[:QUERY_COUNT]
    np.savez(output_directory / "sentences_shifted.npz", points=sentences, queries=queries)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.make_embeddings", description=__doc__)
    parser.add_argument("data_directory", type=Path, help="directory with images/ and text/")
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--sentences", type=int, default=100_000, help="default: %(default)s")
    options = parser.parse_args()
    options.output_directory.mkdir(parents=True, exist_ok=True)
    write_image_files(options.data_directory / "images", options.output_directory)
    write_text_files(options.data_directory / "text", options.output_directory, options.sentences)


if __name__ == "__main__":
    main()
