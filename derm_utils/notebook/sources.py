"""The label that says which data a table or a figure shows: real or synthetic, and from which dataset."""

import html
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal, Self

from derm_utils.data.catalog import DATASET_TITLES, SYNTHETIC_NAME
from derm_utils.data.dataset import Dataset
from derm_utils.records.record import Evaluation, Record

_LABEL_BY_KIND = {
    "real": "Real images",
    "synthetic": "Synthetic lesions",
    "toy": "Synthetic toy problem",
    "published": "Published values",
    "none": "No image data",
}


@dataclass(frozen=True)
class DataSource:
    """A `kind` of data, and the display name of its `dataset` if the kind does not imply it."""

    kind: Literal["real", "synthetic", "toy", "published", "none"]
    dataset: str = ""

    @classmethod
    def from_name(cls, name: str) -> Self:
        """The source for the dataset `name`."""
        return cls("synthetic") if name == SYNTHETIC_NAME else cls("real", DATASET_TITLES.get(name, name))


SYNTHETIC = DataSource("synthetic")
TOY = DataSource("toy")
PUBLISHED = DataSource("published")
NO_DATA = DataSource("none")

type SourceLike = DataSource | Record | Evaluation | Dataset | str | Sequence[SourceLike]


@dataclass
class _SourceState:
    current: tuple[DataSource, ...] = ()
    latest: tuple[DataSource, ...] = ()  # the source of a cell that has not been executed yet
    by_cell: dict[str, tuple[DataSource, ...]] = field(default_factory=dict)


_state = _SourceState()


def _resolve_source(source: SourceLike | None) -> tuple[DataSource, ...]:
    match source:
        case None:
            return _state.current
        case DataSource():
            return (source,)
        case str():
            return (DataSource.from_name(source),)
        case Dataset():
            return (SYNTHETIC,) if source.is_synthetic else _resolve_source(source.name)
        case Record() | Evaluation():
            return _resolve_source(source.dataset)
    return tuple(dict.fromkeys(resolved for item in source for resolved in _resolve_source(item)))


def set_source(source: SourceLike) -> None:
    """Label later tables and figures with `source`: a record, evaluation, dataset, name or constant, or a list."""
    _state.current = _state.latest = _resolve_source(source)


def reset_sources(source: SourceLike) -> None:
    """Forget the sources of the cells that were executed so far, and call `set_source(source)`."""
    _state.by_cell.clear()
    set_source(source)


def restore_cell_source(cell_key: str) -> None:
    """Select the source that was current when the cell `cell_key` was first executed."""
    _state.current = _state.by_cell.setdefault(cell_key, _state.latest)


@contextmanager
def use_source(source: SourceLike) -> Iterator[None]:
    """Label the tables and figures inside the block with `source`, which is as for `set_source`."""
    previous = _state.current
    _state.current = _resolve_source(source)
    try:
        yield
    finally:
        _state.current = previous


def is_synthetic_source(source: SourceLike | None = None) -> bool:
    """Whether `source` (default: the current source) is the synthetic dataset alone."""
    return _resolve_source(source) == (SYNTHETIC,)


def _format_labels(source: SourceLike | None) -> dict[str, str]:
    sources = _resolve_source(source)
    labels = {}
    for kind, label in _LABEL_BY_KIND.items():
        if datasets := [item.dataset for item in sources if item.kind == kind]:
            labels[kind] = f"{label}: {', '.join(datasets)}." if any(datasets) else f"{label}."
    return labels


def format_source(source: SourceLike | None = None) -> str:
    """The label of `source` (default: the current source), such as "Real images: HAM10000."."""
    return " ".join(_format_labels(source).values())


def render_source_html(source: SourceLike | None = None) -> str:
    """`format_source(source)` as HTML. The site reads its data-source attribute."""
    return " ".join(
        f'<strong class="derm-source" data-source="{kind}">{html.escape(label)}</strong>'
        for kind, label in _format_labels(source).items()
    )
