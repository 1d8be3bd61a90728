from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from derm_utils.notebook import confusion
from derm_utils.records.evaluation import apply_threshold


def test_show_protocol_confusion_plots_published_and_measured_counts(monkeypatch):
    monkeypatch.setattr(confusion, "show_figure", lambda caption: None)
    models = {"final": apply_threshold(np.array([0.1, 0.9, 0.9]), 0.5)}
    evaluation = SimpleNamespace(
        dataset="ph2", protocol="strict", label=np.array([0, 0, 1]), classes=["a", "b"], models=models
    )
    published = pd.Series({"tp": 4, "fn": 3, "fp": 2, "tn": 1})
    confusion.show_protocol_confusion(SimpleNamespace(evaluations=[evaluation]), "final", "the model", published)
    actual = {ax.get_title(): [text.get_text() for text in ax.texts] for ax in plt.gcf().axes}
    plt.close()
    assert actual == {"Published": ["1", "2", "3", "4"], "Ours, strict": ["1", "1", "0", "1"]}
