"""From image files to a grouped, labelled dataset; splits, preprocessing and augmentation."""

lazy from derm_utils.data.appearance import measure_appearance
lazy from derm_utils.data.augmentation import Augmentation, augment, augment_array, warp_images
lazy from derm_utils.data.catalog import (
    CATALOG,
    DATASET_TITLES,
    DIAGNOSIS_TITLES,
    SAMPLE_DATASET,
    SAMPLES,
    SYNTHETIC_NAME,
    CatalogEntry,
)
lazy from derm_utils.data.check import DatasetReport, check_dataset
lazy from derm_utils.data.columns import (
    HEADER_NAMES,
    Role,
    decode_one_hot,
    find_column,
    find_one_hot_columns,
    is_identifier_column,
    map_distinct,
    match_columns,
    normalize_cell,
    normalize_header,
    normalize_id,
    require_column,
)
lazy from derm_utils.data.dataset import Dataset
lazy from derm_utils.data.download import download_dataset
lazy from derm_utils.data.drawn import CLASS_FRACTIONS, draw_view, drawn_folder
lazy from derm_utils.data.duplicates import find_duplicates
lazy from derm_utils.data.groups import (
    find_cached_duplicates,
    get_non_overlapping_indices,
    label_components,
    link_equal_values,
    link_ids,
    link_listed_pairs,
)
lazy from derm_utils.data.images import THUMBNAIL_SIZE, decode_image, find_files, find_images
lazy from derm_utils.data.load import (
    load_chapter_dataset,
    load_dataset,
    load_external_datasets,
    read_chapter_source,
    read_source,
)
lazy from derm_utils.data.manifest import (
    NO_IDS_WARNING,
    ColumnOptions,
    escape_control_characters,
    format_count,
    format_truncated_list,
    remove_image_suffix,
)
lazy from derm_utils.data.non_skin import make_non_skin_images
lazy from derm_utils.data.pixels import decode_images
lazy from derm_utils.data.preprocessing import dull_razor, find_hair, median_filter, shades_of_grey
lazy from derm_utils.data.resizing import resize_images
lazy from derm_utils.data.samples import SAMPLE_CREDIT, SampleImages, hash_sample_files, load_sample_images
lazy from derm_utils.data.sampling import decode_subset, select_training_and_holdout
lazy from derm_utils.data.shifts import (
    add_artifacts,
    add_dark_borders,
    add_markers,
    add_rulers,
    apply_shift,
    compute_edge_color,
    jitter_colors,
    rescale_images,
    sample_uniform,
    shrink_lesions,
)
lazy from derm_utils.data.splits import (
    PROTOCOLS,
    Protocol,
    Split,
    assign_folds,
    compute_stratified_quantiles,
    get_bootstrap_groups,
    hold_out,
    split_dataset,
    split_train_validation,
)
lazy from derm_utils.data.subsets import load_thumbnail_masks, select_images
lazy from derm_utils.data.tasks import AmbiguousLabelsError, get_label_kind

__all__ = [
    "AmbiguousLabelsError",
    "Augmentation",
    "CATALOG",
    "CLASS_FRACTIONS",
    "CatalogEntry",
    "ColumnOptions",
    "DATASET_TITLES",
    "DIAGNOSIS_TITLES",
    "Dataset",
    "DatasetReport",
    "HEADER_NAMES",
    "NO_IDS_WARNING",
    "PROTOCOLS",
    "Protocol",
    "Role",
    "SAMPLES",
    "SAMPLE_CREDIT",
    "SAMPLE_DATASET",
    "SYNTHETIC_NAME",
    "SampleImages",
    "Split",
    "THUMBNAIL_SIZE",
    "add_artifacts",
    "add_dark_borders",
    "add_markers",
    "add_rulers",
    "apply_shift",
    "assign_folds",
    "augment",
    "augment_array",
    "check_dataset",
    "compute_edge_color",
    "compute_stratified_quantiles",
    "decode_image",
    "decode_images",
    "decode_one_hot",
    "decode_subset",
    "download_dataset",
    "draw_view",
    "drawn_folder",
    "dull_razor",
    "escape_control_characters",
    "find_cached_duplicates",
    "find_column",
    "find_duplicates",
    "find_files",
    "find_hair",
    "find_images",
    "find_one_hot_columns",
    "format_count",
    "format_truncated_list",
    "get_bootstrap_groups",
    "get_label_kind",
    "get_non_overlapping_indices",
    "hash_sample_files",
    "hold_out",
    "is_identifier_column",
    "jitter_colors",
    "label_components",
    "link_equal_values",
    "link_ids",
    "link_listed_pairs",
    "load_chapter_dataset",
    "load_dataset",
    "load_external_datasets",
    "load_sample_images",
    "load_thumbnail_masks",
    "make_non_skin_images",
    "map_distinct",
    "match_columns",
    "measure_appearance",
    "median_filter",
    "normalize_cell",
    "normalize_header",
    "normalize_id",
    "read_chapter_source",
    "read_source",
    "remove_image_suffix",
    "require_column",
    "rescale_images",
    "resize_images",
    "sample_uniform",
    "select_images",
    "select_training_and_holdout",
    "shades_of_grey",
    "shrink_lesions",
    "split_dataset",
    "split_train_validation",
    "warp_images",
]
