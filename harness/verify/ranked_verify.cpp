#include "harness/verify/ranked_verify.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "harness/base/input_error.h"
#include "harness/verify/passes.h"
#include "reference/storage.h"

namespace plumbline {
namespace {

Slice::Run columns_of(const Value& value) {
  return value.slice ? value.slice->runs.at(0) : Slice::Run{0, value.features()};
}

TensorView cut(const TensorView& rows, Slice::Run columns) {
  return rows.slice(1, columns.first, columns.count);
}

TensorView dense_copy(const TensorView& rows, HostTensors& storage) {
  const TensorView copy = storage.allocate(rows.dtype, {rows.rows(), rows.width()});
  reference::convert(rows, copy);
  return copy;
}

// What a rank has of an output.
struct HeldOutput {
  Slice::Run columns;
  size_t hash = 0;
  Rounding rounding = Rounding::none;
};

}  // namespace

RankedVerify::RankedVerify(Ranks& ranks, const VerifyJob& job)
    : ranks_(ranks),
      job_(job),
      timeline_(job.dump.header()),
      sharding_(job.checkpoint.graph, ranks.count()),
      graph_(sharding_.graph_of(ranks.rank())) {
  if (job.checkpoint.config.is_assistant())
    throw InputError(job.model_name + ": an assistant cannot be split among ranks");
  job_.ranked = this;
  job_.progress = [this, show = job.progress](int64_t done, int64_t total, const std::string& at) {
    keep_waiting();
    show(done, total, at);
  };
}

std::optional<VerifyResult> RankedVerify::run() {
  if (!ranks_.leads()) {
    serve();
    return std::nullopt;
  }
  std::optional<VerifyResult> result;
  std::exception_ptr failure;
  try {
    result = verify(job_);
    result->ranks = ranks_.count();
  } catch (...) {
    failure = std::current_exception();
  }
  ranks_.order(Order{Order::Kind::leave});
  if (failure) std::rethrow_exception(failure);
  return result;
}

void RankedVerify::serve() {
  for (Order order; (order = ranks_.order<Order>()).kind != Order::Kind::leave;) {
    ranks_.in_step([&] {
      if (order.kind == Order::Kind::model)
        run_unwatched(job_, timeline_, *job_.backends[order.backend]);
      if (order.kind != Order::Kind::node) return;
      std::vector<size_t> steps;
      collect(run_share(order, nullptr, steps), job_.checkpoint.graph.nodes[order.node].output());
    });
  }
}

void RankedVerify::keep_waiting() { ranks_.order(Order{Order::Kind::wait}); }

size_t RankedVerify::place_of(const Backend& backend) const {
  return std::ranges::find(job_.backends, &backend, &std::shared_ptr<Backend>::get) -
         job_.backends.begin();
}

void RankedVerify::run_model(const Backend& backend, const std::function<void()>& mine) {
  ranks_.order(Order{Order::Kind::model, place_of(backend)});
  ranks_.in_step(mine);
}

BackendOutput RankedVerify::run_node(const ReferenceWalk& inputs, const BoundNode& node,
                                     const std::vector<size_t>& steps, const Backend& backend) {
  const auto index = static_cast<size_t>(&node.node() - inputs.graph().nodes.data());
  const Order order = ranks_.order(Order{Order::Kind::node, place_of(backend), index});
  std::vector<BackendOutput> versions;
  ranks_.in_step([&] {
    std::vector<size_t> shared_steps = steps;
    versions = collect(run_share(order, &inputs, shared_steps), node.node().output());
  });
  if (versions.size() == 1) return std::move(versions[0]);

  std::vector<Recording> recordings;
  recordings.reserve(versions.size());
  for (const BackendOutput& version : versions) recordings.push_back(version.recording);
  // The earliest wrong step decides, then the lowest rank.
  std::vector<std::pair<size_t, double>> merits;
  for (const auto& verdicts : judge_node(inputs, node, versions[0].rounding, steps, recordings)) {
    const auto wrong = std::ranges::find_if_not(verdicts, &Verdict::passed);
    const double worst =
        std::ranges::max(verdicts, {}, &Verdict::error_over_budget).error_over_budget;
    merits.emplace_back(wrong - verdicts.begin(), -std::min(worst, 1.0));
  }
  return std::move(versions[std::ranges::min_element(merits) - merits.begin()]);
}

BackendOutput RankedVerify::run_share(const Order& order, const ReferenceWalk* inputs,
                                      std::vector<size_t>& steps) {
  const Graph& model = job_.checkpoint.graph;
  const Node& whole = model.nodes[order.node];
  const DType dtype = job_.dump.header().dtype;
  steps = ranks_.from(0, steps);
  ReferenceWalk walk(graph_, timeline_, job_.checkpoint.weights, {dtype});
  for (const Binding& input : whole.inputs) {
    const Value& value = model.values[input.value];
    if (value.kind != ValueKind::activation) continue;
    Ensemble given;
    given.members = {inputs != nullptr
                         ? inputs->value(input.value).members[0]
                         : given.storage.allocate(value.dtype.value_or(dtype),
                                                  {timeline_.rows, value.features()})};
    TensorView& rows = given.members[0];
    ranks_.transport().broadcast(rows.data, rows.span_bytes(), 0);
    if (graph_.values[input.value].slice)
      rows = dense_copy(cut(rows, columns_of(graph_.values[input.value])), given.storage);
    walk.set(input.value, std::move(given));
  }

  Backend& backend = *job_.backends[order.backend];
  const auto run = [&](const Node& node) {
    const BoundNode bound(walk, node);
    try {
      return plumbline::run_node(walk, bound, steps, backend);
    } catch (const std::runtime_error& error) {
      throw std::runtime_error(fmt::format("back end {} errored on {}: {}", backend.name(),
                                           model.values[whole.output()].name, error.what()));
    }
  };
  const auto last = std::ranges::find(graph_.nodes, whole.output(), &Node::output);
  if (!last->is<AllReduceParams>()) return run(*last);
  const BackendOutput part = run(last[-1]);
  walk.set(last[-1].output(), {{part.recording.data}});
  BackendOutput sum = run(*last);
  sum.rounding = sum.rounding | part.rounding;
  for (const size_t step : steps) sum.kernels[step].insert(0, part.kernels[step] + "+");
  return sum;
}

std::vector<BackendOutput> RankedVerify::collect(const BackendOutput& mine, ValueId id) {
  const TensorView& own = mine.recording.data;
  const std::vector<HeldOutput> shares = ranks_.gather(HeldOutput{
      columns_of(graph_.values[id]),
      std::hash<std::string_view>{}({own.as<char>(), static_cast<size_t>(own.span_bytes())}),
      mine.rounding});

  BackendOutput whole = mine;
  const int64_t features = job_.checkpoint.graph.values[id].features();
  if (ranks_.leads() && own.width() < features)
    whole.recording.data = whole.recording.memory.allocate(own.dtype, {own.rows(), features});
  HostTensors storage;
  std::set<std::pair<int64_t, size_t>> seen;
  std::map<int, TensorView> dissenters;
  for (int rank = 0; rank < ranks_.count(); ++rank) {
    const auto& [columns, hash, rounding] = shares[rank];
    whole.rounding = whole.rounding | rounding;
    if (!seen.emplace(columns.first, hash).second) continue;
    const TensorView theirs =
        rank == ranks_.rank() ? own : storage.allocate(own.dtype, {own.rows(), columns.count});
    if (rank > 0) ranks_.transport().broadcast(theirs.data, theirs.span_bytes(), rank);
    if (!ranks_.leads()) continue;
    if (rank > 0 && shares[rank - 1].columns.first == columns.first) {
      dissenters[rank] = theirs;
    } else if (own.width() < features) {
      reference::convert(theirs, cut(whole.recording.data, columns));
    }
  }

  std::vector<BackendOutput> versions = {whole};
  for (const auto& [rank, theirs] : dissenters) {
    BackendOutput& version = versions.emplace_back(whole);
    version.recording.data = dense_copy(whole.recording.data, version.recording.memory);
    reference::convert(theirs, cut(version.recording.data, shares[rank].columns));
    for (std::string& kernel : version.kernels) kernel += fmt::format(" on rank {}", rank);
  }
  return versions;
}

}  // namespace plumbline
