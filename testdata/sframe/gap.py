"""Copies a little-endian ELF64 file, with a gap before the row area of its SFrame version 2 section.

No linker leaves one. To make room, the last descriptor is dropped: its bytes become the gap.
"""

import struct
import sys
from pathlib import Path

PT_GNU_SFRAME = 0x6474E554
DESCRIPTOR_SIZE = 20


def add_gap(elf: bytearray) -> None:
    (table,) = struct.unpack_from("<Q", elf, 32)
    size, count = struct.unpack_from("<HH", elf, 54)
    segments = [struct.unpack_from("<IIQ", elf, table + i * size) for i in range(count)]
    header = next(offset for kind, _, offset in segments if kind == PT_GNU_SFRAME)
    functions, rows = struct.unpack_from("<II", elf, header + 8)
    last = header + 28 + (functions - 1) * DESCRIPTOR_SIZE
    (its_rows,) = struct.unpack_from("<I", elf, last + 12)
    struct.pack_into("<II", elf, header + 8, functions - 1, rows - its_rows)
    elf[last : last + DESCRIPTOR_SIZE] = b"\xee" * DESCRIPTOR_SIZE


data = bytearray(Path(sys.argv[1]).read_bytes())
add_gap(data)
Path(sys.argv[2]).write_bytes(data)
