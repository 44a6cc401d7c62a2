#include "harness/generate/drafter.h"

#include "harness/models/gemma4_assistant/gemma4_assistant.h"
#include "reference/storage.h"

namespace plumbline {
namespace {

class AssistantDrafter : public Drafter {
 public:
  AssistantDrafter(const Gemma4Assistant& config, LoadedModel& model, LoadedModel& target,
                   Decoder& decoder, Sequences& sequences, int64_t drafts)
      : config_(config),
        head_(config.head_weight(model.checkpoint)),
        device_(model.backend.device()),
        decoder_(decoder),
        sequences_(sequences),
        drafts_(drafts),
        embedder_(target,
                  graph_part(target.checkpoint.graph, 0,
                             node_named(target.checkpoint.graph, kEmbedding) + 1),
                  decoder.cache()),
        layers_(model, config.attached_to(*target.checkpoint.config).graph(), decoder.cache()),
        device_input_(layers_.executor(1).view(layers_.graph().nodes[0].input("x").value)),
        input_(storage_.allocate(device_input_)),
        next_hidden_(value_named(kAssistantHidden)),
        normed_(value_named(kLastNorm)) {
    embedder_.executor(1);
  }

  void draft() override {
    const int64_t newest = sequences_.slots() - 1;
    std::vector<int32_t> ids(sequences_.batch());
    std::vector<int32_t> positions;
    for (int64_t b = 0; b < sequences_.batch(); ++b) {
      positions.push_back(sequences_.position(b, newest));
      decoder_.download_newest_hidden(b, half_of_input(1).slice(0, b, 1).data);
    }
    // The cache stands still, so every draft has the newest token's position.
    layers_.executor(1).set_tokens({}, positions);
    sequences_.resize(newest + 1 + drafts_);
    for (int64_t slot = newest + 1; slot < sequences_.slots(); ++slot) {
      for (int64_t b = 0; b < sequences_.batch(); ++b) ids[b] = sequences_.at(b, slot - 1);
      embedder_.executor(1).set_tokens(ids, {});
      draft_slot(slot);
    }
  }

 private:
  ValueId value_named(std::string_view name) const {
    return layers_.graph().nodes.at(node_named(layers_.graph(), name)).output();
  }

  TensorView half_of_input(int half) const {
    return input_.slice(1, half * input_.width() / 2, input_.width() / 2);
  }

  void draft_slot(int64_t slot) {
    HostTensors outputs;
    const auto fetch = [&](Stepper& stepper, ValueId id) {
      return download(device_, stepper.executor(1).view(id), outputs);
    };
    embedder_.run(1);
    reference::convert(fetch(embedder_, embedder_.graph().output()), half_of_input(0));
    device_.upload(device_input_.data, input_.data, input_.span_bytes());
    TensorView normed;
    layers_.run(1, [&](const Executor::Call& call) {
      if (call.node->output() != next_hidden_) return;
      reference::convert(fetch(layers_, next_hidden_), half_of_input(1));
      normed = fetch(layers_, normed_);
    });
    const TensorView scores = fetch(layers_, layers_.graph().output());
    for (int64_t b = 0; b < sequences_.batch(); ++b) {
      sequences_.at(b, slot) = config_.clusters == 0
                                   ? sequences_.choose(b, slot, scores, b)
                                   : sequences_.choose(b, slot, ordered_logits(normed, scores, b));
    }
  }

  std::span<double> ordered_logits(const TensorView& normed, const TensorView& scores, int64_t b) {
    const auto row_of = [&](const TensorView& tensor) {
      std::vector<double> row(tensor.width());
      reference::load_row(tensor, b, row.data());
      return row;
    };
    logits_.resize(config_.vocab);
    config_.ordered_logits(head_, row_of(normed), row_of(scores), logits_);
    return logits_;
  }

  const Gemma4Assistant& config_;
  TensorView head_;
  Device& device_;
  Decoder& decoder_;
  Sequences& sequences_;
  int64_t drafts_;
  Stepper embedder_;  // the target's
  Stepper layers_;
  HostTensors storage_;
  TensorView device_input_, input_;
  ValueId next_hidden_, normed_;
  std::vector<double> logits_;
};

}  // namespace

std::unique_ptr<Drafter> Gemma4Assistant::drafter(LoadedModel& model, LoadedModel& target,
                                                  Decoder& decoder, Sequences& sequences,
                                                  int64_t drafts) const {
  return std::make_unique<AssistantDrafter>(*this, model, target, decoder, sequences, drafts);
}

}  // namespace plumbline
