// Fills a Target. Included once per instruction set, inside its namespace, after a lanes_*-inl.h;
// the standard headers that the files below need come from target_prelude.h.

// clang-format off
#include "kernels/cpu/simd/elements-inl.h"
#include "kernels/cpu/simd/math-inl.h"
#include "kernels/cpu/simd/packing-inl.h"
#include "kernels/cpu/simd/panel_product-inl.h"
#include "kernels/cpu/simd/softmax-inl.h"
#include "kernels/cpu/simd/row_pass-inl.h"
#include "kernels/cpu/simd/quantise-inl.h"
#include "kernels/cpu/simd/code_pass-inl.h"
#include "kernels/cpu/simd/rowwise-inl.h"
#include "kernels/cpu/simd/sum_rows-inl.h"
#include "kernels/cpu/simd/roofs-inl.h"
#include "kernels/cpu/simd/gradients-inl.h"
#include "kernels/cpu/simd/mxfp4-inl.h"
// clang-format on

template <DType kType, bool kPairs>
constexpr CellFunctions kCellFunctions = {
    .tile_rows = kTileRows,
    .key_step = kTileRows,
    .pack_rows = pack_rows<kType, kPairs>,
    .pack_strips = pack_strips<kType, kPairs>,
    .pack_panel = pack_panel<kType, kPairs>,
    .multiply_rows = multiply_panel<false, kPairs>,
    .multiply_strips = multiply_panel<true, kPairs>,
    .softmax = softmax_panel<kPairs>,
};

template <DType kType>
constexpr DTypeFunctions kDTypeFunctions = {
    .cells = kCellFunctions<kType, false>,
    .unpack_panel = unpack_panel<kType>,
    .load_chunks = load_chunks<kType>,
    .store_chunks = store_chunks<kType>,
    .dot_rows = dot_rows<kType>,
    .weigh_rows = weigh_rows<kType>,
    .narrow = narrow<kType>,
    .gradients = kGradientFunctions<kType>,
    .load_norm_weights = load_norm_weights<kType>,
    .normalise = normalise<kType>,
    .rotate = rotate<kType>,
    .sum_rows = sum_rows<kType>,
    .scale = scale_elements<kType>,
    .add = combine<kType, added>,
    .gate = {combine<kType, gated<Activation::silu>>, combine<kType, gated<Activation::gelu_tanh>>,
             combine<kType, gated<Activation::gelu_erf>>, combine<kType, gated<Activation::relu>>},
};

// A constant, so that reading it runs no instruction that the host may lack.
constexpr Target kTarget = {
    .lanes = kLanes,
    .by_dtype = {kDTypeFunctions<DType::f32>, kDTypeFunctions<DType::f16>,
                 kDTypeFunctions<DType::bf16>},
    .pair_cells = kCellFunctions<DType::bf16, kHasPairs>,
    .flag_cells = {.pack_rows = pack_rows<DType::boolean, false>,
                   .pack_panel = pack_panel<DType::boolean, false>},
    .adjust_scores = adjust_scores,
    .softmax_row = softmax_row,
    .score_gradients = score_gradients,
    .cos_sin = cos_sin,
    .finish_streaming = finish_streaming,
    .roofs = {read_memory, copy_memory, multiply_add_chains<false>, multiply_add_chains<kHasPairs>},
    .mxfp4 = {{pack_mxfp4<false>, pack_mxfp4<kHasPairs>}, dot_mxfp4},
    .cache = kCacheFunctions,
};
