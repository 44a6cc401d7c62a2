#include "harness/trial/check/check.h"

#include <gmock/gmock.h>

#include "harness/backends/registry.h"
#include "harness/base/input_error.h"
#include "harness/ops/attention/toy_attention.h"
#include "harness/trial/check/edge_cases.h"
#include "reference/reference.h"
#include "reference/storage.h"

namespace plumbline {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

CheckOutcome check_specimen(const Specimen& specimen, std::string_view text) {
  return check_case(*specimen_backend(specimen), parse_case(text), 1);
}

Specimen bug_named(const SpecimenSet& set, std::string_view name) {
  return *std::ranges::find(set.bugs, name, &Specimen::name);
}

constexpr std::string_view kPrefill =
    "attention/dtype:bf16/heads:6/kv_heads:2/head_dim:16/q_len:12/kv_len:40";

TEST(Check, NamesTheCauseAndShrinksTheCase) {
  const Specimen tiled{"tiled", toy_attention({.bug = AttentionBug::heads_tiled})};
  const CheckOutcome outcome = check_specimen(tiled, kPrefill);
  EXPECT_THAT(outcome.finding.causes, ElementsAre("gqa_head_map"));
  EXPECT_THAT(outcome.finding.reason, HasSubstr("heads 1, 4"));
  EXPECT_EQ(outcome.smallest->number("kv_len"), 1);
  EXPECT_FALSE(check_specimen(tiled, case_text(*outcome.smallest)).finding.passed);
}

TEST(Check, FitsTheParameterOfACause) {
  const Finding finding =
      check_specimen(bug_named(workload_spec("rope").specimens(), "theta of the other layer type"),
                     "rope/dtype:bf16/tokens:9/heads:2/kv_heads:1/head_dim:32")
          .finding;
  EXPECT_THAT(finding.reason, HasSubstr("theta 10000; the config says 500000"));
}

TEST(Check, NamesFaultsOfWindowAndSoftCap) {
  const SpecimenSet set = workload_spec("attention").specimens();
  const std::string prefill(kPrefill);
  EXPECT_THAT(check_specimen(bug_named(set, "window of W + 1 keys"), prefill + "/variant:window")
                  .finding.reason,
              HasSubstr("a window of 11 keys, not 10 [sliding_window]"));
  EXPECT_THAT(
      check_specimen(bug_named(set, "soft-cap dropped"), prefill + "/variant:softcap/input:sharp")
          .finding.causes,
      ElementsAre("softcap_ignored"));
}

// On rows of equal values, "no eps" gives the weights exactly, and is closer before rounding.
TEST(Check, OfVariantsThatRoundAlikeNoneIsCloser) {
  const auto backend =
      specimen_backend(bug_named(workload_spec("rmsnorm").specimens(), "eps outside the root"));
  const Case c = parse_case("rmsnorm/tokens:33/hidden:576/input:constant");
  EXPECT_THAT(check_case(*backend, c, 4010).finding.causes, ElementsAre("ops_swapped"));
}

TEST(Check, ClaimsNoCauseForAnUnknownFault) {
  const Finding finding =
      check_specimen(bug_named(workload_spec("linear").specimens(), "one element 5% off"),
                     "linear/dtype:fp32/tokens:6/hidden:64/features:30")
          .finding;
  EXPECT_THAT(finding.causes, IsEmpty());
  EXPECT_THAT(finding.reason, HasSubstr("no known cause fits; 1 of 180 elements outside their "
                                        "budget: token 3 only; channel 10 only"));
}

TEST(Check, TellsUndeclaredRoundingFromABug) {
  Specimen partial{"partial", toy_attention({.rounding = Rounding::partial_sums, .block = 8}),
                   Rounding::none};
  EXPECT_THAT(check_specimen(partial, kPrefill).finding.reason,
              testing::ContainsRegex("rounded more than declared: [^;]*partial_sums"));
  partial.rounding = Rounding::partial_sums;
  EXPECT_TRUE(check_specimen(partial, kPrefill).finding.passed);

  constexpr std::string_view kLinear = "linear/tokens:6/hidden:256/features:64/dtype:";
  EXPECT_THAT(check_specimen(bug_named(workload_spec("linear").specimens(), "TF32, undeclared"),
                             std::string(kLinear) + "fp32")
                  .finding.reason,
              HasSubstr("rounded more than declared: tf32"));
  EXPECT_THAT(check_specimen(
                  bug_named(workload_spec("linear").specimens(), "output truncated, not rounded"),
                  std::string(kLinear) + "bf16")
                  .finding.reason,
              HasSubstr("output truncated"));
}

TEST(Check, TellsAConversionThatTruncatesEveryOtherValueFromAFactor) {
  const Routine honest = workload_spec("linear").specimens().honest[0].run;
  const auto diagnosis = [&](void (*spoil)(reference::Matrix&, const reference::Format&)) {
    return check_specimen({"spoilt", spoiling_output(honest, spoil)},
                          "linear/tokens:64/hidden:256/features:256/dtype:bf16")
        .finding.reason;
  };
  EXPECT_THAT(diagnosis([](reference::Matrix& values, const reference::Format&) {
                values = values.unaryExpr([](double x) -> double {
                  const auto bits = std::bit_cast<uint32_t>(static_cast<float>(x));
                  return std::bit_cast<float>((bits + (bits >> 1 & 0x8000)) & 0xFFFF0000);
                });
              }),
              HasSubstr("not rounded to nearest, where its last kept bit is 0"));
  EXPECT_THAT(
      diagnosis([](reference::Matrix& values, const reference::Format&) { values *= 0.9987; }),
      HasSubstr("[output_factor]"));
}

TEST(Check, ComparesDecodeWithThePrefillsLastRow) {
  const Specimen bad_decode{
      "bad decode", [](const Op& op, int call) {
        toy_attention({.bug = operand(op, "q").shape[1] == 1 ? AttentionBug::drops_last_key
                                                             : AttentionBug::none})(op, call);
      }};
  EXPECT_THAT(check_specimen(bad_decode, kPrefill).finding.reason,
              HasSubstr("a decode step differs"));
}

TEST(Check, FailsBatchVarianceOnlyWhereInvarianceIsClaimed) {
  Specimen varying = bug_named(workload_spec("attention").specimens(),
                               "claims batch invariance, but splits by batch size");
  const std::string batch = std::string(kPrefill) + "/batch:2";
  EXPECT_THAT(check_specimen(varying, batch).finding.reason, HasSubstr("claims batch invariance"));
  varying.batch_invariant = false;
  const Finding finding = check_specimen(varying, batch).finding;
  EXPECT_TRUE(finding.passed);
  EXPECT_EQ(finding.batch_invariant, false);
}

TEST(Check, AcceptsHonestKernelsWhereRoundingIsMostCoherent) {
  const auto accepts = [](const Specimen& honest, const char* text, uint64_t seed) {
    const Finding finding = check_case(*specimen_backend(honest), parse_case(text), seed).finding;
    EXPECT_TRUE(finding.passed) << finding.reason;
  };
  // A sink that is the whole denominator, a row of equal values, and a sum that truncates.
  accepts(workload_spec("attention").specimens().honest[2],
          "attention/batch:2/heads:4/kv_heads:2/head_dim:64/q_len:18/kv_len:18/"
          "variant:left_padded+sinks+lse",
          1019);
  accepts(workload_spec("rmsnorm").specimens().honest[1],
          "rmsnorm/tokens:33/hidden:576/input:constant", 1016);
  accepts(workload_spec("linear").specimens().honest[3],
          "linear/dtype:fp16/tokens:1/features:72/variant:bias/input:outliers", 1004);
  // Sums of few 16-bit numbers lie on ties, and an error in their common factor turns them all.
  accepts(workload_spec("rmsnorm_backward").specimens().honest[0],
          "rmsnorm_backward/tokens:3/hidden:8200/variant:strided/input:constant", 6);
  accepts(workload_spec("rmsnorm_backward").specimens().honest[1],
          "rmsnorm_backward/dtype:fp16/tokens:3/hidden:8200/variant:strided/input:constant", 7);
}

TEST(Check, ZerosFailAtLongContext) {
  const Specimen zeros{"zeros", [](const Op& op, int) {
                         std::memset(operand(op, "out").data, 0, operand(op, "out").span_bytes());
                       }};
  const auto workload =
      make_workload(parse_case("attention/heads:1/kv_heads:1/head_dim:8/kv_len:32768"), 1);
  const auto backend = specimen_backend(zeros);
  EXPECT_FALSE(workload->trial(*backend)->check().passed);
}

TEST(Check, PinnedAxesReplaceThoseOfTheEdgeCases) {
  const Case sweep = parse_case("attention/dtype:fp16/head_dim:40");
  const std::vector<Case> cases = check_cases({sweep}, {"dtype", "head_dim"});
  EXPECT_GT(cases.size(), 20U);
  for (const Case& c : cases)
    EXPECT_THAT(c.name(), testing::ContainsRegex("dtype:fp16.*head_dim:40/q_len:1/"));
}

TEST(Cases, BadAxesAreRefusedByName) {
  const auto refuses = [](const char* text, const char* message) {
    EXPECT_THAT([&] { parse_case(text); }, testing::ThrowsMessage<InputError>(HasSubstr(message)))
        << text;
  };
  refuses("attention/kv_lem:4", "nearest is 'kv_len'");
  refuses("attention/variant:ragged+windw", "nearest is 'window'");
  refuses("attention/heads:7", "multiple of kv_heads");
  refuses("attention/q_len:9/kv_len:8", "exceeds kv_len");
  refuses("rope/tokens:0", "from 1 to");
}

TEST(Trial, ACaseTooBigForMemoryIsRefused) {
  const auto backend = open_backends("reference")[0];
  for (const std::string workload : {"attention", "decoder_layer"}) {
    EXPECT_THAT(make_workload(parse_case(workload + "/batch:4096/kv_len:1000000"), 1)
                    ->refusal(*backend)
                    .value_or(""),
                HasSubstr("too big for memory"));
  }
}

}  // namespace
}  // namespace plumbline
