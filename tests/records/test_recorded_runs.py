"""The records in book/results, and the README's quotations of them."""

import gzip
import io
import re

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from derm_utils.claims.headlines import compute_claims
from derm_utils.claims.verdicts import compare_with_published
from derm_utils.cli.app import main
from derm_utils.notebook.claim_list import format_claim_values
from derm_utils.records.storage import load_record, load_recorded_runs, recorded_run, save_record
from derm_utils.stats.metrics import all_metrics, compute_auc
from tests.helpers import ROOT
from tests.records.conftest import read_json

RECORD_PATHS = sorted((ROOT / "book" / "results").glob("*/*.json.gz"))


@pytest.fixture(scope="module")
def records():
    assert len(RECORD_PATHS) >= 18
    return {path: load_record(path) for path in RECORD_PATHS}


@pytest.fixture(scope="module")
def readme():
    """The README's text, with each run of whitespace replaced by one space."""
    return " ".join((ROOT / "README.md").read_text("utf-8").split())


def iterate_models(records):
    """Each record's evaluations and model names, with that model's stored metrics."""
    for record in records.values():
        tables = dict(list(record.metrics.groupby(["dataset", "task", "protocol", "model"])))
        for evaluation in record.evaluations:
            for model in evaluation.models:
                table = tables[evaluation.dataset, evaluation.task, evaluation.protocol, model]
                yield evaluation, model, dict(zip(table["metric"], table["value"], strict=True))


@pytest.mark.slow
def test_records_save_back_to_the_same_json(records, tmp_path, monkeypatch):
    monkeypatch.setattr(gzip, "compress", lambda data, mtime, compress=gzip.compress: compress(data, 0))  # for speed
    for path, record in records.items():
        save_record(record, tmp_path / "saved.json.gz")
        is_equal = read_json(tmp_path / "saved.json.gz") == read_json(path)  # too large for pytest's diff
        assert is_equal, path


@pytest.mark.slow
def test_stored_metrics_follow_from_scores(records):
    for evaluation, model, stored in iterate_models(records):
        prediction = evaluation.models[model]
        expected = all_metrics(evaluation.label, prediction.score, prediction.predicted)
        expected["auc"] = compute_auc(evaluation.label, evaluation.get_ranking_score(model))  # what the curves show
        assert {name: stored[name] for name in expected} == pytest.approx(expected, nan_ok=True)


def test_ranked_auc_is_close_to_mean_of_fold_aucs():
    for evaluation, model, stored in iterate_models({"path": recorded_run("hybrid_gan", "ham10000")}):
        masks = [evaluation.fold == fold for fold in set(evaluation.fold)]
        fold_aucs = [roc_auc_score(evaluation.label[mask], evaluation.models[model].score[mask]) for mask in masks]
        assert stored["auc"] == pytest.approx(np.mean(fold_aucs), abs=0.002)


@pytest.mark.slow
def test_records_are_small_real_and_name_no_image(records):
    assert not any(record.drawn for record in records.values())
    assert sum(path.stat().st_size for path in records) <= 25e6
    assert not any(re.search(rb"ISIC_\d|HAM_\d|IMD\d|\.jpg", gzip.decompress(path.read_bytes())) for path in records)


@pytest.mark.slow
def test_results_prints_stacking_under_both_protocols(capsys):
    assert main(["results"]) == 0
    assert "stacking on kaggle_melanoma" in capsys.readouterr().out
    main(["results", "--csv"])
    table = pd.read_csv(io.StringIO(capsys.readouterr().out))
    rows = table.query("chapter == 'stacking' and model == 'proposed' and metric == 'auc'")
    assert rows["protocol"].tolist() == ["paper", "strict"]
    assert (rows["ci_low"] < rows["value"]).all()
    assert (rows["value"] < rows["ci_high"]).all()


@pytest.mark.slow
@pytest.mark.parametrize("paper", ["stacking", "bioskinnet", "aquila", "ssgan", "hybrid_gan"])
def test_readme_quotes_each_papers_leading_claims(paper, readme):
    score, gain = (claim for _, claim in compute_claims([paper]).query("headline == 'lead'").iterrows())
    cells = [*format_claim_values(score), score["verdict"], *format_claim_values(gain), gain["verdict"]]
    assert f"| {' | '.join(cells)} |" in readme


def test_readme_quotes_leakage_and_domain_shift(readme):
    aquila = recorded_run("aquila", "isic2017").metrics.query("metric == 'auc' and protocol == 'paper'")
    aucs = aquila.set_index("model")["value"]
    assert f"from {aucs['proposed']:.3f} to {aucs['proposed_cnn_on_all_rows']:.3f}." in readme
    shift = recorded_run("domain_shift", "ham10000").metrics.query("metric == 'auc' and protocol == 'strict'")
    aucs = shift.set_index("model")["value"]
    assert f"reaches {aucs['proposed']:.3f} there, against its baseline's {aucs['baseline']:.3f}." in readme


def test_readme_quotes_scoreboard_and_final_model(readme):
    query = "metric == 'auc' and task == 'binary'"
    scoreboard = recorded_run("scoreboard", "ham10000").metrics.query(query).set_index("model")["value"]
    final = recorded_run("beyond", "ham10000").metrics.query(f"{query} and model == 'proposed'")
    final_aucs = final.set_index("dataset")["value"]
    papers = ["stacking", "bioskinnet", "aquila", "ssgan", "hybrid_gan"]
    assert f"from {scoreboard[papers].min():.3f} to {scoreboard[papers].max():.3f}," in readme
    assert f"a linear probe reaches {scoreboard['linear_probe']:.3f}." in readme
    assert f"reach {final_aucs['ham10000']:.3f} on the first fold, but {final_aucs['isic2017']:.3f} when" in readme


@pytest.mark.slow
def test_readme_lists_every_reproduced_headline(readme):
    reproduced = compute_claims().query("verdict == 'reproduced'")
    assert reproduced["paper"].tolist() == ["stacking"] * 7 + ["aquila"]
    assert reproduced.iloc[-1][["dataset", "metric"]].tolist() == ["ph2", "auc"]
    assert "Aquila: the AUC on PH2 reproduces." in readme
    assert "Stacking: all seven headline scores reproduce." in readme


@pytest.mark.slow
def test_readme_quotes_accuracy_without_augmentation(readme):
    claims = compare_with_published(recorded_run("hybrid_gan", "ham10000"))
    (claim,) = claims.query("model == 'no_augmentation' and metric == 'accuracy'").itertuples()
    assert claim.verdict == "reproduced"
    assert f"reproduces, at {claim.value:.3f} against {claim.published:.3f}." in readme


@pytest.mark.slow
def test_readme_reports_shorter_fits_on_selected_features(readme):
    seconds = pd.concat(record.tables["seconds"] for record in load_recorded_runs("aquila"))
    assert (seconds["fit_ao"] < seconds["fit_all"]).all()
    assert "takes less time on the selected features" in readme


@pytest.mark.slow
def test_readme_quotes_generator_distances(readme):
    divergences = recorded_run("ssgan", "ham10000").tables["generators"].groupby("model")["KL divergence"].mean()
    assert f"is {divergences['ssgan']:.0f} with it and {divergences['no_reconstruction']:.0f} without" in readme
    fids = recorded_run("hybrid_gan", "ham10000").tables["quality"].set_index("source")["fid"]
    assert fids.idxmax() == "stylegan3"
    assert f"FID {fids['stylegan3']:.0f} against {fids['held_out']:.0f} for real images" in readme
