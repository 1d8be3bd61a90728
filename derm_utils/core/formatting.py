"""Format numbers, estimates and tables as text."""

import re
import sys
from collections.abc import Iterable, Sequence

import pandas as pd

UNDEFINED = "undefined"
METRIC_TITLES = {
    "auc": "AUC",
    "pr_auc": "Average precision",
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "specificity_at_95": "Specificity at 95% sensitivity",
    "precision": "Precision",
    "npv": "NPV",
    "fdr": "FDR",
    "fnr": "FNR",
    "gmean": "G-mean",
    "mcc": "MCC",
    "f1": "F1",
    "macro_f1": "Macro F1",
    "weighted_f1": "Weighted F1",
    "brier": "Brier score",
    "ece": "Calibration error",
}

_FORMULA_PATTERN = re.compile(r"^(?=\s*[=+\-@]|[\t\r])")
_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "\n": " ", "\r": " "}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}
    | {"−": "$-$", "≤": r"$\leq$", "≥": r"$\geq$", "≈": r"$\approx$", "→": r"$\to$", "Δ": r"$\Delta$"}
    | {"α": r"$\alpha$", "β": r"$\beta$", "γ": r"$\gamma$", "λ": r"$\lambda$", "π": r"$\pi$", "χ": r"$\chi$"}
)


def format_number(value: float, digits: int = 3) -> str:
    """`value` with `digits` decimals, or "undefined" for NaN."""
    return UNDEFINED if pd.isna(value) else f"{value:z.{digits}f}"


def format_estimate(value: float, low: float, high: float, digits: int = 3) -> str:
    """`value` with its interval from `low` to `high`, as in "0.912 (0.881 to 0.940)"."""
    if pd.isna(value):
        return UNDEFINED
    bounds = (
        f"interval {UNDEFINED}" if pd.isna(low) else f"{format_number(low, digits)} to {format_number(high, digits)}"
    )
    return f"{format_number(value, digits)} ({bounds})"


def format_p_value(p: float) -> str:
    """`p` with four decimals, or "<0.0001"."""
    return "<0.0001" if p < 0.0001 else format_number(p, 4)


def format_estimates(table: pd.DataFrame, digits: int = 3) -> list[str]:
    """`format_estimate` of each row of `table`, which has the columns value, ci_low and ci_high."""
    return [
        format_estimate(*row, digits) for row in zip(table["value"], table["ci_low"], table["ci_high"], strict=True)
    ]


def format_metrics_table(metrics: pd.DataFrame, rows: Sequence[str], columns: Sequence[str]) -> pd.DataFrame:
    """A record's `metrics` as formatted estimates, indexed by the columns `rows`, for the metrics in `columns`."""
    pivoted = metrics.assign(text=format_estimates(metrics)).pivot(index=list(rows), columns="metric", values="text")
    return pivoted.loc[metrics.set_index(list(rows)).index.unique(), list(columns)].rename_axis(columns=None)


def format_csv(table: pd.DataFrame) -> str:
    """`table` as CSV, without its index. NaN is an empty cell.

    A cell or a header that a spreadsheet would evaluate as a formula gets a leading apostrophe.
    """

    def escape_formula(value: object) -> object:
        return _FORMULA_PATTERN.sub("'", value) if isinstance(value, str) else value

    escaped = table.rename(columns=escape_formula)
    for index, (_, column) in enumerate(table.items()):
        if not pd.api.types.is_numeric_dtype(column):
            escaped.isetitem(index, pd.array([escape_formula(value) for value in column], dtype=object))
    return escaped.to_csv(index=False, lineterminator="\n")


def print_csv(table: pd.DataFrame) -> None:
    """Print `format_csv(table)`."""
    sys.stdout.write(format_csv(table))


def format_latex(table: pd.DataFrame, caption: str) -> str:
    """`table`, without its index, as a LaTeX table with `caption`. It needs the booktabs package."""

    def format_cell(value: object) -> str:
        text = format_number(value) if isinstance(value, float) else str(value)
        return text.translate(_LATEX_ESCAPES)

    def format_row(values: Iterable[object]) -> str:
        return " & ".join(map(format_cell, values)) + r" \\"

    alignment = "".join("r" if pd.api.types.is_numeric_dtype(dtype) else "l" for dtype in table.dtypes)
    lines = [
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{format_cell(caption)}}}",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        format_row(table.columns),
        r"\midrule",
        *map(format_row, table.itertuples(index=False, name=None)),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"
