"""Nested cross-validation of a feature search and of the classifiers that use its mask.

Under `strict`, folds keep groups whole, and the test rows are the task's held-out fold at its natural prevalence. Under
`paper`, folds are by image, and the test rows are the sample's held-out fold. Under both, the search and any
fine-tuning see training rows only.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler
from sklearn.utils import resample

from derm_utils.core.cache import compute_cached_arrays
from derm_utils.core.folds import map_folds
from derm_utils.core.progress import track_progress
from derm_utils.data.dataset import Dataset
from derm_utils.data.splits import Protocol, assign_folds
from derm_utils.records.evaluation import build_evaluation
from derm_utils.records.record import Evaluation, Prediction
from derm_utils.selection.controls import fit_and_predict, make_reducer
from derm_utils.selection.fine_tuning import FineTuner, FineTuningResult
from derm_utils.selection.scorer import NEIGHBOR_COUNT
from derm_utils.selection.search import Objective, Optimizer, SearchResult, search_mask

INNER_FOLD_COUNT = 5
ModelSpec = tuple[str, BaseEstimator]  # a selector's name, and the classifier that is fitted on its features


@dataclass(frozen=True)
class Trial:
    """One train/test split, its `features` [images, features], and each optimiser's `search_mask` result for it.

    `fine_tuning` is set if the features come from a network that was trained on `train_indices`.
    """

    protocol: Protocol
    repeat: int
    train_indices: np.ndarray
    test_indices: np.ndarray
    features: np.ndarray
    fine_tuning: FineTuningResult | None = None
    search_results: dict[str, SearchResult] = field(default_factory=dict)

    @property
    def masks(self) -> dict[str, np.ndarray]:
        """Each optimiser's best mask [features]."""
        return {name: result["mask"] for name, result in self.search_results.items()}


@dataclass(frozen=True, kw_only=True)
class Study:
    """The data and search settings of a feature-selection experiment.

    Attributes:
        data: The labels and groups, and the pixels if `features` is a `FineTuner`.
        features: The features of every image in `data` [images, features], or what learns them in each split.
        task_indices: The images that `strict` tests on.
        sample_indices: The sorted subset of `task_indices` that may be trained on.
        objective: The cost that every search minimises.
        evaluation_budget: The number of masks that a search may evaluate.
        max_search_rows: A search sees a stratified subsample of at most this many rows.
        fold_count: The number of outer folds.
        seed: The seed of the splits. Repeat `k` trains and searches with `seed + k`.
    """

    data: Dataset
    features: np.ndarray | FineTuner
    task_indices: np.ndarray
    sample_indices: np.ndarray
    objective: Objective
    evaluation_budget: int
    max_search_rows: int
    fold_count: int
    seed: int

    def make_split(self, protocol: Protocol, repeat: int) -> tuple[np.ndarray, np.ndarray]:
        """The training and test indices of `repeat`. Every `fold_count` repeats form one newly shuffled partition."""
        indices = self.sample_indices if protocol == "paper" else self.task_indices
        partition_index, test_fold = divmod(repeat, self.fold_count)
        fold = assign_folds(self.data, indices, protocol, self.fold_count, self.seed + partition_index)
        test_indices = indices[fold == test_fold]
        return np.setdiff1d(self.sample_indices, test_indices), test_indices

    def make_trial(self, protocol: Protocol, repeat: int, train_indices: np.ndarray, test_indices: np.ndarray) -> Trial:
        """A trial with no search yet. If `features` is a `FineTuner`, it is fitted on `train_indices`."""
        if isinstance(self.features, np.ndarray):
            return Trial(protocol, repeat, train_indices, test_indices, self.features)
        result = self.features.fit(
            self.data,
            sample_indices=self.sample_indices,
            train_indices=train_indices,
            test_indices=test_indices,
            protocol=protocol,
            seed=self.seed + repeat,
        )
        return Trial(protocol, repeat, train_indices, test_indices, result.features, result)

    def make_trials(self, protocol: Protocol, repeat_count: int | None = None) -> list[Trial]:
        """`make_trial` on the first `repeat_count` splits of `protocol`. The default is one cross-validation."""

        def make_repeat(repeat: int) -> Trial:
            return self.make_trial(protocol, repeat, *self.make_split(protocol, repeat))

        return map_folds(make_repeat, range(repeat_count or self.fold_count), f"{protocol} features")

    def run_searches(
        self, trials: Sequence[Trial], optimizers: Mapping[str, Optimizer], *, sees_test_rows: bool = False
    ) -> list[Trial]:
        """Copies of `trials` with the results of `optimizers`, each of which is cached on its own.

        Controls match the first optimiser. With `sees_test_rows`, which is data leakage, a search sees the whole
        sample, and the test rows outside the sample are dropped.
        """

        def search_trial(trial: Trial) -> Trial:
            indices = trial.train_indices
            if sees_test_rows:
                indices = self.sample_indices
                trial = replace(trial, test_indices=np.intersect1d(trial.test_indices, indices))
            arguments = (*self.get_search_data(trial, indices), self.evaluation_budget, self.seed + trial.repeat)
            search_results = {
                name: compute_cached_arrays(search_mask, optimizer, self.objective, *arguments)
                for name, optimizer in optimizers.items()
            }
            return replace(trial, search_results=search_results)

        return map_folds(search_trial, trials, f"{trials[0].protocol} searches")

    def get_search_data(self, trial: Trial, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The standardised features, labels and inner folds of a search on the images `indices` of `trial`."""
        fold = assign_folds(self.data, indices, trial.protocol, INNER_FOLD_COUNT, self.seed)
        positions = self._subsample_positions(indices)
        features = StandardScaler().fit_transform(trial.features[indices[positions]])
        return features, self.data.labels[indices[positions]], fold[positions]

    def predict_test_rows(self, trial: Trial, selector: str, classifier: BaseEstimator) -> dict[str, np.ndarray]:
        """The cached `fit_and_predict` result on `trial`. `selector` names one of its optimisers, or a control."""
        rng = np.random.default_rng([self.seed, trial.repeat])
        indices = trial.train_indices
        reducer = make_reducer(selector, trial.masks, len(indices), rng)
        training_data = trial.features[indices], self.data.labels[indices], self.data.groups[indices]
        test_features = trial.features[trial.test_indices]
        return compute_cached_arrays(fit_and_predict, reducer, classifier, *training_data, test_features)

    def evaluate_models(self, trials: Sequence[Trial], models: Mapping[str, ModelSpec]) -> Evaluation:
        """The predictions of `models` on the first `fold_count` of `trials`, which test every image once."""
        trials = trials[: self.fold_count]
        protocol = trials[0].protocol
        predictions = {}
        for name, (selector, classifier) in track_progress(models.items(), f"{protocol} classifiers"):
            outputs = [self.predict_test_rows(trial, selector, classifier) for trial in trials]
            score = np.concatenate([output["score"] for output in outputs])
            predicted = np.concatenate([output["predicted"] for output in outputs])
            predictions[name] = Prediction(round_scores(score), predicted)
        test_indices = np.concatenate([trial.test_indices for trial in trials])
        fold = np.concatenate([np.full(len(trial.test_indices), trial.repeat) for trial in trials])
        return build_evaluation(self.data, test_indices, protocol, predictions, fold)

    def compute_held_out_accuracy(self, trial: Trial, selector: str) -> float:
        """The test accuracy of the search's k-NN classifier with the mask of `selector`.

        It is comparable with the accuracy in the search: the classifier has as many training rows, and test rows from
        the sample only.
        """
        train_indices = trial.train_indices[self._subsample_positions(trial.train_indices)]
        test_indices = np.intersect1d(trial.test_indices, self.sample_indices)
        matched_trial = replace(trial, train_indices=train_indices, test_indices=test_indices)
        output = self.predict_test_rows(matched_trial, selector, KNeighborsClassifier(NEIGHBOR_COUNT))
        return float(np.mean(output["predicted"] == self.data.labels[test_indices]))

    def _subsample_positions(self, indices: np.ndarray) -> np.ndarray:
        """At most `max_search_rows` positions in `indices`, stratified by class."""
        positions = np.arange(len(indices))
        if len(indices) <= self.max_search_rows:
            return positions
        return resample(
            positions,
            replace=False,
            n_samples=self.max_search_rows,
            stratify=self.data.labels[indices],
            random_state=self.seed,
        )


def round_scores(score: np.ndarray) -> np.ndarray:
    """Round `score` to four decimals as float32, so that a record compresses well.

    Scores near 0 or 1 keep three significant digits of their distance from it, because ties would lower an AUC.
    """
    bound = (score > 0.5).astype(float)
    offset = score - bound
    scale = 10 ** np.maximum(4, 2 - np.floor(np.log10(np.abs(offset) + 1e-40)))
    return (bound + np.round(offset * scale) / scale).astype(np.float32)
