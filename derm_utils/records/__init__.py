"""Run records: evaluation, provenance, storage and scoreboard methods."""

lazy from derm_utils.records.conditions import (
    DEVIATION_KINDS,
    Deviation,
    ValidityCheck,
    get_deviations,
    get_validity_checks,
)
lazy from derm_utils.records.diagnoses import convert_to_multiclass, pool_task_predictions
lazy from derm_utils.records.evaluation import (
    apply_threshold,
    build_evaluation,
    compute_fold_metrics,
    compute_metrics,
    get_seed_name,
    pool_folds,
)
lazy from derm_utils.records.export_index import INDEX_NAME, list_exported_files, save_export_index
lazy from derm_utils.records.external import evaluate_external_dataset
lazy from derm_utils.records.fixed_folds import (
    align_fold_table,
    apply_fixed_groups,
    assign_scoreboard_folds,
    build_fold_table,
    has_same_files,
    load_scoreboard_records,
    read_fixed_folds,
)
lazy from derm_utils.records.image_tables import decode_images, encode_images
lazy from derm_utils.records.method_hash import compute_method_hash, has_only_notebook_code
lazy from derm_utils.records.output_directory import claim_output_directory
lazy from derm_utils.records.paired_runs import pair_evaluations
lazy from derm_utils.records.partial_folds import pool_partial_folds, select_shared_folds
lazy from derm_utils.records.provenance import finish_run
lazy from derm_utils.records.publishing import (
    choose_recorded_name,
    get_recorded_path,
    get_source_id,
    is_published,
    make_record_exists_error,
    publish_record,
    rename_dataset,
)
lazy from derm_utils.records.record import METRIC_COLUMNS, Evaluation, Prediction, Record, find_auc_rows
lazy from derm_utils.records.recorded_entries import (
    EntryResult,
    build_entry_result,
    build_entry_tables,
    describe_entries,
    load_recorded_entries,
)
lazy from derm_utils.records.redaction import REDACTED_PREFIX, compute_source_id, list_values
lazy from derm_utils.records.result_files import check_result_files, write_result_files
lazy from derm_utils.records.scoreboard import (
    NamedScores,
    ScoreboardMethod,
    load_scoreboard_data,
    load_scoreboard_methods,
    run_scoreboard_method,
)
lazy from derm_utils.records.storage import RECORD_NAME, load_record, load_recorded_runs, recorded_run, save_record
lazy from derm_utils.records.unedited import (
    COMPARE_EDITS_VARIABLE,
    UNEDITED_RECORD_NAME,
    find_unedited_notebook,
    load_unedited_run,
    save_unedited_notebooks,
    store_unedited_run,
)

__all__ = [
    "COMPARE_EDITS_VARIABLE",
    "DEVIATION_KINDS",
    "Deviation",
    "EntryResult",
    "Evaluation",
    "INDEX_NAME",
    "METRIC_COLUMNS",
    "NamedScores",
    "Prediction",
    "RECORD_NAME",
    "REDACTED_PREFIX",
    "Record",
    "ScoreboardMethod",
    "UNEDITED_RECORD_NAME",
    "ValidityCheck",
    "align_fold_table",
    "apply_fixed_groups",
    "apply_threshold",
    "assign_scoreboard_folds",
    "build_entry_result",
    "build_entry_tables",
    "build_evaluation",
    "build_fold_table",
    "check_result_files",
    "choose_recorded_name",
    "claim_output_directory",
    "compute_fold_metrics",
    "compute_method_hash",
    "compute_metrics",
    "compute_source_id",
    "convert_to_multiclass",
    "decode_images",
    "describe_entries",
    "encode_images",
    "evaluate_external_dataset",
    "find_auc_rows",
    "find_unedited_notebook",
    "finish_run",
    "get_deviations",
    "get_recorded_path",
    "get_seed_name",
    "get_source_id",
    "get_validity_checks",
    "has_only_notebook_code",
    "has_same_files",
    "is_published",
    "list_exported_files",
    "list_values",
    "load_record",
    "load_recorded_entries",
    "load_recorded_runs",
    "load_scoreboard_data",
    "load_scoreboard_methods",
    "load_scoreboard_records",
    "load_unedited_run",
    "make_record_exists_error",
    "pair_evaluations",
    "pool_folds",
    "pool_partial_folds",
    "pool_task_predictions",
    "publish_record",
    "read_fixed_folds",
    "recorded_run",
    "rename_dataset",
    "run_scoreboard_method",
    "save_export_index",
    "save_record",
    "save_unedited_notebooks",
    "select_shared_folds",
    "store_unedited_run",
    "write_result_files",
]
