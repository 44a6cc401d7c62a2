#include "harness/formats/format_module.h"
#include "harness/ops/op_kit.h"

namespace plumbline {
namespace {

void fill_packed_words(const Weight& weight, Random& random) {
  const int bits = weight.format->bits;
  fill_bits(weight.codes, random);
  // Uniform codes and zeros are 2^bits / sqrt(6) apart.
  fill_scales(weight.scales, random,
              std::sqrt(6.0 / static_cast<double>(weight.depth)) / (1 << bits));
  if (weight.zeros) {
    fill_bits(weight.zeros, random);
    // Engines disagree on a GPTQ zero that wraps around, and no quantiser writes one.
    for (int64_t i = 0; i < weight.zeros.span_bytes(); ++i) weight.zeros.as<uint8_t>()[i] &= 0xBB;
  }
  const int64_t groups = weight.scales.shape[weight.scales.rank - 2];
  for (int64_t i = 0; i < weight.groups.elements(); ++i)
    weight.groups.as<int32_t>()[i] = static_cast<int32_t>(i % weight.depth * groups / weight.depth);
}

std::optional<Weight> read_by_columns(const StoredModule& stored) {
  const JsonObject& settings = stored.settings;
  const bool is_awq = settings.text("quant_method") == kAwq.name;
  const int64_t bits = settings.integer("bits", 1, 32, 4);
  if (bits != 4 && (is_awq || bits != 8))
    settings.reject("bits", fmt::format("{} are not read", bits));
  for (const char* key : {"checkpoint_format", "format", "version"}) {
    std::string layout = settings.has(key) ? settings.text(key) : "gemm";
    std::ranges::transform(layout, layout.begin(), [](unsigned char c) { return std::tolower(c); });
    if (layout != "gemm" && layout != kGptq.name)
      settings.reject(key, fmt::format("the layout '{}' is not read", layout));
  }
  Weight weight{is_awq      ? &kAwq
                : bits == 4 ? &kGptq
                            : &kGptq8,
                stored.rows,
                stored.depth,
                stored.part("qweight"),
                stored.floats("scales"),
                stored.part("qzeros"),
                stored.part("g_idx")};
  if (!is_awq && !weight.groups) {
    weight.groups = stored.storage.allocate(DType::i32, {stored.depth});
    for (int64_t k = 0; k < stored.depth; ++k)
      weight.groups.as<int32_t>()[k] =
          static_cast<int32_t>(k * weight.scales.shape[0] / stored.depth);
  }
  return weight;
}

std::optional<Weight> read_by_rows(const StoredModule& stored) {
  const TensorView codes = stored.part("weight_packed");
  if (!codes || codes.dtype != DType::i32) return std::nullopt;
  const int64_t bits = 32 * codes.width() / stored.depth;
  if (bits != 4 && bits != 8)
    stored.reject(fmt::format("it has {} bits, and 4 and 8 are read", bits));
  return Weight{bits == 4 ? &kInt4Packed : &kInt8Packed,
                stored.rows,
                stored.depth,
                codes,
                stored.floats("weight_scale"),
                stored.part("weight_zero_point"),
                stored.part("weight_g_idx")};
}

std::optional<Weight> read_packed_words(const StoredModule& stored) {
  const auto weight = stored.part("qweight") ? read_by_columns(stored) : read_by_rows(stored);
  if (!weight || !weight->groups) return weight;
  const reference::Matrix groups = reference::load_all(weight->groups);
  const int64_t count = weight->scales.shape[weight->format->by_columns ? 0 : 1];
  if (groups.minCoeff() < 0 || groups.maxCoeff() >= static_cast<double>(count))
    stored.reject(fmt::format("its g_idx must lie between 0 and {}", count - 1));
  return weight;
}

}  // namespace

FormatModule packed_words_module() {
  return {.formats = {&kGptq, &kGptq8, &kAwq, &kInt4Packed, &kInt8Packed},
          .fill = fill_packed_words,
          .quant_methods = "gptq awq compressed-tensors",
          .read = read_packed_words};
}

}  // namespace plumbline
