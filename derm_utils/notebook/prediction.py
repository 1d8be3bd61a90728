"""Display a bundle's prediction for one image."""

from pathlib import Path

from derm_utils import plots
from derm_utils.bundle.model import Bundle
from derm_utils.data.drawn import draw_view
from derm_utils.data.images import decode_image
from derm_utils.models.tta import TtaTransform
from derm_utils.notebook.display import show_figure


def show_prediction(bundle: Bundle, path: str | Path | None) -> float:
    """Display the Grad-CAM map of the binary `bundle` for the image at `path`, and return its probability.

    If `path` is None, a synthetic melanoma is used.
    """
    if path:
        image = decode_image(Path(path).expanduser(), bundle.image_size)
    else:
        image = TtaTransform(bundle.image_size).apply(draw_view("mel", seed=5).image[None])[0]
    output = bundle.predict(image[None])
    probability = float(output.probabilities[0])
    is_positive = bool(output.predicted[0])
    plots.image_grid([image], heat=[bundle.compute_grad_cam(image, is_positive)]).set_size_inches(2.6, 2.6)
    subject = "Your image" if path else "A synthetic melanoma"
    warning = ""
    if output.is_out_of_distribution is not None and output.is_out_of_distribution[0]:
        warning = " The image is unlike the training images, so that probability is unreliable."
    show_figure(
        f"{subject}, with the Grad-CAM map for the predicted class, {bundle.classes[is_positive]}. The probability of "
        f"{bundle.classes[1]} is {probability:.3f}, and the threshold is {bundle.threshold:.3f}.{warning} "
        f"This model was trained on the dataset {bundle.metadata.get('dataset')}, and it returns a prediction for any "
        "image. It gives no diagnosis: take any mole that worries you to a doctor."
    )
    return probability
