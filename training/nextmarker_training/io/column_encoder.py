"""Dictionary encoding of a column's cells, batch by batch."""

import struct
from collections import defaultdict
from collections.abc import Sequence
from itertools import count

import numpy as np

from nextmarker.stats.arrays import Integers
from nextmarker_training.io.parsing import clean_cells

# A dictionary larger than the CPU cache is slower than parsing a text twice.
MAX_INTERNED_VALUES = 20_000
MIN_CELLS_PER_VALUE = 1.5


class ColumnEncoder:
    """In a column with many distinct values, a text may have several codes."""

    def __init__(self) -> None:
        self._texts: list[str] = []
        self._code_by_text: dict[str, int] = defaultdict(count().__next__)
        self._codes = bytearray()
        self._interned_cell_count = 0
        self._is_interning = True

    def add_cells(self, cells: Sequence[str]) -> None:
        if not self._is_interning:
            start = len(self._texts)
            self._codes += np.arange(start, start + len(cells), dtype=np.intc).tobytes()
            self._texts.extend(clean_cells(cells))
            return
        self._codes += struct.pack(f"{len(cells)}i", *map(self._code_by_text.__getitem__, cells))
        self._interned_cell_count += len(cells)
        if len(self._code_by_text) > MAX_INTERNED_VALUES:
            self._is_interning = self._interned_cell_count >= MIN_CELLS_PER_VALUE * len(self._code_by_text)
            self._flush_dictionary()

    def finish_column(self) -> tuple[list[str], Integers]:
        """The cleaned texts, and each cell's index among them."""
        self._flush_dictionary()
        return self._texts, np.frombuffer(self._codes, np.intc)

    def _flush_dictionary(self) -> None:
        self._texts.extend(clean_cells(self._code_by_text))
        self._code_by_text.clear()
        self._interned_cell_count = 0
