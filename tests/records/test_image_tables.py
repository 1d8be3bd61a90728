import numpy as np

from derm_utils.records.image_tables import decode_images, encode_images


def test_images_keep_their_order_and_colors():
    colors = np.array([[200, 60, 120], [20, 160, 90], [90, 90, 250]], np.uint8)
    images = np.tile(colors[:, None, None], (1, 32, 32, 1))
    actual = decode_images(encode_images({"gan": images}))["gan"]
    assert actual.shape == images.shape
    np.testing.assert_allclose(actual[:, 16, 16].astype(int), colors, atol=4)


def test_encode_images_shrinks_large_images_and_skips_empty_samples():
    images = np.zeros((2, 512, 512, 3), np.uint8)
    actual = decode_images(encode_images({"gan": images, "copier": images[:0]}))
    assert {source: sample.shape for source, sample in actual.items()} == {"gan": (2, 128, 128, 3)}
