#include "harness/sweep/worker.h"

#include <sys/prctl.h>

#include <new>

#include "harness/sweep/worker_process.h"

namespace plumbline {
namespace {

class Worker {
 public:
  explicit Worker(Pulse& pulse) : pulse_(pulse) {}

  ResultJson answer(const ResultJson& request) {
    try {
      return request.contains("case") ? run(request) : open(request);
    } catch (const std::bad_alloc&) {
      return {{"failure", "not enough memory"}, {"unsupported", true}};
    } catch (const std::exception& error) {
      return {{"failure", error.what()}};
    }
  }

 private:
  ResultJson open(const ResultJson& request) {
    selected_ = open_selection(from_message<BackendSelection>(request["open"]));
    ResultJson reply = {{"threads", host_threads()}};
    for (const SelectedBackend& selected : selected_)
      reply["backends"].push_back(message_of(selected.summary()));
    return reply;
  }

  ResultJson run(const ResultJson& request) {
    const auto wanted = from_message<CaseRequest>(request["case"]);
    const auto blame = [this](int backend) {
      pulse_.backend = backend;
      ++pulse_.beats;
    };
    return {{"results", run_case(wanted, selected_, meters_, blame)}};
  }

  Pulse& pulse_;
  std::vector<SelectedBackend> selected_;
  RoofMeters meters_;  // after the back ends, whose devices its probes use
};

}  // namespace

int run_worker() {
  Pulse& pulse = join_supervisor();
  // Only the supervisor ends a worker, so a signal to the whole job is not blamed on a kernel.
  std::signal(SIGINT, SIG_IGN);
  std::signal(SIGTERM, SIG_IGN);
  prctl(PR_SET_PDEATHSIG, SIGKILL);

  Worker worker(pulse);
  for (std::string line = receive_request(); !line.empty(); line = receive_request()) {
    if (!send_line(kWorkerSocket, json_text(worker.answer(ResultJson::parse(line))))) break;
  }
  return 0;
}

}  // namespace plumbline
