"""The manifest of a dataset, which is built before any image is opened, and the index that maps ids to files."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import pandas as pd

from derm_utils.data.images import SUFFIXES, UNSUPPORTED_SUFFIXES, find_files, separate_images_and_masks

# `origin` identifies a case in messages: its file, or its id and row number.
COLUMNS = ["image", "path", "diagnosis", "split", "lesion", "patient", "mask", "age", "sex", "site", "origin"]
NO_IDS_WARNING = (
    "There are no patient or lesion ids, so only copies of one photograph are grouped. Other images of one patient or "
    "lesion can be on both sides of a split, even under `strict`, and that data leakage inflates the test scores."
)
_SPLIT_WORDS = {"train": "train(ing)?", "validation": "val|valid|validation|dev", "test": "test(ing)?|hold.?out"}
_SPLIT_PATTERNS = {
    split: re.compile(rf"({words})([_\- ]?(set|data|images))?", re.IGNORECASE) for split, words in _SPLIT_WORDS.items()
}
_WORD_PATTERN = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")


@dataclass(frozen=True)
class ColumnOptions:
    """The headers of a label table's `image`, `label` and `group` (patient) columns. One that is None is detected."""

    image: str | None = None
    label: str | None = None
    group: str | None = None


@dataclass
class Manifest:
    """Labelled images (`cases`, with the text columns COLUMNS), and the problems detected while listing them."""

    cases: pd.DataFrame
    copies: list[tuple[str, str]] = field(default_factory=list)  # pairs of ids that the publisher lists as duplicates
    label_kinds: dict[str, str] = field(default_factory=dict)  # overrides `get_label_kind` for these diagnoses
    problems: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.cases = self.cases.reindex(columns=COLUMNS).astype(object).fillna("").astype(str).reset_index(drop=True)

    @property
    def has_ids(self) -> bool:
        """Whether any case has a patient or a lesion id."""
        return bool((self.cases[["patient", "lesion"]] != "").any(axis=None))

    def report_exclusion(self, reason: str, names: list[str]) -> None:
        """Record that the images `names` are excluded for `reason`."""
        if names:
            count = format_count(len(names), "image")
            self.problems.append(f"{count} left out ({reason}): {format_truncated_list(names)}.")
            self.left_out += [f"{name}: {reason}" for name in names]

    def exclude_cases(self, reason: str, is_excluded: pd.Series) -> None:
        """Remove the cases where `is_excluded` is true, and report them with `reason`."""
        self.report_exclusion(reason, self.cases["origin"][is_excluded].tolist())
        self.cases = self.cases[~is_excluded].reset_index(drop=True)


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun` in the singular or plural, as in "1,200 images"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_truncated_list(items: Iterable[object], limit: int = 10, separator: str = ", ") -> str:
    """Join the first `limit` of `items` with `separator`, and state how many are omitted."""
    texts = [str(item) for item in items]
    return separator.join(texts[:limit]) + (f" and {len(texts) - limit:,} more" if len(texts) > limit else "")


def escape_control_characters(text: str) -> str:
    """Escape the unprintable characters of `text`, except line feeds, so that a terminal does not interpret them."""
    return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)


def normalize_text(text: str) -> str:
    """Return `text` in lower case and Unicode NFC, with whitespace collapsed."""
    return " ".join(unicodedata.normalize("NFC", text).lower().split())


def parse_split_name(name: str) -> str:
    """Return the split that a directory or cell `name` such as "Training set" denotes, or ""."""
    return next((split for split, pattern in _SPLIT_PATTERNS.items() if pattern.fullmatch(name.strip())), "")


def find_split_word(name: str) -> str:
    """Return the one split that the words of `name`, such as "bcn_20k_train", denote, or "" if none or several do."""
    splits = set(map(parse_split_name, _WORD_PATTERN.findall(name))) - {""}
    return splits.pop() if len(splits) == 1 else ""


def _remove_split_words(name: str) -> str:
    if parse_split_name(name):
        return ""
    return _WORD_PATTERN.sub(lambda word: "" if parse_split_name(word[0]) else word[0], name).strip("_- ")


def remove_image_suffix(name: str) -> str:
    """Return `name` without its extension, if that is the extension of an image format."""
    stem, dot, suffix = name.rpartition(".")
    return stem if dot + suffix.lower() in SUFFIXES + UNSUPPORTED_SUFFIXES else name


def _normalize_stem(stem: str) -> str:
    """Spreadsheets drop leading zeros, so 007 and 7 have the same key."""
    key = normalize_text(stem)
    return key.lstrip("0") if key.isdecimal() else key


class FileIndex:
    """The files, images and masks below the directory `root`, listed once."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.files = find_files(root)
        self.images, masks = separate_images_and_masks(self.files, root)
        self._depth = len(root.parts)
        self._images_by_stem: dict[str, list[Path]] = defaultdict(list)
        self._masks_by_stem: dict[str, dict[Path, Path]] = defaultdict(dict)  # then by directory
        for path in sorted(self.images, key=lambda path: path.suffix.lower() not in SUFFIXES):
            self._images_by_stem[_normalize_stem(path.stem)].append(path)
        for stem, path in masks:
            self._masks_by_stem[normalize_text(stem)].setdefault(path.parent, path)

    @cached_property
    def images_by_directory(self) -> dict[Path, list[Path]]:
        """The images that each directory holds directly."""
        images_by_directory = defaultdict(list)
        for path in self.images:
            images_by_directory[path.parent].append(path)
        return dict(images_by_directory)

    @cached_property
    def _split_by_parts(self) -> dict[tuple[str, ...], str]:
        """The split of each directory that denotes one, by its components below `root`.

        A name with other words, such as train_dir, denotes a split only if a sibling denotes another.
        """
        paths = [directory.parts[self._depth :] for directory in self.images_by_directory]
        ancestors = {parts[:length] for parts in paths for length in range(1, len(parts) + 1)}
        splits = {parts: parse_split_name(parts[-1]) or find_split_word(parts[-1]) for parts in ancestors}
        sibling_splits = defaultdict(set)
        for parts, split in splits.items():
            sibling_splits[parts[:-1]].add(split)
        return {
            parts: split
            for parts, split in splits.items()
            if parse_split_name(parts[-1]) or (split and len(sibling_splits[parts[:-1]] - {""}) > 1)
        }

    @cached_property
    def _name_by_split_parts(self) -> dict[tuple[str, ...], str]:
        """The class in each split directory's name, or "": the rest of the name, if siblings vary and repeat it.

        So train_benign, train_malignant and test_benign name classes, but train_1, train_2 and test do not.
        """
        names = {parts: _remove_split_words(parts[-1]) for parts in self._split_by_parts}
        siblings: dict[tuple[str, ...], list[str]] = defaultdict(list)
        for parts, name in names.items():
            siblings[parts[:-1]] += [normalize_text(name)] if name else []
        parents = {parent for parent, values in siblings.items() if 1 < len(set(values)) < len(values)}
        return {parts: name if parts[:-1] in parents else "" for parts, name in names.items()}

    def get_relative_parts(self, path: Path) -> tuple[str, ...]:
        """Return the components of `path` below `root`, in Unicode NFC."""
        return tuple(unicodedata.normalize("NFC", part) for part in path.parts[self._depth :])

    def get_relative_path(self, path: Path) -> str:
        """Return `path` relative to `root`, with forward slashes."""
        return "/".join(self.get_relative_parts(path))

    def get_split(self, path: Path) -> str:
        """Return the split that the nearest parent directory of `path` denotes, or ""."""
        if not self._split_by_parts:
            return ""
        parts = path.parts[self._depth : -1]
        return next(filter(None, (self._split_by_parts.get(parts[:end]) for end in range(len(parts), 0, -1))), "")

    def get_non_split_parts(self, directory: Path) -> list[str]:
        """Return the components of `directory` below `root`, less the names or words that denote a split."""
        parts = directory.parts[self._depth :]
        names = enumerate(self.get_relative_parts(directory), 1)
        return list(filter(None, (self._name_by_split_parts.get(parts[:end], name) for end, name in names)))

    def make_image_ids(self, paths: list[Path]) -> list[str]:
        """Return the stem of each of `paths` if the stems are unique, and otherwise each relative path."""
        stems = [unicodedata.normalize("NFC", path.stem) for path in paths]
        return stems if len(set(stems)) == len(stems) else [self.get_relative_path(path) for path in paths]

    def match_files(self, pattern: str) -> list[Path]:
        """Return the files whose whole name matches the regular expression `pattern`, ignoring case."""
        compiled = re.compile(pattern, re.IGNORECASE)
        return [path for path in self.files if compiled.fullmatch(path.name)]

    def get_images_by_stem(self, stem: str) -> list[Path]:
        """Return the images named `stem`, ignoring case, with supported formats first."""
        return self._images_by_stem.get(_normalize_stem(stem), [])

    def get_mask(self, path: Path) -> str:
        """Return the mask path of the image `path`, or "" if it has none or the mask could be another image's."""
        masks = self._masks_by_stem and self._masks_by_stem.get(normalize_text(path.stem))
        if not masks:
            return ""
        if path.parent in masks:
            return str(masks[path.parent])
        relative_path = normalize_text(self.get_relative_path(path))
        is_unique = all(
            normalize_text(self.get_relative_path(other)) == relative_path
            for other in self.get_images_by_stem(path.stem)
        )
        return str(next(iter(masks.values()))) if is_unique else ""
