"""Parse the cells of a score column: decimal points or commas, percentages, and printed arrays."""

import re
import unicodedata
from contextlib import suppress

import numpy as np
import pandas as pd

from derm_utils.core.errors import DermError
from derm_utils.data.manifest import format_truncated_list

_NUMBER = r"[-+]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]+)?\s*%?"
_THOUSANDS = r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}"
_SCORE_PATTERN = re.compile(rf"{_NUMBER}|nan|[-+]?inf(inity)?", re.IGNORECASE)
_FRACTION_PATTERN = re.compile(r"[-+]?[0-9]*[.,][0-9]*[1-9][0-9]*([eE][-+]?[0-9]+)?|.*[0-9][eE]-[0-9]+|.*[0-9]\s*%")
# "[0.2]", "[0.8 0.2]", "np.float32(0.2)" and "tensor([0.2], device='cuda:0')"
_ARRAY_PATTERN = r"^(?:[A-Za-z][\w.]*\(\[*|\[+)\s*([-+]?[0-9.][-+0-9.eE,\s]*?)[\s\]]*(?:,\s*\w+=.*)?[\])]$"


def _normalize_characters(text: str) -> str:
    """Replace full-width characters and the Unicode minus sign with ASCII."""
    return unicodedata.normalize("NFKC", text).replace("−", "-")


def has_numbers(cells: pd.Series) -> bool:
    """Whether any of `cells` [n] is a number. A score column with invalid cells is still a score column."""
    return any(_SCORE_PATTERN.fullmatch(_normalize_characters(cell)) for cell in cells.unique())


def has_fractions(cells: pd.Series) -> bool:
    """Whether any of `cells` [n] is a percentage or a number that is no integer, unlike a label, a count or an id."""
    texts = map(_normalize_characters, cells.unique())
    return any(_FRACTION_PATTERN.fullmatch(text) and _SCORE_PATTERN.fullmatch(text) for text in texts)


def expand_arrays(table: pd.DataFrame) -> pd.DataFrame:
    """`table` with each column of printed arrays replaced by their items, in NAME or in NAME_0, NAME_1 and so on."""
    columns = {}
    for name, cells in table.items():
        if not cells.iloc[:100].str.match(_ARRAY_PATTERN).any():
            columns[name] = cells
            continue
        contents = cells.str.extract(_ARRAY_PATTERN)[0].fillna(cells)
        items = contents.str.split(r"[,\s]+", regex=True, expand=True).fillna("")
        for index, item_cells in items.items():
            item_name = name if items.shape[1] == 1 else f"{name}_{index}"
            columns[f"{name}[{index}]" if item_name != name and item_name in table else item_name] = item_cells
    return pd.DataFrame(columns)


def reject_cells(cells: pd.Series, is_invalid: pd.Series | np.ndarray, problem: str) -> None:
    """If `is_invalid` [n] marks any of `cells` [n], raise a DermError that gives its row, its column and `problem`."""
    invalid_cells = cells[np.asarray(is_invalid)]
    if invalid_cells.empty:
        return
    row_numbers = invalid_cells.index.unique()
    other_rows = (
        f" This also applies to row {format_truncated_list(row_numbers[1:], 5)}." if row_numbers[1:].size else ""
    )
    cell_text = repr(invalid_cells.iloc[0][:40]) if invalid_cells.iloc[0] else "a blank cell"
    raise DermError(f"row {row_numbers[0]}, column {cells.name!r}: {cell_text} {problem}.{other_rows}")


def parse_scores(cells: pd.Series) -> np.ndarray:
    """The finite numbers [n] in `cells` [n]. Raises DermError for a missing, invalid or ambiguous cell."""
    with suppress(ValueError):
        if np.isfinite(values := cells.to_numpy(dtype=float)).all():
            return values
    text = cells.map(_normalize_characters)
    reject_cells(
        cells,
        ~text.str.fullmatch(_NUMBER),
        "is not a finite number. A model needs a score in every row; --models selects the columns to compare",
    )
    has_comma = text.str.contains(",", regex=False)
    has_percent = text.str.endswith("%")
    if has_comma.any():
        may_be_thousands = text.str.fullmatch(_THOUSANDS)
        if may_be_thousands[has_comma].all() or text.str.contains(".", regex=False).any():
            reject_cells(cells, may_be_thousands, "could be a decimal or thousands. Export it with decimal points")
    numbers = text.str.replace(",", ".").str.rstrip("%").astype(float)
    reject_cells(cells, ~np.isfinite(numbers), "is not a finite number")
    if has_percent.any():
        reject_cells(cells, ~has_percent & (numbers > 1), "has no % sign, unlike other cells, so its scale is unknown")
    return numbers.where(~has_percent, numbers / 100).to_numpy()
