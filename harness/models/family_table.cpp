#include "harness/models/family.h"

namespace plumbline {

// NAME_family() is defined in the family's folder.
#define PLUMBLINE_FAMILY(NAME)   \
  extern Family NAME##_family(); \
  all.push_back(NAME##_family())

// The first is the default of the suites.
static std::vector<Family> family_table() {
  std::vector<Family> all;
  PLUMBLINE_FAMILY(llama);
  PLUMBLINE_FAMILY(mistral);
  PLUMBLINE_FAMILY(qwen2);
  PLUMBLINE_FAMILY(qwen3);
  PLUMBLINE_FAMILY(qwen3_moe);
  PLUMBLINE_FAMILY(qwen3_next);
  PLUMBLINE_FAMILY(qwen3_5);
  PLUMBLINE_FAMILY(qwen3_5_moe);
  PLUMBLINE_FAMILY(deepseek_v3);
  PLUMBLINE_FAMILY(gpt_oss);
  PLUMBLINE_FAMILY(gemma2);
  PLUMBLINE_FAMILY(gemma3);
  PLUMBLINE_FAMILY(gemma4);
  PLUMBLINE_FAMILY(gemma4_assistant);
  PLUMBLINE_FAMILY(t5gemma2);
  PLUMBLINE_FAMILY(vit);
  PLUMBLINE_FAMILY(siglip);
  return all;
}

const std::vector<Family>& families() {
  static const std::vector<Family> kFamilies = family_table();
  return kFamilies;
}

std::map<std::string, std::string> family_axes() {
  std::map<std::string, std::string> axes;
  for (const Family& family : families()) axes.insert(family.axes.begin(), family.axes.end());
  return axes;
}

std::string_view default_family_title() { return "Llama"; }

std::vector<std::string> geometry_shown() {
  return {"family", "heads", "kv_heads", "head_dim", "hidden", "intermediate", "window", "experts"};
}

}  // namespace plumbline
