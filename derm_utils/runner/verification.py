"""Repeat a recorded run from its provenance, and compare the new metrics with the recorded ones."""

import os
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from derm_utils.claims.papers import load_paper
from derm_utils.claims.rules import get_tolerance
from derm_utils.claims.verdicts import load_published_claims
from derm_utils.core.cache import lock_cache_entry
from derm_utils.core.errors import DermError
from derm_utils.core.files import remove_path
from derm_utils.core.hashing import compute_hash
from derm_utils.core.paths import get_results_directory
from derm_utils.data.catalog import CATALOG
from derm_utils.data.load import read_source
from derm_utils.records.publishing import rename_dataset
from derm_utils.records.record import METRIC_COLUMNS, Record, find_auc_rows
from derm_utils.records.redaction import REDACTED_PREFIX, list_values
from derm_utils.records.storage import RECORD_NAME, load_record
from derm_utils.runner.execution import execute_chapter
from derm_utils.runner.pairing import sync_before_run
from derm_utils.stats.metrics import compute_auc

_KEY_COLUMNS = METRIC_COLUMNS[: METRIC_COLUMNS.index("value")]


def _is_redacted(parameter: object) -> bool:
    return any(value.startswith(REDACTED_PREFIX) for value in list_values(parameter))


def build_rerun_parameters(record: Record, paths: Mapping[str, str]) -> dict[str, object]:
    """The parameters that repeat `record`. `paths` gives `dataset`, and each parameter whose path was redacted."""
    stored = record.provenance.get("parameters")
    if not isinstance(stored, dict):
        raise DermError("The record has no provenance.parameters, so its run cannot be repeated.")
    for name in paths:
        if name != "dataset" and not _is_redacted(stored.get(name)):
            raise DermError(f"-p can only supply a redacted path, but the record has {name}={stored.get(name)!r}.")
    parameters: dict[str, object] = {
        name: list_values(value) if isinstance(value, list) else str(value)
        for name, value in stored.items()
        if value is not None and name != "report_on"  # it only selects what the page displays
    }
    source = str(stored.get("dataset"))
    if record.dataset in CATALOG and (_is_redacted(source) or not Path(source).expanduser().exists()):
        parameters["dataset"] = record.dataset  # a published dataset that was given by its path
    for name, value in parameters.items():
        if _is_redacted(value) and name not in paths:
            option = "--path PATH" if name == "dataset" else f"-p {name} PATH"
            raise DermError(f"The record stores no private paths ({name}={value!r}). Give the path with {option}.")
    return parameters | dict(paths)


def rerun_record(record: Record, output_directory: Path, paths: Mapping[str, str] | None = None) -> Record:
    """Repeat the run of `record` into `output_directory`, with `paths` as for `build_rerun_parameters`.

    The run has a cache of its own, which starts empty and is deleted unless the run is interrupted.
    """
    parameters = build_rerun_parameters(record, paths or {})
    if set(paths or {}) <= {"dataset"}:
        for name in sorted((CATALOG.keys() & record.provenance["data"]) - {record.dataset}):
            read_source(name)  # a missing dataset fails here, not after the run
    sync_before_run([record.chapter])
    environment = {"DERM_REUSE_ENTRIES": "0", "DERM_COMPARE_EDITS": "0"}
    if record.provenance.get("hardware", {}).get("precision") == "float32" and not os.getenv("DERM_PRECISION"):
        environment["DERM_PRECISION"] = "float32"  # every device supports it
    with lock_cache_entry("verify", compute_hash(record.chapter, parameters)) as cache_directory:
        execute_chapter(
            chapter=record.chapter,
            parameters=parameters,
            output_directory=output_directory,
            command=f"derm verify {record.chapter}",
            environment=environment | {"DERM_CACHE": str(cache_directory)},
        )
        remove_path(cache_directory)
    return rename_dataset(load_record(output_directory / RECORD_NAME), record.dataset)


def list_changed_datasets(recorded: Record, repeated: Record) -> list[str]:
    """The datasets of `recorded` whose images or labels differ in `repeated`, or that it lacks."""
    repeated_datasets = repeated.provenance["data"]
    return [name for name, summary in recorded.provenance["data"].items() if repeated_datasets.get(name) != summary]


def _match_auc_pooling(recorded: Record, repeated: Record) -> pd.DataFrame:
    """The metrics of `repeated`, with AUCs of raw scores where `recorded` pooled its folds without ranking them."""
    metrics = repeated.metrics.copy()
    raw_protocols = {(item.dataset, item.task, item.protocol) for item in recorded.evaluations if item.pools_raw_scores}
    for evaluation in repeated.evaluations:
        if (evaluation.dataset, evaluation.task, evaluation.protocol) in raw_protocols:
            aucs = {name: compute_auc(evaluation.label, model.score) for name, model in evaluation.models.items()}
            rows = find_auc_rows(metrics, evaluation)
            metrics.loc[rows, "value"] = [aucs[name] for name in metrics.loc[rows, "model"]]
    return metrics


def _find_headline_rows(record: Record) -> pd.Series:
    """A mask of `record.metrics`: the proposed model's AUC and headline scores, or without that model every AUC."""
    metrics = record.metrics
    is_proposed = metrics["model"] == "proposed"
    is_headline = metrics["metric"] == "auc"
    if (get_results_directory() / "claims.csv").exists():
        paper = load_paper(record.chapter)
        for _, claim in load_published_claims(record.chapter).dropna(subset="headline").iterrows():
            reading = paper.get_reading(claim["dataset"], claim["metric"])
            key = [claim["dataset"], claim["task"], reading.record_metric if reading else claim["metric"]]
            is_headline |= (metrics[["dataset", "task", "metric"]] == key).all(axis=1)
    return is_headline & is_proposed if is_proposed.any() else is_headline


def compare_metrics(recorded: Record, repeated: Record) -> pd.DataFrame:
    """A row for each metric of `recorded`: its value there, its value `again` in `repeated`, and whether it `agrees`.

    A value agrees if it lies in the recorded interval, or within the tolerance. If the images differ, the new value has
    a sampling error of its own, so it is enough that the intervals overlap. A metric that `repeated` lacks does not
    agree. `is_headline` marks the metrics that decide a verification.
    """
    new_names = {"value": "again", "ci_low": "new_low", "ci_high": "new_high"}
    repeated_values = _match_auc_pooling(recorded, repeated).rename(columns=new_names)
    table = recorded.metrics.assign(is_headline=_find_headline_rows(recorded))
    table = table.merge(repeated_values, how="left", on=_KEY_COLUMNS, indicator=True)
    table["difference"] = (table["again"] - table["value"]).abs()
    new_low, new_high = table.pop("new_low"), table.pop("new_high")
    if not list_changed_datasets(recorded, repeated):
        new_low = new_high = table["again"]
    is_in_interval = (new_low <= table["ci_high"]) & (new_high >= table["ci_low"])
    is_within_tolerance = table["difference"].round(9) <= table["metric"].map(get_tolerance)
    are_both_undefined = table["value"].isna() & table["again"].isna() & (table.pop("_merge") == "both")
    table["agrees"] = is_in_interval | is_within_tolerance | are_both_undefined
    return table.rename(columns={"value": "recorded"})
