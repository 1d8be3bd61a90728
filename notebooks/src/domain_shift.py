# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Domain shift: a model for another clinic
#
# The fine-tuned model of [the last chapter](beyond.ipynb) does well on its own dataset, and much worse on another. This
# second half of that study looks for the causes, tests six remedies, and counts the labelled local cases that it takes
# to restore the threshold.

# %% mystnb={"code_prompt_show": "Show the parameters"} tags=["parameters", "hide-cell"]
profile = None  # demo, laptop, gpu or paper; by default demo, or laptop on real images. It sets parameters left at None
dataset = None  # the source: the name or the path of the main training dataset, which must have lesion masks
positive = None  # the positive class of your own images, when the class names do not identify it
image_column = None  # the column of your label table that names the images, if it is not detected
label_column = None  # the column of your label table that holds the labels, if it is not detected
group_column = None  # the column of your label table that holds patient ids, if it is not detected
target = None  # the name or path of the other clinic's dataset; "drawn" simulates clinics from the synthetic one
target_positive = None  # the positive class of `target`, when its class names do not identify it
pool_with = None  # comma-separated datasets to try as further sources, or "none"
never_train_on = None  # comma-separated datasets, besides `target`, whose images no source may contain, or "none"
backbones = None  # comma-separated timm names of the networks; the first one screens the remedies
learning_rates = None  # the peak learning rate for each of `backbones`
frozen_fraction = None  # the fraction of the layers of each of `backbones`, counted from the input, that is frozen
image_size = None  # the width and height at which the images are decoded, in pixels
input_size = None  # the width and height of a network's input, after any crop, in pixels
source_images = None  # the largest number of training images from each source
validation_images = None  # the largest number of the source's validation images
development_images = None  # the largest number of the target's training images, on which the remedies are chosen
localizer_steps = None  # the number of training steps of the lesion localiser
training_samples = None  # the number of samples seen in each fine-tuning
batch_size = None  # the number of images in a fine-tuning batch
view_count = None  # the number of flipped views that the final model averages, from 1 to 4
repeats = None  # the number of random samples of local cases for each point of the recalibration curve
seed = None  # the random seed of the samples and of training
frozen_batch_size = None  # the batch size of a frozen network; lower it if memory runs out
report_on = None  # "this_run", or "auto" to show the recorded run under "The results" after a run on synthetic data
output_dir = None  # the directory for the record; by default a new one under ./runs

# %% jupyter={"source_hidden": true} mystnb={"code_prompt_show": "Show the profiles"} tags=["settings", "hide-cell"]
from typing import Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from derm_utils.core import ChapterSettings, CommaSeparated, read_parameters


class Settings(ChapterSettings):
    """The defaults are the `paper` profile, for a GPU and full-size source images."""

    dataset: str = "ham10000"
    target: str = Field("isic2017", min_length=1)
    target_positive: str | None = None
    pool_with: CommaSeparated[str] = ["isic2020"]
    never_train_on: CommaSeparated[str] = ["isic2016"]
    backbones: CommaSeparated[str] = ["convnext_tiny.fb_in22k", "vit_small_patch14_dinov2.lvd142m"]
    learning_rates: CommaSeparated[PositiveFloat] = [2e-4, 2e-5]
    frozen_fraction: float = Field(0, ge=0, le=1)
    image_size: int = Field(448, ge=64, le=1024)
    input_size: int = Field(336, ge=32, le=1024)
    source_images: int = Field(8000, ge=20)
    validation_images: int = Field(2000, ge=20)
    development_images: int = Field(2000, ge=20)
    localizer_steps: PositiveInt = 4000
    training_samples: PositiveInt = 65_536
    batch_size: int = Field(32, ge=2)
    view_count: int = Field(4, ge=1, le=4)
    repeats: PositiveInt = 200

    @model_validator(mode="after")
    def check_consistency(self) -> Self:
        if len(self.learning_rates) != len(self.backbones):
            raise ValueError(f"learning_rates={self.learning_rates} needs one value for each of {self.backbones}.")
        if len({backbone.partition(".")[0] for backbone in self.backbones}) < len(self.backbones):
            raise ValueError(f"backbones={self.backbones} must name different architectures.")
        if self.target == "drawn" != self.dataset:
            raise ValueError(f"target='drawn' needs dataset='drawn', not {self.dataset!r}.")
        if self.target != "drawn" and self.target in (self.dataset, *self.pool_with):
            raise ValueError(f"target={self.target!r} must differ from dataset and from each of pool_with.")
        return self

    def get_input_sizes(self) -> dict[str, int | None]:
        return dict.fromkeys(self.backbones, self.input_size)


PROFILES = {
    "demo": {
        "dataset": "drawn",
        "target": "drawn",
        "pool_with": "none",
        "never_train_on": "none",
        "backbones": ["mobilenetv2_100.ra_in1k"],
        "learning_rates": [3e-4],
        "frozen_fraction": 0.7,
        "image_size": 64,
        "input_size": 48,
        "localizer_steps": 32,
        "training_samples": 96,
        "view_count": 2,
        "repeats": 10,
    },
    "laptop": {
        "backbones": ["convnext_tiny.fb_in22k"],
        "learning_rates": [2e-4],
        "frozen_fraction": 0.5,
        "image_size": 224,
        "input_size": 128,
        "source_images": 1500,
        "validation_images": 500,
        "development_images": 1200,
        "localizer_steps": 500,
        "training_samples": 3072,
        "view_count": 2,
    },
    "gpu": {"image_size": 224, "input_size": 224, "validation_images": 1000, "training_samples": 24_576},
    "paper": {},
}

settings = read_parameters(Settings, PROFILES, globals())

# %% jupyter={"source_hidden": true} mystnb={"code_prompt_show": "Show the imports"} tags=["imports", "hide-cell", "loads-beyond"]
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace

import cv2
import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor, nn
from torch.nn.functional import layer_norm

from derm_utils import core, data, models, notebook, plots, records, stats
from derm_utils.data import Dataset

beyond = core.load_definitions("beyond")  # the method cells of the last chapter
flip_randomly = beyond.flip_randomly  # a cached function that refers to `beyond` would have all of it in its key
plots.use_style()

# %% [markdown]
# ## The verdict

# %% jupyter={"source_hidden": true} tags=["remove-input"]
TARGET_AUC = 0.80  # fixed before any run
recorded_run = records.recorded_run("domain_shift", "ham10000")
if recorded_run:
    notebook.show_transfer_verdict(recorded_run, "proposed", "baseline", TARGET_AUC)
else:
    notebook.show_markdown("No run on real images is recorded. `derm run domain_shift --profile laptop --record` does.")

# %% [markdown]
# **You will learn to:**
#
# - measure the causes of a domain shift, both by observation and by intervention;
# - choose among remedies without touching the test set, and give each gain a paired interval;
# - recalibrate a model on local cases, and say how many that needs.

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.initialize_notebook(settings)
notebook.register_titles(
    {
        "baseline": "Baseline probe",
        "proposed": "Final model",
        "recalibrated": "Final model, recalibrated locally",
    }
)

# %% [markdown]
# ## The idea
#
# A model learns whatever separates the classes in its *source* data, including the habits of that clinic: its camera,
# its magnification, and which lesions it photographs at all. At a *target* clinic those habits differ, which is
# *domain shift*. There are two ways to prepare for it without training on any of the target's images, a task known as
# *domain generalisation*. We can remove a difference from every image, by cropping and by correcting its colour. Or we
# can show the network so much variety that it learns to ignore the difference.
#
# ![The source images train a localiser and a classifier. The target's development images choose among the remedies and recalibrate the threshold. The target's test images are scored once, at the end.](../book/figures/domain_shift.svg)
#
# Shift harms a model in two separate ways. The scores of the two classes can move *together*, which leaves the ranking
# intact and only displaces the threshold. Or they can move *towards each other*, which no threshold can undo. Here are
# both, on synthetic scores:

# %%
rng = np.random.default_rng(0)
toy_labels = (rng.random(20_000) < 0.2).astype(int)
toy_noise = rng.normal(size=20_000)
toy_scores = {
    "Source": 2 * toy_labels + toy_noise,
    "Target, all scores lower": 2 * toy_labels + toy_noise - 1,
    "Target, classes closer": toy_labels + toy_noise,
}
toy_threshold = stats.sensitivity_threshold(toy_labels, toy_scores["Source"])
toy_metrics = {name: stats.all_metrics(toy_labels, x, x >= toy_threshold) for name, x in toy_scores.items()}
notebook.show_table(
    pd.DataFrame(toy_metrics).T[["auc", "sensitivity", "specificity"]].rename_axis("Clinic"),
    "Two shifts, under the source's threshold. Both lose the same sensitivity, and only one loses AUC.",
    source=notebook.TOY,
)

# %% [markdown]
# So the study has two parts: better features for the ranking, then a few local labels for the threshold.
#
# ## The method
#
# ### Source, development and test images
#
# The source is HAM10000, and the target is ISIC 2017. **No network here trains on a target image, but the target's
# training images, with their labels, choose among the remedies.** We call them the *development* images. That is a
# weaker claim than a model that has never met the target, and it is why the target's test set is scored only once,
# after every choice.
#
# The ISIC collections overlap. So a lesion or patient of a source is dropped whole when any of its images duplicates
# one in the target, or in a dataset named by `never_train_on`. Where a source has more images than the profile allows,
# the sample favours its rarer class. HAM10000's own test fold is not used.


# %% tags=["method"]
@dataclass(frozen=True)
class StudyData:
    sources: list[Dataset]  # training images; the first is the main source
    validation: Dataset  # held-out images of the main source
    development: Dataset  # the target's training images
    removed_counts: list[int]  # for each source, the images that overlapped


def exclude_overlaps(source: Dataset, others: Sequence[Dataset]) -> np.ndarray:
    """The indices of the images of `source` whose group has no duplicate in any of `others`."""
    return data.get_non_overlapping_indices(source, np.concatenate([other.thumbnails for other in others]))


def sample_images(dataset: Dataset, indices: np.ndarray, count: int, seed: int, *, balance: bool = False) -> Dataset:
    """At most `count` of the images `indices`: at their own prevalence, or with the classes as equal as possible."""
    labels = dataset.labels[indices]
    if len(np.unique(labels)) < 2:
        raise core.DermError(f"Dataset {dataset.name!r} lacks a class once its overlapping images are removed.")
    quantiles = data.compute_stratified_quantiles(dataset, indices, "strict", seed)
    ranks = quantiles * np.bincount(labels)[labels] if balance else quantiles
    return data.select_images(dataset, np.sort(indices[np.argsort(ranks, kind="stable")[:count]]))


def build_study_data(
    sources: Sequence[Dataset], target: Dataset, excluded: Sequence[Dataset], settings: Settings
) -> StudyData:
    seed = settings.seed
    main, *pooled = sources
    main_indices = exclude_overlaps(main, [target, *excluded])
    split = data.split_dataset(main, "strict", seed)
    validation = sample_images(main, np.intersect1d(split.validation, main_indices), settings.validation_images, seed)
    training = [
        sample_images(main, np.intersect1d(split.train, main_indices), settings.source_images, seed, balance=True)
    ]
    removed_counts = [len(main) - len(main_indices)]
    for source in pooled:
        indices = exclude_overlaps(source, [target, *excluded, validation])
        training.append(sample_images(source, indices, settings.source_images, seed, balance=True))
        removed_counts.append(len(source) - len(indices))
    target_indices = data.split_dataset(target, "strict", seed).train
    development = sample_images(target, target_indices, settings.development_images, seed)
    return StudyData(training, validation, development, removed_counts)


# %% [markdown]
# The demo has only one dataset. So it divides the patients among three clinics, and photographs two of them
# differently.


# %% tags=["method"]
def imitate_other_camera(images: Tensor) -> Tensor:
    return data.add_artifacts(data.jitter_colors(data.shrink_lesions(images), strength=0.5))


def simulate_clinics(dataset: Dataset, seed: int) -> list[Dataset]:
    """A source, a second source and a target, with no group in common."""
    quantiles = data.compute_stratified_quantiles(dataset, np.arange(len(dataset)), "strict", seed)
    clinic_indices = np.digitize(quantiles, [0.4, 0.5])
    clinics = [data.select_images(dataset, np.flatnonzero(clinic_indices == index)) for index in range(3)]
    for index in (1, 2):
        pixels = data.apply_shift(imitate_other_camera, clinics[index].pixels, seed + index)
        thumbnails = data.resize_images(pixels, data.THUMBNAIL_SIZE)
        clinics[index] = replace(clinics[index], pixels=pixels, thumbnails=thumbnails)
    return clinics


# %% [markdown]
# ### Lesion segmentation, and cropping to the lesion
#
# A lesion that fills the frame at one clinic is a dot at another. A small *U-Net* learns from the source's masks to
# find it in a 64-pixel thumbnail. That is *segmentation*. This localiser must itself survive the shift, so its training
# images are shrunk, moved and recoloured, and given dark borders, rulers and stickers.


# %% tags=["method"]
def augment_with_masks(images: Tensor, masks: Tensor) -> tuple[Tensor, Tensor]:
    scales = data.sample_uniform(images, -1.2, 0.2).exp()
    centers = data.sample_uniform(images, -0.3, 0.3, 2)
    skin_colors = data.compute_edge_color(images)
    faded = skin_colors[:, None, None].lerp(images, data.sample_uniform(images, 0.4, 1.2, 1, 1, 1))
    layers = flip_randomly(torch.cat([faded, masks[..., None]], dim=3))
    layers = data.rescale_images(layers, scales, centers, fill=nn.functional.pad(skin_colors, (0, 1)))
    return data.add_artifacts(data.jitter_colors(layers[..., :3]), probability=0.4), layers[..., 3]


def train_localizer(source: Dataset, settings: Settings) -> nn.Module:
    indices, masks = data.load_thumbnail_masks(source)
    images = source.thumbnails[indices]
    return models.train_segmenter(images, masks, augment_with_masks, settings.localizer_steps, settings.seed)


# %% [markdown]
# The predicted mask can have several parts. We keep the one with the most probability near the centre, where a
# photographer puts the lesion. For its bounding box of width $w$ and height $h$, as fractions of the image, the crop is
# a square of side
#
# $$s = \operatorname{clip}\big(1.2 \max(w, h),\ 0.3,\ 1\big)$$
#
# The margin keeps the lesion's edge, and the lower limit stops a tiny lesion from becoming a blur.


# %% tags=["method"]
def find_crop(mask: np.ndarray) -> tuple[float, float, float]:
    """The left edge, top edge and side of the crop, as fractions, for the lesion probabilities `mask` [size, size]."""
    size = len(mask)
    _, components, boxes, _ = cv2.connectedComponentsWithStats((mask >= mask.max() / 2).astype(np.uint8))
    axis = np.linspace(-1, 1, size)
    central_mass = mask * np.exp(-2 * (axis[:, None] ** 2 + axis**2))
    best_component = 1 + np.bincount(components.ravel(), central_mass.ravel())[1:].argmax()  # 0 is the background
    left, top, width, height = boxes[best_component, :4] / size
    side = np.clip(1.2 * max(width, height), 0.3, 1)
    return np.clip(left + (width - side) / 2, 0, 1 - side), np.clip(top + (height - side) / 2, 0, 1 - side), side


def crop_to_lesions(images: np.ndarray, masks: np.ndarray, size: int) -> np.ndarray:
    crops = []
    for image, mask in zip(images, masks, strict=True):
        left, top, side = (int(fraction * len(image)) for fraction in find_crop(mask))
        crops.append(data.resize_images(image[None, top : top + side, left : left + side], size))
    return np.concatenate(crops)


# %% [markdown]
# ### Colour constancy
#
# Lamps and cameras tint a photograph. *Colour constancy* estimates the tint $e_c$ of each channel and divides it out.
# We use *shades of grey*, whose estimate lies between the mean and the brightest pixel:
#
# $$e_c = \Big(\operatorname{mean}_x I_c(x)^6\Big)^{1/6}$$
#
# A pipeline says which remedies are on, and prepares every image in the same way, whatever its clinic.


# %% tags=["method"]
@dataclass(frozen=True)
class PipelineConfig:
    localizer: nn.Module
    input_size: int
    crop: bool = False
    color_constancy: bool = False
    augment: bool = False
    pool: bool = False

    def prepare_images(self, dataset: Dataset) -> np.ndarray:
        if self.crop:
            masks = models.predict_masks(self.localizer, dataset.thumbnails)
            images = crop_to_lesions(dataset.pixels, masks, self.input_size)
        else:
            images = data.resize_images(dataset.pixels, self.input_size)
        return data.shades_of_grey(images) if self.color_constancy else images

    def select_sources(self, study: StudyData) -> list[Dataset]:
        return study.sources if self.pool else study.sources[:1]


# %% [markdown]
# ### Stronger colour and scale augmentation
#
# The last chapter's augmentation imitates the variation within a clinic. This one imitates that between clinics: its
# changes of colour are about twice as large, and include the saturation. It also blurs half of the images, as enlarging
# a small lesion does.


# %% tags=["method"]
def augment_strongly(images: Tensor) -> Tensor:
    """uint8 or float `images` [n, size, size, 3] to float images of the same shape."""
    flips = data.sample_uniform(images, 0, 1, 2) < 0.5
    angles = data.sample_uniform(images, -180, 180)
    zooms = data.sample_uniform(images, -0.35, 0.35).exp()
    warped = data.warp_images(images.byte(), flips, angles, zooms).float().permute(0, 3, 1, 2)
    blurred = nn.functional.interpolate(nn.functional.avg_pool2d(warped, 2), warped.shape[2:], mode="bilinear")
    is_blurred = data.sample_uniform(images, 0, 1, 1, 1, 1) < 0.5
    return data.jitter_colors(torch.where(is_blurred, blurred, warped).permute(0, 2, 3, 1))


# %% [markdown]
# ### Training on several sources
#
# A second source shows the network another clinic's habits. But if melanoma is commoner in one source, then recognising
# the source predicts the label, which is *shortcut learning*. So within each source $s$ of $n_s$ images, both classes
# get the same total weight. An image of class $c$ has the weight
#
# $$w = \sqrt{n_s}\, /\, n_{s,c}$$


# %% tags=["method"]
def compute_source_weights(source_labels: Sequence[np.ndarray]) -> np.ndarray:
    """A weight for each image of each source, concatenated, with mean 1."""
    weights = np.concatenate([np.sqrt(len(labels)) / np.bincount(labels)[labels] for labels in source_labels])
    return weights / weights.mean()


# %% [markdown]
# ### Screening the remedies with a linear probe
#
# Fine-tuning for each remedy would take hours, so we screen them on frozen features. The probe is a logistic regression
# with a fixed penalty. It is stored as the head of the last chapter's classifier, so that fine-tuning can start from
# it. With augmentation, the probe sees each image twice: once as it is, and once augmented.


# %% tags=["method"]
L2_PENALTY = 0.3  # for each training image


def fit_head(features: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> nn.Sequential:
    """A head whose two logits differ by the log-odds of a logistic regression on `features` [n, channels]."""
    channel_count = features.shape[1]
    normalized = layer_norm(torch.tensor(features), [channel_count]).numpy()
    mean = normalized.mean(0)
    std = normalized.std(0) + 1e-3
    regression = LogisticRegression(alpha=L2_PENALTY * len(labels), max_iter=1000)
    regression.fit((normalized - mean) / std, labels, sample_weight=weights)
    weight = regression.coef_[0] / std
    bias = regression.intercept_[0] - weight @ mean
    linear = nn.utils.skip_init(nn.Linear, channel_count, 2)
    signs = np.array([-0.5, 0.5])
    linear.load_state_dict({"weight": torch.tensor(np.outer(signs, weight)), "bias": torch.tensor(signs * bias)})
    return nn.Sequential(nn.LayerNorm(channel_count), linear)


@torch.no_grad()
def apply_head(head: nn.Sequential, features: np.ndarray) -> np.ndarray:
    return head(torch.tensor(features)).double().softmax(1)[:, 1].numpy()


@dataclass(frozen=True)
class Probe:
    backbone: str
    config: PipelineConfig
    head: nn.Sequential

    def predict_scores(self, dataset: Dataset) -> np.ndarray:
        return apply_head(self.head, models.extract_features(self.backbone, self.config.prepare_images(dataset)))


def fit_probe(backbone: str, config: PipelineConfig, study: StudyData, seed: int) -> Probe:
    sources = config.select_sources(study)
    image_sets = [config.prepare_images(source) for source in sources]
    source_labels = [source.labels for source in sources]
    if config.augment:
        image_sets += [data.apply_shift(augment_strongly, images, seed) for images in image_sets]
        source_labels *= 2
    features = np.concatenate([models.extract_features(backbone, images) for images in image_sets])
    head = fit_head(features, np.concatenate(source_labels), compute_source_weights(source_labels))
    return Probe(backbone, config, head)


# %% [markdown]
# The screening is a *forward selection*. Each remedy is added to those accepted so far, and is accepted if it raises
# the AUC on the development images.


# %% tags=["method"]
REMEDIES = {
    "crop": "Crop to the lesion",
    "pool": "Train on several sources",
    "color_constancy": "Colour constancy",
    "augment": "Stronger augmentation",
}


@dataclass(frozen=True)
class Trial:
    title: str
    baseline: str | None  # the trial that it is compared with
    scores: np.ndarray  # of the development images
    is_selected: bool


def screen_remedies(baseline: Probe, study: StudyData, seed: int) -> tuple[PipelineConfig, dict[str, Trial]]:
    labels = study.development.labels
    trials = {"baseline": Trial("Baseline probe", None, baseline.predict_scores(study.development), True)}
    best_name = "baseline"
    best_config = baseline.config
    for name, title in REMEDIES.items():
        if name == "pool" and len(study.sources) == 1:
            continue
        config = replace(best_config, **{name: True})
        scores = fit_probe(baseline.backbone, config, study, seed).predict_scores(study.development)
        is_better = stats.compute_auc(labels, scores) > stats.compute_auc(labels, trials[best_name].scores)
        trials[name] = Trial(title, best_name, scores, is_better)
        if is_better:
            best_name = name
            best_config = config
    return best_config, trials


# %% [markdown]
# ### Probing before fine-tuning, and weight interpolation
#
# Fine-tuning adapts the features to the source, and can erase general ones that the target needs. Two remedies limit
# that. *Probing before fine-tuning* (LP-FT) starts from the probe's head, so that the backbone has less to correct.
# *Weight interpolation* (WiSE-FT) then goes half-way back, from the fine-tuned weights to the pretrained backbone with
# the probe's head:
#
# $$\theta = (1 - \alpha)\,\theta_\text{probe} + \alpha\,\theta_\text{fine-tuned}, \qquad \alpha = \tfrac12$$


# %% tags=["method"]
def interpolate_weights(start: nn.Module, end: nn.Module, alpha: float) -> nn.Module:
    start_state = start.state_dict()
    network = deepcopy(end)
    for name, value in network.state_dict().items():
        if value.is_floating_point():
            value.copy_((1 - alpha) * start_state[name].to(value.device) + alpha * value)
    return network


# %% [markdown]
# Both fine-tunings use the last chapter's trainer, with its EMA, on the pipeline that the screening chose. They always
# use the stronger augmentation, because a whole network would otherwise memorise the images.


# %% tags=["method"]
def make_training_set(config: PipelineConfig, study: StudyData, seed: int) -> beyond.TrainingSet:
    """Its indices repeat each image in proportion to the image's weight."""
    sources = config.select_sources(study)
    pixels = np.concatenate([config.prepare_images(source) for source in sources])
    labels = np.concatenate([source.labels for source in sources])
    weights = compute_source_weights([source.labels for source in sources])
    indices = np.random.default_rng(seed).choice(len(labels), 32 * len(labels), p=weights / weights.sum())
    return beyond.TrainingSet(pixels, indices, labels[indices], positive_classes=[1])


def train_candidates(probe: Probe, training_set: beyond.TrainingSet, settings: Settings) -> dict[str, beyond.Model]:
    """`probe` as a network, then three fine-tuned models. Each is compared with the one before it."""
    backbone = probe.backbone
    config = beyond.FineTuningConfig(
        backbone=backbone,
        sample_count=settings.training_samples,
        batch_size=settings.batch_size,
        learning_rate=settings.learning_rates[settings.backbones.index(backbone)],
        frozen_fraction=settings.frozen_fraction,
        augment=augment_strongly,
    )
    probe_network = models.Classifier(models.load_backbone(backbone), deepcopy(probe.head))
    probe_model = beyond.Model({backbone: probe_network}, [1], [models.TtaTransform(settings.input_size)])
    fine_tuned = beyond.train_model(config, training_set, settings.seed).ema
    probed_first = beyond.train_model(replace(config, reuses_head=True), training_set, settings.seed, probe_model).ema
    interpolated_network = interpolate_weights(probe_network, probed_first.networks[backbone], alpha=0.5)
    return {
        "probe": probe_model,
        "fine_tuned": fine_tuned,
        "probed_first": probed_first,
        "interpolated": replace(probed_first, networks={backbone: interpolated_network}),
    }


# %% [markdown]
# For each backbone, the development images select one of those four. The final model averages the selected networks
# over flipped views.


# %% tags=["method"]
CANDIDATE_TITLES = {
    "probe": "Probe on {architecture}",
    "fine_tuned": "… fine-tuned",
    "probed_first": "… probed, then fine-tuned",
    "interpolated": "… with interpolated weights",
}


def train_final_model(
    config: PipelineConfig, study: StudyData, settings: Settings
) -> tuple[beyond.Model, dict[str, Trial]]:
    training_set = make_training_set(config, study, settings.seed)
    images = config.prepare_images(study.development)
    trials = {}
    members = {}
    for backbone in settings.backbones:
        probe = fit_probe(backbone, config, study, settings.seed)
        candidates = train_candidates(probe, training_set, settings)
        scores = {"probe": probe.predict_scores(study.development)}  # its features are cached
        scores |= {name: model.predict_scores(images) for name, model in candidates.items() if name != "probe"}
        aucs = {name: stats.compute_auc(study.development.labels, values) for name, values in scores.items()}
        selected = max(aucs, key=aucs.get)
        architecture = beyond.get_architecture(backbone)
        for name, title in CANDIDATE_TITLES.items():
            baseline = None if name == "probe" else list(trials)[-1]
            trial = Trial(
                title.format(architecture=notebook.format_architecture(backbone)),
                baseline,
                scores[name],
                name == selected,
            )
            trials[f"{architecture}_{name}"] = trial
        members[f"{architecture}_{selected}"] = candidates[selected]

    model = beyond.add_tta(beyond.make_ensemble(list(members.values())), crop_fraction=1.0)
    model = replace(model, views=model.views[: settings.view_count])
    best_member = max(members, key=lambda name: stats.compute_auc(study.development.labels, trials[name].scores))
    trials["proposed"] = Trial(
        "Average the selected networks and views", best_member, model.predict_scores(images), True
    )
    return model, trials


# %% [markdown]
# ### Measuring the causes
#
# We test five suspects on the baseline probe, in two ways. By *observation*: a development image is *atypical* if a
# simple measurement of it lies outside the range that holds 95% of the source's images. If that difference matters, the
# AUC rises when the atypical images are left out. By *intervention*: we simulate the difference on the source's
# validation images, and see how far their AUC falls.


# %% tags=["method"]
SUSPECTS = {  # measurement: title, the quantiles of the source that bound typical images, and a simulation
    "lesion_area": ("Small lesion", (0.05, 1), data.shrink_lesions),
    "redness": ("Colour", (0.025, 0.975), data.jitter_colors),
    "border_area": ("Dark border", (0, 0.95), data.add_dark_borders),
    "line_area": ("Ruler or hair", (0, 0.95), data.add_rulers),
    "marker_area": ("Ink or sticker", (0, 0.95), data.add_markers),
}


def find_atypical_images(localizer: nn.Module, study: StudyData) -> dict[str, np.ndarray]:
    """For the title of each suspect, a boolean mask of the development images."""
    source, target = (
        data.measure_appearance(dataset.pixels, models.predict_masks(localizer, dataset.thumbnails))
        for dataset in (study.validation, study.development)
    )
    masks = {}
    for measurement, (title, quantiles, _) in SUSPECTS.items():
        low, high = source[measurement].quantile(quantiles)
        is_below = (target[measurement] < low) & (quantiles[0] > 0)
        is_above = (target[measurement] > high) & (quantiles[1] < 1)
        masks[title] = (is_below | is_above).to_numpy()
    return masks


def measure_interventions(probe: Probe, validation: Dataset, seed: int) -> pd.DataFrame:
    """The change in the AUC on `validation` when each suspect is simulated, with its paired interval."""
    original = probe.predict_scores(validation)
    rows = []
    for title, _, shift in SUSPECTS.values():
        shifted = probe.predict_scores(replace(validation, pixels=data.apply_shift(shift, validation.pixels, seed)))
        outputs = [(scores, scores >= 0.5) for scores in (shifted, original)]
        rows.append((title, *stats.difference_interval(validation.labels, *outputs, "auc", validation.groups)))
    return pd.DataFrame(rows, columns=["suspect", "value", "ci_low", "ci_high"])


# %% [markdown]
# The sixth suspect is the *case mix*: the target's lesions may simply be harder to tell apart. We leave out each of its
# benign diagnoses in turn. We also cross-validate the same probe *within* the development images. What that probe still
# gets wrong is not due to training elsewhere. It serves this diagnosis only, and never meets the test set.


# %% tags=["method"]
def measure_exclusions(localizer: nn.Module, scores: np.ndarray, study: StudyData) -> pd.DataFrame:
    """The change in the AUC of the development `scores` when each kind of image is left out."""
    development = study.development
    masks = find_atypical_images(localizer, study)
    masks["Any of the five"] = np.any(list(masks.values()), axis=0)
    diagnoses = development.cases["diagnosis"].to_numpy()
    if len(benign_diagnoses := np.unique(diagnoses[development.labels == 0])) > 1:
        masks |= {f"Case mix: {diagnosis}": diagnoses == diagnosis for diagnosis in benign_diagnoses}
    rows = [
        (title, mask.mean(), *stats.compute_exclusion_gain(development.labels, scores, mask, development.groups))
        for title, mask in masks.items()
    ]
    return pd.DataFrame(rows, columns=["suspect", "fraction", "value", "ci_low", "ci_high"])


def cross_validate_probe(probe: Probe, dataset: Dataset, seed: int) -> np.ndarray:
    """Out-of-fold scores of a probe like `probe`, but trained on the other folds of `dataset`."""
    features = models.extract_features(probe.backbone, probe.config.prepare_images(dataset))
    folds = data.assign_folds(dataset, np.arange(len(dataset)), "strict", 5, seed)
    scores = np.empty(len(dataset))
    for fold in range(5):
        labels = dataset.labels[folds != fold]
        head = fit_head(features[folds != fold], labels, compute_source_weights([labels]))
        scores[folds == fold] = apply_head(head, features[folds == fold])
    return scores


# %% [markdown]
# ### Recalibration on local cases
#
# *Recalibration* keeps the network, and refits only Platt scaling and the threshold, on labelled cases from the new
# clinic. There are two rules for the threshold. The *empirical* rule reaches 95% sensitivity on those cases, so on new
# ones it falls short about as often as not. The *tolerance* rule lowers the threshold until it reaches 95% on new cases
# with 90% confidence. Even the lowest of $m$ positive scores does that only if
#
# $$1 - 0.95^m \ge 0.9, \qquad \text{so } m \ge 45$$
#
# We sample local cases from the development images many times, recalibrate on them, and test on the other development
# images. They also selected the model, so the specificity that we see there is slightly optimistic.
#
# ## The experiments
#
# ### Running it

# %%
main_dataset = data.load_chapter_dataset(settings, size=settings.image_size)
pooled_datasets = data.load_external_datasets(main_dataset, settings.pool_with, [], settings.image_size)
excluded_datasets = data.load_external_datasets(main_dataset, settings.never_train_on, [])
if settings.target == "drawn":
    *source_datasets, target_dataset = simulate_clinics(main_dataset, settings.seed)
else:
    source_datasets = [main_dataset]
    target_dataset = data.load_dataset(settings.target, positive=settings.target_positive, size=settings.image_size)
for loaded_dataset in (main_dataset, *pooled_datasets, target_dataset):
    notebook.show_problems(loaded_dataset)
for pooled_dataset in pooled_datasets:
    if pooled_dataset.classes[1] != main_dataset.classes[1]:
        raise core.DermError(
            f"pool_with={pooled_dataset.name} has the positive class {pooled_dataset.classes[1]!r}, but the dataset has "
            f"{main_dataset.classes[1]!r}. Set pool_with to none."
        )
if target_dataset.classes[1] != main_dataset.classes[1]:
    class_names = [notebook.escape_markdown(dataset.classes[1]) for dataset in (main_dataset, target_dataset)]
    notebook.show_markdown(
        "> **The positive class is {} in the source, and {} in the target.** If those are different diagnoses, set "
        "`target_positive`.".format(*class_names)
    )
study = build_study_data([*source_datasets, *pooled_datasets], target_dataset, excluded_datasets, settings)
localizer = train_localizer(study.sources[0], settings)

# %% tags=["keep-output"]
plain_config = PipelineConfig(localizer, settings.input_size)
examples = data.select_images(study.development, np.arange(6))
example_configs = [
    plain_config,
    replace(plain_config, crop=True),
    replace(plain_config, crop=True, color_constancy=True),
]
plots.image_grid(np.concatenate([config.prepare_images(examples) for config in example_configs]))
notebook.show_figure(
    "Six of the target's images. Below each is its crop, then that crop with colour constancy.", source=target_dataset
)

# %% [markdown]
# First the causes, then the remedies. The second cell does nearly all the training.

# %%
baseline_probe = fit_probe(settings.backbones[0], plain_config, study, settings.seed)
exclusion_table = measure_exclusions(localizer, baseline_probe.predict_scores(study.development), study)
intervention_table = measure_interventions(baseline_probe, study.validation, settings.seed)
local_probe_scores = cross_validate_probe(baseline_probe, study.development, settings.seed)

# %%
final_config, screening_trials = screen_remedies(baseline_probe, study, settings.seed)
final_model, training_trials = train_final_model(final_config, study, settings)
trials = screening_trials | training_trials

# %% [markdown]
# Both models are calibrated on the source's validation images, as if no local label existed. The final model is also
# recalibrated on the development images.


# %%
def predict_final_scores(dataset: Dataset) -> np.ndarray:
    return final_model.predict_scores(final_config.prepare_images(dataset))


def calibrate_scores(scores: np.ndarray, dataset: Dataset) -> stats.Recalibration:
    return stats.fit_recalibration(scores, dataset.labels, dataset.groups)


validation_scores = {
    "baseline": baseline_probe.predict_scores(study.validation),
    "proposed": predict_final_scores(study.validation),
}
calibrations = {name: calibrate_scores(scores, study.validation) for name, scores in validation_scores.items()}
calibrations["recalibrated"] = calibrate_scores(trials["proposed"].scores, study.development)
development_group_count = len(np.unique(study.development.groups))
recalibration_table = stats.simulate_recalibration(
    trials["proposed"].scores,
    study.development.labels,
    study.development.groups,
    case_counts=[count for count in (10, 25, 50, 100, 200, 300, 500, 1000) if count <= 0.65 * development_group_count],
    repeat_count=settings.repeats,
    seed=settings.seed,
)

# %% [markdown]
# Every choice is now made. This is the only cell that scores the target's test set.

# %%
test_dataset = data.select_images(target_dataset, data.split_dataset(target_dataset, "strict", settings.seed).test)
test_scores = {"baseline": baseline_probe.predict_scores(test_dataset), "proposed": predict_final_scores(test_dataset)}
test_scores["recalibrated"] = test_scores["proposed"]


# %% jupyter={"source_hidden": true} tags=["hide-input"]
def evaluate_scores(dataset: Dataset, protocol: str, scores: dict[str, np.ndarray]) -> records.Evaluation:
    """A model without a calibration keeps its scores, with the threshold 0.5."""
    predictions = {name: records.apply_threshold(values, 0.5) for name, values in scores.items()}
    for name in filter(calibrations.__contains__, scores):
        probabilities = calibrations[name].predict_probabilities(scores[name])
        predictions[name] = records.apply_threshold(probabilities, calibrations[name].threshold)
    return records.build_evaluation(dataset, np.arange(len(dataset)), protocol, predictions)


development_scores = {name: trial.scores for name, trial in trials.items()} | {"local_probe": local_probe_scores}
development_evaluation = evaluate_scores(study.development, "development", development_scores)
mask_indices, true_masks = data.load_thumbnail_masks(study.validation)
predicted_masks = models.predict_masks(localizer, study.validation.thumbnails[mask_indices])
source_rows = zip(study.sources, study.removed_counts, strict=True)
tables = {
    "sources": pd.DataFrame(
        [(source.name, len(source), source.labels.sum(), removed) for source, removed in source_rows],
        columns=["dataset", "images", "positives", "removed"],
    ),
    "localizer": pd.DataFrame({"dice": [models.compute_mean_dice(predicted_masks, true_masks)]}),
    "exclusions": exclusion_table,
    "interventions": intervention_table,
    "remedies": notebook.build_remedy_table(
        [(name, trial.title, trial.baseline, trial.is_selected) for name, trial in trials.items()],
        development_evaluation,
    ),
    "recalibration": stats.summarize_recalibration(recalibration_table),
}
evaluations = [
    evaluate_scores(test_dataset, "strict", test_scores),
    development_evaluation,
    evaluate_scores(study.validation, "validation", validation_scores),
]
used_datasets = [main_dataset, *pooled_datasets, target_dataset, *excluded_datasets]
this_run = records.finish_run("domain_shift", settings, used_datasets, evaluations, tables)
notebook.show_transfer_table(this_run, list(test_scores))
notebook.show_change_effect(settings, this_run)

# %% [markdown]
# ## The results

# %% jupyter={"source_hidden": true} tags=["remove-input"]
(report,) = notebook.select_reported_records(settings, this_run, [recorded_run])
notebook.show_training_sources(report)

# %% [markdown]
# ### The causes of the fall

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_shift_decomposition(report, "baseline", "local_probe")
notebook.show_shift_causes(report)

# %% [markdown]
# Read the two columns together. An intervention shows that a difference *can* do harm, at the strength that we chose to
# simulate. An observation shows whether the target's errors sit in the images that have it, but those images may differ
# in other ways too, and a cause that touches every image leaves no trace there. The rows overlap, so they do not add
# up.
#
# ### The remedies

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_remedies(report)

# %% [markdown]
# The development images both chose the remedies and gave these intervals, so the gains of the selected ones are a
# little optimistic. The test set has no such bias.
#
# ### External validation on the test set

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_transfer_table(report, ["baseline", "proposed", "recalibrated"])
with notebook.use_source(report.evaluations[0]):
    notebook.show_classifier_panel(
        report.evaluations[0],
        {"baseline": "baseline probe", "proposed": "final model"},
        "ROC curves on the target's test set, and the final model's calibration before and after local recalibration.",
        panels=("roc", "calibration"),
        calibration_models={"proposed": "calibrated on the source", "recalibrated": "recalibrated locally"},
    )

# %% [markdown]
# Recalibration cannot change the AUC. And it helps only as far as the local cases resemble the later ones: a publisher's
# test set need not come from the same clinics as its training set.
#
# ### How many local cases restore the threshold?

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_recalibration_curve(report, "proposed")

# %% [markdown]
# What counts is the number of *positive* cases, so a clinic with a lower prevalence needs proportionally more in all.
# And sensitivity is restored at the price of specificity, which only a better ranking can buy back.
#
# [`derm recalibrate`](../book/manual/recalibration.md) does this for a saved model, such as the last chapter's:
#
# ```text
# derm recalibrate my-run/beyond.bundle my-clinic/ --output my-clinic.bundle --confidence 0.9
# ```
#
# ## Limitations of the recorded run
#
# - **The target's training images guided the design.** They choose the remedies in each run, and we looked at a few of
#   their crops while designing the localiser's augmentation. So the result is for a model that was *selected* for this
#   target. It does not show that the same remedies suit a third clinic.
# - **The hyperparameters were not searched, and training is short**, above all under `laptop`. The backbones, learning
#   rates and probe penalty were fixed before any run. A remedy's gain is what that much training gives.
# - **The test set is not new to this book.** The last chapter scores it too, and that low score prompted this study.
# - **There is one seed, and one order of the remedies.** The intervals cover the sampling of the images, not the *seed
#   variance* of training. A remedy that fails on frozen features may still help a fine-tuned network.
# - **The images are small.** The recorded run used copies of 224 × 224 pixels for HAM10000 and ISIC 2020, and of
#   256 × 192 for ISIC 2017. A crop from the original photographs would recover detail, and a crop from these cannot.
# - **The second source is a sample of ISIC 2020**, with all of its melanomas and about as many benign lesions. The ISIC
#   collections have contributing clinics in common, and ISIC 2017 has no patient ids. So we can remove shared
#   photographs, but not shared cameras or patients.
# - **The measurements of appearance are rough.** They are thresholds on pixels, and cannot tell a ruler from a hair.
# - **This model is not saved.** A bundle has no place for a localiser.
#
# ## Exercises
#
# **1.** The localiser is judged by the *Dice coefficient*: twice the overlap of two masks, over the sum of their areas.
# Write `compute_dice`. How much better is the localiser than a fixed disc in the centre of every image?


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the solution"} tags=["hide-cell", "solution"]
def compute_dice(predicted: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """The Dice coefficient [n] of each pair of boolean masks in `predicted` and `expected` [n, h, w]."""
    return 2 * (predicted & expected).sum((1, 2)) / (predicted.sum((1, 2)) + expected.sum((1, 2)))


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the check and the result"} tags=["hide-cell", "check", "raises-exception"]
worked_masks = np.array([[[1, 1, 1, 0]], [[1, 0, 0, 0]], [[0, 0, 0, 1]]], bool)
assert np.allclose(compute_dice(worked_masks[[0, 0, 0]], worked_masks), [1, 0.5, 0]), (
    "Areas 3 and 1 that share 1 give 0.5."
)
is_lesion = true_masks[:, ::2, ::2] > 0.5
disc = np.hypot(*np.meshgrid(*[np.linspace(-1, 1, is_lesion.shape[1])] * 2)) < 0.55
mask_sets = {"Localiser": predicted_masks > 0.5, "Fixed disc": np.broadcast_to(disc, is_lesion.shape)}
notebook.show_table(
    pd.DataFrame(
        [(title, compute_dice(masks, is_lesion).mean()) for title, masks in mask_sets.items()],
        columns=["Masks", "Mean Dice"],
    ),
    "Dice on the source's validation images. Centred lesions flatter any localiser, so compare it with the disc.",
    source=this_run,
)

# %% [markdown]
# **2.** Two sources are pooled without weights. One has 900 negative and 100 positive images, and the other 100 of each.
# Write `compute_source_auc`: the AUC of a model that recognises only the source. What do the chapter's weights do to it?


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the solution"} tags=["hide-cell", "solution"]
def compute_source_auc(labels: np.ndarray, is_second_source: np.ndarray, weights: np.ndarray) -> float:
    """The AUC, under the image `weights` [n], of the score `is_second_source` [n] for binary `labels` [n]."""
    sensitivity = np.average(is_second_source[labels == 1], weights=weights[labels == 1])
    specificity = np.average(~is_second_source[labels == 0], weights=weights[labels == 0])
    return (sensitivity + specificity) / 2


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the check and the result"} tags=["hide-cell", "check", "raises-exception"]
toy_sources = [np.repeat([0, 1], [900, 100]), np.repeat([0, 1], [100, 100])]
toy_weights = {"Equal": np.ones(1200), "Balanced within each source": compute_source_weights(toy_sources)}
source_aucs = {
    title: compute_source_auc(np.concatenate(toy_sources), np.arange(1200) >= 1000, weights)
    for title, weights in toy_weights.items()
}
assert np.isclose(source_aucs["Equal"], 0.7), "With equal weights the sensitivity is 0.5 and the specificity 0.9."
assert np.isclose(source_aucs["Balanced within each source"], 0.5), "The AUC must use the weights."
notebook.show_table(
    pd.DataFrame(source_aucs.items(), columns=["Weights", "auc"]),
    "The AUC of the shortcut. Once the classes are balanced within each source, it gains nothing.",
    source=notebook.TOY,
)

# %% [markdown]
# **3.** A clinic sets its threshold at the lowest score among its $m$ melanomas. Write `compute_success_probability`:
# the probability that this threshold reaches a given sensitivity on new cases. How many melanomas make 95% likely?


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the solution"} tags=["hide-cell", "solution"]
def compute_success_probability(positive_count: int, sensitivity: float) -> float:
    """The probability that the lowest of `positive_count` independent scores, as a threshold, reaches `sensitivity`."""
    return 1 - sensitivity**positive_count  # it fails only if every score is among the highest `sensitivity`


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the check and the result"} tags=["hide-cell", "check", "raises-exception"]
simulated_quantiles = np.random.default_rng(0).random((20_000, 90))
success_rows = []
for positive_count in (5, 10, 20, 45, 90):
    simulated_rate = (simulated_quantiles[:, :positive_count].min(1) <= 0.05).mean()
    probability = compute_success_probability(positive_count, 0.95)
    assert abs(probability - simulated_rate) < 0.02, f"For {positive_count} cases, a simulation gives {simulated_rate}."
    success_rows.append((positive_count, probability, simulated_rate))
notebook.show_table(
    pd.DataFrame(success_rows, columns=["Positive cases", "Formula", "Simulation"]),
    "The probability of reaching 95% sensitivity. It does not depend on the model.",
    source=notebook.TOY,
)

# %% [markdown]
# ## Terms and sources
#
# This chapter's entries in the [glossary](../book/glossary.md) and the [bibliography](../book/bibliography.md).

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_entries(
    "glossary",
    "Domain shift",
    "Domain generalisation",
    "Case mix",
    "Segmentation",
    "Dice coefficient",
    "Colour constancy",
    "Shortcut learning",
    "Linear probe",
    "Weight interpolation",
    "Recalibration",
    "External validation",
)
notebook.show_markdown("**Sources**")
notebook.show_entries(
    "bibliography",
    "Tschandl 2018",
    "Codella 2018",
    "Rotemberg 2021",
    "Ronneberger 2015",
    "Finlayson 2004",
    "Kumar 2022",
    "Wortsman 2022",
)
