#include <gmock/gmock.h>

#include <future>

#include "harness/backends/registry.h"
#include "harness/base/input_error.h"
#include "harness/layers/decoder_layer/layer_runner.h"
#include "harness/ranks/reducing_backend.h"
#include "harness/verify/ranked_verify.h"
#include "tests/harness/ranks/thread_ranks.h"

namespace plumbline {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

using BackendOfRank = std::function<std::shared_ptr<Backend>(int rank)>;

std::shared_ptr<Backend> cpu_on_every_rank(int /*rank*/) { return open_backends("cpu").at(0); }

// The CPU's kernels, with one kind of op misread.
template <class Params>
std::shared_ptr<Backend> cpu_misreading(void (*edit)(Params&)) {
  struct Misreading final : Backend {
    std::string name() const override { return "cpu"; }
    Device& device() override { return cpu->device(); }
    std::optional<std::string> refusal(const Op& op) const override { return cpu->refusal(op); }
    std::unique_ptr<Kernel> plan(const Op& op) override {
      Op misread = op;
      if (auto* params = std::get_if<Params>(&misread)) edit(*params);
      return cpu->plan(misread);
    }
    std::shared_ptr<Backend> cpu = cpu_on_every_rank(0);
    void (*edit)(Params&) = nullptr;
  };
  const auto backend = std::make_shared<Misreading>();
  backend->edit = edit;
  return backend;
}

VerifyResult verified_on(int count, const BackendOfRank& backend_of,
                         ReduceIn reduce_in = ReduceIn::fp32) {
  const std::string model = PLUMBLINE_SOURCE_DIR "/data/fixtures/llama-6x2";
  const Checkpoint checkpoint = open_checkpoint(model);
  const auto dump = open_dump(model + "/bf16.h5");
  std::vector<std::shared_ptr<Backend>> backends(count);
  for (int rank = 0; rank < count; ++rank) backends[rank] = backend_of(rank);
  VerifyResult result;
  on_ranks(count, [&](Ranks& ranks) {
    const auto backend = across_ranks(backends[ranks.rank()], ranks, reduce_in);
    const auto reported = RankedVerify(ranks, {checkpoint, *dump, "", "", {backend}}).run();
    EXPECT_EQ(reported.has_value(), ranks.leads());
    if (reported) result = *reported;
  });
  return result;
}

TEST(RankedVerify, PassesWithFewerKvHeadsThanRanks) {
  const VerifyResult result = verified_on(3, cpu_on_every_rank);
  EXPECT_FALSE(result.first);
  EXPECT_LT(result.chained.at(0).backend_logits.kl_max, 0.01);
}

TEST(RankedVerify, LocatesAndNamesADroppedAllReduce) {
  const VerifyResult result = verified_on(2, cpu_on_every_rank, ReduceIn::model);
  const FirstWrong& first = result.first.value();
  EXPECT_EQ(first.check.tensor + " " + first.check.backend, "model.layers.0.self_attn.o_proj cpu");
  EXPECT_THAT(first.diagnosis.summary(), HasSubstr("rank 0 of 2, with no all-reduce"));
  EXPECT_TRUE(std::ranges::any_of(result.checks, [](const TensorCheck& check) {
    return check.basis == Basis::chained && check.wrong();
  }));
}

TEST(RankedVerify, FindsAFaultThatOnlyAnotherRankHas) {
  const VerifyResult result = verified_on(3, [](int rank) {
    if (rank < 2) return cpu_on_every_rank(rank);
    return cpu_misreading<AllReduceParams>([](auto& op) { op.parts = op.parts.slice(1, 1, 2); });
  });
  const FirstWrong& first = result.first.value();
  EXPECT_THAT(first.check.note, testing::EndsWith("on rank 2"));
  EXPECT_THAT(first.diagnosis.cause_names(), ElementsAre("rank_missing"));
}

TEST(RankedLayer, GivesEveryRankTheVerdictOfTheWrongOne) {
  const Case c = resolve({"suite",
                          "decoder_layer",
                          {{"batch", 2},
                           {"heads", 6},
                           {"kv_heads", 2},
                           {"head_dim", 16},
                           {"hidden", 48},
                           {"intermediate", 80},
                           {"kv_len", 20},
                           {"ranks", 3}}});
  const auto honest = cpu_on_every_rank(0);
  const auto faulty = cpu_misreading<AttentionParams>([](auto& op) { op.scale *= 2; });
  EXPECT_THAT(make_layer_workload(c, 1)->refusal(*honest), testing::Optional(HasSubstr("mpirun")));
  on_ranks(3, [&](Ranks& ranks) {
    const auto workload = make_layer_workload(c, 1, &ranks);
    const auto check = [&](const std::shared_ptr<Backend>& own) {
      const auto backend = across_ranks(own, ranks, ReduceIn::fp32);
      return workload->trial(*backend)->check();
    };
    EXPECT_EQ(check(honest).reason, "");
    const Finding finding = check(ranks.rank() == 2 ? faulty : honest);
    EXPECT_THAT(finding.reason, HasSubstr("on rank 2: self_attn.sdpa"));
    EXPECT_THAT(finding.causes, testing::Contains("attention_scale"));
  });
}

TEST(Ranks, TellAProblemOnceAndSayWhoseItIs) {
  on_ranks(3, [](Ranks& ranks) {
    const auto told = [&](const std::function<std::string()>& set_up) -> std::string {
      try {
        return ranks.agree(set_up) ? "ready" : "silent";
      } catch (const InputError& error) {
        return error.what();
      }
    };
    const auto by_leader = [&](const char* text) { return ranks.leads() ? text : "silent"; };
    EXPECT_EQ(told([] { return "cpu"; }), "ready");
    EXPECT_EQ(told([]() -> std::string { throw InputError("no file"); }), by_leader("no file"));
    EXPECT_EQ(told([&] { return ranks.rank() < 2 ? "cpu" : throw InputError("no file"); }),
              by_leader("on rank 2: no file"));
    EXPECT_EQ(told([&] { return ranks.rank() == 1 ? "cpu" : "cuda"; }),
              by_leader("the ranks differ: rank 0 has cuda, but rank 1 has cpu"));
  });
}

TEST(Ranks, RepeatTheLeadersCallsAndAreReleasedWhenItThrows) {
  on_ranks(3, [](Ranks& ranks) {
    std::vector<int> seen;
    const auto note = ranks.shared([&](int tens, int ones) { seen.push_back(10 * tens + ones); });
    const auto nested = ranks.shared([&] { ranks.lead([&] { note(3, 4); }); });
    try {
      ranks.lead([&] {
        note(1, 2);
        ranks.keep_waiting();
        nested();
        throw InputError("stopped");
      });
    } catch (const InputError&) {
      EXPECT_TRUE(ranks.leads());
    }
    EXPECT_THAT(seen, ElementsAre(12, 34));
  });
}

TEST(Ranks, EachSeeTheirOwnGpuFirst) {
  EXPECT_EQ(visible_gpus(nullptr, 1, 3), "1,2,0");
  EXPECT_EQ(visible_gpus("4,5,GPU-a", 1, 2), "5,GPU-a,4");
  EXPECT_EQ(visible_gpus("7", 1, 2), "7");
  EXPECT_EQ(visible_gpus("", 1, 2), "");
}

TEST(Watchdog, BarksAtSilenceButNotWhenItIsDestroyed) {
  std::promise<void> barked;
  const Watchdog impatient(0.01, [&] { barked.set_value(); });
  EXPECT_EQ(barked.get_future().wait_for(std::chrono::minutes(5)), std::future_status::ready);
  const Watchdog patient(1e6, [] { ADD_FAILURE(); });
}

}  // namespace
}  // namespace plumbline
