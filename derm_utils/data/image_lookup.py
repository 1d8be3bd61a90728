"""Find the image file that a table's cell names."""

import filecmp
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from derm_utils.core.errors import DermError
from derm_utils.data.images import SUFFIXES
from derm_utils.data.manifest import FileIndex, format_truncated_list, normalize_text, remove_image_suffix


def _split_cell(cell: str) -> tuple[list[str], str]:
    """Return the directories and the file name in `cell`. A spreadsheet saves the name 12 as 12.0."""
    *directories, name = re.split(r"[/\\]+", cell)
    return directories, name[:-2] if name.endswith(".0") and name[:-2].isdecimal() else name


class ImageLookup:
    """Resolves cells, which may have or lack directories and an extension, to the images in `index`."""

    def __init__(self, index: FileIndex) -> None:
        self.index = index

    def list_candidates(self, cell: str) -> list[Path]:
        """Return the images that have the file name in `cell`, in any directory and with any extension."""
        name = _split_cell(cell)[1]
        return self.index.get_images_by_stem(remove_image_suffix(name)) or self.index.get_images_by_stem(name)

    def find_image(self, cell: str, *, table_path: Path, split: str, row_values: Iterable[str]) -> Path | None:
        """Return the image that `cell` of the table at `table_path` names, or None if it is missing.

        Among images of one name, it prefers those in a directory named after one of `row_values`, such as the row's
        patient, then those beside the table or in the row's `split`. Raises DermError if different images remain.
        """
        directories, name = _split_cell(cell)
        stem = remove_image_suffix(name)
        matches = self.list_candidates(cell)
        if len(matches) > 1 or (matches and directories):
            table_directories = self.index.get_relative_parts(table_path.parent)
            suffixes = [
                (*table_directories, *directories),
                *(directories[start:] for start in range(len(directories))),
                *([value] for value in row_values if value and not directories),
            ]
            keys = ((*map(normalize_text, suffix), normalize_text(stem)) for suffix in suffixes)
            suffix_matches = next(filter(None, map(self._images_by_suffix.get, keys)), None)
            matches = suffix_matches or self._exclude_siblings(matches, directories)
        if split == "train" and not directories and self._are_names_reused:
            matches = [path for path in matches if self.index.get_split(path) != "test"]
        return self._break_tie(matches, cell, split, table_path) if len(matches) > 1 else next(iter(matches), None)

    @cached_property
    def _images_by_suffix(self) -> dict[tuple[str, ...], list[Path]]:
        """Each image by its trailing directories and stem: a/b/c.jpg by ("a", "b", "c") and by ("b", "c")."""
        images_by_suffix = defaultdict(list)
        for directory, paths in self.index.images_by_directory.items():
            directories = tuple(map(normalize_text, self.index.get_relative_parts(directory)))
            for path in paths:
                for start in range(len(directories)):
                    images_by_suffix[*directories[start:], normalize_text(path.stem)].append(path)
        return images_by_suffix

    @cached_property
    def _directory_names(self) -> set[str]:
        return {normalize_text(path.name) for path in self.index.images_by_directory if path != self.index.root}

    @cached_property
    def _are_names_reused(self) -> bool:
        """Whether the train and test directories number their files independently."""
        stems: dict[str, set[str]] = defaultdict(set)
        for paths in self.index.images_by_directory.values():
            stems[self.index.get_split(paths[0])].update(path.stem for path in paths)
        return 2 * len(stems["train"] & stems["test"]) > len(stems["test"])

    def _exclude_siblings(self, matches: list[Path], directories: list[str]) -> list[Path]:
        """If the cell's directory exists and lacks the file, the same name in a sibling is a different image."""
        if not directories or directories[-1] == ".":
            return matches
        if len(matches) > 1 and normalize_text(directories[-1]) in self._directory_names:
            return []
        return [
            path
            for path in matches
            if path.parent == self.index.root or not (path.parent.parent / directories[-1]).is_dir()
        ]

    def _break_tie(self, matches: list[Path], cell: str, split: str, table_path: Path) -> Path:
        name = _split_cell(cell)[1]
        stem = remove_image_suffix(name)
        for is_preferred in (
            lambda path: path.suffix.lower() in SUFFIXES,
            lambda path: not split or self.index.get_split(path) == split,
            lambda path: normalize_text(path.name) == normalize_text(name),
            lambda path: normalize_text(path.stem) == normalize_text(stem),
            lambda path: path.stem == stem,
            lambda path: path.parent == table_path.parent,
        ):
            matches = list(filter(is_preferred, matches)) or matches
        if not all(filecmp.cmp(matches[0], other, shallow=False) for other in matches[1:]):
            names = format_truncated_list(map(self.index.get_relative_path, matches))
            raise DermError(
                f"{cell!r} could be any of {names}. Name a column of paths with --image-column, or put the table in "
                "the directory of the images that it describes."
            )
        return matches[0]
