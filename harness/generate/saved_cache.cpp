#include "harness/generate/saved_cache.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cstring>
#include <set>

#include "harness/io/tensor_store.h"

namespace plumbline {
namespace {

constexpr const char* kCacheFormat = "plumbline-kv-cache";
// A reader of version 1 would take a rotated cache for a plain one.
constexpr const char* kPlainVersion = "1";
constexpr const char* kFlaggedVersion = "2";

// Whatever their order.
std::string digest_of_facts(const std::set<std::string>& facts) {
  return digest(fmt::to_string(fmt::join(facts, "\n")));
}

std::string tensor_fact(const std::string& name, const TensorView& tensor) {
  const std::string_view bytes(tensor.as<const char>(), tensor.span_bytes());
  std::string fact = fmt::format("{} {} {}", name, describe(tensor), digest(bytes));
  release_mapped_pages(bytes.data(), bytes.size());  // the whole model may not fit in memory
  return fact;
}

std::set<std::string> scalar_facts(const Op& op) {
  std::set<std::string> facts;
  for_each_scalar(op, [&](std::string_view name, auto value) {
    facts.insert(fmt::format("{} {:.9g}", name, static_cast<double>(value)));
  });
  return facts;
}

// Of what the config means, not of how it is spelled. A scalar at its default is left out, so that
// an op may gain one without disowning the saved caches.
std::string digest_of_config(const Graph& graph) {
  std::set<std::string> facts;
  for (const Node& node : graph.nodes) {
    const auto note = [&](const std::string& fact) {
      facts.insert(fmt::format("{} {} {}", node.layer, name_of(node.op), fact));
    };
    const std::set<std::string> defaults =
        scalar_facts(std::visit([]<class Kind>(const Kind&) { return Op{Kind{}}; }, node.op));
    for (const std::string& fact : scalar_facts(node.op)) {
      if (!defaults.contains(fact)) note(fact);
    }
    for (const Binding& input : node.inputs) {
      const std::vector<float>& constant = graph.values[input.value].constant;
      if (!constant.empty()) note(fmt::format("{:.9g}", fmt::join(constant, " ")));
    }
  }
  return digest_of_facts(facts);
}

std::string digest_of_weights(const Checkpoint& checkpoint) {
  std::set<std::string> facts;
  for (const Value& value : checkpoint.graph.values) {
    if (value.kind != ValueKind::weight) continue;
    const std::vector<TensorView> pieces = checkpoint.weights.pieces(value);
    if (pieces.empty()) facts.insert(tensor_fact(value.name, checkpoint.weights(value)));
    for (size_t index = 0; index < pieces.size(); ++index)
      facts.insert(tensor_fact(fmt::format("{}[{}]", value.name, index), pieces[index]));
  }
  return digest_of_facts(facts);
}

std::string digest_of_tensors(const NamedTensors& tensors) {
  std::set<std::string> facts;
  for (const auto& [name, tensor] : tensors) facts.insert(tensor_fact(name, tensor));
  return digest_of_facts(facts);
}

}  // namespace

SavedCaches::SavedCaches(const LoadedModel& model)
    : dtype_(model.dtype),
      config_digest_(digest_of_config(model.checkpoint.graph)),
      weights_digest_(digest_of_weights(model.checkpoint)) {
  std::vector<std::string> flags;
  if (model.cache_codes) flags.push_back(fmt::format("--kv-cache {}", name_of(*model.cache_codes)));
  if (model.cache_rotated) flags.emplace_back("--rotate-cache");
  flags_ = fmt::to_string(fmt::join(flags, " "));
}

void SavedCaches::write(const std::filesystem::path& path, const CachedPrompt& prompt) const {
  NamedTensors tensors = {{"tokens", TensorView::dense(const_cast<int32_t*>(prompt.tokens.data()),
                                                       DType::i32, {std::ssize(prompt.tokens)})}};
  for (const auto& entry : prompt.state.tensors) tensors.emplace_back(entry);
  std::map<std::string, std::string> says = {
      {"format", kCacheFormat},
      {"version", flags_.empty() ? kPlainVersion : kFlaggedVersion},
      {"dtype", std::string(name_of(dtype_))},
      {"config", config_digest_},
      {"weights", weights_digest_},
      {"content", digest_of_tensors(tensors)}};
  if (!flags_.empty()) says["flags"] = flags_;
  write_safetensors(path, tensors, says);
}

CachedPrompt SavedCaches::read(const std::filesystem::path& path) const {
  const std::shared_ptr<TensorStore> file = open_safetensors_store(path);
  std::map<std::string, std::string>& says = file->attributes;
  if (says["format"] != kCacheFormat) reject_file(path, "not a KV cache that --save-cache wrote");
  if (says["version"] != kPlainVersion && says["version"] != kFlaggedVersion) {
    reject_file(
        path, fmt::format("it is a KV cache of version {}; this Plumbline reads versions {} and {}",
                          says["version"], kPlainVersion, kFlaggedVersion));
  }
  if (says["flags"] != flags_) {
    reject_file(path,
                says["flags"].empty()
                    ? "it is a plain cache, and cannot be loaded with " + flags_
                    : "it was saved with " + says["flags"] + ", and loads only with just that");
  }
  if (says["weights"] != weights_digest_)
    reject_file(path, "it was saved from another model: the weights differ");
  if (says["config"] != config_digest_)
    reject_file(path, "it was saved from another model: the same weights, but another config.json");
  if (says["dtype"] != name_of(dtype_)) {
    reject_file(path, fmt::format("it was saved in {}, but this run's dtype is {}", says["dtype"],
                                  name_of(dtype_)));
  }

  NamedTensors tensors;
  for (const auto& [name, array] : file->arrays) tensors.emplace_back(name, file->tensor(name));
  const TensorView ids = file->tensor("tokens");
  if (ids.dtype != DType::i32 || says["content"] != digest_of_tensors(tensors))
    reject_file(path, "it is damaged: its tensors do not match their hash");

  CachedPrompt prompt{
      Tokens(ids.elements()), {ids.elements(), std::vector<uint8_t>(ids.elements(), 1)}, file};
  std::memcpy(prompt.tokens.data(), ids.data, ids.span_bytes());
  prompt.state.tensors = {tensors.begin(), tensors.end()};
  prompt.state.tensors.erase("tokens");
  return prompt;
}

}  // namespace plumbline
