"""Size limits, far above real use, that reject a table before it exhausts memory."""

MAX_COLUMNS = 50_000
MAX_CELL_BYTES = 1_000_000
MAX_LINE_BYTES = 16 << 20
# Of a worksheet, or of one block of text. Both are stored densely, empty cells included.
MAX_CELLS = 50_000_000
# A compressed file may expand to the larger of these two.
MAX_DECOMPRESSED_BYTES = 256 << 20
MAX_COMPRESSION_RATIO = 500


def check_column_count(source_name: str, column_count: int) -> None:
    if column_count > MAX_COLUMNS:
        raise ValueError(
            f"{source_name} has {column_count:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Check that each record is on a separate row."
        )


def check_cell_count(source_name: str, row_count: int, column_count: int) -> None:
    if row_count * column_count > MAX_CELLS:
        raise ValueError(
            f"{source_name} spans {row_count:,} rows by {column_count:,} columns, empty cells "
            f"included, and the limit is {MAX_CELLS:,} cells. Delete any cells far outside the "
            "table, or save it as Parquet."
        )


def check_decompressed_size(
    source_name: str, decompressed_bytes: int, compressed_bytes: int
) -> None:
    if decompressed_bytes > max(MAX_DECOMPRESSED_BYTES, MAX_COMPRESSION_RATIO * compressed_bytes):
        raise ValueError(
            f"{source_name} decompresses to over {MAX_DECOMPRESSED_BYTES >> 20} MB and over "
            f"{MAX_COMPRESSION_RATIO} times its size, which is the limit. If that is expected, "
            "save it as uncompressed CSV."
        )
