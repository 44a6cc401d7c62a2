#include "harness/sweep/ranked_sweep.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "harness/backends/fallback_backend.h"
#include "harness/layers/decoder_layer/layer_trial.h"
#include "harness/ranks/reducing_backend.h"

namespace plumbline {

enum class RankCall : uint8_t {
  stop,  // of a timed sample, or of the sweep
  wait,
  open_case,
  close_case,
  refusal,
  trial,
  check,
  prepare_timing,
  refresh,
  run,
  check_timed,
  profile,
  time,
  make_probes,
  probe,
};

struct RankedSweep::Order {
  RankCall call = RankCall::stop;
  size_t backend = 0;
  size_t index = 0;  // of a case or a probe
  Roof roof = Roof::read_bandwidth;
  DType dtype = DType::f32;
};

// What run_case sees on rank 0: each object announces a call, and then makes it.
class RankedSweep::Leader {
 public:
  explicit Leader(RankedSweep& sweep) {
    for (SelectedBackend selected : sweep.own_) {
      selected.backend = std::make_shared<AllRanks>(sweep, backends.size());
      backends.push_back(std::move(selected));
    }
  }

  // A back end on every rank, and their devices as one.
  struct AllRanks final : Backend, Device {
    AllRanks(RankedSweep& sweep, size_t place) : sweep(sweep), place(place) {}

    Backend& own() const { return *sweep.own_[place].backend; }
    void announce(RankCall call) const { sweep.ranks_.order(Order{call, place}); }

    std::string name() const override { return own().name(); }
    bool is_peer() const override { return own().is_peer(); }
    Device& device() override { return *this; }
    std::optional<std::string> refusal(const Op& op) const override { return own().refusal(op); }
    std::unique_ptr<Kernel> plan(const Op& op) override { return own().plan(op); }

    DeviceInfo info() const override {
      DeviceInfo all = own().device().info();
      all.name = fmt::format("{} ranks of {}", sweep.ranks_.count(), all.name);
      return all;
    }
    DeviceMemory allocate(int64_t bytes) override { return own().device().allocate(bytes); }
    void upload(void* device, const void* host, int64_t bytes) override {
      own().device().upload(device, host, bytes);
    }
    void download(void* host, const void* device, int64_t bytes) override {
      own().device().download(host, device, bytes);
    }
    TimeSample time(const std::function<void()>& enqueue) override {
      announce(RankCall::time);
      return sweep.time_together(own().device(), [&] {
        enqueue();
        announce(RankCall::stop);
      });
    }
    std::vector<RoofProbe> probes(Roof roof, DType dtype) override {
      sweep.ranks_.order(Order{RankCall::make_probes, place, 0, roof, dtype});
      std::vector<RoofProbe> together;
      for (const RoofProbe& probe : sweep.probes(place, roof, dtype)) {
        const Order order{RankCall::probe, place, together.size(), roof, dtype};
        together.push_back({probe.name, probe.amount * sweep.ranks_.count(),
                            [this, order] { sweep.obey(sweep.ranks_.order(order)); }});
      }
      return together;
    }

    RankedSweep& sweep;
    size_t place;
  };

  struct AllTrials final : Trial {
    explicit AllTrials(const AllRanks& all) : all(all) {}

    Trial& own() const { return *all.sweep.trials_.at(all.place); }
    Trial& announced(RankCall call) const {
      all.announce(call);
      return own();
    }

    std::string kernel() const override { return own().kernel(); }
    int64_t state_bytes() const override { return own().state_bytes(); }
    Finding check() override { return announced(RankCall::check).check(); }
    void prepare_timing() override { announced(RankCall::prepare_timing).prepare_timing(); }
    int64_t copies() const override { return own().copies(); }
    int64_t refresh() override { return announced(RankCall::refresh).refresh(); }
    void run() override { announced(RankCall::run).run(); }
    Finding check_timed() override { return announced(RankCall::check_timed).check_timed(); }
    std::vector<OpTime> profile() override { return announced(RankCall::profile).profile(); }

    const AllRanks& all;
  };

  struct AllWorkloads final : Workload {
    explicit AllWorkloads(RankedSweep& sweep) : sweep(sweep) {}

    std::optional<std::string> refusal(Backend& backend) const override {
      const auto& all = dynamic_cast<AllRanks&>(backend);
      all.announce(RankCall::refusal);
      return sweep.workload_->refusal(*sweep.reducing_[all.place]);
    }
    Work work() override { return sweep.workload_->work(); }
    std::unique_ptr<Trial> trial(Backend& backend) override {
      const auto& all = dynamic_cast<AllRanks&>(backend);
      sweep.obey(sweep.ranks_.order(Order{RankCall::trial, all.place}));
      return std::make_unique<AllTrials>(all);
    }

    RankedSweep& sweep;
  };

  std::vector<SelectedBackend> backends;
  RoofMeters meters;
};

bool needs_ranks(const Case& c) { return c.workload == "decoder_layer" && c.number("ranks") > 1; }

RankedSweep::RankedSweep(Ranks& ranks, const BackendSelection& selection, std::vector<Case> cases,
                         uint64_t seed)
    : ranks_(ranks),
      own_(open_selection(selection)),
      cases_(std::move(cases)),
      seed_(seed),
      leader_(std::make_unique<Leader>(*this)) {}

RankedSweep::~RankedSweep() = default;

std::vector<CaseResult> RankedSweep::run(const CaseRequest& request) {
  const auto alive = [this](int) { ranks_.order(Order{RankCall::wait}); };
  std::vector<CaseResult> results;
  ranks_.in_step([&] {
    if (!needs_ranks(request.spec) || request.spec.number("ranks") != ranks_.count()) {
      results = run_case(request, own_, leader_->meters, alive);
      return;
    }
    const auto index =
        static_cast<size_t>(std::ranges::find(cases_, request.spec) - cases_.begin());
    obey(ranks_.order(Order{.call = RankCall::open_case, .index = index}));
    Leader::AllWorkloads workload(*this);
    results = run_case(request, leader_->backends, leader_->meters, alive, &workload);
    obey(ranks_.order(Order{RankCall::close_case}));
  });
  return results;
}

void RankedSweep::dismiss() { ranks_.order(Order{RankCall::stop}); }

void RankedSweep::serve() {
  ranks_.in_step([&] { obey_until_told(); });
}

void RankedSweep::obey_until_told() {
  for (Order order; (order = ranks_.order<Order>()).call != RankCall::stop;) obey(order);
}

void RankedSweep::obey(const Order& order) {
  const size_t place = order.backend;
  switch (order.call) {
    case RankCall::stop:
    case RankCall::wait:
      return;
    case RankCall::open_case:
      return open_case(order.index);
    case RankCall::close_case:
      trials_.clear();
      return workload_.reset();
    case RankCall::refusal:
      return void(workload_->refusal(*reducing_[place]));
    case RankCall::trial:
      return void(trials_[place] = workload_->trial(*reducing_[place]));
    case RankCall::check:
      return void(trials_.at(place)->check());
    case RankCall::prepare_timing:
      return trials_.at(place)->prepare_timing();
    case RankCall::refresh:
      return void(trials_.at(place)->refresh());
    case RankCall::run:
      return trials_.at(place)->run();
    case RankCall::check_timed:
      return void(trials_.at(place)->check_timed());
    case RankCall::profile:
      return void(trials_.at(place)->profile());
    case RankCall::time:
      return void(time_together(own_[place].backend->device(), [&] { obey_until_told(); }));
    case RankCall::make_probes:
      return void(probes(place, order.roof, order.dtype));
    case RankCall::probe:
      return probes(place, order.roof, order.dtype).at(order.index).run();
  }
}

void RankedSweep::open_case(size_t index) {
  const Case& c = cases_.at(index);
  reducing_.clear();
  for (const SelectedBackend& selected : own_) {
    reducing_.push_back(
        across_ranks(with_fallback(selected.backend, selected.fallback), ranks_,
                     c.text("all_reduce") == "model" ? ReduceIn::model : ReduceIn::fp32));
  }
  workload_ = make_layer_workload(c, seed_, &ranks_);
}

TimeSample RankedSweep::time_together(Device& device, const std::function<void()>& enqueue) {
  ranks_.barrier();
  TimeSample slowest;
  for (const TimeSample& sample : ranks_.gather(device.time(enqueue)))
    slowest = {std::max(slowest.seconds, sample.seconds), slowest.throttled || sample.throttled};
  return slowest;
}

std::vector<RoofProbe>& RankedSweep::probes(size_t backend, Roof roof, DType dtype) {
  const auto [known, is_new] = probes_.try_emplace({backend, roof, dtype});
  if (is_new) known->second = own_[backend].backend->device().probes(roof, dtype);
  return known->second;
}

}  // namespace plumbline
