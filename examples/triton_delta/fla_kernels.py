"""flash-linear-attention's two kernels for the gated delta rule, as back ends.

python -m plumbline check --suite gated_delta --plugin fla_kernels.py --emulate --backend fla-chunk
"""

from typing import Any

from fla.ops.gated_delta_rule import chunk_gated_delta_rule, fused_recurrent_gated_delta_rule
from torch import Tensor

import plumbline


def offer(name: str, rule: Any, dtypes: str, rounding: str) -> None:
    @plumbline.kernel("gated_delta", name=name, device="cuda", dtypes=dtypes, rounding=rounding)
    def gated_delta(
        q: Tensor,
        k: Tensor,
        v: Tensor,
        decay: Tensor,
        beta: Tensor,
        state: Tensor | None,
        scale: float,
        normalise: bool,
        log_rates: Tensor | None,
        decay_bias: Tensor | None,
    ) -> Any:
        raw_gates = log_rates is not None
        return rule(
            q,
            k,
            v,
            g=decay,
            beta=beta,
            scale=scale,
            initial_state=state,
            output_final_state=True,
            use_qk_l2norm_in_kernel=normalise,
            use_gate_in_kernel=raw_gates,
            use_beta_sigmoid_in_kernel=raw_gates,
            A_log=log_rates,
            dt_bias=decay_bias,
        )


offer("fla-chunk", chunk_gated_delta_rule, "bf16 fp16", "fused")
offer("fla-recurrent", fused_recurrent_gated_delta_rule, "bf16 fp16 fp32", "none")
