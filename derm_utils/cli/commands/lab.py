"""`derm lab`: open the book in JupyterLab."""

import argparse
import sys

lazy from jupyterlab.labapp import LabApp

from derm_utils.cli.subparsers import Subparsers
from derm_utils.core.environment import override_environment
from derm_utils.core.errors import DermError
lazy from derm_utils.core.paths import PACKAGED_BOOK, get_book_directory
lazy from derm_utils.runner.execution import get_notebook_path, list_chapters
lazy from derm_utils.runner.pairing import sync_notebooks


def add_parser(commands: Subparsers) -> None:
    """Add `derm lab` to `commands`."""
    parser = commands.add_parser("lab", help="open the book in JupyterLab")
    parser.add_argument("chapter", metavar="CHAPTER", nargs="?", help="the chapter to open (default: list them all)")
    parser.add_argument("--port", type=int, help="the server's port (default: 8888, or the next free one)")
    parser.add_argument("--no-browser", action="store_true", help="print the address, and open no browser")
    parser.add_argument("--allow-root", action="store_true", help="let the server run as root, as in a container")
    parser.set_defaults(handler=_launch_jupyterlab)


def _launch_jupyterlab(args: argparse.Namespace) -> None:
    book_directory = get_book_directory()
    if book_directory == PACKAGED_BOOK:
        raise DermError("`derm lab` needs an editable book. Create one with `derm init DIR`, and run this inside it.")
    if args.port is not None and not 0 <= args.port < 2**16:
        raise DermError(f"--port must be between 0 and {2**16 - 1}, not {args.port}.")
    path = get_notebook_path(args.chapter) if args.chapter else book_directory / "notebooks"
    for chapter in list_chapters():
        try:
            sync_notebooks([chapter])
        except DermError as error:  # JupyterLab is where the two versions can be merged
            print(f"derm: {error}", file=sys.stderr)

    arguments = [
        f"--ServerApp.root_dir={book_directory}",
        f"--LabApp.default_url=/lab/tree/{path.relative_to(book_directory).as_posix()}",
        *([] if args.port is None else [f"--port={args.port}"]),
        *(["--no-browser"] if args.no_browser else []),
        *(["--allow-root"] if args.allow_root else []),
    ]
    with override_environment({"DERM_BOOK": str(book_directory)}):
        LabApp.launch_instance(arguments)
