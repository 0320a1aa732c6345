import pickle

import numpy as np

import maskfuse as mf


def check_sound(mask):
    """At 8 tokens the mask is refused, or all its readings agree, also after another pickling."""
    repr(mask)
    copy = pickle.loads(pickle.dumps(mask & mask | mask))
    try:
        dense = mask.dense(8, 8)
    except ValueError:
        return
    assert mask.count(8, 8) == dense.sum()
    assert np.array_equal(copy.dense(8, 8), dense)
    zeros = np.zeros((*dense.shape[:3], 1), np.float32)
    values = zeros + np.eye(8, dtype=np.float32)
    assert np.array_equal(mf.attention(zeros, zeros, values, mask) > 0, dense)
