"""`derm predict`: score images with a model bundle."""

import argparse
import itertools
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

lazy import matplotlib.pyplot as plt
lazy import numpy as np
lazy import pandas as pd

from derm_utils.cli.subparsers import Subparsers
from derm_utils.core.errors import DermError
lazy from derm_utils.bundle.model import Bundle
lazy from derm_utils.bundle.storage import load_bundle
lazy from derm_utils.core.formatting import print_csv
lazy from derm_utils.data.images import decode_image, find_images
lazy from derm_utils.plots import image_grid

_CHUNK_SIZE = 512  # decoded images in memory at a time
_FLAG_COLUMN = "out_of_distribution"


def _parse_probability(text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) <= 1:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} must be a number from 0 to 1")


def add_parser(commands: Subparsers) -> None:
    """Add `derm predict` to the subparsers `commands`."""
    parser = commands.add_parser("predict", help="score images with a saved model (not a diagnosis)")
    parser.add_argument("bundle", metavar="BUNDLE", type=Path)
    parser.add_argument("images", metavar="IMAGES", nargs="+", type=Path, help="image files, or directories of them")
    parser.add_argument("--csv", action="store_true", help="print the table as CSV")
    parser.add_argument(
        "--threshold", metavar="P", type=_parse_probability, help="replace the bundle's threshold, from 0 to 1"
    )
    parser.add_argument("--overlays", metavar="DIR", type=Path, help="write Grad-CAM overlays into a new directory")
    parser.set_defaults(handler=predict_images)


def _validate_paths(args: argparse.Namespace) -> None:
    for path in (args.bundle, *args.images):
        if not path.exists():
            raise DermError(f"{path} does not exist.")
    if args.overlays and args.overlays.exists():
        if not args.overlays.is_dir():
            raise DermError(f"--overlays {args.overlays} is not a directory.")
        if any(args.overlays.iterdir()):
            raise DermError(f"--overlays {args.overlays} is not empty. Choose a new directory.")


def _decode_readable_images(paths: Sequence[Path], size: int) -> Iterator[tuple[Path, np.ndarray]]:
    """Yield each readable path with its pixels, and report the others on standard error."""
    for path in paths:
        try:
            yield path, decode_image(path, size)
        except DermError as error:
            print(f"derm: {error}", file=sys.stderr)


def _write_overlay(bundle: Bundle, image: np.ndarray, class_index: int, path: Path) -> None:
    title = f"Grad-CAM for {bundle.classes[class_index]}\nNot a diagnosis"
    figure = image_grid([image], [title], heat=[bundle.compute_grad_cam(image, class_index)])
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=300, bbox_inches="tight")
    plt.close(figure)


def _list_columns(bundle: Bundle, has_overlays: bool) -> list[str]:
    columns = ["image", "probability", "prediction"]
    if has_overlays:
        columns.append("overlay")
    if bundle.reference:
        columns.append(_FLAG_COLUMN)
    if not bundle.is_binary:
        columns += [f"probability_{name}" for name in bundle.classes]
    return columns


def _score_images(bundle: Bundle, paths: Sequence[Path], overlay_directory: Path | None) -> pd.DataFrame:
    rows: list[list[object]] = []
    for chunk in itertools.batched(_decode_readable_images(paths, bundle.image_size), _CHUNK_SIZE, strict=False):
        output = bundle.predict(np.stack([image for _, image in chunk]))
        for index, (path, image) in enumerate(chunk):
            class_index = int(output.predicted[index])
            row: list[object] = [str(path), output.probabilities[index].max(), bundle.classes[class_index]]
            if overlay_directory:
                overlay_path = overlay_directory / f"{len(rows) + 1:04}-{path.stem[:50]}.png"
                _write_overlay(bundle, image, class_index, overlay_path)
                row.append(str(overlay_path))
            if output.is_out_of_distribution is not None:
                row.append(output.is_out_of_distribution[index])
            if not bundle.is_binary:
                row.extend(output.probabilities[index])
            rows.append(row)
    return pd.DataFrame(rows, columns=_list_columns(bundle, overlay_directory is not None))


def _format_table(table: pd.DataFrame) -> str:
    """`table` for a person to read. An out-of-distribution image gets no class."""
    if _FLAG_COLUMN in table:
        predictions = table["prediction"].mask(table[_FLAG_COLUMN], "none: unlike the training images")
        table = table.assign(prediction=predictions).drop(columns=_FLAG_COLUMN)
    return table.to_string(index=False, float_format="{:.3f}".format)


def _describe_flags(bundle: Bundle, table: pd.DataFrame) -> str:
    if not bundle.reference:
        return (
            "This bundle has no reference statistics, so it cannot flag images unlike its training images: it gives "
            "a class to any picture. Run its chapter again to write one that can."
        )
    return (
        f"Unlike the training images (out of distribution): {table[_FLAG_COLUMN].sum()} of {len(table)}. The "
        f"probability of such an image is unreliable. About {bundle.reference.false_flag_rate:.0%} of images from the "
        "training source are flagged too."
    )


def _describe_model(bundle: Bundle) -> str:
    rule = "The prediction is the most probable class."
    if bundle.is_binary:
        rule = f"The prediction is {bundle.classes[1]} at a probability of {bundle.threshold:.3f} or more."
    return (
        f"{rule} This model was trained on the dataset {bundle.metadata.get('dataset')}. It is for teaching, and gives "
        "no diagnosis."
    )


def predict_images(args: argparse.Namespace) -> int:
    """Print the predictions of `args.bundle` for `args.images`. Return 1 if an image is unreadable, and otherwise 0."""
    _validate_paths(args)
    paths = [image for path in args.images for image in (find_images(path) if path.is_dir() else [path])]
    if not paths:
        raise DermError(f"No image was found in {', '.join(map(str, args.images))}.")
    bundle = load_bundle(args.bundle)
    if args.threshold is not None:
        if not bundle.is_binary:
            raise DermError(f"--threshold needs a bundle of two classes, but {args.bundle} has {len(bundle.classes)}.")
        bundle = replace(bundle, threshold=args.threshold)
    table = _score_images(bundle, paths, args.overlays)
    if args.csv:
        print_csv(table)
    elif len(table):
        print(_format_table(table))
    print(_describe_flags(bundle, table), _describe_model(bundle), sep="\n", file=sys.stderr)
    return int(len(table) < len(paths))
