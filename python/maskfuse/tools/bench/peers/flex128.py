"""FlexAttention at its default block size only: one compilation for a problem, and not three."""

from maskfuse.tools.bench.contest import Forms
from maskfuse.tools.bench.peers import flex
from maskfuse.tools.bench.problem import Problem


def forms(problem: Problem) -> Forms:
    return flex.forms(problem, block_sizes=[128])
