"""`derm splits`: print the scoreboard's folds."""

import argparse

from derm_utils.cli.column_options import add_column_options
from derm_utils.cli.subparsers import Subparsers
lazy from derm_utils.cli.benchmark import load_fold_table
lazy from derm_utils.core.formatting import print_csv


def add_parser(commands: Subparsers) -> None:
    """Add `derm splits` to `commands`."""
    parser = commands.add_parser(
        "splits",
        help="print the scoreboard's folds",
        description="Print CSV with each image's id, test fold and group. No group is divided between folds.",
    )
    parser.add_argument("dataset", metavar="DATASET", help="a published dataset, such as ham10000, or a path")
    parser.add_argument("--positive", metavar="NAME[,NAME]", help="the positive classes, if they cannot be inferred")
    add_column_options(parser)
    parser.set_defaults(handler=_print_folds)


def _print_folds(args: argparse.Namespace) -> None:
    print_csv(load_fold_table(args.dataset, vars(args)))
