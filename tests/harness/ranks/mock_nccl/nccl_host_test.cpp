// What the NCCL module asks of NCCL, and what it does when a call fails. NCCL here is a mock, so
// this says nothing of how the real one answers.

#include <gmock/gmock.h>
#include <nccl.h>

#include <cstring>

#include "harness/ranks/collectives.h"

namespace plumbline {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

struct MockNccl {
  std::vector<std::string> calls;
  std::string failing;
  ncclResult_t earlier = ncclSuccess;
  int stream = 0;
  int mine = 0;
  int result = 0;

  ncclResult_t note(const std::string& call, const std::string& arguments = "") {
    calls.push_back(call + arguments);
    return call == failing ? ncclSystemError : ncclSuccess;
  }
  ncclResult_t exchange(const std::string& call, const void* from, void* to, size_t count,
                        ncclDataType_t type, ncclComm_t communicator, cudaStream_t on) {
    EXPECT_TRUE(from == &mine && to == &result);
    EXPECT_EQ(static_cast<void*>(communicator), this);
    EXPECT_EQ(static_cast<void*>(on), &stream);
    return note(call, " " + std::to_string(count) + " of " + std::to_string(type));
  }
} nccl;

// Rank 0 hands out the id "from afar".
struct LoneRank final : Transport {
  explicit LoneRank(int own) : own(own) {}

  std::string name() const override { return "lone"; }
  int rank() const override { return own; }
  int count() const override { return 3; }
  void broadcast(void* data, int64_t bytes, int from) override {
    EXPECT_EQ(bytes, NCCL_UNIQUE_ID_BYTES);
    if (own != from) std::memcpy(data, "from afar", sizeof "from afar");
  }
  void idle_broadcast(void*, int64_t) override {}
  void all_gather(const void*, void*, int64_t) override {}
  void sum(const void*, void*, int64_t, DType) override {}

  int own;
};

std::unique_ptr<Collectives> open_as(int rank, const std::string& failing = "") {
  nccl = {.failing = failing};
  LoneRank transport(rank);
  return std::unique_ptr<Collectives>(plumbline_open_nccl(transport, &nccl.stream));
}

TEST(NcclHost, JoinsWithTheIdOfRankZero) {
  open_as(0);
  EXPECT_THAT(nccl.calls, ElementsAre("id", "init 0 of 3 with our own", "destroy"));
  open_as(2);
  EXPECT_THAT(nccl.calls, ElementsAre("init 2 of 3 with from afar", "destroy"));
}

TEST(NcclHost, CountsElementsToReduceAndBytesToGather) {
  const auto collectives = open_as(1);
  nccl.calls.clear();
  for (const DType dtype : kComputeDTypes) collectives->sum(&nccl.mine, &nccl.result, 5, dtype);
  collectives->all_gather(&nccl.mine, &nccl.result, int64_t{1} << 32);
  EXPECT_THAT(nccl.calls, ElementsAre("sum 5 of " + std::to_string(ncclFloat32),
                                      "sum 5 of " + std::to_string(ncclFloat16),
                                      "sum 5 of " + std::to_string(ncclBfloat16),
                                      "gather 4294967296 of " + std::to_string(ncclUint8)));
}

TEST(NcclHost, NamesAFailedCallAndThenAborts) {
  EXPECT_THAT([] { open_as(1, "init"); },
              ThrowsMessage<std::runtime_error>(HasSubstr("ncclCommInitRank: mock error")));
  EXPECT_THAT([] { open_as(1, "sum")->sum(&nccl.mine, &nccl.result, 1, DType::f32); },
              ThrowsMessage<std::runtime_error>(HasSubstr("ncclAllReduce: mock error")));
  EXPECT_EQ(nccl.calls.back(), "abort");
}

TEST(NcclHost, EnqueuesNothingAfterAPeerIsLost) {
  auto collectives = open_as(1);
  nccl.calls.clear();
  nccl.earlier = ncclRemoteError;
  EXPECT_THAT([&] { collectives->all_gather(&nccl.mine, &nccl.result, 1); },
              ThrowsMessage<std::runtime_error>(HasSubstr("an earlier NCCL call")));
  collectives.reset();
  EXPECT_THAT(nccl.calls, ElementsAre("abort"));
}

}  // namespace
}  // namespace plumbline

using plumbline::nccl;

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  std::memcpy(id->internal, "our own", sizeof "our own");
  return nccl.note("id");
}
ncclResult_t ncclCommInitRank(ncclComm_t* communicator, int count, ncclUniqueId id, int rank) {
  *communicator = reinterpret_cast<ncclComm_t>(&nccl);
  return nccl.note(
      "init", " " + std::to_string(rank) + " of " + std::to_string(count) + " with " + id.internal);
}
ncclResult_t ncclCommDestroy(ncclComm_t) { return nccl.note("destroy"); }
ncclResult_t ncclCommAbort(ncclComm_t) { return nccl.note("abort"); }
ncclResult_t ncclCommGetAsyncError(ncclComm_t, ncclResult_t* earlier) {
  *earlier = nccl.earlier;
  return ncclSuccess;
}
const char* ncclGetErrorString(ncclResult_t) { return "mock error"; }
ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t communicator, cudaStream_t stream) {
  return nccl.exchange(op == ncclSum ? "sum" : "other", from, to, count, type, communicator,
                       stream);
}
ncclResult_t ncclAllGather(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclComm_t communicator, cudaStream_t stream) {
  return nccl.exchange("gather", from, to, count, type, communicator, stream);
}
