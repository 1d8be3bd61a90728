"""Map diagnoses to a task's labels: melanoma against the rest, malignant against benign, or all classes."""

import difflib
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from derm_utils.core.errors import DermError
from derm_utils.data.manifest import format_count, format_truncated_list, normalize_text

Task = Literal["melanoma", "malignant", "all"]

_MELANOMA_QUALIFIERS = (
    "malignant|invasive|nodular|acral|lentiginous|amelanotic|cutaneous|superficial|spreading|lentigo|maligna|in|situ"
    "|insitu|metastatic|metastasis|nos|desmoplastic|mucosal|na?evoid|spitzoid|subungual|primary|recurrent|type|ssm|nm|alm"
    r"|lmm|mel|melanocytic|proliferations|less|more|than|to|mm|breslow|thin|thick|associated with a na?evus|\d+(mm)?"
)
# A name is matched in lower case with its punctuation replaced by spaces, and the first matching pattern is used.
# "positive" and "negative" are labels that do not name a disease.
LABEL_KIND_PATTERNS = {
    "negative": r"0|no|false|neg(ative)?|others?|rest|(non|not|no) ?(mel|melanomas?)",
    "positive": r"1|yes|true|pos(itive)?|malign(ant)?|(skin )?cancer(ous)?",
    "melanoma": rf"mel|mm|lentigo maligna|(({_MELANOMA_QUALIFIERS}) )*melanomas?( ({_MELANOMA_QUALIFIERS}))*",
    "malignant": r"bcc|scc|sccka|ak|ack|akiec|mal oth|(solar or )?actinic keratos[ie]s|bowen( ?s)? disease"
    r"|(basal|squamous) cell carcinomas?( (nos|in situ|invasive|nodular|superficial))?",
    "benign": r"benign( .*)?|normal|healthy|(non|not|no) ?(malignant|cancer(ous)?)|nv|nev|bkl|df|vasc|sk|sek|moles?"
    r"|ben oth|inf|melanosis|((common|atypical|dysplastic|melanocytic|blue|spitz|dermal|compound|junctional|clark"
    r"|reed|reed or|congenital|combined|recurrent) )*na?ev(us|i)"
    r"|(seborrho?eic|lichenoid|pigmented benign) keratos[ie]s|(solar )?lentigo( nos| simplex)?|dermatofibromas?"
    r"|vascular lesions?|(ha?em)?angiomas?",
}


class AmbiguousLabelsError(DermError):
    """The images are labelled, but the labels do not determine the classes of the requested task."""


@dataclass(frozen=True)
class TaskLabels:
    """A task's class names, and `labels` [n], which index them."""

    classes: tuple[str, ...]
    labels: np.ndarray
    warnings: tuple[str, ...] = ()


def get_label_kind(name: str) -> str:
    """Return the key of LABEL_KIND_PATTERNS that the label `name` matches, or "" if it is not recognised."""
    if re.fullmatch(r"[-+]?\d+", name):
        return {"0": "negative", "-1": "negative", "1": "positive"}.get(name, "")
    words = re.sub(r"[\W_]+", " ", name.lower()).strip()
    return next((kind for kind, pattern in LABEL_KIND_PATTERNS.items() if re.fullmatch(pattern, words)), "")


def label_cases(
    cases: pd.DataFrame, label_kinds: dict[str, str], task: Task | None, positive: str | None
) -> TaskLabels:
    """Label each of `cases` for `task` from its diagnosis.

    `label_kinds` overrides `get_label_kind`. `positive` lists the positive diagnoses, separated by commas.
    """
    names = sorted(set(cases["diagnosis"]))
    if len(names) == 1:
        raise AmbiguousLabelsError(f"There is only one class: {_format_labels(cases, names)}. At least two are needed.")
    if task == "all" and len(names) > 2:
        return TaskLabels(tuple(names), pd.Index(names).get_indexer(pd.Index(cases["diagnosis"])).astype(np.int64))
    kind_by_name = {name: label_kinds.get(name) or get_label_kind(name) for name in names}
    if positive:
        positive_names = parse_positive_names(positive, names)
        classes = ("other", " + ".join(positive_names))
    else:
        positive_names, classes = _infer_positive_names(cases, kind_by_name, task)
    if len(positive_names) in (0, len(names)):
        only_class = classes[1] if positive_names else classes[0]
        raise AmbiguousLabelsError(
            f"There is only one class in this task: all of {_format_labels(cases, names)} count as {only_class}."
        )

    warnings: tuple[str, ...] = ()
    unknown_names = [name for name in names if not kind_by_name[name]]
    if len(names) == 2:
        classes = (next(name for name in names if name not in positive_names), positive_names[0])
    elif unknown_names and not positive:
        warnings = (f"Unrecognised labels, counted as not melanoma: {_format_labels(cases, unknown_names)}.",)
    return TaskLabels(classes, cases["diagnosis"].isin(positive_names).to_numpy(dtype=np.int64), warnings)


def parse_positive_names(
    positive: str, names: list[str], normalize: Callable[[str], str] = normalize_text
) -> list[str]:
    """Return those of the labels `names` that `positive` lists, separated by commas, compared after `normalize`."""
    name_by_key = {normalize(name): name for name in names}
    parts = positive.split(",")
    selected_names = set()
    while parts:
        # A label such as "melanoma, nos" has a comma itself, so the longest match is used.
        keys = [normalize(",".join(parts[:count])) for count in range(1, len(parts) + 1)]
        count = max((count for count, key in enumerate(keys, 1) if key in name_by_key), default=0)
        if not count:
            labels = format_truncated_list(names, 30)
            raise DermError(f"The positive class {keys[0]!r} is not among the labels: {labels}.")
        selected_names.add(name_by_key[keys[count - 1]])
        parts = parts[count:]
    return sorted(selected_names)


def _infer_positive_names(
    cases: pd.DataFrame, kind_by_name: dict[str, str], task: Task | None
) -> tuple[list[str], tuple[str, str]]:
    """Return the positive diagnoses and the two class names. Raise if a diagnosis could be in either class."""

    def select_names(*kinds: str) -> list[str]:
        return [name for name, kind in kind_by_name.items() if kind in kinds]

    if select_names("melanoma") and task != "malignant":
        # Any other diagnosis is negative, unless it could be another name for melanoma.
        ambiguous_names = select_names("positive") + [name for name in select_names("") if _may_be_melanoma(name)]
        positive_names = select_names("melanoma")
        classes = ("other", "melanoma")
    else:
        ambiguous_names = select_names("")
        if len(kind_by_name) > 2 and select_names("melanoma", "malignant"):
            ambiguous_names += select_names("negative")
        positive_names = select_names("melanoma", "malignant", "positive")
        classes = ("benign", "malignant")
        if task == "melanoma" and select_names("malignant") and not ambiguous_names:
            labels = _format_labels(cases, list(kind_by_name))
            raise AmbiguousLabelsError(f"No class is melanoma: {labels}. Name another with `positive`.")
    if ambiguous_names:
        raise AmbiguousLabelsError(
            f"The positive class is unclear: {_format_labels(cases, ambiguous_names)} could be in either class. "
            f"The labels are: {format_truncated_list(kind_by_name, 30)}. Name the positive ones, "
            "separated by commas: `--positive NAME` for derm data check, `-p positive NAME` for derm run."
        )
    return positive_names, classes


def resembles_melanoma(name: str) -> bool:
    """Return whether the label `name` contains, abbreviates or misspells "melanoma"."""
    pattern = r"melanom|\bmel\b|^(l?mm?|ssm|nm|alm|mis)$"
    return bool(re.search(pattern, name.lower()) or difflib.get_close_matches(name.lower(), ["melanoma"], cutoff=0.75))


def _may_be_melanoma(name: str) -> bool:
    is_vague = re.search(r"malig|cancer|suspic|uncertain|indetermin|^\W*\d+\W*$", name.lower()) is not None
    return is_vague or resembles_melanoma(name)


def _format_labels(cases: pd.DataFrame, names: list[str]) -> str:
    """List each of `names` with its image count and its first three cases."""
    descriptions = []
    for name in names[:10]:
        origins = cases["origin"][cases["diagnosis"] == name]
        descriptions.append(f"{name!r} ({format_count(len(origins), 'image')}: {format_truncated_list(origins, 3)})")
    return format_truncated_list(descriptions + names[10:])
