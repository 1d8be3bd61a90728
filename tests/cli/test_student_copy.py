"""`derm init --student`, and the exercises that it is generated from."""

import ast
import os
import re
import subprocess
import sys

import nbformat
import pytest

from derm_utils.cli.app import main
from derm_utils.runner.exercises import replace_bodies_with_stubs
from tests.helpers import ROOT

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
SOLVED = '''import math


def compute_area(
    radius: float,
) -> float:
    """The area of a circle."""
    # the answer
    return math.pi * radius**2


def double(x: int) -> int:
    return 2 * x'''


def test_stubs_keep_imports_signatures_and_docstrings():
    expected = SOLVED.replace("    # the answer\n", "")
    expected = expected.replace("return math.pi * radius**2", 'raise NotImplementedError("Write compute_area.")')
    expected = expected.replace("return 2 * x", 'raise NotImplementedError("Write double.")')
    assert replace_bodies_with_stubs(SOLVED) == expected


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_every_exercise_has_a_documented_solution_and_a_check_that_calls_it(path):
    cells = nbformat.read(path, as_version=4).cells
    indices = [index for index, cell in enumerate(cells) if "solution" in cell.metadata.get("tags", [])]
    prose = "\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
    assert len(indices) == len(re.findall(r"(?m)^\*\*\d\.", prose.partition("## Exercises")[2])) > 0
    for index in indices:
        solution, check = cells[index : index + 2]
        statements = ast.parse(solution.source).body
        functions = [node for node in statements if not isinstance(node, ast.Import | ast.ImportFrom)]
        assert all(isinstance(node, ast.FunctionDef) and ast.get_docstring(node) for node in functions)
        assert "check" in check.metadata.tags
        check_nodes = list(ast.walk(ast.parse(check.source)))
        assert any(isinstance(node, ast.Assert) for node in check_nodes)
        assert {node.name for node in functions} & {node.id for node in check_nodes if isinstance(node, ast.Name)}


@pytest.mark.slow
def test_student_run_reports_the_unsolved_exercises(tmp_path, monkeypatch, capfd):
    assert main(["init", str(tmp_path / "course"), "--student"]) == 0
    monkeypatch.chdir(tmp_path / "course")
    script = tmp_path / "course" / "notebooks" / "src" / "template.py"
    assert "permutation" not in script.read_text("utf-8") + (script.parents[1] / "template.ipynb").read_text("utf-8")
    stub = 'raise NotImplementedError("Write count_selected_features.")'
    answer = "return (fit_centroids(features, labels, shrinkage).weights != 0).sum()"
    script.write_text(script.read_text("utf-8").replace(stub, answer), "utf-8")
    assert main(["run", "template", "-p", "report_on", "auto", "-p", "seed_count", "1"]) == 0
    assert "1 of 3 exercises pass their checks. These fail: 1, 2." in capfd.readouterr().err


@pytest.mark.full_size
def test_hosted_notebook_cell_installs_the_book_and_runs_a_chapter(tmp_path):
    """Installs every dependency again, which takes minutes."""
    manual = (ROOT / "book" / "manual" / "install.md").read_text("utf-8")
    (cell,) = re.findall(r"^%%bash\n(.*?)^```", manual, re.MULTILINE | re.DOTALL)
    subprocess.run(["git", "archive", "--prefix=book-main/", "-o", tmp_path / "book.zip", "HEAD"], cwd=ROOT, check=True)
    environment = os.environ | {"MPLBACKEND": "module://absent", "PYTHONPATH": sys.prefix, "UV_SYSTEM_PYTHON": "true"}
    subprocess.run(["bash", "-c", cell], cwd=tmp_path, env=environment, check=True)
    assert len(list(tmp_path.glob("runs/template_network-*/record.json.gz"))) == 1
