#include <fmt/format.h>

#include "harness/io/tensor_names.h"
#include "harness/models/blocks/gguf_decoder.h"

namespace plumbline {
namespace {

// A bias is taken as a column.
Weight every_other_row(Weight weight, int64_t first, int64_t count) {
  if (weight.codes.rank == 1) weight.codes = weight.codes.split(0, weight.codes.width());
  weight.codes = weight.codes.slice(0, first, count);
  weight.codes.strides[0] *= 2;
  weight.rows = count;
  return weight;
}

std::vector<Weight> heads_in_halves(const Weight& stored, int64_t rows, int64_t head_dim) {
  std::vector<Weight> pieces;
  for (int64_t first = 0; first < rows; first += head_dim) {
    for (const int64_t odd : {0, 1})
      pieces.push_back(every_other_row(stored, first + odd, head_dim / 2));
  }
  return pieces;
}

// GGUF keeps a stack for each projection, though gate and up may share one.
std::vector<Weight> expert_pieces(const StoredWeights& files, const Value& weight,
                                  const std::string& layer) {
  const std::string suffix = weight.name.ends_with("_bias") ? "_exps.bias" : "_exps.weight";
  const std::string name = fmt::format("{}.ffn_gate{}", layer, suffix);
  if (weight.name.find("gate_up") == std::string::npos || !files.contains(name)) return {};
  std::vector<int64_t> half = weight.shape;
  half[1] /= 2;
  const Weight gates = files.weight(name, half);
  const Weight ups = files.weight(fmt::format("{}.ffn_up{}", layer, suffix), half);
  std::vector<Weight> pieces;
  for (int64_t expert = 0; expert < half[0]; ++expert)
    pieces.insert(pieces.end(), {gates.matrix(expert), ups.matrix(expert)});
  return pieces;
}

}  // namespace

std::string name_in_gguf(const GgufLayout& layout, const std::string& name) {
  const std::optional<LayerPath> path = layer_path(name);
  const std::string own = path && !path->rest.empty() ? path->rest.substr(1) : name;
  const std::string block = path ? fmt::format("blk.{}.", path->layer) : "";
  if (layout.names.contains(own)) return block + layout.names.at(own);
  const size_t dot = std::min(own.rfind('.'), own.size());
  const auto module = layout.names.find(own.substr(0, dot));
  return block + (module != layout.names.end() ? module->second + own.substr(dot) : own);
}

void locate_in_gguf(const std::shared_ptr<const GgufLayout>& layout, StoredWeights& files) {
  files.stored_name = [layout](const std::string& name) {
    std::string own = name;
    if (const size_t place = name.find(".experts."); place != std::string::npos) {
      own = fmt::format("{}.ffn_{}_exps.{}", layer_path(name).value().own,
                        name.find("gate_up", place) != std::string::npos ? "gate_up" : "down",
                        name.ends_with("_bias") ? "bias" : "weight");
    }
    return name_in_gguf(*layout, own);
  };
  // The settings have taken it in.
  if (files.contains("rope_freqs.weight")) files.tensor("rope_freqs.weight");
}

std::vector<Weight> pieces_in_gguf(const DecoderConfig& config, const StoredWeights& files,
                                   const Value& weight) {
  const std::optional<LayerPath> path = layer_path(weight.name);
  if (!path) return {};
  if (path->rest.find(".experts.") != std::string::npos)
    return expert_pieces(files, weight, path->own);
  if (!config.gguf->interleaves(weight.name)) return {};
  return heads_in_halves(files.weight(weight.name, weight.shape), weight.shape[0],
                         config.layers[path->layer].head_dim);
}

}  // namespace plumbline
