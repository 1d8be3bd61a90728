"""What a page displays: text, tables, widgets and report sections."""

lazy from derm_utils.notebook.ablation import (
    build_ablation_table,
    build_target_table,
    format_largest_gain,
    show_ablation_figure,
    show_ablation_table,
)
lazy from derm_utils.notebook.attribution import (
    show_bundle_grad_cam,
    show_median_grad_cams,
    show_member_grad_cam,
    show_shapley_values,
)
lazy from derm_utils.notebook.augmentation_effects import (
    count_positives_by_diagnosis,
    show_auc_intervals,
    show_augmentation_table,
    show_gain_fractions,
    show_positives_by_diagnosis,
)
lazy from derm_utils.notebook.change_effect import show_change_effect
lazy from derm_utils.notebook.claim_list import show_claims_list, show_paper_verdicts
lazy from derm_utils.notebook.classifiers import build_model_table, show_classifier_panel, show_run_summary
lazy from derm_utils.notebook.conditions import show_deviations, show_validity_checks
lazy from derm_utils.notebook.confusion import show_multiclass_confusion, show_protocol_confusion
lazy from derm_utils.notebook.data_leakage import (
    show_inflation_plot,
    show_inflation_summary,
    show_inflation_table,
    show_protocol_curves,
    show_protocol_selector,
    show_protocol_table,
)
lazy from derm_utils.notebook.dataset_statistics import (
    show_class_distribution,
    show_dataset_catalog,
    show_dataset_overlap,
    show_dataset_summary,
    show_duplicate_examples,
    show_duplicate_search_accuracy,
    show_sample_gallery,
    show_synthetic_gallery,
)
lazy from derm_utils.notebook.display import (
    DISPLAY_SIZE,
    escape_markdown,
    show_entries,
    show_figure,
    show_markdown,
    show_table,
)
lazy from derm_utils.notebook.domain_shift import show_external_validation
lazy from derm_utils.notebook.error_analysis import analyze_errors, show_errors_by_diagnosis, show_shap_maps
lazy from derm_utils.notebook.feature_generation import (
    plot_mode_coverage,
    show_adversarial_history,
    show_extended_training,
    show_feature_projections,
    show_sample_distances,
    summarize_generator_runs,
)
lazy from derm_utils.notebook.feature_searches import (
    show_leakage_gaps,
    show_mask_convergence,
    show_mask_stability,
    show_search_box_plots,
    show_search_histograms,
    show_search_optimism,
    show_selector_comparison,
)
lazy from derm_utils.notebook.fold_comparison import (
    compute_ablation_gains,
    format_mean_and_sd,
    format_significant_components,
    show_fold_ablations,
    show_label_efficiency,
)
lazy from derm_utils.notebook.forest_plots import show_metric_grid, show_metric_intervals
lazy from derm_utils.notebook.headline_claims import show_inconsistent_claims, show_verdict_counts
lazy from derm_utils.notebook.holdout import (
    count_partitions,
    show_external_metrics,
    show_f1_upper_bounds,
    show_holdout_metrics,
    show_holdout_verdicts,
    show_measured_costs,
    show_partition_counts,
    show_tuned_hyperparameters,
)
lazy from derm_utils.notebook.image_generation import (
    show_equivariance,
    show_image_quality,
    show_nearest_neighbors,
    show_training_samples,
)
lazy from derm_utils.notebook.learning_curves import show_network_learning_curves, show_task_loss_curves
lazy from derm_utils.notebook.lesion_heat import explain_model, show_explanations
lazy from derm_utils.notebook.model_ranking import (
    build_decision_matrix,
    show_averaging_table,
    show_significance_table,
    show_weighted_ranking,
)
lazy from derm_utils.notebook.notices import (
    select_reported_records,
    show_missing_record,
    show_missing_result,
    show_missing_samples,
    show_problems,
    show_small_sample_note,
)
lazy from derm_utils.notebook.operating_points import (
    show_prevalence_selector,
    show_threshold_comparison,
    show_threshold_selector,
)
lazy from derm_utils.notebook.paper_summary import show_paper_summary
lazy from derm_utils.notebook.prediction import show_prediction
lazy from derm_utils.notebook.published_values import (
    show_audited_rates,
    show_implied_prevalence,
    show_published_ranges,
    show_quoted_rates,
)
lazy from derm_utils.notebook.scoreboard import (
    find_evaluation_on_same_folds,
    get_method_aucs,
    get_method_titles,
    show_control_comparison,
    show_decision_curves,
    show_external_model_gains,
    show_leading_method,
    show_method_ranking,
    show_method_settings,
    show_significance_tests,
    show_subgroup_analysis,
)
lazy from derm_utils.notebook.selected_features import (
    show_backbone_gains,
    show_classifier_rates,
    show_feature_counts,
    show_paper_protocol_metrics,
    show_stage_times,
    show_task_classes,
)
lazy from derm_utils.notebook.session import initialize_notebook
lazy from derm_utils.notebook.shortcut_learning import show_shortcut_report
lazy from derm_utils.notebook.significance import build_pairwise_delong_table, show_paired_tests
lazy from derm_utils.notebook.sources import TOY, set_source, use_source
lazy from derm_utils.notebook.split_counts import count_split_images, show_split_counts
lazy from derm_utils.notebook.task_results import concat_task_tables, split_by_task
lazy from derm_utils.notebook.titles import get_title, register_titles
lazy from derm_utils.notebook.toy_searches import show_planted_comparison, show_planted_search, show_population_history
lazy from derm_utils.notebook.tuning import (
    format_tuner_gain,
    show_hyperparameter_effects,
    show_repeated_candidates,
    show_tuner_convergence,
    show_tuner_table,
)
lazy from derm_utils.notebook.verdicts import show_claim_verdicts, show_published_values, show_verdict_table
lazy from derm_utils.notebook.widgets import show_figure_selector

__all__ = [
    "DISPLAY_SIZE",
    "TOY",
    "analyze_errors",
    "build_ablation_table",
    "build_decision_matrix",
    "build_model_table",
    "build_pairwise_delong_table",
    "build_target_table",
    "compute_ablation_gains",
    "concat_task_tables",
    "count_partitions",
    "count_positives_by_diagnosis",
    "count_split_images",
    "escape_markdown",
    "explain_model",
    "find_evaluation_on_same_folds",
    "format_largest_gain",
    "format_mean_and_sd",
    "format_significant_components",
    "format_tuner_gain",
    "get_method_aucs",
    "get_method_titles",
    "get_title",
    "initialize_notebook",
    "plot_mode_coverage",
    "register_titles",
    "select_reported_records",
    "set_source",
    "show_ablation_figure",
    "show_ablation_table",
    "show_adversarial_history",
    "show_auc_intervals",
    "show_audited_rates",
    "show_augmentation_table",
    "show_averaging_table",
    "show_backbone_gains",
    "show_bundle_grad_cam",
    "show_change_effect",
    "show_claim_verdicts",
    "show_claims_list",
    "show_class_distribution",
    "show_classifier_panel",
    "show_classifier_rates",
    "show_control_comparison",
    "show_dataset_catalog",
    "show_dataset_overlap",
    "show_dataset_summary",
    "show_decision_curves",
    "show_deviations",
    "show_duplicate_examples",
    "show_duplicate_search_accuracy",
    "show_entries",
    "show_equivariance",
    "show_errors_by_diagnosis",
    "show_explanations",
    "show_extended_training",
    "show_external_metrics",
    "show_external_model_gains",
    "show_external_validation",
    "show_f1_upper_bounds",
    "show_feature_counts",
    "show_feature_projections",
    "show_figure",
    "show_figure_selector",
    "show_fold_ablations",
    "show_gain_fractions",
    "show_holdout_metrics",
    "show_holdout_verdicts",
    "show_hyperparameter_effects",
    "show_image_quality",
    "show_implied_prevalence",
    "show_inconsistent_claims",
    "show_inflation_plot",
    "show_inflation_summary",
    "show_inflation_table",
    "show_label_efficiency",
    "show_leading_method",
    "show_leakage_gaps",
    "show_markdown",
    "show_mask_convergence",
    "show_mask_stability",
    "show_measured_costs",
    "show_median_grad_cams",
    "show_member_grad_cam",
    "show_method_ranking",
    "show_method_settings",
    "show_metric_grid",
    "show_metric_intervals",
    "show_missing_record",
    "show_missing_result",
    "show_missing_samples",
    "show_multiclass_confusion",
    "show_nearest_neighbors",
    "show_network_learning_curves",
    "show_paired_tests",
    "show_paper_protocol_metrics",
    "show_paper_summary",
    "show_paper_verdicts",
    "show_partition_counts",
    "show_planted_comparison",
    "show_planted_search",
    "show_population_history",
    "show_positives_by_diagnosis",
    "show_prediction",
    "show_prevalence_selector",
    "show_problems",
    "show_protocol_confusion",
    "show_protocol_curves",
    "show_protocol_selector",
    "show_protocol_table",
    "show_published_ranges",
    "show_published_values",
    "show_quoted_rates",
    "show_repeated_candidates",
    "show_run_summary",
    "show_sample_distances",
    "show_sample_gallery",
    "show_search_box_plots",
    "show_search_histograms",
    "show_search_optimism",
    "show_selector_comparison",
    "show_shap_maps",
    "show_shapley_values",
    "show_shortcut_report",
    "show_significance_table",
    "show_significance_tests",
    "show_small_sample_note",
    "show_split_counts",
    "show_stage_times",
    "show_subgroup_analysis",
    "show_synthetic_gallery",
    "show_table",
    "show_task_classes",
    "show_task_loss_curves",
    "show_threshold_comparison",
    "show_threshold_selector",
    "show_training_samples",
    "show_tuned_hyperparameters",
    "show_tuner_convergence",
    "show_tuner_table",
    "show_validity_checks",
    "show_verdict_counts",
    "show_verdict_table",
    "show_weighted_ranking",
    "split_by_task",
    "summarize_generator_runs",
    "use_source",
]
