#include "harness/graph/backward.h"
#include "harness/graph/lowering.h"
#include "harness/io/dump.h"
#include "harness/ops/rope/parts.h"
#include "harness/verify/rewirings.h"

namespace plumbline {
namespace {

constexpr int64_t kSlotsBeforeAppend = 5;

// The first quarter of the channels, in the narrow variant.
int64_t pairs_of(const Case& c) {
  return c.has_variant("narrow") ? std::max<int64_t>(c.number("head_dim") / 8, 1)
                                 : c.number("head_dim") / 2;
}

RopeSettings rope_settings_of(const Case& c) {
  RopeScaling scaling = RopeScaling::none;
  if (c.has_variant("linear")) scaling = RopeScaling::linear;
  if (c.has_variant("llama3")) scaling = RopeScaling::llama3;
  if (c.has_variant("yarn")) scaling = RopeScaling::yarn;
  if (c.has_variant("dynamic")) scaling = RopeScaling::dynamic;
  if (c.has_variant("longrope")) scaling = RopeScaling::longrope;
  return case_rope(scaling, pairs_of(c));
}

Op rope_layout(const Case& c) {
  const bool fused = c.has_variant("fused");
  // The append has an offset for each sequence, so it gets two where the tokens divide.
  const int64_t halves = fused && c.number("tokens") % 2 == 0 && c.number("batch") == 1 ? 2 : 1;
  const int64_t batch = c.number("batch") * halves;
  const int64_t tokens = c.number("tokens") / halves;
  const int64_t dim = c.number("head_dim");
  const int64_t kv_heads = c.number("kv_heads");
  RopeParams op{.q = case_tensor(c, {batch, tokens, c.number("heads"), dim}, 16),
                .q_out = case_tensor(c, {batch, tokens, c.number("heads"), dim}),
                .k = case_tensor(c, {batch, tokens, kv_heads, dim}, 24),
                .k_out = case_tensor(c, {batch, tokens, kv_heads, dim}),
                .positions = TensorView::dense(nullptr, DType::i32, {batch, tokens}),
                .inv_freq = TensorView::dense(nullptr, DType::f32, {pairs_of(c)}),
                .amplitude = static_cast<float>(rope_settings_of(c).amplitude()),
                .interleaved = c.has_variant("interleaved")};
  if (c.has_variant("multi_axis")) {
    op.positions = TensorView::dense(nullptr, DType::i32, {batch, tokens, kPositionAxes});
    op.pair_axes = TensorView::dense(nullptr, DType::i32, {op.pairs()});
  }
  if (fused) {
    op.v = case_tensor(c, {batch, tokens, kv_heads, dim}, 32);
    op.k_out = op.v_out =
        case_tensor(c, {batch, kv_heads, tokens + kSlotsBeforeAppend + 3, dim}).transposed(1, 2);
    op.cache_offsets = TensorView::dense(nullptr, DType::i32, {batch});
  }
  return op;
}

void fill_rope(const Case& c, const Op& any, Random& random) {
  // The first positions that bf16 and fp16 cannot hold, the end of a long context, and the start.
  constexpr std::array<int64_t, 5> kFarPositions = {131071, 2049, 257, 0, 1};
  const auto& op = std::get<RopeParams>(any);
  for (const TensorView& tensor : {op.q, op.k, op.v}) {
    fill_random(tensor, random, 1,
                [outliers = c.text("input") == "outliers"](int64_t, std::span<float> values) {
                  if (outliers) add_outliers(values, 200);
                });
  }
  const bool far = c.text("input") == "far";
  const bool lockstep = c.text("input") == "lockstep";
  for (int64_t token = 0; token < op.positions.elements(); ++token) {
    int64_t position = kSlotsBeforeAppend + (lockstep ? token % op.positions.width() : token);
    if (far)
      position = token < std::ssize(kFarPositions) ? kFarPositions[token] : random.below(131072);
    reference::store(op.positions, token, static_cast<double>(position));
  }
  RopeSettings rope = rope_settings_of(c);
  rope.length = longest_length(op);
  if (op.pair_axes) reference::store_row(op.pair_axes, 0, rope.pair_axes(op.pairs()).data());
  std::vector<float> inv_freq = rope.inv_freq(2 * op.pairs());
  // Only the first quarter of the pairs turn, and they still span the whole head.
  if (c.has_variant("partial"))
    std::fill(inv_freq.begin() + std::ssize(inv_freq) / 4, inv_freq.end(), 0.0F);
  reference::store_row(op.inv_freq, 0, inv_freq.data());
  for (int64_t b = 0; b < op.cache_offsets.elements(); ++b) {
    reference::store(op.cache_offsets, b, static_cast<double>(kSlotsBeforeAppend - 2 * (b % 3)));
  }
}

std::any rope_origin(const Case& c) {
  return c.has_variant("partial") ? std::any() : rope_settings_of(c);
}

// tokens heads kv_heads head_dim
constexpr CaseGroup kRopeCases{.edges = R"(
     1  1 1   2 plain far
    17  6 2  64 plain random far outliers
     9 28 4 128 llama3 random far
     9  3 1  80 interleaved+strided random far
     9  2 2  64 yarn random far
     9  2 1  24 linear far
     7  2 1 512 partial far
     9  4 2 256 narrow random far
     9  3 1  80 narrow+interleaved+fused far
     9  4 2 256 narrow+multi_axis random far
     9  2 1  64 dynamic random far
     9  2 1  96 longrope random far
    34  6 2 128 fused+strided random
     5  4 4  72 fused+interleaved far)",
                               .sizes = kRopeSizes,
                               .large = "66563 1 1 8 plain random",
                               .alternatives = "linear llama3 yarn dynamic longrope"};

void count_rope_work(const RopeParams& op, Work& work) {
  work.flops = 3 * (element_count(op.q) + element_count(op.k));
  work.bytes_written = size_in_bytes(op.q) + size_in_bytes(op.k) + size_in_bytes(op.v);
}

// The RoPE of q, that of k, and the append to the cache.
void fuse_rope_with_append(LoweredGraph& lowered, size_t first) {
  constexpr size_t kPlainAppendOperands = 5;  // RoPE takes no page table and no scales
  const std::vector<Node>& nodes = lowered.graph().nodes;
  if (first + 2 >= nodes.size()) return;
  Node fused = nodes[first];
  const Node& keys = nodes[first + 1];
  const Node& append = nodes[first + 2];
  if (!keys.is<RopeParams>() || !append.is<CacheAppendParams>() ||
      append.inputs.size() + append.outputs.size() > kPlainAppendOperands ||
      append.input("k").value != keys.output() ||
      keys.input("inv_freq").value != fused.input("inv_freq").value) {
    return;
  }
  fused.inputs.insert(fused.inputs.end(),
                      {keys.input("q").as("k"), append.input("v"), append.input("cache_offsets")});
  fused.outputs.insert(fused.outputs.end(), append.outputs.begin(), append.outputs.end());
  lowered.replace(first, 3, fused);
}

void differentiate_rope(Differentiator& pass, const Node& node) {
  const auto& op = std::get<RopeParams>(node.op);
  if (std::any_cast<RopeSettings>(node.origin).depends_on_length())
    pass.refuse("RoPE that depends on the length");
  pass.emit(RopeBackwardParams{.amplitude = op.amplitude, .interleaved = op.interleaved},
            {pass.incoming("dq_out"), pass.saved("positions"), pass.saved("inv_freq")},
            {pass.gradient("dq", "q")});
}

void propose_other_frequencies(Neighbourhood& around, const Node& node) {
  const Graph& graph = around.walk().graph();
  const ValueId own = node.input("inv_freq").value;
  std::set<ValueId> seen = {own};
  for (const Node& other : graph.nodes) {
    if (!other.is<RopeParams>()) continue;
    const ValueId id = other.input("inv_freq").value;
    if (!seen.insert(id).second || graph.values[id].shape != graph.values[own].shape) continue;
    // Where one setting differs, the cause that names it says more.
    const Cause cause{"wrong_weight", "the RoPE settings of layer " + std::to_string(other.layer)};
    around.propose(cause, Claim::doubtful, [&around, &other, id](Edit& edit) {
      around.load_weight(edit, "inv_freq", id);
      std::get<RopeParams>(edit.op).amplitude = std::get<RopeParams>(other.op).amplitude;
    });
  }
}

constexpr NodeRules kRopeRules{
    .encodes_positions = true,
    .fuse = fuse_rope_with_append,
    .differentiate = differentiate_rope,
    .split_as_output = {"q"},
    .describe_origin =
        [](const Node& node) { return std::any_cast<RopeSettings>(node.origin).text(); },
    .propose_settings = propose_other_frequencies};

}  // namespace

RopeSettings case_rope(RopeScaling scaling, int64_t pairs) {
  RopeSettings rope{.theta = 500000, .scaling = scaling, .factor = 8, .original_length = 8192};
  rope.sections.assign(kPositionAxes, pairs / 4);
  for (int64_t pair = 0; scaling == RopeScaling::longrope && pair < pairs; ++pair) {
    const float share = static_cast<float>(pair) / static_cast<float>(pairs);
    rope.divisors.push_back(1 + share);
    rope.long_divisors.push_back(1 + 31 * share * share);
  }
  return rope;
}

std::vector<AxisSpec> rope_axes(std::vector<std::string> variants) {
  std::vector<AxisSpec> axes = axes_of({"batch", "tokens", "heads", "kv_heads", "head_dim"},
                                       std::move(variants), {"far", "outliers", "lockstep"});
  std::ranges::find(axes, "batch", &AxisSpec::name)->optional = true;
  return axes;
}

template <>
OpModule make_module<RopeParams>() {
  return {
      .summary = "Rotary position embedding",
      .always_handled = "q k v positions inv_freq q_out k_out v_out",
      .opt_in = "pair_axes rotated_width",
      .workloads = {{.name = "rope",
                     .axes =
                         rope_axes({"interleaved", "fused", "linear", "llama3", "yarn", "partial",
                                    "strided", "narrow", "multi_axis", "dynamic", "longrope"}),
                     .layout = rope_layout,
                     .fill = fill_rope,
                     .groups = {kRopeCases},
                     .specimens = rope_specimens,
                     .origin = rope_origin}},
      .count_work = count_rope_work,
      .causes = {{"rope_interleaved", "The other pairing of channels"},
                 {"rope_reversed", "Rotation the other way"},
                 {"rope_skipped", "No rotation"},
                 {"rope_theta", "Another theta"},
                 {"rope_scaling_factor", "Another scaling factor"},
                 {"rope_scaling_ignored",
                  "No frequency scaling, that of another length, or no amplitude"},
                 {"rope_yarn_truncate", "YaRN's ramp ends rounded the other way"},
                 {"rope_partial",
                  "Of a partly rotated head, the frequencies or the pairs of the other form"},
                 {"rope_axes", "One axis's positions for all pairs, or the axes in runs"},
                 {"rope_position_offset", "Positions shifted, recounted, or the first sequence's"},
                 {"rope_low_precision", "Positions, frequencies or angles in 16 bits"}},
      .shared_causes = "term_factor",
      .try_causes = try_rope_causes,
      .plugin_feature =
          [](const RopeParams& op) { return 2 * op.pairs() < op.q.width() ? "rotated_width" : ""; },
      .fused_op =
          [](const RopeParams& op) { return op.cache_offsets ? CacheAppendParams::kName : ""; },
      .node_rules = &kRopeRules};
}

}  // namespace plumbline
