#include "harness/sweep/ranked_sweep.h"

#include <fmt/format.h>

#include <algorithm>
#include <list>
#include <utility>

#include "harness/backends/fallback_backend.h"
#include "harness/graph/node_rules.h"
#include "harness/ranks/reducing_backend.h"

namespace plumbline {
namespace {

// A back end on every rank, and their devices as one.
class SharedBackend final : public Backend, public Device {
 public:
  SharedBackend(Ranks& ranks, Backend& own) : ranks_(ranks), own_(own) {}

  std::string name() const override { return own_.name(); }
  bool is_peer() const override { return own_.is_peer(); }
  Device& device() override { return *this; }
  std::optional<std::string> refusal(const Op& op) const override { return own_.refusal(op); }
  std::unique_ptr<Kernel> plan(const Op& op) override { return own_.plan(op); }

  DeviceInfo info() const override {
    DeviceInfo all = own_.device().info();
    all.name = fmt::format("{} ranks of {}", ranks_.count(), all.name);
    return all;
  }
  DeviceMemory allocate(int64_t bytes) override { return own_.device().allocate(bytes); }
  void upload(void* device, const void* host, int64_t bytes) override {
    own_.device().upload(device, host, bytes);
  }
  void download(void* host, const void* device, int64_t bytes) override {
    own_.device().download(host, device, bytes);
  }
  TimeSample time(const std::function<void()>& enqueue) override {
    enqueue_ = &enqueue;
    return time_();
  }
  std::vector<RoofProbe> probes(Roof roof, DType dtype) override { return probes_(roof, dtype); }

 private:
  TimeSample time_together() {
    ranks_.barrier();
    const auto enqueue = [this] { ranks_.lead([this] { ranks_.in_step(*enqueue_); }); };
    TimeSample slowest;
    for (const TimeSample& sample : ranks_.gather(own_.device().time(enqueue)))
      slowest = {std::max(slowest.seconds, sample.seconds), slowest.throttled || sample.throttled,
                 slowest.waited_for_host || sample.waited_for_host};
    return slowest;
  }

  std::vector<RoofProbe> probes_together(Roof roof, DType dtype) {
    std::vector<RoofProbe> together;
    for (RoofProbe& own : own_probes_.emplace_back(own_.device().probes(roof, dtype)))
      together.push_back(
          {own.name, own.amount * ranks_.count(), ranks_.shared([&own] { own.run(); })});
    return together;
  }

  Ranks& ranks_;
  Backend& own_;
  std::list<std::vector<RoofProbe>> own_probes_;
  const std::function<void()>* enqueue_ = nullptr;  // on rank 0, of the sample being timed
  std::function<TimeSample()> time_ = ranks_.shared([this] { return time_together(); });
  std::function<std::vector<RoofProbe>(Roof, DType)> probes_ =
      ranks_.shared([this](Roof roof, DType dtype) { return probes_together(roof, dtype); });
};

// A trial on every rank. Only rank 0 needs to keep this, and each keeps its `own`.
class SharedTrial final : public Trial {
 public:
  SharedTrial(Ranks& ranks, Trial& own) : ranks_(ranks), own_(own) {}

  std::string kernel() const override { return own_.kernel(); }
  int64_t state_bytes() const override { return own_.state_bytes(); }
  int64_t copies() const override { return own_.copies(); }
  Finding check() override { return check_(); }
  void prepare_timing() override { prepare_timing_(); }
  int64_t refresh() override { return refresh_(); }
  void run() override { run_(); }
  Finding check_timed() override { return check_timed_(); }
  std::vector<OpTime> profile() override { return profile_(); }

 private:
  template <class Result>
  std::function<Result()> shared(Result (Trial::*call)()) {
    return ranks_.shared([call, &own = own_] { return (own.*call)(); });
  }

  Ranks& ranks_;
  Trial& own_;
  std::function<Finding()> check_ = shared(&Trial::check);
  std::function<void()> prepare_timing_ = shared(&Trial::prepare_timing);
  std::function<int64_t()> refresh_ = shared(&Trial::refresh);
  std::function<void()> run_ = shared(&Trial::run);
  std::function<Finding()> check_timed_ = shared(&Trial::check_timed);
  std::function<std::vector<OpTime>()> profile_ = shared(&Trial::profile);
};

// A split layer on every rank. It is asked about the `shared` back ends, and runs on its `own`.
class SharedWorkload final : public Workload {
 public:
  SharedWorkload(Ranks& ranks, const Case& c, uint64_t seed,
                 const std::vector<SelectedBackend>& own,
                 const std::vector<SelectedBackend>& shared)
      : ranks_(ranks), shared_(shared), own_(workload_spec(c.workload).make(c, seed, &ranks)) {
    // The axis is named after the op.
    const bool in_model = c.text(name_of(op_that(&NodeRules::communicates))) == "model";
    for (const SelectedBackend& selected : own) {
      backends_.push_back(across_ranks(with_fallback(selected.backend, selected.fallback), ranks,
                                       in_model ? ReduceIn::model : ReduceIn::fp32));
    }
  }

  std::optional<std::string> refusal(Backend& backend) const override {
    return refusal_(place_of(backend));
  }
  Work work() override { return own_->work(); }
  std::unique_ptr<Trial> trial(Backend& backend) override { return trial_(place_of(backend)); }

 private:
  size_t place_of(const Backend& backend) const {
    const auto is_it = [&](const SelectedBackend& other) {
      return other.backend.get() == &backend;
    };
    return std::ranges::find_if(shared_, is_it) - shared_.begin();
  }

  Ranks& ranks_;
  const std::vector<SelectedBackend>& shared_;
  std::vector<std::shared_ptr<Backend>> backends_;
  std::unique_ptr<Workload> own_;
  std::vector<std::unique_ptr<Trial>> trials_;
  std::function<std::optional<std::string>(size_t)> refusal_ =
      ranks_.shared([this](size_t place) { return own_->refusal(*backends_.at(place)); });
  std::function<std::unique_ptr<Trial>(size_t)> trial_ = ranks_.shared([this](size_t place) {
    return std::make_unique<SharedTrial>(ranks_,
                                         *trials_.emplace_back(own_->trial(*backends_.at(place))));
  });
};

}  // namespace

bool needs_ranks(const Case& c) {
  return workload_spec(c.workload).make != nullptr && c.number("ranks") > 1;
}

RankedSweep::RankedSweep(Ranks& ranks, const BackendSelection& selection, std::vector<Case> cases,
                         uint64_t seed)
    : ranks_(ranks), own_(open_selection(selection)), shared_(own_), cases_(std::move(cases)) {
  for (SelectedBackend& selected : shared_)
    selected.backend = std::make_shared<SharedBackend>(ranks, *selected.backend);
  open_case_ = ranks.shared([this, seed](size_t index) {
    workload_ = std::make_unique<SharedWorkload>(ranks_, cases_.at(index), seed, own_, shared_);
  });
  close_case_ = ranks.shared([this] { workload_.reset(); });
}

std::vector<CaseResult> RankedSweep::run(const CaseRequest& request) {
  const auto alive = [this](int) { ranks_.keep_waiting(); };
  const bool splits = needs_ranks(request.spec) && request.spec.number("ranks") == ranks_.count();
  std::vector<CaseResult> results;
  ranks_.in_step([&] {
    if (splits) open_case_(std::ranges::find(cases_, request.spec) - cases_.begin());
    results = run_case(request, splits ? shared_ : own_, meters_, alive, workload_.get());
    if (splits) close_case_();
  });
  return results;
}

}  // namespace plumbline
