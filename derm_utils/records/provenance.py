"""Finish a run: compute its metrics, collect its provenance, and write its record."""

import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from importlib.metadata import version

import pandas as pd
import psutil
from IPython import get_ipython
lazy import torch

from derm_utils.core.cache import remove_temporary_files
from derm_utils.core.paths import PACKAGE_DIRECTORY, get_book_directory
from derm_utils.core.settings import ChapterSettings
from derm_utils.data.dataset import Dataset
from derm_utils.records.conditions import Deviation, ValidityCheck, build_condition_tables
from derm_utils.records.evaluation import compute_metrics
from derm_utils.records.method_hash import compute_method_hash
from derm_utils.records.output_directory import claim_output_directory, update_claim
from derm_utils.records.record import Evaluation, Record
from derm_utils.records.redaction import compute_source_id, redact_paths
from derm_utils.records.storage import RECORD_NAME, save_record
lazy from derm_utils.models.device import get_device_config

_PACKAGES = ("numpy", "scipy", "pandas", "sklearn", "torch", "timm", "xgboost", "shap", "optuna", "PIL", "cv2")


def _get_commit() -> str | None:
    """The checkout's commit, with the suffix -dirty if code or notebooks differ from it."""
    checkout = PACKAGE_DIRECTORY.parent
    if not (shutil.which("git") and (checkout / ".git").exists()):
        return None

    def run_git(*arguments: str) -> str:
        return subprocess.run(["git", *arguments], cwd=checkout, capture_output=True, text=True).stdout.strip()

    is_dirty = bool(run_git("status", "--porcelain", "derm_utils", "notebooks"))
    return run_git("rev-parse", "HEAD") + ("-dirty" if is_dirty else "")


def _hash_executed_method(chapter: str) -> str | None:
    """None outside IPython, where the executed source is unknown."""
    shell = get_ipython()
    if shell is None:
        return None
    return compute_method_hash(get_book_directory() / "notebooks" / f"{chapter}.ipynb", shell.user_ns["In"])


def _describe_hardware() -> dict[str, object]:
    device_config = get_device_config()
    return {
        "device": device_config.device,
        "precision": device_config.precision,
        "system": f"{platform.system()} {platform.machine()}",
        "cores": os.cpu_count(),
        "threads": torch.get_num_threads(),
        "memory_gb": round(psutil.virtual_memory().total / 2**30),
        "gpu": torch.cuda.get_device_name() if device_config.device == "cuda" else None,
    }


def finish_run(
    chapter: str,
    settings: ChapterSettings,
    datasets: Sequence[Dataset],
    evaluations: Sequence[Evaluation],
    tables: Mapping[str, pd.DataFrame],
    departures: Sequence[Deviation | str] = (),
    more_metrics: Sequence[str] = (),
    checks: Sequence[ValidityCheck] = (),
) -> Record:
    """Compute the metrics of `evaluations`, write the record of `chapter` to `settings.output_dir`, and return it.

    The first of `datasets` names the record. `tables` are stored by name, without their indices. `departures` lists
    the run's deviations from the paper, `checks` its validity checks, and `more_metrics` names metrics to add to the
    default ones. Private paths are redacted.

    Raises DermError if `settings.output_dir` holds another run's record.
    """
    claim_output_directory(settings, patterns=[RECORD_NAME])
    provenance = {
        "command": os.environ.get("DERM_COMMAND"),
        "parameters": settings.model_dump(mode="json"),
        "seed": settings.seed,
        "auc_pooling": "ranks_within_folds",
        "case_hashes": [evaluation.case_hash for evaluation in evaluations],
        "method_hash": _hash_executed_method(chapter),
        "source_id": compute_source_id(datasets[0].name, settings.dataset),
        "commit": _get_commit(),
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "hardware": _describe_hardware(),
        "packages": {"python": platform.python_version(), "derm_utils": version("derm-utils")}
        | {name: sys.modules[name].__version__ for name in _PACKAGES if name in sys.modules},
        "data": {dataset.name: {"fingerprint": dataset.fingerprint, "images": len(dataset)} for dataset in datasets},
    }
    metrics = compute_metrics(evaluations, settings.seed)
    if further_names := [name for name in more_metrics if name not in set(metrics["metric"])]:
        metrics = pd.concat([metrics, compute_metrics(evaluations, settings.seed, further_names)], ignore_index=True)
    deviations = [Deviation(None, item) if isinstance(item, str) else item for item in departures]
    record = Record(
        chapter=chapter,
        dataset=datasets[0].name,
        profile=settings.profile,
        drawn=any(dataset.is_synthetic for dataset in datasets),
        departures=[deviation.description for deviation in deviations],
        provenance=provenance,
        evaluations=list(evaluations),
        metrics=metrics,
        tables=dict(tables) | build_condition_tables(deviations, checks),
    )
    record = redact_paths(record, settings.output_dir)
    save_record(record, settings.output_dir / RECORD_NAME)
    update_claim(settings)
    remove_temporary_files()  # a kernel may live for hours, or be killed before its exit handlers run
    return record
