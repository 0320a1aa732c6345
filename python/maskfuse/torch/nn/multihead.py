"""`torch.nn.MultiheadAttention` on maskfuse's attention."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from maskfuse._options import Options, checked_options
from maskfuse.masks.constructors import padding
from maskfuse.masks.mask import Mask
from maskfuse.torch import calls
from maskfuse.torch.nn.multihead_masks import combine_masks
from maskfuse.torch.nn.tensor_masks import Scores, top_left_causal
from maskfuse.torch.nn.transformer import unloaded


class MultiheadAttention(nn.MultiheadAttention):
    """PyTorch's module, with the same arguments, parameters and `state_dict`.

    In a bool `key_padding_mask` or `attn_mask`, True hides. Either may instead be a maskfuse mask,
    in which True is visible as always. A row that sees nothing gets zero weights, never NaN.
    """

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.register_forward_pre_hook(decline_fast_path)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | Mask | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | Mask | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        if not (
            isinstance(query, Tensor) and isinstance(key, Tensor) and isinstance(value, Tensor)
        ):
            got = ", ".join(type(x).__name__ for x in (query, key, value))
            raise TypeError(f"MultiheadAttention: query, key and value must be tensors; got {got}")
        if query.is_nested or key.is_nested or value.is_nested:
            is_plain = query is key is value and key_padding_mask is attn_mask is None
            return self._nested(query, is_plain, need_weights, average_attn_weights, is_causal)
        self._check_shapes(query.shape, key.shape, value.shape)
        q, k, v = map(self._heads_first, self._project(query, key, value))

        keys = k.shape[2]
        k, v = self._with_extra_tokens(k, self.bias_k), self._with_extra_tokens(v, self.bias_v)

        # Beside a tensor, `is_causal` is a hint, which is taken just where PyTorch takes it.
        is_hint = is_causal and isinstance(unloaded(attn_mask), Tensor)
        mask: Mask | None
        if is_hint and key_padding_mask is None and not need_weights:
            mask, bias = top_left_causal(), None
        else:
            masks = key_padding_mask, attn_mask, is_causal and not is_hint
            mask, bias = combine_masks(*masks, Scores(q, k), query.ndim == 3, k.shape[2] - keys)

        options: Options = {} if bias is None else {"bias": bias}
        if self.training and self.dropout:
            options |= checked_options("MultiheadAttention", q, {"dropout": self.dropout})
            options["seed"] = calls.new_seed(q)
        heads = self._join_heads(calls.attention(q, k, v, mask, options, False)[0], query.ndim)
        # As in PyTorch's module, `out_proj` only holds parameters: its hooks do not run.
        out = functional.linear(heads, self.out_proj.weight, self.out_proj.bias)
        if not need_weights:
            return out, None
        weights = calls.weights(q, k, mask, options)
        weights = weights.mean(1) if average_attn_weights else weights
        return out, weights if query.ndim == 3 else weights[0]

    def _check_shapes(self, query: torch.Size, key: torch.Size, value: torch.Size) -> None:
        batch = 0 if self.batch_first else 1
        if not (
            len(query) in (2, 3)
            and len(query) == len(key) == len(value)
            and (key[0], key[-2]) == (value[0], value[-2])
            and (len(query) == 2 or query[batch] == key[batch])
            and (query[-1], key[-1], value[-1]) == (self.embed_dim, self.kdim, self.vdim)
        ):
            ours, theirs = ("N, L", "N, S") if self.batch_first else ("L, N", "S, N")
            raise ValueError(
                f"MultiheadAttention: query, key and value have shapes "
                f"{list(query)}, {list(key)}, {list(value)}; they must be [{ours}, "
                f"{self.embed_dim}], [{theirs}, {self.kdim}] and [{theirs}, {self.vdim}], with or "
                "without N"
            )

    def _project(self, query: Tensor, key: Tensor, value: Tensor) -> Sequence[Tensor]:
        """Each with last axes [H, D]."""
        weight, bias = self.in_proj_weight, self.in_proj_bias
        heads = self.num_heads, self.head_dim
        if not self._qkv_same_embed_dim:
            weights = self.q_proj_weight, self.k_proj_weight, self.v_proj_weight
        elif query is key and key is value:
            packed = functional.linear(query, weight, bias)
            return torch.unflatten(packed, -1, (3, *heads)).unbind(-3)
        else:
            weights = weight.chunk(3)  # type: ignore[assignment]
        biases = (None,) * 3 if bias is None else bias.chunk(3)
        return [
            torch.unflatten(functional.linear(x, weights[n], biases[n]), -1, heads)
            for n, x in enumerate((query, key, value))
        ]

    def _heads_first(self, x: Tensor) -> Tensor:
        """A view [N, H, L, D]. Attention keeps its layout, so joining the heads copies nothing."""
        if x.ndim == 3:
            return x.transpose(0, 1)[None]
        return x.transpose(1, 2) if self.batch_first else x.permute(1, 2, 0, 3)

    def _join_heads(self, x: Tensor, rank: int) -> Tensor:
        if rank == 2:
            return x[0].transpose(0, 1).flatten(1)
        return (x.transpose(1, 2) if self.batch_first else x.permute(2, 0, 1, 3)).flatten(2)

    def _with_extra_tokens(self, x: Tensor, learned: Tensor | None) -> Tensor:
        if learned is not None:
            token = learned.reshape(1, self.num_heads, 1, self.head_dim).to(x.dtype)
            x = torch.cat([x, token.expand(x.shape[0], -1, -1, -1)], dim=2)
        return functional.pad(x, (0, 0, 0, 1)) if self.add_zero_attn else x

    def _nested(
        self, x: Tensor, is_plain: bool, need_weights: bool, average: bool, is_causal: bool
    ) -> tuple[Tensor, Tensor | None]:
        """In eval mode, `nn.TransformerEncoder` turns a padded batch into a nested tensor."""
        if not (is_plain and self.batch_first and x.layout == torch.strided):
            raise TypeError(
                "MultiheadAttention: a nested tensor is taken only as PyTorch's module takes it: "
                "strided, for self-attention with batch_first=True and no mask"
            )
        lengths = [sample.shape[0] for sample in x.unbind()]
        x, mask = x.to_padded_tensor(0.0), padding(lengths, queries=True)
        out, weights = self.forward(x, x, x, mask, need_weights, None, average, is_causal)
        return torch.nested.as_nested_tensor([out[b, :n] for b, n in enumerate(lengths)]), weights


def decline_fast_path(module: nn.Module, arguments: object) -> None:
    """In eval mode, `nn.TransformerEncoderLayer` bypasses a module that has no hooks."""
