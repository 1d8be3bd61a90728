"""Each publisher's layout, with synthetic ids, labels and images."""

import shutil

import openpyxl
import pytest

from derm_utils.core.errors import DermError
from derm_utils.data.catalog import CATALOG
from derm_utils.data.drawn import drawn_folder
from derm_utils.data.load import load_dataset
from derm_utils.data.manifest import NO_IDS_WARNING
from derm_utils.data.published import DERMNET_CARCINOMA, DERMNET_MELANOMA, READERS
from tests.image_files import save_image, write_lines


@pytest.fixture
def data_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("DERM_DATA", str(tmp_path / "data"))
    return tmp_path / "data"


def save_images(directory, ids):
    for image in ids:
        save_image(directory / f"X_{image}.jpg", ord(image))


def get_columns(dataset, *names):
    return dataset.cases[list(names)].to_numpy().tolist()


def write_ham10000(directory, table_name="HAM10000_metadata.csv"):
    save_images(directory / "HAM10000_images_part_1", "ac")
    save_images(directory / "HAM10000_images_part_2", "bd")
    save_image(directory / "HAM10000_segmentations_lesion_tschandl" / "X_a_segmentation.png", 0)
    rows = ["L2,X_c,bcc,histo,,unknown,unknown", "L1,X_a,mel,histo,40.0,male,back", "L1,X_b,mel,histo,40.0,male,back"]
    rows = ["lesion_id,image_id,dx,dx_type,age,sex,localization", *rows, "L3,X_d,nv,follow_up,5.0,female,foot"]
    write_lines(
        directory / table_name, *(row.replace(",", "\t") if table_name.endswith(".tab") else row for row in rows)
    )
    return directory


def test_ham10000_reads_labels_groups_and_metadata(data_directory):
    write_ham10000(data_directory / "ham10000")
    dataset = load_dataset("ham10000")
    assert (dataset.classes, dataset.problems, dataset.is_synthetic) == (("other", "melanoma"), (), False)
    assert get_columns(dataset, "image", "label", "lesion", "group", "sex") == [
        ["X_a", 1, "L1", 0, "male"],
        ["X_b", 1, "L1", 0, "male"],
        ["X_c", 0, "L2", 1, ""],
        ["X_d", 0, "L3", 2, "female"],
    ]
    assert dataset.cases["mask"][0].endswith("X_a_segmentation.png")
    assert dataset.cases["age"][0] == 40
    assert "histo" not in dataset.cases.to_numpy().ravel().tolist()
    assert load_dataset("ham10000", task="malignant").labels.tolist() == [1, 1, 1, 0]
    assert load_dataset("ham10000", task="all").classes == ("bcc", "mel", "nv")
    write_lines(
        data_directory / "ham10000" / "newly_discovered_duplicates.csv",
        "similarity,from_img,to_img",
        "1,X_d.jpg,X_c.jpg",
    )
    assert load_dataset("ham10000").groups.tolist() == [0, 0, 1, 1]


def test_ham10000_layouts_give_same_dataset(data_directory, tmp_path):
    kaggle = write_ham10000(tmp_path / "archive")
    shutil.copytree(kaggle / "HAM10000_images_part_1", kaggle / "again" / "ham10000_images_part_1")
    write_lines(kaggle / "hmnist_8_8_L.csv", "pixel0000,label", "1,2")
    challenge = tmp_path / "challenge"
    save_images(challenge / "ISIC2018_Task3_Training_Input", "abcd")
    one_hot = ["image,MEL,NV,BCC", "X_a,1.0,0.0,0.0", "X_b,1.0,0.0,0.0", "X_c,0.0,0.0,1.0", "X_d,0.0,1.0,0.0"]
    write_lines(challenge / "truth" / "ISIC2018_Task3_Training_GroundTruth.csv", *one_hot)
    assert "LesionGroupings.csv is missing" in load_dataset(challenge).problems[0]
    lesions = ["image,lesion_id,diagnosis_confirm_type", "X_a,L1,x", "X_b,L1,x", "X_c,L2,x", "X_d,L3,x"]
    write_lines(challenge / "ISIC2018_Task3_Training_LesionGroupings.csv", *lesions)
    layouts = [
        kaggle,
        write_ham10000(tmp_path / "a", "HAM10000_metadata"),
        write_ham10000(tmp_path / "b", "HAM10000_metadata.tab"),
    ]
    datasets = [load_dataset(layout, task="all") for layout in [*layouts, challenge]]
    assert [dataset.name for dataset in datasets] == ["ham10000"] * 3 + ["isic2018"]
    for dataset in datasets:
        assert (dataset.fingerprint, dataset.groups.tolist(), dataset.problems) == (
            datasets[0].fingerprint,
            [0, 0, 1, 2],
            (),
        )


def test_ham10000_sorted_into_split_directories_keeps_splits_and_lesions(tmp_path):
    write_ham10000(tmp_path)
    (tmp_path / "HAM10000_images_part_1").rename(tmp_path / "train_dir")
    (tmp_path / "HAM10000_images_part_2").rename(tmp_path / "val_dir")
    expected = [["train", 0], ["validation", 0], ["train", 1], ["validation", 2]]
    assert get_columns(load_dataset(tmp_path), "split", "group") == expected


def test_column_options_apply_to_path_of_published_dataset_but_not_to_name(data_directory):
    directory = write_ham10000(data_directory / "ham10000")
    assert load_dataset(directory, label_column="dx_type", positive="histo").labels.tolist() == [1, 1, 1, 0]
    with pytest.raises(DermError, match="The columns of ham10000 are fixed"):
        load_dataset("ham10000", label_column="dx_type")


def test_isic2016_reads_headerless_labels_in_both_encodings(data_directory):
    directory = data_directory / "isic2016"
    save_images(directory / "ISBI2016_ISIC_Part3_Training_Data", "ab")
    save_images(directory / "ISBI2016_ISIC_Part3_Test_Data", "cd")
    write_lines(directory / "ISBI2016_ISIC_Part3_Training_GroundTruth.csv", "X_a,benign", "X_b,malignant")
    write_lines(directory / "ISBI2016_ISIC_Part3_Test_GroundTruth.csv", "X_c,1.0", "X_d,0.0", "X_e,0.0")
    dataset = load_dataset("isic2016", task="melanoma")
    assert get_columns(dataset, "label", "split") == [[0, "train"], [1, "train"], [1, "test"], [0, "test"]]
    assert dataset.left_out == ("X_e: missing: no such photograph",)


def test_isic2017_reads_splits_and_skips_superpixels(data_directory):
    directory = data_directory / "isic2017"
    for part, image, indicators in (
        ("Training", "a", "1.0,0.0"),
        ("Validation", "b", "0.0,1.0"),
        ("Test_v2", "c", "0,0"),
    ):
        save_images(directory / f"ISIC-2017_{part}_Data", image)
        save_image(directory / f"ISIC-2017_{part}_Data" / f"X_{image}_superpixels.png", 0)
        rows = ["image_id,melanoma,seborrheic_keratosis", f"X_{image},{indicators}"]
        write_lines(directory / f"ISIC-2017_{part}_Part3_GroundTruth.csv", *rows)
    write_lines(directory / "ISIC-2017_Training_Data_metadata.csv", "image_id,age_approximate,sex", "X_a,55,female")
    dataset = load_dataset("isic2017")
    assert dataset.problems == (NO_IDS_WARNING,)
    assert get_columns(dataset, "diagnosis", "label", "split", "sex") == [
        ["melanoma", 1, "train", "female"],
        ["seborrheic keratosis", 0, "validation", ""],
        ["nevus", 0, "test", ""],
    ]


def test_isic2019_takes_images_from_fallback_datasets(data_directory):
    write_ham10000(data_directory / "ham10000")
    save_images(data_directory / "isic2017", "e")
    rows = ["X_a,1,0,0,0", "X_b,1,0,0,0", "X_e_downsampled,0,0,1,0", "X_f,0,1,0,0"]
    write_lines(data_directory / "isic2019" / "ISIC_2019_Training_GroundTruth.csv", "image,MEL,NV,SCC,UNK", *rows)
    write_lines(
        data_directory / "isic2019" / "ISIC_2019_Training_Metadata.csv", "image,lesion_id", "X_a,L", "X_b,L", "X_f,"
    )
    dataset = load_dataset("isic2019")
    assert get_columns(dataset, "diagnosis", "label", "group") == [["mel", 1, 0], ["mel", 1, 0], ["scc", 0, 1]]
    assert dataset.left_out == ("X_f: missing: no such photograph",)


def test_isic2020_groups_by_patient_and_listed_duplicates(data_directory):
    directory = data_directory / "isic2020"
    save_images(directory / "train", "abcd")
    write_lines(directory / "ISIC_2020_Training_GroundTruth.csv", "image_name")
    write_lines(
        directory / "ISIC_2020_Training_GroundTruth_v2.csv",
        "image_name,patient_id,lesion_id,diagnosis,benign_malignant,target",
        *("X_a,P1,L1,melanoma,malignant,1", "X_b,P1,L2,unknown,benign,0"),
        *("X_c,P2,L3,unknown,benign,0", "X_d,P3,L4,nevus,benign,0"),
    )
    write_lines(directory / "ISIC_2020_Training_Duplicates.csv", "image_name_1,image_name_2", "X_c,X_d", "X_y,X_z")
    for task in ("melanoma", "malignant"):
        dataset = load_dataset("isic2020", task=task)
        assert get_columns(dataset, "label", "group", "split") == [[1, 0, ""], [0, 0, ""], [0, 1, ""], [0, 1, ""]]


def test_ph2_reads_workbook_and_masks(data_directory):
    workbook = openpyxl.Workbook()
    workbook.active.append([None, "Legend"])
    workbook.active.append([None, None, "Clinical Diagnosis"])
    workbook.active.append(["Image Name", "Histological Diagnosis", "Common Nevus", "Atypical Nevus", "Melanoma"])
    for index in range(3):
        image = f"IMD90{index}"
        workbook.active.append([image, "Melanoma", *("X" if column == index else None for column in range(3))])
        image_directory = data_directory / "ph2" / "PH2 Dataset images" / image
        save_image(image_directory / f"{image}_Dermoscopic_Image" / f"{image}.bmp", index)
        save_image(image_directory / f"{image}_lesion" / f"{image}_lesion.bmp", 9)
        save_image(image_directory / f"{image}_roi" / f"{image}_R1_Label4.bmp", 9)
    workbook.save(data_directory / "ph2" / "PH2_dataset.xlsx")
    dataset = load_dataset("ph2")
    assert get_columns(dataset, "diagnosis", "label") == [["common nevus", 0], ["atypical nevus", 0], ["melanoma", 1]]
    assert dataset.problems == (NO_IDS_WARNING,)
    assert dataset.cases["mask"].str.endswith("_lesion.bmp").all()


def test_dermnet_maps_directories_to_tasks(data_directory):
    for image, name in zip("abc", [DERMNET_CARCINOMA, "Eczema Photos", DERMNET_MELANOMA], strict=True):
        save_images(data_directory / "dermnet" / "train" / name, image)
    dataset = load_dataset(data_directory / "dermnet")
    assert dataset.labels.tolist() == [0, 0, 1]
    assert "benign moles" in dataset.problems[0]
    assert load_dataset("dermnet", task="malignant").labels.tolist() == [1, 0, 1]


def test_kaggle_melanoma_loads_by_name_and_by_path(data_directory):
    archive_root = data_directory / "kaggle_melanoma" / "melanoma_cancer_dataset"
    for image, subdirectory in zip(
        "abcd", ["test/benign", "test/malignant", "train/benign", "train/malignant"], strict=True
    ):
        save_images(archive_root / subdirectory, image)
    for source in ("kaggle_melanoma", archive_root, archive_root.parent):
        dataset = load_dataset(source)
        assert (dataset.name, dataset.classes) == ("kaggle_melanoma", ("benign", "malignant"))
        assert get_columns(dataset, "label", "split") == [[0, "test"], [1, "test"], [0, "train"], [1, "train"]]
    write_ham10000(data_directory / "ham10000")
    with pytest.raises(DermError, match="several datasets"):
        load_dataset(data_directory)


@pytest.mark.parametrize("name", CATALOG)
def test_missing_dataset_error_names_download_command(data_directory, name):
    assert name in READERS
    with pytest.raises(DermError, match=f"derm data get {name}"):
        load_dataset(name)
    (data_directory / name).mkdir(parents=True)
    with pytest.raises(DermError, match=f"derm data get {name}"):
        load_dataset(name)


@pytest.mark.slow
def test_synthetic_dataset_loads_with_masks_and_groups(monkeypatch):
    monkeypatch.setattr("derm_utils.data.load.drawn_folder", lambda: drawn_folder(lesions=20))
    dataset = load_dataset("drawn")
    assert (dataset.name, dataset.is_synthetic, dataset.classes) == ("drawn", True, ("other", "melanoma"))
    assert dataset.cases["lesion"].nunique() == 20
    assert (dataset.cases["mask"] != "").all()
    assert dataset.cases.groupby("patient")["group"].nunique().max() == 1
