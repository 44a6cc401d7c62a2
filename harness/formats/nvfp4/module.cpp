#include "harness/formats/format_module.h"
#include "harness/ops/op_kit.h"

namespace plumbline {

FormatModule nvfp4_module() {
  return {.formats = {&kNvfp4},
          .fill =
              [](const Weight& weight, Random& random) {
                constexpr double kCodeSize = 3;  // about the RMS of the 16 codes
                constexpr double kScaleSize = 200;
                fill_bits(weight.codes, random);
                fill_scales(weight.scales, random, kScaleSize);
                fill_scales(weight.factors, random,
                            kCodeSize * kScaleSize * std::sqrt(weight.depth));
              },
          .quant_methods = "compressed-tensors",
          .read = [](const StoredModule& stored) -> std::optional<Weight> {
            if (!stored.part("weight_global_scale")) return std::nullopt;
            return Weight{.format = &kNvfp4,
                          .rows = stored.rows,
                          .depth = stored.depth,
                          .codes = stored.part("weight_packed"),
                          .scales = stored.part("weight_scale"),
                          .factors = stored.floats("weight_global_scale")};
          }};
}

}  // namespace plumbline
