"""What limits a run's verdicts: its deviations from the paper, and its validity checks.

Both are stored as ordinary tables of the record, so the record format is unchanged.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from derm_utils.core.settings import make_unknown_name_error
from derm_utils.records.record import Record

DEVIATION_KINDS = {
    "reduced": "less than the paper states",
    "substituted": "another dataset, network or algorithm",
    "assumed": "the paper is silent, and the choice is ours",
}
_DEVIATION_TABLE = "deviations"
_CHECK_TABLE = "validity_checks"


@dataclass(frozen=True)
class Deviation:
    """One difference between a run and its paper.

    `kind` is "reduced", "substituted" or "assumed", or None if the record does not say. `alternative="longer"` means
    that the record also has the model `proposed_longer`, which made a second, more favourable choice. `command` removes
    the deviation; the default is a run of the `paper` profile. `models` limits it to claims about those models; the
    default is all claims.
    """

    kind: str | None
    description: str
    alternative: str | None = None
    command: str | None = None
    models: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.kind is not None and self.kind not in DEVIATION_KINDS:
            raise make_unknown_name_error("kind of deviation named", self.kind, list(DEVIATION_KINDS))


@dataclass(frozen=True)
class ValidityCheck:
    """Whether an implementation works well enough to test its paper's idea, on training and validation data only.

    `detail` gives the measured values. `follows_from_equations` means that a failure was shown to follow from the
    paper's printed equations. `models` limits the check to claims that involve those models; the default is all claims.
    """

    name: str
    passed: bool
    detail: str
    follows_from_equations: bool = False
    models: Sequence[str] = ()


def build_condition_tables(deviations: Sequence[Deviation], checks: Sequence[ValidityCheck]) -> dict[str, pd.DataFrame]:
    """The tables that store `deviations` and `checks` in a record, without any that would be empty."""
    deviation_rows = [
        {"kind": item.kind, "description": item.description, "alternative": item.alternative, "command": item.command}
        | {"models": " ".join(item.models)}
        for item in deviations
    ]
    check_rows = [
        {
            "name": check.name,
            "passed": bool(check.passed),
            "detail": check.detail,
            "follows_from_equations": bool(check.follows_from_equations),
            "models": " ".join(check.models),
        }
        for check in checks
    ]
    tables = {_DEVIATION_TABLE: deviation_rows, _CHECK_TABLE: check_rows}
    return {name: pd.DataFrame(rows) for name, rows in tables.items() if rows}


def get_deviations(record: Record) -> list[Deviation]:
    """The deviations of `record`. Those that it stores only as text have no kind."""
    details = {}
    for _, row in record.tables.get(_DEVIATION_TABLE, pd.DataFrame()).iterrows():
        fields = row.dropna()
        details[row["description"]] = Deviation(
            fields.get("kind"),
            row["description"],
            fields.get("alternative"),
            fields.get("command"),
            tuple(row["models"].split()),
        )
    return [details.get(description, Deviation(None, description)) for description in record.departures]


def get_validity_checks(record: Record) -> list[ValidityCheck]:
    """The validity checks that `record` stores."""
    return [
        ValidityCheck(row.name, row.passed, row.detail, row.follows_from_equations, tuple(row.models.split()))
        for row in record.tables.get(_CHECK_TABLE, pd.DataFrame()).itertuples()
    ]
