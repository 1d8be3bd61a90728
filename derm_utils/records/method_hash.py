"""Hash a chapter's method cells, as a kernel executed them or as its notebook file holds them."""

import ast
import functools
import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass
from pathlib import Path

lazy from IPython.core.inputtransformer2 import TransformerManager

_SCOPES = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


@dataclass(frozen=True)
class _ParsedCell:
    statements: tuple[str, ...]  # without comments, docstrings or layout
    names: frozenset[str]  # the global names that the cell binds


def _iterate_bound_names(node: ast.AST) -> Iterator[str]:
    if isinstance(node, _SCOPES):
        yield node.name
    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
    elif not isinstance(node, ast.comprehension | ast.Lambda):
        for child in ast.iter_child_nodes(node):
            yield from _iterate_bound_names(child)


@functools.cache
def _parse_cell(source: str) -> _ParsedCell:
    try:
        tree = ast.parse(TransformerManager().transform_cell(source))
    except SyntaxError:  # a kernel's history includes cells that failed to compile
        return _ParsedCell((), frozenset())
    for node in ast.walk(tree):
        if isinstance(node, _SCOPES | ast.Module) and ast.get_docstring(node) is not None:
            del node.body[0]
    return _ParsedCell(tuple(map(ast.unparse, tree.body)), frozenset(_iterate_bound_names(tree)))


def _read_code_cells(notebook_path: Path) -> list[tuple[str, list[str]]]:
    cells = [cell for cell in json.loads(notebook_path.read_bytes())["cells"] if cell["cell_type"] == "code"]
    return [("".join(cell["source"]), cell["metadata"].get("tags", [])) for cell in cells]


def _read_scoreboard_methods(directory: Path) -> Iterable[str]:
    """The method and entry cells of each notebook in `directory` that has a scoreboard entry."""
    for path in sorted(directory.glob("*.ipynb")):
        cells = _read_code_cells(path)
        if any("scoreboard" in tags for _, tags in cells):
            yield from (source for source, tags in cells if "method" in tags or "scoreboard" in tags)


def _hash_statements(cells: Iterable[_ParsedCell]) -> str:
    statements = sorted(statement for cell in cells for statement in cell.statements)
    return hashlib.sha256(json.dumps(statements).encode()).hexdigest()[:32]


def _parse_tagged_cells(notebook_path: Path, tags: Set[str]) -> list[_ParsedCell]:
    return [_parse_cell(source) for source, cell_tags in _read_code_cells(notebook_path) if tags & set(cell_tags)]


def hash_tagged_cells(notebook_path: Path, tags: Set[str]) -> str:
    """Hash the code in the cells of `notebook_path` that have one of `tags`, without comments, docstrings or layout."""
    return _hash_statements(_parse_tagged_cells(notebook_path, tags))


def read_parameter_names(notebook_path: Path) -> set[str]:
    """The names that the `parameters` cell of `notebook_path` assigns."""
    return {name for cell in _parse_tagged_cells(notebook_path, {"parameters"}) for name in cell.names}


def has_only_notebook_code(notebook_path: Path, history: Sequence[str]) -> bool:
    """Whether each executed cell in `history` is a cell of `notebook_path`, or assigns only its parameters."""
    notebook_statements = {(), *(_parse_cell(source).statements for source, _ in _read_code_cells(notebook_path))}
    parameter_names = read_parameter_names(notebook_path)
    other_cells = [cell for cell in map(_parse_cell, history) if cell.statements not in notebook_statements]
    return all(cell.names and cell.names <= parameter_names for cell in other_cells)


def compute_method_hash(
    notebook_path: Path, history: Sequence[str] | None = None, *, include_entries: bool = True
) -> str | None:
    """Hash the cells tagged `method` that precede `finish_run`. Comments, docstrings and layout do not count.

    A kernel sees no tags. So for each name that a method cell of `notebook_path` defines, the last cell of `history`
    that defined it counts, whether or not it was saved. `history` is the source of the executed cells, in order, and
    defaults to the notebook's own. With `include_entries`, the scoreboard's hash includes its entries' methods.

    Returns None if `notebook_path` does not exist.
    """
    if not notebook_path.is_file():
        return None
    code_cells = _read_code_cells(notebook_path)
    method_cells = []
    for source, tags in code_cells:
        if "method" in tags:
            method_cells.append(_parse_cell(source))
        elif "finish_run(" in source:
            break

    executed_cells = method_cells
    if history is not None:
        other_cells = {_parse_cell(source) for source, _ in code_cells}.difference(method_cells)
        executed_cells = [cell for cell in map(_parse_cell, history) if cell not in other_cells]
    last_definitions = {name: cell for cell in executed_cells for name in cell.names}
    cells = {last_definitions[name] for cell in method_cells for name in cell.names if name in last_definitions}
    cells |= {cell for cell in method_cells if not cell.names and cell in executed_cells}
    if include_entries and any("runs-entries" in tags for _, tags in code_cells):
        cells.update(map(_parse_cell, _read_scoreboard_methods(notebook_path.parent)))
    return _hash_statements(cells)
