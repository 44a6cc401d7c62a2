#include "harness/formats/format_module.h"
#include "harness/ops/op_kit.h"

namespace plumbline {
namespace {

void fill_scaled_bytes(const Weight& weight, Random& random) {
  constexpr double kCodeSize = 80;  // about the RMS of either kind's codes
  fill_bits(weight.codes, random);
  if (weight.codes.dtype == DType::f8) {
    // No NaN, and most of the codes in the upper exponents, as in a real weight.
    for (uint8_t& code : std::span(weight.codes.as<uint8_t>(), weight.codes.span_bytes())) {
      if (code % 8 != 0) code |= 0x40;
      if ((code & 0x7F) == 0x7F) code ^= 0x78;
    }
  }
  fill_scales(weight.scales, random, 1 / (kCodeSize * std::sqrt(weight.depth)));
}

// Each scheme of compressed-tensors; none for another method.
std::vector<JsonObject> config_groups(const JsonObject& settings) {
  const JsonObject groups = settings.object("config_groups");
  std::vector<JsonObject> schemes;
  for (const std::string& name : groups.keys()) schemes.push_back(groups.object(name));
  return schemes;
}

bool has_usual_blocks(const JsonObject& settings) {
  const auto is_usual = [](const JsonObject& json, const char* key) {
    return json.has(key) && json.equals(key, "[128, 128]");
  };
  return is_usual(settings, "weight_block_size") ||
         std::ranges::any_of(config_groups(settings), [&](const JsonObject& scheme) {
           return is_usual(scheme.object("weights"), "block_structure");
         });
}

const WeightFormat* fp8_format(const StoredModule& stored, const TensorView& scales) {
  const Weight blocks = kFp8Block.layout({&kFp8Block, stored.rows, stored.depth});
  if (has_usual_blocks(stored.settings) && scales.shape == blocks.scales.shape) return &kFp8Block;
  if (scales.elements() == 1) return &kFp8Tensor;
  return scales.width() == 1 && scales.rows() == stored.rows ? &kFp8Channel : &kFp8Group;
}

std::optional<Weight> read_scaled_bytes(const StoredModule& stored) {
  // torchao saves each field of its tensor under a name of its own.
  const bool by_fields = static_cast<bool>(stored.part("_weight_qdata"));
  const TensorView codes = stored.part(by_fields ? "_weight_qdata" : "weight");
  if (!codes || !is_quantised(codes.dtype)) return std::nullopt;
  const std::string prefix = by_fields ? "_weight_" : "weight_";
  const TensorView zeros = stored.part(prefix + "zero_point");
  if (zeros && (reference::load_all(zeros) != 0).any())
    stored.reject("it has zero points, and only symmetric 8-bit weights are read");
  const TensorView scales =
      stored.floats(stored.part("weight_scale_inv") ? "weight_scale_inv" : prefix + "scale");
  return Weight{codes.dtype == DType::i8 ? &kInt8 : fp8_format(stored, scales), stored.rows,
                stored.depth, codes, scales};
}

// Nothing if no point reproduces it.
std::optional<Rounding> rounding_of_inputs(const JsonObject& inputs) {
  if (inputs.integer("num_bits", 1, 64, 8) != 8 || !inputs.flag("symmetric", true) ||
      !inputs.has("dynamic") || !inputs.equals("dynamic", "true"))
    return std::nullopt;
  const bool floats = inputs.text("type", "int") == "float";
  if (inputs.text("strategy", "") == "token")
    return floats ? Rounding::input_fp8 : Rounding::input_int8 | Rounding::input_int8_full;
  if (floats && inputs.number("group_size", 0) == kFp8BlockSize) return Rounding::input_fp8_block;
  return std::nullopt;
}

Rounding input_rounding_of(const JsonObject& settings, std::vector<std::string>& notes) {
  const std::string method = settings.text("quant_method");
  if (method == "torchao") return Rounding::input_int8_full | Rounding::input_fp8;
  std::vector<std::optional<Rounding>> found;
  if (method.ends_with("fp8") && settings.text("activation_scheme", "dynamic") != "dynamic") {
    found.emplace_back();
  } else if (method.ends_with("fp8")) {
    found.emplace_back(settings.has("weight_block_size") ? Rounding::input_fp8_block
                                                         : Rounding::input_fp8);
  }
  for (const JsonObject& scheme : config_groups(settings)) {
    if (scheme.has("input_activations"))
      found.push_back(rounding_of_inputs(scheme.object("input_activations")));
  }
  if (std::ranges::count(found, std::optional<Rounding>()) > 0) {
    notes.emplace_back(
        "it quantises inputs in a way that no rounding point reproduces; for 8 bits, a dump can "
        "declare the nearest point with requantising_noise");
  }
  Rounding points = Rounding::none;
  for (const auto& each : found) points = points | each.value_or(Rounding::none);
  return points;
}

}  // namespace

FormatModule scaled_bytes_module() {
  return {.formats = {&kFp8Tensor, &kFp8Channel, &kFp8Group, &kFp8Block, &kInt8},
          .fill = fill_scaled_bytes,
          .quant_methods = "fp8 fbgemm_fp8 compressed-tensors torchao",
          .read = read_scaled_bytes,
          .input_rounding = input_rounding_of};
}

}  // namespace plumbline
