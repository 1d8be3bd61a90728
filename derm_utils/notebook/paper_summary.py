"""The top of a paper's chapter: its citation, and the verdicts on its leading score and its leading gain."""

import html

import pandas as pd
from IPython.display import HTML, display

from derm_utils.claims.papers import Paper, load_paper
from derm_utils.notebook.claim_list import describe_claim, format_claim_values, load_claims

_QUESTIONS = {"score": "Does its score reproduce?", "gain": "Does its idea help?"}


def _render_citation(paper: Paper) -> str:
    parts = [f"<cite><b>{html.escape(paper.title)}</b></cite>"] if paper.title else []
    parts += [html.escape(text.removesuffix(".")) for text in (paper.authors, paper.publisher, paper.note) if text]
    links = {"Read the paper": paper.url, "The authors' code": paper.code}
    parts += [f'<a href="{html.escape(url)}">{title}</a>' for title, url in links.items() if url]
    return f"<p>{'. '.join(parts)}.</p>" if parts else ""


def _render_lead_claim(claim: pd.Series) -> str:
    published, estimate = format_claim_values(claim)
    verdict = f"<span class='derm-verdict'>{claim['verdict'].capitalize()}</span>"
    if claim["kind"] == "gain" and claim["verdict"] not in ("inconclusive", "not attempted") and claim["reason"]:
        verdict += " in our run, which deviates from the paper"
    elif claim["kind"] == "gain" and claim["verdict"] == "inconclusive":
        verdict += f": {html.escape(claim['reason'].split('; ')[-1])}"
    return (
        f"<li><b>{_QUESTIONS[claim['kind']]} {verdict}.</b> "
        f"{html.escape(describe_claim(claim))}: published {published}{f', ours {estimate}' if estimate else ''}.</li>"
    )


def show_paper_summary(chapter: str) -> None:
    """Show the citation of the paper that `chapter` reproduces, and the verdicts on its leading score and gain."""
    claims = load_claims(chapter)
    items = "".join(_render_lead_claim(claim) for _, claim in claims.query("headline == 'lead'").iterrows())
    counts = claims.query("kind == 'score'")["verdict"].value_counts()
    summary = ""
    if len(counts):
        summary = (
            f"<p>Its {counts.sum()} headline scores: {', '.join(f'{count} {name}' for name, count in counts.items())}. "
            "Our values are from recorded runs on real images, with 95% intervals.</p>"
        )
    citation = _render_citation(load_paper(chapter))
    if citation or summary:
        display(HTML(f'<div class="derm derm-summary">{citation}<ul>{items}</ul>{summary}</div>'))
