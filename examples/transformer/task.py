"""The task: write a string of letters backwards. Lengths differ, so batches are padded."""

import string

import torch
from model import END, PAD, START
from torch import Tensor

SYMBOLS = "_^$" + string.ascii_lowercase  # PAD, START and END come first.
FEWEST_LETTERS, MOST_LETTERS = 8, 20
LONGEST = MOST_LETTERS + 2


def encoded(words: list[str]) -> Tensor:
    """[B, LONGEST]: START, the letters, END and then padding."""
    rows = [[START, *map(SYMBOLS.index, word), END] for word in words]
    return torch.tensor([row + [PAD] * (LONGEST - len(row)) for row in rows])


def decoded(tokens: Tensor) -> str:
    return "".join(SYMBOLS[token] for token in tokens.tolist() if token > END)


def random_words(count: int, generator: torch.Generator) -> list[str]:
    lengths = torch.randint(FEWEST_LETTERS, MOST_LETTERS + 1, (count,), generator=generator)
    letters = torch.randint(END + 1, len(SYMBOLS), (count, MOST_LETTERS), generator=generator)
    return [decoded(row[:length]) for row, length in zip(letters, lengths.tolist(), strict=True)]


def sources_and_targets(words: list[str]) -> tuple[Tensor, Tensor]:
    return encoded(words), encoded([word[::-1] for word in words])
