"""Checks that reject a command before any of its chapters starts."""

from collections.abc import Sequence
from pathlib import Path

from derm_utils.core.cells import load_settings
from derm_utils.core.errors import DermError
from derm_utils.core.settings import ChapterSettings
from derm_utils.records.publishing import (
    choose_recorded_name,
    get_recorded_path,
    is_published,
    make_record_exists_error,
)
from derm_utils.records.redaction import compute_source_id
from derm_utils.records.storage import RECORD_NAME, load_record
from derm_utils.runner.run_cache import list_replaced_files
from derm_utils.runner.runs import Run, check_overwrite
lazy from derm_utils.data.load import read_chapter_source
lazy from derm_utils.models.backbones import prepare_backbones


def _load_run_settings(run: Run) -> ChapterSettings | None:
    """None if the settings cannot be loaded outside the notebook. Its kernel then reports any error, with the cell."""
    try:
        return load_settings(run.chapter, run.parameters)
    except DermError as error:
        raise DermError(f"{run.chapter}: {error}") from error
    except Exception:
        return None


def _check_record_destination(run: Run, settings: ChapterSettings) -> tuple[object, ...]:
    """Raise DermError if `run` may not write its record. Otherwise return the identity of that record."""
    if settings.dataset == "drawn":
        raise DermError("--record needs real images, but dataset='drawn'. Add --profile laptop, or name a --dataset.")
    dataset_name, _ = read_chapter_source(settings)
    source_id = compute_source_id(dataset_name, settings.dataset)
    path = get_recorded_path(run.chapter, choose_recorded_name(dataset_name, source_id), settings.profile)
    if path.exists() and not run.overwrite:
        raise make_record_exists_error(path)
    return path, source_id


def check_runs(runs: Sequence[Run], cached_runs: Sequence[Path | None], fetch_weights: bool = True) -> None:
    """Raise DermError if any of `runs` has invalid parameters, or would overwrite files or a record unasked.

    `cached_runs` holds the result of `find_cached_run` for each run. With `fetch_weights`, the backbones of the
    uncached runs are checked and downloaded, once each.
    """
    backbones: dict[tuple[str, int | None], None] = {}
    destinations: dict[tuple[object, ...], Run] = {}
    for run, entry_path in zip(runs, cached_runs, strict=True):
        check_overwrite(run, list_replaced_files(run, entry_path))
        if entry_path and (not run.is_recorded or is_published(load_record(entry_path / RECORD_NAME))):
            continue
        if (settings := _load_run_settings(run)) is None:
            continue
        if run.is_recorded:
            other = destinations.setdefault(_check_record_destination(run, settings), run)
            if other is not run:
                raise DermError(f"`{other.command}` and `{run.command}` would write the same record.")
        if not entry_path:
            backbones |= {(name, settings.get_input_sizes().get(name)): None for name in settings.list_backbones()}
    for name, image_size in backbones if fetch_weights else ():
        prepare_backbones([name], image_size)
