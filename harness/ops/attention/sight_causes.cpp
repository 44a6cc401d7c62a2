// The known ways to get a model's own mask wrong, or the keys that an encoder has left its decoder.

#include "harness/ops/attention/parts.h"
#include "harness/verify/rewirings.h"

namespace plumbline {
namespace {

void propose_windows(Neighbourhood& around, const Node& node, const Sight& own) {
  const auto propose = [&](int64_t before, int64_t after) {
    if (before < 0 || after < 0) return;
    Node other = node;
    other.sight = Sight{before, after};
    around.propose(
        {"sliding_window",
         fmt::format("a window of {} keys before each token and {} after it, not {} and {}", before,
                     after, own.before, own.after)},
        Claim::exact, around.becoming(other));
  };
  const int64_t reach = own.after > 0 ? 1 : 0;
  for (const int64_t before : {own.before - 1, own.before, own.before + 1}) {
    for (int64_t after = own.after - reach; after <= own.after + reach; ++after) {
      if (Sight{before, after} != own) propose(before, after);
    }
  }
  // The config's size taken for that of each side.
  if (const int64_t size = own.before + own.after; own.after > 1) propose(size, size);
}

Mutation with_rotated_prefix(const Neighbourhood& around, const Node& rope) {
  return [&around, &rope](Edit& edit) {
    const int64_t prefix = around.walk().timeline().prefix;
    AttentionParams& op = attention_of(edit);
    const TensorView keys = copy_as(DType::f64, op.k, edit.storage);
    Edit turn{rope.op};
    around.load_weight(turn, "inv_freq", rope.input("inv_freq").value);
    auto& params = std::get<RopeParams>(turn.op);
    params.q = op.k.slice(1, 0, prefix);
    params.q_out = keys.slice(1, 0, prefix);
    params.positions = turn.storage.allocate(DType::i32, {op.k.shape[0], prefix});
    for (int64_t i = 0; i < params.positions.elements(); ++i)
      reference::store(params.positions, i, static_cast<double>(i % prefix));
    reference::run(turn.op);
    op.k = keys;
    edit.more_rounding = Rounding::scaled_query | Rounding::scores;
  };
}

void propose_prefixes(Neighbourhood& around, const Node& node) {
  const Timeline& timeline = around.walk().timeline();
  const auto hiding = [&](const std::string& detail, int64_t reach) {
    around.propose({"encoder_keys", detail}, Claim::exact, [&timeline, reach](Edit& edit) {
      weigh_keys(edit, [&](int64_t, int64_t, int64_t own, int64_t slot) {
        return slot <= own && (slot >= timeline.prefix || slot >= own - reach) ? 1 : 0;
      });
    });
  };
  hiding("attention without the encoder's keys", 0);
  if (node.sight) hiding("a window that hides the encoder's keys too", node.sight->before);
  const Node* rope = around.walk().graph().producer(node.input("k").value);
  if (rope != nullptr && rope->is<RopeParams>())
    around.propose({"encoder_keys", "the encoder's keys turned by RoPE"}, Claim::exact,
                   with_rotated_prefix(around, *rope));
}

}  // namespace

void propose_sights(Neighbourhood& around, const Node& node) {
  if (node.prefix) propose_prefixes(around, node);
  if (!node.sight || node.sight->blocks) return;
  propose_windows(around, node, *node.sight);
  const Timeline& timeline = around.walk().timeline();
  if (timeline.padding == Padding::none) return;
  around.propose({"padding_ignored", "attention that sees the padding"}, Claim::exact,
                 [&timeline, sight = *node.sight](Edit& edit) {
                   AttentionParams& op = attention_of(edit);
                   const std::vector<uint8_t> all(timeline.real_slots.size(), 1);
                   StepSlots step = timeline.slots_of(edit.step);
                   step.real = all;
                   op.mask =
                       for_all_heads(sight.mask(step, op.slots(), edit.storage), op.q.shape[2]);
                   op.kv_starts = {};
                 });
}

}  // namespace plumbline
