import pytest

from derm_utils.core.errors import DermError
from derm_utils.records.result_files import write_result_files


def test_write_result_files_replaces_earlier_run(tmp_path):
    write_result_files(tmp_path, {"methods.txt": "first"})
    write_result_files(tmp_path, {"methods.txt": "224 × 224"})
    assert (tmp_path / "methods.txt").read_text("utf-8") == "224 × 224"


@pytest.mark.parametrize("has_earlier_run", [False, True])
def test_write_result_files_preserves_users_file(has_earlier_run, tmp_path):
    if has_earlier_run:
        write_result_files(tmp_path, {"methods.txt": "generated"})
    (tmp_path / "methods.txt").write_text("edited")
    with pytest.raises(DermError, match="contains methods.txt"):
        write_result_files(tmp_path, {"metrics.csv": "", "methods.txt": "generated"})
    assert (tmp_path / "methods.txt").read_text() == "edited"
    assert not (tmp_path / "metrics.csv").exists()
