"""Cache finished runs, and repeat one only when something that it depends on has changed."""

import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from derm_utils.core.cache import is_entry_valid, lock_cache_entry
from derm_utils.core.cache_entries import Manifest, compute_checksums, get_manifest_path, remove_entry
from derm_utils.core.file_tracking import hash_file
from derm_utils.core.files import write_atomically
from derm_utils.core.paths import get_cache_directory, get_results_directory
from derm_utils.runner.execution import get_notebook_path, read_cells_with_tag, report_failed_checks
from derm_utils.runner.exercises import MAY_FAIL_TAG
from derm_utils.runner.kernel_extension import INPUT_LOG_VARIABLE, read_input_log
from derm_utils.runner.run_keys import is_in_generated_directory, runs_scoreboard_methods
from derm_utils.runner.runs import Run, RunResult, execute_run, list_existing_outputs, replace_outputs

MAX_PARALLEL_RUNS = 3  # a demo chapter takes about 2 GB


def find_cached_run(key: str) -> Path | None:
    """The directory of the run cached under `key`. None if it is missing or corrupt, or if an input has changed."""
    entry_path = get_cache_directory() / "runs" / key
    return entry_path if is_entry_valid(entry_path) else None


def _map_cached_files(run: Run, entry_path: Path) -> dict[Path, Path]:
    """Map each output path of `run` to its copy in the cache."""
    cached_paths = sorted(filter(Path.is_file, entry_path.rglob("*")))
    return {run.output_directory / path.relative_to(entry_path): path for path in cached_paths}


def list_replaced_files(run: Run, entry_path: Path | None) -> list[Path]:
    """The files whose content is lost if `run` is restored from `entry_path`, or executed if that is None."""
    cached_files = _map_cached_files(run, entry_path) if entry_path else {}
    paths = sorted({*list_existing_outputs(run), *filter(Path.exists, cached_files)})
    return [path for path in paths if path not in cached_files or hash_file(path) != hash_file(cached_files[path])]


def _restore_run(run: Run, entry_path: Path) -> RunResult:
    cached_files = _map_cached_files(run, entry_path)
    with replace_outputs(run, list_replaced_files(run, entry_path)):
        unchanged_paths = [path for path in cached_files if path.exists()]
        written_paths = [path for path in cached_files if path not in unchanged_paths]
        for path in written_paths:
            with write_atomically(path) as temporary:
                shutil.copyfile(cached_files[path], temporary)
    get_manifest_path(entry_path).touch()
    if read_cells_with_tag(run.chapter, MAY_FAIL_TAG):
        report_failed_checks(run.output_directory / f"{run.chapter}.ipynb")
    return RunResult(written_paths, unchanged_paths, is_from_cache=True)


def _select_inputs(run: Run, result: RunResult, hashes: Mapping[str, str]) -> dict[str, str]:
    """Of the `hashes` of all that `run` read, those that its key does not cover and that the command did not write."""
    notebook_directory = get_notebook_path(run.chapter).parent
    results_directory = get_results_directory()
    has_methods_in_key = runs_scoreboard_methods(run.chapter)
    outputs = {path.absolute() for path in [run.output_directory, *result.written_paths]}

    def is_input(path: Path) -> bool:
        if path in outputs:
            return False
        if has_methods_in_key and notebook_directory in (path, path.parent) and path.suffix in ("", ".ipynb"):
            return False
        if run.is_recorded and path.is_relative_to(results_directory) and path.suffix != ".csv":
            return False
        return not (path.is_dir() and is_in_generated_directory(path, run))

    return {path: file_hash for path, file_hash in hashes.items() if is_input(Path(path).absolute())}


def _store_run(run: Run, result: RunResult, inputs: dict[str, str], entry_path: Path) -> None:
    remove_entry(entry_path)
    with write_atomically(entry_path) as temporary:
        for path in result.written_paths:
            cached_path = temporary / path.relative_to(run.output_directory)
            cached_path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, cached_path)
    Manifest(compute_checksums(entry_path), inputs).save(entry_path)


def execute_or_restore_run(
    run: Run, key: str, environment: Mapping[str, str] | None = None, is_cancelled: Callable[[], bool] = lambda: False
) -> RunResult:
    """Restore `run` from the cache entry `key` if that is valid. Otherwise execute it and cache its files.

    `environment` and `is_cancelled` are as for `execute_chapter`.
    """
    with lock_cache_entry("runs", key) as entry_path:
        if is_entry_valid(entry_path):
            return _restore_run(run, entry_path)
        sys.stderr.write(f"Executing {run.output_directory.name}\n")  # one write, so that threads do not interleave
        with tempfile.TemporaryDirectory() as log_directory:
            log_path = Path(log_directory) / "inputs.jsonl"
            result = execute_run(run, {**(environment or {}), INPUT_LOG_VARIABLE: str(log_path)}, is_cancelled)
            _store_run(run, result, _select_inputs(run, result, read_input_log(log_path)), entry_path)
        return result


def execute_runs_in_parallel(pending: Sequence[tuple[Run, str]]) -> None:
    """Call `execute_or_restore_run` on each pair of run and key in `pending`. The first failure cancels the others.

    Small runs gain little from a second core, so each gets a fraction of the cores, unless OMP_NUM_THREADS is set.
    The fraction does not depend on the number of runs, because the thread count changes how sums are rounded.
    """
    core_count = os.process_cpu_count() or 1
    worker_count = min(core_count, MAX_PARALLEL_RUNS)
    environment = {
        "OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS") or str(core_count // worker_count),
        "TQDM_DISABLE": "1",  # progress bars would overwrite each other
    }
    largest_first = sorted(pending, key=lambda pair: -get_notebook_path(pair[0].chapter).stat().st_size)
    cancelled = threading.Event()
    executor = ThreadPoolExecutor(worker_count)
    try:
        futures = [
            executor.submit(execute_or_restore_run, run, key, environment, cancelled.is_set)
            for run, key in largest_first
        ]
        for future in as_completed(futures):
            future.result()
    finally:
        cancelled.set()
        executor.shutdown(cancel_futures=True)
