"""Turn a chapter's solved exercises into stubs, and find the checks that a run failed."""

import ast
from pathlib import Path

lazy import nbformat

MAY_FAIL_TAG = "raises-exception"  # Jupyter runs on past a cell with this tag
_PAPERMILL_MARKER_TAG = "papermill-error-cell-tag"


def replace_bodies_with_stubs(source: str) -> str:
    """`source` with the body of each top-level function, apart from its docstring, replaced by a `raise`."""
    lines = source.split("\n")
    for function in reversed([node for node in ast.parse(source).body if isinstance(node, ast.FunctionDef)]):
        first = function.body[0]
        start = first.end_lineno if ast.get_docstring(function) else first.lineno - 1
        lines[start : function.end_lineno] = [f'    raise NotImplementedError("Write {function.name}.")']
    return "\n".join(lines)


def write_student_notebook(path: Path) -> int:
    """Replace the solutions in the notebook at `path` by visible stubs, and return their count.

    The checks stay collapsed, because each ends with its exercise's lesson.
    """
    notebook = nbformat.read(path, as_version=4)
    exercise_count = 0
    for cell in notebook.cells:
        tags = cell.metadata.get("tags", [])
        if "solution" in tags:
            exercise_count += 1
            cell.source = replace_bodies_with_stubs(cell.source)
            cell.metadata = nbformat.from_dict({"tags": ["exercise"]})
        elif "check" in tags:
            cell.metadata = nbformat.from_dict(
                {"jupyter": {"source_hidden": True}, "tags": ["hide-input", "check", MAY_FAIL_TAG]}
            )
    nbformat.write(notebook, path)
    return exercise_count


def describe_failed_checks(executed_path: Path) -> str | None:
    """Which exercises of the executed notebook fail their checks. None if another cell failed, or none did.

    papermill marks any error as the failure of the notebook. If only checks failed, its marks are removed.
    """
    notebook = nbformat.read(executed_path, as_version=4)
    checks = [cell for cell in notebook.cells if "check" in cell.metadata.get("tags", [])]
    failed = [cell for cell in notebook.cells if any(item.output_type == "error" for item in cell.get("outputs", []))]
    if not failed or not all(cell in checks and MAY_FAIL_TAG in cell.metadata.tags for cell in failed):
        return None
    notebook.cells = [cell for cell in notebook.cells if _PAPERMILL_MARKER_TAG not in cell.metadata.get("tags", [])]
    nbformat.write(notebook, executed_path)
    numbers = ", ".join(str(number) for number, cell in enumerate(checks, 1) if cell in failed)
    return f"{len(checks) - len(failed)} of {len(checks)} exercises pass their checks. These fail: {numbers}."
