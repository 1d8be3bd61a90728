"""The adaptation of notebooks to the site, and the repository's address."""

import base64
import subprocess

import pytest
import yaml
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output

from derm_utils.notebook.sources import PUBLISHED, TOY, render_source_html
from derm_utils.runner import site
from derm_utils.runner.pages import add_index_entries, build_downloadable_notebook, collapse_demo_outputs
from derm_utils.runner.repository import convert_remote_to_url, find_repository_url

URL = "https://github.com/ada/book"


@pytest.fixture(autouse=True)
def outside_github_actions(monkeypatch):
    monkeypatch.delenv("GITHUB_REPOSITORY", raising=False)
    monkeypatch.delenv("GITHUB_SERVER_URL", raising=False)


def make_cell(sources, tags=()):
    outputs = [new_output("display_data", {"text/html": render_source_html(source)}) for source in sources]
    return new_code_cell(outputs=outputs, metadata={"tags": list(tags)})


def make_notice_cell():
    return new_code_cell(outputs=[new_output("display_data", {}, metadata={"reports_recorded_runs": True})])


@pytest.mark.parametrize(
    ("sources", "tags", "expected"),
    [
        (["drawn"], [], True),
        ([["drawn", PUBLISHED]], ["remove-input"], True),
        (["drawn"], ["keep-output"], False),
        (["drawn"], ["hide-cell"], False),
        (["drawn", "ph2"], [], False),
        ([TOY], [], False),
        ([], ["demo-output"], True),
    ],
)
def test_collapse_demo_outputs_follows_labels_and_tags(sources, tags, expected):
    notebook = new_notebook(cells=[make_cell(sources, tags), make_notice_cell()])
    collapse_demo_outputs(notebook)
    assert ("hide-output" in notebook.cells[0].metadata.tags) == expected


def test_collapse_demo_outputs_keeps_page_without_recorded_runs():
    notebook = new_notebook(cells=[make_cell(["drawn"])])
    collapse_demo_outputs(notebook)
    assert notebook.cells[0].metadata.tags == []


def test_collapse_demo_outputs_reads_caption_of_figure_selector():
    view = new_output("display_data", {"application/vnd.jupyter.widget-view+json": {"model_id": "box"}})
    state = {
        "box": {"state": {"children": ["IPY_MODEL_text"]}},
        "text": {"state": {"value": render_source_html("drawn")}},
    }
    metadata = {"widgets": {"application/vnd.jupyter.widget-state+json": {"state": state}}}
    notebook = new_notebook(cells=[new_code_cell(outputs=[view]), make_notice_cell()], metadata=metadata)
    collapse_demo_outputs(notebook)
    assert notebook.cells[0].metadata.tags == ["hide-output"]


def test_add_index_entries_precedes_matching_heading_or_title():
    actual = add_index_entries(["# Title", "On calibration.\n\n### Calibration plots"], ["calibration", "GPU"])
    assert actual == [
        "```{index} ! GPU\n```\n\n# Title",
        "On calibration.\n\n```{index} ! calibration\n```\n\n### Calibration plots",
    ]


def test_build_downloadable_notebook_embeds_diagram_in_a_copy(tmp_path):
    (tmp_path / "a.svg").write_text("<svg/>")
    notebook = new_notebook(cells=[new_markdown_cell('![A "b"](a.svg)')])
    actual = build_downloadable_notebook(notebook, tmp_path, None).cells[0].source
    assert f'src="data:image/svg+xml;base64,{base64.b64encode(b"<svg/>").decode()}"' in actual
    assert 'alt="A &quot;b&quot;"' in actual
    assert notebook.cells[0].source == '![A "b"](a.svg)'


@pytest.mark.parametrize(("url", "expected"), [(URL, f'`pip install "git+{URL}"`'), (None, "`pip install .`")])
def test_build_downloadable_notebook_gives_installation_command(tmp_path, url, expected):
    notebook = new_notebook(cells=[new_markdown_cell("# Title")])
    assert expected in build_downloadable_notebook(notebook, tmp_path, url).cells[1].source


@pytest.mark.parametrize(
    ("remote", "expected"),
    [
        (f"{URL}.git\n", URL),
        ("https://ada:secret@github.com/ada/book/", URL),
        ("git@github.com:ada/book.git", URL),
        ("ssh://git@gitlab.com:2222/lab/ada/book.git", "https://gitlab.com/lab/ada/book"),
        ("git@alias:ada/book.git", None),
        ("/home/ada/book", None),
        ("https://github.com/", None),
        ('https://github.com/ada/"><b>', None),
    ],
)
def test_convert_remote_to_url(remote, expected):
    assert convert_remote_to_url(remote) == expected


@pytest.mark.slow
def test_find_repository_url_reads_origin(book):
    subprocess.run(["git", "init", "-q"], cwd=book, check=True)
    subprocess.run(["git", "remote", "add", "origin", "git@github.com:ada/book.git"], cwd=book, check=True)
    assert find_repository_url(book) == URL


def test_find_repository_url_prefers_config_to_github_actions(book, monkeypatch):
    monkeypatch.setenv("GITHUB_REPOSITORY", "fork/book")
    (book / "_config.yml").write_text(f"repository: {{url: {URL}}}")
    assert find_repository_url(book) == URL


@pytest.mark.parametrize("is_known", [True, False])
def test_staged_site_names_repository_only_if_known(book, tmp_path, monkeypatch, is_known):
    monkeypatch.setenv("GITHUB_REPOSITORY", "ada/book" if is_known else "")
    (book / "book" / "index.md").write_text("<!-- repository -->")
    (staging_directory := tmp_path / "stage").mkdir()
    site._stage_sources(staging_directory, tmp_path / "runs")
    options = yaml.safe_load((staging_directory / "_config.yml").read_bytes())["html"]
    assert (URL in options["extra_footer"]) == options.get("use_repository_button", False) == is_known
    assert (f"git+{URL}" in (staging_directory / "book" / "index.md").read_text("utf-8")) == is_known
