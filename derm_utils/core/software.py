"""Hashes of sets of files, and of the installed software."""

import sys
import sysconfig
from collections.abc import Iterable
from pathlib import Path

from derm_utils.core.file_tracking import hash_file
from derm_utils.core.hashing import compute_hash
from derm_utils.core.paths import PACKAGE_DIRECTORY, PACKAGED_BOOK


def hash_files(paths: Iterable[Path], root: Path) -> str:
    """A hash of the contents of `paths`, and of their names relative to `root`."""
    return compute_hash([(path.relative_to(root).as_posix(), hash_file(path)) for path in sorted(paths)])


def hash_software() -> str:
    """A hash of this package's source, and of the versions of Python and of all installed packages."""
    source_paths = [path for path in PACKAGE_DIRECTORY.rglob("*.py") if PACKAGED_BOOK not in path.parents]
    # The name of a .dist-info directory has the package's name and version, and is faster to read than its metadata.
    packages = sorted(path.name for path in Path(sysconfig.get_path("purelib")).glob("*.dist-info"))
    return compute_hash(hash_files(source_paths, PACKAGE_DIRECTORY), packages, sys.version)
