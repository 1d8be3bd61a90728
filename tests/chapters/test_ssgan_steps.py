"""The semi-supervised GAN's training steps on a device, and its candidates trained together."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch

from derm_utils.bench.semi_supervised import make_synthetic_data, time_candidates
from derm_utils.core.cells import load_definitions
from derm_utils.models import candidates
from derm_utils.models.candidates import (
    CandidateGroup,
    compute_validation_curves,
    find_stopping_epoch,
    train_candidates,
)
from derm_utils.models.device import use_seed
from derm_utils.models.host_state import summarize_host_state
from derm_utils.models.precomputed import PrecomputedFeatures
from derm_utils.models.task_group import FineTuningGroup
from derm_utils.models.trainer import train
from tests.step_checks import assert_step_stays_on_device, use_device_code_paths

chapter = load_definitions("ssgan", profile="demo")
DATA = make_synthetic_data(image_count=300, feature_count=64, view_count=3)
CONFIG = chapter.GanConfig(epochs=2, width=16, learning_rate=3e-3, batch_size=32)
GROUP = [
    replace(CONFIG, learning_rate=1e-3),
    replace(CONFIG, learning_rate=1e-2, dropout_rate=0.5),
    replace(CONFIG, generator_learning_rate=1e-2, reconstruction_weight=0.1),
    replace(CONFIG, consistency_weight=10, pseudo_label_weight=10),
]
build_task = partial(chapter.GanTask, DATA)


class StubTrunk(torch.nn.Module):
    def forward(self, images):
        return (images / 255,)


def build_fine_tuner():
    pixels = np.random.default_rng(0).integers(0, 256, (300, 4, 4, 3), dtype=np.uint8)
    with use_seed(0):
        tail = torch.nn.Conv2d(3, 64, 3)
    images = PrecomputedFeatures(pixels, StubTrunk(), tail, [np.float16(pixels / 255)], DATA.views)
    return chapter.build_fine_tuner(DATA, images)


def build_fine_tuning_group(config):
    control = replace(config, baseline_loss=chapter.compute_supervised_only_loss)
    return FineTuningGroup(build_fine_tuner(), {"proposed": config, "control": control})


def build_baseline_task(loss, config):
    return build_task(replace(config, baseline_loss=loss))


def build_group(config):
    return CandidateGroup(build_task, [replace(each, batch_size=config.batch_size) for each in GROUP])


TASK_BUILDERS = {
    "ssgan": build_task,
    "fine_tuning": build_fine_tuning_group,
    "group": build_group,
    **{name: partial(build_baseline_task, loss) for name, loss in chapter.BASELINE_LOSSES.items()},
}


@pytest.fixture
def float32(monkeypatch):
    monkeypatch.setenv("DERM_PRECISION", "float32")


@pytest.mark.parametrize("name", TASK_BUILDERS)
def test_train_step_stays_on_device(name, monkeypatch):
    use_device_code_paths(monkeypatch)

    def make_step(batch_size):
        task = TASK_BUILDERS[name](replace(CONFIG, batch_size=batch_size))
        return partial(task.train_step, *next(getattr(task, "task", task).iterate_batches(1)))

    assert_step_stays_on_device(make_step)


@pytest.mark.parametrize("name", ["ssgan", "fine_tuning", "group"])
def test_train_epoch_keeps_cuda_graphs_valid(name):
    task = TASK_BUILDERS[name](replace(CONFIG, batch_size=128))
    task.train_epoch([])
    expected = summarize_host_state(task)
    task.train_epoch([])
    assert summarize_host_state(task) == expected


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("name", TASK_BUILDERS)
def test_train_step_is_captured_as_cuda_graph(name, monkeypatch):
    monkeypatch.setenv("DERM_DEVICE", "cuda")
    task, history = train(partial(TASK_BUILDERS[name], CONFIG), 3, seed=0, checkpoint=False)
    assert task.train_step.eager_reason is None and task.train_step.captures
    epochs = pd.DataFrame(history["proposed"].tolist()) if name == "fine_tuning" else history
    assert np.min(epochs["validation_auc"].tolist()) > 0


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_group_matches_candidates_trained_one_by_one(device, float32, monkeypatch):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    monkeypatch.setenv("DERM_DEVICE", device)
    group, history = train(partial(build_group, CONFIG), 2, seed=0, checkpoint=False)
    actual = group.task.compute_validation_logits()
    for index, config in enumerate(GROUP):
        task, expected_history = chapter.train_ssgan(DATA, config, seed=0)
        torch.testing.assert_close(actual[index], task.compute_validation_logits(), atol=2e-3, rtol=0)
        actual_aucs = [aucs[index] for aucs in history["validation_auc"]]
        assert actual_aucs == pytest.approx(expected_history["validation_auc"].tolist(), abs=0.011)
    assert torch.pdist(actual, p=float("inf")).min() > 4e-3  # the tolerance tells the candidates apart


def test_group_of_supervised_controls_matches_single_candidate(float32):
    configs = [replace(config, baseline_loss=chapter.compute_supervised_only_loss) for config in GROUP[:2]]
    actual = compute_validation_curves(build_task, configs, seed=0)["auc"][1]
    (expected,) = compute_validation_curves(build_task, configs[1:], seed=0)["auc"]
    np.testing.assert_allclose(actual, expected, atol=0.011)


@pytest.mark.slow
def test_fine_tuner_trains_in_bfloat16(monkeypatch):
    monkeypatch.setenv("DERM_PRECISION", "bfloat16")
    _, histories = build_fine_tuner().train({"proposed": replace(CONFIG, epochs=1, dropout_rate=0.3)}, seed=0)
    assert np.isfinite(histories["proposed"].to_numpy()).all()


def test_group_isolates_diverged_candidate(float32):
    actual = compute_validation_curves(build_task, [replace(CONFIG, learning_rate=1e30), CONFIG], seed=0)["auc"]
    (expected,) = compute_validation_curves(build_task, [CONFIG], seed=0)["auc"]
    assert actual[0].tolist() == [0, 0]
    np.testing.assert_allclose(actual[1], expected, atol=0.011)


def test_train_candidates_returns_curves_in_requested_order(float32):
    configs = [GROUP[0], replace(CONFIG, depth=3), GROUP[1]]
    actual = train_candidates(build_task, configs, 0, shape_fields=["depth"])
    expected = [compute_validation_curves(build_task, [config], seed=0)["auc"][0] for config in configs]
    np.testing.assert_allclose(actual, expected, atol=0.011)


def test_fine_tuning_group_augments_each_batch_afresh_for_all_tasks(float32):
    group = build_fine_tuning_group(CONFIG)
    inputs = []

    def record_inputs(ramp, labels, is_unlabeled, maps):
        inputs.append(maps.chunk(3))
        return torch.zeros(2)

    for task in group.tasks.values():
        task.train_step = record_inputs
    batch = next(group.iterate_batches(0))
    group.train_step(*batch)
    group.train_step(*batch)
    first, first_of_control, second, _ = inputs
    assert all(a.equal(b) for a, b in zip(first, first_of_control, strict=True))
    assert [a.equal(b) for a, b in zip(first, second, strict=True)] == [False, True, False]


def test_fine_tuner_restores_every_classifier_from_cache(monkeypatch):
    configs = {"first": replace(CONFIG, batch_size=128), "second": replace(CONFIG, attention=False)}
    expected = build_fine_tuner().train(configs, seed=0)
    monkeypatch.setattr(torch.optim.Adam, "step", None)  # training again would fail
    actual = build_fine_tuner().train(configs, seed=0)
    for name in configs:
        torch.testing.assert_close(actual[0][name].state_dict(), expected[0][name].state_dict(), atol=0, rtol=0)
        assert actual[1][name].equals(expected[1][name])


def test_select_config_rejects_diverging_backbone_rate():
    configs = [replace(CONFIG, backbone_learning_rate=rate) for rate in (float("inf"), 1e-4)]
    assert build_fine_tuner().select_config(configs, seed=0) == configs[1]


@pytest.mark.parametrize(
    ("aucs", "expected"),
    [([0.6, 0.0, 0.7], 2), ([0.6, 0.8] + [0.7] * 19, None), ([0.6, 0.8] + [0.8] * 20 + [0.9], 22)],
)
def test_find_stopping_epoch_matches_hand_worked_cases(aucs, expected):
    assert find_stopping_epoch(aucs) == expected


def test_stopped_candidate_repeats_last_auc_and_trains_no_further(monkeypatch):
    monkeypatch.setattr(candidates, "MAX_EPOCHS_WITHOUT_IMPROVEMENT", 2)

    class StubTask:
        def __init__(self, config):
            self.aucs = [0.6, 0.8, 0.7, 0.75]  # a fifth epoch raises IndexError

        def train_epoch(self, history):
            return {"validation_auc": self.aucs[len(history)]}

    actual = compute_validation_curves(StubTask, [replace(CONFIG, epochs=6)], seed=0)["auc"]
    assert actual.tolist() == [[0.6, 0.8, 0.7, 0.75, 0.75, 0.75]]


@pytest.mark.slow
def test_benchmark_of_group_agrees_with_baseline():
    assert time_candidates(chapter, DATA, GROUP).size == "4 candidates, 210 images, depth 2, batch 32"


@pytest.mark.slow
def test_group_matches_single_candidate_in_bfloat16(monkeypatch):
    monkeypatch.setenv("DERM_PRECISION", "bfloat16")
    actual = compute_validation_curves(build_task, GROUP[:2], seed=0)["auc"][1]
    (expected,) = compute_validation_curves(build_task, GROUP[1:2], seed=0)["auc"]
    np.testing.assert_allclose(actual, expected, atol=0.02)
