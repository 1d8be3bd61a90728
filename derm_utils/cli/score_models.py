"""Find the models in a user's table, and compute each one's score for the positive class."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
lazy from scipy.special import softmax

from derm_utils.cli.score_cells import has_fractions, has_numbers, parse_scores
from derm_utils.cli.score_labels import Labels, make_ambiguous_label_error, read_classes
from derm_utils.core.errors import DermError
from derm_utils.core.tables import normalize_column_name
from derm_utils.data.columns import (
    find_column,
    is_group_id_header,
    is_identifier_column,
    match_columns,
    normalize_header,
    require_column,
)
from derm_utils.data.manifest import format_truncated_list
from derm_utils.data.tasks import get_label_kind
from derm_utils.stats.metrics import are_probabilities

MAX_MODELS = 50
MIN_ROWS_FOR_PATTERN = 20  # in fewer rows, a pattern such as "no score is below 0.5" may be chance
SUM_TOLERANCE = 0.02  # class probabilities that are rounded to two decimals still sum to 1 within this
_SCORE_HEADER_PATTERN = re.compile(r"score|prob|pred|logit|rating|risk|conf")
_PREDICTED_HEADER_PATTERN = re.compile(r"pred|label|class|hat$")
_MEASUREMENT_HEADERS = {"loss", "correct", "iscorrect", "threshold", "weight", "time", "seconds", "diameter", "entropy"}


@dataclass
class ModelScores:
    """Each model's `scores` [n] for the positive class, the table's `columns` that gave them, and `notes` on how."""

    scores: dict[str, np.ndarray]
    columns: list[str]
    notes: list[str] = field(default_factory=list)


def _is_score_column(cells: pd.Series) -> bool:
    header = str(cells.name)
    is_metadata = any(match_columns([header], role) for role in ("age", "sex", "site"))
    if is_metadata or is_group_id_header(header) or normalize_header(header) in _MEASUREMENT_HEADERS:
        return False
    return has_fractions(cells) if is_identifier_column(header) else has_numbers(cells)


def list_score_columns(table: pd.DataFrame, models: str | None, excluded: Collection[str]) -> list[str]:
    """The columns of `table` that `models` lists, separated by commas, or else its numeric ones not in `excluded`."""
    if models is not None:
        names = [models] if find_column(table.columns, models) else models.split(",")
        headers = list(dict.fromkeys(require_column(table.columns, name.strip(), "--models") for name in names))
    else:
        headers = [header for header in table.columns if header not in excluded and _is_score_column(table[header])]
    if len(headers) > MAX_MODELS:
        contents = "pixels, not scores" if all("pixel" in header.lower() for header in headers[1:-1]) else "scores"
        raise DermError(
            f"{len(headers):,} columns hold {contents}; the limit is {MAX_MODELS} models. Select some with --models."
        )
    return headers


def _split_class_name(header: str, labels: Labels) -> tuple[str, str] | None:
    """The rest of `header` and the class that it names, as in ("prob", "mel") for "prob_MEL"."""
    words = re.findall(r"[^\W\d_]+|\d+", normalize_column_name(header))
    label_names = {name.replace("_", " ") for name in [*labels.positive_names, *labels.negative_names]}
    matches = []
    for start in range(len(words)):
        for stop in range(start + 1, len(words) + 1):
            name = " ".join(words[start:stop])
            if name in label_names or name.isdigit() or get_label_kind(name):
                priority = (not name.isdigit(), stop - start, start)
                matches.append((priority, " ".join(words[:start] + words[stop:]), name))
    return max(matches)[1:] if matches else None


def _sum_to_one(scores: Mapping[str, np.ndarray], headers: Collection[str]) -> bool:
    values = np.array([scores[header] for header in headers])
    return are_probabilities(values) and np.allclose(values.sum(0), 1, rtol=0, atol=SUM_TOLERANCE)


def _find_class_columns(scores: Mapping[str, np.ndarray], labels: Labels) -> list[dict[str, str]]:
    """For each model that has a column for each class, the class name by header."""
    classes_by_prefix: dict[str, dict[str, str]] = defaultdict(dict)
    unmatched_headers = []
    for header in scores:
        if parts := _split_class_name(header, labels):
            classes_by_prefix[parts[0]][header] = parts[1]
        else:
            unmatched_headers.append(header)
    models = []
    for prefix, classes in classes_by_prefix.items():
        unknown_classes = {header: header for header in unmatched_headers if prefix in normalize_column_name(header)}
        if unknown_classes and _sum_to_one(scores, classes | unknown_classes):
            classes |= unknown_classes
        # model_0 and model_1, or pretrained_true and pretrained_false, are two models unless they sum to 1.
        is_generic = all(
            name.isdigit() or get_label_kind(name) in ("positive", "negative") for name in classes.values()
        )
        are_logits = re.search(r"logits?( class)?$", prefix) is not None
        if len(classes) > 1 and (not is_generic or are_logits or _sum_to_one(scores, classes)):
            models.append(classes)
    if not models and len(labels.is_positive) >= MIN_ROWS_FOR_PATTERN and _sum_to_one(scores, scores):
        return [{header: header for header in scores}] if len(scores) > 1 else []
    return models


def _merge_class_columns(result: ModelScores, labels: Labels) -> None:
    """Replace the class columns of each model in `result` by its probability of the positive class."""
    for classes in _find_class_columns(result.scores, labels):
        description = f"{format_truncated_list(classes)} are one model's scores for each class"
        positive_names = labels.find_positive_names(classes.values())
        if positive_names is None:
            raise DermError(
                f"the columns {description}, and it is unclear which predicts "
                f"{', '.join(labels.positive_names)!r}. Name that column with --models."
            )
        values = np.array([result.scores.pop(header) for header in classes])
        is_positive = np.array([name in positive_names for name in classes.values()])
        probabilities = values if are_probabilities(values) else softmax(values, axis=0)
        name = "+".join(header for header, class_name in classes.items() if class_name in positive_names)
        total = probabilities[is_positive].sum(0)
        result.scores[name] = total / max(1, total.max())  # rounded or one-vs-rest probabilities can sum to over 1
        transform = "" if probabilities is values else ", after a softmax"
        result.notes.append(f"{description}. It is scored by {name}{transform}.")


def _find_decision_columns(table: pd.DataFrame, labels: Labels) -> dict[str, np.ndarray]:
    """For each column of `table` that holds class names and is not the label, whether they are positive [n]."""
    decisions = {}
    for header in table.columns:
        names = None if header in labels.columns or is_identifier_column(header) else read_classes(table[header])
        if names is not None and names.nunique() > 1 and (positive_names := labels.find_positive_names(names.unique())):
            decisions[header] = names.isin(positive_names).to_numpy()
    return decisions


def _is_threshold_of(is_positive: np.ndarray, score: np.ndarray) -> bool:
    return bool(score[is_positive].min(initial=np.inf) > score[~is_positive].max(initial=-np.inf))


def _convert_confidences(result: ModelScores, table: pd.DataFrame, labels: Labels) -> None:
    """Convert each confidence of the predicted class in `result` to a probability of the positive class."""
    headers = list(table.columns)
    decisions = _find_decision_columns(table, labels)
    predicted_indices = [
        headers.index(header) for header in decisions if _PREDICTED_HEADER_PATTERN.search(header.lower())
    ]
    for name, score in result.scores.items():
        if not are_probabilities(score) or not has_fractions(table[name]):
            continue
        if not predicted_indices:
            if score.min() >= 0.5 and len(score) >= MIN_ROWS_FOR_PATTERN:
                result.notes.append(
                    f"{name}: no score is below 0.5. If it is the confidence of the predicted class, and not the "
                    "probability of the positive one, these results are invalid."
                )
            continue
        header = headers[predicted_indices[np.abs(np.subtract(predicted_indices, headers.index(name))).argmin()]]
        class_count = max(table[header].str.casefold().nunique(), len(labels.positive_names + labels.negative_names))
        # The most probable of k classes has at least 1/k, and a class with over 0.5 is the one that is predicted.
        if score.min() < 1 / class_count or not (score[~decisions[header]] > 0.5).any():
            continue
        if class_count > 2:
            raise DermError(
                f"column {name!r} is the confidence of the predicted class in {header!r}. With more than two classes, "
                "that does not give the probability of the positive one. Export that probability."
            )
        if not _is_threshold_of(decisions[header], score):
            result.scores[name] = np.where(decisions[header], score, 1 - score)
            result.notes.append(
                f"{name} is the confidence of the predicted class in {header!r}. It is converted to the probability "
                "of the positive class."
            )


def _convert_class_indices(result: ModelScores, table: pd.DataFrame, labels: Labels) -> None:
    """Among more than two classes, convert each predicted class index in `result` to 1 if it is positive, or 0."""
    names = {*labels.positive_names, *labels.negative_names}
    for header in result.scores if len(names) > 2 else []:
        classes = read_classes(table[header]) if _PREDICTED_HEADER_PATTERN.search(header.lower()) else None
        if classes is not None and classes.isin(names).all() and not classes.isin(["0", "1"]).all():
            result.scores[header] = classes.isin(labels.positive_names).to_numpy(dtype=float)
            result.notes.append(f"{header} holds predicted classes. It is scored as 1 for a positive class, or else 0.")


def _remove_integer_columns(result: ModelScores, table: pd.DataFrame) -> None:
    """Beside fractional scores, remove the columns of counts and sizes, and those of a model's thresholded scores."""
    integer_headers = [name for name in result.scores if name in table and not has_fractions(table[name])]
    fractional_scores = [score for name, score in result.scores.items() if name not in integer_headers]
    for header in integer_headers if fractional_scores else []:
        values = result.scores[header]
        if set(np.unique(values)) <= {0, 1}:
            is_model = bool(values.all() or not values.any())
            is_model = is_model or not any(_is_threshold_of(values == 1, score) for score in fractional_scores)
            reason = "is another column's score after a threshold"
        else:
            is_model = bool(_SCORE_HEADER_PATTERN.search(header.lower())) and not re.search(
                "label|class", header.lower()
            )
            reason = "holds only integers"
        if not is_model:
            del result.scores[header]
            result.columns.remove(header)
            result.notes.append(f"{header} {reason}, so it is not read as a model. --models can select it.")


def check_labels_are_not_predictions(
    table: pd.DataFrame, labels: Labels, scores: Mapping[str, np.ndarray]
) -> list[str]:
    """Notes on each of `scores` [n] that equals `labels` after a threshold of 0.5, as a column of predictions would.

    Raises DermError if another column of `table` could then be the true labels.
    """
    names = [name for name, score in scores.items() if np.array_equal(score >= 0.5, labels.is_positive)]
    if not names or len(labels.is_positive) < MIN_ROWS_FOR_PATTERN:
        return []
    for header, is_positive in _find_decision_columns(table, labels).items():
        if "pred" not in header.lower() and not np.array_equal(is_positive, labels.is_positive):
            raise make_ambiguous_label_error(labels.columns[0], header)
    return [
        f"{name} >= 0.5 equals column {labels.columns[0]!r} in every row. If that column holds predictions, give the "
        "true labels with --label-column or --labels."
        for name in names
    ]


def read_model_scores(
    table: pd.DataFrame, labels: Labels, models: str | None, excluded: Collection[str]
) -> ModelScores:
    """The scores for the positive class of `labels` of each model in `table`.

    `models` lists the columns, separated by commas. If it is None, they are detected among those not in `excluded`.
    """
    headers = list_score_columns(table, models, excluded)
    if not headers:
        raise DermError(
            f"no column holds a model's scores. The columns are: {format_truncated_list(table.columns, 30)}. "
            "Name them with --models. If the label column holds the predictions, give the true labels with --labels."
        )
    result = ModelScores({header: parse_scores(table[header]) for header in headers}, headers)
    _convert_confidences(result, table, labels)
    _convert_class_indices(result, table, labels)
    if models is None:
        _merge_class_columns(result, labels)
        _remove_integer_columns(result, table)
    return result
