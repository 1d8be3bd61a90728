"""`derm compare`: statistics for your own predictions, for two runs, or against the scoreboard."""

import argparse
import math
from pathlib import Path
from typing import Any

from derm_utils.cli.subparsers import Subparsers
from derm_utils.core.errors import DermError
lazy from derm_utils.cli.benchmark import load_benchmark, read_benchmark_scores
lazy from derm_utils.cli.comparison import compare_models, compare_with_benchmark, save_curves
lazy from derm_utils.cli.comparison_text import format_json, format_text
lazy from derm_utils.cli.run_scores import read_run_scores
lazy from derm_utils.cli.score_table import ScoreOptions, ScoreTable, read_scores
lazy from derm_utils.core.settings import make_run_path

FIGURE_SUFFIXES = (".png", ".pdf", ".svg")


def add_parser(commands: Subparsers) -> None:
    """Add `derm compare` to the subparsers `commands`."""
    parser = commands.add_parser(
        "compare",
        help="compare your own models' scores, or two runs",
        description="Report each model's AUC and other metrics, and DeLong's paired test between models.",
    )
    parser.add_argument(
        "paths",
        type=Path,
        nargs="+",
        metavar="SCORES.csv|RUN",
        help="a table with a label column and a column of scores for each model; or two run directories or records",
    )
    parser.add_argument("--scoreboard", metavar="DATASET", help="compare out-of-fold scores with the recorded methods")
    parser.add_argument("--labels", type=Path, metavar="FILE", help="a table of true labels, joined on the image")
    parser.add_argument("--image-column", metavar="NAME", help="the column that names the images")
    parser.add_argument("--label-column", metavar="NAME", help="the column of true labels")
    parser.add_argument("--group-column", metavar="NAME", help="the column of patient ids")
    parser.add_argument("--models", metavar="A,B", help="the score columns, or the models of two runs")
    parser.add_argument("--protocol", help="the protocol under which two runs are compared (default: strict)")
    parser.add_argument("--positive", metavar="NAME[,NAME]", help="the labels that high scores predict")
    parser.add_argument(
        "--threshold", type=float, help="the lowest score that is classified as positive (default: 0.5)"
    )
    parser.add_argument("--intervals", action="store_true", help="add bootstrap intervals for the other metrics")
    parser.add_argument(
        "--figure", type=Path, metavar="FILE", help="save ROC and precision-recall curves in a new PNG, PDF or SVG file"
    )
    parser.add_argument("--json", action="store_true", help="print JSON, with null for undefined values")
    parser.set_defaults(handler=run_compare)


def _check_arguments(args: argparse.Namespace) -> None:
    if args.threshold is not None and not math.isfinite(args.threshold):
        raise DermError(f"--threshold must be a finite number, not {args.threshold}.")
    is_run = args.paths[0].is_dir() or args.paths[0].name.endswith(".json.gz")
    if len(args.paths) > 2 or (is_run and len(args.paths) == 1):
        raise DermError(f"Give one table of scores or two runs, not {', '.join(map(str, args.paths))}.")
    if len(args.paths) == 2:
        if not is_run and args.paths[0].is_file():
            raise DermError(f"{args.paths[0]} is not a run. To join a table of labels to it, use --labels FILE.")
        mode = "two runs"
        unused_names = ["scoreboard", "labels", "image_column", "label_column", "group_column"]
    elif args.scoreboard is not None:
        mode = "--scoreboard, which has its own labels and groups"
        unused_names = ["labels", "label_column", "group_column", "positive", "protocol"]
    else:
        mode = "a table of scores"
        unused_names = ["protocol"]
    for name in unused_names:
        if getattr(args, name) is not None:
            raise DermError(f"--{name.replace('_', '-')} does not apply to {mode}.")
    if args.figure is not None and args.figure.suffix.lower() not in FIGURE_SUFFIXES:
        raise DermError(f"--figure {args.figure} must end in one of: {', '.join(FIGURE_SUFFIXES)}.")
    if args.figure is not None and args.figure.exists():
        raise DermError(f"--figure {args.figure} exists. Choose a new file.")


def _compare_inputs(args: argparse.Namespace) -> tuple[ScoreTable, dict[str, Any]]:
    if len(args.paths) == 2:
        table, pairs = read_run_scores(args.paths, args.models, args.protocol, args.positive)
        return table, compare_models(table, args.threshold, args.intervals, pairs)
    options = ScoreOptions(
        positive=args.positive,
        labels_path=args.labels,
        image_column=args.image_column,
        label_column=args.label_column,
        group_column=args.group_column,
        models=args.models,
    )
    if args.scoreboard is None:
        table = read_scores(args.paths[0], options)
        return table, compare_models(table, args.threshold, args.intervals)
    benchmark = load_benchmark(args.scoreboard)
    table = read_benchmark_scores(args.paths[0], benchmark, options)
    return table, compare_with_benchmark(table, benchmark, args.threshold, args.intervals)


def run_compare(args: argparse.Namespace) -> None:
    """Print the comparison of the models or runs in `args.paths`."""
    _check_arguments(args)
    table, result = _compare_inputs(args)
    if args.figure is not None or args.scoreboard is not None:
        figure_path = args.figure or make_run_path("compare") / "curves.png"
        save_curves(table, result, figure_path)
        result["figure"] = str(figure_path)
    print(format_json(result) if args.json else format_text(result))
