# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # A semi-supervised GAN: pseudo-labels, consistency regularisation and hyperparameter optimisation
#
# *Semi-supervised learning* trains on labelled and unlabelled images together. This paper keeps 30% of the training labels,
# and learns from the other images through a generative adversarial network (GAN) that an artificial bee colony tunes.

# %% mystnb={"code_prompt_show": "Show the parameters"} tags=["parameters", "hide-cell"]
profile = None  # demo, laptop, gpu or paper; by default demo, or laptop on real images. Unset parameters follow it
dataset = None  # a published dataset's name, or the path of your own images
positive = None  # the positive class of your own images, when its name does not say
image_column = None  # the column of your label table that names the images, if it is not detected
label_column = None  # the column of your label table that holds the labels, if it is not detected
group_column = None  # the column of your label table that holds patient ids, if it is not detected
external = None  # datasets to test on without retraining; "at_hand" for PH2 and DermNet if you have them, or "none"
protocols = None  # the protocols to run: "paper", "strict" or "paper,strict"
backbone = None  # the timm name of the pretrained network
trainable_layers = None  # how many of the backbone's last layers with weights the headline model trains
extended_layers = None  # the trainable layers of one more model, which trains for twice the epochs; 0 for no such model
backbone_learning_rates = None  # the backbone's learning rates; of several, one epoch's validation AUC selects one
fine_tuning_batch_size = None  # the batch size of the fine-tuned models, if not the tuned one
image_size = None  # the side of each image, in pixels
views = None  # the number of augmented copies of each image, for the experiments on frozen features
labelled = None  # the fraction of the training images that keep their labels
fractions = None  # other labelled fractions to compare, separated by commas
epochs = None  # the maximum number of epochs for which a classifier trains
generator_epochs = None  # the number of epochs in the runs whose generators are measured
learning_rates = None  # a tuner chooses learning rates between the lowest and the highest of these
batch_sizes = None  # the batch sizes that a tuner may choose from
loss_weights = None  # a tuner chooses the weights of the added loss terms between the lowest and the highest of these
width = None  # the number of units in each hidden layer
random_candidates = None  # the number of random candidates that are trained in each fold, to fit the surrogate
surrogate = None  # whether tuners search the surrogate; if false, every candidate that they evaluate is trained
evaluations = None  # the number of candidates that a tuner may evaluate
race_evaluations = None  # the number of candidates that each tuner evaluates when tuners are compared
race_seeds = None  # the number of seeds for each tuner when tuners are compared
folds = None  # the number of cross-validation folds
seed = None  # the seed of the splits, the tuning and the training
frozen_batch_size = None  # images at a time through a frozen network; lower it if memory runs out
report_on = None  # what "The results" shows: "this_run", or "auto" for the recorded runs in place of a synthetic one
output_dir = None  # where the record goes; a new directory under ./runs by default

# %% jupyter={"source_hidden": true} mystnb={"code_prompt_show": "Show the profiles"} tags=["settings", "hide-cell"]
from typing import Annotated, Literal

from pydantic import Field, PositiveFloat

from derm_utils.core import ChapterSettings, CommaSeparated, read_parameters

Fraction = Annotated[float, Field(gt=0, le=1)]


class Settings(ChapterSettings):
    """The defaults follow the paper where it gives a value. The others are ours."""

    dataset: str = "ham10000"
    external: CommaSeparated[str] = ["at_hand"]
    protocols: CommaSeparated[Literal["paper", "strict"]] = ["paper", "strict"]
    backbone: str = "vgg16.tv_in1k"
    trainable_layers: int = Field(13, ge=1)
    extended_layers: int = Field(0, ge=0)
    backbone_learning_rates: CommaSeparated[PositiveFloat] = [1e-5, 3e-5, 1e-4]
    fine_tuning_batch_size: int | None = Field(None, ge=2)
    image_size: int = Field(224, ge=32, le=1024)
    views: int = Field(6, ge=1, le=50)
    labelled: Fraction = 0.3
    fractions: CommaSeparated[Fraction] = [0.05, 0.1, 0.2, 0.5, 1.0]
    epochs: int = Field(250, ge=1)
    generator_epochs: int = Field(250, ge=1)
    learning_rates: CommaSeparated[PositiveFloat] = [1e-5, 1e-2]
    batch_sizes: CommaSeparated[Annotated[int, Field(ge=2)]] = [16, 32, 64, 128]
    loss_weights: CommaSeparated[PositiveFloat] = [0.1, 10]
    width: int = Field(512, ge=4)
    random_candidates: int = Field(100, ge=4)
    surrogate: bool = True
    evaluations: int = Field(12000, ge=1)
    race_evaluations: int = Field(12000, ge=1)
    race_seeds: int = Field(20, ge=2)
    folds: int = Field(5, ge=2)


REDUCED = {"epochs": 2, "fractions": [0.1, 1.0], "learning_rates": [3e-5, 3e-3], "race_seeds": 3}
PROFILES = {
    "demo": {
        "dataset": "drawn",
        "external": "none",
        "backbone": "resnet18.a1_in1k",
        "backbone_learning_rates": [1e-3],
        "trainable_layers": 1,
        "image_size": 32,
        "views": 1,
        "fractions": [0.1],
        "epochs": 2,
        "generator_epochs": 3,
        "learning_rates": [3e-4, 3e-3],
        "batch_sizes": [64],
        "width": 16,
        "random_candidates": 4,
        "evaluations": 40,
        "race_evaluations": 60,
        "race_seeds": 2,
        "folds": 2,
    },
    "laptop": {
        **REDUCED,
        "backbone": "mobilenetv2_100.ra_in1k",
        "backbone_learning_rates": [1e-4],
        "trainable_layers": 4,
        "image_size": 64,
        "views": 3,
        "generator_epochs": 4,
        "batch_sizes": [64, 128],
        "width": 128,
        "random_candidates": 16,
        "evaluations": 2020,
        "race_evaluations": 2020,
    },
    "gpu": {
        **REDUCED,
        "trainable_layers": 3,
        "extended_layers": 13,
        "backbone_learning_rates": [1e-4],
        "fine_tuning_batch_size": 32,
        "views": 2,
        "generator_epochs": 10,
        "batch_sizes": [128],
        "width": 256,
        "random_candidates": 30,
        "evaluations": 2020,
        "race_evaluations": 2020,
    },
    "paper": {},
}
settings = read_parameters(Settings, PROFILES, globals())

# %% jupyter={"source_hidden": true} mystnb={"code_prompt_show": "Show the imports"} tags=["imports", "hide-cell"]
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import pairwise, product

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn.functional import batch_norm, cross_entropy, scaled_dot_product_attention

from derm_utils import claims, core, data, models, notebook, plots, records, selection, stats
from derm_utils.core import compute_cached_arrays, format_number
from derm_utils.data import Augmentation, Dataset, Protocol, Split, dull_razor, shades_of_grey
from derm_utils.models import PrecomputedFeatures, SemiSupervisedData, hide_labels, step_optimizer
from derm_utils.models import SemiSupervisedBatch as Batch
from derm_utils.records import Deviation

plots.use_style()

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_paper_summary("ssgan")

# %% [markdown]
# **You will learn to:**
#
# - write the losses of a semi-supervised GAN (SS-GAN), and watch it train;
# - test whether unlabelled images help, and which additions matter;
# - compare hyperparameter tuners fairly, at one budget and on held-out images.

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.initialize_notebook(settings)
TITLES = {
    "proposed": "SS-GAN",
    "proposed_extended": "SS-GAN, extended, first fold",
    "frozen": "SS-GAN, frozen backbone",
    "transfer": "Supervised only",
    "deep": "Small CNN",
    "classical": "Histogram SVM",
}
ADDITIONS = {
    "no_reconstruction": "reconstruction",
    "no_attention": "attention",
    "no_consistency": "consistency",
    "no_pseudo_labels": "pseudo-labels",
}
VARIANT_TITLES = {name: f"Without {addition}" for name, addition in ADDITIONS.items()} | {
    "no_tuning": "Without tuning",
    "plain_ssgan": "Plain SS-GAN: without all four",
    "no_unlabelled": "Without unlabelled images",
    "plain_gan": "Plain GAN: no labels either",
    **dict.fromkeys(["ssgan", "tuned"], "SS-GAN"),
    "supervised": "Supervised only, untuned",
}
notebook.register_titles(TITLES | VARIANT_TITLES)

# %% [markdown]
# ## The verdict

# %% jupyter={"source_hidden": true} tags=["remove-input"]
published = claims.load_published_claims("ssgan").set_index(["dataset", "model", "metric"])["value"].sort_index()
recorded = [records.recorded_run("ssgan", name) for name in ("ham10000", "isic2020")]
notebook.show_paper_verdicts("ssgan")
for record in filter(None, recorded):
    notebook.show_generator_gain(record, "ssgan", "no_reconstruction", component="reconstruction")

# %% [markdown]
# ## The idea
#
# A *generator* $G$ makes fakes, and a *discriminator* $D$ sorts what it is shown three ways: not melanoma, melanoma, or
# fake. A labelled image tells $D$ which of the first two it is. An unlabelled image tells it only "not fake", but to
# learn even that, $D$ must learn what real lesions look like. The hope is that this knowledge helps with the diagnosis.
#
# ![VGG-16 turns an image and an augmented view of it into feature vectors. The generator turns noise into a fake feature vector. The discriminator sorts all three into other, melanoma and fake, and its latent vector goes back into the generator, which must reconstruct the real vector from it.](../book/figures/ssgan.svg)
#
# This generator makes **feature vectors, not pictures**: the 512 numbers that VGG-16 gives for an image. VGG-16 was trained on
# everyday photographs, and reusing it is *transfer learning*. Once trained, $G$ is discarded: predictions need only VGG-16 and $D$.
#
# ## The method
#
# ### Two networks, each with self-attention
#
# Both networks are *self-attention*, which mixes each element of a sequence with those most relevant to it, followed by a
# multilayer perceptron (MLP). Attention needs a sequence, so we cut the vector into 16 *tokens*, the rows of $X$. It must
# never run across the batch, or one patient's result would depend on who else was examined that day.
#
# $$X + \operatorname{softmax}\big(QK^\top/\sqrt{d_k}\big)V, \qquad Q = XW_Q,\quad K = XW_K,\quad V = XW_V$$


# %% tags=["method"]
class SelfAttention(nn.Module):
    def __init__(self, feature_count: int, token_count: int = 16) -> None:
        super().__init__()
        self.token_size = feature_count // math.gcd(feature_count, token_count)
        self.query = nn.Linear(self.token_size, self.token_size, bias=False)
        self.key = nn.Linear(self.token_size, self.token_size, bias=False)
        self.value = nn.Linear(self.token_size, self.token_size, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        tokens = x.view(len(x), 1, -1, self.token_size)  # [batch, one head, tokens, d_k]
        return x + scaled_dot_product_attention(self.query(tokens), self.key(tokens), self.value(tokens)).flatten(1)


def build_mlp(widths: Sequence[int], attention: bool) -> nn.Sequential:
    layers = [SelfAttention(widths[0])] if attention else []
    for input_size, output_size in pairwise(widths):
        layers += [nn.Linear(input_size, output_size), nn.LeakyReLU(0.2)]
    return nn.Sequential(*layers)


class Discriminator(nn.Module):
    def __init__(self, widths: Sequence[int], attention: bool) -> None:
        super().__init__()
        self.encoder = build_mlp(widths, attention)  # D_F in the equations
        self.head = nn.Linear(widths[-1], 3)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The logits of other, melanoma and fake, and the latent vector D_F(x)."""
        latent = self.encoder(x)
        with torch.autocast(x.device.type, enabled=False):  # half-precision logits would tie many scores
            return self.head(latent.float()), latent


# %% [markdown]
# ### The supervised and unsupervised losses
#
# Write $p(\cdot \mid x)$ for the softmax of $D$'s three logits, and $f$ for the class "fake". Labelled images must get
# their label, every real image must look real, and every generated vector must look fake:
#
# $$L_\text{sup} = -E_\text{labelled} \log p(y \mid x)$$
#
# $$L_\text{unsup} = -E_\text{real} \log\big(1 - p(f \mid x)\big) - E_z \log p\big(f \mid G(z)\big)$$

# %% tags=["method"]
FAKE = 2  # the index of the class f


def compute_log_p_real(logits: Tensor) -> Tensor:
    """log(1 - p(fake)), without forming a probability that could round to 0."""
    return logits[:, :FAKE].logsumexp(1) - logits.logsumexp(1)


def compute_supervised_loss(logits: Tensor, labels: Tensor) -> Tensor:
    return cross_entropy(logits, labels)


def compute_unsupervised_loss(real_logits: Tensor, fake_logits: Tensor) -> Tensor:
    return -compute_log_p_real(real_logits).mean() - fake_logits.log_softmax(1)[:, FAKE].mean()


# %% [markdown]
# ### Consistency regularisation and pseudo-labels
#
# A flipped or noisy view $\tilde x$ shows the same lesion, so it should get the same answer: that is *consistency
# regularisation*. And where $D$ is already sure about an unlabelled image, its own answer $\hat y$ can serve as a
# *pseudo-label*. Here $q$ is $p$ renormalised over the two real classes, and $\tau = 0.9$.
#
# $$L_\text{cons} = E_\text{real}\, \lVert p(\cdot \mid x) - p(\cdot \mid \tilde x) \rVert^2$$
#
# $$L_\text{pseudo} = -E_\text{unlabelled}\, \mathbf 1\big[q(\hat y \mid x) \ge \tau\big] \log q(\hat y \mid x)$$


# %% tags=["method"]
def compute_consistency_loss(logits: Tensor, augmented_logits: Tensor) -> Tensor:
    return (logits.softmax(1) - augmented_logits.softmax(1)).square().sum(1).mean()


def compute_pseudo_label_loss(logits: Tensor, is_unlabeled: Tensor, threshold: float = 0.9) -> Tensor:
    log_confidence = logits[:, :FAKE].log_softmax(1).max(1).values
    is_selected = is_unlabeled & (log_confidence >= math.log(threshold))
    return -(log_confidence * is_selected).sum() / is_unlabeled.sum().clamp(min=1)


# %% [markdown]
# ### Reconstruction against mode collapse
#
# A generator can fool $D$ by making one convincing thing over and over. This is *mode collapse*. The paper's cure is to hand $G$
# the *latent vector* $D_F(x)$, $D$'s last hidden layer for a real $x$, and demand $x$ back, which no collapsed generator can do:
#
# $$L_\text{rec} = E_\text{real}\, \lVert G(D_F(x)) - x \rVert_2$$


# %% tags=["method"]
def compute_reconstruction_loss(reconstruction: Tensor, real: Tensor) -> Tensor:
    return (reconstruction.float() - real).norm(dim=1).mean()


# %% [markdown]
# ### The total losses
#
# $$L_D = L_\text{sup} + L_\text{unsup} + \lambda_c L_\text{cons} + \lambda_p L_\text{pseudo}$$
#
# $$L_G = -E_z \log\big(1 - p(f \mid G(z))\big) + \lambda L_\text{rec}$$
#
# A `GanConfig` holds the *hyperparameters*, the settings that gradient descent does not learn, and a switch for each
# part. An *ablation study* removes one part at a time, and this way every ablation runs the same code. While it trains, $D$
# can be made to see only a random subset of the features: *dropout*, which slows its memorising of the few labelled images.


# %% tags=["method"]
@dataclass(frozen=True)
class GanConfig:
    epochs: int
    width: int
    learning_rate: float = 3e-4  # of D
    generator_learning_rate: float = 3e-4
    backbone_learning_rate: float = 3e-5
    batch_size: int = 128
    depth: int = 2  # hidden layers
    dropout_rate: float = 0.0
    reconstruction_weight: float = 1.0  # λ
    consistency_weight: float = 1.0  # λ_c
    pseudo_label_weight: float = 1.0  # λ_p
    attention: bool = True
    reconstruction: bool = True
    consistency: bool = True
    pseudo_labels: bool = True
    supervision: bool = True  # False gives an ordinary GAN
    baseline_loss: Callable[[Callable, Batch, Tensor], Tensor] | None = None  # replaces L_D, and disables G


def add_dropout(discriminator: Discriminator, rate: float) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
    return lambda x: discriminator(x * ((torch.rand_like(x) >= rate) / (1 - rate)))


def compute_discriminator_loss(
    discriminator: Discriminator, batch: Batch, fake: Tensor, config: GanConfig
) -> tuple[Tensor, Tensor]:
    """L_D, and the latent vectors of `batch.real`."""
    inputs = torch.cat([batch.labeled, batch.real, batch.augmented, fake])
    logits, latents = add_dropout(discriminator, config.dropout_rate)(inputs)
    labeled_logits, real_logits, augmented_logits, fake_logits = logits.chunk(4)
    loss = compute_unsupervised_loss(real_logits, fake_logits)
    if config.supervision:
        loss = loss + compute_supervised_loss(labeled_logits, batch.labels)
    if config.consistency:
        loss = loss + config.consistency_weight * compute_consistency_loss(real_logits, augmented_logits)
    if config.pseudo_labels:
        loss = loss + config.pseudo_label_weight * compute_pseudo_label_loss(real_logits, batch.is_unlabeled)
    return loss, latents.chunk(4)[1].detach()


def compute_generator_loss(
    generator: nn.Module, discriminator: Discriminator, batch: Batch, fake: Tensor, latents: Tensor, config: GanConfig
) -> Tensor:
    loss = -compute_log_p_real(add_dropout(discriminator, config.dropout_rate)(fake)[0]).mean()
    if config.reconstruction:
        distance = compute_reconstruction_loss(generator(latents), batch.real.detach())
        loss = loss + config.reconstruction_weight * distance
    return loss


def compute_supervised_only_loss(discriminator: Discriminator, batch: Batch, ramp: Tensor) -> Tensor:
    """The control: the same network and labels, with no generator and no unlabelled image."""
    return cross_entropy(discriminator(batch.labeled)[0][:, :FAKE], batch.labels)


def compute_baseline_loss(discriminator: Discriminator, batch: Batch, config: GanConfig, ramp: Tensor) -> Tensor:
    return config.baseline_loss(add_dropout(discriminator, config.dropout_rate), batch, ramp)


# %% [markdown]
# ### Hidden labels and class imbalance
#
# `SemiSupervisedData` is all that training is given. The hidden labels are not masked but absent, so no slip further on can
# read them. Melanomas are rare, and *weighted sampling* offsets that *class imbalance* after the labels are hidden: each
# class fills half of a labelled batch, on average. A `Batch` has three equal parts: such `labeled` images, `real` training
# images with or without a label, and those again when `augmented`.
#
# ### Standardising features that move
#
# The `Classifier` is the part that is kept: the backbone's last layers (its *tail*), a standardisation, and $D$. Its score is
# $q(\text{melanoma} \mid x)$, and the paper states no decision rule, so we take the larger class: a threshold of 0.5.
#
# The tail descends $L_D$, so it is on $D$'s side. Under a fixed standardisation it can beat $G$ by moving all real features
# away from the fakes, which teaches nothing about lesions. So while the tail trains, each batch is standardised by its own mean
# and variance (*batch normalisation*), which cancels any such move. Predictions use running averages of the two.


# %% tags=["method"]
class Classifier(nn.Module):
    def __init__(self, tail: nn.Module | None, features: np.ndarray, config: GanConfig) -> None:
        """`features` are those of the labelled images, from the backbone as it is before training."""
        super().__init__()
        self.backbone = models.PooledFeatures(tail) if tail else nn.Identity()
        variance = features.var(0)
        self.register_buffer("mean", torch.from_numpy(features.mean(0)))
        self.register_buffer("variance", torch.from_numpy(variance))
        self.epsilon = 0.01 * float(variance.mean()) + 1e-12  # limits the magnification of a nearly constant feature
        feature_count = features.shape[1]
        self.widths = [feature_count, *[config.width] * (config.depth - 1), max(feature_count, 16)]
        self.discriminator = Discriminator(self.widths, config.attention)

    def encode(self, *inputs: Tensor, use_batch_statistics: bool = False) -> Tensor:
        features = self.backbone(*inputs).float()
        return batch_norm(features, self.mean, self.variance, training=use_batch_statistics, eps=self.epsilon)

    def forward(self, *inputs: Tensor) -> Tensor:
        logits = self.discriminator(self.encode(*inputs))[0]
        return logits[:, 1:2] - logits[:, 0:1]


# %% [markdown]
# ### Training
#
# Each step moves $D$, and the tail if it is being fine-tuned, down $L_D$, and then $G$ down $L_G$. An epoch is one pass over
# the training images, whatever fraction of them has labels. $D$ and $G$ are called through `run`, which tuning can replace.

# %% tags=["method", "timed-semi-supervised"]
ADAM_BETAS = (0.5, 0.999)


class GanTask(models.SemiSupervisedTask):  # which supplies the batches, the epochs and the validation AUC
    def __init__(
        self, ssl_data: SemiSupervisedData, config: GanConfig, tail: nn.Module | None = None, maps: Sequence = ()
    ) -> None:
        super().__init__(Classifier(tail, ssl_data.views[0][ssl_data.labeled], config), ssl_data, config, maps)
        self.latent_size, *output_widths = reversed(self.classifier.widths)
        mlp = build_mlp([self.latent_size, config.width, *output_widths], config.attention)
        self.generator = mlp[:-1].to(self.device_config.device)  # no final activation: features can be negative
        adam = partial(torch.optim.Adam, betas=ADAM_BETAS, fused=True)
        self.generator_optimizer = adam(self.generator.parameters(), config.generator_learning_rate)
        self.optimizer = adam(self.classifier.discriminator.parameters(), config.learning_rate)
        if tail:
            weights = [weight for weight in self.classifier.backbone.parameters() if weight.requires_grad]
            self.optimizer.add_param_group({"params": weights, "lr": config.backbone_learning_rate})

    def generate(self, count: int) -> Tensor:
        noise = torch.randn(count, self.latent_size, device=self.device_config.device)
        return self.run(partial(self.generator, noise.to(self.device_config.dtype)))

    def train_step(self, ramp: Tensor, labels: Tensor, is_unlabeled: Tensor, *inputs: Tensor) -> Tensor:
        """Update D and then G, and return both losses. `inputs` hold the labelled, real and augmented images in turn."""
        if self.config.baseline_loss is compute_supervised_only_loss:
            inputs = [tensor[: len(labels)] for tensor in inputs]
        with self.device_config.autocast():
            features = self.classifier.encode(*inputs, use_batch_statistics=self.is_fine_tuned)
        labeled, *others = features.split(len(labels))
        batch = Batch(labeled, labels, *(others or [labeled, labeled]), is_unlabeled)
        discriminator = self.classifier.discriminator
        if self.config.baseline_loss:
            loss = self.run(partial(compute_baseline_loss, ramp=ramp), discriminator, batch, self.config)
            return torch.stack([step_optimizer(self.optimizer, loss), loss.new_zeros(())])
        fake = self.generate(len(labels))
        loss_d, latents = self.run(compute_discriminator_loss, discriminator, batch, fake.detach(), self.config)
        loss_d = step_optimizer(self.optimizer, loss_d)
        loss_g = self.run(compute_generator_loss, self.generator, discriminator, batch, fake, latents, self.config)
        return torch.stack([loss_d, step_optimizer(self.generator_optimizer, loss_g)])

    @torch.no_grad()
    def compute_validation_losses(self) -> dict[str, float]:
        features = self.encode_images(self.ssl_data.validation)
        logits, latents = self.run(self.classifier.discriminator, features)
        loss = compute_supervised_loss(logits.cpu(), torch.tensor(self.validation_labels))
        distance = compute_reconstruction_loss(self.run(self.generator, latents), features)
        return {"validation_loss": float(loss), "reconstruction_error": float(distance) / features.shape[1] ** 0.5}


def train_ssgan(ssl_data: SemiSupervisedData, config: GanConfig, seed: int) -> tuple[GanTask, pd.DataFrame]:
    return models.train(partial(GanTask, ssl_data, config), config.epochs, seed, checkpoint=False)


# %% [markdown]
# ### First on a toy problem
#
# Two dimensions let us watch. The real data are eight clusters on a ring, of alternating classes, with two labelled
# points in each. We train the GAN above with and without reconstruction, and count the clusters that $G$ reaches.

# %%
rng = np.random.default_rng(0)
centers = np.array([[math.cos(angle), math.sin(angle)] for angle in np.arange(8) * math.pi / 4])
points = centers[np.arange(1280) % 8] + rng.normal(0, 0.05, (1280, 2))
toy_data = SemiSupervisedData(
    views=[np.float32(points + rng.normal(0, noise_std, points.shape)) for noise_std in (0, 0.03)],
    train=np.arange(1024),
    labeled=np.arange(16),
    labels=np.arange(16) % 2,
    validation=np.arange(1024, 1280),
    validation_labels=np.arange(1024, 1280) % 2,
)
TOY_EPOCHS = [1, 10, 40]


def sample_toy_generator(reconstruction: bool, seed: int) -> dict[str, np.ndarray]:
    """Generated points [TOY_EPOCHS, n, 2], by the generator's input."""
    rates = {"learning_rate": 6e-3, "generator_learning_rate": 6e-3}
    config = GanConfig(TOY_EPOCHS[-1], width=64, attention=False, reconstruction=reconstruction, **rates)
    samples = []
    with models.use_seed(seed):
        task = GanTask(toy_data, config)
        model = task.classifier
        for _ in range(config.epochs):
            task.train_epoch([])
            _, latents = task.run(model.discriminator, task.encode_images(toy_data.validation))
            vectors = torch.stack([task.generate(len(latents)), task.run(task.generator, latents)]).detach()
            samples.append((vectors * model.variance.add(model.epsilon).sqrt() + model.mean).cpu().numpy())
    from_noise, from_latents = np.stack([samples[epoch - 1] for epoch in TOY_EPOCHS], axis=1)
    return {"from noise": from_noise, "from real latent vectors": from_latents}


# %% jupyter={"source_hidden": true} tags=["hide-input"]
def plot_toy_generator(index: int, seed: int) -> str:
    panels = {}
    for title, reconstruction in {"No reconstruction": False, "Reconstruction": True}.items():
        samples = compute_cached_arrays(sample_toy_generator, reconstruction, seed)
        panels[title] = {source: snapshots[index] for source, snapshots in samples.items()}
    summary = notebook.plot_mode_coverage(points, centers, radius=0.2, panels=panels)
    return f"Generated points on a ring of eight clusters, after {TOY_EPOCHS[index]} epochs. {summary}"


choices = {"Epoch": {str(epoch): index for index, epoch in enumerate(TOY_EPOCHS)}, "Seed": {"0": 0, "1": 1}}
caption = "The toy GAN as it trains. Slide back to the start, and try the other seed."
notebook.show_figure_selector(caption, plot_toy_generator, choices, start=len(TOY_EPOCHS) - 1, source=notebook.TOY)

# %% [markdown]
# Each title counts the clusters reached from noise, and from the latent vectors of real points. A cluster with no blue in it is a
# dropped mode. With reconstruction, $G$ *can* reach the clusters: the orange points show it. But nothing in the loss says
# that noise must resemble those latent vectors, so the blue points need not follow. Keep that in mind for the real features.
#
# ### Four semi-supervised baselines that need no generator
#
# These standard semi-supervised methods get the same network, labels and features. Each adds one term to $L_\text{sup}$. The
# paper's Figure 5 has the Π-model, UDA and MixMatch. FixMatch replaces its FaxMatch, and we do not attempt ReMixMatch.
#
# | Method | Asks that | Its target for an unlabelled image |
# |---|---|---|
# | Π-model (Laine and Aila 2017) | Two views agree | The other view's probabilities |
# | UDA (Xie et al. 2020) | A strong view follows a confident plain one | Sharpened probabilities |
# | FixMatch (Sohn et al. 2020) | The same | The likelier class |
# | MixMatch (Berthelot et al. 2019) | Blends of inputs give blends of targets (*mixup*) | The sharpened mean over two views |
#
# They were designed for pixels. On cached features, our *strong* view is an augmented one with 30% of its features
# dropped. `ramp` rises from 0 in the first epoch to 1 in the last, so that early guesses count for little.

# %% tags=["method"]
BASELINE_LOSSES = {
    "supervised": compute_supervised_only_loss,
    "pi_model": models.compute_pi_model_loss,
    "mixmatch": models.compute_mixmatch_loss,
    "uda": models.compute_uda_loss,
    "fixmatch": models.compute_fixmatch_loss,
}

# %% [markdown]
# ### Hyperparameter optimisation with random keys
#
# *Hyperparameter optimisation*, or tuning, searches for the settings that score best on validation images. A bee colony moves
# through real vectors, but a depth is a choice from a list. *Random keys* turn any vector in $[0, 1]^n$ into settings. A continuous
# hyperparameter takes one key, its position along its range on a logarithmic scale. An ordered one is rounded to a listed value.
# A categorical one takes a key for each option, and the largest wins.


# %% tags=["method"]
@dataclass(frozen=True)
class RandomKeySpace:
    continuous: dict[str, tuple[float, float]]
    ordered: dict[str, Sequence]
    categorical: dict[str, Sequence]

    @property
    def dimension(self) -> int:
        return len(self.continuous) + len(self.ordered) + sum(map(len, self.categorical.values()))

    def decode(self, keys: Sequence[float]) -> dict[str, float]:
        remaining = iter(np.clip(keys, 0, 1 - 1e-9).tolist())
        candidate = {name: low * (high / low) ** next(remaining) for name, (low, high) in self.continuous.items()}
        candidate |= {name: values[int(next(remaining) * len(values))] for name, values in self.ordered.items()}
        for name, options in self.categorical.items():
            candidate[name] = options[int(np.argmax([next(remaining) for _ in options]))]
        return candidate


def build_search_space(settings: Settings) -> RandomKeySpace:
    rates = (min(settings.learning_rates), max(settings.learning_rates))
    weights = (min(settings.loss_weights), max(settings.loss_weights))
    continuous = {"learning_rate": rates, "generator_learning_rate": rates, "dropout_rate": (0.1, 0.7)}
    continuous |= dict.fromkeys(["reconstruction_weight", "consistency_weight", "pseudo_label_weight"], weights)
    ordered = {"batch_size": sorted(settings.batch_sizes), "epochs": range(1, settings.epochs + 1)}
    return RandomKeySpace(continuous, ordered, categorical={"depth": [2, 3, 4, 5, 6]})


# %% [markdown]
# ### The artificial bee colony (ABC)
#
# The colony keeps ten candidates $x_i$, called *food sources*. A bee changes one coordinate $j$ of a source with the help of a
# partner $k$, and keeps the change only if the fitness rises. In plain ABC the direction is random:
#
# $$v_{ij} = x_{ij} + \phi\,(x_{ij} - x_{kj}), \qquad \phi \sim U(-1, 1)$$
#
# In ML-ABC, for *mutual learning*, the move starts at the worse of the two and heads for the better. With $F = 2$ it can
# overshoot. We run that colony, and one with the constants of the authors' code, $F = 0.5$ and twenty sources, which tunes our models.
#
# $$v_{ij} = x_{\text{worse},j} + \phi\,(x_{\text{better},j} - x_{\text{worse},j}), \qquad \phi \sim U(0, F)$$


# %% tags=["method"]
def propose_abc_move(x_ij: float, x_kj: float, partner_is_fitter: bool, rng: np.random.Generator) -> float:
    return x_ij + (2 * rng.random() - 1) * (x_ij - x_kj)


def propose_ml_abc_move(
    x_ij: float, x_kj: float, partner_is_fitter: bool, rng: np.random.Generator, f: float = 2
) -> float:
    worse, better = (x_ij, x_kj) if partner_is_fitter else (x_kj, x_ij)
    return worse + f * rng.random() * (better - worse)


# %% [markdown]
# In each cycle, *employed* bees try every source once. *Onlookers* try as many again, choosing source $i$ with probability
# $\text{fit}_i / \sum_n \text{fit}_n$. *Scouts* replace any source that has failed five times in a row.

# %% tags=["method"]
SOURCE_COUNT = 10
FAILURE_LIMIT = 5


def run_bee_colony(
    propose_move: Callable, objective: Callable, rng: np.random.Generator, source_count: int = SOURCE_COUNT
) -> None:
    """Runs until `objective` raises BudgetExhaustedError."""
    sources = rng.random((source_count, objective.space.dimension))
    fitness = np.array([objective(source) for source in sources])
    failure_counts = np.zeros(source_count)

    def update_source(i: int) -> None:
        k = (i + rng.integers(1, source_count)) % source_count
        j = rng.integers(objective.space.dimension)
        trial = sources[i].copy()
        trial[j] = np.clip(propose_move(sources[i, j], sources[k, j], fitness[i] < fitness[k], rng), 0, 1)
        failure_counts[i] += 1
        if (trial_fitness := objective(trial)) > fitness[i]:
            sources[i] = trial
            fitness[i] = trial_fitness
            failure_counts[i] = 0

    while True:
        for i in range(source_count):
            update_source(i)
        for i in rng.choice(source_count, source_count, p=fitness / fitness.sum() if fitness.any() else None):
            update_source(i)
        for i in np.flatnonzero(failure_counts >= FAILURE_LIMIT):
            sources[i] = rng.random(objective.space.dimension)
            fitness[i] = objective(sources[i])
            failure_counts[i] = 0


# %% [markdown]
# ### A surrogate objective, and one budget for every tuner
#
# A candidate's fitness is its validation AUC after training on the frozen backbone's features. A colony needs tens of cycles,
# at two candidates for each source, and that is too many to train. So we train a random sample, and fit a Gaussian process to their
# learning curves: a *surrogate* that predicts any candidate's AUC at once. A tuner searches that, and its choice is then trained.
#
# Tuners are compared at equal numbers of candidates, not of cycles. One that is *pruned*, or abandoned part-way as Hyperband
# does, is charged for the fraction of its epochs that it used. The other tuners come from Optuna, scikit-learn and mealpy with
# their default settings. All search the same keys, and each swarm has ten members. "Bayesian" is Optuna's tree-structured Parzen
# estimator. Optuna slows as a study grows, so its three tuners restart every 200 candidates.

# %% tags=["method"]
MAIN_TUNER = "ML-ABC, authors' constants"
TUNERS = {
    "ML-ABC": partial(run_bee_colony, propose_ml_abc_move),
    MAIN_TUNER: partial(run_bee_colony, partial(propose_ml_abc_move, f=0.5), source_count=20),
    "ABC": partial(run_bee_colony, propose_abc_move),
    **selection.build_baseline_tuners(population_size=SOURCE_COUNT, study_name="ssgan"),
}


def tune_config(
    ssl_data: SemiSupervisedData, untuned: GanConfig, settings: Settings, seed: int
) -> selection.TuningResult:
    def train_candidates(candidates: Sequence[dict]) -> np.ndarray:
        configs = [replace(untuned, **candidate) for candidate in candidates]
        return models.train_candidates(partial(GanTask, ssl_data), configs, seed, shape_fields=["depth", "batch_size"])

    return selection.tune_hyperparameters(
        TUNERS[MAIN_TUNER],
        train_candidates,
        build_search_space(settings),
        sample_count=settings.random_candidates,
        use_surrogate=settings.surrogate,
        budget=settings.evaluations,
        seed=seed,
    )


# %% [markdown]
# ### Preprocessing and data augmentation
#
# Hair is removed and the light is made grey (*colour constancy*), as in [the first chapter](data.ipynb). The fine-tuned
# models get *on-the-fly augmentation*: every batch is augmented afresh. All the models of a fold train in lockstep on the same
# batches, so the frozen layers run once for all of them. Tuning reads the frozen features of a few fixed views.

# %% tags=["method"]
# The paper zooms for oversampling, and adds noise for consistency. It gives no strengths, so these are assumed.
OVERSAMPLING = Augmentation(flips=True, rotation=15, zoom=0.1)
CONSISTENCY = Augmentation(flips=True, rotation=15, noise=0.02)


def get_preprocessing(dataset_name: str) -> list[Callable[[np.ndarray], np.ndarray]]:
    return [shades_of_grey] if dataset_name == "isic2020" else [dull_razor, shades_of_grey]  # as in the paper


def prepare_images(pixels: np.ndarray, preprocessing: list, view_count: int, settings: Settings) -> PrecomputedFeatures:
    for transform in preprocessing:
        pixels = models.transform_cached_pixels(transform, pixels)
    views = [models.augment_cached_pixels(pixels, (OVERSAMPLING, CONSISTENCY)[i % 2], i) for i in range(view_count)]
    return models.precompute_features(settings.backbone, settings.trainable_layers, [pixels, *views])


def build_fine_tuner(ssl_data: SemiSupervisedData, images: PrecomputedFeatures) -> models.FineTuner:
    return models.FineTuner(partial(GanTask, ssl_data), images, OVERSAMPLING, CONSISTENCY)


def adapt_config(tuned: GanConfig, fine_tuner: models.FineTuner, settings: Settings, seed: int) -> GanConfig:
    """`tuned` with all the epochs, since the tuned number suits frozen features, and the backbone's best learning rate."""
    config = replace(tuned, epochs=settings.epochs, batch_size=settings.fine_tuning_batch_size or tuned.batch_size)
    configs = [replace(config, backbone_learning_rate=rate) for rate in settings.backbone_learning_rates]
    return fine_tuner.select_config(configs, seed)


# %% [markdown]
# ### The ablation study
#
# Each ablation switches one thing off in the tuned configuration, and is fine-tuned like the full model. The paper does not say
# which settings its untuned model has, so ours has the defaults of `GanConfig`, with the full model's batch size and backbone rate.

# %% tags=["method"]
NO_ADDITIONS = {"reconstruction": False, "attention": False, "consistency": False, "pseudo_labels": False}


def build_ablations(tuned: GanConfig) -> dict[str, GanConfig]:
    shared = {name: getattr(tuned, name) for name in ("epochs", "width", "batch_size", "backbone_learning_rate")}
    return {
        **{f"no_{addition}": replace(tuned, **{addition: False}) for addition in NO_ADDITIONS},
        "no_tuning": GanConfig(**shared),
        "plain_ssgan": replace(tuned, **NO_ADDITIONS),
    }


# %% [markdown]
# ### Two protocols, and cross-validation
#
# The paper states both a 70/15/15 split and five-fold cross-validation, and reports means over the folds. So each fold is the
# test set once, and has its own seed, validation images and tuning. `strict` guards against *data leakage*: a lesion or patient
# that is in both the training and the test images.
#
# | | `paper` | `strict` |
# |---|---|---|
# | Splitting, and choosing the labels to hide | By image | By lesion, patient and duplicate group |
# | External images that are copies of ours | Kept | Dropped, with the rest of their groups |
# | Intervals | Treat images as independent | Treat groups as independent |

# %% tags=["method"]
VALIDATION_FRACTION = 15 / 85  # of the images outside the test set


def make_splits(dataset: Dataset, protocol: Protocol, settings: Settings) -> list[Split]:
    folds = data.assign_folds(dataset, np.arange(len(dataset)), protocol, settings.folds, settings.seed)
    tests = [np.flatnonzero(folds == fold) for fold in range(settings.folds)]
    return [data.split_train_validation(dataset, test, VALIDATION_FRACTION, protocol, settings.seed) for test in tests]


def predict_scores(classifiers: dict, images: PrecomputedFeatures, indices: np.ndarray) -> dict[str, np.ndarray]:
    return {
        name: models.predict_probabilities(model, images.features[:1] if name == "frozen" else images.maps, indices)
        for name, model in classifiers.items()
    }


@dataclass(frozen=True)
class FoldResult:
    split: Split
    ssl_data: SemiSupervisedData
    tuning: selection.TuningResult
    config: GanConfig  # of the fine-tuned SS-GAN
    histories: dict[str, pd.DataFrame]
    classifiers: dict[str, Classifier]  # without the ablations
    test_scores: dict[str, np.ndarray]


def run_fold(
    dataset: Dataset, images: PrecomputedFeatures, split: Split, protocol: Protocol, settings: Settings, seed: int
) -> FoldResult:
    ssl_data = hide_labels(dataset, images.features, split, fraction=settings.labelled, protocol=protocol, seed=seed)
    untuned = GanConfig(settings.epochs, settings.width)
    tuning = tune_config(ssl_data, untuned, settings, seed)
    tuned = replace(untuned, **tuning.best)
    fine_tuner = build_fine_tuner(ssl_data, images)
    config = adapt_config(tuned, fine_tuner, settings, seed)
    configs = {"proposed": config, "transfer": replace(config, baseline_loss=compute_supervised_only_loss)}
    ablations = build_ablations(config) if protocol == max(settings.protocols) else {}  # strict, if it is run
    classifiers, histories = fine_tuner.train(configs | ablations, seed)
    frozen_task, histories["frozen"] = train_ssgan(ssl_data, tuned, seed)
    classifiers["frozen"] = frozen_task.best_classifier
    test_scores = predict_scores(classifiers, images, split.test)
    classifiers = {name: model for name, model in classifiers.items() if name not in ablations}
    return FoldResult(split, ssl_data, tuning, config, histories, classifiers, test_scores)


# %% [markdown]
# ### Validity checks
#
# A broken implementation says nothing about an idea, so a verdict against the paper needs checks, which read no test image.
# Training must not diverge: $G$'s final reconstruction error must be under 1.25 times the norm of a standardised vector.
# For the reconstruction loss's gain it must be under 1. Validation AUC must end above 0.7, and at most 0.01 below the first epoch's.
# ML-ABC must beat random search on its objective, and its choice, once
# trained, the median random candidate. The last two apply to the tuner's gain alone: other gains compare models that share its choice.
#
# ## The experiments
#
# ### The headline models and the ablations
#
# Every fold is cached, so running a cell again, or after an interruption, repeats little.

# %%
for layer_count in {settings.trainable_layers, settings.extended_layers} - {0}:  # rejects a bad count before any work
    models.split_backbone(models.load_backbone(settings.backbone), layer_count)
cases = data.load_chapter_dataset(settings, size=settings.image_size)
other_datasets = data.load_external_datasets(cases, settings.external, ["ph2", "dermnet"], settings.image_size)
for loaded_dataset in (cases, *other_datasets):
    notebook.show_problems(loaded_dataset)
splits = {protocol: make_splits(cases, protocol, settings) for protocol in sorted(set(settings.protocols))}
main_protocol = max(splits)
preprocessing = get_preprocessing(cases.name)
images = prepare_images(cases.pixels, preprocessing, settings.views, settings)


# %%
def run_protocol_fold(protocol: Protocol, fold: int) -> FoldResult:
    return run_fold(cases, images, splits[protocol][fold], protocol, settings, settings.seed + fold)


results = {name: core.map_folds(partial(run_protocol_fold, name), range(settings.folds)) for name in splits}
main_folds = results[main_protocol]
first_fold = main_folds[0]

# %% [markdown]
# The paper compares with 27 published systems in three families. We did not attempt those. One model of our own stands for each
# family, and learns from the same labelled images.
#
# | Family | Model |
# |---|---|
# | Classical | A support vector machine on histograms of colour and edge strength |
# | Deep | A small CNN, trained from scratch |
# | Transfer | The SS-GAN's own backbone, network and tuned settings, with $L_\text{sup}$ alone. This is the control |


# %%
def score_all_models(fold: FoldResult) -> dict[str, np.ndarray]:
    baselines = models.score_supervised_baselines(images.pixels, fold.ssl_data, fold.split.test, settings.seed)
    return fold.test_scores | baselines


evaluations = [
    records.pool_folds(cases, protocol, [fold.split.test for fold in folds], core.map_folds(score_all_models, folds))
    for protocol, folds in results.items()
]

# %% [markdown]
# *External validation* tests the first fold's weights and threshold on other datasets. If `extended_layers` is set, as on
# `gpu`, an *extended* model trains more layers for twice the epochs, on one fold, to show whether the run's scale matters.

# %%
further_evaluations = []
for other in other_datasets:
    other_images = prepare_images(other.pixels, preprocessing, view_count=0, settings=settings)
    predictors = {name: partial(predict_scores, folds[0].classifiers, other_images) for name, folds in results.items()}
    further_evaluations += records.evaluate_external_dataset(other, cases, predictors)

if settings.extended_layers:
    base = results[min(results)][0]  # under paper, if it is run
    extended_images = models.precompute_features(settings.backbone, settings.extended_layers, [images.pixels])
    extended_configs = {"proposed_extended": replace(base.config, epochs=2 * settings.epochs)}
    extended_classifiers, _ = build_fine_tuner(base.ssl_data, extended_images).train(extended_configs, settings.seed)
    extended_scores = predict_scores(extended_classifiers, extended_images, base.split.test)
    further_evaluations.append(records.pool_folds(cases, min(results), [base.split.test], [extended_scores]))

# %% [markdown]
# ### Label fractions
#
# This experiment uses frozen features. Every method gets the same untuned configuration, since settings tuned for one of them
# would favour it. The SS-GAN is also trained with its unlabelled images taken away, for as many steps.

# %%
untuned = GanConfig(settings.epochs, settings.width, batch_size=min(128, max(settings.batch_sizes)))


def compare_label_fractions(fold: int) -> pd.DataFrame:
    split = main_folds[fold].split
    seed = settings.seed + fold
    rows = []
    for fraction in sorted({*settings.fractions, settings.labelled}):
        ssl_data = hide_labels(cases, images.features, split, fraction=fraction, protocol=main_protocol, seed=seed)
        methods = {"ssgan": (ssl_data, untuned), "no_unlabelled": (ssl_data.drop_unlabeled(), untuned)}
        methods |= {name: (ssl_data, replace(untuned, baseline_loss=loss)) for name, loss in BASELINE_LOSSES.items()}
        for name, method in methods.items():
            scores = models.compute_test_scores(GanTask, *method, split.test, seed)
            metrics = stats.all_metrics(cases.labels[split.test], scores, scores >= 0.5)
            rows.append({"model": name, "fold": fold, "share": fraction} | metrics)
    return pd.DataFrame(rows)[["model", "fold", "share", "auc", "accuracy", "balanced_accuracy"]]


fraction_metrics = pd.concat(core.map_folds(compare_label_fractions, range(settings.folds)))

# %% [markdown]
# ### Measuring a generator
#
# The paper describes four measures in words, with no formulas, so ours can be compared only with each other. Each
# compares generated vectors $g$ with real ones $r$ that the GAN never saw. A generator learns more slowly than the classifier,
# so these runs, on frozen features, are longer.
#
# | Measure | Here | Best |
# |---|---|---|
# | Maximum mean discrepancy, MMD² | $E\,k(r,r') + E\,k(g,g') - 2E\,k(r,g)$, with a Gaussian kernel as wide as the median distance between real vectors | 0 |
# | KL divergence | From a Gaussian fitted to $r$ to one fitted to $g$, on ten principal components of $r$ | 0 |
# | Sliced Wasserstein distance | The mean one-dimensional distance along 100 random directions | 0 |
# | Mode score | $\exp\big(E_g \mathrm{KL}(p(m \mid g) \,\Vert\, p_g(m)) - \mathrm{KL}(p_g(m) \,\Vert\, p_r(m))\big)$, where $m$ is one of ten Gaussian clusters of $r$ | As high as real data's |

# %%
GENERATOR_SWITCHES = {
    "ssgan": {},
    "no_reconstruction": {"reconstruction": False},
    "plain_ssgan": NO_ADDITIONS,
    "plain_gan": NO_ADDITIONS | {"supervision": False},
}


def run_generators(fold: int) -> dict[str, dict[str, np.ndarray]]:
    sample = partial(models.sample_feature_vectors, GanTask, main_folds[fold].ssl_data)
    config = replace(untuned, epochs=settings.generator_epochs)
    return {
        name: sample(replace(config, **switches), main_folds[fold].split.test, settings.seed + fold)
        for name, switches in GENERATOR_SWITCHES.items()
    }


generator_runs = core.map_folds(run_generators, range(settings.folds))
generator_tables = notebook.summarize_generator_runs(generator_runs, unsupervised="plain_gan")

# %% [markdown]
# ### Comparing the tuners
#
# Every tuner searches the first fold's objective, once for each seed. The candidate that it would return at the usual budget
# is then trained on frozen features and scored on the test images, because a higher validation score must carry over to count.


# %%
@cache
def compute_test_auc(**candidate: float) -> float:
    config = replace(untuned, **candidate)
    scores = models.compute_test_scores(GanTask, first_fold.ssl_data, config, first_fold.split.test, settings.seed)
    return stats.compute_auc(cases.labels[first_fold.split.test], scores)


tuner_tables = selection.compare_tuners(
    TUNERS,
    first_fold.tuning.objective,
    compute_test_auc,
    build_search_space(settings),
    budget=settings.evaluations,
    extended_budget=settings.race_evaluations,
    seed_count=settings.race_seeds,
)

# %% [markdown]
# ### Error analysis with SHAP
#
# These are the three positive images that the first fold's model scores lowest, and the three others that it scores highest. Under each
# is its SHAP map. We cut the image into 5×5 tiles, and switch tiles between a blur and the picture in random orders. A tile's
# *Shapley value* is its mean effect on the log-odds of the positive class: red for, blue against.

# %% jupyter={"source_hidden": true} tags=["hide-input"]
end_to_end_model = models.ComposedNetwork(images.trunk, first_fold.classifiers["proposed"])
prediction = records.apply_threshold(first_fold.test_scores["proposed"], 0.5)
error_tables = notebook.analyze_errors(end_to_end_model, images.pixels, cases, first_fold.split.test, prediction)

# %% [markdown]
# ### Time and memory, and the record

# %% jupyter={"source_hidden": true} tags=["hide-input"]
timed_group = models.FineTuningGroup(build_fine_tuner(first_fold.ssl_data, images), {"proposed": first_fold.config})
step_count = max(1, len(first_fold.split.train) // first_fold.config.batch_size) * settings.epochs
costs = models.measure_costs(end_to_end_model, cases.pixels[:20], preprocessing, timed_group, step_count)
costs["trained_weights"] = sum(weight.numel() for weight in first_fold.classifiers["proposed"].parameters())

stated = {"backbone": "vgg16.tv_in1k", "image_size": 224, "labelled": 0.3, "folds": 5}
scale = f"{settings.trainable_layers} layers train for {settings.epochs} epochs, and we read the paper as 13 and 250"
is_reduced = settings.trainable_layers < 13 or settings.epochs < 250
paper_data = ("isic2020", 33126) if cases.name == "isic2020" else ("ham10000", 10015)
direct_command = f"derm run ssgan --dataset {paper_data[0]} --profile paper -p surrogate false --record"
cycle_count = settings.evaluations // 40  # twenty employed bees and twenty onlookers
deviations = [
    *claims.list_deviations(settings, stated),
    Deviation("reduced" if is_reduced else "assumed", scale, "extended" if settings.extended_layers else None),
    *claims.list_data_deviations(cases, *paper_data, image_size=224),
    Deviation("substituted", "tuning and the label fractions use frozen features of fixed views"),
    Deviation("substituted", "the control is the SS-GAN's own network, not a published transfer learning system"),
    Deviation("assumed", "the layer widths, batch normalisation, augmentation strengths and threshold are ours"),
    Deviation("assumed", "the search space and untuned settings are ours, with one depth and no weight decay"),
]
if settings.surrogate:
    description = f"tuners search a surrogate fitted to {settings.random_candidates} trained candidates"
    deviations.append(Deviation("substituted", description, command=direct_command))
if cycle_count < 300:
    deviations.append(Deviation("reduced", f"ML-ABC runs about {cycle_count} cycles, not 300 iterations"))
if len(settings.backbone_learning_rates) == 1:
    deviations.append(Deviation("reduced", "the backbone's learning rate is not tuned"))

chosen_auc = np.mean([fold.histories["frozen"]["validation_auc"].max() for fold in main_folds])
random_auc = np.mean([fold.tuning.candidates["auc"].median() for fold in main_folds])
checks = claims.check_adversarial_training([fold.histories["proposed"] for fold in main_folds], ["no_reconstruction"])
checks += claims.check_tuner(MAIN_TUNER, tuner_tables["winners"], chosen_auc, random_auc, models=["no_tuning"])
tables = notebook.summarize_fold_results(cases.labels, results) | generator_tables | tuner_tables | error_tables
tables |= {"fractions": fraction_metrics, "costs": pd.DataFrame([costs])}
all_evaluations = evaluations + further_evaluations
this_run = records.finish_run(
    "ssgan", settings, [cases, *other_datasets], all_evaluations, tables, deviations, checks=checks
)
metrics = this_run.metrics.query("model in ['proposed', 'transfer']")
table = core.format_metrics_table(metrics, ["dataset", "protocol", "model"], ["auc", "sensitivity", "specificity"])
notebook.show_table(table, "This run, with 95% intervals.")
notebook.show_change_effect(settings, this_run)

# %% [markdown]
# ## The results

# %% jupyter={"source_hidden": true} tags=["remove-input"]
reports = notebook.select_reported_records(settings, this_run, recorded)
report = reports[0]
report_parameters = report.provenance["parameters"]
report_evaluation = report.evaluation(max(report_parameters["protocols"]))
if "surrogate" not in report_parameters:
    notebook.show_markdown(
        "*These records are from an earlier form of the method: a fixed standardisation, fixed augmented views, a grid "
        "of hyperparameters, and ablations on frozen features. They are no test of the paper's idea.*"
    )
notebook.show_validity_checks(reports)

# %% [markdown]
# ### Data and tuned hyperparameters (the paper's Tables 2 and 3)

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_partition_counts(reports, "Images in each partition of the first split. Positive ones are in brackets.")
caption = "What ML-ABC chose in {evaluations} evaluations. The fine-tuned models take up to {epochs} epochs, and keep the best."
notebook.show_tuned_hyperparameters(reports, caption.format(**report_parameters))

# %% [markdown]
# The validation images all keep their labels. At the paper's fraction there are about 70% as many of them as of labelled training
# images, so "30% of the labels" understates what this protocol needs.
#
# ### Baselines, external validation and the published values (Tables 4, 5, 7 and 8)

# %% jupyter={"source_hidden": true} tags=["remove-input"]
for record in reports:
    notebook.show_holdout_metrics(record, TITLES)

# %% [markdown]
# Look at the plain baselines first: a method earns its complexity only where its interval clears theirs.
#
# The two F1 columns score the same predictions. The first is the F1 of the positive class. Weighted F1 is mostly that of the common
# class, so where melanomas are rare it stays high while they are missed. A run on a sample of ISIC 2020 that is half
# melanomas, against 1.8% in the whole dataset, has an accuracy, precision and F1 that cannot be compared with the paper's.

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_external_metrics(reports, report_evaluation.protocol, TITLES)

# %% [markdown]
# The published F1 needs no experiment. With prevalence $\pi$, F1 is highest when there is no false negative and every error is
# a false positive, so it cannot exceed $2\pi / (2\pi + 1 - \text{accuracy})$.

# %% jupyter={"source_hidden": true} tags=["remove-input"]
prevalences = {"ham10000": 1113 / 10015, "isic2020": 584 / 33126, "ph2": 40 / 200}  # of the whole published datasets
notebook.show_f1_upper_bounds(prevalences, published[:, "proposed", "accuracy"], published[:, "proposed", "f1"])

# %% [markdown]
# The paper may mean a weighted F1, which has no such bound. We cannot tell, so the verdicts on F1 and precision use that more
# favourable reading. Exercise 1 works it out from the paper's confusion matrix, and [`derm audit`](../book/manual/audit.md)
# tries every such reading on all the values of a result together.

# %% jupyter={"source_hidden": true} tags=["remove-input"]
rows = [(audit.dataset, audit.finding.verdict, audit.finding.explanation) for audit in claims.audit_claims("ssgan")]
table = pd.DataFrame(rows, columns=["Dataset", "Finding", "Arithmetic"])
notebook.show_table(table, "The published results, audited.", source=notebook.PUBLISHED)

# %% [markdown]
# ### Curves, calibration and errors (Figures 4 and 7–10)
#
# Training shows both classes equally often. Where melanomas are rare, that makes the scores overstate the risk, and pulls the
# calibration curve below the diagonal.

# %% jupyter={"source_hidden": true} tags=["remove-input"]
with notebook.use_source(report):
    notebook.show_classifier_panel(
        report_evaluation,
        {name: TITLES[name] for name in ("proposed", "transfer", "classical")},
        f"ROC, precision–recall and calibration curves, and a confusion matrix, under {report_evaluation.protocol}.",
        panels=("roc", "precision_recall", "calibration", "confusion"),
        calibration_models={name: TITLES[name] for name in ("proposed", "transfer")},
    )
    notebook.show_adversarial_history(report.tables["history"])
    notebook.show_errors_by_diagnosis(report.tables["errors"], "The SS-GAN's errors on the first test set.")
    notebook.show_shap_maps(report.tables["shap"])

# %% [markdown]
# These are the SHAP maps of the reported run's three lowest-scored positives and three highest-scored others. A record
# holds no photographs, so they stand alone. The lesion is nearly always in the middle: strong colour along an edge is
# evidence taken from somewhere else.
#
# ### Ablation study: which additions matter? (Tables 4 and 5)
#
# The intervals are across folds, so they include *seed variance*, the chance in training, as well as the sampling of the test
# images. Folds share training rows, and the test is corrected for that.

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_fold_ablations(reports, [*VARIANT_TITLES, "transfer"], ADDITIONS)

# %% [markdown]
# The ablations inherit settings that were tuned for the full model, so any bias here is in its favour.
#
# ### Label efficiency: do unlabelled images help? (Figure 5)

# %% jupyter={"source_hidden": true} tags=["remove-input"]
titles = ["SS-GAN", "SS-GAN, labelled images only", "Supervised only", "Π-model", "MixMatch", "UDA", "FixMatch"]
titles = dict(zip(["ssgan", "no_unlabelled", *BASELINE_LOSSES], titles, strict=True))
notebook.show_label_efficiency(reports, titles, "supervised")

# %% [markdown]
# Compare the gap between the lines with their slope. The first is what a cleverer loss buys, and the second is what more
# labels buy. Accuracy is the paper's measure here, but where melanomas are rare a model can raise it just by finding fewer.
#
# All of this is on frozen features. Semi-supervised learning usually gains by shaping the features themselves, so a lack of gain
# here does not show that it fails on skin images. The headline model, which fine-tunes the last layers, is our test of that.
#
# ### What the generator makes (Tables 9 and 10, Figures 11 and 12)

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_sample_distances(
    report,
    VARIANT_TITLES | {"training": "Training images"},
    f"Distance from the vectors of each fold's test images after {report_parameters['generator_epochs']} epochs, mean ± SD. "
    "The last row is what a perfect generator would score. The paper's ten other generators are not attempted.",
)
notebook.show_feature_projections(report, {name: VARIANT_TITLES[name] for name in ("ssgan", "no_reconstruction")})

# %% [markdown]
# A generator that covered the real vectors would not thereby help the classifier. Dai and colleagues (2017) showed that a
# perfect one adds nothing: the useful fakes are those that fall *between* the classes. These longer runs also show whether
# our classifiers were merely stopped too soon.

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_extended_training(report, VARIANT_TITLES, report_parameters["epochs"])

# %% [markdown]
# ### Hyperparameter optimisation: does the colony beat random search? (Tables 11 and 12, Figures 13 and 14)
#
# The best of many noisy scores is partly chance, so a tuner's lead in validation is no promise of one in the test. This is
# *selection bias*. The paper's human mental search and puma optimiser are not attempted, and cuckoo search replaces its cuckoo
# optimisation algorithm, a different method. A bee's move can decode to the same settings, so we also count distinct candidates.

# %% jupyter={"source_hidden": true} tags=["remove-input"]
budget = report_parameters["evaluations"]
colony = MAIN_TUNER if MAIN_TUNER in set(report.tables["winners"]["tuner"]) else "ML-ABC"
notebook.show_tuner_table(report, colony, budget)
notebook.show_repeated_candidates(report, colony, "Random", budget)
notebook.show_tuner_convergence(report, [colony, "Random"], budget)
notebook.show_hyperparameter_effects(report)

# %% [markdown]
# ### Cost (Table 6, Figure 6)
#
# Our training time is that of one fine-tuned SS-GAN, scaled up from two steps. Hardware and scale differ from the paper's, so a
# published column is not like for like.

# %% jupyter={"source_hidden": true} tags=["remove-input"]
is_published = report.dataset in ("ham10000", "isic2020")
notebook.show_measured_costs(report, published[report.dataset, "proposed"] if is_published else None)

# %% [markdown]
# ### The entry for the scoreboard
#
# [The scoreboard](scoreboard.ipynb) tunes and fine-tunes the SS-GAN on the same folds as the other papers' methods. They use
# every label, and it keeps only its usual fraction. So do its probe and its control, the same network with no GAN, tuned alike.


# %% jupyter={"source_hidden": true} mystnb={"code_prompt_show": "Show the entry"} tags=["scoreboard", "hide-cell"]
def scoreboard_entry(settings: Settings) -> records.ScoreboardMethod:
    changes = {} if settings.profile == "paper" else {"views": 1, "random_candidates": settings.random_candidates // 2}
    settings = settings.model_copy(update=changes)
    fraction = settings.labelled
    seed = settings.seed

    def fit_fold(images: PrecomputedFeatures, dataset: Dataset, split: Split) -> records.NamedScores:
        ssl_data = hide_labels(dataset, images.features, split, fraction=fraction, protocol="strict", seed=seed)
        fine_tuner = build_fine_tuner(ssl_data, images)
        for name, loss in {"proposed": None, "control": compute_supervised_only_loss}.items():
            untuned = GanConfig(settings.epochs, settings.width, baseline_loss=loss)
            tuned = replace(untuned, **tune_config(ssl_data, untuned, settings, seed).best)
            classifiers, _ = fine_tuner.train({name: adapt_config(tuned, fine_tuner, settings, seed)}, seed)
            yield from predict_scores(classifiers, images, split.test).items()
        labeled_split = replace(split, train=ssl_data.labeled)
        yield "probe", models.fit_linear_probe(images.features[:1], dataset.labels, labeled_split)[split.test]

    preprocessing = get_preprocessing("ham10000")
    prepare = partial(prepare_images, preprocessing=preprocessing, view_count=settings.views, settings=settings)
    network = f"{settings.backbone.partition('.')[0]}, {fraction:.0%} of the labels"
    return records.ScoreboardMethod("SS-GAN", network, settings.image_size, prepare, fit_fold, "no GAN", changes)


# %% [markdown]
# ## Deviations from the paper
#
# We had the paper's text (*Scientific Reports* 15, 31977), but not the bodies of its tables, its figures or its Algorithm 1. The authors' code is `AmirhoseinDolatabadi/Melanoma` on GitHub.
# We took only constants from it: the revisions that we read generate images and have no VGG-16, unlike the text.
#
# | What | The paper | Here | Why |
# |---|---|---|---|
# | Scale | 224 pixels. Epochs are tuned, and Figure 4 shows 250. We read the text as training all of VGG-16 | A few epochs, with the last block trained. On `laptop`, MobileNetV2 on small images | Seven fine-tuned GANs in each fold. The `paper` profile follows our reading |
# | Tuning | Mentions no frozen features or surrogate. Figure 13 shows 300 iterations | A surrogate of training on frozen features. We read an iteration as a cycle | It takes thousands of candidates |
# | Search space | Table 2 covers both networks | A learning rate for each, one depth for both, dropout, three loss weights, and no weight decay | We lack the table |
# | Feature vector | Size not stated | The backbone's last map averaged, then batch normalised. Noise and $D_F$ are as wide | $G(D_F(x))$ needs matching widths |
# | Attention | Over a vector | 16 tokens, with a residual connection | Attention over one token does nothing |
# | $L_\text{unsup}$ | Prose and equation differ | The equation | It is the standard loss |
# | Pseudo-labels and the score | May include the fake class | Renormalised over the real classes | "Fake" is no diagnosis |
# | $\lambda$, $\lambda_c$, $\lambda_p$, $\tau$ | Not in the text we had. The authors' code has $\tau = 0.9$ | Three tuned weights, and $\tau = 0.9$ | The paper tunes its hyperparameters |
# | Oversampling | Augments the melanomas | Augments both classes alike | Otherwise the blur of a rotation would mark a melanoma |
# | Colour normalisation | No method named | Shades of grey | The usual choice in dermoscopy |
# | Decoding keys | The rule says largest; the example picks otherwise | Largest | The example would ignore the keys |
# | ML-ABC's move | Prose and equation differ | The equation: from worse towards better | As the method's name implies |
# | $F$, colony, failure limit, fitness | Not in the text we had. The authors' code has $F = 0.5$, 20 bees, 50 cycles and limit 5 | The code's $F$, colony and limit, and validation AUC. A second colony has $F = 2$ and ten sources | With $F \le 1$ a move can only interpolate, so we run both |
# | Claimed gains | Percentages, some as ranges | The low end of a range, in points; pseudo-labels have only an upper bound, and get no verdict. AUC where no metric is named | We lack the tables |
# | Scouts | Both restart and reuse the move | Restart at random | As in Karaboga's ABC |
# | DermNet | No labels stated | Its melanoma directory, which also holds moles, against the rest | The dataset has no finer labels |

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_deviations(reports)

# %% [markdown]
# ## Exercises
#
# **1.** The paper's HAM10000 confusion matrix has 11 false negatives and 104 false positives. Its test set is 15% of 10,015
# images, of which 1,113 are melanomas. Write `compute_f1_scores`. Which of the two is near the published F1?


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the solution"} tags=["hide-cell", "solution"]
def compute_f1_scores(tp: int, fp: int, fn: int, tn: int) -> tuple[float, float]:
    """The F1 of the positive class, and the mean of both classes' F1, weighted by their sizes."""
    positive_f1 = 2 * tp / (2 * tp + fp + fn)
    negative_f1 = 2 * tn / (2 * tn + fp + fn)
    return positive_f1, ((tp + fn) * positive_f1 + (tn + fp) * negative_f1) / (tp + fp + fn + tn)


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the check and the result"} tags=["hide-cell", "check", "raises-exception"]
assert np.allclose(compute_f1_scores(tp=1, fp=2, fn=0, tn=1), (0.5, 0.5)), "Both classes have an F1 of 2/4."
assert np.allclose(compute_f1_scores(tp=1, fp=2, fn=0, tn=4), (0.5, 5.3 / 7)), "Weight 0.5 by 1 case and 0.8 by 6."
claimed = published["ham10000", "proposed"]
tp = round(0.15 * 1113) - claimed["fn"]
tn = round(0.15 * 10015) - round(0.15 * 1113) - claimed["fp"]
f1, weighted_f1 = compute_f1_scores(tp, claimed["fp"], claimed["fn"], tn)
notebook.show_markdown(f"Melanoma F1 is {f1:.3f} and weighted F1 {weighted_f1:.3f}. Published: {claimed['f1']:.3f}.")

# %% [markdown]
# **2.** The published sensitivity is 0.935. Write `compute_specificity_at`, and move the threshold until our model matches it.
# What does that cost? Why may you not report the result as the model's performance?


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the solution"} tags=["hide-cell", "solution"]
def compute_specificity_at(labels: np.ndarray, scores: np.ndarray, sensitivity: float) -> float:
    """The specificity of `scores >= threshold`, at the highest threshold that gives at least `sensitivity`."""
    positive_scores = np.sort(scores[labels == 1])[::-1]
    threshold = positive_scores[math.ceil(sensitivity * len(positive_scores)) - 1]
    return float(np.mean(scores[labels == 0] < threshold))


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the check and the result"} tags=["hide-cell", "check", "raises-exception"]
specificities = [compute_specificity_at(np.array([0, 1, 0, 0, 1, 0]), np.arange(6), rate) for rate in (0.5, 0.6)]
assert specificities == [0.75, 0.25], f"The thresholds are 4 and 1, so expected [0.75, 0.25], not {specificities}."
specificity = compute_specificity_at(report_evaluation.label, report_evaluation.get_ranking_score("proposed"), 0.935)
notebook.show_markdown(
    f"Specificity becomes {format_number(specificity)}. This threshold was chosen on the test images, so it describes their "
    "ROC curve. A threshold to be reported must come from validation images."
)

# %% [markdown]
# **3.** How many cycles does a colony need? Write `find_best_value`, and give the colonies and random search a smooth objective
# with one peak and no noise. Compare the best values that they reach in 60 and in 1,000 evaluations.


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the solution"} tags=["hide-cell", "solution"]
def find_best_value(tuner: Callable, budget: int, seed: int) -> float:
    """The highest exp(-|x - 1.3|²), over x in [1, 2]^8, that `tuner` finds with `selection.run_tuner`."""
    space = RandomKeySpace(dict.fromkeys("abcdefgh", (1, 2)), ordered={"epochs": [1]}, categorical={})

    def evaluate_gaussian(**position: float) -> np.ndarray:
        return np.exp([-sum((value - 1.3) ** 2 for value in position.values())])

    return float(selection.run_tuner(tuner, evaluate_gaussian, space, budget, seed)["auc"].max())


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the check and the result"} tags=["hide-cell", "check", "raises-exception"]
names = ["ML-ABC", MAIN_TUNER, "ABC", "Random"]
runs = [(name, n, find_best_value(TUNERS[name], n, seed)) for name, n, seed in product(names, (60, 1000), range(3))]
table = pd.DataFrame(runs, columns=["Tuner", "Evaluations", "best"]).pivot_table("best", "Tuner", "Evaluations")
assert table.loc["Random", 1000] < table.loc["ML-ABC", 1000] <= 1, "Given time, ML-ABC should pass random search."
caption = "The maximum is 1. A colony improves one coordinate at a time, so it needs many cycles to pull away from random search."
notebook.show_table(table.add_prefix("After ").rename_axis(columns=None), caption, source=notebook.TOY)

# %% [markdown]
# **4.** A wrong pseudo-label trains the model to repeat its own error, which is called *confirmation bias*. Write `self_train`,
# which descends $L_\text{pseudo}$ alone, on toy points whose first feature shows the class and whose second shows the clinic. The
# starting model relies a little on the clinic. We know the hidden labels. As it trains, what happens to the accuracy, and to the number of wrong pseudo-labels?


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the solution"} tags=["hide-cell", "solution"]
def self_train(inputs: Tensor, weights: Tensor, step_count: int) -> Tensor:
    """`weights` after `step_count` gradient steps of size 1 on the pseudo-label loss of the logits `inputs @ weights`."""
    is_unlabeled = torch.ones(len(inputs), dtype=torch.bool)
    for _ in range(step_count):
        weights = weights.detach().requires_grad_()
        (gradient,) = torch.autograd.grad(compute_pseudo_label_loss(inputs @ weights, is_unlabeled), weights)
        weights = weights - gradient
    return weights.detach()


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the check and the result"} tags=["hide-cell", "check", "raises-exception"]
stepped = self_train(torch.ones(1, 1), torch.tensor([[0, math.log(19)]]), step_count=1)
assert np.allclose(stepped, [[-0.05, math.log(19) + 0.05]]), "At a confidence of 0.95, each weight moves by 0.05."
hidden_labels = torch.arange(1000) % 2
clinics = torch.arange(1000) // 2 % 2
cluster_centers = torch.stack([2 * hidden_labels - 1, 4 * clinics - 2], dim=1)
toy_inputs = cluster_centers + torch.randn(1000, 2, generator=torch.Generator().manual_seed(0))
rows = []
for count in (0, 10, 30, 300):
    logits = toy_inputs @ self_train(toy_inputs, torch.tensor([[0, 0.7], [0, 0.5]]), count)
    confidence, predicted = logits.softmax(1).max(1)
    is_selected = (confidence >= 0.9).numpy()
    is_correct = (predicted == hidden_labels).numpy()
    rows.append((count, is_correct.mean(), is_selected.sum(), (is_selected & ~is_correct).sum()))
assert rows[-1][-1] > 2 * rows[0][-1], "Self-training should multiply the wrong pseudo-labels."
caption = "The first errors pass the threshold and become targets. The model grows more confident, and less accurate."
table = pd.DataFrame(rows, columns=["Steps", "Accuracy", "Pseudo-labels", "Wrong pseudo-labels"])
notebook.show_table(table, caption, source=notebook.TOY)

# %% [markdown]
# ## Terms and sources
#
# This chapter's entries in the [glossary](../book/glossary.md) and the [bibliography](../book/bibliography.md).

# %% jupyter={"source_hidden": true} tags=["remove-input"]
terms = ["Semi-supervised learning", "GAN", "Generator", "Discriminator", "Mode collapse", "Pseudo-label"]
terms += ["Consistency regularisation", "Ablation study", "Hyperparameter optimisation", "Metaheuristic", "SHAP"]
notebook.show_entries("glossary", *terms, "Confirmation bias", "Surrogate model")
notebook.show_markdown("**Sources**")
sources = ["Golkarieh 2025", "Goodfellow 2014", "Salimans 2016", "Dai 2017", "Laine 2017", "Xie 2020", "Sohn 2020"]
notebook.show_entries("bibliography", *sources, "Berthelot 2019", "Karaboga 2005", "Nadeau 2003")
