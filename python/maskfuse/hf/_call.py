"""The arguments of a call to a model, by name, however they were passed."""

import inspect
from collections.abc import Callable
from typing import Any

from torch import Tensor


def positional_names(function: Callable[..., Any]) -> tuple[str, ...]:
    parameters = inspect.signature(function).parameters.values()
    return tuple(p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD)


class Call:
    def __init__(self, names: tuple[str, ...], args: tuple[Any, ...], kwargs: dict[str, Any]):
        self._names = names[: len(args)]
        self.args, self.kwargs = list(args), dict(kwargs)

    def items(self) -> list[tuple[str, Any]]:
        return [*zip(self._names, self.args, strict=False), *self.kwargs.items()]

    def get(self, name: str) -> Any:
        return self.args[self._names.index(name)] if name in self._names else self.kwargs.get(name)

    def set(self, name: str, value: Any) -> None:
        if name in self._names:
            self.args[self._names.index(name)] = value
        else:
            self.kwargs[name] = value

    def setting(self, config: Any, name: str) -> Any:
        """An argument whose default is in the configuration."""
        given = self.get(name)
        return getattr(config, name, None) if given is None else given

    @property
    def tokens(self) -> Tensor | None:
        """The ids [B, L] or the embeddings [B, L, D]."""
        for name, axes in (("input_ids", 2), ("inputs_embeds", 3)):
            if isinstance(given := self.get(name), Tensor) and given.ndim == axes:
                return given
        return None

    @property
    def cache(self) -> Any:
        cache = self.get("cache")
        return self.get("past_key_values") if cache is None else cache

    @property
    def cached_length(self) -> Any:
        """An integer, or a static cache's tensor."""
        return 0 if self.cache is None else self.cache.get_seq_length()
