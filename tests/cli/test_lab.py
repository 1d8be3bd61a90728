import os
from types import SimpleNamespace

import pytest

from derm_utils.cli.app import main
from derm_utils.cli.commands import lab


@pytest.fixture
def launches(book, monkeypatch):
    calls = []
    stub = SimpleNamespace(launch_instance=lambda arguments: calls.append((arguments, os.environ["DERM_BOOK"])))
    monkeypatch.setitem(vars(lab), "LabApp", stub)
    return calls


def test_lab_opens_chapter_in_book(book, launches):
    assert main(["lab", "tiny", "--no-browser"]) == 0
    expected = [f"--ServerApp.root_dir={book}", "--LabApp.default_url=/lab/tree/notebooks/tiny.ipynb", "--no-browser"]
    assert launches == [(expected, str(book))]


@pytest.mark.parametrize("options", [[], ["--allow-root"]])
def test_lab_allows_root_only_on_request(launches, options):
    main(["lab", *options])
    assert launches[0][0][2:] == options


def test_lab_rejects_unknown_chapter(launches, capsys):
    assert main(["lab", "tinny"]) == 1
    assert "Did you mean 'tiny'" in capsys.readouterr().err
    assert launches == []
