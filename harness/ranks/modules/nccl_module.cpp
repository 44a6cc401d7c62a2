// Tested only against a mock of NCCL: it has never run on a GPU.

#include <nccl.h>

#include <stdexcept>

#include "harness/ranks/collectives.h"

namespace plumbline {
namespace {

class NcclCollectives final : public Collectives {
 public:
  NcclCollectives(Transport& ranks, void* stream) : stream_(static_cast<cudaStream_t>(stream)) {
    ncclUniqueId id{};
    if (ranks.rank() == 0) check(ncclGetUniqueId(&id), "ncclGetUniqueId");
    ranks.broadcast(&id, sizeof id, 0);
    check(ncclCommInitRank(&communicator_, ranks.count(), id, ranks.rank()), "ncclCommInitRank");
  }
  // Destroying would wait for work that a failed communicator never finishes.
  ~NcclCollectives() override { (failed_ ? ncclCommAbort : ncclCommDestroy)(communicator_); }

  std::string name() const override { return "nccl"; }

  void all_gather(const void* mine, void* all, int64_t bytes) override {
    check_earlier_calls();
    check(ncclAllGather(mine, all, bytes, ncclUint8, communicator_, stream_), "ncclAllGather");
  }

  void sum(const void* mine, void* total, int64_t count, DType dtype) override {
    const ncclDataType_t type = dtype == DType::f32   ? ncclFloat32
                                : dtype == DType::f16 ? ncclFloat16
                                                      : ncclBfloat16;
    check_earlier_calls();
    check(ncclAllReduce(mine, total, count, type, ncclSum, communicator_, stream_),
          "ncclAllReduce");
  }

 private:
  void check(ncclResult_t result, const std::string& call) {
    if (result == ncclSuccess) return;
    failed_ = true;
    throw std::runtime_error(call + ": " + ncclGetErrorString(result));
  }

  void check_earlier_calls() {
    ncclResult_t earlier = ncclSuccess;
    check(ncclCommGetAsyncError(communicator_, &earlier), "ncclCommGetAsyncError");
    check(earlier, "an earlier NCCL call");
  }

  cudaStream_t stream_;
  ncclComm_t communicator_ = nullptr;
  bool failed_ = false;
};

}  // namespace

Collectives* plumbline_open_nccl(Transport& ranks, void* stream) {
  return new NcclCollectives(ranks, stream);
}

}  // namespace plumbline
