"""The `derm` command."""

import argparse
import importlib
import pkgutil
import sys
from collections.abc import Sequence

from derm_utils.cli import commands
from derm_utils.core.errors import DermError
lazy from derm_utils.runner.failures import format_error


def build_parser() -> argparse.ArgumentParser:
    """The parser of every command in `derm_utils.cli.commands`."""
    parser = argparse.ArgumentParser(
        prog="derm", description="Build and run the melanoma reproducibility book. For teaching, not diagnosis."
    )
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in pkgutil.iter_modules(commands.__path__):
        importlib.import_module(f"{commands.__name__}.{module.name}").add_parser(subparsers)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line `argv` (default: the process's), and return the exit status."""
    # nbformat imports this optional IRI checker if JupyterLab has installed it, and it takes two seconds to load.
    sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]
    args = build_parser().parse_args(argv)
    try:
        return args.handler(args) or 0
    except BrokenPipeError:  # as in `derm results | head`
        return 0
    except (DermError, OSError) as error:
        print(f"derm: {format_error(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("derm: interrupted. Finished work is cached: run the command again to resume.", file=sys.stderr)
        return 130
