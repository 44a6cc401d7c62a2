#pragma once

#include "harness/cases/op_module.h"
#include "harness/io/json_object.h"
#include "harness/judge/diagnosis/variants.h"

namespace plumbline {

// An op's weights, each a stack of matrices, of which a variant needs only those `in_use`.
struct StackedWeights {
  std::vector<std::string_view> codes, scales;  // operands
  SlicesInUse in_use;
};

// The tensors that a quantised checkpoint keeps under one module's path.
struct StoredModule {
  const JsonObject& settings;  // config.json's quantization_config
  int64_t rows, depth;
  std::function<TensorView(const std::string& name)> part;  // absent if there is none
  std::function<void(const std::string& cause)> reject;
  HostTensors& storage;

  // A part that must be floats, as a matrix of fp32.
  TensorView floats(const std::string& name) const;
};

// What the harness knows of some related WeightFormats.
struct FormatModule {
  std::vector<const WeightFormat*> formats;
  // Random values with which a matrix, or each of a stack, keeps its input's size.
  void (*fill)(const Weight& weight, Random& random);

  // The rest is optional.
  std::vector<CauseName> causes;
  void (*try_causes)(Suspect& suspect, const StackedWeights& weights) = nullptr;

  std::string_view quant_methods;  // of the checkpoints that may hold them
  // Nothing if the module has none of them.
  std::optional<Weight> (*read)(const StoredModule& stored) = nullptr;
  // What the settings say of products' inputs. Adds a note if no rounding point reproduces it.
  Rounding (*input_rounding)(const JsonObject& settings, std::vector<std::string>& notes) = nullptr;
};

const std::vector<FormatModule>& format_modules();
const FormatModule& module_of(const WeightFormat& format);

// The optional axis `weights`, and its value in a case.
AxisSpec weights_axis();
const WeightFormat& weight_format_of(const Case& c);
// As case_tensor, for a weight whose values have this shape: a matrix, or a stack.
Weight case_weight(const Case& c, const WeightFormat& format, const std::vector<int64_t>& shape,
                   int64_t gap = 8);

void fill_bits(const TensorView& codes, Random& random);
// Scales of about this size. They differ enough that the wrong one shows.
void fill_scales(const TensorView& scales, Random& random, double size);

}  // namespace plumbline
