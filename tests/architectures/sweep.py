"""Checks the back end, packed documents and `hf.pack` on every architecture that builds small.

usage: sweep.py [MODEL_TYPE...]
"""

import collections
import re
import sys
import traceback
import warnings

from transformers.models.auto import modeling_auto as auto

import hf_checks
from architectures import HEAD_OF, tiny
from hf_models import switched, torch, transformers


def runnable(name, head=None):
    """The model, or None if it does not run small and on tokens alone even without maskfuse."""
    try:
        model = tiny(name, head)
        with torch.no_grad():
            logits = model(**hf_checks.ragged(model, "right")).logits
    except Exception:
        return None
    return model if logits.isfinite().all() and logits.any() else None


def back_end(eager):
    hf_checks.check_back_end(eager)
    return "equals eager"


def documents(eager):
    if eager.config.is_encoder_decoder:
        return "has two stacks"
    return "stay apart" if hf_checks.check_documents(switched(eager)) else "are refused"


def packing(eager):
    packed, reason = hf_checks.packed_twin(eager)
    if reason:
        hf_checks.check_packing_left_it_alone(eager, packed)
        return "unpacked, as " + re.sub(r"^\w+ mixes", "it mixes", reason.partition("(")[0])
    hf_checks.check_packing(switched(eager), packed)
    can = getattr(packed, "maskfuse_abilities", None)  # An encoder-decoder's are its encoder's.
    return "packed" + (", with prefixes shared" if can and can.shares else "")


def outcomes(name):
    model = runnable(name)
    if model is None:
        yield "build", "does not run small"
        return
    checks = [("back end", back_end, model), ("documents", documents, model)]
    checks.append(("pack", packing, model))
    classifies = name in auto.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING_NAMES
    if classifies and (model := runnable(name, "AutoModelForSequenceClassification")):
        checks.append(("pack, pooled head", packing, model))
    for title, check, model in checks:
        try:
            yield title, check(model)
        except Exception:
            print(f"{name}, {title}:\n{traceback.format_exc(-3)}", file=sys.stderr)
            yield title, "FAILED"


def main(names):
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    torch.set_num_threads(1)
    found = collections.defaultdict(list)
    for index, name in enumerate(names, 1):
        print(f"[{index}/{len(names)}] {name}", file=sys.stderr, flush=True)
        for outcome in outcomes(name):
            found[outcome].append(name)
    for (title, outcome), models in sorted(found.items()):
        print(f"{title}: {outcome}: {len(models)}\n    {' '.join(models)}")
    return any(outcome == "FAILED" for _, outcome in found)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or sorted(HEAD_OF)))
