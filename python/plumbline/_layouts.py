"""Other layouts in which a user's function may take an op's tensors. Converting is not timed."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from plumbline._backend import Operands

# The operands in the layout, and what then copies the outputs back.
Converted = tuple[Operands, Callable[[], None]]


@dataclass(frozen=True)
class Layout:
    """Each string lists names, with spaces between them."""

    convert: Callable[[Operands], Converted]
    absorbs: str = ""  # operands that it expresses itself
    requires: str = ""  # arguments of its own
    offers: str = ""
    refuses: str = ""  # operands that it has no place for


def heads_first(inputs: str, outputs: str) -> Layout:
    """[B, T, H, ...] becomes a contiguous [B, H, T, ...]."""

    def convert(operands: Operands) -> Converted:
        names = [name for name in f"{inputs} {outputs}".split() if name in operands]
        turned = {name: operands[name].transpose(1, 2).contiguous() for name in names}

        def finish() -> None:
            for name in filter(turned.__contains__, outputs.split()):
                operands[name].copy_(turned[name].transpose(1, 2))

        return operands | turned, finish

    return Layout(convert, refuses="page_table int8 fp8")
