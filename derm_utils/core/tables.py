"""Read a user's table: CSV, TSV, JSON Lines or xlsx, in the forms that people and spreadsheets save."""

import csv
import json
import re
import unicodedata
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median_high
from typing import Any

import pandas as pd
lazy import openpyxl

from derm_utils.core.errors import DermError

MAX_TABLE_BYTES = 256 * 2**20
MAX_SHEET_CELLS = 5_000_000
MAX_TITLE_ROWS = 100
DELIMITERS = ",;\t|"
ROW_NAME_HEADER = "(row name)"
_INVISIBLE_CHARACTERS = re.compile("[\0\u200b\u200e\u200f\ufeff]")
_WORKBOOK_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    KeyError,
    ValueError,
    TypeError,
    SyntaxError,
    RuntimeError,
    EOFError,
)

type Row = list[str]
type RowReader = Callable[[int], Iterator[Row]]  # yields a file's rows, after skipping the given number


class UnrecognizedTableError(DermError):
    """The file is empty, or is malformed and has no expected header, so it may not be meant as a table."""


@dataclass(frozen=True)
class _Header:
    row_number: int  # 0 if the table has no header row
    names: Row
    score: tuple[int, int]  # the count of expected names, then of columns


def normalize_column_name(name: str) -> str:
    """Return the header `name` in snake case: "Lesion ID", "lesion-id" and "LESION_ID" all give "lesion_id"."""
    return re.sub(r"[\s_\-]+", "_", unicodedata.normalize("NFKC", name).casefold()).strip("_")


def read_table(path: str | Path, expected: Collection[str], *, header: Sequence[str] = ()) -> pd.DataFrame:
    """Read the table at `path` as stripped strings, indexed by the row numbers that a spreadsheet displays.

    Title rows above the header are skipped. `expected` lists likely headers, which distinguish the header from a title
    and select the sheet; none is required. Empty rows and repeats of the header are dropped. So is a column without a
    header, if it is empty or comes first and holds row numbers. One of row names is named ROW_NAME_HEADER. Any other
    is named as in "(column 3)", as is each column of a table that has no header row, unless `header` names them.
    """
    path = Path(path)
    keys = {normalize_column_name(name) for name in expected}
    try:
        _check_size(path, path.stat().st_size)
        candidates = [
            (match, reader) for reader in _make_readers(path) if (match := _find_header(reader, keys, list(header)))
        ]
        if not candidates:
            raise UnrecognizedTableError(
                f"{path} has no rows" + (f" with the columns {', '.join(header)}." if header else ".")
            )
        # Select the sheet, or the delimiter, whose header has the highest score.
        best, reader = max(candidates, key=lambda candidate: candidate[0].score)
        return _build_frame(path, best.names, rows=enumerate(reader(best.row_number), best.row_number + 1), keys=keys)
    except OSError as error:
        raise DermError(f"Cannot read {path}: {error.strerror or error}.") from error
    except UnicodeDecodeError as error:
        raise DermError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8" or as .xlsx.') from error
    except csv.Error as error:
        raise DermError(f"{path} is not a readable table: {error}. Look for a quote that is never closed.") from error


def _check_size(path: Path, byte_count: int) -> None:
    if byte_count > MAX_TABLE_BYTES:
        raise DermError(
            f"{path} holds {byte_count / 2**20:,.0f} MB; the limit for a table is {MAX_TABLE_BYTES >> 20} MB."
        )


def _make_readers(path: Path) -> list[RowReader]:
    """Return one reader for each possible interpretation of the file at `path`."""
    match path.suffix.lower():
        case ".xls" | ".ods" | ".numbers":
            raise DermError(f"{path} has an unsupported format. Save it as .xlsx or as CSV.")
        case ".xlsx" | ".xlsm":
            return _make_sheet_readers(path)
        case ".jsonl":
            return [_make_json_lines_reader(path)]
        case _:
            return _make_text_readers(path)


def _read_lines(path: Path) -> list[str]:
    with path.open(encoding="utf-8-sig") as file:
        return [_INVISIBLE_CHARACTERS.sub("", line) for line in file]


def _format_cells(rows: Iterable[Iterable[object]], skip_count: int) -> Iterator[Row]:
    for row in islice(rows, skip_count, None):
        yield ["" if cell is None else _INVISIBLE_CHARACTERS.sub("", str(cell)).strip() for cell in row]


def _make_text_readers(path: Path) -> list[RowReader]:
    """Return one lazy reader for each of DELIMITERS."""
    lines = _read_lines(path)

    def read_rows(delimiter: str, skip_count: int) -> Iterator[Row]:
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        for cells in islice(reader, skip_count, None):
            row = list(map(str.strip, cells))
            is_last = skip_count and reader.line_num == len(lines)
            if is_last and row and "\n" in row[-1] and '"' not in lines[-1]:  # an unclosed quote consumed rows
                raise csv.Error("its last cell extends to the end of the file")
            yield row

    return [partial(read_rows, delimiter) for delimiter in DELIMITERS]


def _make_json_lines_reader(path: Path) -> RowReader:
    """Return a reader whose first row holds the keys of the objects, and whose other rows are the file's lines."""
    records: list[Any] = []
    for line_number, line in enumerate(_read_lines(path), 1):
        error_type = DermError if records else UnrecognizedTableError
        try:
            record = json.loads(line.strip() or "{}")
        except (ValueError, RecursionError) as error:
            raise error_type(f"{path}, line {line_number} is not valid JSON: {error}.") from error
        if not isinstance(record, dict):
            raise error_type(f"{path}, line {line_number} is not a JSON object.")
        records.append(record)
    names = list(dict.fromkeys(name for record in records for name in record))
    return partial(_format_cells, [names, *([record.get(name) for name in names] for record in records)])


def _make_sheet_readers(path: Path) -> list[RowReader]:
    """Return one reader for each visible sheet. A vertically merged cell is repeated in each of its rows."""
    try:
        with zipfile.ZipFile(path) as archive:
            _check_size(path, sum(member.file_size for member in archive.infolist()))
        workbook = openpyxl.load_workbook(path, data_only=True)
    except _WORKBOOK_ERRORS as error:
        raise DermError(f"{path} is not a readable xlsx workbook: {error}.") from error
    readers: list[RowReader] = []
    for sheet in (sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"):
        if sheet.max_row * sheet.max_column > MAX_SHEET_CELLS:
            raise DermError(f"{path}: the sheet {sheet.title!r} spans more than {MAX_SHEET_CELLS:,} cells.")
        rows = [list(row) for row in sheet.values]
        for merged_range in sheet.merged_cells.ranges:
            for row in rows[merged_range.min_row : merged_range.max_row]:
                row[merged_range.min_col - 1] = rows[merged_range.min_row - 1][merged_range.min_col - 1]
        readers.append(partial(_format_cells, rows))
    return readers


def _find_header(reader: RowReader, keys: set[str], explicit_header: Row) -> _Header | None:
    """Return the first row that is not a title, or generated names if it holds data, or None if there is no row."""
    try:
        rows = {number: row for number, row in enumerate(islice(reader(0), MAX_TITLE_ROWS), 1) if any(row)}
    except csv.Error:  # with the wrong delimiter, quotes can be mismatched
        return None
    if explicit_header:
        has_columns = any(len(row) == len(explicit_header) for row in rows.values())
        return _Header(0, explicit_header, (0, 0)) if has_columns else None
    if not rows:
        return None

    # A cell is data if its pattern recurs in its column. Repeats of a header are counted once.
    distinct_rows = set(map(tuple, rows.values()))
    pattern_counts = Counter(pattern for row in distinct_rows for pattern in enumerate(map(_get_cell_pattern, row)))

    def count_cells(row: Row) -> tuple[int, int, int]:
        """Return the counts of the cells of `row` that are in `keys`, that are data, and that are not empty."""
        data_count = sum(pattern_counts[index, _get_cell_pattern(cell)] > 1 for index, cell in enumerate(row) if cell)
        return len(keys & set(map(normalize_column_name, row))), data_count, sum(map(bool, row))

    row_number = min(rows)
    match_count, data_count, cell_count = count_cells(rows[row_number])
    for later_number, row in rows.items():
        later_matches, later_data, later_cells = count_cells(row)
        has_more_names = later_matches > match_count and (later_cells >= cell_count or not match_count)
        is_wider = later_matches >= match_count and later_cells >= 2 * cell_count
        if (has_more_names or is_wider) and 2 * later_data <= later_cells and later_data <= later_matches:
            row_number = later_number
            match_count, data_count, cell_count = count_cells(row)
    score = (
        match_count,
        min(cell_count, median_high(len(row) for number, row in rows.items() if number >= row_number)),
    )
    if not match_count and 2 * data_count >= cell_count:
        return _Header(0, [f"(column {index + 1})" for index in range(max(map(len, rows.values())))], score)
    return _Header(row_number, rows[row_number], score)


def _get_cell_pattern(cell: str) -> str:
    """Return the extension of a file name, and otherwise `cell` with each number replaced by 0."""
    return re.sub(r"^.+(?=\.[a-z]{3,4}$)", "", re.sub(r"-?\d[\d.,]*(?<=\d)", "0", cell[-200:].lower()))


def _build_frame(path: Path, header: Row, rows: Iterable[tuple[int, Row]], keys: set[str]) -> pd.DataFrame:
    index_by_name: dict[str, int] = {}
    key_counts: Counter[str] = Counter()
    for index, name in enumerate(header):
        key = normalize_column_name(name)
        key_counts[key] += 1
        if key_counts[key] > 1 and key in keys:
            raise DermError(f"{path} has more than one column named {name!r}. Give each column its own name.")
        if name:
            index_by_name[f"{name} ({key_counts[key]})" if name in index_by_name else name] = index
        elif index:
            index_by_name[f"(column {index + 1})"] = index
    named_indices = [index for index, name in enumerate(header) if name]
    body = {}
    for row_number, row in rows:
        if len(row) != len(header) and any(row[len(header) :]):
            raise (DermError if key_counts.keys() & keys else UnrecognizedTableError)(
                f"{path}, row {row_number} has more cells than the header's {len(header)}. A cell that contains the "
                "delimiter must be quoted. If the first cells are row names, as from R's write.table, export the table "
                "with row.names=FALSE."
            )
        cells = (row + [""] * len(header))[: len(header)] if len(row) != len(header) else row
        if row != header and any(cells[index] for index in named_indices):
            body[row_number] = cells
    table = pd.DataFrame(list(body.values()), index=list(body), columns=range(len(header)), dtype=str)
    names = {index: name for name, index in index_by_name.items() if header[index] or (table[index] != "").any()}
    if not header[0] and table[0].str.contains("[A-Za-z]").mean() > 0.5:  # an index of names, as pandas and R write it
        names = {0: ROW_NAME_HEADER} | names
    return table[list(names)].rename(columns=names)
