"""Recognise files that hold a dataset's images in a form other than one file for each image."""

import re
from pathlib import Path

_EXPORT_ADVICE = "Save each image as a PNG file in a directory named after its class, or use the original photographs."
_DESCRIPTION_BY_SUFFIX = {
    **dict.fromkeys([".zip", ".rar", ".7z", ".gz", ".tgz", ".tar"], "an archive. Extract it, and give the directory."),
    **dict.fromkeys([".npz", ".npy"], f"a NumPy array file, as in DermaMNIST, and is not read. {_EXPORT_ADVICE}"),
    **dict.fromkeys([".h5", ".hdf5"], f"an HDF5 container, and is not read. {_EXPORT_ADVICE}"),
    **dict.fromkeys([".tfrec", ".tfrecord"], f"a TFRecord container, and is not read. {_EXPORT_ADVICE}"),
    **dict.fromkeys([".parquet", ".arrow"], f"a Parquet or Arrow table, and is not read. {_EXPORT_ADVICE}"),
}
_PIXEL_HEADER_PATTERN = re.compile(rb"(?:(?:pixel|px)_?\d+\W{1,4}){16}", re.IGNORECASE)


def describe_packed_file(path: Path) -> str | None:
    """Return what the archive, array file or pixel table at `path` is and how to use it, or None for any other file."""
    if description := _DESCRIPTION_BY_SUFFIX.get(path.suffix.lower()):
        return f"{path.name} is {description}"
    if path.suffix.lower() in (".csv", ".tsv") and path.is_file():
        with path.open("rb") as file:
            if _PIXEL_HEADER_PATTERN.search(file.read(4096)):
                return f"{path.name} is a pixel table, with one image in each row, and is not read. {_EXPORT_ADVICE}"
    return None
