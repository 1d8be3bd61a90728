"""The losses of four standard semi-supervised methods, on feature vectors.

Each takes a `network` whose first output holds logits [n, outputs], starting with the two classes; a `batch`; and a
`ramp` in [0, 1] that scales the unlabelled term where the method has a schedule.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.distributions import Beta
from torch.nn.functional import cross_entropy, dropout, kl_div, one_hot

from derm_utils.models.semi_supervised import SemiSupervisedBatch

type Network = Callable[[Tensor], tuple[Tensor, Tensor]]

_STRONG_DROPOUT_RATE = 0.3


def _predict_logits(network: Network, *inputs: Tensor) -> tuple[Tensor, ...]:
    return network(torch.cat(inputs))[0][:, :2].chunk(len(inputs))


def _predict_with_strong_view(network: Network, batch: SemiSupervisedBatch) -> tuple[Tensor, ...]:
    return _predict_logits(network, batch.labeled, batch.real, dropout(batch.augmented, _STRONG_DROPOUT_RATE))


def compute_pi_model_loss(network: Network, batch: SemiSupervisedBatch, ramp: Tensor) -> Tensor:
    """The Π-model's loss of `network` on `batch`: two views should agree, with a weight of 10 × `ramp`."""
    labeled, real, augmented = _predict_logits(network, batch.labeled, batch.real, batch.augmented)
    squared_error = (real.softmax(1) - augmented.softmax(1)).square().sum(1).mean()
    return cross_entropy(labeled, batch.labels) + 10 * ramp * squared_error


def compute_uda_loss(network: Network, batch: SemiSupervisedBatch, ramp: Tensor) -> Tensor:
    """UDA's loss of `network` on `batch`: a strong view follows a confident, sharpened plain one. Ignores `ramp`."""
    labeled, real, strong = _predict_with_strong_view(network, batch)
    divergence = kl_div(strong.log_softmax(1), (real.detach() / 0.4).softmax(1), reduction="none").sum(1)
    return cross_entropy(labeled, batch.labels) + (divergence * (real.softmax(1).amax(1) >= 0.8)).mean()


def compute_fixmatch_loss(network: Network, batch: SemiSupervisedBatch, ramp: Tensor) -> Tensor:
    """FixMatch's loss of `network` on `batch`: a strong view gets a confident plain one's class. Ignores `ramp`."""
    labeled, real, strong = _predict_with_strong_view(network, batch)
    confidence, pseudo_labels = real.softmax(1).max(1)
    losses = cross_entropy(strong, pseudo_labels, reduction="none")
    return cross_entropy(labeled, batch.labels) + (losses * (confidence >= 0.95)).mean()


def compute_mixmatch_loss(network: Network, batch: SemiSupervisedBatch, ramp: Tensor) -> Tensor:
    """MixMatch's loss of `network` on `batch`: mixup with sharpened guesses, which have a weight of 10 × `ramp`."""
    with torch.no_grad():
        mean = torch.stack(_predict_logits(network, batch.real, batch.augmented)).softmax(2).mean(0)
    sharpened = mean**2 / (mean**2).sum(1, keepdim=True)
    inputs = torch.cat([batch.labeled, batch.real, batch.augmented])
    targets = torch.cat([one_hot(batch.labels, 2).float(), sharpened, sharpened])
    alpha = targets.new_full((), 0.75)
    weight = Beta(alpha, alpha, validate_args=False).sample()  # validation would wait for the GPU
    partners = torch.randperm(len(inputs), device=inputs.device)
    inputs, targets = (tensor.lerp(tensor[partners], weight.minimum(1 - weight)) for tensor in (inputs, targets))
    (logits,) = _predict_logits(network, inputs)
    labeled_count = len(batch.labels)
    squared_error = (logits[labeled_count:].softmax(1) - targets[labeled_count:]).square().sum(1).mean()
    return cross_entropy(logits[:labeled_count], targets[:labeled_count]) + 10 * ramp * squared_error
