#include "harness/formats/format_module.h"

namespace plumbline {

FormatModule ggml_blocks_module();
FormatModule mxfp4_module();
FormatModule nvfp4_module();
FormatModule packed_words_module();
FormatModule scaled_bytes_module();

const std::vector<FormatModule>& format_modules() {
  static const std::vector<FormatModule> kModules = {
      {{&kDense}, [](const Weight& weight, Random& random) { fill_matrix(weight.codes, random); }},
      ggml_blocks_module(),
      mxfp4_module(),
      nvfp4_module(),
      packed_words_module(),
      scaled_bytes_module(),
  };
  return kModules;
}

}  // namespace plumbline
