"""Pair the evaluations of two runs that tested the same cases."""

from dataclasses import replace

import numpy as np

from derm_utils.core.errors import DermError
from derm_utils.records.record import Evaluation, Record


def _has_same_cases(first_record: Record, first: Evaluation, second_record: Record, second: Evaluation) -> bool:
    if first.classes != second.classes or not np.array_equal(first.label, second.label):
        return False
    first_data = first_record.provenance["data"].get(first.dataset)
    second_data = second_record.provenance["data"].get(second.dataset)
    if first.case_hash and second.case_hash:  # unrelated datasets can have the same ids, such as benign/1.jpg
        is_same_dataset = first.dataset == second.dataset or first_data == second_data
        return first.case_hash == second.case_hash and is_same_dataset
    # Equal labels prove nothing where images are sorted by class, so the seed of the split must be equal too.
    return (
        first_data == second_data
        and first_record.provenance["seed"] == second_record.provenance["seed"]
        and np.array_equal(first.group, second.group)
        and np.array_equal(first.fold, second.fold)
    )


def _describe_run(record: Record) -> str:
    sizes = ", ".join(dict.fromkeys(f"{len(evaluation.label):,}" for evaluation in record.evaluations)) or "no"
    return f"{record.chapter} on {record.dataset}, seed {record.provenance['seed']}, {sizes} test cases"


def pair_evaluations(first: Record, second: Record) -> list[tuple[Evaluation, Evaluation]]:
    """Each evaluation of `first` with each of `second` that has the same protocol, test cases and labels.

    The pairs on the main dataset come first, and among them those under `strict` with a binary task. Both members of
    a pair rank their scores within folds. Raises DermError if there is no pair.
    """
    pairs = [
        (replace(a, pools_raw_scores=False), replace(b, pools_raw_scores=False))
        for a in first.evaluations
        for b in second.evaluations
        if a.protocol == b.protocol and _has_same_cases(first, a, second, b)
    ]
    if not pairs:
        raise DermError(
            f"The runs have no test set in common ({_describe_run(first)}; {_describe_run(second)}). "
            "A paired comparison needs the same dataset, labels and split."
        )

    def get_priority(pair: tuple[Evaluation, Evaluation]) -> tuple[bool, ...]:
        evaluation = pair[0]
        return evaluation.dataset != first.dataset, evaluation.protocol != "strict", evaluation.task != "binary"

    return sorted(pairs, key=get_priority)
