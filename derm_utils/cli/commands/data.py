"""`derm data`: list, download and check datasets."""

import argparse
import dataclasses
import json
import sys

from derm_utils.cli.column_options import add_column_options
from derm_utils.cli.subparsers import Subparsers
from derm_utils.core.paths import get_data_directory
from derm_utils.data.catalog import CATALOG, SAMPLES, CatalogEntry
lazy from derm_utils.data.check import DatasetReport, check_dataset
lazy from derm_utils.data.download import download_dataset
lazy from derm_utils.data.manifest import ColumnOptions, escape_control_characters


def add_parser(commands: Subparsers) -> None:
    """Add `derm data` and its actions to the subparsers `commands`."""
    parser = commands.add_parser("data", help="list, download and check datasets")
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)

    list_parser = actions.add_parser("list", help="list the published datasets, and which are present")
    list_parser.set_defaults(handler=run_list)

    get_parser = actions.add_parser("get", help="download a published dataset into DERM_DATA")
    names = list(_list_downloads())
    get_parser.add_argument("name", type=str.lower, choices=names, metavar="NAME", help=", ".join(names))
    get_parser.set_defaults(handler=run_get)

    check_parser = actions.add_parser("check", help="report on a directory of images, or on a published dataset")
    check_parser.add_argument("source", metavar="PATH", help="a directory, a label table, or the name of a dataset")
    check_parser.add_argument("--task", choices=["melanoma", "malignant", "all"], help="default: as the labels suggest")
    check_parser.add_argument("--positive", metavar="NAME", help="the positive labels, separated by commas")
    add_column_options(check_parser)
    check_parser.add_argument("--all", action="store_true", help="name every image that is left out")
    check_parser.add_argument("--json", action="store_true", help="print the report as JSON")
    check_parser.set_defaults(handler=run_check)


def _list_downloads() -> dict[str, CatalogEntry]:
    return CATALOG | {SAMPLES.name: SAMPLES}


def run_list(args: argparse.Namespace) -> None:
    """Print the catalog, and which datasets have a directory."""
    print(f"Data directory: {get_data_directory()}")
    for name, entry in CATALOG.items():
        status = "present" if (get_data_directory() / name).is_dir() else "-"
        print(f"{name:<16} {status:<8} {entry.title}")


def run_get(args: argparse.Namespace) -> None:
    """Print the licence and citation of the dataset `args.name`, and download it."""
    entry = _list_downloads()[args.name]
    print(f"{entry.title}\nLicence: {entry.licence}\nCite: {entry.citation}\nSource: {entry.page}", flush=True)
    print(f"{entry.name} is ready in {download_dataset(entry)}")


def run_check(args: argparse.Namespace) -> int:
    """Print the report on `args.source`, and return exit status 1 if it is not usable."""
    columns = ColumnOptions(args.image_column, args.label_column, args.group_column)
    report = check_dataset(args.source, args.task, args.positive, columns)
    if args.json:
        print(json.dumps(dataclasses.asdict(report), indent=2))
    else:
        encoding = sys.stdout.encoding or "utf-8"  # a redirected Windows console cannot encode every file name
        text = escape_control_characters("\n".join(_format_report(report, args.all)))
        print(text.encode(encoding, "backslashreplace").decode(encoding))
    if not report.usable:
        cause = report.problems[0] if args.json else "See the first problem above."
        print(escape_control_characters(f"derm: {report.name} cannot be used as it is. {cause}"), file=sys.stderr)
    return 0 if report.usable else 1


def _format_report(report: DatasetReport, list_exclusions: bool) -> list[str]:
    def format_counts(count_by_name: dict[str, int]) -> str:
        return ", ".join(f"{name} {count:,}" for name, count in count_by_name.items()) or "none"

    summary = [
        f"{report.name}: {report.images:,} images in {report.groups:,} groups",
        f"Classes:    {format_counts(report.classes)}",
        f"Task:       {format_counts(report.task_classes)}{' (positive)' if len(report.task_classes) == 2 else ''}",
        f"Splits:     {format_counts(report.splits)}",
        f"Duplicates: {report.duplicates:,}",
        f"Masks:      {report.masks:,}",
    ]
    lines = [*(summary if report.images else []), "Problems:" if report.problems else "No problems."]
    lines += [f"- {problem}" for problem in report.problems]
    if list_exclusions and report.left_out:
        lines += ["Left out:", *report.left_out]
    elif len(report.left_out) > 10:
        lines.append(f"Add --all to name each of the {len(report.left_out):,} images left out.")
    return lines
