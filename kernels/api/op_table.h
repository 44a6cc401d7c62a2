#pragma once

#include <variant>

#include "kernels/api/ops/add.h"
#include "kernels/api/ops/all_reduce.h"
#include "kernels/api/ops/attention.h"
#include "kernels/api/ops/attention_backward.h"
#include "kernels/api/ops/cache_append.h"
#include "kernels/api/ops/causal_conv.h"
#include "kernels/api/ops/cross_entropy_backward.h"
#include "kernels/api/ops/embedding.h"
#include "kernels/api/ops/embedding_backward.h"
#include "kernels/api/ops/experts.h"
#include "kernels/api/ops/gated_activation.h"
#include "kernels/api/ops/gated_activation_backward.h"
#include "kernels/api/ops/gated_delta.h"
#include "kernels/api/ops/hadamard.h"
#include "kernels/api/ops/latent_attention.h"
#include "kernels/api/ops/layernorm.h"
#include "kernels/api/ops/linear.h"
#include "kernels/api/ops/linear_backward.h"
#include "kernels/api/ops/output_gate.h"
#include "kernels/api/ops/pick_channels.h"
#include "kernels/api/ops/rmsnorm.h"
#include "kernels/api/ops/rmsnorm_backward.h"
#include "kernels/api/ops/rope.h"
#include "kernels/api/ops/rope_backward.h"
#include "kernels/api/ops/route_weights.h"
#include "kernels/api/ops/scale.h"
#include "kernels/api/ops/scale_backward.h"
#include "kernels/api/ops/top_k.h"

namespace plumbline {

// Every op. The reference, the kernels and the harness each find its module by its type.
// clang-format off
using Op = std::variant<
    AttentionParams,
    RopeParams,
    CacheAppendParams,
    RmsNormParams,
    LayerNormParams,
    LinearParams,
    EmbeddingParams,
    GatedActivationParams,
    AddParams,
    ScaleParams,
    HadamardParams,
    TopKParams,
    RouteWeightsParams,
    ExpertsParams,
    AttentionBackwardParams,
    RopeBackwardParams,
    RmsNormBackwardParams,
    LinearBackwardParams,
    GatedActivationBackwardParams,
    AllReduceParams,
    LatentAttentionParams,
    GatedDeltaParams,
    CausalConvParams,
    OutputGateParams,
    PickChannelsParams,
    EmbeddingBackwardParams,
    ScaleBackwardParams,
    CrossEntropyBackwardParams>;
// clang-format on

}  // namespace plumbline
