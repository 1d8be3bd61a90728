"""`derm run`: execute one chapter, or a study of several chapters, datasets and seeds."""

import argparse
import itertools
import json
import re
import shlex
import sys
from collections.abc import Generator, Mapping
from contextlib import closing
from pathlib import Path

from derm_utils.cli.column_options import COLUMN_HELP, add_column_options
from derm_utils.cli.subparsers import Subparsers
from derm_utils.core.errors import DermError
lazy from derm_utils.core.paths import PACKAGED_BOOK, get_book_directory
lazy from derm_utils.core.settings import make_run_path
lazy from derm_utils.data.manifest import NO_IDS_WARNING, escape_control_characters
lazy from derm_utils.plots.lead_figure import save_lead_figure
lazy from derm_utils.records.publishing import publish_record
lazy from derm_utils.records.storage import RECORD_NAME, load_record
lazy from derm_utils.runner.cluster import execute_on_cluster
lazy from derm_utils.runner.execution import check_parameters
lazy from derm_utils.runner.failures import format_error
lazy from derm_utils.runner.pairing import sync_before_run
lazy from derm_utils.runner.preflight import check_runs
lazy from derm_utils.runner.run_cache import execute_or_restore_run, find_cached_run
lazy from derm_utils.runner.run_keys import compute_run_keys
lazy from derm_utils.runner.runs import Run, RunResult, execute_run


def add_parser(commands: Subparsers) -> None:
    """Add `derm run` to `commands`."""
    parser = commands.add_parser("run", help="execute chapters with your own parameters")
    parser.add_argument("chapters", metavar="CHAPTER", nargs="+")
    parser.add_argument("--profile", help="demo, laptop, gpu or paper (default: laptop on real images, otherwise demo)")
    parser.add_argument(
        "--dataset", metavar="NAME|PATH", action="append", help="a published dataset or a path; may be repeated"
    )
    add_column_options(parser)
    parser.add_argument("--seeds", metavar="N,N", help="repeat each run with these seeds")
    parser.add_argument(
        "-p", nargs=2, action="append", default=[], dest="parameters", metavar=("NAME", "VALUE"), help="set a parameter"
    )
    parser.add_argument("--record", action="store_true", help="save the run's record in book/results")
    parser.add_argument("--force", action="store_true", help="replace an existing record, or another run's files")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="distribute the runs over a Dask scheduler's workers")
    parser.set_defaults(handler=_run_chapters)


def _merge_parameters(options: list[tuple[str, str | None]]) -> dict[str, str]:
    parameters: dict[str, str] = {}
    for name, value in options:
        if value is not None and parameters.setdefault(name, value) != value:
            raise DermError(f"{name} is given twice, as {parameters[name]!r} and {value!r}.")
    return parameters


def _format_command(chapter: str, parameters: Mapping[str, str], is_recorded: bool) -> str:
    arguments = ["derm", "run", chapter]
    for name, value in parameters.items():
        arguments += [f"--{name}", value] if name in ("profile", "dataset") else ["-p", name, value]
    return shlex.join([*arguments, "--record"] if is_recorded else arguments)


def _plan_runs(args: argparse.Namespace) -> list[Run]:
    """A run for each combination of chapter, dataset and seed."""
    if args.record and get_book_directory() == PACKAGED_BOOK:
        raise DermError("--record needs a book of your own. Create one with `derm init DIR`, and run this inside it.")
    if args.seeds is not None and not re.fullmatch(r"\d+(,\d+)*", args.seeds):
        raise DermError(f"--seeds takes comma-separated integers, such as 0,1,2, not {args.seeds!r}.")
    chapters = dict.fromkeys(args.chapters)
    datasets = dict.fromkeys(args.dataset or [None])
    seeds = dict.fromkeys(args.seeds.split(",") if args.seeds else [None])
    if args.record and len(seeds) > 1:
        raise DermError(f"--record keeps one run per chapter and dataset, so it takes one seed, not {args.seeds!r}.")
    sync_before_run(chapters)

    grid = list(itertools.product(chapters, datasets, seeds))
    default_directory = make_run_path(args.chapters[0] if len(grid) == 1 else "study")
    columns = [(name, getattr(args, name)) for name in COLUMN_HELP]
    runs = []
    for number, (chapter, dataset, seed) in enumerate(grid, 1):
        options = [("profile", args.profile), ("dataset", dataset), *columns, *args.parameters, ("seed", seed)]
        parameters = _merge_parameters(options)
        output_directory = Path(parameters.pop("output_dir", "") or default_directory)
        if len(grid) > 1:
            name_parts = [str(number), chapter, dataset and Path(dataset).name, seed and f"seed{seed}"]
            output_directory /= "-".join(filter(None, name_parts))
        check_parameters(chapter, parameters)
        command = _format_command(chapter, parameters, args.record)
        runs.append(Run(chapter, parameters, output_directory, command, overwrite=args.force, is_recorded=args.record))
    return runs


def _execute_runs(runs: list[Run], scheduler: str | None) -> Generator[tuple[Run, RunResult | DermError | OSError]]:
    if len(runs) == 1 and not scheduler:
        check_runs(runs, [None], fetch_weights=False)  # the notebook's first step fetches them
        yield runs[0], execute_run(runs[0])
        return
    keys = compute_run_keys(runs)
    check_runs(runs, [find_cached_run(key) for key in keys])
    if scheduler:
        yield from execute_on_cluster(scheduler, runs, keys)
        return
    for run, key in zip(runs, keys, strict=True):
        try:
            yield run, execute_or_restore_run(run, key)
        except (DermError, OSError) as error:
            yield run, error


def _report_result(run: Run, result: RunResult) -> None:
    suffix = " (finished earlier)" if result.is_from_cache else ""
    for verb, paths in {"Wrote": result.written_paths, "Unchanged": result.unchanged_paths}.items():
        for path in paths:
            print(f"{verb} {path}{suffix}", flush=True)


def _repeat_leakage_warnings(run: Run) -> None:
    """Print the warnings about missing ids from the notebook of `run`, whose kernel did not write to this terminal."""
    cells = json.loads((run.output_directory / f"{run.chapter}.ipynb").read_bytes())["cells"]
    streams = ["".join(output.get("text", "")) for cell in cells for output in cell.get("outputs", [])]
    lines = [line for stream in streams for line in stream.splitlines() if line.endswith(NO_IDS_WARNING)]
    for line in dict.fromkeys(lines):
        print(escape_control_characters(line), file=sys.stderr)


def _run_chapters(args: argparse.Namespace) -> int:
    failure_count = 0
    with closing(_execute_runs(_plan_runs(args), args.scheduler)) as outcomes:
        for run, outcome in outcomes:
            if isinstance(outcome, Exception):
                print(f"derm: {run.command} failed: {format_error(outcome)}", file=sys.stderr)
                failure_count += 1
                continue
            if outcome.is_from_cache or args.scheduler:
                _repeat_leakage_warnings(run)
            _report_result(run, outcome)
            if run.is_recorded:
                print(f"Recorded as {publish_record(load_record(run.output_directory / RECORD_NAME), run.overwrite)}")
                save_lead_figure()
    return int(failure_count > 0)
