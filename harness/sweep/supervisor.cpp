#include "harness/sweep/supervisor.h"

#include <algorithm>
#include <map>

#include "harness/base/input_error.h"
#include "harness/sweep/worker.h"

namespace plumbline {
namespace {

// A lost worker's reply reads as if it had reported the failure itself.
ResultJson ask(WorkerProcess& worker, const ResultJson& request, double timeout_seconds) {
  try {
    return ResultJson::parse(worker.exchange(json_text(request), timeout_seconds));
  } catch (const WorkerLost& lost) {
    return {{"failure", std::string("the worker ") + lost.what()}, {"lost", true}};
  } catch (const ResultJson::parse_error&) {
    return {{"failure", "the worker's reply was garbled"}, {"lost", true}};
  }
}

}  // namespace

Supervisor::Supervisor(WorkerSettings settings) : settings_(std::move(settings)) {
  if (settings_.ranked == nullptr) {
    compile_plugins(settings_.backends);
    start_worker();
    return;
  }
  threads_ = host_threads();
  for (const SelectedBackend& selected : settings_.ranked->backends())
    backends_.push_back(selected.summary());
}

void Supervisor::start_worker() {
  const BackendSelection& selection = settings_.backends;
  std::vector<std::string> command = settings_.self_command;
  command.emplace_back(kWorkerArgument);
  worker_ = std::make_unique<WorkerProcess>(command, selection.threads);
  const ResultJson reply = ask(*worker_, {{"open", message_of(selection)}},
                               std::max(settings_.timeout_seconds, kLeastStartSeconds));
  if (reply.contains("failure")) {
    const std::string doing = reply.contains("lost") ? "while opening the back ends, " : "";
    throw InputError(doing + reply["failure"].get<std::string>());
  }
  if (!backends_.empty()) {
    if (reply["backends"].size() == backends_.size()) return;
    throw InputError("the back ends changed during the run");
  }
  threads_ = reply["threads"];
  for (const ResultJson& backend : reply["backends"])
    backends_.push_back(from_message<BackendSummary>(backend));
}

std::vector<CaseResult> Supervisor::run(CaseRequest request) {
  if (settings_.ranked != nullptr) return settings_.ranked->run(request);
  const std::vector<int> order = request.backends;
  std::map<int, CaseResult> results;
  while (!request.backends.empty()) {
    if (!worker_) start_worker();
    const ResultJson reply =
        ask(*worker_, {{"case", message_of(request)}}, settings_.timeout_seconds);
    if (reply.contains("results")) {
      for (size_t i = 0; i < request.backends.size(); ++i) {
        results[request.backends[i]] = reply["results"][i];
      }
      break;
    }
    // Even an exception retires the worker: a CUDA error sticks to its process.
    const int blamed = worker_->blamed_backend();
    retire_worker();
    const bool all = std::ranges::count(request.backends, blamed) == 0;
    std::erase_if(request.backends, [&](int place) {
      if (!all && place != blamed) return false;
      results[place] = {
          .spec = request.spec,
          .backend = backends_[place].name,
          .peer = backends_[place].peer,
          .device = backends_[place].device,
          .status = reply.contains("unsupported") ? Status::unsupported : Status::errored,
          .reason = reply["failure"]};
      return true;
    });
  }
  std::vector<CaseResult> ordered;
  ordered.reserve(order.size());
  for (const int place : order) ordered.push_back(std::move(results[place]));
  return ordered;
}

}  // namespace plumbline
