"""Copies a CUDA source file, changing only what a host compiler cannot parse or find.

Inline PTX becomes a call of the function in headers/ptx.h that is named after its opcode, so an
instruction that the stand-in lacks does not compile. Lines keep their numbers.
"""

import re
import sys
from pathlib import Path

STRINGS = r'(?:\s*"[^"]*")+'
OPERAND = r'"[=+]?\w"\(((?:[^()]|\([^()]*\))*)\)'


def call_of(statement):
    text = "".join(re.findall(r'"([^"]*)"', statement[1]))
    operands = re.findall(OPERAND, statement[2])
    call = "static_cast<void>(0);"
    if text:
        opcode, _, arguments = text.rstrip(";").partition(" ")
        arguments = re.sub(r"[][{}]", "", arguments)
        arguments = re.sub(r"%(\d+)", lambda number: operands[int(number[1])], arguments)
        call = f"::ptx::{re.sub(r'[.:]+', '_', opcode)}({arguments});"
    return call + "\n" * statement[0].count("\n")


CHANGES = {
    r"#include <(cuda[._/]|cute/|cutlass/).*": '#include "headers/toolkit.h"',
    rf"\basm(?: volatile)?\(({STRINGS})([^;]*)\);": call_of,
    r"extern __shared__ .* (\w+)\[\];": r"std::byte* const \1 = ::stand_in::dynamic_shared();",
    r"__shared__ (.+?) (\w+)(\[.*\])?;": r"auto& \2 = ::stand_in::shared<\1\3>(__LINE__);",
    r"__global__[^{]*\{": r"\g<0> ::stand_in::enter(__func__);",
}


def main(source, copy):
    text = source.read_text()
    for pattern, replacement in CHANGES.items():
        text = re.sub(pattern, replacement, text)
    copy.parent.mkdir(parents=True, exist_ok=True)
    copy.write_text(f'#line 1 "{source}"\n{text}')


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
