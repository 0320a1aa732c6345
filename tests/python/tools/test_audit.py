"""`audit` on a small NumPy Transformer with planted faults."""

import numpy as np
import pytest
import torch

import maskfuse as mf

B, L, D = 3, 10, 6
X = np.random.default_rng(0).standard_normal((B, L, D)).astype(np.float32)
CAUSAL = np.tri(L, dtype=bool)
LENGTHS = [10, 6, 3]
REAL = np.arange(L) < np.array(LENGTHS)[:, None]


def model(visible, layers=1):
    """Textbook attention, which spreads an empty row over every key."""

    def fn(x):
        for _ in range(layers):
            scores = np.where(visible, x @ x.swapaxes(1, 2) / (4 * D), np.float32(-1e9))
            weights = np.exp(scores - scores.max(-1, keepdims=True))
            x = (x + weights / weights.sum(-1, keepdims=True) @ x) / 2
        return x

    return fn


def found(report):
    return {(leak.batch, leak.query, leak.key_batch, leak.key) for leak in report.leaks}


def within_samples(pairs):
    return {(b, q, b, k) for b, q, k in np.argwhere(np.broadcast_to(pairs, (B, L, L))).tolist()}


def test_a_sound_model_passes(capsys):
    report = mf.audit(model(CAUSAL & REAL[:, None], 3), X, mf.causal() & mf.padding(LENGTHS))
    assert report.ok
    assert report.leaks == []
    assert report.passes <= L + B + 3
    assert str(report) == "ok: none of 30 outputs depends on a hidden input"
    assert "positions 0/10" in capsys.readouterr().err


def test_a_single_pair():
    visible = np.tile(CAUSAL, (B, 1, 1))
    visible[1, 2, 7] = True
    report = mf.audit(model(visible), X, mf.causal())
    assert not report.ok
    assert found(report) == {(1, 2, 1, 7)}
    assert "sees the future, up to 5 ahead: 1 pair; at worst, input [1, 7] moves" in str(report)


def test_a_shifted_mask():
    report = mf.audit(model(np.tri(L, k=1, dtype=bool)), X, mf.causal())
    assert found(report) == within_samples(np.eye(L, k=1))
    assert "up to 1 ahead" in str(report)
    assert "polarity" not in str(report)
    sizes = [leak.size for leak in report.leaks]
    assert sizes == sorted(sizes, reverse=True)


def test_inverted_polarity():
    report = mf.audit(model(~CAUSAL | np.eye(L, dtype=bool)), X, mf.causal())
    assert found(report) == within_samples(~CAUSAL)
    assert "polarity inverted" in str(report)


def test_a_normalisation_over_time():
    report = mf.audit(lambda x: model(CAUSAL)(x - x.mean(1, keepdims=True)), X, mf.causal())
    assert found(report) == within_samples(~CAUSAL)


def test_reading_padding():
    report = mf.audit(model(True), X, mf.padding(LENGTHS, queries=True))
    assert found(report) == within_samples(REAL[:, :, None] & ~REAL[:, None])
    assert {str(leak.kind) for leak in report.leaks} == {"reads padding"}


def test_crossing_documents():
    report = mf.audit(model(CAUSAL), X, mf.causal() & mf.documents(lengths=[4, 6]))
    assert found(report) == {(b, q, b, k) for b in range(B) for q in range(4, L) for k in range(4)}
    assert {str(leak.kind) for leak in report.leaks} == {"crosses documents"}


def test_a_leak_between_samples_is_told_apart_from_one_within():
    def fn(x):
        out = model(CAUSAL)(x)
        out[0, 2] += x[2, 8] + x[0, 5]
        return out

    report = mf.audit(fn, X, mf.causal())
    assert found(report) == {(0, 2, 2, 8), (0, 2, 0, 5)}
    assert "crosses samples: 1 pair" in str(report)


def test_mixing_all_samples_still_takes_linear_passes():
    batch = 12
    x = np.random.default_rng(1).standard_normal((batch, L, D))
    report = mf.audit(lambda x: x - x.mean(0), x, mf.causal())
    assert report.passes <= 4 * L + batch + 3
    assert {(leak.batch, leak.query, leak.key_batch) for leak in report.leaks} == {
        (b, q, other)
        for b in range(batch)
        for q in range(L)
        for other in range(batch)
        if other != b
    }
    assert all(leak.key in (leak.query, None) for leak in report.leaks)


@pytest.mark.parametrize("layers", [1, 2, 3, 5, 6])
def test_a_window_is_followed_through_the_layers(layers):
    window = CAUSAL & ~np.tri(L, k=-2, dtype=bool)
    x = X.astype(np.float64)
    assert mf.audit(model(window, layers), x, mf.window(1), layers=layers).ok
    deeper = mf.audit(model(window, layers + 1), x, mf.window(1), layers=layers)
    assert found(deeper) == within_samples(np.eye(L, k=-layers - 1))
    assert "pass layers=" in str(mf.audit(model(window, layers), x, mf.window(1)))


def test_heads_share_what_each_sees():
    mask = mf.per_head([mf.window(1), mf.window(0, 1)])
    near = abs(np.arange(L) - np.arange(L)[:, None]) <= 1
    assert mf.audit(model(near), X, mask, layers=1).ok


def test_empty_rows_are_skipped():
    real = REAL[:, ::-1]
    report = mf.audit(model(CAUSAL & real[:, None]), X, mf.causal() & mf.padding(keep=real))
    assert report.ok
    assert report.outputs == sum(LENGTHS)


def test_rounding_noise_is_no_leak():
    kernel = np.fft.rfft(np.linspace(1, 0.1, L, dtype=np.float32), 2 * L)[:, None]

    def causal_convolution(x):
        return np.fft.irfft(np.fft.rfft(x, 2 * L, axis=1) * kernel, axis=1)[:, :L]

    report = mf.audit(causal_convolution, X, mf.causal())
    assert report.ok
    assert "taken for rounding" in str(report)
    assert not mf.audit(causal_convolution, X, mf.causal(), tolerance=0).ok
    faint = mf.audit(lambda x: causal_convolution(x) + 1e-3 * x[:, ::-1], X, mf.causal())
    assert found(faint) == {(b, q, b, L - 1 - q) for b in range(B) for q in range(L // 2)}


@pytest.mark.parametrize(
    "head",
    [
        lambda y: y.index_fill(2, torch.tensor([0]), -65504),
        lambda y: y.index_fill(2, torch.arange(29), -1e9),
        lambda y: y.masked_fill(y < 0, -65504),
        lambda y: y * torch.tensor([1e8] + [1] * 31),
        lambda y: y + 65504,
    ],
    ids=["one constant", "mostly constants", "moving constants", "one large", "an offset"],
)
def test_large_numbers_in_an_output_hide_no_leak(head):
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(32, 4, batch_first=True).eval()
    x = torch.randn(2, 12, 32)

    def leaks(ahead):
        hidden = torch.ones(12, 12, dtype=torch.bool).triu(1 + ahead)
        return found(mf.audit(lambda x: head(layer(x, hidden)), x, mf.causal()))

    assert leaks(1) == {(b, q, b, q + 1) for b in range(2) for q in range(11)}
    assert not leaks(0)


def test_a_model_that_is_not_repeatable_says_so():
    random = np.random.default_rng(2)
    report = mf.audit(lambda x: x * (random.random(x.shape) < 0.9), X, mf.causal())
    assert (report.ok, report.repeatable, report.leaks) == (False, False, [])
    assert "NOT REPEATABLE" in str(report)


def test_a_model_that_drifts_later_says_so():
    calls = iter(range(100))
    assert not mf.audit(lambda x: x + (next(calls) > 4), X, mf.causal()).repeatable


def test_a_model_may_overwrite_its_input_and_reuse_its_output():
    x, buffer = X.copy(), np.empty_like(X)

    def fn(x):
        x *= 2
        return np.cumsum(x[:, ::-1], axis=1, out=buffer)

    assert not mf.audit(fn, x, mf.causal()).ok
    assert np.array_equal(x, X)


def test_infinite_outputs_and_nan_in_padding():
    x = np.where(REAL[:, :, None], X, np.nan)

    def fn(x):
        return np.concatenate([x.cumsum(1), np.full((B, L, 1), -np.inf)], -1)

    mask = mf.causal() & mf.padding(LENGTHS, queries=True)
    assert mf.audit(fn, x, mask).ok
    with pytest.raises(ValueError, match=r"not finite at \[1, 0\]"):
        mf.audit(model(CAUSAL & REAL[:, None]), x, mask)


@pytest.mark.parametrize("vocab_size", [None, 20])
def test_token_ids(vocab_size):
    embeddings = np.random.default_rng(3).standard_normal((20, D))
    tokens = np.random.default_rng(4).integers(20, size=(B, L), dtype=np.int32)
    for visible in (CAUSAL, np.ones((L, L), bool)):
        fn = model(visible)
        report = mf.audit(
            lambda t, fn=fn: fn(embeddings[t]), tokens, mf.causal(), vocab_size=vocab_size
        )
        assert found(report) == within_samples(visible & ~CAUSAL)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_pytorch_transformer(dtype):
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(D, 2, 16, batch_first=True).to(getattr(torch, dtype))
    x, future = torch.from_numpy(X).to(getattr(torch, dtype)), torch.from_numpy(~CAUSAL)
    assert not mf.audit(lambda x: layer(x, future), x, mf.causal()).repeatable  # Dropout is on.
    layer.eval()
    assert mf.audit(lambda x: layer(x, future), x, mf.causal()).ok
    assert mf.audit(layer, x, mf.causal()).leaks


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"mask": mf.window(1, 1)}, ValueError, "hides nothing.* pass layers="),
        ({"mask": mf.window(1, 1), "layers": 9}, ValueError, "layers=9 the mask hides nothing"),
        ({"mask": mf.padding([L])}, ValueError, "no model could fail"),
        ({"mask": mf.padding([0])}, ValueError, "every row of the mask is empty"),
        ({"mask": mf.padding([2, 2])}, ValueError, "batch"),
        ({"mask": mf.from_function(lambda b, h, p, j: j <= p + h)}, ValueError, "head count"),
        ({"mask": CAUSAL}, ValueError, "ambiguous"),
        ({"layers": 0}, ValueError, "layers is 0"),
        ({"tolerance": float("nan")}, ValueError, "tolerance is nan"),
        ({"fn": lambda x: X}, ValueError, "no output of fn changed"),
        ({"fn": lambda x: x.sum(1)}, ValueError, r"returned shape \[3, 6\]"),
        ({"fn": lambda x: (x,)}, TypeError, "returned a tuple"),
        ({"x": X[0, 0]}, ValueError, r"x has shape \[6\]"),
        ({"x": X.tolist()}, TypeError, "x is a list"),
        ({"x": np.ones((B, L), int)}, ValueError, "pass vocab_size="),
        ({"x": np.full((B, L), 7), "vocab_size": 7}, ValueError, "vocab_size is 7"),
        ({"vocab_size": 7}, TypeError, "for token ids"),
    ],
)
def test_what_cannot_be_audited_is_refused(change, error, message):
    with pytest.raises(error, match=message):
        mf.audit(**{"fn": lambda x: x, "x": X, "mask": mf.causal()} | change)
