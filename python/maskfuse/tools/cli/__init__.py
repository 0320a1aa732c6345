"""The command `maskfuse`.

Each subcommand is a module here. Its docstring is its help, `add_arguments(parser)` declares its
options, and `run(arguments)` returns the exit status. It imports optional packages inside `run`.
"""

import argparse
import os
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import NoReturn

from maskfuse._extras import MissingExtraError
from maskfuse._printable import printable
from maskfuse.tools.cli import audit, bench, demo, show

_SUBCOMMANDS: tuple[ModuleType, ...] = (demo, show, audit, bench)

# Status 1 is left to the subcommands, for "it ran, and found a fault".
_COULD_NOT_RUN = 2
_INTERRUPTED = 130
_PIPE_CLOSED = 141


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(_COULD_NOT_RUN, f"{self.prog}: {printable(message)} (see {self.prog} --help)\n")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="maskfuse", description="Attention masks, and fused attention on them.")
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for module in _SUBCOMMANDS:
        description = module.__doc__ or ""
        subparser = subparsers.add_parser(
            module.__name__.rpartition(".")[2],
            help=description.partition("\n")[0],
            description=description,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        module.add_arguments(subparser)
        subparser.set_defaults(run=module.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command line. Returns 0, 1 if it found a fault, or 2 if it could not run."""
    arguments = _parser().parse_args(argv)
    try:
        status: int = arguments.run(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        # Python flushes once more as it exits, and would complain of the same pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except (ValueError, TypeError, OSError, MemoryError, MissingExtraError) as error:
        message = printable(" ".join(str(error).split())) or type(error).__name__
        print(f"maskfuse {arguments.command}: {message}", file=sys.stderr)
        return _COULD_NOT_RUN
    return status
