#pragma once

#include "harness/ops/op_kit.h"

namespace plumbline {

void try_linear_causes(Suspect& suspect, const LinearParams& op);
SpecimenSet linear_specimens();
void try_decoding_causes(Suspect& suspect, const LinearParams& op);

// For an op made of such products: its OpModule's fitted_points and fittings.
inline constexpr Rounding kProductRounding =
    points_between(Rounding::input_fp16, Rounding::fp16_accumulator);
std::vector<Rounding> product_fittings(Rounding declared, Rounding likeliest = Rounding::none);

}  // namespace plumbline
