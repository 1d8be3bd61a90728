"""Find a chapter's notebook as it was before the user's edits, and the record of its run with given settings."""

import io
import json
import os
import shutil
import subprocess
import sys
import uuid
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from derm_utils.core.cache import get_cached_path, lock_cache_entry
from derm_utils.core.errors import DermError
from derm_utils.core.file_tracking import hash_file
from derm_utils.core.files import remove_path, write_atomically
from derm_utils.core.hashing import compute_hash
from derm_utils.core.paths import get_book_directory, get_original_book_directory
from derm_utils.core.settings import ChapterSettings, format_parameter_value
from derm_utils.core.software import hash_software
from derm_utils.records.method_hash import read_parameter_names
from derm_utils.records.record import Record
from derm_utils.records.storage import RECORD_NAME, load_record, save_record

COMPARE_EDITS_VARIABLE = "DERM_COMPARE_EDITS"  # "0" disables the comparison with the unedited method
UNEDITED_RECORD_NAME = "unedited.json.gz"  # beside the record of an edited method
_SNAPSHOT_DIRECTORY = Path("notebooks", ".synced", "unedited")
_CACHE_KIND = "unedited"


def _copy_notebooks(source_directory: Path, target_directory: Path) -> None:
    target_directory.mkdir(parents=True)
    for path in source_directory.glob("*.ipynb"):
        shutil.copyfile(path, target_directory / path.name)


def save_unedited_notebooks() -> None:
    """Copy the notebooks, once, if the book is a source archive: it has no git history and no separate original."""
    book_directory = get_book_directory()
    snapshot_directory = book_directory / _SNAPSHOT_DIRECTORY
    is_only_copy = book_directory == get_original_book_directory() and not (book_directory / ".git").exists()
    if is_only_copy and not snapshot_directory.exists():
        with suppress(OSError), write_atomically(snapshot_directory) as temporary:  # the book may be read-only
            _copy_notebooks(book_directory / "notebooks", temporary)


def _export_committed_notebooks(book_directory: Path) -> Path | None:
    """A directory with the notebooks of `book_directory` at git's HEAD, or None if they are not committed."""

    def run_git(*arguments: str) -> bytes:
        return subprocess.run(["git", *arguments], cwd=book_directory / "notebooks", capture_output=True).stdout

    def extract_notebooks(target: Path) -> None:
        with zipfile.ZipFile(io.BytesIO(run_git("archive", "--format=zip", "HEAD"))) as archive:
            archive.extractall(target)

    tree = run_git("ls-tree", "HEAD") if shutil.which("git") else b""
    return get_cached_path("notebooks", compute_hash(tree), extract_notebooks, track_files=False) if tree else None


def find_unedited_notebook(chapter: str) -> Path | None:
    """The path of the notebook of `chapter` without the user's edits, or None if there is no such version.

    That is the original book's notebook, at git's HEAD if the original is a clone. For a chapter that the user added,
    it is the notebook at the HEAD of the user's book.
    """
    original_directory = get_original_book_directory()
    snapshot_directory = original_directory / _SNAPSHOT_DIRECTORY
    saved_directory = snapshot_directory if snapshot_directory.is_dir() else original_directory / "notebooks"
    path = (_export_committed_notebooks(original_directory) or saved_directory) / f"{chapter}.ipynb"
    if not path.is_file() and (committed_directory := _export_committed_notebooks(get_book_directory())):
        path = committed_directory / path.name
    return path if path.is_file() else None


def _select_parameters(notebook_path: Path, settings: ChapterSettings) -> dict[str, str]:
    """The values in `settings` of the parameters that `notebook_path` declares, as `derm run -p` takes them."""
    values = settings.model_dump(mode="json", exclude={"report_on"}, exclude_none=True)
    names = sorted(read_parameter_names(notebook_path) & values.keys())
    return {name: format_parameter_value(values[name]) for name in names}


def _compute_run_key(notebook_path: Path, parameters: Mapping[str, str], record: Record) -> str:
    conditions = [record.provenance["data"], record.provenance["hardware"]]
    return compute_hash(record.chapter, hash_file(notebook_path), parameters, conditions, hash_software())


def _write_unedited_book(notebook_path: Path, directory: Path) -> None:
    """Write a book with the unedited notebooks, in which `notebook_path` ends at the cell that writes its record."""
    _copy_notebooks(notebook_path.parent, directory / "notebooks")
    shutil.copytree(get_book_directory() / "book", directory / "book")
    shutil.copyfile(get_book_directory() / "_toc.yml", directory / "_toc.yml")
    document = json.loads(notebook_path.read_bytes())
    cells = document["cells"]
    while cells and not (cells[-1]["cell_type"] == "code" and "finish_run(" in "".join(cells[-1]["source"])):
        cells.pop()
    (directory / "notebooks" / notebook_path.name).write_text(json.dumps(document), "utf-8")


def _execute_notebook(notebook_path: Path, parameters: Mapping[str, str], record_path: Path) -> None:
    """Run the unedited `notebook_path` with `parameters` in a new process, and move its record to `record_path`."""
    print(f"Running the unedited {notebook_path.stem} with the same settings, for comparison.", file=sys.stderr)
    with lock_cache_entry("scratch", uuid.uuid4().hex) as directory:
        command = [sys.executable, "-m", "derm_utils", "run", notebook_path.stem]
        for name, value in {**parameters, "output_dir": str(directory / "run")}.items():
            command += ["-p", name, value]
        environment = {name: value for name, value in os.environ.items() if name != "DERM_INPUT_LOG"}
        environment |= {"DERM_BOOK": str(directory), COMPARE_EDITS_VARIABLE: "0", "TQDM_DISABLE": "1"}
        try:
            _write_unedited_book(notebook_path, directory)
            process = subprocess.run(command, env=environment, capture_output=True, text=True, errors="replace")
            if process.returncode:
                cause = process.stderr.rpartition("derm: ")[2].strip()
                raise DermError(f"The unedited {notebook_path.stem} failed with the same settings: {cause}")
            shutil.move(directory / "run" / RECORD_NAME, record_path)
        finally:
            remove_path(directory)


def store_unedited_run(notebook_path: Path, settings: ChapterSettings, record: Record) -> None:
    """Cache `record`, which the unedited `notebook_path` produced with `settings`, for `load_unedited_run`."""
    key = _compute_run_key(notebook_path, _select_parameters(notebook_path, settings), record)
    get_cached_path(_CACHE_KIND, key, lambda target: save_record(record, target), track_files=False)


def load_unedited_run(notebook_path: Path, settings: ChapterSettings, edited_record: Record) -> Record:
    """The record of the unedited `notebook_path` with `settings`, on the data and hardware of `edited_record`.

    The notebook is executed if no such run is cached. Raises DermError if it fails.
    """
    parameters = _select_parameters(notebook_path, settings)
    key = _compute_run_key(notebook_path, parameters, edited_record)
    path = get_cached_path(
        _CACHE_KIND, key, lambda target: _execute_notebook(notebook_path, parameters, target), track_files=False
    )
    return load_record(path)
