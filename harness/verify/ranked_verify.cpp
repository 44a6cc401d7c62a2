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
  if (job.checkpoint.config->assistant() != nullptr)
    throw InputError(job.model_name + ": an assistant cannot be split among ranks");
  job_.ranked = this;
  job_.progress = [this, show = job.progress](int64_t done, int64_t total, const std::string& at) {
    ranks_.keep_waiting();
    show(done, total, at);
  };
  start_model_ = ranks.shared([this](size_t backend) {
    if (!ranks_.leads()) run_unwatched(job_, timeline_, *job_.backends[backend]);
  });
  start_node_ = ranks.shared([this](size_t backend, size_t index) {
    const Node& node = job_.checkpoint.graph.nodes[index];
    if (!ranks_.leads())
      collect(run_share(*job_.backends[backend], node, nullptr, {}), node.output());
  });
}

std::optional<VerifyResult> RankedVerify::run() {
  std::optional<VerifyResult> result;
  ranks_.lead([&] { result = verify(job_); });
  if (result) result->ranks = ranks_.count();
  return result;
}

size_t RankedVerify::place_of(const Backend& backend) const {
  return std::ranges::find(job_.backends, &backend, &std::shared_ptr<Backend>::get) -
         job_.backends.begin();
}

void RankedVerify::run_model(const Backend& backend, const std::function<void()>& mine) {
  start_model_(place_of(backend));
  ranks_.in_step(mine);
}

BackendOutput RankedVerify::run_node(const ReferenceWalk& inputs, const BoundNode& node,
                                     const std::vector<size_t>& steps, Backend& backend) {
  start_node_(place_of(backend), &node.node() - inputs.graph().nodes.data());
  std::vector<BackendOutput> versions;
  ranks_.in_step([&] {
    versions = collect(run_share(backend, node.node(), &inputs, steps), node.node().output());
  });
  if (versions.size() == 1) return std::move(versions[0]);

  std::vector<Recording> recordings(versions.size());
  std::ranges::transform(versions, recordings.begin(), &BackendOutput::recording);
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

BackendOutput RankedVerify::run_share(Backend& backend, const Node& whole,
                                      const ReferenceWalk* inputs, std::vector<size_t> steps) {
  const Graph& model = job_.checkpoint.graph;
  const DType dtype = job_.dump.header().dtype;
  steps = ranks_.from(0, steps);
  ReferenceWalk walk(graph_, timeline_, job_.checkpoint.weights, {dtype});
  for (const Binding& input : whole.inputs) {
    const Value& value = model.values[input.value];
    if (value.kind != ValueKind::activation) continue;
    Ensemble given;
    given.members = {inputs != nullptr
                         ? inputs->value(input.value).members[0]
                         : given.storage.allocate(value.layout(timeline_.rows, dtype))};
    TensorView& rows = given.members[0];
    ranks_.transport().broadcast(rows.data, rows.span_bytes(), 0);
    if (graph_.values[input.value].slice)
      rows = copy_as(rows.dtype, cut(rows, columns_of(graph_.values[input.value])), given.storage);
    walk.set(input.value, std::move(given));
  }

  const auto run = [&](const Node& node) {
    const BoundNode bound(walk, node);
    try {
      return plumbline::run_node(walk, bound, steps, backend);
    } catch (const std::runtime_error& error) {
      throw std::runtime_error(fmt::format("back end {} errored on {}: {}", backend.name(),
                                           model.values[whole.output()].name, error.what()));
    }
  };
  const Node* last = graph_.producer(whole.output());
  if (!last->rules().communicates) return run(*last);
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
    version.recording.data = copy_as(own.dtype, whole.recording.data, version.recording.memory);
    reference::convert(theirs, cut(version.recording.data, shares[rank].columns));
    for (std::string& kernel : version.kernels) kernel += fmt::format(" on rank {}", rank);
  }
  return versions;
}

}  // namespace plumbline
