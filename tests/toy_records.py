"""Small records and datasets for the tests of comparisons between runs."""

import numpy as np
import pandas as pd

from derm_utils.data.dataset import Dataset
from derm_utils.records.record import METRIC_COLUMNS, Record

HARDWARE = {"device": "cpu", "threads": 2, "gpu": None}


def make_dataset(image_count=40, fingerprint="files"):
    """Alternating labels, and each image in a group of its own."""
    indices = np.arange(image_count)
    cases = pd.DataFrame({"image": [f"IMG_{index:03}" for index in indices], "label": indices % 2, "group": indices})
    return Dataset("toy", "binary", ("other", "melanoma"), cases, None, np.empty(0), fingerprint=fingerprint)


def make_record(evaluations, *, chapter="tiny", profile="laptop", tables=None, **provenance):
    """A record of `evaluations` on the toy dataset. `provenance` overrides fields of the provenance."""
    defaults = {
        "command": None,
        "parameters": {},
        "seed": 0,
        "date": "2027-01-02T03:04:05",
        "commit": "abc",
        "hardware": HARDWARE,
        "auc_pooling": "ranks_within_folds",
        "case_hashes": [evaluation.case_hash for evaluation in evaluations],
        "data": {"toy": {"fingerprint": "files"}},
    }
    metrics = pd.DataFrame(columns=METRIC_COLUMNS)
    return Record(chapter, "toy", profile, False, [], defaults | provenance, evaluations, metrics, tables or {})
