import numpy as np
import pandas as pd
import pytest

from derm_utils.core.errors import DermError
from derm_utils.models import generator_selection
from derm_utils.models.generator_selection import compute_fid_history, select_generator

EXTRACTOR = {"extractor": "mean color", "extractor_size": 8}


@pytest.mark.parametrize(
    ("initial_fid", "final_fid", "copy_fraction", "expected"),
    [(300, 40, 0.0, "first"), (300, 60, 0.0, "second"), (300, 40, 0.5, "second"), (60, 40, 0.0, "second")],
    ids=["lowest", "higher", "copies", "barely_improved"],
)
def test_select_generator_takes_lowest_fid_among_valid(initial_fid, final_fid, copy_fraction, expected):
    rows = [
        ("first", 0, initial_fid, np.nan),
        ("first", 1, 1, np.nan),  # only the last epoch counts
        ("first", 2, final_fid, copy_fraction),
        ("second", 0, 300, np.nan),
        ("second", 2, 50, 0.0),
    ]
    history = pd.DataFrame(rows, columns=["generator", "epoch", "fid", "copy_fraction"]).assign(floor=10)
    assert select_generator(history) == expected


def test_fid_history_detects_a_generator_that_copies(monkeypatch):
    monkeypatch.setattr(generator_selection, "extract_resized_features", lambda _, size, images: images.mean((1, 2)))
    rng = np.random.default_rng(0)
    training_images = rng.integers(0, 256, (12, 64, 64, 3), np.uint8)

    def sample_images(name, epoch, count):
        if name == "copier" and epoch:
            return training_images[:count]
        return rng.integers(0, 200 if epoch else 100, (count, 64, 64, 3), np.uint8)

    history = compute_fid_history(
        sample_images, ["copier", "dark"], [0, 1], training_images=training_images, **EXTRACTOR
    )
    assert history["fid"].tolist() == pytest.approx([3 * 78**2, 0, 3 * 78**2, 3 * 28**2], rel=0.1, abs=10)
    assert history["copy_fraction"].dropna().tolist() == [1, 0]
    assert select_generator(history) == "dark"


def test_fid_history_rejects_too_few_training_images():
    with pytest.raises(DermError, match="at least 4 training_images, not 3"):
        compute_fid_history(None, ["gan"], [0, 1], training_images=np.zeros((3, 8, 8, 3), np.uint8), **EXTRACTOR)
