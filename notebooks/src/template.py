# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # A template: nearest shrunken centroids
#
# This is the smallest whole chapter, made to be copied: [the guide](../book/sixth_paper.md) says how. Its placeholder for
# your paper's idea is the *nearest shrunken centroid* (Tibshirani et al. 2002), which was made for genes and claims
# nothing about skin. Comments that begin with CHANGE mark what to replace. If your paper trains a network, start from
# [the other template](template_network.ipynb).

# %% mystnb={"code_prompt_show": "Show the parameters"} tags=["parameters", "hide-cell"]
profile = None  # demo, laptop, gpu or paper; by default demo, or laptop on real images. It sets parameters left at None
dataset = None  # the name of a published dataset, or the path of your own images
positive = None  # the positive class of your own images, if it cannot be inferred from the class names
image_column = None  # the column of your label table that names the images, if it is not detected
label_column = None  # the column of your label table that holds the labels, if it is not detected
group_column = None  # the column of your label table that holds patient ids, if it is not detected
backbone = None  # the timm name of the frozen network that extracts features
image_size = None  # the side of the network's input, in pixels
shrinkages = None  # comma-separated shrinkage values, of which validation AUC selects one
seed_count = None  # how many seeds the experiment is repeated with
seed = None  # the random seed of the splits and the bootstrap
frozen_batch_size = None  # the batch size of frozen networks; lower it if memory runs out
report_on = None  # "auto" shows the recorded runs under "The results" in place of a run on synthetic data
output_dir = None  # the directory for the run record; by default a new one under ./runs

# %% jupyter={"source_hidden": true} mystnb={"code_prompt_show": "Show the profiles"} tags=["settings", "hide-cell"]
from pydantic import Field, NonNegativeFloat

from derm_utils.core import ChapterSettings, CommaSeparated, read_parameters

CHAPTER = "template"  # CHANGE: the notebook's file name


class Settings(ChapterSettings):  # CHANGE: one field for each parameter above
    """The defaults are the `paper` profile."""

    dataset: str = "isic2017"
    backbone: str = "tf_efficientnetv2_b0.in1k"
    image_size: int = Field(224, ge=32, le=1024)
    shrinkages: CommaSeparated[NonNegativeFloat] = [0.5, 1, 2, 3]
    seed_count: int = Field(3, ge=1)


PROFILES = {
    "demo": {"dataset": "drawn", "image_size": 64, "seed_count": 2},
    "laptop": {},
    "gpu": {},
    "paper": {},
}
settings = read_parameters(Settings, PROFILES, globals())

# %% jupyter={"source_hidden": true} mystnb={"code_prompt_show": "Show the imports"} tags=["imports", "hide-cell"]
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import expit

from derm_utils import claims, core, notebook, plots, records, stats
from derm_utils.data import PROTOCOLS, Dataset, Split, load_chapter_dataset, split_dataset
from derm_utils.models import extract_features, fit_linear_probe

plots.use_style()

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_paper_summary(CHAPTER)

# %% [markdown]
# **You will learn to:**
#
# - run a method of your own under both protocols, beside its control;
# - turn its scores into a run record, verdicts and a scoreboard entry.

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.initialize_notebook(settings)
notebook.register_titles({"proposed": "shrunken centroids", "probe": "linear probe"})  # CHANGE: the display names

# %% [markdown]
# ## The verdicts

# %% jupyter={"source_hidden": true} tags=["hide-input"]
notebook.show_paper_verdicts(CHAPTER)

# %% [markdown]
# ## The idea
#
# Describe each class by its mean features, its *centroid*, and assign a new case to the nearer one. With a thousand
# features and few cases, most differences between the centroids are noise. So shrink every difference towards zero, and
# let the small ones vanish. This is *soft thresholding*, and it selects features as it fits.
#
# ![A frozen network turns an image into features. The differences between the two class means are shrunk, by an amount that the validation set selects, and the nearer centroid gives the score.](../book/figures/template.svg)
#
# ## The method
#
# Let $s_j$ be feature $j$'s standard deviation within the classes, plus the median of those over all features. The
# difference between the class means has the standard error $m\,s_j$, with $m = \sqrt{1/n_0 + 1/n_1}$. It is shrunk by
# $\Delta$ standard errors:
#
# $$d_j = \frac{\bar x_{1j} - \bar x_{0j}}{m\,s_j}, \qquad d'_j = \operatorname{sign}(d_j)\,\max(|d_j| - \Delta,\ 0)$$
#
# A case $x$ scores $\sum_j m\,d'_j\,(x_j - c_j)/s_j$, where $c$ is the midpoint of the means. A sigmoid maps that into
# the range 0 to 1, and preserves its order.


# %% tags=["method"]
@dataclass(frozen=True)
class ShrunkenCentroids:
    midpoint: np.ndarray
    weights: np.ndarray

    def compute_scores(self, features: np.ndarray) -> np.ndarray:
        """Scores in [0, 1]. The features are correlated, so these rank the cases but are not yet probabilities."""
        return expit((features - self.midpoint) @ self.weights / np.sqrt(len(self.weights)))


# CHANGE: the paper's idea
def fit_centroids(features: np.ndarray, labels: np.ndarray, shrinkage: float) -> ShrunkenCentroids:
    means = np.stack([features[labels == label].mean(0, dtype=float) for label in (0, 1)])
    s = (features - means[labels]).std(0, ddof=2)
    s += np.median(s) + 1e-12
    m = np.sqrt((1 / np.bincount(labels)).sum())
    d = (means[1] - means[0]) / (m * s)
    d_shrunk = np.sign(d) * np.maximum(np.abs(d) - shrinkage, 0)
    return ShrunkenCentroids(midpoint=means.mean(0), weights=m * d_shrunk / s)


# %% [markdown]
# Everything that is fitted or selected goes into one function, which reads only the training and validation labels. The
# *control* is the same pipeline without the idea, here with $\Delta = 0$. The *linear probe*, logistic regression on the
# same features, is the baseline. The paper's own method must be named `proposed`.


# %% tags=["method"]
def compute_model_scores(
    features: np.ndarray, labels: np.ndarray, split: Split, shrinkages: Sequence[float]
) -> dict[str, np.ndarray]:
    """Each model's score for every image."""

    def compute_validation_auc(scores: np.ndarray) -> float:
        return stats.compute_auc(labels[split.validation], scores[split.validation])

    fit_model = partial(fit_centroids, features[split.train], labels[split.train])
    candidates = [fit_model(shrinkage).compute_scores(features) for shrinkage in shrinkages]
    return {
        "proposed": max(candidates, key=compute_validation_auc),
        "control": fit_model(shrinkage=0).compute_scores(features),
        "probe": fit_linear_probe([features], labels, split),
    }


# %% [markdown]
# *Calibration* turns the scores into probabilities without changing their order, and a *threshold* turns those into
# decisions. Both are fitted on the validation set, the threshold for a sensitivity of 95%.


# %% tags=["method"]
def predict_test_set(scores: np.ndarray, labels: np.ndarray, split: Split) -> records.Prediction:
    """Calibrated probabilities and decisions for `split.test`, from `scores` for every image."""
    validation_labels = labels[split.validation]
    calibrator = stats.fit_calibrator(scores[split.validation], validation_labels)
    probabilities = calibrator.predict_proba(scores[:, None])[:, 1]
    threshold = stats.sensitivity_threshold(validation_labels, probabilities[split.validation], target=0.95)
    return records.apply_threshold(probabilities[split.test], threshold)


# %% [markdown]
# ## The experiments
#
# A dataset's official split is used where it has one. Otherwise `paper` splits by image, and `strict` by group.
# A verdict on the gain needs several seeds. This method draws no random numbers, so here a seed changes only the split.

# %%
data = load_chapter_dataset(settings, size=settings.image_size)
notebook.show_problems(data)
features = extract_features(settings.backbone, data.pixels)
strict_split = split_dataset(data, "strict", settings.seed)
notebook.show_small_sample_note(data.labels[strict_split.validation], data.groups[strict_split.validation])

evaluations = []
for index, protocol in product(range(settings.seed_count), PROTOCOLS):
    split = split_dataset(data, protocol, settings.seed + index)  # CHANGE: under "paper", split as the paper does
    predictions = {
        records.get_seed_name(model, index): predict_test_set(scores, data.labels, split)
        for model, scores in compute_model_scores(features, data.labels, split, settings.shrinkages).items()
    }
    evaluations.append(records.build_evaluation(data, split.test, protocol, predictions))

# %% [markdown]
# A miss counts against a paper only if the implementation works and no deviation can explain it. So the record lists a
# *validity check*, on validation images, and every *deviation*.

# %%
strict_scores = compute_model_scores(features, data.labels, strict_split, settings.shrinkages)["proposed"]
checks = [claims.check_above_chance(data, strict_split.validation, strict_scores)]  # CHANGE: a check of the idea itself

# CHANGE: what the paper states, and each choice that it leaves to you
deviations = claims.list_deviations(settings, stated={"backbone": "tf_efficientnetv2_b0.in1k", "image_size": 224})
deviations += claims.list_data_deviations(data, name="isic2017", image_count=2750, image_size=224)
deviations.append(records.Deviation("assumed", "the validation set selects the shrinkage"))
this_run = records.finish_run(CHAPTER, settings, [data], evaluations, tables={}, departures=deviations, checks=checks)
notebook.show_change_effect(settings, this_run)

# %% [markdown]
# ## The results

# %%
for report in notebook.select_reported_records(settings, this_run, records.load_recorded_runs(CHAPTER)):
    notebook.set_source(report)
    notebook.show_validity_checks([report])
    notebook.show_deviations([report])
    first_seed = report.metrics.query("model in ['proposed', 'control', 'probe']")
    table = core.format_metrics_table(
        first_seed, rows=["protocol", "model"], columns=["auc", "sensitivity", "specificity", "brier"]
    )
    notebook.show_table(table.rename_axis(["Protocol", "Model"]), "The first seed, with 95% intervals.")

    evaluation = report.evaluation("strict")
    gain = evaluation.compute_auc_gain("proposed", "control")
    notebook.show_markdown(
        f"Under `strict`, the idea changes the first seed's AUC by **{core.format_estimate(*gain)}**."
    )
    notebook.show_classifier_panel(
        evaluation,
        {"proposed": "proposed", "control": "control", "probe": "linear probe"},
        "ROC curves of the method, its control and a linear probe, and the method's calibration plot.",
        panels=["roc", "calibration"],
        calibration_models={"proposed": "proposed"},
    )

# %% [markdown]
# ### The scoreboard entry
#
# `prepare` does the work that needs no labels, once for all folds. `fit` learns from one fold and yields scores between 0
# and 1 for `split.test`, whose labels are masked. Give this cell the tag `scoreboard`, and the scoreboard runs it.


# %% tags=["entry"]
# CHANGE: this cell's tag, from entry to scoreboard
def scoreboard_entry(settings: Settings) -> records.ScoreboardMethod:
    def fit_fold(features: np.ndarray, data: Dataset, split: Split) -> records.NamedScores:
        for model, scores in compute_model_scores(features, data.labels, split, settings.shrinkages).items():
            yield model, scores[split.test]

    return records.ScoreboardMethod(
        title="Shrunken centroids",
        network=settings.backbone.partition(".")[0],
        image_size=settings.image_size,
        prepare=partial(extract_features, settings.backbone),
        fit=fit_fold,
        control="no shrinkage",
    )


# %% tags=["demo-output"]
(fold_result,) = records.run_scoreboard_method(scoreboard_entry(settings), data, [strict_split])
test_scores = fold_result["proposed"][len(strict_split.validation) :]  # the validation scores come first
entry_auc = core.format_number(stats.compute_auc(data.labels[strict_split.test], test_scores))
notebook.show_markdown(f"Run as the scoreboard runs it, on this run's `strict` split, the entry gets AUC {entry_auc}.")

# %% [markdown]
# ## Deviations from the paper
#
# | What | The paper | Here | Why |
# |---|---|---|---|
# | Inputs | Gene expression | A frozen network's features | Our cases are images |
# | What is shrunk | Each class mean's difference from the overall mean | The difference between the two class means | With two classes, it selects the same features |
# | Selecting $\Delta$ | Cross-validation | The validation set | The book's other methods get the same |
#
# ## Exercises
#
# These are the sanity checks to make of any new method.
#
# **1.** Write `compute_shuffled_auc`, which shuffles the labels before anything is fitted. What AUC should the method
# get, and does it?


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the solution"} tags=["hide-cell", "solution"]
def compute_shuffled_auc(features: np.ndarray, labels: np.ndarray, split: Split, seed: int) -> float:
    """The test AUC of `fit_centroids` with a shrinkage of 0.5, after all the labels are shuffled with `seed`."""
    shuffled_labels = np.random.default_rng(seed).permutation(labels)
    centroids = fit_centroids(features[split.train], shuffled_labels[split.train], shrinkage=0.5)
    return stats.compute_auc(shuffled_labels[split.test], centroids.compute_scores(features[split.test]))


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the check and the result"} tags=["hide-cell", "check", "raises-exception"]
toy_labels = np.arange(400) % 2
toy_features = toy_labels[:, None] + np.random.default_rng(0).normal(size=(400, 20))  # easy with the true labels
toy_split = Split(np.arange(200), np.arange(0), np.arange(200, 400), np.arange(0))
toy_aucs = [compute_shuffled_auc(toy_features, toy_labels, toy_split, seed) for seed in range(10)]
assert abs(np.mean(toy_aucs) - 0.5) < 0.05, "Shuffled labels must give chance, even where the true ones are easy."
assert len(set(toy_aucs)) > 1, "Each seed must give another shuffle, and the method must select a feature."
mean_auc = np.mean([compute_shuffled_auc(features, data.labels, strict_split, seed) for seed in range(10)])
notebook.show_markdown(
    f"{mean_auc:.2f} on average over ten shuffles. Anything clearly above 0.5 would be data leakage."
)

# %% [markdown]
# **2.** Write `measure_label_leak`, which flips every test label and fits again. Does any score change?


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the solution"} tags=["hide-cell", "solution"]
def measure_label_leak(fit_and_score: Callable[[np.ndarray], np.ndarray], labels: np.ndarray, split: Split) -> float:
    """The largest change in `fit_and_score(labels)` when the labels of `split.test` are flipped."""
    flipped_labels = labels.copy()
    flipped_labels[split.test] ^= 1
    return float(np.abs(fit_and_score(labels) - fit_and_score(flipped_labels)).max())


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the check and the result"} tags=["hide-cell", "check", "raises-exception"]
assert measure_label_leak(np.copy, data.labels, strict_split) == 1, "A model that copies the labels must be caught."
max_change = measure_label_leak(
    lambda labels: compute_model_scores(features, labels, strict_split, settings.shrinkages)["proposed"],
    data.labels,
    strict_split,
)
assert max_change == 0, f"A score changed by {max_change:g}: a training label was flipped, or a test label has leaked."
notebook.show_markdown("No score changes, so no test label reaches the model.")

# %% [markdown]
# **3.** Does the idea do what it says? Write `count_selected_features`, and try several shrinkages.


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the solution"} tags=["hide-cell", "solution"]
def count_selected_features(features: np.ndarray, labels: np.ndarray, shrinkage: float) -> int:
    """The number of features that have any effect on the scores of `fit_centroids`."""
    return int(np.count_nonzero(fit_centroids(features, labels, shrinkage).weights))


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the check and the result"} tags=["hide-cell", "check", "raises-exception"]
planted_labels = np.arange(200) % 2
planted_features = np.random.default_rng(0).normal(size=(200, 50)) + np.outer(planted_labels, np.arange(50) < 3) * 3
planted_counts = [count_selected_features(planted_features, planted_labels, shrinkage) for shrinkage in (0, 4)]
assert planted_counts == [50, 3], f"Expected all 50 features, and then the 3 planted ones, not {planted_counts}."
count_features = partial(count_selected_features, features[strict_split.train], data.labels[strict_split.train])
feature_counts = pd.DataFrame({"Shrinkage": range(5), "Features selected": map(count_features, range(5))})
notebook.show_table(feature_counts, "A larger shrinkage selects fewer features.", source=this_run)

# %% [markdown]
# ## Terms and sources
#
# This chapter's entries in the [glossary](../book/glossary.md) and the [bibliography](../book/bibliography.md).

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_entries("glossary", "Protocol", "Control", "Validation set", "Calibration")
notebook.show_markdown("**Sources**")
notebook.show_entries("bibliography", "Tibshirani 2002")
