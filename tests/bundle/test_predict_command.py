import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from derm_utils.bundle.storage import load_bundle, save_bundle
from derm_utils.cli.app import main
from tests.bundle.format_1 import ENSEMBLE, PIXELS, WHOLE_MEMBER, write_bundle


@pytest.fixture
def image_directory(tmp_path):
    directory = tmp_path / "my images"
    directory.mkdir()
    Image.fromarray(PIXELS[0]).save(directory / "a.png")
    return directory


def test_predict_scores_readable_images_and_reports_others(bundle_path, image_directory, capsys):
    (image_directory / "b.jpg").write_text("not an image")
    assert main(["predict", str(bundle_path), str(image_directory), "--csv"]) == 1
    output, errors = capsys.readouterr()
    header, (image, probability, prediction) = (line.split(",") for line in output.splitlines())
    assert header == ["image", "probability", "prediction"]
    assert image == str(image_directory / "a.png")
    assert float(probability) == pytest.approx(0.129944, abs=2e-5)
    assert prediction == "'=malignant"  # escaped, so that a spreadsheet does not evaluate it
    assert "b.jpg" in errors
    assert "no diagnosis" in errors


def test_predict_rejects_missing_image(bundle_path, tmp_path, capsys):
    assert main(["predict", str(bundle_path), str(tmp_path / "c.jpg")]) == 1
    assert "c.jpg does not exist" in capsys.readouterr().err


@pytest.mark.parametrize(("relative_path", "message"), [(".", "is not empty"), ("a.png", "is not a directory")])
def test_predict_overlays_overwrite_nothing(relative_path, message, bundle_path, image_directory, capsys):
    expected = (image_directory / "a.png").read_bytes()
    overlays = image_directory / relative_path
    assert main(["predict", str(bundle_path), str(image_directory), "--overlays", str(overlays)]) == 1
    assert message in capsys.readouterr().err
    assert [path.read_bytes() for path in image_directory.iterdir()] == [expected]


@pytest.mark.slow
def test_predict_writes_distinct_overlays_for_equal_filenames(image_directory, tmp_path, capsys):
    (image_directory / "other").mkdir()
    Image.fromarray(PIXELS[1]).save(image_directory / "other" / "a.png")
    path = write_bundle(tmp_path / "model.bundle", **ENSEMBLE)
    assert main(["predict", str(path), str(image_directory), "--csv", "--overlays", str(tmp_path / "overlays")]) == 0
    first, second = (Path(line.split(",")[3]) for line in capsys.readouterr().out.splitlines()[1:])
    assert first.read_bytes() != second.read_bytes()
    with Image.open(first) as overlay:
        assert min(overlay.size) > 300


def run_predict(capsys, *arguments):
    assert main(["predict", *map(str, arguments), "--csv"]) == 0
    output, errors = capsys.readouterr()
    return pd.read_csv(io.StringIO(output)), errors


@pytest.fixture
def flagging_bundle_path(image_directory, tmp_path):
    """Its reference holds noisy copies of a.png. b.png, which is blank, is added to `image_directory`."""
    pixels = (PIXELS[0] + np.random.default_rng(0).normal(0, 4, (40, 48, 48, 3))).clip(0, 255).astype(np.uint8)
    Image.fromarray(pixels[0]).save(image_directory / "a.png")
    Image.new("RGB", (48, 48)).save(image_directory / "b.png")
    bundle = load_bundle(write_bundle(tmp_path / "plain.bundle", members=[WHOLE_MEMBER]))
    bundle = bundle.with_reference(pixels, groups=np.arange(40), rows=np.arange(1, 40))
    save_bundle(bundle, tmp_path / "flagging.bundle")
    return tmp_path / "flagging.bundle"


@pytest.fixture
def multiclass_bundle_path(tmp_path):
    return write_bundle(
        tmp_path / "multiclass.bundle",
        format_version=2,
        members=[WHOLE_MEMBER | {"positive": []}],
        steps=[{"kind": "temperature", "temperature": 1e9, "bias": np.log([1, 5, 2]).tolist()}],
        classes=["a", "b", "c"],
    )


def test_predict_flags_out_of_distribution_image(flagging_bundle_path, image_directory, capsys):
    table, errors = run_predict(capsys, flagging_bundle_path, image_directory)
    assert table["out_of_distribution"].tolist() == [False, True]
    assert "1 of 2" in errors


def test_predict_table_gives_flagged_image_no_class(flagging_bundle_path, image_directory, capsys):
    main(["predict", str(flagging_bundle_path), str(image_directory)])
    _, lesion_row, blank_row = capsys.readouterr().out.splitlines()
    assert lesion_row.endswith("=malignant")
    assert blank_row.endswith("none: unlike the training images")


def test_predict_says_that_format_1_cannot_flag(bundle_path, image_directory, capsys):
    assert "cannot flag" in run_predict(capsys, bundle_path, image_directory)[1]


@pytest.mark.parametrize(("threshold", "expected"), [(0.12, "'=malignant"), (0.14, "benign")])
def test_predict_threshold_replaces_stored_one(threshold, expected, bundle_path, image_directory, capsys):
    table, errors = run_predict(capsys, bundle_path, image_directory, "--threshold", threshold)
    assert table["prediction"].tolist() == [expected]
    assert f"{threshold:.3f} or more" in errors


@pytest.mark.parametrize("threshold", ["50", "-0.1", "nan", "half"])
def test_predict_rejects_invalid_threshold(threshold, bundle_path, image_directory, capsys):
    with pytest.raises(SystemExit):
        main(["predict", str(bundle_path), str(image_directory), "--threshold", threshold])
    assert "must be a number from 0 to 1" in capsys.readouterr().err


def test_predict_prints_each_class_probability(multiclass_bundle_path, image_directory, capsys):
    table, _ = run_predict(capsys, multiclass_bundle_path, image_directory)
    assert table["prediction"].tolist() == ["b"]
    actual = table.loc[0, ["probability", "probability_a", "probability_b", "probability_c"]].tolist()
    assert actual == pytest.approx([5 / 8, 1 / 8, 5 / 8, 2 / 8])


def test_predict_rejects_threshold_for_multiclass_bundle(multiclass_bundle_path, image_directory, capsys):
    assert main(["predict", str(multiclass_bundle_path), str(image_directory), "--threshold", "0.5"]) == 1
    assert "--threshold needs a bundle of two classes" in capsys.readouterr().err
