# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # BioSkinNet: wrapper feature selection with an artificial bee colony
#
# This paper takes a thousand features from a pretrained network, and lets a simulated bee colony discard most of them. It
# reports that the classifiers get better.

# %% mystnb={"code_prompt_show": "Show the parameters"} tags=["parameters", "hide-cell"]
profile = None  # demo, laptop, gpu or paper; by default demo, or laptop on real images. It sets parameters left at None
dataset = None  # a published dataset's name, or the path of your own images
positive = None  # the positive class of your own images, when the class names do not identify it
image_column = None  # the column of your label table that names the images, if it is not detected
label_column = None  # the column of your label table that holds the labels, if it is not detected
group_column = None  # the column of your label table that holds patient ids, if it is not detected
tasks = None  # the tasks to run: "binary", "multiclass" or "binary,multiclass"; by default the paper's
backbone = None  # the timm name of the frozen feature extractor
weaker_backbone = None  # a second feature extractor, for the experiment "weaker"
stronger_backbone = None  # a third feature extractor, for the experiment "stronger"
image_size = None  # the side of the backbone's square input, in pixels
evaluations = None  # the number of masks that each search may evaluate
repeats = None  # Monte Carlo repeats of the 80/20 split, at least 5
gain_seeds = None  # cross-validations behind the gain from selection; by default 10, or 3 on over 2,000 images
experiments = None  # comma-separated further experiments, or "none"; by default all of them on the paper's datasets
search_rows = None  # a search sees a stratified sample of at most this many training images
seed = None  # the random seed of the splits, searches and classifiers
frozen_batch_size = None  # the batch size of the frozen backbone; lower it if memory runs out
report_on = None  # "this_run" by default; "auto" reports the recorded runs in place of a run on synthetic data
output_dir = None  # the directory of the run's record; by default a new one under ./runs

# %% jupyter={"source_hidden": true} mystnb={"code_prompt_show": "Show the profiles"} tags=["settings", "hide-cell"]
from typing import Literal, get_args

from pydantic import Field

from derm_utils.core import ChapterSettings, CommaSeparated, read_parameters

Experiment = Literal[
    "readings", "weaker", "stronger", "fine_tuned", "entropy", "half_masks", "longer", "search_on_all_rows"
]
HEADLINE_CLASSIFIERS = {"ph2": "qsvm", "isic2016": "medium_nn", "ham10000": "qsvm"}  # those of the paper's Table 6


class Settings(ChapterSettings):
    dataset: str = "isic2016"
    tasks: CommaSeparated[Literal["binary", "multiclass"]] | None = None
    backbone: str = "mobilenetv2_100.ra_in1k"
    weaker_backbone: str = "resnet18.a1_in1k"
    stronger_backbone: str = "convnext_tiny.fb_in22k"
    image_size: int = Field(224, ge=32, le=1024)
    evaluations: int = Field(4000, ge=40)
    repeats: int = Field(10, ge=5)
    gain_seeds: int | None = Field(None, ge=1)
    experiments: CommaSeparated[Literal[Experiment, "none"]] | None = None
    search_rows: int = Field(25_000, ge=50, le=25_000)

    def list_experiments(self, dataset_name: str) -> list[str]:
        return list(self.experiments or (get_args(Experiment) if dataset_name in HEADLINE_CLASSIFIERS else ()))

    def get_other_backbones(self, dataset_name: str) -> dict[str, str]:
        backbones = {"weaker": self.weaker_backbone, "stronger": self.stronger_backbone}
        return {name: backbone for name, backbone in backbones.items() if name in self.list_experiments(dataset_name)}

    def get_input_sizes(self) -> dict[str, int | None]:
        return dict.fromkeys([self.backbone, *self.get_other_backbones(self.dataset).values()], self.image_size)


PROFILES = {
    "demo": {
        "dataset": "drawn",
        "backbone": "resnet18.a1_in1k",
        "image_size": 64,
        "evaluations": 100,
        "repeats": 5,
        "gain_seeds": 1,
        "experiments": "readings,entropy,search_on_all_rows",
        "search_rows": 100,
    },
    "laptop": {"search_rows": 1200},
    "gpu": {},
    "paper": {},
}
settings = read_parameters(Settings, PROFILES, globals())

# %% jupyter={"source_hidden": true} mystnb={"code_prompt_show": "Show the imports"} tags=["imports", "hide-cell"]
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import entr
from sklearn.base import BaseEstimator
from sklearn.calibration import CalibratedClassifierCV
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics.pairwise import polynomial_kernel
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC

from derm_utils import claims, core, notebook, plots, records, selection
from derm_utils.data import Dataset, load_chapter_dataset, read_chapter_source
from derm_utils.models import TrainingConfig, extract_features
from derm_utils.records import Deviation, Evaluation
from derm_utils.selection import BASELINE_OPTIMIZERS, CostFunction, FineTuner, ModelSpec, Study, StudyResult

plots.use_style()

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_paper_summary("bioskinnet")

# %% [markdown]
# **You will learn to:**
#
# - build an artificial bee colony from its equations;
# - test an optimiser on a synthetic problem whose answer is known, and find out why it fails;
# - tell a search that optimises well from one that generalises to new patients.

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.initialize_notebook(settings)
CLASSIFIER_TITLES = {
    "qsvm": "Quadratic SVM",
    "cubic_svm": "Cubic SVM",
    "medium_knn": "Medium k-NN",
    "medium_nn": "Medium neural network",
    "trilayer_nn": "Trilayer neural network",
    "bagged_trees": "Bagged trees",
    "discriminant": "Linear discriminant",
    "5nn": "5-NN",
}
titles = {"mbabc": "MBABC", "mbabc_no_mutation": "MBABC without mutation", "bmnabc": "BMNABC"}
titles |= {"proposed": "MBABC, headline classifier"} | notebook.SELECTOR_TITLES | CLASSIFIER_TITLES
for selector, (name, title) in itertools.product(["mbabc", "all_features"], CLASSIFIER_TITLES.items()):
    titles[f"{selector}_{name}"] = f"{titles[selector]}, {title}"
notebook.register_titles(titles)

# %% [markdown]
# ## The idea
#
# A pretrained network describes an image by about a thousand numbers. Reusing them for a new task is *transfer learning*,
# but most of them were learnt for telling dogs from cars. Perhaps a classifier would do better without the useless ones:
# that is *feature selection*. A *mask* $s \in \{0, 1\}^D$ says which to keep. There are $2^D$ masks, far too many to try,
# so a *wrapper method* searches among them, scoring each by how well a fast classifier does with it.
#
# ![A frozen backbone turns an image into features. In a loop, the artificial bee colony proposes masks and a nearest-neighbour classifier scores them on training rows. The features of the best mask go to seven classifiers.](../book/figures/bioskinnet.svg)
#
# The paper's *objective function*, the score that the search optimises, rewards accuracy $A(s)$ and, a little, small
# masks. We minimise the cost $1 - J$, and take $A$ to be the five-fold accuracy of five nearest neighbours *within the
# training set*:
#
# $$J(s) = A(s) - \lambda \frac{\lVert s \rVert_1}{D}, \qquad \lambda = 0.01$$


# %% tags=["method"]
def compute_objective(accuracy: float, selected_fraction: float) -> float:
    return 1 - (accuracy - 0.01 * selected_fraction)


# %% [markdown]
# An *artificial bee colony* is a *metaheuristic*: a randomised search that needs no gradient. It keeps a population of 20
# masks, its "food sources". **Employed** bees try a small change to each. **Onlookers** spend further evaluations on the
# better ones. A **scout** replaces a source that has stopped improving.
#
# ## The method
#
# ### Binarisation and greedy selection
#
# The paper turns any number into a bit. A new mask is $B(\gamma)$, with each $\gamma$ uniform between two bounds:
#
# $$B(\gamma) = \operatorname{round}(|\gamma \bmod 2|) \bmod 2$$
#
# It does not give the bounds. Between 0 and 1, a new mask selects half of the features. Between 0 and 0.6, it selects a
# sixth.


# %% tags=["method"]
def binarize(gamma: np.ndarray) -> np.ndarray:
    return np.round(np.abs(gamma % 2)) % 2 == 1


def sample_mask(dimension: int, upper_bound: float, rng: np.random.Generator) -> np.ndarray:
    return binarize(upper_bound * rng.random(dimension))


# %% [markdown]
# Both colonies in this chapter use *greedy selection*: a candidate replaces its source only if it lowers the cost.
# Otherwise the source's count of failures goes up.


# %% tags=["method"]
@dataclass
class Colony:
    cost: CostFunction
    masks: np.ndarray  # [sources, features]
    costs: np.ndarray  # [sources]
    failure_counts: np.ndarray  # [sources]

    def replace_source(self, k: int, mask: np.ndarray, mask_cost: float) -> None:
        self.masks[k] = mask
        self.costs[k] = mask_cost
        self.failure_counts[k] = 0

    def accept_if_better(self, k: int, candidate: np.ndarray) -> None:
        candidate_cost = self.cost(candidate)
        if candidate_cost < self.costs[k]:
            self.replace_source(k, candidate, candidate_cost)
        else:
            self.failure_counts[k] += 1


def initialize_colony(
    cost: CostFunction, dimension: int, source_count: int, upper_bound: float, rng: np.random.Generator
) -> Colony:
    masks = np.array([sample_mask(dimension, upper_bound, rng) for _ in range(source_count)])
    costs = np.array([cost(mask) for mask in masks])
    return Colony(cost, masks, costs, failure_counts=np.zeros(source_count, int))


# %% [markdown]
# ### MBABC, the paper's colony
#
# A bee moves source $\chi_k$ along its difference from a random partner $\chi_m$, with $\varphi \sim U(-1, 1)$:
#
# $$\zeta_{kl} = B\big(\chi_{kl} + \varphi\,(\chi_{kl} - \chi_{ml})\big)$$
#
# Where the two masks agree nothing can change, and where they differ the bit flips half of the time. So a bit on which
# the whole colony agrees is stuck. The paper's addition, the M in its name, is *mutation*, which flips any bit with a
# small probability. The text calls $l$ a random dimension, which `move_fraction=None` gives. But it also lets $l$ run over
# all dimensions, and counts a cost of $D$ for each bee, which `move_fraction=1` gives.


# %% tags=["method"]
def sample_partner(masks: np.ndarray, k: int, rng: np.random.Generator) -> np.ndarray:
    """A random source other than `k`."""
    return masks[(k + rng.integers(1, len(masks))) % len(masks)]


def propose_neighbor(
    masks: np.ndarray, k: int, move_fraction: float | None, mean_mutations: float, rng: np.random.Generator
) -> np.ndarray:
    """`mean_mutations` is the mean number of bits that mutation flips."""
    dimension = masks.shape[1]
    chi_k = masks[k].astype(float)
    chi_m = sample_partner(masks, k, rng)
    if move_fraction is None:
        is_moved = np.arange(dimension) == rng.integers(dimension)
    else:
        is_moved = rng.random(dimension) < move_fraction
    phi = is_moved * rng.uniform(-1, 1, dimension)
    zeta = binarize(chi_k + phi * (chi_k - chi_m))
    is_mutated = rng.random(dimension) < mean_mutations / dimension
    return zeta ^ is_mutated


# %% [markdown]
# An onlooker picks source $k$ with probability $\rho_k = \omega_k \mathit{fit}_k / \sum_j \omega_j \mathit{fit}_j$, which is
# called *fitness-proportionate selection*. The weights $\omega$ are not defined; we take 1, or a power of the source's rank.
# A scout replaces a source once it has failed more than `failure_limit` times in a row. One sentence of the paper has it
# sample a new source, and also take the best solution, so there are two readings.
#
# The loop has no end of its own: `cost` stops the search when the budget of evaluations is spent, and remembers the best
# mask. The defaults are the *reading*, or interpretation, of the paper that reached the lowest cost on training images
# in our preliminary runs.


# %% tags=["method"]
def compute_onlooker_probabilities(costs: np.ndarray, rank_power: float) -> np.ndarray:
    fitness = np.maximum(1 - costs, 1e-9)  # J, clipped to be positive
    omega = (1.0 + costs.argsort().argsort()) ** -rank_power
    return omega * fitness / (omega * fitness).sum()


def replace_stalled_sources(
    colony: Colony, failure_limit: int, scout: Literal["best", "random"], upper_bound: float, rng: np.random.Generator
) -> None:
    for k in np.flatnonzero(colony.failure_counts > failure_limit):
        if scout == "best":
            colony.replace_source(k, colony.masks[colony.costs.argmin()], colony.costs.min())
        else:
            mask = sample_mask(colony.masks.shape[1], upper_bound, rng)
            colony.replace_source(k, mask, colony.cost(mask))


def run_mbabc(
    cost: CostFunction,
    dimension: int,
    evaluations: int,
    rng: np.random.Generator,
    source_count: int = 20,
    failure_limit: int = 20,
    upper_bound: float = 0.6,
    move_fraction: float | None = 1,
    mean_mutations: float = 4,
    rank_power: float = 0,
    scout: Literal["best", "random"] = "best",
) -> None:
    colony = initialize_colony(cost, dimension, source_count, upper_bound, rng)
    while True:
        for k in range(source_count):  # employed bees
            colony.accept_if_better(k, propose_neighbor(colony.masks, k, move_fraction, mean_mutations, rng))
        probabilities = compute_onlooker_probabilities(colony.costs, rank_power)
        for k in rng.choice(source_count, source_count, p=probabilities):  # onlookers
            colony.accept_if_better(k, propose_neighbor(colony.masks, k, move_fraction, mean_mutations, rng))
        replace_stalled_sources(colony, failure_limit, scout, upper_bound, rng)  # scouts


# %% [markdown]
# ### BMNABC, the paper's baseline
#
# Beheshti's colony (2018) steers each source $x$ by a guide $a$. With $u$ a new uniform random vector, $c$ the source's
# failures and $t$ the iteration out of $T$, it flips bit $l$ with probability
#
# $$|\tanh V_l| + 1 - e^{-c/(tT)}, \qquad V = u \odot (x - a)$$


# %% tags=["method"]
def flip_bits(mask: np.ndarray, guide: np.ndarray, stagnation: float, rng: np.random.Generator) -> np.ndarray:
    """`stagnation` is c / (t T)."""
    velocity = rng.random(len(mask)) * (mask.astype(float) - guide)
    flip_probability = np.abs(np.tanh(velocity)) + 1 - np.exp(-stagnation)
    return mask ^ (rng.random(len(mask)) < flip_probability)


# %% [markdown]
# The *Hamming distance* between two masks is the number of bits in which they differ. An employed bee's guide is the mean
# of $u \odot x_j$ over the *far* sources: those at least $1 - t/T$ times the mean distance away. An onlooker's guide is
# the fittest source within the mean distance. The original uses each source's best mask so far, which is its present
# one, because selection is greedy.


# %% tags=["method"]
def compute_hamming_distances(masks: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """The indices of the sources other than `k`, and their distances from it."""
    indices = np.delete(np.arange(len(masks)), k)
    return indices, (masks[indices] != masks[k]).sum(axis=1)


def compute_far_guide(masks: np.ndarray, k: int, progress: float, rng: np.random.Generator) -> np.ndarray:
    """`progress` is t / T."""
    indices, distances = compute_hamming_distances(masks, k)
    far_masks = masks[indices[distances >= (1 - progress) * distances.mean()]]
    return (rng.random(far_masks.shape) * far_masks).mean(axis=0)


def find_near_guide(masks: np.ndarray, costs: np.ndarray, k: int) -> np.ndarray:
    indices, distances = compute_hamming_distances(masks, k)
    near_indices = indices[distances <= distances.mean()]
    return masks[near_indices[costs[near_indices].argmin()]]


# %% [markdown]
# Its scout does not reinitialise. The source with the most failures tries $x \lor g$, its union with the best mask $g$,
# and adds a random third source unless $g$ has just improved.


# %% tags=["method"]
def merge_stalled_source(colony: Colony, failure_limit: int, has_improved: bool, rng: np.random.Generator) -> None:
    k = colony.failure_counts.argmax()
    if colony.failure_counts[k] > failure_limit:
        candidate = colony.masks[k] | colony.masks[colony.costs.argmin()]
        if not has_improved:
            candidate |= sample_partner(colony.masks, k, rng)
        colony.accept_if_better(k, candidate)


def run_bmnabc(
    cost: CostFunction,
    dimension: int,
    evaluations: int,
    rng: np.random.Generator,
    source_count: int = 20,
    failure_limit: int = 20,
) -> None:
    colony = initialize_colony(cost, dimension, source_count, upper_bound=1, rng=rng)
    iteration_count = evaluations / (2 * source_count)

    def update_source(k: int, guide: np.ndarray, t: int) -> None:
        stagnation = colony.failure_counts[k] / (t * iteration_count)
        colony.accept_if_better(k, flip_bits(colony.masks[k], guide, stagnation, rng))

    for t in itertools.count(1):
        previous_best_cost = colony.costs.min()
        for k in range(source_count):  # employed bees
            update_source(k, compute_far_guide(colony.masks, k, t / iteration_count, rng), t)
        for k in range(source_count):  # onlookers
            update_source(k, find_near_guide(colony.masks, colony.costs, k), t)
        merge_stalled_source(colony, failure_limit, colony.costs.min() < previous_best_cost, rng)  # the scout


# %% [markdown]
# ### The paper's entropy fitness
#
# Besides $J$, the paper gives the bees' fitness as an entropy, $O = -\sum_p \zeta_p \log_2 \zeta_p$. As printed, with
# $\zeta$ the candidate, it depends on neither the labels nor the feature values. The paper says that it rewards
# discriminative subsets, so its Algorithm 1, which we did not see, may define $\zeta_p$ otherwise. Here is the printed
# formula's value for a few candidates.


# %% tags=["method"]
def compute_entropy_fitness(zeta: np.ndarray) -> float:
    return float(entr(zeta.astype(float)).sum() / np.log(2))  # entr(z) is -z ln z, and 0 at z = 0


# %%
_, _, is_informative = selection.planted_problem(seed=0)
feature_count = len(is_informative)
candidates = {
    "exactly the informative features": is_informative,
    "exactly the noise features": ~is_informative,
    "every feature": np.ones(feature_count),
    "0.5 everywhere": np.full(feature_count, 0.5),
    "1/e everywhere, the maximum": np.full(feature_count, 1 / np.e),
}
rows = [(name, compute_entropy_fitness(zeta), binarize(zeta).sum()) for name, zeta in candidates.items()]
table = pd.DataFrame(rows, columns=["Candidate", "Entropy", "Features selected"])
notebook.show_table(table, f"The printed entropy of five candidates, on {feature_count} features.", source=notebook.TOY)

# %% [markdown]
# Every mask scores 0, so no move is ever an improvement. If the entropy is taken before rounding, its maximum rounds to
# selecting nothing. As printed it cannot guide a search, so our main runs use $J$, the paper's own objective.
#
# One reading does use the labels: let $\zeta$ be the fractions of right and wrong predictions, $(A, 1 - A)$, and minimise
# their entropy. We run that too.


# %% tags=["method"]
def compute_entropy_objective(accuracy: float, selected_fraction: float) -> float:
    accuracy = max(accuracy, 0.5)  # below one half, the entropy would reward errors
    return compute_entropy_fitness(np.array([accuracy, 1 - accuracy]))


# %% [markdown]
# ### Baselines on a synthetic problem
#
# Before trusting an optimiser on real data, give it a problem whose answer you know. Here 10 of 100 features are
# informative about the label, and the rest are noise. Every optimiser has a budget of 600 mask evaluations. The
# *baselines* are standard methods to compare with. The genetic algorithm, particle swarm optimisation and the grey wolf
# optimiser come from the mealpy library, with its default settings. Random search samples a density, then a mask.

# %% tags=["method"]
OPTIMISERS = {
    "mbabc": run_mbabc,
    "mbabc_no_mutation": partial(run_mbabc, mean_mutations=0),
    "bmnabc": run_bmnabc,
    **BASELINE_OPTIMIZERS,
}

# %%
comparison = selection.compare_optimizers(OPTIMISERS, compute_objective, evaluations=600, seed_count=3)
notebook.show_planted_comparison(comparison)

# %% [markdown]
# An optimiser that beats random search works. But look at how much noise they all select. With 200 rows, some noise
# features fit the labels by chance, and the search cannot tell those from informative ones. That is *overfitting*. Step
# through one search to see it.

# %% jupyter={"source_hidden": true} tags=["hide-input"]
colonies = {"MBABC": run_mbabc, "BMNABC": run_bmnabc}
notebook.show_planted_search(colonies, compute_objective, evaluation_counts=(20, 100, 300, 600), seed=5)

# %% [markdown]
# ### Why a literal reading hardly searches
#
# The paper's colony typically removes 70 to 96% of its features. Read in the most literal way, with one dimension in a move, random
# scouts and bounds of 0 and 1, it cannot. The move and the mutation treat 0 and 1 alike, whatever the weights $\omega$, so
# only greedy selection can shrink a mask, by about one feature for each accepted move. To see the limit, remove the data:
# let the cost be the mask's size alone, so that every removed feature is rewarded.

# %% tags=["method"]
LITERAL = {"upper_bound": 1, "move_fraction": None, "mean_mutations": 1, "scout": "random"}


def measure_reduction(optimizer: selection.Optimizer, dimension: int, evaluations: int) -> float:
    """The largest fraction of features that `optimizer` removes when the cost is the fraction selected."""
    return 1 - selection.minimize_mask_cost(optimizer, np.mean, dimension, evaluations, seed=0)["curve"][-1]


# %%
variants = {
    "The literal reading": partial(run_mbabc, **LITERAL),
    "With all dimensions in a move": partial(run_mbabc, **LITERAL | {"move_fraction": 1}),
    "Our reading": run_mbabc,
}
reductions = {name: measure_reduction(variant, dimension=1056, evaluations=4000) for name, variant in variants.items()}
table = pd.Series(reductions).map("{:.0%}".format).rename_axis("Reading").to_frame("Features removed")
notebook.show_table(table, "The most that 4,000 masks of 1,056 features can remove.", source=notebook.NO_DATA)

# %% [markdown]
# With a real objective it removes less still, because $\lambda$ makes a feature worth far less than one correct prediction.
# So the number of dimensions in a move, and the initial bounds, decide the reduction. Much of ours comes from the bounds.
# The experiments change each choice in turn, on training rows, and compare it with random search.


# %% tags=["method"]
def compute_penalized_objective(accuracy: float, selected_fraction: float) -> float:
    return 1 - (accuracy - 0.3 * selected_fraction)


READINGS = {
    "Our reading": (run_mbabc, compute_objective),
    "One dimension in a move": (partial(run_mbabc, move_fraction=None), compute_objective),
    "Random scouts": (partial(run_mbabc, scout="random"), compute_objective),
    "Onlookers weighted by rank": (partial(run_mbabc, rank_power=2), compute_objective),
    "Bounds of 0 and 1": (partial(run_mbabc, upper_bound=1), compute_objective),
    "Bounds of 0 and 1, λ = 0.3": (partial(run_mbabc, upper_bound=1), compute_penalized_objective),
    "Entropy of the errors": (run_mbabc, compute_entropy_objective),
    "The literal reading": (partial(run_mbabc, **LITERAL), compute_objective),
}

# %% [markdown]
# ### Seven classifiers
#
# The paper uses seven classifiers from five families. The names in its text match MATLAB's presets, so we take our sizes
# from those, though it states MATLAB's defaults only for its deep models. The cubic support vector machine (SVM), the
# bagged trees and the discriminant's shrinkage are our choices. All inputs are standardised.
#
# The neural networks are trained by L-BFGS until it converges, for at most 1,000 iterations.
#
# Each dataset has one *headline classifier*, the one that the paper names beside its result with and without selection:
# the quadratic SVM on PH2 and HAM10000, and the medium neural network on ISIC 2016. On HAM10000 the text also ranks the
# neural networks first, and we did not see its Table 4. So we report the best of the seven as well.


# %% tags=["method"]
def make_classifiers(seed: int) -> dict[str, BaseEstimator]:
    return {
        "qsvm": SVC(kernel=partial(polynomial_kernel, degree=2), C=1, random_state=seed),
        "cubic_svm": SVC(kernel=partial(polynomial_kernel, degree=3), C=1, random_state=seed),
        "medium_knn": KNeighborsClassifier(10),
        "medium_nn": MLPClassifier((25,), solver="lbfgs", max_iter=1000, random_state=seed),
        "trilayer_nn": MLPClassifier((10, 10, 10), solver="lbfgs", max_iter=1000, random_state=seed),
        "bagged_trees": RandomForestClassifier(30, random_state=seed),
        "discriminant": LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto"),
    }


# %% [markdown]
# ### Nested cross-validation: three protocols
#
# | | `paper` | `strict` | `all_rows` |
# |---|---|---|---|
# | The 80/20 split, and the search's inner folds | By image | By group | As `strict` |
# | The search sees | Training rows | Training rows | Test rows too |
#
# The first two are *nested cross-validation*: the search is repeated inside each training fold. A search that sees the
# test images is *data leakage*. The paper does not say whether its search saw them, so `paper` assumes that it did not,
# and `all_rows` shows what difference that would make. Five repeats make one cross-validation, in which every image is
# tested once. The classifiers are scored on the first five repeats, and the searches on all of them.


# %% tags=["method"]
def build_study(data: Dataset, features: np.ndarray, indices: np.ndarray, settings: Settings) -> Study:
    """A study of the images `indices`. `features` [images, channels] covers all of `data`."""
    return Study(
        data=data,
        features=features,
        task_indices=indices,
        sample_indices=indices,
        objective=compute_objective,
        evaluation_budget=settings.evaluations,
        max_search_rows=settings.search_rows,
        fold_count=5,
        seed=settings.seed,
    )


# %% [markdown]
# ## The experiments
#
# `run_study` runs the searches under each protocol, then the classifiers. Under `strict` it also fits the quadratic SVM
# after every other optimiser and after four controls: all features, a random mask of MBABC's size, as many principal
# components, and the features that an L1-penalised linear model selects. Each finished search and fit is cached. MBABC
# with the dataset's headline classifier is the model named `proposed`.

# %%
classifiers = make_classifiers(settings.seed)
dataset_name, _ = read_chapter_source(settings)
paper_tasks = {"ph2": ["binary", "multiclass"], "ham10000": ["multiclass"]}.get(dataset_name, ["binary"])
selected_experiments = settings.list_experiments(dataset_name)
headline_name = HEADLINE_CLASSIFIERS.get(dataset_name, "qsvm")
headline_classifier = classifiers[headline_name]


def build_task_study(task: str) -> Study:
    data = load_chapter_dataset(settings, task="all" if task == "multiclass" else None, size=settings.image_size)
    if task == "multiclass" and data.task == "binary":
        raise core.DermError(f'tasks includes "multiclass", but {data.name} has only two classes. Set it to "binary".')
    return build_study(data, extract_features(settings.backbone, data.pixels), np.arange(len(data)), settings)


def make_models(selector: str, *names: str) -> dict[str, ModelSpec]:
    return {f"{selector}_{name}": (selector, classifiers[name]) for name in names}


def run_task(study: Study) -> StudyResult:
    models = {"proposed": ("mbabc", headline_classifier)} | make_models("mbabc", *classifiers)
    return selection.run_study(
        study,
        OPTIMISERS,
        repeat_count=settings.repeats,
        paper_models=models | make_models("all_features", "qsvm", headline_name),
        strict_models=models | make_models("all_features", *classifiers),
        reference_model="mbabc_qsvm",
    )


studies = [build_task_study(task) for task in sorted(set(settings.tasks or paper_tasks))]
notebook.show_problems(studies[0].data)
study_results = [run_task(study) for study in studies]

# %% [markdown]
# On a small dataset, one cross-validation says little about a gain of a few points: another split or another search would
# change it. So we repeat the comparison with all features under `strict`, with new seeds.

# %%
seed_evaluations = selection.evaluate_seeds(
    studies[0],
    {"mbabc": run_mbabc},
    {"proposed": ("mbabc", headline_classifier)} | make_models("all_features", headline_name),
    seed_count=settings.gain_seeds or (10 if len(studies[0].data) <= 2000 else 3),
)

# %% [markdown]
# ### Sensitivity analysis: a second choice wherever ours may matter
#
# A missed score counts against a paper only if it survives other choices than ours. Each experiment below changes one
# thing under `paper`. NASNet-Mobile is in neither timm nor torchvision, so a weaker and a stronger network bound what it
# might give. The paper's figures show ranges over repeats, and it reports the maximum over classifiers, so we also take
# our best split and our best classifier.


# %%
def run_alternatives(study: Study, result: StudyResult) -> Iterator[Evaluation]:
    for name, backbone in settings.get_other_backbones(dataset_name).items():
        variant = replace(study, features=extract_features(backbone, study.data.pixels))
        yield selection.evaluate_alternative(name, variant, run_mbabc, headline_classifier)
    config = TrainingConfig(epochs=5, learning_rate=3e-4, min_delta=-1e-9, epoch_size=512)
    fine_tuner = FineTuner(
        backbone=settings.backbone, trainable_layers=8, copy_count=0, config=config, validation_fraction=0.15
    )
    variants = {
        "fine_tuned": replace(study, features=fine_tuner),
        "entropy": replace(study, objective=compute_entropy_objective),
        "longer": replace(study, evaluation_budget=2 * settings.evaluations),
        "search_on_all_rows": study,
    }
    for name, variant in variants.items():
        if name in selected_experiments:
            is_leaky = name == "search_on_all_rows"
            yield selection.evaluate_alternative(name, variant, run_mbabc, headline_classifier, sees_test_rows=is_leaky)
    if "half_masks" in selected_experiments:
        yield selection.evaluate_alternative(
            "half_masks", study, partial(run_mbabc, upper_bound=1), headline_classifier
        )
    yield selection.select_best_model(
        "best_classifier", result.evaluations["paper"], make_models("mbabc", *classifiers)
    )
    yield selection.select_best_fold("best_split", result.evaluations["paper"], "proposed")


alternative_evaluations = [
    item for task in zip(studies, study_results, strict=True) for item in run_alternatives(*task)
]

# %% [markdown]
# ### Validity checks
#
# A method that does not work cannot test a paper's idea. So, on training rows only, we check that the colony ends at a
# lower cost than random search by a one-sided paired $t$-test, and that the headline classifier converges.

# %%
checks = []
for task_study, task_result in zip(studies, study_results, strict=True):
    convergence = selection.check_convergence(task_study, task_result.trials["paper"], "mbabc", headline_classifier)
    checks += [task_result.check, convergence]
selected_readings = READINGS if "readings" in selected_experiments else {}
readings = selection.compare_readings(studies[0], study_results[0].trials["strict"][:3], selected_readings)


# %% jupyter={"source_hidden": true} tags=["hide-input"]
def list_deviations(data: Dataset) -> Iterator[Deviation]:
    image_counts = {"ph2": 200, "isic2016": 1145, "ham10000": 10_015}
    name = data.name if data.name in image_counts else "isic2016"
    yield from claims.list_data_deviations(data, name, image_counts[name], image_size=224)  # NASNet-Mobile's input
    yield from claims.list_deviations(settings, stated={"image_size": 224})
    yield from study_results[0].deviations
    yield Deviation("substituted", f"{settings.backbone.partition('.')[0]} stands in for NASNet-Mobile", "stronger")
    yield Deviation("assumed", "the features come from frozen layers", "fine_tuned")
    yield Deviation("substituted", "the fitness is the paper's objective, not its entropy", "entropy")
    yield Deviation("assumed", f"each search evaluates {settings.evaluations:,} masks", "longer")
    yield Deviation("assumed", "a new mask selects a sixth of the features", "half_masks")
    yield Deviation("assumed", "the search sees training rows only", "search_on_all_rows")
    description = "the search scores masks by 5-NN, and the headline classifier's settings are ours"
    yield Deviation("assumed", description, "best_classifier")
    yield Deviation("assumed", "the score pools five 80/20 splits", "best_split")


main_evaluations = [evaluation for item in study_results for evaluation in item.evaluations.values()]
reading_tables = {"readings": readings} if len(readings) else {}
this_run = records.finish_run(
    "bioskinnet",
    settings,
    [study.data for study in studies],
    [*main_evaluations, *seed_evaluations, *alternative_evaluations],
    selection.concat_study_tables([*(result.tables for result in study_results), reading_tables]),
    departures=selection.drop_missing_alternatives(list_deviations(studies[0].data), alternative_evaluations),
    checks=checks,
)
metrics = this_run.metrics.query("model == 'proposed'")
table = core.format_metrics_table(metrics, ["task", "protocol"], ["accuracy", "macro_f1", "auc"])
notebook.show_table(table, "This run, with 95% intervals.", source=this_run)
notebook.show_change_effect(settings, this_run)

# %% [markdown]
# ## The results
#
# When one class is much more common than the others, which is called *class imbalance*, accuracy has a high floor.

# %% jupyter={"source_hidden": true} tags=["remove-input"]
recorded_runs = [records.recorded_run("bioskinnet", name) for name in HEADLINE_CLASSIFIERS]
reported_runs = notebook.select_reported_records(settings, this_run, recorded_runs)
results = notebook.split_by_task(reported_runs)
published = claims.load_published_claims("bioskinnet")
caption = "The data (the paper's Table 2). Always predicting the majority class gets the accuracy in the last column."
notebook.show_task_classes(results, caption)


def get_model_name(result: notebook.TaskResult, classifier: str) -> str:
    """The name of MBABC with `classifier`. A record may hold its headline classifier only as "proposed"."""
    return name if (name := f"mbabc_{classifier}") in result.evaluations["strict"].models else "proposed"


def get_headline_name(result: notebook.TaskResult) -> str:
    """The classifier of the model "proposed" in `result`."""
    default = HEADLINE_CLASSIFIERS.get(result.dataset, "qsvm")
    return next((name for name in classifiers if get_model_name(result, name) == "proposed"), default)


# %% [markdown]
# ### Does our implementation work?
#
# The checks come first, because they decide what the rest can show. A run that has none used another reading of the colony:
# bounds of 0 and 1, a tenth of the dimensions in a move, and random scouts. That colony returns nearly a random half of the
# features, so its rows below say little about the paper's idea. Such a run also stopped its neural networks after 100
# epochs of Adam. On HAM10000 it evaluated 2,000 masks, and its headline classifier is the trilayer network.

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_validity_checks(reported_runs)
notebook.show_readings(results)

# %% [markdown]
# ### Convergence (Figures 4, 9 and 13)
#
# This is the cost on the rows that the search sees, so it says which optimiser is best at optimising, and nothing yet
# about new patients.

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_mask_convergence(results)

# %% [markdown]
# BMNABC's far guide is a mean of shrunken masks, which pulls towards dropping features; MBABC has no such pull. How fast
# either colony converges also depends on constants that the paper does not give, so this ranks our reading of each, not
# the authors' program.
#
# ### Selection bias: accuracy and reduction over the repeats (Figures 5–7, 10, 11 and 14)

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_search_histograms(results, ["mbabc", "bmnabc"])
notebook.show_search_box_plots(results)

# %% [markdown]
# Compare the first two columns. They are the same classifier with the same masks, on the rows that chose the mask and on
# rows that did not. The best of many noisy scores is partly chance, and chance does not carry over: this is *selection
# bias*. The rows without mutation are an *ablation study*, which removes the paper's own addition and keeps the rest.

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_search_optimism(results)

# %% [markdown]
# The paper's text gives ranges for its histograms. Where ours overlap them, the two agree.

# %% jupyter={"source_hidden": true} tags=["remove-input"]
caption = "Ranges over the repeats, beside those that the paper's text gives for its histograms."
notebook.show_published_ranges(results, published, caption)

# %% [markdown]
# ### Is the colony better than the baselines? (Table 5)
#
# Now the final classifier, on held-out images. A gain to the right of zero favours MBABC. A mask that has found the right
# features should beat a random mask of the same size.

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_selector_comparison(results, "mbabc")

# %% [markdown]
# ### The seven classifiers, with and without selection (Tables 4 and 6)
#
# With more than two classes, each rate is a *macro average*: the mean over the classes, taking each as positive in turn.

# %% jupyter={"source_hidden": true} tags=["remove-input"]
RATES = ["sensitivity", "specificity", "precision", "npv", "fdr", "fnr", "f1", "mcc"]
for result in results:
    model_pairs = {name: (get_model_name(result, name), f"all_features_{name}") for name in classifiers}
    notebook.show_classifier_rates(result, model_pairs, RATES, "MBABC")

# %% [markdown]
# The colony optimises the accuracy of five nearest neighbours. Does it help that classifier on held-out images?

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_wrapper_gains(results)

# %% [markdown]
# ### ROC curves, calibration and confusion matrices (Figures 8, 12 and 15)
#
# These show each dataset's headline classifier, under `strict`. An SVM gives no probabilities, so the
# calibration plots show the medium neural network. With several classes, the curves are *one-vs-rest*: melanoma, or else
# the rarest class, against all the others.

# %% jupyter={"source_hidden": true} tags=["remove-input"]
for result in results:
    classifier_name = get_headline_name(result)
    headline_models, mlp_models = (
        {get_model_name(result, name): "MBABC", f"all_features_{name}": "All features"}
        for name in (classifier_name, "medium_nn")
    )
    caption = (
        f"ROC curves, calibration and the confusion matrix on {result.title} ({CLASSIFIER_TITLES[classifier_name]})."
    )
    with notebook.use_source(result.record):
        evaluation = result.evaluations["strict"]
        notebook.show_classifier_panel(evaluation, headline_models, caption, calibration_models=mlp_models)

# %% [markdown]
# ### Sensitivity analysis: do our choices matter?
#
# Compare each row with the first to see what a choice changes, and the two columns to see what selection adds under it.
# The last three rows are optimistic, because test images helped to choose the mask, the classifier or the split.

# %% jupyter={"source_hidden": true} tags=["remove-input"]
ALTERNATIVE_TITLES = {
    "weaker": "A weaker backbone",
    "stronger": "A stronger backbone",
    "fine_tuned": "The backbone's last layers are trained",
    "entropy": "The fitness is the entropy of the errors",
    "half_masks": "A new mask selects half of the features",
    "longer": "Twice as many masks",
    "search_on_all_rows": "The search sees the test rows",
    "best_classifier": "The best of the seven classifiers",
    "best_split": "The best of the five splits",
}
controls = [f"all_features_{get_headline_name(item)}" for item in results]
notebook.show_alternatives(results, ALTERNATIVE_TITLES, "accuracy", controls)

# %% [markdown]
# ### Data leakage: what if the search sees the test rows?
#
# Expect the largest gap for the classifier that the search itself used, and on the smallest dataset. Where a search sees
# only a sample of a large dataset, few test rows are in that sample, and little can leak.

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_leakage_gaps(results)

# %% [markdown]
# ### Selection stability: does it find the same features twice?
#
# If some features really were the right ones, runs would agree on them more than chance does. The *Jaccard index*
# measures that agreement.

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_mask_stability(results, "mbabc")

# %% [markdown]
# ### The verdicts
#
# These are from the book's recorded runs on real images, whichever run this page reports.

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_paper_verdicts("bioskinnet")

# %% [markdown]
# The paper also gives its accuracy without selection. Comparing those rows shows how much of a gap arises before the
# colony does anything.


# %% jupyter={"source_hidden": true} tags=["remove-input"]
def compute_verdicts(result: notebook.TaskResult) -> pd.DataFrame:
    recalls = {f"recall_{index}": name for index, name in enumerate(result.evaluations["strict"].classes)}
    aliases = {f"recall_{name}": metric for metric, name in recalls.items()}
    verdicts = claims.compare_with_published(
        result.record, aliases | {f"mbabc_{get_headline_name(result)}": "proposed"}
    )
    verdicts = verdicts[verdicts["task"] == result.evaluations["strict"].task]
    return verdicts.replace({"metric": {metric: f"Recall, {name}" for metric, name in recalls.items()}})


if comparable_results := [item for item in results if item.dataset in HEADLINE_CLASSIFIERS]:
    with notebook.use_source([*reported_runs, notebook.PUBLISHED]):
        notebook.show_claim_verdicts(pd.concat(map(compute_verdicts, comparable_results), ignore_index=True))
else:
    notebook.show_markdown("The paper has no values for this run's dataset, so there is nothing to compare it with.")

# %% [markdown]
# One check needs no experiment. Accuracy is a mean of sensitivity and specificity, weighted by the prevalence $\pi$, so
# any three published values imply the fraction of melanomas among the test cases:
#
# $$\pi = \frac{\text{specificity} - \text{accuracy}}{\text{specificity} - \text{sensitivity}}$$

# %% jupyter={"source_hidden": true} tags=["remove-input"]
PREVALENCES = {"ph2": 40 / 200, "isic2016": 173 / 900}  # of PH2, and of the challenge's training set
is_best_model = published["model"] == "mbabc_" + published["dataset"].map(HEADLINE_CLASSIFIERS)
notebook.show_implied_prevalence(published[is_best_model & published["where"].str.contains("Table 4")], PREVALENCES)

# %% [markdown]
# The values fit a balanced test set, or balanced accuracy. The paper describes neither, so we cannot tell how these
# datasets were tested, and our runs keep their natural prevalence. The ISIC 2016 prevalence above is that of the
# challenge's training set. The text gives no class counts for its 1,145 images, so we do not audit those values.
#
# ### The entry for the scoreboard
#
# [The scoreboard](scoreboard.ipynb) runs MBABC, then the quadratic SVM with Platt scaling, on the same folds as the
# other papers' methods. Its control keeps every feature.


# %% jupyter={"source_hidden": true} mystnb={"code_prompt_show": "Show the entry"} tags=["scoreboard", "hide-cell"]
def scoreboard_entry(settings: Settings) -> records.ScoreboardMethod:
    return selection.build_scoreboard_method(
        "BioSkinNet",
        backbone=settings.backbone,
        image_size=settings.image_size,
        build_study=partial(build_study, settings=settings),
        optimizer=run_mbabc,
        classifier=CalibratedClassifierCV(make_classifiers(settings.seed)["qsvm"], ensemble=False),
    )


# %% [markdown]
# ## Deviations from the paper
#
# We worked from the paper's prose, without its table bodies, figures or Algorithm 1, which may settle some of the rows
# below. We chose the reading of the colony by its cost on training images.
#
# | What | The paper | Here | Why |
# |---|---|---|---|
# | Backbone | NASNet-Mobile, 1,056 features; MobileNet in its Section 3 | MobileNetV2, 1,280 features; also ResNet18 and ConvNeXt-T | Neither timm nor torchvision has NASNet-Mobile |
# | Fine-tuning | The last three layers are replaced and trained; the earlier ones stay frozen | None; also with the last eight layers trained | We take the features to come from the frozen layers |
# | Fitness | An entropy, with a threshold $\tau$ | $J$; also the entropy of the errors, with no threshold | As printed, the entropy is the same for every mask |
# | Classifier inside the search, and $\lambda$ | Not in the text we had | Five neighbours; 0.01 | The usual choices in wrapper selection |
# | Weights $\omega$ of features and sources | Not defined | 1 | Gives the standard bee colony |
# | Initial bounds, and the mutation rate | No values | 0 and 0.6; four bits on average | Lowest training cost in preliminary runs |
# | Dimensions in a move, and the scout | Two readings of each | All dimensions; the best source | Lowest training cost in preliminary runs |
# | Colony | Not in the text we had | 20 sources, limit 20, 4,000 masks | About 100 iterations |
# | BMNABC | Cited, not defined | As in a public MATLAB listing | We could not check the 2018 article |
# | Rows in a search | All training rows | At most 1,200 in the `laptop` profile | The time grows with their square |
# | Testing | 80/20 splits, with k-fold validation | Five 80/20 splits, pooled; also the best of them | It does not say which split gave its scores |
# | ISIC 2016 | 1,145 images | The available training and test images, pooled | The paper's selection is not given |
# | Classifier for three-class PH2 | Not named in the prose | Quadratic SVM | Its best for two classes |
#
# Each reported run lists its own deviations.

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_deviations(reported_runs)

# %% [markdown]
# ## Exercises
#
# **1.** The publisher's abstract of the paper reports 97.5% on three-class PH2. Suppose that this is one 80/20 split, with
# 39 of 40 test images correct. Write `compute_exact_interval`. How precise would that score be?

# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the solution"} tags=["hide-cell", "solution"]
from scipy.stats import binomtest


def compute_exact_interval(correct_count: int, image_count: int) -> tuple[float, float]:
    """The exact (Clopper-Pearson) 95% interval of an accuracy of `correct_count` in `image_count`."""
    return binomtest(correct_count, image_count).proportion_ci()


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the check and the result"} tags=["hide-cell", "check", "raises-exception"]
assert np.allclose(compute_exact_interval(10, 10), [0.025**0.1, 1]), (
    "With no error in 10, the bound solves p^10 = 0.025."
)
low, high = compute_exact_interval(39, 40)
assert np.isclose(high**40, 0.975), f"The upper bound for 39 of 40 solves p^40 = 0.975, but is {high}."
notebook.show_markdown(f"From {low:.1%} to {high:.1%}. Forty images cannot rank methods that differ by a few points.")

# %% [markdown]
# **2.** Does the bees' move favour removing features? Write `estimate_flip_rates`.


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the solution"} tags=["hide-cell", "solution"]
def estimate_flip_rates(omega: float, count: int, rng: np.random.Generator) -> tuple[float, float]:
    """The rates at which B(χ + `omega` φ (χ - partner)) turns a 1 into 0, and a 0 into 1, in `count` samples of φ.

    The partner has the opposite bit.
    """
    step = omega * rng.uniform(-1, 1, count)
    return float(np.mean(~binarize(1 + step))), float(np.mean(binarize(-step)))


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the check and the result"} tags=["hide-cell", "check", "raises-exception"]
rates = {omega: estimate_flip_rates(omega, 20_000, np.random.default_rng(0)) for omega in (0.4, 1, 1.5)}
for omega, expected in {0.4: 0, 1: 1 / 2, 1.5: 2 / 3}.items():  # a bit flips when 0.5 < |omega φ| < 1.5
    assert np.allclose(rates[omega], expected, atol=0.02), f"At omega={omega}, both rates must be near {expected:.2f}."
table = pd.DataFrame(rates, ["Removes a feature", "Adds a feature"]).T.rename_axis("Weight ω")
notebook.show_table(
    table, "No weight makes the move remove features more often than it adds them.", source=notebook.NO_DATA
)

# %% [markdown]
# **3.** Give the colony pure noise: 60 rows, 200 features and labels that mean nothing. Write `search_noise`. What
# accuracy does it report?


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the solution"} tags=["hide-cell", "solution"]
def search_noise(evaluations: int, seed: int) -> float:
    """The in-search accuracy of `selection.search_mask` with MBABC, on normal noise [60, 200] in two equal classes."""
    noise = np.random.default_rng(seed).normal(size=(60, 200))
    rows = np.arange(60)
    result = selection.search_mask(run_mbabc, compute_objective, noise, rows % 2, rows % 5, evaluations, seed + 1)
    return float(result["accuracy"])


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the check and the result"} tags=["hide-cell", "check", "raises-exception"]
first_accuracy = search_noise(evaluations=1, seed=0)
final_accuracy = search_noise(evaluations=1000, seed=0)
assert 0.25 < first_accuracy < 0.75, f"One random mask must score near 0.5, but scores {first_accuracy:.2f}."
assert final_accuracy > max(first_accuracy, 0.7), f"1,000 masks must overfit, but reach only {final_accuracy:.2f}."
notebook.show_markdown(
    f"{final_accuracy:.0%}, cross-validated, where the truth is 50%. A search's own score is never a test result."
)

# %% [markdown]
# ## Terms and sources
#
# This chapter's entries in the [glossary](../book/glossary.md) and the [bibliography](../book/bibliography.md).

# %% jupyter={"source_hidden": true} tags=["remove-input"]
terms = ["Feature selection", "Mask", "Wrapper method", "Metaheuristic", "Baseline", "Control", "Ablation study"]
notebook.show_entries("glossary", *terms, "Selection bias", "Nested cross-validation")
notebook.show_markdown("**Sources**")
notebook.show_entries("bibliography", "Akram 2025", "Beheshti 2018", "Karaboga 2005", "Ambroise 2002")
