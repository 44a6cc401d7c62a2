#include "harness/backends/plugin_export.h"

#include <exception>

#include "harness/backends/plugin_op.h"
#include "kernels/api/formats/format_table.h"

namespace plumbline {
namespace {

std::shared_ptr<Backend> (*make_exported)() = nullptr;
void (*use_exported_stream)(void* stream) = nullptr;

// Made inside a call, where a failure can be returned.
const std::shared_ptr<Backend>& exported_backend() {
  static const std::shared_ptr<Backend> kBackend = make_exported();
  return kBackend;
}

struct ExportedPlan {
  std::unique_ptr<Kernel> kernel;
  std::string name;
  std::string rounding = "none";
};

// No exception may cross the C interface.
const char* failure_of(const auto& work) {
  static std::string message;
  try {
    work();
    return nullptr;
  } catch (const std::exception& error) {
    message = error.what();
    return message.c_str();
  }
}

const char* exported_refuse(const PlumblineOp* op) {
  return failure_of([&] {
    if (const auto reason = exported_backend()->refusal(unmarshal(*op))) {
      throw std::invalid_argument(*reason);
    }
  });
}

const char* exported_plan(const PlumblineOp* op, PlumblinePlan* plan) {
  return failure_of([&] {
    auto state = std::make_unique<ExportedPlan>();
    state->kernel = exported_backend()->plan(unmarshal(*op));
    const KernelInfo info = state->kernel->info();
    state->name = info.name;
    for (const auto& [name, point] : kRoundingPoints) {
      if (has(info.rounding, point)) state->rounding.append("+").append(name);
    }
    *plan = {.name = state->name.c_str(),
             .rounding = state->rounding.c_str(),
             .workspace_bytes = info.workspace_bytes,
             .private_bytes = info.private_bytes,
             .batch_invariant = info.batch_invariant ? 1 : 0};
    plan->state = state.release();
  });
}

Kernel& exported_kernel(const PlumblineCall* call) {
  if (use_exported_stream != nullptr) use_exported_stream(call->stream);
  return *static_cast<ExportedPlan*>(call->state)->kernel;
}

const char* exported_prepare(const PlumblineCall* call) {
  return failure_of([&] {
    exported_kernel(call).read_lengths();
    exported_kernel(call).prepare();
  });
}

const char* exported_run(const PlumblineCall* call) {
  return failure_of([&] { exported_kernel(call).run(call->workspace); });
}

const char* exported_collect(const PlumblineCall* call) {
  return failure_of([&] { exported_kernel(call).collect(); });
}

void exported_release(void* state) { delete static_cast<ExportedPlan*>(state); }

}  // namespace

const PlumblinePlugin* export_as_plugin(const char* name, std::shared_ptr<Backend> (*make)(),
                                        void (*use_stream)(void* stream)) {
  static const std::vector<std::string> kOps = op_names();
  static std::vector<PlumblineKernel> kernels;
  static PlumblinePlugin plugin;
  if (!kernels.empty()) return &plugin;
  make_exported = make;
  use_exported_stream = use_stream;
  static std::string accepts = "* page_table q_lens int8 fp8 wide_residual";
  for (const WeightFormat* format : std::span(kWeightFormats).subspan(1))
    accepts.append(" ").append(format->name);
  for (const std::string& op : kOps) {
    kernels.push_back({.backend = name,
                       .op = op.c_str(),
                       .run = exported_run,
                       .accepts = accepts.c_str(),
                       .refuse = exported_refuse,
                       .plan = exported_plan,
                       .prepare = exported_prepare,
                       .collect = exported_collect,
                       .release = exported_release});
    kernels.back().device = use_stream != nullptr ? kDLCUDA : kDLCPU;
  }
  plugin = {PLUMBLINE_PLUGIN_VERSION, static_cast<int32_t>(kernels.size()), kernels.data()};
  return &plugin;
}

}  // namespace plumbline
