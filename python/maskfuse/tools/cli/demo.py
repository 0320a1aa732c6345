"""Walk through a Transformer's three masks on padded sentences.

It needs only NumPy. The exit status is 1 if a hidden token changes a result.
"""

import argparse
import textwrap
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

import maskfuse as mf
from maskfuse.tools.bench.timing import race

Array = NDArray[Any]

_SOURCES = ("der hund schläft unter dem alten baum", "wir lesen ein buch", "guten morgen")
_TARGETS = ("<s> the dog sleeps under the old tree", "<s> we read a book", "<s> good morning")
_HEADS, _HEAD_SIZE = 8, 64
_LONG_BATCH, _LONG_SOURCE, _LONG_TARGET = 8, 512, 384
_WIDTH = 78


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has no options."""


def run(arguments: argparse.Namespace) -> int:
    _heading("1. Sentences are padded to one length with token 0")
    source, target = _padded("source", _SOURCES), _padded("target", _TARGETS)

    _heading("2. Each attention site has its mask")
    _say("Queries run down and keys across. ■ is visible.")
    reasons = {
        "encoder": "Encoder: the source reads itself, and not its padding.",
        "decoder": "Decoder: training feeds in the whole target at once, so a position that saw "
        "later words would just copy its answer.",
        "cross": "Cross: every target position reads the whole real source.",
    }
    for name, (queries, keys, mask) in _sites(source, target).items():
        _say(reasons[name])
        print()
        mask.show(queries.shape[1], keys.shape[1])

    _heading("3. What is hidden has no effect")
    sealed = _spoil_what_is_hidden(source, target)

    _heading("4. And it costs nothing")
    _time_long_sentences()
    _say('Next, try: maskfuse show "causal() & window(3)", or maskfuse bench')
    return 0 if sealed else 1


def _sites(source: Array, target: Array) -> dict[str, tuple[Array, Array, mf.Mask]]:
    """The tokens of each site's queries and keys, and its mask."""
    subsequent = mf.subsequent_mask(target.shape[1])
    return {
        "encoder": (source, source, mf.padding_mask(source)),
        "decoder": (target, target, mf.padding_mask(target) & subsequent),
        "cross": (target, source, mf.padding_mask(source)),
    }


def _textbook(q: Array, k: Array, v: Array, fill: Array) -> Array:
    """softmax(Q Kᵀ / √d + M) V, in place wherever NumPy allows."""
    scores: Array = (q * q.shape[3] ** -0.5) @ k.swapaxes(2, 3)
    scores += fill
    scores -= scores.max(-1, keepdims=True)
    np.exp(scores, out=scores)
    return np.asarray(scores @ v / scores.sum(-1, keepdims=True))


def _fill(mask: mf.Mask) -> Array:
    """The textbook's M."""
    return np.where(np.asarray(mask)[:, None], np.float32(0), np.float32(-1e9))


def _projected(queries: Array, keys: Array) -> tuple[Array, Array, Array]:
    """q, k and v, [B, H, L, D], from a random embedding of each token."""
    shape = (3, max(queries.max(), keys.max()) + 1, _HEADS, _HEAD_SIZE)
    table = np.random.default_rng(0).standard_normal(shape, np.float32)
    q, k, v = (table[n, tokens].swapaxes(1, 2) for n, tokens in enumerate([queries, keys, keys]))
    return q, k, v


def _padded(name: str, sentences: tuple[str, ...]) -> Array:
    ids: dict[str, int] = {}
    rows = [[ids.setdefault(word, len(ids) + 1) for word in s.split()] for s in sentences]
    tokens = np.array([row + [0] * (max(map(len, rows)) - len(row)) for row in rows])
    print()
    for index, (sentence, row) in enumerate(zip(sentences, tokens, strict=True)):
        print(f"  {name} {index}  {sentence:40}" + "".join(f"{token:3}" for token in row))
    return tokens


def _spoil_what_is_hidden(source: Array, target: Array) -> bool:
    _say(
        "Each site runs on its sentences, then again with NaN in the hidden keys and values. "
        "The textbook formula, which adds -1e9 to hidden scores, takes the same test."
    )
    print(f"\n  {'site':9}{'NaN is put in':26}{'maskfuse':17}textbook")
    sites, seen = _sites(source, target), 3
    trials: list[tuple[str, str, Array, int | None]] = [
        (name, "the padding", keys == 0, None) for name, (_, keys, _) in sites.items()
    ]
    trials.append(("decoder", "the future of position 2", np.arange(target.shape[1]) >= seen, seen))
    sealed, difference = True, 0.0
    for name, where, hidden, rows in trials:
        queries, keys, mask = sites[name]
        q, k, v = _projected(queries, keys)
        spoiled = [np.where(hidden[..., None, :, None], np.nan, array) for array in (k, v)]
        calls = (partial(mf.attention, mask=mask), partial(_textbook, fill=_fill(mask)))
        clean = [call(q, k, v)[:, :, :rows] for call in calls]
        after = [call(q, *spoiled)[:, :, :rows] for call in calls]
        print(f"  {name:9}{where:26}{_change(clean[0], after[0]):17}{_change(clean[1], after[1])}")
        sealed &= clean[0].tobytes() == after[0].tobytes()
        difference = max(difference, np.abs(clean[0] - clean[1]).max())
    _say(f"Without the NaN, the two differ by at most {difference:.0e}.")
    return sealed


def _change(before: Array, after: Array) -> str:
    if before.tobytes() == after.tobytes():
        return "the same bits"
    return f"{np.mean(before != after):.0%} of outputs spoiled"


def _time_long_sentences() -> None:
    _say(
        f"The same sites with {_LONG_BATCH} texts of up to {_LONG_SOURCE} source and "
        f"{_LONG_TARGET} target tokens: {_HEADS} heads of {_HEAD_SIZE}, float32, "
        f"{mf.get_num_threads()} threads, median times."
    )
    shares = np.linspace(1, 0.1, _LONG_BATCH)[:, None]
    source, target = (
        np.arange(1, n + 1) * (np.arange(n) < shares * n) for n in (_LONG_SOURCE, _LONG_TARGET)
    )
    print(f"\n  {'site':9}{'visible':>8}{'textbook':>12}{'maskfuse':>12}{'speed':>9}")
    for name, (queries, keys, mask) in _sites(source, target).items():
        arrays = _projected(queries, keys)
        calls = {
            "textbook": partial(_textbook, *arrays, _fill(mask)),
            "maskfuse": partial(mf.attention, *arrays, mask),
        }
        theirs, ours = race(calls, seconds=0.1).values()
        visible = np.mean(np.asarray(mask))
        times = f"{1e3 * theirs:9.1f} ms{1e3 * ours:9.1f} ms"
        print(f"  {name:9}{visible:8.0%}{times}{theirs / ours:8.1f}x", flush=True)


def _heading(text: str) -> None:
    print(f"\n{text}\n{'─' * len(text)}")


def _say(text: str) -> None:
    print("\n" + textwrap.fill(text, _WIDTH))
