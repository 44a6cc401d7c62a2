#include "harness/ops/cache_append/cache_cases.h"
#include "harness/ops/latent_attention/parts.h"

namespace plumbline {
namespace {

// The case as one of plain attention over the rotated channels, whose values are the latents.
Case rotated_part(const Case& c) {
  return c.with("kv_heads", 1)
      .with("head_dim", c.number("rope_dim"))
      .with("value_dim", c.number("latent_dim"));
}

Op latent_layout(const Case& c) {
  const int64_t latent = c.number("latent_dim"), rope = c.number("rope_dim"),
                dim = c.number("head_dim");
  if (rope >= dim)
    throw InputError(fmt::format("rope_dim ({}) must be less than head_dim ({})", rope, dim));
  const bool core = c.has_variant("core");
  if ((core ? 1 : 0) + (c.has_variant("absorbed") ? 1 : 0) + (c.has_variant("expanded") ? 1 : 0) >
      1)
    throw InputError("variant may have one of core, absorbed and expanded");
  const auto plain = forward_layout<AttentionParams>(rotated_part(c));
  const auto heads_of = [&](int64_t width, int64_t gap) {
    return case_tensor(c, {plain.q.shape[0], plain.q.shape[1], plain.q.shape[2], width}, gap);
  };
  const CacheLayout cache = cache_layout(
      rotated_part(c).with("head_dim", latent + rope).with("cache", "native"), plain.slots());
  LatentAttentionParams op{.q = heads_of(core ? latent + rope : dim, 16),
                           .k = cache.k,
                           .out = heads_of(core ? latent : c.number("value_dim"), 8),
                           .lse = plain.lse,
                           .kv_lens = plain.kv_lens,
                           .kv_starts = plain.kv_starts,
                           .page_table = cache.page_table,
                           // With YaRN's factor, as in DeepSeek V3: no width gives it.
                           .scale = 1.8739F / std::sqrt(static_cast<float>(dim))};
  if (op.page_table) op.kv_lens = TensorView::dense(nullptr, DType::i32, {op.q.shape[0]});
  if (plain.mask)
    op.mask = TensorView::dense(nullptr, DType::boolean,
                                {op.q.shape[0], op.q.shape[2], op.q.shape[1], op.slots()});
  if (!core)
    op.expansion = TensorView::dense(nullptr, c.dtype(),
                                     {op.q.shape[2] * (dim - rope + op.out.width()), latent});
  if (c.has_variant("absorbed")) op.form = LatentForm::absorbed;
  if (c.has_variant("expanded")) op.form = LatentForm::expanded;
  return op;
}

// Attention's probes shape the rotated part of the scores, and the other part adds noise to them.
void fill_latent(const Case& c, const LatentAttentionParams& op, Random& random) {
  HostTensors storage;
  const TensorView rows =
      op.page_table ? storage.allocate(op.k.dtype, {op.q.shape[0], op.slots(), 1, op.k.width()})
                    : op.k;
  AttentionParams rotated = op.on_latents(op.q.slice(3, op.plain_dim(), op.rope_dim()), op.out);
  rotated.k = rows.slice(3, op.latent_dim(), op.rope_dim());
  rotated.v = rows.slice(3, 0, op.latent_dim());
  rotated.page_table = {};
  workload_spec(AttentionParams::kName).fill(c, rotated, random);
  const std::string& probe = c.text("input");
  const float logit = probe == "random" || probe == kNanUnused ? 1.0F
                      : probe == "outliers"                    ? 0.05F
                                                               : 0.2F;
  fill_random(op.q.slice(3, 0, op.plain_dim()), random,
              logit / (op.scale * std::sqrt(static_cast<float>(op.plain_dim()))));
  if (op.expansion) fill_matrix(op.expansion, random);
  if (!op.page_table) return;
  const std::vector<int32_t> pages = shuffled_pages(op.k, random);
  const int64_t size = op.k.shape[1];
  std::copy_n(pages.begin(), op.page_table.elements(), op.page_table.as<int32_t>());
  for (int64_t i = 0; i < op.page_table.elements(); ++i)
    reference::convert(rows.slice(0, i / op.page_table.width(), 1)
                           .slice(1, i % op.page_table.width() * size, size),
                       op.k.slice(0, pages[i], 1));
}

// batch heads head_dim rope_dim value_dim latent_dim q_len kv_len page_size
constexpr CaseGroup kLatentDecodeCases{
    .name = "latent_decode",
    .edges = R"(
    1  2  24  8  16  32 1    1  0 core random
    1  4 192 64 128 512 1   70  0 core random needle
    2 16 192 64 128 512 1  130 64 core+ragged+lse random needle nan_unused
    1 70 192 64 128 512 2  300 16 core random
    2  3  48 16  32  64 1  200 16 core+left_padded+in_cache needle nan_unused extreme_high
    1  2  48 16  32  64 1 2049  0 core needle ramp flat
    1  2 192 64 128 512 1   33  0 absorbed random
    2  3  48 16  32  64 1  100  7 absorbed+ragged+strided random needle nan_unused outliers
    1  2  24  8  24  32 1  520  0 lse ramp flat
    2  2  30 10  12  50 1   40  0 expanded+left_padded+bool_mask random)",
    .sizes =
        "batch=2,3 heads=3,1,18 head_dim/rope_dim/value_dim/latent_dim=48/16/32/64,40/8/48/288 "
        "q_len/kv_len=1/100,1/33,2/64 page_size=16,0,7",
    .large = R"(
    1 2 48 16 32 64 1 33795 64 core needle
    1 1 48 16 32 64 1 66563  0 core random)",
    .alternatives = "core absorbed expanded"};

constexpr CaseGroup kLatentPrefillCases{
    .name = "latent_prefill",
    .edges = R"(
    1  2  48 16  32  64   2    3  0 plain random needle
    1  2 192 64 128 512  70   70  0 plain random
    1  2  24  8  16  32  65   65  0 expanded random needle outliers
    2  2  24  8  16  32  17  130 16 expanded+ragged+lse random needle nan_unused
    2  2  24  8  16  32  17  130 16 absorbed+ragged+lse random needle nan_unused
    2  3  40  8  24  48  30   30  0 left_padded+strided random nan_unused
    1  5 192 64 128 512  20   50  0 core needle
    1  1  24  8  16  32   8 2049  0 expanded ramp flat)",
    .sizes =
        "batch=2 heads=2,3 head_dim/rope_dim/value_dim/latent_dim=48/16/32/64,96/32/80/40 "
        "q_len/kv_len=7/132,23/40 page_size=16,0",
    .alternatives = "core absorbed expanded"};

std::vector<std::string_view> latent_groups(const std::vector<Case>& suite) {
  std::set<std::string_view> groups;
  for (const Case& c : suite)
    groups.insert(c.number("q_len") == 1 ? kLatentDecodeCases.name : kLatentPrefillCases.name);
  return {groups.begin(), groups.end()};
}

}  // namespace

WorkloadSpec latent_attention_workload() {
  const auto size = [](const char* name, const char* help, int64_t fallback, int64_t min = 1) {
    return AxisSpec{.name = name, .help = help, .fallback = fallback, .min = min, .max = 1 << 12};
  };
  return {.name = "latent_attention",
          .axes = axes_of({"batch", "heads",
                           size("head_dim", "channels of a query, the rotated ones included", 192),
                           size("rope_dim", "rotated channels", 64, 2),
                           size("value_dim", "channels of a head of V", 128),
                           size("latent_dim", "latent channels of a slot", 512), "q_len", "kv_len",
                           size("page_size", "slots of a page; 0 for no pages", 0, 0)},
                          {"core", "absorbed", "expanded", "ragged", "left_padded", "in_cache",
                           "bool_mask", "lse", "strided"},
                          attention_probe_names()),
          .layout = latent_layout,
          .fill = fill_latent,
          .varied = {"q"},
          .groups = {kLatentDecodeCases, kLatentPrefillCases},
          .groups_for = latent_groups,
          .specimens = latent_specimens,
          // One head's expansion for each of a few threads.
          .reference_bytes = [](const LatentAttentionParams& op) {
            return score_bytes(op.on_latents(op.q, op.out)) +
                   200 * static_cast<double>(op.slots() * op.k.width());
          }};
}

}  // namespace plumbline
