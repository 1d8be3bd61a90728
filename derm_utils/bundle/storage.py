"""Bundle formats 1 and 2: a zip of JSON and safetensors, so that loading it executes no code.

Every stored field name is a literal in this module or in `combiner`, and is independent of attribute names.
"""

import copy
import json
import math
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from derm_utils.bundle.combiner import apply_steps
from derm_utils.bundle.model import Bundle, EnsembleMember
from derm_utils.bundle.reference import FeatureDistribution, InputReference
from derm_utils.core.errors import DermError
from derm_utils.core.files import write_atomically
from derm_utils.models.backbones import load_backbone, split_backbone
from derm_utils.models.networks import Classifier
from derm_utils.models.pyramid import FeaturePyramid
from derm_utils.models.tta import TtaTransform

FORMAT_VERSIONS = (1, 2)  # a bundle is written in the lowest one that can hold it
MAX_BYTES = 4 * 2**30  # uncompressed
MAX_IMAGE_SIZE = 1024
MAX_VIEWS = 64
_REFERENCE_FILENAME = "reference.safetensors"

# The layer types that a head may contain, with their constructor arguments.
_HEAD_LAYERS = {
    "Linear": ("in_features", "out_features", "bias"),
    "BatchNorm1d": ("num_features", "eps", "momentum", "affine"),
    "LayerNorm": ("normalized_shape", "eps", "elementwise_affine"),
    "Dropout": ("p",),
    "LeakyReLU": ("negative_slope",),
    "ELU": ("alpha",),
    "GELU": ("approximate",),
    **dict.fromkeys(("ReLU", "SiLU", "Tanh", "Sigmoid", "Identity"), ()),
}
# The stored names of a `Backbone`'s tensors. All others are "network." and the name in timm.
_STORED_TENSOR_NAMES = {"preprocess.mean": "normalise.mean", "preprocess.std": "normalise.std"}
_LOADED_TENSOR_NAMES = {stored: name for name, stored in _STORED_TENSOR_NAMES.items()}
_FORMAT_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    safetensors.SafetensorError,
    EOFError,
    LookupError,
    TypeError,
    ValueError,
    RuntimeError,
)


def _serialize_layer(layer: nn.Module) -> dict[str, Any]:
    kind = type(layer).__name__
    if kind not in _HEAD_LAYERS or type(layer) is not getattr(nn, kind):
        raise DermError(f"A bundle cannot store a {kind} layer. A head may contain: {', '.join(_HEAD_LAYERS)}.")
    fields = {"kind": kind} | {name: getattr(layer, name) for name in _HEAD_LAYERS[kind]}
    if "bias" in fields:
        fields["bias"] = layer.bias is not None
    return fields


def _deserialize_layer(fields: dict[str, Any]) -> nn.Module:
    kind = fields["kind"]
    arguments = {name: fields[name] for name in _HEAD_LAYERS[kind]}
    return getattr(nn, kind)(**arguments)


def _serialize_view(view: TtaTransform) -> dict[str, Any]:
    return {
        "side": view.size,
        "share": view.crop_fraction,
        "mirrored": view.horizontal_flip,
        "upside_down": view.vertical_flip,
    }


def _deserialize_view(fields: dict[str, Any]) -> TtaTransform:
    return TtaTransform(
        size=fields["side"],
        crop_fraction=fields.get("share", 1.0),
        horizontal_flip=fields.get("mirrored", False),
        vertical_flip=fields.get("upside_down", False),
    )


def _write_tensors(archive: zipfile.ZipFile, filename: str, state: Mapping[str, Tensor]) -> None:
    # Cloned, because safetensors rejects tensors that share memory, as the weights of a reused layer do.
    tensors = {
        _STORED_TENSOR_NAMES.get(name, name): tensor.cpu().clone(memory_format=torch.contiguous_format)
        for name, tensor in state.items()
    }
    archive.writestr(filename, safetensors.torch.save(tensors))


def _read_tensors(archive: zipfile.ZipFile, filename: str) -> dict[str, Tensor]:
    tensors = safetensors.torch.load(archive.read(filename))
    return {_LOADED_TENSOR_NAMES.get(name, name): tensor for name, tensor in tensors.items()}


def _write_member(archive: zipfile.ZipFile, index: int, member: EnsembleMember) -> dict[str, Any]:
    """Write the weights of `member`, and return its entry in the manifest."""
    head = nn.Sequential(*member.classifier.head)  # names the layers by index
    layers = [_serialize_layer(layer) for layer in head]
    tail = member.classifier.features.tail
    weights = (tail.backbone if isinstance(tail, FeaturePyramid) else tail).state_dict()
    if member.trainable_layers is not None:
        # The trunk's batch normalizations are folded, so its original weights come from the unsplit backbone.
        backbone = copy.deepcopy(member.unsplit_backbone) or load_backbone(member.backbone)
        backbone.load_state_dict(weights, strict=False)
        weights = backbone.state_dict()
    _write_tensors(archive, f"backbone-{index}.safetensors", weights)
    _write_tensors(archive, f"head-{index}.safetensors", head.state_dict())
    return {
        "backbone": member.backbone,
        "trainable_layers": member.trainable_layers,
        "positive": member.positive,
        "head": layers,
    } | ({"pyramid": True} if isinstance(tail, FeaturePyramid) else {})


def _read_member(archive: zipfile.ZipFile, index: int, fields: dict[str, Any]) -> EnsembleMember:
    with torch.device("meta"):  # allocates nothing for the sizes in the manifest until the stored weights match them
        head = nn.Sequential(*map(_deserialize_layer, fields["head"]))
    head.load_state_dict(_read_tensors(archive, f"head-{index}.safetensors"), assign=True)
    backbone = load_backbone(fields["backbone"], _read_tensors(archive, f"backbone-{index}.safetensors"))
    trainable_layers = fields["trainable_layers"]
    split = None if trainable_layers is None else split_backbone(backbone, trainable_layers)
    whole_network = FeaturePyramid(backbone) if fields.get("pyramid") else backbone
    return EnsembleMember(
        backbone=fields["backbone"],
        trainable_layers=trainable_layers,
        trunk=split.trunk if split else nn.Identity(),
        classifier=Classifier(split.tail if split else whole_network, head),
        positive=fields.get("positive", ()),
        unsplit_backbone=backbone if split else None,
    )


def _write_reference(archive: zipfile.ZipFile, reference: InputReference) -> dict[str, Any]:
    """Write the arrays of `reference`, and return its entry in the manifest."""
    distribution = reference.distribution
    arrays = {
        "mean": distribution.mean,
        "scale": distribution.scale,
        "components": distribution.components,
        "variances": distribution.variances,
    }
    _write_tensors(archive, _REFERENCE_FILENAME, {name: torch.tensor(array) for name, array in arrays.items()})
    return {
        "residual_variance": distribution.residual_variance,
        "distance_limit": reference.distance_limit,
        "false_flag_rate": reference.false_flag_rate,
    }


def _read_reference(archive: zipfile.ZipFile, fields: dict[str, Any]) -> InputReference:
    arrays = {name: tensor.numpy() for name, tensor in _read_tensors(archive, _REFERENCE_FILENAME).items()}
    distribution = FeatureDistribution(
        mean=arrays["mean"],
        scale=arrays["scale"],
        components=arrays["components"],
        variances=arrays["variances"],
        residual_variance=float(fields["residual_variance"]),
    )
    distribution.compute_distances(distribution.mean[None])  # raises ValueError if the shapes do not match
    distance_limit = float(fields["distance_limit"])
    if not distance_limit >= 0:
        raise ValueError(f"distance_limit={distance_limit} must be at least 0")
    return InputReference(distribution, distance_limit, float(fields["false_flag_rate"]))


def _get_format_version(bundle: Bundle) -> int:
    has_pyramid = any(isinstance(member.classifier.features.tail, FeaturePyramid) for member in bundle.members)
    return 2 if has_pyramid or bundle.reference or not bundle.is_binary else 1


def save_bundle(bundle: Bundle, path: str | Path) -> None:
    """Write `bundle`, including all of its weights, to `path` atomically."""
    with write_atomically(Path(path)) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        manifest = {
            "format_version": _get_format_version(bundle),
            "members": [_write_member(archive, index, member) for index, member in enumerate(bundle.members)],
            "steps": bundle.steps,
            "threshold": bundle.threshold,
            "classes": bundle.classes,
            "image_size": bundle.image_size,
            "about": bundle.metadata,
            "views": [_serialize_view(view) for view in bundle.views],
        }
        if bundle.reference:
            manifest["reference"] = _write_reference(archive, bundle.reference)
        archive.writestr("manifest.json", json.dumps(manifest, default=np.generic.item), zipfile.ZIP_DEFLATED)


def _validate_manifest(manifest: dict[str, Any], views: list[TtaTransform]) -> None:
    for name, size in [("image_size", manifest["image_size"]), *(("a view's side", view.size) for view in views)]:
        if not isinstance(size, int) or not 0 < size <= MAX_IMAGE_SIZE:
            raise ValueError(f"{name}={size!r} must be an integer from 1 to {MAX_IMAGE_SIZE}")
    if len(views) > MAX_VIEWS:
        raise ValueError(f"{len(views)} views exceed the limit of {MAX_VIEWS}")
    for view in views:
        if not 0 < view.crop_fraction <= 1:
            raise ValueError(f"a view's share={view.crop_fraction} must be above 0 and at most 1")
    class_count = len(manifest["classes"])
    if class_count < 2 or (class_count > 2 and manifest["format_version"] == 1):
        raise ValueError(f"classes={manifest['classes']!r} must have two names, or more in format 2")
    if math.isnan(manifest["threshold"]):
        raise ValueError("threshold=nan must be a number")
    class_axis = [class_count] if class_count > 2 else []
    apply_steps(manifest["steps"], np.full((1, len(manifest["members"]), *class_axis), 1 / class_count))


def load_bundle(path: str | Path) -> Bundle:
    """Read the bundle at `path`. It contains all weights, so no request is made."""
    try:
        with zipfile.ZipFile(path) as archive:
            if (byte_count := sum(entry.file_size for entry in archive.infolist())) > MAX_BYTES:
                raise DermError(f"{path} unpacks to {byte_count:,} bytes, more than the limit of {MAX_BYTES:,}.")
            manifest = json.loads(archive.read("manifest.json"))
            if (version := manifest["format_version"]) not in FORMAT_VERSIONS:
                raise DermError(
                    f"{path} has bundle format {version!r}; this release reads formats up to {FORMAT_VERSIONS[-1]}. "
                    "Upgrade derm-utils."
                )
            views = [_deserialize_view(fields) for fields in manifest.get("views", [])]
            _validate_manifest(manifest, views)
            return Bundle(
                members=[_read_member(archive, index, fields) for index, fields in enumerate(manifest["members"])],
                steps=manifest["steps"],
                threshold=manifest["threshold"],
                classes=manifest["classes"],
                image_size=manifest["image_size"],
                metadata=dict(manifest["about"]),
                views=views,
                reference=_read_reference(archive, manifest["reference"]) if "reference" in manifest else None,
            )
    except OSError as error:
        raise DermError(f"{path} cannot be read: {error.strerror}.") from error
    except _FORMAT_ERRORS as error:
        cause = f"missing or unknown entry {error}" if isinstance(error, KeyError) else error
        raise DermError(f"{path} is not a valid model bundle: {cause}.") from error
