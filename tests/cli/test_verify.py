"""`derm verify`."""

import gzip
import shutil
from pathlib import Path

import pytest

from derm_utils.cli.app import main
from derm_utils.cli.commands import run as run_command
from derm_utils.cli.commands import verify as verify_command
from derm_utils.records.storage import RECORD_NAME, load_record, recorded_run, save_record
from tests.tiny_book import write_chapter, write_images

METHOD = "def score_images(pixels):\n    return pixels.mean((1, 2, 3)) / 255"
EXPERIMENT = """import numpy as np, pandas as pd
from derm_utils.data.load import load_dataset
from derm_utils.records import apply_threshold, build_evaluation, finish_run
data = load_dataset(settings.dataset, size=32)
models = {"proposed": apply_threshold(score_images(data.pixels), 0.5)}
evaluation = build_evaluation(data, np.arange(len(data)), "strict", models)
finish_run("tiny", settings, [data], [evaluation], {"files": data.cases[["path"]]})"""


@pytest.mark.slow
def test_record_of_custom_images_is_private_and_verifies_with_path(book, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(run_command, "save_lead_figure", lambda: None)
    write_chapter(book, "tiny", EXPERIMENT, method=METHOD)
    images = write_images(tmp_path / "Dr O'Neil" / "my images", count_per_class=6)
    assert main(["run", "tiny", "--dataset", images, "--record"]) == 0
    text = gzip.decompress((book / "book/results/tiny/my images-laptop.json.gz").read_bytes()).decode()
    assert "Neil" not in text
    assert tmp_path.name not in text

    assert main(["results"]) == 0
    assert "method differs" not in capsys.readouterr().out  # the kernel's hash equals that of the file
    assert main(["verify", "tiny"]) == 1
    assert "--path PATH" in capsys.readouterr().err
    assert main(["verify", "tiny", "--path", str(shutil.move(images, tmp_path / "moved"))]) == 0
    assert "The largest difference is 0.0000" in capsys.readouterr().out
    assert load_record(next(Path("runs").glob(f"verify-*/{RECORD_NAME}"))).dataset == "moved"

    repeated = recorded_run("tiny", "my images")
    monkeypatch.setattr(verify_command, "rerun_record", lambda *_: repeated)
    altered = recorded_run("tiny", "my images")
    altered.metrics.loc[altered.metrics["metric"] == "auc", ["value", "ci_low", "ci_high"]] = [-0.1, -0.15, -0.05]
    save_record(altered, tmp_path / "altered.json.gz")
    assert main(["verify", str(tmp_path / "altered.json.gz")]) == 1
    assert "Not verified" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["aquilla"], "Did you mean 'aquila'"),
        (["template"], "No run"),
        (["aquila", "--dataset", "ph3"], "mean 'ph2'"),
        (["aquila", "--path", "images"], "--path applies to one dataset"),
        (["data", "-p", "seed", "1"], "can only supply a redacted path"),
        (["ssgan", "--dataset", "ham10000"], "ph2"),
    ],
)
def test_verify_rejects_bad_arguments_before_any_work(arguments, expected, capsys):
    assert main(["verify", *arguments]) == 1
    assert expected in capsys.readouterr().err
