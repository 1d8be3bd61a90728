"""Deviations that follow from a run's settings and data, against what its paper states."""

from collections.abc import Mapping

import numpy as np
from PIL import Image

from derm_utils.core.settings import ChapterSettings, format_parameter_value
from derm_utils.data.catalog import DATASET_TITLES
from derm_utils.data.dataset import Dataset
from derm_utils.records.conditions import Deviation

_SIZE_SAMPLE_COUNT = 32


def list_deviations(
    settings: ChapterSettings, stated: Mapping[str, object], alternatives: Mapping[str, str] | None = None
) -> list[Deviation]:
    """A deviation for each parameter of `settings` that falls short of the value that the paper has `stated`.

    A smaller number is a reduction, a larger one is no deviation, and any other difference is a substitution.
    `alternatives` maps a parameter to its deviation's `alternative`.
    """
    deviations = []
    for name, expected in stated.items():
        actual = getattr(settings, name)
        is_number = isinstance(expected, int | float) and not isinstance(expected, bool) and actual is not None
        if actual < expected if is_number else actual != expected:
            description = f"{name} is {format_parameter_value(actual)}, not {format_parameter_value(expected)}"
            kind = "reduced" if is_number else "substituted"
            deviations.append(Deviation(kind, description, (alternatives or {}).get(name)))
    return deviations


def _measure_source_size(data: Dataset) -> int:
    """The median shorter side, in pixels, of evenly spaced image files of `data`."""
    sides = []
    for path in data.cases["path"].iloc[:: max(1, len(data) // _SIZE_SAMPLE_COUNT)]:
        with Image.open(path) as image:
            sides.append(min(image.size))
    return int(np.median(sides))


def list_data_deviations(data: Dataset, name: str, image_count: int, image_size: int) -> list[Deviation]:
    """How `data` falls short of the paper's dataset `name`, of `image_count` images read at `image_size` pixels."""
    if data.name != name:
        actual, expected = (DATASET_TITLES.get(dataset, dataset) for dataset in (data.name, name))
        return [Deviation("substituted", f"the data are {len(data):,} images of {actual}, not {expected}")]
    deviations = []
    if len(data) < image_count:
        deviations.append(Deviation("reduced", f"the data are {len(data):,} of the paper's {image_count:,} images"))
    if not data.is_synthetic and (source_size := _measure_source_size(data)) < image_size:
        description = f"the image files' shorter side is {source_size} pixels, and the input size is {image_size}"
        deviations.append(Deviation("reduced", description))
    return deviations
