#include "reference/requantise.h"

namespace plumbline::reference {

const Quantiser* quantiser_of(Rounding points) {
  using enum Rounding;
  static constexpr auto kQuantisers = std::to_array<Quantiser>({
      {input_int8, DType::i8, 127, -127, 127},
      {input_int8_full, DType::i8, 127.5, -128, 127},
      {input_fp8, DType::f8, 448, -448, 448},
      {input_fp8_block, DType::f8, 448, -448, 448, 128},
      {input_q8_k, DType::i8, 127, -127, 127, 256},
      {input_int8_block, DType::i8, 127, -127, 127, 32},
      {input_q8_0, DType::i8, 127, -127, 127, 32, DType::f16},
      {input_q8_1, DType::i8, 127, -127, 127, 32, DType::f16},
      {input_bf16, DType::bf16},
      {input_fp16, DType::f16},
      // The coarsest first.
      {cache_q4_0, DType::i8, -8, -8, 7, 32, DType::f16},
      {cache_fp8, DType::f8, 0, -448, 448},
      {cache_q8_0, DType::i8, 127, -127, 127, 32, DType::f16},
      {cache_bf16, DType::bf16},
      {cache_fp16, DType::f16},
  });
  const auto* found = std::ranges::find_if(
      kQuantisers, [&](const Quantiser& each) { return has(points, each.point); });
  return found != kQuantisers.end() ? found : nullptr;
}

}  // namespace plumbline::reference
