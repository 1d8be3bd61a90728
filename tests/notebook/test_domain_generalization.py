from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pytest

from derm_utils.notebook import domain_generalization
from derm_utils.records.evaluation import apply_threshold, compute_metrics
from derm_utils.records.record import Evaluation

SCORES = {0.25: [0.6, 0.9, 0.7, 0.1], 0.5: [0.1, 0.9, 0.4, 0.6], 0.75: [0.1, 0.6, 0.4, 0.9], 1: [0.1, 0.2, 0.8, 0.9]}


def make_evaluation(dataset, protocol, **aucs):
    models = {name: apply_threshold(np.array(SCORES[auc]), 0.5) for name, auc in aucs.items()}
    return Evaluation(dataset, "binary", protocol, ["a", "b"], np.repeat([0, 1], 2), np.arange(4), np.zeros(4), models)


@pytest.fixture(scope="module")
def record():
    evaluations = [
        make_evaluation("target", "strict", base=0.5, final=0.75),
        make_evaluation("target", "development", base=0.25, final=1, local=0.75),
        make_evaluation("source", "validation", base=1),
    ]
    trials = [("base", "Base", None, True), ("final", "Final", "base", True), ("local", "Local", "final", False)]
    tables = {"remedies": domain_generalization.build_remedy_table(trials, evaluations[1])}
    return SimpleNamespace(evaluations=evaluations, metrics=compute_metrics(evaluations, 0, ["auc"]), tables=tables)


@pytest.fixture
def outputs(monkeypatch):
    outputs = []
    monkeypatch.setattr(domain_generalization, "show_markdown", outputs.append)
    monkeypatch.setattr(domain_generalization, "show_table", lambda *shown, source: outputs.extend(shown))
    monkeypatch.setattr(domain_generalization, "show_figure", lambda caption, source: plt.close())
    return outputs


@pytest.mark.parametrize(("target_auc", "expected"), [(0.8, "misses"), (0.7, "meets")])
def test_verdict_judges_the_test_set(record, outputs, target_auc, expected):
    domain_generalization.show_transfer_verdict(record, "final", "base", target_auc)
    assert "AUC of 0.750" in outputs[0]
    assert f"That {expected} our target" in outputs[0]
    assert "gain is 0.250" in outputs[0]


def test_decomposition_adds_up_to_the_fall(record, outputs):
    domain_generalization.show_shift_decomposition(record, "base", "local")
    table, caption = outputs
    assert [text[:5] for text in table["auc"]] == ["1.000", "0.750", "0.250"]
    assert "the AUC changes by -0.250" in caption
    assert "it changes by -0.500" in caption


def test_remedies_show_development_gain_over_their_baseline(record, outputs):
    domain_generalization.show_remedies(record)
    table = outputs[0]
    assert [text.partition(" ")[0] for text in table["Gain"]] == ["", "0.750", "-0.250"]
    assert table["Over row"].tolist() == ["", "1", "2"]
    assert table["Selected"].tolist() == ["yes", "yes", "no"]
