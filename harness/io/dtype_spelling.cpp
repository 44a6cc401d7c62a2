#include "harness/io/dtype_spelling.h"

#include <cctype>
#include <map>
#include <string>

namespace plumbline {

std::optional<DType> dtype_spelled(std::string_view text) {
  static const std::map<std::string, DType> kSpellings = {
      {"fp32", DType::f32},     {"f32", DType::f32},     {"float32", DType::f32},
      {"float", DType::f32},    {"fp16", DType::f16},    {"f16", DType::f16},
      {"half", DType::f16},     {"float16", DType::f16}, {"bf16", DType::bf16},
      {"bfloat16", DType::bf16}};
  std::string name;
  for (const unsigned char letter : text) {
    if (std::isspace(letter) == 0) name += static_cast<char>(std::tolower(letter));
  }
  for (const std::string_view module : {"torch.", "np.", "numpy.", "jnp.", "ml_dtypes."}) {
    if (name.starts_with(module)) name.erase(0, module.size());
  }
  const auto found = kSpellings.find(name);
  return found == kSpellings.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace plumbline
