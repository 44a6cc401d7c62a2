#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "harness/io/tensor_names.h"
#include "harness/models/blocks/adapter.h"
#include "harness/models/blocks/gguf_decoder.h"
#include "reference/storage.h"

namespace plumbline {
namespace {

namespace fs = std::filesystem;

// Where a kind of file keeps a weight's two matrices, and how it scales them.
struct AdapterFormat {
  std::function<std::pair<std::string, std::string>(const std::string& weight)> names;
  std::function<void(const std::string& weight, AdapterTerm&)> finish;
};

TensorView adapter_matrix(const TensorStore& file, const std::string& name, HostTensors& storage) {
  const Weight stored = file.weight(name);
  const TensorView values = storage.allocate(DType::f32, file.array(name).shape);
  if (stored.is_dense() && !is_float(stored.codes.dtype))
    reject_file(file.array(name).file, name + " is not floats");
  if (stored.is_dense()) reference::convert(stored.codes, values);
  for (int64_t row = 0; !stored.is_dense() && row < stored.rows; ++row)
    stored.decode(row, 0, stored.depth, values.as<float>() + row * stored.depth);
  return values;
}

void read_terms(const fs::path& path, const TensorStore& file, const AdapterFormat& format,
                const Graph& graph, Adapter& adapter) {
  std::set<std::string> used;
  for (const Node& node : graph.nodes) {
    if (!node.rules().is_projection) continue;
    const std::string& stored = graph.values[node.input("weight").value].name;
    const std::string weight = stored == kEmbedding + ".weight" ? kHead + ".weight" : stored;
    const auto [down, up] = format.names(weight);
    if (!file.arrays.contains(down) || !file.arrays.contains(up)) continue;
    const int64_t rank = file.array(down).shape.empty() ? 0 : file.array(down).shape[0];
    const int64_t rows = graph.output_of(node).features(), depth = graph.features(node.input("x"));
    if (rank == 0 || file.array(down).shape != std::vector{rank, depth} ||
        file.array(up).shape != std::vector{rows, rank}) {
      reject_file(
          path,
          fmt::format(
              "{} is {} times {}, but the model's is [{}, {}]; is it an adapter of another model?",
              weight, file.array(up).shape, file.array(down).shape, rows, depth));
    }
    AdapterTerm& term = adapter.terms[stored] = {adapter_matrix(file, down, adapter.storage),
                                                 adapter_matrix(file, up, adapter.storage)};
    format.finish(weight, term);
    used.insert({down, up});
  }
  for (const auto& [name, array] : file.arrays) {
    const bool of_vision = name.find("vision") != std::string::npos;
    adapter.has_vision_terms |= of_vision;
    if (!used.contains(name) && !of_vision)
      reject_file(
          path, fmt::format("it has {}, which is no LoRA matrix of one of the model's projections",
                            name));
  }
  if (used.empty()) reject_file(path, "it adapts none of the model's projections");
}

void refuse_other_methods(const JsonObject& config) {
  if (config.text("peft_type", "LORA") != "LORA") config.reject("peft_type", "only LORA is read");
  for (const char* key : {"use_dora", "use_qalora", "fan_in_fan_out"}) {
    if (config.flag(key, false)) config.reject(key, "only plain LoRA is read");
  }
  for (const char* key : {"alora_invocation_tokens", "layer_replication", "arrow_config"}) {
    if (config.has(key)) config.reject(key, "only plain LoRA is read");
  }
  for (const auto& [key, value] : config.as_texts()) {
    if (key == "init_lora_weights" &&
        std::ranges::any_of(
            std::array{"pissa", "olora", "corda", "loftq"},
            [&value = value](const char* method) { return value.starts_with(method); }))
      config.reject(key, "it changes the model's own weights; have PEFT convert it to plain LoRA");
  }
}

// PEFT takes each key of alpha_pattern as a regular expression for the end of a module's path.
double peft_alpha(const JsonObject& config, const std::string& module) {
  const JsonObject pattern = config.object("alpha_pattern");
  std::optional<double> alpha;
  for (const std::string& key : pattern.keys()) {
    if (key.find_first_of("*+?[](){}|$\\") != std::string::npos)
      pattern.reject(key, "only plain names of modules are read here");
    if (!(key.starts_with('^') ? module == key.substr(1) : ("." + module).ends_with("." + key)))
      continue;
    if (alpha && alpha != pattern.number(key))
      pattern.reject(key, "another key gives " + module + " another alpha");
    alpha = pattern.number(key);
  }
  return alpha ? *alpha : config.number("lora_alpha", 8);
}

void read_peft(const fs::path& folder, const Graph& graph, Adapter& adapter) {
  const JsonObject config =
      JsonObject::read(folder / "adapter_config.json", "a PEFT adapter's config");
  refuse_other_methods(config);
  const auto file = open_safetensors_store(folder / "adapter_model.safetensors");
  std::map<std::string, std::string> stored;
  for (const auto& [name, array] : file->arrays) stored[text_model_name(name)] = name;
  const auto module_of = [](const std::string& weight) {
    return weight.substr(0, weight.rfind('.'));
  };
  const auto names = [&](const std::string& weight) {
    return std::pair{stored[module_of(weight) + ".lora_A.weight"],
                     stored[module_of(weight) + ".lora_B.weight"]};
  };
  const auto finish = [&](const std::string& weight, AdapterTerm& term) {
    const double alpha = peft_alpha(config, module_of(weight));
    const auto rank = static_cast<double>(term.up.width());
    const bool root = config.flag("use_rslora", false);
    term.factor = alpha / (root ? std::sqrt(rank) : rank);
    term.formula = fmt::format("alpha {} over {}rank {}", alpha, root ? "the root of " : "", rank);
  };
  read_terms(folder, *file, {names, finish}, graph, adapter);
}

void read_gguf_adapter(const fs::path& path, const Checkpoint& model, Adapter& adapter) {
  const Gguf file(path);
  const JsonObject& keys = file.settings();
  if (keys.text("adapter.type", "") != "lora")
    reject_file(path, "it is no LoRA adapter: adapter.type is not 'lora'");
  const auto& config = dynamic_cast<const DecoderConfig&>(*model.config);
  const GgufLayout layout =
      config.gguf ? *config.gguf
                  : GgufLayout{shared_gguf_names(), keys.text("general.architecture") == "llama"};
  const auto names = [&](const std::string& weight) {
    return std::pair{name_in_gguf(layout, weight) + ".lora_a",
                     name_in_gguf(layout, weight) + ".lora_b"};
  };
  const auto finish = [&](const std::string& weight, AdapterTerm& term) {
    const double alpha = keys.number("adapter.lora.alpha", 0);
    term.factor = alpha == 0 ? 1 : alpha / static_cast<double>(term.up.width());
    term.formula =
        alpha == 0 ? "no alpha" : fmt::format("alpha {} over rank {}", alpha, term.up.width());
    if (!layout.interleaves(weight)) return;
    const int64_t dim = config.layers[layer_path(weight).value().layer].head_dim;
    const TensorView paired = std::exchange(term.up, adapter.storage.allocate(term.up));
    for (int64_t row = 0; row < paired.rows(); ++row)
      reference::convert(
          paired.slice(0, row, 1),
          term.up.slice(0, row - row % dim + row % dim / 2 + row % 2 * (dim / 2), 1));
  };
  read_terms(path, file, {names, finish}, model.graph, adapter);
}

}  // namespace

Adapter read_adapter(const fs::path& path, const Checkpoint& model) {
  Adapter adapter;
  if (is_gguf(path)) {
    read_gguf_adapter(path, model, adapter);
  } else {
    read_peft(is_regular_file(path) ? path.parent_path() : path, model.graph, adapter);
  }
  return adapter;
}

}  // namespace plumbline
