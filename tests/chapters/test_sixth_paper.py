"""The template chapter, and the guide that turns a copy of it into a new chapter."""

import re
import shutil

import nbformat
import numpy as np
import pytest
import torch
from scipy.special import expit
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestCentroid

from derm_utils.claims.headlines import compute_claims
from derm_utils.cli.app import main
from derm_utils.core.cells import load_definitions, load_settings
from derm_utils.core.paths import get_book_directory
from derm_utils.data.load import load_dataset
from derm_utils.data.splits import Split, split_dataset
from derm_utils.records.scoreboard import load_scoreboard_methods, run_scoreboard_method
from tests.helpers import ROOT


@pytest.fixture(scope="module")
def template():
    return load_definitions("template")


def make_consecutive_split(train_count, validation_count, test_count):
    boundaries = np.cumsum([train_count, validation_count, test_count])
    return Split(*np.split(np.arange(boundaries[-1]), boundaries))


@pytest.mark.parametrize("shrinkage", [0.5, 2])
def test_fit_centroids_selects_same_features_as_scikit_learn(template, shrinkage):
    labels = np.arange(90) % 3 // 2
    features = np.random.default_rng(0).normal(size=(90, 200)) + np.outer(labels, np.linspace(-2, 2, 200))
    expected = NearestCentroid(shrink_threshold=shrinkage).fit(features, labels).deviations_[1]
    actual = template.fit_centroids(features, labels, shrinkage).weights
    np.testing.assert_array_equal(np.sign(actual), np.sign(expected))


def test_predict_test_set_preserves_perfect_auc_on_20_images(template):
    labels = np.arange(20) % 2
    split = make_consecutive_split(12, 4, 4)
    features = labels[:, None] + np.random.default_rng(0).normal(scale=0.1, size=(20, 30))
    features[split.validation] = 1 - features[split.validation]  # ranked in reverse
    for scores in template.compute_model_scores(features, labels, split, [0.5]).values():
        assert roc_auc_score(labels[split.validation], scores[split.validation]) == 0
        assert roc_auc_score(labels[split.test], scores[split.test]) == 1
        assert roc_auc_score(labels[split.test], template.predict_test_set(scores, labels, split).score) == 1


def test_predict_test_set_adds_no_auc_gain_at_2_percent_prevalence(template):
    labels = (np.arange(600) % 50 == 0).astype(int)
    split = make_consecutive_split(0, 100, 500)
    proposed = expit(2 * labels + np.random.default_rng(0).normal(size=600))
    control = proposed.copy()
    control[split.validation] = 1 - control[split.validation]  # the two models differ on the validation set alone
    expected = roc_auc_score(labels[split.test], proposed[split.test])
    assert expected > 0.85
    for scores in (proposed, control):
        actual = roc_auc_score(labels[split.test], template.predict_test_set(scores, labels, split).score)
        assert actual == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("chapter", ["data", "leakage", "template"])
def test_paper_profile_equals_laptop_profile(chapter):
    expected = load_settings(chapter, {"profile": "laptop"}).model_dump(exclude={"profile"})
    assert load_settings(chapter, {"profile": "paper"}).model_dump(exclude={"profile"}) == expected


def test_generalized_mean_matches_torch_power_average_pooling():
    activations = torch.rand(2, 3, 16, generator=torch.Generator().manual_seed(0)) + 0.1
    expected = torch.nn.functional.lp_pool1d(activations, 3, kernel_size=16)[..., 0] / 16 ** (1 / 3)
    torch.testing.assert_close(load_definitions("template_network").pool_generalized_mean(activations, 3), expected)


@pytest.mark.slow
def test_network_template_entry_learns_on_a_fold():
    chapter = load_definitions("template_network", "entry")
    data = load_dataset("drawn", size=64)
    split = split_dataset(data, "strict", 0)
    (result,) = run_scoreboard_method(chapter.scoreboard_entry(chapter.settings), data, [split])
    labels = data.labels[np.concatenate([split.validation, split.test])]
    assert min(roc_auc_score(labels, result[model]) for model in ("proposed", "control")) > 0.65
    assert not np.array_equal(result["proposed"], result["control"])


def copy_synthetic_images(image_directory):
    data = load_dataset("drawn")
    for label, class_name in enumerate(["nevus", "melanoma"]):
        (image_directory / class_name).mkdir(parents=True)
        for path in data.cases[data.labels == label].drop_duplicates("group")["path"][:30]:
            shutil.copy(path, image_directory / class_name)


def copy_template(notebook_directory):
    notebook = nbformat.read(notebook_directory / "template.ipynb", as_version=4)
    for cell in notebook.cells:
        cell.source = cell.source.replace('CHAPTER = "template"', 'CHAPTER = "my_paper"')
        cell.metadata["tags"] = ["scoreboard" if tag == "entry" else tag for tag in cell.metadata.get("tags", [])]
    nbformat.write(notebook, notebook_directory / "my_paper.ipynb")


def append_guide_claims(results_directory, dataset_name):
    guide = (ROOT / "book" / "sixth_paper.md").read_text("utf-8")
    *claim_lines, test_set_line = re.findall(r"^my_paper,.*\n", guide, re.MULTILINE)
    for filename, text in {"claims.csv": "".join(claim_lines), "test_sets.csv": test_set_line}.items():
        with (results_directory / filename).open("a", encoding="utf-8") as file:
            file.write(text.replace("isic2017", dataset_name))
    (paper,) = re.findall(r"^```toml\n(.*?)^```", guide, re.MULTILINE | re.DOTALL)
    (results_directory / "my_paper").mkdir()
    (results_directory / "my_paper" / "paper.toml").write_text(paper.replace("isic2017", dataset_name), "utf-8")


@pytest.mark.slow
def test_guide_leads_to_verdicts_scoreboard_method_and_verified_record(tmp_path, monkeypatch, capsys):
    book_directory = tmp_path / "my course"
    image_directory = tmp_path / "my images"
    results_directory = book_directory / "book" / "results"
    assert main(["init", str(book_directory)]) == 0
    monkeypatch.chdir(book_directory / "notebooks")
    assert get_book_directory() == book_directory.resolve()

    copy_synthetic_images(image_directory)
    copy_template(book_directory / "notebooks")
    for chapter_directory in list(results_directory.glob("*/")):
        shutil.rmtree(chapter_directory)
    append_guide_claims(results_directory, load_dataset(image_directory).name)

    assert main(["run", "my_paper", "--dataset", str(image_directory), "-p", "image_size", "64", "--record"]) == 0
    verdicts = compute_claims(["my_paper"])
    assert verdicts["kind"].tolist() == ["score", "score", "gain"]
    assert "not attempted" not in set(verdicts["verdict"])
    assert load_scoreboard_methods("demo", 0)["my_paper"].title == "Shrunken centroids"

    capsys.readouterr()
    assert main(["verify", "my_paper", "--path", str(image_directory)]) == 0
    assert "The largest difference is 0.0000" in capsys.readouterr().out
