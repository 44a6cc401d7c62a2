#include "kernels/cuda/linear/quantised_args.h"
#include "kernels/cuda/planning.h"

namespace plumbline::cuda {
namespace {

std::optional<Decoder> decoder_of(const Weight& weight) {
  if (weight.codes.dtype == DType::f8) return Decoder::fp8;
  constexpr std::array kBlocks = {kQ8_0.id, kQ4_0.id, kQ5_0.id, kQ4_K.id, kQ6_K.id};
  const auto* found = std::ranges::find(kBlocks, weight.format->id);
  if (found == kBlocks.end()) return std::nullopt;
  return static_cast<Decoder>(found - kBlocks.begin());
}

}  // namespace

Refusal quantised_refusal(const Weight& weight) {
  const std::optional<Decoder> decoder = decoder_of(weight);
  if (!decoder) return "the CUDA kernels do not decode " + std::string(weight.format->name);
  if (decoder != Decoder::fp8) {
    if (row_alignment(weight.codes.slice(1, 0, 1)) >= 2) return std::nullopt;
    return "the CUDA kernels need blocks at even addresses";
  }
  if (scale_tile(weight).columns % QuantisedArgs::kRun == 0 &&
      weight.depth % QuantisedArgs::kRun == 0 && row_alignment(weight.codes) >= 2)
    return std::nullopt;
  return "the CUDA kernels need fp8 rows at even addresses, in groups of a multiple of 8";
}

QuantisedMatrix quantised_matrix(const Weight& weight) {
  const Decoder decoder = decoder_of(weight).value_or(Decoder::fp8);
  const ScaleTile tile = decoder == Decoder::fp8 ? scale_tile(weight) : ScaleTile{1, 1};
  return {.codes = rows_of(weight.codes),
          .scales = rows_of(weight.scales),
          .tile_rows = as_int(tile.rows),
          .tile_columns = as_int(tile.columns),
          .rows = as_int(weight.rows),
          .depth = as_int(weight.depth),
          .decoder = decoder};
}

}  // namespace plumbline::cuda
