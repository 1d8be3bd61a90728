"""Report sections for `ScoreboardMethod` results: several methods on the same cross-validation folds.

They read a record with the evaluation and tables that `records.recorded_entries` describes, and the table `subgroups`:
a row per subgroup, model and metric, with kind, level, images, positives, value, ci_low and ci_high.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from derm_utils import plots
from derm_utils.core.formatting import (
    format_estimate,
    format_estimates,
    format_metrics_table,
    format_number,
    format_p_value,
)
from derm_utils.notebook.classifiers import (
    build_auc_gain_table,
    format_auc_gains,
    format_significant_methods,
)
from derm_utils.notebook.display import escape_markdown, show_figure, show_markdown, show_table
from derm_utils.notebook.titles import get_title
from derm_utils.records.evaluation import compute_fold_metrics
from derm_utils.records.record import Evaluation, Prediction, Record
from derm_utils.records.recorded_entries import describe_entries
from derm_utils.stats.folds import compare_folds, paired_t
from derm_utils.stats.metrics import compute_auc
from derm_utils.stats.significance import delong_difference_interval, delong_pairs, delong_test, holm


def get_method_titles(record: Record, *, papers_only: bool = False) -> dict[str, str]:
    """The title of each method in `record`, by model name. `papers_only` leaves out the baselines."""
    methods = record.tables["entries"].set_index("model")
    return (methods[methods["is_paper"]] if papers_only else methods)["title"].to_dict()


def get_method_aucs(record: Record) -> pd.Series:
    """The AUC of each model in `record`, by model name."""
    return record.metrics.query("metric == 'auc'").set_index("model")["value"]


def compute_method_gains(record: Record, baseline: str) -> pd.DataFrame:
    """The AUC gain of each paper's method in `record` over `baseline`, a model name in which {} stands for the method.

    The table has the columns of `compute_auc_gains`, with DeLong's paired interval, and is indexed by title. A method
    that lacks the baseline has no row.
    """
    evaluation = record.evaluations[0]
    rows = {}
    for model, title in get_method_titles(record, papers_only=True).items():
        if baseline.format(model) in evaluation.models:
            scores = [evaluation.get_ranking_score(name) for name in (model, baseline.format(model))]
            test = delong_test(evaluation.label, scores[0], scores[1], evaluation.group)
            bounds = delong_difference_interval(evaluation.label, scores[0], scores[1], evaluation.group)
            rows[title] = (test.auc_a - test.auc_b, *bounds, test.p)
    table = pd.DataFrame(list(rows.values()), list(rows), ["value", "ci_low", "ci_high", "p"], dtype=float)
    return table.assign(p_holm=holm(table["p"])).rename_axis("Method")


def show_leading_method(record: Record, baseline: str) -> None:
    """State which method in `record` has the highest AUC, and which beat the model `baseline` and their controls."""
    titles = {model: escape_markdown(title) for model, title in get_method_titles(record).items()}
    estimates = record.metrics.query("metric == 'auc'").set_index("model").loc[list(titles)]
    leader, runner_up = estimates["value"].nlargest(2).index
    estimate = format_estimate(*estimates.loc[leader, ["value", "ci_low", "ci_high"]])
    test = record.evaluations[0].compute_delong_test(leader, runner_up)
    above_baseline = format_significant_methods(compute_method_gains(record, baseline))
    above_control = format_significant_methods(compute_method_gains(record, "{}_control"))
    show_markdown(
        f"**{titles[leader]} leads**, with AUC {estimate} on the same folds of "
        f"{escape_markdown(get_title(record.dataset))}. Second is {titles[runner_up]}, with "
        f"{format_number(estimates.loc[runner_up, 'value'])} (paired p: {format_p_value(test.p)}). After correcting "
        f"for multiple comparisons, better than the {titles[baseline].lower()}: {above_baseline}. Better than the "
        f"same pipeline without the paper's idea: {above_control}."
    )


def _format_mean_seconds(seconds: pd.Series) -> str:
    mean = paired_t(seconds, np.zeros(len(seconds)))
    return format_estimate(mean.gain, max(mean.ci_low, 0), mean.ci_high, digits=0)


def _describe_sources(record: Record) -> pd.Series:
    """For each method in `record`, by model name: whether this run computed it, or when and how it was recorded."""
    entries = describe_entries(record)
    is_other_copy = entries["fingerprint"] != record.provenance["data"][record.dataset]["fingerprint"]
    sources = "recorded " + entries["date"] + ", " + entries["profile"] + " profile, " + entries["hardware"]
    sources = sources.mask(is_other_copy, sources + ", on another copy of the images")
    return sources.where(entries["is_reused"].astype(bool), "this run")


def show_method_ranking(record: Record, caption: str) -> None:
    """Show the metrics and the seconds per fold of every method in `record`, the highest AUC first.

    The hardware is appended to `caption`. Reused methods are marked as recorded.
    """
    titles = get_method_titles(record)
    entries = describe_entries(record)
    seconds = record.tables["seconds"]
    table = format_metrics_table(record.metrics, ["model"], ["auc", "pr_auc", "specificity_at_95", "brier"])
    table["Seconds"] = (seconds["prepare"] + seconds["fit"]).groupby(seconds["model"]).apply(_format_mean_seconds)
    if entries["is_reused"].any():
        table["Source"] = _describe_sources(record)
    ranking = get_method_aucs(record)[list(titles)].sort_values(ascending=False).index
    hardware = " or ".join(entries["hardware"].unique())
    show_table(
        table.loc[ranking].rename(index=titles).rename_axis("Model"),
        f"{caption} Seconds are from pixels to one fold's predictions ({hardware}).",
        source=record,
    )


def show_method_settings(record: Record, models: Mapping[str, str], caption: str) -> None:
    """Show the date, profile, network, image size and changed settings of `models` in `record`, with `caption`."""
    headings = {
        "title": "Method",
        "date": "Run on",
        "profile": "Profile",
        "network": "Network",
        "image_size": "Pixels",
        "changes": "Settings changed",
    }
    table = describe_entries(record).loc[list(models), list(headings)]
    for column in ("network", "changes"):
        table[column] = table[column].fillna("").str.replace("_", " ")
    show_table(table.rename(columns=headings).reset_index(drop=True), caption)


def show_significance_tests(record: Record, baseline: str) -> None:
    """Test the AUC of each paper's method in `record` against the model `baseline`, and against each other method."""
    evaluation = record.evaluations[0]
    titles = get_method_titles(record, papers_only=True)
    fold_metrics = compute_fold_metrics(evaluation)
    fold_tests = compare_folds(fold_metrics, baseline, titles, "auc", record.provenance["parameters"]["folds"])
    heading = f"Gain over the {get_method_titles(record)[baseline].lower()}"
    table = format_auc_gains(compute_method_gains(record, baseline), heading)
    table["Holm p, across folds"] = fold_tests["p_holm"].map(format_p_value).to_numpy()
    show_table(
        table,
        "Gains in AUC. The interval and the first p-value (DeLong's, by group) take the fitted models as given. The "
        "second treats each fold as one observation, so it includes the variance of training, but has little power.",
        name="gains_over_baseline",
    )

    if len(titles) > 1:
        pairs = delong_pairs(evaluation.label, evaluation.get_ranking_scores(titles), evaluation.group)
        columns = {
            "Pair": pairs["a"] + " against " + pairs["b"],
            "Difference in AUC": pairs["auc_a"] - pairs["auc_b"],
            "Holm p": pairs["p_holm"].map(format_p_value),
        }
        show_table(pd.DataFrame(columns), f"Every pair of methods, corrected for making {len(pairs)} tests.")


def show_control_comparison(record: Record, baseline: str) -> None:
    """Compare each paper's method in `record` with its control and its linear probe.

    The summary also lists the AUC at each image size of the baselines that use the network of the model `baseline`.
    """
    methods = record.tables["entries"].set_index("model")
    papers = methods[methods["is_paper"]]
    control_gains = compute_method_gains(record, "{}_control")
    probe_gains = compute_method_gains(record, "{}_probe")
    table = format_auc_gains(control_gains, "Gain over its control")
    table.insert(0, "Control", papers.set_index("title")["control"])
    table["Gain over its own probe"] = pd.Series(format_estimates(probe_gains), probe_gains.index, dtype=str)
    show_table(
        table.fillna(""),
        "Gains in AUC, with paired 95% intervals. A network trained from scratch has no probe.",
        name="gains_over_controls",
    )

    estimates = record.metrics.query("metric == 'auc'")
    series = [
        pd.DataFrame({"model": methods.index + suffix, "title": methods["title"].to_numpy(), "kind": kind})
        for kind, suffix in {"the method": "", "its control": "_control", "its own probe": "_probe"}.items()
    ]
    ax = plots.intervals(pd.concat(series).merge(estimates, on="model"), y="title", hue="kind")
    ax.set(xlabel="AUC, with 95% interval")
    show_figure("The AUC of each method, of its control and of its own probe, with 95% intervals.")

    aucs = get_method_aucs(record)
    control_aucs = aucs.reindex(papers.index + "_control")
    probes = methods[~methods["is_paper"] & (methods["network"] == methods.loc[baseline, "network"])]
    by_size = ", ".join(
        f"{format_number(aucs[model])} at {size} pixels" for model, size in probes["image_size"].items()
    )
    control_range = format_number(control_aucs.max() - control_aucs.min())
    method_range = format_number(np.ptp(aucs[papers.index]))
    show_markdown(
        f"**The controls alone span {control_range} of AUC**, with none of the papers' ideas in them, and the methods "
        f"span {method_range}. The ideas themselves move the AUC by between "
        f"{format_number(control_gains['value'].min())} and {format_number(control_gains['value'].max())}. "
        f"Significantly better than its control: {format_significant_methods(control_gains)}. "
        f"Significantly worse: {format_significant_methods(control_gains, sign=-1)}. "
        f"With only the resolution changed, one probe gets {by_size}."
    )


def show_decision_curves(
    evaluation: Evaluation,
    models: Mapping[str, str],
    compute_net_benefit: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray],
) -> None:
    """Plot `compute_net_benefit(labels, probabilities, risks)` for `models` (name to title) in `evaluation`."""
    labels = evaluation.label
    risks = np.linspace(0.01, 0.5, 50)
    benefits = pd.concat(
        pd.DataFrame({"risk": risks, "benefit": compute_net_benefit(labels, scores, risks), "model": title})
        for title, scores in evaluation.get_scores(models).items()
    )
    ax = plots.lines(benefits, "risk", "benefit", hue="model")
    ax.plot(risks, compute_net_benefit(labels, np.ones(len(labels)), risks), **plots.REFERENCE_LINE_STYLE)
    ax.axhline(0, linestyle="--", **plots.REFERENCE_LINE_STYLE)
    ax.set(
        xlabel="Risk threshold for referral", ylabel="Net benefit", ylim=(-0.1 * labels.mean(), 1.05 * labels.mean())
    )
    show_figure("Decision curves of net benefit. The solid grey line refers every lesion, and the dashed one none.")


def find_evaluation_on_same_folds(record: Record, other: Record, model: str) -> Evaluation | None:
    """The evaluation of `model` in `other` that tests the first folds of `record`, in the same order, or None."""
    evaluation = record.evaluations[0]
    fingerprints = {run.provenance["data"][run.dataset]["fingerprint"] for run in (record, other)}
    if len(fingerprints) > 1 or record.provenance["seed"] != other.provenance["seed"]:
        return None
    for candidate in other.evaluations:
        is_tested = evaluation.fold <= candidate.fold.max()
        if model in candidate.models and np.array_equal(candidate.label, evaluation.label[is_tested]):
            return candidate
    return None


def show_external_model_gains(
    record: Record, other: Evaluation, model: str, baselines: Mapping[str, str], caption: str
) -> None:
    """Show the AUC gain of `model` in `other` over `baselines` (name to title) in `record`, on the folds of `other`.

    `other` is from `find_evaluation_on_same_folds`. The AUC of `model` is appended to `caption`.
    """
    evaluation = record.evaluations[0]
    is_tested = evaluation.fold <= other.fold.max()
    predictions = {
        name: Prediction(evaluation.models[name].score[is_tested], evaluation.models[name].predicted[is_tested])
        for name in baselines
    }
    combined = replace(other, models=predictions | {model: other.models[model]})
    aucs = {name: compute_auc(combined.label, combined.get_ranking_score(name)) for name in combined.models}
    table = build_auc_gain_table(combined, model, baselines).rename_axis("Baseline")
    table.insert(0, "Its AUC on these images", [aucs[name] for name in baselines])
    folds = f"{other.fold.max() + 1} of the {evaluation.fold.max() + 1} folds"
    show_table(table, f"{caption} On {folds}, {is_tested.sum():,} images, its AUC is {format_number(aucs[model])}.")


def show_subgroup_analysis(record: Record) -> None:
    """Plot each model's AUC in every subgroup in `record`, and show the metrics of the best of the papers' methods."""
    subgroups = record.tables["subgroups"]
    if subgroups.empty:
        show_markdown("These images have too little metadata on age, sex or body site.")
        return
    titles = get_method_titles(record)
    subgroups = subgroups.assign(Subgroup=subgroups["kind"] + ": " + subgroups["level"])
    ax = plots.intervals(subgroups.query("metric == 'auc'").replace({"model": titles}), y="Subgroup", hue="model")
    ax.set(xlabel="AUC, with 95% interval")
    plt.gcf().set_size_inches(8, 0.62 * subgroups["Subgroup"].nunique() + 1)
    show_figure("Each method's AUC by age, sex and body site, with 95% intervals.")

    best_model = get_method_aucs(record)[list(get_method_titles(record, papers_only=True))].idxmax()
    rows = subgroups[subgroups["model"] == best_model].rename(columns={"images": "Images", "positives": "Positive"})
    show_table(
        format_metrics_table(rows, ["Subgroup", "Images", "Positive"], ["auc", "sensitivity", "specificity"]),
        f"{titles[best_model]}, the method with the highest AUC, with one threshold for everyone. Subgroups with too "
        "few cases, and images that lack the metadata, are left out. The intervals are not corrected for multiple "
        "comparisons.",
    )
