"""Read the published datasets in their publishers' layouts."""

from collections.abc import Callable, Sequence
from pathlib import Path

import pandas as pd

from derm_utils.core.errors import DermError
from derm_utils.core.paths import get_data_directory
from derm_utils.core.tables import normalize_column_name, read_table
from derm_utils.data.class_directories import read_class_directories
from derm_utils.data.columns import decode_one_hot
from derm_utils.data.manifest import (
    FileIndex,
    Manifest,
    find_split_word,
    format_count,
    format_truncated_list,
    normalize_text,
    remove_image_suffix,
)

# The names of the label files that identify each dataset. A challenge has one for each official split.
LABEL_FILE_PATTERNS = {
    "ham10000": r"HAM10000_metadata(\.csv|\.tab|\.txt)?",
    "isic2016": r"ISBI2016_ISIC_Part3B?_(Training|Test)_GroundTruth\.csv",
    "isic2017": r"ISIC-2017_(Training|Validation|Test_v2)_Part3_GroundTruth\.csv",
    "isic2018": r"ISIC2018_Task3_(Training|Validation|Test)_GroundTruth\.csv",
    "isic2019": r"ISIC_2019_Training_GroundTruth\.csv",
    "isic2020": r"ISIC_2020_Training_GroundTruth(_v2)?\.csv",
    "ph2": r"PH2_dataset\.xlsx",
}
DERMNET_MELANOMA = "Melanoma Skin Cancer Nevi and Moles"
DERMNET_CARCINOMA = "Actinic Keratosis Basal Cell Carcinoma and other Malignant Lesions"
MARKER_DIRECTORIES = {"kaggle_melanoma": "melanoma_cancer_dataset", "dermnet": DERMNET_MELANOMA}

# From the publishers' headers to manifest columns. Others are dropped: HAM10000's dx_type leaks the label.
COLUMN_BY_HEADER = {
    **dict.fromkeys(["image", "image_id", "image_name"], "image"),
    **dict.fromkeys(["age", "age_approx", "age_approximate"], "age"),
    **dict.fromkeys(["localization", "anatom_site_general", "anatom_site_general_challenge"], "site"),
    **{"dx": "diagnosis", "lesion_id": "lesion", "patient_id": "patient"},
}


def detect_published_dataset(index: FileIndex) -> str | None:
    """Return the name of the published dataset in `index`, or None if it holds none."""
    names = [name for name, pattern in LABEL_FILE_PATTERNS.items() if index.match_files(pattern)]
    if "ham10000" in names and "isic2018" in names:  # the same images, and Dataverse has both label files
        names.remove("isic2018")
    directories = {path.parent for path in index.images}
    directory_names = {normalize_text(part) for path in directories for part in index.get_relative_parts(path)}
    directory_names.add(normalize_text(index.root.name))
    names += [name for name, marker in MARKER_DIRECTORIES.items() if normalize_text(marker) in directory_names]
    if len(names) > 1:
        raise DermError(
            f"{index.root} holds several datasets ({format_truncated_list(names)}). Give the directory of one of them."
        )
    return names[0] if names else None


def read_published_dataset(name: str, index: FileIndex) -> Manifest:
    """Return the manifest of the catalog's dataset `name`, whose files are in `index`."""
    if name == "ham10000" and detect_published_dataset(index) == "isic2018":
        name = "isic2018"
    if name in LABEL_FILE_PATTERNS and not _find_label_files(index, name):
        raise DermError(f"{index.root} lacks the label file of {name}.")
    return READERS[name](index)


def _read_ham10000(index: FileIndex) -> Manifest:
    rows = _read_published_table(_find_label_files(index, "ham10000")[0], "image", "diagnosis", "lesion")
    manifest = _build_manifest(index, rows)
    manifest.copies = _read_duplicate_pairs(index, r"newly_discovered_duplicates\.csv", ["from_img", "to_img"])
    return manifest


def _read_isic2016(index: FileIndex) -> Manifest:
    def read_split(path: Path) -> pd.DataFrame:
        rows = read_table(path, (), header=("image", "value"))
        names = {"0": "benign", "1": "malignant", "benign": "benign", "malignant": "malignant"}
        return rows.assign(diagnosis=rows["value"].str.lower().str.removesuffix(".0").map(names))

    manifest = _build_manifest(index, _read_official_splits(index, "isic2016", read_split))
    manifest.label_kinds = {"malignant": "melanoma"}  # every malignant lesion of this challenge is a melanoma
    return manifest


def _read_isic2017(index: FileIndex) -> Manifest:
    def read_split(path: Path) -> pd.DataFrame:
        rows = _read_published_table(path, "image", "melanoma", "seborrheic_keratosis")
        indicators = rows[["melanoma", "seborrheic_keratosis"]]
        is_nevus = (indicators.apply(pd.to_numeric, errors="coerce") == 0).all(axis=1)
        return rows.assign(diagnosis=decode_one_hot(indicators).str.replace("_", " ").mask(is_nevus, "nevus"))

    rows = _read_official_splits(index, "isic2017", read_split)
    return _build_manifest(index, _join_metadata(rows, index.match_files(r"ISIC-2017_\w+_Data_metadata\.csv")))


def _read_isic2018(index: FileIndex) -> Manifest:
    metadata_paths = index.match_files(r"ISIC2018_Task3_Training_LesionGroupings\.csv")
    rows = _join_metadata(_read_official_splits(index, "isic2018", _read_one_hot_table), metadata_paths)
    manifest = _build_manifest(index, rows, fallback_datasets=["ham10000"])
    if not metadata_paths:
        manifest.problems.append(_format_missing_lesion_ids("ISIC2018_Task3_Training_LesionGroupings.csv"))
    return manifest


def _read_isic2019(index: FileIndex) -> Manifest:
    metadata_paths = index.match_files(r"ISIC_2019_Training_Metadata\.csv")
    rows = _join_metadata(_read_one_hot_table(_find_label_files(index, "isic2019")[0]), metadata_paths)
    manifest = _build_manifest(index, rows, fallback_datasets=["ham10000", "isic2017"])
    if not metadata_paths:
        manifest.problems.append(_format_missing_lesion_ids("ISIC_2019_Training_Metadata.csv"))
    return manifest


def _read_isic2020(index: FileIndex) -> Manifest:
    latest_path = max(_find_label_files(index, "isic2020"), key=lambda path: len(path.name))  # v2 adds lesion ids
    rows = _read_published_table(latest_path, "image", "diagnosis", "patient", "benign_malignant")
    manifest = _build_manifest(index, rows)
    manifest.label_kinds = dict.fromkeys(rows["diagnosis"][rows["benign_malignant"] == "benign"], "benign")
    manifest.copies = _read_duplicate_pairs(
        index, r"ISIC_2020_Training_Duplicates\.csv", ["image_name_1", "image_name_2"]
    )
    return manifest


def _read_ph2(index: FileIndex) -> Manifest:
    classes = ["common_nevus", "atypical_nevus", "melanoma"]
    rows = _read_published_table(_find_label_files(index, "ph2")[0], "image", *classes)
    return _build_manifest(index, rows.assign(diagnosis=decode_one_hot(rows[classes]).str.replace("_", " ")))


def _read_dermnet(index: FileIndex) -> Manifest:
    manifest = read_class_directories(index, normalize_name=str.strip)
    kinds = {normalize_text(DERMNET_MELANOMA): "melanoma", normalize_text(DERMNET_CARCINOMA): "malignant"}
    manifest.label_kinds = {
        name: kinds.get(normalize_text(name), "benign") for name in set(manifest.cases["diagnosis"])
    }
    manifest.problems.append(f"The melanoma class is the directory {DERMNET_MELANOMA!r}, which also has benign moles.")
    return manifest


READERS: dict[str, Callable[[FileIndex], Manifest]] = {
    "ham10000": _read_ham10000,
    "isic2016": _read_isic2016,
    "isic2017": _read_isic2017,
    "isic2018": _read_isic2018,
    "isic2019": _read_isic2019,
    "isic2020": _read_isic2020,
    "ph2": _read_ph2,
    "dermnet": _read_dermnet,
    "kaggle_melanoma": read_class_directories,
}


def _find_label_files(index: FileIndex, name: str) -> list[Path]:
    return index.match_files(LABEL_FILE_PATTERNS[name])


def _read_published_table(path: Path, *required_columns: str) -> pd.DataFrame:
    rows = read_table(path, ["image", "image_id", "image_name", *required_columns])
    rows = rows.rename(columns=normalize_column_name).rename(columns=COLUMN_BY_HEADER)
    if missing_columns := [name for name in required_columns if name not in rows]:
        names = format_truncated_list(missing_columns)
        raise DermError(f"{path} is not in its publisher's format: it has no column for {names}.")
    return rows


def _read_one_hot_table(path: Path) -> pd.DataFrame:
    rows = _read_published_table(path, "image", "mel", "nv")
    return rows[["image"]].assign(diagnosis=decode_one_hot(rows.drop(columns="image")))


def _read_official_splits(index: FileIndex, name: str, read_split: Callable[[Path], pd.DataFrame]) -> pd.DataFrame:
    """Concatenate a challenge's label files, each named after its split. A training file alone defines no split."""
    path_by_split = {find_split_word(path.stem): path for path in _find_label_files(index, name)}
    has_splits = set(path_by_split) != {"train"}
    return pd.concat(
        read_split(path).assign(split=split if has_splits else "") for split, path in path_by_split.items()
    )


def _join_metadata(rows: pd.DataFrame, metadata_paths: list[Path]) -> pd.DataFrame:
    if not metadata_paths:
        return rows
    metadata = pd.concat(_read_published_table(path, "image") for path in metadata_paths)
    metadata = metadata.drop_duplicates("image").set_index("image")
    return rows.join(metadata.filter(["lesion", "age", "sex", "site"]), on="image")


def _read_duplicate_pairs(index: FileIndex, pattern: str, columns: list[str]) -> list[tuple[str, str]]:
    tables = [_read_published_table(path, *columns)[columns] for path in index.match_files(pattern)]
    return [
        (remove_image_suffix(first), remove_image_suffix(second))
        for table in tables
        for first, second in table.to_numpy()
    ]


def _format_missing_lesion_ids(file_name: str) -> str:
    return f"{file_name} is missing, and it holds the lesion ids. Add it to the directory."


def _build_manifest(index: FileIndex, rows: pd.DataFrame, fallback_datasets: Sequence[str] = ()) -> Manifest:
    """Find each row's image and mask in `index`, or else in `fallback_datasets`, which this dataset includes."""
    rows = rows.assign(origin=rows["image"]).drop_duplicates(["image", "diagnosis"]).sort_values("image", kind="stable")
    if len(conflicts := rows["image"][rows["image"].duplicated(keep=False)]):
        lines = format_truncated_list(f"{image} (row {row_number})" for row_number, image in conflicts.items())
        raise DermError(f"Conflicting labels in {index.root}: {lines}.")
    manifest = Manifest(rows)
    ids = manifest.cases["image"].tolist()
    path_by_id = {image: paths[0] for image in ids if (paths := index.get_images_by_stem(image))}
    mask_by_id = {image: index.get_mask(path) for image, path in path_by_id.items()}

    # A user's copy may be sorted into split directories. One directory alone defines no split.
    split_by_id = {image: index.get_split(path) for image, path in path_by_id.items()}
    if (manifest.cases["split"] == "").all() and len(set(split_by_id.values()) - {""}) > 1:
        manifest.cases["split"] = [split_by_id.get(image, "") for image in ids]

    for name in fallback_datasets:
        directory = next(filter(Path.is_dir, (index.root.parent / name, get_data_directory() / name)), None)
        if directory is None or len(path_by_id) == len(ids):
            continue
        fallback_index = FileIndex(directory)
        fallback_paths = {
            image: paths[0]
            for image in ids
            if image not in path_by_id
            and (paths := fallback_index.get_images_by_stem(image.removesuffix("_downsampled")))
        }
        path_by_id |= fallback_paths
        mask_by_id |= {image: fallback_index.get_mask(path) for image, path in fallback_paths.items()}
        if fallback_paths:
            manifest.problems.append(f"Took {format_count(len(fallback_paths), 'image')} from {name}.")

    manifest.cases["path"] = [str(path_by_id.get(image, "")) for image in ids]
    manifest.cases["mask"] = [mask_by_id.get(image, "") for image in ids]
    manifest.exclude_cases("missing: no such photograph", manifest.cases["path"] == "")
    manifest.exclude_cases("no label", manifest.cases["diagnosis"] == "")
    listed_ids = set(map(normalize_text, ids))
    unlisted_paths = [path for path in index.images if normalize_text(path.stem) not in listed_ids]
    manifest.report_exclusion("not in the table", [index.get_relative_path(path) for path in unlisted_paths])
    return manifest
