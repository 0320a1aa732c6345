"""Check whether a Transformers model sees what its masks should hide.

It replaces one token at a time in padded batches, and reports outputs that move although the token
is in their future, in the padding, or in another document or sample. The exit status is 1 if it
finds a leak or the model is not repeatable.

examples:
  maskfuse audit distilbert/distilgpt2
  maskfuse audit ./checkpoint --backend sdpa --packed
"""

import argparse

import maskfuse as mf
from maskfuse._extras import require

_SHORTEST = 4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a name on the model hub, or a folder")
    add("--backend", default="maskfuse", help="maskfuse (default), eager, sdpa or another")
    add("--expect", choices=("causal", "bidirectional"), help="default: as its configuration says")
    add("--packed", action="store_true", help="also check documents packed by position_ids")
    add("--length", type=int, default=16, metavar="L", help="tokens in a row (%(default)s)")
    add("--dtype", choices=("float32", "bfloat16", "float16"), default="float32")


def run(arguments: argparse.Namespace) -> int:
    if arguments.length < _SHORTEST:
        raise ValueError(f"--length is {arguments.length}; it must be at least {_SHORTEST}")
    require("torch", "hf")
    require("transformers", "hf")
    from maskfuse.hf import _audit, _stacks

    model = _audit.load(arguments.model, arguments.backend, arguments.dtype)
    config = model.config
    causal = arguments.expect == "causal" if arguments.expect else _stacks.is_causal(config)
    role = (
        "encoder-decoder" if config.is_encoder_decoder else "causal" if causal else "bidirectional"
    )
    print(f"{type(model).__name__} ({role}) on {arguments.backend}, in {arguments.dtype}")
    ok = True
    for case in _audit.cases(model, arguments.length, causal, arguments.packed):
        try:
            report = mf.audit(case.fn, case.tokens, case.mask)
        except (RuntimeError, IndexError, AttributeError) as error:  # Status 1 would claim a leak.
            raise ValueError(
                f"the model cannot run on {arguments.length} tokens ({case.name}): {error}"
            ) from error
        print(f"{case.name}: {report}", flush=True)
        ok &= report.ok
    return int(not ok)
