"""What file names state: patient and lesion ids, and the source of an augmented copy."""

import re
from collections import defaultdict
from pathlib import PurePath

import pandas as pd

from derm_utils.data.manifest import Manifest, format_count, format_truncated_list, normalize_text

# The id must be followed by more text, which distinguishes the images that share it.
_ID_PATTERNS = {
    "patient": r"(?i)(?<![a-z])((?:patient|pat|subject)[_\- ]?\d+)[_\- ]",
    "lesion": r"(?i)(?<![a-z])(lesion[_\- ]?\d+)[_\- ]",
}
# An ISIC id, or a whole file name within the name, as in Roboflow's "mole_jpg.rf.0a1b".
_SOURCE_PATTERN = re.compile(r"(isic_\d{7})(?!\d)|^(.+?)(?:[_.](?:jpe?g|png|bmp|tiff?|webp)[_.]|\.rf\.)")
_AUGMENTATION_PATTERN = re.compile(
    r"(aug(ment(ed|ation)?)?|[hv]?flip(ped)?|rot(ated?)?|mirror(ed)?|crop(ped)?|copy)\d*"
)


def read_file_name_ids(manifest: Manifest) -> None:
    """Set the patient or lesion ids of `manifest` from file names such as PAT_12_3.png, if most cases have one."""
    names = manifest.cases["image"].str.replace(r".*/", "", regex=True)
    for column, pattern in _ID_PATTERNS.items():
        ids = names.str.extract(pattern)[0].str.upper()
        if (manifest.cases[column] == "").all() and ids.notna().mean() > 0.5 and 1 < ids.nunique() < ids.count():
            manifest.cases[column] = ids.fillna("")
            examples = format_truncated_list(ids.dropna().unique(), 3)
            manifest.problems.append(f"The {column} ids are read from the file names: {examples}.")


def link_named_copies(manifest: Manifest) -> None:
    """Add to `manifest.copies` each image whose file name contains the name of its source, such as im12_flip.jpg.

    Only images of one class are linked, because each class directory may number its files from 1.
    """
    pairs = [pair for _, cases in manifest.cases.groupby("diagnosis") for pair in _find_copies(cases)]
    if pairs:
        manifest.copies += pairs
        examples = format_truncated_list((f"{copy} with {source}" for source, copy in pairs), 3)
        count = format_count(len(pairs), "image")
        manifest.problems.append(f"{count} named after the same source as another, and grouped with it: {examples}.")


def _find_copies(cases: pd.DataFrame) -> list[tuple[str, str]]:
    """Return pairs of image ids: a source, or its first copy if it is absent, and a copy."""
    images = cases["image"].tolist()
    stems = [normalize_text(PurePath(path).stem) for path in cases["path"].tolist()]
    words = [tuple(re.findall(r"[^\W_]+", stem)) for stem in stems]
    images_by_words = defaultdict(list)
    for image, image_words in zip(images, words, strict=True):
        images_by_words[image_words].append(image)
    lengths = sorted({len(key) for key in images_by_words if key}, reverse=True)

    pairs = []
    linked_sources = set()
    first_by_source: dict[str, str] = {}
    for image, stem, image_words in zip(images, stems, words, strict=True):
        match = _SOURCE_PATTERN.search(stem)
        if match and (first := first_by_source.setdefault(match[1] or match[2], image)) != image:
            pairs.append((first, image))
            continue
        parts = (
            image_words[start : start + length]
            for length in lengths
            if length < len(image_words)
            for start in range(len(image_words) - length + 1)
        )
        if source := next((part for part in parts if part in images_by_words and _is_source(part, image_words)), None):
            # Several directories may have a file of that name, and any of them could be the source.
            sources = images_by_words[source][: 1 if source in linked_sources else None]
            pairs += [(source_image, image) for source_image in sources]
            linked_sources.add(source)
    return pairs


def _is_source(part: tuple[str, ...], words: tuple[str, ...]) -> bool:
    """Return whether the name `part` is too specific to occur in the name `words` by chance."""
    text = "".join(part)
    if re.search(r"\d", text) and not text.isdecimal():
        return True
    if words[: len(part)] == part:
        return _AUGMENTATION_PATTERN.fullmatch(words[len(part)]) is not None
    return words[1:] == part and _AUGMENTATION_PATTERN.fullmatch(words[0]) is not None
