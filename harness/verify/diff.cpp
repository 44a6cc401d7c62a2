#include "harness/verify/diff.h"

#include <fmt/format.h>

#include <algorithm>
#include <compare>
#include <map>
#include <set>
#include <tuple>

#include "harness/base/input_error.h"
#include "harness/io/tensor_names.h"
#include "harness/verify/dump_view.h"
#include "reference/number.h"

namespace plumbline {
namespace {

// Sorts names as a one-layer model computes them, with each layer in turn in that layer's place.
// Gradients come last, in the opposite order.
std::tuple<bool, size_t, int64_t, size_t> execution_order(const std::string& name) {
  const bool gradient = name.ends_with(".grad");
  const std::string forward = gradient ? name.substr(0, name.rfind('.')) : name;
  const std::optional<LayerPath> path = layer_path(forward);
  const size_t outer = place_in_model(path ? path->own : forward);
  const int64_t layer = path ? path->layer : 0;
  if (gradient) return {true, ~outer, ~layer, ~place_in_model(forward)};
  return {false, outer, layer, place_in_model(forward)};
}

// Steps pair up by number, unless the two dumps count differently.
std::vector<size_t> steps_shared_with(const DumpHeader& own, const DumpHeader& other) {
  const auto includes = [](const DumpHeader& more, const DumpHeader& fewer) {
    return std::ranges::includes(more.steps, fewer.steps, {}, &DumpStep::number, &DumpStep::number);
  };
  const bool by_number = own.steps[0].number == other.steps[0].number &&
                         (includes(own, other) || includes(other, own));
  std::vector<size_t> shared;
  for (size_t index = 0; index < own.steps.size(); ++index) {
    if (by_number ? std::ranges::binary_search(other.steps, own.steps[index].number, {},
                                               &DumpStep::number)
                  : index < other.steps.size())
      shared.push_back(index);
  }
  return shared;
}

std::vector<int64_t> steps_left_out(const DumpHeader& header, const std::vector<size_t>& shared) {
  std::vector<int64_t> numbers;
  for (size_t index = 0; index < header.steps.size(); ++index) {
    if (!std::ranges::binary_search(shared, index)) numbers.push_back(header.steps[index].number);
  }
  return numbers;
}

void require_same_tokens(const DumpHeader& a, const DumpHeader& b) {
  for (size_t step = 0; step < a.steps.size(); ++step) {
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
  const auto is_padding = [](const DumpStep& step) {
    return std::ranges::count(step.attention_mask, 1) == 0;
  };
  if (std::ranges::all_of(a.steps, is_padding))
    throw InputError("the dumps' attention_mask marks every token as padding");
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

// Choices may come in any order, and their weights follow them, so both are sorted.
std::vector<double> read_comparable(const Dump& dump, size_t step, const std::string& name,
                                    int64_t first, int64_t count) {
  std::vector<double> values = dump.read(step, name, first, count);
  const int64_t features = std::ssize(values) / count;
  const bool unordered = holds_choices(name) || follows_choices(name);
  for (auto row = values.begin(); unordered && row != values.end(); row += features)
    std::sort(row, row + features,
              [](double x, double y) { return std::is_lt(std::strong_order(x, y)); });
  return values;
}

// The difference of two lists of choices is 1 if a token's logits do not explain it, and else 0.
// A token that a near tie reroutes is skipped from here on.
TensorDiff diff_choices(const Dump& a, const Dump& b, size_t step, const std::string& name,
                        std::vector<bool>& skipped, DumpDiff& whole) {
  TensorDiff diff{a.header().steps[step].number, name};
  const int64_t tokens = std::ssize(skipped);
  const std::vector<double> x = read_comparable(a, step, name, 0, tokens);
  const std::vector<double> y = read_comparable(b, step, name, 0, tokens);
  const int64_t taken = std::ssize(x) / tokens;
  for (int64_t token = 0; token < tokens; ++token) {
    const int64_t first = token * taken;
    if (skipped[token] || std::equal(&x[first], &x[first] + taken, &y[first])) continue;
    if (follows_own_logits(a, step, name, token) && follows_own_logits(b, step, name, token)) {
      skipped[token] = true;
      ++whole.rerouted_tokens;
    } else if (diff.relative == 0) {
      diff = {diff.step, name, 1, 1, token};
    }
  }
  return diff;
}

// Nothing if no element is finite in either dump.
std::optional<TensorDiff> diff_tensor(const Dump& a, const Dump& b, size_t step,
                                      const std::string& name, const std::vector<bool>& skipped) {
  const DumpStep& header = a.header().steps[step];
  const int64_t features = header.tensors.at(name).features;
  TensorDiff diff{header.number, name};
  double squares = 0;
  double squares_a = reference::kSmallestNormal;
  double squares_b = 0;
  bool compared = false;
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
      compared = true;
      const double gap = finite ? std::abs(x[i] - y[i]) : reference::kInfinity;
      if (gap > diff.largest) diff = {header.number, name, 0, gap, token, i % features};
      squares += gap * gap;
      squares_a += finite ? x[i] * x[i] : 0;
      squares_b += finite ? y[i] * y[i] : 0;
    }
  }
  diff.relative = std::sqrt(squares / std::max(squares_a, squares_b));
  return compared ? std::optional(diff) : std::nullopt;
}

double roundoff_of(DType dtype) { return reference::Format::of(dtype).roundoff; }

// 1 for a tensor of layer 0, and 0 for one outside the layers.
int64_t depth_of(const std::string& name) {
  const std::optional<LayerPath> path = layer_path(name);
  return path ? std::clamp<int64_t>(path->layer, 0, 1 << 20) + 1 : 0;
}

// Rounding errors add up like a random walk, until the residual stream outgrows them. The factor
// leaves room above trained weights in bf16, which reach 0.14 where a massive activation is born.
double ceiling_of(const std::string& name, int64_t layers, double roundoff) {
  constexpr double kFactor = 1.1;
  constexpr int64_t kDeepest = 16;
  constexpr int64_t kLeastLayers = 3;  // the dump may have only a model's first few
  int64_t depth = depth_of(name) > 0 ? depth_of(name) : std::max(layers, kLeastLayers);
  if (layers == 0 || name.ends_with(".grad")) depth = kDeepest;
  return kFactor * std::sqrt(roundoff * static_cast<double>(std::min(depth, kDeepest)));
}

// Of two dumps with the same steps.
class Differ {
 public:
  Differ(const Dump& a, const Dump& b, DumpDiff& diff)
      : a_(a),
        b_(b),
        last_a_(with_last_tokens(a)),
        last_b_(with_last_tokens(b)),
        diff_(diff),
        roundoff_(std::max(roundoff_of(a.header().dtype), roundoff_of(b.header().dtype))) {}

  const std::set<std::string>& shared() const { return shared_; }

  void compare_step(size_t step) {
    const DumpStep& header = a_.header().steps[step];
    const auto& theirs = last_b_.header().steps[step].tensors;
    std::vector<std::string> names;
    for (const auto& [name, tensor] : last_a_.header().steps[step].tensors) {
      if (tensor.features > 0 && theirs.contains(name)) names.push_back(name);
    }
    std::ranges::stable_sort(names, {}, execution_order);
    skipped_.clear();
    for (const uint8_t real : header.attention_mask) skipped_.push_back(real == 0);
    if (std::ranges::count(skipped_, false) == 0) return;

    usual_ = 0;
    bool past_the_lookup = false;
    for (const std::string& name : names) {
      shared_.insert(name);
      layers_ = std::max(layers_, depth_of(name));
      const std::optional<TensorDiff> found = measure(step, name);
      if (!found) continue;
      judge(*found);
      past_the_lookup |= !is_model_input(name);
    }
    if (!past_the_lookup && !diff_.shortfall) {
      diff_.shortfall = fmt::format(
          "in step {} the dumps have no finite tensor in common past the embedding", header.number);
    }
  }

 private:
  std::optional<TensorDiff> measure(size_t step, const std::string& name) {
    require_same_width(last_a_, last_b_, step, name);
    const DumpStep& ours = a_.header().steps[step];
    const bool whole =
        ours.tensors.contains(name) && b_.header().steps[step].tensors.contains(name);
    if (holds_choices(name))
      return whole ? std::optional(diff_choices(a_, b_, step, name, skipped_, diff_))
                   : std::nullopt;
    for (const Dump* dump : {&last_a_, &last_b_})
      roundoff_ =
          std::max(roundoff_, roundoff_of(dump->header().steps[step].tensors.at(name).storage));
    if (whole) return diff_tensor(a_, b_, step, name, skipped_);

    std::vector<bool> skipped;
    for (size_t end = ours.tokens; end <= skipped_.size(); end += ours.tokens)
      skipped.push_back(skipped_[end - 1]);
    std::optional<TensorDiff> found = diff_tensor(last_a_, last_b_, step, name, skipped);
    if (found) found->token = (found->token + 1) * ours.tokens - 1;
    return found;
  }

  void judge(const TensorDiff& tensor) {
    diff_.tensors.push_back(tensor);
    if (diff_.divergence) return;
    // Through the cache it depends on earlier steps too, but not on their later layers.
    double& own_so_far = worst_[tensor.tensor];
    usual_ = std::max({usual_, own_so_far, roundoff_});
    diff_.ceiling = ceiling_of(tensor.tensor, layers_, roundoff_);
    diff_.leaps = tensor.relative > (holds_choices(tensor.tensor) ? 0 : kDivergenceLeap * usual_);
    if (diff_.leaps || !(tensor.relative <= diff_.ceiling))
      diff_.divergence = diff_.tensors.size() - 1;
    own_so_far = usual_ = std::max(usual_, tensor.relative);
  }

  const Dump& a_;
  const Dump& b_;
  DumpView last_a_, last_b_;  // these list the tensors of either kind
  DumpDiff& diff_;
  double roundoff_;
  std::set<std::string> shared_;
  int64_t layers_ = 0;                   // seen so far
  std::map<std::string, double> worst_;  // the largest difference up to each tensor, in any step

  // Of the step in hand.
  std::vector<bool> skipped_;
  double usual_ = 0;
};

std::vector<std::string> names_outside(const std::set<std::string>& shared,
                                       const DumpHeader& header) {
  std::set<std::string> names(header.strays.begin(), header.strays.end());
  for (const DumpStep& step : header.steps) {
    for (const auto* tensors : {&step.tensors, &step.last_token}) {
      for (const auto& entry : *tensors) {
        if (!shared.contains(entry.first)) names.insert(entry.first);
      }
    }
  }
  return {names.begin(), names.end()};
}

}  // namespace

DumpDiff diff_dumps(const Dump& a, const Dump& b) {
  const std::vector<size_t> steps_a = steps_shared_with(a.header(), b.header());
  const std::vector<size_t> steps_b = steps_shared_with(b.header(), a.header());
  const DumpView paired_a = with_steps(a, steps_a);
  const DumpView paired_b = with_steps(b, steps_b);
  require_same_tokens(paired_a.header(), paired_b.header());

  DumpDiff diff{.steps_only_in_a = steps_left_out(a.header(), steps_a),
                .steps_only_in_b = steps_left_out(b.header(), steps_b)};
  Differ differ(paired_a, paired_b, diff);
  for (size_t step = 0; step < steps_a.size(); ++step) differ.compare_step(step);
  if (differ.shared().empty())
    throw InputError(
        "the dumps have no tensor in common; --names-a and --names-b map an engine's own names");
  diff.only_in_a = names_outside(differ.shared(), a.header());
  diff.only_in_b = names_outside(differ.shared(), b.header());
  return diff;
}

}  // namespace plumbline
