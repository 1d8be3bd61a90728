"""A semi-supervised GAN's training against a plain DataLoader loop, on the same features and networks."""

import math
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch.nn.functional import dropout
from torch.utils.data import DataLoader, TensorDataset, WeightedRandomSampler

from derm_utils.bench.timing import Benchmark, BenchmarkResult
from derm_utils.core.cells import load_tagged_definitions
from derm_utils.data.load import load_dataset
from derm_utils.models.candidates import compute_validation_curves
from derm_utils.models.device import get_device_config, use_seed
from derm_utils.models.semi_supervised import SemiSupervisedData, hide_labels
from derm_utils.selection.surrogate import sample_candidates
from derm_utils.stats.metrics import compute_auc

_EPOCH_COUNT = 4
_GROUP_SIZE = 15


def train_with_data_loaders(chapter: SimpleNamespace, ssl_data: SemiSupervisedData, config: Any) -> float:
    """The best validation AUC of the GAN that `chapter` defines, trained on `ssl_data` with `config`.

    This baseline uses DataLoaders and a separate discriminator pass for each kind of input. It uses mixed precision on
    CUDA, and float32 elsewhere.
    """
    task = chapter.GanTask(ssl_data, config)  # only its untrained networks are used
    generator = task.generator
    discriminator = task.classifier.discriminator
    device_config = get_device_config()
    device = device_config.device
    autocast = device_config.autocast if device == "cuda" else nullcontext
    scaler = torch.GradScaler("cuda", enabled=device == "cuda" and device_config.precision == "float16")
    views = torch.stack([task.classifier.encode(torch.from_numpy(view).to(device)) for view in ssl_data.views], 1).cpu()
    is_unlabeled = torch.from_numpy(~np.isin(ssl_data.train, ssl_data.labeled))
    sampler = WeightedRandomSampler(1 / np.bincount(ssl_data.labels)[ssl_data.labels], len(ssl_data.train))
    labeled_dataset = TensorDataset(views[ssl_data.labeled], torch.from_numpy(ssl_data.labels))
    labeled_loader = DataLoader(labeled_dataset, config.batch_size, sampler=sampler, drop_last=True)
    real_dataset = TensorDataset(views[ssl_data.train], is_unlabeled)
    real_loader = DataLoader(real_dataset, config.batch_size, shuffle=True, drop_last=True)
    discriminator_optimizer = torch.optim.Adam(discriminator.parameters(), config.learning_rate, chapter.ADAM_BETAS)
    generator_optimizer = torch.optim.Adam(generator.parameters(), config.generator_learning_rate, chapter.ADAM_BETAS)

    def discriminate(inputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return discriminator(dropout(inputs, config.dropout_rate))

    def update_weights(optimizer: torch.optim.Optimizer, loss: torch.Tensor) -> None:
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()

    aucs = []
    for _ in range(config.epochs):
        for labeled_batch, real_batch in zip(labeled_loader, real_loader, strict=True):
            labeled, targets, real, unlabeled_mask = (tensor.to(device) for tensor in (*labeled_batch, *real_batch))
            labeled_view = int(torch.randint(0, len(ssl_data.views), ()))
            augmented_view = int(torch.randint(1, len(ssl_data.views), ()))
            batch = chapter.Batch(
                labeled[:, labeled_view], targets, real[:, 0], real[:, augmented_view], unlabeled_mask
            )
            with autocast():
                fake = generator(torch.randn(len(real), task.latent_size, device=device))
                logits, latents = discriminate(batch.real)
                loss = chapter.compute_supervised_loss(discriminate(batch.labeled)[0], targets)
                loss += chapter.compute_unsupervised_loss(logits, discriminate(fake.detach())[0])
                loss += config.pseudo_label_weight * chapter.compute_pseudo_label_loss(logits, unlabeled_mask)
                augmented_logits, _ = discriminate(batch.augmented)
                loss += config.consistency_weight * chapter.compute_consistency_loss(logits, augmented_logits)
            update_weights(discriminator_optimizer, loss)
            with autocast():
                loss = chapter.compute_generator_loss(generator, discriminator, batch, fake, latents.detach(), config)
            update_weights(generator_optimizer, loss)
        with torch.no_grad():
            logits = discriminator(views[ssl_data.validation, 0].to(device))[0].cpu()
        aucs.append(compute_auc(ssl_data.validation_labels, logits[:, 1] - logits[:, 0]))
    return max(aucs)


def time_candidates(chapter: SimpleNamespace, ssl_data: SemiSupervisedData, configs: Sequence[Any]) -> BenchmarkResult:
    """Time the GAN of `chapter` on `ssl_data` for all of `configs`: together, and one by one with DataLoaders."""

    def run_baseline() -> float:
        aucs = []
        for config in configs:
            with use_seed(0):
                aucs.append(train_with_data_loaders(chapter, ssl_data, config))
        return float(np.mean(aucs))

    def run_optimized(data: SemiSupervisedData = ssl_data) -> float:
        return compute_validation_curves(partial(chapter.GanTask, data), configs, seed=0)["auc"].max(1).mean()

    size = f"{len(ssl_data.train):,} images, depth {configs[0].depth}, batch {configs[0].batch_size}"
    if len(configs) > 1:
        size = f"{len(configs)} candidates, {size}"
        run_optimized(replace(ssl_data, train=ssl_data.train[:2]))  # the first `vmap` loads its batching rules
    precision = "mixed precision" if get_device_config().device == "cuda" else "float32"
    tolerance = 0.5 / math.sqrt(ssl_data.validation_labels.sum())  # the two loops sample different batches
    round_count = 1 if len(configs) > 1 else 3
    benchmark = Benchmark("ssgan", size, f"a DataLoader loop in {precision}", tolerance, round_count)
    return benchmark.run(run_baseline, run_optimized, lambda baseline, optimized: abs(baseline - optimized))


def make_synthetic_data(image_count: int, feature_count: int, view_count: int) -> SemiSupervisedData:
    """Training data of `image_count` Gaussian vectors of `feature_count`, in `view_count` views."""
    rng = np.random.default_rng(0)
    labels = (np.arange(image_count) % 9 == 0).astype(np.int64)
    features = rng.normal(size=(image_count, feature_count)) + labels[:, None] * 4 / math.sqrt(feature_count)
    views = [(features + rng.normal(0, 0.1, features.shape)).astype(np.float32) for _ in range(view_count)]
    train, validation, _ = np.split(np.arange(image_count), [int(0.7 * image_count), int(0.85 * image_count)])
    labeled = train[: int(0.3 * len(train))]
    return SemiSupervisedData(views, train, labeled, labels[labeled], validation, labels[validation])


def _load_training_data(chapter: SimpleNamespace, dataset: str) -> SemiSupervisedData:
    settings = chapter.settings
    cases = load_dataset(dataset, size=settings.image_size)
    images = chapter.prepare_images(cases.pixels, chapter.get_preprocessing(cases.name), settings.views, settings)
    split = chapter.make_splits(cases, "strict", settings)[0]
    return hide_labels(cases, images.features, split, fraction=settings.labelled, protocol="strict", seed=0)


def run_benchmarks(dataset: str) -> Iterator[BenchmarkResult]:
    """Time tuning candidates of the `laptop` profile on the features of `dataset`: alone, and all of one shape.

    CUDA uses synthetic features, because preprocessing `dataset` would take longer than the benchmark.
    """
    chapter = load_tagged_definitions("timed-semi-supervised", profile="laptop")
    settings = chapter.settings
    config = chapter.GanConfig(epochs=_EPOCH_COUNT, width=settings.width, dropout_rate=0.3)
    shape = {"depth": config.depth, "batch_size": config.batch_size}
    candidates = sample_candidates(chapter.build_search_space(settings), _GROUP_SIZE, seed=0)
    group = [replace(config, **(candidate | shape)) for candidate in candidates]
    if get_device_config().device == "cuda":
        ssl_data = make_synthetic_data(image_count=10_000, feature_count=512, view_count=settings.views + 1)
        yield time_candidates(chapter, ssl_data, [config])
        yield time_candidates(chapter, ssl_data, [replace(each, batch_size=256, epochs=3) for each in group])
        return
    ssl_data = _load_training_data(chapter, dataset)
    subset = replace(ssl_data, train=ssl_data.train[::7])
    yield time_candidates(chapter, subset, [config])
    yield time_candidates(chapter, ssl_data, [config])
    yield time_candidates(chapter, ssl_data, [replace(config, depth=6, batch_size=64)])
    yield time_candidates(chapter, subset, group)
