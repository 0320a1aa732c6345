"""Feeds text to the parser of `maskfuse show`. It must give a sound mask or a plain refusal."""

import sys

import atheris

with atheris.instrument_imports(include=["maskfuse"]):
    from soundness import check_sound

    import maskfuse as mf
    from maskfuse.tools.show.expression import parse

WORDS = [
    *mf.__all__,
    *("lengths=", "keep=", "side=", "queries=", "ids=", "cu_seqlens=", "position_ids=", "size="),
    *("True", "None", "'left'", "-1", "0", "1", "3", "8", "0.5", "-inf", "1e999", str(2**27)),
    *(str(2**63), "[]", "[[]]", "[1,2]", "[[1,0],[0,1]]", "[[1],2]", "causal()", ".at(", "\0", "é"),
    *(".select(", "slice(", "range(", "mf.", "np.array(", "dilation=", "**", "//"),
    *"()[],&|~=. *+-",
]
SEEDS = [
    "causal ( ) & ( window ( 3 , 1 ) | prefix ( [ 4 ] ) ) .at( 0 )",
    "~ padding ( [ 3 , 8 ] , side= 'left' , queries= True )",
    "mf. neighborhood ( ( 2 , 4 ) , 2 ) .select( 8 , 8 , slice( 1 , 3 ) , [ 0 ] * 3 )",
    "per_head ( [ chunks ( 2 ) , tree ( [ -1 , 0 ] ) ] )",
    "documents ( lengths= [ [ 1 ] , [ 2 , 3 ] ] ) | padding_mask ( [ 1 , 0 ] , 0 )",
    "blocks ( [ [ 1 ] ] , 8 ) & from_additive ( [ [ 0 ] ] ) & from_dense ( [ [ 1 ] ] )",
]


def parse_edited(raw):
    data = atheris.FuzzedDataProvider(raw)
    words = data.PickValueInList(SEEDS).split()
    while data.remaining_bytes():
        at = data.ConsumeIntInRange(0, len(words))
        word = data.PickValueInList([*WORDS, "", None])
        words[at : at + data.ConsumeBool()] = [data.ConsumeUnicode(4) if word is None else word]
    try:
        mask = parse("".join(words))
    except (ValueError, TypeError) as error:
        # These come from the bindings, and mean that a bad argument got past the checks.
        if "incompatible function arguments" in str(error):
            raise
        return
    check_sound(mask)


atheris.Setup(sys.argv, parse_edited)
atheris.Fuzz()
