import os
import shutil
import sys
from pathlib import Path

import pytest

from derm_utils.runner import runs, site
from tests.tiny_book import WORK, StubExecutor, write_chapter

ROOT = Path(__file__).parent.parent

os.environ["MPLBACKEND"] = "agg"
sys.modules.setdefault("rfc3987_syntax", None)  # as `derm` does: it is unused, and slow to import


@pytest.fixture(autouse=True, scope="session")
def private_directories(tmp_path_factory):
    """No test reads or writes the user's cache or data."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DERM_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("DERM_DATA", str(tmp_path_factory.mktemp("data")))
        yield


@pytest.fixture
def book(tmp_path, monkeypatch):
    """A book with one chapter, `tiny`, as the working directory, and an empty cache."""
    book = tmp_path / "a book"
    (book / "notebooks").mkdir(parents=True)
    shutil.copytree(ROOT / "book" / "_static", book / "book" / "_static")
    shutil.copy(ROOT / "_config.yml", book)
    (book / "book" / "index.md").write_text("# Front")
    (book / "_toc.yml").write_text("format: jb-book\nroot: book/index\nchapters:\n- glob: notebooks/*")
    write_chapter(book, "tiny", WORK)
    monkeypatch.setenv("DERM_BOOK", str(book))
    monkeypatch.setenv("DERM_CACHE", str(tmp_path / "book cache"))
    monkeypatch.chdir(book)
    monkeypatch.setattr(site, "_stage_scripts", lambda staging_directory: None)
    return book


@pytest.fixture
def executor(book, monkeypatch):
    """Replaces the kernel in `derm run` and `derm build`, and the rendering of the site."""
    executor = StubExecutor()
    monkeypatch.setattr(runs, "execute_chapter", executor.execute_chapter)
    monkeypatch.setattr(site, "_render_site", executor.render_site)
    monkeypatch.setattr("derm_utils.runner.run_keys.hash_software", lambda: "software")
    monkeypatch.setattr(site, "hash_software", lambda: "software")
    return executor
