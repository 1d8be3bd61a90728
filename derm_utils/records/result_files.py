"""Text files in a run's output directory, which replace an earlier run's files but never the user's."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path

from derm_utils.core.errors import DermError
from derm_utils.core.files import write_atomically

CHECKSUMS_NAME = "result-checksums.json"


def check_result_files(output_directory: Path, names: Iterable[str]) -> None:
    """Raise DermError if one of the files `names` in `output_directory` differs from what a run last wrote there."""
    try:
        checksums = dict(json.loads((output_directory / CHECKSUMS_NAME).read_bytes()))
    except OSError, ValueError, TypeError:
        checksums = {}
    for name in names:
        path = output_directory / name
        if path.exists() and hashlib.sha256(path.read_bytes()).hexdigest() != checksums.get(name):
            raise DermError(
                f"output_dir={str(output_directory)!r} contains {name}, which was edited or which no run wrote. "
                "Move it, or choose another output_dir."
            )


def write_result_files(output_directory: Path, texts: Mapping[str, str]) -> None:
    """Write `texts`, keyed by file name, to `output_directory` in UTF-8, after `check_result_files`."""
    check_result_files(output_directory, texts)
    contents = {name: text.encode(errors="backslashreplace") for name, text in texts.items()}
    checksums = {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
    for name, content in (contents | {CHECKSUMS_NAME: json.dumps(checksums, indent=2).encode()}).items():
        with write_atomically(output_directory / name) as temporary:
            temporary.write_bytes(content)
