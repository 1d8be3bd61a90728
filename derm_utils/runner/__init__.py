"""Notebook execution with papermill, the run cache, Dask, the site and verification."""

lazy from derm_utils.runner.cluster import execute_on_cluster
lazy from derm_utils.runner.execution import check_parameters, get_notebook_path, list_chapters
lazy from derm_utils.runner.exercises import write_student_notebook
lazy from derm_utils.runner.failures import format_error
lazy from derm_utils.runner.gpu_study import StepResult, load_plan, run_study
lazy from derm_utils.runner.pairing import sync_before_run, sync_notebooks
lazy from derm_utils.runner.preflight import check_runs
lazy from derm_utils.runner.run_cache import execute_or_restore_run, find_cached_run
lazy from derm_utils.runner.run_keys import compute_run_keys
lazy from derm_utils.runner.runs import Run, RunResult, execute_run
lazy from derm_utils.runner.site import build_site
lazy from derm_utils.runner.verification import compare_metrics, list_changed_datasets, rerun_record

__all__ = [
    "Run",
    "RunResult",
    "StepResult",
    "build_site",
    "check_parameters",
    "check_runs",
    "compare_metrics",
    "compute_run_keys",
    "execute_on_cluster",
    "execute_or_restore_run",
    "execute_run",
    "find_cached_run",
    "format_error",
    "get_notebook_path",
    "list_changed_datasets",
    "list_chapters",
    "load_plan",
    "rerun_record",
    "run_study",
    "sync_before_run",
    "sync_notebooks",
    "write_student_notebook",
]
