#include "harness/graph/executor.h"

#include <gmock/gmock.h>

#include "harness/backends/host_device.h"
#include "harness/backends/registry.h"
#include "harness/models/checkpoint.h"
#include "harness/states/kv_cache/kv_cache.h"
#include "reference/matrix.h"

namespace plumbline {
namespace {

class CompiledLlama : public testing::Test {
 protected:
  // The last token's logits, with the prompt cut into steps of these lengths.
  reference::Row logits(const std::vector<int64_t>& steps, bool fuse) {
    const std::vector<int32_t> ids = {5, 9, 2, 7, 7, 3};
    const std::vector<int32_t> positions = {0, 1, 2, 3, 4, 5};
    cache_.rewind(0);
    reference::Row last;
    for (const int64_t tokens : steps) {
      Executor executor(model_.graph, *backend_, weights_, cache_, {DType::f32, tokens, fuse});
      executor.set_tokens(std::span(ids).subspan(cache_.length(), tokens),
                          std::span(positions).subspan(cache_.length(), tokens));
      cache_.advance(tokens, {});
      executor.run();
      last = reference::load_all(executor.view(model_.graph.output())).row(tokens - 1);
    }
    return last;
  }

  Checkpoint model_ = open_checkpoint(PLUMBLINE_SOURCE_DIR "/data/fixtures/llama-6x2");
  std::shared_ptr<Backend> backend_ = open_backends("cpu")[0];
  DeviceWeights weights_{host_device(), model_.weights, DType::f32};
  KvCache cache_{&host_device(), model_.graph, DType::f32, {.batch = 1, .capacity = 6}};
};

TEST_F(CompiledLlama, ChunksDecodeStepsAndFusionAgree) {
  const reference::Row one_shot = logits({6}, false);
  EXPECT_GT(one_shot.abs().maxCoeff(), 0.1);
  EXPECT_LT((logits({3, 2, 1}, true) - one_shot).abs().maxCoeff(), 1e-4);
}

TEST_F(CompiledLlama, FusesWhatTheBackEndSupports) {
  const Executor executor(model_.graph, *backend_, weights_, cache_, {DType::f32, 1});
  std::vector<std::string> layer;
  for (const Executor::Call& call : executor.calls()) {
    if (call.node->layer == 1) layer.push_back(call.name.substr(call.name.rfind('.') + 1));
  }
  EXPECT_THAT(layer, testing::ElementsAre("input_layernorm", "q_proj+k_proj+v_proj", "q_rope",
                                          "sdpa", "o_proj", "post_attention_layernorm",
                                          "gate_proj+up_proj", "gated", "down_proj"));
}

TEST_F(CompiledLlama, LayersReuseEachOthersMemory) {
  const Executor executor(model_.graph, *backend_, weights_, cache_, {DType::f32, 4});
  const auto memory = [&](const char* name) {
    return executor.view(model_.graph.find(name).value()).data;
  };
  EXPECT_EQ(memory("model.layers.1.mlp.gate_proj"), memory("model.layers.2.mlp.gate_proj"));
}

TEST_F(CompiledLlama, TheCacheIsCompactAndRefusesOverflow) {
  EXPECT_EQ(cache_.bytes(), 3 * 2 * 6 * 2 * 16 * 4);
  cache_.advance(5, {});
  EXPECT_THROW(cache_.advance(2, {}), std::length_error);
  EXPECT_EQ(cache_.length(), 5);
}

}  // namespace
}  // namespace plumbline
