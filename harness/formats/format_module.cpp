#include "harness/formats/format_module.h"

#include <fmt/format.h>

#include <cstring>

#include "harness/cases/op_cases.h"
#include "harness/graph/weights.h"

namespace plumbline {

const FormatModule& module_of(const WeightFormat& format) {
  return *std::ranges::find_if(format_modules(), [&](const FormatModule& module) {
    return std::ranges::count(module.formats, format.id, &WeightFormat::id) > 0;
  });
}

TensorView StoredModule::floats(const std::string& name) const {
  TensorView values = part(name);
  if (!values || !is_float(values.dtype) || values.rank > 2)
    reject(fmt::format("its {} is {}, not a matrix of floats", name,
                       values ? describe(values) : "missing"));
  if (values.dtype != DType::f32) values = copy_as(DType::f32, values, storage);
  return values.rank == 1 ? values.split(0, values.width()) : values;
}

AxisSpec weights_axis() {
  AxisSpec axis{.name = "weights",
                .help = "format of the weights",
                .fallback = std::string(kDense.name),
                .optional = true};
  for (const WeightFormat* format : kWeightFormats) axis.choices.emplace_back(format->name);
  return axis;
}

const WeightFormat& weight_format_of(const Case& c) {
  return c.has("weights") ? *format_named(c.text("weights")) : kDense;
}

Weight case_weight(const Case& c, const WeightFormat& format, const std::vector<int64_t>& shape,
                   int64_t gap) {
  Weight weight{&format, shape[shape.size() - 2], shape.back()};
  if (weight.is_dense()) {
    weight.codes = case_tensor(c, shape, gap);
    return weight;
  }
  if (weight.depth % format.block_values != 0) {
    throw InputError(fmt::format("{} needs rows of a multiple of {} values, not {}", format.name,
                                 format.block_values, weight.depth));
  }
  weight = format.layout(weight);
  if (shape.size() == 3) weight = stacked(weight, shape[0]);
  if (!c.has_variant("strided")) return weight;
  const auto axis = static_cast<int>(shape.size()) - 1;
  for (const auto& [part, more] : {std::pair{&weight.codes, format.block_bytes > 0 ? 1 : gap},
                                   {&weight.scales, 3},
                                   {&weight.zeros, 1}}) {
    if (!*part) continue;
    std::vector<int64_t> wider(part->dims().begin(), part->dims().end());
    wider[axis] += more;
    *part = TensorView::dense(nullptr, part->dtype, wider).slice(axis, 0, part->shape[axis]);
  }
  return weight;
}

void fill_bits(const TensorView& codes, Random& random) {
  for (int64_t done = 0; done < codes.span_bytes(); done += sizeof(uint64_t)) {
    const uint64_t bits = random.bits();
    std::memcpy(codes.as<std::byte>() + done, &bits,
                std::min<int64_t>(sizeof bits, codes.span_bytes() - done));
  }
}

void fill_scales(const TensorView& scales, Random& random, double size) {
  std::vector<double> row(scales.width());
  for (int64_t i = 0; i < scales.rows(); ++i) {
    for (double& scale : row) scale = size * (1 + random.uniform() / 2);
    reference::store_row(scales, i, row.data());
  }
}

}  // namespace plumbline
