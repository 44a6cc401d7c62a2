#include "harness/ranks/reducing_backend.h"

#include <fmt/format.h>

#include <utility>

#include "harness/graph/node_rules.h"

namespace plumbline {
namespace {

// The op over every rank's part, laid out as a gather leaves them.
Op over_all_parts(Op op, int64_t ranks, void* gathered) {
  const TensorView& out = operand(op, "out");
  operand(op, "parts") =
      TensorView::dense(gathered, out.dtype, {ranks, out.rows(), out.width()}).transposed(0, 1);
  return op;
}

class GatherAndSum final : public Kernel {
 public:
  GatherAndSum(Backend& backend, Ranks& ranks, const Op& op)
      : device_(backend.device()),
        ranks_(ranks),
        mine_(operand(op, "parts")),
        gathered_(device_.allocate(ranks.count() * mine_.span_bytes())),
        sum_(backend.plan(over_all_parts(op, ranks.count(), gathered_.get()))) {}

  KernelInfo info() const override {
    KernelInfo info = sum_->info();
    info.name = ranks_.collectives(device_).name() + "_all_gather+" + info.name;
    info.private_bytes += ranks_.count() * mine_.span_bytes();
    return info;
  }
  // The parts exist only after the gather, so a kernel's own copy of them is made, and timed, here.
  void run(void* workspace) override {
    ranks_.collectives(device_).all_gather(mine_.data, gathered_.get(), mine_.span_bytes());
    sum_->prepare();
    sum_->run(workspace);
  }
  void collect() override { sum_->collect(); }

 private:
  Device& device_;
  Ranks& ranks_;
  TensorView mine_;
  DeviceMemory gathered_;
  std::unique_ptr<Kernel> sum_;
};

class LibrarySum final : public Kernel {
 public:
  LibrarySum(Device& device, Ranks& ranks, const Op& op)
      : device_(device), ranks_(ranks), op_(op) {}

  KernelInfo info() const override {
    return {.name = ranks_.collectives(device_).name() +
                    fmt::format("_{}_{}", name_of(op_), name_of(dtype_of(op_))),
            .rounding = rules_of(op_).library_rounding};
  }
  void run(void* /*workspace*/) override {
    const TensorView& out = operand(op_, "out");
    ranks_.collectives(device_).sum(operand(op_, "parts").data, out.data, out.elements(),
                                    out.dtype);
  }

 private:
  Device& device_;
  Ranks& ranks_;
  Op op_;
};

class ReducingBackend final : public Backend {
 public:
  ReducingBackend(std::shared_ptr<Backend> backend, Ranks& ranks, ReduceIn reduce_in)
      : backend_(std::move(backend)), ranks_(ranks), reduce_in_(reduce_in) {}

  std::string name() const override { return backend_->name(); }
  Device& device() override { return backend_->device(); }
  bool is_peer() const override { return backend_->is_peer(); }

  std::optional<std::string> refusal(const Op& op) const override {
    if (backend_->runs_whole_layer()) return "it runs only whole layers, which cannot be split";
    if (!rules_of(op).communicates) return backend_->refusal(op);
    const TensorView& out = operand(op, "out");
    const int64_t bytes = out.elements() * size_of(out.dtype);
    if (operand(op, "parts").span_bytes() != bytes || out.span_bytes() != bytes)
      return "ranks exchange one dense part each";
    if (reduce_in_ == ReduceIn::model) return std::nullopt;
    return backend_->refusal(over_all_parts(op, ranks_.count(), nullptr));
  }

  std::unique_ptr<Kernel> plan(const Op& op) override {
    if (!rules_of(op).communicates) return backend_->plan(op);
    ranks_.collectives(device());  // NCCL connects now, and not in a timed call
    if (reduce_in_ == ReduceIn::model) return std::make_unique<LibrarySum>(device(), ranks_, op);
    return std::make_unique<GatherAndSum>(*backend_, ranks_, op);
  }

 private:
  std::shared_ptr<Backend> backend_;
  Ranks& ranks_;
  ReduceIn reduce_in_;
};

}  // namespace

std::shared_ptr<Backend> across_ranks(std::shared_ptr<Backend> backend, Ranks& ranks,
                                      ReduceIn reduce_in) {
  return std::make_shared<ReducingBackend>(std::move(backend), ranks, reduce_in);
}

}  // namespace plumbline
