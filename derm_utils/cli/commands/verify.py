"""`derm verify`: repeat recorded runs and compare their metrics."""

import argparse
import sys
from pathlib import Path

lazy import pandas as pd

from derm_utils.cli.subparsers import Subparsers
from derm_utils.core.errors import DermError
lazy from derm_utils.core.settings import make_run_path, make_unknown_name_error
lazy from derm_utils.data.catalog import CATALOG
lazy from derm_utils.records.publishing import get_source_id
lazy from derm_utils.records.record import Record
lazy from derm_utils.records.storage import load_record, load_recorded_runs
lazy from derm_utils.runner.execution import get_notebook_path
lazy from derm_utils.runner.verification import compare_metrics, list_changed_datasets, rerun_record

_MAX_PRINTED_ROWS = 20


def add_parser(commands: Subparsers) -> None:
    """Add `derm verify` to `commands`."""
    parser = commands.add_parser("verify", help="repeat a recorded run, and check that its headline metrics agree")
    parser.add_argument("chapter", metavar="CHAPTER|RECORD", help="a chapter, or a record file")
    parser.add_argument("--dataset", metavar="NAME", help="verify only the chapter's record on this dataset")
    parser.add_argument("--profile", help="verify only its records of this profile (default: all but gpu)")
    parser.add_argument("--path", help="the path of the record's images, which a record does not store")
    parser.add_argument(
        "-p",
        nargs=2,
        action="append",
        default=[],
        dest="paths",
        metavar=("NAME", "PATH"),
        help="the path that another parameter held",
    )
    parser.set_defaults(handler=_verify_records)


def _select_records(args: argparse.Namespace) -> list[Record]:
    if Path(args.chapter).is_file() or args.chapter.endswith(".gz"):
        records = [load_record(args.chapter)]
    else:
        records = load_recorded_runs(get_notebook_path(args.chapter).stem)
        if args.profile:
            records = [record for record in records if record.profile == args.profile]
        else:  # a gpu record would take days on a CPU
            records = [record for record in records if record.profile != "gpu"] or records
    if not records:
        raise DermError(f"No {f'{args.profile} run' if args.profile else 'run'} of {args.chapter} is recorded.")
    dataset_names = list(dict.fromkeys(record.dataset for record in records))
    if args.dataset and args.dataset not in dataset_names:
        raise make_unknown_name_error("record on", args.dataset, dataset_names)
    records = [record for record in records if args.dataset in (None, record.dataset)]
    if args.path:
        records = [record for record in records if get_source_id(record)] or records
        if len({record.dataset for record in records}) > 1:
            raise DermError(f"--path applies to one dataset. Add --dataset with one of: {', '.join(dataset_names)}.")
    return records


def _print_agreement(kind: str, table: pd.DataFrame, agrees: pd.Series) -> None:
    if len(table):
        largest = table["difference"].max()
        print(f"{agrees.sum():,} of {len(table):,} {kind} metrics agree. The largest difference is {largest:.4f}.")
    if not agrees.all():
        mismatches = table[~agrees].sort_values("difference", ascending=False).head(_MAX_PRINTED_ROWS)
        print(mismatches.to_string(index=False, float_format="{:.4f}".format, na_rep="-"))


def _verify_record(record: Record, paths: dict[str, str]) -> bool:
    output_directory = make_run_path("verify")
    repeated = rerun_record(record, output_directory, paths)
    table = compare_metrics(record, repeated)
    is_headline = table.pop("is_headline")
    agrees = table.pop("agrees")
    _print_agreement("headline", table[is_headline], agrees[is_headline])
    _print_agreement("other", table[~is_headline], agrees[~is_headline])
    print(f"The new run is in {output_directory}.")
    if not agrees.all():
        if record.provenance.get("method_hash") not in (None, repeated.provenance.get("method_hash")):
            print("The notebook's method cells differ from the recorded ones.")
        else:
            print("Other hardware or versions round differently, which can change the course of a search or a GAN.")
    if changed_datasets := list_changed_datasets(record, repeated):
        print(f"These images or labels are not the recorded ones: {', '.join(changed_datasets)}.")
    # Another copy of a published dataset is expected: most records were made on downscaled copies.
    return bool(agrees[is_headline].all()) and set(changed_datasets) <= CATALOG.keys()


def _verify_records(args: argparse.Namespace) -> int:
    paths = dict(args.paths) | ({"dataset": args.path} if args.path else {})
    failure_count = 0
    for record in _select_records(args):
        print(f"Running {record.chapter} on {record.dataset} again, {record.profile} profile", flush=True)
        try:
            is_verified = _verify_record(record, paths)
        except DermError as error:
            print(f"derm: {error}", file=sys.stderr)
            is_verified = False
        print("Verified." if is_verified else "Not verified.", flush=True)
        failure_count += not is_verified
    return int(failure_count > 0)
