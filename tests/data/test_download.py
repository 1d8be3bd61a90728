"""`derm data get`, against a loopback server and a stub of kagglehub. The catalog's URLs are never requested."""

import dataclasses
import hashlib
import io
import shutil
import stat
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest

from derm_utils.cli.app import main
from derm_utils.core.errors import DermError
from derm_utils.data import download, transfer
from derm_utils.data.archive import extract_archive
from derm_utils.data.catalog import CATALOG, SAMPLE_IDS, SAMPLES, RemoteFile
from derm_utils.data.load import load_dataset
from derm_utils.data.samples import load_sample_images
from tests.image_files import make_image, save_image
from tests.sample_files import make_sample_files

PUBLISHED_CATALOG = dict(CATALOG)
LABELS = "HAM10000_metadata.csv"
ARCHIVE = "images.zip"
WEB_PAGE = b"\xef\xbb\xbf\n<!DOCTYPE html><html>This bucket has moved</html>"
TRUNCATED_BYTES = 1024


def make_archive(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def encode_jpeg(seed):
    buffer = io.BytesIO()
    make_image(seed).save(buffer, "JPEG")
    return buffer.getvalue()


FILES = {  # the archive is listed first, but must be downloaded last
    ARCHIVE: make_archive({"a.jpg": encode_jpeg(0), "b.jpg": encode_jpeg(1)}),
    LABELS: b"lesion_id,image_id,dx\nL1,a,mel\nL2,b,nv\n",
}


class FileHandler(BaseHTTPRequestHandler):
    """Serves `server.files`. Each request for a file consumes one of its `server.faults`."""

    def do_GET(self):
        server = self.server
        name = self.path[1:]
        server.requests.append((name, self.headers["Range"]))
        fault = server.faults[name].pop(0) if server.faults.get(name) else None
        if fault == "404":
            self.send_error(404)
            return
        substitutes = {"web page": WEB_PAGE, "other content": b"Access denied", "empty": b""}
        body = substitutes.get(fault, server.files[name])
        version = f'"{hashlib.md5(body).hexdigest()}"'
        is_current = not server.checks_if_range or self.headers["If-Range"] in (None, version)
        if self.headers["Range"] and server.supports_range and is_current and fault not in substitutes:
            start = int(self.headers["Range"].removeprefix("bytes=").removesuffix("-"))
            is_satisfiable = start < len(body)
            byte_range = f"{start}-{len(body) - 1}" if is_satisfiable else "*"
            self.send_response(206 if is_satisfiable else 416)
            self.send_header("Content-Range", f"bytes {byte_range}/{len(body)}")
            body = body[start:]
        else:
            self.send_response(200)
        if server.validator_header:
            self.send_header(server.validator_header, version)
        if fault not in ("truncated, no length", "last row missing"):
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        ends = {
            "truncated": TRUNCATED_BYTES,
            "truncated, no length": TRUNCATED_BYTES,
            "no body": 0,
            "last row missing": -8,
        }
        self.wfile.write(body[: ends.get(fault)])

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def data_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("DERM_DATA", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(transfer, "RETRY_DELAY_SECONDS", 0)
    monkeypatch.setattr(transfer, "CHUNK_BYTES", 256)
    monkeypatch.setitem(vars(download), "kagglehub", SimpleNamespace())
    for name, entry in CATALOG.items():
        monkeypatch.setitem(CATALOG, name, dataclasses.replace(entry, files=(), images=2))
    return tmp_path


@pytest.fixture
def download_directory(data_directory):
    directory = data_directory / "downloads" / "ham10000"
    directory.mkdir(parents=True)
    return directory


@pytest.fixture
def server(data_directory):
    with HTTPServer(("127.0.0.1", 0), FileHandler) as server:
        server.files = dict(FILES)
        server.requests = []
        server.faults = {}
        server.supports_range = True
        server.checks_if_range = True
        server.validator_header = "ETag"
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        register_files(server, has_checksums=False)
        yield server
        server.shutdown()


def register_files(server, has_checksums):
    base_url = f"http://127.0.0.1:{server.server_port}"
    files = tuple(
        RemoteFile(name, f"{base_url}/{name}", hashlib.md5(body).hexdigest() if has_checksums else None)
        for name, body in server.files.items()
    )
    CATALOG["ham10000"] = dataclasses.replace(CATALOG["ham10000"], files=files)


def run_get(name="ham10000"):
    return main(["data", "get", name])


def list_ranges(server, name=ARCHIVE):
    return [byte_range for requested_name, byte_range in server.requests if requested_name == name]


def read_downloaded_images(data_directory):
    return [path.read_bytes() for path in sorted((data_directory / "ham10000").rglob("*.jpg"))]


def interrupt_archive_download(server):
    """Fail a run after TRUNCATED_BYTES of the archive, and clear the request log."""
    server.faults[ARCHIVE] = ["truncated", *["404"] * transfer.MAX_ATTEMPTS]
    assert run_get() == 1
    server.requests.clear()


def test_catalog_isic_urls_use_current_bucket():
    urls = {
        file.url: f"https://isic-archive.s3.amazonaws.com/challenges/{name.removeprefix('isic')}/{file.name}"
        for name, entry in PUBLISHED_CATALOG.items()
        for file in entry.files
        if name.startswith("isic")
    }
    assert len(urls) == 19
    assert list(urls) == list(urls.values())


def test_catalog_label_files_exclude_image_archives():
    actual = {name: sum(file.is_label_file for file in entry.files) for name, entry in PUBLISHED_CATALOG.items()}
    expected = {"ham10000": 1, "isic2016": 2, "isic2017": 3, "isic2018": 2, "isic2019": 2, "isic2020": 2}
    assert {name: count for name, count in actual.items() if count} == expected


@pytest.mark.parametrize("has_checksums", [True, False])
def test_get_installs_dataset_and_deletes_downloads(server, download_directory, has_checksums):
    register_files(server, has_checksums)
    assert run_get() == 0
    assert load_dataset("ham10000").labels.tolist() == [1, 0]
    assert list(download_directory.iterdir()) == []


def test_get_prints_license_and_citation(server, capsys):
    run_get()
    output = capsys.readouterr().out
    assert "CC BY-NC 4.0" in output
    assert "Tschandl" in output


def test_get_requests_labels_first_and_each_file_once(server):
    assert run_get() == 0
    assert run_get() == 0
    assert server.requests == [(LABELS, None), (ARCHIVE, None)]


@pytest.mark.parametrize(
    ("fault", "has_checksums", "message"),
    [
        ("no body", True, "was closed"),
        ("no body", False, "was closed"),
        ("truncated, no length", True, "wrong checksum"),
        ("truncated, no length", False, "truncated"),
        ("other content", True, "wrong checksum"),
        ("other content", False, "not a zip"),
        ("web page", False, "web page"),
        ("404", True, "404"),
    ],
)
def test_get_recovers_on_second_run_after_invalid_archive(
    server, data_directory, download_directory, capsys, fault, has_checksums, message
):
    register_files(server, has_checksums)
    server.faults[ARCHIVE] = [fault] * transfer.MAX_ATTEMPTS
    assert run_get() == 1
    error = capsys.readouterr().err
    assert message in error
    assert str(download_directory) in error
    assert "images.zip  from  http" in error
    assert not (data_directory / "ham10000").exists()
    assert not list(data_directory.rglob(ARCHIVE))
    assert run_get() == 0
    assert list_ranges(server, LABELS) == [None]


@pytest.mark.parametrize(
    ("fault", "message"),
    [("web page", "web page"), ("empty", "empty"), ("other content", "has no column"), ("last row missing", "1 of 2")],
)
def test_get_rejects_invalid_labels_before_requesting_images(
    server, data_directory, download_directory, capsys, fault, message
):
    server.faults[LABELS] = [fault] * transfer.MAX_ATTEMPTS
    assert run_get() == 1
    assert message in capsys.readouterr().err
    assert list_ranges(server) == []
    assert not (download_directory / LABELS).exists()
    assert not (data_directory / "ham10000").exists()
    server.faults.clear()
    assert run_get() == 0


@pytest.mark.parametrize("has_checksums", [True, False])
@pytest.mark.parametrize("name", FILES)
def test_get_replaces_only_existing_web_page(server, download_directory, name, has_checksums):
    register_files(server, has_checksums)
    for file_name, body in (FILES | {name: WEB_PAGE}).items():
        (download_directory / file_name).write_bytes(body)
    assert run_get() == 0
    assert server.requests == [(name, None)]


def test_get_resumes_for_as_long_as_attempts_add_bytes(server, data_directory):
    server.faults[ARCHIVE] = ["truncated"] * 4
    assert run_get() == 0
    assert list_ranges(server) == [None, "bytes=1024-", "bytes=2048-", "bytes=3072-", "bytes=4096-"]
    assert read_downloaded_images(data_directory) == [encode_jpeg(0), encode_jpeg(1)]


@pytest.mark.parametrize(
    ("validator_header", "has_checksums", "expected_range"),
    [
        ("ETag", False, "bytes=1024-"),
        ("Last-Modified", False, "bytes=1024-"),
        (None, True, "bytes=1024-"),
        (None, False, None),
    ],
)
def test_get_resumes_earlier_run_only_if_version_is_verifiable(server, validator_header, has_checksums, expected_range):
    server.validator_header = validator_header
    register_files(server, has_checksums)
    interrupt_archive_download(server)
    assert run_get() == 0
    assert server.requests == [(ARCHIVE, expected_range)]


def test_get_restarts_if_server_ignores_range(server, data_directory):
    server.supports_range = False
    interrupt_archive_download(server)
    assert run_get() == 0
    assert list_ranges(server) == ["bytes=1024-"]
    assert read_downloaded_images(data_directory) == [encode_jpeg(0), encode_jpeg(1)]


def test_get_stops_if_server_ignores_range_and_always_disconnects(server):
    server.supports_range = False
    server.faults[ARCHIVE] = ["truncated"] * 100
    assert run_get() == 1
    assert len(list_ranges(server)) == 1 + transfer.MAX_ATTEMPTS


@pytest.mark.parametrize(
    ("validator_header", "checks_if_range", "has_checksums"),
    [("ETag", True, False), ("ETag", False, False), (None, True, True)],
)
def test_get_restarts_if_file_changed(server, data_directory, validator_header, checks_if_range, has_checksums):
    server.validator_header = validator_header
    server.checks_if_range = checks_if_range
    interrupt_archive_download(server)
    server.files[ARCHIVE] = make_archive({"a.jpg": encode_jpeg(2), "b.jpg": encode_jpeg(3)})
    register_files(server, has_checksums)
    assert run_get() == 0
    assert read_downloaded_images(data_directory) == [encode_jpeg(2), encode_jpeg(3)]


def test_get_preserves_partial_download_when_server_sends_web_page(server):
    server.faults[ARCHIVE] = ["truncated", "web page"]
    assert run_get() == 0
    assert list_ranges(server) == [None, "bytes=1024-", "bytes=1024-"]


@pytest.mark.parametrize(("extra_bytes", "expected_request_count"), [(b"", 1), (b"extra", 2)])
def test_get_handles_unsatisfiable_range(server, download_directory, extra_bytes, expected_request_count):
    interrupt_archive_download(server)
    (download_directory / f"{ARCHIVE}.partial").write_bytes(FILES[ARCHIVE] + extra_bytes)
    assert run_get() == 0
    assert len(server.requests) == expected_request_count


def test_get_checks_free_space_before_writing(server, monkeypatch, capsys):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100))
    assert run_get() == 1
    assert "Not enough disk space for images.zip" in capsys.readouterr().err


def test_get_rejects_archive_with_missing_images(server, data_directory, download_directory, capsys):
    server.files[ARCHIVE] = make_archive({"a.jpg": encode_jpeg(0)})
    assert run_get() == 1
    assert "1 of 2 labelled images" in capsys.readouterr().err
    assert not (data_directory / "ham10000").exists()
    assert (download_directory / ARCHIVE).exists()


def test_get_preserves_existing_file_with_wrong_checksum(server, download_directory, capsys):
    register_files(server, has_checksums=True)
    (download_directory / LABELS).write_bytes(b"edited")
    assert run_get() == 1
    assert "wrong checksum" in capsys.readouterr().err
    assert (download_directory / LABELS).read_bytes() == b"edited"


def test_get_uses_manually_downloaded_files(server, download_directory):
    register_files(server, has_checksums=True)
    for name, body in FILES.items():
        (download_directory / name).write_bytes(body)
    assert run_get() == 0
    assert server.requests == []


def test_get_preserves_incomplete_dataset_directory(server, data_directory, capsys):
    path = save_image(data_directory / "ham10000" / "a.jpg", 5)
    assert run_get() == 1
    assert "exists but is incomplete" in capsys.readouterr().err
    assert path.exists()
    assert server.requests == []


def test_get_prints_instructions_if_registration_is_required(data_directory, capsys):
    assert run_get("ph2") == 1
    error = capsys.readouterr().err
    assert "registration" in error
    assert str(data_directory / "ph2") in error


def test_get_recovers_after_failed_kaggle_download(data_directory, capsys):
    def download_stub(handle, output_dir):
        save_image(Path(output_dir) / "train" / "benign" / "a.jpg", 0)
        if not is_online:
            raise ConnectionError("offline")
        save_image(Path(output_dir) / "train" / "malignant" / "b.jpg", 1)
        return output_dir

    download.kagglehub.dataset_download = download_stub
    is_online = False
    assert run_get("kaggle_melanoma") == 1
    assert f"extract it into {data_directory / 'kaggle_melanoma'}" in capsys.readouterr().err
    assert not list(data_directory.rglob("*.jpg"))
    is_online = True
    assert run_get("kaggle_melanoma") == 0
    assert len(load_dataset("kaggle_melanoma")) == 2


@pytest.mark.parametrize(
    "name", ["../out.txt", "a/../../out.txt", "..\\out.txt", "absolute", "C:out.txt", "symlink", "oversized"]
)
def test_extract_archive_rejects_unsafe_member_before_writing(tmp_path, name):
    member = zipfile.ZipInfo(str(tmp_path / "out.txt") if name == "absolute" else name)
    member.compress_type = zipfile.ZIP_DEFLATED
    if name == "symlink":
        member.external_attr = (stat.S_IFLNK | 0o777) << 16
    archive_path = tmp_path / "a.zip"
    archive_path.write_bytes(
        make_archive({"safe.txt": b"x", member: bytes(60 * 2**20) if name == "oversized" else b".."})
    )
    output_directory = tmp_path / "output"
    output_directory.mkdir()
    with pytest.raises(DermError, match="unsafe"):
        extract_archive(archive_path, output_directory)
    assert sorted(tmp_path.rglob("*")) == [archive_path, output_directory]


@pytest.fixture
def samples_entry(server):
    """The samples' entry with every file on the loopback server."""
    server.files = dict(make_sample_files())
    files = tuple(RemoteFile(file.name, f"http://127.0.0.1:{server.server_port}/{file.name}") for file in SAMPLES.files)
    return dataclasses.replace(SAMPLES, files=files)


def test_download_samples_makes_them_loadable(samples_entry):
    download.download_dataset(samples_entry)
    assert load_sample_images(16).cases["image"].tolist() == list(SAMPLE_IDS)


def test_download_samples_rejects_non_image_and_fetches_only_it_again(samples_entry, server, data_directory):
    name = f"{SAMPLE_IDS[3]}.jpg"
    server.faults[name] = ["other content"]
    with pytest.raises(DermError, match="Cannot read the image"):
        download.download_dataset(samples_entry)
    assert not (data_directory / "samples").exists()
    server.requests.clear()
    download.download_dataset(samples_entry)
    assert server.requests == [(name, None)]
