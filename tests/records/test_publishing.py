"""Adding records to the book, and what is read from them."""

from dataclasses import replace

import pytest

from derm_utils.claims.verdicts import compare_with_published
from derm_utils.cli.app import main
from derm_utils.core.errors import DermError
from derm_utils.records.method_hash import compute_method_hash
from derm_utils.records.publishing import publish_record, rename_dataset
from derm_utils.records.storage import load_record, recorded_run
from tests.tiny_book import write_chapter

CLAIMS = """paper,dataset,task,model,metric,value,where,headline
toy,ph2,binary,published,auc,0.98,T1
toy,ph2,binary,published,accuracy,0.9,T1
toy,ph2,multiclass,published,accuracy,0.5,T1
"""


@pytest.fixture(autouse=True)
def results_directory(book):
    (book / "book" / "results").mkdir()
    (book / "book" / "results" / "claims.csv").write_text(CLAIMS)


def add_provenance(record, **fields):
    return replace(record, provenance=record.provenance | fields)


def test_publish_record_replaces_only_with_overwrite(record):
    path = publish_record(record)
    other = replace(record, departures=["fewer epochs"])
    with pytest.raises(DermError, match="--force"):
        publish_record(other)
    assert load_record(path).departures == []
    assert load_record(publish_record(other, overwrite=True)).departures == ["fewer epochs"]


def test_publish_record_numbers_an_equally_named_dataset(record):
    record = rename_dataset(add_provenance(record, data={"ph2": {"images": 2}}), "images")
    publish_record(add_provenance(record, parameters={"dataset": "/siteA/images"}))  # as release 0.1 stored it
    actual = load_record(publish_record(add_provenance(record, source_id="siteB")))
    names = {actual.dataset, actual.evaluation("paper").dataset, *actual.metrics["dataset"], *actual.provenance["data"]}
    assert names == {"images-2"}


def test_recorded_run_prefers_largest_profile(record):
    for profile in ("paper", "demo", "laptop"):
        publish_record(replace(record, profile=profile))
    assert recorded_run("toy", "ph2").profile == "paper"
    assert recorded_run("toy", "ham10000") is None


@pytest.mark.parametrize("function", [publish_record, compare_with_published])
def test_synthetic_record_is_rejected(record, function):
    with pytest.raises(DermError, match="synthetic"):
        function(replace(record, drawn=True))


def test_results_csv_names_training_dataset_and_leaves_undefined_blank(record, capsys):
    publish_record(replace(record, dataset="ham10000"))
    assert main(["results", "--csv"]) == 0
    assert capsys.readouterr().out.splitlines()[::3] == [
        "chapter,dataset,task,profile,protocol,model,metric,value,ci_low,ci_high,trained_on",
        "toy,ph2,binary,laptop,paper,proposed,precision,,,,ham10000",
    ]


@pytest.mark.parametrize(
    ("chapter", "method", "expected"),
    [
        ("toy", "scale = 1  # a comment", ""),
        ("toy", "scale = 2", "[method differs from the book's]"),
        ("template", "scale = 1", "[method differs from the original book's]"),
    ],
)
def test_results_marks_record_of_another_method(book, record, capsys, chapter, method, expected):
    write_chapter(book, chapter, "pass", method="scale = 1")
    method_hash = compute_method_hash(book / "notebooks" / f"{chapter}.ipynb")
    publish_record(
        add_provenance(replace(record, chapter=chapter, metrics=record.metrics[:0]), method_hash=method_hash)
    )
    write_chapter(book, chapter, "pass", method=method)
    assert main(["results"]) == 0
    assert capsys.readouterr().out.splitlines()[0].partition("2027-01-02")[2].strip() == expected
