"""Cache keys of runs: hashes of everything that a run is known to depend on before it starts."""

import os
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path

from derm_utils.core.cells import DEFINITION_TAGS, read_chapter_title, read_tagged_cells
from derm_utils.core.file_tracking import hash_file
from derm_utils.core.hashing import compute_hash
from derm_utils.core.paths import (
    get_book_directory,
    get_cache_directory,
    get_data_directory,
    get_results_directory,
)
from derm_utils.core.settings import resolve_profile
from derm_utils.core.software import hash_files, hash_software
from derm_utils.data.samples import hash_sample_files
from derm_utils.records.storage import RECORD_NAME
from derm_utils.runner.execution import get_notebook_path, list_chapters, read_cells_with_tag
from derm_utils.runner.runs import UNFINISHED_MARKER, Run
lazy from derm_utils.data.images import find_files
lazy from derm_utils.data.load import find_dataset_directory

_OUTPUT_SUFFIXES = (".ipynb", ".bundle", ".json.gz")
_OUTPUT_MARKERS = (RECORD_NAME, UNFINISHED_MARKER, ".buildinfo")  # a run's directory, or a rendered site


def hash_directory(directory: Path) -> str:
    """`hash_files` of every file below `directory`."""
    return hash_files(filter(Path.is_file, directory.rglob("*")), directory)


def _list_generated_directories(run: Run) -> set[Path]:
    directories = [get_cache_directory(), Path("runs"), Path("_build"), run.output_directory]
    return {directory.resolve() for directory in directories}


def _is_generated(directory: Path, generated_directories: set[Path]) -> bool:
    is_listed = directory.resolve() in generated_directories
    return is_listed or any((directory / name).exists() for name in _OUTPUT_MARKERS)


def is_in_generated_directory(directory: Path, run: Run) -> bool:
    """Whether `directory` is, or lies in, the cache, a site, or the output of `run` or of another run."""
    generated_directories = _list_generated_directories(run)
    working_directories = {Path.cwd(), *Path.cwd().parents}
    enclosing = {directory, *directory.parents} - working_directories
    return any(_is_generated(path, generated_directories) for path in enclosing)


def _list_data_files(root: Path, run: Run) -> list[Path]:
    """The files below `root`, except those that runs and builds write."""
    generated_directories = _list_generated_directories(run) | {get_book_directory() / "book"}
    is_generated = partial(_is_generated, generated_directories=generated_directories)

    @cache
    def is_ignored(directory: Path) -> bool:
        return directory != root and (is_generated(directory) or is_ignored(directory.parent))

    paths = [path for path in find_files(root) if not path.name.endswith(_OUTPUT_SUFFIXES)]
    return [path for path in paths if not is_ignored(path.parent) and path.exists()]


def _hash_data_files(run: Run) -> str:
    """A hash of the names, sizes and modification times of all files that `run` could read as data."""
    if run.parameters.keys() <= {"profile", "seed", "report_on"} and resolve_profile(run.parameters) == "demo":
        return "synthetic"
    values = {item.strip() for value in run.parameters.values() for item in (value, *value.split(","))}
    # The functions of os.path accept text that is no valid path.
    paths = [Path(path).absolute() for path in map(os.path.expanduser, values) if os.path.exists(path)]  # noqa: PTH110
    dataset_path = Path(os.path.expanduser(run.parameters.get("dataset", ""))).absolute()  # noqa: PTH111
    roots = {get_data_directory(), *(path if path.is_dir() else path.parent for path in paths)}
    roots |= {find_dataset_directory(path) for path in paths if path == dataset_path}
    statuses = {path: path.stat() for root in sorted(roots) if root.is_dir() for path in _list_data_files(root, run)}
    return compute_hash([f"{path} {status.st_size} {status.st_mtime_ns}" for path, status in statuses.items()])


def runs_scoreboard_methods(chapter: str) -> bool:
    """Whether `chapter` loads the methods of other chapters."""
    return bool(read_cells_with_tag(chapter, "runs-entries"))


def _read_scoreboard_cells() -> list[list[str]]:
    chapters = read_tagged_cells({"scoreboard"})
    definitions = read_tagged_cells(DEFINITION_TAGS | {"scoreboard"})
    return [[read_chapter_title(chapter), *definitions[chapter]] for chapter in chapters]


def _read_loaded_definitions(chapter: str) -> list[list[str]]:
    """The defining cells of each chapter NAME for which `chapter` has a cell tagged `loads-NAME`."""
    names = [name for name in list_chapters() if read_cells_with_tag(chapter, f"loads-{name}")]
    return [read_tagged_cells(DEFINITION_TAGS).get(name, []) for name in names]


def compute_run_keys(runs: Sequence[Run], as_pages: bool = False) -> list[str]:
    """The cache key of each of `runs`. With `as_pages`, the keys cover the book's results, which the pages display."""
    shared_inputs = (
        hash_software(),
        hash_sample_files(),
        os.environ.get("DERM_DEVICE"),
        os.environ.get("DERM_PRECISION"),
        hash_directory(get_results_directory()) if as_pages else None,
    )
    return [
        compute_hash(
            shared_inputs,
            hash_file(get_notebook_path(run.chapter)),
            _read_scoreboard_cells() if runs_scoreboard_methods(run.chapter) else None,
            _read_loaded_definitions(run.chapter),
            dict(run.parameters),
            run.command,
            _hash_data_files(run),
        )
        for run in runs
    ]
