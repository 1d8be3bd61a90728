# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Stacking three CNNs: transfer learning and ensembles
#
# A 2026 paper trains three ImageNet networks on skin lesions, then trains a fourth, small model to combine their
# predictions. It reports that this *stack* balances sensitivity and specificity better than each network alone, though
# its differences in AUC are not statistically significant.

# %% mystnb={"code_prompt_show": "Show the parameters"} tags=["parameters", "hide-cell"]
profile = None  # demo, laptop, gpu or paper; by default demo, or laptop on real images. It sets parameters left at None
dataset = None  # the name of a published dataset, or the path of your own images
positive = None  # the positive class of your own images, when the class names do not identify it
image_column = None  # the column of your label table that names the images, if it is not detected
label_column = None  # the column of your label table that holds the labels, if it is not detected
group_column = None  # the column of your label table that holds patient ids, if it is not detected
protocols = None  # the evaluation protocols to run: "paper", "strict" or "paper,strict"
variant = None  # "paper" follows the paper's text, and "code" follows the authors' program
compare_variants = None  # whether to train the final stack in the other variant too, under the paper protocol
seed_count = None  # how many seeds the final stack is trained with
backbones = None  # the timm names of the three base models, comma-separated
trainable_layers = None  # for each of `backbones`, how many of its last layers with weights are trained
image_size = None  # the width and height of the images, in pixels
folds = None  # the number of folds for the out-of-fold predictions
epoch_share = None  # the fraction of the published epochs to train for
learning_rate_scale = None  # the factor that multiplies the published learning rates
batch_size = None  # the number of images in a training batch
seed = None  # the random seed of the split, the folds and training
frozen_batch_size = None  # the batch size of a frozen network; lower it if memory runs out
report_on = None  # "this_run", or "auto" to show the recorded run under "The results" after a run on synthetic data
output_dir = None  # the directory for the record and the bundle; by default a new one under ./runs

# %% jupyter={"source_hidden": true} mystnb={"code_prompt_show": "Show the profiles"} tags=["settings", "hide-cell"]
from typing import Literal, Self

from pydantic import Field, PositiveInt, model_validator

from derm_utils.core import ChapterSettings, CommaSeparated, read_parameters

PAPER_BACKBONES = ["mobilenetv2_100.ra_in1k", "tf_efficientnetv2_b0.in1k", "densenet169.tv_in1k"]
REDUCED_BACKBONES = ["mobilenetv2_100.ra_in1k", "tf_efficientnetv2_b0.in1k", "densenet121.ra_in1k"]


def get_short_name(backbone: str) -> str:
    """The name of the timm model `backbone` in records and in the table of published values."""
    return backbone.partition(".")[0].removeprefix("tf_").removesuffix("_100").replace("_", "")


class Settings(ChapterSettings):
    """The defaults are the `paper` profile."""

    dataset: str = "kaggle_melanoma"
    protocols: CommaSeparated[Literal["paper", "strict"]] = ["paper", "strict"]
    variant: Literal["paper", "code"] = "paper"
    compare_variants: bool = True
    seed_count: int = Field(3, ge=1)
    backbones: CommaSeparated[str] = Field(PAPER_BACKBONES, min_length=3, max_length=3)
    trainable_layers: CommaSeparated[PositiveInt] = Field([7, 6, 5], min_length=3, max_length=3)
    image_size: int = Field(224, ge=32, le=1024)
    folds: int = Field(5, ge=2)
    epoch_share: float = Field(1.0, gt=0)
    learning_rate_scale: float = Field(1.0, gt=0)
    batch_size: int = Field(32, ge=2)

    @model_validator(mode="after")
    def check_backbones(self) -> Self:
        if len(set(map(get_short_name, self.backbones))) < len(self.backbones):
            raise ValueError(f"backbones={self.backbones} must name three different architectures.")
        return self


PROFILES = {
    "demo": {
        "dataset": "drawn",
        "backbones": REDUCED_BACKBONES,
        "image_size": 64,
        "folds": 2,
        "seed_count": 2,
        "epoch_share": 0.05,
        "learning_rate_scale": 20,
    },
    "laptop": {"backbones": REDUCED_BACKBONES, "epoch_share": 0.25, "compare_variants": False},
    "gpu": {"backbones": REDUCED_BACKBONES},
    "paper": {},
}

settings = read_parameters(Settings, PROFILES, globals())

# %% jupyter={"source_hidden": true} mystnb={"code_prompt_show": "Show the imports"} tags=["imports", "hide-cell"]
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd
import shap
import torch
from scipy.stats import binom
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.datasets import make_moons
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits
from xgboost import XGBClassifier

from derm_utils import claims, core, data, models, notebook, plots, records, stats
from derm_utils.bundle import Bundle, EnsembleMember, load_bundle, save_bundle, serialize_estimators
from derm_utils.data import Dataset, Protocol, Split
from derm_utils.models import Classifier, PooledFeatures, SplitBackbone, TrainingConfig, TrainingResult
from derm_utils.records import Evaluation, NamedScores, Record, ScoreboardMethod

plots.use_style()

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_paper_summary("stacking")

# %% [markdown]
# **You will learn to:**
#
# - build a stacking ensemble, and explain why it must be fitted on out-of-fold predictions;
# - choose a threshold and calibrate probabilities without the test set;
# - test whether a small gain is statistically significant;
# - explain a model's predictions with Grad-CAM and SHAP.

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.initialize_notebook(settings)
CONFIG_NAMES = ["g1", "g2", "g3", "g4"]
METRICS = ["accuracy", "sensitivity", "specificity", "precision", "f1", "auc"]
published = claims.load_published_claims("stacking").set_index(["model", "metric"])["value"]
recorded = records.recorded_run("stacking", "kaggle_melanoma")

backbone_names = [*PAPER_BACKBONES, *REDUCED_BACKBONES, *settings.backbones]
part_titles = {get_short_name(name): get_short_name(name) for name in backbone_names}
part_titles |= {"mobilenetv2": "MobileNetV2", "efficientnetv2b0": "EfficientNetV2-B0"}
part_titles |= {"densenet121": "DenseNet121", "densenet169": "DenseNet169"}
notebook.register_titles(part_titles | {"proposed": "G3 stack", "linear_probe": "linear probe"})
part_titles |= {"stack": "stack", "mean": "mean of three", "calibrated": "calibrated stack"}
notebook.register_titles(
    {f"{g}_{name}": f"{g.upper()} {title}" for g in CONFIG_NAMES for name, title in part_titles.items()}
)

# %% [markdown]
# ## The verdicts
#
# The paper claims a better operating point: its final stack has a higher sensitivity and F1 than each network. That
# depends on thresholds (Exercise 2), so we judge the gain in AUC, which the paper reports and calls not significant. A
# verdict against that gain does not contradict the paper's conclusion.

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_paper_verdicts("stacking")

# %% [markdown]
# ## The idea
#
# Networks of different architectures make different mistakes, so an *ensemble*, which combines several models, can beat
# each of them. In *stacking*, the combination is learnt: a *meta-learner* reads the probabilities of the *base models*,
# and learns which to trust, and when.
#
# ![An image goes through three networks, each a frozen trunk, a trained tail and a head. Their three probabilities are standardised and fed to a meta-learner, whose output is compared with a threshold.](../book/figures/stacking.svg)
#
# The difficulty is in what the meta-learner is fitted on. A network is nearly always right about images that it was
# trained on, so those predictions say nothing about which to trust on a new image. Using them is a form of *data
# leakage*: they already contain the labels. The remedy is *cross-validation*: divide the training set into folds, and
# predict each fold with a network trained on the others. These are the *out-of-fold* predictions:
#
# $$\hat p_i = f^{(-k(i))}(x_i), \qquad k(i) = \text{the fold of case } i$$


# %% tags=["method"]
def predict_out_of_fold(
    fit_and_predict: Callable[[np.ndarray, np.ndarray], np.ndarray], indices: np.ndarray, fold: np.ndarray
) -> np.ndarray:
    """A score for each of `indices`, from a model that was fitted without that case's `fold`."""
    scores = np.empty(len(indices))
    for k in core.rotate_folds(np.unique(fold)):  # in ascending order, unless several machines share the folds
        scores[fold == k] = fit_and_predict(indices[fold != k], indices[fold == k])
    return scores


# %% [markdown]
# ### A toy stack
#
# Take three simple models of two noisy half-moons. One of them, the nearest neighbour, memorises its training set: it
# *overfits*. Fit the meta-learner twice: on the models' predictions for their own training points, and out of fold.

# %%
toy_points, toy_labels = make_moons(2400, noise=0.35, random_state=0)
toy_train = np.arange(400)
toy_test = np.arange(400, 2400)
toy_models = {
    "Linear": LogisticRegression(),
    "25 neighbours": KNeighborsClassifier(25),
    "1 neighbour": KNeighborsClassifier(1),
}


def predict_toy(model: BaseEstimator, train_indices: np.ndarray, indices: np.ndarray) -> np.ndarray:
    fitted = clone(model).fit(toy_points[train_indices], toy_labels[train_indices])
    return fitted.predict_proba(toy_points[indices])[:, 1]


toy_meta_features = {
    "in-sample predictions": [predict_toy(model, toy_train, toy_train) for model in toy_models.values()],
    "out-of-fold predictions": [
        predict_out_of_fold(partial(predict_toy, model), toy_train, toy_train % 5) for model in toy_models.values()
    ],
}
toy_test_features = np.column_stack([predict_toy(model, toy_train, toy_test) for model in toy_models.values()])
toy_results = {}
for source, columns in toy_meta_features.items():
    toy_stack = LogisticRegression().fit(np.column_stack(columns), toy_labels[toy_train])
    toy_results[source] = [*toy_stack.coef_[0], toy_stack.score(toy_test_features, toy_labels[toy_test])]
notebook.show_table(
    pd.DataFrame(toy_results, index=[*toy_models, "Test accuracy"]).T.rename_axis("Fitted on"),
    "The weight that the meta-learner gives each toy model, and the stack's accuracy.",
    source=notebook.TOY,
)

# %% [markdown]
# Fitted in sample, the meta-learner trusts the nearest neighbour most, because it has never seen it fail. Out of fold
# it sees the failures, moves its weight to the model that generalises, and does better on new points.
#
# ## The method
#
# ### Transfer learning: three backbones, one kind of head
#
# Each base model is a network pretrained on ImageNet, whose last few layers are trained on skin lesions. Reusing a
# network in this way is *transfer learning*. Its last feature map is averaged over space into a vector $z$, and the head
# turns that into a logit $s$, with probability $p = \sigma(s)$:
#
# $$s = w^\top \operatorname{dropout}\big(\operatorname{ReLU}(W \operatorname{BN}(z) + b)\big) + c$$
#
# The authors' program differs from their text in a few places. `variant = "code"` follows the program, here and below.


# %% tags=["method"]
def build_head(channel_count: int, variant: str) -> nn.Sequential:
    layers = [nn.BatchNorm1d(channel_count), nn.Linear(channel_count, 512), nn.ReLU(), nn.Dropout(0.5)]
    if variant == "code":
        return nn.Sequential(*layers, nn.Linear(512, 128), nn.ReLU(), nn.Dropout(0.4), nn.Linear(128, 1))
    return nn.Sequential(*layers, nn.Linear(512, 1))


# %% [markdown]
# ### Class imbalance: weighted cross-entropy and focal loss
#
# Under *class imbalance*, one class has more training images than the other and would dominate the loss. So the binary
# cross-entropy weights the positives by $w_+ = n_-/n_+$, and both classes count equally:
#
# $$L = -\frac1n \sum_i \big[w_+\, y_i \log p_i + (1 - y_i) \log(1 - p_i)\big]$$
#
# The program uses the *focal loss* $-(1 - p_t)^2 \log p_t$ instead, with *label smoothing*, which moves the targets
# slightly away from 0 and 1. Here $p_t$ is the probability given to the true class, so cases that are already right
# count for little.


# %% tags=["method"]
def compute_weighted_cross_entropy(logits: Tensor, labels: Tensor, prevalence: float) -> Tensor:
    positive_weight = torch.full_like(logits, (1 - prevalence) / prevalence)
    return binary_cross_entropy_with_logits(logits, labels.float(), pos_weight=positive_weight)


def compute_focal_loss(logits: Tensor, labels: Tensor, prevalence: float, smoothing: float = 0.02) -> Tensor:
    targets = labels * (1 - smoothing) + smoothing / 2
    p_true = targets * logits.sigmoid() + (1 - targets) * (1 - logits.sigmoid())
    class_weights = torch.where(labels == 1, 0.5 / prevalence, 0.5 / (1 - prevalence))
    cross_entropy = binary_cross_entropy_with_logits(logits, targets, reduction="none")
    return (class_weights * (1 - p_true) ** 2 * cross_entropy).mean()


# %% [markdown]
# ### Cross-validation and refitting of the base models
#
# Five copies of a network give its column of out-of-fold predictions. A sixth, refitted on the whole training set,
# scores the validation and test images. All six use *early stopping*: they keep the epoch with the best AUC on the
# validation set, never on the fold that they then predict.
#
# The frozen *trunk* gives the same activations for an image in every epoch and fold. So it runs once, its output is
# cached on disk, and only the *tail* and the head are trained.


# %% tags=["method", "timed-cached-activations"]
@dataclass(frozen=True)
class CachedBackbone:
    name: str  # the timm name
    trainable_layers: int
    parts: SplitBackbone
    activations: list[np.ndarray]  # the trunk's outputs for every image


def cache_backbones(pixels: np.ndarray, settings: Settings) -> dict[str, CachedBackbone]:
    """The split backbones with their trunks' outputs for `pixels`, keyed by short name."""
    cached_backbones = {}
    for name, layer_count in zip(settings.backbones, settings.trainable_layers, strict=True):
        parts = models.split_backbone(models.load_backbone(name), layer_count)
        activations = models.compute_cached_activations(parts.trunk, [pixels], name)
        cached_backbones[get_short_name(name)] = CachedBackbone(name, layer_count, parts, activations)
    return cached_backbones


def fit_base_model(
    backbone: CachedBackbone,
    labels: np.ndarray,
    split: Split,
    fold: np.ndarray,
    config: TrainingConfig,
    settings: Settings,
) -> tuple[np.ndarray, TrainingResult]:
    """The out-of-fold scores of `split.train`, and the network refitted on all of it."""
    variant = settings.variant
    compute_loss = compute_focal_loss if variant == "code" else compute_weighted_cross_entropy

    def build_network() -> Classifier:
        return Classifier(backbone.parts.tail, build_head(backbone.parts.channel_count, variant))

    def fit_network(indices: np.ndarray) -> TrainingResult:
        loss = partial(compute_loss, prevalence=labels[indices].mean())
        return models.train_classifier(
            build_network, backbone.activations, labels, indices, split.validation, loss, config, settings.seed
        )

    def fit_and_predict(train_indices: np.ndarray, held_out_indices: np.ndarray) -> np.ndarray:
        return models.predict_probabilities(fit_network(train_indices).model, backbone.activations, held_out_indices)

    return predict_out_of_fold(fit_and_predict, split.train, fold), fit_network(split.train)


# %% [markdown]
# ### Calibration with Platt scaling
#
# A model is *calibrated* when, of the cases that it gives 0.8, four in five are positive. The paper measures its stack's
# calibration and finds it worse than its networks', but does not recalibrate it. *Platt scaling* does so with two
# numbers, fitted on held-out cases:
#
# $$p_\text{calibrated} = \sigma\Big(a \log\frac{p}{1 - p} + b\Big), \qquad a > 0$$
#
# A positive $a$ leaves the order of the scores, and so the AUC, as it was. On a few cases the best fit could have a
# negative $a$ and reverse that order, so `stats.fit_calibrator`, which other chapters use too, does not allow one.
#
# The authors' program does calibrate its logistic-regression meta-learner. It fits five copies, each on four folds,
# calibrates each on the fifth fold, and averages them.


# %% tags=["method"]
class CalibratedLogisticRegression(ClassifierMixin, BaseEstimator):
    def fit(self, features: np.ndarray, labels: np.ndarray) -> Self:
        self.members_ = []
        for train, held_out in StratifiedKFold(5).split(features, labels):
            learner = LogisticRegression(max_iter=3000).fit(features[train], labels[train])
            calibrator = stats.fit_calibrator(learner.predict_proba(features[held_out])[:, 1], labels[held_out])
            self.members_.append((learner, calibrator))
        return self

    def predict_proba(self, features: np.ndarray) -> np.ndarray:
        probabilities = [
            calibrator.predict_proba(learner.predict_proba(features)[:, 1:]) for learner, calibrator in self.members_
        ]
        return np.mean(probabilities, axis=0)


# %% [markdown]
# ### The meta-learner: logistic regression or gradient boosting
#
# The $n \times 3$ matrix of out-of-fold probabilities holds the *meta-features*. It is standardised and given to
# logistic regression, or to XGBoost. That is *gradient boosting*: a sum of small decision trees, each fitted to the
# errors of those before it. It stops adding trees when the validation AUC has not risen for 50 rounds.
#
# Boosting starts every case near the base rate and moves it a little with each tree. AUC depends only on the order of
# the scores, so stopping on AUC can end training while they are still bunched in the middle. That is why we add Platt
# scaling, on the validation set, which stretches them again.


# %% tags=["method"]
def fit_meta_learner(
    kind: Literal["logistic", "xgboost"],
    features: np.ndarray,
    labels: np.ndarray,
    *,
    validation_features: np.ndarray,
    validation_labels: np.ndarray,
    variant: str,
    seed: int,
) -> Pipeline:
    follows_text = variant == "paper"
    scaler = StandardScaler(with_mean=follows_text, with_std=follows_text).fit(features)
    if kind == "logistic":
        learner = LogisticRegression(max_iter=3000) if follows_text else CalibratedLogisticRegression()
        return make_pipeline(scaler, learner.fit(scaler.transform(features), labels))
    odds = labels.mean() / (1 - labels.mean())
    learner = XGBClassifier(
        n_estimators=500,
        learning_rate=0.02,
        max_depth=4,
        subsample=0.8,
        colsample_bytree=0.8,
        scale_pos_weight=1 / odds if follows_text else odds,
        early_stopping_rounds=50,
        eval_metric="auc",
        random_state=seed,
    )
    eval_set = [(scaler.transform(validation_features), validation_labels)]
    return make_pipeline(scaler, learner.fit(scaler.transform(features), labels, eval_set=eval_set, verbose=False))


# %% [markdown]
# ### Decision thresholds and the four configurations
#
# A threshold turns a probability into a decision. It is chosen on the validation set by one of two rules: the most
# specific threshold whose sensitivity is at least 95%, or the one that maximises Youden's
# $J = \text{sensitivity} + \text{specificity} - 1$. The paper compares four configurations, which it calls groups G1 to
# G4. G3 is its final model.


# %% tags=["method"]
@dataclass(frozen=True)
class StackConfig:
    meta_learner: str
    threshold_rule: str
    epochs: int
    learning_rate: float


THRESHOLD_RULES = {
    "95% sensitivity": partial(stats.sensitivity_threshold, target=0.95),
    "Youden": stats.youden_threshold,
}
STACK_CONFIGS = {
    "g1": StackConfig("logistic", "95% sensitivity", epochs=20, learning_rate=2e-4),
    "g2": StackConfig("xgboost", "95% sensitivity", epochs=20, learning_rate=3e-5),
    "g3": StackConfig("xgboost", "95% sensitivity", epochs=40, learning_rate=3e-5),
    "g4": StackConfig("logistic", "Youden", epochs=20, learning_rate=4e-4),
}

# %% [markdown]
# ### The stacking ensemble
#
# Nothing in this cell is fitted on a test image. Beside the stack it scores a baseline that the paper leaves out: the
# plain mean of the three networks, or *soft voting*, which needs no folds and no meta-learner.


# %% tags=["method"]
def predict_base_scores(
    base_models: dict[str, TrainingResult], backbones: dict[str, CachedBackbone], indices: np.ndarray
) -> dict[str, np.ndarray]:
    return {
        name: models.predict_probabilities(result.model, backbones[name].activations, indices)
        for name, result in base_models.items()
    }


@dataclass(frozen=True)
class Stack:
    config: StackConfig
    base_models: dict[str, TrainingResult]
    meta_learner: Pipeline
    calibrator: Pipeline

    def predict_scores(self, backbones: dict[str, CachedBackbone], indices: np.ndarray) -> dict[str, np.ndarray]:
        """The scores of each base model, their "mean", the "stack" and the "calibrated" stack."""
        base_scores = predict_base_scores(self.base_models, backbones, indices)
        features = np.column_stack(list(base_scores.values()))
        stacked = self.meta_learner.predict_proba(features)[:, 1].astype(float)
        calibrated = self.calibrator.predict_proba(stacked[:, None])[:, 1]
        return base_scores | {"mean": features.mean(axis=1), "stack": stacked, "calibrated": calibrated}


def fit_stack(
    backbones: dict[str, CachedBackbone],
    labels: np.ndarray,
    split: Split,
    fold: np.ndarray,
    config: StackConfig,
    settings: Settings,
) -> Stack:
    training_config = TrainingConfig(
        epochs=math.ceil(config.epochs * settings.epoch_share),
        learning_rate=config.learning_rate * settings.learning_rate_scale,
        batch_size=settings.batch_size,
        weight_decay=1e-5,
        patience=10,
        min_delta=0.001,
    )
    out_of_fold_scores = []
    base_models = {}
    for name, backbone in backbones.items():
        scores, base_models[name] = fit_base_model(backbone, labels, split, fold, training_config, settings)
        out_of_fold_scores.append(scores)

    validation_features = np.column_stack(list(predict_base_scores(base_models, backbones, split.validation).values()))
    meta_learner = fit_meta_learner(
        config.meta_learner,
        np.column_stack(out_of_fold_scores),
        labels[split.train],
        validation_features=validation_features,
        validation_labels=labels[split.validation],
        variant=settings.variant,
        seed=settings.seed,
    )
    calibrator = stats.fit_calibrator(meta_learner.predict_proba(validation_features)[:, 1], labels[split.validation])
    return Stack(config, base_models, meta_learner, calibrator)


# %% [markdown]
# ### A baseline: the linear probe
#
# A *linear probe* is logistic regression on the frozen ImageNet features of one network, so no network is trained. The
# network and the strength of the regularisation are chosen on the validation set.


# %% tags=["method"]
def fit_probe(backbones: dict[str, CachedBackbone], labels: np.ndarray, split: Split) -> np.ndarray:
    """The linear probe's score for every image."""
    feature_sets = []
    for backbone in backbones.values():
        (features,) = models.compute_cached_activations(PooledFeatures(backbone.parts.tail), backbone.activations)
        feature_sets.append(np.asarray(features, np.float32))
    return models.fit_linear_probe(feature_sets, labels, split)


# %% [markdown]
# ### McNemar's test
#
# McNemar's test compares decisions. It uses only the images that one model gets right and the other wrong. If neither
# model is better, each is a coin toss. Duplicates of an image are not independent tosses, so we toss once for each
# group of related images, and compute exactly how often the two sides would be at least this uneven.


# %% tags=["method"]
def compute_mcnemar_p(a_is_correct: np.ndarray, b_is_correct: np.ndarray, groups: np.ndarray) -> float:
    """The two-sided p-value. When each case is its own group, this is the exact binomial test."""
    differences = np.bincount(groups, a_is_correct.astype(int) - b_is_correct).astype(int)
    smaller_total = min(differences[differences > 0].sum(), -differences[differences < 0].sum())
    null_pmf = np.ones(1)  # of one side's total, from 0 to smaller_total
    for size, count in zip(*np.unique(np.abs(differences[differences != 0]), return_counts=True), strict=True):
        size_pmf = np.zeros(size * count + 1)  # of the total from the `count` groups that differ by `size`
        size_pmf[::size] = binom.pmf(np.arange(count + 1), count, 0.5)
        null_pmf = np.convolve(null_pmf, size_pmf[: smaller_total + 1])[: smaller_total + 1]
    return min(1.0, 2 * float(null_pmf.sum()))


# %% [markdown]
# ### Two protocols
#
# | | `paper` | `strict` |
# |---|---|---|
# | Test set | The publisher's | The publisher's |
# | Training images that duplicate a test image, or show its lesion or patient where known | Kept | Dropped |
# | Validation set and folds | Split by image | Split by group |
# | Threshold of the single networks | 0.5, as in the authors' program | The same rule as the stack |
# | Intervals and tests | Treat images as independent | Treat groups as independent |
#
# One training run is one draw: another seed gives other initial weights and batches, and so other scores. This is *seed
# variance*. G3 is therefore trained with several seeds, on the same split and folds.


# %% tags=["method"]
@dataclass(frozen=True)
class Experiment:
    protocol: Protocol
    split: Split
    stacks: dict[str, Stack]  # by configuration
    repeats: dict[str, Stack]  # G3 again: "seed1", "seed2", ..., and "variant" for the other variant
    probe_scores: np.ndarray
    thresholds: dict[tuple[str, str], float]  # by configuration or repeat, and model


def run_protocol(
    dataset: Dataset, backbones: dict[str, CachedBackbone], protocol: Protocol, settings: Settings
) -> Experiment:
    split = data.split_dataset(dataset, protocol, settings.seed)
    fold = data.assign_folds(dataset, split.train, protocol, settings.folds, settings.seed)
    probe_scores = fit_probe(backbones, dataset.labels, split)
    fit = partial(fit_stack, backbones, dataset.labels, split, fold)
    stacks = {name: fit(config, settings) for name, config in STACK_CONFIGS.items()}

    changes = {f"seed{index}": {"seed": settings.seed + index} for index in range(1, settings.seed_count)}
    if settings.compare_variants and protocol == "paper":
        changes["variant"] = {"variant": "code" if settings.variant == "paper" else "paper"}
    repeats = {name: fit(STACK_CONFIGS["g3"], settings.model_copy(update=change)) for name, change in changes.items()}

    thresholds = {}
    for name, stack in (stacks | repeats).items():
        rule = THRESHOLD_RULES[stack.config.threshold_rule]
        choose_threshold = partial(rule, dataset.labels[split.validation])
        for model, scores in stack.predict_scores(backbones, split.validation).items():
            thresholds[name, model] = 0.5 if protocol == "paper" and model in backbones else choose_threshold(scores)
        thresholds[name, "probe"] = choose_threshold(probe_scores[split.validation])
    return Experiment(protocol, split, stacks, repeats, probe_scores, thresholds)


# %% [markdown]
# ## The experiments
#
# ### Running it
#
# The paper uses Kaggle's *Melanoma Skin Cancer Dataset of 10000 Images*, compiled by Javid mainly from ISIC and
# HAM10000. This run uses the images below.

# %% tags=["keep-output"]
for backbone_name, layer_count in zip(settings.backbones, settings.trainable_layers, strict=True):
    models.split_backbone(models.load_backbone(backbone_name), layer_count)  # checks layer_count before the slow work

main_dataset = data.load_chapter_dataset(settings, size=settings.image_size)
notebook.show_problems(main_dataset)
example_indices = np.concatenate([np.flatnonzero(main_dataset.labels == label)[::7][:6] for label in (0, 1)])
example_titles = [main_dataset.classes[label] for label in main_dataset.labels[example_indices]]
plots.image_grid(main_dataset.pixels[example_indices], example_titles)
notebook.show_figure("Some images of each class.")

# %% [markdown]
# The next cells run the trunks, and then do the training for each protocol. Training saves checkpoints, so running it
# again, or after an interruption, repeats no finished epoch. Edit a method cell and only the affected networks are
# retrained.

# %%
cached_backbones = cache_backbones(main_dataset.pixels, settings)
run_experiment = partial(run_protocol, main_dataset, cached_backbones, settings=settings)

# %%
paper_experiment = run_experiment("paper") if "paper" in settings.protocols else None

# %%
strict_experiment = run_experiment("strict") if "strict" in settings.protocols else None

# %% [markdown]
# Only now is the test set scored, once, with every threshold fixed.


# %%
def get_model_name(config_name: str, model: str) -> str:
    """The name of `model` in the record. The paper's final model is "proposed"."""
    if config_name not in STACK_CONFIGS:  # a repeat of G3
        return f"{get_model_name('g3', model)}_{config_name}"
    return "proposed" if (config_name, model) == ("g3", "stack") else f"{config_name}_{model}"


def evaluate_experiment(experiment: Experiment) -> Evaluation:
    test_indices = experiment.split.test
    predictions = {
        get_model_name(name, model): records.apply_threshold(scores, experiment.thresholds[name, model])
        for name, stack in (experiment.stacks | experiment.repeats).items()
        for model, scores in stack.predict_scores(cached_backbones, test_indices).items()
    }
    probe_scores = experiment.probe_scores[test_indices]
    predictions["linear_probe"] = records.apply_threshold(probe_scores, experiment.thresholds["g3", "probe"])
    return records.build_evaluation(main_dataset, test_indices, experiment.protocol, predictions)


experiments = [experiment for experiment in (paper_experiment, strict_experiment) if experiment]
evaluations = [evaluate_experiment(experiment) for experiment in experiments]
final_experiment = experiments[-1]
final_evaluation = evaluations[-1]
final_stack = final_experiment.stacks["g3"]
validation_indices = final_experiment.split.validation
notebook.show_small_sample_note(main_dataset.labels[validation_indices], main_dataset.groups[validation_indices])

# %% [markdown]
# ### Explainability: Grad-CAM and SHAP
#
# **Grad-CAM** shows where a network looked. It weights each channel $A^k$ of the last feature map by $\alpha_k$, the
# mean gradient of the logit over that channel, and keeps what is positive: $\operatorname{ReLU}(\sum_k \alpha_k A^k)$.
# For a case that the stack calls benign we flip the logit's sign, so the map always shows evidence for the prediction.


# %% jupyter={"source_hidden": true} tags=["hide-input", "keep-output"]
def compute_heatmap(name: str, case: int, is_positive: bool) -> np.ndarray:
    network = final_stack.base_models[name].model
    activations = cached_backbones[name].activations
    index = final_experiment.split.test[case]
    return models.compute_grad_cam(network, network.features.last_map, activations, index, is_positive)


test_images = main_dataset.pixels[final_experiment.split.test]
members = {f"g3_{name}": name for name in cached_backbones}
notebook.show_member_grad_cam(compute_heatmap, test_images, final_evaluation, "proposed", members)

# %% [markdown]
# Keep the case and switch the network: do the three agree? The map of one of these CNNs has one cell for every 32
# pixels, so it can show whether the network looked at the lesion or at a corner, but not which structure mattered.
#
# **SHAP** shows which inputs the meta-learner relied on. With three inputs, the Shapley values can be computed exactly:
# each is one network's contribution to the difference between this case's probability and the average one.

# %%
background = pd.DataFrame(predict_base_scores(final_stack.base_models, cached_backbones, validation_indices))
test_features = pd.DataFrame(final_evaluation.get_scores(members))
masker = shap.maskers.Independent(background.to_numpy(), max_samples=100)
explainer = shap.ExactExplainer(lambda features: final_stack.meta_learner.predict_proba(features)[:, 1], masker)
explanation = explainer(test_features.to_numpy(float), silent=True)
shapley_values = pd.DataFrame(explanation.values.round(5), columns=test_features.columns)

# %% [markdown]
# ### Saving the run
#
# The calibrated G3 stack goes into one *bundle* file, which `derm predict` can apply to new images. The scores and
# curves go into a *record*, from which every table and figure below is computed.


# %% tags=["method"]
def build_bundle(experiment: Experiment, backbones: dict[str, CachedBackbone], dataset: Dataset) -> Bundle:
    stack = experiment.stacks["g3"]
    members = [
        EnsembleMember(backbone.name, backbone.trainable_layers, backbone.parts.trunk, stack.base_models[name].model)
        for name, backbone in backbones.items()
    ]
    return Bundle(
        members=members,
        steps=serialize_estimators(stack.meta_learner, stack.calibrator),
        threshold=experiment.thresholds["g3", "calibrated"],
        classes=list(dataset.classes),
        image_size=dataset.pixels.shape[1],
        metadata={
            "chapter": "stacking",
            "model": "g3_calibrated",
            "dataset": dataset.name,
            "protocol": experiment.protocol,
        },
    ).with_reference(dataset.pixels, dataset.groups, experiment.split.validation)  # to flag inputs unlike these


# %% tags=["demo-output"]
bundle_path = settings.output_dir / "stacking.bundle"
save_bundle(build_bundle(final_experiment, cached_backbones, main_dataset), bundle_path)
bundle = load_bundle(bundle_path)
bundle_error = np.abs(bundle.probabilities(test_images[:32]) - final_evaluation.models["g3_calibrated"].score[:32])
print(f"Largest difference between the bundle and this notebook: {bundle_error.max():.0e}")

# %% [markdown]
# The bundle also gives the whole stack's Grad-CAM map. Where the lesion's outline is known, we can measure it: how much
# of the heat falls inside the lesion, against the fraction of the image that the lesion covers?

# %% tags=["keep-output"]
explanation_tables = notebook.explain_model(bundle, main_dataset, final_experiment.split.test)

# %% [markdown]
# A run can count against a paper only if the implementation works. The *validity checks* ask that on validation images:
# every network must learn, and the meta-learner must not be worse than its weakest input.


# %% jupyter={"source_hidden": true} tags=["hide-input"]
def check_validity(experiment: Experiment) -> list[records.ValidityCheck]:
    indices = experiment.split.validation
    stack = experiment.stacks["g3"]
    scores = stack.predict_scores(cached_backbones, indices)
    aucs = {model: stats.compute_auc(main_dataset.labels[indices], values) for model, values in scores.items()}
    weakest_auc = min(aucs[name] for name in stack.base_models)
    smallest_rise = min(
        aucs[name] - result.history["validation_auc"].iloc[0] for name, result in stack.base_models.items()
    )
    return [
        records.ValidityCheck(
            f"under {experiment.protocol}, every network improves on its first epoch",
            passed=all(result.best_epoch > 1 for result in stack.base_models.values()),
            detail=f"the smallest rise in validation AUC is {smallest_rise:z.3f}",
        ),
        records.ValidityCheck(
            f"under {experiment.protocol}, the stack is at least as good as its weakest network",
            passed=aucs["stack"] >= weakest_auc,
            detail=f"validation AUC {aucs['stack']:.3f} against {weakest_auc:.3f}",
        ),
    ]


stated = {"backbones": PAPER_BACKBONES, "image_size": 224, "folds": 5, "epoch_share": 1}
deviations = claims.list_deviations(settings, stated)
deviations += claims.list_data_deviations(main_dataset, "kaggle_melanoma", int(published["data"].sum()), 224)
if (settings.learning_rate_scale, settings.batch_size) != (1, 32):
    description = (
        f"the learning rates are multiplied by {settings.learning_rate_scale:g}, with batches of {settings.batch_size}"
    )
    deviations.append(records.Deviation("substituted", description))
followed_source = {"paper": "text", "code": "program"}[settings.variant]
deviations += [
    records.Deviation("substituted", "the pretrained weights are timm's, not Keras's"),
    records.Deviation(
        "assumed", f"the last {core.format_parameter_value(settings.trainable_layers)} layers are trained"
    ),
    records.Deviation(
        "assumed",
        f"where the paper's text and program differ, we follow the {followed_source}",
        alternative="variant" if paper_experiment and settings.compare_variants else None,
    ),
]
checks = [check for experiment in experiments for check in check_validity(experiment)]
boosting = pd.DataFrame(
    {
        "protocol": experiment.protocol,
        "model": get_model_name(name, "stack"),
        "trees": stack.meta_learner[-1].best_iteration + 1,
    }
    for experiment in experiments
    for name, stack in ({"g3": experiment.stacks["g3"]} | experiment.repeats).items()
)
history = pd.concat(
    result.history.assign(protocol=experiment.protocol, group=config_name, network=name, best_epoch=result.best_epoch)
    for experiment in experiments
    for config_name, stack in experiment.stacks.items()
    for name, result in stack.base_models.items()
)
split_counts = notebook.count_split_images(main_dataset, {each.protocol: each.split for each in experiments})
tables = {"counts": split_counts, "history": history, "shapley": shapley_values, "boosting": boosting}
this_run = records.finish_run(
    "stacking", settings, [main_dataset], evaluations, tables | explanation_tables, deviations, checks=checks
)
notebook.show_run_summary(this_run, ["proposed", "g3_calibrated", "g3_mean", "linear_probe"], index="protocol")
notebook.show_change_effect(settings, this_run)

# %% [markdown]
# ### Try your own image
#
# Put the path of a dermoscopic photograph into this cell. Nothing is uploaded, but the picture is saved in the
# notebook: clear the path and the output before you share it. After a `demo` run the model has seen only synthetic
# images, so its prediction shows how the tool works and nothing more.

# %% tags=["keep-output"]
my_image = None  # for example "~/Pictures/lesion.jpg"
probability = notebook.show_prediction(bundle, my_image)

# %% [markdown]
# ## The results


# %% jupyter={"source_hidden": true} tags=["remove-input"]
def compute_verdicts(record: Record) -> pd.DataFrame:
    pairs = zip(PAPER_BACKBONES, record.provenance["parameters"]["backbones"], strict=True)
    aliases = {f"{g}_{get_short_name(a)}": f"{g}_{get_short_name(b)}" for a, b in pairs for g in CONFIG_NAMES}
    return claims.compare_with_published(record, aliases)


(report,) = notebook.select_reported_records(settings, this_run, [recorded])
parameters = report.provenance["parameters"]
first = report.evaluations[0]  # under paper, if both protocols were run
last = report.evaluations[-1]  # under strict, if both protocols were run
is_comparable = report.dataset == "kaggle_melanoma" and first.protocol == "paper"
verdicts = compute_verdicts(report) if is_comparable else None
base_titles = {f"g3_{name}": name for name in map(get_short_name, parameters["backbones"])}
stack_titles = {get_model_name(name, "stack"): name.upper() for name in CONFIG_NAMES}

# %% [markdown]
# ### Validity checks

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_validity_checks([report])

# %% [markdown]
# ### Data and hyperparameters (the paper's Tables 1 and 2)

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_split_counts(report.tables["counts"], published["data"] if is_comparable else None)
config_rows = {
    name.upper(): {
        "Meta-learner": config.meta_learner,
        "Threshold rule": config.threshold_rule,
        "Epochs": f"{math.ceil(config.epochs * parameters['epoch_share'])} [{config.epochs}]",
        "Learning rate": f"{config.learning_rate * parameters['learning_rate_scale']:g} [{config.learning_rate:g}]",
    }
    for name, config in STACK_CONFIGS.items()
}
notebook.show_table(
    pd.DataFrame(config_rows).T.rename_axis("Configuration"),
    f"The configurations as run, with the published settings in brackets. Images are {parameters['image_size']} "
    f"pixels square, the batch size is {parameters['batch_size']}, and there are {parameters['folds']} folds.",
)

# %% [markdown]
# ### Four configurations, sixteen models (Table 3, Figures 4–7)

# %% jupyter={"source_hidden": true} tags=["remove-input"]
if is_comparable:
    notebook.show_published_values(verdicts.query("where == 'Table 3'"), METRICS)
grid_rows = {
    name.upper(): {get_model_name(name, model): model for model in [*base_titles.values(), "stack"]}
    for name in CONFIG_NAMES
}
notebook.show_metric_grid(report, grid_rows, ["auc", "sensitivity", "specificity"], verdicts)

# %% [markdown]
# Read the sensitivity column from `paper` to `strict`. Under `paper` only the stack has a tuned threshold, so it can
# look unlike its networks. `strict` gives every model the same rule, so a difference that disappears there was due to
# the thresholds.
#
# ### Learning curves of G3 (Figure 8)

# %% jupyter={"source_hidden": true} tags=["remove-input"]
g3_history = report.tables["history"].query("group == 'g3' and protocol == @first.protocol")
notebook.show_network_learning_curves(g3_history, f"The refitted networks under `{first.protocol}`.")

# %% [markdown]
# ### Significance tests: does the stack beat its networks? (Table 4)
#
# The paper compares the stack with its networks. It says that their differences in AUC are not statistically
# significant, though it prints no test for them. Here are the tests, with the two baselines. Under `strict` all the
# models have one threshold rule.

# %% jupyter={"source_hidden": true} tags=["remove-input"]
baseline_titles = base_titles | {"g3_mean": "mean of three", "linear_probe": "linear probe"}
TABLE_4_METRICS = ["auc", "accuracy", "sensitivity", "specificity", "f1"]
table_4 = notebook.build_model_table(report, last.protocol, {"proposed": "stack"} | baseline_titles, TABLE_4_METRICS)
notebook.show_table(table_4, f"G3 under the {last.protocol} protocol, with 95% intervals.")
notebook.show_paired_tests(last, "proposed", "stack", baseline_titles, compute_mcnemar_p)

# %% [markdown]
# ### The confusion matrix of G3 (Table 5, Figure 9)

# %% jupyter={"source_hidden": true} tags=["remove-input"]
sensitivity = notebook.build_model_table(report, first.protocol, {"proposed": "stack"}, ["sensitivity"]).iloc[0, 0]
published_note = f", and the paper's is {published['proposed', 'sensitivity']:.3f}" if is_comparable else ""
notebook.show_markdown(
    f"The threshold was set for 95% sensitivity on the validation set. On the test set its sensitivity is "
    f"{sensitivity}{published_note}. A threshold meets its target only on images like those that it was chosen on."
)
notebook.show_protocol_confusion(
    report, "proposed", "the final stack", published["proposed"] if is_comparable else None
)

# %% [markdown]
# ### The configurations compared (Figures 10 and 11, Table 7)

# %% jupyter={"source_hidden": true} tags=["remove-input"]
caption = "ROC and precision–recall curves of the four stacks, with 95% bands."
notebook.show_classifier_panel(first, stack_titles, caption, panels=("roc", "precision_recall"))
notebook.show_metric_intervals(report, first.protocol, stack_titles, METRICS, "Six metrics of the four stacks.")
table_7 = notebook.build_pairwise_delong_table(report.evaluations, stack_titles)
if is_comparable:
    published_p = [published[f"{a}_vs_{b}", "delong_p"] for a, b in combinations(CONFIG_NAMES, 2)]
    table_7.insert(0, "Published", [core.format_p_value(p) for p in published_p])
notebook.show_table(table_7, "DeLong p-values, not corrected for the six comparisons.")

# %% [markdown]
# The configurations change several things at once. G1 and G4 differ in both threshold rule and learning rate, and a
# threshold cannot change an AUC, so any gap between their curves is due to the learning rate or to chance.
#
# ### Calibration and confidence intervals (Tables 6 and 8, Figure 12)

# %% jupyter={"source_hidden": true} tags=["remove-input"]
calibration_titles = {"proposed": "stack", "g3_calibrated": "calibrated stack"}
table_6_titles = base_titles | calibration_titles | {"g3_mean": "mean of three"}
table_6 = notebook.build_model_table(report, first.protocol, table_6_titles, ["auc", "brier", "ece"])
if is_comparable:
    rows = [published[f"g3_{get_short_name(name)}"] for name in PAPER_BACKBONES] + [published["proposed"]]
    published_aucs = [core.format_estimate(*row[["auc", "auc_ci_low", "auc_ci_high"]]) for row in rows]
    table_6.insert(1, "Published AUC", [*published_aucs, "", ""])
    table_6.insert(3, "Published Brier", [*(core.format_number(row["brier"]) for row in rows), "", ""])
notebook.show_table(table_6, f"G3 under the {first.protocol} protocol, with 95% class-stratified bootstrap intervals.")
stack_scores = first.models["proposed"].score
notebook.show_markdown(f"The stack's probabilities run from {stack_scores.min():.2f} to {stack_scores.max():.2f}.")
for titles, subject in [(base_titles, "three networks"), (calibration_titles, "stack before and after Platt scaling")]:
    caption = f"Calibration plot of the {subject}. The bars are 95% intervals."
    notebook.show_classifier_panel(first, titles, caption, panels=["calibration"])

# %% [markdown]
# A well-calibrated model follows the diagonal. The calibrator, like the threshold, is fitted on validation images.
# Where the test images are harder than those, it is overconfident on them. Compare it with the mean of three, which
# fits nothing.
#
# ### Seed variance and the authors' program
#
# The Brier score depends on where XGBoost stops: with few trees, every probability is still near the base rate. The
# stopping point follows small changes in validation AUC, so it can differ widely between seeds while the AUC does not.

# %% jupyter={"source_hidden": true} tags=["remove-input"]
if "boosting" in report.tables:
    other_source = {"paper": "program", "code": "text"}[parameters["variant"]]
    repeat_titles = {"proposed": "seed 1", "proposed_variant": f"seed 1, following the {other_source}"}
    repeat_titles |= {f"proposed_seed{index}": f"seed {index + 1}" for index in range(1, parameters["seed_count"])}
    tree_counts = report.tables["boosting"].set_index(["protocol", "model"])["trees"]
    repeat_table = core.format_metrics_table(report.metrics, ["protocol", "model"], ["auc", "sensitivity", "brier"])
    repeat_table = repeat_table.loc[tree_counts.index].assign(Trees=tree_counts).rename(index=repeat_titles)
    notebook.show_table(
        repeat_table.rename_axis(["Protocol", "Run"]), "The G3 stack, trained again, with 95% intervals."
    )
else:
    notebook.show_missing_result(report)

# %% [markdown]
# ### Shapley values of the meta-learner

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_shapley_values(report.tables["shapley"], last.get_scores(base_titles))

# %% [markdown]
# Each dot is a test image. A rising band means that the meta-learner follows that network, and the band's height says
# how far. Its thickness is the *interaction*: the part that depends on what the other two networks predicted, which is
# all that a stack can learn beyond a weighted vote.
#
# ### Grad-CAM maps (Table 9)
#
# The lesion is nearly always in the middle,
# so evidence along an edge comes from something else: a sign of [shortcut learning](leakage.ipynb).

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_explanations(report)

# %% [markdown]
# ### The entry for the scoreboard
#
# [The scoreboard](scoreboard.ipynb) runs G3 on the same folds as the other papers' methods. Its control is the plain mean.


# %% jupyter={"source_hidden": true} mystnb={"code_prompt_show": "Show the entry"} tags=["scoreboard", "hide-cell"]
def scoreboard_entry(settings: Settings) -> ScoreboardMethod:
    overrides = {
        "demo": {"folds": 2, "epoch_share": 0.075, "learning_rate_scale": 10, "image_size": 64},
        "laptop": {"folds": 3, "epoch_share": 0.075, "learning_rate_scale": 10},
        "gpu": {"folds": 3, "epoch_share": 0.075, "learning_rate_scale": 10},
        "paper": {},
    }[settings.profile]
    settings = settings.model_copy(update=overrides)

    def fit_models(backbones: dict[str, CachedBackbone], dataset: Dataset, split: Split) -> NamedScores:
        fold = data.assign_folds(dataset, split.train, "strict", settings.folds, settings.seed)
        stack = fit_stack(backbones, dataset.labels, split, fold, STACK_CONFIGS["g3"], settings)
        scores = stack.predict_scores(backbones, split.test)
        yield "proposed", scores["stack"]
        yield "control", scores["mean"]
        yield "probe", fit_probe(backbones, dataset.labels, split)[split.test]

    return ScoreboardMethod(
        title="Stacking",
        network=", ".join(name.partition(".")[0] for name in settings.backbones),
        image_size=settings.image_size,
        prepare=partial(cache_backbones, settings=settings),
        fit=fit_models,
        control="the mean of the three",
        changes=overrides,
    )


# %% [markdown]
# ## Deviations from the paper
#
# None of the code of the authors' program is used here.
#
# | What | The paper | Here | Why |
# |---|---|---|---|
# | Third network | DenseNet169 | DenseNet121, except in the `paper` profile | Smaller and faster |
# | Epochs | 20 or 40 | A quarter on `laptop`, and all on `gpu` and `paper` | There are over 200 trainings, and two cores |
# | Weights | ImageNet; Keras in the program | timm | The same architectures, but not all pretrained in the same way |
# | Frozen layers | "Selective fine-tuning" | The last 7, 6 and 5 layers with weights are trained | The program trains the last ten Keras layers, counting activations |
# | Dropout, early-stopping patience, refitting | Not stated | 0.5, 10 epochs, a sixth network | As in the program |
# | Head, loss, standardising | Text and program differ | The text | `variant = "code"` gives the program's, and `compare_variants` runs both |
# | Calibration inside the program's logistic meta-learner | scikit-learn's | `stats.fit_calibrator`, with `variant = "code"` | It cannot reverse a ranking. It is regularised in another way, so probabilities differ slightly |
# | Validation set | 20% | 20%, stratified | Gives the published counts exactly |
# | Early stopping of the fold models | Not stated | On the validation set | Stopping on the held-out fold would bias its predictions |
# | Bootstrap | No variant named | Percentiles of 2,000 class-stratified resamples | Keeps the test set's class sizes |
#
# `strict` removes the duplicates that we can find, but the Kaggle dataset has no lesion or patient ids, so two different
# photographs of one lesion can still fall on both sides. The dataset also mixes sources, and an image's source predicts
# its label, as [the data leakage chapter](leakage.ipynb) shows. Every score on it, ours included, is higher than a clinic
# would see.

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_deviations([report])

# %% [markdown]
# ## Exercises
#
# **1.** Half of the Kaggle test images are malignant. Suppose that the prevalence at a clinic is 1 in 50, and that
# sensitivity and specificity carry over. Write `compute_precision`. What fraction of the stack's positive predictions
# would be right?


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the solution"} tags=["hide-cell", "solution"]
def compute_precision(sensitivity: float, specificity: float, prevalence: float) -> float:
    """The fraction of positive predictions that are right, in a population with this `prevalence`."""
    true_positive_fraction = sensitivity * prevalence
    false_positive_fraction = (1 - specificity) * (1 - prevalence)
    return true_positive_fraction / (true_positive_fraction + false_positive_fraction)


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the check and the result"} tags=["hide-cell", "check", "raises-exception"]
assert math.isclose(compute_precision(0.9, 0.8, 0.1), 1 / 3), "Of 100 cases, 9 are true positives and 18 false."
stack_metrics = stats.all_metrics(last.label, last.models["proposed"].score, last.models["proposed"].predicted)
clinic_precision = compute_precision(stack_metrics["sensitivity"], stack_metrics["specificity"], 1 / 50)
notebook.show_markdown(
    f"By Bayes' rule, {clinic_precision:.0%}, against a precision of {stack_metrics['precision']:.0%} on the test set. "
    "Precision belongs to the population as much as to the model."
)

# %% [markdown]
# **2.** The paper's stack has a higher sensitivity than its networks, but the authors' program gives them a threshold
# of 0.5 and tunes the stack's. Write `count_errors`. Does the stack still stand out when all four G3 models get 0.5?


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the solution"} tags=["hide-cell", "solution"]
def count_errors(labels: np.ndarray, scores: np.ndarray, threshold: float) -> tuple[int, int]:
    """The numbers of false negatives and false positives. A score of at least `threshold` is positive."""
    is_positive = scores >= threshold
    return int((~is_positive & (labels == 1)).sum()), int((is_positive & (labels == 0)).sum())


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the check and the result"} tags=["hide-cell", "check", "raises-exception"]
worked_errors = count_errors(np.array([1, 1, 0, 0, 0]), np.array([0.5, 0.2, 0.9, 0.6, 0.1]), 0.5)
assert worked_errors == (1, 2), f"Expected one false negative and two false positives, not {worked_errors}."
error_scores = last.get_scores(base_titles | {"proposed": "stack"})
error_counts = {title: count_errors(last.label, scores, 0.5) for title, scores in error_scores.items()}
error_counts["stack, tuned threshold"] = count_errors(
    last.label, error_scores["stack"], last.models["proposed"].threshold
)
notebook.show_table(
    pd.DataFrame(error_counts, index=["False negatives", "False positives"]).T.rename_axis("Model"),
    "Errors at 0.5, and in the last row at the stack's tuned threshold. Compare models only under one threshold rule.",
)

# %% [markdown]
# **3.** An ensemble gains only where its members disagree. Write `count_shared_errors`. How many test images do all
# three networks get wrong, and how many would that be if their errors were independent?


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the solution"} tags=["hide-cell", "solution"]
def count_shared_errors(is_error: np.ndarray) -> tuple[int, float]:
    """For `is_error` [cases, models]: the cases that every model gets wrong, and their expected count if independent."""
    return int(is_error.all(axis=1).sum()), float(len(is_error) * is_error.mean(axis=0).prod())


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the check and the result"} tags=["hide-cell", "check", "raises-exception"]
worked_counts = count_shared_errors(np.array([[1, 1], [1, 0], [0, 0], [0, 0]], bool))
assert worked_counts == (1, 0.5), f"One shared error, and 4 x 1/2 x 1/4 expected, not {worked_counts}."
network_errors = np.column_stack([(last.models[model].score >= 0.5) != last.label for model in base_titles])
shared_count, independent_count = count_shared_errors(network_errors)
notebook.show_markdown(
    f"All three are wrong on {shared_count} images. Independent errors would give {independent_count:.1f}. Networks that "
    "learn from the same images fail on the same images, and no way of combining them can correct those."
)

# %% [markdown]
# ## Terms and sources
#
# This chapter's entries in the [glossary](../book/glossary.md) and the [bibliography](../book/bibliography.md).

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_entries(
    "glossary",
    "Backbone",
    "Ensemble",
    "Stacking",
    "Meta-learner",
    "Out-of-fold prediction",
    "Early stopping",
    "Platt scaling",
    "DeLong's test",
    "p-value",
    "Grad-CAM",
    "SHAP",
)
notebook.show_markdown("**Sources**")
sources = ["The stacking paper 2026", "Wolpert 1992", "Platt 1999", "DeLong 1988", "Selvaraju 2017", "Lundberg 2017"]
notebook.show_entries("bibliography", *sources)
