#include "harness/ops/attention/parts.h"

namespace plumbline {
namespace {

TensorView broadcast(TensorView view, int axis, int64_t size) {
  view.shape[axis] = size;
  view.strides[axis] = 0;
  return view;
}

Op attention_layout(const Case& c) {
  constexpr int64_t kSpareSlots = 37;
  const int64_t batch = c.number("batch");
  const int64_t heads = c.number("heads");
  const int64_t dim = c.number("head_dim");
  const int64_t tokens = c.number("q_len");
  const int64_t keys = c.number("kv_len");
  const int64_t slots = keys + (c.has_variant("in_cache") ? kSpareSlots : 0);
  const int64_t value_dim = c.has("value_dim") ? c.number("value_dim") : dim;
  if (tokens > keys && !c.has_variant("noncausal")) {
    throw InputError(fmt::format("q_len ({}) exceeds kv_len ({}), which counts the new tokens too",
                                 tokens, keys));
  }

  AttentionParams op{.q = case_tensor(c, {batch, tokens, heads, dim}, 16),
                     .out = case_tensor(c, {batch, tokens, heads, value_dim}),
                     .scale = 1 / std::sqrt(static_cast<float>(dim)),
                     .softcap = c.has_variant("softcap") ? 30.0F : 0.0F,
                     .window = c.has_variant("window") ? std::max<int64_t>(4, keys / 4) : 0,
                     .causal = !c.has_variant("noncausal"),
                     .vanilla = c.has_variant("vanilla")};
  if (c.has_variant("strided")) {
    op.k = case_tensor(c, {batch, slots, c.number("kv_heads"), dim}, 8);
    op.v = case_tensor(c, {batch, slots, c.number("kv_heads"), value_dim}, 24);
  } else {
    op.k = case_tensor(c, {batch, c.number("kv_heads"), slots, dim}).transposed(1, 2);
    op.v = case_tensor(c, {batch, c.number("kv_heads"), slots, value_dim}).transposed(1, 2);
  }
  if (c.has_variant("far_apart")) op.k.strides[0] += int64_t{1} << 31;

  const TensorView per_sequence = TensorView::dense(nullptr, DType::i32, {batch});
  if (c.has_variant("ragged") || c.has_variant("in_cache")) op.kv_lens = per_sequence;
  if (c.has_variant("left_padded")) op.kv_starts = per_sequence;
  if (c.has_variant("lse")) op.lse = TensorView::dense(nullptr, DType::f32, {batch, tokens, heads});
  if (c.has_variant("sinks")) op.sinks = TensorView::dense(nullptr, DType::f32, {heads});
  if (c.has_variant("alibi")) op.alibi_slopes = TensorView::dense(nullptr, DType::f32, {heads});
  if (c.has_variant("bool_mask") && c.has_variant("additive_mask")) {
    throw InputError("variant has both bool_mask and additive_mask, but attention takes one mask");
  }
  if (c.has_variant("bool_mask") || c.has_variant("additive_mask")) {
    const DType dtype = c.has_variant("bool_mask") ? DType::boolean : c.dtype();
    op.mask =
        c.has_variant("strided")
            ? broadcast(TensorView::dense(nullptr, dtype, {1, heads, tokens, slots}), 0, batch)
            : broadcast(TensorView::dense(nullptr, dtype, {batch, 1, tokens, slots}), 1, heads);
  }
  return op;
}

// Lengths depend on the shape alone, so that a case does the same work with every seed.
void fill_lengths(const Case& c, const AttentionParams& op) {
  const int64_t batch = op.q.shape[0];
  const int64_t keys = c.number("kv_len");
  const int64_t spare = std::max<int64_t>(keys - op.q.shape[1], 0);
  for (int64_t b = 0; b < batch; ++b) {
    const int64_t length =
        keys - (c.has_variant("ragged") && b > 0 ? spare * b / (batch - 1) * 7 / 8 : 0);
    const int64_t padding = std::min(length - 1, 1 + length * (batch - 1 - b) / (batch + 1));
    if (op.kv_lens) reference::store(op.kv_lens, b, static_cast<double>(length));
    if (op.kv_starts) reference::store(op.kv_starts, b, static_cast<double>(padding));
  }
}

// Hides about a quarter of the keys, and all of them from the second query.
void fill_mask(TensorView mask, Random& random) {
  for (const int axis : {0, 1}) {
    if (mask.strides[axis] == 0) mask.shape[axis] = 1;
  }
  fill_random(mask, random, 1, [&](int64_t row, std::span<float> values) {
    for (float& value : values) {
      const bool visible = value < 0.7F && row % mask.shape[2] != 1;
      if (mask.dtype == DType::boolean) {
        value = visible ? 1 : 0;
      } else if (!visible) {
        value = static_cast<float>(-reference::kInfinity);
      }
    }
  });
}

void fill_attention(const Case& c, const AttentionParams& op, Random& random) {
  fill_lengths(c, op);
  if (op.mask) fill_mask(op.mask, random);
  // As heavy as all the visible keys together, give or take, or a fault in them would not show.
  const auto keys = static_cast<float>(op.window > 0 ? op.window : c.number("kv_len"));
  const std::string& probe = c.text("input");
  const float logit = probe == "sharp" ? 22.0F : std::log(keys) + (probe == "needle" ? 2.0F : 0.0F);
  fill_random(op.sinks, random, 2, [&](int64_t, std::span<float> sinks) {
    for (float& sink : sinks) sink += logit;
  });
  for (int64_t head = 0, heads = op.alibi_slopes.elements(); head < heads; ++head)
    reference::store(op.alibi_slopes, head,
                     std::exp2(-8.0 * static_cast<double>(head + 1) / static_cast<double>(heads)));
  fill_attention_input(c.text("input"), op, random);
}

// batch heads kv_heads head_dim q_len kv_len. Head counts such as 6/2 and 28/4 tell a group's size
// from the number of groups; lengths lie on and beside powers of two, where tiles and splits end.
constexpr CaseGroup kDecodeCases{
    .name = "decode",
    .edges = R"(
    1  6 2  64 1    1 plain random
    1  6 2  64 1    2 plain needle
    1 28 4 128 1   17 plain random extreme_high extreme_low
    2  8 8  64 1   64 plain needle
    1  5 1 128 1   65 in_cache needle nan_unused
    1  6 2  80 1  255 plain needle outliers
    3  6 2   8 1  130 ragged needle
    1  3 1 256 1  257 strided random sharp
    1  2 1 512 1   70 plain needle
    1 17 1  24 1   33 plain random
    2  4 2  10 1   33 plain random
    3  6 2  64 1  600 ragged+in_cache random needle nan_unused
    2  6 2 128 1  300 left_padded+in_cache needle nan_unused
    2  4 2  64 1   40 far_apart random
    1  6 2  64 1  515 window needle
    1  4 2  64 1  200 softcap+lse+sinks sharp
    2  6 2  64 1  300 alibi+ragged random needle
    2  6 2 192 1 1100 ragged+lse value_dim=128 random needle
    1  4 1  64 1 2049 plain random needle ramp flat
    1  4 1 128 1 8195 plain needle ramp flat)",
    .sizes =
        "batch=2,3 heads/kv_heads=4/2,2/2,7/1 head_dim=64,32,96,128,192 "
        "q_len/kv_len=1/200,1/33,1/64,1/129",
    .large = R"(
      1 2 1 64 1 33795 plain needle
      1 2 1 64 1 66563 plain random
      1 2 1 64 1 66563 window random
      1 1 1 64 1 66563 in_cache random
      1 1 1 64 1 66563 bool_mask random
      1 1 1 64 1 66563 additive_mask random
    300 2 1 64 1     9 ragged random)",
    .probes = "softcap=sharp softcap=extreme_low"};

constexpr CaseGroup kPrefillCases{
    .name = "prefill",
    .edges = R"(
    1  6 2  64   2    3 plain random needle
    1  6 2  64  16   16 plain extreme_high extreme_low
    1 28 4 128  17   17 plain random
    2  2 2  64  65   65 plain needle outliers
    1  3 1 128 129  129 plain needle ramp
    1  2 1  64 300  300 plain random needle
    1  5 1  80  33  130 strided needle
    1  2 1 256  70  141 strided needle
    1  2 1 512   9   20 plain random
    1  4 1 264  17   20 plain random
    1  1 1 128  65   65 plain random
    1  1 1 256  65   40 noncausal random
    1  6 2   8  31   50 plain needle
    3  4 2  64  20  200 ragged+in_cache needle nan_unused
    2  6 2  64  40   40 left_padded random needle nan_unused
    2  4 2  64  17   40 far_apart random
    1  3 3 192  70  100 plain value_dim=128 random needle
    2  2 1  40  20   50 strided value_dim=72 random
    1  2 1  64  20 2049 plain ramp flat)",
    .sizes =
        "batch=2,3 heads/kv_heads=4/2,2/2,3/1 head_dim=64,32,96,128,192 "
        "q_len/kv_len=7/132,4/66,18/18,23/40",
    .large = R"(
     1 2 1 64     6  1027 plain needle extreme_high extreme_low
     1 1 1 64     2 66563 plain random
     1 1 1 16     2 66563 bool_mask random
     1 1 1  8 66563     2 noncausal random
    17 8 8  8    65     9 noncausal random
    17 16 8 8    33     9 noncausal random
    17 8 1 64     9     9 plain random)",
    .probes = "softcap=sharp softcap=extreme_low"};

constexpr CaseGroup kSdpaCases{.name = "sdpa", .edges = R"(
    1  2 1  64   3    3 window needle
    1  2 1  64   4    4 window needle
    1  2 1  64   5    5 window needle
    1  6 2  64   9    9 window random needle
    1  2 1 128 140  270 window+lse needle
    1  6 2  64  33   70 noncausal random needle extreme_low
    1  2 2 128  70   19 noncausal+lse random
    1  4 2  64  40   40 softcap random sharp
    2  4 2  64  35   70 bool_mask+lse random
    2  4 2  64  35   70 noncausal+additive_mask+strided random
    2  3 1  72  10  300 noncausal+bool_mask+strided+ragged nan_unused
    2  4 2  64  18   18 left_padded+sinks+lse random
    2  6 2  64  35   70 alibi+left_padded+lse random needle
    1  3 3 128  70   90 alibi+noncausal+softcap+additive_mask random
    1  6 2  64  33   67 vanilla needle extreme_high extreme_low
    2  4 2  40  12   50 vanilla+window+softcap+lse+left_padded+in_cache sharp nan_unused
    2  4 2  64  12   50 vanilla+noncausal+additive_mask+sinks random
    1  2 1  64   8 2049 vanilla ramp flat)"};

std::vector<std::string_view> attention_groups(const std::vector<Case>& suite) {
  const auto any = [&](bool (*holds)(const Case&)) { return std::ranges::any_of(suite, holds); };
  std::vector<std::string_view> groups;
  if (any([](const Case& c) { return c.number("q_len") == 1; })) groups.emplace_back("decode");
  if (any([](const Case& c) { return c.number("q_len") > 1; })) groups.emplace_back("prefill");
  if (any([](const Case& c) {
        const auto op = std::get<AttentionParams>(layout_of(c));
        return !op.causal || op.vanilla || op.mask || op.lse || op.window > 0 || op.softcap > 0;
      })) {
    groups.emplace_back("sdpa");
  }
  return groups;
}

}  // namespace

WorkloadSpec attention_workload() {
  const AxisSpec value_dim{.name = "value_dim",
                           .help = "channels of a head of V; 0 for head_dim",
                           .fallback = 0,
                           .min = 0,
                           .max = 1 << 10,
                           .optional = true};
  return {.name = "attention",
          .axes = axes_of(
              {"batch", "heads", "kv_heads", "head_dim", "q_len", "kv_len", value_dim},
              {"noncausal", "vanilla", "ragged", "left_padded", "in_cache", "window", "softcap",
               "bool_mask", "additive_mask", "lse", "sinks", "strided", "far_apart", "alibi"},
              attention_probe_names()),
          .layout = attention_layout,
          .fill = fill_attention,
          .varied = {"q"},
          .groups = {kDecodeCases, kPrefillCases, kSdpaCases},
          .groups_for = attention_groups,
          .specimens = attention_specimens,
          .reference_bytes = score_bytes};
}

}  // namespace plumbline
