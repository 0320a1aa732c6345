"""FlexAttention at its default block size only: one compilation for a problem, and not three."""

from maskfuse.bench.contest import Forms
from maskfuse.bench.peers import flex
from maskfuse.bench.problem import Problem


def forms(problem: Problem) -> Forms:
    return flex.forms(problem, block_sizes=[128])
