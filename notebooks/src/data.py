# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Datasets and evaluation metrics
#
# Every number in this book depends on which images were used and how they were counted. This chapter introduces the
# public datasets, and reads the metrics of one simple model on them.
#
# **You will learn to:**
#
# - find the duplicate photographs within a dataset, and the overlap between two;
# - see what the papers' preprocessing does to an image;
# - read sensitivity, predictive values, ROC curves and calibration plots.

# %% mystnb={"code_prompt_show": "Show the parameters"} tags=["parameters", "hide-cell"]
profile = None  # demo, laptop, gpu or paper; by default demo, or laptop on real images. It sets parameters left at None
dataset = None  # the name of a published dataset, or the path of your own images
positive = None  # the positive class of your own images, if it cannot be inferred from the class names
image_column = None  # the column of your label table that names the images, if it is not detected
label_column = None  # the column of your label table that holds the labels, if it is not detected
group_column = None  # the column of your label table that holds patient ids, if it is not detected
others = None  # comma-separated datasets to compare it with; "at_hand" for the published ones that you have, or "none"
backbone = None  # the timm name of the frozen network that extracts features
image_size = None  # the side of the network's input, in pixels
planted = None  # the number of copies to plant for each transformation, to test the duplicate search
seed = None  # the random seed of the split, the planted copies and the bootstrap
frozen_batch_size = None  # the batch size of frozen networks; lower it if memory runs out
report_on = None  # "auto" shows the recorded runs under "The results" in place of a run on synthetic data
output_dir = None  # the directory for the run record; by default a new one under ./runs

# %% jupyter={"source_hidden": true} mystnb={"code_prompt_show": "Show the profiles"} tags=["settings", "hide-cell"]
from pydantic import Field

from derm_utils.core import ChapterSettings, CommaSeparated, read_parameters


class Settings(ChapterSettings):
    dataset: str = "ham10000"
    others: CommaSeparated[str] = ["at_hand"]
    backbone: str = "tf_efficientnetv2_b0.in1k"
    image_size: int = Field(224, ge=32, le=1024)
    planted: int = Field(100, ge=1)


PROFILES = {
    "demo": {"dataset": "drawn", "others": "none", "image_size": 64, "planted": 5},
    "laptop": {},
    "gpu": {},
    "paper": {},
}
settings = read_parameters(Settings, PROFILES, globals())

# %% jupyter={"source_hidden": true} mystnb={"code_prompt_show": "Show the imports"} tags=["imports", "hide-cell"]
import io
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from PIL import Image, ImageEnhance, ImageOps
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from derm_utils import core, notebook, plots, records, stats
from derm_utils.data import CATALOG, THUMBNAIL_SIZE, Augmentation, Dataset, Split, augment, decode_image, split_dataset
from derm_utils.data.groups import find_cached_duplicates, label_components, link_equal_values, link_listed_pairs
from derm_utils.data.load import load_chapter_dataset, load_external_datasets, read_chapter_source
from derm_utils.data.preprocessing import dull_razor, find_hair, median_filter, shades_of_grey
from derm_utils.data.samples import SAMPLE_CREDIT, load_sample_images
from derm_utils.models import extract_features

plots.use_style()

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.initialize_notebook(settings)

# %% [markdown]
# ## The findings

# %% jupyter={"source_hidden": true} tags=["remove-input"]
recorded = records.recorded_run("data", "ham10000")
if recorded:
    sizes = recorded.tables["sets"].set_index("name")
    overlaps = recorded.tables["overlap"].set_index(["name", "other"])
    kaggle_overlap = overlaps.loc["kaggle_melanoma", "ham10000"]
    notebook.show_markdown(
        "**The datasets are smaller than they look, and they are not independent.** HAM10000's "
        f"{sizes.loc['ham10000', 'images']:,} images form {sizes.loc['ham10000', 'groups']:,} groups, and "
        f"{overlaps.loc[('isic2016', 'isic2017'), 'images']:,} of ISIC 2016's {sizes.loc['isic2016', 'images']:,} "
        f"images are in ISIC 2017 too. The Kaggle dataset shares {kaggle_overlap['images']:,} images with HAM10000, and "
        f"labels {kaggle_overlap['positives']:,} of those malignant, so an image's source tells much about its class."
    )
    notebook.show_dataset_summary(
        recorded.tables["sets"],
        "The copies that this book used. A group is the images linked by a patient, a lesion or a duplicated "
        "photograph. ISIC 2016, 2019 and 2020 are partial copies.",
    )
else:
    notebook.show_markdown("No run on real images is recorded. `derm run data --profile laptop --record` records one.")

# %% [markdown]
# ## Dermoscopy
#
# Melanoma is a cancer of the skin's pigment cells. Found early, it can usually be cut out; found late, it is often
# fatal. The difficulty is that it looks much like a *nevus*, the ordinary mole, and most people have many of those.
#
# A *dermatoscope* is a magnifier with its own light. Fluid on the skin, or polarised light, removes the glare of the
# surface, so that the pigment and vessels beneath it show. Clinicians look for asymmetry, several colours, an irregular
# network of pigment, and a blue-white veil. A suspicious lesion is removed and examined under the microscope, which
# gives the most reliable label. Harmless-looking ones are labelled by follow-up or by experts' agreement.
#
# Photographs also show things that are no part of the lesion: hair, rulers, ink marks and the rim of the lens.

# %% jupyter={"source_hidden": true} tags=["hide-input"]
samples = load_sample_images(notebook.DISPLAY_SIZE)
if samples:
    notebook.show_sample_gallery(samples)
else:
    notebook.show_missing_samples()

# %% [markdown]
# ### Synthetic data
#
# The `demo` profile runs on **synthetic data**, generated by a program that imitates HAM10000's seven diagnoses. These
# caricatures let the book run anywhere, with no download. A score on them says nothing about melanoma.

# %% jupyter={"source_hidden": true} tags=["hide-input", "keep-output"]
notebook.show_synthetic_gallery()

# %% [markdown]
# ## The public datasets
#
# The images and their labels are the work of the clinicians credited below. [The manual](../book/manual/data.md) says
# how to get each dataset, and how to use your own images.

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_dataset_catalog()

# %% [markdown]
# All but DermNet are dermoscopic. They come mostly from clinics in Europe, Australia and the United States, and show
# mostly light skin. A model often does worse on images unlike those that it was trained on, which is called *domain
# shift*. Nothing in this book says how a model would do on dark skin, or on a phone's photograph.
#
# ## Groups, duplicates and overlap
#
# This run loads the dataset below, and compares it with any `others`. ISIC 2018 is left out, as it is HAM10000 again.

# %%
data = load_chapter_dataset(settings, size=settings.image_size)
notebook.show_problems(data)
default_names = [name for name in CATALOG if name not in ("isic2018", "dermnet")]
datasets = [data, *load_external_datasets(data, settings.others, default_names)]

example_cases = data.cases.drop_duplicates("group").groupby("label").head(5).sort_values("label")
example_images = [decode_image(path, notebook.DISPLAY_SIZE) for path in example_cases["path"]]
plots.image_grid(example_images, example_cases["diagnosis"].tolist(), columns=5)
notebook.show_figure("Some negative and some positive images of this run. Each is titled with its label.")


# %% [markdown]
# ### Images are not patients
#
# A clinic often photographs one lesion several times. Those images are one piece of evidence, not several, so they must
# stay on one side of a split: a *grouped split*. A *group* is all the images linked by a patient id, a lesion id, or a
# match from the [duplicate search](../book/manual/duplicates.md), which aligns two thumbnails and compares their fine
# texture. The same lesion can be in a challenge's training set and in its test set, under two ids.

# %% jupyter={"source_hidden": true} tags=["hide-input", "keep-output"]
notebook.show_duplicate_examples(data, samples)


# %% tags=["method"]
def summarize_dataset(data: Dataset) -> dict[str, object]:
    """Counts of images and groups, and of the official test images whose group is also in the training set."""
    train_groups = data.groups[data.cases["split"] == "train"]
    test_groups = data.groups[data.cases["split"] == "test"]
    return {
        "name": data.name,
        "images": len(data),
        "positive": data.classes[1],
        "positives": int(data.labels.sum()),
        "groups": len(np.unique(data.groups)),
        "largest_group": int(np.bincount(data.groups).max()),
        "test_images": len(test_groups),
        "test_with_relative": int(np.isin(test_groups, train_groups).sum()),
    }


def count_diagnoses(data: Dataset) -> pd.DataFrame:
    """Images and lesions of each diagnosis. Without lesion ids, duplicates of one photograph count as one lesion."""
    lesion_links = link_equal_values(data.cases["lesion"])
    duplicate_links = link_equal_values(data.cases["duplicate"].astype(str))
    lesions = pd.Series(label_components(len(data), lesion_links, duplicate_links))
    counts = lesions.groupby(data.cases["diagnosis"]).agg(images="size", lesions="nunique")
    return counts.sort_values("images", ascending=False).reset_index()


# %% [markdown]
# ### Validating the duplicate search
#
# Test the search where the answer is known. Plant transformed copies of some images, and see how many it matches to their
# originals.


# %% tags=["method"]
def compress_jpeg(image: Image.Image, quality: int) -> Image.Image:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=quality)
    return Image.open(buffer)


TRANSFORMS: dict[str, Callable[[Image.Image], Image.Image]] = {
    "halved in size": lambda image: image.reduce(2),
    "saved at JPEG quality 50": lambda image: compress_jpeg(image, 50),
    "mirrored": ImageOps.mirror,
    "rotated by 90°": lambda image: image.rotate(90),
    "darkened by a fifth": lambda image: ImageEnhance.Brightness(image).enhance(0.8),
    "rotated by 10° and cropped": lambda image: ImageOps.crop(image.rotate(10, Image.Resampling.BICUBIC), 20),
}


def make_transformed_thumbnail(path: str, transform: str) -> np.ndarray:
    image = TRANSFORMS[transform](Image.fromarray(decode_image(path, 224)))
    return np.asarray(image.resize((THUMBNAIL_SIZE, THUMBNAIL_SIZE), Image.Resampling.BILINEAR))


def detect_planted_copies(data: Dataset, copy_count: int, seed: int) -> pd.DataFrame:
    """For each transform: the copies planted, those matched to their original, and those matched to another group."""
    source_indices = np.random.default_rng(seed).permutation(len(data))[: copy_count * len(TRANSFORMS)]
    transforms = np.resize(list(TRANSFORMS), len(source_indices))
    copies = list(map(make_transformed_thumbnail, data.cases["path"].iloc[source_indices], transforms, strict=True))
    copy_indices = len(data) + np.arange(len(copies))

    pairs = find_cached_duplicates(np.concatenate([data.thumbnails, copies]))
    clusters = label_components(len(data) + len(copies), pairs)
    groups = np.r_[data.groups, data.groups[source_indices]]
    false_pairs = pairs[groups[pairs[:, 0]] != groups[pairs[:, 1]]]
    results = {
        "kind": transforms,
        "copies": 1,
        "found": clusters[copy_indices] == clusters[source_indices],
        "misjoined": np.isin(copy_indices, false_pairs),
    }
    return pd.DataFrame(results).groupby("kind", sort=False).sum().reset_index()


# %% [markdown]
# Then hide the publisher's ids, and see how many of the known repeats the search finds from the pixels alone, and how
# often it matches two lesions that cannot be the same.


# %% tags=["method"]
def compare_matches_with_ids(data: Dataset, published_pairs: np.ndarray) -> dict[str, int]:
    """Counts that compare the search's matches with the lesion ids and with `published_pairs`, indices [m, 2]."""
    pairs = find_cached_duplicates(data.thumbnails)
    clusters = label_components(len(data), pairs)
    cases = data.cases.astype({"age": str}).fillna("").replace("nan", "")

    def find_conflicts(column: str) -> np.ndarray:
        """For each pair, whether both values of `column` are known and differ."""
        first, second = cases[column].to_numpy()[pairs.T]
        return (first != second) & (first != "") & (second != "")

    is_other_lesion = find_conflicts("lesion")
    has_other_metadata = find_conflicts("diagnosis") | find_conflicts("sex") | find_conflicts("age")
    lesions = cases.assign(cluster=clusters).query("lesion != ''")
    return {
        "published_pairs": len(published_pairs),
        "published_found": int(np.equal(*clusters[published_pairs.T]).sum()),
        "repeat_views": int(lesions.duplicated("lesion").sum()),
        "repeat_views_found": int(lesions.duplicated(["lesion", "cluster"]).sum()),
        "pairs": len(pairs),
        "other_lesion": int(is_other_lesion.sum()),
        "contradicted": int((is_other_lesion & has_other_metadata).sum()),
    }


# %% [markdown]
# ### Overlap between datasets
#
# The ISIC challenges drew on one growing archive, and others have compiled their datasets from it. So *external
# validation*, a test on a second dataset, may in fact be a test on the training images. One search over all the datasets
# finds what they share.


# %% tags=["method"]
def count_overlap(datasets: list[Dataset]) -> pd.DataFrame:
    """For each two datasets: how many images of one match an image of the other, and how many of those are positive."""
    cases = pd.concat([data.cases.assign(name=data.name) for data in datasets], ignore_index=True)
    unique_indices = np.flatnonzero(~cases["path"].duplicated())  # two datasets may refer to the same file
    thumbnails = np.concatenate([data.thumbnails for data in datasets])[unique_indices]
    pairs = unique_indices[find_cached_duplicates(thumbnails)]
    cases["cluster"] = label_components(len(cases), link_equal_values(cases["path"]), pairs)
    rows = []
    for name, dataset_cases in cases.groupby("name", sort=False):
        for other_name, other_cases in cases[cases["name"] != name].groupby("name", sort=False):
            matched_labels = dataset_cases["label"][dataset_cases["cluster"].isin(other_cases["cluster"])]
            rows.append((name, other_name, len(matched_labels), int(matched_labels.sum())))
    return pd.DataFrame(rows, columns=["name", "other", "images", "positives"])


# %%
_, manifest = read_chapter_source(settings)
published_pairs = link_listed_pairs(data.cases["image"], manifest.copies)
tables = {
    "sets": pd.DataFrame(map(summarize_dataset, datasets)),
    "views": count_diagnoses(data),
    "planted": detect_planted_copies(data, settings.planted, settings.seed),
    "search": pd.DataFrame([compare_matches_with_ids(data, published_pairs)]),
    "overlap": count_overlap(datasets),
}

# %% [markdown]
# ## Preprocessing and data augmentation
#
# The papers clean their images in three ways. None of them learns from other images, so they are safe before a split.
#
# - **Hair removal** (DullRazor) finds long, thin, dark lines and *inpaints* them: it fills them in from the skin beside
#   them.
# - **Colour constancy** (shades of grey) estimates the colour of the lamp as $e_c = (\operatorname{mean} I_c^6)^{1/6}$
#   for each channel $c$, and divides it out. Skin loses its pink along with the lamp's tint.
# - **A median filter** replaces each pixel by the median of its 3×3 neighbourhood, which removes specks.
#
# **Data augmentation** makes new training images by flips, rotations and changes of contrast. It belongs after the split,
# as [the next chapter](leakage.ipynb) shows. Here is each step on three images with much hair.

# %% jupyter={"source_hidden": true} tags=["hide-input", "keep-output"]
if samples and data.is_synthetic:
    candidates = samples.pixels
    source = "isic2017"
    credit = SAMPLE_CREDIT
else:
    candidates = np.stack([decode_image(path, notebook.DISPLAY_SIZE) for path in data.cases["path"][:60]])
    source = data
    credit = ""
hair_fractions = np.array([find_hair(image).mean() for image in candidates])
originals = candidates[np.argsort(-hair_fractions, kind="stable")[:3]]
augmentation = Augmentation(flips=True, rotation=30, contrast=0.2, noise=0.02)
generator = torch.Generator().manual_seed(settings.seed)
steps = {
    "original": originals,
    "DullRazor": dull_razor(originals),
    "shades of grey": shades_of_grey(originals),
    "median filter": median_filter(originals),
    "augmented": augment(torch.from_numpy(originals), augmentation, generator).numpy(),
}
plots.image_grid(np.concatenate(np.stack([*steps.values()], axis=1)), [*steps] * len(originals), columns=len(steps))
notebook.show_figure(
    f"Three images with hair, before and after each step. Every step starts from the original. {credit}", source=source
)
if data.is_synthetic and not samples:
    notebook.show_missing_samples()


# %% [markdown]
# ## A baseline by transfer learning: the linear probe
#
# *Transfer learning* reuses a network that was trained on one task, here ImageNet's everyday photographs, for another.
# The network is frozen and turns each image into a vector of features, and logistic regression turns that into a
# probability. This is a *linear probe*, the plain baseline that any new method should beat. It is fitted on the training
# groups, and its threshold is set on the validation groups so as to detect 95% of their positives.
#
# ![Photographs are joined into groups, and whole groups are split. A frozen network gives features, a linear probe fitted on the training groups gives a probability, and a threshold set on the validation groups gives a decision.](../book/figures/data.svg)


# %% tags=["method"]
def fit_probe(features: np.ndarray, labels: np.ndarray, split: Split) -> tuple[Pipeline, float]:
    """The fitted probe and its threshold."""
    probe = make_pipeline(StandardScaler(), LogisticRegression(alpha=100, max_iter=1000))
    probe.fit(features[split.train], labels[split.train])
    validation_scores = probe.predict_proba(features[split.validation])[:, 1]
    return probe, stats.sensitivity_threshold(labels[split.validation], validation_scores, target=0.95)


# %%
features = extract_features(settings.backbone, data.pixels)
split = split_dataset(data, "strict", settings.seed)
notebook.show_small_sample_note(data.labels[split.validation], data.groups[split.validation])
probe, threshold = fit_probe(features, data.labels, split)
test_scores = probe.predict_proba(features[split.test])[:, 1]
predictions = {
    "probe_at_half": records.apply_threshold(test_scores, 0.5),
    "linear_probe": records.apply_threshold(test_scores, threshold),
}
evaluations = [records.build_evaluation(data, split.test, "strict", predictions)]
this_run = records.finish_run("data", settings, datasets, evaluations, tables)
notebook.show_change_effect(settings, this_run)

# %% [markdown]
# ## The results

# %% jupyter={"source_hidden": true} tags=["remove-input"]
(report,) = notebook.select_reported_records(settings, this_run, [recorded])
if report is not recorded:
    notebook.show_dataset_summary(report.tables["sets"], "The datasets of this run.")

# %% [markdown]
# ### Class imbalance and repeat images
#
# *Class imbalance* means that some classes have far more images than others. The fraction of the images that are positive
# is the *prevalence*.

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_class_distribution(report.tables["views"], report.dataset)

# %% [markdown]
# A dataset's prevalence is its collectors' choice. Melanoma is far rarer among the lesions that a family doctor sees than
# in any of the public datasets.
#
# ### The accuracy of the duplicate search

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_duplicate_search_accuracy(report.tables["planted"], report.tables["search"].iloc[0], report.dataset)

# %% [markdown]
# ### The overlap matrix

# %% jupyter={"source_hidden": true} tags=["remove-input"]
if len(report.tables["overlap"]):
    notebook.show_dataset_overlap(report.tables["overlap"], report.tables["sets"]["name"])
else:
    notebook.show_markdown("This run has one dataset. Name more with `others`.")

# %% [markdown]
# ### Sensitivity and specificity
#
# A threshold turns the probability into a decision, which is right or wrong in four ways. A melanoma is a *true positive*
# (TP) if it is detected, and a *false negative* (FN) if it is missed. Any other lesion is a *false positive* (FP) if it is
# flagged, and a *true negative* (TN) if it is not. The table of those four counts is the *confusion matrix*.
#
# | Metric | Formula | The question it answers |
# |---|---|---|
# | Sensitivity, or recall | TP / (TP + FN) | Of the melanomas, how many are detected? |
# | Specificity | TN / (TN + FP) | Of the other lesions, how many are predicted negative? |
# | Precision | TP / (TP + FP) | Of the positive predictions, how many are correct? |
# | F1 | 2 TP / (2 TP + FP + FN) | Are precision and sensitivity both high? |
# | Accuracy | (TP + TN) / all | Of all the predictions, how many are correct? |

# %% jupyter={"source_hidden": true} tags=["remove-input"]
evaluation = report.evaluation("strict")
prediction = evaluation.models["linear_probe"]
probe_metrics = stats.all_metrics(evaluation.label, prediction.score, prediction.predicted)
threshold_titles = {"probe_at_half": "threshold 0.5", "linear_probe": f"threshold {prediction.threshold:.3f}"}
notebook.show_threshold_comparison(report, "strict", threshold_titles)

# %% [markdown]
# Both rows are the same linear probe. Under class imbalance, the threshold with the better accuracy is usually the one that
# misses more melanomas, so accuracy alone says little. Never read a sensitivity without its specificity.
#
# ### ROC curves and AUC
#
# The ROC curve shows every threshold at once, each as an *operating point*. Lowering the threshold moves you up and to the
# right: more true positives, and more false positives. The area under the curve, the **AUC**, is the chance that a random
# melanoma scores above a random other lesion, so guessing gets 0.5. It depends on neither the threshold nor the
# prevalence. The precision–recall curve does depend on prevalence, and shows what a positive prediction is worth.

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_classifier_panel(
    evaluation,
    {"linear_probe": "linear probe"},
    "The probe's ROC curve and its precision–recall curve, with 95% bands. The dots mark the two thresholds, and the "
    "grey lines are what guessing gets.",
    panels=["roc", "precision_recall"],
    operating_points=threshold_titles,
)

# %% [markdown]
# The bands are 95% *confidence intervals*. They come from the *bootstrap*, which resamples the test groups with
# replacement, and show how much the curve would move with other patients.
#
# ### The decision threshold
#
# The model stays the same while you slide. Watch what each further true positive costs in false positives.

# %% jupyter={"source_hidden": true} tags=["hide-input"]
notebook.show_threshold_selector(evaluation, "linear_probe", "linear probe", "The linear probe on the test images.")

# %% [markdown]
# ### Prevalence and predictive value
#
# A patient does not ask how many melanomas a test detects, but whether *this* positive result is correct. That
# probability, the *positive predictive value*, follows from Bayes' rule, and falls with the prevalence $\pi$ although the
# model has not changed:
#
# $$\text{PPV} = \frac{\pi \cdot \text{sensitivity}}{\pi \cdot \text{sensitivity} + (1 - \pi)(1 - \text{specificity})}$$

# %% jupyter={"source_hidden": true} tags=["hide-input"]
caption = f"The linear probe at {threshold_titles['linear_probe']}, if its sensitivity and specificity carry over."
notebook.show_prevalence_selector(probe_metrics["sensitivity"], probe_metrics["specificity"], caption)

# %% [markdown]
# ### Calibration
#
# A model is *calibrated* if, of the cases that it gives 0.3, three in ten are positive. AUC cannot see this: below,
# cubing the probabilities keeps their order, and so the AUC, and spoils their meaning. The **Brier score**, the mean of
# $(p - y)^2$, does see it, and lower is better.

# %% jupyter={"source_hidden": true} tags=["remove-input"]
variants = {"linear probe": prediction, "cubed": replace(prediction, score=prediction.score.astype(float) ** 3)}
rows = {name: stats.all_metrics(evaluation.label, item.score, item.predicted) for name, item in variants.items()}
notebook.show_table(pd.DataFrame(rows).T[["auc", "brier", "ece"]].rename_axis("Scores"), "The same ranking, twice.")
notebook.show_classifier_panel(
    replace(evaluation, models=variants),
    {"linear probe": "linear probe", "cubed": "its probabilities cubed"},
    "Observed rates against predicted probabilities, for the probe and for its cubed probabilities. The bars are 95% "
    "intervals.",
    panels=["calibration"],
)

# %% [markdown]
# A calibrated model follows the diagonal. Read the counts beneath the plot: a point that rests on a handful of cases can
# be far off by chance.
#
# ## Exercises
#
# **1.** Write `compute_precision` from Bayes' rule. Keep the probe's sensitivity and specificity at the threshold that the
# validation set chose. What is its precision where half of the lesions are positive, one in ten, and one in a hundred?


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the solution"} tags=["hide-cell", "solution"]
def compute_precision(sensitivity: float, specificity: float, prevalence: float) -> float:
    """The fraction of positive predictions that are correct at `prevalence`, or NaN if there are none."""
    true_positives = prevalence * sensitivity
    predicted_positives = true_positives + (1 - prevalence) * (1 - specificity)
    return true_positives / predicted_positives if predicted_positives else np.nan


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the check and the result"} tags=["hide-cell", "check", "raises-exception"]
assert np.isclose(compute_precision(0.9, 0.8, 0.1), 1 / 3), "Of 100 lesions, 9 are true and 18 are false positives."
assert np.isclose(compute_precision(0.6, 1.0, 0.01), 1), "Without false positives, the precision is 1."
precisions = {
    f"{prevalence:.0%}": compute_precision(probe_metrics["sensitivity"], probe_metrics["specificity"], prevalence)
    for prevalence in (0.5, 0.1, 0.01)
}
notebook.show_table(
    pd.Series(precisions).rename_axis("Prevalence").to_frame("Precision"),
    "The precision of one model at three prevalences. The rarer the disease, the more of its alarms are false.",
    source=report,
)

# %% [markdown]
# **2.** Check the meaning of the AUC. Write `compute_concordance`, which compares every positive test case with every
# negative one, and counts.


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the solution"} tags=["hide-cell", "solution"]
def compute_concordance(labels: np.ndarray, scores: np.ndarray) -> float:
    """The fraction of positive-negative pairs in which the positive case scores higher. A tie counts as a half."""
    differences = scores[labels == 1, None] - scores[labels == 0]
    return float((differences > 0).mean() + (differences == 0).mean() / 2)


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the check and the result"} tags=["hide-cell", "check", "raises-exception"]
worked_concordance = compute_concordance(np.array([0, 0, 1, 1]), np.array([0.1, 0.4, 0.4, 0.8]))
assert np.isclose(worked_concordance, 3.5 / 4), "Of these four pairs, three are in order and one is tied."
concordance = compute_concordance(evaluation.label, prediction.score)
assert np.isclose(concordance, probe_metrics["auc"]), "The concordance should equal the area under the ROC curve."
notebook.show_markdown(
    f"The positive case scores higher in {core.format_number(concordance, 4)} of the pairs, with ties as halves. "
    f"The AUC is {core.format_number(probe_metrics['auc'], 4)}."
)

# %% [markdown]
# **3.** Copy every test image five times. What happens to the AUC's interval if you resample images? And groups? Write
# `bootstrap_repeated_auc`, with the help of `stats.metric_intervals`.


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the solution"} tags=["hide-cell", "solution"]
def bootstrap_repeated_auc(
    labels: np.ndarray, scores: np.ndarray, groups: np.ndarray | None, copy_count: int
) -> pd.Series:
    """The AUC's value, ci_low and ci_high with `copy_count` copies of each case. Without `groups`, rows are resampled."""
    labels, scores = (np.tile(values, copy_count) for values in (labels, scores))
    repeated_groups = None if groups is None else np.tile(groups, copy_count)
    return stats.metric_intervals(labels, scores, labels, group=repeated_groups, metrics=["auc"]).loc["auc"]


# %% jupyter={"outputs_hidden": true, "source_hidden": true} mystnb={"code_prompt_show": "Show the check and the result"} tags=["hide-cell", "check", "raises-exception"]
def compare_intervals(labels: np.ndarray, scores: np.ndarray, groups: np.ndarray) -> pd.DataFrame:
    intervals = {
        "No copies, by group": bootstrap_repeated_auc(labels, scores, groups, 1),
        "Five copies, by image": bootstrap_repeated_auc(labels, scores, None, 5),
        "Five copies, by group": bootstrap_repeated_auc(labels, scores, groups, 5),
    }
    table = pd.DataFrame(intervals).T
    columns = {"AUC": core.format_estimates(table), "Width": table["ci_high"] - table["ci_low"]}
    return pd.DataFrame(columns).rename_axis("Resampling")


toy_labels = np.arange(100) % 2
widths = compare_intervals(toy_labels, np.random.default_rng(0).normal(toy_labels), np.arange(100))["Width"].to_numpy()
assert np.isclose(widths[1] / widths[0], 5**-0.5, atol=0.08), "By image, the width should shrink by the root of five."
assert np.isclose(widths[2] / widths[0], 1, atol=0.1), "By group, copies should leave the width as it was."
notebook.show_table(
    compare_intervals(evaluation.label, prediction.score, evaluation.group),
    "The AUC's 95% interval before and after copying. Copies add no evidence, so a narrower interval is wrong.",
    source=report,
)

# %% [markdown]
# ## Terms and sources
#
# This chapter's entries in the [glossary](../book/glossary.md) and the [bibliography](../book/bibliography.md).

# %% jupyter={"source_hidden": true} tags=["remove-input"]
notebook.show_entries(
    "glossary",
    "Melanoma",
    "Nevus",
    "Dermoscopy",
    "Group",
    "Features",
    "Transfer learning",
    "Linear probe",
    "Class imbalance",
    "Threshold",
    "Sensitivity",
    "Specificity",
    "Predictive value",
    "Prevalence",
    "ROC curve",
    "AUC",
    "Calibration",
    "Brier score",
    "Confidence interval",
    "Bootstrap",
)
notebook.show_markdown("**Sources**")
notebook.show_entries(
    "bibliography",
    "Tschandl 2018",
    "Gutman 2016",
    "Codella 2018",
    "Combalia 2019",
    "Rotemberg 2021",
    "Mendonça 2013",
    "Abhishek 2025",
    "Lee 1997",
    "Finlayson 2004",
)
