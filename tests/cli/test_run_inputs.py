"""`derm run`: the column options, and the warning about missing ids."""

import nbformat
from nbformat.v4 import new_output

from derm_utils.cli.app import main
from derm_utils.data.manifest import NO_IDS_WARNING
from tests.tiny_book import PARAMETERS, WORK, write_chapter


def test_run_passes_column_options_as_parameters(book, executor):
    expected = {"image_column": "File Name", "label_column": "dx", "group_column": "who"}
    write_chapter(book, "tiny", WORK, parameters=PARAMETERS + "".join(f"\n{name} = None" for name in expected))
    assert main(["run", "tiny", "--image-column", "File Name", "--label-column", "dx", "--group-column", "who"]) == 0
    assert executor.calls[0]["parameters"] == expected


def test_cached_run_repeats_warning_about_missing_ids(book, executor, capsys):
    path = book / "notebooks" / "tiny.ipynb"
    document = nbformat.read(path, as_version=4)
    document.cells[-1].outputs = [new_output("stream", name="stderr", text=f"clinic: {NO_IDS_WARNING}\n")]
    nbformat.write(document, path)  # the stub executor copies it
    for expected_count in (0, 2):
        assert main(["run", "tiny", "--seeds", "0,1", "-p", "output_dir", "out", "--force"]) == 0
        assert capsys.readouterr().err.count(f"clinic: {NO_IDS_WARNING}") == expected_count
