#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "harness/graph/lowering.h"
#include "harness/graph/sharding.h"
#include "harness/layers/decoder_layer/layer_runner.h"
#include "harness/trial/op_trial.h"
#include "harness/trial/ranked_findings.h"
#include "harness/trial/timed_op.h"

namespace plumbline {
namespace {

class LayerWorkload : public Workload {
 public:
  LayerWorkload(const Case& c, uint64_t seed, Ranks* ranks)
      : case_(c), seed_(seed), ranks_(ranks), graph_(layer_graph(c)) {
    const bool splits = ranks != nullptr && !sharding_refusal(graph_, ranks->count());
    share_ = splits ? Sharding(graph_, ranks->count()).graph_of(ranks->rank()) : graph_;
  }

  std::optional<std::string> refusal(Backend& backend) const override {
    const auto wanted = static_cast<int>(case_.number("ranks"));
    if (auto reason = sharding_refusal(graph_, wanted)) return reason;
    if (wanted > 1 && ranks_ == nullptr) return fmt::format("it needs `mpirun -n {}`", wanted);
    return refusal_of_any(ranks_, refusal_of_share(backend));
  }

  std::optional<std::string> refusal_of_share(Backend& backend) const {
    if (backend.runs_whole_layer()) {
      if (case_.has("family") || case_.has("window") || case_.has("k_is_v"))
        return fmt::format("it runs only a plain {} layer", default_family_title());
    } else {
      const auto state = make_state(nullptr, share_, case_.dtype(), layer_state_shape(case_));
      const LoweredGraph lowered(
          share_, backend, *state,
          {case_.dtype(), case_.number("q_len"), !case_.has_variant("unfused")});
      if (auto reason = lowered.refusal()) return reason;
    }
    const double stored =
        std::max(ideal_work().bytes(), element_size() * (weight_elements(1) + cache_elements()));
    const double activations =
        rows() * axis("hidden") * 8 +
        rows() * (axis("intermediate") + axis("top_k") * axis("expert_intermediate")) * 3;
    // The reference keeps a few fp32 copies of the cache, and fp64 ones of the layer's input.
    const double reference = 20 * cache_elements() + 80 * rows() * axis("hidden");
    return memory_refusal(backend.device(), 2 * stored + 4 * activations, stored + reference);
  }

  Work work() override { return ideal_work(); }
  std::unique_ptr<Trial> trial(Backend& backend) override;

  uint64_t seed() const { return seed_; }
  Ranks* ranks() const { return ranks_; }

  LayerInputs& inputs() {
    if (!inputs_) inputs_.emplace(case_, graph_, seed_);
    return *inputs_;
  }

  std::unique_ptr<LayerRunner> runner(Backend& backend) {
    auto made = make_layer_runner(case_, share_, inputs(), backend);
    made->set_input(inputs().x(0));
    return made;
  }

 private:
  double axis(std::string_view name) const { return static_cast<double>(case_.number(name)); }
  double rows() const { return axis("batch") * axis("q_len"); }
  double cache_elements() const {
    double slot = 0;
    for (const Node& node : graph_.nodes) {
      for (const char* name : {"k", "v"}) {
        if (node.reads_earlier_keys() && node.has_input(name))
          slot += static_cast<double>(graph_.features(node.input(name)));
      }
    }
    return axis("batch") * axis("kv_len") * slot;
  }

  double element_size() const { return static_cast<double>(size_of(case_.dtype())); }

  // Counts a share of the experts' weights.
  double weight_elements(double expert_share) const {
    double count = 0;
    for (const Value& value : graph_.values) {
      if (value.kind != ValueKind::weight) continue;
      count += element_count(value.layout(0, case_.dtype())) *
               (value.name.find(".experts.") == std::string::npos ? 1 : expert_share);
    }
    return count;
  }

  // The weights, the visible cache or the state, the input and the output once each; activations in
  // between are free. Of the experts, as many are read as uniform routing reaches on average.
  Work ideal_work() const {
    const double taken = axis("top_k") / std::max(axis("experts"), 1.0);
    const double reached = 1 - std::pow(1 - taken, rows());
    const double tokens = axis("q_len");
    const double past = axis("kv_len") - tokens;
    const double window = axis("window") > 0 ? axis("window") : axis("kv_len");
    const double slot = cache_elements() / axis("kv_len");
    Work work{.bytes_read =
                  element_size() * (weight_elements(reached) + slot * std::min(past, window - 1) +
                                    rows() * axis("hidden")),
              .bytes_written = element_size() * (slot * tokens + rows() * axis("hidden"))};
    for (const Node& node : graph_.nodes) {
      const Op op = op_of_layer(case_, graph_, node);
      if (!node.is_per_token()) work.flops += work_of(op).flops;
      if (is_recurrent(op)) {
        work.bytes_read += size_in_bytes(state_layout(op));
        work.bytes_written += size_in_bytes(state_layout(op));
      }
      for (const Binding& input : node.inputs) {
        const Value& value = graph_.values[input.value];
        if (node.is_per_token() && value.kind == ValueKind::weight && value.shape.size() > 1)
          work.flops += 2 * rows() * element_count(value.layout(0, case_.dtype())) *
                        (node.rules().choices.empty() ? 1 : taken);
      }
    }
    return work;
  }

  Case case_;
  uint64_t seed_;
  Ranks* ranks_;
  Graph graph_;
  Graph share_;  // what this process runs
  std::optional<LayerInputs> inputs_;
};

class LayerTrial : public Trial {
 public:
  LayerTrial(LayerWorkload& workload, Backend& backend) : workload_(workload), backend_(backend) {
    copies_.push_back({workload.runner(backend)});
    info_ = copies_[0].runner->info();
  }

  std::string kernel() const override { return info_.name; }
  int64_t state_bytes() const override { return info_.workspace_bytes; }

  Finding check() override {
    Finding ops =
        worst_of_all(workload_.ranks(), copies_[0].runner->run_judging_ops(workload_.seed()));
    if (!ops.passed) return ops;
    Finding layer = judge_output(copies_[0]);
    layer.error_over_budget = std::max(layer.error_over_budget, ops.error_over_budget);
    layer.coverage.rows += ops.coverage.rows;
    layer.coverage.judged += ops.coverage.judged;
    layer.coverage.screened += ops.coverage.screened;
    return layer;
  }

  void prepare_timing() override {
    const int64_t sharers = workload_.ranks() != nullptr ? workload_.ranks()->count() : 1;
    const int64_t count =
        cold_copies(backend_.device(), static_cast<int64_t>(workload_.work().bytes()) / sharers);
    while (copies() < count) copies_.push_back({workload_.runner(backend_)});
    refresh();
  }

  int64_t copies() const override { return std::ssize(copies_); }

  int64_t refresh() override {
    int64_t bytes = 0;
    for (Copy& copy : copies_) {
      if (!std::exchange(copy.used, false)) continue;
      const TensorView& x = workload_.inputs().x(copy.values = ++draws_);
      copy.runner->set_input(x);
      bytes += x.span_bytes();
    }
    return bytes;
  }

  void run() override { next().enqueue(); }
  std::vector<OpTime> profile() override {
    refresh();
    return times_of_all(workload_.ranks(), next().profile());
  }

  Finding check_timed() override {
    if (runs_ == 0 || !last().used) run();
    Finding finding = judge_output(last());
    if (!finding.passed) finding.reason = "while timed, on fresh inputs: " + finding.reason;
    return finding;
  }

 private:
  struct Copy {
    std::unique_ptr<LayerRunner> runner;
    uint64_t values = 0;  // the seed of its input
    bool used = true;
  };

  Copy& last() { return copies_[(runs_ - 1) % copies_.size()]; }
  LayerRunner& next() {
    ++runs_;
    last().used = true;
    return *last().runner;
  }

  Finding judge_output(const Copy& copy) {
    HostTensors storage;
    return worst_of_all(
        workload_.ranks(),
        workload_.inputs().judge(copy.values, copy.runner->output(storage), info_.rounding));
  }

  LayerWorkload& workload_;
  Backend& backend_;
  std::vector<Copy> copies_;
  KernelInfo info_;
  size_t runs_ = 0;
  uint64_t draws_ = 0;
};

std::unique_ptr<Trial> LayerWorkload::trial(Backend& backend) {
  return std::make_unique<LayerTrial>(*this, backend);
}

}  // namespace

std::unique_ptr<Workload> make_layer_workload(const Case& c, uint64_t seed, Ranks* ranks) {
  return std::make_unique<LayerWorkload>(c, seed, ranks);
}

}  // namespace plumbline
