#include "harness/verify/verify.h"

#include <gmock/gmock.h>

#include "harness/backends/registry.h"
#include "harness/base/input_error.h"
#include "harness/verify/diff.h"
#include "reference/number.h"

namespace plumbline {
namespace {

using testing::HasSubstr;

const std::string kFixtures = PLUMBLINE_SOURCE_DIR "/data/fixtures/";

// A fixture's dump, with its header open to change and a hook on the values read.
class EditedDump : public Dump {
 public:
  explicit EditedDump(const std::string& name)
      : model(name.substr(0, name.find('/'))), file_(open_dump(kFixtures + name + ".h5")) {
    edited = file_->header();
  }

  const DumpHeader& header() const override { return edited; }
  std::vector<double> read(size_t step, const std::string& name, int64_t first,
                           int64_t count) const override {
    std::vector<double> values = file_->read(step, name, first, count);
    if (change) change(step, name, values);
    return values;
  }

  void keep_only(const std::function<bool(int64_t step, const std::string& name)>& keep) {
    for (DumpStep& step : edited.steps)
      std::erase_if(step.tensors,
                    [&](const auto& entry) { return !keep(step.number, entry.first); });
  }

  VerifyResult verified(const std::vector<std::shared_ptr<Backend>>& backends = {}) const {
    return verify({open_checkpoint(kFixtures + model), *this, model, "dump.h5", backends});
  }

  std::string model;
  DumpHeader edited;
  std::function<void(size_t, const std::string&, std::vector<double>&)> change;

 private:
  std::unique_ptr<Dump> file_;
};

int64_t count_of(const VerifyResult& result, Basis basis) {
  return std::ranges::count(result.checks, basis, &TensorCheck::basis);
}

std::string first_of(const VerifyResult& result) {
  if (!result.first) return "none";
  const TensorCheck& check = result.first->check;
  return std::to_string(check.step) + " " + check.tensor + " " + check.backend;
}

bool is_layer_output(int64_t, const std::string& name) { return std::isdigit(name.back()) != 0; }

class Fixtures : public testing::TestWithParam<const char*> {};

TEST_P(Fixtures, PassWholeAndSparse) {
  EditedDump dump(GetParam());
  const VerifyResult whole = dump.verified(open_backends("cpu"));
  EXPECT_EQ(first_of(whole), "none");
  EXPECT_EQ(count_of(whole, Basis::unchecked) + count_of(whole, Basis::span), 0);
  EXPECT_LT(whole.chained.at(0).backend_logits.kl_max, 0.01);

  dump.keep_only(is_layer_output);
  const VerifyResult sparse = dump.verified();
  EXPECT_EQ(first_of(sparse), "none");
  EXPECT_EQ(count_of(sparse, Basis::op), 0);
  EXPECT_GT(count_of(sparse, Basis::span), 0);
  EXPECT_GT(count_of(sparse, Basis::unchecked), 0);
}

INSTANTIATE_TEST_SUITE_P(Verify, Fixtures,
                         testing::Values("llama-6x2/fp32", "llama-6x2/fp16", "llama-6x2/bf16",
                                         "llama-28x4/fp32", "llama-28x4/bf16", "llama-d64/fp16",
                                         "llama-d64/bf16"));

TEST(Verify, PassesWithAnyMixOfTensorsAndSteps) {
  for (size_t salt = 0; salt < 3; ++salt) {
    EditedDump dump("llama-6x2/bf16");
    dump.keep_only([&](int64_t step, const std::string& name) {
      return (name.size() * 7 + name.back() + step * salt) % 3 != salt;
    });
    EXPECT_EQ(first_of(dump.verified()), "none") << salt;
  }
}

TEST(Verify, AllowsForCoarserStorage) {
  for (const auto& [name, storage] : {std::pair("llama-6x2/fp32", DType::f16),
                                      {"llama-28x4/fp32", DType::bf16},
                                      {"llama-6x2/bf16", DType::f16}}) {
    EditedDump dump(name);
    dump.change = [format = reference::Format::of(storage)](size_t, const std::string&,
                                                            std::vector<double>& values) {
      for (double& value : values) value = format.round(value);
    };
    EXPECT_NE(first_of(dump.verified()), "none") << name;
    for (DumpStep& step : dump.edited.steps) {
      for (auto& entry : step.tensors) entry.second.storage = storage;
    }
    EXPECT_EQ(first_of(dump.verified()), "none") << name;
    dump.keep_only(is_layer_output);
    EXPECT_EQ(first_of(dump.verified()), "none") << name;
  }
}

TEST(Verify, TheEarlierStepComesBeforeTheEarlierLayer) {
  EditedDump dump("llama-28x4/bf16");
  dump.change = [](size_t step, const std::string& name, std::vector<double>& values) {
    if (step == 1 && name == "model.layers.1.mlp.up_proj") values[7] += 0.5;
    if (step == 2 && name == "model.layers.0.self_attn.v_proj") values[0] += 0.5;
  };
  const VerifyResult result = dump.verified();
  ASSERT_EQ(first_of(result), "1 model.layers.1.mlp.up_proj ");
  EXPECT_EQ(result.first->check.verdict.worst.channel, 7);
  EXPECT_TRUE(result.first->diagnosis.causes.empty());
}

TEST(Verify, WhatFollowsANanIsUnchecked) {
  EditedDump dump("llama-28x4/fp32");
  dump.change = [](size_t step, const std::string& name, std::vector<double>& values) {
    if (step == 0 && name == "model.layers.0.self_attn.k_rope") values[3] = std::nan("");
  };
  const VerifyResult result = dump.verified(open_backends("cpu"));
  ASSERT_EQ(first_of(result), "0 model.layers.0.self_attn.k_rope ");
  EXPECT_THAT(result.first->diagnosis.cause_names(), testing::ElementsAre("non_finite"));
  EXPECT_EQ(count_of(result, Basis::unchecked), 3);  // that layer's attention, in each step
}

TEST(Verify, AFaultInTheResidualAddNamesTheNormAndTheSum) {
  EditedDump dump("llama-28x4/fp32");
  dump.change = [](size_t, const std::string& name, std::vector<double>& values) {
    if (name == "model.layers.0.post_attention_layernorm") values[0] *= 1.001;
  };
  EXPECT_THAT(dump.verified().first.value().also, HasSubstr("model.layers.0.attention_residual"));
}

// The CPU back end, with `spoil` applied to each op that it plans.
class SpoiledBackend : public Backend {
 public:
  explicit SpoiledBackend(void (*spoil)(Op&)) : spoil_(spoil) {}

  std::string name() const override { return "spoiled"; }
  Device& device() override { return cpu_->device(); }
  std::optional<std::string> refusal(const Op& op) const override { return cpu_->refusal(op); }
  std::unique_ptr<Kernel> plan(const Op& op) override {
    Op spoiled = op;
    spoil_(spoiled);
    return cpu_->plan(spoiled);
  }

 private:
  void (*spoil_)(Op&);
  std::shared_ptr<Backend> cpu_ = open_backends("cpu")[0];
};

VerifyResult verified_with(void (*spoil)(Op&)) {
  return EditedDump("llama-6x2/bf16").verified({std::make_shared<SpoiledBackend>(spoil)});
}

TEST(Verify, BlamesTheBackEndWhenTheDumpIsRight) {
  const VerifyResult result = verified_with([](Op& op) {
    if (auto* attention = std::get_if<AttentionParams>(&op)) attention->kv_starts = {};
  });
  ASSERT_EQ(first_of(result), "0 model.layers.0.self_attn.sdpa spoiled");
  EXPECT_EQ(result.first->diagnosis.cause_names().at(0), "padding_ignored");
}

TEST(Verify, TheChainedPassCatchesAFaultInAFusedKernel) {
  const VerifyResult result = verified_with([](Op& op) {
    auto* rope = std::get_if<RopeParams>(&op);
    if (rope != nullptr && rope->cache_offsets) std::swap(rope->k_out, rope->v_out);
  });
  ASSERT_EQ(first_of(result), "0 model.layers.0 spoiled");
  EXPECT_EQ(result.first->check.basis, Basis::chained);
}

TEST(Verify, AKernelThatThrowsIsErrored) {
  const VerifyResult result = verified_with([](Op& op) {
    if (std::holds_alternative<GatedActivationParams>(op)) throw std::runtime_error("no luck");
  });
  ASSERT_EQ(first_of(result), "0 model.layers.0.mlp.gated spoiled");
  EXPECT_TRUE(result.first->check.errored);
}

TEST(Verify, RefusesADumpThatDoesNotFit) {
  const auto refuses = [](const char* message, void (*edit)(EditedDump&)) {
    EditedDump dump("llama-28x4/fp32");
    edit(dump);
    EXPECT_THAT([&] { dump.verified(); }, testing::ThrowsMessage<InputError>(HasSubstr(message)));
  };
  refuses("another model", [](EditedDump& dump) { dump.model = "llama-6x2"; });
  refuses("the model has 2 layers",
          [](EditedDump& dump) { dump.edited.steps[0].tensors["model.layers.2"] = {}; });
  refuses("token 999999, outside the vocabulary",
          [](EditedDump& dump) { dump.edited.steps[1].input_ids[0] = 999999; });
  refuses("no activation", [](EditedDump& dump) {
    dump.keep_only([](int64_t, const std::string&) { return false; });
  });
}

TEST(Diff, FindsALeapButNotRounding) {
  EditedDump exact("llama-28x4/fp32");
  EditedDump coarse("llama-28x4/bf16");
  exact.edited.steps.resize(1);
  EXPECT_FALSE(diff_dumps(exact, coarse).divergence);

  coarse.change = [](size_t, const std::string& name, std::vector<double>& values) {
    if (name == "model.layers.1.self_attn.q_rope" || name == "model.layers.1.mlp")
      std::ranges::reverse(values);
  };
  const DumpDiff diff = diff_dumps(exact, coarse);
  EXPECT_EQ(diff.tensors.at(diff.divergence.value()).tensor, "model.layers.1.self_attn.q_rope");
  ++coarse.edited.steps[0].input_ids[0];
  EXPECT_THROW(diff_dumps(exact, coarse), InputError);
}

}  // namespace
}  // namespace plumbline
