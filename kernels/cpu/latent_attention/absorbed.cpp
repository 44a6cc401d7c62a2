// The absorbed form: the queries go to the space of the latents, and the results come back.

#include "kernels/cpu/latent_attention/forms.h"
#include "kernels/cpu/latent_attention/functions.h"

namespace plumbline::cpu {
namespace {

class Absorbed : public TiledKernel {
 public:
  Absorbed(const Machine& machine, const LatentAttentionParams& p)
      : TiledKernel(machine),
        machine_(machine),
        p_(p),
        functions_(target_.find<ExpansionFunctions>(p.q.dtype)),
        attention_(p.on_latents(heads_of_width(p.k.width()), heads_of_width(p.latent_dim()))),
        inner_(plan_flash(machine, attention_)),
        queries_(layout_.add(floats_for(attention_.q.span_bytes()))),
        results_(layout_.add(floats_for(attention_.out.span_bytes()))),
        rows_(
            layout_.add(round_up(std::max({p.latent_dim(), p.q.width(), p.out.width()}), kMaxLanes),
                        2 * threads_)),
        inner_workspace_(layout_.add(floats_for(inner_.workspace_bytes))) {}

  Plan plan() const { return around(inner_, "absorbed_", Rounding::absorbed_heads, *this); }

  void operator()(void* workspace) const {
    AttentionParams attention = attention_;
    attention.q.data = queries_.in(workspace);
    attention.out.data = results_.in(workspace);
    project(p_.q, p_.key_expansion(), attention.q, p_.plain_dim(), p_.latent_dim(),
            functions_.mix_rows, workspace);
    run_flash(machine_, attention, inner_workspace_.in(workspace));
    project(attention.out, p_.value_expansion(), p_.out, p_.latent_dim(), p_.out.width(),
            functions_.dot_each_row, workspace);
  }

 private:
  TensorView heads_of_width(int64_t width) const {
    return TensorView::dense(nullptr, p_.q.dtype,
                             {p_.q.shape[0], p_.q.shape[1], p_.q.shape[2], width});
  }

  // The first `taken` channels of each row become `given` ones, and the rest follow unchanged. A
  // task is a head, whose weights then come from memory once.
  void project(const TensorView& from, const TensorView& weights, const TensorView& to,
               int64_t taken, int64_t given, const auto& product, void* workspace) const {
    const int64_t heads = from.shape[2];
    const int64_t size = size_of(from.dtype);
    for_each_task(
        threads_for(threads_, weights.elements() * size), heads, [&](int64_t head, int thread) {
          float* x = rows_.in(workspace, 2 * thread);
          float* y = rows_.in(workspace, 2 * thread + 1);
          for (int64_t row = head; row < from.rows(); row += heads) {
            target_.widen(from.dtype, row_address(from, row), taken, x);
            product(x, rows_along(weights, 1, address(weights, head), weights.shape[1]),
                    weights.width(), y);
            target_.functions(to.dtype).narrow(y, given, row_address(to, row));
            std::memcpy(row_address(to, row) + given * size, row_address(from, row) + taken * size,
                        (from.width() - taken) * size);
          }
        });
  }

  Machine machine_;
  LatentAttentionParams p_;
  const ExpansionFunctions& functions_;
  AttentionParams attention_;
  Plan inner_;
  WorkspaceLayout::Array queries_, results_, rows_, inner_workspace_;
};

}  // namespace

Plan plan_absorbed(const Machine& machine, const LatentAttentionParams& params) {
  return Absorbed(machine, params).plan();
}

}  // namespace plumbline::cpu
