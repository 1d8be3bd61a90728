"""Generated files with the names of the real sample images. Their labels are arbitrary."""

import io
from functools import cache

from derm_utils.data.catalog import SAMPLE_IDS, SAMPLES
from tests.image_files import make_image


@cache
def make_sample_files():
    """The content of each file of `derm data get samples`, by name."""
    files = {}
    label_names = [file.name for file in SAMPLES.files if file.is_label_file]
    for offset, name in enumerate(label_names):
        rows = [
            f"{image},{index % 2},0" for index, image in enumerate(SAMPLE_IDS) if index % len(label_names) == offset
        ]
        files[name] = "\n".join(["image_id,melanoma,seborrheic_keratosis", *rows]).encode()
    for seed, image in enumerate(SAMPLE_IDS):
        buffer = io.BytesIO()
        make_image(seed).save(buffer, "JPEG")
        files[f"{image}.jpg"] = buffer.getvalue()
    return files


def write_sample_files(directory):
    directory.mkdir(parents=True)
    for name, content in make_sample_files().items():
        (directory / name).write_bytes(content)
