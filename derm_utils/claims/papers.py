"""A paper's citation, its claimed gains and our readings of its metrics, from book/results/CHAPTER/paper.toml."""

import tomllib
from typing import Literal

from pydantic import BaseModel, Field, ValidationError

from derm_utils.core.errors import DermError
from derm_utils.core.paths import get_results_directory

_FILE_NAME = "paper.toml"
_URL_PATTERN = r"^https?://"


class Comparison(BaseModel, extra="forbid", frozen=True):
    """Two of a record's models, `model` and its `control`, and the `metric` that compares them."""

    dataset: str
    task: Literal["binary", "multiclass"] = "binary"
    metric: str
    model: str = "proposed"
    control: str = "control"


class ClaimedGain(Comparison, frozen=True):
    """The amount `value` by which a paper reports that `model` improves on `control`."""

    description: str
    value: float = Field(gt=0)
    where: str
    lead: bool = False


class MetricReading(BaseModel, extra="forbid", frozen=True):
    """The `record_metric` that judges a published `metric`, on one `dataset` or by default on all."""

    metric: str
    record_metric: str
    why: str
    dataset: str | None = None


class UnverifiedClaim(BaseModel, extra="forbid", frozen=True):
    """The scores of one `dataset` and `task`, whose experiment we could not read. A miss never counts against them."""

    dataset: str
    task: Literal["binary", "multiclass"] = "binary"
    why: str


class Paper(BaseModel, extra="forbid", frozen=True):
    """The contents of a paper.toml file."""

    title: str | None = None
    authors: str | None = None
    publisher: str | None = None
    url: str | None = Field(None, pattern=_URL_PATTERN)
    code: str | None = Field(None, pattern=_URL_PATTERN)
    note: str | None = None
    gains: tuple[ClaimedGain, ...] = Field((), alias="gain")
    readings: tuple[MetricReading, ...] = Field((), alias="reading")
    unverified: tuple[UnverifiedClaim, ...] = ()

    def get_reading(self, dataset: str, metric: str) -> MetricReading | None:
        """The reading of `metric` on `dataset`, or None if it has its usual meaning."""
        return next((item for item in self.readings if item.metric == metric and item.dataset in (None, dataset)), None)


def load_paper(chapter: str) -> Paper:
    """The paper that `chapter` reproduces. It is empty if the chapter has no paper.toml."""
    path = get_results_directory() / chapter / _FILE_NAME
    if not path.exists():
        return Paper.model_validate({})
    try:
        return Paper.model_validate(tomllib.loads(path.read_text("utf-8-sig")))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise DermError(f"{path} is not valid TOML: {error}.") from error
    except ValidationError as error:
        problems = "; ".join(f"{'.'.join(map(str, item['loc']))}: {item['msg']}" for item in error.errors())
        raise DermError(f"{path} has invalid fields. {problems}.") from error


def list_described_papers() -> list[str]:
    """The chapters that have a paper.toml."""
    return sorted(path.parent.name for path in get_results_directory().glob(f"*/{_FILE_NAME}"))
