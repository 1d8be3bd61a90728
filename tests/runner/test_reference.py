import ast

import pytest

from derm_utils.runner.reference import SUBPACKAGES, expand_reference, list_public_definitions


def expand_page(directory, placeholder):
    (directory / "page.md").write_text(f"# Title\n\n<!-- {placeholder} -->\n")
    expand_reference(directory)
    return (directory / "page.md").read_text("utf-8")


def test_api_reference_has_signatures_and_escaped_docstrings(tmp_path):
    page = expand_page(tmp_path, "api-reference")
    assert "## `derm_utils.stats`" in page
    assert "### `holm`\n\n```python\ndef holm(p_values: ArrayLike) -> np.ndarray\n```\n\nHolm's adjusted" in page
    assert "`score` is \\[n\\] for class 1" in page


def test_parameter_tables_have_each_profiles_value(tmp_path):
    section = expand_page(tmp_path, "parameter-tables").partition("## `template`")[2].partition("\n## ")[0]
    (row,) = [line for line in section.splitlines() if line.startswith("| `image_size`")]
    _, meaning, values = row.strip("| ").split(" | ")
    assert meaning and values == "`demo`: 64<br>`laptop`, `gpu`, `paper`: 224"


@pytest.mark.parametrize("subpackage", SUBPACKAGES)
def test_every_exported_definition_has_a_docstring(subpackage):
    assert [node.name for node in list_public_definitions(subpackage) if not ast.get_docstring(node)] == []
