"""An encoder-decoder Transformer with the right mask at each of its three attention sites."""

import torch
from torch import Tensor, nn

import maskfuse as mf

PAD, START, END = 0, 1, 2


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width)
        self.output = nn.Linear(width, width)

    def forward(self, x: Tensor, context: Tensor, mask: mf.Mask) -> Tensor:
        q = self._split(self.query(x))
        return self._join(mf.attention(q, *self.keys_and_values(context), mask))

    def over_cache(self, x: Tensor, cache: mf.KVCache, causal: bool) -> Tensor:
        return self._join(cache.attend(self._split(self.query(x)), causal=causal))

    def keys_and_values(self, context: Tensor) -> tuple[Tensor, Tensor]:
        k, v = self.key_value(context).chunk(2, dim=-1)
        return self._split(k), self._split(v)

    def _split(self, x: Tensor) -> Tensor:
        return x.unflatten(-1, (self.heads, -1)).transpose(1, 2)

    def _join(self, x: Tensor) -> Tensor:
        return self.output(x.transpose(1, 2).flatten(2))


def feed_forward(width: int) -> nn.Module:
    return nn.Sequential(
        nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width)
    )


class EncoderLayer(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.norm, self.attention = nn.LayerNorm(width), Attention(width, heads)
        self.feed_forward = feed_forward(width)

    def forward(self, x: Tensor, source_mask: mf.Mask) -> Tensor:
        normed = self.norm(x)
        x = x + self.attention(normed, normed, source_mask)  # Site 1: encoder self-attention.
        return x + self.feed_forward(x)


class DecoderLayer(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.own_norm, self.own = nn.LayerNorm(width), Attention(width, heads)
        self.cross_norm, self.cross = nn.LayerNorm(width), Attention(width, heads)
        self.feed_forward = feed_forward(width)

    def forward(
        self, x: Tensor, memory: Tensor, target_mask: mf.Mask, source_mask: mf.Mask
    ) -> Tensor:
        normed = self.own_norm(x)
        x = x + self.own(normed, normed, target_mask)  # Site 2: decoder self-attention.
        x = x + self.cross(self.cross_norm(x), memory, source_mask)  # Site 3: cross-attention.
        return x + self.feed_forward(x)

    def step(self, x: Tensor, own: mf.KVCache, cross: mf.KVCache) -> Tensor:
        """`forward` for the newest token. The caches know their lengths, so no mask is needed."""
        normed = self.own_norm(x)
        own.append(*self.own.keys_and_values(normed))
        x = x + self.own.over_cache(normed, own, causal=True)
        x = x + self.cross.over_cache(self.cross_norm(x), cross, causal=False)
        return x + self.feed_forward(x)


Caches = list[tuple[mf.KVCache, mf.KVCache]]  # Each decoder layer's own, and its source's.


class Transformer(nn.Module):
    """With `leaky`, the decoder lacks the subsequent mask, and sees the words it must predict."""

    def __init__(
        self, vocabulary: int, longest: int, *, leaky: bool = False, width: int = 64, heads: int = 4
    ) -> None:
        super().__init__()
        self.leaky, self.longest = leaky, longest
        self.words, self.positions = nn.Embedding(vocabulary, width), nn.Embedding(longest, width)
        self.encoder = nn.ModuleList(EncoderLayer(width, heads) for _ in range(2))
        self.decoder = nn.ModuleList(DecoderLayer(width, heads) for _ in range(2))
        self.memory_norm = nn.LayerNorm(width)
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, vocabulary))

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        """Teacher forcing: the logits of the word after each of `target`'s, all at once."""
        source_mask, target_mask = mf.padding_mask(source, PAD), mf.padding_mask(target, PAD)
        if not self.leaky:
            target_mask &= mf.subsequent_mask(target.shape[1])
        memory, x = self.encode(source, source_mask), self.embed(target)
        for layer in self.decoder:
            x = layer(x, memory, target_mask, source_mask)
        return self.head(x)

    def embed(self, tokens: Tensor, first_position: int = 0) -> Tensor:
        return self.words(tokens) + self.positions.weight[first_position:][: tokens.shape[1]]

    def encode(self, source: Tensor, source_mask: mf.Mask) -> Tensor:
        x = self.embed(source)
        for layer in self.encoder:
            x = layer(x, source_mask)
        return self.memory_norm(x)

    def start(self, source: Tensor) -> Caches:
        memory = self.encode(source, mf.padding_mask(source, PAD))
        caches = [(mf.KVCache(), mf.KVCache()) for _ in self.decoder]
        for layer, (_, cross) in zip(self.decoder, caches, strict=True):
            cross.append(*layer.cross.keys_and_values(memory), lengths=(source != PAD).sum(1))
        return caches

    def step(self, words: Tensor, position: int, caches: Caches) -> Tensor:
        """The logits of the word after `words`, one for each sample."""
        x = self.embed(words[:, None], position)
        for layer, (own, cross) in zip(self.decoder, caches, strict=True):
            x = layer.step(x, own, cross)
        return self.head(x[:, 0])

    @torch.no_grad()
    def generate(self, source: Tensor) -> Tensor:
        """Greedy decoding: START, the words, END and then padding."""
        caches = self.start(source)
        columns = [source.new_full(source.shape[:1], START)]
        ended = torch.zeros_like(columns[0], dtype=torch.bool)
        for position in range(self.longest - 1):
            best = self.step(columns[-1], position, caches).argmax(-1)
            columns.append(best.masked_fill(ended, PAD))
            ended |= best == END
        return torch.stack(columns, dim=1)
