"""The real sample images, with generated files in their place. `test_download.py` tests their download."""

import pytest

from derm_utils.data.catalog import SAMPLE_IDS
from derm_utils.data.samples import hash_sample_files, load_sample_images
from tests.sample_files import write_sample_files


@pytest.fixture(autouse=True)
def data_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("DERM_DATA", str(tmp_path))
    return tmp_path


@pytest.mark.parametrize("name", ["samples", "isic2017"])
def test_load_sample_images_reads_samples_or_whole_dataset(data_directory, name):
    write_sample_files(data_directory / name)
    samples = load_sample_images(16)
    assert samples.cases["image"].tolist() == list(SAMPLE_IDS)
    assert samples.cases["diagnosis"][:2].tolist() == ["nevus", "melanoma"]
    assert samples.pixels.shape == (len(SAMPLE_IDS), 16, 16, 3)


def test_load_sample_images_returns_none_for_incomplete_copy(data_directory):
    write_sample_files(data_directory / "isic2017")
    (data_directory / "isic2017" / f"{SAMPLE_IDS[0]}.jpg").unlink()
    assert load_sample_images(16) is None


def test_load_sample_images_leaves_out_corrupt_image(data_directory):
    write_sample_files(data_directory / "samples")
    (data_directory / "samples" / f"{SAMPLE_IDS[0]}.jpg").write_text("corrupt")
    samples = load_sample_images(16)
    assert samples.cases["image"].tolist() == list(SAMPLE_IDS[1:])
    assert len(samples.pixels) == len(SAMPLE_IDS) - 1


def test_hash_sample_files_changes_when_samples_appear_or_change(data_directory):
    hashes = {hash_sample_files()}
    write_sample_files(data_directory / "samples")
    hashes.add(hash_sample_files())
    (data_directory / "samples" / f"{SAMPLE_IDS[0]}.jpg").write_text("edited")
    assert len({*hashes, hash_sample_files()}) == 3
