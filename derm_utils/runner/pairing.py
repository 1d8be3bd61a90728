"""Synchronise each notebook with its script in notebooks/src, without losing an edit to either."""

import io
import json
import shutil
import subprocess
from collections.abc import Iterable
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

lazy import jupytext
lazy from jupytext.cli import jupytext as run_jupytext

from derm_utils.core.errors import DermError
from derm_utils.core.file_tracking import hash_file
from derm_utils.core.files import write_atomically
from derm_utils.core.hashing import compute_hash
from derm_utils.core.paths import PACKAGED_BOOK, get_book_directory
from derm_utils.records.unedited import save_unedited_notebooks
from derm_utils.runner.execution import get_notebook_path, list_chapters
from derm_utils.runner.run_keys import runs_scoreboard_methods

type Side = Literal["script", "notebook"]

STATE_DIRECTORY_NAME = ".synced"  # in notebooks/: the hashes of each pair when it last agreed
_FORMATS: dict[Side, str] = {"script": "py:percent", "notebook": "ipynb"}


@dataclass(frozen=True)
class _Pair:
    paths: dict[Side, Path]
    state_path: Path

    def hash_files(self) -> list[str]:
        return [hash_file(path) for path in self.paths.values()]

    def load_state(self) -> dict[str, object]:
        try:
            return json.loads(self.state_path.read_bytes())
        except FileNotFoundError, ValueError:
            return {}

    def save_state(self, cells_hash: str) -> None:
        with suppress(OSError), write_atomically(self.state_path) as temporary:  # the book may be read-only
            self.state_path.with_name(".gitignore").write_text("*\n", "utf-8")
            temporary.write_text(json.dumps({"cells": cells_hash, "files": self.hash_files()}), "utf-8")


def _hash_cells(text: str, side: Side) -> str:
    """A hash of the cells in `text`, without outputs and the metadata that a front end changes."""
    if side == "notebook":  # conversion normalises whitespace and magics
        text = jupytext.writes(jupytext.reads(text, _FORMATS["notebook"]), _FORMATS["script"])
    cells = [
        [cell.cell_type, cell.source.strip(), cell.metadata.get("tags") or [], cell.metadata.get("mystnb")]
        for cell in jupytext.reads(text, _FORMATS["script"]).cells
        if cell.source.strip()
    ]
    return compute_hash(json.dumps(cells))


def _hash_committed_cells(pair: _Pair) -> str | None:
    """The hash of the cells of `pair` at git's HEAD, if both files are committed and agree there."""
    if not shutil.which("git"):
        return None
    hashes = set()
    for side, path in pair.paths.items():
        result = subprocess.run(["git", "show", f"HEAD:./{path.name}"], cwd=path.parent, capture_output=True)
        if result.returncode:
            return None
        hashes.add(_hash_cells(result.stdout.decode(), side))
    return hashes.pop() if len(hashes) == 1 else None


def _find_edited_side(pair: _Pair, hashes: dict[Side, str]) -> Side | None:
    """The only side of `pair` that has changed since the two agreed. None if both may have."""
    base_hash = pair.load_state().get("cells")
    if base_hash not in hashes.values():
        base_hash = _hash_committed_cells(pair)
    if base_hash not in hashes.values():
        return None
    edited_side = next(side for side in hashes if hashes[side] != base_hash)
    # If the other file is newer, it may hold the undoing of an edit that jupytext itself had copied.
    times = {side: path.stat().st_mtime_ns for side, path in pair.paths.items()}
    return edited_side if times[edited_side] == max(times.values()) else None


def _copy_cells(pair: _Pair, source_side: Side) -> None:
    target_side: Side = "notebook" if source_side == "script" else "script"
    arguments = ["--quiet", "--from", _FORMATS[source_side], "--to", _FORMATS[target_side]]
    arguments += ["--update"] if target_side == "notebook" else []  # keeps the outputs of unchanged cells
    with redirect_stdout(io.StringIO()):
        run_jupytext([*arguments, "--output", str(pair.paths[target_side]), str(pair.paths[source_side])])


def _sync_pair(chapter: str, keep: Side | None) -> Side | None:
    notebook_path = get_notebook_path(chapter)
    pair = _Pair(
        paths={"script": notebook_path.parent / "src" / f"{chapter}.py", "notebook": notebook_path},
        state_path=notebook_path.parent / STATE_DIRECTORY_NAME / f"{chapter}.json",
    )
    if not pair.paths["script"].exists() or pair.load_state().get("files") == pair.hash_files():
        return None
    try:
        hashes = {side: _hash_cells(path.read_text("utf-8"), side) for side, path in pair.paths.items()}
    except ValueError as error:
        raise DermError(f"Cannot parse notebooks/{chapter}.ipynb or notebooks/src/{chapter}.py: {error}") from error
    if hashes["script"] == hashes["notebook"]:
        pair.save_state(hashes["script"])
        return None
    source_side = keep or _find_edited_side(pair, hashes)
    if source_side is None:
        raise DermError(
            f"notebooks/{chapter}.ipynb and notebooks/src/{chapter}.py differ, and both may have been edited. "
            f"Merge the edits into one, then run `derm sync {chapter} --keep script` or `--keep notebook`."
        )
    _copy_cells(pair, source_side)
    pair.save_state(hashes[source_side])
    return source_side


def sync_notebooks(chapters: Iterable[str], keep: Side | None = None) -> dict[str, Side]:
    """Copy the edits in each of `chapters` between its notebook and its script. Returns the side that each came from.

    If both sides of a pair have changed, the side `keep` is copied. Without it, DermError is raised.
    """
    if get_book_directory() == PACKAGED_BOOK:
        return {}
    save_unedited_notebooks()
    return {chapter: side for chapter in chapters if (side := _sync_pair(chapter, keep))}


def sync_before_run(chapters: Iterable[str]) -> None:
    """Synchronise `chapters`, and all the others if one of them runs other chapters' methods."""
    chapters = list(chapters)
    sync_notebooks(chapters)
    if any(map(runs_scoreboard_methods, chapters)):
        sync_notebooks(list_chapters())
