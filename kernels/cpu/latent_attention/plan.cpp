#include "kernels/cpu/latent_attention/forms.h"

namespace plumbline::cpu {

template <>
Plan plan_kernel(const Machine& machine, const LatentAttentionParams& p) {
  Plan plan = !p.expansion ? plan_flash(machine, p.on_latents(p.q, p.out))
              : p.chosen_form() == LatentForm::absorbed ? plan_absorbed(machine, p)
                                                        : plan_expanded(machine, p);
  plan.name = "latent_" + plan.name;
  return plan;
}

}  // namespace plumbline::cpu
