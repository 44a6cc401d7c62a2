#pragma once

namespace plumbline {

// The supervisor starts its own program again with this as the only argument. Before a command,
// it makes the worker of kernel_watch.h.
inline constexpr const char* kWorkerArgument = "--worker";

// Opens the back ends that the supervisor names, then runs its cases until it hangs up.
int run_worker();

}  // namespace plumbline
