"""The options that name the columns of a dataset's tables."""

import argparse

# By notebook parameter.
COLUMN_HELP = {
    "image_column": "the column of the dataset's tables that names the images",
    "label_column": "the column that holds the labels",
    "group_column": "the column that holds the patient ids",
}


def add_column_options(parser: argparse.ArgumentParser) -> None:
    """Add --image-column, --label-column and --group-column to `parser`."""
    for name, description in COLUMN_HELP.items():
        parser.add_argument(f"--{name.replace('_', '-')}", metavar="COLUMN", help=f"{description} (default: detected)")
