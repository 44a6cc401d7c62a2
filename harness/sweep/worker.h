#pragma once

#include "harness/sweep/case_runner.h"
#include "harness/sweep/json.h"

namespace plumbline {

// The supervisor starts its own program again with this as the only argument. Before a command,
// it makes the worker of kernel_watch.h.
inline constexpr const char* kWorkerArgument = "--worker";

// Opens the back ends that the supervisor names, then runs its cases until it hangs up.
int run_worker();

// What a supervisor and its worker tell each other. Both are one program, so a message is just a
// list of a struct's fields.
inline auto message_fields(BackendSelection& s) {
  return std::tie(s.names, s.plugins, s.baseline, s.fallback, s.options.cuda_arch,
                  s.options.emulate, s.options.compiled, s.threads);
}
inline auto message_fields(BackendSummary& s) {
  return std::tie(s.name, s.baseline_of, s.peer, s.device, s.asked_by);
}
inline auto message_fields(CaseRequest& r) {
  return std::tie(r.spec, r.backends, r.seed, r.timed, r.with_roofs, r.limits.seconds,
                  r.limits.least, r.limits.most);
}

ResultJson message_of(auto value) { return message_fields(value); }

template <class T>
T from_message(const ResultJson& message) {
  T value;
  auto next = message.begin();
  std::apply([&](auto&... field) { ((next++)->get_to(field), ...); }, message_fields(value));
  return value;
}

}  // namespace plumbline
