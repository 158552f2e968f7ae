"""Cut a large column of dates into their parts, with Arrow."""

import pyarrow as pa
import pyarrow.compute as pc

from plantwatch.values.dates import COMPACT, DATE, SPREAD_OUT, DateColumn, Ints, Mask
from plantwatch.values.text import normalised
from plantwatch_export.history.types import Table


class ArrowColumn(DateColumn):
    order_remedy = "set day_first (--day-first or --month-first)"
    year_remedy = 'set time_format (--time-format "%y/%m/%d %H:%M:%S")'

    def __init__(self, cells: pa.ChunkedArray, table: Table) -> None:
        self._table = table
        self._text = pc.utf8_trim(pc.utf8_normalize(cells.fill_null(""), "NFKC"), " \t\"'\0")
        distinct = pc.dictionary_encode(self._text.combine_chunks())  # a long table repeats each time
        self._row = distinct.indices.to_numpy()
        texts = distinct.dictionary
        if pc.string_is_ascii(texts).false_count:  # older releases of Arrow leave an accent apart from its letter
            texts = pa.array([normalised(text) for text in texts.to_pylist()], texts.type)
        spelled = pc.replace_substring_regex(texts, COMPACT + r"(\d)", SPREAD_OUT)
        self._parts = pc.extract_regex(spelled, DATE)
        self.matched = self._parts.is_valid().to_numpy(zero_copy_only=False)[self._row]
        self.notices = table.notices

    def words(self, part: str) -> tuple[list[str], Ints]:
        encoded = pc.dictionary_encode(pc.struct_field(self._parts, part).fill_null(""))
        return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()[self._row]

    def example(self, rows: Mask) -> str:
        return f'"{self._text[int(rows.argmax())].as_py()}" on {self._table.line(rows)}'
