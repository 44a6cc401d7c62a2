#include "harness/ranks/reducing_backend.h"

#include <utility>

namespace plumbline {
namespace {

// The op over every rank's part, laid out as a gather leaves them.
AllReduceParams over_all_parts(AllReduceParams op, int64_t ranks, void* gathered) {
  op.parts = TensorView::dense(gathered, op.out.dtype, {ranks, op.out.rows(), op.out.width()})
                 .transposed(0, 1);
  return op;
}

class GatherAndSum final : public Kernel {
 public:
  GatherAndSum(Backend& backend, Ranks& ranks, const AllReduceParams& op)
      : device_(backend.device()),
        ranks_(ranks),
        mine_(op.parts),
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

class LibraryAllReduce final : public Kernel {
 public:
  LibraryAllReduce(Device& device, Ranks& ranks, const AllReduceParams& op)
      : device_(device), ranks_(ranks), op_(op) {}

  KernelInfo info() const override {
    return {.name = ranks_.collectives(device_).name() + "_all_reduce_" +
                    std::string(name_of(op_.out.dtype)),
            .rounding = Rounding::all_reduce};
  }
  void run(void* /*workspace*/) override {
    ranks_.collectives(device_).all_reduce(op_.parts.data, op_.out.data, op_.out.elements(),
                                           op_.out.dtype);
  }

 private:
  Device& device_;
  Ranks& ranks_;
  AllReduceParams op_;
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
    const auto* reduce = std::get_if<AllReduceParams>(&op);
    if (reduce == nullptr) return backend_->refusal(op);
    const int64_t bytes = reduce->out.elements() * size_of(reduce->out.dtype);
    if (reduce->parts.span_bytes() != bytes || reduce->out.span_bytes() != bytes)
      return "ranks exchange one dense part each";
    if (reduce_in_ == ReduceIn::model) return std::nullopt;
    return backend_->refusal(over_all_parts(*reduce, ranks_.count(), nullptr));
  }

  std::unique_ptr<Kernel> plan(const Op& op) override {
    const auto* reduce = std::get_if<AllReduceParams>(&op);
    if (reduce == nullptr) return backend_->plan(op);
    ranks_.collectives(device());  // NCCL connects now, and not in a timed call
    if (reduce_in_ == ReduceIn::model)
      return std::make_unique<LibraryAllReduce>(device(), ranks_, *reduce);
    return std::make_unique<GatherAndSum>(*backend_, ranks_, *reduce);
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
