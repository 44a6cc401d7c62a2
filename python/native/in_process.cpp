#include "python/native/in_process.h"

#include <nanobind/nanobind.h>

#include <map>
#include <numeric>

#include "harness/sweep/machine.h"

namespace plumbline {
namespace {

// By place in the selection. After an exception the case starts again without the back end at
// fault.
std::map<int, CaseResult> run_surviving(CaseRequest request,
                                        const std::vector<SelectedBackend>& selected,
                                        RoofMeters& meters, Workload* own) {
  std::map<int, CaseResult> results;
  int blamed = kBlameHarness;
  const auto blame = [&](int backend) { blamed = backend; };
  while (!request.backends.empty()) {
    try {
      const std::vector<CaseResult> finished = run_case(request, selected, meters, blame, own);
      for (size_t i = 0; i < finished.size(); ++i) results[request.backends[i]] = finished[i];
      break;
    } catch (const nanobind::python_error&) {
      throw;  // Ctrl-C
    } catch (const std::exception& error) {
      if (blamed == kBlameHarness) throw;
      results[blamed] = {.spec = request.spec,
                         .backend = selected[blamed].name,
                         .peer = selected[blamed].is_peer(),
                         .status = Status::errored,
                         .reason = error.what()};
      std::erase(request.backends, blamed);
    }
  }
  return results;
}

}  // namespace

RunResult run_in_process(const std::vector<Case>& cases,
                         const std::vector<SelectedBackend>& selected, CaseRequest request,
                         Workload* own) {
  RunResult run{.context = describe_host()};
  RoofMeters meters;
  request.backends.resize(selected.size());
  std::iota(request.backends.begin(), request.backends.end(), 0);
  for (size_t index = 0; index < cases.size(); ++index) {
    if (PyErr_CheckSignals() != 0) throw nanobind::python_error();
    request.spec = cases[index];
    for (auto& [place, result] : run_surviving(request, selected, meters, own)) {
      result.index = static_cast<int64_t>(index);
      run.cases.push_back(std::move(result));
    }
  }
  return run;
}

}  // namespace plumbline
