#pragma once

#include <optional>
#include <string>

#include "kernels/api/formats/format_table.h"
#include "kernels/cuda/device/args.h"

namespace plumbline::cuda {

// The formats that the CUDA kernels decode.
enum class Decoder : uint8_t { q8_0, q4_0, q5_0, q4_k, q6_k, fp8 };

struct QuantisedMatrix {
  Rows codes;
  Rows scales;  // of fp8, each for a tile of this size
  int tile_rows, tile_columns;
  int rows, depth;
  Decoder decoder;
};

// out[token] is the matrix times x[token], or with `ids` its row ids[token].
struct QuantisedArgs {
  static constexpr int kWarps = 4;
  static constexpr int kThreads = 32 * kWarps;
  static constexpr int kTokens = 4;  // that share a warp's reading of a row
  static constexpr int kRun = 8;     // values that a thread decodes at once

  QuantisedMatrix matrix;
  Rows x, out;
  const void* bias;
  const int32_t* ids;
  int tokens;
};
Entry<QuantisedArgs> quantised_product_kernel(DType dtype, Decoder decoder);
Entry<QuantisedArgs> quantised_lookup_kernel(DType dtype);

std::optional<std::string> quantised_refusal(const Weight& weight);
QuantisedMatrix quantised_matrix(const Weight& weight);

}  // namespace plumbline::cuda
