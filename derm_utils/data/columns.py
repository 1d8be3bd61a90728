"""The column vocabulary of label tables and prediction tables, and the normalisation of their cells."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from itertools import product
from typing import Literal

import pandas as pd

from derm_utils.core.errors import DermError
from derm_utils.core.tables import ROW_NAME_HEADER, normalize_column_name
from derm_utils.data.manifest import format_truncated_list, normalize_text, parse_split_name
from derm_utils.data.tasks import get_label_kind

type Role = Literal["image", "label", "lesion", "patient", "split", "fold", "age", "sex", "site"]


def _append_suffixes(*words: str) -> list[str]:
    suffixes = ["", "_id", "_name", "_number", "_num", "_no", "_nr", "_code", "_ref", "_file", "_filename", "_path"]
    return [word + suffix for word, suffix in product(words, [*suffixes, "s"])]


# The headers of each role, in order of preference.
COLUMN_ALIASES: dict[Role, list[str]] = {
    "image": [
        *_append_suffixes("image", "img", "file", "photo", "picture"),
        *("isic_id", "path", *_append_suffixes("derm", "dermoscopic", "dermoscopy"), "id", "name"),
    ],
    "label": [
        *("label", "labels", "class", "class_name", "class_label", "target", "diagnosis", "dx", "diagnostic"),
        *("benign_malignant", "ground_truth", "melanoma", "is_melanoma", "malignant", "is_malignant", "category", "y"),
        *("y_true", "true_label", "true_class", "truth", "actual", "gt", "disease"),
    ],
    "lesion": _append_suffixes("lesion", "case"),
    "patient": [
        *_append_suffixes("patient", "subject", "participant", "person", "pat"),
        *("pid", "mrn", "group", "group_id", "groups"),
    ],
    "split": ["split", "set", "subset", "partition"],
    "fold": [*_append_suffixes("fold", "kfold", "cv_fold"), "tfrecord", "seed", "repeat", "run", "epoch"],
    "age": ["age", "age_approx", "patient_age"],
    "sex": ["sex", "gender"],
    "site": [
        *("site", "localization", "localisation", "location", "anatom_site_general", "body_site"),
        *("anatom_site_general_challenge", "anatom_site_1", "region"),
    ],
}
# The `expected` argument of `read_table`. Aliases that are also common cell values would make a data row a header.
HEADER_NAMES = [
    spelling
    for alias in [*COLUMN_ALIASES["image"], *COLUMN_ALIASES["label"]]
    if alias not in ("melanoma", "malignant", "y", "derm", "dermoscopic", "dermoscopy", "disease")
    for spelling in (alias, alias.replace("_", ""))
]
MISSING_VALUE_PATTERN = re.compile(r"[-–—?]*|n[/.]?a|#n/a|#.*[!?]|<na>|nan|null|none|unknown|missing")
MIN_ONE_HOT_FRACTION = 0.9  # of the rows; the others have no class or several
MAX_SPLIT_VALUES = 20  # of distinct cells in a split column
MAX_PATIENTS_PER_LESION_ID = 2  # an id that more patients use is a counter within each patient
_ROW_ID_PATTERN = re.compile(r"(.*_)?(id|idx|index)|unnamed:.*|(sample|row)_?(id|name|number|no)?|n[or]\.?|number|#")
_ID_HEADER_PATTERNS = {
    "patient": r".*(patient(en)?|subject|participant)(u{0,2}id|key|hash|nr|number)(hash|anon)?"
    r"|pa[cz]iente(id)?|(id|num)patient",
    "lesion": r".*lesion(u{0,2}id|key|hash|nr|number)|idlesion",
}
_INDICATOR_VALUES = {
    **dict.fromkeys(["1", "true", "yes", "x"], True),
    **dict.fromkeys(["0", "false", "no", ""], False),
}


def normalize_header(header: str) -> str:
    """Return the lower-case letters and digits of `header`, without any text in parentheses."""
    return re.sub(r"\(.*?\)|[\W_]", "", normalize_column_name(header))


_RANK_BY_KEY = {
    role: {key: rank for rank, key in enumerate(dict.fromkeys(map(normalize_header, aliases)))}
    for role, aliases in COLUMN_ALIASES.items()
}


def get_alias_rank(header: str, role: Role) -> int:
    """Return the position of `header` among the aliases of `role`, or their count if it is not one."""
    return _RANK_BY_KEY[role].get(normalize_header(header), len(_RANK_BY_KEY[role]))


def match_columns(headers: Iterable[str], role: Role) -> list[str]:
    """Return those of `headers` that are aliases of `role`, in order of preference.

    Other headers of a patient or lesion id, such as "anon_patient_uid", follow the aliases.
    """
    pattern = _ID_HEADER_PATTERNS.get(role)
    matches = [
        header
        for header in headers
        if (key := normalize_header(header)) in _RANK_BY_KEY[role] or (pattern and re.fullmatch(pattern, key))
    ]
    return sorted(matches, key=lambda header: get_alias_rank(header, role))


def is_identifier_column(header: str) -> bool:
    """Return whether `header` names an image, a patient, a lesion, a split, a fold, a seed or a row number."""
    roles: tuple[Role, ...] = ("image", "patient", "lesion", "split", "fold")
    is_row_id = _ROW_ID_PATTERN.fullmatch(normalize_column_name(header)) is not None
    return is_row_id or header == ROW_NAME_HEADER or any(match_columns([header], role) for role in roles)


def is_image_header(header: str) -> bool:
    """Return whether `header` is an alias of the image column other than `id` and `name`, which may denote anything."""
    return bool(match_columns([header], "image")) and normalize_header(header) not in ("id", "name")


def is_group_id_header(header: str) -> bool:
    """Return whether `header` states that it is a patient's or lesion's id, as `case_no` does and `case` does not."""
    is_group = bool(match_columns([header], "patient") or match_columns([header], "lesion"))
    return is_group and normalize_header(header).endswith(("id", "no", "nr", "num", "number", "code"))


def holds_diagnoses(cells: pd.Series) -> bool:
    """Return whether most of `cells` [n] are recognised diagnoses."""
    names = map_distinct(cells.iloc[:: max(1, len(cells) // 200)], normalize_cell)
    is_diagnosis = map_distinct(names, get_label_kind).isin(["melanoma", "malignant", "benign"])
    return bool((is_diagnosis | (names == "malignant")).mean() > 0.5)


def match_id_columns(table: pd.DataFrame, role: Role) -> list[str]:
    """Return `match_columns` of `table` for `role`, less any column, such as `lesion` or `group`, of diagnoses.

    A diagnosis with a number, such as "benign_12", is an id.
    """
    headers = match_columns(table.columns, role)
    return [
        header for header in headers if not holds_diagnoses(table[header].mask(table[header].str.contains(r"\d"), ""))
    ]


def parse_split_cell(cell: str) -> str:
    """Return the split that `cell` denotes: "train", "validation", "test" or ""."""
    return parse_split_name(normalize_cell(cell))


def find_split_columns(table: pd.DataFrame) -> list[str]:
    """Return the headers of `table` that are aliases of the split, then any other whose cells name several splits."""
    aliases = match_columns(table.columns, "split")
    return aliases + [
        header
        for header in table.columns.drop(aliases)
        if len(values := table[header].unique()) <= MAX_SPLIT_VALUES
        and len(set(map(parse_split_cell, values)) - {""}) > 1
    ]


def find_column(headers: Iterable[str], name: str) -> str | None:
    """Return the one of `headers` that equals `name`, exactly or else but for case and separators, or None."""
    matches = [header for header in headers if normalize_column_name(header) == normalize_column_name(name)]
    return name if name in matches else next(iter(matches), None)


def require_column(headers: Iterable[str], name: str, option: str) -> str:
    """Return `find_column(headers, name)`. If there is none, raise a DermError that names the flag `option`."""
    headers = list(headers)
    if (header := find_column(headers, name)) is None:
        raise DermError(f"{option} {name!r} is not among the columns: {format_truncated_list(headers, 30)}.")
    return header


def map_distinct(cells: pd.Series, function: Callable[[str], str]) -> pd.Series:
    """Return `function` of each of `cells` [n]. It is called once for each distinct cell, in order of appearance."""
    return cells.map({cell: function(cell) for cell in cells.unique().tolist()}).astype(str)


def normalize_cell(cell: str) -> str:
    """Return `cell` in lower case, without trailing punctuation or zero decimals, or "" if it is a missing value."""
    text = normalize_text(unicodedata.normalize("NFKC", cell)).rstrip(".,;")
    text = re.sub(r"^\+?([-−]?\d+)([.,]0{1,2}|\.0*)?(e\+0+)?$", r"\1", text).replace("−", "-")
    return "" if MISSING_VALUE_PATTERN.fullmatch(text) else text


def normalize_id(cell: str) -> str:
    """Return a key that is equal for "P01" and "p01", and for "007", "7" and "7.0", or "" for a missing value."""
    return re.sub(r"^0+(?=\d+$)", "", normalize_cell(cell))


def unify_ids(cells: pd.Series) -> pd.Series:
    """Return the ids `cells` [n], each spelt as the first with the same `normalize_id`, and missing values as ""."""
    spelling_by_key = {"": ""}
    return map_distinct(cells, lambda cell: spelling_by_key.setdefault(normalize_id(cell), cell))


def qualify_lesion_ids(patients: pd.Series, lesions: pd.Series) -> pd.Series:
    """Return `lesions` [n], in which an id that several of `patients` [n] use becomes "patient/lesion".

    An id that also occurs without a patient could be either of two patients' lesions, so it is unchanged and links
    them. That does not apply to a counter, such as "1", which would link nearly all patients.
    """
    patient_counts = patients.mask(patients == "").groupby(lesions).transform("nunique")
    is_complete = (patients != "").groupby(lesions).transform("all")
    is_reused = (patient_counts > MAX_PATIENTS_PER_LESION_ID) | (is_complete & (patient_counts > 1))
    return lesions.mask(is_reused & (patients != "") & (lesions != ""), patients + "/" + lesions)


def find_one_hot_columns(table: pd.DataFrame) -> list[str]:
    """Return the headers of `table` that encode one class a row as 0 and 1, or [] if none of them names a diagnosis."""
    body = table.iloc[: max(1, len(table) - 1)]  # the last row may hold totals
    indicators = {
        header: _parse_indicators(table[header])
        for header in table.columns
        if not is_identifier_column(header)
        and all(normalize_cell(cell) in _INDICATOR_VALUES for cell in body[header].unique())
    }
    if not any(map(get_label_kind, indicators)):
        return []
    # Diagnoses come first. A column such as `biopsied` overlaps them, which lowers the count of rows with one class.
    selected = set()
    class_counts = pd.Series(0, index=table.index)
    for header in sorted(indicators, key=lambda header: not get_label_kind(header)):
        if (class_counts + indicators[header] == 1).sum() >= (class_counts == 1).sum():
            selected.add(header)
            class_counts += indicators[header]
    is_one_hot = len(selected) > 1 and (class_counts == 1).mean() >= MIN_ONE_HOT_FRACTION
    return [header for header in indicators if header in selected] if is_one_hot else []


def decode_one_hot(table: pd.DataFrame) -> pd.Series:
    """Return the header [n] of the one cell in each row of `table` that is 1, true, yes or x, or "" if not one is."""
    indicators = pd.DataFrame({header: _parse_indicators(table[header]) for header in table.columns})
    return indicators.idxmax(axis=1).where(indicators.sum(axis=1) == 1, "").astype(str)


def _parse_indicators(cells: pd.Series) -> pd.Series:
    return cells.isin([cell for cell in cells.unique() if _INDICATOR_VALUES.get(normalize_cell(cell))])
