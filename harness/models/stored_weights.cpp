#include "harness/models/stored_weights.h"

#include <string_view>

namespace plumbline {
namespace {

constexpr std::string_view kTextModel = "model.";
constexpr const char* kEmbeddingTable = "model.embed_tokens.weight";
constexpr const char* kHeadTable = "lm_head.weight";

}  // namespace

StoredWeights::StoredWeights(const std::filesystem::path& path, bool tied)
    : files_(path), model_prefix_(kTextModel) {
  for (const std::string prefix :
       {"", "language_model.", "model.", "model.language_model.", "language_model.model."}) {
    if (files_.contains(prefix + "norm.weight")) model_prefix_ = prefix;
  }
  if (files_.contains("language_model.lm_head.weight")) head_prefix_ = "language_model.";
  if (!tied || !contains(kHeadTable)) return;
  head_is_embedding_ = !contains(kEmbeddingTable);
  has_own_head_ =
      !head_is_embedding_ && !files_.are_copies(stored_name(kEmbeddingTable), use(kHeadTable));
}

std::string StoredWeights::stored_name(const std::string& name) const {
  if (head_is_embedding_ && name == kEmbeddingTable) return head_prefix_ + kHeadTable;
  return name.starts_with(kTextModel) ? model_prefix_ + name.substr(kTextModel.size())
                                      : head_prefix_ + name;
}

std::vector<std::string> StoredWeights::unused() const {
  const bool multimodal = model_prefix_.find("language_model") != std::string::npos;
  std::vector<std::string> names = files_.names();
  std::erase_if(names, [&](const std::string& name) {
    return used_->contains(name) || (multimodal && !name.starts_with(model_prefix_));
  });
  return names;
}

}  // namespace plumbline
