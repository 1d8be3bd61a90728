"""The saved-model format."""

lazy from derm_utils.bundle.combiner import serialize_estimators
lazy from derm_utils.bundle.model import Bundle, EnsembleMember
lazy from derm_utils.bundle.recalibration import recalibrate_bundle, save_recalibrated_bundle
lazy from derm_utils.bundle.reference import fit_reference
lazy from derm_utils.bundle.storage import load_bundle, save_bundle

__all__ = [
    "Bundle",
    "EnsembleMember",
    "fit_reference",
    "load_bundle",
    "recalibrate_bundle",
    "save_bundle",
    "save_recalibrated_bundle",
    "serialize_estimators",
]
