"""`derm recalibrate`: adapt a model bundle's probabilities and threshold to another clinic."""

import argparse
import json
import sys
from pathlib import Path

from derm_utils.cli.subparsers import Subparsers
from derm_utils.core.errors import DermError
lazy from derm_utils.bundle.recalibration import recalibrate_bundle, save_recalibrated_bundle
lazy from derm_utils.bundle.storage import load_bundle
lazy from derm_utils.core.formatting import METRIC_TITLES, format_estimates
lazy from derm_utils.data.load import load_dataset
lazy from derm_utils.data.manifest import escape_control_characters


def _parse_fraction(text: str) -> float:
    try:
        if 0 < (value := float(text)) < 1:
            return value
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0 and below 1")


def add_parser(commands: Subparsers) -> None:
    """Add `derm recalibrate` to the subparsers `commands`."""
    parser = commands.add_parser("recalibrate", help="refit a saved model's calibration and threshold on local images")
    parser.add_argument("bundle", metavar="BUNDLE", type=Path)
    parser.add_argument("source", metavar="PATH", help="a directory, a label table, or the name of a dataset")
    parser.add_argument("--output", metavar="FILE", type=Path, required=True, help="the new bundle; it must not exist")
    parser.add_argument("--sensitivity", metavar="S", type=_parse_fraction, default=0.95, help="default: 0.95")
    parser.add_argument(
        "--confidence", metavar="C", type=_parse_fraction, help="the probability of reaching S on new cases, as 0.9"
    )
    parser.add_argument("--positive", metavar="NAME", help="the positive labels, separated by commas")
    for role, content in {"image": "image names", "label": "labels", "group": "patient ids"}.items():
        parser.add_argument(f"--{role}-column", metavar="C", help=f"the column of {content}, if it is not detected")
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    parser.set_defaults(handler=run_recalibration)


def run_recalibration(args: argparse.Namespace) -> None:
    """Recalibrate `args.bundle` on the dataset `args.source`, write it to `args.output`, and print the report."""
    if args.output.exists():
        raise DermError(f"--output {args.output} exists. Choose a new file.")
    bundle = load_bundle(args.bundle)
    dataset = load_dataset(
        args.source,
        positive=args.positive,
        size=bundle.image_size,
        image_column=args.image_column,
        label_column=args.label_column,
        group_column=args.group_column,
    )
    result = recalibrate_bundle(bundle, dataset, args.sensitivity, args.confidence)
    save_recalibrated_bundle(result.bundle, args.bundle, args.output)

    description = result.bundle.metadata["recalibration"]
    if args.json:
        thresholds = {"previous_threshold": bundle.threshold, "threshold": result.bundle.threshold}
        metrics = json.loads(result.metrics.to_json(orient="records"))  # NaN becomes null
        print(json.dumps({"output": str(args.output)} | description | thresholds | {"metrics": metrics}, indent=2))
    else:
        estimates = result.metrics.assign(text=format_estimates(result.metrics))
        table = estimates.set_index(["metric", "stage"])["text"].unstack(sort=False).rename(index=METRIC_TITLES)
        summary = (
            f"{description['images']:,} of the {len(dataset):,} images of {dataset.name} are outside any test split: "
            f"{description['positive_groups']:,} groups of {dataset.classes[1]}, taken as the bundle's "
            f"{bundle.classes[1]}, and {description['negative_groups']:,} of {dataset.classes[0]}.\n\n"
            f"{table.rename_axis(index=None, columns=None).to_string()}\n\n"
            "The intervals are 95%, and the values after recalibration are cross-validated.\n"
            f"Wrote {args.output}, with the threshold {result.bundle.threshold:.3g} (before: {bundle.threshold:.3g})."
        )
        print(escape_control_characters(summary))
    print(
        "The new probabilities assume the prevalence of these images. This model is for teaching, and gives no "
        "diagnosis.",
        file=sys.stderr,
    )
