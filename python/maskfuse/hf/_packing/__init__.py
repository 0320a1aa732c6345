"""Running a model's layers on one row of its real tokens.

Each layer packs its inputs and unpacks its output. So embeddings, positions, masks, poolers and
hooks on layers see the padded batch, and need know nothing of this.

| module | job |
|---|---|
| `row` | what one call packs, and what a model can do |
| `planning` | from a call's arguments to its row, or to running as it is |
| `hooks` | the hooks that rule out sharing, or packing |
| `wrappers` | the model's, the stack's and each layer's `forward` |
| `switch` | `pack(model)`: switches the back end, wraps, and tries |
| `loss` | the causal loss, from packed logits |
| `trial`, `positions` | finding what a model can do, from its behaviour |
"""
