"""Simple measurements of the ways in which photographs differ between clinics."""

import cv2
import numpy as np
import pandas as pd

_SIZE = 128  # pixels; the thresholds below refer to it
_BORDER_LEVEL = 50  # a pixel whose every channel is darker is outside the field of view
_LINE_CONTRAST = 25  # in grey levels
_LINE_KERNEL = np.ones((5, 5), np.uint8)
_MARGIN_KERNEL = np.ones((7, 7), np.uint8)


def _measure_image(image: np.ndarray, mask: np.ndarray) -> dict[str, float]:
    image = cv2.resize(image, (_SIZE, _SIZE), interpolation=cv2.INTER_AREA)
    is_lesion = cv2.resize(mask.astype(np.float32), (_SIZE, _SIZE)) > 0.5
    is_border = (image.max(2) < _BORDER_LEVEL) & ~is_lesion
    is_skin = cv2.dilate((is_lesion | is_border).view(np.uint8), _MARGIN_KERNEL) == 0
    skin = image[is_skin] if is_skin.any() else image.reshape(-1, 3)
    skin_color = np.median(skin, axis=0) + 1
    red, green, blue = ((skin + 1.0) / skin_color).T
    # Pigment, blood and shadow all darken red least. A yellow or orange sticker does too, but is as red as the skin.
    is_marker = (np.maximum(green, blue) > red + 0.15) | ((red > 0.95) & (blue < 0.6))
    valleys = cv2.morphologyEx(cv2.extractChannel(image, 0), cv2.MORPH_BLACKHAT, _LINE_KERNEL)
    return {
        "lesion_area": is_lesion.mean(),
        "redness": np.log(skin_color[0] / np.sqrt(skin_color[1] * skin_color[2])),
        "border_area": is_border.mean(),
        "line_area": ((valleys > _LINE_CONTRAST) & is_skin).mean(),
        "marker_area": is_marker.sum() / _SIZE**2,
    }


def measure_appearance(images: np.ndarray, masks: np.ndarray) -> pd.DataFrame:
    """Return a row for each of uint8 `images` [n, h, w, 3], whose lesion `masks` [n, h', w'] have values in [0, 1].

    `redness` is the log ratio of the skin's red to its green and blue. The other columns are fractions of the image:
    `lesion_area`, `border_area` (black), `line_area` (thin dark lines on the skin, such as rulers and hair) and
    `marker_area` (colours that skin does not have, such as ink and stickers).
    """
    return pd.DataFrame(_measure_image(image, mask) for image, mask in zip(images, masks, strict=True))
