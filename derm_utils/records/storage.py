"""Record format 1: gzipped JSON, and the book's directory of recorded runs."""

import gzip
import json
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from derm_utils.core.errors import DermError
from derm_utils.core.files import write_atomically
from derm_utils.core.paths import get_results_directory
from derm_utils.core.settings import PROFILES
from derm_utils.records.record import Evaluation, Prediction, Record, find_auc_rows
from derm_utils.stats.metrics import compute_auc

FORMAT_VERSION = 1
RECORD_NAME = "record.json.gz"

# Stored field names. They are part of the format, whatever the attributes are called.
_FIELDS = {
    Record: ("chapter", "dataset", "profile", "drawn", "departures", "provenance", "evaluations", "metrics", "tables"),
    Evaluation: ("dataset", "task", "protocol", "classes", "label", "group", "fold", "models"),
    Prediction: ("score", "predicted", "threshold"),
}


def _encode_json(value: object) -> Any:
    if isinstance(value, pd.DataFrame):
        return value.astype(object).where(value.notna(), None).to_dict("list")
    if isinstance(value, np.ndarray | np.generic):
        # The shortest decimal that round-trips to the same float32 halves the size of a record.
        return (value.astype(str).astype(float) if value.dtype == np.float32 else value).tolist()
    return {name: getattr(value, name) for name in _FIELDS[type(value)]}


def encode_record(record: Record) -> bytes:
    """The contents of the file that stores `record`. Equal records give equal bytes."""
    text = json.dumps({"format_version": FORMAT_VERSION, **_encode_json(record)}, default=_encode_json, allow_nan=False)
    return gzip.compress(text.encode(), mtime=0)


def save_record(record: Record, path: str | Path) -> None:
    """Write `record` to `path` atomically."""
    with write_atomically(Path(path)) as temporary:
        temporary.write_bytes(encode_record(record))


def _decode_table(columns: dict[str, list[object]]) -> pd.DataFrame:
    return pd.DataFrame({name: [np.nan if cell is None else cell for cell in cells] for name, cells in columns.items()})


def _decode_evaluation(stored: dict[str, Any]) -> Evaluation:
    models = {
        name: Prediction(np.array(model["score"], np.float32), np.array(model["predicted"]), model["threshold"])
        for name, model in stored["models"].items()
    }
    return Evaluation(
        dataset=stored["dataset"],
        task=stored["task"],
        protocol=stored["protocol"],
        classes=stored["classes"],
        label=np.array(stored["label"]),
        group=np.array(stored["group"]),
        fold=np.array(stored["fold"]),
        models=models,
    )


def _infer_pooling(evaluation: Evaluation, metrics: pd.DataFrame) -> Evaluation:
    """Set `pools_raw_scores` from the stored AUCs, so that curves and tests agree with the record's metrics."""
    if len(np.unique(evaluation.fold)) == 1:
        return evaluation
    rows = metrics[find_auc_rows(metrics, evaluation)]
    stored_auc = dict(zip(rows["model"], rows["value"], strict=True))
    pools_raw_scores = all(
        np.isclose(compute_auc(evaluation.label, prediction.score), stored_auc.get(name, np.nan), atol=1e-6, rtol=0)
        for name, prediction in evaluation.models.items()
    )
    return replace(evaluation, pools_raw_scores=pools_raw_scores)


def load_record(path: str | Path) -> Record:
    """Read the record file at `path`. Raises DermError if it is corrupt or has a newer format."""
    try:
        stored = json.loads(gzip.decompress(Path(path).read_bytes()))
        version = stored["format_version"]
        if version != FORMAT_VERSION:
            raise DermError(f"{path} has record format {version}; this release reads {FORMAT_VERSION}. Upgrade it.")
        metrics = _decode_table(stored["metrics"])
        evaluations = [_decode_evaluation(evaluation) for evaluation in stored["evaluations"]]
        if case_hashes := stored["provenance"].get("case_hashes"):
            pairs = zip(evaluations, case_hashes, strict=True)
            evaluations = [replace(evaluation, case_hash=case_hash) for evaluation, case_hash in pairs]
        if "auc_pooling" not in stored["provenance"]:
            evaluations = [_infer_pooling(evaluation, metrics) for evaluation in evaluations]
        return Record(
            chapter=stored["chapter"],
            dataset=stored["dataset"],
            profile=stored["profile"],
            drawn=stored["drawn"],
            departures=stored["departures"],
            provenance=stored["provenance"],
            evaluations=evaluations,
            metrics=metrics,
            tables={name: _decode_table(table) for name, table in stored["tables"].items()},
        )
    except (gzip.BadGzipFile, zlib.error, EOFError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise DermError(f"{path} is corrupt or is not a run record ({error!r}).") from error


def load_recorded_runs(chapter: str = "*") -> list[Record]:
    """The book's records of `chapter` (default: all chapters), sorted by path."""
    return [load_record(path) for path in sorted(get_results_directory().glob(f"{chapter}/[!.]*.json.gz"))]


def recorded_run(chapter: str, dataset: str) -> Record | None:
    """The book's record of `chapter` on `dataset` with the largest profile, or None."""
    records = [record for record in load_recorded_runs(chapter) if record.dataset == dataset]
    return max(records, key=lambda record: PROFILES.index(record.profile), default=None)
