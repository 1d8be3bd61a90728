import json
import shutil
import unicodedata

import numpy as np
import pandas as pd
import pytest
from PIL import ImageOps

from derm_utils.cli.app import main
from derm_utils.core.errors import DermError
from derm_utils.core.settings import ChapterSettings
from derm_utils.data.dataset import compute_fingerprint
from derm_utils.data.images import decode_image
from derm_utils.data.load import load_chapter_dataset, load_dataset
from derm_utils.data.manifest import NO_IDS_WARNING
from tests.image_files import make_image, save_image, write_lines

ROWS = [(f"im{index:02}", "melanoma" if index % 2 else "nevus", f"p{index // 2}") for index in range(12)]


@pytest.fixture
def dataset_directory(tmp_path):
    """Twelve images of six patients, with a label table."""
    for seed, (image, _, _) in enumerate(ROWS):
        save_image(tmp_path / "clínica" / "images" / f"{image}.png", seed)
    write_table(tmp_path / "clínica", ROWS)
    return tmp_path / "clínica"


def write_table(directory, rows, header="image,label,patient"):
    return write_lines(directory / "labels.csv", header, *(",".join(map(str, row)) for row in rows))


def write_labels(directory, labels):
    write_table(
        directory, [(image, labels[index % len(labels)], patient) for index, (image, _, patient) in enumerate(ROWS)]
    )


def save_images(root, *names):
    for seed, name in enumerate(names):
        save_image(root / name, seed)
    return root


def run_check(capsys, *arguments):
    capsys.readouterr()
    status = main(["data", "check", *map(str, arguments), "--json"])
    return status, json.loads(capsys.readouterr().out)


def test_load_dataset_reads_label_table(dataset_directory):
    dataset = load_dataset(dataset_directory, size=24)
    assert (dataset.name, dataset.task, dataset.classes, dataset.problems) == (
        "clínica",
        "binary",
        ("nevus", "melanoma"),
        (),
    )
    assert dataset.cases["image"].tolist() == [row[0] for row in ROWS]
    assert dataset.labels.tolist() == [0, 1] * 6
    assert dataset.groups.tolist() == [0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5]
    assert np.array_equal(dataset.pixels, [decode_image(path, 24) for path in dataset.cases["path"]])
    assert dataset.thumbnails.shape == (12, 64, 64, 3)


@pytest.mark.parametrize("file_format", ["csv", "xlsx"])
def test_load_dataset_normalizes_table_formatting(dataset_directory, file_format):
    expected = load_dataset(dataset_directory)
    spellings = ["{}.PNG", "images/{}.png", "C:\\old\\images\\{}", " {} ", "{}.jpg", "./{}"]
    rows = [
        [spellings[index % 6].format(image.upper()), f"{label.title()}. ", patient.upper() if index % 2 else patient]
        for index, (image, label, patient) in enumerate(ROWS)
    ]
    empty = ["", "", ""]
    sheet = pd.DataFrame(
        [["Clinic list", "", ""], empty, ["FileName", " Diagnosis", "Patient No."], *rows[::-1], empty]
    )
    (dataset_directory / "labels.csv").unlink()
    if file_format == "xlsx":
        sheet.to_excel(dataset_directory / "List.XLSX", header=False, index=False, engine="openpyxl")
    else:
        sheet.to_csv(
            dataset_directory / "l.csv", sep=";", header=False, index=False, encoding="utf-8-sig", lineterminator="\r\n"
        )
    for ignored_name in (".DS_Store", "__MACOSX/._l.csv", "~$List.xlsx", "README.txt"):
        write_lines(dataset_directory / ignored_name, "junk")
    actual = load_dataset(dataset_directory)
    assert (actual.fingerprint, actual.classes, actual.problems) == (expected.fingerprint, expected.classes, ())
    assert np.array_equal(actual.groups, expected.groups)


def test_compute_fingerprint_matches_released_value():
    """Records of every release hold fingerprints, so the value for a given input is fixed."""
    assert compute_fingerprint(["ab", "cd"], np.array([0, 1])) == "db45bf8d98c15947b0a8aa28da699e49"


def test_fingerprint_depends_on_content_and_labels_but_not_path(dataset_directory, tmp_path):
    first = load_dataset(dataset_directory).fingerprint
    assert load_dataset(shutil.copytree(dataset_directory, tmp_path / "moved")).fingerprint == first
    assert load_dataset(dataset_directory, positive="nevus").fingerprint != first
    save_image(dataset_directory / "images" / "im00.png", 99)
    assert load_dataset(dataset_directory).fingerprint != first


def test_image_ids_match_despite_leading_zeros_and_unicode_form(tmp_path):
    save_images(tmp_path, "007.jpg", "12.jpg", unicodedata.normalize("NFD", "läsion.jpg"), "v1.2.jpg")
    write_table(tmp_path, [("7", "1.0"), ("12.0", "0"), ("läsion", "1"), ("v1.2", "0.0")], "id,target")
    dataset = load_dataset(tmp_path)
    assert dict(zip(dataset.cases["image"], dataset.labels, strict=True)) == {"007": 1, "12": 0, "läsion": 1, "v1.2": 0}


def test_duplicate_filenames_are_resolved_or_rejected(tmp_path):
    save_images(tmp_path, "a/1.jpg", "b/1.jpg", "b/2.jpg")
    write_table(tmp_path, [("a/1.jpg", 0), ("b/1.jpg", 1), ("a/2.jpg", 0)], "image,label")
    dataset = load_dataset(tmp_path)
    assert dataset.cases["image"].tolist() == ["a/1.jpg", "b/1.jpg"]
    assert "a/2.jpg (row 4): missing" in dataset.left_out[0]
    write_table(tmp_path, [("1", 0), ("2", 1)], "image,label")
    with pytest.raises(DermError, match="row 2.*a/1.jpg, b/1.jpg"):
        load_dataset(tmp_path)


def test_load_dataset_reports_every_excluded_image(dataset_directory, capsys):
    (dataset_directory / "images" / "im00.png").unlink()
    (dataset_directory / "images" / "im01.png").write_bytes(b"broken")
    save_image(dataset_directory / "images" / "extra.png", 50)
    write_table(dataset_directory, [*ROWS[:-1], ("im11", "n/a", "p5"), ROWS[4]])
    dataset = load_dataset(dataset_directory, size=8)
    assert dataset.cases["image"].tolist() == [row[0] for row in ROWS[2:-1]]
    assert np.array_equal(dataset.pixels[0], decode_image(dataset_directory / "images" / "im02.png", 8))
    error_output = capsys.readouterr().err
    for name in ("im00 (row 2)", "im01 (row 3)", "im11 (row 13)", "images/extra.png", "im04 (row 14)"):
        assert name in error_output
        assert name in " ".join(dataset.problems)
    assert len(dataset.left_out) == 4


def test_check_truncates_exclusions_unless_all_is_given(dataset_directory, capsys):
    write_table(dataset_directory, ROWS + [(f"gone{index}", "nevus", "p0") for index in range(3000)])
    assert main(["data", "check", str(dataset_directory)]) == 0
    summary = capsys.readouterr().out
    assert "3,000 images left out" in summary
    assert len(summary) < 1000
    main(["data", "check", str(dataset_directory), "--all"])
    assert capsys.readouterr().out.count(": missing") == 3000


def test_conflicting_rows_are_rejected_with_row_numbers(dataset_directory):
    write_table(dataset_directory, [*ROWS, ("IM00.png", "melanoma", "p0")])
    with pytest.raises(DermError, match="Conflicting labels: im00 is 'nevus' in row 2, 'melanoma' in row 14"):
        load_dataset(dataset_directory)


@pytest.mark.parametrize(
    ("labels", "options", "classes", "expected"),
    [
        (["Benign", "Malignant"], {"task": "melanoma"}, ("benign", "malignant"), [0, 1]),
        (["melanoma", "non-melanoma"], {"task": "malignant"}, ("non-melanoma", "melanoma"), [1, 0]),
        (["yes", "no"], {}, ("no", "yes"), [1, 0]),
        (["mel", "nv"], {"task": "all"}, ("nv", "mel"), [1, 0]),
        (["mel", "bcc", "nv"], {}, ("other", "melanoma"), [1, 0, 0]),
        (["melanoma in situ", "melanoma", "wart"], {}, ("other", "melanoma"), [1, 1, 0]),
        (["mel", "bcc", "nv"], {"task": "malignant"}, ("benign", "malignant"), [1, 1, 0]),
        (["mel", "bcc", "nv"], {"task": "all"}, ("bcc", "mel", "nv"), [1, 0, 2]),
        (["melanoma (0.76 to 1.5 mm)", "nodular-melanoma-(nm)", "clark nevus"], {}, ("other", "melanoma"), [1, 1, 0]),
        (["ACK", "SEK", "NEV"], {"task": "malignant"}, ("benign", "malignant"), [1, 0, 0]),
        (['"a, x"', "a", "x", "b"], {"positive": "a, x,b"}, ("other", "a, x + b"), [1, 0, 0, 1]),
        (["a", "b"], {"positive": "A"}, ("b", "a"), [1, 0]),
        (["a", "b", "c"], {"positive": "c, a"}, ("other", "a + c"), [1, 0, 1]),
    ],
)
def test_load_dataset_maps_labels_to_task(dataset_directory, labels, options, classes, expected):
    write_labels(dataset_directory, labels)
    dataset = load_dataset(dataset_directory, **options)
    assert (dataset.classes, dataset.labels[: len(labels)].tolist()) == (classes, expected)
    assert dataset.task == ("binary" if len(classes) == 2 else "multiclass")
    assert any("'wart'" in problem for problem in dataset.problems) == ("wart" in labels)


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (["a", "b"], {}, r"unclear: 'a' \(6 images: im00 \(row 2\)"),
        (["1", "2"], {}, "unclear: '2'"),
        (["melanoma", "nevus", "melonoma"], {}, "unclear: 'melonoma'"),
        (["melanoma", "nevus", "rule out melanoma"], {}, "unclear: 'rule out melanoma'"),
        (["melanoma", "benign", "malignant"], {}, "unclear: 'malignant'"),
        (["mel", "nv", "wart"], {"task": "malignant"}, "unclear: 'wart'"),
        (["bcc", "nv"], {"task": "melanoma"}, "No class is melanoma"),
        (["nevus"], {}, "only one class: 'nevus'"),
        (["nv", "bkl"], {}, "only one class"),
        (["a", "b"], {"positive": "c"}, "'c' is not among the labels: a, b"),
        (["mel", "nv"], {"task": "binary"}, "task='binary' is not one of"),
        (["mel", "nv"], {"size": 0}, "size must be"),
    ],
)
def test_load_dataset_rejects_ambiguous_task_or_invalid_option(dataset_directory, labels, options, message):
    write_labels(dataset_directory, labels)
    with pytest.raises(DermError, match=message):
        load_dataset(dataset_directory, **options)


def test_groups_are_transitive_over_patients_lesions_and_duplicates(tmp_path):
    save_images(tmp_path, *(f"{name}.png" for name in "abcefg"))
    ImageOps.mirror(make_image(2)).resize((200, 150)).save(tmp_path / "d.jpg", quality=90)  # a copy of c
    rows = [("a", 0, "p", ""), ("b", 0, "P", "x"), ("c", 0, "", "x"), ("d", 1, "", ""), ("e", 1, "n/a", "-")]
    write_table(tmp_path, [*rows, ("f", 1, "n/a", "-"), ("g", 1, "q", "y")], "image,label,patient_id,lesion_id")
    dataset = load_dataset(tmp_path)
    assert dataset.groups.tolist() == [0, 0, 0, 0, 1, 2, 3]
    assert dataset.cases["duplicate"].tolist() == [0, 1, 2, 2, 3, 4, 5]
    assert "Conflicting labels for 1 duplicated photograph: c (row 4) is 0, d (row 5) is 1." in dataset.problems
    assert load_dataset(tmp_path, merge_duplicates=False).groups.tolist() == [0, 0, 0, 1, 2, 3, 4]


def test_per_patient_lesion_numbers_do_not_merge_patients(dataset_directory):
    write_table(
        dataset_directory, [(*row, index % 2 + 1) for index, row in enumerate(ROWS)], "image,label,patient,lesion"
    )
    assert len(set(load_dataset(dataset_directory).groups)) == 6


def test_class_directories_are_read_below_common_parent_and_splits(tmp_path):
    names = [
        "x/Training set/Benign/1.JPG",
        "x/Training set/malignant/1.png",
        "x/test/benign/2.jpg",
        "x/val/Malignant/3.jpg",
    ]
    dataset = load_dataset(save_images(tmp_path, *names, "x/test/benign/2_mask.png", "x/loose.jpg"))
    assert dataset.cases["image"].tolist() == names
    assert dataset.labels.tolist() == [0, 1, 0, 1]
    assert dataset.cases["split"].tolist() == ["train", "train", "test", "validation"]
    assert [bool(mask) for mask in dataset.cases["mask"]] == [False, False, True, False]
    assert dataset.left_out == ("x/loose.jpg: in no class directory",)


def test_class_directories_read_patients_from_subdirectories_or_table(tmp_path):
    nested = save_images(tmp_path / "a", *(f"{label}/{patient}/{image}.png" for image, label, patient in ROWS))
    flat = save_images(tmp_path / "b", *(f"{label}/{image}.png" for image, label, _ in ROWS))
    write_table(flat, [(image, patient) for image, _, patient in ROWS], "image,patient")
    for directory in (nested, flat):
        cases = load_dataset(directory).cases.sort_values("image")
        assert list(zip(cases["image"], cases["diagnosis"], cases["patient"], strict=True)) == ROWS
        assert cases["group"].nunique() == 6
    (flat / "labels.csv").write_bytes(b"image,patient\nim00,M\xfcller\n")
    with pytest.raises(DermError, match="UTF-8"):  # ignoring the ids would cause leakage
        load_dataset(flat)


def test_conflicting_label_tables_require_explicit_path(dataset_directory):
    shutil.copy(dataset_directory / "labels.csv", dataset_directory / "same.csv")
    assert len(load_dataset(dataset_directory)) == 12
    other = write_lines(dataset_directory / "other.csv", "image,label", "im00,0", "im01,1")
    with pytest.raises(DermError, match="'nevus' in row 2 of labels.csv, '0' in row 2 of other.csv.*Give the path"):
        load_dataset(dataset_directory)
    assert len(load_dataset(other)) == 2


def test_load_dataset_rejects_unknown_name():
    with pytest.raises(DermError, match="neither a directory nor"):
        load_dataset("ham1000")


def test_load_dataset_rejects_empty_directory(tmp_path):
    with pytest.raises(DermError, match="no usable images"):
        load_dataset(tmp_path)


def test_load_dataset_rejects_unlabeled_images(tmp_path):
    with pytest.raises(DermError, match="have no labels"):
        load_dataset(save_images(tmp_path, "a.jpg"))


def test_load_dataset_rejects_table_without_rows(tmp_path):
    write_table(save_images(tmp_path, "a.jpg"), [])
    with pytest.raises(DermError, match="no rows"):
        load_dataset(tmp_path)


def test_load_dataset_rejects_table_without_label_column(tmp_path):
    write_table(save_images(tmp_path, "a.jpg"), [("a", 1)], "image,verdict")
    with pytest.raises(DermError, match="no label column among image, verdict"):
        load_dataset(tmp_path)


def test_check_reports_counts(dataset_directory, capsys):
    status, report = run_check(capsys, dataset_directory)
    expected = {"images": 12, "classes": {"melanoma": 6, "nevus": 6}, "groups": 6, "problems": []}
    assert (status, {key: report[key] for key in expected}) == (0, expected)


def test_check_reports_group_leakage_between_splits(dataset_directory, capsys):
    write_table(
        dataset_directory, [(*row, "test" if row[0] > "im06" else "train") for row in ROWS], "image,label,patient,split"
    )
    status, report = run_check(capsys, dataset_directory)
    assert status == 0
    assert "im06 (row 8) in train, im07 (row 9) in test" in report["problems"][0]


def test_check_rejects_splits_that_leave_no_training_images(dataset_directory, capsys):
    rows = [(*row, "test" if index % 2 or index > 7 else "train") for index, row in enumerate(ROWS)]
    write_table(dataset_directory, rows, "image,label,patient,split")
    status, report = run_check(capsys, dataset_directory)
    assert status == 1
    assert "The chapters cannot split it" in report["problems"][0]


def test_check_and_load_warn_of_missing_ids(dataset_directory, capsys):
    write_table(dataset_directory, [row[:2] for row in ROWS], "image,label")
    assert run_check(capsys, dataset_directory)[1]["problems"] == [NO_IDS_WARNING]
    assert load_dataset(dataset_directory).problems == (NO_IDS_WARNING,)
    assert "no patient or lesion ids" in capsys.readouterr().err


def test_check_passes_column_options(dataset_directory, capsys):
    write_table(dataset_directory, ROWS, "a,b,c")
    options = ["--image-column", "a", "--label-column", "b", "--group-column", "c"]
    status, report = run_check(capsys, dataset_directory, *options)
    assert (status, report["groups"], report["problems"]) == (0, 6, [])


def test_load_chapter_dataset_passes_column_and_positive_parameters(dataset_directory):
    write_table(dataset_directory, [(*row, "im00", "x") for row in ROWS], "a,b,c,image,label")
    settings = ChapterSettings(
        profile="laptop",
        dataset=str(dataset_directory),
        positive="nevus",
        image_column="a",
        label_column="b",
        group_column="c",
    )
    dataset = load_chapter_dataset(settings, size=8)
    assert (dataset.labels.tolist(), len(set(dataset.groups)), dataset.pixels.shape[1]) == ([1, 0] * 6, 6, 8)


def test_check_rejects_class_with_too_few_groups(dataset_directory, capsys):
    write_table(dataset_directory, [(image, label, index % 4) for index, (image, label, _) in enumerate(ROWS)])
    status, report = run_check(capsys, dataset_directory)
    assert status == 1
    assert "Too few groups for 5 folds: the class 'melanoma' has 6 images in 2" in report["problems"][0]


def test_check_requires_positive_for_ambiguous_labels(dataset_directory, capsys):
    write_labels(dataset_directory, ["a", "b"])
    status, report = run_check(capsys, dataset_directory)
    assert (status, report["classes"]) == (1, {"a": 6, "b": 6})
    assert "unclear" in report["problems"][0]
    assert run_check(capsys, dataset_directory, "--positive", "b")[0] == 0


def test_check_reports_missing_directory(tmp_path, capsys):
    status, report = run_check(capsys, tmp_path / "missing")
    assert (status, report["images"], len(report["problems"])) == (1, 0, 1)


def test_check_escapes_control_characters(dataset_directory, capsys):
    write_table(dataset_directory, [*ROWS, ("\x1b[2Jx", "nevus", "p0")])
    main(["data", "check", str(dataset_directory)])
    assert "\\x1b[2Jx (row 14)" in capsys.readouterr().out
