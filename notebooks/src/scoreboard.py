# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # The scoreboard: model comparison and significance tests
#
# Each paper chose its own data, task and split, so this chapter ranks the five methods on the same folds of one dataset.
# It ends with [the list of claims](#the-list-of-claims), which gives every published score and gain its verdict.

# %% mystnb={"code_prompt_show": "Show the parameters"} tags=["parameters", "hide-cell"]
profile = None  # demo, laptop, gpu or paper; by default demo, or laptop on real images. It sets parameters left at None
dataset = None  # the name of a published dataset, or the path of your own images
positive = None  # the positive class of your own images, if it cannot be inferred from the class names
image_column = None  # the column of your label table that names the images, if it is not detected
label_column = None  # the column of your label table that holds the labels, if it is not detected
group_column = None  # the column of your label table that holds patient ids, if it is not detected
chapters = None  # comma-separated chapters whose methods to run, or "all"; other recorded methods are listed too
reuse = None  # whether unedited methods that `chapters` does not name take their recorded scores on the same folds
probe_backbone = None  # the timm name of the frozen network under the linear-probe baseline
probe_sizes = None  # comma-separated image sizes for the linear probe, in pixels; the first is the main baseline
folds = None  # the number of cross-validation folds
folds_run = None  # how many of the folds to test; by default all, but one in the demo
max_images = None  # the approximate size of a stratified sample of whole groups; by default all, but in the demo
seed = None  # the random seed of the folds and of every method
frozen_batch_size = None  # the batch size of frozen networks; lower it if memory runs out
report_on = None  # "auto" shows the recorded runs under "The results" in place of a run on synthetic data
output_dir = None  # the directory for the run record; by default a new one under ./runs

# %% jupyter={"source_hidden": true} mystnb={"code_prompt_show": "Show the profiles"} tags=["settings", "hide-cell"]
from typing import Annotated

from pydantic import Field

from derm_utils import core
from derm_utils.core import ChapterSettings, CommaSeparated, read_parameters


class Settings(ChapterSettings):
    dataset: str = "ham10000"
    chapters: CommaSeparated[str] = ["all"]
    reuse: bool = True
    probe_backbone: str = "tf_efficientnetv2_b0.in1k"
    probe_sizes: CommaSeparated[Annotated[int, Field(ge=32, le=1024)]] = [224, 128, 64]
    folds: int = Field(5, ge=2)
    folds_run: int | None = Field(None, ge=1)
    max_images: int | None = Field(None, ge=100)

    def list_chapters(self) -> list[str]:
        """The names in `chapters`, or for "all" every chapter that has a cell tagged `scoreboard`."""
        available = list(core.read_tagged_cells({"scoreboard"}))
        if self.chapters == ["all"]:
            return available
        for chapter in self.chapters:
            if chapter not in available:
                raise core.make_unknown_name_error("scoreboard entry", chapter, available)
        return self.chapters

    def list_backbones(self) -> list[str]:
        backbones = [self.probe_backbone]
        for chapter in self.list_chapters():
            backbones += core.load_settings(chapter, {"profile": self.profile}).list_backbones()
        return list(dict.fromkeys(backbones))


PROFILES = {
    "demo": {"dataset": "drawn", "probe_sizes": [64, 32], "folds": 3, "folds_run": 1, "max_images": 180},
    "laptop": {},
    "gpu": {},
    "paper": {},
}
settings = read_parameters(Settings, PROFILES, globals())

# %% jupyter={"source_hidden": true} mystnb={"code_prompt_show": "Show the imports"} tags=["imports", "hide-cell"]
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

from derm_utils import notebook, plots, records, stats
from derm_utils.data import Dataset, Split, split_train_validation
from derm_utils.models import extract_features, fit_linear_probe
from derm_utils.records import NamedScores, ScoreboardMethod

plots.use_style()

# %% jupyter={"source_hidden": true} tags=["remove-input"]
recorded = records.recorded_run("scoreboard", "ham10000")
if recorded:
    notebook.show_leading_method(recorded, baseline="linear_probe")
    notebook.show_method_ranking(
        recorded,
        f"All {len(recorded.evaluations[0].label):,} images, melanoma against the rest, with 95% intervals. This ranks "
        "our implementations, at the reduced scale listed under What ran. The specificity is read off the ROC curve.",
    )
else:
    notebook.show_markdown("No scoreboard is recorded. `derm run scoreboard --profile laptop --record` records one.")

# %% [markdown]
# **You will learn to:**
#
# - compare many models, and correct for multiple comparisons;
# - tell a method's merit from its network's, by an ablation study;
# - ask for whom a model works, and whether acting on it would help;
# - put a model of your own, from any framework, on the same benchmark.

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.initialize_notebook(settings)

# %% [markdown]
# ## The idea
#
# A fair comparison holds everything fixed but the method: the images, the folds, the labels that may be learnt from, and
# what is done to the scores afterwards.
#
# ![The lesions are divided into five folds. For each, a method learns from the training set, a calibrator and threshold are fitted on the validation set, and the test fold is scored. The five test folds are pooled and compared.](../book/figures/scoreboard.svg)
#
# ### Multiple comparisons
#
# Even then, some of many tests come out significant by chance: the problem of *multiple comparisons*. Here are eight models
# that are equally good by construction, compared in all 28 pairs by *DeLong's test* for two AUCs, on a hundred simulated
# test sets.

# %%
rng = np.random.default_rng(0)
toy_labels = np.arange(500) < 60
minimum_p_values = []
for _ in range(100):
    toy_scores = dict(enumerate(toy_labels + rng.normal(size=(8, 500))))
    minimum_p_values.append(stats.delong_pairs(toy_labels, toy_scores)[["p", "p_holm"]].min())
false_discoveries = (pd.DataFrame(minimum_p_values) < 0.05).sum()
notebook.show_markdown(
    f"Some pair differs with p < 0.05 on **{false_discoveries['p']}** of the 100 test sets. With Holm's correction, which "
    "multiplies the smallest of $m$ p-values by $m$, the next by $m - 1$ and so on, it is "
    f"{false_discoveries['p_holm']}, where about 5 are to be expected."
)

# %% [markdown]
# ## The method
#
# ### Grouped cross-validation
#
# Lesions, with all their photographs and duplicates, are divided into folds. Each fold is the test set once. An eighth of
# the rest is the validation set. Which images count as duplicates depends on their pixels, so HAM10000's groups and five
# folds are fixed by image id: they are the same on the publisher's files as on the smaller copies of the recorded run.


# %% tags=["method"]
def make_splits(data: Dataset, fold_count: int, seed: int) -> list[Split]:
    folds = records.assign_scoreboard_folds(data, fold_count, seed)
    test_sets = [np.flatnonzero(folds == fold) for fold in range(fold_count)]
    return [split_train_validation(data, test_indices, 0.125, "strict", seed) for test_indices in test_sets]


# %% [markdown]
# ### Methods and baselines
#
# Each paper's chapter ends its results with a cell tagged `scoreboard`, which says how its method learns from one fold.
# This chapter finds those cells and runs them, so an edit to a method shows here too. A method is never shown the test
# labels. Beside itself, it scores two baselines on the same network:
#
# - its *control*, the same pipeline without the paper's idea;
# - its *probe*, logistic regression on that network's frozen features.
#
# The common baselines run in the same way. One sees only the patient's metadata, and one only colours.


# %% tags=["method"]
def fit_probe(features: np.ndarray, data: Dataset, split: Split) -> NamedScores:
    yield "proposed", fit_linear_probe([features], data.labels, split)[split.test]


def compute_color_quantiles(pixels: np.ndarray) -> np.ndarray:
    """Five quantiles of red, green and blue, in the whole image and in its centre."""
    margin = pixels.shape[1] // 4
    regions = [pixels, pixels[:, margin:-margin, margin:-margin]]
    quantiles = [np.quantile(region, [0.02, 0.25, 0.5, 0.75, 0.98], axis=(1, 2)) for region in regions]
    return np.hstack(np.concatenate(quantiles))


def fit_metadata_baseline(_: None, data: Dataset, split: Split) -> NamedScores:
    decades = (data.cases["age"] // 10).astype(str)
    features = pd.get_dummies(data.cases[["sex", "site"]].assign(decade=decades), dummy_na=True).to_numpy(float)
    model = LogisticRegression(max_iter=1000).fit(features[split.train], data.labels[split.train])
    yield "proposed", model.predict_proba(features[split.test])[:, 1]


def build_baselines(backbone: str, image_sizes: Sequence[int]) -> dict[str, ScoreboardMethod]:
    probe = ScoreboardMethod(
        title="Linear probe",
        network=backbone.partition(".")[0],
        image_size=image_sizes[0],
        prepare=partial(extract_features, backbone),
        fit=fit_probe,
    )
    baselines = {"linear_probe": probe}
    for size in image_sizes[1:]:
        baselines[f"probe_{size}"] = replace(probe, title=f"Linear probe, {size} px", image_size=size)
    baselines["colours"] = ScoreboardMethod(
        title="Colours alone", network="none", image_size=32, prepare=compute_color_quantiles, fit=fit_probe
    )
    baselines["patient_facts"] = ScoreboardMethod(
        title="Age, sex and site alone",
        network="none",
        image_size=32,
        prepare=lambda _: None,
        fit=fit_metadata_baseline,
    )
    return baselines


# %% [markdown]
# ### Calibration and pooling
#
# Some methods train on balanced classes and some do not, so their raw scores mean different things, and two folds'
# models need not agree on a scale either. Every model therefore gets the same last step, on each fold's validation set:
# *Platt scaling*, a logistic regression from score to probability, and the threshold that detects 95% of the melanomas.
# Then the test folds can be pooled. The code below computes AUCs from each score's rank within its fold, which
# calibration does not change.


# %% tags=["method"]
def pool_predictions(labels: np.ndarray, splits: Sequence[Split], scores: Sequence[np.ndarray]) -> records.Prediction:
    """Each fold's `scores` are for its validation rows, followed by its test rows."""
    probabilities = []
    decisions = []
    for split, fold_scores in zip(splits, scores, strict=True):
        validation_labels = labels[split.validation]
        validation_count = len(split.validation)
        calibrator = stats.fit_calibrator(fold_scores[:validation_count], validation_labels)
        calibrated = calibrator.predict_proba(fold_scores[:, None])[:, 1]
        threshold = stats.sensitivity_threshold(validation_labels, calibrated[:validation_count], target=0.95)
        probabilities.append(calibrated[validation_count:])
        decisions.append(calibrated[validation_count:] >= threshold)
    return records.Prediction(np.concatenate(probabilities).astype(np.float32), np.concatenate(decisions).astype(int))


# %% [markdown]
# ### Subgroup analysis
#
# A score over everyone can hide a subgroup that a model fails. We repeat the metrics within bands of age, each sex and each
# body site, where there are at least ten positive and ten negative lesions or patients.


# %% tags=["method"]
def measure_subgroups(cases: pd.DataFrame, evaluation: records.Evaluation, models: Sequence[str]) -> pd.DataFrame:
    """The metrics of `models` in each subgroup. `cases` describes the rows of `evaluation`."""
    band_names = ["under 40", "40–54", "55–69", "70 and over"]
    age_bands = pd.cut(cases["age"], [0, 40, 55, 70, np.inf], right=False, labels=band_names)
    tables = []
    for kind, values in {"age": age_bands, "sex": cases["sex"], "site": cases["site"]}.items():
        for level in values.dropna().sort_values().unique():
            is_member = (values == level).to_numpy()
            labels = evaluation.label[is_member]
            groups = evaluation.group[is_member]
            if level == "" or stats.count_groups_per_class(labels, groups).min() < 10:
                continue
            for model in models:
                table = stats.metric_intervals(
                    labels,
                    evaluation.get_ranking_score(model)[is_member],
                    evaluation.models[model].predicted[is_member],
                    groups,
                    metrics=["auc", "sensitivity", "specificity"],
                )
                columns = {"kind": kind, "level": level, "images": len(labels), "positives": labels.sum()}
                tables.append(table.reset_index().assign(**columns, model=model))
    return pd.concat(tables) if tables else pd.DataFrame()


# %% [markdown]
# ### Decision curve analysis
#
# A *decision curve* asks whether acting on a model does more good than harm. Someone who would refer a lesion at risk $t$
# is saying that one true positive is worth $(1 - t)/t$ false positives. The net benefit counts in those terms:
#
# $$\text{net benefit}(t) = \frac{\text{TP}}{n} - \frac{\text{FP}}{n} \cdot \frac{t}{1 - t}$$


# %% tags=["method"]
def compute_net_benefit(labels: np.ndarray, probabilities: np.ndarray, risks: np.ndarray) -> np.ndarray:
    is_referred = probabilities >= risks[:, None]
    true_positives = (is_referred & (labels == 1)).sum(1)
    false_positives = (is_referred & (labels == 0)).sum(1)
    return true_positives / len(labels) - false_positives / len(labels) * risks / (1 - risks)


# %% [markdown]
# ## The experiments
#
# Each method gets the images at its own size, and an empty cache, so that its time is all its own. Completed folds are
# cached, and an interrupted run resumes. A method that the book has recorded on these images and folds is not run again,
# unless you edit it or name it in `chapters`. So a sixth paper costs only its own time.

# %% tags=["runs-entries"]
paper_methods = records.load_scoreboard_methods(settings.profile, settings.seed, settings.list_chapters())
baseline_methods = build_baselines(settings.probe_backbone, settings.probe_sizes)
methods = baseline_methods | paper_methods

data = records.load_scoreboard_data(settings, settings.max_images)
notebook.show_problems(data)
splits = make_splits(data, settings.folds, settings.seed)[: settings.folds_run]
smallest_validation_set = min(
    (split.validation for split in splits),
    key=lambda indices: stats.count_groups_per_class(data.labels[indices], data.groups[indices]).min(),
)
notebook.show_small_sample_note(data.labels[smallest_validation_set], data.groups[smallest_validation_set])

recorded_entries = records.load_recorded_entries(
    settings,
    data,
    splits,
    methods,
    rerun=settings.chapters if settings.reuse else methods,
    baseline_parameters=["probe_backbone"],
)
if recorded_entries:
    reused_titles = "; ".join(entry.description["title"] for entry in recorded_entries.values())
    notebook.show_markdown(
        f"Taken from the book's record, and not run again: {notebook.escape_markdown(reused_titles)}."
    )


# %%
def run_entry(name: str) -> records.EntryResult:
    """Fit the method `name` on every fold, and pool the test folds of it, its control and its probe."""
    resized_data = records.load_scoreboard_data(settings, settings.max_images, size=methods[name].image_size)
    fold_results = records.run_scoreboard_method(methods[name], resized_data, splits)
    predictions = {
        variant: pool_predictions(data.labels, splits, [result[variant] for result in fold_results])
        for variant in ("proposed", "control", "probe")
        if variant in fold_results[0]
    }
    return records.build_entry_result(name, methods[name], name in paper_methods, predictions, fold_results)


pending_papers = [name for name in paper_methods if name not in recorded_entries]
baseline_entries = {name: run_entry(name) for name in baseline_methods if name not in recorded_entries}

# %%
first_entries = {name: run_entry(name) for name in pending_papers[:3]}  # the slow part, in two cells

# %%
remaining_entries = {name: run_entry(name) for name in pending_papers[3:]}

# %% [markdown]
# Put all the models into one evaluation, and write the run record.

# %%
entries = recorded_entries | baseline_entries | first_entries | remaining_entries
all_predictions = {model: prediction for entry in entries.values() for model, prediction in entry.predictions.items()}
test_indices = np.concatenate([split.test for split in splits])
test_folds = np.repeat(np.arange(len(splits)), [len(split.test) for split in splits])
pooled_evaluation = records.build_evaluation(data, test_indices, "strict", all_predictions, test_folds)

paper_names = [name for name, entry in entries.items() if entry.description["is_paper"]]
subgroups = measure_subgroups(data.cases.iloc[test_indices], pooled_evaluation, [*paper_names, "linear_probe"])
tables = records.build_entry_tables(entries.values()) | {"subgroups": subgroups}
this_run = records.finish_run(
    "scoreboard", settings, [data], [pooled_evaluation], tables, more_metrics=["specificity_at_95"]
)
if this_run.drawn:
    notebook.show_markdown(f"All {len(entries)} methods ran. Synthetic lesions cannot rank them for melanoma.")
else:
    notebook.show_leading_method(this_run, baseline="linear_probe")
    notebook.show_method_ranking(this_run, "This run, with 95% intervals.")

# %% [markdown]
# ## The results

# %% jupyter={"source_hidden": true} tags=["remove-input"]
(report,) = notebook.select_reported_records(settings, this_run, [recorded])
evaluation = report.evaluation("strict")
paper_titles = notebook.get_method_titles(report, papers_only=True)
titles = paper_titles | {"linear_probe": "Linear probe"}

# %% [markdown]
# ### What ran

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_method_settings(
    report,
    titles,
    "Each method has its chapter's settings for its profile, but for the changes listed. So this ranks "
    "the methods as they can be run at that cost.",
)

# %% [markdown]
# ### DeLong's test: which differences are statistically significant?

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_significance_tests(report, baseline="linear_probe")

# %% [markdown]
# ### Ablation study: the method, or its network?
#
# A method brings a network and an image size along with its idea. An *ablation study* removes one part to see what it
# contributes: the *control* keeps the network and the image size, and removes the idea.

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_control_comparison(report, baseline="linear_probe")

# %% [markdown]
# So read a gap between two rows of the scoreboard against the gap between their controls. What the controls already show
# is due to the network, the image size or the classifier that follows, and only the remainder to the idea. Where a
# control lies far below its own probe, the cause is that classifier and not the network.
#
# ### ROC, calibration and decision curves

# %% jupyter={"source_hidden": true} tags=["remove-input"]
caption = "ROC curves and the calibration plot of the methods and the linear probe, after Platt scaling."
notebook.show_classifier_panel(evaluation, titles, caption, panels=["roc", "calibration"], bands=False)
notebook.show_decision_curves(evaluation, titles, compute_net_benefit)

# %% [markdown]
# The calibration is that of our common last step: it shows how far each model's scores *can* be made into probabilities,
# and a weak model simply never gives a high one. A model is of use only where its decision curve lies above both grey
# lines. Look at the very low risks, where doctors work: exercise 2 puts the gain there into referrals.
#
# ### Against the fine-tuned model

# %% jupyter={"source_hidden": true} tags=["remove-input"]
fine_tuning_record = records.recorded_run("beyond", report.dataset)
fine_tuned_evaluations = {
    model: notebook.find_evaluation_on_same_folds(report, fine_tuning_record, model)
    for model in (["cross_validated", "proposed"] if fine_tuning_record else [])
}
if fine_tuned_model := next((model for model, match in fine_tuned_evaluations.items() if match), None):
    notebook.show_external_model_gains(
        report,
        fine_tuned_evaluations[fine_tuned_model],
        fine_tuned_model,
        titles,
        "The gain of the fine-tuned model of the chapter Beyond the papers. It also learnt from every diagnosis, and "
        "has its own image size and training budget.",
    )
else:
    notebook.show_markdown("No run of [the fine-tuned model](beyond.ipynb) is recorded on these same folds.")

# %% [markdown]
# ### Subgroups: age, sex and body site

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_subgroup_analysis(report)

# %% [markdown]
# Look for subgroups in which the one threshold gives another sensitivity or specificity. A gap need not come from the skin
# itself: subgroups also differ in which benign lesions they have, and some of those look more like melanoma than others.
#
# **The table that matters most cannot be made.** HAM10000 was collected in Austria and Australia, records no skin tone,
# and shows almost only light skin. So do the other datasets in this book. On dark skin, melanoma arises more often on palms,
# soles and under nails, and those sites are rare here. Nothing on this page says how any of these models would do under
# that *domain shift*, a change in the kind of images, and there is good reason to expect worse.
#
# ## Your own model on this benchmark
#
# Your model needs nothing from this package. Take the folds, and for each fold train on the other four and score its
# images. Save these *out-of-fold predictions* as a table with a column `image` and a column of scores:
#
# ```text
# derm splits ham10000 > folds.csv
# derm compare mine.csv --scoreboard ham10000
# ```
#
# The second command ranks your model among the recorded methods, tests it against each, and overlays the curves. It
# trains nothing. [The manual](../book/manual/comparing.md) has the details, and
# [Reproduce a sixth paper](../book/sixth_paper.md) adds a method to this page.
#
# ## The list of claims
#
# These verdicts come from the recorded runs of each paper's chapter, not from the runs above.

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_verdict_counts()
notebook.show_claims_list()

# %% [markdown]
# ### Claims that are inconsistent as published

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_inconsistent_claims()

# %% [markdown]
# [`derm audit`](../book/manual/audit.md) redoes this arithmetic, and lists the milder findings too. It needs the numbers
# of test cases, so the values for DermNet, for BioSkinNet on ISIC 2016 and for several classes are not audited. DermNet was
# not run either, because we could not obtain its images.
#
# ## What this does not show
#
# - **The methods do not run at their published scale** in the recorded run: [What ran](#what-ran) lists their networks,
#   image sizes and changed settings. Frozen networks and small GANs are no fair test of a paper that trains its network
#   or a large GAN. The `paper` profile restores our reading of each paper's settings, on a GPU.
# - **A recorded score is of the method as it was on the record's date**, which What ran gives. A chapter's own verdicts
#   can rest on a later version. `-p reuse false` runs every method as it is now.
# - **The SS-GAN is built for scarce labels.** Where What ran gives it a fraction of the labels, it, its control and its
#   probe learn from those alone, so compare it with them and not with the other rows. Otherwise it had all the labels,
#   and no unlabelled image. [Its chapter](ssgan.ipynb) varies their fraction.
# - **Three of the methods were not made for this task.** Their papers set malignant against benign, or name seven classes.
# - **Time depends on the machine and on our code.** Its interval covers only the variation between folds. Features are
#   computed once for all images, and each fold is charged for that in full.
#
# ## Exercises
#
# These use the predictions of a run on real images: yours if you made one, and otherwise the recorded one.

# %% jupyter={"source_hidden": true} tags=["hide-input"]
exercise_record = recorded if recorded and this_run.drawn else this_run
exercise_evaluation = exercise_record.evaluation("strict")
exercise_titles = notebook.get_method_titles(exercise_record, papers_only=True)

# %% [markdown]
# **1.** Do the methods make different mistakes? Write `average_probabilities`, which makes an *ensemble* of them, and
# compare it with the best one.


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the solution"} tags=["hide-cell", "solution"]
def average_probabilities(scores: Mapping[str, np.ndarray]) -> np.ndarray:
    """The mean [n] of the models' `scores` [n], which are keyed by name."""
    return np.mean(list(scores.values()), axis=0)


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the check and the result"} tags=["hide-cell", "check", "raises-exception"]
toy_ensemble = average_probabilities({"a": np.array([0.1, 0.9]), "b": np.array([0.2, 0.3]), "c": np.array([0.9, 0.3])})
assert np.allclose(toy_ensemble, [0.4, 0.5]), f"Expected each case's mean, [0.4, 0.5], but got {toy_ensemble}."

ensemble = records.apply_threshold(average_probabilities(exercise_evaluation.get_scores(exercise_titles)), 0.5)
with_ensemble = replace(exercise_evaluation, models=exercise_evaluation.models | {"ensemble": ensemble})
best_model = notebook.get_method_aucs(exercise_record)[list(exercise_titles)].idxmax()
ensemble_tests = {
    title: with_ensemble.compute_delong_test("ensemble", model) for model, title in exercise_titles.items()
}
ensemble_table = pd.DataFrame(
    {
        title: {"AUC": test.auc_b, "The ensemble's gain": test.auc_a - test.auc_b}
        for title, test in ensemble_tests.items()
    }
).T
correlations = pd.DataFrame(exercise_evaluation.get_scores(exercise_titles)).corr(method="spearman")
ensemble_table["Rank correlation with the best"] = correlations[exercise_titles[best_model]]
best_test = ensemble_tests[exercise_titles[best_model]]
notebook.show_table(
    ensemble_table.rename_axis("Method"),
    f"The ensemble gets AUC {best_test.auc_a:.3f} (p against the best method: {core.format_p_value(best_test.p)}). "
    "Averaging helps where members are about equally good and disagree. The best method was selected by its test score, "
    "which flatters it a little.",
    source=exercise_record,
    name="ensemble",
)

# %% [markdown]
# **2.** A doctor would refer any lesion with a 5% risk. For every 1,000 lesions, how many needless referrals does each
# model save, compared with referring them all? Write `compute_referrals_saved`, which divides the gain in net benefit by
# $t / (1 - t)$.


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the solution"} tags=["hide-cell", "solution"]
def compute_referrals_saved(labels: np.ndarray, probabilities: np.ndarray, risk: float) -> float:
    """The net referrals saved in 1,000 cases by referring only `probabilities` [n] of at least `risk`, not all."""
    risks = np.array([risk])
    refer_all_benefit = compute_net_benefit(labels, np.ones(len(labels)), risks)
    gain = compute_net_benefit(labels, probabilities, risks) - refer_all_benefit
    return float(1000 * gain.item() / (risk / (1 - risk)))


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the check and the result"} tags=["hide-cell", "check", "raises-exception"]
# Six of ten cases are spared, and one positive is missed, which at a risk of 0.2 costs four: (6 - 4) / 10.
toy_saved = compute_referrals_saved(np.array([1, 1] + [0] * 8), np.array([0.9] + [0.1] * 7 + [0.5] * 2), risk=0.2)
assert np.isclose(toy_saved, 200), f"Expected 200 referrals saved in 1,000, but got {toy_saved}."

referrals_saved = {
    title: round(compute_referrals_saved(exercise_evaluation.label, scores, risk=0.05))
    for title, scores in exercise_evaluation.get_scores(exercise_titles | {"linear_probe": "Linear probe"}).items()
}
notebook.show_table(
    pd.Series(referrals_saved).rename_axis("Model").to_frame("Referrals saved"),
    "Referrals saved in 1,000 lesions. They are net of the positives missed, each of which counts as 19 needless ones.",
    source=exercise_record,
)

# %% [markdown]
# **3.** A paper often reports one split. Write `rank_by_fold`, which ranks the methods on each fold alone. Does the order
# hold?


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the solution"} tags=["hide-cell", "solution"]
def rank_by_fold(labels: np.ndarray, folds: np.ndarray, scores: Mapping[str, np.ndarray]) -> pd.DataFrame:
    """The rank by AUC, 1 for the best, with a row for each name in `scores` and a column for each value in `folds`."""
    aucs = {
        fold: {name: stats.compute_auc(labels[folds == fold], score[folds == fold]) for name, score in scores.items()}
        for fold in np.unique(folds)
    }
    return pd.DataFrame(aucs).rank(ascending=False, method="min").astype(int)


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the check and the result"} tags=["hide-cell", "check", "raises-exception"]
toy_fold_scores = {"a": np.array([0.1, 0.9, 0.6, 0.4]), "b": np.array([0.5, 0.5, 0.1, 0.2])}
toy_ranks = rank_by_fold(np.array([0, 1, 0, 1]), np.array([0, 0, 1, 1]), toy_fold_scores)
assert toy_ranks.loc[["a", "b"]].to_numpy().tolist() == [[1, 2], [2, 1]], "a must lead on fold 0, and b on fold 1."

fold_scores_by_title = exercise_evaluation.get_scores(exercise_titles | {"linear_probe": "Linear probe"})
ranks = rank_by_fold(exercise_evaluation.label, exercise_evaluation.fold, fold_scores_by_title)
notebook.show_table(
    ranks.rename(columns=lambda fold: f"Fold {fold + 1}").rename_axis(index="Model"),
    f"The rank by AUC on each fold. The folds give {len(ranks.T.drop_duplicates())} different orders. Where two models "
    "swap ranks, one split could have shown either to be the better.",
    source=exercise_record,
)

# %% [markdown]
# ## Terms and sources
#
# This chapter's entries in the [glossary](../book/glossary.md) and the [bibliography](../book/bibliography.md).

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_entries(
    "glossary",
    "Baseline",
    "Control",
    "Ablation study",
    "Cross-validation",
    "Platt scaling",
    "DeLong's test",
    "Multiple comparisons",
    "Holm's correction",
    "Decision curve",
)
notebook.show_markdown("**Sources**")
notebook.show_entries("bibliography", "DeLong 1988", "Holm 1979", "Nadeau 2003", "Vickers 2006", "Tschandl 2018")
