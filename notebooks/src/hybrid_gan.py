# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # GAN data augmentation: DCGAN, StyleGAN3 and a CNN–Transformer–GRU classifier
#
# Varghese and colleagues (2025) answer *class imbalance* in HAM10000 with 5,000 malignant images from a *generative adversarial
# network* (GAN). Their classifier joins a CNN, a Transformer and a GRU.

# %% mystnb={"code_prompt_show": "Show the parameters"} tags=["parameters", "hide-cell"]
profile = None  # demo, laptop, gpu or paper; by default demo, or laptop on real images. It sets parameters left at None
dataset = None  # the name of a published dataset, or the path of your own images
positive = None  # the positive class of your own images, when its name does not identify it
image_column = None  # the column of your label table that names the images, if it is not detected
label_column = None  # the column of your label table that holds the labels, if it is not detected
group_column = None  # the column of your label table that holds patient ids, if it is not detected
protocols = None  # the protocols to run: "paper", "strict" or "paper,strict"
gan_size = None  # the side of the generated images in pixels, a power of two
gan_width = None  # the GANs' channel count at gan_size, which doubles each time that the side halves
gan_batch_size = None  # real images in each GAN training step
gan_rounds = None  # GAN training epochs; each ends in a checkpoint, so a longer run resumes a shorter one
round_images = None  # real images sampled in each GAN training epoch
style_layers = None  # the number of layers in the StyleGAN3 generator
style_channels = None  # the maximum channel count of a StyleGAN3 layer
style_margin = None  # samples beyond each edge of the StyleGAN3 feature maps
style_learning_rate = None  # the learning rate of StyleGAN3
extractor = None  # the pretrained network whose features measure image quality
extractor_size = None  # the side of the extractor's input in pixels
image_size = None  # the side of the classifier's input in pixels
classifier_width = None  # the channel count of the classifier's first convolution, which scales every layer
epochs = None  # classifier training epochs
epoch_size = None  # images sampled in each classifier epoch, the same for every training set
learning_rate = None  # the classifier's learning rate
batch_size = None  # images in each classifier training step
baselines = None  # the baseline classifiers to train, separated by commas
folds = None  # the number of cross-validation folds
folds_run = None  # how many of the folds are tested; each trains three GANs
comparison_folds = None  # how many of the tested folds also train the other layouts and the baselines
run_longer = None  # whether `paper` also trains a classifier twice as wide, and it and its GAN twice as long
seed = None  # the random seed of the splits and of training
frozen_batch_size = None  # the batch size of frozen networks; lower it if memory runs out
report_on = None  # what "The results" shows: "this_run", or "auto" for the recorded run in place of a synthetic one
output_dir = None  # the directory for the record; by default a new one under ./runs

# %% jupyter={"source_hidden": true} mystnb={"code_prompt_show": "Show the profiles"} tags=["settings", "hide-cell"]
from typing import Literal, Self

from pydantic import Field, model_validator

from derm_utils.core import ChapterSettings, CommaSeparated, read_parameters

BASELINE_BACKBONES = {
    "vgg16": "vgg16.tv_in1k",
    "alexnet": "alexnet",
    "mobilenet": "mobilenetv2_100.ra_in1k",
    "efficientnet": "tf_efficientnetv2_b0.in1k",
    "resnet_bilstm": "resnet18.a1_in1k",
    "densenet_xgboost": "densenet121.ra_in1k",
}
BASELINES = tuple(BASELINE_BACKBONES)


class Settings(ChapterSettings):
    """The paper states the image sizes, the extractor, `learning_rate` and `folds`. The other defaults are ours."""

    dataset: str = "ham10000"
    protocols: CommaSeparated[Literal["paper", "strict"]] = ["paper", "strict"]
    gan_size: int = Field(512, ge=32, le=1024)
    gan_width: int = Field(64, ge=2)
    gan_batch_size: int = Field(16, ge=2)
    gan_rounds: int = Field(100, ge=1)
    round_images: int = Field(20_000, ge=2)
    style_layers: int = Field(14, ge=3)
    style_channels: int = Field(512, ge=4)
    style_margin: int = Field(10, ge=0)
    style_learning_rate: float = Field(0.0025, gt=0)
    extractor: str = "inception_v3.tv_in1k"
    extractor_size: int = Field(299, ge=32, le=1024)
    image_size: int = Field(224, ge=32, le=1024, multiple_of=16)
    classifier_width: int = Field(32, ge=1)
    epochs: int = Field(30, ge=1)
    epoch_size: int = Field(12_000, ge=64)
    learning_rate: float = Field(1e-4, gt=0)
    batch_size: int = Field(32, ge=2)
    baselines: CommaSeparated[Literal[BASELINES]] = list(BASELINES)
    folds: int = Field(5, ge=2)
    folds_run: int = Field(5, ge=1)
    comparison_folds: int = Field(5, ge=1)
    run_longer: bool = True

    @model_validator(mode="after")
    def check_consistency(self) -> Self:
        if self.gan_size.bit_count() != 1:
            raise ValueError(f"gan_size={self.gan_size} is not a power of two.")
        if self.folds_run > self.folds:
            raise ValueError(f"folds_run={self.folds_run} exceeds folds={self.folds}.")
        if self.image_size > self.gan_size:  # blur from enlargement would identify the synthetic images
            raise ValueError(f"image_size={self.image_size} exceeds gan_size={self.gan_size}.")
        return self

    def list_backbones(self) -> list[str]:
        return [self.extractor, *(BASELINE_BACKBONES[name] for name in self.baselines)]


SHORT_RUN = {"style_margin": 4, "style_learning_rate": 0.01, "learning_rate": 6e-4, "run_longer": False}
PROFILES = {
    "demo": {
        **SHORT_RUN,
        "dataset": "drawn",
        "gan_size": 32,
        "gan_width": 4,
        "gan_batch_size": 4,
        "gan_rounds": 2,
        "round_images": 192,
        "style_layers": 4,
        "style_channels": 12,
        "extractor": "resnet18.a1_in1k",
        "extractor_size": 32,
        "image_size": 32,
        "classifier_width": 8,
        "epochs": 1,
        "epoch_size": 640,
        "learning_rate": 2e-3,
        "batch_size": 16,
        "baselines": ["resnet_bilstm"],
        "folds": 3,
        "frozen_batch_size": 64,
        "folds_run": 1,
    },
    "laptop": {
        **SHORT_RUN,
        "gan_size": 32,
        "gan_width": 12,
        "gan_batch_size": 8,
        "gan_rounds": 4,
        "round_images": 3000,
        "style_layers": 5,
        "style_channels": 32,
        "extractor_size": 96,
        "image_size": 32,
        "classifier_width": 24,
        "epochs": 5,
        "epoch_size": 3000,
        "comparison_folds": 1,
    },
    "gpu": {
        **SHORT_RUN,
        "gan_size": 64,
        "gan_width": 16,
        "gan_batch_size": 64,
        "gan_rounds": 12,
        "round_images": 10_240,
        "style_layers": 6,
        "style_channels": 64,
        "image_size": 64,
        "epochs": 7,
        "epoch_size": 8192,
        "batch_size": 128,
        "baselines": [name for name in BASELINES if name != "alexnet"],  # whose weights are not on the Hugging Face Hub
        "comparison_folds": 2,
    },
    "paper": {},
}
settings = read_parameters(Settings, PROFILES, globals())

# %% jupyter={"source_hidden": true} mystnb={"code_prompt_show": "Show the imports"} tags=["imports", "hide-cell"]
import copy
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pandas as pd
import torch
from sklearn.preprocessing import normalize
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, conv2d, leaky_relu, linear, softplus
from xgboost import XGBClassifier

from derm_utils import claims, core, data, models, notebook, plots, records, stats
from derm_utils.data import Augmentation, Dataset
from derm_utils.models import AugmentedFold, LayerSpec

plots.use_style()

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_paper_summary("hybrid_gan")

# %% [markdown]
# **You will learn to:**
#
# - build a DCGAN and a StyleGAN3, and measure the quality of their images;
# - join a CNN, a Transformer and a GRU in one classifier;
# - find out whether synthetic images help on real ones, or only raise the score through data leakage.

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.initialize_notebook(settings)
GAN_TITLES = {"dcgan": "DCGAN", "modified_dcgan": "Modified DCGAN", "stylegan3": "StyleGAN3"}
PAPER_TITLES = {
    "no_augmentation": "No augmentation",
    "proposed": "Pooled with the selected GAN",
    "proposed_on_real": "The same, without GAN test images",
    "proposed_stylegan3": "Pooled with StyleGAN3",
    "proposed_longer": "Pooled, with longer training",
}
STRICT_TITLES = {
    "no_augmentation": "No augmentation",
    "ordinary": "Conventional",
    "oversampling": "Conventional + oversampling",
    **{name: f"Conventional + {title}" for name, title in GAN_TITLES.items()},
    "proposed": "Conventional + the selected GAN",
}
MODEL_TITLES = {
    "proposed": "Hybrid network",
    "cnn": "CNN",
    "cnn_transformer": "CNN + Transformer",
    "cnn_gru": "CNN + GRU",
    "cnn_transformer_gru": "Serial layout",
    "proposed_parallel": "Parallel layout",
    "vgg16": "VGG16",
    "alexnet": "AlexNet",
    "mobilenet": "MobileNetV2",
    "efficientnet": "EfficientNetV2-B0",
    "resnet_bilstm": "ResNet18 + BiLSTM",
    "densenet_xgboost": "DenseNet121 + XGBoost",
}
notebook.register_titles(PAPER_TITLES | MODEL_TITLES)
published = claims.load_published_claims("hybrid_gan").set_index(["model", "metric"])["value"].sort_index()
recorded = records.recorded_run("hybrid_gan", "ham10000")

# %% [markdown]
# ## The verdict

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_paper_verdicts("hybrid_gan")

# %% [markdown]
# ## The idea
#
# A GAN is trained on the malignant images alone, and its output joins the training set until the classes are nearly
# balanced. In one reading, the classifier then reads a CNN's feature map three ways, in the hope that each sees what the others miss.
#
# ![A GAN is trained on real malignant training images, and its synthetic images join the training batches. A CNN turns each image into a feature map, which is averaged, read as tokens by a Transformer, and read as rows by a GRU. The three outputs are concatenated, and one linear layer gives the probability of malignancy.](../book/figures/hybrid_gan.svg)
#
# The risk is *shortcut learning*: getting the right answer from an irrelevant feature. Every synthetic image is labelled
# malignant, so a classifier that detects a GAN's artefacts gets all of them right without knowing any dermatology. If some
# are in the test set, the score rises, and it rises *more* the easier they are to detect. A toy problem shows how far: one
# weak feature of disease, and one artefact that marks the synthetic cases.

# %%
rng = np.random.default_rng(0)
is_synthetic = np.repeat([0, 0, 1], [8061, 1954, 5000])
toy_labels = np.repeat([0, 1, 1], [8061, 1954, 5000])
is_train = rng.random(len(toy_labels)) < 0.8
test_masks = {"All test cases": ~is_train, "Real test cases": ~is_train & (is_synthetic == 0)}
toy_aucs = {}
for strength in (0, 2, 6):
    features = rng.normal(size=(len(toy_labels), 2)) + np.column_stack([1.35 * toy_labels, strength * is_synthetic])
    toy_model = XGBClassifier(n_estimators=30, max_depth=3).fit(features[is_train], toy_labels[is_train])
    score = toy_model.predict_proba(features)[:, 1]
    toy_aucs[f"{strength} SD"] = [stats.compute_auc(toy_labels[mask], score[mask]) for mask in test_masks.values()]
toy_table = pd.DataFrame(toy_aucs, index=list(test_masks)).T.rename_axis("Artefact strength")
notebook.show_table(toy_table, "AUC on the toy problem, with the paper's class sizes.", source=notebook.TOY)

# %% [markdown]
# ## Generative adversarial networks
#
# All three GANs play the same minimax game. A *discriminator* $D$ learns to tell real images $x$ from generated ones, and the
# *generator* $G$, which turns a random *latent vector* $z$ into an image, learns to fool it:
#
# $$\min_G \max_D\; E_x \log D(x) + E_z \log\big(1 - D(G(z))\big)$$
#
# When $D$ is winning, the second term is flat and gives $G$ a *vanishing gradient*. So $G$ maximises $\log D(G(z))$ instead: the
# *non-saturating loss*. With logits $d$, both losses are made of $\operatorname{softplus}(d) = -\log(1 - \sigma(d))$.


# %% tags=["method"]
def compute_discriminator_loss(real_logits: Tensor, fake_logits: Tensor) -> Tensor:
    return softplus(-real_logits.float()).mean() + softplus(fake_logits.float()).mean()


def compute_generator_loss(fake_logits: Tensor) -> Tensor:
    return softplus(-fake_logits.float()).mean()


# %% [markdown]
# ### DCGAN and checkerboard artefacts
#
# DCGAN (Radford et al. 2016) grows a 4×4 map into an image by *transposed convolutions*. Neighbouring output pixels get
# different weights of the kernel, which prints a fine checkerboard on the image. The paper's modified generator starts from a
# linear layer, and doubles the size by repeating pixels (*nearest-neighbour upsampling*) and then convolving, so every pixel
# meets the whole kernel.

# %% tags=["method"]
LATENT_DIM = 100


def list_channel_counts(size: int, width: int, max_channels: int = 512) -> list[int]:
    """The channel counts of feature maps of 4, 8, ... and `size` pixels."""
    return [min(max_channels, width * size >> power) for power in range(2, size.bit_length())]


def init_weights(layer: nn.Module) -> None:
    if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d | nn.Linear):
        nn.init.normal_(layer.weight, std=0.02)


def build_dcgan_generator(size: int, width: int, modified: bool) -> nn.Sequential:
    channels = [*list_channel_counts(size, width)[:-1], 3]
    if modified:
        layers = [nn.Linear(LATENT_DIM, channels[0] * 16), nn.Unflatten(1, (channels[0], 4, 4))]
    else:
        layers = [nn.Unflatten(1, (LATENT_DIM, 1, 1)), nn.ConvTranspose2d(LATENT_DIM, channels[0], 4)]
    for in_channels, out_channels in pairwise(channels):
        layers += [nn.BatchNorm2d(in_channels), nn.ReLU()]
        if modified:
            layers += [nn.Upsample(scale_factor=2), nn.Conv2d(in_channels, out_channels, 3, padding=1)]
        else:
            layers += [nn.ConvTranspose2d(in_channels, out_channels, 4, stride=2, padding=1)]
    return nn.Sequential(*layers, nn.Tanh()).apply(init_weights)


def build_dcgan_discriminator(size: int, width: int) -> nn.Sequential:
    channels = [3, *list_channel_counts(size, width)[-2::-1]]
    layers = []
    for in_channels, out_channels in pairwise(channels):
        norm = [nn.BatchNorm2d(out_channels)] if layers else []
        layers += [nn.Conv2d(in_channels, out_channels, 4, stride=2, padding=1), *norm, nn.LeakyReLU(0.2)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(channels[-1] * 16, 1)).apply(init_weights)


# %% [markdown]
# ### StyleGAN3, an alias-free generator
#
# StyleGAN3 (Karras et al. 2021) treats each feature map as samples of a continuous image, and allows no operation that could
# tell where the samples lie. Shift its input by a third of a pixel, and the image shifts by a third of a pixel: it is
# *translation-equivariant*. We build that version, StyleGAN3-T, in five parts, and add the noise that the paper describes.
#
# **1. The mapping network** turns $z$ into a *style* $w$. Its layers store weights of unit variance and scale them when used,
# so that Adam moves every layer at the same relative speed: an *equalised learning rate*.


# %% tags=["method"]
def apply_activation(x: Tensor) -> Tensor:
    return leaky_relu(x, 0.2) * math.sqrt(2)


class EqualizedLayer(nn.Module):
    """A linear layer, or a convolution if `kernel` is not 0. `lr_scale` multiplies its learning rate."""

    def __init__(self, in_dim: int, out_dim: int, kernel: int = 0, lr_scale: float = 1, bias: float = 0) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(out_dim, in_dim, *([kernel] * 2 if kernel else [])) / lr_scale)
        self.bias = nn.Parameter(torch.full([out_dim], bias / lr_scale))
        self.kernel = kernel
        self.lr_scale = lr_scale

    def forward(self, x: Tensor) -> Tensor:
        weight = self.weight * (self.lr_scale / math.sqrt(self.weight[0].numel()))
        bias = self.bias if self.lr_scale == 1 else self.bias * self.lr_scale
        return conv2d(x, weight, bias, padding=self.kernel // 2) if self.kernel else linear(x, weight, bias)


class MappingNetwork(nn.Module):
    def __init__(self, style_dim: int) -> None:
        super().__init__()
        self.fc1 = EqualizedLayer(LATENT_DIM, style_dim, lr_scale=0.01)
        self.fc2 = EqualizedLayer(style_dim, style_dim, lr_scale=0.01)

    def forward(self, z: Tensor) -> Tensor:
        normalized = z * z.square().mean(1, keepdim=True).rsqrt()
        return apply_activation(self.fc2(apply_activation(self.fc1(normalized))))


# %% [markdown]
# **2. The input** is not a grid of numbers but *Fourier features*: low-frequency sine waves, which are defined everywhere. The
# style chooses a rotation $R$ and a translation $t$ for them. Position $u$ is measured in image widths.
#
# $$x_c(u) = \sin 2\pi\big(f_c^\top (R\,u + t) + \varphi_c\big), \qquad \lVert f_c \rVert \le 2$$
#
# A `LayerSpec` gives a layer's channels, its map's size and sampling rate, and its filter's cutoff and transition half-width.


# %% tags=["method"]
class FourierInput(nn.Module):
    def __init__(self, style_dim: int, spec: LayerSpec) -> None:
        super().__init__()
        angle = 2 * math.pi * torch.rand(spec.channels)
        radius = spec.cutoff * torch.rand(spec.channels).sqrt()
        self.register_buffer("frequencies", (radius * torch.stack([angle.cos(), angle.sin()]))[..., None, None])
        self.register_buffer("phases", torch.rand(spec.channels))
        self.register_buffer("positions", (torch.arange(spec.size) - (spec.size - 1) / 2) / spec.sampling_rate)
        self.affine = EqualizedLayer(style_dim, 4)
        self.projection = EqualizedLayer(spec.channels, spec.channels, kernel=1)
        nn.init.zeros_(self.affine.weight)
        self.affine.bias.data[0] = 1  # the identity transform

    def forward(self, w: Tensor, shift: tuple[float, float]) -> Tensor:
        transform = self.affine(w).T[..., None, None, None]
        cos, sin, t_x, t_y = transform / transform[:2].norm(dim=0)
        u_x = self.positions - shift[0]
        u_y = self.positions[:, None] - shift[1]
        f_x, f_y = self.frequencies
        cycles = f_x * (cos * u_x - sin * u_y + t_x) + f_y * (sin * u_x + cos * u_y + t_y)
        return self.projection(torch.sin(2 * math.pi * (cycles + self.phases[:, None, None])))


# %% [markdown]
# **3. A modulated convolution** lets the style scale each input channel $i$ by $s_i$, then rescales each output channel $j$
# to unit variance (*demodulation*). That amounts to a different kernel $s_i\, w_{jik} / \sigma_j$ for every image:
#
# $$y_j = b_j + \frac{1}{\sigma_j \sqrt{m}} \sum_i w_{ji} * (s_i\, x_i), \qquad \sigma_j^2 = \sum_i s_i^2 \sum_k w_{jik}^2$$
#
# $m$ is a running estimate of the input's mean square. Dividing by its root keeps a deep stack stable.


# %% tags=["method"]
class ModulatedConv(nn.Module):
    def __init__(self, style_dim: int, in_dim: int, out_dim: int, kernel: int, demodulate: bool = True) -> None:
        super().__init__()
        self.demodulate = demodulate
        self.affine = EqualizedLayer(style_dim, in_dim, bias=1)
        self.weight = nn.Parameter(torch.randn(out_dim, in_dim, kernel, kernel))
        self.bias = nn.Parameter(torch.zeros(out_dim, 1, 1))
        self.register_buffer("mean_square", torch.ones(()))

    def forward(self, x: Tensor, w: Tensor) -> Tensor:
        if self.training:
            self.mean_square.lerp_(x.detach()[:2].float().square().mean(), 0.01)  # two images per step
        scales = self.affine(w).float()
        variance = (scales.square()[:, None] * self.weight.square().sum((2, 3))).sum(2)[..., None, None]
        gain = (variance + 1e-8).rsqrt() if self.demodulate else self.weight[0].numel() ** -0.5
        x = conv2d(x * scales[..., None, None].to(x.dtype), self.weight, padding=self.weight.shape[-1] // 2)
        return torch.addcmul(self.bias.to(x.dtype), x, (gain * self.mean_square.rsqrt()).to(x.dtype))


# %% [markdown]
# **4. A filtered nonlinearity.** A ReLU makes sharp corners, and sharp corners hold frequencies too high for the grid. They
# come back as *aliasing*: patterns tied to the pixels and not to the image. So we upsample, apply the ReLU where there is
# room for its corners, and remove them with a low-pass filter while downsampling:
#
# $$x \mapsto D\; \operatorname{lReLU}\big(U x\, U^\top\big)\, D^\top$$
#
# $U$ and $D$ each resample one axis with a Kaiser-windowed sinc filter, and `resample_maps(x, U)` is $U x\, U^\top$.

# %% tags=["method"]
TAP_COUNT = 6  # the filter's length, in samples of the coarser grid


class FilteredNonlinearity(nn.Module):
    def __init__(self, in_spec: LayerSpec, out_spec: LayerSpec) -> None:
        super().__init__()
        rate = 2 * out_spec.sampling_rate
        size = 2 * (out_spec.size + TAP_COUNT - 2)
        up, down = (models.build_lowpass_matrix(spec, size, rate, TAP_COUNT) for spec in (in_spec, out_spec))
        self.register_buffer("up", up * rate / in_spec.sampling_rate)
        self.register_buffer("down", down.T.contiguous() * 2**0.25)  # twice, it gives the gain of `apply_activation`

    @models.split_cpu_batch
    def forward(self, x: Tensor) -> Tensor:
        return models.resample_maps(leaky_relu(models.resample_maps(x, self.up), 0.2), self.down)


# %% [markdown]
# **5. The layers** raise the cutoff geometrically, from 2 cycles across the image to the most that its pixels can hold (the
# *Nyquist frequency*). Early layers are sampled far more finely than their content needs, which makes their filters easy. Maps
# extend beyond the image, since a border would tell the network where it is.
#
# The paper's StyleGAN3 has *noise injection* in each layer: random pixels, with a learnt strength for each channel. Karras et al.
# had that in earlier StyleGANs, and removed it because noise does not move with the image. It gives a small network fine texture.


# %% tags=["method"]
def plan_layers(settings: Settings) -> list[LayerSpec]:
    size = settings.gan_size
    specs = []
    for index in range(settings.style_layers):
        depth = min(index / (settings.style_layers - 2), 1)
        cutoff = 2 * (size / 4) ** depth
        stopband = 2**2.1 * (size / 2 * 2**0.3 / 2**2.1) ** depth
        rate = 2 ** math.ceil(math.log2(min(2 * stopband, size)))
        channels = min(settings.style_channels, round(settings.gan_width * size / 2 / cutoff))
        margin = settings.style_margin if index < settings.style_layers - 1 else 0
        specs.append(LayerSpec(channels, rate + 2 * margin, rate, cutoff, half_width=max(stopband, rate / 2) - cutoff))
    return specs


class StyleGenerator(nn.Module):
    def __init__(self, specs: Sequence[LayerSpec]) -> None:
        super().__init__()
        style_dim = 2 * specs[0].channels
        pairs = list(pairwise([specs[0], *specs]))
        self.mapping = MappingNetwork(style_dim)
        self.input = FourierInput(style_dim, specs[0])
        self.convolutions = nn.ModuleList(ModulatedConv(style_dim, a.channels, b.channels, 3) for a, b in pairs)
        self.nonlinearities = nn.ModuleList(FilteredNonlinearity(a, b) for a, b in pairs)
        self.noise_strengths = nn.ParameterList(torch.full([spec.channels, 1, 1], 0.1) for spec in specs)
        self.to_rgb = ModulatedConv(style_dim, specs[-1].channels, 3, kernel=1, demodulate=False)

    def forward(self, z: Tensor, shift: tuple[float, float] = (0, 0), add_noise: bool = True) -> Tensor:
        """`shift` translates the image right and down, in image widths."""
        with torch.autocast(z.device.type, enabled=False):  # phases need float32
            w = self.mapping(z)
            x = self.input(w, shift)
        layers = zip(self.convolutions, self.noise_strengths, self.nonlinearities, strict=True)
        for convolution, strength, nonlinearity in layers:
            x = convolution(x, w)
            x = nonlinearity(x + strength.to(x.dtype) * torch.randn_like(x[:, :1]) if add_noise else x)
        return self.to_rgb(x, w) / 4


# %% [markdown]
# Its discriminator is a residual network. The last block gets the *minibatch standard deviation*, a measure of how varied the
# batch is, so a generator that repeats itself (*mode collapse*) is easy to catch.


# %% tags=["method"]
class DownsampleBlock(nn.Module):
    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.conv1 = EqualizedLayer(in_channels, in_channels, kernel=3)
        self.conv2 = EqualizedLayer(in_channels, out_channels, kernel=3)
        self.skip = EqualizedLayer(in_channels, out_channels, kernel=1)

    def forward(self, x: Tensor) -> Tensor:
        residual = self.conv2(avg_pool2d(apply_activation(self.conv1(x)), 2))
        return torch.add(leaky_relu(residual, 0.2), self.skip(avg_pool2d(x, 2)), alpha=math.sqrt(0.5))


class StyleDiscriminator(nn.Module):
    def __init__(self, channels: Sequence[int]) -> None:
        super().__init__()
        self.from_rgb = EqualizedLayer(3, channels[-1], kernel=1)
        self.blocks = nn.Sequential(*(DownsampleBlock(*pair) for pair in pairwise(channels[::-1])))
        self.conv = EqualizedLayer(channels[0] + 1, channels[0], kernel=3)
        self.hidden = EqualizedLayer(16 * channels[0], channels[0])
        self.output = EqualizedLayer(channels[0], 1)

    def forward(self, images: Tensor, batch_count: int = 1) -> Tensor:
        """`images` holds `batch_count` batches of equal size, each with its own standard deviation."""
        x = self.blocks(apply_activation(self.from_rgb(images))).unflatten(0, (batch_count, -1))
        minibatch_std = (x.float().var(1, correction=0, keepdim=True) + 1e-8).sqrt().mean((2, 3, 4), keepdim=True)
        x = torch.cat([x, minibatch_std.to(x.dtype).expand_as(x[:, :, :1])], 2).flatten(0, 1)
        return self.output(apply_activation(self.hidden(apply_activation(self.conv(x)).flatten(1))))


# %% [markdown]
# ### Adversarial training
#
# Each step updates $D$ on a real and a generated batch, then updates $G$ against the new $D$. An epoch here is `round_images`
# real images, sampled with replacement.


# %% tags=["method", "timed-gan-training"]
class Gan(models.GanTask):
    """`GanTask` holds the networks and their Adam optimisers, samples batches, and runs the steps of an epoch."""

    def discriminate(self, *batches: Tensor) -> Sequence[Tensor]:
        with self.device_config.autocast():
            return [self.discriminator(images) for images in batches]

    def regularize(self, real: Tensor, real_logits: Tensor) -> None:
        """DCGAN has no regularisation."""

    def train_step(self, *arguments: bool | Tensor) -> Tensor:
        real = self.sample_real_batch()
        with self.device_config.autocast():
            fake = self.generator(torch.randn(len(real), LATENT_DIM, device=real.device)).float()
        real_logits, fake_logits = self.discriminate(real, fake.detach())
        discriminator_loss = compute_discriminator_loss(real_logits, fake_logits)
        models.step_optimizer(self.discriminator_optimizer, discriminator_loss)
        generator_loss = compute_generator_loss(*self.discriminate(fake))
        models.step_optimizer(self.generator_optimizer, generator_loss)
        self.regularize(real, real_logits.detach(), *arguments)
        return torch.stack([discriminator_loss, generator_loss]).detach()


def build_dcgan(images: np.ndarray, settings: Settings, modified: bool = False) -> Gan:
    generator = build_dcgan_generator(settings.gan_size, settings.gan_width, modified)
    discriminator = build_dcgan_discriminator(settings.gan_size, settings.gan_width)
    config = models.GanConfig(LATENT_DIM, settings.gan_batch_size, settings.round_images, learning_rate=2e-4, beta1=0.5)
    return Gan(images, models.get_device_config().move_model(generator), discriminator, config)


# %% [markdown]
# ### Regularisation on a small dataset
#
# With under two thousand images, $D$ can simply memorise them (*overfitting*). StyleGAN3's training has three safeguards.
# Its reference settings are for millions of samples, so we weaken the penalty, and short runs use four times the learning rate.
#
# - **The R1 gradient penalty** is $\frac\gamma2 E_x \lVert \nabla_x D(x) \rVert^2$, which keeps $D$ flat around the real images.
#   It is applied every 16th step with 16 times the weight (*lazy regularisation*).
# - **Adaptive discriminator augmentation** (ADA) flips, shifts and recolours all that $D$ sees, each with probability $p$, which
#   rises while $D$ is overconfident on the real images. As long as $p < 1$, $G$ gains nothing by copying the distortions.
# - **An exponential moving average** (EMA) of $G$'s weights, a running mean that favours recent steps, makes the final images.


# %% tags=["method"]
def compute_r1_penalty(discriminator: nn.Module, real: Tensor) -> Tensor:
    real = real.detach().requires_grad_()
    (gradient,) = torch.autograd.grad(discriminator(real).sum(), real, create_graph=True)
    return gradient.float().square().sum((1, 2, 3)).mean() / 2


class StyleGan(Gan):
    def __init__(self, images: np.ndarray, settings: Settings) -> None:
        channels = list_channel_counts(settings.gan_size, settings.gan_width, min(512, 2 * settings.style_channels))
        generator = StyleGenerator(plan_layers(settings))
        discriminator = StyleDiscriminator(channels)
        discriminator.register_buffer("ada_p", torch.zeros(()))  # a buffer, so that checkpoints include it
        sizes = (LATENT_DIM, settings.gan_batch_size, settings.round_images)
        super().__init__(images, generator, discriminator, models.GanConfig(*sizes, settings.style_learning_rate, 0.0))
        self.generator_ema = copy.deepcopy(generator)

    def discriminate(self, *batches: Tensor) -> Sequence[Tensor]:
        images = models.apply_ada(torch.cat(batches), self.discriminator.ada_p)
        with self.device_config.autocast():
            return self.discriminator(images, len(batches)).chunk(len(batches))

    def plan_steps(self, steps: range) -> list[tuple[bool, Tensor]]:
        batch_size = self.config.batch_size
        half_lives = (0.05 * batch_size * (torch.tensor(steps) + 1)).clamp(max=10_000)  # in images
        ema_rates = (1 - 0.5 ** (batch_size / half_lives)).to(self.device_config.device)
        return [(step % 16 == 0, ema_rate) for step, ema_rate in zip(steps, ema_rates, strict=True)]

    def regularize(self, real: Tensor, real_logits: Tensor, apply_r1: bool, ema_rate: Tensor) -> None:
        ada_p = self.discriminator.ada_p
        if apply_r1:
            r1_gamma = 0.1 * (real.shape[-1] / 128) ** 2
            with self.device_config.autocast(), models.FastDoubleBackward():
                penalty = compute_r1_penalty(self.discriminator, models.apply_ada(real, ada_p))
            models.step_optimizer(self.discriminator_optimizer, 16 * r1_gamma * penalty)
        ada_p.add_((real_logits.sign().float().mean() - 0.6).sign() * len(real) / 100_000).clamp_(0, 0.8)
        models.update_ema(self.generator_ema, self.generator, ema_rate)


GANS = {"dcgan": build_dcgan, "modified_dcgan": partial(build_dcgan, modified=True), "stylegan3": StyleGan}


def train_gan(name: str, images: np.ndarray, settings: Settings, seed: int) -> tuple[Gan, pd.DataFrame]:
    # Only these fields enter the cache key, so changing a classifier setting does not retrain the GAN.
    fields = {key: value for key, value in settings if key.startswith(("gan_", "round_", "style_"))}
    epoch_count = fields.pop("gan_rounds")
    return models.train(partial(GANS[name], images, SimpleNamespace(**fields)), epoch_count, seed, name)


# %% [markdown]
# ### A toy test of translation equivariance
#
# This needs no training. Shift each untrained generator's first map by three output pixels, and compare the result with the
# unshifted image moved by three pixels, without noise. We measure *equivariance* as the ratio of the image's variance to the squared
# difference, in decibels: at 0 dB the error is as large as the image, and every 10 dB is ten times less.


# %% tags=["method"]
@torch.no_grad()
def generate_shifted_pair(generator: nn.Module, pixel_shift: int = 3) -> tuple[Tensor, Tensor]:
    """The central half of 16 images from a shifted input, and of the same images shifted after generation."""
    z = torch.randn(16, LATENT_DIM, generator=torch.Generator().manual_seed(0)).to(next(generator.parameters()).device)
    is_style = isinstance(generator.eval(), StyleGenerator)
    unshifted = generator(z, add_noise=False) if is_style else generator(z)
    size = unshifted.shape[-1]
    if is_style:
        shifted = generator(z, (pixel_shift / size, 0), add_noise=False)
    else:  # Fourier interpolation shifts the 4×4 map by a fraction of a cell
        phase_shift = torch.exp(-2j * math.pi * torch.arange(3) * pixel_shift / size)
        shifted = generator[2:](torch.fft.irfft(torch.fft.rfft(generator[:2](z).cpu()) * phase_shift, 4).to(z.device))
    center = (..., slice(size // 4, -size // 4), slice(size // 4, -size // 4))
    return shifted[center].cpu(), unshifted.roll(pixel_shift, -1)[center].cpu()


def compute_equivariance(actual: Tensor, expected: Tensor) -> float:
    return 10 * math.log10(expected.var((2, 3)).mean() / (actual - expected).square().mean())


# %% jupyter={"source_hidden": true} tags=["hide-input"]
toy_settings = Settings(profile="gpu", **PROFILES["gpu"] | {"gan_width": 8, "style_channels": 24})
with models.use_seed(0):
    untrained = {
        "dcgan": build_dcgan_generator(64, 16, modified=False),
        "modified_dcgan": build_dcgan_generator(64, 16, modified=True),
        "stylegan3": StyleGenerator(plan_layers(toy_settings)),
    }
shifted_pairs = {GAN_TITLES[name]: generate_shifted_pair(generator) for name, generator in untrained.items()}
notebook.show_equivariance(shifted_pairs, compute_equivariance)

# %% [markdown]
# The DCGAN's checkerboard is there before any training. In both DCGANs detail stays fixed to the pixel grid (*texture
# sticking*), so shifting their input changes the image. StyleGAN3's image just moves.
#
# ### Image quality metrics: FID, KID and the Inception score
#
# The *Fréchet* and *kernel Inception distances* and the *Inception score* all look at images through an ImageNet network, by
# convention Inception-v3. With features $r$ of real images and $g$ of generated ones, and $p(y \mid g)$ the network's class
# probabilities:
#
# $$\text{FID} = \lVert\mu_r - \mu_g\rVert^2 + \operatorname{Tr}\big(\Sigma_r + \Sigma_g - 2(\Sigma_r\Sigma_g)^{1/2}\big)$$
#
# $$\text{KID} = E\,k(r,r') + E\,k(g,g') - 2E\,k(r,g), \qquad k(a,b) = (a^\top b/d + 1)^3$$
#
# $$\text{IS} = \exp E_g\, \mathrm{KL}\big(p(y \mid g) \,\Vert\, p(y)\big)$$
#
# Lower FID and KID are better. FID is far above zero even for real images when the sample is small, so we always score as
# many held-out real images beside it. KID has no such bias. IS rewards images that look like many different ImageNet objects,
# which no set of moles should. They are `stats.compute_fid`, `stats.compute_kid` and `stats.compute_inception_score`.
#
# ### Selecting a generator by FID
#
# The paper compares its three GANs, and keeps the best, StyleGAN3. A poor generator would be no test of its idea, so each run
# makes that choice again, from training images alone. A generator is *valid* if it copies no training images, and training
# closed half of the gap between its first FID and that of real images. The valid one with the lowest FID is selected.


# %% tags=["method"]
def measure_gans(images: np.ndarray, settings: Settings, seed: int, epochs: Sequence[int] = ()) -> pd.DataFrame:
    """The FID of each GAN that is trained on `images`: before training, after each of `epochs`, and at the end."""

    def sample_images(name: str, epoch: int, count: int) -> np.ndarray:
        gan, _ = train_gan(name, images, settings.model_copy(update={"gan_rounds": epoch}), seed)
        return gan.sample_images(count, seed=0)

    epochs = sorted({0, *epochs, settings.gan_rounds})
    extractor = {"extractor": settings.extractor, "extractor_size": settings.extractor_size}
    history = models.compute_fid_history(sample_images, GANS, epochs, training_images=images, **extractor)
    return history.assign(samples_seen=history["epoch"] * settings.round_images)


# %% [markdown]
# ## The hybrid classifier
#
# ### CNN, Transformer and GRU branches
#
# The **CNN** has four blocks of convolution and pooling. The **Transformer** takes each cell of a map as a *token*, adds a learnt
# *positional embedding* to mark where it lies, and lets every token attend to every other by *self-attention*,
# $\operatorname{softmax}(QK^\top/\sqrt{d_k})V$. The **GRU** (*gated recurrent unit*) reads a map one row $x_t$ at a time, with
# gates that decide what to keep:
#
# $$z_t = \sigma(W_z[h_{t-1}, x_t]), \qquad r_t = \sigma(W_r[h_{t-1}, x_t])$$
#
# $$\tilde h_t = \tanh\big(W[r_t \odot h_{t-1}, x_t]\big), \qquad h_t = (1 - z_t) \odot h_{t-1} + z_t \odot \tilde h_t$$

# %% tags=["method"]
DROPOUT = 0.3


def get_stride(size: int) -> int:
    """Pixels per cell of the CNN's last map. Small images skip the last pooling, to leave enough tokens."""
    return 16 if size >= 128 else 8


def build_cnn(size: int, width: int) -> nn.Sequential:
    layers = []
    for in_channels, out_channels in pairwise([3, width, 2 * width, 4 * width, 8 * width]):
        convolution = nn.Conv2d(in_channels, out_channels, 3, padding=1, bias=False)
        layers += [convolution, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True), nn.MaxPool2d(2)]
    return nn.Sequential(*(layers if get_stride(size) == 16 else layers[:-1]))


class PatchTransformer(nn.Module):
    """Maps [n, channels, size, size] to tokens [n, patches, dim]."""

    def __init__(self, channels: int, size: int, patch_size: int, dim: int) -> None:
        super().__init__()
        self.patch_embedding = nn.Conv2d(channels, dim, patch_size, stride=patch_size)
        self.positional_embedding = nn.Parameter(0.02 * torch.randn((size // patch_size) ** 2, dim))
        options = {"nhead": 4, "dim_feedforward": 2 * dim, "dropout": 0.0, "norm_first": True, "batch_first": True}
        self.layers = nn.Sequential(*(nn.TransformerEncoderLayer(dim, **options) for _ in range(2)), nn.LayerNorm(dim))

    def forward(self, maps: Tensor) -> Tensor:
        with torch.autocast("cpu", enabled=False):  # attention runs in float32 on a CPU
            return self.layers(self.patch_embedding(maps.float()).flatten(2).mT + self.positional_embedding)


class GRUEncoder(nn.Module):
    """A sequence [n, length, input_dim] to the final hidden state [n, dim]."""

    def __init__(self, input_dim: int, dim: int) -> None:
        super().__init__()
        self.gru = nn.GRU(input_dim, dim, batch_first=True)

    def forward(self, sequence: Tensor) -> Tensor:
        with torch.autocast(sequence.device.type, enabled=False):
            return self.gru(sequence.float())[1][0]


# %% [markdown]
# ### Feature fusion: three layouts
#
# The model's name is "CNN with parallel Transformer and GRU", and Section 4.1 passes the CNN's maps on to the later modules. So
# in our default layout the CNN feeds a Transformer and a GRU side by side, and one linear layer (`BinaryHead`, with dropout) reads
# the three concatenated outputs. We build two other readings too. In the *parallel* layout, which Section 4 states most explicitly, all
# three read the pixels. In the *serial* one, from Section 4.3, each feeds the next. Leaving a branch out is an *ablation study*.


# %% tags=["method"]
class Hybrid(nn.Module):
    def __init__(self, size: int, width: int, transformer: bool = True, gru: bool = True, pixels: bool = False) -> None:
        super().__init__()
        self.reads_pixels = pixels
        stride = get_stride(size)
        channels, side, patch_size = (3, size, stride) if pixels else (8 * width, size // stride, 1)
        self.cnn = build_cnn(size, width)
        self.transformer = PatchTransformer(channels, side, patch_size, 4 * width) if transformer else None
        self.gru = GRUEncoder(channels * side, 4 * width) if gru else None
        self.head = models.BinaryHead(4 * width * (2 + transformer + gru), DROPOUT)

    def forward(self, images: Tensor) -> Tensor:
        maps = self.cnn(images / 255)
        x = images / 255 if self.reads_pixels else maps
        branches = [maps.mean((2, 3)).float()]
        if self.transformer:
            branches.append(self.transformer(x).mean(1).float())
        if self.gru:
            branches.append(self.gru(x.permute(0, 2, 3, 1).flatten(2)))
        return self.head(torch.cat(branches, 1))


class SerialHybrid(nn.Sequential):
    def __init__(self, size: int, width: int) -> None:
        dim = 4 * width
        transformer = PatchTransformer(8 * width, size // get_stride(size), patch_size=1, dim=dim)
        super().__init__(build_cnn(size, width), transformer, GRUEncoder(dim, dim), models.BinaryHead(dim, DROPOUT))

    def forward(self, images: Tensor) -> Tensor:
        return super().forward(images / 255)


NETWORKS = {
    "proposed": Hybrid,
    "cnn": partial(Hybrid, transformer=False, gru=False),
    "cnn_transformer": partial(Hybrid, gru=False),
    "cnn_gru": partial(Hybrid, transformer=False),
    "cnn_transformer_gru": SerialHybrid,
    "proposed_parallel": partial(Hybrid, pixels=True),
}

# %% [markdown]
# ### An equal training budget for every training set
#
# A larger training set would get more steps in an epoch, and might win for that reason alone. So an epoch is a fixed number
# of images, whatever they are sampled from. Real and synthetic images are resized and median-filtered alike. The paper also
# uses *conventional augmentation*: random rotation, flips, contrast and Gaussian noise. **The strengths are our choice.**
# An `AugmentedFold` holds a fold's real images, any synthetic ones, its split and its seed.

# %% tags=["method"]
HYBRID_GAN = Augmentation(flips=True, rotation=30, contrast=0.2, noise=0.02)  # the paper's transforms, our strengths


def preprocess_images(images: np.ndarray, settings: Settings) -> np.ndarray:
    return data.median_filter(data.resize_images(images, settings.image_size))


def make_training_config(settings: Settings, augmentation: Augmentation | None) -> models.TrainingConfig:
    config = models.TrainingConfig(settings.epochs, settings.learning_rate, settings.batch_size)
    return replace(config, patience=settings.epochs, epoch_size=settings.epoch_size, augmentation=augmentation)


def fit_network(
    fold: AugmentedFold, settings: Settings, name: str = "proposed", augmentation: Augmentation | None = HYBRID_GAN
) -> models.FoldResult:
    """Train the network `name` by binary cross-entropy, and score the test images at its best validation epoch."""
    build = partial(NETWORKS[name], settings.image_size, settings.classifier_width)
    return fold.fit_classifier(build, fold.map_images(), make_training_config(settings, augmentation))


# %% [markdown]
# ### Six baselines
#
# They get the same training images and steps, and reuse frozen ImageNet networks (*transfer learning*) without conventional
# augmentation. Each gets a small head: an MLP, a bidirectional LSTM over the last map, or boosted trees.


# %% jupyter={"source_hidden": true} mystnb={"code_prompt_show": "Show the baselines"} tags=["method", "hide-cell"]
def score_architectures(fold: AugmentedFold, settings: Settings) -> dict[str, np.ndarray]:
    """Two layouts and the CNN alone; in the first `comparison_folds` folds, also the other networks and baselines."""
    if fold.index >= settings.comparison_folds:
        return {name: fit_network(fold, settings, name).scores for name in ("proposed", "proposed_parallel", "cnn")}
    scores = {name: fit_network(fold, settings, name).scores for name in NETWORKS}
    config = make_training_config(settings, augmentation=None)
    for name in settings.baselines:
        head = name.partition("_")[2] or "mlp"
        scores[name] = models.score_frozen_backbone(fold, BASELINE_BACKBONES[name], head, config, dropout=DROPOUT)
    return scores


# %% [markdown]
# ### Data leakage: augmenting before or after the split
#
# The paper raises 1,954 malignant images to 6,954, and we keep that ratio. It does not say plainly whether the synthetic
# images were added before or after the folds were made. Its description of the pipeline has them before, so that is our
# `paper` protocol, though another passage speaks of a balanced *training* set. Adding them before is *data leakage*: test
# images influence training, here through the GAN.
#
# | | `paper` | `strict` |
# |---|---|---|
# | The GANs are trained and selected on | Every malignant image | The malignant images of the training fold |
# | Folds are made | From real and synthetic images together, by image | From real images, by lesion, before anything else |
# | Validation and test images | Real and synthetic | Real |

# %% tags=["method"]
SYNTHETIC_RATIO = 5000 / 1954
VALIDATION_FRACTION = 0.125


def synthesize_inputs(gan_name: str, images: np.ndarray, settings: Settings, seed: int) -> np.ndarray:
    """Train a GAN on `images`, and generate SYNTHETIC_RATIO times as many."""
    gan, _ = train_gan(gan_name, images, settings, seed)
    count = round(SYNTHETIC_RATIO * len(images))
    batches = (gan.sample_images(min(512, count - start), seed=1 + start // 512) for start in range(0, count, 512))
    return np.concatenate([preprocess_images(batch, settings) for batch in batches])


def add_gan_images(gan_name: str, dataset: Dataset, fold: AugmentedFold, settings: Settings) -> AugmentedFold:
    images = dataset.pixels[fold.positive_train_indices]
    return fold.add_synthetic(synthesize_inputs(gan_name, images, settings, fold.seed))


def score_strict_fold(dataset: Dataset, fold: AugmentedFold, gan: str, settings: Settings) -> dict:
    """The hybrid network under each augmentation, and each architecture with the images of the selected `gan`."""
    gan_folds = {name: add_gan_images(name, dataset, fold, settings) for name in GANS}
    augmented = {"ordinary": fold, "oversampling": fold.oversample_positives(SYNTHETIC_RATIO), **gan_folds}
    scores = {name: fit_network(augmented_fold, settings).scores for name, augmented_fold in augmented.items()}
    scores["no_augmentation"] = fit_network(fold, settings, augmentation=None).scores
    return scores | score_architectures(gan_folds[gan], settings)


def synthesize_pools(dataset: Dataset, gan: str, settings: Settings) -> dict[str, np.ndarray]:
    """Images from GANs that have seen every malignant image, by the name of the model that is trained on them."""
    variants = {"proposed": (gan, settings), "proposed_stylegan3": ("stylegan3", settings)}
    if settings.run_longer:
        variants["proposed_longer"] = (gan, double_budget(settings))
    images = dataset.pixels[dataset.labels == 1]
    return {model: synthesize_inputs(name, images, budget, settings.seed) for model, (name, budget) in variants.items()}


def double_budget(settings: Settings) -> Settings:
    names = ("gan_rounds", "classifier_width", "epochs")
    return settings.model_copy(update={name: 2 * getattr(settings, name) for name in names})


def score_paper_fold(dataset: Dataset, fold: AugmentedFold, pools: dict, settings: Settings) -> tuple:
    """Each model's scores for all test images, and two models' scores for the real test images alone."""
    folds = {name: replace(fold, synthetic=images) for name, images in pools.items()}
    scores = score_architectures(folds["proposed"], settings)
    scores["proposed_stylegan3"] = fit_network(folds["proposed_stylegan3"], settings).scores
    if settings.run_longer:
        longer_fold = folds["proposed_longer"].extend_training(fold.split.validation)
        scores["proposed_longer"] = fit_network(longer_fold, double_budget(settings)).scores
    is_real = fold.split.test < len(dataset)
    split = data.split_train_validation(dataset, fold.split.test[is_real], VALIDATION_FRACTION, "paper", settings.seed)
    control = fit_network(replace(fold, split=split), settings, augmentation=None)
    return scores, {"no_augmentation": control.scores, "proposed_on_real": scores["proposed"][is_real]}


# %% [markdown]
# ### Multi-criteria ranking with TOPSIS
#
# The paper ranks its models on four metrics at once. Scale each column of scores $x_{ij}$ to unit length and weight it. The
# *ideal* takes the best value of each column, and the anti-ideal the worst. A model's closeness compares its distances
# $S^+$ and $S^-$ from the two:
#
# $$v_{ij} = w_j\, x_{ij} \Big/ \sqrt{\textstyle\sum_k x_{kj}^2}, \qquad C_i = S_i^- / (S_i^+ + S_i^-)$$


# %% tags=["method"]
def compute_topsis(scores: np.ndarray, weights: Sequence[float]) -> np.ndarray:
    weighted = normalize(scores, axis=0) * weights
    ideal_distance = np.linalg.norm(weighted - weighted.max(0), axis=1)
    anti_ideal_distance = np.linalg.norm(weighted - weighted.min(0), axis=1)
    return anti_ideal_distance / (ideal_distance + anti_ideal_distance)


# %% [markdown]
# ## The experiments
#
# ### Training the GANs
#
# The paper's positive class has 1,954 images, which in HAM10000 means melanoma, basal cell carcinoma and actinic keratosis
# together. Each fold has its own seed. We look closely at the three GANs of the first `strict` fold, and follow their FID as they
# train. Each epoch ends in a checkpoint, so an interrupted run resumes where it stopped.

# %%
lesions = data.load_chapter_dataset(settings, task="malignant", size=settings.gan_size)
notebook.show_problems(lesions)
real_inputs = preprocess_images(lesions.pixels, settings)
strict_splits = models.split_folds(lesions, "strict", settings.folds, VALIDATION_FRACTION, settings.seed)
strict_folds = models.build_folds(real_inputs, lesions.labels, strict_splits[: settings.folds_run], settings.seed)
held_out = np.intersect1d(strict_folds[0].split.test, np.flatnonzero(lesions.labels))
if (group_count := len(np.unique(lesions.groups[held_out]))) < 3:
    raise core.DermError(f"folds={settings.folds} leaves {group_count} malignant test lesions; GAN metrics need 3.")
gan_images = lesions.pixels[strict_folds[0].positive_train_indices]
first_fids = measure_gans(gan_images, settings, settings.seed, [settings.gan_rounds * k // 4 for k in (1, 2, 3)])
gans = {}
gan_histories = {}
for name in GANS:
    gans[name], gan_histories[name] = train_gan(name, gan_images, settings, settings.seed)
notebook.show_training_samples(gan_histories, gan_images, GAN_TITLES)

# %% [markdown]
# On the `demo` profile training lasts seconds, and the images are still smudges.
#
# ### Image quality and memorisation
#
# Every sample below is compared with the GANs' training images, and has as many images as the fold has held-out malignant ones.
# To check for *memorisation*, copying of training images, we find each image's nearest neighbour among them in the extractor's
# features, and also run the book's [duplicate search](../book/manual/duplicates.md), which detects flipped and rotated copies.

# %%
quality = models.evaluate_generated_images(
    {name: gan.sample_images(len(held_out), seed=0) for name, gan in gans.items()},
    training_images=gan_images,
    held_out_images=lesions.pixels[held_out],
    held_out_groups=lesions.groups[held_out],
    extractor=settings.extractor,
    extractor_size=settings.extractor_size,
)
equivariance = {name: compute_equivariance(*generate_shifted_pair(gan.generator_ema)) for name, gan in gans.items()}
notebook.show_nearest_neighbors(quality.nearest_pairs, GAN_TITLES)

# %% [markdown]
# These are the closest pairs of all. A GAN that had memorised would show the same lesion twice.
#
# ### Training the classifiers
#
# Under `paper`, one more network is trained on the real images of the same folds, with no augmentation. The pooled model's
# predictions are also scored on those real test images alone. On `demo`, the GAN's images make most training images malignant,
# and a network trained for seconds may predict that class for every image. Its AUC still says how well it ranks them.

# %%
paper_fids = {}
paper_evaluations = []
if "paper" in settings.protocols:
    paper_fids["Paper: all images"] = measure_gans(lesions.pixels[lesions.labels == 1], settings, settings.seed)
    pools = synthesize_pools(lesions, models.select_generator(*paper_fids.values()), settings)
    pooled = models.append_synthetic_cases(lesions, len(pools["proposed"]))
    paper_splits = models.split_folds(pooled, "paper", settings.folds, VALIDATION_FRACTION, settings.seed)
    paper_folds = models.build_folds(real_inputs, lesions.labels, paper_splits[: settings.folds_run], settings.seed)
    fold_scores = core.map_folds(lambda fold: score_paper_fold(lesions, fold, pools, settings), paper_folds, "paper")
    pooled_scores, real_scores = zip(*fold_scores, strict=True)
    paper_tests = [fold.split.test for fold in paper_folds]
    real_tests = [test[test < len(lesions)] for test in paper_tests]
    paper_evaluations += records.pool_partial_folds(pooled, "paper", paper_tests, pooled_scores)
    paper_evaluations.append(records.pool_folds(lesions, "paper", real_tests, real_scores))


# %%
def run_strict_fold(fold: AugmentedFold) -> tuple[pd.DataFrame, dict]:
    fids = measure_gans(lesions.pixels[fold.positive_train_indices], settings, fold.seed) if fold.index else first_fids
    return fids, score_strict_fold(lesions, fold, models.select_generator(fids), settings)


strict_fids = [first_fids]
strict_evaluations = []
if "strict" in settings.protocols:
    strict_fids, strict_scores = zip(*core.map_folds(run_strict_fold, strict_folds, "strict"), strict=True)
    strict_tests = [fold.split.test for fold in strict_folds]
    strict_evaluations += records.pool_partial_folds(lesions, "strict", strict_tests, strict_scores)

# %% [markdown]
# ### Grad-CAM of the CNN's last map
#
# [Grad-CAM](stacking.ipynb) is a *saliency map*, which shows where the evidence for a prediction lies. All three branches read
# the CNN's last map, so we explain the first `strict` fold's network there. Small inputs give coarse maps.

# %% jupyter={"source_hidden": true} tags=["hide-input", "keep-output"]
first_fold = add_gan_images(models.select_generator(first_fids), lesions, strict_folds[0], settings)
network = fit_network(first_fold, settings).model
explained = models.ExplainedNetwork(network, network.cnn, settings.image_size, preprocess=data.median_filter)
explanation_tables = notebook.explain_model(explained, lesions, first_fold.split.test)

# %% jupyter={"source_hidden": true} tags=["hide-input", "demo-output"]
fid_histories = {f"Strict: fold {index}": fids for index, fids in enumerate(strict_fids, 1)} | paper_fids
fid_history = pd.concat(fids.assign(training_set=title) for title, fids in fid_histories.items())
auc = fit_network(strict_folds[0], settings, augmentation=None).validation_auc
control_check = records.ValidityCheck("the control's validation AUC is 0.75 or more", auc >= 0.75, f"{auc:.3f}")
checks = [notebook.check_selected_generators(fid_history, GAN_TITLES), control_check]
deviations = claims.list_deviations(settings, {"gan_size": 512, "image_size": 224, "folds_run": 5})
deviations += claims.list_data_deviations(lesions, "ham10000", 10_015, image_size=450)  # the originals' shorter side
if settings.learning_rate != 1e-4:
    deviations.append(records.Deviation("substituted", f"the learning rate is {settings.learning_rate}, not 0.0001"))
if any(models.select_generator(fids) != "stylegan3" for fids in fid_histories.values()):
    deviations.append(records.Deviation("substituted", "a DCGAN was selected in place of StyleGAN3", "stylegan3"))
deviations += [
    records.Deviation("assumed", description, "longer" if settings.run_longer else None)
    for description in (
        f"the GANs' sizes and settings, and {settings.gan_rounds * settings.round_images:,} training samples for each",
        f"the classifier's layer sizes and settings, and {settings.epochs * settings.epoch_size:,} training samples",
        "an eighth of each training fold is set aside to select the best epoch",
        "the classifier takes as many steps with augmentation as without",
    )
]
deviations.append(records.Deviation("substituted", "the layout is that of Section 4.1, not Section 4's", "parallel"))
deviations.append(records.Deviation("assumed", "the baselines' versions, frozen and unaugmented", models=BASELINES))
if omitted := [MODEL_TITLES[name] for name in BASELINES if name not in settings.baselines]:
    deviations.append(records.Deviation("reduced", f"baselines are left out: {', '.join(omitted)}", models=BASELINES))

count_by_diagnosis = partial(notebook.count_positives_by_diagnosis, lesions, model="proposed")
diagnosis_counts = [count_by_diagnosis(evaluation, paper_tests) for evaluation in paper_evaluations[:1]]
diagnosis_counts += [count_by_diagnosis(evaluation, strict_tests) for evaluation in strict_evaluations[:1]]
tables = {
    "quality": quality.metrics.assign(equivariance=quality.metrics["source"].map(equivariance)),
    "spectra": quality.spectra,
    "gan_samples": records.encode_images(quality.novel_images),
    "gan_history": pd.concat(table.drop(columns="samples").assign(gan=name) for name, table in gan_histories.items()),
    "fid_history": fid_history,
    "by_diagnosis": pd.concat(diagnosis_counts),
    **explanation_tables,
}
evaluations = paper_evaluations + strict_evaluations
this_run = records.finish_run("hybrid_gan", settings, [lesions], evaluations, tables, deviations, checks=checks)
notebook.show_run_summary(this_run, ["no_augmentation", "proposed", "proposed_on_real"], index="protocol")
notebook.show_change_effect(settings, this_run)

# %% [markdown]
# ## The results
#
# Each fold has a network of its own, and one may score every image higher than another does. Pooling such scores would
# lower the AUC for no fault in either, so for AUCs and ROC curves we first rank the scores within each fold.

# %% jupyter={"source_hidden": true} tags=["remove-input"]
(report,) = notebook.select_reported_records(settings, this_run, [recorded])
report_protocols = sorted({evaluation.protocol for evaluation in report.evaluations})
comparable_claims = published if report.dataset == "ham10000" else published[:0]
if "fid_history" not in report.tables:
    notebook.show_markdown(
        "*This record is from an earlier form of the method. Its selected GAN is always StyleGAN3, without noise "
        "injection, its hybrid network has the parallel layout, and its AlexNet was trained from scratch.*"
    )
notebook.show_validity_checks([report])

# %% [markdown]
# ### Image quality (the paper's Table 3, Figures 2 and 3)

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_generator_selection(report, GAN_TITLES)
notebook.show_image_quality(report, GAN_TITLES)

# %% [markdown]
# An FID that is still falling at the end was stopped by the training budget, and one that has levelled off by the network or its
# settings. A *power spectrum* shows how much of each spatial frequency the images hold. That of photographs fades smoothly from the
# centre. Bright spots on a regular grid are the checkerboard: one set for each doubling. Repeating pixels weakens them without
# removing them. The losses say which network is winning, not how good the images are. A discriminator that could only guess
# would have a loss of $2 \ln 2 = 1.39$.
#
# ### Where the AUC gain comes from (Table 5, Figures 7 and 8)

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_auc_intervals(report, {"paper": PAPER_TITLES, "strict": STRICT_TITLES}, comparable_claims)
GAIN_TITLES = {
    ("paper", "proposed"): "Pooled first, scored with GAN images",
    ("paper", "proposed_on_real"): "Pooled first, scored without them",
    ("strict", "proposed"): "Split first, by lesion",
}
published_gain = published["proposed", "auc"] - published["no_augmentation", "auc"]
caption = "GAN images and conventional augmentation together, against neither."
notebook.show_gain_fractions(report, GAIN_TITLES, caption, baseline="no_augmentation", published_gain=published_gain)
notebook.show_positives_by_diagnosis(report.tables["by_diagnosis"], "How often the hybrid network predicts malignant.")
if "strict" in report_protocols:
    samples_seen = report.provenance["parameters"]["epochs"] * report.provenance["parameters"]["epoch_size"]
    notebook.show_augmentation_table(report, STRICT_TITLES, baseline="oversampling", samples_seen=samples_seen)

# %% [markdown]
# *Oversampling*, repeating the rare class's real images, is the fair baseline, because it gives the same class balance with no
# GAN. Balance moves the threshold, which trades specificity for sensitivity. Only a higher AUC would show that the network had
# learnt more. A lower one has a ready explanation in shortcut learning: most of the malignant examples are synthetic, and the
# network can get those right by their artefacts.
#
# ### ROC curves, calibration and confusion matrices (Figures 6–9)

# %% jupyter={"source_hidden": true} tags=["remove-input"]
CURVE_TITLES = {
    "paper": {"proposed": "Hybrid network", "cnn": "CNN"},
    "strict": {"proposed": "Selected GAN", "oversampling": "Oversampling", "no_augmentation": "No augmentation"},
}
for protocol in report_protocols:
    evaluation = report.evaluation(protocol, model="proposed")
    caption = (
        f"ROC and precision–recall curves, calibration and a confusion matrix under {protocol}. Of the test images, "
        f"{evaluation.label.mean():.0%} are positive and {'many' if protocol == 'paper' else 'none'} are GAN-generated."
    )
    panels = ("roc", "precision_recall", "calibration", "confusion")
    notebook.show_classifier_panel(evaluation, CURVE_TITLES[protocol], caption, panels=panels)
notebook.show_averaging_table(report, "proposed", "The verdicts use the weighted average: Exercise 1 shows why.")

# %% [markdown]
# ### Ablation study: do the extra branches help? (Tables 4 and 7)

# %% jupyter={"source_hidden": true} tags=["remove-input"]
CRITERIA = ["accuracy", "sensitivity", "precision", "auc"]
model_titles = {name: title for name, title in MODEL_TITLES.items() if name in set(report.metrics["model"])}
comparisons = {name: records.select_shared_folds(report, name, model_titles, CRITERIA) for name in report_protocols}
for protocol, comparison in comparisons.items():
    caption = f"Under {protocol}, all trained with the selected GAN's images. The paper uses the t-test."
    options = {"fold_count": report.provenance["parameters"]["folds"], "published": comparable_claims}
    notebook.show_significance_table(comparison, protocol, model_titles, caption, **options)

# %% [markdown]
# DeLong's test asks whether *these* trained networks differ. The t-test asks whether the architectures do, and with few folds
# it has almost no statistical power. The frozen ImageNet networks were made for 224 pixels, so smaller inputs hold them back.
#
# ### TOPSIS (Tables 8 and 9)

# %% jupyter={"source_hidden": true} tags=["remove-input"]
protocol = report_protocols[-1]
decision_matrix = notebook.build_decision_matrix(comparisons[protocol], protocol, model_titles, CRITERIA)
notebook.show_weighted_ranking(decision_matrix, compute_topsis, f"TOPSIS with equal weights, under {protocol}.")

# %% [markdown]
# Three of the four criteria depend on the threshold, so TOPSIS ranks operating points as much as models.
#
# ### Grad-CAM (Figure 10)

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_explanations(report)

# %% [markdown]
# ### The entry for the scoreboard
#
# [The scoreboard](scoreboard.ipynb) trains a StyleGAN3 on the melanomas of each training fold, then the hybrid network, beside
# the other papers' methods. Its control oversamples real images.


# %% jupyter={"source_hidden": true} mystnb={"code_prompt_show": "Show the entry"} tags=["scoreboard", "hide-cell"]
def scoreboard_entry(settings: Settings) -> records.ScoreboardMethod:
    changes = {"gan_rounds": settings.gan_rounds // 2} if settings.profile in ("laptop", "gpu") else {}
    settings = settings.model_copy(update=changes)

    def fit_fold(real: np.ndarray, dataset: Dataset, split: data.Split) -> records.NamedScores:
        fold = AugmentedFold(real, dataset.labels, split, settings.seed)
        yield "proposed", fit_network(add_gan_images("stylegan3", dataset, fold, settings), settings).scores
        yield "control", fit_network(fold.oversample_positives(SYNTHETIC_RATIO), settings).scores

    network = f"CNN, Transformer and GRU from scratch at {settings.image_size} px, StyleGAN3"
    prepare = partial(preprocess_images, settings=settings)
    return records.ScoreboardMethod(
        "GAN hybrid", network, settings.gan_size, prepare=prepare, fit=fit_fold, control="oversampling", changes=changes
    )


# %% [markdown]
# ## Deviations from the paper
#
# We had the paper's text, but not the bodies of its tables, its figures or its Algorithm 1, which may settle some of these points.
#
# | What | The paper | Here | Why |
# |---|---|---|---|
# | Scale | A GAN at 512 pixels, classifier at 224 or 512 | Both at 32 pixels on `laptop` and 64 on `gpu`, with higher learning rates | A run trains 18 GANs. The `paper` profile has the published sizes |
# | Positive class | "Malignant" and "melanoma" | Melanoma, basal cell carcinoma and actinic keratosis | Only that gives its 1,954 |
# | Order of synthesis and splitting; layout | The text allows several readings | Both orders, and three layouts | The order is the chapter's question |
# | Validation | Five-fold cross-validation | Also an eighth of each training fold, to select the epoch | The text gives no number of epochs |
# | Layer sizes, epochs, batch size, filter, threshold, augmentation strengths | Not in the text we had | As in the cells above; a 3×3 median; 0.5 | Common choices, not tuned |
# | GRU | Resets before the matrix product | PyTorch's, which resets after it and swaps $z$ with $1 - z$ | The library's form is the fast one |
# | GAN hyperparameters | In Table 2, which we did not have | DCGAN's usual ones; StyleGAN3's chosen by FID on training images | All three get the same images and steps |
# | StyleGAN3 | No configuration named, but equivariance to rotation is described; noise in each layer | StyleGAN3-T with that noise, and a shorter list of augmentations | It is the cheaper of the two configurations |
# | Recall | 90.88% in the results, and 95.28% in the list of contributions | We judge the first | The conclusion repeats it |
# | Baselines | VGG16 and AlexNet are pretrained, with fixed feature extractors. Other details are not in the text we had | The versions in the table, pretrained and frozen | `gpu` leaves out AlexNet, whose weights come from another server |
# | Paired t-test | No correction is mentioned | Corrected for overlapping training sets, and by Holm's method | Folds are not independent |
# | Figures 6, 7 and 9 | ROC curves and confusion matrices of many models | Those of the main models; the curve without augmentation under `strict` | The tables have every model |
# | Swin, ConvNeXt; cross-dataset tests | Quoted from other papers; listed as a contribution, and as future work | Not attempted | The text we had reports no run of them |

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_deviations([report])

# %% [markdown]
# ## Exercises
#
# **1.** A class's precision $P$ and recall $R$, with the accuracy, fix its prevalence $\pi$, since
# $1 - \text{accuracy} = \pi\,[(1 - R) + R\,(1/P - 1)]$. Write `compute_prevalence`. Can the published values be the malignant class's?


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the solution"} tags=["hide-cell", "solution"]
def compute_prevalence(accuracy: float, precision: float, recall: float) -> float:
    """The fraction of test cases in the class that has this `precision` and `recall`."""
    return (1 - accuracy) / (1 - recall + recall * (1 / precision - 1))


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the check and the result"} tags=["hide-cell", "check", "raises-exception"]
assert math.isclose(compute_prevalence(0.85, 0.6, 0.75), 0.2), "15 true and 10 false positives, 5 misses in 100 cases"
rates = ["accuracy", "precision", "sensitivity"]
without_gan, with_gan = (compute_prevalence(*published[name][rates]) for name in ("no_augmentation", "proposed"))
benign, malignant, augmented = published["data"][["n_negative", "n_positive", "n_positive_augmented"]]
notebook.show_markdown(
    f"Pooled folds have a prevalence of {augmented / (augmented + benign):.2f}, and HAM10000 of "
    f"{malignant / (malignant + benign):.2f}. With augmentation the values imply {with_gan:.2f}, which matches neither. "
    f"Without it they imply {without_gan:.2f}, which fits only if that model too was tested on pooled folds. But its recall "
    "equals its accuracy, as a mean weighted by class size always does, so we read the rates as weighted means."
)

# %% [markdown]
# **2.** Suppose that every synthetic test image outscored every benign one, and that nothing changed for real images. Write
# `compute_pooled_auc`. What does it give from the paper's AUC without augmentation?


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the solution"} tags=["hide-cell", "solution"]
def compute_pooled_auc(real_auc: float, real_fraction: float) -> float:
    """The AUC when `real_fraction` of the positives have `real_auc`, and the others outscore every negative."""
    return real_fraction * real_auc + 1 - real_fraction


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the check and the result"} tags=["hide-cell", "check", "raises-exception"]
expected = stats.compute_auc(np.array([0, 0, 1, 1, 1, 1]), np.array([1.0, 3, 2, 9, 9, 9]))
assert math.isclose(compute_pooled_auc(0.5, 0.25), expected), "one real positive with AUC 0.5, and three synthetic ones"
real_fraction = published["data", "n_positive"] / published["data", "n_positive_augmented"]
notebook.show_markdown(
    f"The AUC is a mean over the positives, so {published['no_augmentation', 'auc']:.3f} would rise to "
    f"{compute_pooled_auc(published['no_augmentation', 'auc'], real_fraction):.3f} whatever the GAN's worth, and the "
    f"paper reports {published['proposed', 'auc']:.3f}. Reproducing that score does not show that the idea helps."
)

# %% [markdown]
# **3.** The paper's model leads its baselines on every metric, and has a TOPSIS closeness of 0.81. Write `add_leader`, which
# adds such a model to a table of scores. What closeness does it get?


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the solution"} tags=["hide-cell", "solution"]
def add_leader(scores: np.ndarray, margin: float) -> np.ndarray:
    """`scores` [models, metrics] with a last row that exceeds the best of each metric by `margin`."""
    return np.vstack([scores, scores.max(0) + margin])


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the check and the result"} tags=["hide-cell", "check", "raises-exception"]
with_leader = add_leader(np.array([[0.9, 0.5], [0.6, 0.8]]), 0.001)
assert np.allclose(with_leader, [[0.9, 0.5], [0.6, 0.8], [0.901, 0.801]]), "the leader exceeds each column's maximum"
notebook.show_markdown(
    f"{compute_topsis(with_leader, [0.5, 0.5])[-1]:.4f}. A model that leads everywhere *is* the ideal, so $S^+ = 0$. The "
    "published value conflicts with that lead only if Table 8, which we did not see, has the same models and values."
)

# %% [markdown]
# **4.** Which part of StyleGAN3 makes it equivariant? Write `add_unfiltered_relus`, which puts a plain leaky ReLU before each
# filtered one. Compare it with removing the margins.


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the solution"} tags=["hide-cell", "solution"]
def add_unfiltered_relus(generator: StyleGenerator) -> StyleGenerator:
    """A copy of `generator` that applies a leaky ReLU with slope 0.2 before each of its `nonlinearities`."""
    generator = copy.deepcopy(generator)
    generator.nonlinearities = nn.ModuleList(nn.Sequential(nn.LeakyReLU(0.2), f) for f in generator.nonlinearities)
    return generator


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the check and the result"} tags=["hide-cell", "check", "raises-exception"]
variants = {"StyleGAN3": untrained["stylegan3"], "Unfiltered ReLUs": add_unfiltered_relus(untrained["stylegan3"])}
with models.use_seed(0):
    variants["No margins"] = StyleGenerator(plan_layers(toy_settings.model_copy(update={"style_margin": 0})))
decibels = pd.Series({title: compute_equivariance(*generate_shifted_pair(net)) for title, net in variants.items()})
assert decibels["Unfiltered ReLUs"] < decibels["StyleGAN3"] - 3, "aliasing must at least double the error, in the copy"
table = decibels.round().astype(int).rename_axis("Generator").to_frame("Equivariance, dB")
caption = "Both matter. A border and aliasing each tell the network where its pixels are."
notebook.show_table(table, caption, source=notebook.TOY)

# %% [markdown]
# **5.** Can you compare FIDs from samples of different sizes? Write `compare_normals`. Score a perfect generator on 25 images, and
# a flawed one on 400.


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the solution"} tags=["hide-cell", "solution"]
def compare_normals(count: int, shift: float, rng: np.random.Generator) -> tuple[float, float]:
    """FID and KID between two samples of `count` rows of 64 standard normals, with `shift` added to the second."""
    real, generated = rng.normal(size=(2, count, 64))
    return stats.compute_fid(real, generated + shift), stats.compute_kid(real, generated + shift)


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the check and the result"} tags=["hide-cell", "check", "raises-exception"]
cases = {"Perfect, 25 images": (25, 0), "Perfect, 400 images": (400, 0), "Flawed, 400 images": (400, 0.5)}
trials = [[compare_normals(*case, np.random.default_rng(seed)) for seed in range(5)] for case in cases.values()]
distances = pd.DataFrame(np.mean(trials, axis=1), list(cases), ["FID", "KID"])
assert abs(distances["FID"].diff().iloc[2] - 64 * 0.5**2) < 2, "a shift adds its squared length to FID"
assert distances.idxmax().tolist() == ["Perfect, 25 images", "Flawed, 400 images"], "only FID is biased"
caption = "No. FID's bias in a small sample ranks the perfect generator below the flawed one. KID gets the order right."
notebook.show_table(distances.rename_axis("Generator"), caption, source=notebook.TOY)

# %% [markdown]
# ## Terms and sources
#
# This chapter's entries in the [glossary](../book/glossary.md) and the [bibliography](../book/bibliography.md).

# %% jupyter={"source_hidden": true} tags=["remove-input"]
gan_terms = ["Generator", "Discriminator", "Non-saturating loss", "Mode collapse", "Equivariance", "FID and KID"]
evaluation_terms = ["Class imbalance", "Oversampling", "Data leakage", "Shortcut learning", "Ablation study"]
notebook.show_entries("glossary", *gan_terms, "Transformer", "GRU", *evaluation_terms, "Grad-CAM")
notebook.show_markdown("**Sources**")
sources = ["Varghese 2025", "Goodfellow 2014", "Radford 2016", "Karras 2021", "Heusel 2017", "Bińkowski 2018"]
notebook.show_entries("bibliography", *sources, "Selvaraju 2017")
