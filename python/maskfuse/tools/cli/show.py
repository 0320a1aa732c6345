"""Draw a mask, in the terminal or into an image.

The expression is written as in Python, from the mask constructors, &, |, ~, .at() and .select(),
with numbers and lists as arguments. It is parsed, never run. Queries go down and keys across.

examples:
  maskfuse show causal
  maskfuse show "mf.causal() & mf.window(3)" --size 12
  maskfuse show "causal() & padding([6, 4], side='left')"
  maskfuse show "causal() & (window(4095) | prefix([4]))" --size 65536 --output sinks.png
"""

import argparse
from pathlib import Path

from maskfuse.tools.show.expression import parse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("expression", metavar="EXPRESSION")
    add("--size", type=int, metavar="N", help="keys, and queries (default: to suit the mask)")
    add("--queries", type=int, metavar="N", help="queries, if not as many as keys")
    add("--sample", type=int, metavar="B", help="only this sample")
    add("--head", type=int, metavar="H", help="only this head")
    add("-o", "--output", type=Path, metavar="FILE", help="write a .png, .svg or .pdf instead")


def run(arguments: argparse.Namespace) -> int:
    mask = parse(arguments.expression)
    lengths = (arguments.queries, arguments.size)
    chosen = {"sample": arguments.sample, "head": arguments.head}
    if arguments.output is None:
        mask.show(*lengths, **chosen)
    elif arguments.output.suffix.lower() in (".png", ".svg", ".pdf"):
        mask.plot(*lengths, **chosen).savefig(arguments.output, dpi=150)
    else:
        raise ValueError(f"--output is {arguments.output}; it must end in .png, .svg or .pdf")
    return 0
