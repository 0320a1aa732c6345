"""A server's loop on a paged cache: requests come and go, share a system prompt, and draft trees.

Each step is one packed call of the model, which holds chunks of new prompts beside the drafts of
running requests. Run it to see that each answer is the one that the request gets alone.
"""

from dataclasses import dataclass, field
from typing import Any

import torch
import transformers

import maskfuse as mf

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SYSTEM = (
    "You answer questions about a ferry. The ferry leaves the north pier at dawn. The ferry takes "
    "forty minutes to reach the island. The ferry carries bicycles, but the ferry carries no cars."
)
QUESTIONS = [  # The step at which each arrives, and the most tokens that it wants.
    ("When does the ferry leave?", 0, 14),
    ("How long does the ferry take to reach the island, if the sea is calm?", 0, 12),
    ("Does it carry cars?", 3, 8),
    ("Where does the ferry leave from?", 9, 10),
]
CHUNK, BRANCHES, DEPTH = 12, 3, 3


@dataclass
class Request:
    tokens: list[int]  # The prompt, and then the answer.
    arrival: int
    most: int
    answer: list[int] = field(default_factory=list)


@dataclass
class Rows:
    """One sample's part of a step. A chunk of a prompt is a tree with one branch."""

    tokens: list[int] = field(default_factory=list)
    parents: list[int] = field(default_factory=list)
    depths: list[int] = field(default_factory=list)

    def grow(self, tokens: list[int], parent: int = -1) -> None:
        for token in tokens:
            self.tokens.append(token)
            self.parents.append(parent)
            self.depths.append(0 if parent < 0 else self.depths[parent] + 1)
            parent = len(self.tokens) - 1

    def child(self, parent: int, token: int) -> int | None:
        pairs = list(zip(self.parents, self.tokens, strict=True))
        return pairs.index((parent, token)) if (parent, token) in pairs else None


def next_rows(tokens: list[int], cached: int) -> Rows:
    """A chunk of what the cache lacks. After the last token, guesses from its earlier uses."""
    rows = Rows()
    rows.grow(tokens[cached : cached + CHUNK])
    if cached == len(tokens) - 1:
        starts = [n + 1 for n, token in enumerate(tokens[:-1]) if token == tokens[-1]]
        guesses = {tokens[start]: tokens[start : start + DEPTH] for start in reversed(starts)}
        for guess in list(guesses.values())[-BRANCHES:]:
            rows.grow(guess, parent=0)
    return rows


def paged_attention(
    module: Any, q: Any, k: Any, v: Any, mask: None, *, scaling: float, step: Any, **_: Any
) -> tuple[torch.Tensor, None]:
    cache, lengths, tree = step
    cache.append(k, v, lengths, packed=True, layer=module.layer_idx)
    return cache.attend(q, tree, layer=module.layer_idx, scale=scaling).transpose(1, 2), None


class Server:
    """Sample 0 holds the system prompt, and each running request is a fork of it."""

    def __init__(self, model: Any, system: list[int], end: int) -> None:
        transformers.AttentionInterface.register("paged", paged_attention)
        model.set_attn_implementation("paged")
        self.model, self.end = model, end
        self.running: list[Request] = []
        self.accepted_drafts = 0
        self.cache = mf.KVCache(layers=model.config.num_hidden_layers)
        self.cache.add()
        rows = Rows()
        rows.grow(system)
        self.predict([rows])

    def admit(self, request: Request) -> None:
        self.cache.reorder([*range(len(self.running) + 1), 0])
        self.running.append(request)

    def step(self) -> None:
        held = list(zip(self.running, self.cache.lengths[1:], strict=True))
        rows = [next_rows(request.tokens, cached) for request, cached in held]
        predicted = self.predict([Rows(), *rows])[1:]
        kept = [self.verify(*pair, *own) for pair, *own in zip(held, rows, predicted, strict=True)]
        self.cache.accept([[], *kept])
        going = [n for n, request in enumerate(self.running) if not self.is_done(request)]
        self.cache.reorder([0, *(n + 1 for n in going)])
        self.running = [self.running[n] for n in going]

    @torch.no_grad()
    def predict(self, samples: list[Rows]) -> list[list[int]]:
        """The token that follows each row."""
        lengths = [len(rows.tokens) for rows in samples]
        parents = [rows.parents + [-1] * (max(lengths) - len(rows.tokens)) for rows in samples]
        starts = zip(self.cache.lengths, samples, strict=True)
        logits = self.model(
            torch.tensor([[token for rows in samples for token in rows.tokens]]),
            position_ids=torch.tensor([[n + depth for n, rows in starts for depth in rows.depths]]),
            step=(self.cache, lengths, mf.tree(parents)),
            use_cache=False,
        ).logits
        return [part.tolist() for part in logits[0].argmax(1).split(lengths)]

    def verify(self, request: Request, cached: int, rows: Rows, predicted: list[int]) -> list[int]:
        """Extends the answer along the branch that the model agrees with, and gives its rows."""
        known = len(request.tokens) - cached
        kept = list(range(min(known, CHUNK)))
        while known <= CHUNK:
            token = predicted[kept[-1]]
            request.tokens.append(token)
            request.answer.append(token)
            if (row := rows.child(kept[-1], token)) is None or self.is_done(request):
                break
            kept.append(row)
            self.accepted_drafts += 1
        return kept

    def is_done(self, request: Request) -> bool:
        return len(request.answer) == request.most or request.answer[-1:] == [self.end]


def main() -> None:
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(MODEL)
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)

    def encoded(*questions: str) -> list[int]:
        chat = [{"role": "system", "content": SYSTEM}]
        chat += [{"role": "user", "content": text} for text in questions]
        return list(
            tokenizer.apply_chat_template(chat, add_generation_prompt=bool(questions))["input_ids"]
        )

    requests = [Request(encoded(text), arrival, most) for text, arrival, most in QUESTIONS]
    alone = [
        model.generate(torch.tensor([r.tokens]), max_new_tokens=r.most, do_sample=False)[0].tolist()
        for r in requests
    ]

    server, steps = Server(model, encoded(), tokenizer.eos_token_id), 0
    while not all(map(server.is_done, requests)):
        for request in requests:
            if request.arrival == steps:
                server.admit(request)
        if server.running:
            server.step()
        steps += 1

    for (text, _, _), request, expected in zip(QUESTIONS, requests, alone, strict=True):
        verdict = "as alone" if request.tokens == expected else "DIFFERENT"
        print(f"{text}\n  {tokenizer.decode(request.answer)!r} ({verdict})")
    print(f"{steps} steps, {server.accepted_drafts} drafts accepted")


if __name__ == "__main__":
    main()
