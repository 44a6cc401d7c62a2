#include "harness/cases/op_cases.h"

#include <algorithm>

#include "harness/base/input_error.h"
#include "reference/reference.h"

namespace plumbline {

SizeAxis::SizeAxis(const char* shared) {
  const auto axis = [](const char* name, const char* help, int64_t fallback, int64_t max,
                       int64_t cramped = 0, int64_t roomy = 0) {
    return AxisSpec{.name = name,
                    .help = help,
                    .fallback = fallback,
                    .max = max,
                    .cramped = cramped,
                    .roomy = roomy};
  };
  static const std::vector<AxisSpec> kAxes = {
      axis("batch", "sequences", 1, 1 << 16),
      axis("heads", "query heads", 32, 1 << 10),
      axis("kv_heads", "key and value heads", 8, 1 << 10),
      axis("head_dim", "channels of a head", 128, 1 << 10, 8, 64),
      axis("q_len", "new tokens of each sequence", 1, 1 << 24),
      axis("kv_len", "keys of each sequence, the new ones included", 2048, 1 << 24),
      axis("tokens", "rows", 2048, 1 << 24),
      axis("hidden", "channels of a row", 4096, 1 << 20, 8, 96),
      axis("intermediate", "channels inside the MLP", 14336, 1 << 20),
      axis("ranks", "processes that share a layer", 2, 1 << 10),
      axis("features", "output channels", 4096, 1 << 20, 8, 40),
  };
  AxisSpec::operator=(*std::ranges::find(kAxes, shared, &AxisSpec::name));
}

std::vector<AxisSpec> axes_of(const std::vector<SizeAxis>& sizes, std::vector<std::string> variants,
                              std::vector<std::string> probes) {
  std::vector<AxisSpec> axes = {{"dtype", "element type", "bf16", {"fp32", "fp16", "bf16"}}};
  axes.insert(axes.end(), sizes.begin(), sizes.end());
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

TensorView case_rows(const Case& c, int64_t gap) {
  return case_tensor(c, {c.number("tokens"), c.number("hidden")}, gap);
}

TensorView stream_tensor(const Case& c, TensorView tensor) {
  if (c.has_variant("wide_residual")) {
    tensor.dtype = DType::f32;
  } else if (c.text("input") == "overflow") {
    throw InputError("the input overflow needs the variant wide_residual");
  }
  return tensor;
}

void fill_rows(const Case& c, const TensorView& tensor, Random& random) {
  const std::string& probe = c.text("input");
  if (probe == "random") return fill_random(tensor, random);
  // A mean square near eps; squares past fp16's range.
  if (probe == "tiny") return fill_random(tensor, random, 0.002F);
  if (probe == "huge") return fill_random(tensor, random, 300);
  // A residual with channels far past fp16's range, and a branch near the end of it.
  if (probe == "overflow") {
    return fill_random(tensor, random, 5000, [&](int64_t, std::span<float> values) {
      if (tensor.dtype == DType::f32) add_outliers(values, 100);
    });
  }
  // Far into both tails of an activation.
  if (probe == "extreme") return fill_random(tensor, random, 40);
  fill_random(tensor, random, 1, [&](int64_t row, std::span<float> values) {
    if (probe == "outliers") add_outliers(values, 300);
    if (probe == "constant") std::ranges::fill(values, row == 1 ? 0 : float{values[0]});
    if (probe == "one_sign")
      std::ranges::transform(values, values.begin(), [](float x) { return std::abs(x); });
  });
}

TensorView shaped_like(const Case& c, const TensorView& model, int64_t gap) {
  return model ? case_tensor(c, {model.dims().begin(), model.dims().end()}, gap) : TensorView{};
}

void fill_incoming(const Case& c, const TensorView& dout, Random& random) {
  const std::string& probe = c.text("input");
  fill_random(dout, random, 1, [&](int64_t, std::span<float> values) {
    if (probe == "flat" || probe == "one_sign") {
      for (float& value : values) value = 1 + value / 4;
    }
  });
}

double own_rows_bytes(const Op& op, const TensorView& gradient) {
  return 80 * static_cast<double>(gradient.elements()) *
         std::min(1.0, 40 / static_cast<double>(reference::token_count(op)));
}

}  // namespace plumbline
