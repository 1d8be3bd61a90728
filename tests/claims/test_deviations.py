from types import SimpleNamespace

import pandas as pd
import pytest
from PIL import Image

from derm_utils.claims.deviations import list_data_deviations, list_deviations
from derm_utils.core.errors import DermError
from derm_utils.data.dataset import Dataset
from derm_utils.records.conditions import Deviation, ValidityCheck, get_deviations, get_validity_checks
from derm_utils.records.storage import load_record, save_record
from tests.claims.conftest import make_record


def test_list_deviations_ignores_a_larger_value():
    settings = SimpleNamespace(epochs=5, image_size=299, backbone="resnet18")
    actual = list_deviations(settings, {"epochs": 20, "image_size": 224, "backbone": "vgg16"}, {"epochs": "longer"})
    assert actual == [
        Deviation("reduced", "epochs is 5, not 20", "longer"),
        Deviation("substituted", "backbone is resnet18, not vgg16"),
    ]


@pytest.mark.parametrize(
    ("name", "image_count", "image_size", "expected"),
    [
        ("ph2", 2, 30, []),
        ("ph2", 3, 31, ["reduced", "reduced"]),
        ("ham10000", 2, 30, ["substituted"]),
    ],
)
def test_list_data_deviations_reads_the_source_size(tmp_path, name, image_count, image_size, expected):
    Image.new("RGB", (40, 30)).save(tmp_path / "image.png")
    cases = pd.DataFrame({"path": [str(tmp_path / "image.png")] * 2})
    data = Dataset("ph2", "binary", ("no", "yes"), cases, None, None)
    assert [item.kind for item in list_data_deviations(data, name, image_count, image_size)] == expected


def test_deviation_rejects_unknown_kind():
    with pytest.raises(DermError, match="reduce"):
        Deviation("reduce", "fewer epochs")


def test_deviations_and_checks_survive_storage(tmp_path):
    deviations = [Deviation("assumed", "ten epochs", "longer"), Deviation(None, "other data", command="derm run toy")]
    checks = [ValidityCheck("converges", False, "loss 3.1", True, ("a", "b")), ValidityCheck("learns", True, "0.9")]
    save_record(make_record(deviations=deviations, checks=checks), tmp_path / "record.json.gz")
    record = load_record(tmp_path / "record.json.gz")
    assert (get_deviations(record), get_validity_checks(record)) == (deviations, checks)
