"""Adapt executed notebooks and prose pages to the site, and notebooks to being downloaded from it."""

import base64
import copy
import html
import mimetypes
import re
from collections.abc import Sequence
from pathlib import Path

import nbformat

REPOSITORY_PLACEHOLDER = "<!-- repository -->"
_DEMO_PROMPTS = {
    "code_prompt_show": "Show the demo's {type} (synthetic lesions)",
    "code_prompt_hide": "Hide the demo's {type}",
}
_SOURCE_KIND_PATTERN = re.compile(r'class="derm-source" data-source="(\w+)"')
_IMAGE_PATTERN = re.compile(r"!\[([^\]]*)\]\(([^):\s]+)\)")
_WIDGET_STATE_TYPE = "application/vnd.jupyter.widget-state+json"
_WIDGET_VIEW_TYPE = "application/vnd.jupyter.widget-view+json"


def _list_source_kinds(notebook: nbformat.NotebookNode, cell: nbformat.NotebookNode) -> set[str]:
    """The kinds of data, such as "real", that the outputs of `cell` are labelled with."""
    models = notebook.metadata.get("widgets", {}).get(_WIDGET_STATE_TYPE, {}).get("state", {})
    texts = []
    for data in (output.get("data", {}) for output in cell.get("outputs", [])):
        texts.append(data.get("text/html", ""))
        widget = models.get(data.get(_WIDGET_VIEW_TYPE, {}).get("model_id"), {})
        for child in widget.get("state", {}).get("children", []):  # a figure selector's caption is a child
            texts.append(str(models[child.removeprefix("IPY_MODEL_")]["state"].get("value", "")))
    return set(_SOURCE_KIND_PATTERN.findall("".join(texts)))


def collapse_demo_outputs(notebook: nbformat.NotebookNode) -> None:
    """Collapse the outputs on synthetic lesions in `notebook`, if it reports recorded runs in their place.

    A cell tagged keep-output stays open. A cell tagged demo-output is collapsed although it has no label.
    """
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    if not any(output.get("metadata", {}).get("reports_recorded_runs") for output in outputs):
        return
    for cell in notebook.cells:
        tags = cell.metadata.get("tags", [])
        kinds = _list_source_kinds(notebook, cell)
        is_demo_output = "demo-output" in tags or ("synthetic" in kinds and "real" not in kinds)
        if is_demo_output and {"keep-output", "hide-cell"}.isdisjoint(tags):
            cell.metadata["tags"] = [*tags, "hide-output"]
            cell.metadata["mystnb"] = cell.metadata.get("mystnb", {}) | _DEMO_PROMPTS


def add_index_entries(texts: Sequence[str], terms: Sequence[str]) -> list[str]:
    """The Markdown `texts` of a page, with a main index entry for each of `terms`, which the search ranks first.

    An entry precedes the first heading that contains its term, or else the page's title.
    """
    indexed_texts = list(texts)
    for term in terms:
        directive = f"```{{index}} ! {term}\n```\n\n"
        heading_pattern = re.compile(rf"^#{{2,4}} .*{re.escape(term)}", re.IGNORECASE | re.MULTILINE)
        matches = ((index, heading_pattern.search(text)) for index, text in enumerate(indexed_texts))
        index, offset = next(((index, match.start()) for index, match in matches if match), (0, 0))
        indexed_texts[index] = indexed_texts[index][:offset] + directive + indexed_texts[index][offset:]
    return indexed_texts


def format_repository_note(repository_url: str | None) -> str:
    """The Markdown that replaces REPOSITORY_PLACEHOLDER, which is empty if `repository_url` is unknown."""
    if repository_url is None:
        return ""
    return f'The repository is <{repository_url}>. Without a clone, run `pip install "git+{repository_url}"`.'


def _format_installation_note(repository_url: str | None) -> str:
    command = f'pip install "git+{repository_url}"' if repository_url else "pip install ."
    location = "" if repository_url else " in the book's source directory"
    return (
        "> **To run this notebook**, install Python 3.15 or newer and the package `derm_utils`, which brings every "
        f"library and recorded run that the notebook needs: run `{command}`{location}, then open this file with "
        "`jupyter lab`."
    )


def build_downloadable_notebook(
    notebook: nbformat.NotebookNode, notebook_directory: Path, repository_url: str | None
) -> nbformat.NotebookNode:
    """A copy of `notebook` with installation instructions, and with its images from `notebook_directory` embedded."""

    def embed_image(match: re.Match[str]) -> str:
        path = notebook_directory / match[2]
        if not path.is_file():
            return match[0]
        # JupyterLab does not display SVG attachments, and some Markdown renderers drop SVG data in ![]().
        uri = f"data:{mimetypes.guess_file_type(path)[0]};base64,{base64.b64encode(path.read_bytes()).decode()}"
        return f'<img alt="{html.escape(match[1])}" style="max-width: 100%" src="{uri}">'

    downloadable = copy.deepcopy(notebook)
    for cell in downloadable.cells:
        if cell.cell_type == "markdown":
            cell.source = _IMAGE_PATTERN.sub(embed_image, cell.source)
    note = nbformat.v4.new_markdown_cell(_format_installation_note(repository_url), id="installation")
    downloadable.cells.insert(1, note)
    return downloadable
