"""Pictures that show no skin lesion, to test out-of-distribution detection without a download."""

from importlib.resources import files
from pathlib import Path

import matplotlib as mpl
import numpy as np

from derm_utils.data.images import decode_image

_SKIN_COLOR = (215, 160, 150)


def make_non_skin_images(size: int) -> dict[str, np.ndarray]:
    """Return blanks, noise, and the photographs of scikit-learn and Matplotlib, as uint8 [n, size, size, 3] by kind."""
    shape = (size, size, 3)
    rng = np.random.default_rng(0)
    blanks = [np.full(shape, color) for color in (0, 128, 255, _SKIN_COLOR)]
    noise = [rng.integers(0, 256, shape), rng.normal(_SKIN_COLOR, 15, shape).clip(0, 255)]
    paths = [str(files("sklearn.datasets.images") / name) for name in ("china.jpg", "flower.jpg")]
    paths.append(str(Path(mpl.get_data_path(), "sample_data", "grace_hopper.jpg")))
    return {
        "Blank images": np.array(blanks, np.uint8),
        "Noise": np.array(noise, np.uint8),
        "Everyday photographs": np.stack([decode_image(path, size) for path in paths]),
    }
