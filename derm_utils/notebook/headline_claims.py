"""Report sections on the headline claims of all the papers together."""

import pandas as pd

from derm_utils.claims.audit.findings import INCONSISTENT
from derm_utils.claims.headlines import compute_claims
from derm_utils.claims.rules import TOLERANCES
from derm_utils.core.cells import read_chapter_title
from derm_utils.core.formatting import METRIC_TITLES
from derm_utils.notebook.display import show_table
from derm_utils.notebook.sources import PUBLISHED


def _add_titles(claims: pd.DataFrame) -> pd.DataFrame:
    titles = {paper: read_chapter_title(paper) for paper in claims["paper"].unique()}
    return claims.assign(Paper=claims["paper"].map(titles), Metric=claims["metric"].replace(METRIC_TITLES))


def show_verdict_counts() -> None:
    """Show how many of each paper's headline scores get each verdict."""
    verdicts = _add_titles(compute_claims().query("kind == 'score'"))
    counts = pd.crosstab(verdicts["Paper"], verdicts["verdict"]).loc[verdicts["Paper"].unique()]
    show_table(
        counts.rename_axis(columns=None),
        f"The rates that each paper gives for its own method, in its abstract, summary or main table. {TOLERANCES}",
        source=[*verdicts.dropna(subset="value")["dataset"], PUBLISHED],
    )


def show_inconsistent_claims() -> None:
    """Show the published values that contradict each other."""
    verdicts = compute_claims().query("kind == 'score'")
    inconsistent = _add_titles(verdicts[verdicts["verdict"] == INCONSISTENT])
    table = inconsistent.groupby(["Paper", "dataset", "reason"], sort=False)["Metric"].agg(", ".join).reset_index()
    show_table(
        table.set_axis(["Paper", "Dataset", "The arithmetic", "Values"], axis=1),
        "Values that cannot all be right, on the test set that we take the paper to mean. The arithmetic does not say "
        "which one is wrong, or why: a transcription error is enough to cause it.",
        source=PUBLISHED,
    )
