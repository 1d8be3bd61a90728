# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Your own data: nested cross-validation
#
# This chapter turns a few hundred to a few thousand of your images into a calibrated classifier, an estimate of how it
# will do on new ones, and the tables, figures and methods paragraph for a report.

# %% mystnb={"code_prompt_show": "Show the parameters"} tags=["parameters", "hide-cell"]
profile = None  # demo, laptop, gpu or paper; by default demo, or laptop on real images. It sets parameters left at None
dataset = None  # the path of your own images, or the name of a published dataset
positive = None  # the positive class of your own images, if it cannot be inferred from the class names
image_column = None  # the column of your label table that names the images, if it is not detected
label_column = None  # the column of your label table that holds the labels, if it is not detected
group_column = None  # the column of your label table that holds patient ids, if it is not detected
task = None  # "all" keeps every class; "melanoma" or "malignant" is against the rest; by default a binary task
test_split = None  # "holdout" keeps images that the dataset marks as test out of training; "train" includes them
sample_size = None  # the number of training images to sample, one a group; 0 uses all images
holdout_size = None  # the number of other images to sample, one a group, for a test of the saved model; 0 samples none
positive_fraction = None  # the positive fraction of those samples; by default that of the dataset's groups
backbones = None  # comma-separated timm names of the pretrained networks
image_size = None  # the side of the networks' input, in pixels
view_count = None  # the number of flipped views of each image, from 1 to 4
penalties = None  # comma-separated L2 penalties of the probes, of which cross-validation selects one
fold_count = None  # the number of cross-validation folds, at least 3
target_sensitivity = None  # the sensitivity that the threshold aims at
fine_tuning = None  # "always", "never", or "auto" for a GPU and at least 1,000 groups; it adds a candidate model
fine_tuning_epochs = None  # the largest number of epochs of each fine-tuning
seed = None  # the random seed of the samples, the folds, training and the bootstrap
frozen_batch_size = None  # the batch size of frozen networks; lower it if memory runs out
report_on = None  # "auto" shows the recorded run under "The results" in place of a run on synthetic data
output_dir = None  # the directory for the bundle, the record and the report's files; by default a new one under ./runs

# %% jupyter={"source_hidden": true} mystnb={"code_prompt_show": "Show the profiles"} tags=["settings", "hide-cell"]
from typing import Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from derm_utils.core import ChapterSettings, CommaSeparated, read_parameters

CHAPTER = "own_data"


class Settings(ChapterSettings):
    """The defaults are the `paper` profile. This chapter has no paper, so that is its largest scale."""

    dataset: str = "ham10000"
    task: Literal["melanoma", "malignant", "all"] | None = None
    test_split: Literal["holdout", "train"] = "holdout"
    sample_size: NonNegativeInt = 0
    holdout_size: NonNegativeInt = 0
    positive_fraction: float | None = Field(None, gt=0, lt=1)
    backbones: CommaSeparated[str] = ["convnext_tiny.fb_in22k", "vit_small_patch14_dinov2.lvd142m"]
    image_size: int = Field(448, ge=32, le=1024)
    view_count: int = Field(4, ge=1, le=4)
    penalties: CommaSeparated[PositiveFloat] = [3e-3, 6e-4, 1e-4, 2e-5]
    fold_count: int = Field(5, ge=3, le=20)
    target_sensitivity: float = Field(0.9, gt=0, le=1)
    fine_tuning: Literal["auto", "always", "never"] = "auto"
    fine_tuning_epochs: PositiveInt = 20

    @model_validator(mode="after")
    def check_combinations(self) -> Self:
        if len(set(self.backbones)) < len(self.backbones):
            raise ValueError(f"backbones={self.backbones} must not repeat a name.")
        if self.positive_fraction and not (self.sample_size or self.holdout_size):
            raise ValueError(f"positive_fraction={self.positive_fraction} needs a sample_size or a holdout_size.")
        return self


PROFILES = {
    "demo": {
        "dataset": "drawn",
        "backbones": ["resnet18.a1_in1k", "mobilenetv2_100.ra_in1k"],
        "image_size": 64,
        "view_count": 1,
        "penalties": [3e-3, 3e-4],
        "fold_count": 4,
        "fine_tuning_epochs": 1,
    },
    "laptop": {"backbones": ["convnext_tiny.fb_in22k"], "image_size": 224, "view_count": 1, "fine_tuning_epochs": 6},
    "gpu": {"image_size": 224, "fine_tuning_epochs": 6},
    "paper": {},
}
settings = read_parameters(Settings, PROFILES, globals())

# %% jupyter={"source_hidden": true} mystnb={"code_prompt_show": "Show the imports"} tags=["imports", "hide-cell"]
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
import torch
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline
from torch import Tensor, nn
from torch.nn import functional

from derm_utils import bundle, core, data, models, notebook, plots, records, stats
from derm_utils.data import Dataset
from derm_utils.records import Prediction, Record

plots.use_style()

# %% jupyter={"source_hidden": true} tags=["remove-input"]
recorded_runs = sorted(records.load_recorded_runs(CHAPTER), key=lambda record: len(record.evaluation("strict").label))
for recorded_run in recorded_runs:
    notebook.show_markdown(notebook.format_validation_summary(recorded_run))

# %% [markdown]
# To run it, put your images into one directory for each class, or beside a table of labels and patient ids.
# [The manual](../book/manual/data.md) describes both layouts.
#
# ```
# derm data check my-images
# derm run own_data --dataset my-images -p output_dir my-run
# derm predict my-run/own_data.bundle new-images
# ```
#
# Add `-p task all` to keep more than two classes. The model is for teaching and research, and gives no diagnosis.
#
# **You will learn to:**
#
# - select a model and estimate its performance on the same images, by nested cross-validation;
# - fit a calibration and a threshold to out-of-fold predictions;
# - tell whether more images would help, whether the labels have a shortcut, and when an input is out of distribution.

# %% jupyter={"source_hidden": true} tags=["remove-input"]
RESULT_FILES = ["predictions.csv", "metrics.csv", "metrics.tex", "methods.txt"]
notebook.initialize_notebook(settings)
records.check_result_files(settings.output_dir, RESULT_FILES)

# %% [markdown]
# ## The idea
#
# A small dataset cannot afford one split. Set aside a fifth of 200 images with 40 melanomas, and the test rests on eight
# melanomas; the threshold, chosen on another fifth, rests on as few. *Cross-validation* uses every image: it divides the
# images into folds, and predicts each fold with a model trained on the others. The images of one patient or lesion, a
# *group*, stay in one fold.
#
# But whoever tries several models and reports the best cross-validated score reports some luck too, which is *selection
# bias*. In *nested cross-validation* each training set makes its own choices, by a cross-validation within itself, and the
# test fold sees only the result. What is tested is the whole procedure. The same procedure, applied to all images, then
# gives the model that is saved.
#
# ![Five folds. One is the test fold. The other four predict each other, and those predictions select the model, its calibration and its threshold. The selected model is trained on the four and scores the test fold. Each fold takes its turn.](../book/figures/own_data.svg)
#
# Try it on candidate models that only guess, for 100 cases. The true AUC of each is 0.5.

# %%
toy_rng = np.random.default_rng(0)
toy_labels = np.arange(100) % 2
toy_folds = np.arange(100) // 20


def compute_toy_aucs(scores: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """The AUC on the cases in `mask` of each row of `scores`: the fraction of pairs that it ranks correctly."""
    positives = scores[:, mask & (toy_labels == 1), None]
    negatives = scores[:, None, mask & (toy_labels == 0)]
    return (positives > negatives).mean((1, 2))


toy_rows = []
for candidate_count, _ in itertools.product([1, 3, 10, 30, 100], range(100)):
    guesses = toy_rng.random((candidate_count, 100))
    toy_rows.append((candidate_count, "The best candidate's score", compute_toy_aucs(guesses, toy_folds >= 0).max()))
    for toy_fold in range(5):
        best_index = compute_toy_aucs(guesses, toy_folds != toy_fold).argmax()
        toy_rows.append((candidate_count, "Nested", compute_toy_aucs(guesses[[best_index]], toy_folds == toy_fold)[0]))
toy_table = pd.DataFrame(toy_rows, columns=["candidates", "estimate", "auc"]).groupby(["estimate", "candidates"]).mean()
toy_ax = plots.lines(toy_table.reset_index(), "candidates", "auc", hue="estimate", log=True)
toy_ax.set(xlabel="Candidates tried", ylabel="Estimated AUC")
notebook.show_figure("Two estimates of the selected model's AUC, averaged over 100 simulations.", source=notebook.TOY)

# %% [markdown]
# ## The method
#
# ### Features from several stages of a frozen backbone
#
# A few hundred images are too few to adjust millions of weights reliably, so the pretrained networks stay frozen. Their
# last stage describes objects, and the earlier ones colour and texture, which matter as much in dermoscopy. So we take
# up to five stages, and average each channel twice: over the whole image, and over its central half, where the lesion
# usually is. (On a development sample of HAM10000, that beat the last stage alone, and adding DINOv2 to ConvNeXt did
# not help, so the `laptop` profile has one backbone.) Each flipped *view* of an image gives one such vector.


# %% tags=["method"]
def create_views(image_size: int, view_count: int) -> list[models.TtaTransform]:
    flips = [(False, False), (True, True), (True, False), (False, True)][:view_count]
    return [models.TtaTransform(image_size, 1.0, horizontal, vertical) for horizontal, vertical in flips]


def extract_view_features(backbone: str, pixels: np.ndarray, view_count: int) -> np.ndarray:
    """The cached features [view_count, n, d] of uint8 `pixels` [n, size, size, 3]."""
    network = models.PooledFeatures(models.load_feature_pyramid(backbone))
    views = create_views(pixels.shape[1], view_count)
    features = [models.compute_cached_activations(network, [view.apply(pixels)], backbone)[0] for view in views]
    return np.stack(features, dtype=np.float32)


# %% [markdown]
# ### The linear probe
#
# A *linear probe* is logistic regression on those features. Each of the $d$ features is standardised and divided by
# $\sqrt d$, so that one penalty $\lambda$ suits every backbone. With two classes or more, the weights minimise
#
# $$-\frac{1}{n} \sum_i \log p(y_i \mid z_i) + \frac{\lambda}{2}\,\lVert W \rVert^2, \qquad p(\cdot \mid z) = \operatorname{softmax}(W z + b)$$
#
# The probe is fitted to the mean of an image's views, and its predictions for the views are averaged.


# %% tags=["method"]
@dataclass(frozen=True)
class Probe:
    weights: np.ndarray  # [classes, d], for features that are not standardised
    bias: np.ndarray

    def predict(self, features: np.ndarray) -> np.ndarray:
        """Class probabilities [n, classes] from `features` [views, n, d]."""
        return softmax(features @ self.weights.T + self.bias, axis=-1).mean(0)


def fit_probe(features: np.ndarray, labels: np.ndarray, penalty: float) -> Probe:
    z = features.mean(0)
    mean = z.mean(0)
    std = z.std(0)
    scale = np.maximum(std, 0.01 * std.mean() or 1) * z.shape[1] ** 0.5  # the floor is for dead channels
    regression = LogisticRegression(alpha=penalty * len(z), max_iter=500).fit((z - mean) / scale, labels)
    weights = regression.coef_.astype(float) / scale
    bias = regression.intercept_ - weights @ mean
    if len(weights) == 1:  # two classes: the negative one has the logit 0
        return Probe(np.vstack([0 * weights, weights]), np.append(0, bias))
    return Probe(weights, bias)


# %% [markdown]
# ### Fine-tuning, where it can pay
#
# With thousands of images, *fine-tuning* a whole network can beat a probe, as [an earlier chapter](beyond.ipynb) measures.
# Nested cross-validation has to repeat it 16 times, which takes hours on a CPU. So the first backbone is fine-tuned only
# on a GPU and from 1,000 groups up. That is a rule of thumb, which `fine_tuning` overrides. Even then the network is
# only one more candidate, and has to win the selection below. It stops early on a part of its own training set.


# %% tags=["method"]
MIN_FINE_TUNING_GROUPS = 1000


def should_fine_tune(mode: str, group_count: int, device: str) -> bool:
    return mode == "always" or (mode == "auto" and device == "cuda" and group_count >= MIN_FINE_TUNING_GROUPS)


def compute_loss(logits: Tensor, labels: Tensor) -> Tensor:
    if logits.ndim == 1:
        return functional.binary_cross_entropy_with_logits(logits, labels.float())
    return functional.cross_entropy(logits, labels)


def fine_tune(backbone: str, images: Dataset, rows: np.ndarray, epochs: int, seed: int) -> models.Classifier:
    def build_network() -> models.Classifier:
        body = models.load_backbone(backbone).requires_grad_()
        width = body.network.num_features
        output_count = 1 if len(images.classes) == 2 else len(images.classes)
        return models.Classifier(body, nn.Sequential(nn.LayerNorm(width), nn.Linear(width, output_count)))

    train, validation = data.hold_out(images, rows, 0.15, "strict", seed)
    augmentation = data.Augmentation(flips=True, rotation=180, zoom=0.15, contrast=0.2)
    config = models.TrainingConfig(epochs, learning_rate=5e-5, weight_decay=0.05, patience=3, augmentation=augmentation)
    is_final = len(rows) == len(images)  # of the folds' networks, only the predictions are cached
    return models.train_classifier(
        build_network,
        [images.pixels],
        images.labels,
        train,
        validation,
        compute_loss,
        config,
        seed,
        checkpoint=is_final,
    ).model


def predict_fine_tuned(
    backbone: str, images: Dataset, view_count: int, epochs: int, seed: int, train: np.ndarray, test: np.ndarray
) -> dict[str, np.ndarray]:
    network = fine_tune(backbone, images, train, epochs, seed)
    views = create_views(images.pixels.shape[1], view_count)
    test_views = (view.apply(images.pixels[test]) for view in views)
    mean = np.mean([models.predict_probabilities(network, [pixels], np.arange(len(test))) for pixels in test_views], 0)
    return {"probabilities": np.column_stack([1 - mean, mean]) if mean.ndim == 1 else mean}


def predict_with_probe(
    features: np.ndarray, labels: np.ndarray, penalty: float, train: np.ndarray, test: np.ndarray
) -> dict[str, np.ndarray]:
    return {"probabilities": fit_probe(features[:, train], labels[train], penalty).predict(features[:, test])}


# %% [markdown]
# ### Nested cross-validation
#
# With test fold $k$, the inner cross-validation predicts each other fold $j$ from the remaining ones. That model has seen
# neither $k$ nor $j$, so it also serves when $j$ is the test fold and $k$ the inner one. Let $f(i)$ be the fold of image $i$:
#
# $$P_{k,i} = \text{the prediction for image } i \text{ by the model trained without folds } k \text{ and } f(i)$$
#
# Row $k$ then holds the inner predictions where $f(i) \ne k$, and the test predictions where $f(i) = k$. Five folds need
# 15 trainings instead of 25.


# %% tags=["method"]
def cross_predict(predict: Callable[..., Mapping[str, np.ndarray]], images: Dataset, folds: np.ndarray) -> np.ndarray:
    """P [folds, n, classes], from `predict(train, test)`, which trains a model and predicts the `test` rows."""
    fold_count = folds.max() + 1
    predictions = np.empty((fold_count, len(images), len(images.classes)))
    for k, j in core.rotate_folds(itertools.combinations_with_replacement(range(fold_count), 2)):
        train = np.flatnonzero((folds != k) & (folds != j))
        test = np.flatnonzero((folds == k) | (folds == j))
        if missing := [name for label, name in enumerate(images.classes) if label not in images.labels[train]]:
            raise core.DermError(
                f"Class {missing[0]!r} lies in at most two of the folds. Add images of other patients."
            )
        other_fold = np.where(folds[test] == k, j, k)
        predictions[other_fold, test] = core.compute_cached_arrays(predict, train, test)["probabilities"]
    return predictions


# %% [markdown]
# ### Model selection, calibration and the threshold
#
# A *learner* is a backbone with a probe, or fine-tuned. A *candidate* is an ensemble of learners, whose probabilities are
# averaged: each backbone alone, all probes together, and those with the fine-tuned network.


# %% tags=["method"]
@dataclass(frozen=True)
class Learner:
    backbone: str
    penalty: float | None  # None: fine-tuned


Candidate = tuple[Learner, ...]


def list_candidates(
    backbones: Sequence[str], penalties: Sequence[float], fine_tunes: bool
) -> dict[str, list[Candidate]]:
    """The candidates of each kind of model. `proposed` selects among all of them, and the first wins a tie."""
    kinds = {"probes": [tuple(Learner(backbone, penalty) for backbone in backbones) for penalty in penalties]}
    if len(backbones) > 1:
        kinds |= {backbone: [(Learner(backbone, penalty),) for penalty in penalties] for backbone in backbones}
    if fine_tunes:
        fine_tuned = (Learner(backbones[0], None),)
        kinds["fine_tuned"] = [fine_tuned]
        kinds["fine_tuned_and_probes"] = [fine_tuned + probes for probes in kinds["probes"]]
    return {"proposed": list(itertools.chain(*kinds.values()))} | kinds


# %% [markdown]
# One function makes every choice, from *out-of-fold predictions* alone. It selects the candidate with the highest AUC.
# It calibrates that candidate's probabilities, by *Platt scaling* for two classes and by *temperature scaling* with a bias
# for each class otherwise. For two classes, the *threshold* is the most specific one that reaches the target sensitivity.
# So it rests on nearly all of the positive cases, not on a validation set's few.


# %% tags=["method"]
@dataclass(frozen=True)
class Selection:
    candidate: Candidate
    calibrator: Pipeline | stats.TemperatureScaling
    probabilities: np.ndarray  # the out-of-fold predictions that it was made from, before calibration
    labels: np.ndarray

    def calibrate(self, probabilities: np.ndarray) -> np.ndarray:
        """From [n, classes] to the positive class's probability [n], or to [n, classes] for more than two."""
        if probabilities.shape[1] == 2:
            return self.calibrator.predict_proba(probabilities[:, 1:])[:, 1]
        return self.calibrator.apply(probabilities)

    def compute_threshold(self, sensitivity: float) -> float:
        return stats.sensitivity_threshold(self.labels, self.calibrate(self.probabilities), sensitivity)


def average_learners(candidate: Candidate, predictions: Mapping[Learner, np.ndarray]) -> np.ndarray:
    return np.mean([predictions[learner] for learner in candidate], axis=0)


def select_model(
    candidates: Sequence[Candidate], out_of_fold: Mapping[Learner, np.ndarray], labels: np.ndarray
) -> Selection:
    best = max(candidates, key=lambda candidate: stats.compute_auc(labels, average_learners(candidate, out_of_fold)))
    probabilities = average_learners(best, out_of_fold)
    if probabilities.shape[1] == 2:
        return Selection(best, stats.fit_calibrator(probabilities[:, 1], labels), probabilities, labels)
    return Selection(best, stats.fit_temperature_scaling(probabilities, labels), probabilities, labels)


# %% [markdown]
# Each test fold gets the choices that its own inner predictions made.


# %% tags=["method"]
@dataclass(frozen=True)
class NestedResult:
    selections: list[Selection]  # one for each test fold
    scores: np.ndarray  # calibrated test predictions for every image
    folds: np.ndarray

    def classify(self, sensitivity: float) -> Prediction:
        if self.scores.ndim == 2:
            return Prediction(self.scores.astype(np.float32), self.scores.argmax(1))
        thresholds = np.array([selection.compute_threshold(sensitivity) for selection in self.selections])
        return Prediction(self.scores.astype(np.float32), (self.scores >= thresholds[self.folds]).astype(np.int64))


def evaluate_nested(
    candidates: Sequence[Candidate], predictions: Mapping[Learner, np.ndarray], labels: np.ndarray, folds: np.ndarray
) -> NestedResult:
    """`predictions` holds each learner's P, from `cross_predict`."""
    selections = []
    fold_scores = []
    for k in range(folds.max() + 1):
        inner = {learner: P[k, folds != k] for learner, P in predictions.items()}
        test = {learner: P[k, folds == k] for learner, P in predictions.items()}
        selection = select_model(candidates, inner, labels[folds != k])
        selections.append(selection)
        fold_scores.append(selection.calibrate(average_learners(selection.candidate, test)))
    image_order = np.argsort(np.argsort(folds, kind="stable"))
    return NestedResult(selections, np.concatenate(fold_scores)[image_order], folds)


# %% [markdown]
# ### The learning curve
#
# Would more images help? A *learning curve* trains the probes on an eighth, a quarter, a half and all of each training
# set's groups, and tests them on the same folds. The penalty is divided by that fraction, which keeps its weight against
# each image the same.


# %% tags=["method"]
def compute_learning_curve(
    features: Mapping[str, np.ndarray], images: Dataset, probes: NestedResult, seed: int
) -> pd.DataFrame:
    folds = probes.folds
    trains = [np.flatnonzero(folds != k) for k in range(folds.max() + 1)]
    quantiles = [data.compute_stratified_quantiles(images, train, "strict", seed + k) for k, train in enumerate(trains)]
    predictions = {}
    for fraction in (0.125, 0.25, 0.5, 1):
        subsets = [train[quantile < fraction] for train, quantile in zip(trains, quantiles, strict=True)]
        if any(len(set(images.labels[subset])) < len(images.classes) for subset in subsets):
            continue
        scores = np.empty((len(images), len(images.classes)))
        for k, (subset, selection) in enumerate(zip(subsets, probes.selections, strict=True)):
            outputs = [
                predict_with_probe(
                    features[probe.backbone], images.labels, probe.penalty / fraction, subset, folds == k
                )
                for probe in selection.candidate
            ]
            scores[folds == k] = np.mean([output["probabilities"] for output in outputs], axis=0)
        predictions[round(np.mean([len(subset) for subset in subsets]))] = Prediction(scores, scores.argmax(1))
    evaluation = records.build_evaluation(images, np.arange(len(images)), "strict", predictions, folds)
    curve = records.compute_metrics([evaluation], seed, ["auc"]).rename(columns={"model": "images"})
    gains = [evaluation.compute_auc_gain(larger, smaller) for smaller, larger in itertools.pairwise(predictions)]
    gain_table = pd.DataFrame([[np.nan] * 3, *map(list, gains)], columns=["gain", "gain_low", "gain_high"])
    return curve[["images", "value", "ci_low", "ci_high"]].join(gain_table)


# %% [markdown]
# ### A check for shortcut learning
#
# If one class came from another camera or clinic, a model can score well without looking at the lesion, and no
# cross-validation will notice. That is *shortcut learning*. So a probe is also trained on the outer tenth of each side of
# a small copy of the image. A large lesion reaches that border, so a score above chance is a reason to look, not a proof.


# %% tags=["method"]
BORDER_FRACTION = 0.1
BORDER_IMAGE_SIZE = 96


def mask_interior(pixels: np.ndarray) -> np.ndarray:
    """Small copies of `pixels` [n, size, size, 3] that are grey except for their border."""
    borders = data.resize_images(pixels, min(BORDER_IMAGE_SIZE, pixels.shape[1]))
    width = round(BORDER_FRACTION * borders.shape[1])
    borders[:, width:-width, width:-width] = 128
    return borders


# %% [markdown]
# ### The saved model, and out-of-distribution inputs
#
# The final model is selected from the out-of-fold predictions for all images, $P_{f(i),i}$, and trained on all of them.
#
# A classifier gives a class to any picture, even a blank one. So the bundle also stores the mean $\mu$ and the covariance
# $\Sigma$ of the training features, the latter as up to 64 principal components and one variance for the rest. An input
# is flagged as *out of distribution* if its *Mahalanobis distance*
#
# $$D(z) = \sqrt{(z - \mu)^\top \Sigma^{-1} (z - \mu)}$$
#
# exceeds that of 99% of the training images, each measured against a Gaussian that was fitted without it.


# %% tags=["method"]
def train_member(
    learner: Learner, features: Mapping[str, np.ndarray], images: Dataset, settings: Settings
) -> bundle.EnsembleMember:
    if learner.penalty is None:
        network = fine_tune(
            learner.backbone, images, np.arange(len(images)), settings.fine_tuning_epochs, settings.seed
        )
        return bundle.EnsembleMember(learner.backbone, None, nn.Identity(), network)
    probe = fit_probe(features[learner.backbone], images.labels, learner.penalty)
    head = nn.utils.skip_init(nn.Linear, probe.weights.shape[1], len(images.classes))
    head.load_state_dict({"weight": torch.tensor(probe.weights), "bias": torch.tensor(probe.bias)})
    network = models.Classifier(models.load_feature_pyramid(learner.backbone), nn.Sequential(head))
    return bundle.EnsembleMember(
        learner.backbone, None, nn.Identity(), network, [1] if len(images.classes) == 2 else []
    )


def build_bundle(
    selection: Selection, features: Mapping[str, np.ndarray], images: Dataset, settings: Settings
) -> bundle.Bundle:
    model = bundle.Bundle(
        members=[train_member(learner, features, images, settings) for learner in selection.candidate],
        steps=[{"kind": "mean"}, *bundle.serialize_estimators(selection.calibrator)],
        threshold=selection.compute_threshold(settings.target_sensitivity) if len(images.classes) == 2 else 0.0,
        classes=list(images.classes),
        image_size=settings.image_size,
        metadata={"chapter": CHAPTER, "model": "proposed", "dataset": images.name, "protocol": "strict"},
        views=create_views(settings.image_size, settings.view_count),
    )
    if any(learner.penalty is None for learner in selection.candidate):
        return model.with_reference(images.pixels, images.groups, np.arange(len(images)))
    cached_features = np.hstack([features[learner.backbone][0] for learner in selection.candidate])
    return replace(model, reference=bundle.fit_reference(cached_features, images.groups))


def score_images(model: bundle.Bundle, pixels: np.ndarray) -> dict[str, np.ndarray]:
    return vars(model.predict(pixels))


# %% [markdown]
# ## The experiments
#
# All images are cross-validated, except a *holdout*: those that your dataset marks as test, or a sample of `holdout_size`.
# A holdout is not needed. It is scored once, by the saved model, and shows whether the estimate can be trusted.

# %%
try:
    source = data.load_chapter_dataset(settings, task=settings.task)
except data.AmbiguousLabelsError as error:
    raise core.DermError(f"{error}\nTo keep each of three or more classes, add `-p task all`.") from None
notebook.show_problems(source)
training_rows, holdout_rows = data.select_training_and_holdout(
    source,
    sample_size=settings.sample_size,
    holdout_size=settings.holdout_size,
    positive_fraction=settings.positive_fraction,
    holds_out_test_split=settings.test_split == "holdout",
    seed=settings.seed,
)
training = data.decode_subset(source, training_rows, settings.image_size)
all_rows = np.arange(len(training))
folds = data.assign_folds(training, all_rows, "strict", settings.fold_count, settings.seed)
is_binary = len(training.classes) == 2
if is_binary:
    notebook.show_small_sample_note(training.labels, training.groups)
notebook.show_markdown(
    f"Of {len(source):,} images, {len(training):,} are cross-validated and {len(holdout_rows):,} are held out. "
    f"{len(source) - len(training) - len(holdout_rows):,} are not sampled, or share a group with a held-out image."
)

# %%
features = {name: extract_view_features(name, training.pixels, settings.view_count) for name in settings.backbones}
fine_tunes = should_fine_tune(settings.fine_tuning, len(set(training.groups)), models.get_device_config().device)
candidates = list_candidates(settings.backbones, settings.penalties, fine_tunes)

predictions = {}
for learner in dict.fromkeys(itertools.chain(*candidates["proposed"])):
    if learner.penalty is None:
        arguments = (learner.backbone, training, settings.view_count, settings.fine_tuning_epochs, settings.seed)
        predict = partial(predict_fine_tuned, *arguments)
    else:
        predict = partial(predict_with_probe, features[learner.backbone], training.labels, learner.penalty)
    predictions[learner] = cross_predict(predict, training, folds)
results = {kind: evaluate_nested(choices, predictions, training.labels, folds) for kind, choices in candidates.items()}

# %%
border_features = extract_view_features(settings.backbones[0], mask_interior(training.pixels), view_count=1)
border_candidates = list_candidates(settings.backbones[:1], settings.penalties, fine_tunes=False)["probes"]
border_predictions = {
    probe: cross_predict(partial(predict_with_probe, border_features, training.labels, probe.penalty), training, folds)
    for (probe,) in border_candidates
}
border_result = evaluate_nested(border_candidates, border_predictions, training.labels, folds)
learning_curve = compute_learning_curve(features, training, results["probes"], settings.seed)

# %% [markdown]
# The final model is saved and loaded again, so that the holdout and the non-skin pictures go through the same code as in
# `derm predict`.

# %%
out_of_fold = {learner: P[folds, all_rows] for learner, P in predictions.items()}
final_selection = select_model(candidates["proposed"], out_of_fold, training.labels)
bundle_path = settings.output_dir / f"{CHAPTER}.bundle"
bundle.save_bundle(build_bundle(final_selection, features, training, settings), bundle_path)
saved_model = bundle.load_bundle(bundle_path)

nested_predictions = {
    kind: result.classify(settings.target_sensitivity) for kind, result in (results | {"border": border_result}).items()
}
evaluations = [records.build_evaluation(training, all_rows, "strict", nested_predictions, folds)]
prediction_table = notebook.build_prediction_table(training, nested_predictions["proposed"]).assign(fold=folds)
flags = {}
if len(holdout_rows):
    holdout = data.decode_subset(source, holdout_rows, settings.image_size)
    output = core.compute_cached_arrays(score_images, saved_model, holdout.pixels)
    threshold = saved_model.threshold if is_binary else None
    holdout_prediction = Prediction(output["probabilities"].astype(np.float32), output["predicted"], threshold)
    evaluations.append(records.build_evaluation(source, holdout_rows, "holdout", {"proposed": holdout_prediction}))
    holdout_table = notebook.build_prediction_table(holdout, holdout_prediction).assign(fold="holdout")
    prediction_table = pd.concat([prediction_table, holdout_table])
    flags["Held-out lesions"] = output["is_out_of_distribution"]
for kind, pixels in data.make_non_skin_images(settings.image_size).items():
    flags[kind] = saved_model.predict(pixels).is_out_of_distribution


# %% jupyter={"source_hidden": true} mystnb={"code_prompt_show": "Show how the tables are built"} tags=["hide-cell"]
def describe_backbone(backbone: str) -> str:
    return backbone.partition(".")[0].replace("_", " ")


def describe_candidate(candidate: Candidate) -> str:
    return " and ".join(
        f"{describe_backbone(learner.backbone)} ({f'probe, penalty {learner.penalty:g}' if learner.penalty else 'fine-tuned'})"
        for learner in candidate
    )


def build_selection_table(selections: Mapping[str, Selection]) -> pd.DataFrame:
    rows = [
        (fold, describe_candidate(selection.candidate), stats.compute_auc(selection.labels, selection.probabilities))
        for fold, selection in selections.items()
    ]
    return pd.DataFrame(rows, columns=["fold", "model", "inner_auc"])


def build_threshold_table(result: NestedResult, final: Selection, images: Dataset, settings: Settings) -> pd.DataFrame:
    tables = []
    for target in sorted({0.8, 0.9, 0.95, settings.target_sensitivity}):
        predicted = result.classify(target).predicted
        intervals = stats.metric_intervals(
            images.labels,
            result.scores,
            predicted,
            images.groups,
            metrics=["sensitivity", "specificity"],
            seed=settings.seed,
        )
        tables.append(intervals.reset_index().assign(target=target, threshold=final.compute_threshold(target)))
    return pd.concat(tables)


fold_selections = {str(fold): selection for fold, selection in enumerate(results["proposed"].selections)}
tables = {
    "classes": pd.DataFrame(
        {
            "class": training.classes,
            "images": np.bincount(training.labels),
            "groups": stats.count_groups_per_class(training.labels, training.groups, len(training.classes)),
        }
    ),
    "selection": build_selection_table(fold_selections | {"None: the saved model": final_selection}),
    "learning_curve": learning_curve,
    "flags": pd.DataFrame(
        [(kind, len(flagged), flagged.sum()) for kind, flagged in flags.items()], columns=["input", "images", "flagged"]
    ),
    "groups": pd.DataFrame({"has_ids": [(training.cases[["patient", "lesion"]] != "").any(axis=1).all()]}),
}
if is_binary:
    tables["thresholds"] = build_threshold_table(results["proposed"], final_selection, training, settings)
this_run = records.finish_run(CHAPTER, settings, [source], evaluations, tables)
notebook.show_change_effect(settings, this_run)


# %% [markdown]
# ### The files for your report
#
# | File in `output_dir` | Content |
# |---|---|
# | `own_data.bundle` | The saved model, for `derm predict` |
# | `predictions.csv` | Each image's label, probability, prediction and test fold. The model that scored it had not seen its group |
# | `metrics.csv`, `metrics.tex` | Every metric with its interval, and the main ones as a LaTeX table |
# | `figures/*.pdf`, `tables/` | Each figure and table on this page |
# | `methods.txt` | The [methods paragraph](#the-methods-paragraph) |


# %% jupyter={"source_hidden": true} mystnb={"code_prompt_show": "Show how the files are written"} tags=["hide-cell"]
def format_methods(record: Record) -> str:
    """The methods paragraph for `record`, as plain text."""
    parameters = record.provenance["parameters"]
    evaluation = record.evaluation("strict")
    class_counts = ", ".join(f"{name}: {count:,}" for name, count, _ in record.tables["classes"].to_numpy())
    grouping = "patient or lesion id and by duplicate detection"
    if not record.tables["groups"]["has_ids"].item():
        grouping = "duplicate detection and any available ids; some or all images had no patient or lesion id"
    average = ", and their average" if len(parameters["backbones"]) > 1 else ""
    fine_tuning = ""
    if "fine_tuned" in evaluation.models:
        fine_tuning = (
            f" {parameters['backbones'][0]} was also fine-tuned (AdamW, data augmentation, early stopping, at most "
            f"{parameters['fine_tuning_epochs']} epochs), as a candidate alone and averaged with the probes."
        )
    decision = "temperature scaling with class biases; the most probable class was predicted"
    if len(evaluation.classes) == 2:
        decision = (
            f"Platt scaling and a threshold for a sensitivity of {parameters['target_sensitivity']:g}, with "
            f"{evaluation.classes[1]} as the positive class"
        )

    def format_auc(protocol: str, model: str) -> str:
        return core.format_estimate(*notebook.get_estimate(record, protocol, model, "auc"))

    holdout = ""
    if notebook.has_holdout(record):
        holdout = (
            f" On {len(record.evaluation('holdout').label):,} held-out images of other groups, its AUC was "
            f"{format_auc('holdout', 'proposed')}."
        )
    auc_name = "AUC" if len(evaluation.classes) == 2 else "macro-averaged one-vs-rest AUC"
    return (
        f"We used {len(evaluation.label):,} images from {notebook.get_title(record.dataset)} ({class_counts}) in "
        f"{len(set(evaluation.group)):,} groups, formed by {grouping}. Images were resized to "
        f"{parameters['image_size']} × {parameters['image_size']} pixels. Features were averaged over the whole image and "
        f"its centre, at up to five stages of each frozen network ({', '.join(parameters['backbones'])}; views of each "
        f"image: {parameters['view_count']}). The candidate models were L2-penalised logistic regressions on each "
        f"network's standardised features{average} (penalties: {', '.join(map(str, parameters['penalties']))})."
        f"{fine_tuning} Performance was estimated by nested {parameters['fold_count']}-fold cross-validation, stratified "
        f"by class, with each group in one fold (seed {parameters['seed']}). Within each training set, out-of-fold "
        f"predictions selected the candidate by AUC and fitted {decision}. AUCs pool the scores' ranks within folds, and "
        f"95% intervals come from a bootstrap of groups. The {auc_name} was {format_auc('strict', 'proposed')}; a probe "
        f"on the image border alone reached {format_auc('strict', 'border')}. The same procedure on all of these images "
        f"selected the final model, {record.tables['selection']['model'].iloc[-1]}.{holdout} The analysis used "
        f"derm-utils {record.provenance['packages']['derm_utils']}."
    )


performance_caption = f"Performance on {notebook.get_title(this_run.dataset)}, with 95% intervals."
result_texts = [
    core.format_csv(prediction_table),
    core.format_csv(this_run.metrics),
    core.format_latex(notebook.build_performance_table(this_run), performance_caption),
    format_methods(this_run) + "\n",
]
records.write_result_files(settings.output_dir, dict(zip(RESULT_FILES, result_texts, strict=True)))

# %% [markdown]
# ## The results

# %% jupyter={"source_hidden": true} tags=["hide-input"]
(report,) = notebook.select_reported_records(settings, this_run, recorded_runs[:1])
if report is not this_run:
    notebook.show_markdown(f"It was recorded by `{report.provenance['command']}`.")
notebook.show_nested_performance(report)

# %% [markdown]
# The interval covers the luck of which cases were tested. It leaves out that of which were trained on, so it is somewhat
# narrow. The estimate is also slightly cautious, as the saved model has trained on one more fold. Both hold only for new
# images from the same source, and precision and calibration only at the same prevalence: see exercise 3. A holdout
# has sampling error too, so a small one can fall outside the interval when nothing is wrong.
#
# ### Model selection
#
# Report the first row. Picking the best of the others, now that you have seen them, would be selection bias again.

# %% jupyter={"source_hidden": true} tags=["hide-input"]
report_backbones = report.provenance["parameters"]["backbones"]
model_titles = {
    "proposed": "Selected within each training set",
    "probes": "Mean of the probes" if len(report_backbones) > 1 else "Linear probe",
    **{backbone: f"Probe on {describe_backbone(backbone)}" for backbone in report_backbones},
    "fine_tuned": "Fine-tuned network",
    "fine_tuned_and_probes": "Mean of the fine-tuned network and the probes",
}
report_models = report.evaluation("strict").models
notebook.show_model_selection(report, {kind: title for kind, title in model_titles.items() if kind in report_models})

# %% [markdown]
# ### Thresholds
#
# The bundle stores the threshold for `target_sensitivity`. `derm predict --threshold` takes any other.

# %% jupyter={"source_hidden": true} tags=["hide-input"]
notebook.show_threshold_table(report)

# %% [markdown]
# ### Would more images help?

# %% jupyter={"source_hidden": true} tags=["hide-input"]
notebook.show_sample_size_curve(report)

# %% [markdown]
# ### Is there a shortcut?

# %% jupyter={"source_hidden": true} tags=["hide-input"]
notebook.show_border_check(report)

# %% [markdown]
# ### Out-of-distribution detection
#
# The flag catches the wrong kind of picture. An image without a flag can still be misclassified, and a change of clinic
# can go unflagged.

# %% jupyter={"source_hidden": true} tags=["hide-input"]
notebook.show_flag_table(report)

# %% [markdown]
# ### The methods paragraph
#
# Add what the run cannot know: where the images came from, and how their labels were established.

# %% jupyter={"source_hidden": true} tags=["hide-input"]
methods_markdown = notebook.escape_markdown(format_methods(report))
for backbone_name in report_backbones:
    methods_markdown = methods_markdown.replace(notebook.escape_markdown(backbone_name), f"`{backbone_name}`")
notebook.show_markdown(f"> {methods_markdown}")

# %% [markdown]
# ## Exercises
#
# **1.** How much would folds that ignore groups leak? Write `compute_leaked_fraction(groups, folds)`.


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the solution"} tags=["hide-cell", "solution"]
def compute_leaked_fraction(groups: np.ndarray, folds: np.ndarray) -> float:
    """The fraction of images whose group, in `groups` [n], also has an image in another of `folds` [n]."""
    return float((pd.Series(folds).groupby(groups).transform("nunique") > 1).mean())


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the check and the result"} tags=["hide-cell", "check", "raises-exception"]
worked_fraction = compute_leaked_fraction(np.array([7, 7, 7, 8, 8, 9]), np.array([0, 0, 1, 1, 1, 0]))
assert worked_fraction == 0.5, f"Only the three images of group 7 leak, of six, but the result is {worked_fraction}."
source_rows = np.arange(len(source))
grouped_folds = data.assign_folds(source, source_rows, "strict", settings.fold_count, settings.seed)
assert compute_leaked_fraction(source.groups, grouped_folds) == 0, "Grouped folds must not leak."
image_folds = data.assign_folds(source, source_rows, "paper", settings.fold_count, settings.seed)
notebook.show_markdown(
    f"In this run's dataset, folds by image would test {compute_leaked_fraction(source.groups, image_folds):.0%} of the "
    "images with a model that has seen their group. Folds by group test none, as far as the groups are known."
)

# %% [markdown]
# **2.** A threshold is set at the score of a positive case, so that $m$ of $n$ positive cases fall below it. Its true
# sensitivity then follows the distribution $\operatorname{Beta}(n - m,\ m + 1)$, whatever the model. Write
# `compute_sensitivity_range(positive_count, missed_count)`. How many positive cases does a dependable threshold need?

# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the solution"} tags=["hide-cell", "solution"]
from scipy.stats import beta


def compute_sensitivity_range(positive_count: int, missed_count: int) -> tuple[float, float]:
    """The 2.5% and 97.5% quantiles of the true sensitivity, for n = `positive_count` and m = `missed_count`."""
    return beta(positive_count - missed_count, missed_count + 1).interval(0.95)


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the check and the result"} tags=["hide-cell", "check", "raises-exception"]
simulated_sensitivities = 1 - np.sort(np.random.default_rng(0).random((20_000, 30)))[:, 3]  # uniform scores
simulated_range = np.quantile(simulated_sensitivities, [0.025, 0.975])
assert np.allclose(compute_sensitivity_range(30, 3), simulated_range, atol=0.01), (
    f"A simulation gives {simulated_range}."
)
notebook.show_table(
    pd.DataFrame(
        [(count, *compute_sensitivity_range(count, count // 10)) for count in (6, 30, 120, 500)],
        columns=["Positive cases", "Lowest", "Highest"],
    ),
    "The 95% range of the true sensitivity of a threshold that aims at 0.9.",
    source=notebook.NO_DATA,
)

# %% [markdown]
# **3.** Calibrated probabilities assume the training set's prevalence $\pi$. At another prevalence $\pi'$, Bayes' rule
# multiplies the odds by $\frac{\pi' / (1 - \pi')}{\pi / (1 - \pi)}$. Write `adjust_prevalence(probabilities,
# training_prevalence, new_prevalence)`. What is left of a high probability in a screening clinic?

# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the solution"} tags=["hide-cell", "solution"]
from scipy.special import expit, logit


def adjust_prevalence(probabilities: np.ndarray, training_prevalence: float, new_prevalence: float) -> np.ndarray:
    """`probabilities` [n] that are calibrated at `training_prevalence`, calibrated for `new_prevalence`."""
    return expit(logit(probabilities) + logit(new_prevalence) - logit(training_prevalence))


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the check and the result"} tags=["hide-cell", "check", "raises-exception"]
assert np.allclose(adjust_prevalence(np.array([0.25, 0.75]), 0.25, 0.1), [0.1, 0.5]), "The odds must fall to a third."
example_probabilities = np.array([0.1, 0.5, 0.9])
notebook.show_table(
    pd.DataFrame(
        {
            f"At a prevalence of {prevalence:.0%}": adjust_prevalence(example_probabilities, 0.25, prevalence)
            for prevalence in (0.25, 0.05, 0.01)
        }
    ),
    "The same three images at three prevalences. Their order, and so the AUC, does not change.",
    source=notebook.NO_DATA,
)

# %% [markdown]
# ## Terms and sources
#
# This chapter's entries in the [glossary](../book/glossary.md) and the [bibliography](../book/bibliography.md).

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_entries(
    "glossary",
    *("Nested cross-validation", "Out-of-fold prediction", "Selection bias", "Linear probe", "Learning curve"),
    *("Shortcut learning", "Out-of-distribution detection", "Mahalanobis distance"),
)
notebook.show_markdown("**Sources**")
notebook.show_entries("bibliography", "Ambroise 2002", "Bissoto 2019", "Liu 2022", "Oquab 2023", "Platt 1999")
