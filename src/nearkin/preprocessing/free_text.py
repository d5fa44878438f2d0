"""Recognition of free text and of image paths among strings, and the choice of their encoders."""

__lazy_modules__ = [
    "nearkin.preprocessing.pretrained.extra",
    "nearkin.preprocessing.pretrained.image",
    "nearkin.preprocessing.pretrained.text",
]

import os
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence

from nearkin.core.column_types import (
    DEFAULT_COLUMN_OPTIONS,
    NGRAM_ENCODER,
    ColumnOptions,
    ColumnType,
)
from nearkin.core.errors import Parameter
from nearkin.core.formatting import escape_text, quote_value
from nearkin.preprocessing.pretrained.extra import has_encoders_extra
from nearkin.preprocessing.pretrained.image import DEFAULT_IMAGE_MODEL
from nearkin.preprocessing.pretrained.media_files import IMAGE_SUFFIXES
from nearkin.preprocessing.pretrained.text import DEFAULT_TEXT_MODEL, MULTILINGUAL_TEXT_MODEL

TEXT_ENCODER_VARIABLE = "NEARKIN_TEXT_ENCODER"  # The default, in place of the automatic choice.
MIN_MEAN_LENGTH = 7  # In characters. It rules out most columns before any word is counted.
# Long category names recur. Text is mostly distinct, or has too many values for indicators.
MIN_DISTINCT_FRACTION = 0.6
MIN_DISTINCT_FRACTION_OF_MANY = 0.15
MANY_DISTINCT_COUNT = 65
# The mean words of a text: under a name such as "review", in a sentence, and in any column.
MIN_NAMED_TEXT_WORDS = 2
MIN_SENTENCE_WORDS = 3.5
MIN_PROSE_WORDS = 8
MIN_UNCAPITALIZED_FRACTION = 0.5  # Names, titles and addresses capitalize their words.
MAX_COUNTED_TEXTS = 200
MAX_COUNTED_LENGTH = 500
MIN_IMAGE_FRACTION = 0.9
MAX_NON_LATIN_FRACTION = 0.2  # Of the letters. The English model has no tokens for most of them.

_TEXT_NAME = re.compile(
    r"text|message|review|comment|descr|summary|feedback|query|question|utterance|sentence|"
    r"subject|headline|tweet|remark|\bnotes?\b|\bbody\b|\bsms\b"
)
_LABEL_NAME = re.compile(r"name|address|author|street|location|agent|(?:\b|_)(?:id|key)\b")
# Scripts without spaces: about 2 Chinese or Japanese characters make a word, or 5 of Thai, Lao,
# Tibetan, Burmese or Khmer. Anything else is split at whitespace.
_IDEOGRAPHS = "\u3040-\u30ff\u3400-\u9fff"
_UNSPACED_LETTERS = "\u0e00-\u109f\u1780-\u17ff"
_WORD = re.compile(
    rf"[{_IDEOGRAPHS}]{{1,2}}|[{_UNSPACED_LETTERS}]{{1,5}}|"
    rf"[^\W\d_][^\s{_IDEOGRAPHS}{_UNSPACED_LETTERS}]*"
)
_IMAGE_SUFFIXES = tuple(IMAGE_SUFFIXES)


def are_image_paths(sample: Sequence[str]) -> bool:
    """Return whether nearly all of `sample` have the suffix of an image, and are not URLs."""
    if "." not in "".join(sample[:MAX_COUNTED_TEXTS]):
        return False
    image_count = sum(
        text.lower().endswith(_IMAGE_SUFFIXES) and "://" not in text for text in sample
    )
    return image_count >= MIN_IMAGE_FRACTION * len(sample)


def is_free_text(
    name: str, sample: Sequence[str], count_values: Callable[[], tuple[int, int]]
) -> bool:
    """Return whether a column holds sentences, and not categories, names or identifiers.

    `count_values` returns the numbers of its values and of its distinct values.
    """
    if sum(map(len, sample)) < MIN_MEAN_LENGTH * len(sample):
        return False
    texts = list(dict.fromkeys(sample))[:MAX_COUNTED_TEXTS]
    words = _WORD.findall("\n".join(text[:MAX_COUNTED_LENGTH] for text in texts))
    if _TEXT_NAME.search(name.lower()) and not _LABEL_NAME.search(name.lower()):
        min_words: float = MIN_NAMED_TEXT_WORDS
    else:
        uncapitalized_count = sum(not word[0].isupper() for word in words)
        is_sentence_case = uncapitalized_count >= MIN_UNCAPITALIZED_FRACTION * len(words)
        is_sentence = is_sentence_case and not _LABEL_NAME.search(name.lower())
        min_words = MIN_SENTENCE_WORDS if is_sentence else MIN_PROSE_WORDS
    if len(words) < min_words * len(texts):
        return False
    value_count, distinct_count = count_values()
    is_many = distinct_count >= MANY_DISTINCT_COUNT
    min_fraction = MIN_DISTINCT_FRACTION_OF_MANY if is_many else MIN_DISTINCT_FRACTION
    return distinct_count > max(2, min_fraction * value_count)


def select_encoders(
    options: ColumnOptions,
    columns: Mapping[str, tuple[ColumnType, list[str]]],
    warn: Callable[..., None],
) -> ColumnOptions:
    """Return `options` with the types and the encoders of the text and image columns.

    `columns` has the type and a sample of each of those, by name.
    `warn` takes the fragments of a message about each choice that the user did not make.
    """
    if not columns and not any(vars(options).values()):
        return DEFAULT_COLUMN_OPTIONS
    text_names = [name for name, (column_type, _) in columns.items() if column_type == "text"]
    image_names = [name for name, (column_type, _) in columns.items() if column_type == "image"]
    text_encoder = options.text_encoder
    if text_names and text_encoder is None:
        text_encoder = os.getenv(TEXT_ENCODER_VARIABLE) or _select_text_encoder(
            [columns[name][1] for name in text_names]
        )
    image_encoder = options.image_encoder or (DEFAULT_IMAGE_MODEL if image_names else None)
    for column_type, names, requested, encoder in (
        ("text", text_names, options.text_encoder, text_encoder),
        ("image", image_names, options.image_encoder, image_encoder),
    ):
        parameter = Parameter(f"{column_type}_encoder")
        if requested is not None and not names:
            warn(parameter, f" is not used: the table has no {column_type} column.")
        for name in names:
            if requested is None or name not in (options.column_types or ()):
                warn(*_describe_encoder(name, column_type, str(encoder), requested is None))
    declared_types = {str(name): value for name, value in (options.column_types or {}).items()}
    for name in columns:
        declared_types[name] = "text" if name in text_names else "image"
    return ColumnOptions(
        column_types=declared_types or None,
        text_encoder=text_encoder if text_names else None,
        image_encoder=image_encoder if image_names else None,
    )


def _select_text_encoder(samples: list[list[str]]) -> str:
    if not has_encoders_extra():
        return NGRAM_ENCODER
    for sample in samples:
        letters = [*filter(str.isalpha, "".join(text[:MAX_COUNTED_TEXTS] for text in sample))]
        non_latin_count = sum("LATIN" not in unicodedata.name(letter, "") for letter in letters)
        if non_latin_count > MAX_NON_LATIN_FRACTION * len(letters):
            return MULTILINGUAL_TEXT_MODEL
    return DEFAULT_TEXT_MODEL


def _describe_encoder(
    name: str, column_type: str, encoder: str, is_default: bool
) -> list[str | Parameter]:
    content = "text" if column_type == "text" else "image paths"
    is_ngrams = column_type == "text" and encoder == NGRAM_ENCODER
    method = "character n-grams" if is_ngrams else f"the pretrained model {escape_text(encoder)}"
    message = f"The column {quote_value(name)} is read as {content}, and encoded with {method}."
    if not is_default:
        return [message]
    if is_ngrams and not has_encoders_extra():
        return [f"{message} With the encoders extra, a pretrained model would be used."]
    return [f"{message} ", Parameter(f"{column_type}_encoder"), " selects another encoder."]
