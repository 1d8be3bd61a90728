# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Aquila: feature selection with a metaheuristic optimiser
#
# This paper cuts a trained network's features to about a quarter with the *Aquila Optimizer* (AO), a randomised search
# modelled on a hunting eagle. It reports better accuracy with less computation.

# %% mystnb={"code_prompt_show": "Show the parameters"} tags=["parameters", "hide-cell"]
profile = None  # demo, laptop, gpu or paper; by default demo, or laptop on real images. It sets parameters left at None
dataset = None  # a published dataset's name, or the path of your own images
positive = None  # the positive class of your own images, when the class names do not identify it
image_column = None  # the column of your label table that names the images, if it is not detected
label_column = None  # the column of your label table that holds the labels, if it is not detected
group_column = None  # the column of your label table that holds patient ids, if it is not detected
tasks = None  # "binary", "multiclass" or "binary,multiclass"; by default both on PH2, and otherwise binary
backbones = None  # comma-separated names of the pretrained networks; the first is the main one
image_size = None  # the side of the backbones' square input, in pixels
per_class = None  # images of each class in the sample; by default the paper's number for its datasets, else up to 1,000
epochs = None  # the number of epochs for which each fold's network is trained
trainable_layers = None  # the number of final layers to train, or "all"
copies = None  # augmented copies of each training image; if all layers are trained, every batch is augmented anew
experiments = None  # comma-separated further experiments, or "none"; by default all of them on the paper's datasets
folds = None  # the number of cross-validation folds
evaluations = None  # the number of masks that each search may evaluate
search_rows = None  # a search sees a stratified sample of at most this many training images
seed = None  # the random seed of the sample, splits, training and searches
frozen_batch_size = None  # the batch size of the frozen layers; lower it if memory runs out
report_on = None  # "this_run" by default; "auto" reports the recorded runs in place of a run on synthetic data
output_dir = None  # the directory of the run's record; by default a new one under ./runs

# %% jupyter={"source_hidden": true} mystnb={"code_prompt_show": "Show the profiles"} tags=["settings", "hide-cell"]
from typing import Literal, get_args

from pydantic import Field, PositiveInt

from derm_utils.core import ChapterSettings, CommaSeparated, read_parameters

Experiment = Literal[
    "readings",
    "second_encoding",
    "as_printed",
    "logistic",
    "search_on_all_rows",
    "cnn_on_all_rows",
    "frozen",
    "second_sample",
    "unnormalized",
    "more_folds",
    "longer",
]


class Settings(ChapterSettings):
    dataset: str = "isic2017"
    tasks: CommaSeparated[Literal["binary", "multiclass"]] | None = None
    backbones: CommaSeparated[str] = ["resnet18.a1_in1k", "convnext_tiny.fb_in22k"]
    image_size: int = Field(224, ge=32, le=1024)
    per_class: int | None = Field(None, ge=10)
    epochs: int = Field(10, ge=2)
    trainable_layers: PositiveInt | Literal["all"] = "all"
    copies: int = Field(2, ge=1)
    experiments: CommaSeparated[Literal[Experiment, "none"]] | None = None
    folds: int = Field(5, ge=2)
    evaluations: int = Field(2020, ge=40)  # a population of 20, evaluated at the start and in each of 100 iterations
    search_rows: int = Field(25_000, ge=50, le=25_000)


PROFILES = {
    "demo": {
        "dataset": "drawn",
        "backbones": "resnet18.a1_in1k",
        "image_size": 64,
        "per_class": 60,
        "epochs": 2,
        "trainable_layers": 2,
        "copies": 1,
        "experiments": "readings,second_encoding,as_printed,logistic,search_on_all_rows,cnn_on_all_rows",
        "folds": 3,
        "evaluations": 120,
    },
    "laptop": {"image_size": 128, "epochs": 5, "trainable_layers": 10, "search_rows": 1200},  # ResNet18's last stage
    "gpu": {},
    "paper": {"epochs": 30},
}
settings = read_parameters(Settings, PROFILES, globals())

# %% jupyter={"source_hidden": true} mystnb={"code_prompt_show": "Show the imports"} tags=["imports", "hide-cell"]
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from PIL import Image, ImageOps
from scipy.special import expit
from sklearn.calibration import CalibratedClassifierCV
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

from derm_utils import claims, core, notebook, plots, records, selection
from derm_utils.data import Augmentation, Dataset, get_label_kind, load_chapter_dataset, shades_of_grey
from derm_utils.models import TrainingConfig, extract_features
from derm_utils.records import Deviation, Evaluation
from derm_utils.selection import BASELINE_OPTIMIZERS, CostFunction, FineTuner, Study, StudyResult

plots.use_style()

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_paper_summary("aquila")

# %% [markdown]
# **You will learn to:**
#
# - write AO's four update rules, and watch them on a function that you can see;
# - tell a bug in your code from a weakness in the method;
# - keep a trained feature extractor inside a cross-validation, and measure the data leakage if you do not;
# - test a claim of lower computational cost, counting the search itself.

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.initialize_notebook(settings)
titles = {"aquila": "AO", "proposed": "AO, SVM", "no_ao": "All features, SVM", "aquila_5nn": "AO, 5-NN"}
notebook.register_titles(notebook.SELECTOR_TITLES | titles)

# %% [markdown]
# ## The idea
#
# As in [BioSkinNet](bioskinnet.ipynb), this is *wrapper feature selection*: a search looks for the mask of features with
# which a fast classifier does best. The features come from a convolutional neural network (CNN) that is pretrained on
# other images and then trained on the lesions, which is *transfer learning*. AO is a *metaheuristic*: a randomised search
# that needs no gradient. Unlike a bee colony, it searches a continuous space. Each of its agents, the "eagles", is a
# point with one coordinate for each feature, and an *encoding* turns that point into a mask.
#
# ![A trained CNN turns an image into features. In a loop, the Aquila optimiser proposes masks and a nearest-neighbour classifier scores them on training rows. The features of the best mask go to a support vector machine.](../book/figures/aquila.svg)
#
# The *objective function* is the cost that the search minimises. For a mask $m$ it is mostly the error rate $e$, here
# that of five nearest neighbours cross-validated within the training set, and a little the mask's size:
#
# $$F(m) = \mu\, e(m) + (1 - \mu) \frac{\lVert m \rVert_1}{D}, \qquad \mu = 0.99$$


# %% tags=["method"]
def compute_objective(accuracy: float, selected_fraction: float) -> float:
    return 0.99 * (1 - accuracy) + 0.01 * selected_fraction


# %% [markdown]
# ## The method
#
# ### Lévy flight and spiral offset
#
# A **Lévy flight** is a random walk with heavy tails: it takes mostly tiny steps and now and then a large one. With
# $u, v \sim N(0, 1)$, $\beta = 1.5$ and $s = 0.01$:
#
# $$L_j = s\,\frac{u_j \sigma}{|v_j|^{1/\beta}}, \qquad
# \sigma = \left(\frac{\Gamma(1 + \beta) \sin(\pi\beta/2)}{\Gamma\big(\frac{1 + \beta}{2}\big)\,\beta\, 2^{(\beta - 1)/2}}\right)^{1/\beta}$$


# %% tags=["method"]
def compute_levy_sigma(beta: float) -> float:
    numerator = math.gamma(1 + beta) * math.sin(math.pi * beta / 2)
    denominator = math.gamma((1 + beta) / 2) * beta * 2 ** ((beta - 1) / 2)
    return (numerator / denominator) ** (1 / beta)


def sample_levy_step(
    dimension: int, sigma: float, rng: np.random.Generator, beta: float = 1.5, scale: float = 0.01
) -> np.ndarray:
    u, v = rng.standard_normal((2, dimension))
    return scale * u * sigma / np.abs(v) ** (1 / beta)


# %% [markdown]
# The **spiral** gives each dimension $j = 1, \dots, D$ a fixed offset $y_j - x_j$, with $r_0 = 10$:
#
# $$\rho_j = r_0 + 0.00565 j, \quad \theta_j = -0.005 j + \tfrac{3\pi}{2}, \quad x_j = \rho_j \sin\theta_j, \quad y_j = \rho_j \cos\theta_j$$


# %% tags=["method"]
def compute_spiral_offset(dimension: int, start_radius: float = 10) -> np.ndarray:
    j = np.arange(1, dimension + 1)
    rho = start_radius + 0.00565 * j
    theta = -0.005 * j + 1.5 * np.pi
    return rho * np.cos(theta) - rho * np.sin(theta)


# %% [markdown]
# ### Exploration
#
# Let $X_b$ be the best position so far, $X_M$ the mean of the population, $X_R$ a random agent, and $t$ the iteration out
# of $T$. Every $r$ is a new uniform random value. For the first two thirds of the search an agent *explores*, that is,
# looks far from the best position, by a "high soar" or by a "contour flight":
#
# $$X' = X_b \Big(1 - \frac{t}{T}\Big) + (X_M - X_b\, r) \qquad\text{or}\qquad X' = X_b \odot L + X_R + (y - x)\, r$$


# %% tags=["method"]
Rand = Callable[[], float | np.ndarray]  # each call gives a new r: one number, or one for each dimension


def propose_high_soar(x_best: np.ndarray, x_mean: np.ndarray, progress: float, r: Rand) -> np.ndarray:
    """`progress` is t / T."""
    return x_best * (1 - progress) + (x_mean - x_best * r())


def propose_contour_flight(x_best: np.ndarray, x_random: np.ndarray, levy: np.ndarray, r: Rand) -> np.ndarray:
    return x_best * levy + x_random + compute_spiral_offset(len(x_best)) * r()


# %% [markdown]
# ### Exploitation
#
# After that an agent $X_i$ *exploits*, that is, refines what has been found, by a "low flight" or by a "walk and grab".
# Here $\alpha = \delta = 0.1$, and $LB$ and $UB$ are the lower and upper bounds:
#
# $$X' = \alpha (X_b - X_M) - r + \delta \big((UB - LB)\, r + LB\big)$$
#
# $$\text{or}\qquad X' = QF\, X_b - G_1 X_i\, r - G_2 L + r\, G_1$$
#
# $$QF = t^{(2r - 1)/(1 - T)^2}, \qquad G_1 = 2r - 1, \qquad G_2 = 2 \Big(1 - \frac{t}{T}\Big)$$


# %% tags=["method"]
def propose_low_flight(x_best: np.ndarray, x_mean: np.ndarray, lower: float, upper: float, r: Rand) -> np.ndarray:
    alpha = delta = 0.1
    return alpha * (x_best - x_mean) - r() + delta * ((upper - lower) * r() + lower)


def propose_walk_and_grab(
    x_best: np.ndarray, x_i: np.ndarray, levy: np.ndarray, t: int, iteration_count: int, r: Rand
) -> np.ndarray:
    qf = t ** ((2 * r() - 1) / (1 - iteration_count) ** 2)
    g1 = 2 * r() - 1
    g2 = 2 * (1 - t / iteration_count)
    return qf * x_best - g1 * x_i * r() - g2 * levy + r() * g1


# %% [markdown]
# ### What the equations leave open
#
# The paper gives no bounds, and no rule that turns a position into a mask. It calls $r$ a random value, which a program
# can sample once for a whole vector or once for each dimension. And its Equation 4 makes $X_M$ the mean, while the text
# below it says that $X_M$ may be a member of the population. Each combination is a *reading* of the paper. The defaults
# below are the reading that reached the lowest cost on training images in our preliminary runs. Its bounds are wide
# enough to hold the spiral.


# %% tags=["method"]
@dataclass(frozen=True)
class AquilaConfig:
    lower: float = -30
    upper: float = 30
    has_elementwise_r: bool = True
    uses_member_as_mean: bool = True
    encoding: Literal["threshold", "sigmoid", "binary"] = "threshold"
    levy_sigma: float = compute_levy_sigma(1.5)


def decode_mask(position: np.ndarray, config: AquilaConfig, rng: np.random.Generator) -> np.ndarray:
    match config.encoding:
        case "threshold":  # the upper half of the range selects a feature
            return position > (config.lower + config.upper) / 2
        case "sigmoid":  # a larger coordinate makes its feature more likely
            return rng.random(len(position)) < expit(position)
        case "binary":  # as in the paper's Equation 1: positions are bits, and 0 selects a feature
            return position == 0


# %% [markdown]
# ### The search loop
#
# Each agent picks one of the current phase's two update rules with equal probability. Acceptance is *greedy*: the agent
# takes the new position only if its cost is lower.

# %% tags=["method"]
POPULATION_SIZE = 20


def propose_position(
    positions: np.ndarray,
    i: int,
    best: int,
    t: int,
    iteration_count: int,
    config: AquilaConfig,
    rng: np.random.Generator,
) -> np.ndarray:
    """A new position for agent `i`. `best` is the agent with the lowest cost."""
    dimension = positions.shape[1]
    r = partial(rng.random, dimension) if config.has_elementwise_r else rng.random
    x_best = positions[best]
    x_random = positions[rng.integers(len(positions))]
    is_exploring = t <= 2 * iteration_count / 3
    if rng.random() < 0.5:
        x_mean = x_random if config.uses_member_as_mean else positions.mean(axis=0)
        if is_exploring:
            return propose_high_soar(x_best, x_mean, t / iteration_count, r)
        return propose_low_flight(x_best, x_mean, config.lower, config.upper, r)
    levy = sample_levy_step(dimension, config.levy_sigma, rng)
    if is_exploring:
        return propose_contour_flight(x_best, x_random, levy, r)
    return propose_walk_and_grab(x_best, positions[i], levy, t, iteration_count, r)


def iterate_aquila(
    cost: Callable[[np.ndarray], float],
    dimension: int,
    iteration_count: int,
    config: AquilaConfig,
    rng: np.random.Generator,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the positions [agents, dimension] and costs [agents], at the start and after each iteration."""

    def constrain_position(position: np.ndarray) -> np.ndarray:
        position = position.clip(config.lower, config.upper)
        return position.round() if config.encoding == "binary" else position

    positions = constrain_position(rng.uniform(config.lower, config.upper, (POPULATION_SIZE, dimension)))
    costs = np.array([cost(position) for position in positions])
    yield positions.copy(), costs.copy()
    for t in range(1, iteration_count + 1):
        for i in range(POPULATION_SIZE):
            candidate = propose_position(positions, i, costs.argmin(), t, iteration_count, config, rng)
            candidate = constrain_position(candidate)
            candidate_cost = cost(candidate)
            if candidate_cost < costs[i]:
                positions[i] = candidate
                costs[i] = candidate_cost
        yield positions.copy(), costs.copy()


def run_aquila(
    cost: CostFunction, dimension: int, evaluations: int, rng: np.random.Generator, **reading: object
) -> None:
    """AO on masks. `cost` tracks the best mask, and `reading` overrides fields of `AquilaConfig`."""
    config = AquilaConfig(**reading)
    iteration_count = max(2, math.ceil(evaluations / POPULATION_SIZE) - 1)
    for _ in iterate_aquila(lambda x: cost(decode_mask(x, config, rng)), dimension, iteration_count, config, rng):
        pass


# %% [markdown]
# ### A test function in two dimensions
#
# This is a shifted, scaled *Rastrigin function*: a bowl with many local minima. The star marks the global minimum, and
# the bounds are $\pm 1$.

# %%
GLOBAL_MINIMUM = (0.45, -0.35)


def compute_rastrigin(position: np.ndarray) -> np.ndarray:
    x = position[0] - GLOBAL_MINIMUM[0]
    y = position[1] - GLOBAL_MINIMUM[1]
    return x**2 + y**2 + 0.1 * (2 - np.cos(4 * np.pi * x) - np.cos(4 * np.pi * y))


history = list(iterate_aquila(compute_rastrigin, 2, 30, AquilaConfig(lower=-1, upper=1), np.random.default_rng(0)))

# %% jupyter={"source_hidden": true} tags=["hide-input"]
phases = {t: "Exploration" if t <= 20 else "Exploitation" for t in (0, 1, 2, 4, 7, 12, 20, 25, 30)}
caption = "Slide through the search. An agent moves only to a position of lower cost, so many stand still for a while."
notebook.show_population_history(history, compute_rastrigin, GLOBAL_MINIMUM, phases, caption)

# %% [markdown]
# ### A synthetic selection problem in a hundred dimensions
#
# Now a selection problem with a known answer: 10 of 100 features are informative about the label, and the rest are
# noise. Every optimiser has a budget of 600 mask evaluations. The paper claims to beat particle swarm optimisation and
# the genetic algorithm. We take these *baselines* from the mealpy library, with its default settings.

# %% tags=["method"]
OPTIMISERS = {
    "aquila": run_aquila,
    "genetic": BASELINE_OPTIMIZERS["genetic"],
    "particle_swarm": BASELINE_OPTIMIZERS["particle_swarm"],
    "random_search": BASELINE_OPTIMIZERS["random_search"],
}

# %%
comparison = selection.compare_optimizers(OPTIMISERS, compute_objective, evaluations=600, seed_count=3)
notebook.show_planted_comparison(comparison)

# %% [markdown]
# When an optimiser trails its baselines, is that a bug in our code? One check removes the encoding and the data: minimise
# the *sphere function* $\lVert X - c \rVert^2$, on which such optimisers are usually demonstrated, and then shift the
# centre $c$.


# %%
def minimize_sphere(center: np.ndarray, config: AquilaConfig) -> dict[str, float]:
    (_, initial_costs), *_, (_, final_costs) = iterate_aquila(
        lambda x: np.sum((x - center) ** 2), len(center), 100, config, np.random.default_rng(1)
    )
    return {
        "Best initial cost": initial_costs.min(),
        "Best final cost": final_costs.min(),
        "Cost of the origin": np.sum(center**2),
    }


configs = {
    "One r, mean position": AquilaConfig(has_elementwise_r=False, uses_member_as_mean=False),
    "Our reading": AquilaConfig(),
}
centers = {"at the origin": np.zeros(100), "at a random point": np.random.default_rng(0).uniform(-24, 24, 100)}
rows = [
    {"Reading": reading, "The minimum is": location} | minimize_sphere(center, config)
    for reading, config in configs.items()
    for location, center in centers.items()
]
caption = "AO on the sphere function in 100 dimensions. The minimum cost is 0."
notebook.show_table(pd.DataFrame(rows).round(1), caption, source=notebook.TOY)

# %% [markdown]
# AO gets close to a minimum at the origin. With the minimum elsewhere, it ends far from it. This is called *centre bias*:
# the low flight jumps to near the origin from anywhere, and no rule makes a small change to a few coordinates, which is
# what feature selection needs. That is a property of the update rules. It does not show that our encoding is harmless, so
# the experiments also run the other readings below, each against random search.
#
# The last is the paper as printed: positions of bits, its own $\sigma$, which adds the sine and has no outer power, and
# its own objective $e + \lVert m \rVert_1 / 41$, in which one feature costs 2.4 points of accuracy.

# %% tags=["method"]
PRINTED_SIGMA = (math.gamma(2.5) + math.sin(0.75 * math.pi)) / (math.gamma(1.25) * 1.5 * 2**0.25)
SCALAR_MEAN = {"has_elementwise_r": False, "uses_member_as_mean": False}
BITS = {"lower": 0, "upper": 1, "encoding": "binary"}
run_sigmoid_aquila = partial(run_aquila, encoding="sigmoid")
run_printed_aquila = partial(run_aquila, **SCALAR_MEAN, **BITS, levy_sigma=PRINTED_SIGMA)


def compute_printed_objective(accuracy: float, selected_fraction: float) -> float:
    """The size term is scaled to the paper's 1,024 features."""
    return 1 - accuracy + 1024 * selected_fraction / 41


READINGS = {
    "Our reading": (run_aquila, compute_objective),
    "Sigmoid encoding": (run_sigmoid_aquila, compute_objective),
    "Positions of bits": (partial(run_aquila, **BITS), compute_objective),
    "Bounds of ±1": (partial(run_aquila, lower=-1, upper=1), compute_objective),
    "Mean position": (partial(run_aquila, uses_member_as_mean=False), compute_objective),
    "One r, mean position": (partial(run_aquila, **SCALAR_MEAN), compute_objective),
    "One r, mean position, bounds of ±1": (partial(run_aquila, **SCALAR_MEAN, lower=-1, upper=1), compute_objective),
    "As printed, with its objective": (run_printed_aquila, compute_printed_objective),
}

# %% [markdown]
# ### Balanced sampling
#
# Melanomas are far rarer than benign lesions, which is called *class imbalance*. The paper's ISIC samples are small
# and balanced between "benign" and "malignant", a class that includes melanoma. We get samples of those sizes by
# *undersampling*. Taking melanomas as the only malignant lesions, and leaving other cancers out, is our choice. The
# paper's PH2 sample has three classes, but its results have one sensitivity and one specificity. So we run PH2 both with
# three classes and with melanoma against the two kinds of naevus.

# %% tags=["method"]
DEFAULT_PER_CLASS = 1000
PAPER_PER_CLASS = {"isic2016": 200, "isic2017": 300, "isic2019": 1000}
PH2_SAMPLE_SIZES = {"common nevus": 35, "atypical nevus": 25, "melanoma": 30}
PAPER_DATASETS = [*PAPER_PER_CLASS, "ph2"]


def get_task_cases(data: Dataset) -> pd.DataFrame:
    """The cases that are positive or benign. A multiclass task has every case."""
    if data.task == "multiclass":
        return data.cases
    cases = data.cases[(data.labels == 1) | (data.cases["diagnosis"].map(get_label_kind) != "malignant")]
    if cases["label"].nunique() < 2:
        raise core.DermError(f"dataset={data.name!r} has no benign class to compare with {data.classes[1]!r}.")
    return cases


def select_sample(data: Dataset, per_class: int | None, seed: int) -> np.ndarray:
    """The sorted indices of a random sample of the task's cases. With `per_class=None` it has the paper's sizes."""
    cases = get_task_cases(data).sample(frac=1, random_state=seed)
    if per_class is None and data.name == "ph2":
        strata = [cases.index[cases["diagnosis"] == name][:size] for name, size in PH2_SAMPLE_SIZES.items()]
        return np.sort(np.concatenate(strata))
    size = min(per_class or PAPER_PER_CLASS.get(data.name, DEFAULT_PER_CLASS), cases["label"].value_counts().min())
    return np.sort(cases.groupby("label").head(size).index)


# %% [markdown]
# ### Preprocessing: illumination and contrast normalisation
#
# The paper normalises its images to enhance contrast and to reduce differences in illumination, and names no method. We
# remove the colour of the light with [Shades of Grey](../book/manual/preprocessing.md), and then stretch each image's
# brightness between its 1st and 99th percentiles.


# %% tags=["method"]
def normalize_images(images: np.ndarray) -> np.ndarray:
    """`images` are uint8 [n, h, w, 3]."""
    balanced = map(Image.fromarray, shades_of_grey(images))
    return np.stack([ImageOps.autocontrast(image, cutoff=1, preserve_tone=True) for image in balanced])


# %% [markdown]
# ### Fine-tuning the CNN, with data augmentation
#
# The paper trains its CNN with cross-entropy and Adam, and watches validation metrics to prevent overfitting. *Data
# augmentation* enlarges the training set with randomly transformed images: it names rotation, flipping and scaling. It
# gives no number for any of this, so those below are ours. We train ResNet18, from a family that it names, and keep the
# epoch with the best validation AUC. The features are the inputs of the network's last, linear layer.

# %% tags=["method"]
AUGMENTATION = Augmentation(flips=True, rotation=30, zoom=0.1)


def make_fine_tuner(backbone: str, settings: Settings) -> FineTuner:
    config = TrainingConfig(
        epochs=settings.epochs,
        learning_rate=1e-3 if backbone == "resnet18.a1_in1k" else 1e-4,  # these ResNet18 weights need larger steps
        patience=settings.epochs,
        min_delta=-1e-9,  # a tie in validation AUC goes to the later epoch
        epoch_size=256,  # a smaller training set is repeated
        augmentation=AUGMENTATION,
    )
    return FineTuner(
        backbone=backbone,
        trainable_layers=None if settings.trainable_layers == "all" else settings.trainable_layers,
        copy_count=settings.copies,
        config=config,
        preprocess=normalize_images,
        validation_fraction=0.15,
    )


# %% [markdown]
# ### The classifier
#
# The paper does not name the classifier that follows AO. We use a support vector machine (SVM) with a Gaussian (RBF)
# kernel, and Platt scaling to turn its scores into probabilities.

# %% tags=["method"]
SVM = SVC(kernel=rbf_kernel, C=1, random_state=0)
CALIBRATED_SVM = CalibratedClassifierCV(SVM, ensemble=False)

# %% [markdown]
# ### Nested cross-validation: three protocols
#
# | | `paper` | `strict` | `all_rows` |
# |---|---|---|---|
# | Folds | By image | By group | As `strict` |
# | The CNN is trained on | The sample's training rows | The sample's training rows | The sample's training rows |
# | The search sees | The sample's training rows | The sample's training rows | The whole sample |
# | Tested on | The balanced sample | The whole dataset, at its natural prevalence | The balanced sample |
#
# The paper trains its model anew for each fold, with that fold held back, and so do we. The first two protocols are
# *nested cross-validation*: the search, too, is repeated inside each training fold. A search that sees the test images is
# *data leakage*. The paper does not say whether its search saw them. `paper` assumes that it did not, and `all_rows`
# shows what difference that would make.


# %% tags=["method"]
def build_study(
    data: Dataset, features: np.ndarray | FineTuner, sample_indices: np.ndarray, settings: Settings
) -> Study:
    return Study(
        data=data,
        features=features,
        task_indices=get_task_cases(data).index.to_numpy(),
        sample_indices=sample_indices,
        objective=compute_objective,
        evaluation_budget=settings.evaluations,
        max_search_rows=settings.search_rows,
        fold_count=settings.folds,
        seed=settings.seed,
    )


# %% [markdown]
# ## The experiments
#
# `run_study` trains a network for each fold, runs the searches under each protocol, and fits the classifiers. Under
# `strict` it also fits the SVM after the baseline optimisers and after three more controls: a random mask of AO's size,
# as many principal components, and the features that an L1-penalised linear model selects. Each network's features, each
# search and each fit are cached apart, so editing an update rule repeats only AO's searches and what follows from them.

# %%
main_backbone, *other_backbones = dict.fromkeys(settings.backbones)
fine_tuner = make_fine_tuner(main_backbone, settings)


def build_task_study(task: str) -> Study:
    data = load_chapter_dataset(settings, task="all" if task == "multiclass" else None, size=settings.image_size)
    if task == "multiclass" and data.task == "binary":
        raise core.DermError(f'tasks includes "multiclass", but {data.name} has only two classes. Set it to "binary".')
    return build_study(data, fine_tuner, select_sample(data, settings.per_class, settings.seed), settings)


def run_task(task_study: Study) -> StudyResult:
    models = {"proposed": ("aquila", CALIBRATED_SVM), "no_ao": ("all_features", CALIBRATED_SVM)}
    return selection.run_study(
        task_study,
        OPTIMISERS,
        repeat_count=settings.folds,
        paper_models=models,
        strict_models=models,
        reference_model="proposed",
    )


studies = [build_task_study(task) for task in sorted(set(settings.tasks or ["binary"]))]
if not settings.tasks and studies[0].data.name == "ph2":
    studies.append(build_task_study("multiclass"))
study = studies[0]
notebook.show_problems(study.data)
study_results = [run_task(task_study) for task_study in studies]

# %% [markdown]
# ### Sensitivity analysis: a second choice wherever the paper is silent
#
# A missed score counts against a paper only if it survives other choices than ours. Each experiment below changes one
# thing under `paper`. The last also measures a mistake that is easy to make: training the CNN once on the whole sample,
# and cross-validating only what follows it.

# %%
default_experiments = get_args(Experiment) if study.data.name in PAPER_DATASETS else ()
selected_experiments = set(settings.experiments or default_experiments)
MORE_FOLDS_FACTOR = 3


def build_longer_study() -> Study:
    """Twice the epochs, trainable layers and evaluations, on images that are a quarter larger."""
    layer_count = "all" if settings.trainable_layers == "all" else 2 * settings.trainable_layers
    longer_settings = settings.model_copy(update={"epochs": 2 * settings.epochs, "trainable_layers": layer_count})
    task = "all" if study.data.task == "multiclass" else None
    data = load_chapter_dataset(settings, task=task, size=round(1.25 * settings.image_size))
    longer_tuner = make_fine_tuner(main_backbone, longer_settings)
    return replace(study, data=data, features=longer_tuner, evaluation_budget=2 * settings.evaluations)


def build_frozen_study() -> Study:
    sample_features = extract_features(main_backbone, normalize_images(study.data.pixels[study.sample_indices]))
    features = pd.DataFrame(sample_features, study.sample_indices).reindex(range(len(study.data)))
    return replace(study, features=features.to_numpy())


def build_leaky_study() -> Study:
    trial = study.make_trial("paper", repeat=0, train_indices=study.sample_indices, test_indices=study.sample_indices)
    return replace(study, features=trial.features)


def run_alternatives() -> Iterator[Evaluation]:
    def evaluate_variant(name: str, variant: Study = study, **changes: object) -> Evaluation:
        arguments = {"optimizer": run_aquila, "classifier": CALIBRATED_SVM} | changes
        return selection.evaluate_alternative(name, variant, **arguments)

    same_features = {
        "second_encoding": {"optimizer": run_sigmoid_aquila},
        "as_printed": {"variant": replace(study, objective=compute_printed_objective), "optimizer": run_printed_aquila},
        "logistic": {"classifier": LogisticRegression(max_iter=1000)},
        "search_on_all_rows": {"sees_test_rows": True},
    }
    for name, changes in same_features.items():
        if name in selected_experiments:
            yield evaluate_variant(name, trials=study_results[0].trials["paper"], **changes)
    second_sample = select_sample(study.data, settings.per_class, settings.seed + 1)
    study_builders = {
        "frozen": build_frozen_study,
        "second_sample": lambda: replace(study, sample_indices=second_sample),
        "unnormalized": lambda: replace(study, features=replace(fine_tuner, preprocess=np.asarray)),
        "more_folds": lambda: replace(study, fold_count=MORE_FOLDS_FACTOR * settings.folds),
        "longer": build_longer_study,
        "cnn_on_all_rows": build_leaky_study,
    }
    for name, build_variant in study_builders.items():
        if name in selected_experiments:
            yield evaluate_variant(name, build_variant())
    for backbone in other_backbones:
        yield evaluate_variant(backbone, replace(study, features=make_fine_tuner(backbone, settings)))
    if len(studies) > 1 and study.data.classes[1] in studies[1].data.classes:
        multiclass_evaluation = study_results[1].evaluations["paper"]
        yield selection.convert_to_binary("all_classes", multiclass_evaluation, "proposed", study.data.classes)


alternative_evaluations = list(run_alternatives())

# %% [markdown]
# ### Validity checks and timing
#
# A method that does not work cannot test a paper's idea. So, on training and validation images only, we check that the
# network learns, and that AO ends at a lower cost than random search by a one-sided paired $t$-test. We also time
# each stage on the first fold.

# %%
strict_trials = study_results[0].trials["strict"]
readings = selection.compare_readings(study, strict_trials[:3], READINGS if "readings" in selected_experiments else {})
checks = [selection.check_fine_tuning(strict_trials, len(study.data.classes)), study_results[0].check]

first_trial = study_results[0].trials["paper"][0]
masks = {"ao": first_trial.masks["aquila"], "all": np.ones_like(first_trial.masks["aquila"])}
stage_seconds = selection.time_stages(
    study, first_trial, backbone=main_backbone, optimizer=run_aquila, classifier=SVM, masks=masks
)


# %% jupyter={"source_hidden": true} tags=["hide-input"]
def list_sample_deviations(data: Dataset) -> Iterator[Deviation]:
    name = data.name if data.name in PAPER_DATASETS else "isic2017"
    yield from claims.list_data_deviations(data, name=name, image_count=0, image_size=224)  # the named networks' input
    stated_size = 2 * PAPER_PER_CLASS[name] if name in PAPER_PER_CLASS else sum(PH2_SAMPLE_SIZES.values())
    if (size := len(study.sample_indices)) < stated_size:
        # More folds make up for a smaller sample only if each training set is then as large.
        is_made_up = size * (1 - 1 / (MORE_FOLDS_FACTOR * settings.folds)) >= stated_size * (1 - 1 / settings.folds)
        description = f"the sample has {size:,} images, not {stated_size:,}"
        yield Deviation("reduced", description, "more_folds" if is_made_up else None)
    yield Deviation("assumed", f"the sample is a random one from {len(study.task_indices):,} images", "second_sample")
    if excluded := sorted(set(data.cases["diagnosis"]) - set(get_task_cases(data)["diagnosis"])):
        positives = ",".join([*sorted(set(data.cases["diagnosis"][data.labels == 1])), *excluded])
        command = f"derm run aquila --dataset {name} --profile paper -p positive {positives} --record"
        yield Deviation("assumed", "cancers other than melanoma are left out", command=command)
    if data.name == "ph2":
        yield Deviation("assumed", "the rates are those of melanoma against both kinds of naevus", "all_classes")


def list_method_deviations() -> Iterator[Deviation]:
    architecture = main_backbone.partition(".")[0]
    kind = "assumed" if architecture == "googlenet" else "substituted"  # only GoogLeNet has the paper's 1,024 features
    yield Deviation(kind, f"the network is {architecture}", "convnext_tiny.fb_in22k")
    layers = "all layers" if settings.trainable_layers == "all" else f"the last {settings.trainable_layers} layers"
    training = f"{layers} are trained for {settings.epochs} epochs, at {settings.image_size} pixels"
    yield Deviation("assumed", training, "longer")
    yield Deviation("assumed", "images are normalised by Shades of Grey and a contrast stretch", "unnormalized")
    yield Deviation("assumed", f"there are {settings.folds} folds", "more_folds")
    yield Deviation("assumed", "a threshold decodes each position", "second_encoding")
    yield Deviation("assumed", f"each search evaluates {settings.evaluations:,} positions", "longer")
    yield Deviation("substituted", "the objective and the Lévy step have their standard forms", "as_printed")
    yield Deviation("assumed", "the search sees training rows only", "search_on_all_rows")
    yield Deviation("assumed", "the search scores masks by 5-NN, and the final classifier is an SVM", "logistic")


evaluations_of_run = [
    item for result in study_results for item in result.evaluations.values()
] + alternative_evaluations
deviations = [*list_sample_deviations(study.data), *list_method_deviations(), *study_results[0].deviations]
extra_tables = {
    "readings": readings,
    "network_loss": pd.concat(trial.fine_tuning.history.assign(fold=trial.repeat) for trial in strict_trials),
    "seconds": pd.DataFrame([stage_seconds]),
}
extra_tables = {name: table.assign(task=study.data.task) for name, table in extra_tables.items() if len(table)}
this_run = records.finish_run(
    "aquila",
    settings,
    [task_study.data for task_study in studies],
    evaluations_of_run,
    selection.concat_study_tables([*(result.tables for result in study_results), extra_tables]),
    departures=selection.drop_missing_alternatives(deviations, alternative_evaluations),
    checks=checks,
)
metrics = this_run.metrics.query("model in ['proposed', 'no_ao'] and protocol != 'all_rows'")
table = core.format_metrics_table(metrics, ["task", "protocol", "model"], ["accuracy", "auc"])
notebook.show_table(table, "This run, with 95% intervals.", source=this_run)
notebook.show_change_effect(settings, this_run)

# %% [markdown]
# ## The results

# %% jupyter={"source_hidden": true} tags=["remove-input"]
recorded_runs = [records.recorded_run("aquila", name) for name in PAPER_DATASETS]
reported_runs = notebook.select_reported_records(settings, this_run, recorded_runs)
results = notebook.split_by_task(reported_runs)
published = claims.load_published_claims("aquila")

# %% [markdown]
# ### Does our implementation work?
#
# The checks come first, because they decide what the rest can show. The tables compare the readings of AO on the rows
# that the search sees.

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_validity_checks(reported_runs)
notebook.show_readings(results)

# %% [markdown]
# ### Images and features (the paper's Tables 2 and 3)

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_feature_counts(results, published, "Images of each class, and features under the paper protocol.")

# %% [markdown]
# ### Ablation study: with and without AO (Tables 4 and 5, Figures 4 and 8)
#
# An *ablation study* removes one part of a method and keeps the rest, to measure what that part adds.

# %% jupyter={"source_hidden": true} tags=["remove-input"]
MODEL_TITLES = {"proposed": "with AO", "no_ao": "without"}
METRICS = ["accuracy", "sensitivity", "specificity", "precision", "f1", "auc"]
notebook.show_paper_protocol_metrics(results, MODEL_TITLES, METRICS, published[published["where"].str.match("Table")])

# %% [markdown]
# AO optimises the accuracy of five nearest neighbours, and the gains above are the SVM's. Does it help the classifier
# that it optimises?

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_wrapper_gains(results)

# %% [markdown]
# ### ROC curves, calibration and confusion matrices (Figure 10)
#
# These are under `strict`. The models learn from a sample that is rich in positives. Where the test set is not, their
# probabilities are too high. Such a change in prevalence is called *label shift*, and it is the price of balancing a
# training set.

# %% jupyter={"source_hidden": true} tags=["remove-input"]
for result in results:
    caption = f"ROC curves, calibration and the confusion matrix on {result.title}, with AO's features and with all."
    with notebook.use_source(result.record):
        notebook.show_classifier_panel(result.evaluations["strict"], MODEL_TITLES, caption)

# %% [markdown]
# ### Learning curves: training and validation loss (Figure 9)
#
# The paper plots test loss. We plot the loss on the validation images, which choose the epoch. Where the two curves part,
# the network is *overfitting*, and the search then sees features that separate its rows better than they separate new ones.

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_network_losses(results)

# %% [markdown]
# ### Is AO better than the baselines?
#
# First as an optimiser: the median cost over the folds, between its quartiles, on the rows that the search sees. The table
# shows how much of that carries over to held-out rows. The rest is *selection bias*: the best of many noisy scores is
# partly chance.

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_mask_convergence(results)
notebook.show_search_optimism(results)

# %% [markdown]
# Then with the final classifier, on held-out images. A gain to the right of zero favours AO. A mask that has found the
# right features should beat a random mask of the same size.

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_selector_comparison(results, "aquila")

# %% [markdown]
# ### Sensitivity analysis: do our choices matter?
#
# Compare each row with the first to see what a choice changes, and the two columns to see what AO adds under it. The rows
# marked as leakage are no valid estimates for new patients: test images helped to fit the model. They show how large that
# error can be. Nothing in the paper says that it was made.

# %% jupyter={"source_hidden": true} tags=["remove-input"]
backbone_names = {name for record in reported_runs for name in record.provenance["parameters"]["backbones"][1:]}
ALTERNATIVE_TITLES = {name: f"Another network: {notebook.get_title(name)}" for name in sorted(backbone_names)} | {
    "frozen": "The network is not trained",
    "longer": "Longer training and search, on larger images",
    "unnormalized": "No illumination or contrast normalisation",
    "second_sample": "Another random sample",
    "more_folds": "Three times as many folds",
    "all_classes": "Trained on all classes",
    "second_encoding": "Sigmoid encoding",
    "as_printed": "AO and its objective as printed",
    "logistic": "Logistic regression in place of the SVM",
    "search_on_all_rows": "Leakage: the search sees the test rows",
    "cnn_on_all_rows": "Leakage: the CNN is trained on the test rows too",
}
notebook.show_alternatives(results, ALTERNATIVE_TITLES, "auc", controls=["no_ao"] * len(results))

# %% [markdown]
# ### Data leakage: what if the search sees the test rows?
#
# A search can only overfit as well as it can optimise, and mostly for the classifier that it used.

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_leakage_gaps(results)

# %% [markdown]
# ### Selection stability: does it find the same features twice?
#
# If some features really were the right ones, runs would agree on them more than chance does. The *Jaccard index*
# measures that agreement. It can have another cause, too: the spiral offset pushes each dimension the same way in every
# run, whatever the data (see the exercises).

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_mask_stability(results, "aquila")

# %% [markdown]
# ### Computational cost
#
# The paper says that AO reduces computational complexity by up to 37.5% and speeds up training. It does not say how it
# measured the 37.5%. The network computes every feature whatever the mask, so only the classifier's part can shrink.
# Compare the saving in fitting the classifier with the paper's figure, and then with the time that the search takes.

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_stage_times(results, "ao")

# %% [markdown]
# ### The verdicts
#
# These are from the book's recorded runs on real images, whichever run this page reports.

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_paper_verdicts("aquila")

# %% [markdown]
# ### The paper's other values (abstract, Figures 5–7)
#
# The paper gives three different results for each ISIC dataset, and does not say how they differ. They can be checked
# with no experiment. Accuracy is a weighted mean of sensitivity and specificity, so it must lie between them, and with
# balanced classes it must be their plain mean. [`derm audit`](../book/manual/audit.md) also allows for rounding,
# for other readings of the metrics, and for folds that are not balanced, which the paper does not rule out.

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_audited_rates(
    published.query("model == 'proposed' and dataset != 'ph2'"),
    claims.audit_claims("aquila", "proposed"),
    "The paper's values for its own method.",
)
notebook.show_quoted_rates(
    published[published["where"].str.contains("Fig") & (published["model"] != "proposed")],
    "The other papers of Figures 5–7, as this paper quotes them. Verdict: not attempted, since each is a method of its own.",
)

# %% [markdown]
# The paper defines its metrics over pixels and calls one result a segmentation, so those comparisons may be between
# different tasks.
#
# ### The entry for the scoreboard
#
# [The scoreboard](scoreboard.ipynb) trains the CNN and runs AO and the SVM, on a balanced sample of each training fold,
# beside the other papers' methods. Its control keeps every feature.


# %% jupyter={"source_hidden": true} mystnb={"code_prompt_show": "Show the entry"} tags=["scoreboard", "hide-cell"]
def scoreboard_entry(settings: Settings) -> records.ScoreboardMethod:
    backbone = settings.backbones[0]
    per_class = settings.per_class or DEFAULT_PER_CLASS

    def build_fold_study(data: Dataset, features: FineTuner, train_indices: np.ndarray) -> Study:
        # Without diagnoses, other cancers stay among the negatives, as they do in the test folds.
        training_data = replace(data, cases=data.cases.iloc[train_indices].assign(diagnosis=""))
        return build_study(data, features, select_sample(training_data, per_class, settings.seed), settings)

    return selection.build_scoreboard_method(
        "Aquila",
        backbone=backbone,
        image_size=settings.image_size,
        fine_tuner=make_fine_tuner(backbone, settings),
        build_study=build_fold_study,
        optimizer=run_aquila,
        classifier=CALIBRATED_SVM,
        changes={"per_class": per_class},
    )


# %% [markdown]
# ## Deviations from the paper
#
# We worked from the paper's text and tables, without its figures. AO itself is by Abualigah et al. (2021); "the reference
# code" below is its MATLAB program. We chose the reading of AO and the learning rate on training and validation images.
#
# | What | The paper | Here | Why |
# |---|---|---|---|
# | Network | GoogLeNet, ResNet and SqueezeNet are named. It does not say which gave its 1,024 features | ResNet18, with 512 features; ConvNeXt-T as a stronger one | Two cores can train it. We infer GoogLeNet from the width: `-p backbones googlenet` runs that |
# | Training | Cross-entropy; both SGD and Adam are named. No size, rate or length | Adam. The last stage at 128 pixels on a laptop, and all layers at 224 on a GPU | Our choice |
# | Contrast and illumination | Normalised; no method named | Shades of Grey, then a contrast stretch | Two standard methods |
# | Classes | Benign and malignant; three on PH2 | Melanoma and benign; also three on PH2 | The paper does not list its malignant diagnoses |
# | Data augmentation | Rotation, flipping and scaling; no strengths | Up to 30° and ±10% | Our choice |
# | Lévy's $\sigma$ | Adds the sine, and has no outer power | The standard form | As in the reference code. The printed form is run too |
# | Objective | $\mu_1 E/n + \mu_1 \lVert X \rVert / 41$ | $F$ above | As printed, it favours a handful of features, and the paper keeps 256 to 300. It is run too |
# | From position to mask | Not given; 0 means selected | Above 0, in $[-30, 30]$ | Lowest training cost in preliminary runs |
# | $r$ and $X_M$ | A random value; the mean, or a member | One for each dimension; a random member | Lowest training cost in preliminary runs |
# | Choice and acceptance of updates | Not stated | Equal probability; greedy | As in the reference code |
# | High soar and spiral | Differ from the reference code | The paper's forms | So our trajectories are not those of other programs |
# | Search settings | Not stated | 20 agents, 100 iterations | Customary values |
# | Classifiers | Not named | Five neighbours, then an SVM | The usual choices |
# | Samples | Sizes only | Sampled with the seed, from all official splits | The paper lists no images |
# | Rows in a search | All training rows | At most 1,200 in the `laptop` profile | The time grows with their square |
#
# Each reported run lists its own deviations. One that has no validity check used a frozen DenseNet121, and AO with one $r$,
# the mean position and bounds of ±1.

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_deviations(reported_runs)

# %% [markdown]
# ## Exercises
#
# **1.** With one $r$ for all dimensions and bounds of ±1, many of AO's evaluations are wasted on empty masks. Write
# `compute_empty_fraction`, and find the update rule that causes it.


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the solution"} tags=["hide-cell", "solution"]
def compute_empty_fraction(propose: Callable[[], np.ndarray], count: int) -> float:
    """The fraction of `count` positions from `propose()` that have no coordinate above 0."""
    return float(np.mean([not (propose() > 0).any() for _ in range(count)]))


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the check and the result"} tags=["hide-cell", "check", "raises-exception"]
worked_positions = iter(np.array([[-1, 0], [-1, 2], [3, 1], [2, -2]]))
assert compute_empty_fraction(lambda: next(worked_positions), 4) == 0.25, "Only [-1, 0] selects no feature."
rng = np.random.default_rng(0)
positions = rng.uniform(-1, 1, (POPULATION_SIZE, 1024))
levy = sample_levy_step(1024, compute_levy_sigma(1.5), rng)
update_rules = {
    "High soar": partial(propose_high_soar, positions[0], positions.mean(axis=0), 0.3, rng.random),
    "Contour flight": partial(propose_contour_flight, positions[0], positions[1], levy, rng.random),
    "Low flight": partial(propose_low_flight, positions[0], positions.mean(axis=0), -1, 1, rng.random),
    "Walk and grab": partial(propose_walk_and_grab, positions[0], positions[1], levy, 80, 100, rng.random),
}
fractions = pd.Series({name: compute_empty_fraction(propose, 200) for name, propose in update_rules.items()})
assert fractions.idxmax() == "Low flight", f"The low flight gives the most empty masks, but got {fractions.to_dict()}."
notebook.show_table(
    fractions.rename_axis("Update rule").to_frame("Empty masks"),
    "The low flight subtracts one random number from coordinates that are all near 0, so most of its masks are empty.",
    source=notebook.TOY,
)

# %% [markdown]
# **2.** Write `estimate_selection_rates`. Which features does a contour flight select, whatever the data?


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the solution"} tags=["hide-cell", "solution"]
def estimate_selection_rates(dimension: int, bound: float, count: int, rng: np.random.Generator) -> np.ndarray:
    """For each feature [dimension], the fraction of `count` contour flights that end above 0.

    Each flight starts from new uniform positions within ±`bound`, and has one r and no Lévy step.
    """
    starts = rng.uniform(-bound, bound, (count, 2, dimension))
    ends = [propose_contour_flight(x_best, x_random, np.zeros(dimension), rng.random) for x_best, x_random in starts]
    return (np.array(ends) > 0).mean(axis=0)


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the check and the result"} tags=["hide-cell", "check", "raises-exception"]
rates = {bound: estimate_selection_rates(1024, bound, 400, np.random.default_rng(0)) for bound in (1, 30)}
expected = 0.5 + compute_spiral_offset(1024) / (4 * 30)  # a uniform start, moved by half the offset on average
assert np.abs(rates[30] - expected).mean() < 0.04, "Within ±30, the rate must be near 1/2 + offset / 120."
assert rates[1].min() < 0.1 < 0.9 < rates[1].max(), "Within ±1, some features must be nearly always or never selected."
_, ax = plt.subplots(figsize=(6, 2.4))
for bound, rate in rates.items():
    ax.plot(rate, label=f"Bounds of ±{bound}")
ax.set(xlabel="Feature index", ylabel="Fraction selected")
ax.legend()
notebook.show_figure(
    "How often a contour flight selects each feature. It selects by index, which means nothing, and narrow bounds make "
    "that worse.",
    source=notebook.TOY,
)

# %% [markdown]
# **3.** Write `compute_printed_sigma`, the paper's Equation 7. How far is it from the standard $\sigma$ at $\beta = 1.5$?
#
# $$\sigma = \frac{\Gamma(1 + \beta) + \sin(\pi\beta/2)}{\Gamma\big(\frac{1 + \beta}{2}\big)\,\beta\, 2^{(\beta - 1)/2}}$$


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the solution"} tags=["hide-cell", "solution"]
def compute_printed_sigma(beta: float) -> float:
    """The σ of the paper's Equation 7 for `beta`."""
    numerator = math.gamma(1 + beta) + math.sin(math.pi * beta / 2)
    return numerator / (math.gamma((1 + beta) / 2) * beta * 2 ** ((beta - 1) / 2))


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the check and the result"} tags=["hide-cell", "check", "raises-exception"]
assert math.isclose(compute_printed_sigma(1), 2), "At beta = 1 the numerator is 1 + 1, and the denominator is 1."
assert math.isclose(compute_printed_sigma(1.5), PRINTED_SIGMA), f"At beta = 1.5 it must be {PRINTED_SIGMA:.4f}."
notebook.show_markdown(
    f"{compute_printed_sigma(1.5):.4f} against {compute_levy_sigma(1.5):.4f}. It only rescales a step that is already "
    "multiplied by 0.01."
)

# %% [markdown]
# ## Terms and sources
#
# This chapter's entries in the [glossary](../book/glossary.md) and the [bibliography](../book/bibliography.md).

# %% jupyter={"source_hidden": true} tags=["remove-input"]
terms = ["Metaheuristic", "Exploration and exploitation", "Mask", "Wrapper method", "Control", "Class imbalance"]
notebook.show_entries("glossary", *terms, "Label shift", "Data augmentation", "Nested cross-validation")
notebook.show_markdown("**Sources**")
notebook.show_entries("bibliography", "Mohamed 2025", "Abualigah 2021", "Ambroise 2002")
