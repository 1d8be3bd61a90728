"""Download a published dataset. Its directory is created only once it is verified, extracted and complete."""

import shutil
import sys
from pathlib import Path

from filelock import FileLock
lazy import kagglehub

from derm_utils.core.errors import DermError
from derm_utils.core.paths import get_data_directory
from derm_utils.data.archive import InvalidArchiveError, extract_archive
from derm_utils.data.catalog import SAMPLE_DATASET, SAMPLES, CatalogEntry, RemoteFile
from derm_utils.data.disk import report_full_disk
from derm_utils.data.images import THUMBNAIL_SIZE, UnreadableImageError, decode_image
from derm_utils.data.manifest import FileIndex, Manifest
from derm_utils.data.published import read_published_dataset
from derm_utils.data.transfer import download_file, has_expected_checksum, is_web_page


def download_dataset(entry: CatalogEntry) -> Path:
    """Return the directory of a complete copy of `entry` in the data directory, downloading it if there is none."""
    target = get_data_directory() / entry.name
    is_downloadable = bool(entry.files or entry.kaggle_handle)
    if not _is_nonempty(target):
        if not is_downloadable:
            raise DermError(f"{entry.title} needs registration.\n{format_manual_instructions(entry)}")
        download_directory = _get_download_directory(entry)
        download_directory.mkdir(parents=True, exist_ok=True)
        with FileLock(download_directory.with_suffix(".lock")), report_full_disk(entry.name, "DERM_DATA"):
            if not _is_nonempty(target):  # another process may have finished while this one waited
                _install_dataset(entry, download_directory, target)
                return target
    try:
        _validate_dataset(entry, target)
    except DermError as error:
        remedy = "Move it elsewhere to download it again." if is_downloadable else format_manual_instructions(entry)
        raise DermError(f"{target} exists but is incomplete, and was not changed.\n{error}\n{remedy}") from error
    return target


def format_manual_instructions(entry: CatalogEntry) -> str:
    """Return instructions for downloading `entry` manually: which files to save in which directory."""
    last_step = f"then run `derm data get {entry.name}` again"
    if not entry.files:
        target = get_data_directory() / entry.name
        return f"Download the archive from {entry.page} and extract it into {target}, {last_step}."
    directory = _get_download_directory(entry)
    heading = f"To download manually, save these files in {directory} (see also {entry.page}), {last_step}:"
    return "\n".join([heading, *(f"  {file.name}  from  {file.url}" for file in entry.files)])


def _get_download_directory(entry: CatalogEntry) -> Path:
    return get_data_directory() / "downloads" / entry.name


def _read_manifest(entry: CatalogEntry, directory: Path) -> Manifest:
    layout = SAMPLE_DATASET if entry.name == SAMPLES.name else entry.name
    return read_published_dataset(layout, FileIndex(directory))


def _is_nonempty(path: Path) -> bool:
    return path.is_file() or (path.is_dir() and any(path.iterdir()))


def _install_dataset(entry: CatalogEntry, download_directory: Path, target: Path) -> None:
    staging_directory = download_directory / ".unpacking"  # hidden, so that `find_files` skips it
    shutil.rmtree(staging_directory, ignore_errors=True)  # left by a killed process
    staging_directory.mkdir(parents=True)
    try:
        if entry.kaggle_handle:
            _download_from_kaggle(entry, staging_directory)
        else:
            _stage_label_files(entry, download_directory, staging_directory)
            _stage_files(
                [file for file in entry.files if not file.is_label_file], download_directory, staging_directory
            )
        _validate_dataset(entry, staging_directory)
        if target.is_dir():
            target.rmdir()  # it is empty
        staging_directory.rename(target)
    except DermError as error:
        raise DermError(f"{error}\n{format_manual_instructions(entry)}") from error
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)
    for file in entry.files:
        for suffix in ("", ".partial", ".validator"):  # a file saved manually may supersede a partial download
            (download_directory / f"{file.name}{suffix}").unlink(missing_ok=True)


def _stage_label_files(entry: CatalogEntry, download_directory: Path, staging_directory: Path) -> None:
    """Download and parse the label files, so that an invalid one is detected before any image is downloaded."""
    files = [file for file in entry.files if file.is_label_file]
    _stage_files(files, download_directory, staging_directory)
    try:
        manifest = _read_manifest(entry, staging_directory)
        row_count = len(manifest.cases) + len(manifest.left_out)
        if row_count < (entry.images or 1):
            raise DermError(f"They list {row_count:,} of {entry.images or 1:,} images.")
    except DermError as error:
        notes = [_quarantine_file(download_directory / file.name) for file in files if file.md5 is None]
        raise DermError(" ".join([f"The label files of {entry.name} are invalid. {error}", *notes])) from error


def _stage_files(files: list[RemoteFile], download_directory: Path, staging_directory: Path) -> None:
    for file in files:
        _ensure_downloaded(file, download_directory / file.name)
    for file in files:
        path = download_directory / file.name
        try:
            if file.is_archive:
                extract_archive(path, staging_directory)
                continue
            if not file.is_label_file:
                decode_image(path, THUMBNAIL_SIZE)  # a single image has no published checksum
            shutil.copyfile(path, staging_directory / file.name)
        except (InvalidArchiveError, UnreadableImageError) as error:
            raise DermError(f"{error} {_quarantine_file(path)}") from error


def _ensure_downloaded(file: RemoteFile, path: Path) -> None:
    """Download `file` unless `path` holds it. An existing web page is replaced; any other content is preserved."""
    if not path.is_file() or path.stat().st_size == 0 or is_web_page(path):
        path.unlink(missing_ok=True)
        print(f"Downloading {file.url}", file=sys.stderr)
        download_file(file, path)
    elif not has_expected_checksum(file, path):
        raise DermError(f"{path} has the wrong checksum (expected MD5 {file.md5}). Delete or replace this file.")


def _quarantine_file(path: Path) -> str:
    """Rename `path` so that the next run downloads it again, and return a sentence that says so."""
    new_path = path.replace(path.with_suffix(".rejected"))
    return f"{path.name} was moved to {new_path}, and the next run downloads it again."


def _download_from_kaggle(entry: CatalogEntry, staging_directory: Path) -> None:
    try:
        source = Path(kagglehub.dataset_download(entry.kaggle_handle, output_dir=str(staging_directory)))
    except Exception as error:  # kagglehub's exceptions have no common base class
        raise DermError(f"Could not download {entry.kaggle_handle} from Kaggle: {error}") from error
    if source.resolve() != staging_directory.resolve():  # on Kaggle and Colab it returns a mounted copy
        shutil.copytree(source, staging_directory, dirs_exist_ok=True)


def _validate_dataset(entry: CatalogEntry, directory: Path) -> None:
    """Raise DermError unless `directory` holds every labelled image of `entry`."""
    manifest = _read_manifest(entry, directory)
    image_count = sum(Path(path).is_relative_to(directory) for path in manifest.cases["path"])
    if image_count < (entry.images or 1):
        summary = f"This copy of {entry.name} has {image_count:,} of {entry.images or 'its'} labelled images."
        raise DermError(" ".join([summary, *manifest.problems]))
