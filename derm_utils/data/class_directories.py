"""Read a dataset that has one directory per class, with or without train, validation and test directories."""

import filecmp
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from derm_utils.data.manifest import FileIndex, Manifest, format_truncated_list, normalize_text
from derm_utils.data.tasks import get_label_kind

MIN_PATIENT_DIRECTORIES = 10


def read_class_directories(index: FileIndex, normalize_name: Callable[[str], str] = normalize_text) -> Manifest:
    """Label each image in `index` by its class directory. `normalize_name` maps a directory name to a class name."""
    parts_by_directory = find_class_directories(index)
    labeled_paths = [path for path in index.images if path.parent in parts_by_directory]
    copies = _find_nested_copies(index, labeled_paths)
    paths = [path for path in labeled_paths if path not in copies]
    cases = {
        "image": index.make_image_ids(paths),
        "path": [str(path) for path in paths],
        "diagnosis": [normalize_name(parts_by_directory[path.parent][0]) for path in paths],
        "split": [index.get_split(path) for path in paths],
        "mask": [index.get_mask(path) for path in paths],
        "origin": [index.get_relative_path(path) for path in paths],
    }
    manifest = Manifest(pd.DataFrame(cases))
    unlabeled_paths = [path for path in index.images if path.parent not in parts_by_directory]
    manifest.report_exclusion("in no class directory", [index.get_relative_path(path) for path in unlabeled_paths])
    manifest.report_exclusion("in a second copy of the dataset", sorted(map(index.get_relative_path, copies)))

    patient_by_directory = find_patient_directories(parts_by_directory)
    names = sorted({normalize_text(parts[1]) for parts in parts_by_directory.values() if len(parts) > 1})
    examples = format_truncated_list(names, 3)
    if patient_by_directory:
        manifest.cases["patient"] = [patient_by_directory.get(path.parent, "") for path in paths]
        manifest.problems.append(f"Each of these directories is read as one patient: {examples}.")
    elif len(names) > 1:
        manifest.problems.append(f"These directories are too few to read as patients: {examples}.")
    return manifest


def find_patient_directories(parts_by_directory: dict[Path, list[str]]) -> dict[Path, str]:
    """Return the patient of each directory in `parts_by_directory`, from `find_class_directories`, or {}.

    Many directories beside the class level are probably patients or lesions; a few are batches or subtypes.
    """
    names = {directory: normalize_text(parts[1]) for directory, parts in parts_by_directory.items() if len(parts) > 1}
    are_patients = len(names) >= MIN_PATIENT_DIRECTORIES and len(set(names.values())) >= MIN_PATIENT_DIRECTORIES // 2
    return names if are_patients else {}


def find_class_directories(index: FileIndex) -> dict[Path, list[str]]:
    """Return, for each directory of images in `index` that has a class, the class's name and then its other levels.

    The class is the first level, splits excepted, at which the images differ. A deeper level takes precedence if it
    names a diagnosis and the first does not, and that diagnosis recurs, as in part1/melanoma and part2/melanoma.
    """
    parts_by_directory = {directory: index.get_non_split_parts(directory) for directory in index.images_by_directory}
    level = _count_common_levels(list(parts_by_directory.values()))
    parts_by_directory = {path: parts[level:] for path, parts in parts_by_directory.items() if len(parts) > level}
    positions = {
        directory: next((position for position, name in enumerate(parts) if _is_diagnosis(name)), 0)
        for directory, parts in parts_by_directory.items()
    }
    branches = {(parts[0], normalize_text(parts[positions[path]])) for path, parts in parts_by_directory.items()}
    branch_counts = Counter(name for _, name in branches)
    containers = {first for first, name in branches if branch_counts[name] > 1}
    # A first level without any diagnosis is of one kind, such as patients, so it has no class at all.
    has_no_class = bool(containers) and not any(_is_diagnosis(first) for first, _ in branches)
    for directory, parts in parts_by_directory.items():
        if has_no_class or parts[0] in containers:
            parts[:] = [*parts[positions[directory] :], *reversed(parts[: positions[directory]])]
    return parts_by_directory


def _is_diagnosis(name: str) -> bool:
    return not name.isdecimal() and bool(get_label_kind(name))


def _count_common_levels(paths: list[list[str]]) -> int:
    """Return the number of common parent directories, such as an archive's root, above the class directories."""
    level = 0
    while len({normalize_text(parts[level]) for parts in paths if len(parts) > level}) == 1:
        if all(len(parts) <= level + 1 for parts in paths):
            break
        level += 1
    return level


def _find_nested_copies(index: FileIndex, paths: list[Path]) -> set[Path]:
    """Return those of `paths` that repeat another, with the same directories and bytes, inside one more directory."""
    path_by_parts = {index.get_relative_parts(path): path for path in paths}
    return {
        path
        for parts, path in path_by_parts.items()
        for position in range(len(parts) - 2)
        if (original := path_by_parts.get(parts[:position] + parts[position + 1 :]))
        and not _is_diagnosis(parts[position])
        and index.get_split(original) == index.get_split(path)
        and filecmp.cmp(original, path, shallow=False)
    }
