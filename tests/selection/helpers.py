"""Helpers for the tests of feature selection and of the two chapters that use it."""

from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.metrics import roc_auc_score

from derm_utils.core.hashing import compute_hash
from derm_utils.data.dataset import Dataset
from derm_utils.models.features import extract_features
from derm_utils.selection.controls import CONTROLS
from derm_utils.selection.planted import planted_problem
from derm_utils.selection.search import search_mask


def compute_error_rate(accuracy, selected_fraction):
    return 1 - accuracy


def hash_fitted_models(study, optimizers, classifiers, train_indices, test_indices):
    """The hash of the `strict` masks, and of every selector's and classifier's outputs on the training rows."""
    (trial,) = study.run_searches([study.make_trial("strict", 0, train_indices, test_indices)], optimizers)
    trial = replace(trial, test_indices=train_indices)
    models = [(selector, classifiers[0]) for selector in [*optimizers, *CONTROLS]]
    models += [(next(iter(optimizers)), classifier) for classifier in classifiers[1:]]
    return compute_hash(trial.masks, [study.predict_test_rows(trial, *model) for model in models])


def hash_leaky_search(study, optimizer, train_indices, test_indices):
    trial = study.make_trial("strict", 0, train_indices, test_indices)
    (trial,) = study.run_searches([trial], {"proposed": optimizer}, sees_test_rows=True)
    return compute_hash(trial.search_results)


def compute_strict_auc(study, optimizer, classifier):
    trials = study.run_searches(study.make_trials("strict"), {"proposed": optimizer})
    evaluation = study.evaluate_models(trials, {"model": ("proposed", classifier)})
    return roc_auc_score(evaluation.label, evaluation.get_ranking_score("model"))


def make_dataset(labels, groups=None, pixels=None):
    """A dataset of `labels` [n], in which each image is its own group by default."""
    indices = np.arange(len(labels))
    cases = pd.DataFrame(
        {"image": indices.astype(str), "label": labels, "group": indices if groups is None else groups}
    )
    classes = tuple("abc"[: max(labels) + 1])
    return Dataset("toy", "binary" if len(classes) == 2 else "multiclass", classes, cases, pixels, thumbnails=None)


def check_search_at_row_limit(optimizer, objective, backbone, settings, *, expected_width, expected_density):
    """Search `settings.search_rows` rows of the width of `backbone`, on which every feature separates the classes."""
    rng = np.random.default_rng(0)
    images = rng.integers(0, 256, (2, settings.image_size, settings.image_size, 3), np.uint8)
    feature_count = extract_features(backbone, images).shape[1]
    indices = np.arange(settings.search_rows)
    labels = indices % 2
    features = rng.standard_normal((len(labels), feature_count), np.float32) + np.float32(labels)[:, None]
    result = search_mask(optimizer, objective, features, labels, indices % 5, evaluations=2, seed=0)
    assert feature_count == expected_width
    assert abs(result["mask"].mean() - expected_density) < 0.1
    assert result["accuracy"] > 0.99


def uses_global_rng(function):
    """Whether calling `function` advances NumPy's global generator, which makes its result uncacheable."""
    initial_state = str(np.random.get_state())  # noqa: NPY002
    function()
    return str(np.random.get_state()) != initial_state  # noqa: NPY002


def fit_on_planted_problem(classifier):
    features, labels, _ = planted_problem(0)
    return clone(classifier).fit(features[:30, :4], labels[:30])
