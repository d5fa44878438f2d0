"""Minimal writers of .xls and .xlsb, for one sheet of strings with one merged range.

A range is (first row, last row, first column, last column).
"""

import io
import zipfile
from struct import pack

END_OF_CHAIN = -2
FREE = -1
STREAM_SECTOR_COUNT = 8  # A shorter stream would belong in the mini stream.


def iter_cells(rows):
    for row_index, row in enumerate(rows):
        yield from ((row_index, index, text) for index, text in enumerate(row) if text)


def make_xls(rows, merged_range):
    def make_record(record_type, body=b""):
        return pack("<HH", record_type, len(body)) + body

    def make_substream(substream_type, body):
        header = pack("<HH12x", 0x600, substream_type)
        return make_record(0x809, header) + body + make_record(0x0A)

    def make_globals(sheet_offset):
        return make_substream(5, make_record(0x85, pack("<IHBB", sheet_offset, 0, 1, 0) + b"S"))

    labels = b"".join(
        make_record(0x204, pack("<4HB", row, column, 0, len(text), 0) + text.encode())
        for row, column, text in iter_cells(rows)
    )
    sheet = make_substream(16, labels + make_record(0xE5, pack("<5H", 1, *merged_range)))
    return make_compound_file(make_globals(len(make_globals(0))) + sheet)


def make_compound_file(stream):
    """Lay out the header, the allocation table, the directory, and the stream "Workbook"."""

    def make_entry(name, entry_type, child, start, size):
        encoded = name.encode("utf-16-le")
        fields = encoded, len(encoded) + 2, entry_type, 1, FREE, FREE, child, start, size
        return pack("<64sHBB3i36xiQ", *fields)

    stream_size = 512 * STREAM_SECTOR_COUNT
    header = bytes.fromhex("d0cf11e0a1b11ae1") + pack("<16x5H6x", 0x3E, 3, 0xFFFE, 9, 6)
    header += pack("<10i", 0, 1, 1, 0, 4096, END_OF_CHAIN, 0, END_OF_CHAIN, 0, 0)
    chain = [-3, END_OF_CHAIN, *range(3, 2 + STREAM_SECTOR_COUNT), END_OF_CHAIN]
    directory = make_entry("Root Entry", 5, 1, END_OF_CHAIN, 0)
    directory += make_entry("Workbook", 2, FREE, 2, stream_size)
    return (
        header.ljust(512, b"\xff")
        + pack(f"<{len(chain)}i", *chain).ljust(512, b"\xff")
        + directory.ljust(512, b"\0")
        + stream.ljust(stream_size, b"\0")
    )


def make_xlsb(rows, merged_range):
    def make_record(record_type, body=b""):
        type_bytes = [record_type] if record_type < 128 else [record_type | 128, record_type >> 7]
        return bytes([*type_bytes, len(body)]) + body

    def encode_text(text):
        return pack("<I", len(text)) + text.encode("utf-16-le")

    sheet = make_record(129) + make_record(148, pack("<4I", 0, len(rows) - 1, 0, len(rows[0]) - 1))
    sheet += make_record(145)
    for row, column, text in iter_cells(rows):
        sheet += make_record(0, pack("<I13x", row))
        sheet += make_record(6, pack("<I4x", column) + encode_text(text))
    sheet += make_record(146) + make_record(177, pack("<I", 1))
    sheet += make_record(176, pack("<4I", *merged_range)) + make_record(178) + make_record(130)
    sheet_entry = make_record(156, pack("<II", 0, 1) + encode_text("rId1") + encode_text("S"))
    namespace = "http://schemas.openxmlformats.org"
    relationships = (
        f'<Relationships xmlns="{namespace}/package/2006/relationships"><Relationship Id="rId1" '
        f'Type="{namespace}/officeDocument/2006/relationships/%s" Target="%s"/></Relationships>'
    )
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("_rels/.rels", relationships % ("officeDocument", "xl/workbook.bin"))
        archive.writestr("xl/workbook.bin", sheet_entry + make_record(144) + make_record(132))
        archive.writestr(
            "xl/_rels/workbook.bin.rels", relationships % ("worksheet", "worksheets/sheet1.bin")
        )
        archive.writestr("xl/worksheets/sheet1.bin", sheet)
    return buffer.getvalue()
