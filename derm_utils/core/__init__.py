"""Errors, paths, the cache, settings, progress bars, formatting and the table reader."""

lazy from derm_utils.core.cache import (
    ResumableEntry,
    compute_cached_arrays,
    get_cached_path,
    is_entry_valid,
    lock_cache_entry,
    open_resumable_entry,
    remove_temporary_files,
    use_cache_directory,
)
lazy from derm_utils.core.cache_entries import Manifest, compute_checksums, get_manifest_path, remove_entry
lazy from derm_utils.core.cache_usage import CacheEntry, list_cache_entries, prune_cache
lazy from derm_utils.core.cells import (
    DEFINITION_TAGS,
    load_definitions,
    load_settings,
    load_tagged_definitions,
    read_chapter_title,
    read_tagged_cells,
)
lazy from derm_utils.core.environment import override_environment
lazy from derm_utils.core.errors import DermError
lazy from derm_utils.core.file_tracking import are_files_unchanged, hash_file, hash_input_files, track_file_reads
lazy from derm_utils.core.files import remove_path, write_atomically
lazy from derm_utils.core.folds import FIRST_FOLD_VARIABLE, map_folds, rotate_folds
lazy from derm_utils.core.formatting import (
    METRIC_TITLES,
    UNDEFINED,
    format_csv,
    format_estimate,
    format_estimates,
    format_latex,
    format_metrics_table,
    format_number,
    format_p_value,
    print_csv,
)
lazy from derm_utils.core.hashing import compute_hash, is_library_module
lazy from derm_utils.core.memory import format_memory_advice, is_out_of_memory
lazy from derm_utils.core.paths import (
    PACKAGE_DIRECTORY,
    PACKAGED_BOOK,
    get_book_directory,
    get_cache_directory,
    get_data_directory,
    get_original_book_directory,
    get_results_directory,
)
lazy from derm_utils.core.progress import track_progress
lazy from derm_utils.core.random_state import get_global_random_states, is_random_generator, seed_global_generators
lazy from derm_utils.core.settings import (
    PROFILES,
    ChapterSettings,
    CommaSeparated,
    format_parameter_value,
    make_run_path,
    make_unknown_name_error,
    read_parameters,
    resolve_profile,
)
lazy from derm_utils.core.software import hash_files, hash_software
lazy from derm_utils.core.tables import ROW_NAME_HEADER, UnrecognizedTableError, normalize_column_name, read_table

__all__ = [
    "CacheEntry",
    "ChapterSettings",
    "CommaSeparated",
    "DEFINITION_TAGS",
    "DermError",
    "FIRST_FOLD_VARIABLE",
    "METRIC_TITLES",
    "Manifest",
    "PACKAGED_BOOK",
    "PACKAGE_DIRECTORY",
    "PROFILES",
    "ROW_NAME_HEADER",
    "ResumableEntry",
    "UNDEFINED",
    "UnrecognizedTableError",
    "are_files_unchanged",
    "compute_cached_arrays",
    "compute_checksums",
    "compute_hash",
    "format_csv",
    "format_estimate",
    "format_estimates",
    "format_latex",
    "format_memory_advice",
    "format_metrics_table",
    "format_number",
    "format_p_value",
    "format_parameter_value",
    "get_book_directory",
    "get_cache_directory",
    "get_cached_path",
    "get_data_directory",
    "get_global_random_states",
    "get_manifest_path",
    "get_original_book_directory",
    "get_results_directory",
    "hash_file",
    "hash_files",
    "hash_input_files",
    "hash_software",
    "is_entry_valid",
    "is_library_module",
    "is_out_of_memory",
    "is_random_generator",
    "list_cache_entries",
    "load_definitions",
    "load_settings",
    "load_tagged_definitions",
    "lock_cache_entry",
    "make_run_path",
    "make_unknown_name_error",
    "map_folds",
    "normalize_column_name",
    "open_resumable_entry",
    "override_environment",
    "print_csv",
    "prune_cache",
    "read_chapter_title",
    "read_parameters",
    "read_table",
    "read_tagged_cells",
    "remove_entry",
    "remove_path",
    "remove_temporary_files",
    "resolve_profile",
    "rotate_folds",
    "seed_global_generators",
    "track_file_reads",
    "track_progress",
    "use_cache_directory",
    "write_atomically",
]
