"""The list of claims: each published score and gain beside our estimate, with its verdict and the reason."""

import html
from collections.abc import Sequence

import pandas as pd
from IPython.display import HTML, display

from derm_utils.claims.headlines import compute_claims
from derm_utils.claims.rules import TOLERANCES
from derm_utils.core.cells import read_chapter_title
from derm_utils.core.formatting import METRIC_TITLES, format_estimate, format_number
from derm_utils.data.catalog import DATASET_TITLES
from derm_utils.notebook.display import render_caption_html, render_text_html, show_markdown
from derm_utils.notebook.sources import PUBLISHED

_CAPTION = (
    "Our values are from recorded runs, with 95% intervals. Scores are judged under the paper protocol, and gains "
    f"under strict. {TOLERANCES}"
)


def load_claims(chapter: str | None = None) -> pd.DataFrame:
    """`compute_claims` for `chapter` (default: all papers), with each chapter's title in the column `title`."""
    claims = compute_claims([chapter] if chapter else None)
    return claims.assign(title=claims["paper"].map({name: read_chapter_title(name) for name in set(claims["paper"])}))


def describe_claim(claim: pd.Series) -> str:
    """What a row of `compute_claims` is about, such as "AUC on HAM10000"."""
    metric = METRIC_TITLES.get(claim["metric"], claim["metric"])
    dataset = DATASET_TITLES.get(claim["dataset"], claim["dataset"])
    subject = f"{metric} {'gain on' if claim['kind'] == 'gain' else 'on'} {dataset}"
    subject += ", multiclass" if claim["task"] == "multiclass" else ""
    return f"{subject} ({claim['description']})" if claim["kind"] == "gain" else subject


def format_claim_values(claim: pd.Series) -> tuple[str, str]:
    """The published value of a row of `compute_claims`, and our estimate, which is empty if there is none."""
    digits = 4 if claim["published"] < 0.01 else 3
    estimate = (
        "" if pd.isna(claim["value"]) else format_estimate(claim["value"], claim["ci_low"], claim["ci_high"], digits)
    )
    return format_number(claim["published"], digits), estimate


def _render_row(claim: pd.Series, classes: str, has_paper: bool) -> str:
    published, estimate = format_claim_values(claim)
    explanation = claim["explanation"].removeprefix(f"{claim['description']}, under strict, over ")
    if explanation != claim["explanation"]:
        explanation = f"Over {explanation}"
    explanation = render_text_html(f"{explanation} Published in: {claim['where']}.")
    verdict = f"<details><summary><b>{claim['verdict']}</b></summary>{explanation}</details>"
    name = html.escape((f"{claim['title']}: " if has_paper else "") + describe_claim(claim))
    cells = [name, verdict, published, estimate.replace(" to ", "&nbsp;to&nbsp;")]
    return f'<tr class="{classes}">{"".join(f"<td>{cell}</td>" for cell in cells)}</tr>'


def _render_filter(name: str, options: Sequence[str]) -> str:
    """A select element, and the CSS that hides the rows without the selected option's class. It needs no script."""
    items = "".join(f'<option class="{name}-{i}">{html.escape(option)}</option>' for i, option in enumerate(options))
    rules = ",".join(
        f".derm-claims:has(option.{name}-{i}:checked) tbody tr:not(.{name}-{i})" for i in range(len(options))
    )
    select = f'<select aria-label="Filter by {name}"><option>All</option>{items}</select>'
    return f"<style>{rules}{{display:none}}</style><label>{name.capitalize()} {select}</label> "


def render_claims_html(claims: pd.DataFrame) -> str:
    """`claims`, from `load_claims`, as a table with a filter for the paper and the verdict where they vary."""
    codes = {}
    filters = ""
    for name, column in {"paper": "title", "verdict": "verdict"}.items():
        indices, options = pd.factorize(claims[column])
        if len(options) > 1:
            codes[name] = indices
            filters += _render_filter(name, options)
    rows = "".join(
        _render_row(claim, " ".join(f"{name}-{codes[name][index]}" for name in codes), "paper" in codes)
        for index, (_, claim) in enumerate(claims.iterrows())
    )
    header = "".join(f"<th>{name}</th>" for name in ("Claim", "Verdict (open it for the reason)", "Published", "Ours"))
    caption = render_caption_html(_CAPTION, [*claims.dropna(subset="value")["dataset"], PUBLISHED])
    table = f'<table class="derm"><thead><tr>{header}</tr></thead><tbody>{rows}</tbody></table>'
    return (
        f'<figure class="derm derm-table derm-claims"><figcaption>{caption}</figcaption>{filters}'
        f'<div class="derm-scroll" style="overflow-x: auto">{table}</div></figure>'
    )


def show_paper_verdicts(chapter: str) -> None:
    """Show every claimed gain and headline score of the paper that `chapter` reproduces, with its verdict."""
    claims = load_claims(chapter).sort_values(["kind", "headline"], kind="stable")
    if len(claims):
        display(HTML(render_claims_html(claims)))
    else:
        show_markdown(f"The book lists no claims for `{chapter}`. They go into `book/results/`.")


def show_claims_list() -> None:
    """Show the claims of all the papers in one table, which the reader can filter by paper and verdict."""
    display(HTML(render_claims_html(load_claims())))
