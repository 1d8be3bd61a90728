import math
from functools import partial

import numpy as np
import pytest
import torch
from scipy.signal import firwin, upfirdn
from torch import nn
from torch.nn.functional import conv2d
from torch.nn.utils import parameters_to_vector

from derm_utils.core.cache import use_cache_directory
from derm_utils.core.cells import load_definitions
from derm_utils.core.errors import DermError
from derm_utils.core.hashing import compute_hash
from derm_utils.models.device import use_seed
from derm_utils.models.discriminator_augmentation import apply_ada
from derm_utils.models.host_state import summarize_host_state
from derm_utils.models.trainer import train
from tests.step_checks import assert_step_stays_on_device, use_device_code_paths

chapter = load_definitions("hybrid_gan")
TINY = {"gan_width": 4, "style_channels": 8, "gan_batch_size": 8, "round_images": 16, "gan_rounds": 2}
IMAGES = np.random.default_rng(0).normal([200, 60, 120], 15, (24, 32, 32, 3)).clip(0, 255).astype(np.uint8)


def make_settings(profile="demo", **overrides):
    return chapter.read_parameters(chapter.Settings, chapter.PROFILES, {"profile": profile} | overrides)


def measure_equivariance(generator, pixel_shift):
    return chapter.compute_equivariance(*chapter.generate_shifted_pair(generator, pixel_shift))


@pytest.fixture(autouse=True)
def seed_torch():
    with use_seed(0):
        yield


def test_gan_losses_match_hand_worked_values():
    real_logits = torch.tensor([math.log(4)])  # D(x) = 0.8
    fake_logits = torch.tensor([math.log(1 / 3)])  # D(G(z)) = 0.25
    expected = -math.log(0.8) - math.log(0.75)
    assert chapter.compute_discriminator_loss(real_logits, fake_logits).item() == pytest.approx(expected)
    assert chapter.compute_generator_loss(fake_logits).item() == pytest.approx(-math.log(0.25))


def test_r1_penalty_matches_hand_worked_value():
    images = torch.tensor([1.0, 2, 3, 0]).view(2, 1, 1, 2)  # the gradient of Σx² is 2x
    assert chapter.compute_r1_penalty(lambda x: x.square().sum((1, 2, 3)), images).item() == (20 + 36) / 2 / 2


@pytest.mark.parametrize("modified", [False, True])
def test_dcgan_supports_512_pixels(modified):
    images = chapter.build_dcgan_generator(512, 2, modified)(torch.randn(2, 100))
    assert images.shape == (2, 3, 512, 512)
    assert chapter.build_dcgan_discriminator(512, 2)(images).shape == (2, 1)


@pytest.mark.parametrize("modified", [False, True])
def test_dcgan_has_transposed_convolutions_unless_modified(modified):
    generator = chapter.build_dcgan_generator(32, 2, modified)
    assert any(isinstance(layer, nn.ConvTranspose2d) for layer in generator) != modified


def test_plan_layers_samples_above_nyquist_rate_on_paper_profile():
    specs = chapter.plan_layers(make_settings("paper"))
    assert [spec.cutoff for spec in specs] == pytest.approx([*np.geomspace(2, 256, 13), 256])
    assert all(spec.sampling_rate > 2 * spec.cutoff for spec in specs[:-2])
    assert [(spec.size, spec.channels) for spec in (specs[0], *specs[-2:])] == [(36, 512), (532, 64), (512, 64)]


def test_modulated_conv_equals_convolution_with_per_image_kernel():
    layer = chapter.ModulatedConv(5, 3, 4, 3).eval()
    maps = torch.randn(2, 3, 6, 6)
    styles = torch.randn(2, 5)
    for image, scales, actual in zip(maps, layer.affine(styles), layer(maps, styles), strict=True):
        kernel = layer.weight * scales[:, None, None]
        kernel = kernel / kernel.square().sum((1, 2, 3), keepdim=True).sqrt()
        torch.testing.assert_close(actual, conv2d(image, kernel, padding=1))


def test_fourier_input_matches_complex_rotation_and_translation():
    layer = chapter.FourierInput(3, chapter.LayerSpec(5, 6, 4, 2, 2))
    layer.affine.bias.data = torch.tensor([3.0, 4, 1, -2])  # the rotation has modulus 5
    layer.projection = nn.Identity()
    coordinates = (np.arange(6) - 2.5) / 4
    positions = (coordinates - 0.1) + 1j * (coordinates[:, None] - 0.2)
    frequencies = torch.complex(*layer.frequencies).numpy()
    cycles = (frequencies.conj() * ((3 + 4j) * positions + 1 - 2j) / 5).real
    expected = np.sin(2 * np.pi * (cycles + layer.phases.numpy()[:, None, None]))
    np.testing.assert_allclose(layer(torch.randn(1, 3), (0.1, 0.2))[0].detach(), expected, atol=1e-5)


def test_style_discriminator_scores_concatenated_batches_independently():
    discriminator = chapter.StyleDiscriminator([4, 4])
    batches = [torch.randn(3, 3, 8, 8), 10 * torch.randn(3, 3, 8, 8)]
    expected = torch.cat([discriminator(images) for images in batches])
    torch.testing.assert_close(discriminator(torch.cat(batches), batch_count=2), expected)


def test_filtered_nonlinearity_matches_scipy_resampling():
    def crop_center(array, size):
        margin = (len(array) - size) // 2
        return array[margin : margin + size, margin : margin + size]

    maps = torch.randn(2, 1, 12, 12)
    up = 4 * firwin(24, 2, width=4, fs=32)
    down = firwin(12, 5, width=6, fs=32)
    fine = crop_center(upfirdn(up, upfirdn(up, maps[1, 0].numpy(), 4, axis=0), 4, axis=1), 48)
    fine = np.where(fine > 0, fine, 0.2 * fine) * math.sqrt(2)
    expected = crop_center(upfirdn(down, upfirdn(down, fine, axis=0), axis=1), 39)[::2, ::2]
    layer = chapter.FilteredNonlinearity(chapter.LayerSpec(1, 12, 8, 2, 2), chapter.LayerSpec(1, 20, 16, 5, 3))
    np.testing.assert_allclose(layer(maps)[1, 0], expected, atol=1e-5)


def test_compute_equivariance_matches_hand_worked_value():
    expected = torch.tensor([0.0, 1, 2]).view(1, 1, 1, 3)  # variance 1
    assert chapter.compute_equivariance(expected + 0.1, expected) == pytest.approx(20, abs=1e-4)


@pytest.mark.parametrize("pixel_shift", [1, 3, -5])
def test_stylegan3_is_equivariant(pixel_shift):
    specs = chapter.plan_layers(make_settings("gpu", gan_width=4, style_channels=8, style_margin=10))
    assert measure_equivariance(chapter.StyleGenerator(specs), pixel_shift) > 40


@pytest.mark.parametrize("modified", [False, True])
@pytest.mark.parametrize("pixel_shift", [1, 3, -5])
def test_dcgan_is_not_equivariant(pixel_shift, modified):
    assert measure_equivariance(chapter.build_dcgan_generator(64, 4, modified), pixel_shift) < 15


def test_dcgan_is_equivariant_to_whole_cell_shift():
    actual, expected = chapter.generate_shifted_pair(chapter.build_dcgan_generator(64, 4, False), 16)
    torch.testing.assert_close(actual[..., 15:17], expected[..., 15:17])


def test_stylegan3_noise_changes_images_and_has_learnt_strengths():
    generator = chapter.StyleGenerator(chapter.plan_layers(make_settings(**TINY))).eval()
    latents = torch.randn(2, 100)
    torch.testing.assert_close(generator(latents, add_noise=False), generator(latents, add_noise=False))
    difference = generator(latents) - generator(latents)
    difference.square().sum().backward()
    assert all(strength.grad.any() for strength in generator.noise_strengths)


def test_sample_images_depends_only_on_its_seed():
    gan = chapter.StyleGan(IMAGES, make_settings(**TINY))
    expected = gan.sample_images(2, seed=1)
    torch.manual_seed(123)
    np.testing.assert_array_equal(gan.sample_images(2, seed=1), expected)
    assert not np.array_equal(gan.sample_images(2, seed=2), expected)


def test_ada_is_identity_at_zero_probability():
    images = torch.randn(200, 3, 16, 16)
    torch.testing.assert_close(apply_ada(images, 0), images)


def test_ada_applies_each_transform_with_probability_p():
    images = torch.randn(200, 3, 16, 16)
    is_unchanged = (apply_ada(images, 0.2) - images).abs().amax((1, 2, 3)) < 1e-5
    assert is_unchanged.float().mean() == pytest.approx(0.9**3 * 0.8**4, abs=0.1)


def test_ada_is_differentiable():
    images = torch.randn(200, 3, 16, 16, requires_grad=True)
    (gradient,) = torch.autograd.grad(apply_ada(images, 0.2).square().sum(), images)
    assert gradient.flatten(1).any(1).all()


def test_stylegan_ema_moves_halfway_in_one_half_life():
    gan = chapter.StyleGan(IMAGES, make_settings(**TINY))
    gan.generator.to_rgb.bias.data += 1
    (arguments,) = gan.plan_steps(range(19, 20))  # the half-life is then one batch
    gan.regularize(torch.zeros(8, 3, 32, 32), torch.ones(8), *arguments)
    assert gan.generator_ema.to_rgb.bias.flatten().tolist() == [0.5] * 3


def test_stylegan_ada_probability_follows_discriminator_confidence():
    gan = chapter.StyleGan(IMAGES, make_settings(**TINY))
    for real_logits in (torch.ones(8), torch.ones(8), torch.tensor([1.0, -1] * 4)):  # up, up, down
        gan.regularize(torch.zeros(8, 3, 32, 32), real_logits, apply_r1=False, ema_rate=torch.zeros(()))
    assert gan.discriminator.ada_p.item() == pytest.approx(8e-5)


def test_stylegan_applies_r1_every_16th_step_across_epochs():
    gan = chapter.StyleGan(IMAGES, make_settings(**TINY))
    assert [index for index, (apply_r1, _) in enumerate(gan.plan_steps(range(10, 40)), 10) if apply_r1] == [16, 32]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "step"), [("dcgan", 0), ("modified_dcgan", 0), ("stylegan3", 0), ("stylegan3", 1)])
def test_gan_step_stays_on_device(name, step, monkeypatch):
    use_device_code_paths(monkeypatch)
    monkeypatch.setattr("derm_utils.models.resampling._uses_cpu_kernels", lambda maps: False)

    def make_step(batch_size):
        gan = chapter.GANS[name](IMAGES, make_settings(**TINY | {"gan_batch_size": batch_size}))
        (arguments,) = gan.plan_steps(range(step, step + 1))
        return partial(gan.train_step, *arguments)

    assert_step_stays_on_device(make_step)


@pytest.mark.slow
@pytest.mark.parametrize("name", chapter.GANS)
def test_gan_epoch_keeps_the_host_state_that_graphs_depend_on(name):
    gan = chapter.GANS[name](IMAGES, make_settings(**TINY))
    gan.train_step(*gan.plan_steps(range(1))[0])
    expected = summarize_host_state(gan)
    gan.train_epoch([])
    assert summarize_host_state(gan) == expected


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize(("name", "graph_count"), [("dcgan", 1), ("modified_dcgan", 1), ("stylegan3", 2)])
def test_gan_trains_as_cuda_graphs(name, graph_count):
    settings = make_settings(**TINY | {"round_images": 8 * 32})
    gan, history = train(partial(chapter.GANS[name], IMAGES, settings), 3, seed=0, checkpoint=False)
    assert gan.train_step.eager_reason is None
    assert len(gan.train_step.captures) == graph_count
    assert history["discriminator"].is_unique
    assert math.isfinite(measure_equivariance(gan.generator_ema, 3))


def test_train_epoch_reports_divergence():
    gan = chapter.build_dcgan(IMAGES, make_settings(**TINY))
    gan.discriminator[-1].bias.data.fill_(math.nan)
    with pytest.raises(DermError, match=r"diverged in epoch 1: losses=\[nan, nan\]"):
        gan.train_epoch([])


@pytest.mark.slow
@pytest.mark.parametrize("name", chapter.GANS)
def test_train_gan_resumes_exactly(name, tmp_path):
    def hash_samples(cache_name, epoch_count):
        with use_cache_directory(tmp_path / cache_name):
            gan, _ = chapter.train_gan(name, IMAGES, make_settings(**TINY | {"gan_rounds": epoch_count}), seed=0)
        return compute_hash(gan.sample_images(3, seed=0))

    assert hash_samples("resumed", 1) != hash_samples("resumed", 2) == hash_samples("uninterrupted", 2)


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("name", chapter.GANS)
def test_train_epoch_reduces_mean_color_error(name, device, monkeypatch):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    monkeypatch.setenv("DERM_DEVICE", device)
    gan = chapter.GANS[name](IMAGES, make_settings(**TINY | {"round_images": 480, "gan_width": 8}))

    def compute_color_error():
        return np.abs(gan.sample_images(32, seed=0).mean((0, 1, 2)) - IMAGES.mean((0, 1, 2))).sum()

    initial_error = compute_color_error()
    gan.train_epoch([])
    assert compute_color_error() < 0.9 * initial_error


@pytest.mark.full_size
@pytest.mark.parametrize("name", chapter.GANS)
def test_gan_trains_at_paper_size(name):
    def flatten_weights(network):
        return parameters_to_vector(weight.detach().cpu().contiguous() for weight in network.parameters())

    settings = make_settings("paper", gan_batch_size=2)
    gan = chapter.GANS[name](np.random.default_rng(0).integers(0, 256, (2, 512, 512, 3), np.uint8), settings)
    initial_weights = flatten_weights(gan.generator)
    assert all(gan.train_step(*arguments).isfinite().all() for arguments in gan.plan_steps(range(2)))
    assert not torch.equal(flatten_weights(gan.generator), initial_weights)
    samples = gan.sample_images(1, seed=0)
    assert samples.shape == (1, 512, 512, 3)
    assert chapter.preprocess_images(samples, settings).shape == (1, 224, 224, 3)
