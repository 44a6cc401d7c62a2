#include "harness/formats/format_module.h"

#include "harness/cases/op_cases.h"

namespace plumbline {

std::vector<std::string> with_format_variants(std::vector<std::string> others) {
  auto place = others.begin();
  for (const WeightFormat* format : kWeightFormats) {
    if (format->has_blocks()) place = others.emplace(place, format->name) + 1;
  }
  return others;
}

const WeightFormat& weight_format_of(const Case& c) {
  for (const WeightFormat* format : kWeightFormats) {
    if (c.has_variant(format->name)) return *format;
  }
  return kDense;
}

TensorView case_weight(const Case& c, const WeightFormat& format, const std::vector<int64_t>& shape,
                       TensorView& scales) {
  if (!format.has_blocks()) return case_tensor(c, shape);
  const auto axis = static_cast<int>(shape.size()) - 1;
  const auto cut = [&](std::vector<int64_t> wider, int64_t gap) {
    const int64_t blocks =
        std::exchange(wider[axis], wider[axis] + (c.has_variant("strided") ? gap : 0));
    return TensorView::dense(nullptr, DType::u8, wider).slice(axis, 0, blocks);
  };
  scales = cut(format.scale_shape(shape), 3);
  return cut(format.code_shape(shape), 1);
}

}  // namespace plumbline
