#pragma once

#include "harness/ops/op_kit.h"

namespace plumbline {

// By Activation.
inline constexpr std::array kActivationNames = {"SiLU", "GELU (tanh)", "GELU (erf)", "ReLU"};
// The variants that replace SiLU.
inline constexpr const char* kOtherActivations = "gelu_tanh gelu_erf relu";

inline Activation activation_of(const Case& c) {
  if (c.has_variant("relu")) return Activation::relu;
  if (c.has_variant("gelu_erf")) return Activation::gelu_erf;
  return c.has_variant("gelu_tanh") ? Activation::gelu_tanh : Activation::silu;
}

inline float toy_activation(Activation activation, float g) {
  switch (activation) {
    case Activation::silu:
      return g / (1 + std::exp(-g));
    case Activation::gelu_tanh:
      return 0.5F * g * (1 + std::tanh(0.7978845608F * (g + 0.044715F * g * g * g)));
    case Activation::gelu_erf:
      return 0.5F * g * (1 + std::erf(g * 0.7071067812F));
    default:
      return std::max(g, 0.0F);
  }
}

// tokens hidden
inline constexpr const char* kActivationEdges = R"(
    1    1 plain random
    9 1000 plain random extreme
    5   77 strided random
    5  512 gelu_tanh random extreme
    5  512 gelu_erf random extreme
    5   64 relu random)";

}  // namespace plumbline
