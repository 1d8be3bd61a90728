import numpy as np
import pandas as pd
import pytest
from PIL import Image

from derm_utils.core.errors import DermError
from derm_utils.data.dataset import Dataset
from derm_utils.data.subsets import load_thumbnail_masks, select_images


def make_dataset(mask_paths):
    count = len(mask_paths)
    cases = pd.DataFrame({"label": np.arange(count) % 2, "group": 10 + np.arange(count), "mask": map(str, mask_paths)})
    return Dataset("clinic", "binary", ("a", "b"), cases, pixels=np.arange(count), thumbnails=-np.arange(count))


def test_select_images_keeps_rows_aligned():
    actual = select_images(make_dataset(["", "", ""]), np.array([2, 1]))
    assert [actual.labels.tolist(), actual.groups.tolist()] == [[0, 1], [12, 11]]
    assert [actual.pixels.tolist(), actual.thumbnails.tolist()] == [[2, 1], [-2, -1]]


@pytest.mark.parametrize("lesion_value", [1, 255])
def test_thumbnail_masks_are_scaled_to_one(lesion_value, tmp_path):
    mask = np.zeros((96, 128), np.uint8)
    mask[:48, 64:] = lesion_value
    Image.fromarray(mask).save(tmp_path / "mask.png")
    indices, masks = load_thumbnail_masks(make_dataset(["", tmp_path / "mask.png"]))
    expected = np.zeros((1, 64, 64))
    expected[:, :32, 32:] = 1
    assert indices.tolist() == [1]
    np.testing.assert_array_equal(masks.round(), expected)


def test_thumbnail_masks_reject_dataset_without_masks():
    with pytest.raises(DermError, match="dataset='clinic' have no lesion masks"):
        load_thumbnail_masks(make_dataset([""]))


def test_thumbnail_masks_name_unreadable_file(tmp_path):
    (tmp_path / "mask.png").write_text("not an image")
    with pytest.raises(DermError, match=r"mask\.png is unreadable"):
        load_thumbnail_masks(make_dataset([tmp_path / "mask.png"]))
