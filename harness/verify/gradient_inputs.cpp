#include "harness/verify/gradient_inputs.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/base/input_error.h"
#include "harness/io/tensor_names.h"
#include "reference/reference.h"
#include "reference/storage.h"

namespace plumbline {

GradientInputs::GradientInputs(const VerifyJob& job, const Timeline& timeline,
                               const BackwardGraph& backward)
    : job_(job),
      timeline_(timeline),
      backward_(backward),
      dtype_(job.dump.header().dtype),
      ids_(job.dump.header().steps[0].input_ids) {
  const int64_t vocab = job.checkpoint.config->vocab;
  // A loss that does not ignore the padding trains the row of its id.
  std::ranges::replace_if(
      ids_, [&](int32_t id) { return id >= vocab; }, 0);
  const std::string name(kLossTargets);
  if (!backward.graph.find(name)) return;
  if (job.dump.header().steps[0].tensors.at(name).features != 1)
    throw InputError(fmt::format("{}: {} is not one number for each token", job.dump_name, name));
  for (const double target : job.dump.read(0, name, 0, timeline.rows)) {
    if (target != std::floor(target) || target >= static_cast<double>(vocab))
      throw InputError(fmt::format("{}: {} holds {}, which is no token of a vocabulary of {}",
                                   job.dump_name, name, target, vocab));
    targets_.push_back(static_cast<int32_t>(std::max(target, -1.0)));
  }
}

TensorView GradientInputs::shape_of(ValueId id) const {
  const Value& value = backward_.graph.values[id];
  if (value.kind == ValueKind::positions) return int32_view(timeline_.positions);
  if (value.kind == ValueKind::token_ids)
    return int32_view(value.name == kLossTargets ? targets_ : ids_);
  return value.layout(timeline_.rows, dtype_);
}

// Padding on the right needs no operand: a causal mask hides it from every real token.
Op GradientInputs::bind_padded(const Node& node, const std::map<ValueId, TensorView>& views) const {
  Op op = bind(node, timeline_.batch,
               [&](ValueId id) { return views.contains(id) ? views.at(id) : shape_of(id); });
  const std::vector<int32_t>& starts = timeline_.steps[0].starts;
  for_each_field(op, [&](std::string_view name, TensorView& view, Role) {
    if (name == "kv_starts" && std::ranges::max(starts) > 0) view = int32_view(starts);
  });
  return op;
}

std::optional<Recording> GradientInputs::rebuilt_sum(ValueId id, std::string& why) const {
  const Node* producer = job_.checkpoint.graph.producer(id);
  if (producer == nullptr || !producer->rules().is_sum) return std::nullopt;
  const auto a = exact_value(producer->input("a").value, why);
  const auto b = a ? exact_value(producer->input("b").value, why) : std::nullopt;
  if (!a || !b) return std::nullopt;
  Recording sum;
  sum.data = sum.memory.allocate(shape_of(id));
  reference::run(bind_padded(*producer, {{producer->input("a").value, a->data},
                                         {producer->input("b").value, b->data},
                                         {id, sum.data}}));
  return sum;
}

std::optional<Recording> GradientInputs::exact_value(ValueId id, std::string& why) const {
  const Value& value = backward_.graph.values[id];
  const auto names = backward_.names.find(id);
  std::optional<Recording> found;
  for (const std::string& name :
       names != backward_.names.end() ? names->second : std::vector{value.name, value.alias}) {
    if (!found && value.recordable)
      found = read_recording(job_.dump, timeline_, name, value.features());
  }
  if (!found) {
    why = "its input " + value.name + " is not in the dump";
    return rebuilt_sum(id, why);
  }
  if (found->storage != DType::f64 || !found->is_finite(timeline_, 0)) {
    why = "its input " + found->name +
          (found->storage != DType::f64 ? " is stored in another 16-bit type" : " is not finite");
    return std::nullopt;
  }
  // Padding may hold anything, and meets only gradients of zero.
  for (int64_t row = 0; row < timeline_.rows; ++row) {
    if (timeline_.real[row] != 0) continue;
    const reference::Row values = reference::load_rows(found->data, {&row, 1});
    reference::store_row(found->data, row,
                         reference::Row(values.isFinite().select(values, 0)).data());
  }
  return found;
}

GradientInputs::Bound GradientInputs::bind_node(const Node& node, bool rounded) const {
  Bound bound;
  HostTensors& memory = bound.problem.tensors;
  std::map<ValueId, TensorView> views;
  for (const Binding& input : node.inputs) {
    const Value& value = backward_.graph.values[input.value];
    if (value.is_parameter()) {
      views[input.value] = host_weight(value, job_.checkpoint.weights, dtype_, memory);
    } else if (input.operand == node.rules().saved_input) {
      views[input.value] = memory.allocate(shape_of(input.value));
    } else if (value.kind == ValueKind::activation) {
      std::string why;
      const std::optional<Recording> recording = exact_value(input.value, why);
      if (!recording) return {.lacking = why};
      views[input.value] = copy_as((rounded ? shape_of(input.value) : recording->data).dtype,
                                   recording->data, memory);
    }
  }
  bound.problem.op = bind_padded(node, views);
  if (const auto fill = node.rules().fill_saved_input) fill(bound.problem);
  return bound;
}

using reference::Matrix;

GradientSum::GradientSum(int64_t tokens, int64_t features)
    : GradientSum(Matrix::Zero(tokens, features)) {}

GradientSum::GradientSum(const Matrix& exact)
    : value_(exact),
      variance_(Matrix::Zero(exact.rows(), exact.cols())),
      shared_(variance_),
      bound_(variance_),
      rounded_(exact),
      size_(exact.abs()) {}

void GradientSum::set(const reference::Expected& share, int64_t first_token) {
  const auto put = [&](Matrix& whole, const Matrix& part) {
    std::copy_n(part.data(), part.size(), &whole(first_token, 0));
  };
  put(value_, share.value);
  put(variance_, share.spread);
  put(shared_, share.shared);
  put(bound_, share.bound);
  put(rounded_, (share.emulated.size() > 0 ? share.emulated : share.value).unaryExpr([&](double y) {
    return share.grid.round(y);
  }));
  put(size_, share.value.abs());
}

void GradientSum::add(const GradientSum& other) {
  for (const auto part : {&GradientSum::value_, &GradientSum::variance_, &GradientSum::shared_,
                          &GradientSum::bound_, &GradientSum::rounded_, &GradientSum::size_}) {
    this->*part += other.*part;
  }
  terms_ += other.terms_;
}

reference::Expected GradientSum::expected(const reference::Request& request) const {
  reference::Expected sum("out", request.tokens, 1, value_.cols(), request);
  const auto rows = [&](const Matrix& whole) {
    return Matrix(whole(request.tokens, Eigen::indexing::all));
  };
  const reference::Format format = request.format();
  sum.value = rows(value_);
  // The terms may be added in any order, and each partial sum rounded. In fp32, autograd also adds
  // the pieces of a norm's share one by one.
  const auto terms = static_cast<double>(terms_);
  sum.variance = rows(variance_) + rows(size_).unaryExpr([&](double size) {
    return (terms - 2) * format.rounding_variance(size) + terms * reference::kNu * size * size;
  });
  sum.shared = rows(shared_);
  sum.bound = rows(bound_);
  sum.emulated = rows(rounded_);
  sum.finish();
  return sum;
}

reference::Expected GradientSum::of(const std::vector<reference::Expected>& shares,
                                    reference::Request request) {
  const Matrix& first = shares[0].value;
  GradientSum total(first.rows(), first.cols());
  total.terms_ = 0;
  for (const reference::Expected& share : shares) {
    GradientSum term(first.rows(), first.cols());
    if (first.size() > 0) term.set(share, 0);
    total.add(term);
  }
  request.tokens = reference::index_range(0, first.rows());
  reference::Expected sum = total.expected(request);
  sum.rows = shares[0].rows;
  sum.own_token_count = shares[0].own_token_count;
  return sum;
}

}  // namespace plumbline
