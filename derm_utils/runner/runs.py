"""A run of a chapter, and the protection of its output directory."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from derm_utils.core.errors import DermError
from derm_utils.core.paths import get_cache_directory
from derm_utils.records.export_index import list_exported_files
from derm_utils.records.storage import RECORD_NAME
from derm_utils.records.unedited import UNEDITED_RECORD_NAME
from derm_utils.runner.execution import execute_chapter, get_notebook_path
lazy from derm_utils.data.manifest import format_truncated_list

UNFINISHED_MARKER = ".unfinished-run"  # holds the command of a run that has started and not finished


@dataclass(frozen=True)
class Run:
    """One execution of `chapter` with `parameters`. `command` is the command line that repeats it alone."""

    chapter: str
    parameters: Mapping[str, str]
    output_directory: Path
    command: str
    overwrite: bool = False  # whether another run's files may be replaced
    is_recorded: bool = False  # whether the record goes into the book's results


@dataclass(frozen=True)
class RunResult:
    """The files of a finished run. `unchanged_paths` already had the cached content."""

    written_paths: Sequence[Path]
    unchanged_paths: Sequence[Path] = ()
    is_from_cache: bool = False


def list_existing_outputs(run: Run) -> list[Path]:
    """The files in the output directory that `run` would replace: its notebook, records, bundle and exports."""
    names = [f"{run.chapter}.ipynb", RECORD_NAME, UNEDITED_RECORD_NAME, f"{run.chapter}.bundle"]
    paths = [run.output_directory / name for name in names if (run.output_directory / name).exists()]
    return paths + list_exported_files(run.output_directory)


def check_overwrite(run: Run, paths: Sequence[Path]) -> None:
    """Raise DermError unless `run` may replace `paths`. It may always replace those of its own unfinished attempt."""
    directory = run.output_directory
    if directory.resolve() == get_notebook_path(run.chapter).parent.resolve():
        raise DermError(f"output_dir={str(directory)!r} holds the book's notebooks. Choose another output_dir.")
    marker_path = directory / UNFINISHED_MARKER
    is_resumed = marker_path.exists() and marker_path.read_text("utf-8") == run.command
    if paths and not run.overwrite and not is_resumed:
        names = format_truncated_list((path.name for path in paths), 5)
        raise DermError(
            f"output_dir={str(directory)!r} contains {names} from another run. "
            "Choose another output_dir, or add --force to overwrite."
        )


@contextmanager
def replace_outputs(run: Run, paths: Sequence[Path]) -> Iterator[None]:
    """Delete `paths` if `run` may replace them, and mark its output directory as unfinished until the block ends."""
    check_overwrite(run, paths)
    run.output_directory.mkdir(parents=True, exist_ok=True)
    for path in paths:
        path.unlink()
    marker_path = run.output_directory / UNFINISHED_MARKER
    marker_path.write_text(run.command, "utf-8")
    yield
    marker_path.unlink(missing_ok=True)


def _stat_files(directory: Path) -> dict[Path, tuple[int, int]]:
    """The size and modification time of each file below `directory`, except hidden files and the cache."""
    cache_directory = get_cache_directory()
    versions = {}
    for parent, subdirectories, names in directory.walk():
        subdirectories[:] = [
            name
            for name in subdirectories
            if not name.startswith((".", "__pycache__")) and (parent / name).resolve() != cache_directory
        ]
        for name in names:
            if not name.startswith("."):
                status = (parent / name).lstat()
                versions[parent / name] = (status.st_size, status.st_mtime_ns)
    return versions


def execute_run(
    run: Run, environment: Mapping[str, str] | None = None, is_cancelled: Callable[[], bool] = lambda: False
) -> RunResult:
    """Execute `run` without the run cache. `environment` and `is_cancelled` are as for `execute_chapter`."""
    with replace_outputs(run, list_existing_outputs(run)):
        versions_before = _stat_files(run.output_directory)
        execute_chapter(
            chapter=run.chapter,
            parameters=run.parameters,
            output_directory=run.output_directory,
            command=run.command,
            environment=environment,
            is_cancelled=is_cancelled,
        )
    versions_after = _stat_files(run.output_directory)
    return RunResult(sorted(path for path, version in versions_after.items() if versions_before.get(path) != version))
