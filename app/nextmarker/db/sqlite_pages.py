"""Finds and zeroes the unallocated regions of b-tree pages in a SQLite file. SQLite never reads them.

Page and frame layouts: https://www.sqlite.org/fileformat2.html, sections 1.3, 1.6 and 4.1.
"""

import os
import struct
from collections.abc import Iterable, Iterator
from functools import cache
from io import FileIO
from pathlib import Path

BTREE_HEADER_BYTES = {2: 12, 5: 12, 10: 8, 13: 8}  # By page type, which is the page's first byte.
# Overflow and freelist pages start with a page number. Below this limit its first byte is no page type.
MAX_PAGE_COUNT = 2**25 - 1
FILE_HEADER = struct.Struct(">16xHBxB7xI20xI")
WAL_MODE = 2
WAL_HEADER_BYTES, FRAME_HEADER_BYTES = 32, 24
# SQLite locks the bytes from this offset, and stores nothing in their page. Windows rejects reading them.
LOCK_BYTE_OFFSET = 2**30
CHUNK_BYTES = 2**18


class PageFile:
    """A database file as its header describes it now. One thread at a time may use it."""

    def __init__(self, path: Path) -> None:
        status = path.stat()
        self._path, self._file = path, _open_until_exit(path, status.st_dev, status.st_ino)
        header = _read_bytes(self._file, 0, FILE_HEADER.size)
        page_size, mode, reserved_bytes, page_count, auto_vacuum = FILE_HEADER.unpack(header)
        self.page_size: int = 65_536 if page_size == 1 else page_size
        # Auto-vacuum's pointer maps resemble b-tree pages, and reserved bytes may hold a page's checksum.
        self.is_supported: bool = (
            mode == WAL_MODE and not (reserved_bytes or auto_vacuum) and page_count <= MAX_PAGE_COUNT
        )

    def scan_chunks(self) -> Iterator[list[int]]:
        """For each chunk of the file, the numbers of its pages that have a stale region. Needs no lock."""
        for chunk_offset in range(0, os.fstat(self._file.fileno()).st_size, CHUNK_BYTES):
            offset = chunk_offset + (self.page_size if chunk_offset == LOCK_BYTE_OFFSET else 0)
            chunk = _read_bytes(self._file, offset, chunk_offset + CHUNK_BYTES - offset)
            yield [
                offset // self.page_size + index + 1
                for index, page_type in enumerate(chunk[:: self.page_size])
                if page_type in BTREE_HEADER_BYTES
                and self._find_stale_region(chunk[index * self.page_size : (index + 1) * self.page_size])
            ]

    def list_logged_pages(self) -> set[int]:
        """The page number of every frame in the write-ahead log. SQLite holds no lock on that file."""
        with FileIO(f"{self._path}-wal") as log:
            frame_bytes = FRAME_HEADER_BYTES + self.page_size
            offsets = range(WAL_HEADER_BYTES, os.fstat(log.fileno()).st_size, frame_bytes)
            return {int.from_bytes(_read_bytes(log, offset, 4)) for offset in offsets} - {0}

    def zero_stale_regions(self, page_numbers: Iterable[int]) -> None:
        """The caller holds the write lock, and has checkpointed every frame."""
        for page_number in sorted(page_numbers):
            offset = (page_number - 1) * self.page_size
            page = _read_bytes(self._file, offset, self.page_size)
            if (region := self._find_stale_region(page)) and not _has_cell_before(page, region.stop):
                self._file.seek(offset + region.start)
                self._file.write(bytes(len(region)))
        os.fsync(self._file.fileno())

    def _find_stale_region(self, page: bytes) -> range | None:
        """The offsets of a b-tree page's unallocated region, unless it is all zeros."""
        if len(page) < self.page_size or page[0] not in BTREE_HEADER_BYTES:
            return None
        cell_count, content_start = struct.unpack_from(">HH", page, 3)
        start, end = BTREE_HEADER_BYTES[page[0]] + 2 * cell_count, content_start or 65_536
        if not start < end <= self.page_size or page.startswith(bytes(end - start), start):
            return None
        return range(start, end)


def _has_cell_before(page: bytes, offset: int) -> bool:
    """True only for a damaged page, whose rows may still be recoverable."""
    (cell_count,) = struct.unpack_from(">H", page, 3)
    return (
        min(struct.unpack_from(f">{cell_count}H", page, BTREE_HEADER_BYTES[page[0]]), default=offset) < offset
    )


def _read_bytes(file: FileIO, offset: int, size: int) -> bytes:
    file.seek(offset)
    return file.read(size)


@cache
def _open_until_exit(path: Path, device: int, inode: int) -> FileIO:
    """Closing any descriptor of a file releases all of the process's POSIX locks on it, SQLite's included."""
    return FileIO(os.open(path, os.O_RDWR), "r+", closefd=False)
