# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # A template that trains a network: GeM pooling
#
# Most papers change a network or its training. Copy this chapter for one of those: [the guide](../book/sixth_paper.md)
# says how. Its placeholder for your paper's idea is *generalised-mean (GeM) pooling* (Radenović et al. 2019), which was
# made for image retrieval and claims nothing about skin. Comments that begin with CHANGE mark what to replace.

# %% mystnb={"code_prompt_show": "Show the parameters"} tags=["parameters", "hide-cell"]
profile = None  # demo, laptop, gpu or paper; by default demo, or laptop on real images. It sets parameters left at None
dataset = None  # the name of a published dataset, or the path of your own images
positive = None  # the positive class of your own images, if it cannot be inferred from the class names
image_column = None  # the column of your label table that names the images, if it is not detected
label_column = None  # the column of your label table that holds the labels, if it is not detected
group_column = None  # the column of your label table that holds patient ids, if it is not detected
backbone = None  # the timm name of the pretrained network
trainable_layers = None  # how many of its last layers with weights are trained
image_size = None  # the side of the network's input, in pixels
exponent = None  # the exponent of the generalised mean; 1 is average pooling
epochs = None  # the most epochs that a network trains for
learning_rate = None  # AdamW's learning rate
batch_size = None  # the number of images in a training batch
seed_count = None  # how many seeds each network is trained with
seed = None  # the random seed of the split, the first training and the bootstrap
frozen_batch_size = None  # the batch size of frozen networks; lower it if memory runs out
report_on = None  # "auto" shows the recorded runs under "The results" in place of a run on synthetic data
output_dir = None  # the directory for the run record; by default a new one under ./runs

# %% jupyter={"source_hidden": true} mystnb={"code_prompt_show": "Show the profiles"} tags=["settings", "hide-cell"]
from pydantic import Field

from derm_utils.core import ChapterSettings, read_parameters

CHAPTER = "template_network"  # CHANGE: the notebook's file name


class Settings(ChapterSettings):  # CHANGE: one field for each parameter above
    """The defaults are the `paper` profile."""

    dataset: str = "isic2017"
    backbone: str = "resnet18.a1_in1k"
    trainable_layers: int = Field(4, ge=1)
    image_size: int = Field(224, ge=32, le=1024)
    exponent: float = Field(3, ge=1)
    epochs: int = Field(20, ge=1)
    learning_rate: float = Field(3e-4, gt=0)
    batch_size: int = Field(32, ge=2)
    seed_count: int = Field(3, ge=1)


PROFILES = {
    "demo": {
        "dataset": "drawn",
        "image_size": 64,
        "trainable_layers": 1,
        "epochs": 3,
        "learning_rate": 3e-3,
        "seed_count": 2,
    },
    "laptop": {"epochs": 5},
    "gpu": {},
    "paper": {},
}
settings = read_parameters(Settings, PROFILES, globals())

# %% jupyter={"source_hidden": true} mystnb={"code_prompt_show": "Show the imports"} tags=["imports", "hide-cell"]
import copy
from functools import partial

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from derm_utils import claims, core, models, notebook, plots, records, stats
from derm_utils.data import PROTOCOLS, Dataset, Split, load_chapter_dataset, split_dataset

plots.use_style()

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_paper_summary(CHAPTER)

# %% [markdown]
# **You will learn to:**
#
# - put a module of your own on a pretrained backbone, and train it with the book's trainer;
# - compare it with its control over several seeds.

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.initialize_notebook(settings)
notebook.register_titles({"proposed": "GeM pooling", "control": "average pooling"})  # CHANGE: the display names

# %% [markdown]
# ## The verdicts

# %% jupyter={"source_hidden": true} tags=["hide-input"]
notebook.show_paper_verdicts(CHAPTER)

# %% [markdown]
# ## The idea
#
# A CNN ends in a stack of feature maps, and *pooling* reduces each map to one number. The usual average dilutes a
# structure that covers a small part of the image. The maximum keeps it, but ignores everything else. GeM lies between.
#
# ![An image goes through a frozen trunk, whose output is cached, and a trained tail. The generalised mean pools each feature map, and a linear layer gives the score.](../book/figures/template_network.svg)
#
# ## The method
#
# For the activations $x_1, \dots, x_m$ of one map, and an exponent $p \ge 1$:
#
# $$\operatorname{GeM}(x) = \Big(\frac1m \sum_i x_i^{\,p}\Big)^{1/p}$$
#
# It needs positive activations, so they are first raised to at least $10^{-6}$.


# %% tags=["method"]
# CHANGE: the paper's idea
def pool_generalized_mean(activations: Tensor, exponent: float) -> Tensor:
    """Pool `activations` [n, channels, positions] to [n, channels]."""
    return activations.float().clamp(min=1e-6).pow(exponent).mean(2).pow(1 / exponent)


class GeMClassifier(nn.Module):
    def __init__(self, backbone: models.SplitBackbone, exponent: float) -> None:
        super().__init__()
        self.tail = copy.deepcopy(backbone.tail)  # every network starts from the pretrained weights
        self.head = nn.Linear(backbone.channel_count, 1)
        self.exponent = exponent

    def forward(self, *trunk_outputs: Tensor) -> Tensor:
        maps = self.tail(*trunk_outputs)
        activations = maps.flatten(2) if maps.ndim == 4 else maps.mT  # a Transformer gives [n, tokens, channels]
        return self.head(pool_generalized_mean(activations, self.exponent))


# %% [markdown]
# ### Training
#
# Only the backbone's last layers, its *tail*, are trained. The frozen *trunk* runs once, and its output is cached.
# `models.train_classifier` runs AdamW on the CPU or a GPU, keeps the epoch with the best validation AUC, and resumes after
# an interruption. To train a whole network on augmented images, pass it the pixels, with an `augmentation` in the
# configuration. For another kind of training, write a task for [`models.train`](../book/manual/models.md).


# %% tags=["method"]
def compute_loss(logits: Tensor, labels: Tensor) -> Tensor:  # CHANGE: the paper's loss
    return binary_cross_entropy_with_logits(logits, labels.float())


def cache_trunk(pixels: np.ndarray, settings: Settings) -> tuple[models.SplitBackbone, list[np.ndarray]]:
    """The split backbone, and its trunk's outputs for `pixels`."""
    backbone = models.split_backbone(models.load_backbone(settings.backbone), settings.trainable_layers)
    return backbone, models.compute_cached_activations(backbone.trunk, [pixels], settings.backbone)


def compute_model_scores(
    cached_trunk: tuple[models.SplitBackbone, list[np.ndarray]], labels: np.ndarray, split: Split, settings: Settings
) -> records.NamedScores:
    """Yield a score for every image from the method, then from its control, which has the same seed and training."""
    backbone, inputs = cached_trunk
    config = models.TrainingConfig(settings.epochs, settings.learning_rate, settings.batch_size)
    for name, exponent in {"proposed": settings.exponent, "control": 1}.items():  # CHANGE: with and without the idea
        build_network = partial(GeMClassifier, backbone, exponent)
        result = models.train_classifier(
            build_network, inputs, labels, split.train, split.validation, compute_loss, config, settings.seed
        )
        yield name, models.predict_probabilities(result.model, inputs, np.arange(len(labels)))


# %% [markdown]
# ## The experiments
#
# Another seed gives another network, and this *seed variance* is often larger than an idea's gain. So both networks are
# trained with several seeds. Each gets a threshold for 95% sensitivity on the validation set.

# %%
data = load_chapter_dataset(settings, size=settings.image_size)
notebook.show_problems(data)
cached_trunk = cache_trunk(data.pixels, settings)

evaluations = []
checks = []
for protocol in PROTOCOLS:
    split = split_dataset(data, protocol, settings.seed)  # CHANGE: under "paper", split as the paper does
    predictions = {}
    for index in range(settings.seed_count):
        seed_settings = settings.model_copy(update={"seed": settings.seed + index})
        for model, scores in compute_model_scores(cached_trunk, data.labels, split, seed_settings):
            threshold = stats.sensitivity_threshold(
                data.labels[split.validation], scores[split.validation], target=0.95
            )
            predictions[records.get_seed_name(model, index)] = records.apply_threshold(scores[split.test], threshold)
            if (protocol, model, index) == ("strict", "proposed", 0):  # CHANGE: a validity check of the idea itself
                checks.append(claims.check_above_chance(data, split.validation, scores))
    evaluations.append(records.build_evaluation(data, split.test, protocol, predictions))

# CHANGE: what the paper states, and each choice that it leaves to you
deviations = claims.list_deviations(settings, stated={"backbone": "resnet18.a1_in1k", "image_size": 224, "epochs": 20})
deviations += claims.list_data_deviations(data, name="isic2017", image_count=2750, image_size=224)
deviations.append(records.Deviation("assumed", f"the last {settings.trainable_layers} layers are trained"))
this_run = records.finish_run(CHAPTER, settings, [data], evaluations, tables={}, departures=deviations, checks=checks)
notebook.show_change_effect(settings, this_run)

# %% [markdown]
# ## The results

# %%
for report in notebook.select_reported_records(settings, this_run, records.load_recorded_runs(CHAPTER)):
    notebook.set_source(report)
    notebook.show_validity_checks([report])
    notebook.show_deviations([report])
    aucs = report.metrics.query("metric == 'auc'").set_index(["model", "protocol"])["value"]
    seed_rows = [
        [protocol, index + 1, *(aucs[records.get_seed_name(name, index), protocol] for name in ("proposed", "control"))]
        for protocol in PROTOCOLS
        for index in range(report.provenance["parameters"]["seed_count"])
    ]
    seed_table = pd.DataFrame(seed_rows, columns=["Protocol", "Seed", "proposed", "control"])
    notebook.show_table(seed_table, "The test AUC of each network.")
    gain = core.format_estimate(*claims.estimate_auc_gain(report, "proposed", "control"))
    notebook.show_markdown(f"Under `strict`, over cases and seeds, the idea changes the AUC by **{gain}**.")

# %% [markdown]
# ### The scoreboard entry
#
# `prepare` does the work that needs no labels, once for all folds. `fit` learns from one fold and yields scores for
# `split.test`, whose labels are masked. Give this cell the tag `scoreboard`, and the scoreboard runs it.


# %% tags=["entry"]
# CHANGE: this cell's tag, from entry to scoreboard
def scoreboard_entry(settings: Settings) -> records.ScoreboardMethod:
    def fit_fold(
        prepared: tuple[models.SplitBackbone, list[np.ndarray]], data: Dataset, split: Split
    ) -> records.NamedScores:
        for model, scores in compute_model_scores(prepared, data.labels, split, settings):
            yield model, scores[split.test]

    return records.ScoreboardMethod(
        title="GeM pooling",
        network=settings.backbone.partition(".")[0],
        image_size=settings.image_size,
        prepare=partial(cache_trunk, settings=settings),
        fit=fit_fold,
        control="average pooling",
    )


# %% [markdown]
# ## Deviations from the paper
#
# | What | The paper | Here | Why |
# |---|---|---|---|
# | Task | Image retrieval | Classification | Our cases have diagnoses |
# | The exponent | Learnt | Fixed | One change, so that a gain has one cause |
#
# ## Exercises
#
# The [first template's exercises](template.ipynb) check any method for data leakage. These check the idea and its test.
#
# **1.** Write `pool_single_peak`, for a map in which one position is 1 and the others 0. How much of a small structure
# survives pooling, as the exponent grows?


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the solution"} tags=["hide-cell", "solution"]
def pool_single_peak(position_count: int, exponent: float) -> float:
    """`pool_generalized_mean` of one map that is 1 at one of its `position_count` positions, and 0 elsewhere."""
    activations = torch.zeros(1, 1, position_count)
    activations[0, 0, 0] = 1
    return pool_generalized_mean(activations, exponent).item()


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the check and the result"} tags=["hide-cell", "check", "raises-exception"]
assert np.isclose(pool_single_peak(8, 3), 0.5), "The cube root of 1/8 is 1/2."
assert np.isclose(pool_single_peak(4, 1), 0.25, atol=1e-5), "An exponent of 1 gives the average."
peak_table = pd.DataFrame(
    [(p, pool_single_peak(49, p)) for p in (1, 2, 3, 10, 100)], columns=["Exponent", "Pooled value"]
)
notebook.show_table(
    peak_table, "One peak in a 7 by 7 map. GeM moves from the average to the maximum.", source=notebook.TOY
)

# %% [markdown]
# **2.** Pooling also decides which positions the network learns from. Write `compute_gradient_fractions`. Where does the
# gradient go, when one position is twice as active as the others?


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the solution"} tags=["hide-cell", "solution"]
def compute_gradient_fractions(activations: Tensor, exponent: float) -> Tensor:
    """For one map's `activations` [positions]: each position's fraction of the pooled value's gradient."""
    inputs = activations.clone().requires_grad_()
    (gradient,) = torch.autograd.grad(pool_generalized_mean(inputs[None, None], exponent).sum(), inputs)
    return gradient / gradient.sum()


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the check and the result"} tags=["hide-cell", "check", "raises-exception"]
uneven_map = torch.tensor([2.0, 1.0, 1.0, 1.0])
expected_fractions = torch.tensor([4, 1, 1, 1]) / 7  # the gradient is proportional to x ** (p - 1)
assert torch.allclose(compute_gradient_fractions(uneven_map, 3), expected_fractions), "Expected 4/7 for the peak."
gradient_rows = [(p, compute_gradient_fractions(uneven_map, p)[0].item()) for p in (1, 3, 10)]
notebook.show_table(
    pd.DataFrame(gradient_rows, columns=["Exponent", "The peak's fraction"]),
    "One peak among four positions. A larger exponent sends the gradient to the most active position.",
    source=notebook.TOY,
)

# %% [markdown]
# **3.** Suppose that an idea does nothing, and that a network's AUC varies between seeds with a standard deviation of
# 0.01. Write `simulate_best_seed_gain`. What gain would you report, if you set the best of five seeds against one control?


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the solution"} tags=["hide-cell", "solution"]
def simulate_best_seed_gain(seed_count: int, std: float, repeat_count: int = 20_000) -> float:
    """The mean of the best of `seed_count` normal AUCs minus one more, all with the same mean and this `std`."""
    aucs = np.random.default_rng(0).normal(scale=std, size=(repeat_count, seed_count + 1))
    return float((aucs[:, 1:].max(axis=1) - aucs[:, 0]).mean())


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the check and the result"} tags=["hide-cell", "check", "raises-exception"]
assert abs(simulate_best_seed_gain(2, 1) - np.pi**-0.5) < 0.04, "The better of two normals averages 1/sqrt(pi)."
notebook.show_markdown(
    f"A gain of {simulate_best_seed_gain(5, 0.01):.3f}, from nothing. That is *selection bias*, and it is why the verdict "
    "averages over every seed."
)

# %% [markdown]
# ## Terms and sources
#
# This chapter's entries in the [glossary](../book/glossary.md) and the [bibliography](../book/bibliography.md).

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_entries("glossary", "Backbone", "Control", "Early stopping")
notebook.show_markdown("**Sources**")
notebook.show_entries("bibliography", "Radenović 2019")
