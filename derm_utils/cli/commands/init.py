"""`derm init`: copy the book into a new directory."""

import argparse
import shutil
from contextlib import suppress
from pathlib import Path

from derm_utils.cli.subparsers import Subparsers
from derm_utils.core.environment import override_environment
from derm_utils.core.errors import DermError
lazy from derm_utils.core.paths import get_original_book_directory
lazy from derm_utils.runner.execution import get_notebook_path, list_chapters
lazy from derm_utils.runner.exercises import write_student_notebook
lazy from derm_utils.runner.pairing import sync_notebooks

_COPIED_NAMES = ("notebooks", "book", "_config.yml", "_toc.yml", "jupytext.toml")
_MAKEFILE = """\
DERM ?= derm
PROFILE ?= demo

.PHONY: book notebooks

book:
\t$(DERM) build --profile $(PROFILE)

# Copy edits between each notebook and its script.
notebooks:
\t$(DERM) sync
"""


def add_parser(commands: Subparsers) -> None:
    """Add `derm init` to `commands`."""
    parser = commands.add_parser("init", help="copy the notebooks and pages into a directory of your own")
    parser.add_argument("directory", metavar="DIR", type=Path, help="a new or empty directory")
    parser.add_argument("--student", action="store_true", help="write the exercises as stubs, without solutions")
    parser.set_defaults(handler=_copy_book)


def _copy_book(args: argparse.Namespace) -> None:
    source = get_original_book_directory()
    target = args.directory.resolve()
    if target.exists() and any(target.iterdir()):
        raise DermError(f"{args.directory} is not empty. Choose a new directory.")
    if any(target.is_relative_to(source / name) for name in _COPIED_NAMES):
        raise DermError(f"{args.directory} lies inside the files to be copied. Choose another directory.")
    target.mkdir(parents=True, exist_ok=True)
    for name in _COPIED_NAMES:
        if (source / name).is_dir():
            shutil.copytree(source / name, target / name, ignore=shutil.ignore_patterns(".*", "__pycache__", "runs"))
        else:
            shutil.copy(source / name, target)
    (target / "Makefile").write_text(_MAKEFILE, "utf-8")
    with override_environment({"DERM_BOOK": str(target)}):
        for chapter in list_chapters():
            with suppress(DermError):  # a pair that differs in the source is reported by the first run
                sync_notebooks([chapter])  # stores the state that later edits are compared with
        if args.student:
            exercise_count = sum(write_student_notebook(get_notebook_path(chapter)) for chapter in list_chapters())
            sync_notebooks(list_chapters(), keep="notebook")
            print(f"Wrote {exercise_count} exercises as stubs. Each has a check, which passes once it is solved.")
    print(f"The book is in {args.directory}. Inside it, run `derm lab` or `derm build`.")
