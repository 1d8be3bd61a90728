"""The index of the tables and figures that a run exported. Only files that it lists are ever replaced."""

import json
from collections.abc import Mapping
from pathlib import Path

from derm_utils.core.files import write_atomically

INDEX_NAME = "captions.json"
_PATTERNS = ("tables/*.csv", "tables/*.tex", "figures/*.pdf")


def save_export_index(output_directory: Path, captions: Mapping[str, str]) -> None:
    """Write `captions`, keyed by each file's path relative to `output_directory`, as the index."""
    with write_atomically(output_directory / INDEX_NAME) as temporary:
        temporary.write_text(json.dumps({"exported": captions}, indent=2, ensure_ascii=False) + "\n", "utf-8")


def list_exported_files(output_directory: Path) -> list[Path]:
    """The existing tables and figures that a run exported to `output_directory`, and their index."""
    index_path = output_directory / INDEX_NAME
    try:
        indexed_names = set(json.loads(index_path.read_bytes())["exported"])
    except OSError, ValueError, KeyError, TypeError:
        return []
    paths = [path for pattern in _PATTERNS for path in sorted(output_directory.glob(pattern))]
    return [*(path for path in paths if path.relative_to(output_directory).as_posix() in indexed_names), index_path]
