#include "harness/sweep/kernel_watch.h"

#include <sys/prctl.h>

#include <cmath>
#include <map>

#include "harness/base/input_error.h"
#include "harness/sweep/json.h"
#include "harness/sweep/worker_process.h"

namespace plumbline {
namespace {

// Keeps it for ever, where a leak checker can reach it.
void abandon(std::unique_ptr<Kernel> kernel) {
  static auto* const kAbandoned = new std::vector<std::unique_ptr<Kernel>>;
  kAbandoned->push_back(std::move(kernel));
}

constexpr int kNoBackend = -1;

// Where a back end took an earlier worker down.
struct Loss {
  int64_t call = 0;  // counting that back end's calls from 1
  std::string cause;
};

void to_json(ResultJson& json, const Loss& loss) { json = {loss.call, loss.cause}; }
void from_json(const ResultJson& json, Loss& loss) { loss = {json[0], json[1]}; }

struct Watch {
  Pulse& pulse;
  std::map<int, Loss> losses;  // by the order in which the back ends were wrapped
  bool waits = false;
  int backends = 0;
};

Watch* current_watch = nullptr;

class WatchedBackend final : public Backend {
 public:
  WatchedBackend(std::shared_ptr<Backend> own, Watch& watch)
      : own_(std::move(own)), watch_(watch), place_(watch.backends++) {}

  std::string name() const override { return own_->name(); }
  Device& device() override { return own_->device(); }
  bool is_peer() const override { return own_->is_peer(); }
  bool implements(std::string_view op) const override { return own_->implements(op); }
  bool needs_finite_slots(std::string_view op) const override {
    return own_->needs_finite_slots(op);
  }
  std::optional<std::string> refusal(const Op& op) const override {
    const Blamed blamed(count_call());
    return own_->refusal(op);
  }
  std::unique_ptr<Kernel> plan(const Op& op) override {
    const Blamed blamed(count_call());
    return std::make_unique<WatchedKernel>(own_->plan(op), *this);
  }

 private:
  // While it lives, the clock runs and this back end is to blame.
  class Blamed {
   public:
    explicit Blamed(const WatchedBackend& backend) : pulse_(backend.watch_.pulse) {
      pulse_.call = backend.calls_;
      mark(backend.place_, 0);
    }
    Blamed(const Blamed&) = delete;
    Blamed& operator=(const Blamed&) = delete;
    ~Blamed() { mark(kNoBackend, HUGE_VAL); }

   private:
    void mark(int backend, double least_timeout) {
      ++pulse_.beats;
      pulse_.backend = backend;
      pulse_.least_timeout = least_timeout;
    }

    Pulse& pulse_;
  };

  class WatchedKernel final : public Kernel {
   public:
    WatchedKernel(std::unique_ptr<Kernel> own, WatchedBackend& backend)
        : own_(std::move(own)), backend_(backend) {}
    ~WatchedKernel() override {
      // What took the last worker down may have been this very destructor.
      if (backend_.is_lost()) abandon(std::move(own_));
      const Blamed blamed(backend_);
      own_.reset();
    }

    KernelInfo info() const override { return own_->info(); }
    void read_lengths() override { call(&Kernel::read_lengths); }
    void prepare() override { call(&Kernel::prepare); }
    void run(void* workspace) override { call(&Kernel::run, workspace); }
    void collect() override { call(&Kernel::collect); }

   private:
    void call(auto step, auto... arguments) {
      const Blamed blamed(backend_.count_call());
      (*own_.*step)(arguments...);
      if (backend_.watch_.waits) backend_.device().synchronize();
    }

    std::unique_ptr<Kernel> own_;
    WatchedBackend& backend_;
  };

  bool is_lost() const {
    return watch_.losses.contains(place_) && calls_ >= watch_.losses.at(place_).call;
  }

  const WatchedBackend& count_call() const {
    ++calls_;
    if (!is_lost()) return *this;
    const Loss& loss = watch_.losses.at(place_);
    throw WorkerLost(calls_ == loss.call ? loss.cause : "not run, since " + loss.cause);
  }

  std::shared_ptr<Backend> own_;
  Watch& watch_;
  int place_;
  mutable int64_t calls_ = 0;
};

}  // namespace

std::optional<int> supervise_job(const WatchSettings& settings) {
  const bool replays = settings.after_loss == AfterLoss::replay;
  std::map<int, Loss> losses;
  while (true) {
    WorkerProcess worker(settings.command, settings.threads, true);
    const ResultJson request = {{"losses", losses}, {"waits", replays}};
    try {
      worker.pulse().least_timeout = kLeastStartSeconds;
      return std::stoi(worker.exchange(json_text(request), settings.timeout_seconds));
    } catch (const WorkerLost& lost) {
      const Loss loss{worker.pulse().call, std::string("the worker ") + lost.what()};
      const int backend = worker.blamed_backend();
      if (backend == kNoBackend) throw InputError("outside any kernel, " + loss.cause);
      settings.report_loss("in a kernel, " + loss.cause);
      if (!replays || (losses.contains(backend) && losses[backend].call <= loss.call))
        return std::nullopt;
      losses[backend] = loss;
    }
  }
}

int serve_job(const std::function<int()>& job) {
  Pulse& pulse = join_supervisor();
  prctl(PR_SET_PDEATHSIG, SIGTERM);  // which lets it remove a file that it is writing
  std::signal(SIGPIPE, SIG_IGN);     // a reader that has left is no crash
  const std::string line = receive_request();
  if (line.empty()) return 0;
  const ResultJson request = ResultJson::parse(line);
  Watch watch{pulse, request["losses"].get<std::map<int, Loss>>(), request["waits"]};
  current_watch = &watch;
  const int code = job();
  current_watch = nullptr;
  send_line(kWorkerSocket, std::to_string(code));
  return 0;
}

std::shared_ptr<Backend> watched(const std::shared_ptr<Backend>& backend) {
  if (current_watch == nullptr) return backend;
  // The back ends are open, and the harness's own work may take any time.
  current_watch->pulse.least_timeout = HUGE_VAL;
  return std::make_shared<WatchedBackend>(backend, *current_watch);
}

}  // namespace plumbline
