"""Report sections for the tables that `selection.compare_tuners` returns."""

import math
from collections.abc import Sequence

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from derm_utils import plots
from derm_utils.core.formatting import format_estimate, format_number
from derm_utils.notebook.display import show_figure, show_markdown, show_table
from derm_utils.notebook.fold_comparison import format_mean_and_sd
from derm_utils.records.record import Record
from derm_utils.stats.folds import PairedTest, paired_t
from derm_utils.stats.significance import holm


def format_hyperparameter_name(name: str) -> str:
    """The field `name` as a title: "learning_rate" becomes "Learning rate"."""
    return name.replace("_", " ").capitalize()


def _compare_across_seeds(winners: pd.DataFrame, tuner: str, baseline: str, column: str) -> PairedTest:
    by_seed = winners.pivot(index="seed", columns="tuner", values=column)
    return paired_t(by_seed[tuner], by_seed[baseline])


def _format_tuner_gain(winners: pd.DataFrame, tuner: str, baseline: str, column: str) -> str:
    """The mean gain of `tuner` over `baseline` in `column` of `winners`, with its 95% interval across seeds."""
    return format_estimate(*_compare_across_seeds(winners, tuner, baseline, column)[:3])


def build_tuner_table(winners: pd.DataFrame, tuner: str, extended_budget: int) -> pd.DataFrame:
    """Each tuner's AUCs in `winners`, and the gain of `tuner` over it, starred where Holm's p < 0.05.

    `extended_budget` is the number of evaluations behind the column `at_end`.
    """
    titles = {"validation": "Validation AUC", "at_end": f"After {extended_budget}", "test": "Test AUC"}
    table = winners.groupby("tuner", sort=False)[list(titles)].agg(format_mean_and_sd).rename(columns=titles)
    baselines = table.index.drop(tuner)
    for column in ("validation", "test"):
        tests = [_compare_across_seeds(winners, tuner, baseline, column) for baseline in baselines]
        stars = np.where(holm([test.p for test in tests]) < 0.05, " *", "")
        gains = [format_estimate(*test[:3]) + star for test, star in zip(tests, stars, strict=True)]
        table[f"Gain, {column}"] = pd.Series(gains, baselines)
    return table.fillna("").rename_axis("Tuner")


def show_tuner_table(record: Record, tuner: str, budget: int) -> None:
    """Show `build_tuner_table` for `tuner` in `record`, whose best trials were selected after `budget` evaluations."""
    winners = record.tables["winners"]
    note = (
        " Validation AUCs are the surrogate's predictions." if record.provenance["parameters"].get("surrogate") else ""
    )
    show_table(
        build_tuner_table(winners, tuner, record.tables["convergence"]["evaluations"].max()),
        f"The best candidate after {budget} evaluations, mean ± SD over {winners['seed'].nunique()} "
        f"seeds. A gain is that of the row “{tuner}” over this one. "
        f"Intervals are across seeds, for one split. A star marks p < 0.05 after Holm's correction.{note}",
        source=record,
    )


def show_repeated_candidates(record: Record, tuner: str, baseline: str, budget: int) -> None:
    """Compare `tuner` with `baseline` in `record` by distinct candidates within `budget`, and with repeats free."""
    winners = record.tables["winners"]
    distinct_counts = winners.groupby("tuner")["different"].mean()
    show_markdown(
        f"{tuner} evaluated {distinct_counts[tuner]:.0f} distinct candidates on average, and {baseline} "
        f"{distinct_counts[baseline]:.0f}. If repeats are free, and each may train {budget // 2 + 1} distinct "
        f"candidates, the former's gain in validation AUC is "
        f"{_format_tuner_gain(winners, tuner, baseline, 'without_repeats')}."
    )


def show_tuner_convergence(record: Record, references: Sequence[str], budget: int) -> None:
    """Plot the `convergence` table of `record` in three panels, with `references` in each and a line at `budget`."""
    convergence = record.tables["convergence"].set_index("tuner")
    first_count = min(5, convergence["evaluations"].max())  # the first few evaluations would dominate the y axis
    convergence = convergence[convergence["evaluations"] >= first_count]
    other_tuners = convergence.index.unique().drop(list(references)).to_numpy()
    _, axes = plt.subplots(1, 3, figsize=(9, 3.6), sharey=True)
    for tuners, ax in zip(np.array_split(other_tuners, 3), axes, strict=True):
        plots.lines(convergence.loc[[*references, *tuners]].reset_index(), "evaluations", "mean", hue="tuner", ax=ax)
        ax.axvline(budget, **plots.REFERENCE_LINE_STYLE)
        ax.set_xlabel("Candidates evaluated")
    axes[0].set_ylabel("Best validation AUC so far, mean")
    show_figure(
        f"Each tuner's best validation AUC against the candidates evaluated. {' and '.join(references)} are in every "
        "panel, and the grey line is the usual budget.",
        source=record,
    )


def show_hyperparameter_effects(record: Record) -> None:
    """Plot validation AUC against each hyperparameter in `record`, and show how well it predicts the test AUC."""
    candidates = record.tables["candidates"]
    names = candidates.columns.drop("auc")
    column_count = math.ceil(len(names) / 2)
    figure, axes = plt.subplots(2, column_count, figsize=(9, 4.6), sharey=True, squeeze=False)
    for name, ax in zip(names, axes.flat, strict=False):
        values = candidates[name]
        is_log = values.max() >= 10 * values.min() and not pd.api.types.is_integer_dtype(values)
        ax.plot(np.log10(values) if is_log else values, candidates["auc"], ".", alpha=0.5)
        ax.set_xlabel(format_hyperparameter_name(name) + ("\n(log₁₀)" if is_log else ""))
    for ax in axes.flat[len(names) :]:
        ax.remove()
    figure.supylabel("Validation AUC", fontsize="medium")
    show_figure(
        f"Validation AUC against each hyperparameter, for {len(candidates)} random candidates that were trained. Where "
        "the points are level, there is nothing to tune.",
        source=record,
    )
    correlation = record.tables["winners"][["validation", "test"]].corr("spearman").loc["validation", "test"]
    show_markdown(
        "Among the best candidates of all tuners and seeds, validation and test AUC have a rank correlation of "
        f"{format_number(correlation, 2)}."
    )
