#include "harness/formats/format_module.h"

namespace plumbline {

FormatModule mxfp4_module();

const FormatModule& module_of(const WeightFormat& format) {
  static const std::vector<FormatModule> kModules = {
      {&kDense, [](const TensorView& weight, const TensorView&,
                   Random& random) { fill_matrix(weight, random); }},
      mxfp4_module(),
  };
  return *std::ranges::find(kModules, &format, &FormatModule::format);
}

}  // namespace plumbline
