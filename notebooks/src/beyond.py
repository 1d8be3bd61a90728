# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Beyond the papers: transfer learning and fine-tuning
#
# The five papers each rest on one unusual idea. This chapter uses none. It starts from a linear probe and adds standard
# practice one technique at a time, measuring what each gains. An experiment of that kind is an *ablation study*.
#
# **You will learn to:**
#
# - fine-tune a whole network on two cores or a GPU, with layer-wise learning-rate decay, warm-up and a cosine schedule;
# - handle class imbalance, and make every choice without looking at the test set;
# - use external validation to see what is left of a threshold, and of calibration, at another clinic.

# %% mystnb={"code_prompt_show": "Show the parameters"} tags=["parameters", "hide-cell"]
profile = None  # demo, laptop, gpu or paper; by default demo, or laptop on real images. It sets parameters left at None
dataset = None  # the name of a published dataset, or the path of your own images
positive = None  # the positive class of your own images, when the class names do not identify it
image_column = None  # the column of your label table that names the images, if it is not detected
label_column = None  # the column of your label table that holds the labels, if it is not detected
group_column = None  # the column of your label table that holds patient ids, if it is not detected
external = None  # comma-separated datasets for external validation; "at_hand" for those downloaded, or "none"
pretrain_on = None  # an additional dataset to train on first, or "none"
pool_with = None  # comma-separated datasets to add to the training set, or "none"
small_backbone = None  # the timm name of the network for the first ablation stages
backbones = None  # comma-separated timm names of the larger networks, which form the ensemble
learning_rates = None  # the peak learning rate for each of `backbones`
frozen_share = None  # the fraction of the layers of each of `backbones`, counted from the input, that is frozen
image_size = None  # the width and height of the images, in pixels
short_training = None  # the number of samples seen in each of the first ablation stages
long_training = None  # the number of samples seen in each of the later ablation stages
pretraining = None  # the number of samples of `pretrain_on` seen
finishing = None  # the number of samples seen in a last stage at full resolution; 0 omits that stage
batch_size = None  # the number of images in a training batch
folds = None  # how many of the scoreboard's five folds test the final model, on a dataset without its own test set
seed = None  # the random seed of the split and of training
frozen_batch_size = None  # the batch size of a frozen network; lower it if memory runs out
report_on = None  # "this_run", or "auto" to show the recorded runs under "The results" after a run on synthetic data
output_dir = None  # the directory for the record and the bundle; by default a new one under ./runs

# %% jupyter={"source_hidden": true} mystnb={"code_prompt_show": "Show the profiles"} tags=["settings", "hide-cell"]
from typing import Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from derm_utils.core import ChapterSettings, CommaSeparated, read_parameters


def get_architecture(backbone: str) -> str:
    """The timm name `backbone` without its pretraining tag."""
    return backbone.partition(".")[0]


class Settings(ChapterSettings):
    """The defaults are the `paper` profile, for a GPU and full-size source images."""

    dataset: str = "ham10000"
    external: CommaSeparated[str] = ["at_hand"]
    pretrain_on: str = "none"
    pool_with: CommaSeparated[str] = ["none"]
    small_backbone: str = "tf_efficientnetv2_b0.in1k"
    backbones: CommaSeparated[str] = ["vit_small_patch14_dinov2.lvd142m", "convnext_tiny.fb_in22k"]
    learning_rates: CommaSeparated[PositiveFloat] = [3e-5, 3e-4]
    frozen_share: float = Field(0, ge=0, le=1)
    image_size: int = Field(448, ge=64, le=1024)
    short_training: PositiveInt = 32_768
    long_training: PositiveInt = 131_072
    pretraining: PositiveInt = 131_072
    finishing: NonNegativeInt = 32_768
    batch_size: int = Field(32, ge=2)
    folds: int = Field(1, ge=1, le=5)

    @model_validator(mode="after")
    def check_backbones(self) -> Self:
        if len(self.learning_rates) != len(self.backbones):
            raise ValueError(f"learning_rates={self.learning_rates} needs one value for each of {self.backbones}.")
        if len(set(map(get_architecture, self.backbones))) < len(self.backbones):
            raise ValueError(f"backbones={self.backbones} must name different architectures.")
        return self

    def list_backbones(self) -> list[str]:
        return [self.small_backbone, *self.backbones]


PROFILES = {
    "demo": {
        "dataset": "drawn",
        "external": "none",
        "small_backbone": "mobilenetv2_100.ra_in1k",
        "backbones": ["resnet18.a1_in1k", "mobilenetv2_100.ra_in1k"],
        "learning_rates": [2e-3, 1e-3],
        "frozen_share": 0.3,
        "image_size": 64,
        "short_training": 96,
        "long_training": 256,
        "pretraining": 256,
        "finishing": 64,
        "batch_size": 16,
    },
    "laptop": {
        "frozen_share": 0.3,
        "image_size": 224,
        "short_training": 2048,
        "long_training": 6144,
        "pretraining": 6144,
        "finishing": 0,
    },
    "gpu": {
        "image_size": 299,  # the crops are 224 pixels wide
        "short_training": 8192,
        "long_training": 49_152,
        "pretraining": 49_152,
        "finishing": 8192,
        "folds": 5,
    },
    "paper": {},
}

settings = read_parameters(Settings, PROFILES, globals())

# %% jupyter={"source_hidden": true} mystnb={"code_prompt_show": "Show the imports"} tags=["imports", "hide-cell"]
import math
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd
import torch
from scipy.optimize import minimize
from scipy.special import expit, log_softmax
from sklearn.pipeline import Pipeline
from timm.optim import param_groups_layer_decay
from timm.scheduler import CosineLRScheduler
from timm.utils import ModelEmaV3
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from derm_utils import core, data, models, notebook, plots, records, stats
from derm_utils.bundle import Bundle, EnsembleMember, load_bundle, save_bundle, serialize_estimators
from derm_utils.data import Dataset, Split
from derm_utils.models import Classifier, TtaTransform
from derm_utils.records import Evaluation, Prediction, Record

plots.use_style()

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.initialize_notebook(settings)
STAGE_TITLES = {
    "linear_probe": "Linear probe",
    "fine_tuned": "Small network, fine-tuned",
    "augmented": "Small network, augmented",
    "every_class": "Small network, every diagnosis",
    "longer": "Small network, trained longer",
    "ensemble": "Ensemble",
    "finished_ensemble": "Finished ensemble",
    "proposed": "Final model",
    "cross_validated": "Final model, all folds",
}
SUFFIX_TITLES = {"_averaged": "EMA", "_outside": "outside data", "_flips": "TTA", "_finished": "finished"}


def register_stage_titles(backbones: Sequence[str]) -> None:
    notebook.register_titles(STAGE_TITLES)
    for name in map(get_architecture, backbones):
        title = notebook.format_architecture(name)
        notebook.register_titles(
            {name: title} | {name + key: f"{title}, {text}" for key, text in SUFFIX_TITLES.items()}
        )


register_stage_titles(settings.list_backbones())

# %% [markdown]
# ## The verdict

# %% jupyter={"source_hidden": true} tags=["remove-input"]
TARGETS = [  # fixed before any run: dataset, task, metric, target, published value for comparison
    ("ham10000", "binary", "auc", 0.95, "The SS-GAN paper: 0.902"),
    ("ham10000", "multiclass", "balanced_accuracy", 0.82, "PanDerm's linear probe, on its own split: 0.797"),
    ("kaggle_melanoma", "binary", "auc", 0.985, "The stacking paper: 0.977"),
    ("kaggle_melanoma", "binary", "brier", 0.05, "The stacking paper: 0.105"),
    ("isic2017", "binary", "auc", 0.875, "The best entry to the challenge: 0.874"),
]
target_datasets = dict.fromkeys(target[0] for target in TARGETS)
recorded_runs = [record for name in target_datasets if (record := records.recorded_run("beyond", name))]
if recorded_runs:
    targets = notebook.build_target_table(
        TARGETS, recorded_runs, "proposed", "linear_probe", "Linear probe", cross_validated_model="cross_validated"
    )
    notebook.show_markdown(
        f"**In the recorded runs, standard practice lifts the melanoma AUC on "
        f"{notebook.get_title(recorded_runs[0].dataset)} from {targets['Linear probe'][0]} to {targets['Ours'][0]}**, "
        f"and meets {targets['Target'].str.endswith('met').sum()} of our {len(targets)} targets. None of this makes a "
        "model fit for a clinic: see what happens under [external validation](#external-validation-and-domain-shift), "
        "and [the next chapter](domain_shift.ipynb) for what can be done about it."
    )
    for recorded_parameters in (record.provenance["parameters"] for record in recorded_runs):
        register_stage_titles([recorded_parameters["small_backbone"], *recorded_parameters["backbones"]])
    notebook.show_table(
        targets,
        "The final model under the strict protocol, with 95% intervals. A target is judged by the value alone: where "
        "the interval holds it, another test set could change the outcome. The values for comparison are published. "
        "The linear probe is tested on one fold.",
        source=[recorded_runs, notebook.PUBLISHED],
    )
    notebook.show_markdown(notebook.format_largest_gain(recorded_runs[0].tables["ladder"]))
else:
    notebook.show_missing_record("beyond")

# %% [markdown]
# ## The idea
#
# A network pretrained on everyday photographs already detects edges, colours and textures. Reusing it for another task
# is *transfer learning*. The papers mostly keep that network frozen and work on what comes after it, whereas
# *fine-tuning* adjusts all of it to skin. The remaining techniques each remove a little variance: that from the few
# images of the rare classes, from the last batches of training, from which way up the camera was held, and from the
# choice of network.
#
# ![An image gives four flipped views. Each goes through two fine-tuned networks with averaged weights. The eight predictions are averaged, calibrated and compared with a threshold.](../book/figures/beyond.svg)
#
# Averaging is the idea behind three of the techniques. If $m$ estimates each have error variance $\sigma^2$ and any two
# errors have correlation $\rho$, their mean has
#
# $$\operatorname{Var} = \rho\,\sigma^2 + \frac{1 - \rho}{m}\,\sigma^2$$
#
# Only the part that the estimates do not share goes away. Try it on synthetic scores:

# %%
rng = np.random.default_rng(0)
toy_labels = rng.random(20_000) < 0.1
shared_noise = rng.normal(size=20_000)
independent_noise = rng.normal(size=(8, 20_000))
toy_results = []
for rho in (0.5, 0.8, 0.95):
    noise = math.sqrt(rho) * shared_noise + math.sqrt(1 - rho) * independent_noise
    for member_count in (1, 2, 4, 8):
        toy_auc = stats.compute_auc(toy_labels, 2 * toy_labels + noise[:member_count].mean(0))
        toy_results.append({"members": member_count, "correlation": f"ρ = {rho}", "auc": toy_auc})
plots.lines(pd.DataFrame(toy_results), "members", "auc", hue="correlation").set(xlabel="Scores averaged", ylabel="AUC")
notebook.show_figure(
    "AUC against the number of scores averaged, for three correlations between their errors.", source=notebook.TOY
)

# %% [markdown]
# Flips of one image through one network are highly correlated, so they gain little. Two networks of different
# architecture are less correlated, and gain more.
#
# ## The method
#
# ### Transfer learning: a pretrained backbone and a new head
#
# The backbone's last feature map is averaged into a vector $z$, and a head gives one logit for each class:
# $p = \operatorname{softmax}(W \operatorname{LayerNorm}(z) + b)$. Training on every diagnosis, not only on melanoma
# against the rest, tells the network *why* a lesion is not a melanoma.


# %% tags=["method"]
@dataclass(frozen=True)
class FineTuningConfig:
    backbone: str
    sample_count: int  # samples seen, repeats included
    batch_size: int
    learning_rate: float
    frozen_fraction: float = 0.0  # of the backbone's layers, counted from the input
    augment: Callable[[Tensor], Tensor] | None = None
    reuses_head: bool = False  # True: continue with the head of the initial network

    @property
    def step_count(self) -> int:
        return math.ceil(self.sample_count / self.batch_size)

    @property
    def checkpoint_count(self) -> int:
        interval = 16_384 if models.get_device_config().device == "cuda" else 2048  # in samples
        return min(8, self.step_count, math.ceil(self.sample_count / interval))


def create_classifier(backbone: str, class_count: int, initial_network: Classifier | None = None) -> Classifier:
    """A new head on the pretrained `backbone`, or on the backbone of `initial_network`."""
    body = initial_network.features.tail if initial_network else models.load_backbone(backbone)
    feature_count = body.network.num_features
    head = nn.Sequential(nn.LayerNorm(feature_count), nn.Linear(feature_count, class_count))
    nn.init.zeros_(head[1].weight)  # a random head would send noisy gradients into the backbone in the first steps
    return Classifier(body, head)


# %% [markdown]
# ### Layer-wise learning-rate decay
#
# Early layers hold general features and need little change. *Layer-wise learning-rate decay* gives each layer a lower
# rate than the one above it. A layer at depth $d$, from 0 at the input to 1 at the top, has the peak rate
#
# $$\eta(d) = \eta_0 \cdot 0.2^{\,1 - d}$$
#
# timm divides a network into $L$ layers and multiplies by one factor from each to the next, here $0.2^{1/(L - 1)}$. It
# also exempts biases and normalisation scales from weight decay. The new head has a rate of its own.
#
# On two cores we freeze the lowest layers of the large networks, which would barely change and cost the most to train.
# On a CPU, ConvNeXt's 7 × 7 depthwise kernels are frozen too: they are 1% of its weights, and their gradients are a
# quarter of the work. A transformer's position embedding is always frozen, because it is interpolated to the image size,
# and on a GPU the gradient of that interpolation is not deterministic.


# %% tags=["method"]
INPUT_LR_SCALE = 0.2
HEAD_LEARNING_RATE = 2e-3
WEIGHT_DECAY = 0.05


def build_parameter_groups(network: Classifier, config: FineTuningConfig) -> list[dict]:
    """Optimizer groups, each with its `lr_scale` relative to `config.learning_rate`. Other parameters are frozen."""
    body = network.features.tail.network.requires_grad_()
    layer_count = len(param_groups_layer_decay(body, weight_decay_exclude_1d=False))  # one group for each layer
    for name, parameter in body.named_parameters():
        is_slow_to_train = parameter.is_cpu and parameter.shape[1:] == (1, 7, 7)
        parameter.requires_grad_(not is_slow_to_train and name != "pos_embed")
    groups = param_groups_layer_decay(
        body,
        weight_decay=WEIGHT_DECAY,
        layer_decay=INPUT_LR_SCALE ** (1 / max(layer_count - 1, 1)),
        no_opt_scale=INPUT_LR_SCALE ** (1 - config.frozen_fraction) - 1e-9,  # freezes each depth < frozen_fraction
    )
    head_scale = HEAD_LEARNING_RATE / config.learning_rate
    return groups + [
        {"params": [parameter], "lr_scale": head_scale, "weight_decay": WEIGHT_DECAY if parameter.ndim > 1 else 0.0}
        for parameter in network.head.parameters()
    ]


# %% [markdown]
# ### Warm-up and a cosine schedule
#
# The rate also changes with the fraction $t$ of training that is done. During *warm-up* it rises from 0, so that the
# first, noisy gradients do not damage the pretrained weights. Then a *cosine schedule* lowers it smoothly, so that
# training ends with small steps:
#
# $$\eta(d, t) = \eta(d) \cdot \begin{cases} t / 0.05 & t < 0.05 \\ 0.05 + 0.95 \cdot \frac{1 + \cos \pi t}{2} & \text{otherwise} \end{cases}$$


# %% tags=["method"]
def create_scheduler(optimizer: torch.optim.Optimizer, config: FineTuningConfig) -> CosineLRScheduler:
    return CosineLRScheduler(
        optimizer,
        t_initial=config.step_count,
        warmup_t=0.05 * config.step_count,
        lr_min=0.05 * config.learning_rate,
        t_in_epochs=False,
    )


# %% [markdown]
# ### Class imbalance and weighted sampling
#
# Two in three HAM10000 images are nevi, most of them easy. With such *class imbalance*, a network spends most of its
# training on one class. *Weighted sampling* shows it the rare classes more often. We sample a class with $n_c$ images in
# proportion to $\sqrt{n_c}$, so each of its images has the weight $1 / \sqrt{n_c}$. That is half-way, on a log scale,
# between its natural frequency and an equal one. The network's probabilities then assume that mixture, which
# calibration undoes below.


# %% tags=["method"]
def sample_indices(labels: np.ndarray, sample_count: int) -> np.ndarray:
    weights = torch.from_numpy(np.bincount(labels)[labels] ** -0.5)
    return torch.multinomial(weights, sample_count, replacement=True).numpy()


# %% [markdown]
# ### Data augmentation
#
# A lesion has no right way up, and clinics differ in lighting and magnification. *Data augmentation* imitates that
# variation. Each training image gets random flips, a rotation by any angle, a zoom, and *colour jitter*: a random change
# of contrast, brightness and colour balance. The network sees only a *random crop* three quarters as wide, which nearly
# halves the work.


# %% tags=["method"]
def get_crop_size(image_size: int) -> int:
    return image_size * 3 // 4


def augment_and_crop(images: Tensor) -> Tensor:
    """uint8 `images` [n, size, size, 3] to float crops [n, 3/4 size, 3/4 size, 3]."""
    image_count, size = images.shape[:2]
    sample_uniform = partial(data.sample_uniform, images)  # (low, high, *shape), for each image
    flips = sample_uniform(0, 1, 2) < 0.5
    angles = sample_uniform(-180, 180)
    zooms = sample_uniform(0.75, 1.15)
    warped = data.warp_images(images, flips, angles, zooms)

    side = get_crop_size(size)
    corners = sample_uniform(size / 16, size * 3 / 16, 2, 1).long()
    rows, columns = (corners + torch.arange(side, device=images.device)).unbind(1)  # each is [n, side]
    image_indices = torch.arange(image_count, device=images.device)
    crops = warped[image_indices[:, None, None], rows[:, :, None], columns[:, None, :]].float()

    contrast = sample_uniform(0.8, 1.2, 1, 1, 1)
    brightness = sample_uniform(0.85, 1.15, 1, 1, 1)
    color_balance = sample_uniform(0.94, 1.06, 1, 1, 3)
    mean_color = crops.mean((1, 2), keepdim=True)
    return (brightness * color_balance * mean_color.lerp(crops, contrast)).clamp(0, 255)


# %% [markdown]
# Crops are cheap, but the network never sees a whole lesion at full resolution, and rotation blurs fine structures. So
# a *finishing* stage can follow, at half the learning rate, on whole images that are only flipped and transposed.
# Those eight symmetries move pixels without changing one. Each image costs nearly twice as much, so the `laptop`
# profile omits this stage unless you set `finishing`.


# %% tags=["method"]
def flip_randomly(images: Tensor) -> Tensor:
    """One of the eight symmetries of the square for each of `images` [n, size, size, 3]."""
    for flip in (lambda x: x.flip(1), lambda x: x.flip(2), lambda x: x.transpose(1, 2)):
        is_flipped = torch.rand(len(images), 1, 1, 1, device=images.device) < 0.5
        images = torch.where(is_flipped, flip(images), images)
    return images.contiguous()


# %% [markdown]
# ### Training sets, and additional data without leakage
#
# A training set is some images with their classes: either two, or one for each diagnosis. Images from other datasets
# may be added, but one that also shows a held-out lesion would be *data leakage*: the test would measure memory. So a
# lesion or patient of another dataset is dropped whole when any of its images duplicates one in the main dataset.


# %% tags=["method"]
@dataclass(frozen=True)
class TrainingSet:
    pixels: np.ndarray
    indices: np.ndarray  # into `pixels`
    labels: np.ndarray  # of `indices` only, so that training can read no held-out label
    positive_classes: list[int]


def make_binary_set(dataset: Dataset, indices: np.ndarray) -> TrainingSet:
    return TrainingSet(dataset.pixels, indices, dataset.labels[indices], positive_classes=[1])


def make_multiclass_set(dataset: Dataset, indices: np.ndarray) -> TrainingSet:
    diagnoses, _ = pd.factorize(dataset.cases["diagnosis"].iloc[indices], sort=True)
    positive_classes = np.unique(diagnoses[dataset.labels[indices] == 1]).tolist()
    return TrainingSet(dataset.pixels, indices, diagnoses, positive_classes)


def make_pretraining_set(source: Dataset, dataset: Dataset, seed: int) -> TrainingSet:
    """The training images of `source` that do not overlap with `dataset`."""
    train_indices = data.split_dataset(source, "strict", seed).train
    non_overlapping_indices = data.get_non_overlapping_indices(source, dataset.thumbnails)
    return make_multiclass_set(source, np.intersect1d(train_indices, non_overlapping_indices))


def make_pooled_set(dataset: Dataset, indices: np.ndarray, sources: Sequence[Dataset]) -> TrainingSet:
    """`indices` of `dataset`, plus `sources`. Datasets name their diagnoses differently, so the labels are binary."""
    parts = [(dataset, indices)]
    parts += [(source, data.get_non_overlapping_indices(source, dataset.thumbnails)) for source in sources]
    pixels = np.concatenate([source.pixels[selected] for source, selected in parts])
    labels = np.concatenate([source.labels[selected] for source, selected in parts])
    return TrainingSet(pixels, np.arange(len(pixels)), labels, positive_classes=[1])


# %% [markdown]
# ### Training with an exponential moving average (EMA)
#
# The last step of training leaves the weights wherever the last batches pushed them. An *exponential moving average*
# of the weights, which counts recent steps the most, is steadier and costs almost nothing:
#
# $$\bar\theta \leftarrow \beta\,\bar\theta + (1 - \beta)\,\theta, \qquad \beta = 1 - 8 / \text{steps}$$
#
# There is no early stopping. The length of training is fixed beforehand, so the validation set is reserved for the
# choices that follow.
#
# `train_step` takes tensors and never reads a value back from the device, so on a GPU the trainer can record its kernels
# once and replay them as a *CUDA graph*. Sampling and the learning-rate schedule stay outside it, in `train_epoch`.


# %% tags=["method", "timed-fine-tuning"]
class FineTuningTask:
    def __init__(
        self, config: FineTuningConfig, training_set: TrainingSet, initial_network: Classifier | None = None
    ) -> None:
        self.config = config
        self.training_set = training_set
        self.device_config = models.get_device_config()
        if config.reuses_head:
            network = deepcopy(initial_network)
        else:
            network = create_classifier(config.backbone, training_set.labels.max() + 1, initial_network)
        self.network = self.device_config.move_model(network)
        self.optimizer = torch.optim.AdamW(build_parameter_groups(network, config), config.learning_rate, fused=True)
        self.scheduler = create_scheduler(self.optimizer, config)
        self.ema = ModelEmaV3(self.network, decay=max(0.0, 1 - 8 / config.step_count))

    @cached_property
    def pixels(self) -> np.ndarray | Tensor:
        """Transferred at the first step, so that a cached training transfers nothing to the device."""
        return self.device_config.preload_array(self.training_set.pixels)

    def sample_batches(self, batch_count: int) -> tuple[Tensor, Tensor]:
        """Indices into `pixels` and their labels, each [batch_count, batch_size], on the device."""
        sampled = sample_indices(self.training_set.labels, batch_count * self.config.batch_size)
        select_batches = partial(self.device_config.index_rows, rows=sampled.reshape(batch_count, -1))
        return select_batches(self.training_set.indices), select_batches(self.training_set.labels)

    def train_step(self, indices: Tensor, labels: Tensor) -> Tensor:
        images = self.device_config.index_rows(self.pixels, indices)
        if self.config.augment:
            images = self.config.augment(images)
        with self.device_config.autocast():
            logits = self.network(images.permute(0, 3, 1, 2))
        loss = models.step_optimizer(self.optimizer, cross_entropy(logits, labels))
        self.ema.update(self.network)
        return loss

    def train_epoch(self, history: list[dict]) -> dict[str, float]:
        """Train up to the next checkpoint. `history` has an entry for each earlier one."""
        self.network.train()
        intervals = np.array_split(np.arange(1, self.config.step_count + 1), self.config.checkpoint_count)
        steps = intervals[len(history)].tolist()
        losses = []
        for step, indices, labels in zip(steps, *self.sample_batches(len(steps)), strict=True):
            self.scheduler.step_update(step)
            losses.append(self.train_step(indices, labels))
        loss = torch.stack(losses).mean().item()
        if not math.isfinite(loss):
            raise core.DermError(
                f"Training of {self.config.backbone} diverged at learning rate {self.config.learning_rate}: the loss "
                f"is {loss}. Lower its value in learning_rates."
            )
        return {"images": steps[-1] * self.config.batch_size, "loss": loss}

    def should_stop(self, history: list[dict]) -> bool:
        """The schedule cannot be extended, so the last checkpoint needs no optimizer state."""
        return len(history) == self.config.checkpoint_count


# %% [markdown]
# ### Test-time augmentation and ensembles
#
# A network that was trained on small crops should be tested at that size too. It will accept the full-size image
# without an error, but its top layers then see more at once than they ever have: exercise 4 measures the cost. So the
# plain view is the whole image, resized to the crop's size. *Test-time augmentation* (TTA) averages the predictions for
# several views of an image, and here adds three flipped ones, two of them centre crops. A finished network gets four
# flips of the whole image at full size.
#
# An *ensemble* averages several networks. So a model here is the mean of the class probabilities over some networks
# and views, and its score is the sum of the probabilities of the positive classes.


# %% tags=["method"]
def predict_view(network: Classifier, images: np.ndarray, view: TtaTransform) -> dict[str, np.ndarray]:
    inputs = [view.apply(images)]
    is_cpu = models.get_device_config().device == "cpu"
    batch_size = max(16, 200_000 // view.size**2) if is_cpu else 128  # a CPU's batch should fit in its cache
    return {"probabilities": models.predict_probabilities(network, inputs, np.arange(len(images)), batch_size)}


@dataclass(frozen=True)
class Model:
    networks: dict[str, Classifier]  # by backbone
    positive_classes: list[int]
    views: list[TtaTransform]

    def predict_probabilities(self, images: np.ndarray) -> np.ndarray:
        """The mean class probabilities [n, classes]."""
        predictions = [
            core.compute_cached_arrays(predict_view, network.eval(), images, view)["probabilities"]
            for network in self.networks.values()
            for view in self.views
        ]
        return np.mean(predictions, axis=0)

    def compute_scores(self, probabilities: np.ndarray) -> np.ndarray:
        return probabilities[:, self.positive_classes].sum(1)

    def predict_scores(self, images: np.ndarray) -> np.ndarray:
        return self.compute_scores(self.predict_probabilities(images))


def add_tta(model: Model, crop_fraction: float) -> Model:
    """`model` with four views, of which two show the central `crop_fraction` of the image's width."""
    size = model.views[0].size
    views = [
        TtaTransform(size),
        TtaTransform(size, horizontal_flip=True, vertical_flip=True),
        TtaTransform(size, crop_fraction, horizontal_flip=True),
        TtaTransform(size, crop_fraction, vertical_flip=True),
    ]
    return replace(model, views=views)


def make_ensemble(members: Sequence[Model]) -> Model:
    """The networks of all `members`, which have the same classes and views."""
    networks = {backbone: network for member in members for backbone, network in member.networks.items()}
    return replace(members[0], networks=networks)


# %% [markdown]
# One training gives two models with the plain view: that of the last weights, and that of their EMA.


# %% tags=["method"]
@dataclass(frozen=True)
class FineTuningResult:
    last: Model
    ema: Model
    history: pd.DataFrame


def train_model(
    config: FineTuningConfig, training_set: TrainingSet, seed: int, initial_model: Model | None = None
) -> FineTuningResult:
    initial_network = initial_model.networks[config.backbone].eval() if initial_model else None
    build_task = partial(FineTuningTask, config, training_set, initial_network)
    task, history = models.train(build_task, config.checkpoint_count, seed, config.backbone)
    task.network.zero_grad()  # frees the gradients' memory
    size = training_set.pixels.shape[1]
    views = [TtaTransform(get_crop_size(size) if config.augment is augment_and_crop else size)]
    return FineTuningResult(
        last=Model({config.backbone: task.network}, training_set.positive_classes, views),
        ema=Model({config.backbone: task.ema.module}, training_set.positive_classes, views),
        history=history,
    )


# %% [markdown]
# ### The ablation study
#
# Each stage adds one technique to its baseline, an earlier stage, though a new network also brings its own learning
# rate and frozen layers. The first stages use the small backbone. Nothing in these cells trains on a validation or test
# image.


# %% tags=["method"]
SMALL_BACKBONE_LEARNING_RATE = 1e-3


@dataclass(frozen=True)
class AblationStage:
    title: str
    baseline: str | None  # None: the ensemble member with the best validation AUC
    model: Model
    history: pd.DataFrame | None = None


def train_small_stages(dataset: Dataset, split: Split, settings: Settings) -> dict[str, AblationStage]:
    plain_config = FineTuningConfig(
        backbone=settings.small_backbone,
        sample_count=settings.short_training,
        batch_size=settings.batch_size,
        learning_rate=SMALL_BACKBONE_LEARNING_RATE,
    )
    augmented_config = replace(plain_config, augment=augment_and_crop)
    longer_config = replace(augmented_config, sample_count=settings.long_training)
    binary_set = make_binary_set(dataset, split.train)
    multiclass_set = make_multiclass_set(dataset, split.train)
    plan = {
        "fine_tuned": ("Fine-tune the whole network", plain_config, binary_set),
        "augmented": ("Augment", augmented_config, binary_set),
        "every_class": ("Learn every diagnosis", augmented_config, multiclass_set),
        "longer": ("Train for longer", longer_config, multiclass_set),
    }
    if multiclass_set.labels.max() <= 1:
        del plan["every_class"]

    stages = {}
    baseline = "linear_probe"
    for name, (title, config, training_set) in plan.items():
        result = train_model(config, training_set, settings.seed)
        stages[name] = AblationStage(title, baseline, result.last, result.history)
        baseline = name
    return stages


# %% [markdown]
# Each larger backbone then adds the EMA, any additional data, TTA and the finishing stage. The last stages are their
# ensembles.


# %% tags=["method"]
@dataclass(frozen=True)
class AdditionalData:
    pretraining: Dataset | None = None
    pooled: Sequence[Dataset] = ()

    def list_datasets(self) -> list[Dataset]:
        return [self.pretraining, *self.pooled] if self.pretraining else list(self.pooled)


def train_backbone_stages(
    backbone: str, dataset: Dataset, split: Split, additional: AdditionalData, settings: Settings
) -> dict[str, AblationStage]:
    name = get_architecture(backbone)
    config = FineTuningConfig(
        backbone=backbone,
        sample_count=settings.long_training,
        batch_size=settings.batch_size,
        learning_rate=settings.learning_rates[settings.backbones.index(backbone)],
        frozen_fraction=settings.frozen_share,
        augment=augment_and_crop,
    )
    training_set = make_multiclass_set(dataset, split.train)
    result = train_model(config, training_set, settings.seed)
    stages = {
        name: AblationStage(f"Switch to {name}", "longer", result.last, result.history),
        f"{name}_averaged": AblationStage("… average its weights", name, result.ema),
    }

    if additional.list_datasets():
        pretrained = None
        if additional.pretraining:
            pretraining_set = make_pretraining_set(additional.pretraining, dataset, settings.seed)
            pretraining_config = replace(config, sample_count=settings.pretraining)
            pretrained = train_model(pretraining_config, pretraining_set, settings.seed).ema
        if additional.pooled:
            training_set = make_pooled_set(dataset, split.train, additional.pooled)
        result = train_model(config, training_set, settings.seed, pretrained)
        stages[f"{name}_outside"] = AblationStage("… add outside data", f"{name}_averaged", result.ema, result.history)

    tta_model = add_tta(result.ema, crop_fraction=0.75)
    stages[f"{name}_flips"] = AblationStage("… average four flipped views", list(stages)[-1], tta_model)

    if settings.finishing:
        finishing_config = replace(
            config,
            sample_count=settings.finishing,
            learning_rate=config.learning_rate / 2,
            augment=flip_randomly,
            reuses_head=True,
        )
        result = train_model(finishing_config, training_set, settings.seed + 1, result.ema)
        tta_model = add_tta(result.ema, crop_fraction=1.0)
        stages[f"{name}_finished"] = AblationStage("… finish at full size", f"{name}_flips", tta_model, result.history)
    return stages


def train_large_stages(
    dataset: Dataset, split: Split, additional: AdditionalData, settings: Settings
) -> dict[str, AblationStage]:
    stages = {}
    for backbone in settings.backbones:
        stages |= train_backbone_stages(backbone, dataset, split, additional, settings)

    names = [get_architecture(backbone) for backbone in settings.backbones]
    ensemble = make_ensemble([stages[f"{name}_flips"].model for name in names])
    stages["ensemble"] = AblationStage("Average the networks, unfinished", None, ensemble)
    if settings.finishing:
        ensemble = make_ensemble([stages[f"{name}_finished"].model for name in names])
        stages["finished_ensemble"] = AblationStage("Average the finished networks", "ensemble", ensemble)
    return stages


# %% [markdown]
# ### Model selection on the validation set
#
# The best of a dozen validation scores is partly the luckiest, which is *selection bias*. So we use a
# *one-standard-error rule*: the last stage is selected, unless an earlier one beats it by more than one standard error
# of their paired difference.


# %% tags=["method"]
def select_model(scores: dict[str, np.ndarray], labels: np.ndarray, groups: np.ndarray) -> str:
    """A key of the validation `scores`. The last key is the default."""
    *candidates, default = scores
    better = [name for name in candidates if stats.delong_test(labels, scores[name], scores[default], groups).z > 1]
    return max(better, key=lambda name: stats.compute_auc(labels, scores[name]), default=default)


# %% [markdown]
# ### Calibration
#
# A model is *calibrated* when, of the cases that it gives 0.8, four in five are positive. These networks are not: they
# saw too many rare lesions, and *overfitting* to the training images makes them *overconfident*. For the melanoma
# score, Platt scaling corrects both, as in [the stacking chapter](stacking.ipynb). The final model is the selected
# stage, its calibrator, and a threshold for 95% sensitivity, all from the validation set.


# %% tags=["method"]
@dataclass(frozen=True)
class FinalModel:
    stage: str
    model: Model
    calibrator: Pipeline
    threshold: float
    validation_scores: dict[str, np.ndarray]  # of every stage

    def predict(self, images: np.ndarray) -> Prediction:
        probabilities = self.calibrator.predict_proba(self.model.predict_scores(images)[:, None])[:, 1]
        return records.apply_threshold(probabilities, self.threshold)


def fit_final_model(dataset: Dataset, split: Split, stages: dict[str, AblationStage]) -> FinalModel:
    images = dataset.pixels[split.validation]
    labels = dataset.labels[split.validation]
    scores = {name: stage.model.predict_scores(images) for name, stage in stages.items()}
    selected = select_model(scores, labels, dataset.groups[split.validation])
    calibrator = stats.fit_calibrator(scores[selected], labels)
    threshold = stats.sensitivity_threshold(labels, calibrator.predict_proba(scores[selected][:, None])[:, 1])
    return FinalModel(selected, stages[selected].model, calibrator, threshold, scores)


# %% [markdown]
# ### Temperature scaling and logit adjustment
#
# For the diagnoses, two numbers are fitted to the validation set, with every class counting equally:
#
# $$q_c = \operatorname{softmax}_c(a \log p_c - b \log n_c)$$
#
# The factor $a$ is *temperature scaling*: below 1, it softens overconfident probabilities. The term in $b$ is *logit
# adjustment*, which removes the class frequencies of training. So $q$ is what the probabilities would be if all
# diagnoses were equally common, and its largest entry is the prediction that serves *balanced* accuracy best.
# Multiplying by $n_c$ restores the natural frequencies. Without fitting, $a = 1$ and $b = 1/2$.


# %% tags=["method"]
def compute_log_q(probabilities: np.ndarray, class_counts: np.ndarray, a: float, b: float) -> np.ndarray:
    return log_softmax(a * np.log(probabilities + 1e-12) - b * np.log(class_counts), axis=1)


def fit_logit_adjustment(probabilities: np.ndarray, labels: np.ndarray, class_counts: np.ndarray) -> np.ndarray:
    """The (a, b) that minimize the class-balanced cross-entropy of q."""

    def compute_loss(a_and_b: np.ndarray) -> float:
        log_likelihoods = compute_log_q(probabilities, class_counts, *a_and_b)[np.arange(len(labels)), labels]
        return -np.average(log_likelihoods, weights=1 / np.bincount(labels)[labels])

    return minimize(compute_loss, [1, 0.5], bounds=[(0.1, 5), (0, 2)]).x


def predict_diagnoses(probabilities: np.ndarray, class_counts: np.ndarray, a: float = 1, b: float = 0.5) -> Prediction:
    q = np.exp(compute_log_q(probabilities, class_counts, a, b))
    natural_probabilities = q * class_counts / (q @ class_counts)[:, None]
    return Prediction(natural_probabilities.round(5).astype(np.float32), q.argmax(1))  # rounding shrinks the record


def predict_final_diagnoses(final_model: FinalModel, dataset: Dataset, split: Split) -> Prediction | None:
    """For the test images. None unless the model learnt every diagnosis, and there are more than two."""
    labels, classes = pd.factorize(dataset.cases["diagnosis"], sort=True)
    validation_probabilities = final_model.model.predict_probabilities(dataset.pixels[split.validation])
    if not 2 < len(classes) == validation_probabilities.shape[1]:
        return None
    class_counts = np.bincount(labels[split.train])
    a, b = fit_logit_adjustment(validation_probabilities, labels[split.validation], class_counts)
    return predict_diagnoses(final_model.model.predict_probabilities(dataset.pixels[split.test]), class_counts, a, b)


# %% [markdown]
# ### Cross-validation of the final model
#
# One fold tests a fifth of the images, on one training. With `folds` above 1, each further fold of
# [the scoreboard](scoreboard.ipynb) trains the large networks again, and makes its own choice among their stages on its
# own validation set. A dataset with a publisher's test set keeps that single test.


# %% tags=["method"]
FoldPredictions = dict[str, Prediction | None]  # by task


def list_splits(dataset: Dataset, settings: Settings) -> list[Split]:
    if dataset.cases["split"].isin(["validation", "test"]).any():
        return [data.split_dataset(dataset, "strict", settings.seed)]
    folds = records.assign_scoreboard_folds(dataset, seed=settings.seed)
    tables = [dataset.cases.assign(split=np.where(folds == fold, "test", "")) for fold in range(settings.folds)]
    return [data.split_dataset(replace(dataset, cases=cases), "strict", settings.seed) for cases in tables]


def predict_fold(final_model: FinalModel, dataset: Dataset, split: Split) -> FoldPredictions:
    binary_prediction = final_model.predict(dataset.pixels[split.test])
    return {"binary": binary_prediction, "multiclass": predict_final_diagnoses(final_model, dataset, split)}


def run_fold(split: Split, dataset: Dataset, additional: AdditionalData, settings: Settings) -> FoldPredictions:
    final_model = fit_final_model(dataset, split, train_large_stages(dataset, split, additional, settings))
    return predict_fold(final_model, dataset, split)


# %% [markdown]
# ## The experiments
#
# ### Running it
#
# The publisher's test and validation sets are used where there are any. HAM10000 has none, so its test set is the first
# of [the scoreboard](scoreboard.ipynb)'s five folds. Training saves checkpoints, and resumes from the last.

# %%
models.prepare_backbones(settings.list_backbones(), get_crop_size(settings.image_size))  # each must accept the crops
main_dataset = records.apply_fixed_groups(data.load_chapter_dataset(settings, size=settings.image_size))
notebook.show_problems(main_dataset)
split, *other_splits = list_splits(main_dataset, settings)


def load_other_datasets(names: list[str]) -> list[Dataset]:
    return data.load_external_datasets(main_dataset, names, [], settings.image_size)


additional_data = AdditionalData(
    pretraining=next(iter(load_other_datasets([settings.pretrain_on])), None),
    pooled=load_other_datasets(settings.pool_with),
)
training_datasets = [main_dataset, *additional_data.list_datasets()]
DEFAULT_EXTERNAL = ["isic2016", "isic2017", "isic2020", "ph2", "kaggle_melanoma", "ham10000"]
external_datasets = data.load_external_datasets(main_dataset, settings.external, DEFAULT_EXTERNAL, settings.image_size)
for other_dataset in [*additional_data.list_datasets(), *external_datasets]:
    notebook.show_problems(other_dataset)

# %% tags=["keep-output"]
with models.use_seed(settings.seed):
    example_crops = augment_and_crop(torch.from_numpy(main_dataset.pixels[split.train[:2].repeat(6)]))
plots.image_grid(example_crops.byte().numpy())
notebook.show_figure("Two training images, one to a row, each under six random augmentations.")

# %% [markdown]
# The next two cells do all the training.

# %%
frozen_features = models.extract_features(settings.small_backbone, main_dataset.pixels)
probe_scores = models.fit_linear_probe([frozen_features], main_dataset.labels, split)
small_stages = train_small_stages(main_dataset, split, settings)

# %%
stages = small_stages | train_large_stages(main_dataset, split, additional_data, settings)

# %% [markdown]
# Now the choices, on the validation set alone: the stage, its calibration, and the threshold. The result is the model
# `proposed`.

# %% tags=["demo-output"]
final_model = fit_final_model(main_dataset, split, stages)
validation_images = main_dataset.pixels[split.validation]
validation_labels = main_dataset.labels[split.validation]
validation_scores = {"linear_probe": probe_scores[split.validation]} | final_model.validation_scores
notebook.show_markdown(
    f"The validation set selects the stage *{notebook.get_title(final_model.stage)}*, and the threshold "
    f"{core.format_number(final_model.threshold)}."
)
notebook.show_small_sample_note(validation_labels, main_dataset.groups[split.validation])

# %% [markdown]
# Only now is the test set scored. Every stage is scored on it, so that you can see what each gained, but nothing is
# chosen from those scores. If there are more than two diagnoses, the stages that learnt them are scored on that task
# too.

# %%
test_images = main_dataset.pixels[split.test]
test_probabilities = {name: stage.model.predict_probabilities(test_images) for name, stage in stages.items()}
stage_scores = {name: stage.model.compute_scores(test_probabilities[name]) for name, stage in stages.items()}
test_predictions = {
    name: records.apply_threshold(scores, stats.sensitivity_threshold(validation_labels, validation_scores[name]))
    for name, scores in ({"linear_probe": probe_scores[split.test]} | stage_scores).items()
}
test_predictions["proposed"] = final_model.predict(test_images)
binary_evaluation = records.build_evaluation(main_dataset, split.test, "strict", test_predictions)
first_fold_predictions = predict_fold(final_model, main_dataset, split)


def evaluate_diagnoses() -> list[Evaluation]:
    """Empty if there are only two diagnoses, or if the training set lacks one."""
    labels, classes = pd.factorize(main_dataset.cases["diagnosis"], sort=True)
    class_counts = np.bincount(labels[split.train], minlength=len(classes))
    if len(classes) <= 2 or not class_counts.all():
        return []
    predictions = {
        name: predict_diagnoses(probabilities, class_counts)
        for name, probabilities in test_probabilities.items()
        if probabilities.shape[1] == len(classes)
    }
    if first_fold_predictions["multiclass"]:
        predictions["proposed"] = first_fold_predictions["multiclass"]
    return [records.convert_to_multiclass(replace(binary_evaluation, models=predictions), main_dataset, split.test)]


multiclass_evaluations = evaluate_diagnoses()

# %% [markdown]
# Then any further folds:

# %%
run_other_fold = partial(run_fold, dataset=main_dataset, additional=additional_data, settings=settings)
fold_predictions = [first_fold_predictions, *core.map_folds(run_other_fold, other_splits)]
pooled_evaluations = []
if other_splits:
    test_sets = [fold_split.test for fold_split in (split, *other_splits)]
    pooled_evaluations = records.pool_task_predictions(main_dataset, "cross_validated", test_sets, fold_predictions)

# %% [markdown]
# *External validation* tests a model on datasets from other sources. They get the final model unchanged, threshold and
# all. We use their own test images where they have any, less every lesion that has a duplicate in a dataset that we
# trained on.

# %%
external_evaluations = []
overlap_counts = []
for other in external_datasets:
    is_test = other.cases["split"] == "test"
    candidates = np.flatnonzero(is_test) if is_test.any() else np.arange(len(other))
    indices = candidates
    for source in training_datasets:
        indices = np.intersect1d(indices, data.get_non_overlapping_indices(other, source.thumbnails))
    overlap_counts.append({"dataset": other.name, "images": len(indices), "removed": len(candidates) - len(indices)})
    if len(np.unique(other.labels[indices])) == 2:
        predictions = {"proposed": final_model.predict(other.pixels[indices])}
        external_evaluations.append(records.build_evaluation(other, indices, "strict", predictions))

# %% [markdown]
# For exercise 4, each large network also scores the validation set at two resolutions: that of its training crops, and
# that of the full image.

# %%
architectures = [get_architecture(backbone) for backbone in settings.backbones]
resolution_rows = []
for architecture in architectures:
    ema_model = stages[f"{architecture}_averaged"].model
    for view in (ema_model.views[0], TtaTransform(settings.image_size)):
        view_scores = replace(ema_model, views=[view]).predict_scores(validation_images)
        resolution_rows.append((architecture, view.size, stats.compute_auc(validation_labels, view_scores)))

# %% [markdown]
# ### Saving the model, and Grad-CAM
#
# The final model goes into a bundle. [`derm predict`](../book/manual/commands.md#derm-predict) applies it to your own
# files, and with `--overlays` draws the same Grad-CAM maps as these: the mean over the networks of the evidence for the
# predicted class.


# %% tags=["method"]
def build_bundle(final_model: FinalModel, dataset: Dataset) -> Bundle:
    model = final_model.model
    members = [
        EnsembleMember(backbone, None, nn.Identity(), network, model.positive_classes)
        for backbone, network in model.networks.items()
    ]
    return Bundle(
        members=members,
        steps=[{"kind": "mean"}, *serialize_estimators(final_model.calibrator)],
        threshold=final_model.threshold,
        classes=list(dataset.classes),
        image_size=dataset.pixels.shape[1],
        metadata={"chapter": "beyond", "model": "proposed", "dataset": dataset.name, "protocol": "strict"},
        views=model.views,
    )


# %% tags=["keep-output"]
bundle_path = settings.output_dir / "beyond.bundle"
plain_bundle = build_bundle(final_model, main_dataset)
save_bundle(plain_bundle.with_reference(main_dataset.pixels, main_dataset.groups, split.validation), bundle_path)
bundle = load_bundle(bundle_path)
bundle_error = np.abs(bundle.probabilities(test_images[:16]) - test_predictions["proposed"].score[:16]).max()
print(f"Largest difference between the bundle and this notebook: {bundle_error:.0e}")
explanation_tables = notebook.explain_model(bundle, main_dataset, split.test, additional_data.list_datasets())

# %% jupyter={"source_hidden": true} tags=["hide-input"]
stage_aucs = {name: stats.compute_auc(validation_labels, scores) for name, scores in validation_scores.items()}
best_member = max((f"{name}_flips" for name in architectures), key=stage_aucs.get)
ablation_rows = [
    ("linear_probe", "Linear probe", stage_aucs["linear_probe"], None),
    *((name, stage.title, stage_aucs[name], stage.baseline or best_member) for name, stage in stages.items()),
    ("proposed", "Choose and calibrate", stage_aucs[final_model.stage], final_model.stage),
]
tables = {
    "ladder": notebook.build_ablation_table(ablation_rows, binary_evaluation),
    "history": pd.concat(stage.history.assign(model=key) for key, stage in stages.items() if stage.history is not None),
    "overlap": pd.DataFrame(overlap_counts),
    "sizes": pd.DataFrame(resolution_rows, columns=["Network", "Pixels", "auc"]),
    **explanation_tables,
}
evaluations = [binary_evaluation, *multiclass_evaluations, *external_evaluations, *pooled_evaluations]
this_run = records.finish_run("beyond", settings, [*training_datasets, *external_datasets], evaluations, tables)
notebook.show_run_summary(this_run, ["linear_probe", "proposed"], index="dataset")
notebook.show_change_effect(settings, this_run)

# %% [markdown]
# ### Try your own image
#
# Put the path of a dermoscopic photograph into this cell. Nothing is uploaded, but the picture is saved in the
# notebook: clear the path and the output before you share it. After a `demo` run the model has seen only synthetic
# images, so its prediction shows how the tool works and nothing more.

# %%
my_image = None  # for example "~/Pictures/lesion.jpg"
probability = notebook.show_prediction(bundle, my_image)

# %% [markdown]
# ## The results

# %% jupyter={"source_hidden": true} tags=["remove-input"]
report, *other_reports = notebook.select_reported_records(settings, this_run, recorded_runs)
reported_evaluation = report.evaluation("strict")
notebook.set_source(report)


def show_ablation(record: Record) -> None:
    parameters = record.provenance["parameters"]
    finishing_note = f"Finishing adds {parameters['finishing']:,}. " if parameters.get("finishing") else ""
    notebook.show_ablation_table(
        record,
        record.tables["ladder"],
        f"The ablation study, on {len(record.evaluation('strict').label):,} test images of {parameters['image_size']} "
        f"pixels. In the first stages {notebook.format_architecture(parameters['small_backbone'])} sees "
        f"{parameters['short_training']:,} samples, and the later stages see {parameters['long_training']:,}. "
        f"{finishing_note}A gain is in test AUC, with its "
        "paired 95% interval, over the row above. But each switch of network is compared with the longer training, "
        "and the first ensemble with its member that did best on validation. The last row calibrates the selected "
        f"stage: {notebook.get_title(record.tables['ladder']['builds_on'].iloc[-1])}.",
    )


# %% [markdown]
# ### Ablation study: what each stage gains

# %% jupyter={"source_hidden": true} tags=["remove-input"]
show_ablation(report)
notebook.show_ablation_figure(report, report.tables["ladder"])

# %% [markdown]
# Two intervals in the figure can overlap widely while the gain in the table is clear. Two models tested on the same
# images find the same images hard, and a paired interval removes that shared variance.
#
# A stage can lose. Augmentation and more classes both make the task harder, so a short training may end before they
# pay. The stages are cumulative, in one order, so this study cannot say whether a long training is better for them.
#
# ### ROC curves, calibration and training loss

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_classifier_panel(
    reported_evaluation,
    {"linear_probe": "linear probe", "longer": "small network", "proposed": "final model"},
    "ROC curves from the probe to the final model, and the final model's calibration before and after Platt scaling.",
    panels=("roc", "calibration"),
    calibration_models={report.tables["ladder"]["builds_on"].iloc[-1]: "uncalibrated", "proposed": "calibrated"},
)
plots.lines(report.tables["history"], "images", "loss", hue="model").set(xlabel="Samples seen", ylabel="Training loss")
notebook.show_figure("Training loss against the samples seen, for each stage that trains.")

# %% [markdown]
# Losses are comparable only between stages with the same classes. One that is still falling at the end suggests that
# longer training would help.
#
# ### Multiclass classification: every diagnosis

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_multiclass_confusion(report, "proposed")

# %% [markdown]
# ### The final model on every fold

# %% jupyter={"source_hidden": true} tags=["remove-input"]
if "cross_validated" in set(report.metrics["model"]):
    notebook.show_fold_metrics(report, "cross_validated")
else:
    notebook.show_markdown("This run tested one fold. The `gpu` profile, or `-p folds 5`, tests all five of HAM10000.")

# %% [markdown]
# ### Grad-CAM: where the model looks

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_explanations(report)

# %% [markdown]
# ### External validation and domain shift

# %% jupyter={"source_hidden": true} tags=["remove-input"]
if any(evaluation.dataset != report.dataset for evaluation in report.evaluations):
    notebook.show_external_validation(report, "proposed", report.tables["overlap"])
else:
    notebook.show_markdown("This run was tested on no other dataset. Name some in the parameter `external`.")

# %% [markdown]
# *Domain shift* is a change in the images from one dataset to the next, such as another camera or other patients.
# *Label shift* is a change in the prevalence. They break three things separately. The *ranking* (AUC) falls when the
# lesions are harder or the camera differs. The *threshold* moves along the ROC curve when all scores shift, so that the
# intended sensitivity holds only at another specificity, or not at all. And *calibration* fails under label shift, even
# for a perfect model: exercise 2 shows how much of the error that explains. In the recorded run, ISIC 2020 is a sample
# with half melanomas, and the Kaggle dataset's label is *malignant*, which is a wider class.
# [The next chapter](domain_shift.ipynb) measures the causes of the fall, and tests remedies.
#
# ### The ablation study on other datasets
#
# Each of the other recorded runs trains on its own dataset's training images. On ISIC 2017, whose challenge allowed
# additional data, one more stage starts from the HAM10000 networks and adds other images to the training set.

# %% jupyter={"source_hidden": true} tags=["remove-input"]
for other_report in other_reports:
    with notebook.use_source(other_report):
        show_ablation(other_report)
if not other_reports:
    notebook.show_markdown('To see them, run the `demo` profile with `report_on = "auto"`.')

# %% [markdown]
# ## Limitations of the recorded runs
#
# - **The ablation study has one split and one seed.** The intervals cover the sampling of the test images, not the
#   *seed variance* of training. Only a run on several folds repeats the final model's training.
# - **The hyperparameters were not searched.** The networks, learning rates and views come from a few unrecorded trials
#   on HAM10000's validation set, so that dataset's scores are slightly optimistic. The `gpu` profile keeps them. Its
#   image size and training lengths follow ordinary practice and a time budget, and were fixed before its first run.
# - **The test sets were scored more than once.** Every run scores its test set, and the `laptop` profile was run more
#   than once: the finishing stage was added after a run without it had missed every target. The `gpu` profile was
#   defined when those scores were known, and uses the same test sets. No setting was chosen by a test score, but a
#   further attempt that one prompts is a mild selection bias.
# - **Finishing does not always help.** Under `laptop` it raised the validation AUC on the Kaggle dataset. On HAM10000 it
#   lowered that of both networks in an unrecorded run, and the `laptop` record omits it.
# - **Training is short**, above all under `laptop`. The captions give the samples seen. A missed target says what that
#   much training gives, not what the method can give.
# - **The published values come from other splits and larger images.** Ours come from copies of the datasets that were
#   downscaled to 224 pixels. Fine structures, such as a pigment network, are partly lost. The `gpu` profile enlarges
#   those copies so that a training crop is 224 pixels wide, which restores no detail.
# - **The Kaggle dataset has no lesion ids, and an image's source predicts its label**, so every score on it is
#   optimistic. See [the data leakage chapter](leakage.ipynb).
# - **DINOv2 and ConvNeXt were pretrained on images that we cannot list.** We cannot rule out that some were dermoscopic,
#   though neither saw these datasets' labels.
#
# ## Exercises
#
# **1.** How many false positives does the final model give for each true positive? And the linear probe? Write
# `compute_false_positive_ratio`.


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the solution"} tags=["hide-cell", "solution"]
def compute_false_positive_ratio(labels: np.ndarray, predicted: np.ndarray) -> float:
    """The false positives for each true positive, from the binary `labels` [n] and `predicted` classes [n]."""
    return ((predicted == 1) & (labels == 0)).sum() / ((predicted == 1) & (labels == 1)).sum()


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the check and the result"} tags=["hide-cell", "check", "raises-exception"]
worked_ratio = compute_false_positive_ratio(np.array([1, 1, 1, 0, 0, 0, 0]), np.array([1, 1, 0, 1, 1, 1, 0]))
assert worked_ratio == 1.5, "Three false positives and two true positives give 1.5."
error_rows = []
for model_name in ("linear_probe", "proposed"):
    predicted = reported_evaluation.models[model_name].predicted
    sensitivity = predicted[reported_evaluation.label == 1].mean()
    error_rows.append((model_name, sensitivity, compute_false_positive_ratio(reported_evaluation.label, predicted)))
notebook.show_table(
    pd.DataFrame(error_rows, columns=["Model", "sensitivity", "False positives for each true positive"]),
    "The price of sensitivity. Both thresholds aim at 95%.",
)

# %% [markdown]
# **2.** Under label shift alone, with the prevalence changing from $\pi$ to $\pi'$, Bayes' rule says to multiply every
# odds by $\frac{\pi' / (1 - \pi')}{\pi / (1 - \pi)}$. Write `correct_label_shift`. How much of the calibration error
# does it remove on each dataset?


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the solution"} tags=["hide-cell", "solution"]
def correct_label_shift(probabilities: np.ndarray, old_prevalence: float, new_prevalence: float) -> np.ndarray:
    """`probabilities` [n], which are calibrated at `old_prevalence`, adjusted to `new_prevalence`."""
    positive = probabilities * new_prevalence / old_prevalence
    negative = (1 - probabilities) * (1 - new_prevalence) / (1 - old_prevalence)
    return positive / (positive + negative)


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the check and the result"} tags=["hide-cell", "check", "raises-exception"]
assert np.allclose(correct_label_shift(np.array([0.1, 0.5]), 0.1, 0.5), [0.5, 0.9]), "Here the odds grow ninefold."
# The reported test set with each positive case five times has label shift and nothing else.
repeated = np.repeat(np.arange(len(reported_evaluation.label)), 1 + 4 * reported_evaluation.label)
shifted_cases = {
    "Label shift alone": (reported_evaluation.label[repeated], reported_evaluation.models["proposed"].score[repeated])
}
for evaluation in report.evaluations:
    if evaluation.task == "binary" and "proposed" in evaluation.models:
        shifted_cases[evaluation.dataset] = (evaluation.label, evaluation.models["proposed"].score)
calibration_rows = []
for title, (labels, scores) in shifted_cases.items():
    corrected = correct_label_shift(scores.astype(float), reported_evaluation.label.mean(), labels.mean())
    errors = [stats.all_metrics(labels, version, version >= 0.5)["ece"] for version in (scores, corrected)]
    calibration_rows.append((title, *errors))
notebook.show_table(
    pd.DataFrame(calibration_rows, columns=["Dataset", "Uncorrected", "Corrected"]),
    "Calibration error. The first row repeats each positive test case five times. On an external dataset, what remains "
    "is due to domain shift. The correction uses each dataset's true prevalence, which a clinic must estimate.",
    source=report.evaluations,
)

# %% [markdown]
# **3.** The toy problem showed that an ensemble gains less, the more correlated its members are. How correlated are the
# networks' log-odds among the negative test cases? Write `correlate_negative_cases`.


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the solution"} tags=["hide-cell", "solution"]
def correlate_negative_cases(scores: pd.DataFrame, labels: np.ndarray) -> pd.DataFrame:
    """The correlation matrix of the log-odds of `scores` [n, models] among the cases whose `labels` [n] are 0."""
    return scores[labels == 0].apply(stats.compute_log_odds).corr()


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the check and the result"} tags=["hide-cell", "check", "raises-exception"]
worked_scores = pd.DataFrame(expit([[-4, 0], [0, -1], [4, -2], [9, 9]]))
worked_correlation = correlate_negative_cases(worked_scores, np.array([0, 0, 0, 1])).iloc[0, 1]
assert np.isclose(worked_correlation, -1), "The log-odds of the three negative cases lie on a falling line."
member_names = [name for name in reported_evaluation.models if name.endswith(("_averaged", "_flips"))]
member_scores = pd.DataFrame({name: reported_evaluation.models[name].score for name in member_names})
notebook.show_table(
    correlate_negative_cases(member_scores, reported_evaluation.label).rename_axis("Model"),
    "Correlations. Compare a network and its own flipped views with two networks of different architecture.",
)

# %% [markdown]
# **4.** What does it cost to give a network the image at full size, in place of the crop size that it was trained at?
# Write `predict_at_size`, with `replace` and a `TtaTransform`.


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the solution"} tags=["hide-cell", "solution"]
def predict_at_size(model: Model, images: np.ndarray, size: int) -> np.ndarray:
    """The scores [n] that `model` gives `images` when it sees each one whole, once, resized to `size` pixels."""
    return replace(model, views=[TtaTransform(size)]).predict_scores(images)


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the check and the result"} tags=["hide-cell", "check", "raises-exception"]
for architecture, size, expected_auc in resolution_rows:
    four_view_model = add_tta(stages[f"{architecture}_averaged"].model, crop_fraction=0.75)
    actual_auc = stats.compute_auc(validation_labels, predict_at_size(four_view_model, validation_images, size))
    assert np.isclose(actual_auc, expected_auc), f"At {size} pixels, one plain view gives an AUC of {expected_auc}."
notebook.show_table(
    report.tables["sizes"].pivot(index="Network", columns="Pixels", values="auc").rename_axis(columns=None),
    "Validation AUC by image size in pixels. The networks were trained at the smaller size.",
)

# %% [markdown]
# **5.** Weighted sampling repeats the images of the rare classes, which invites overfitting. In this run's long
# training, how often is one image of each diagnosis seen, on average? Write `count_repeats`, and compare sampling a
# class in proportion to $n_c$, to $\sqrt{n_c}$, and equally.


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the solution"} tags=["hide-cell", "solution"]
def count_repeats(image_counts: pd.Series, exponent: float, sample_count: int) -> pd.Series:
    """How often `sample_count` samples show one image of each class, if a class's weight is its count ** `exponent`."""
    class_weights = image_counts**exponent
    return sample_count * class_weights / class_weights.sum() / image_counts


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the check and the result"} tags=["hide-cell", "check", "raises-exception"]
worked_repeats = count_repeats(pd.Series([900, 100]), 0.5, 1200)
assert np.allclose(worked_repeats, [1, 3]), "Weights of 30 and 10 divide 1,200 samples into 900 and 300."
image_counts = main_dataset.cases["diagnosis"].iloc[split.train].value_counts()
repeat_counts = {"Training images": image_counts} | {
    sampling: count_repeats(image_counts, exponent, settings.long_training)
    for sampling, exponent in {"Natural": 1, "Square root": 0.5, "Equal": 0}.items()
}
notebook.show_table(
    pd.DataFrame(repeat_counts).rename_axis("Diagnosis"),
    f"The mean number of times that an image is seen in {settings.long_training:,} samples, by sampling rule.",
    source=this_run,
)

# %% [markdown]
# ## Terms and sources
#
# This chapter's entries in the [glossary](../book/glossary.md) and the [bibliography](../book/bibliography.md).

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_entries(
    "glossary",
    "Transfer learning",
    "Fine-tuning",
    "Backbone",
    "Ablation study",
    "Layer-wise learning-rate decay",
    "Warm-up",
    "Cosine schedule",
    "Class imbalance",
    "Weighted sampling",
    "Data augmentation",
    "Exponential moving average",
    "Test-time augmentation",
    "Ensemble",
    "Validation set",
    "Calibration",
    "Temperature scaling",
    "Logit adjustment",
    "Balanced accuracy",
    "External validation",
    "Domain shift",
    "Label shift",
)
notebook.show_markdown("**Sources**")
notebook.show_entries(
    "bibliography", "Oquab 2023", "Liu 2022", "Yan 2025", "Codella 2018", "Platt 1999", "Selvaraju 2017"
)
