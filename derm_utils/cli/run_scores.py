"""Read the scores that two runs gave to the same cases."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from derm_utils.cli.score_table import ScoreTable
from derm_utils.core.errors import DermError
from derm_utils.data.manifest import format_truncated_list
from derm_utils.data.tasks import get_label_kind
from derm_utils.records.paired_runs import pair_evaluations
from derm_utils.records.record import Evaluation, Prediction, Record
from derm_utils.records.storage import RECORD_NAME, load_record


def _load_run(path: Path) -> Record:
    record_path = path / RECORD_NAME if path.is_dir() else path
    if not record_path.is_file():
        raise DermError(f"{path} is neither a record nor a run directory with a {RECORD_NAME}.")
    return load_record(record_path)


def _name_runs(paths: list[Path]) -> list[str]:
    """Name each run by its directory, or by its file if that has its own name, with parents where names are equal."""
    locations = [(path.parent if path.name == RECORD_NAME else path).resolve() for path in paths]
    for depth in range(1, max(len(location.parts) for location in locations) + 1):
        names = [Path(*location.parts[-depth:]).as_posix().removesuffix(".json.gz") for location in locations]
        if len(set(names)) == len(names):
            return names
    return [f"{location.name.removesuffix('.json.gz')} ({number})" for number, location in enumerate(locations, 1)]


def _select_models(
    pairs: list[tuple[Evaluation, Evaluation]], models: str | None
) -> tuple[tuple[Evaluation, Evaluation], list[str]]:
    """The first of `pairs` that has `models`, and their names. The default is `proposed`, or else all shared ones."""
    shared_names = [[name for name in first.models if name in second.models] for first, second in pairs]
    requested_names = list(dict.fromkeys(name.strip() for name in (models or "proposed").split(",")))
    for pair, names in zip(pairs, shared_names, strict=True):
        if set(requested_names) <= set(names):
            return pair, requested_names
    for pair, names in zip(pairs, shared_names, strict=True):
        if models is None and names:
            return pair, names
    choices = format_truncated_list(dict.fromkeys(name for names in shared_names for name in names), 30) or "none"
    raise DermError(f"No test set has {models or 'a model of the same name'} in both runs. Shared models: {choices}.")


def _select_positive_classes(classes: list[str], positive: str | None) -> list[int]:
    if positive is not None:
        names = [name.strip() for name in positive.split(",")]
        if not set(names) < set(classes):
            raise DermError(f"--positive {positive!r} must name some, but not all, of: {', '.join(classes)}.")
        return [index for index, name in enumerate(classes) if name in names]
    if len(classes) == 2:
        return [1]
    if indices := [index for index, name in enumerate(classes) if get_label_kind(name) == "melanoma"]:
        return indices
    raise DermError(f"The runs have {len(classes)} classes: {', '.join(classes)}. Name the positive with --positive.")


def _binarize_evaluation(evaluation: Evaluation, models: list[str], positive_classes: list[int]) -> Evaluation:
    """`evaluation` of `models` alone, with the classes `positive_classes` against the rest."""
    predictions = {}
    for name in models:
        score = evaluation.models[name].score
        if score.ndim == 2:
            score = score[:, positive_classes].sum(1)
        elif positive_classes == [0]:
            score = 1 - score
        predictions[name] = Prediction(score, np.isin(evaluation.models[name].predicted, positive_classes))
    return replace(evaluation, label=np.isin(evaluation.label, positive_classes).astype(np.int64), models=predictions)


def read_run_scores(
    paths: list[Path], models: str | None, protocol: str | None, positive: str | None
) -> tuple[ScoreTable, list[tuple[str, str]]]:
    """The scores of the two runs at `paths` on one test set that they share, and the pairs of names to test.

    `models` and `positive` list model and class names, separated by commas. `protocol` defaults to `strict`, where
    the runs have it. One model is named by its run, and several as RUN/MODEL.
    """
    records = [_load_run(path) for path in paths]
    pairs = pair_evaluations(*records)
    protocols = list(dict.fromkeys(first.protocol for first, _ in pairs))
    if protocol not in (None, *protocols):
        raise DermError(f"--protocol {protocol!r} is not among the runs' shared protocols: {', '.join(protocols)}.")
    pair, model_names = _select_models([pair for pair in pairs if protocol in (None, pair[0].protocol)], models)
    first = pair[0]
    positive_classes = _select_positive_classes(first.classes, positive)
    evaluations = [_binarize_evaluation(evaluation, model_names, positive_classes) for evaluation in pair]
    runs = dict(zip(_name_runs(paths), evaluations, strict=True))
    sources = {
        f"{run}/{model}" if len(model_names) > 1 else run: (evaluation, model)
        for model in model_names
        for run, evaluation in runs.items()
    }

    notes = [f"Compared: {format_truncated_list(model_names)}, on {first.dataset}, under protocol {first.protocol}."]
    if len({record.provenance.get("method_hash") for record in records} - {None}) > 1:
        notes.append("The runs' method cells differ.")
    first_parameters, second_parameters = (record.provenance.get("parameters", {}) for record in records)
    if records[0].chapter == records[1].chapter:
        notes += [
            f"Parameter {name}: {value} against {second_parameters[name]}."
            for name, value in first_parameters.items()
            if name != "report_on" and second_parameters.get(name, value) != value
        ]
    if any(record.drawn for record in records):
        notes.append("The images are synthetic, so these results say nothing about melanoma.")
    table = ScoreTable(
        label=evaluations[0].label,
        scores={name: evaluation.models[model].score for name, (evaluation, model) in sources.items()},
        group=first.group,
        group_column="group",
        positive_labels=[name for index, name in enumerate(first.classes) if index in positive_classes],
        negative_labels=[name for index, name in enumerate(first.classes) if index not in positive_classes],
        notes=notes,
        ranking_scores={name: evaluation.get_ranking_score(model) for name, (evaluation, model) in sources.items()},
        decisions={name: evaluation.models[model].predicted for name, (evaluation, model) in sources.items()},
    )
    names = list(sources)
    return table, list(zip(names[::2], names[1::2], strict=True))
