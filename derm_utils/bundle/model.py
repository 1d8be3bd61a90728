"""A trained ensemble with its calibration and threshold, independent of the file format."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from derm_utils.bundle.combiner import Step, apply_steps
from derm_utils.bundle.reference import InputReference, fit_reference
from derm_utils.models.backbones import Backbone
from derm_utils.models.device import get_device_config
from derm_utils.models.features import compute_activations, iterate_activations, map_batches
from derm_utils.models.networks import Classifier
from derm_utils.models.tta import TtaTransform
lazy from derm_utils.models.grad_cam import compute_grad_cam

MAX_REFERENCE_IMAGES = 500


@dataclass(frozen=True)
class EnsembleMember:
    """One network: the frozen `trunk` of the pretrained `backbone`, followed by `classifier`.

    `trainable_layers` is the argument of `split_backbone`, or None if `classifier` contains the whole backbone and
    `trunk` is the identity. For a head with one logit per class in a binary bundle, `positive` lists the positive
    classes. `unsplit_backbone` holds the weights that `trunk` came from, if they are not to be read from the hub.
    """

    backbone: str
    trainable_layers: int | None
    trunk: nn.Module
    classifier: Classifier
    positive: Sequence[int] = ()
    unsplit_backbone: Backbone | None = None

    def compute_outputs(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the probabilities and the pooled features [n, channels] of uint8 `pixels` [n, h, w, 3].

        The probabilities are those of the positive class [n], or [n, classes] in a multiclass bundle.
        """
        device_config = get_device_config()
        trunk = device_config.move_model(copy.deepcopy(self.trunk)).eval()
        device_config.move_model(self.classifier).eval()

        @torch.no_grad()
        def compute_batch(rows: np.ndarray) -> tuple[Tensor, Tensor]:
            # Rounded to float16, like the cached activations that the classifier was trained on.
            maps = compute_activations(trunk, [pixels], device_config, self.backbone, rows)
            inputs = [device_config.make_batch(array, np.arange(len(rows))) for array in maps]
            with device_config.autocast():
                features = self.classifier.features(*inputs).float()
            return self.classifier.head(features).cpu(), features.cpu()

        batches = map_batches(compute_batch, pixels, device_config, self.backbone)
        logits, features = map(torch.cat, zip(*batches, strict=True))
        if logits.shape[1] == 1:
            return logits[:, 0].double().sigmoid().numpy(), features.numpy()
        probabilities = logits.double().softmax(1).numpy()
        return probabilities[:, self.positive].sum(1) if self.positive else probabilities, features.numpy()

    def predict_probabilities(self, pixels: np.ndarray) -> np.ndarray:
        """Return the probabilities of `compute_outputs(pixels)`."""
        return self.compute_outputs(pixels)[0]

    def compute_grad_cam(self, image: np.ndarray, is_positive: bool) -> np.ndarray:
        """Return the Grad-CAM map [h', w'] of the uint8 `image` [h, w, 3] for the class that `is_positive` selects."""
        device_config = get_device_config()
        (maps,) = iterate_activations(self.trunk, [image[None]], device_config, self.backbone)
        return compute_grad_cam(
            model=device_config.move_model(self.classifier).eval(),
            layer=self.classifier.features.last_map,
            inputs=maps,
            row=0,
            is_positive=is_positive,
            positive=self.positive,
        )


@dataclass(frozen=True)
class BundleOutput:
    """A bundle's results for n images."""

    probabilities: np.ndarray  # [n] of the positive class, or [n, classes] if there are more than two
    predicted: np.ndarray  # [n] class indices
    is_out_of_distribution: np.ndarray | None  # [n], or None if the bundle has no reference


@dataclass(frozen=True)
class Bundle:
    """A classifier of square images of `image_size` pixels.

    The probability of each of `members` is averaged over `views` (default: the unchanged image), and `steps` combine
    these into one probability. With two `classes`, the prediction is `classes[1]` from `threshold` up. With more, it is
    the most probable class. `metadata` describes the run, and `reference` flags images unlike the training images.
    """

    members: list[EnsembleMember]
    steps: list[Step]
    threshold: float
    classes: list[str]
    image_size: int
    metadata: dict[str, Any]
    views: Sequence[TtaTransform] = ()
    reference: InputReference | None = None

    @property
    def is_binary(self) -> bool:
        """Whether there are two `classes`."""
        return len(self.classes) == 2

    def predict(self, pixels: np.ndarray) -> BundleOutput:
        """Return the probabilities, classes and flags of uint8 `pixels` [n, image_size, image_size, 3]."""
        view_pixels = (view.apply(pixels) for view in self.views) if self.views else [pixels]
        outputs = [[member.compute_outputs(images) for member in self.members] for images in view_pixels]
        columns = [np.stack([probabilities for probabilities, _ in view_outputs], axis=1) for view_outputs in outputs]
        probabilities = apply_steps(self.steps, np.mean(columns, axis=0))
        first_view_features = [features for _, features in outputs[0]]
        predicted = (probabilities >= self.threshold).astype(np.int64) if self.is_binary else probabilities.argmax(1)
        flags = self.reference.flag_outliers(np.hstack(first_view_features)) if self.reference else None
        return BundleOutput(probabilities, predicted, flags)

    def probabilities(self, pixels: np.ndarray) -> np.ndarray:
        """Return the probability [n] of `classes[1]`, or those [n, classes] of more than two, as `predict(pixels)`."""
        return self.predict(pixels).probabilities

    def with_reference(self, pixels: np.ndarray, groups: np.ndarray, rows: np.ndarray) -> Bundle:
        """Return a copy that flags images unlike `rows` of uint8 `pixels` [n, image_size, image_size, 3].

        `groups` [n] identifies the images of one patient or lesion. Of more than 500 `rows`, a random sample is used.
        """
        rows = np.sort(np.random.default_rng(0).permutation(rows)[:MAX_REFERENCE_IMAGES])
        images = self.views[0].apply(pixels[rows]) if self.views else pixels[rows]
        features = np.hstack([member.compute_outputs(images)[1] for member in self.members])
        return replace(self, reference=fit_reference(features, groups[rows]))

    def compute_grad_cam(self, image: np.ndarray, class_index: int) -> np.ndarray:
        """Return the Grad-CAM map [h, w] of the uint8 `image` [h, w, 3] for `classes[class_index]`.

        It is the mean of the members' maps, each scaled to a maximum of 1.
        """
        resized = TtaTransform(self.views[0].size if self.views else self.image_size).apply(image[None])[0]
        heatmaps = [
            member.compute_grad_cam(resized, is_positive=bool(class_index))
            if self.is_binary
            else replace(member, positive=[class_index]).compute_grad_cam(resized, is_positive=True)
            for member in self.members
        ]
        return np.mean([cv2.resize(heatmap / (heatmap.max() or 1), image.shape[1::-1]) for heatmap in heatmaps], axis=0)
