"""Check a notebook's parameters against its chapter's settings, and fill the rest from the profile."""

import ast
import difflib
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from derm_utils.core.errors import DermError

PROFILES = ("demo", "laptop", "gpu", "paper")


def _split_commas(value: object) -> object:
    return [item.strip() for item in value.split(",")] if isinstance(value, str) else value


type CommaSeparated[Item] = Annotated[
    list[Item], BeforeValidator(_split_commas), Field(min_length=1)
]  # a list, or "a,b,c"


class ChapterSettings(BaseModel):
    """The parameters of every chapter. A chapter adds its own fields in a subclass."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    profile: Literal["demo", "laptop", "gpu", "paper"]
    dataset: str = Field(min_length=1)
    positive: str | None = None
    image_column: str | None = None
    label_column: str | None = None
    group_column: str | None = None
    seed: int = Field(0, ge=0, lt=2**31)
    frozen_batch_size: int | None = Field(None, ge=1)
    report_on: Literal["auto", "this_run"] = "this_run"
    output_dir: Path = Field(default_factory=lambda: make_run_path("notebook"), exclude=True)

    def list_backbones(self) -> list[str]:
        """The pretrained networks that the run loads. Override it to add those that no parameter names."""
        return list(self.get_input_sizes())

    def get_input_sizes(self) -> dict[str, int | None]:
        """The image size, in pixels, of each network that a `backbone`, `backbones` or `extractor` parameter names."""
        values = self.model_dump()
        sizes = dict.fromkeys(values.get("backbones", []), values.get("image_size"))
        for name, size_name in {"backbone": "image_size", "extractor": "extractor_size"}.items():
            if name in values:
                sizes[values[name]] = values.get(size_name)
        return sizes


def format_parameter_value(value: object) -> str:
    """`value` as it would be typed after `derm run -p NAME`."""
    return ", ".join(map(format_parameter_value, value)) if isinstance(value, list | tuple) else str(value)


def make_run_path(name: str) -> Path:
    """An unused path under ./runs that starts with `name`, so that no run overwrites an earlier one."""
    return Path("runs") / f"{name}-{datetime.now():%Y%m%d-%H%M%S-%f}"[:-3]


def make_unknown_name_error(kind: str, name: str, choices: list[str]) -> DermError:
    """The error for a `name` of this `kind` that is not among `choices`, with the closest match as a suggestion."""
    matches = difflib.get_close_matches(name, choices, n=1)
    hint = f" Did you mean {matches[0]!r}?" if matches else ""
    return DermError(f"There is no {kind} {name!r}.{hint} Choose from: {', '.join(choices)}.")


def _list_injected_names(namespace: Mapping[str, Any]) -> list[str]:
    """The names in papermill's injected cell. papermill itself only warns about one that the notebook lacks."""
    cells = [source for source in namespace.get("In", []) if source.startswith("# Parameters\n")]
    nodes = [node for source in cells[-1:] for node in ast.walk(ast.parse(source))]
    return [node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]


def resolve_profile(parameters: Mapping[str, object]) -> str:
    """The profile that `parameters` name. The default is laptop if they name a real dataset, and otherwise demo."""
    default = "demo" if parameters.get("dataset") in (None, "drawn") else "laptop"
    return str(parameters.get("profile") or default)


def read_parameters[Settings: ChapterSettings](
    settings_class: type[Settings], profiles: Mapping[str, Mapping[str, object]], namespace: Mapping[str, Any]
) -> Settings:
    """The settings that a notebook's `globals()` ask for. A parameter left at None takes its profile's value."""
    names = list(settings_class.model_fields)
    for name in _list_injected_names(namespace):
        if name not in names:
            raise make_unknown_name_error("parameter", name, names)
    # Scalars are checked as text, so that a command line and a notebook agree, and True is never taken for 1.
    parameters = {name: namespace[name] for name in names if namespace.get(name) is not None}
    parameters = {name: value if isinstance(value, list | tuple) else str(value) for name, value in parameters.items()}
    profile = str(parameters.setdefault("profile", resolve_profile(parameters)))
    if profile not in profiles:
        raise make_unknown_name_error("profile", profile, list(profiles))
    try:
        return settings_class.model_validate({**profiles[profile], **parameters})
    except ValidationError as error:
        problems = [
            f"Parameter {problem['loc'][0]} = {problem['input']!r}: {problem['msg']}."
            if problem["loc"]
            else problem["msg"]
            for problem in error.errors()
        ]
        raise DermError(" ".join(problems)) from None
