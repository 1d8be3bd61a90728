"""Tables of published values with their verdicts."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from derm_utils.core.formatting import METRIC_TITLES, format_estimates, format_number
from derm_utils.notebook.display import show_markdown, show_table


def build_verdict_table(claims: pd.DataFrame, details: Sequence[str] = ()) -> pd.DataFrame:
    """Format `claims`, rows of `compare_with_published`: each verdict, published value and estimate under `paper`.

    `details` names further columns of `claims` to include. The dataset is also included if there are several.
    """
    datasets = claims["dataset"] + claims["task"].map({"multiclass": ", multiclass"}).fillna("")
    columns = {"Dataset": datasets} if "dataset" in details or datasets.nunique() > 1 else {}
    columns |= {name.capitalize(): claims[name] for name in details if name != "dataset"}
    columns |= {
        "Metric": claims["metric"].replace(METRIC_TITLES),
        "Verdict": claims["verdict"].fillna(""),
        "Published": claims["published"].map(format_number, na_action="ignore").fillna(""),
        "Ours, paper": np.where(claims["value"].isna(), "", format_estimates(claims)),
    }
    return pd.DataFrame(columns)


def show_published_values(verdicts: pd.DataFrame, metrics: Sequence[str], note: str = "") -> None:
    """Show how many of `verdicts` (rows of `compare_with_published`) are reproduced, and a table of their `metrics`.

    `note` ends the table's caption.
    """
    is_reproduced = verdicts["verdict"] == "reproduced"
    is_auc = verdicts["metric"] == "auc"
    show_markdown(
        f"{is_reproduced.sum()} of the {len(verdicts)} published values are reproduced, among them "
        f"{is_reproduced[is_auc].sum()} of the {is_auc.sum()} AUCs. Each of the other values depends on a threshold."
    )
    cells = verdicts["value"].map(format_number) + " [" + verdicts["published"].map(format_number) + "]"
    table = verdicts.assign(text=cells.where(is_reproduced, cells + " *"))
    table = table.pivot(index="model", columns="metric", values="text").loc[verdicts["model"].unique(), list(metrics)]
    miss_verdicts = " or ".join(verdicts["verdict"][~is_reproduced].unique())
    miss_note = f" A star marks a miss, whose verdict is {miss_verdicts}." if miss_verdicts else ""
    show_table(
        table.rename_axis(index="Model", columns=None),
        f"Our values under the paper protocol, with the published values in brackets.{miss_note} {note}".strip(),
    )


def show_claim_verdicts(verdicts: pd.DataFrame) -> None:
    """Show every row of `verdicts`, a `compare_with_published` table, with its estimate and where it is published."""
    show_table(build_verdict_table(verdicts, ["dataset", "where", "model"]), "Brackets hold 95% intervals.")
