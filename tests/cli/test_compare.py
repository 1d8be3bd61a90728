import argparse
import json
from pathlib import Path

import pandas as pd
import pytest

from derm_utils.cli import score_table
from derm_utils.cli.commands.compare import add_parser
from derm_utils.core.errors import DermError

REFERENCE_DIRECTORY = Path(__file__).parent.parent / "reference"
CANONICAL_CSV = "label,a\n0,0.1\n0,0.6\n1,0.5\n1,0.9\n"


@pytest.fixture
def run_compare(tmp_path, capsys):
    parser = argparse.ArgumentParser()
    add_parser(parser.add_subparsers())

    def run_command(text, *options):
        path = tmp_path / "scores.csv"
        path.write_text(text, encoding="utf-8", newline="")
        args = parser.parse_args(["compare", str(path), *options])
        args.handler(args)
        output = capsys.readouterr().out
        return json.loads(output, parse_constant=pytest.fail) if "--json" in options else output

    return run_command


@pytest.mark.parametrize("view_count", [1, 3])
@pytest.mark.parametrize("case", ["balanced", "rare", "tied"])
def test_compare_json_matches_proc_with_or_without_repeat_views(run_compare, case, view_count):
    scores = pd.read_csv(REFERENCE_DIRECTORY / "delong_scores.csv").query("case == @case")
    expected = pd.read_csv(REFERENCE_DIRECTORY / "delong_expected.csv", index_col="case").loc[case]
    result = run_compare(
        scores.loc[scores.index.repeat(view_count)].to_csv(index=view_count > 1, index_label="group"), "--json"
    )
    a, b = result["models"].values()
    (pair,) = result["pairs"]
    assert (pair["a"], pair["b"]) == ("a", "b")
    margin = 1.959963984540054 * (a["auc"] - b["auc"]) / expected.iloc[4]
    assert pair["difference_ci"] == pytest.approx([a["auc"] - b["auc"] + sign * margin for sign in (-1, 1)])
    assert [a["auc"], b["auc"], *a["delong_ci"], pair["z"], pair["p"]] == pytest.approx(expected.tolist(), abs=1e-9)


@pytest.mark.parametrize(
    "text",
    [
        "Label,a\n0.0,.1\n0,6e-1\n1.0,0.5\n1,+0.9\n",
        "label,a\nFALSE,0.1\nfalse,0.6\nTrue,0.5\nTRUE,0.9\n",
        "label,a\nBenign,0.1\nbenign,0.6\nmalignant,0.5\nMALIGNANT,0.9\n",
        "label,a\nnevus,0.1\nnevus,0.6\nmelanoma,0.5\nmelanoma,0.9\n",
        "label,a\n-1,0.1\n−1,0.6\n+1,0.5\n１,０．９\n",
        "\ufeffMy results\r\n\r\nlabel;a\r\n0,0;0,1\r\n0,0;0,600\r\n1,0;0,5\r\n1,0;0,9\r\n",
        "label,a\n0,10%\n0,60 %\n1,0.5\n1,90.0%\n",
        ",label,a\n0,0,0.1\n1,0,0.6\n2,1,0.5\n3,1,0.9\n",
        "Unnamed: 0,Image ID,label,a,notes\n0,7,0,0.1,\n1,8,0,0.6,hairy\n2,9,1,0.5,\n3,10,1,0.9,\n",
    ],
)
def test_compare_normalizes_table_formatting(run_compare, text):
    expected = run_compare(CANONICAL_CSV, "--json")["models"]
    assert (expected["a"]["auc"], expected["a"]["sensitivity"], expected["a"]["specificity"]) == (0.75, 1, 0.5)
    assert run_compare(text, "--json")["models"] == expected


def test_compare_accepts_one_or_several_positive_labels(run_compare):
    text = "label,a\nnv,0.1\nBCC,0.6\nmel,0.5\nmel,0.9\n"
    assert run_compare(text, "--json", "--positive", "MEL")["models"]["a"]["auc"] == 0.75
    assert run_compare(text, "--json", "--positive", "mel, bcc")["models"]["a"]["auc"] == 1


def test_compare_accepts_positive_label_with_comma_among_others(run_compare):
    text = 'label,a\nnv,0.1\nbcc,0.6\n"melanoma, nos",0.5\n'
    assert run_compare(text, "--json", "--positive", "Melanoma, NOS,bcc")["positive_labels"] == ["bcc", "melanoma, nos"]


def test_compare_warns_about_inverted_scores(run_compare):
    text = (REFERENCE_DIRECTORY / "delong_scores.csv").read_text()
    assert "a: worse than chance" in run_compare(text, "--positive", "0")
    assert "worse than chance" not in run_compare(text)


def test_compare_groups_by_patient_and_accepts_model_named_image(run_compare):
    text = "lesion_id,patient_id,label,image\n1,#1,0,0.1\n2,#2,0,0.6\n3,#3,1,0.5\n4,#3,1,0.9\n"
    result = run_compare(text, "--json")
    assert (result["group_column"], result["groups"], result["ignored_columns"]) == ("patient_id", 3, ["lesion_id"])
    assert result["models"]["image"]["delong_ci"] == [None, None]
    report = run_compare(text)
    assert "3 groups (column 'patient_id')" in report
    assert "0.750 (interval undefined)" in report


def test_compare_uses_no_default_threshold_for_logits(run_compare):
    logits = "label,a\n0,-2\n0,0.4\n1,0\n1,2\n"
    model = run_compare(logits, "--json", "--intervals")["models"]["a"]
    assert (model["auc"], model["accuracy"], model["brier"]) == (0.75, None, None)
    assert model["bootstrap_ci"]["accuracy"] == [None, None]
    model = run_compare(logits, "--json", "--intervals", "--threshold", "0")["models"]["a"]
    assert (model["accuracy"], model["bootstrap_ci"]["accuracy"]) == (0.75, [0.5, 1])


def test_compare_reports_every_pair_without_control_characters(run_compare):
    scores = pd.read_csv(REFERENCE_DIRECTORY / "delong_scores.csv").query("case == 'balanced'")
    report = run_compare(scores.assign(**{"c\x1b": scores.a}).to_csv(index=False))
    assert "0.896 (0.866 to 0.927)" in report
    assert "\x1b" not in report
    assert [line.split() for line in report.splitlines()[-3:]] == [
        ["a", "b", "0.0310", "1.92", "0.0551", "0.1652", "-0.0007", "to", "0.0627"],
        ["a", "c", "0.0000", "0.00", "1.0000", "1.0000", "0.0000", "to", "0.0000"],
        ["b", "c", "-0.0310", "-1.92", "0.0551", "0.1652", "-0.0627", "to", "0.0007"],
    ]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        *(
            (CANONICAL_CSV.replace("0.6", cell), [], "row 3, column 'a'")
            for cell in ["", "n/a", "NaN", "-inf", "1e999", "high"]
        ),
        ("label,a,b\n0,0.1,nan\n1,0.9,nan\n", [], "row 2, column 'b': 'nan' is not a finite number.* row 3"),
        ("label,a\n0,0.1\nNA,0.2\n1,0.3\n", ["--positive", "1"], "row 3, column 'label'"),
        ("image,target\na,0.1\nb,0.2\n", [], "no column holds true labels.*--label-column.*--labels"),
        (
            "diagnosis,Label,a\nnv,0,0.1\nnv,1,0.6\nmel,0,0.4\nmel,1,0.9\n",
            [],
            "'Label' and 'diagnosis'.*--label-column",
        ),
        ("label,diagnosis,a\n0,mel,0.1\n1,nv,0.9\n", [], "'label' and 'diagnosis' both hold labels"),
        ("label,MEL,NV,BCC\n0,0.1,0.8,0.1\n1,0.6,0.1,0.3\n", [], "unclear which predicts '1'.*--models"),
        ("label,p0,p1\nnevus,0.1,0.9\nmelanoma,0.6,0.4\n", [], "unclear which predicts 'melanoma'.*--models"),
        ("label,pred,score\nmel,nv,0.9\nnv,mel,0.4\ndf,df,0.7\n", ["--positive", "mel"], "confidence of the predicted"),
        ("image,model,label,p\na,x,0,0.1\nb,x,1,0.2\na,y,0,0.3\n", [], "row 3, column 'y': a blank cell"),
        (CANONICAL_CSV, ["--models", "b"], "--models 'b' is not among the columns: label, a"),
        (CANONICAL_CSV, ["--group-column", "b"], "--group-column 'b' is not among the columns"),
        (CANONICAL_CSV, ["--label-column", "a"], "--label-column 'a' holds fractions"),
        (CANONICAL_CSV, ["--protocol", "paper"], "--protocol does not apply"),
        (CANONICAL_CSV, ["--figure", "curves.txt"], "must end in one of"),
        ("label,a\n1,0.1\n1.0,0.2\n", [], "only one class"),
        ("label,a\n1,0.1\n2,0.2\n", [], "positive class is unclear.*--positive"),
        ("label,a\nmel,0.1\nbcc,0.2\n", [], "positive class is unclear"),
        ("label,a\n0,0.1\n1,0.2\n-1,0.3\n", [], r"more than two labels.*'-1' \(first in row 4\)"),
        (CANONICAL_CSV, ["--positive", "mel"], "'mel' is not among the labels"),
        (CANONICAL_CSV, ["--positive", "0,1"], "only one class"),
        (CANONICAL_CSV, ["--threshold", "nan"], "finite"),
        ("label,a,A\n0,0.1,0.1\n1,0.2,0.2\n", [], "more than one column is named 'A'"),
        ("label,id\n0,1\n1,2\n", [], "no column holds a model's scores"),
        ("label,a\n", [], "no rows"),
        ("label;a\n0;999\n1;1,234\n", [], "row 3, column 'a': '1,234' could be a decimal or thousands"),
        ("label;a\n0;0,5\n1;1.234\n", [], "row 3, column 'a': '1.234' could be a decimal or thousands"),
        ("label,a\n0,10%\n1,90\n", [], "row 3, column 'a': '90' has no % sign"),
        ("label" + "".join(f",m{i}" for i in range(51)) + "\n0" + ",1" * 51, [], "the limit is 50 models"),
    ],
)
def test_compare_rejects_invalid_input(run_compare, text, options, message):
    with pytest.raises(DermError, match=message) as error:
        run_compare(text, *options)
    assert "delete" not in str(error.value)


def test_compare_rejects_oversized_file(run_compare, monkeypatch):
    monkeypatch.setattr(score_table, "MAX_FILE_BYTES", 10)
    with pytest.raises(DermError, match="the limit for scores"):
        run_compare(CANONICAL_CSV)


def get_aucs(result):
    return {name: model["auc"] for name, model in result["models"].items()}


@pytest.mark.parametrize(
    ("header", "rows", "options", "expected_model"),
    [
        ("image_name,target,pred,kfold,seed", "a,0,.1,0,7 b,0,.6,1,7 c,1,.5,2,8 d,1,.9,3,8", [], "pred"),
        ("y_true,p,age,width,loss", "0,.1,30,640,.1 0,.6,40,480,.9 1,.5,50,640,.7 1,.9,60,800,.1", [], "p"),
        ("label,melanoma", "0,.1 0,.6 1,.5 1,.9", [], "melanoma"),
        ("target,diagnosis,p", "0,unknown,.1 0,nevus,.6 1,melanoma,.5 1,melanoma,.9", [], "p"),
        ("label,dx,p", "0,nv,.1 0,bcc,.6 1,mel,.5 1,mel,.9", ["--positive", "mel"], "p"),
        ("label,p,pred", "0,[0.1],0 0,[0.6],1 1,[0.5],1 1,[0.9],1", [], "p"),
        ("label,p", "0,tensor(0.1) 0,np.float32(0.6) 1,tensor([0.5]) 1,[[0.9]]", [], "p"),
        ("label,p", '0,"[0.9,0.1]" 0,"[0.4,0.6]" 1,"[0.5,0.5]" 1,"[0.1,0.9]"', [], "p_1"),
        ("label,prob_0,prob_1", "0,.9,.1 0,.4,.6 1,.5,.5 1,.1,.9", [], "prob_1"),
        ("label,logit0,logit1", "0,9.5,7 0,0,.5 1,-3,-3 1,-4,-2", [], "logit1"),
        ("label,P(malignant),P(benign)", "0,.1,.9 0,.6,.4 1,.5,.5 1,.9,.1", [], "P(malignant)"),
        ("dx,NV,MEL,UNK", "nv,.8,.1,.1 df,.1,.6,.3 mel,.3,.5,.2 mel,0,.9,.1", ["--positive", "mel"], "MEL"),
        ("dx,NV,MEL,BCC", "nv,.9,.1,0 nv,.4,.6,0 bcc,.5,0,.5 mel,.1,.8,.1", ["--positive", "mel,bcc"], "MEL+BCC"),
        ("label,prediction_label,prediction_score", "0,0,.9 0,1,.6 1,1,.5 1,1,.9", [], "prediction_score"),
        ("label,pred_class,confidence", "0,0,.9 0,1,.6 1,1,.55 1,1,.9", [], "confidence"),
        ("outcome,Label,p", "0,0,.1 0,1,.6 1,1,.5 1,1,.9", ["--label-column", "outcome"], "p"),
        ("dx,pred,p", "nv,nv,.1 df,mel,.6 mel,df,.4 mel,mel,.9", ["--positive", "mel"], "p"),
        ("label,pred", "0,0 2,2 1,1 1,2", ["--positive", "1"], "pred"),
        ("label,a,b", "0,,1 0,.6,4 1,.5,3 1,.9,5", ["--models", "b"], "b"),
    ],
)
def test_compare_finds_label_and_single_model(run_compare, header, rows, options, expected_model):
    result = run_compare("\n".join([header, *rows.split()]), "--json", *options)
    assert get_aucs(result) == {expected_model: 0.75}


def test_compare_keeps_numbered_models_and_independent_decisions_apart(run_compare):
    text = "label,model_0,model_1,doctor\n0,.1,.2,1\n0,.6,.3,0\n1,.5,.4,0\n1,.9,.8,1\n"
    assert get_aucs(run_compare(text, "--json")) == {"model_0": 0.75, "model_1": 1, "doctor": 0.5}


@pytest.mark.parametrize(
    "names", ["logit_resnet18,logit_resnet50", "logit_fold0,logit_fold1", "pretrained_true,pretrained_false"]
)
def test_compare_does_not_read_model_variants_as_class_columns(run_compare, names):
    result = run_compare(f"label,{names}\n0,.1,.2\n0,.6,.3\n1,.5,.4\n1,.9,.8\n", "--json")
    assert get_aucs(result) == dict(zip(names.split(","), [0.75, 1], strict=True))


def test_compare_notes_training_rows_under_any_header(run_compare):
    assert "Column 'phase' has train, val" in run_compare("phase,label,a\ntrain,1,.9\nval,1,.2\nval,0,.3\n")


def test_compare_merges_class_columns_of_each_model(run_compare):
    text = "label,r50_nv,r50_mel,vit_nv,vit_mel\nnv,.9,.1,.8,.2\nnv,.4,.6,.7,.3\nmel,.5,.5,.6,.4\nmel,.1,.9,.2,.8\n"
    assert get_aucs(run_compare(text, "--json")) == {"r50_mel": 0.75, "vit_mel": 1}


def test_compare_pivots_a_row_for_each_image_and_model(run_compare):
    rows = "a,x,0,.1,0 b,x,0,.6,1 c,x,1,.5,1 d,x,1,.9,1 d,y,1,.8,1 c,y,1,.4,0 b,y,0,.3,0 a,y,0,.2,0"
    result = run_compare("\n".join(["image,model,label,score,pred", *rows.split()]), "--json")
    assert (result["cases"], get_aucs(result)) == (4, {"x": 0.75, "y": 1})


def test_compare_rejects_label_column_that_is_a_thresholded_score(run_compare):
    rows = [f"{index % 2},{int(index >= 10)},{index / 20}" for index in range(20)]
    with pytest.raises(DermError, match="'Label' and 'histology'.*--label-column"):
        run_compare("\n".join(["histology,Label,Score", *rows]))


def test_compare_warns_about_scores_that_may_be_confidences(run_compare):
    rows = [f"{index % 2},{0.5 + index / 40}" for index in range(20)]
    assert "confidence of the predicted class" in run_compare("\n".join(["label,score", *rows]))


@pytest.mark.parametrize(
    ("header", "ids", "options", "expected"),
    [
        ("Patient No.", ["007", "7.0", "8", "9"], [], 3),
        ("lesion_id", ["L1", "l1", "", "NA"], [], 3),
        ("patient_id,lesion_id", ["p1,1", "p2,1", ",5", ",5"], [], 3),
        ("image,seed", ["a.jpg,1", "b.jpg,1", "A.jpg,2", "b,2"], [], 2),
        ("image", ["benign/1.jpg", "benign/2.jpg", "malignant/1.jpg", "malignant/2.jpg"], [], 4),
        ("patient_id", ["21.001", "21.001", "21.002", "21.003"], [], 3),
        ("lesion_id", ["aa", "aa", "bb", "cc"], [], 3),
        ("group", ["benign", "benign", "malignant", "malignant"], [], 4),
        ("fname", ["a.jpg", "a.jpg", "b.jpg", "c.jpg"], [], 3),
        ("name", ["resnet"] * 4, [], 4),
        ("clinic", ["1", "1", "1", "2"], ["--group-column", "clinic"], 2),
    ],
)
def test_compare_groups_rows_by_ids(run_compare, header, ids, options, expected):
    lines = map(",".join, zip([header, *ids], CANONICAL_CSV.split(), strict=True))
    result = run_compare("\n".join(lines), "--json", *options)
    assert (result["groups"], get_aucs(result)) == (expected, {"a": 0.75})


SUBMISSION_CSV = "image_name,target\ntest/d.jpg,0.9\ntest/a.jpg,0.1\ntest/c.jpg,0.5\ntest/b.jpg,0.6\n"


@pytest.mark.parametrize(
    ("labels", "options", "expected_groups"),
    [
        ("image_name,target,patient_id\na,0,1\nb,0,1\nc,1,2\nd,1,3\ne,,4\n", [], 3),
        ("image,MEL,NV,BCC\na,0,1,0\nb,0,0,1\nc,1,0,0\nd,1,0,0\n", ["--positive", "mel"], 4),
        ("a.jpg,0.0\nb.jpg,0.0\nc.jpg,1.0\nd.jpg,1.0\n", [], 4),
        ("isic_id,histology\na,benign\nb,benign\nc,malignant\nd,malignant\nd,malignant\n", [], 4),
    ],
)
def test_compare_joins_label_file(run_compare, tmp_path, labels, options, expected_groups):
    (tmp_path / "truth.csv").write_text(labels)
    result = run_compare(SUBMISSION_CSV, "--json", "--labels", str(tmp_path / "truth.csv"), *options)
    assert (result["groups"], get_aucs(result)) == (expected_groups, {"target": 0.75})


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ("image,label\na,0\nb,0\nc,1\n", "no label for 1 image of column 'image_name': test/d.jpg"),
        ("image,label\na,0\nb,0\nc,1\nd,1\na,1\n", "row 2, column 'image': 'a' has conflicting labels.*row 6"),
    ],
)
def test_compare_rejects_incomplete_or_conflicting_label_file(run_compare, tmp_path, labels, message):
    (tmp_path / "truth.csv").write_text(labels)
    with pytest.raises(DermError, match=message):
        run_compare(SUBMISSION_CSV, "--labels", str(tmp_path / "truth.csv"))


@pytest.mark.parametrize(
    ("scores", "labels"),
    [
        ("path,m /data/mel/1.jpg,.9 /data/nv/1.jpg,.2", "path,label nv/1.jpg,0 mel/1.jpg,1"),
        (",m a.jpg,.9 b.jpg,.2", "image,label b,0 a,1"),
        ("id,Bild,m 0,a.jpg,.9 1,b.jpg,.2", "id,image,label 0,b,0 1,a,1"),
    ],
)
def test_compare_joins_label_file_on_file_names(run_compare, tmp_path, scores, labels):
    (tmp_path / "truth.csv").write_text(labels.replace(" ", "\n"))
    result = run_compare(scores.replace(" ", "\n"), "--json", "--labels", str(tmp_path / "truth.csv"))
    assert get_aucs(result) == {"m": 1}


@pytest.mark.parametrize(
    ("scores", "labels", "expected"),
    [
        ("id,image,m 0,a,.9 1,b,.2 2,z,.3", "id,image,label 0,b,0 1,a,1 2,c,0", "'image': z"),
        ("path,m mel/1.jpg,.9 nv/1.jpg,.2 nv/2.jpg,.2", "path,label mel/1.jpg,1 nv/2.jpg,0", "'path': nv/1.jpg"),
    ],
)
def test_compare_does_not_take_missing_label_from_another_image(run_compare, tmp_path, scores, labels, expected):
    (tmp_path / "truth.csv").write_text(labels.replace(" ", "\n"))
    with pytest.raises(DermError, match=f"no label for 1 image of column {expected}"):
        run_compare(scores.replace(" ", "\n"), "--labels", str(tmp_path / "truth.csv"))


def test_compare_never_overwrites_a_figure(run_compare, tmp_path):
    (tmp_path / "curves.png").touch()
    with pytest.raises(DermError, match="exists"):
        run_compare(CANONICAL_CSV, "--figure", str(tmp_path / "curves.png"))
