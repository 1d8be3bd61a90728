import openpyxl
import pytest

from derm_utils.core import tables
from derm_utils.core.errors import DermError
from derm_utils.core.tables import normalize_column_name, read_table

COLUMNS = ["image", "label"]
EXPECTED_CELLS = [["007", "nævus"], ["NA", "a, b"]]


def write_and_read_table(tmp_path, text):
    (tmp_path / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_table(tmp_path / "t.csv", COLUMNS)


@pytest.mark.parametrize(
    ("text", "expected_row_numbers"),
    [
        ('image,label\n007,nævus\nNA,"a, b"\n', [2, 3]),
        ("image;label\n007;nævus\nNA;a, b", [2, 3]),
        ("image\tlabel\n007\tnævus\nNA\ta, b\n", [2, 3]),
        ("\ufeffimage;label\r\n007;nævus\r\nNA;a, b\r\n", [2, 3]),
        ("image;label\r007;nævus\rNA;a, b\r", [2, 3]),
        (' image , label \n 007\u00a0, nævus\u200b \nNA , "a, b" \n', [2, 3]),
        ("\nimage;label;;\n;;;\n007;nævus;;\n\nNA;a, b;;\n;\n", [4, 6]),
        ("Clinic export, image, set 2\n\nimage;label\n007;nævus\nNA;a, b\n", [4, 5]),
        ("Label\nimage;label\n007;nævus\nNA;a, b\n", [3, 4]),
        ("sep=;\nimage;label\n007;nævus\nimage;label\nNA;a, b\n", [3, 5]),
        (";image;label\n0;007;nævus\n1;NA;a, b\n", [2, 3]),
    ],
)
def test_read_table_normalizes_formatting_and_uses_spreadsheet_row_numbers(tmp_path, text, expected_row_numbers):
    table = write_and_read_table(tmp_path, text)
    assert list(table.columns) == COLUMNS
    assert table.to_numpy().tolist() == EXPECTED_CELLS
    assert list(table.index) == expected_row_numbers


def test_read_table_preserves_header_case_and_numbers_repeats(tmp_path):
    assert list(write_and_read_table(tmp_path, "LABEL,Net,Net\n1,2,3\n").columns) == ["LABEL", "Net", "Net (2)"]


@pytest.mark.parametrize(
    "text",
    [
        "Bild;Befund\na.jpg;image\nb.jpg;x\nc.jpg;image\n",
        "Klinik, 2024, Teil 2\nBild;Befund\na.jpg;x\nb.jpg;y\nc.jpg;y\n",
        "Klinik,\n\nBild,Befund\na.jpg,x\nb.jpg,y\nc.jpg,y\n",
    ],
)
def test_read_table_finds_header_without_expected_names(tmp_path, text):
    table = write_and_read_table(tmp_path, text)
    assert (list(table.columns), table["Bild"].tolist()) == (["Bild", "Befund"], ["a.jpg", "b.jpg", "c.jpg"])


def test_read_table_does_not_take_data_row_for_header(tmp_path):
    table = write_and_read_table(tmp_path, "image,kind,source,note\nim1,label,image,x\nim2,label,image,y\n")
    assert table["image"].tolist() == ["im1", "im2"]


def test_read_table_numbers_columns_without_header_row(tmp_path):
    table = write_and_read_table(tmp_path, "arm.jpg,benign\nleg.jpg,malignant\n")
    assert table.to_dict("list") == {"(column 1)": ["arm.jpg", "leg.jpg"], "(column 2)": ["benign", "malignant"]}


def test_read_table_reads_json_lines_with_differing_keys(tmp_path):
    (tmp_path / "t.jsonl").write_text('{"image": "a", "label": 1}\n\n{"label": null, "image": "b", "patient": 7}\n')
    expected = {"image": ["a", "b"], "label": ["1", ""], "patient": ["", "7"]}
    assert read_table(tmp_path / "t.jsonl", COLUMNS).to_dict("list") == expected


@pytest.mark.parametrize(("line", "message"), [("{oops", "line 2 is not valid JSON"), ("[1]", "line 2 is not a JSON")])
def test_read_table_rejects_invalid_json_line(tmp_path, line, message):
    (tmp_path / "t.jsonl").write_text(f'{{"image": "a"}}\n{line}\n')
    with pytest.raises(DermError, match=message):
        read_table(tmp_path / "t.jsonl", COLUMNS)


def test_normalize_column_name_ignores_case_and_separators():
    assert normalize_column_name(" Lesion  ID") == normalize_column_name("lesion-id") == "lesion_id"


def test_read_table_names_nonempty_column_without_header(tmp_path):
    assert write_and_read_table(tmp_path, "label,,b,\n1,0.5,0.7,\n").to_dict("list") == {
        "label": ["1"],
        "(column 2)": ["0.5"],
        "b": ["0.7"],
    }


def test_read_table_handles_workbook_notes_title_and_merged_cells(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Read me"])
    sheet = workbook.create_sheet()
    for row in (["Study"], [], ["Image", "Label", "Patient"], [7, 1.0, "p1"], ["b", 0, None], ["c", 0, None]):
        sheet.append(row)
    sheet.merge_cells("A1:C1")
    sheet.merge_cells("C4:C5")
    workbook.save(tmp_path / "t.xlsx")
    table = read_table(tmp_path / "t.xlsx", COLUMNS)
    assert table.to_numpy().tolist() == [["7", "1", "p1"], ["b", "0", "p1"], ["c", "0", ""]]
    assert list(table.index) == [4, 5, 6]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no rows"),
        ('"label","glm"\n"1",0,0.5\n', "row.names=FALSE"),
        ("image,label\na,0,5\n", "row 2 has more cells"),
        ("image,label,Label\na,0,1\n", "more than one column"),
        ('image,label\na,"x\nb,y\nc,z\n', "never closed"),
        (b"image,label\n\xe4,1\n", "CSV UTF-8"),
    ],
)
def test_read_table_rejects_malformed_text(tmp_path, text, message):
    with pytest.raises(DermError, match=message):
        write_and_read_table(tmp_path, text)


def test_read_table_rejects_missing_file(tmp_path):
    with pytest.raises(DermError, match="Cannot read"):
        read_table(tmp_path / "absent.csv", COLUMNS)


def test_read_table_rejects_corrupt_workbook(tmp_path):
    (tmp_path / "t.xlsx").write_text("image,label")
    with pytest.raises(DermError, match="not a readable xlsx"):
        read_table(tmp_path / "t.xlsx", COLUMNS)


def test_read_table_rejects_oversized_sheet(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active["XFD1048576"] = "far away"
    workbook.save(tmp_path / "t.xlsx")
    with pytest.raises(DermError, match="spans more than"):
        read_table(tmp_path / "t.xlsx", COLUMNS)


def test_read_table_rejects_oversized_file(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "MAX_TABLE_BYTES", 5)
    with pytest.raises(DermError, match="limit"):
        write_and_read_table(tmp_path, "image,label\n")
