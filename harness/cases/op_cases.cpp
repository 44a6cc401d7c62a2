#include "harness/cases/op_cases.h"

#include <algorithm>

#include "harness/base/input_error.h"
#include "harness/ops/cache_cases.h"

namespace plumbline {
namespace {

const std::vector<OpCases>& all_op_cases() {
  static const std::vector<OpCases> kTable = {
      attention_cases(),
      rope_cases(),
      rmsnorm_cases(),
      linear_cases(),
      gated_activation_cases(),
      add_cases(),
      scale_cases(),
      embedding_cases(),
      decoder_layer_cases(),
      attention_backward_cases(),
      rope_backward_cases(),
      rmsnorm_backward_cases(),
      linear_backward_cases(),
      gated_activation_backward_cases(),
      top_k_cases(),
      route_weights_cases(),
      experts_cases(),
      all_reduce_cases(),
      cached_attention_cases(),
      cache_append_cases(),
      hadamard_cases(),
  };
  return kTable;
}

}  // namespace

const OpCases& op_cases(std::string_view workload) {
  std::vector<std::string> names;
  for (const OpCases& entry : all_op_cases()) {
    if (entry.spec.name == workload) return entry;
    names.push_back(entry.spec.name);
  }
  throw InputError(unknown_name("workload", workload, names));
}

const WorkloadSpec& workload_spec(std::string_view name) { return op_cases(name).spec; }

const std::vector<WorkloadSpec>& workload_specs() {
  static const std::vector<WorkloadSpec> kSpecs = [] {
    std::vector<WorkloadSpec> specs;
    for (const OpCases& entry : all_op_cases()) specs.push_back(entry.spec);
    return specs;
  }();
  return kSpecs;
}

AxisSpec size_axis(std::string_view name) {
  const auto axis = [](const char* axis_name, const char* help, int64_t fallback, int64_t max) {
    return AxisSpec{.name = axis_name, .help = help, .fallback = fallback, .max = max};
  };
  static const std::vector<AxisSpec> kAxes = {
      axis("batch", "sequences", 1, 1 << 16),
      axis("heads", "query heads", 32, 1 << 10),
      axis("kv_heads", "key and value heads", 8, 1 << 10),
      axis("head_dim", "channels of a head", 128, 1 << 10),
      axis("q_len", "new tokens of each sequence", 1, 1 << 24),
      axis("kv_len", "keys of each sequence, the new ones included", 2048, 1 << 24),
      axis("tokens", "rows", 2048, 1 << 24),
      axis("hidden", "channels of a row", 4096, 1 << 20),
      axis("intermediate", "channels inside the MLP", 14336, 1 << 20),
      axis("experts", "experts of the mixture", 128, 1 << 16),
      axis("top_k", "experts that each token takes", 8, 1 << 10),
      axis("expert_intermediate", "channels inside an expert", 768, 1 << 20),
      axis("ranks", "processes that share a layer", 2, 1 << 10),
      axis("features", "output channels", 4096, 1 << 20),
  };
  return *std::ranges::find(kAxes, name, &AxisSpec::name);
}

std::vector<AxisSpec> axes_of(const std::vector<std::string_view>& sizes,
                              std::vector<std::string> variants, std::vector<std::string> probes) {
  std::vector<AxisSpec> axes = {{"dtype", "element type", "bf16", {"fp32", "fp16", "bf16"}}};
  for (const std::string_view size : sizes) axes.push_back(size_axis(size));
  variants.insert(variants.begin(), "plain");
  probes.insert(probes.begin(), "random");
  axes.push_back({"variant", "form of the op; join several with +", "plain", std::move(variants)});
  axes.push_back({"input", "random values, or a probe", "random", std::move(probes)});
  return axes;
}

TensorView case_tensor(const Case& c, const std::vector<int64_t>& shape, int64_t gap) {
  if (!c.has_variant("strided")) return TensorView::dense(nullptr, c.dtype(), shape);
  std::vector<int64_t> wider = shape;
  wider.back() += gap;
  const auto last = static_cast<int>(shape.size()) - 1;
  if (last >= 2) ++wider[last - 1];
  return TensorView::dense(nullptr, c.dtype(), wider)
      .slice(last, 0, shape[last])
      .slice(last - 1, 0, shape[last - 1]);
}

void add_outliers(std::span<float> values, float factor) {
  for (size_t channel = 3 % values.size(); channel < values.size(); channel += 61)
    values[channel] *= factor;
}

}  // namespace plumbline
