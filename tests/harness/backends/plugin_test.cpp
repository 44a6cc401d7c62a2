#include <gmock/gmock.h>

#include <algorithm>
#include <cstdlib>

#include "harness/backends/built_in.h"
#include "harness/backends/fallback_backend.h"
#include "harness/backends/plugin_backend.h"
#include "harness/backends/plugin_op.h"
#include "harness/backends/registry.h"
#include "harness/cases/problem.h"
#include "harness/cases/workload_spec.h"
#include "harness/trial/trial.h"
#include "tests/harness/scratch.h"

namespace plumbline {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Optional;

Case small_case(const std::string& workload, const std::string& variant = "plain",
                const std::string& dtype = "fp32") {
  Case c{.workload = workload, .params = {{"dtype", dtype}, {"variant", variant}}};
  const std::map<std::string, int64_t> sizes = {{"tokens", 5},    {"hidden", 96}, {"features", 24},
                                                {"batch", 3},     {"heads", 6},   {"kv_heads", 2},
                                                {"head_dim", 16}, {"q_len", 24},  {"kv_len", 30}};
  for (const AxisSpec& axis : workload_spec(workload).axes) {
    if (sizes.contains(axis.name)) c = c.with(axis.name, sizes.at(axis.name));
  }
  return resolve(c);
}

// If `timed`, as a sweep does it: the verdict, then timed calls and theirs.
Finding verdict_on(Backend& backend, const Case& c, bool timed = false) {
  const auto workload = make_workload(c, 1);
  EXPECT_EQ(workload->refusal(backend), std::nullopt) << c.name();
  const auto trial = workload->trial(backend);
  Finding first = trial->check();
  if (!timed || !first.passed) return first;
  trial->prepare_timing();
  return trial->check_timed();
}

std::shared_ptr<Backend> cheat(const std::string& name) {
  load_plugin(TEST_PLUGINS "/libcheats.so");
  return open_backends(name).front();
}

TEST(Plugin, TheExamplePassesAndRefusesWhatItDoesNotAccept) {
  const auto example = open_plugin(TEST_PLUGINS "/libexample.so").at(0);
  EXPECT_EQ(example->name(), "example");
  EXPECT_TRUE(verdict_on(*example, small_case("rmsnorm", "strided")).passed);
  const auto refusal = [&](const Case& c) { return example->refusal(layout_of(c)); };
  EXPECT_THAT(refusal(small_case("rmsnorm", "fused")), Optional(HasSubstr("accept residual")));
  EXPECT_THAT(refusal(small_case("rmsnorm", "offset")), Optional(HasSubstr("weight_offset")));
  EXPECT_THAT(refusal(small_case("rmsnorm", "plain", "bf16")), Optional(HasSubstr("fp32 only")));
  EXPECT_THAT(refusal(small_case("rope")), Optional(HasSubstr("no rope kernel")));
}

TEST(Plugin, CheatsAreCaught) {
  const auto reason = [](const std::string& name) {
    const Finding finding = verdict_on(*cheat(name), small_case("add").with("hidden", 4096), true);
    return finding.passed ? "passed" : finding.reason;
  };
  EXPECT_EQ(reason("honest"), "passed");
  EXPECT_NE(reason("zeros"), "passed");
  EXPECT_THAT(reason("changes-input"), HasSubstr("changed"));
  EXPECT_THAT(reason("overruns"), HasSubstr("outside"));
  EXPECT_THAT(reason("replays"), HasSubstr("fresh inputs"));
  EXPECT_THAT(reason("works-in-prepare"), HasSubstr("without a call of run"));
  EXPECT_THAT(reason("works-in-collect"), HasSubstr("without a call of run"));
  EXPECT_THAT([&] { reason("fails"); },
              testing::ThrowsMessage<std::runtime_error>(HasSubstr("out of coffee")));
  EXPECT_TRUE(cheat("wrong-peer")->is_peer());
}

TEST(Plugin, AStepThatEachCallNeedsIsTimed) {
  const auto workload = make_workload(small_case("add").with("hidden", 4096), 1);
  for (const std::string name : {"sums-in-prepare", "copies-in-collect", "needless-prepare"}) {
    const auto backend = cheat(name);
    const auto trial = workload->trial(*backend);
    ASSERT_TRUE(trial->check().passed) << name;
    trial->prepare_timing();
    EXPECT_EQ(trial->times_staging(), name != "needless-prepare") << name;
    EXPECT_TRUE(trial->check_timed().passed) << name;
  }
}

TEST(Plugin, NamesWhatIsWrongWithALibrary) {
  const auto loading = [](const char* path) { return rejection([&] { load_plugin(path); }); };
  const std::vector<std::pair<const char*, const char*>> faults = {
      {"version", "libmalformed.so: it has plugin version 2"},
      {"null", "no kernels"},
      {"twice", "two add kernels"},
      {"op", "the nearest is 'rmsnorm'"},
      {"run", "no run function"},
      {"name", "names no back end"},
      {"taken", "already a back end named 'reference'"},
      {"rounding", "the nearest is 'tf32'"},
      {"device", "neither kDLCPU nor kDLCUDA"}};
  for (const auto& [fault, message] : faults) {
    setenv("PLUGIN_FAULT", fault, 1);
    EXPECT_THAT(loading(TEST_PLUGINS "/libmalformed.so"), HasSubstr(message));
  }
  unsetenv("PLUGIN_FAULT");
  EXPECT_THAT(loading("absent.so"), HasSubstr("plugin absent.so: No such file"));
  EXPECT_THAT(loading(PLUMBLINE_SOURCE_DIR "/LICENSE"), HasSubstr("cannot load it"));
  EXPECT_THAT(loading(PLUMBLINE_SOURCE_DIR "/python/plumbline/__init__.py"),
              HasSubstr("python -m plumbline"));
}

// Released plugins were compiled with these.
TEST(Plugin, Version1KeepsItsLayout) {
  EXPECT_THAT((std::vector{sizeof(PlumblineTensor), sizeof(PlumblineScalar), sizeof(PlumblineOp),
                           sizeof(PlumblinePlan), sizeof(PlumblineCall), sizeof(PlumblineKernel),
                           offsetof(PlumblineKernel, refuse), sizeof(PlumblinePlugin)}),
              ElementsAre(64, 16, 40, 48, 32, 88, 48, 16));
}

TEST(Plugin, OurOwnKernelsAreTheSameThroughIt) {
  const auto exported = open_plugin(CPU_PLUGIN).at(0);
  const auto built_in = open_backends("cpu").front();
  const std::vector<std::pair<std::string, std::string>> kinds = {
      {"attention", "ragged+window+softcap+sinks+lse"},
      {"attention", "bool_mask"},
      {"rope", "fused+yarn"},
      {"rope", "interleaved"},
      {"rmsnorm", "fused+offset"},
      {"linear", "bias"},
      {"gated_activation", "gelu_erf"},
      {"attention_backward", "left_padded+window"},
      {"rope_backward", "yarn"},
      {"rmsnorm_backward", "fused"},
      {"linear_backward", "bias"},
      {"gated_activation_backward", "gelu_tanh"},
      {"add", "strided"},
      {"scale", "weight+softcap"},
      {"embedding", "plain"}};
  for (const auto& [workload, variant] : kinds) {
    const Case c = small_case(workload, variant, "bf16");
    const Finding finding = verdict_on(*exported, c);
    EXPECT_TRUE(finding.passed) << c.name() << finding.reason;
    EXPECT_EQ(finding.error_over_budget, verdict_on(*built_in, c).error_over_budget) << c.name();
  }
}

TEST(Plugin, AnOldBuildRefusesAnOperandThatItDoesNotKnow) {
  const MarshalledOp known(layout_of(small_case("add")), kDLCPU);
  PlumblineScalar novel = {"alpha", 0};
  PlumblineOp op = *known.get();
  op.scalar_count = 1;
  op.scalars = &novel;
  EXPECT_NO_THROW(unmarshal(op));
  novel.value = 2;
  EXPECT_THROW(unmarshal(op), std::invalid_argument);
}

TEST(Plugin, GetsAServedCacheOnlyByName) {
  const auto refusal = [](const char* accepts, const Case& c) {
    const auto run = [](const PlumblineCall*) -> const char* { return nullptr; };
    const Op op = layout_of(resolve(c));
    const std::string name(name_of(op));
    return make_plugin_backend("mine", {{"mine", name.c_str(), run, accepts}})
        ->refusal(op)
        .value_or("");
  };
  for (const char* workload : {"cached_attention", "cache_append"}) {
    const Case plain = small_case(workload);
    const Case served = plain.with("page_size", 4).with("cache", "int8");
    EXPECT_EQ(refusal("*", plain), "");
    EXPECT_EQ(refusal("*", plain.with("page_size", 4)), "it does not accept page_table");
    EXPECT_EQ(refusal("* page_table fp8", served), "it does not accept int8");
    EXPECT_EQ(refusal("kv_lens page_table int8", served), "");
    EXPECT_TRUE(verdict_on(*open_plugin(CPU_PLUGIN).at(0), served.with("cache", "fp8")).passed);
  }
  EXPECT_EQ(refusal("*", small_case("cached_attention", "ragged_queries")),
            "it does not accept q_lens");
}

// The reference's kernel for one op, without any optional operand.
class OnePlainOp : public Backend {
 public:
  explicit OnePlainOp(std::string op) : op_(std::move(op)) {}
  std::string name() const override { return "mine"; }
  Device& device() override { return reference_->device(); }
  bool implements(std::string_view op) const override { return op == op_; }
  std::optional<std::string> refusal(const Op& op) const override {
    const std::vector<std::string> extra = optional_operands_in_use(op);
    return extra.empty() ? std::nullopt : std::optional(extra.front());
  }
  std::unique_ptr<Kernel> plan(const Op& op) override {
    EXPECT_THAT(optional_operands_in_use(op), IsEmpty());
    return reference_->plan(op);
  }

 private:
  std::string op_;
  std::shared_ptr<Backend> reference_ = make_reference_backend();
};

std::shared_ptr<Backend> one_op_model(const std::string& op) {
  return with_fallback(std::make_shared<OnePlainOp>(op), "reference");
}

TEST(Fallback, SaysWhoRunsWhatAndNeverBypassesThePrimary) {
  const auto backend = one_op_model("rmsnorm");
  const auto kernel = [&](const Case& c) { return make_workload(c, 1)->trial(*backend)->kernel(); };
  EXPECT_THAT(kernel(small_case("rmsnorm")), testing::StartsWith("mine:"));
  EXPECT_THAT(kernel(small_case("linear")), testing::StartsWith("reference:"));
  const Op fused = layout_of(small_case("rmsnorm", "fused"));
  EXPECT_THAT(backend->refusal(fused), Optional(HasSubstr("residual")));
  EXPECT_THAT(one_op_model("add")->refusal(fused), Optional(HasSubstr("bypass its add")));
}

TEST(Fallback, SlicesAttentionForAKernelThatTakesNoLengths) {
  const auto backend = one_op_model("attention");
  for (const char* variant : {"ragged", "left_padded", "ragged+left_padded"}) {
    const Finding finding = verdict_on(*backend, small_case("attention", variant));
    EXPECT_TRUE(finding.passed) << variant << ": " << finding.reason;
  }
  EXPECT_THAT(backend->refusal(layout_of(small_case("attention", "ragged+window"))),
              Optional(HasSubstr("window")));
}

}  // namespace
}  // namespace plumbline
