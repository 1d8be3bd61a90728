"""Layouts modelled on public datasets, with invented ids. No image is decoded, so each file holds only its name."""

import json

import pytest

from derm_utils.core.errors import DermError
from derm_utils.data.load import read_source
from derm_utils.data.manifest import NO_IDS_WARNING, ColumnOptions
from derm_utils.data.tasks import label_cases
from tests.image_files import write_lines


@pytest.fixture
def read_layout(tmp_path):
    """A function that writes `images` and `tables`, whose rows are separated by "|", and returns their manifest."""

    def write_and_read(images, tables=None, source="", **columns):
        for name in images.split():
            write_lines(tmp_path / "dataset" / name, name)
        for name, text in (tables or {}).items():
            write_lines(tmp_path / "dataset" / name, *text.split("|"))
        return read_source(tmp_path / "dataset" / source, ColumnOptions(**columns))[1]

    return write_and_read


def format_cases(manifest, columns):
    """Return the `columns` of each case, joined by colons."""
    return [":".join(row) for row in manifest.cases[columns.split()].to_numpy()]


def get_task_labels(manifest, task):
    return label_cases(manifest.cases, manifest.label_kinds, task, None).labels.tolist()


def join_problems(manifest):
    return "\n".join(manifest.problems)


def format_json_lines(*records):
    return "|".join(map(json.dumps, records))


def test_isic2024_joins_labels_patients_and_lesions_from_three_tables(read_layout):
    tables = {
        "Training_GroundTruth.csv": "isic_id,malignant|S1,1.0|S2,0.0|S3,0.0",
        "Training_Supplement.csv": "isic_id,lesion_id,iddx_1|S3,,Benign|S2,L2,Indeterminate|S1,L1,Malignant",
        "Input/metadata.csv": "isic_id,patient_id,sex|S2,A,male|S1,A,male|S3,B,female",
    }
    manifest = read_layout("Input/S1.jpg Input/S2.jpg Input/S3.jpg", tables)
    expected = ["1:A:L1:male:", "0:A:L2:male:", "0:B::female:"]
    assert format_cases(manifest, "diagnosis patient lesion sex split") == expected


def test_selected_table_takes_only_missing_ids_from_other_tables(read_layout):
    tables = {"new.csv": "image,label|a,1|b,0", "old.csv": "image,label,subject|a,0,P|b,1,P|c,1,Q"}
    manifest = read_layout("a.jpg b.jpg c.jpg", tables, source="new.csv")
    assert format_cases(manifest, "image diagnosis patient") == ["a:1:P", "b:0:P"]


def test_selected_table_finds_images_in_sibling_directory(read_layout):
    manifest = read_layout("x/a.jpg x/b.jpg", {"docs/v1/t.csv": "file,dx|a,mel|b,nv"}, source="docs/v1/t.csv")
    assert format_cases(manifest, "image diagnosis") == ["a:mel", "b:nv"]


def test_isic_archive_export_reads_deepest_diagnosis_and_malignancy(read_layout):
    rows = [
        "isic_id,diagnosis_1,diagnosis_2,diagnosis_3,diagnosis_4,patient_id,lesion_id",
        'a,Malignant,Melanocytic,"Melanoma, NOS",Subtype,,L1',
        "b,Malignant,Malignant melanocytic proliferations (Melanoma),,,,L2",
        "c,Malignant,Malignant adnexal proliferations,Porocarcinoma,,,L3",
        "d,Benign,Cysts,,,,L4",
    ]
    manifest = read_layout("a.jpg b.jpg c.jpg d.jpg", {"metadata.csv": "|".join(rows)})
    assert manifest.cases["diagnosis"].tolist()[::3] == ["melanoma, nos", "cysts"]
    assert (get_task_labels(manifest, None), get_task_labels(manifest, "malignant")) == ([1, 1, 0, 0], [1, 1, 1, 0])
    assert manifest.problems == []


def test_pad_ufes_keys_lesions_by_patient(read_layout):
    table = "patient_id,lesion_id,diagnostic,img_id|P1,5,MEL,a.png|P1,5,MEL,b.png|P2,5,SEK,c.png|P3,6,ACK,d.png"
    manifest = read_layout("part_1/a.png part_2/b.png part_1/c.png part_2/d.png", {"metadata.csv": table})
    assert format_cases(manifest, "lesion") == ["P1/5", "P1/5", "P2/5", "6"]


def test_derm7pt_prefers_dermoscopic_column_and_names_unused_tables(read_layout):
    tables = {
        "meta/meta.csv": "case_num,diagnosis,clinic,derm,case_id|1,melanoma (in situ),A/c1.jpg,A/d1.jpg,"
        "|2,blue nevus,A/c2.jpg,A/d2.jpg,",
        "meta/test_indexes.csv": "indexes|1",
    }
    manifest = read_layout("images/a/c1.jpg images/a/d1.jpg images/a/c2.jpg images/a/d2.jpg", tables)
    assert format_cases(manifest, "image lesion") == ["d1:1", "d2:2"]
    assert "the images are read from derm" in join_problems(manifest)
    assert "not used: no column of meta/test_indexes.csv" in join_problems(manifest)


def test_fitzpatrick17k_finds_image_column_by_its_cells(read_layout):
    rows = [
        "md5hash,fitzpatrick_scale,label,three_partition_label,url",
        "5e8f,1,superficial spreading melanoma ssm,malignant,example.org/1",
        "fa29,2,psoriasis,non-neoplastic,example.org/2",
        "d2ba,3,kaposi sarcoma,malignant,example.org/3",
    ]
    manifest = read_layout("data/5e8f.jpg data/fa29.jpg data/d2ba.jpg", {"fitzpatrick17k.csv": "|".join(rows)})
    assert format_cases(manifest, "image") == ["5e8f", "d2ba", "fa29"]
    assert (get_task_labels(manifest, None), get_task_labels(manifest, "malignant")) == ([1, 0, 0], [1, 1, 0])


def test_ddi_prefers_file_names_to_row_numbers(read_layout):
    table = ",id,DDI_file,skin_tone,malignant,disease|0,1,000002.png,56,True,melanoma-in-situ|1,2,000001.png,12,False,x"
    manifest = read_layout("000001.png 000002.png", {"ddi_metadata.csv": table})
    assert format_cases(manifest, "image diagnosis") == ["000001:false", "000002:true"]


def test_bcn20000_skips_unlabeled_test_table(read_layout):
    tables = {
        "bcn_20k_train.csv": "bcn_filename,diagnosis,lesion_id|B1.jpg,MEL,L1|B2.jpg,NV,L2",
        "bcn_20k_test.csv": "bcn_filename,lesion_id|B3.jpg,L3",
    }
    manifest = read_layout("bcn_20k_train/B1.jpg bcn_20k_train/B2.jpg bcn_20k_test/B3.jpg", tables)
    assert format_cases(manifest, "image diagnosis lesion") == ["B1:mel:L1", "B2:nv:L2"]
    assert len(manifest.left_out) == 1


def test_siim_skips_sample_submission_and_prefers_jpeg_to_dicom(read_layout):
    tables = {
        "train.csv": "image_name,patient_id,diagnosis,target|a,P,melanoma,1|b,Q,unknown,0",
        "test.csv": "image_name,patient_id|c,R",
        "sample_submission.csv": "image_name,target|c,0",
    }
    manifest = read_layout("train/a.dcm train/b.dcm jpeg/train/a.jpg jpeg/train/b.jpg jpeg/test/c.jpg", tables)
    assert format_cases(manifest, "image diagnosis patient") == ["a:1:P", "b:0:Q"]
    assert manifest.cases["path"].str.endswith(".jpg").all()


@pytest.mark.parametrize("metadata", [{}, {"meta.csv": "lesion_id,isic_id|L1,a|L1,b|L2,c"}])
def test_milk10k_joins_one_hot_labels_on_lesion_from_table_or_directory(read_layout, metadata):
    tables = {"truth.csv": "lesion_id,BEN_OTH,MEL|L2,1.0,0.0|L1,0.0,1.0", **metadata}
    manifest = read_layout("in/L1/a.jpg in/L1/b.jpg in/L2/c.jpg", tables)
    assert format_cases(manifest, "image diagnosis lesion") == ["a:mel:L1", "b:mel:L1", "c:ben_oth:L2"]


def test_tables_are_joined_from_image_to_lesion_to_patient(read_layout):
    tables = {
        "images.csv": "photo,case,dx|a,1,mel|b,2,nv|c,3,nv",
        "lesions.csv": "case,person|3,Q|02,P|1,P",
        "persons.csv": "person,sex,diagnosis|P,f,melanoma|Q,m,nevus",
    }
    manifest = read_layout("a.jpg b.jpg c.jpg", tables)
    assert format_cases(manifest, "diagnosis patient sex") == ["mel:P:f", "nv:P:f", "nv:Q:m"]


def test_roboflow_concatenates_one_hot_tables_and_links_copies(read_layout):
    tables = {
        "train/_classes.csv": "filename, Melanoma, Wart|x_jpg.rf.a1.jpg, 1, 0|x_jpg.rf.b2.jpg, 1, 0",
        "valid/_classes.csv": "filename, Melanoma, Wart|y_jpg.rf.c3.jpg, 0, 1",
    }
    manifest = read_layout("train/x_jpg.rf.a1.jpg train/x_jpg.rf.b2.jpg valid/y_jpg.rf.c3.jpg", tables)
    assert format_cases(manifest, "diagnosis split") == ["melanoma:train", "melanoma:train", "wart:validation"]
    assert manifest.copies == [("x_jpg.rf.a1", "x_jpg.rf.b2")]


def test_hugging_face_metadata_is_relative_to_its_directory(read_layout):
    tables = {
        "train/metadata.jsonl": format_json_lines({"file_name": "1.jpg", "label": 1, "anon_patient_uid": 7}),
        "test/metadata.jsonl": format_json_lines({"file_name": "1.jpg", "label": 0, "anon_patient_uid": 8}),
    }
    manifest = read_layout("train/1.jpg test/1.jpg", tables)
    assert format_cases(manifest, "image diagnosis patient split") == ["test/1.jpg:0:8:test", "train/1.jpg:1:7:train"]


def test_class_indices_that_contradict_directories_take_directory_names(read_layout):
    manifest = read_layout("melanoma/a.jpg nevus/b.jpg", {"metadata.csv": "file_name,label|a.jpg,0|b.jpg,1"})
    assert get_task_labels(manifest, None) == [1, 0]


def test_table_names_give_splits_and_resolve_reused_file_names(read_layout):
    tables = {"lists/Train_labels.csv": "id,y|1,1|2,0|3,1", "lists/testLabels.csv": "id,y|1,0|2,1"}
    manifest = read_layout("train/1.jpg train/2.jpg test/1.jpg test/2.jpg test/3.jpg", tables)
    expected = ["test/1.jpg:0", "test/2.jpg:1", "train/1.jpg:1", "train/2.jpg:0"]
    assert format_cases(manifest, "image diagnosis") == expected


def test_lists_of_file_names_give_splits_to_class_directories(read_layout):
    tables = {"train.txt": "mel/a.jpg|nv/c.jpg", "val.txt": "nv/b.jpg|nv/d.jpg"}
    manifest = read_layout("mel/a.jpg nv/b.jpg nv/c.jpg nv/d.jpg", tables)
    assert format_cases(manifest, "image split") == ["a:train", "b:validation", "c:train", "d:validation"]


def test_predictions_of_an_earlier_run_are_not_read_as_labels(read_layout):
    manifest = read_layout("mel/a.jpg nv/b.jpg", {"runs/1/predictions.csv": "image,label,group,score|a,1,0,0.9"})
    assert format_cases(manifest, "image diagnosis") == ["a:mel", "b:nv"]


def test_only_label_table_is_read_whatever_its_name(read_layout):
    manifest = read_layout("a.jpg b.jpg", {"ethics_submission.csv": "image,label|a,1|b,0"})
    assert format_cases(manifest, "diagnosis") == ["1", "0"]


def test_overlapping_table_names_are_reported_and_give_no_splits(read_layout):
    tables = {"train_0.csv": "image,dx|a,mel", "val_0.csv": "image,dx|b,nv", "train_1.csv": "image,dx|b,nv"}
    manifest = read_layout("a.jpg b.jpg", tables)
    assert format_cases(manifest, "split") == ["", ""]
    assert "are not read as splits" in join_problems(manifest)


def test_columns_are_found_by_cells_in_another_language(read_layout):
    table = "Nr;Aufnahme;Befund;Teil;PatientenID|1;a;Melanoma;Train;7|2;b;Naevus;Test;8"
    manifest = read_layout("a.jpg b.jpg", {"liste.csv": table})
    assert format_cases(manifest, "image diagnosis split patient") == ["a:melanoma:train:7", "b:naevus:test:8"]


def test_table_without_header_keeps_its_first_row(read_layout):
    manifest = read_layout("a1.jpg a2.jpg", {"labels.csv": "a1,malignant|a2,benign"})
    assert format_cases(manifest, "image diagnosis") == ["a1:malignant", "a2:benign"]


def test_reused_file_names_are_resolved_by_other_cells_of_the_row(read_layout):
    manifest = read_layout("P/1.jpg Q/1.jpg", {"t.csv": "image,label,patient|1.jpg,0,Q|1.jpg,1,P"})
    assert format_cases(manifest, "image diagnosis") == ["P/1.jpg:1", "Q/1.jpg:0"]


def test_image_beside_table_is_preferred_to_one_of_the_same_name(read_layout):
    manifest = read_layout("a.jpg b.jpg thumbnails/a.jpg", {"t.csv": "image,label|a.jpg,0|b.jpg,1"})
    assert manifest.left_out == ["thumbnails/a.jpg: not in the table"]


@pytest.mark.parametrize("text", ["", "notes|a,b,c|d", "epoch,loss|1,0.5|2,0.4"])
def test_unrelated_table_is_reported_and_skipped(read_layout, text):
    manifest = read_layout("benign/1.jpg malignant/2.jpg", {"log.csv": text})
    assert format_cases(manifest, "diagnosis") == ["benign", "malignant"]
    assert "log.csv" in join_problems(manifest)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("metrics.csv", "split,auc|train,0.9|val,0.8|overall,0.85"),
        ("pairs.csv", "first,second|a,b|b,a"),
        ("blur.csv", "file,blur|1.jpg,3"),
        ("log.jsonl", "[1, 2]"),
    ],
)
def test_invalid_table_without_labels_or_ids_is_reported_and_skipped(read_layout, name, text):
    manifest = read_layout("mel/1.jpg mel/a.jpg nv/1.jpg nv/b.jpg", {name: text})
    assert format_cases(manifest, "diagnosis") == ["mel", "mel", "nv", "nv"]
    assert any("A table is not used" in problem and name in problem for problem in manifest.problems)


@pytest.mark.parametrize(
    ("tables", "expected"),
    [
        ({"t.csv": ",dx|a.jpg,mel|b.jpg,nv"}, ["mel", "nv"]),
        ({"t.csv": "image,lesion|a,mel|b,nv"}, ["mel", "nv"]),
        ({"t.csv": "image,label,category|a,mel,other|b,nv,dermoscopy"}, ["mel", "nv"]),
        ({"t.csv": "image,label,dx|a,2,mel|b,1,bkl"}, ["2", "1"]),
        ({"t.csv": "image,dx|a,mel|b,nv", "reader.csv": "image,opinion|a,nv|b,nv"}, ["mel", "nv"]),
        ({"t.csv": "image,dx|a,mel|b,nv", "readers.csv": "image,ann,bo|a,nv,mel|b,nv,nv"}, ["mel", "nv"]),
        ({"t.csv": "image,Befund|a,mel|b,nv", "submission.csv": "image,target|a,0|b,0"}, ["mel", "nv"]),
    ],
)
def test_unambiguous_labels_are_read_without_options(read_layout, tables, expected):
    manifest = read_layout("a.jpg b.jpg", tables)
    assert format_cases(manifest, "diagnosis") == expected
    assert not manifest.has_ids


def test_lesion_ids_may_start_with_a_diagnosis(read_layout):
    manifest = read_layout("a.jpg b.jpg", {"t.csv": "image,dx,lesion|a,mel,melanoma_1|b,nv,benign_1"})
    assert format_cases(manifest, "lesion") == ["melanoma_1", "benign_1"]


def test_selected_label_column_is_not_read_as_patient(read_layout):
    manifest = read_layout("a.jpg b.jpg", {"t.csv": "image,group|a,X|b,Y"}, label="group")
    assert format_cases(manifest, "diagnosis patient") == ["x:", "y:"]


@pytest.mark.parametrize("names", ["1.jpg 2.jpg 3.jpg", "x.jpg y.jpg z.jpg"])
def test_id_column_of_lesion_table_is_joined_on_lesion(read_layout, names):
    photos = "file,lesion_id,dx|{},3,mel|{},1,nv|{},2,nv".format(*names.split())
    manifest = read_layout(names, {"photos.csv": photos, "lesions.csv": "id,patient_id|1,A|2,B|3,B"})
    assert format_cases(manifest, "lesion patient") == ["3:B", "1:A", "2:B"]


def test_lesion_counter_without_patient_does_not_link_all_patients(read_layout):
    table = "image,dx,patient,lesion|a,mel,P,1|b,nv,Q,1|c,nv,R,1|d,nv,,1"
    manifest = read_layout("a.jpg b.jpg c.jpg d.jpg", {"t.csv": table})
    assert format_cases(manifest, "lesion") == ["P/1", "Q/1", "R/1", "1"]


def test_split_column_with_unknown_header_may_have_missing_values(read_layout):
    manifest = read_layout("a.jpg b.jpg c.jpg", {"t.csv": "image,dx,phase|a,mel,train|b,nv,test|c,nv,n/a"})
    assert format_cases(manifest, "split") == ["train", "test", ""]


def test_split_column_with_unknown_header_and_other_values_is_reported(read_layout):
    manifest = read_layout("a.jpg b.jpg c.jpg", {"t.csv": "image,dx,phase|a,mel,train|b,nv,test|c,nv,external"})
    assert "phase has splits other than train, validation and test: 'external'" in join_problems(manifest)


def test_file_names_add_patients_to_lesion_ids_of_table(read_layout):
    table = "image,dx,lesion_id|PAT_1_a,mel,1|PAT_1_b,nv,2|PAT_2_a,nv,3"
    manifest = read_layout("PAT_1_a.png PAT_1_b.png PAT_2_a.png", {"t.csv": table})
    assert format_cases(manifest, "patient lesion") == ["PAT_1:1", "PAT_1:2", "PAT_2:3"]


def test_patient_directories_beside_table_are_reported(read_layout):
    paths = [f"{('mel', 'nv')[index % 2]}/p{index}/x{index}.jpg" for index in range(10)]
    table = "image,lesion_id|" + "|".join(f"x{index},{index}" for index in range(10))
    assert "not grouped by the directories p0, p1" in join_problems(read_layout(" ".join(paths), {"t.csv": table}))


@pytest.mark.parametrize(
    ("images", "expected"),
    [
        ("train_mel/a.jpg train_nv/b.jpg NvTest/c.jpg", ["nv:test", "mel:train", "nv:train"]),
        ("train_1/x/a.jpg train_2/x/b.jpg test/y/c.jpg", ["y:test", "x:train", "x:train"]),
        ("x/train_sep/mel/a.jpg x/valid_sep/nv/b.jpg", ["mel:train", "nv:validation"]),
        ("melanoma/a.jpg patch_test/b.jpg", ["melanoma:", "patch_test:"]),
        ("p1/nv/a.jpg p2/nv/b.jpg p3/mel/c.jpg", ["nv:", "nv:", "mel:"]),
        ("high_risk/mel/a.jpg low_risk/nv/b.jpg", ["high_risk:", "low_risk:"]),
        ("melanoma/a.jpg more/melanoma/b.jpg rare/nevus/c.jpg", ["melanoma:", "melanoma:", "rare:"]),
    ],
)
def test_class_and_split_levels_are_found_among_other_directories(read_layout, images, expected):
    assert format_cases(read_layout(images), "diagnosis split") == expected


def test_nested_copy_of_dataset_is_left_out(read_layout):
    copies = {f"archive/{name}": name for name in ("benign/1.jpg", "malignant/1.jpg")}
    manifest = read_layout("benign/1.jpg malignant/1.jpg archive/benign/2.jpg", copies)
    assert format_cases(manifest, "image") == ["archive/benign/2.jpg", "benign/1.jpg", "malignant/1.jpg"]
    assert manifest.left_out[0] == "archive/benign/1.jpg: in a second copy of the dataset"


def test_patient_ids_are_read_from_file_names(read_layout):
    manifest = read_layout("mel/Subject-4_a.png nv/Subject-4_b.png nv/Subject-41_a.png")
    assert format_cases(manifest, "patient") == ["SUBJECT-4", "SUBJECT-41", "SUBJECT-4"]


@pytest.mark.parametrize(
    ("names", "is_copy"),
    [
        ("im12 im12_flipped", True),
        ("IMG_12 aug_IMG_12_0_77", True),
        ("7 7_rot90", True),
        ("ISIC_9000001_a ISIC_9000001_b", True),
        ("im1 im12_flipped", False),
        ("7 aug_7_123", False),
        ("mole mole_2", False),
    ],
)
def test_copies_are_linked_by_the_name_of_their_source(read_layout, names, is_copy):
    manifest = read_layout(" ".join(["mel/x.jpg", *(f"nv/{name}.jpg" for name in names.split())]))
    assert manifest.copies == ([tuple(names.split())] if is_copy else [])


def test_copies_are_not_linked_across_classes(read_layout):
    assert read_layout("mel/1_jpg.rf.aa.jpg nv/1_jpg.rf.bb.jpg").copies == []


SHARED_VISITS = "image,label,visit_id|" + "|".join(f"i{index},{index % 2},v{index // 2}" for index in range(10))
TEN_IMAGES = " ".join(f"i{index}.jpg" for index in range(10))


@pytest.mark.parametrize(
    ("table", "message", "columns", "expected"),
    [
        ("left,right,y|i0,i1,0|i2,i3,1", "left, right name different.*--image-column", {"image": "right"}, "i1:0:"),
        ("image,a,b|i0,mel,nv|i1,nv,nv", "Any of a, b could.*--label-column", {"label": "B"}, "i0:nv:"),
        ("image,label,dx|i0,benign,melanoma", "label and dx both.*--label-column", {"label": "dx"}, "i0:melanoma:"),
        ("image,grade|i0,2|i1,3", "no label column among image, grade.*--label-column", {"label": "grade"}, "i0:2:"),
        (SHARED_VISITS, "each value of visit_id.*--group-column", {"group": "visit_id"}, "i0:0:v0"),
        (SHARED_VISITS, "independent with --group-column 'image'", {"group": "image"}, "i0:0:i0"),
    ],
)
def test_ambiguous_column_stops_until_option_names_it(read_layout, table, message, columns, expected):
    with pytest.raises(DermError, match=message):
        read_layout(TEN_IMAGES, {"t.csv": table})
    assert format_cases(read_layout("", **columns), "image diagnosis patient")[0] == expected


def test_contradictory_label_columns_of_two_tables_are_rejected(read_layout):
    tables = {"model.csv": "image,label|a,0|b,0", "truth.csv": "image,diagnosis|a,melanoma|b,nevus"}
    with pytest.raises(DermError, match="label of model.csv and diagnosis of truth.csv.*1 of 2"):
        read_layout("a.jpg b.jpg", tables)


def test_unknown_column_option_lists_columns(read_layout):
    with pytest.raises(DermError, match="--group-column 'who' is not among the columns: image, label"):
        read_layout("a.jpg", {"t.csv": "image,label|a,0"}, group="who")


def test_ids_that_match_no_image_are_rejected(read_layout):
    with pytest.raises(DermError, match="ids.csv has patient or lesion ids, but none of its cells names an image"):
        read_layout("mel/a.jpg nv/b.jpg", {"ids.csv": "image,patient|scan_a,P|scan_b,P"})


@pytest.mark.parametrize(
    ("tables", "expected"),
    [
        ({"t.csv": "image,label,patient,group|a,0,P,G|b,1,Q,G"}, "not grouped by group of t.csv"),
        ({"t.csv": "image,label,kfold,is_valid|a,0,1,True|b,1,2,False"}, "not split by kfold, is_valid of t.csv"),
        (
            {"t.csv": "image,label,patient|a,0,P|b,1,n/a"},
            "No patient id groups 1 image, which risks leakage: b (row 3)",
        ),
        ({"t.csv": "image,label|a,0|b,1", "ids.json": "{}"}, "not read, so export any ids in them to a CSV table"),
        ({"t.csv": "image,label|a,0|b,1", "ids.txt": "image,patient|a,P,Q"}, "ids.txt, row 2 has more cells"),
        ({"t.csv": "image,label,patient|a,0,|b,1,?"}, NO_IDS_WARNING),
    ],
)
def test_unused_or_missing_ids_and_splits_are_reported(read_layout, tables, expected):
    assert expected in join_problems(read_layout("a.jpg b.jpg", tables))


PIXEL_TABLE = ",".join(f"pixel{index:04}" for index in range(64)) + ",label"


@pytest.mark.parametrize("is_file_given", [False, True])
@pytest.mark.parametrize(
    ("name", "text", "message"),
    [("hmnist_8_8_L.csv", PIXEL_TABLE, "is a pixel table"), ("dermamnist.npz", "PK", "is a NumPy array file")],
)
def test_packed_images_are_described(read_layout, name, text, message, is_file_given):
    with pytest.raises(DermError, match=f"{name} {message}"):
        read_layout("", {name: text}, source=name if is_file_given else "")
