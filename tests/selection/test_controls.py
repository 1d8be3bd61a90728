import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from derm_utils.core.errors import DermError
from derm_utils.selection.controls import fit_and_predict, make_reducer
from derm_utils.selection.planted import planted_problem

FEATURES, LABELS, IS_INFORMATIVE = planted_problem(0)


def fit_reducer(selector, row_count=200):
    return make_reducer(selector, {"proposed": IS_INFORMATIVE}, row_count, np.random.default_rng(0)).fit(
        FEATURES, LABELS
    )


def test_reducer_applies_named_mask():
    np.testing.assert_array_equal(fit_reducer("proposed").transform(FEATURES), FEATURES[:, IS_INFORMATIVE])


def test_all_features_control_is_identity():
    np.testing.assert_array_equal(fit_reducer("all_features").transform(FEATURES), FEATURES)


def test_random_mask_control_selects_equally_many_other_features():
    actual = fit_reducer("random_mask").transform(FEATURES)
    assert actual.shape == (200, 10)
    assert not np.array_equal(actual, FEATURES[:, IS_INFORMATIVE])


def test_pca_control_matches_mask_size_and_is_rescaled():
    actual = fit_reducer("pca").transform(FEATURES)
    assert actual.shape == (200, 10)
    assert actual.var(axis=0).mean() < 1


def test_pca_control_is_limited_by_row_count():
    assert fit_reducer("pca", row_count=6).transform(FEATURES).shape == (200, 5)


def test_l1_control_recovers_informative_features():
    is_selected = fit_reducer("l1").get_support()
    assert is_selected[IS_INFORMATIVE].mean() >= 0.9
    assert is_selected[~IS_INFORMATIVE].mean() < 0.1


def test_make_reducer_rejects_unknown_selector():
    with pytest.raises(DermError, match="Did you mean 'proposed'"):
        fit_reducer("propsed")


@pytest.mark.parametrize(("max_iter", "expected"), [(1, False), (100, True)])
def test_fit_and_predict_reports_convergence(max_iter, expected):
    classifier = LogisticRegression(max_iter=max_iter)
    output = fit_and_predict(fit_reducer("proposed"), classifier, FEATURES, LABELS, np.arange(200), FEATURES)
    assert output["is_converged"] == expected
