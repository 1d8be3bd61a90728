"""Store a few generated images in a record, as a table of compressed strips."""

import io
from collections.abc import Mapping

import numpy as np
import pandas as pd
from PIL import Image

from derm_utils.data.resizing import resize_images

_MAX_SIZE = 128  # pixels; larger images are shrunk
_WEBP_QUALITY = 95


def encode_images(samples: Mapping[str, np.ndarray]) -> pd.DataFrame:
    """A row for each non-empty sample in `samples`, which maps a source to uint8 images [n, size, size, 3].

    The columns are source and webp: the images side by side, as a WebP file in hexadecimal, which a record's gzip
    compresses to the size of the file.
    """
    rows = []
    for source, images in samples.items():
        if len(images):
            strip = np.hstack(list(resize_images(images, min(images.shape[1], _MAX_SIZE))))
            buffer = io.BytesIO()
            Image.fromarray(strip).save(buffer, "WEBP", quality=_WEBP_QUALITY)
            rows.append((source, buffer.getvalue().hex()))
    return pd.DataFrame(rows, columns=["source", "webp"])


def decode_images(table: pd.DataFrame) -> dict[str, np.ndarray]:
    """The uint8 images [n, size, size, 3] of each source in `table`, from `encode_images`."""
    samples = {}
    for source, text in zip(table["source"], table["webp"], strict=True):
        with Image.open(io.BytesIO(bytes.fromhex(text)), formats=["WEBP"]) as image:
            samples[source] = np.stack(np.hsplit(np.asarray(image), image.width // image.height))
    return samples
