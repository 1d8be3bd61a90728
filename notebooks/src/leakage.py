# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Data leakage and shortcut learning
#
# A test score is a promise about patients whom the model has never seen. *Data leakage* is anything that lets the test
# set help to build the model, and it breaks that promise without leaving a mark on the result. This chapter holds one
# model fixed, and makes the common mistakes one at a time.
#
# **You will learn to:**
#
# - spot the steps that must come after the split;
# - measure how far each mistake inflates a score, on a large dataset and on a small one;
# - test a dataset for shortcuts, by occluding the lesion.

# %% mystnb={"code_prompt_show": "Show the parameters"} tags=["parameters", "hide-cell"]
profile = None  # demo, laptop, gpu or paper; by default demo, or laptop on real images. It sets parameters left at None
dataset = None  # the name of a published dataset, or the path of your own images
positive = None  # the positive class of your own images, if it cannot be inferred from the class names
image_column = None  # the column of your label table that names the images, if it is not detected
label_column = None  # the column of your label table that holds the labels, if it is not detected
group_column = None  # the column of your label table that holds patient ids, if it is not detected
experiments = None  # the experiments to run: "mistakes", "shortcuts" or "mistakes,shortcuts"
backbone = None  # the timm name of the frozen network that extracts features
image_size = None  # the side of the network's input, in pixels
epochs = None  # the number of epochs for which the small network is trained
folds = None  # the number of cross-validation folds
copies = None  # the number of augmented copies of each image
kept_features = None  # the number of features that feature selection retains
runs = None  # the number of training runs from which the best is selected
study_size = None  # the number of images in each small study
seed = None  # the random seed of the splits, the augmentation and the models
frozen_batch_size = None  # the batch size of frozen networks; lower it if memory runs out
report_on = None  # "auto" shows the recorded runs under "The results" in place of a run on synthetic data
output_dir = None  # the directory for the run record; by default a new one under ./runs

# %% jupyter={"source_hidden": true} mystnb={"code_prompt_show": "Show the profiles"} tags=["settings", "hide-cell"]
from typing import Literal

from pydantic import Field

from derm_utils.core import ChapterSettings, CommaSeparated, read_parameters


class Settings(ChapterSettings):
    dataset: str = "ham10000"
    experiments: CommaSeparated[Literal["mistakes", "shortcuts"]] = ["mistakes", "shortcuts"]
    backbone: str = "tf_efficientnetv2_b0.in1k"
    image_size: int = Field(224, ge=32, le=1024)
    epochs: int = Field(15, ge=1)
    folds: int = Field(5, ge=3)
    copies: int = Field(2, ge=1)
    kept_features: int = Field(20, ge=1)
    runs: int = Field(10, ge=2)
    study_size: int = Field(200, ge=50)


PROFILES = {
    "demo": {"dataset": "drawn", "image_size": 64, "epochs": 6, "folds": 3, "copies": 1, "runs": 3},
    "laptop": {},
    "gpu": {},
    "paper": {},
}
settings = read_parameters(Settings, PROFILES, globals())

# %% jupyter={"source_hidden": true} mystnb={"code_prompt_show": "Show the imports"} tags=["imports", "hide-cell"]
import warnings
from dataclasses import dataclass, replace

import cv2
import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from derm_utils import core, notebook, plots, records, stats
from derm_utils.data import Augmentation, Dataset, assign_folds, decode_image, load_chapter_dataset, split_dataset
from derm_utils.models import extract_augmented_features, extract_features, extract_transformed_features

plots.use_style()
warnings.filterwarnings("ignore", category=ConvergenceWarning)  # the network stops after a fixed number of epochs

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.initialize_notebook(settings)
notebook.register_titles(
    {
        "network": "neural network",
        "logistic": "logistic regression",
        "nearest_neighbour": "nearest neighbour",
        "split_by_image": "split by image",
        "oversample_before": "oversample first",
        "three_mistakes": "three mistakes",
    }
)

# %% [markdown]
# ## The verdict

# %% jupyter={"source_hidden": true} tags=["remove-input"]
ham_record = records.recorded_run("leakage", "ham10000")
kaggle_record = records.recorded_run("leakage", "kaggle_melanoma")
if ham_record and kaggle_record:
    aucs = ham_record.metrics.query("model == 'network' and metric == 'auc'").set_index("protocol")["value"]
    f1_scores = ham_record.metrics.query("model == 'network' and metric == 'f1'").set_index("protocol")["value"]
    shortcut_aucs = core.format_metrics_table(kaggle_record.metrics, ["model"], ["auc"])["auc"]
    notebook.show_markdown(
        f"**On HAM10000, one model's melanoma F1 is {f1_scores['strict']:.3f} or {f1_scores['three_mistakes']:.3f}, "
        "depending only on how it is tested.** Three mistakes together make that difference, and move its AUC from "
        f"{aucs['strict']:.3f} to {aucs['three_mistakes']:.3f}. On the Kaggle dataset, with no mistake made, whole "
        f"images give AUC {shortcut_aucs['whole_image']}, their outer frames alone give {shortcut_aucs['frame']}, and "
        f"the colours of their four corners give {shortcut_aucs['corners']}."
    )
    notebook.show_inflation_summary(
        ham_record,
        "What each mistake adds, melanoma against the rest, with 95% intervals. A small study has about "
        f"{ham_record.provenance['parameters']['study_size']} images.",
    )
else:
    notebook.show_markdown(
        "No run on real images is recorded. `derm run leakage --profile laptop --record` records one."
    )

# %% [markdown]
# ## The idea
#
# Every step that looks at data learns from it: copying the minority class, ranking features, picking a threshold, keeping
# the best run. The rule is the same for all of them. **Split first, and give every such step the training side only.**
#
# ![Two pipelines. In the leaky one, images are copied, selected from and tuned on before the split, so the test set has shaped the model. In the strict one, groups are split first, and the test set meets the model only once, at the end.](../book/figures/leakage.svg)
#
# ### Feature selection on pure noise
#
# Here are 60 cases with 5,000 random features and arbitrary labels, so there is nothing to learn. Select the 20 features
# that best separate the classes, and cross-validate a classifier on them.

# %%
noise = np.random.default_rng(0).normal(size=(60, 5000))
toy_labels = np.arange(60) % 2
selected_noise = SelectKBest(k=20).fit_transform(noise, toy_labels)
selecting_classifier = make_pipeline(SelectKBest(k=20), LogisticRegression())
accuracies = {
    "on all rows, then cross-validated": cross_val_score(LogisticRegression(), selected_noise, toy_labels).mean(),
    "inside each training fold": cross_val_score(selecting_classifier, noise, toy_labels).mean(),
}
accuracy_table = pd.Series(accuracies).rename_axis("Features selected").to_frame("Accuracy")
notebook.show_table(accuracy_table, "Accuracy on pure noise. Guessing gives 0.5.", source=notebook.TOY)

# %% [markdown]
# Among 5,000 columns, some match the labels by chance. The selection found those that match on the test rows too, because
# it was shown the test rows. The classifier never saw one, and the cross-validation looks correct.
#
# ## The method
#
# ### One model
#
# A frozen ImageNet network turns each image into features, and a small neural network learns from them. Like the
# papers' models, it is large enough to memorise its training images, which is called *overfitting*. Its settings never
# change in this chapter. Two other models are here for one side experiment.

# %% tags=["method"]
EPOCHS = settings.epochs


def build_model(name: str, seed: int) -> Pipeline:
    classifiers = {
        "network": MLPClassifier((64,), batch_size=32, learning_rate_init=0.003, max_iter=EPOCHS, random_state=seed),
        "logistic": LogisticRegression(alpha=100, max_iter=1000),
        "nearest_neighbour": KNeighborsClassifier(1),
    }
    return make_pipeline(StandardScaler(), classifiers[name])


# %% [markdown]
# ### A configurable pipeline
#
# `PipelineConfig()` is the `strict` protocol. A step can come `"before"` the split, which leaks, or `"after"` it, on the
# training rows alone, which is sound.

# %% tags=["method"]
type Stage = Literal["never", "before", "after"]


@dataclass(frozen=True)
class PipelineConfig:
    split_by: Literal["group", "image"] = "group"
    augment: Stage = "never"
    oversample: Stage = "never"
    select_features: Stage = "never"
    run_count: int = 1
    select_run_on: Literal["validation", "test"] = "validation"
    select_threshold_on: Literal["validation", "test"] = "validation"
    balance_test: bool = False
    shuffle_labels: bool = False
    model: str = "network"


# %% [markdown]
# ### Data augmentation and oversampling
#
# With $n$ images, row $vn + i$ of the feature table is view $v$ of image $i$, and view 0 is the photograph itself. *Data
# augmentation* adds each image's other views, which are flipped, rotated and zoomed. *Oversampling* is a remedy for class
# imbalance: it repeats rows of the minority class until the classes are even. *Undersampling* drops rows of the majority
# class instead.


# %% tags=["method"]
@dataclass(frozen=True)
class FeatureTable:
    features: np.ndarray  # [view_count * image_count, channel_count]
    labels: np.ndarray  # one for each row
    image_count: int


def augment_and_oversample(
    table: FeatureTable, indices: np.ndarray, config: PipelineConfig, stage: Stage, rng: np.random.Generator
) -> np.ndarray:
    """`indices`, followed by the rows that `config` adds at `stage`."""
    if config.augment == stage:
        view_offsets = np.arange(0, len(table.labels), table.image_count)
        indices = (view_offsets[:, None] + indices).ravel()
    if config.oversample == stage:
        class_counts = np.bincount(table.labels[indices])
        minority_indices = indices[table.labels[indices] == class_counts.argmin()]
        indices = np.r_[indices, rng.choice(minority_indices, class_counts.max() - class_counts.min())]
    return indices


def undersample_indices(indices: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A subset of `indices` with as many rows of each class as the minority class has."""
    minority_count = np.bincount(labels[indices]).min()
    samples = [rng.choice(indices[labels[indices] == label], minority_count, replace=False) for label in (0, 1)]
    return np.concatenate(samples)


# %% [markdown]
# ### Fitting one fold
#
# The model learns from the training rows. The validation rows select among runs, and set the threshold that maximises
# Youden's $J = \text{sensitivity} + \text{specificity} - 1$. Look for the three places where an option lets the test
# rows in. Each is a single word.


# %% tags=["method"]
@dataclass(frozen=True)
class FittedModel:
    columns: np.ndarray  # the indices of the selected features
    classifier: Pipeline
    threshold: float = 0.5

    def compute_scores(self, table: FeatureTable, indices: np.ndarray) -> np.ndarray:
        return self.classifier.predict_proba(table.features[np.ix_(indices, self.columns)])[:, 1]


def fit_fold(
    table: FeatureTable, subsets: dict[str, np.ndarray], config: PipelineConfig, feature_count: int, seed: int
) -> FittedModel:
    """`subsets` maps "train", "validation" and "test" to row indices. Feature selection retains `feature_count`."""
    train_indices = augment_and_oversample(table, subsets["train"], config, "after", np.random.default_rng(seed))

    columns = np.arange(table.features.shape[1])
    if config.select_features != "never":
        indices = np.concatenate(list(subsets.values())) if config.select_features == "before" else train_indices
        selector = SelectKBest(k=feature_count).fit(table.features[indices], table.labels[indices])
        columns = selector.get_support(indices=True)

    train_features = table.features[np.ix_(train_indices, columns)]
    models = [
        FittedModel(columns, build_model(config.model, seed + run).fit(train_features, table.labels[train_indices]))
        for run in range(config.run_count)
    ]
    indices = subsets[config.select_run_on]
    best = max(models, key=lambda model: stats.compute_auc(table.labels[indices], model.compute_scores(table, indices)))

    indices = subsets[config.select_threshold_on]
    return replace(best, threshold=stats.youden_threshold(table.labels[indices], best.compute_scores(table, indices)))


# %% [markdown]
# ### Cross-validation
#
# Each fold is the test set once, with the next fold as its validation set. A row made before the split has a new file
# name and no lesion id, so it lands in any fold, whatever became of its original.


# %% tags=["method"]
def cross_validate(
    table: FeatureTable, image_folds: np.ndarray, config: PipelineConfig, feature_count: int, seed: int
) -> dict[str, np.ndarray]:
    """For each test row: the index of its source image, and its label, score, predicted class and fold."""
    rng = np.random.default_rng(seed)
    fold_count = image_folds.max() + 1
    indices = augment_and_oversample(table, np.arange(table.image_count), config, "before", rng)
    row_folds = np.r_[image_folds, rng.integers(fold_count, size=len(indices) - table.image_count)]

    results = []
    for fold in range(fold_count):
        offsets = (row_folds - fold) % fold_count
        subsets = {"train": indices[offsets > 1], "validation": indices[offsets == 1], "test": indices[offsets == 0]}
        model = fit_fold(table, subsets, config, feature_count, seed)
        test_indices = subsets["test"]
        if config.balance_test:
            test_indices = undersample_indices(test_indices, table.labels, rng)
        scores = model.compute_scores(table, test_indices)
        result = {
            "image": test_indices % table.image_count,
            "label": table.labels[test_indices],
            "score": scores,
            "predicted": (scores >= model.threshold).astype(int),
            "fold": np.full(len(scores), fold),
        }
        results.append(result)
    return {column: np.concatenate([result[column] for result in results]) for column in results[0]}


# %% [markdown]
# ### Large and small studies
#
# Some leaks shrink as the data grow, and two of the book's papers use PH2, which has 200 images. So we run everything
# twice: on the whole dataset, and on the same dataset divided into many small studies that share no group. Each study is
# cross-validated by itself, and their test predictions are pooled.


# %% tags=["method"]
def split_into_studies(data: Dataset, settings: Settings) -> list[np.ndarray]:
    """The image indices of as many studies as leaves each about two groups of the minority class in every fold."""
    minority_group_count = min(len(np.unique(data.groups[data.labels == label])) for label in (0, 1))
    study_count = min(len(data) // settings.study_size, minority_group_count // (2 * settings.folds))
    if study_count < 2:
        return []
    image_studies = assign_folds(data, np.arange(len(data)), "strict", study_count, settings.seed)
    return [np.flatnonzero(image_studies == study) for study in range(study_count)]


def run_pipeline(
    data: Dataset, view_features: np.ndarray, studies: list[np.ndarray], config: PipelineConfig, settings: Settings
) -> pd.DataFrame:
    """The test predictions of all `studies`. `view_features` is [view_count, image_count, channel_count]."""
    labels = data.labels.copy()
    if config.shuffle_labels:
        rng = np.random.default_rng(settings.seed)  # one generator, so that no two studies get the same permutation
        for indices in studies:
            labels[indices] = rng.permutation(labels[indices])
        data = replace(data, cases=data.cases.assign(label=labels))

    protocol = "strict" if config.split_by == "group" else "paper"
    results = []
    for study, indices in enumerate(studies):
        table = FeatureTable(
            features=np.concatenate(view_features[:, indices]),
            labels=np.tile(labels[indices], len(view_features)),
            image_count=len(indices),
        )
        folds = assign_folds(data, indices, protocol, settings.folds, settings.seed)
        result = core.compute_cached_arrays(cross_validate, table, folds, config, settings.kept_features, settings.seed)
        result["image"] = indices[result["image"]]
        result["fold"] = study * settings.folds + result["fold"]  # one fold number for each fitted model
        results.append(pd.DataFrame(result))
    return pd.concat(results, ignore_index=True)


def build_pipeline_evaluation(data: Dataset, results: pd.DataFrame, protocol: str, model: str) -> records.Evaluation:
    """The output of `run_pipeline` as an evaluation. Its labels may have been shuffled, so they replace the dataset's."""
    predictions = {model: records.Prediction(results["score"].to_numpy(np.float32), results["predicted"].to_numpy())}
    folds = results["fold"].to_numpy()
    evaluation = records.build_evaluation(data, results["image"].to_numpy(), protocol, predictions, folds)
    return replace(evaluation, label=results["label"].to_numpy())


# %% [markdown]
# ### Inflation, with a paired bootstrap interval
#
# Each flawed pipeline is compared with its baseline, which takes the same steps in the right order:
#
# $$\text{inflation} = \text{metric}(\text{flawed}) - \text{metric}(\text{baseline})$$
#
# The two may test different rows, but every row comes from some image. So we resample groups of images, and count each
# row as often as its image was sampled. The interval covers the sampling of the test cases, not the randomness of
# training. Each fold has its own model, so the code below computes the AUC from each score's rank within its fold.


# %% tags=["method"]
def bootstrap_metric(data: Dataset, results: pd.DataFrame, metric: str) -> tuple[float, np.ndarray]:
    """`metric` of `results`, and its bootstrap samples. Every call uses the same resamples, so they are paired."""
    ranks = build_pipeline_evaluation(data, results, "strict", "model").get_ranking_score("model")
    scorer = stats.Scorer(results["label"], ranks, results["predicted"])
    samples = [
        scorer.compute_weighted(image_weights[:, results["image"]], [metric])[metric]
        for image_weights in stats.generate_resample_weights(data.labels, data.groups, 2000, seed=0)
    ]
    return scorer.compute([metric])[metric], np.concatenate(samples)


def compute_inflation(
    data: Dataset, baseline: pd.DataFrame, flawed: pd.DataFrame, metric: str, reported_metric: str
) -> dict[str, float]:
    """`metric` of `baseline`, `reported_metric` of `flawed`, and their difference with its 95% interval."""
    baseline_value, baseline_samples = bootstrap_metric(data, baseline, metric)
    flawed_value, flawed_samples = bootstrap_metric(data, flawed, reported_metric)
    ci_low, ci_high = stats.compute_percentile_bounds(flawed_samples - baseline_samples)
    return {
        "honest": baseline_value,
        "mistaken": flawed_value,
        "value": flawed_value - baseline_value,
        "ci_low": ci_low,
        "ci_high": ci_high,
    }


# %% [markdown]
# ### Occluding the lesion
#
# A *shortcut* is a cue that predicts the label in one collection and has nothing to do with the disease: a clinic's
# lens, its lighting, its rulers and ink. No split can remove it, because it is in the test set too. To find one,
# *occlude* the lesion, that is, cover it up, and see what is left to learn.


# %% tags=["method"]
def compute_corner_colors(images: np.ndarray) -> np.ndarray:
    """Twelve features for each image: the mean colour of each corner, a sixteenth of a side wide."""
    width = images.shape[1] // 16
    edges = [slice(None, width), slice(-width, None)]
    return np.hstack([images[:, rows, columns].mean((1, 2)) for rows in edges for columns in edges]).astype(np.float32)


def occlude_center(images: np.ndarray) -> np.ndarray:
    """`images`, black except for a frame that is a tenth of a side wide."""
    width = images.shape[1] // 10
    occluded = np.array(images)
    occluded[:, width:-width, width:-width] = 0
    return occluded


def occlude_lesion(image: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """`image` with the bounding box of `mask` in black. Occluding only the mask would leave its outline to learn from."""
    left, top, width, height = cv2.boundingRect(mask.astype(np.uint8))
    occluded = np.array(image)
    occluded[top : top + height, left : left + width] = 0
    return occluded


# %% [markdown]
# ## The experiments

# %%
data = load_chapter_dataset(settings, size=settings.image_size)
notebook.show_problems(data)
features = extract_features(settings.backbone, data.pixels)

# %% [markdown]
# ### The mistakes
#
# Here is each mistake with its baseline, and the metric that it bears on most.

# %%
CONFIGS = {
    "strict": PipelineConfig(),
    "split_by_image": PipelineConfig(split_by="image"),
    "threshold_on_test": PipelineConfig(select_threshold_on="test"),
    "balanced_test": PipelineConfig(balance_test=True),
    "three_mistakes": PipelineConfig(split_by="image", augment="before", oversample="before"),
    "best_on_validation": PipelineConfig(run_count=settings.runs),
    "best_on_test": PipelineConfig(run_count=settings.runs, select_run_on="test"),
    "oversample_after": PipelineConfig(oversample="after"),
    "augment_after": PipelineConfig(augment="after"),
    "select_after": PipelineConfig(select_features="after"),
    "shuffled_select_after": PipelineConfig(select_features="after", shuffle_labels=True),
    "oversample_before": PipelineConfig(oversample="before"),
    "augment_before": PipelineConfig(augment="before"),
    "select_before": PipelineConfig(select_features="before"),
    "shuffled_select_before": PipelineConfig(select_features="before", shuffle_labels=True),
}
MISTAKES = {  # title: baseline config, flawed config, headline metric
    "Split by image": ("strict", "split_by_image", "auc"),
    "Oversample first": ("oversample_after", "oversample_before", "auc"),
    "Augment first": ("augment_after", "augment_before", "auc"),
    "Select features on all rows": ("select_after", "select_before", "auc"),
    "The same, with shuffled labels": ("shuffled_select_after", "shuffled_select_before", "auc"),
    "Keep the best run on the test set": ("best_on_validation", "best_on_test", "auc"),
    "Pick the threshold on the test set": ("strict", "threshold_on_test", "balanced_accuracy"),
    "Balance the test set": ("strict", "balanced_test", "f1"),
    "Report weighted F1": ("strict", "strict", "f1"),
    "Split by image, augment and oversample first": ("strict", "three_mistakes", "f1"),
}


def measure_mistakes(scale: str, results: dict[str, pd.DataFrame]) -> list[dict[str, object]]:
    """A row for each mistake and metric, from the `results` of each of CONFIGS."""
    rows = []
    for title, (baseline, flawed, headline_metric) in MISTAKES.items():
        for metric in ("auc", "balanced_accuracy", "f1"):
            reported_metric = "weighted_f1" if (title, metric) == ("Report weighted F1", "f1") else metric
            row = {"mistake": title, "scale": scale, "metric": metric, "is_headline": metric == headline_metric}
            rows.append(row | compute_inflation(data, results[baseline], results[flawed], metric, reported_metric))
    return rows


# %% [markdown]
# Every configuration runs at both scales. On the whole dataset we add three of the mistakes in pairs, and two other models.
# Completed studies are cached.

# %%
PAIRED_CONFIGS = {
    "image_and_augment": PipelineConfig(split_by="image", augment="before"),
    "image_and_oversample": PipelineConfig(split_by="image", oversample="before"),
    "augment_and_oversample": PipelineConfig(augment="before", oversample="before"),
}
OTHER_MODELS = ["logistic", "nearest_neighbour"]
OTHER_MODEL_PROTOCOLS = ["strict", "split_by_image", "oversample_before"]

mistake_evaluations = []
mistake_tables = {}
if "mistakes" in settings.experiments:
    augmentation = Augmentation(flips=True, rotation=30, zoom=0.1)
    augmented = extract_augmented_features(settings.backbone, data.pixels, augmentation, settings.copies, settings.seed)
    view_features = np.stack([features, *augmented])
    whole_dataset = [np.arange(len(data))]
    is_validation = assign_folds(data, whole_dataset[0], "strict", settings.folds, settings.seed) == 1
    notebook.show_small_sample_note(data.labels[is_validation], data.groups[is_validation])
    scales = {"whole set": ("network", whole_dataset)}
    if small_studies := split_into_studies(data, settings):
        scales["small studies"] = ("network_small", small_studies)

    inflation_rows = []
    for scale, (model, studies) in scales.items():
        results = {}
        for name, config in core.track_progress(CONFIGS.items(), scale):
            results[name] = run_pipeline(data, view_features, studies, config, settings)
            mistake_evaluations.append(build_pipeline_evaluation(data, results[name], name, model))
        inflation_rows += measure_mistakes(scale, results)
    mistake_tables["inflation"] = pd.DataFrame(inflation_rows)

    other_configs = list(PAIRED_CONFIGS.items())
    for model in OTHER_MODELS:
        other_configs += [(name, replace(CONFIGS[name], model=model)) for name in OTHER_MODEL_PROTOCOLS]
    for name, config in other_configs:
        result = run_pipeline(data, view_features, whole_dataset, config, settings)
        mistake_evaluations.append(build_pipeline_evaluation(data, result, name, config.model))

# %% [markdown]
# ### The shortcuts
#
# The same network, under `strict`, learns from less and less of each image. The box needs a segmentation mask for every
# lesion, so it is left out for datasets that have none.


# %% tags=["keep-output"]
def load_without_lesions(indices: np.ndarray) -> np.ndarray:
    masks = (decode_image(path, settings.image_size)[..., 0] > 0 for path in data.cases["mask"].iloc[indices])
    return np.stack([occlude_lesion(image, mask) for image, mask in zip(data.pixels[indices], masks, strict=True)])


def load_without_centers(indices: np.ndarray) -> np.ndarray:
    return occlude_center(data.pixels[indices])


shortcut_evaluations = []
shortcut_tables = {}
if "shortcuts" in settings.experiments:
    loaders = {"box": load_without_lesions} if (data.cases["mask"] != "").all() else {}
    loaders["frame"] = load_without_centers
    inputs = {"whole_image": features}
    for name, load_images in loaders.items():
        inputs[name] = extract_transformed_features(settings.backbone, len(data), load_images)
    inputs["corners"] = compute_corner_colors(data.pixels)

    split = split_dataset(data, "strict", settings.seed)
    notebook.show_small_sample_note(data.labels[split.validation], data.groups[split.validation])
    subsets = {"train": split.train, "validation": split.validation}
    predictions = {}
    for name, input_features in inputs.items():
        table = FeatureTable(input_features, data.labels, len(data))
        model = fit_fold(table, subsets, PipelineConfig(), settings.kept_features, settings.seed)
        predictions[name] = records.apply_threshold(model.compute_scores(table, split.test), model.threshold)
    shortcut_evaluations.append(records.build_evaluation(data, split.test, "strict", predictions))

    brightness = inputs["corners"].mean(axis=1)
    histogram = {"brightness": np.arange(8, 256, 16)}
    for label, column in enumerate(["negative", "positive"]):
        histogram[column], _ = np.histogram(brightness[data.labels == label], bins=16, range=(0, 256))
    shortcut_tables["corners"] = pd.DataFrame(histogram)

    example_indices = np.array([data.labels.argmin(), data.labels.argmax()])
    examples = [data.pixels[example_indices], *(load_images(example_indices) for load_images in loaders.values())]
    plots.image_grid(np.concatenate(examples), np.repeat(["whole image", *loaders], 2).tolist())
    notebook.show_figure(
        "A negative and a positive image, whole and with the lesion occluded. One more model sees only the colours of "
        "the corners."
    )

evaluations = mistake_evaluations + shortcut_evaluations
this_run = records.finish_run("leakage", settings, [data], evaluations, mistake_tables | shortcut_tables)
notebook.show_change_effect(settings, this_run)

# %% [markdown]
# ## The results

# %% jupyter={"source_hidden": true} tags=["remove-input"]
reports = notebook.select_reported_records(settings, this_run, [ham_record, kaggle_record])
report = next((record for record in reports if "inflation" in record.tables), None)
if report:
    notebook.show_inflation_plot(report)
else:
    notebook.show_markdown("This run left out the mistakes, so the next sections have no tables.")

# %% [markdown]
# ### Combined leaks
#
# Three of the mistakes, in any combination. The images and the model are the same in all eight runs.


# %% jupyter={"source_hidden": true} tags=["hide-input"]
def get_protocol(split_by: str, augment: Stage, oversample: Stage) -> str:
    protocols = {config: name for name, config in (CONFIGS | PAIRED_CONFIGS).items()}
    return protocols[PipelineConfig(split_by=split_by, augment=augment, oversample=oversample)]


if report:
    stages = {"no": "never", "yes": "before"}
    choices = {"Split by": {"group": "group", "image": "image"}, "Augment first": stages, "Oversample first": stages}
    notebook.show_protocol_selector(report, "network", choices, get_protocol)

# %% [markdown]
# Leave the split by group, and oversample first. Grouping is no protection here: a copy that is made before the split
# carries no lesion id, so it can land in any fold.
#
# ### Duplicates across the split
#
# A second photograph of a lesion, a rotated copy and an exact copy all do the same thing: they let the model recognise
# a test case, where it should have had to diagnose it. The closer the copy, the easier it is to recognise.

# %% jupyter={"source_hidden": true} tags=["remove-input"]
if report:
    notebook.show_inflation_table(report, ["Split by image", "Augment first", "Oversample first"], ["auc", "f1"])
    caption = "The same leaks with other models, on the whole dataset."
    notebook.show_protocol_table(report, [*OTHER_MODELS, "network"], OTHER_MODEL_PROTOCOLS, caption)
    caption = "ROC curves of the same network, tested strictly and with three mistakes."
    notebook.show_protocol_curves(report, "network", ["strict", "three_mistakes"], caption)

# %% [markdown]
# A leak rewards memorisation, so it can also change *which model wins*. Compare the nearest neighbour, which is all memory,
# with logistic regression under `strict`, and again after oversampling first. Oversampling first has a second effect as
# well: it balances the test set, which lifts F1 for any model.
#
# ### Selection bias: choosing on the test set
#
# The best of several options on the test set is best partly by chance, so its score is too high. This is *selection bias*.
# It is small on a large test set, and large on a small one. With shuffled labels there is nothing to learn, so all that
# rises clearly above 0.5 is leakage.

# %% jupyter={"source_hidden": true} tags=["remove-input"]
if report:
    mistakes = ["Select features on all rows", "The same, with shuffled labels", "Keep the best run on the test set"]
    notebook.show_inflation_table(report, mistakes, ["auc"])
    notebook.show_inflation_table(report, ["Pick the threshold on the test set"], ["balanced_accuracy"])

# %% [markdown]
# ### Class imbalance: balanced test sets and weighted F1
#
# These two leak nothing, and the model's predictions stay the same: they change the question. A balanced test set throws
# away most of the benign cases, and their false positives with them. Weighted F1 averages the F1 of both classes by their
# sizes, so it mostly reports on the easy majority class. Either is fair when it is declared, but neither can be set beside
# a melanoma F1 at natural prevalence.

# %% jupyter={"source_hidden": true} tags=["remove-input"]
if report:
    notebook.show_inflation_table(report, ["Balance the test set", "Report weighted F1"], ["auc", "f1"])

# %% [markdown]
# ### Shortcut learning: without the lesion

# %% jupyter={"source_hidden": true} tags=["remove-input"]
titles = {"whole_image": "whole image", "box": "lesion occluded", "frame": "frame only", "corners": "corner colours"}
if shortcut_reports := [record for record in reports if "corners" in record.tables]:
    notebook.show_shortcut_report(shortcut_reports, titles)

# %% [markdown]
# A score above chance here is not all due to the cameras. The box shows how large the lesion is, a large lesion reaches into
# the frame, and real skin tells of age and sun, all of which bear on the diagnosis. But a score that the corners alone can
# reach is the floor to hold in mind when you read any other score on that dataset.
#
# ## What this chapter does not show
#
# - **That any paper made these mistakes.** It shows what they would be worth. Each paper's chapter says what its text
#   does and does not tell us.
# - **The size of a leak for every model.** A network that is fine-tuned throughout can memorise more than this one.
# - **A dataset with no leak left.** HAM10000 has lesion ids but no patient ids, so two lesions of one patient can fall on
#   both sides even under `strict`. The Kaggle dataset has neither.
# - **The best score for these data.** In the recorded run, three folds in five train the model, and its settings were not
#   tuned.
#
# ## Exercises
#
# **1.** A model predicts "not melanoma" for everything. With 1 melanoma in 9 cases, what are its accuracy, its melanoma
# F1 and its weighted F1? Write `compute_majority_metrics`.


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the solution"} tags=["hide-cell", "solution"]
def compute_majority_metrics(prevalence: float) -> dict[str, float]:
    """The "accuracy", "f1" and "weighted_f1" of a model that always predicts negative, at `prevalence`."""
    accuracy = 1 - prevalence
    negative_f1 = 2 * accuracy / (2 * accuracy + prevalence)
    return {"accuracy": accuracy, "f1": 0.0, "weighted_f1": (1 - prevalence) * negative_f1}


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the check and the result"} tags=["hide-cell", "check", "raises-exception"]
for case_count in (3, 9):
    expected = stats.all_metrics(label=np.arange(case_count) == 0, score=[0.0] * case_count, predicted=[0] * case_count)
    actual = compute_majority_metrics(1 / case_count)
    for name in ("accuracy", "f1", "weighted_f1"):
        assert np.isclose(actual[name], expected[name]), f"With {case_count} cases, {name} is {expected[name]:.3f}."
notebook.show_table(
    pd.DataFrame([compute_majority_metrics(1 / 9)]),
    "A model that detects no melanoma at all, with 1 melanoma in 9 cases. Only the melanoma F1 reveals it.",
    source=notebook.TOY,
)

# %% [markdown]
# **2.** A clinic photographs each melanoma three times, and every other lesion once. Its images are split at random, 80 to
# 20. What fraction of each class's test images has a member of its group in the training set? Write
# `compute_leaked_fractions`, and apply it to the reported dataset too.


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the solution"} tags=["hide-cell", "solution"]
def compute_leaked_fractions(labels: np.ndarray, groups: np.ndarray, is_test: np.ndarray) -> list[float]:
    """For class 0 and class 1: the fraction of its test images whose group also has an image outside the test set."""
    is_leaked = np.isin(groups, groups[~is_test])
    return [float(is_leaked[is_test & (labels == label)].mean()) for label in (0, 1)]


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the check and the result"} tags=["hide-cell", "check", "raises-exception"]
worked_fractions = compute_leaked_fractions(
    labels=np.array([0, 0, 0, 0, 1, 1]),
    groups=np.array([0, 0, 1, 1, 2, 2]),
    is_test=np.array([True, True, True, False, True, False]),
)
assert np.allclose(worked_fractions, [1 / 3, 1]), "Groups 1 and 2 are divided, and group 0 is not."

clinic_groups = np.r_[np.arange(4000), np.repeat(np.arange(4000, 5000), 3)]
reported = reports[0].evaluations[0]
cohorts = {
    "The clinic": ((clinic_groups >= 4000).astype(int), clinic_groups),
    notebook.get_title(reported.dataset): (reported.label, reported.group),
}
rng = np.random.default_rng(0)
fractions = {}
for name, (labels, groups) in cohorts.items():
    fractions[name, "image"] = compute_leaked_fractions(labels, groups, rng.random(len(groups)) < 0.2)
    test_groups = np.concatenate([rng.permutation(np.unique(groups[labels == label]))[::5] for label in (0, 1)])
    fractions[name, "group"] = compute_leaked_fractions(labels, groups, np.isin(groups, test_groups))
expected_fractions = [0, 1 - 0.2**2]  # a melanoma leaks unless both of its other images are test images
assert np.allclose(fractions["The clinic", "image"], expected_fractions, atol=0.03), "Expect about 0 and 0.96."
assert np.allclose(fractions["The clinic", "group"], 0), "A split by group leaks nothing."
notebook.show_table(
    pd.DataFrame(fractions, ["Negative class", "Positive class"]).T.rename_axis(["Data", "Split by"]),
    "The fraction of test images whose group is also in the training set. A split by image leaks most in the class "
    "that is photographed most often. In the clinic a model could detect melanoma by recognising the lesion alone.",
    source=[reported, notebook.TOY],
)

# %% [markdown]
# **3.** Fifty models guess at random on a test set of 40 cases, 8 of them melanomas. What AUC does the best of them get?
# And with 2,000 cases? Write `simulate_best_auc`.


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the solution"} tags=["hide-cell", "solution"]
def simulate_best_auc(case_count: int, model_count: int, trial_count: int) -> float:
    """The best AUC of `model_count` random models, averaged over `trial_count` trials. One case in five is positive."""
    rng = np.random.default_rng(0)
    labels = np.arange(case_count) % 5 == 0
    aucs = [stats.compute_auc(labels, rng.random(case_count)) for _ in range(trial_count * model_count)]
    return float(np.reshape(aucs, (trial_count, model_count)).max(axis=1).mean())


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the check and the result"} tags=["hide-cell", "check", "raises-exception"]
assert abs(simulate_best_auc(40, 1, 200) - 0.5) < 0.04, "With nothing to select from, the mean AUC is 0.5."
best_aucs = {f"{case_count:,}": simulate_best_auc(case_count, 50, 10) for case_count in (40, 2000)}
# The largest of 50 normal values is 2.25 standard deviations above the mean, and these are 0.116 and 0.016.
assert np.allclose(list(best_aucs.values()), [0.76, 0.536], atol=[0.06, 0.015]), "Expect about 0.76 and 0.54."
notebook.show_table(
    pd.Series(best_aucs).rename_axis("Test cases").to_frame("Best AUC"),
    "The best of fifty random models. None knows anything, so all that exceeds 0.5 is selection bias.",
    source=notebook.TOY,
)

# %% [markdown]
# ## Terms and sources
#
# This chapter's entries in the [glossary](../book/glossary.md) and the [bibliography](../book/bibliography.md).

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_entries(
    "glossary",
    "Data leakage",
    "Protocol",
    "Cross-validation",
    "Validation set",
    "Data augmentation",
    "Oversampling",
    "Selection bias",
    "F1",
    "Balanced accuracy",
    "Shortcut learning",
)
notebook.show_markdown("**Sources**")
notebook.show_entries("bibliography", "Kapoor 2023", "Ambroise 2002", "Bissoto 2019", "Tschandl 2018")
