// Either form is attention between products with the expansion, which are batched over the heads.

#include "kernels/cuda/latent_attention/args.h"
#include "kernels/cuda/planning.h"

namespace plumbline::cuda {
namespace {

// The steps of one form. Their tensors lie in a workspace, whose place only a run knows, so the
// steps are planned for each place that one is given.
class LatentSteps {
 public:
  LatentSteps(Runtime& runtime, const LatentAttentionParams& p, std::byte* workspace)
      : runtime_(runtime), p_(p), workspace_(workspace) {
    p.chosen_form() == LatentForm::absorbed ? absorb() : expand();
    plan.workspace_bytes = layout_.bytes() + scratch_bytes_;
    plan.rounding = plan.rounding | gemm_rounding(p.q.dtype);
    plan.batch_invariant = false;
    plan.run = nullptr;
  }

  std::byte* workspace() const { return workspace_; }
  void run() const {
    for (const auto& step : steps_) step(workspace_ + layout_.bytes());
  }

  Plan plan;  // with nothing to run

 private:
  void absorb() {
    const int64_t tokens = p_.q.shape[1], heads = p_.q.shape[2];
    const TensorView plain = by_head(tokens, heads, p_.plain_dim());
    const TensorView queries = by_head(tokens, heads, p_.k.width());
    const TensorView mixed = by_head(tokens, heads, p_.latent_dim());
    const TensorView results = by_head(tokens, heads, p_.out.width());
    copy(p_.q.slice(3, 0, p_.plain_dim()), plain);
    copy(p_.q.slice(3, p_.plain_dim(), p_.rope_dim()),
         queries.slice(3, p_.latent_dim(), p_.rope_dim()));
    multiply(p_.key_expansion(), false, plain, queries.slice(3, 0, p_.latent_dim()));
    attend(p_.on_latents(queries, mixed), "absorbed_", Rounding::absorbed_heads);
    multiply(p_.value_expansion(), true, mixed, results);
    copy(results, p_.out);
  }

  void expand() {
    const TensorView cache = by_head(p_.slots(), 1, p_.k.width());
    AttentionParams attention = p_.on_latents(p_.q, p_.out);
    attention.k = by_head(p_.slots(), p_.q.shape[2], p_.q.width());
    attention.v = by_head(p_.slots(), p_.q.shape[2], p_.out.width());
    attention.page_table = {};
    add(launch_by_chunks(runtime_, "unpage", unpage_kernel, cache, false,
                         {rows_of(p_.k),
                          rows_of(cache),
                          cache_args(p_.k, p_.page_table, {}, {}),
                          {},
                          as_int(p_.slots())}));
    const TensorView latents = cache.slice(3, 0, p_.latent_dim());
    multiply(p_.key_expansion(), true, latents, attention.k.slice(3, 0, p_.plain_dim()));
    multiply(p_.value_expansion(), true, latents, attention.v);
    copy(cache.slice(3, p_.latent_dim(), p_.rope_dim()),
         attention.k.slice(3, p_.plain_dim(), p_.rope_dim()));
    attend(attention, "expanded_", Rounding::expanded_cache);
  }

  // [B, rows, heads, width], with each head's rows of all sequences together.
  TensorView by_head(int64_t rows, int64_t heads, int64_t width) {
    TensorView view = TensorView::dense(nullptr, p_.q.dtype, {heads, p_.q.shape[0], rows, width});
    view.data = workspace_ + layout_.add(view.span_bytes());
    return view.transposed(0, 1).transposed(1, 2);
  }

  void add(const Plan& step) {
    scratch_bytes_ = std::max(scratch_bytes_, step.workspace_bytes);
    steps_.push_back(step.run);
  }

  void copy(const TensorView& from, const TensorView& to) {
    if (from.width() > 0)
      add({.run = [=, &runtime = runtime_](std::byte*) { copy_rows(runtime, from, to); }});
  }

  void multiply(const TensorView& weights, bool transposed, const TensorView& x,
                const TensorView& out) {
    const auto matrices = [](const TensorView& t) {
      return gemm_matrix({t.data,
                          t.dtype,
                          3,
                          {t.shape[2], t.shape[0] * t.shape[1], t.width()},
                          {t.strides[2], t.strides[1], 1}});
    };
    const auto product = runtime_.plan_gemm(
        {gemm_matrix(weights), matrices(x), matrices(out), weights.shape[0], transposed});
    add({.workspace_bytes = product->workspace_bytes(), .run = [=](std::byte* scratch) {
           product->run({weights.data, x.data, out.data, nullptr, scratch});
         }});
  }

  void attend(const AttentionParams& attention, const std::string& form, Rounding rounding) {
    add(plan = make_plan(runtime_, attention, ProductPath::fused));
    plan.name = form + plan.name;
    plan.rounding = plan.rounding | rounding;
  }

  Runtime& runtime_;
  LatentAttentionParams p_;
  std::byte* workspace_;
  WorkspaceLayout layout_;
  int64_t scratch_bytes_ = 0;
  std::vector<std::function<void(std::byte* scratch)>> steps_;
};

Plan plan_with_expansion(Runtime& runtime, const LatentAttentionParams& p) {
  // Any aligned address tells what the steps will need.
  auto* const somewhere =
      static_cast<std::byte*>(p.k.data) - reinterpret_cast<uintptr_t>(p.k.data) % 256;
  const auto steps =
      std::make_shared<std::optional<LatentSteps>>(std::in_place, runtime, p, somewhere);
  Plan plan = (*steps)->plan;
  plan.run = [=, &runtime](std::byte* workspace) {
    if ((*steps)->workspace() != workspace) steps->emplace(runtime, p, workspace);
    (*steps)->run();
  };
  return plan;
}

}  // namespace

template <>
Plan plan_op(Runtime& runtime, const LatentAttentionParams& p, ProductPath path) {
  Plan plan = p.expansion ? plan_with_expansion(runtime, p)
                          : make_plan(runtime, p.on_latents(p.q, p.out), path);
  plan.name = "latent_" + plan.name;
  return plan;
}

}  // namespace plumbline::cuda
