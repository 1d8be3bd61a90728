"""`derm claims`: print each paper's headline scores and claimed gains, with their verdicts."""

import argparse
import textwrap

lazy import pandas as pd

from derm_utils.cli.subparsers import Subparsers
lazy from derm_utils.claims.headlines import compute_claims, list_papers
lazy from derm_utils.core.formatting import format_estimate, print_csv
lazy from derm_utils.core.settings import make_unknown_name_error

CSV_COLUMNS = ["paper", "dataset", "kind", "metric", "published", "value", "ci_low", "ci_high", "verdict", "reason"]


def add_parser(commands: Subparsers) -> None:
    """Add `derm claims` to `commands`."""
    parser = commands.add_parser("claims", help="list the papers' claims, with our estimates and verdicts")
    parser.add_argument("papers", metavar="CHAPTER", nargs="*", help="the papers' chapters (default: all)")
    parser.add_argument("--csv", action="store_true", help="print one row for each claim")
    parser.set_defaults(handler=_print_claims)


def _format_claim(claim: pd.Series) -> str:
    estimate = "" if pd.isna(claim["value"]) else format_estimate(claim["value"], claim["ci_low"], claim["ci_high"])
    name = f"{claim['metric']} gain" if claim["kind"] == "gain" else claim["metric"]
    return f"  {name:<14} published {claim['published']:<8g} ours {estimate:<26} {claim['verdict']}"


def _print_claims(args: argparse.Namespace) -> None:
    for paper in args.papers:
        if paper not in list_papers():
            raise make_unknown_name_error("paper named", paper, list_papers())
    claims = compute_claims(list(dict.fromkeys(args.papers)))
    claims["source"] = claims["where"] + claims["task"].map({"multiclass": ", multiclass"}).fillna("")
    if args.csv:
        reasons = [f"{claim.source}. {claim.explanation}".strip() for claim in claims.itertuples()]
        print_csv(claims.assign(reason=reasons)[CSV_COLUMNS])
        return
    for (paper, dataset, source), rows in claims.groupby(["paper", "dataset", "source"], sort=False):
        print(f"{paper} on {dataset} ({source})")
        for explanation, group in rows.groupby("explanation", sort=False):
            print(*(_format_claim(claim) for _, claim in group.iterrows()), sep="\n")
            if explanation:
                print(textwrap.indent(textwrap.fill(explanation, 100, break_on_hyphens=False), " " * 4))
        print()
    for kind, rows in claims.groupby("kind", sort=False):
        counts = ", ".join(f"{count} {verdict}" for verdict, count in rows["verdict"].value_counts().items())
        print(f"{str(kind).capitalize()}s: {counts}.")
    print("Brackets hold 95% intervals." if len(claims) else "The book lists no claims.")
