"""Execute a chapter's notebook with papermill."""

import ast
import json
import logging
import os
import sys
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, suppress
from pathlib import Path
from subprocess import Popen
from typing import Any

lazy import papermill
lazy import psutil
lazy from jupyter_client import AsyncKernelManager
lazy from jupyter_core.utils import ensure_event_loop

from derm_utils.core.errors import DermError
from derm_utils.core.paths import get_book_directory
from derm_utils.core.settings import make_unknown_name_error
from derm_utils.runner import kernel_extension
from derm_utils.runner.exercises import describe_failed_checks
from derm_utils.runner.failures import describe_error, describe_failed_cell

POLL_INTERVAL_SECONDS = 0.1
OUTPUT_TIMEOUT_SECONDS = 120  # papermill's default of 4 is too short on a busy machine

# papermill logs each failure that it raises, and `execute_chapter` reports those.
logging.getLogger("papermill").addHandler(logging.NullHandler())


def list_chapters() -> list[str]:
    """The names of the book's notebooks, sorted."""
    return sorted(path.stem for path in (get_book_directory() / "notebooks").glob("*.ipynb"))


def get_notebook_path(chapter: str) -> Path:
    """The path of the notebook of `chapter`. Raises DermError if the book has none."""
    if chapter not in list_chapters():
        raise make_unknown_name_error("chapter", chapter, list_chapters())
    return get_book_directory() / "notebooks" / f"{chapter}.ipynb"


def read_cells_with_tag(chapter: str, tag: str) -> list[str]:
    """The source of each cell of `chapter` that has `tag`."""
    cells = json.loads(get_notebook_path(chapter).read_bytes())["cells"]
    return ["".join(cell["source"]) for cell in cells if tag in cell["metadata"].get("tags", [])]


def list_parameters(chapter: str) -> list[str]:
    """The names that the `parameters` cell of `chapter` assigns."""
    try:
        nodes = ast.walk(ast.parse("\n".join(read_cells_with_tag(chapter, "parameters"))))
    except SyntaxError as error:
        raise DermError(f"The parameters cell of notebooks/{chapter}.ipynb has a syntax error: {error}") from error
    return [node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]


def check_parameters(chapter: str, parameters: Mapping[str, object]) -> None:
    """Raise DermError if `chapter` does not declare every name in `parameters`."""
    declared_names = list_parameters(chapter)
    for name in parameters:
        if name not in declared_names:
            raise make_unknown_name_error("parameter", name, declared_names)


class _Kernel:
    """Access to the process of the kernel that papermill starts."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self.environment = environment
        self.process: Popen | None = None

    def create_manager_class(self) -> type:
        kernel = self

        class KernelManager(AsyncKernelManager):
            async def start_kernel(self, **options: Any) -> None:  # type: ignore[override]
                await super().start_kernel(env=dict(kernel.environment), **options)
                kernel.process = self.provisioner.process  # type: ignore[union-attr]

        return KernelManager

    def get_exit_code(self) -> int | None:
        return self.process.poll() if self.process else None

    def kill(self) -> None:
        if self.process is None or self.process.poll() is not None:
            return
        with suppress(psutil.NoSuchProcess):
            root = psutil.Process(self.process.pid)
            for process in [root, *root.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()


def _run_papermill(source_path: Path, executed_path: Path, parameters: Mapping[str, object], kernel: _Kernel) -> None:
    arguments = ["--IPKernelApp.log_level=ERROR"]
    if kernel_extension.INPUT_LOG_VARIABLE in kernel.environment:
        arguments.append(f"--IPKernelApp.extra_extensions={kernel_extension.__name__}")
    show_progress = sys.stderr.isatty() and "TQDM_DISABLE" not in kernel.environment
    # papermill treats both paths as format strings.
    paths = [str(path).replace("{", "{{").replace("}", "}}") for path in (source_path, executed_path)]
    with closing(ensure_event_loop()):
        papermill.execute_notebook(
            *paths,
            parameters=parameters,
            progress_bar=show_progress and {"desc": source_path.stem, "leave": False, "position": 1},
            stderr_file=sys.stderr,
            extra_arguments=arguments,
            iopub_timeout=OUTPUT_TIMEOUT_SECONDS,
            kernel_manager_class=kernel.create_manager_class(),
        )


def report_failed_checks(executed_path: Path) -> bool:
    """If only unsolved exercises failed in the notebook at `executed_path`, print which, and return True."""
    if summary := describe_failed_checks(executed_path):
        print(f"{executed_path.stem}: {summary}", file=sys.stderr)
    return summary is not None


def execute_chapter(
    chapter: str,
    parameters: Mapping[str, object],
    output_directory: Path,
    command: str,
    environment: Mapping[str, str] | None = None,
    is_cancelled: Callable[[], bool] = lambda: False,
) -> Path:
    """Execute `chapter` with `parameters`, and return the path of its executed copy in `output_directory`.

    The record stores `command`. `environment` adds variables to the kernel's. The kernel is killed on
    KeyboardInterrupt, or once `is_cancelled()` is true. Any failure of the notebook raises DermError, except that
    of the check of an unsolved exercise.
    """
    check_parameters(chapter, parameters)
    source_path = get_notebook_path(chapter)
    output_directory.mkdir(parents=True, exist_ok=True)
    executed_path = output_directory / source_path.name
    defaults = {} if sys.stderr.isatty() else {"TQDM_MININTERVAL": "60"}
    variables = {"DERM_COMMAND": command, "DERM_BOOK": str(get_book_directory()), **(environment or {})}
    kernel = _Kernel(defaults | dict(os.environ) | variables)
    injected_parameters = {**parameters, "output_dir": str(output_directory)}

    # papermill runs in a thread, because a KeyboardInterrupt inside its event loop leaves the kernel running.
    with ThreadPoolExecutor(max_workers=1) as executor:
        future = executor.submit(_run_papermill, source_path, executed_path, injected_parameters, kernel)
        try:
            while not wait([future], POLL_INTERVAL_SECONDS).done:
                if is_cancelled():
                    raise DermError(f"The run of {chapter} was cancelled.")
        finally:
            while not future.done():
                kernel.kill()
                wait([future], POLL_INTERVAL_SECONDS)
    try:
        future.result()
    except (papermill.PapermillExecutionError, RuntimeError, OSError) as error:  # dead kernels and timeouts included
        if isinstance(error, papermill.PapermillExecutionError) and report_failed_checks(executed_path):
            return executed_path
        cause = describe_error(error, kernel.get_exit_code(), list_parameters(chapter))
        raise DermError(cause + describe_failed_cell(executed_path)) from None
    return executed_path
