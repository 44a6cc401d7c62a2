from plumbline._backend import Operands
from plumbline._ops.rope import peer as rope
from plumbline._peers.forms import AUTOGRAD_ALONE, Forms

NOT_COMPILED = AUTOGRAD_ALONE


def forms(operands: Operands) -> Forms:
    """The forward forms with the angles negated, which takes fewer steps than autograd does."""
    names = {"dq_out": "q", "dk_out": "k", "dq": "q_out", "dk": "k_out"}
    mirrored = {names.get(name, name): value for name, value in operands.items()}
    return rope.forms(mirrored | {"inv_freq": -operands["inv_freq"]})
