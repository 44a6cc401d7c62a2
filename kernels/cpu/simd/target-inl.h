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
#include "kernels/cpu/simd/rowwise-inl.h"
#include "kernels/cpu/simd/roofs-inl.h"
#include "generated/folder_code-inl.h"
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
    .load_padded = load_padded<kType>,
    .store_padded = store_padded<kType>,
    .sum_rows = sum_rows<kType>,
};

constexpr FolderFunctions kFolders[] = {
#include "generated/folder_table-inl.h"
};

// A constant, so that reading it runs no instruction that the host may lack.
constexpr Target kTarget = {
    .lanes = kLanes,
    .by_dtype = {kDTypeFunctions<DType::f32>, kDTypeFunctions<DType::f16>,
                 kDTypeFunctions<DType::bf16>},
    .pair_cells = kCellFunctions<DType::bf16, kHasPairs>,
    .flag_cells = {.pack_rows = pack_rows<DType::boolean, false>,
                   .pack_panel = pack_panel<DType::boolean, false>},
    .softmax_row = softmax_row,
    .finish_streaming = finish_streaming,
    .roofs = {read_memory, copy_memory, multiply_add_chains<false>, multiply_add_chains<kHasPairs>},
    .by_code = {{{quantise<DType::i8>, dequantise<DType::i8>},
                 {quantise<DType::f8>, dequantise<DType::f8>}}},
    .folders = kFolders,
};
