"""How many small generated tables are decoded exactly, in each encoding.

The country names come from the translations in the `iso-codes` package of Debian.
Arguments are added to the candidate encodings: `python -m benchmarks.encoding_detection cp1250`.
"""

import gettext
import io
import random
import sys
import warnings
from collections.abc import Iterator
from itertools import product

from nearkin.tables import text_decoding
from nearkin.tables.table import SourceMetadata

LANGUAGES_BY_ENCODING = {
    "utf-8": ["de", "ru", "ja"],
    "utf-16": ["fr", "ru", "ja"],
    "utf-16-le": ["fr", "ru", "pl"],
    "cp1252": ["de", "fr", "es", "pt", "sv"],
    "cp1254": ["tr"],
    "cp932": ["ja"],
    "gb18030": ["zh_CN"],
    "cp949": ["ko"],
    "cp1250": ["pl", "cs", "hu"],
    "cp1251": ["ru", "uk", "bg"],
}
HEADER_NAMES_BY_ENCODING = {
    "cp1252": ["año", "größe", "prénom", "ação", "città", "år", "durée", "höhe", "país", "m²"],
    "cp1251": ["цена", "вес", "площадь", "год", "ціна", "кількість"],
}
# The name and the cells of a column that has one non-ASCII symbol.
SYMBOL_TEMPLATES = [
    *((name, "{value}") for name in ("price {symbol}", "t ({symbol}C)", "{symbol}", "k{symbol}")),
    *(("p", cell) for cell in ("{symbol}{value}", "{value} {symbol}", "{value}{symbol}C")),
    ("p", "{symbol}"),
]


def load_country_names(language: str, encoding: str) -> list[str]:
    """Return the short non-ASCII names that `encoding` can represent."""
    translation = gettext.translation("iso_3166-1", "/usr/share/locale", [language])
    return sorted(
        name
        for name in translation._catalog.values()
        if len(name) < 20
        and "," not in name
        and not name.isascii()
        and name.encode(encoding, "replace").decode(encoding) == name
    )


def generate_word_tables(encoding: str) -> Iterator[str]:
    rng = random.Random(0)
    name_lists = [load_country_names(code, encoding) for code in LANGUAGES_BY_ENCODING[encoding]]
    for distinct_count, row_count, index in product([1, 3, 10], [5, 30], range(5)):
        names = rng.sample(name_lists[index % len(name_lists)], distinct_count)
        lines = (f"{rng.choice(names)},{rng.random():.3f},{row}\n" for row in range(row_count))
        yield "country,x,n\n" + "".join(lines)


def generate_symbol_tables() -> Iterator[str]:
    for symbol, (name, cell), row_count in product("£€°", SYMBOL_TEMPLATES, [5, 30]):
        cells = [cell.format(symbol=symbol, value=f"{row / 7:.2f}") for row in range(row_count)]
        yield "".join(f"{text},1\n" for text in [name.format(symbol=symbol), *cells])


def generate_header_tables(names: list[str]) -> Iterator[str]:
    for name, row_count in product(names, [5, 50, 400]):
        yield f"{name},n\n" + "".join(f"{row / 7:.2f},{row}\n" for row in range(row_count))


def is_decoded_exactly(text: str, encoding: str) -> bool:
    stream = io.BytesIO(text.encode(encoding))
    blocks = text_decoding.iter_utf8_blocks(stream, 1 << 20, SourceMetadata("table"), None)
    try:
        return b"".join(blocks).decode() == text
    except ValueError:
        return False


def main() -> None:
    warnings.simplefilter("ignore")
    text_decoding.CANDIDATE_ENCODINGS += tuple(sys.argv[1:])
    cases = [(name, name, generate_word_tables(name)) for name in LANGUAGES_BY_ENCODING]
    cases.append(("cp1252, one symbol", "cp1252", generate_symbol_tables()))
    for encoding, names in HEADER_NAMES_BY_ENCODING.items():
        cases.append((f"{encoding}, one name", encoding, generate_header_tables(names)))
    for label, encoding, tables in cases:
        results = [is_decoded_exactly(text, encoding) for text in tables]
        print(f"{label:20}{sum(results)} of {len(results)}")


if __name__ == "__main__":
    main()
