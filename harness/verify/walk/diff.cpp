#include "harness/verify/walk/diff.h"

#include <fmt/format.h>

#include <algorithm>
#include <compare>
#include <cstdlib>
#include <map>
#include <set>
#include <tuple>

#include "harness/models/families.h"
#include "harness/ops/input_error.h"
#include "harness/verify/walk/rerouting.h"
#include "reference/number.h"

namespace plumbline {
namespace {

// Sorts names as a one-layer model computes them, with each layer in turn in that layer's place.
// Gemma 4's layer has every other family's tensors, in their order, but for experts inside `mlp`.
class ExecutionOrder {
 public:
  ExecutionOrder() {
    const Graph graph =
        causal_lm_graph({.family = "gemma4",
                         .layers = {{.kv_heads = 1, .head_dim = 2, .experts = true}},
                         .hidden = 1,
                         .heads = 1,
                         .scaled_embeddings = true,
                         .qk_norm = true,
                         .v_norm = true,
                         .logit_softcap = 1,
                         .per_layer_input = 2});
    for (const Node& node : graph.nodes) {
      const Value& value = graph.values[node.output()];
      places_[value.name] = kRoom * node.output();
      places_[value.alias] = kRoom * node.output() + 1;
    }
    const std::string mlp = "model.layers.0.mlp.";
    size_t next = places_.at(mlp + "gated");
    for (const char* name : {"router_logits", "router_choices", "router_weights", "experts"})
      places_[mlp + name] = ++next;
  }

  // Gradients come last, in the opposite order.
  std::tuple<bool, size_t, int64_t, size_t> operator()(const std::string& name) const {
    const bool gradient = name.ends_with(".grad");
    const auto [outer, layer, inner] = forward(gradient ? name.substr(0, name.rfind('.')) : name);
    if (gradient) return {true, ~outer, -layer, ~inner};
    return {false, outer, layer, inner};
  }

 private:
  static constexpr size_t kRoom = 8;  // places for each tensor

  std::tuple<size_t, int64_t, size_t> forward(const std::string& name) const {
    const std::string layers = "model.layers.";
    if (!name.starts_with(layers)) return {place(name), 0, 0};
    char* rest = nullptr;
    const int64_t layer = std::strtoll(name.c_str() + layers.size(), &rest, 10);
    return {place(layers + "0"), layer, place(layers + "0" + rest)};
  }

  size_t place(const std::string& name) const {
    return places_.contains(name) ? places_.at(name) : SIZE_MAX;
  }

  std::map<std::string, size_t> places_;
};

void require_same_tokens(const DumpHeader& a, const DumpHeader& b) {
  for (size_t step = 0; step < std::min(a.steps.size(), b.steps.size()); ++step) {
    const DumpStep& x = a.steps[step];
    const DumpStep& y = b.steps[step];
    bool same = a.batch == b.batch && x.attention_mask == y.attention_mask;
    for (size_t i = 0; same && i < x.input_ids.size(); ++i)
      same = x.attention_mask[i] == 0 || x.input_ids[i] == y.input_ids[i];
    if (same) continue;
    throw InputError(
        fmt::format("the dumps have different input_ids or padding in step {}, so their tensors "
                    "cannot be compared{}",
                    x.number, step > 0 ? "; give both engines the same tokens to decode" : ""));
  }
}

void require_same_width(const Dump& a, const Dump& b, size_t step, const std::string& name) {
  const int64_t features = a.header().steps[step].tensors.at(name).features;
  const int64_t other_features = b.header().steps[step].tensors.at(name).features;
  if (features != other_features) {
    throw InputError(fmt::format(
        "{} has {} features in one dump and {} in the other; are they of the same model?", name,
        features, other_features));
  }
}

// Routing weights follow the choices, which may come in any order, so they are sorted.
std::vector<double> read_comparable(const Dump& dump, size_t step, const std::string& name,
                                    int64_t first, int64_t count) {
  std::vector<double> values = dump.read(step, name, first, count);
  const int64_t features = std::ssize(values) / count;
  for (auto row = values.begin(); name.ends_with("router_weights") && row != values.end();
       row += features)
    std::sort(row, row + features,
              [](double x, double y) { return std::is_lt(std::strong_order(x, y)); });
  return values;
}

// The difference of two lists of choices is 1 if a token's logits do not explain it, and else 0.
// A token that a near tie reroutes is skipped from here on.
TensorDiff diff_choices(const Dump& a, const Dump& b, size_t step, const std::string& name,
                        std::vector<bool>& skipped, DumpDiff& whole) {
  const Rerouting found = find_rerouting(a, b, step, name, skipped);
  for (const int64_t token : found.near_ties) skipped[token] = true;
  whole.rerouted_tokens += std::ssize(found.near_ties);
  const int64_t number = a.header().steps[step].number;
  return found.faults.empty() ? TensorDiff{number, name}
                              : TensorDiff{number, name, 1, 1, found.faults[0]};
}

TensorDiff diff_tensor(const Dump& a, const Dump& b, size_t step, const std::string& name,
                       const std::vector<bool>& skipped) {
  const DumpStep& header = a.header().steps[step];
  const int64_t features = header.tensors.at(name).features;
  TensorDiff diff{header.number, name};
  double squares = 0;
  double squares_a = reference::kSmallestNormal;
  double squares_b = 0;
  const int64_t rows = std::ssize(header.input_ids);
  const int64_t rows_at_once = std::max<int64_t>(1, (1 << 20) / features);
  for (int64_t first = 0; first < rows; first += rows_at_once) {
    const int64_t count = std::min(rows_at_once, rows - first);
    const std::vector<double> x = read_comparable(a, step, name, first, count);
    const std::vector<double> y = read_comparable(b, step, name, first, count);
    for (int64_t i = 0; i < std::ssize(x); ++i) {
      const int64_t token = first + i / features;
      if (skipped[token]) continue;
      const bool finite = std::isfinite(x[i]) && std::isfinite(y[i]);
      if (!finite && (x[i] == y[i] || (std::isnan(x[i]) && std::isnan(y[i])))) continue;
      const double gap = finite ? std::abs(x[i] - y[i]) : reference::kInfinity;
      if (gap > diff.largest) diff = {header.number, name, 0, gap, token, i % features};
      squares += gap * gap;
      squares_a += finite ? x[i] * x[i] : 0;
      squares_b += finite ? y[i] * y[i] : 0;
    }
  }
  diff.relative = std::sqrt(squares / std::max(squares_a, squares_b));
  return diff;
}

}  // namespace

DumpDiff diff_dumps(const Dump& a, const Dump& b) {
  require_same_tokens(a.header(), b.header());
  const ExecutionOrder order;
  const auto roundoff = [](DType dtype) { return reference::Format::of(dtype).roundoff; };
  double usual = std::max(roundoff(a.header().dtype), roundoff(b.header().dtype));
  DumpDiff diff;
  std::set<std::string> shared;
  for (size_t step = 0; step < std::min(a.header().steps.size(), b.header().steps.size()); ++step) {
    const auto& ours = a.header().steps[step].tensors;
    const auto& theirs = b.header().steps[step].tensors;
    std::vector<std::string> names;
    for (const auto& [name, tensor] : ours) {
      if (tensor.features > 0 && theirs.contains(name)) names.push_back(name);
    }
    std::ranges::stable_sort(names, {}, std::cref(order));
    std::vector<bool> skipped;
    for (const uint8_t real : a.header().steps[step].attention_mask) skipped.push_back(real == 0);
    for (const std::string& name : names) {
      require_same_width(a, b, step, name);
      const bool choices = name.ends_with("router_choices");
      if (!choices)
        usual =
            std::max({usual, roundoff(ours.at(name).storage), roundoff(theirs.at(name).storage)});
      const double relative =
          diff.tensors
              .emplace_back(choices ? diff_choices(a, b, step, name, skipped, diff)
                                    : diff_tensor(a, b, step, name, skipped))
              .relative;
      if (!diff.divergence && relative > (choices ? 0 : kDivergenceLeap * usual))
        diff.divergence = diff.tensors.size() - 1;
      usual = std::max(usual, relative);
      shared.insert(name);
    }
  }
  if (shared.empty())
    throw InputError(
        "the dumps have no tensor in common; --names-a and --names-b map an engine's own names");

  const auto unshared = [&](const Dump& dump) {
    std::set<std::string> names;
    for (const DumpStep& step : dump.header().steps) {
      for (const auto& [name, tensor] : step.tensors) {
        if (!shared.contains(name)) names.insert(name);
      }
    }
    return std::vector(names.begin(), names.end());
  };
  diff.only_in_a = unshared(a);
  diff.only_in_b = unshared(b);
  return diff;
}

}  // namespace plumbline
