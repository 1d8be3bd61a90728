"""Execute the chapters and render them, with the prose pages, into a Jupyter Book."""

import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import tomllib
from contextlib import suppress
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import nbformat
import yaml
lazy from sphinx_external_toc.parsing import parse_toc_yaml

from derm_utils.core.cache import get_cached_path
from derm_utils.core.errors import DermError
from derm_utils.core.hashing import compute_hash
from derm_utils.core.paths import get_book_directory
from derm_utils.runner.execution import get_notebook_path, list_chapters, list_parameters
from derm_utils.runner.failures import add_disk_advice
from derm_utils.runner.pages import (
    REPOSITORY_PLACEHOLDER,
    add_index_entries,
    build_downloadable_notebook,
    collapse_demo_outputs,
    format_repository_note,
)
from derm_utils.runner.pairing import sync_notebooks
from derm_utils.runner.preflight import check_runs
from derm_utils.runner.reference import expand_reference
from derm_utils.runner.repository import find_repository_url
from derm_utils.runner.run_cache import execute_or_restore_run, execute_runs_in_parallel, find_cached_run
from derm_utils.runner.run_keys import compute_run_keys, hash_directory, hash_software
from derm_utils.runner.runs import Run

_CDN_SCRIPT_PATTERN = re.compile(r"(https://cdn\.jsdelivr\.net/npm/(\S+@[\d.]+)/(\S+\.js))")
_SOURCE_HASH_NAME = ".source-hash"
_DOWNLOADS_NAME = "downloads"  # the staged notebooks that replace Sphinx's copies of the pages' sources
_THEME_REPOSITORY_HOSTS = ("github.com", "gitlab.com", "bitbucket.org")  # the theme has a button for these only
_JUPYTER_BOOK_PROGRAM = """
import gc, sys
gc.set_threshold(200_000)  # Sphinx allocates millions of long-lived nodes
sys.modules["rfc3987_syntax"] = None  # jsonschema's optional IRI checker, unused here, compiles 38 grammars on import
from jupyter_book.cli.main import main
main()
"""
_NOT_EXECUTED_NOTE = "```{note}\nThis chapter was not executed in this build. `derm build` executes every chapter.\n```"


def _fetch_script(package: str, script_path: str, target_directory: Path) -> None:
    """Extract `script_path` from the npm `package` into `target_directory`, with the fonts that it loads."""
    target_directory.mkdir()
    with tempfile.TemporaryDirectory() as directory:
        command = [str(shutil.which("npm")), "pack", "--ignore-scripts", package]
        subprocess.run(command, cwd=directory, check=True, capture_output=True, timeout=120)
        with tarfile.open(next(Path(directory).glob("*.tgz"))) as archive:
            for member in archive:
                is_needed = member.name == f"package/{script_path}" or member.name.endswith(".woff2")
                if is_needed and (file := archive.extractfile(member)):
                    (target_directory / Path(member.name).name).write_bytes(file.read())


def _stage_scripts(staging_directory: Path) -> None:
    """Make math and widgets work offline. npm is optional: without it, the pages load both from a CDN."""
    config_path = staging_directory / "_config.yml"
    config = config_path.read_text("utf-8")
    for url, package, script_path in _CDN_SCRIPT_PATTERN.findall(config):
        fetch_script = partial(_fetch_script, package, script_path)
        try:
            script_directory = get_cached_path("npm", compute_hash(url), fetch_script, track_files=False)
        except OSError, subprocess.SubprocessError:
            print(f"npm could not fetch {package}, so the pages will load it from a CDN.", file=sys.stderr)
            continue
        shutil.copytree(script_directory, staging_directory / "book" / "_static", dirs_exist_ok=True)
        config = config.replace(url, Path(script_path).name)
    config_path.write_text(config, "utf-8")


def _read_executed_notebook(path: Path) -> nbformat.NotebookNode:
    """The notebook at `path` without stderr and papermill's additions, which would show this machine's paths."""
    notebook = nbformat.read(path, as_version=4)
    notebook.metadata.pop("papermill", None)
    notebook.cells = [cell for cell in notebook.cells if "injected-parameters" not in cell.metadata.get("tags", [])]
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
    return notebook


def _build_page(chapter: str, executed_path: Path) -> nbformat.NotebookNode:
    """The executed notebook of `chapter`. If it is missing, unfinished or outdated: the source, with a note."""
    source = nbformat.read(get_notebook_path(chapter), as_version=4)
    with suppress(FileNotFoundError, ValueError):  # an interrupted run can leave a truncated file
        executed = _read_executed_notebook(executed_path)
        has_finished = all(cell.metadata.get("papermill", {}).get("status") == "completed" for cell in executed.cells)
        if has_finished and [cell.source for cell in executed.cells] == [cell.source for cell in source.cells]:
            return executed
    source.cells.insert(1, nbformat.v4.new_markdown_cell(_NOT_EXECUTED_NOTE, id="not-executed"))
    return source


def _stage_config(staging_directory: Path, repository_url: str | None) -> None:
    config = yaml.safe_load((get_book_directory() / "_config.yml").read_bytes())
    if repository_url:
        config["repository"] = (config.get("repository") or {}) | {"url": repository_url}
        options = config.setdefault("html", {})
        options["extra_footer"] = f'{options.get("extra_footer", "")} <a href="{repository_url}">Source repository</a>'
        options.setdefault("use_repository_button", urlsplit(repository_url).hostname in _THEME_REPOSITORY_HOSTS)
    (staging_directory / "_config.yml").write_text(yaml.safe_dump(config, sort_keys=False), "utf-8")


def _read_search_terms() -> dict[str, list[str]]:
    path = get_book_directory() / "book" / "search_terms.toml"
    return tomllib.loads(path.read_text("utf-8")) if path.is_file() else {}


def _stage_prose(staging_directory: Path, repository_url: str | None) -> None:
    shutil.copytree(get_book_directory() / "book", staging_directory / "book")
    search_terms = _read_search_terms()
    for path in (staging_directory / "book").rglob("*.md"):
        text = path.read_text("utf-8").replace(REPOSITORY_PLACEHOLDER, format_repository_note(repository_url))
        page_name = path.relative_to(staging_directory).with_suffix("").as_posix()
        path.write_text(add_index_entries([text], search_terms.get(page_name, []))[0], "utf-8")


def _stage_chapter(chapter: str, staging_directory: Path, runs_directory: Path, repository_url: str | None) -> None:
    page = _build_page(chapter, runs_directory / chapter / f"{chapter}.ipynb")
    downloadable = build_downloadable_notebook(page, get_notebook_path(chapter).parent, repository_url)
    nbformat.write(downloadable, staging_directory / _DOWNLOADS_NAME / f"{chapter}.ipynb.download")
    collapse_demo_outputs(page)
    cells = [cell for cell in page.cells if cell.cell_type == "markdown"]
    texts = add_index_entries([cell.source for cell in cells], _read_search_terms().get(f"notebooks/{chapter}", []))
    for cell, text in zip(cells, texts, strict=True):
        cell.source = text
    nbformat.write(page, staging_directory / "notebooks" / f"{chapter}.ipynb")


def _stage_sources(staging_directory: Path, runs_directory: Path) -> None:
    repository_url = find_repository_url(get_book_directory())
    _stage_config(staging_directory, repository_url)
    shutil.copy(get_book_directory() / "_toc.yml", staging_directory)
    _stage_prose(staging_directory, repository_url)
    for name in ("notebooks", _DOWNLOADS_NAME):
        (staging_directory / name).mkdir()
    for chapter in list_chapters():
        _stage_chapter(chapter, staging_directory, runs_directory, repository_url)
    _stage_scripts(staging_directory)


def _run_jupyter_book(staging_directory: Path) -> None:
    command = [sys.executable, "-c", _JUPYTER_BOOK_PROGRAM, "build", "-W", "--keep-going", "-q", str(staging_directory)]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        warnings = result.stderr.partition("Traceback")[0].strip()
        raise DermError(add_disk_advice(f"Jupyter Book could not render the site:\n{warnings or result.stderr}"))


def _render_site(staging_directory: Path) -> Path:
    _run_jupyter_book(staging_directory)
    html_directory = staging_directory / "_build" / "html"
    chapter_pages = [f"notebooks/{chapter}" for chapter in list_chapters()]
    pages = {"index", *parse_toc_yaml(staging_directory / "_toc.yml"), *chapter_pages}
    missing_pages = [page for page in sorted(pages) if not (html_directory / f"{page}.html").is_file()]
    if missing_pages:
        raise DermError(f"The build wrote no page for: {', '.join(missing_pages)}. Is each listed in _toc.yml?")
    for path in (staging_directory / _DOWNLOADS_NAME).iterdir():
        path.replace(html_directory / "_sources" / "notebooks" / path.stem)
    return html_directory


def _plan_run(chapter: str, profile: str, runs_directory: Path) -> Run:
    parameters = {"profile": profile}
    if "report_on" in list_parameters(chapter):
        parameters["report_on"] = "auto"
    return Run(chapter, parameters, runs_directory / chapter, f"derm build --profile {profile}", overwrite=True)


def _execute_chapters(chapters: list[str], profile: str, runs_directory: Path) -> None:
    runs = [_plan_run(chapter, profile, runs_directory) for chapter in chapters]
    keys = compute_run_keys(runs, as_pages=True)
    cached_runs = [find_cached_run(key) for key in keys]
    check_runs(runs, cached_runs)
    pending = []
    for run, key, entry_path in zip(runs, keys, cached_runs, strict=True):
        if profile == "demo" and entry_path is None:
            pending.append((run, key))
        else:
            execute_or_restore_run(run, key)
    execute_runs_in_parallel(pending)


def build_site(profile: str, only: str | None, build_directory: Path) -> Path:
    """Execute the chapter `only` (default: all) with `profile`, and render the site into `build_directory`/html.

    Unchanged work is skipped, and an earlier site stays until the new one is complete. Returns the site's directory.
    """
    html_directory = build_directory / "html"
    if html_directory.exists() and any(html_directory.iterdir()) and not (html_directory / ".buildinfo").exists():
        raise DermError(f"{html_directory} holds files that are not an earlier build. Move them, or change --out.")
    sync_notebooks(list_chapters())
    _execute_chapters([only] if only else list_chapters(), profile, build_directory / "runs")

    build_directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="stage-", dir=build_directory) as temporary:
        staging_directory = Path(temporary)
        _stage_sources(staging_directory, build_directory / "runs")
        source_hash = compute_hash(hash_directory(staging_directory), hash_software())
        hash_path = html_directory / _SOURCE_HASH_NAME
        if hash_path.exists() and hash_path.read_text("utf-8") == source_hash:
            return html_directory
        print("Rendering the site", file=sys.stderr)
        expand_reference(staging_directory / "book")  # `source_hash` covers all that it is generated from
        rendered_directory = _render_site(staging_directory)
        (rendered_directory / _SOURCE_HASH_NAME).write_text(source_hash, "utf-8")
        if html_directory.exists():
            html_directory.rename(staging_directory / "previous")
        rendered_directory.rename(html_directory)
    return html_directory
