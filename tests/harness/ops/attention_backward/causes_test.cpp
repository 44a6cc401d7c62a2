#include <gmock/gmock.h>

#include "harness/judge/oracle.h"
#include "harness/trial/selftest/specimen.h"

namespace plumbline {
namespace {

// There are more keys than queries, so dk's rows are not the op's tokens.
TEST(BackwardDiagnosis, NamesAGroupThatIsNotSummed) {
  const SpecimenSet set = workload_spec("attention_backward").specimens();
  Oracle oracle(
      resolve({"test",
               "attention_backward",
               {{"heads", 4}, {"kv_heads", 2}, {"head_dim", 16}, {"q_len", 7}, {"kv_len", 30}}}),
      1);
  const auto backend = specimen_backend(set.bugs[0]);
  StagedOp staged(*backend, oracle.op());
  staged.run();
  const Finding finding = oracle.judge_run(staged);
  EXPECT_THAT(finding.reason, testing::StartsWith("dk: "));
  EXPECT_THAT(finding.causes, testing::ElementsAre("gqa_group_sum"));
}

}  // namespace
}  // namespace plumbline
