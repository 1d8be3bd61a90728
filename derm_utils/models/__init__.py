"""Devices, pretrained backbones, features, the trainer, linear probes, Grad-CAM and test-time augmentation."""

lazy from derm_utils.models.architectures import load_pretrained_network
lazy from derm_utils.models.augmented_folds import (
    AugmentedFold,
    FoldResult,
    append_synthetic_cases,
    build_folds,
    split_folds,
)
lazy from derm_utils.models.backbones import Backbone, SplitBackbone, load_backbone, prepare_backbones, split_backbone
lazy from derm_utils.models.binary_classifiers import BinaryHead, score_frozen_backbone
lazy from derm_utils.models.candidates import compute_validation_curves, train_candidates
lazy from derm_utils.models.classifier_training import (
    TrainingConfig,
    TrainingResult,
    predict_probabilities,
    train_classifier,
)
lazy from derm_utils.models.costs import measure_costs
lazy from derm_utils.models.device import DeviceConfig, get_device_config, use_seed
lazy from derm_utils.models.discriminator_augmentation import apply_ada
lazy from derm_utils.models.double_backward import FastDoubleBackward
lazy from derm_utils.models.explanations import (
    Explainable,
    build_lesion_heat_table,
    build_sample_heatmap_table,
    explain_images,
    find_masked_cases,
    select_independent_cases,
)
lazy from derm_utils.models.features import (
    compute_activations,
    compute_cached_activations,
    extract_augmented_features,
    extract_features,
    extract_transformed_features,
    iterate_activations,
    map_batches,
    set_frozen_batch_size,
)
lazy from derm_utils.models.gan_task import GanConfig, GanTask
lazy from derm_utils.models.generator_evaluation import evaluate_generated_images
lazy from derm_utils.models.generator_selection import (
    MAX_COPY_FRACTION,
    compute_fid_history,
    rank_generators,
    select_generator,
)
lazy from derm_utils.models.generators import update_ema
lazy from derm_utils.models.grad_cam import ExplainedNetwork, compute_grad_cam, select_median_cases
lazy from derm_utils.models.networks import Classifier, PooledFeatures
lazy from derm_utils.models.precomputed import (
    ComposedNetwork,
    PrecomputedFeatures,
    augment_cached_pixels,
    precompute_features,
    transform_cached_pixels,
)
lazy from derm_utils.models.probe import fit_linear_probe
lazy from derm_utils.models.pyramid import FeaturePyramid, load_feature_pyramid
lazy from derm_utils.models.resampling import LayerSpec, build_lowpass_matrix, resample_maps, split_cpu_batch
lazy from derm_utils.models.segmentation import compute_mean_dice, predict_masks, train_segmenter
lazy from derm_utils.models.semi_supervised import (
    SemiSupervisedBatch,
    SemiSupervisedData,
    SemiSupervisedTask,
    compute_test_scores,
    hide_labels,
    sample_feature_vectors,
)
lazy from derm_utils.models.semi_supervised_losses import (
    compute_fixmatch_loss,
    compute_mixmatch_loss,
    compute_pi_model_loss,
    compute_uda_loss,
)
lazy from derm_utils.models.supervised_baselines import score_supervised_baselines
lazy from derm_utils.models.task_group import FineTuner, FineTuningGroup
lazy from derm_utils.models.tile_shap import compute_tile_shap, predict_log_odds
lazy from derm_utils.models.trainer import step_optimizer, train
lazy from derm_utils.models.tta import TtaTransform

__all__ = [
    "AugmentedFold",
    "Backbone",
    "BinaryHead",
    "Classifier",
    "ComposedNetwork",
    "DeviceConfig",
    "Explainable",
    "ExplainedNetwork",
    "FastDoubleBackward",
    "FeaturePyramid",
    "FineTuner",
    "FineTuningGroup",
    "FoldResult",
    "GanConfig",
    "GanTask",
    "LayerSpec",
    "MAX_COPY_FRACTION",
    "PooledFeatures",
    "PrecomputedFeatures",
    "SemiSupervisedBatch",
    "SemiSupervisedData",
    "SemiSupervisedTask",
    "SplitBackbone",
    "TrainingConfig",
    "TrainingResult",
    "TtaTransform",
    "append_synthetic_cases",
    "apply_ada",
    "augment_cached_pixels",
    "build_folds",
    "build_lesion_heat_table",
    "build_lowpass_matrix",
    "build_sample_heatmap_table",
    "compute_activations",
    "compute_cached_activations",
    "compute_fid_history",
    "compute_fixmatch_loss",
    "compute_grad_cam",
    "compute_mean_dice",
    "compute_mixmatch_loss",
    "compute_pi_model_loss",
    "compute_test_scores",
    "compute_tile_shap",
    "compute_uda_loss",
    "compute_validation_curves",
    "evaluate_generated_images",
    "explain_images",
    "extract_augmented_features",
    "extract_features",
    "extract_transformed_features",
    "find_masked_cases",
    "fit_linear_probe",
    "get_device_config",
    "hide_labels",
    "iterate_activations",
    "load_backbone",
    "load_feature_pyramid",
    "load_pretrained_network",
    "map_batches",
    "measure_costs",
    "precompute_features",
    "predict_log_odds",
    "predict_masks",
    "predict_probabilities",
    "prepare_backbones",
    "rank_generators",
    "resample_maps",
    "sample_feature_vectors",
    "score_frozen_backbone",
    "score_supervised_baselines",
    "select_generator",
    "select_independent_cases",
    "select_median_cases",
    "set_frozen_batch_size",
    "split_backbone",
    "split_cpu_batch",
    "split_folds",
    "step_optimizer",
    "train",
    "train_candidates",
    "train_classifier",
    "train_segmenter",
    "transform_cached_pixels",
    "update_ema",
    "use_seed",
]
