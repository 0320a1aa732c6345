"""Damages what a mask's pickle holds. Loading it must give a sound mask or a ValueError.

The pickle opcodes stay whole: decoding them is Python's job, and damaged ones can call anything.
"""

import pickle
import sys

import atheris
import numpy as np

with atheris.instrument_imports(include=["maskfuse"]):
    from soundness import check_sound

    import maskfuse as mf
    from maskfuse.masks.mask import restore

FLAGS = np.arange(64).reshape(8, 8) % 3 > 0
MASKS = [
    mf.subsequent_mask(8) & mf.padding_mask(FLAGS[:2] * 7),
    (mf.causal() | mf.prefix([1, 2])).at([0, 1]) & ~mf.chunks(3),
    mf.per_head([mf.window(2, 1), mf.tree([-1, 0, 0])]),
    mf.padding([3, 8], queries=[1, 2]) | mf.padding(keep=FLAGS[:2], queries=FLAGS[2:4]),
    mf.documents(FLAGS[:2] * 1) | mf.documents(position_ids=FLAGS[:2] * 1),
    mf.documents(lengths=[3, 4]) & mf.documents(cu_seqlens=[0, 2, 8]),
    mf.blocks(FLAGS, 2) | mf.from_dense(FLAGS),
    mf.neighborhood((2, 4), 2) | mf.window(1, dilation=2).select(9, 9, slice(8), slice(1, 9)),
    mf.causal() & mf.documents(lengths=[3, 4], lengths_q=[1, 7]),
]
STATES = [
    *(mask.__reduce__()[1] for mask in MASKS),
    (1, ("and", ("subsequent_mask", 8), ("not", ("padding_mask", FLAGS[:2] * 7, 0)))),
    (1, ("per_head", ("at", ("window", 2, 1), [0, 1]), ("tree", np.array([-1, 0, 0])))),
    (1, ("or", ("blocks", FLAGS, 2), ("bits", np.packbits(FLAGS).tobytes(), (8, 8)))),
]
CYCLE = ["not"]
CYCLE.append(CYCLE)
JUNK = [
    *(
        None,
        True,
        -1,
        0,
        9,
        2**27,
        2**31,
        2**63 - 1,
        -(2**63),
        2**64,
        0.5,
        np.nan,
        1j,
        b"",
        b"\xff",
    ),
    *("", "and", "at", "bits", "function", "scanned", "tree", "per_head", "blocks", "documents"),
    *((), [], {}, [[]], [-1], [2**62] * 2, (0, 2**40), (-8, -8), (2**40, 0, 2**20), CYCLE, len),
    *(np.array(1), np.zeros((0, 8), int), np.zeros((2**16, 0), int), np.ones((1,) * 5), FLAGS.T),
    *(np.array(["a"]), np.array([None]), np.ones(8, ">i4"), np.ones((2, 8), np.complex64)),
]


def damaged(value, data):
    """The value with one part replaced, dropped or doubled."""
    if isinstance(value, bytes) and data.ConsumeBool():
        at = data.ConsumeIntInRange(0, len(value))
        return value[:at] + data.ConsumeBytes(data.ConsumeIntInRange(0, 3)) + value[at + 1 :]
    if not isinstance(value, tuple | list) or not value or data.ConsumeIntInRange(0, 4) == 0:
        other = data.PickValueInList(STATES)[1]
        return data.PickValueInList([*JUNK, other, [value], data.ConsumeInt(1)])
    items = list(value)
    at = data.ConsumeIntInRange(0, len(items) - 1)
    copies = data.PickValueInList([None] * 6 + [0, 2])
    items[at : at + 1] = [damaged(items[at], data)] if copies is None else [items[at]] * copies
    return type(value)(items)


def load_damaged(raw):
    data = atheris.FuzzedDataProvider(raw)
    state = data.PickValueInList(STATES)
    for _ in range(data.ConsumeIntInRange(1, 3)):
        state = tuple(damaged(part, data) if data.ConsumeBool() else part for part in state)
    try:
        mask = restore(*pickle.loads(pickle.dumps(state)))
    except ValueError:
        return
    check_sound(mask)


atheris.Setup(sys.argv, load_damaged)
atheris.Fuzz()
