#include "harness/models/stored_weights.h"

#include <string_view>

namespace plumbline {
namespace {

constexpr std::string_view kTextModel = "model.";

}  // namespace

StoredWeights::StoredWeights(const std::filesystem::path& folder)
    : files_(folder), model_prefix_(kTextModel) {
  for (const std::string prefix : {"model.language_model.", "language_model.model."}) {
    if (files_.contains(prefix + "norm.weight")) model_prefix_ = prefix;
  }
  if (files_.contains("language_model.lm_head.weight")) head_prefix_ = "language_model.";
}

std::string StoredWeights::stored_name(const std::string& name) const {
  return name.starts_with(kTextModel) ? model_prefix_ + name.substr(kTextModel.size())
                                      : head_prefix_ + name;
}

}  // namespace plumbline
