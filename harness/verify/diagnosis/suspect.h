#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "harness/ops/problem.h"
#include "harness/ops/rope_frequencies.h"
#include "harness/verify/diagnosis/diagnosis.h"
#include "reference/matrix.h"

namespace plumbline {

// An op being turned into a wrong variant of itself, of which only `tokens` will be computed.
struct Edit {
  Op op;
  reference::Indices tokens;
  HostTensors storage;
};

using Mutation = std::function<void(Edit&)>;

// A wrong output, and how well a variant of the op accounts for it.
class Evidence {
 public:
  virtual ~Evidence() = default;
  // Smooth in a variant's parameters; smaller is closer.
  virtual double distance(const Mutation& mutation) = 0;
  // Whether the output is within budget of the variant.
  virtual bool fits(const Mutation& mutation) = 0;
};

// What is known of the op besides its operands.
struct OpContext {
  Op op;
  std::optional<RopeSettings> rope;
  int64_t first_slot = 0;  // of the step's tokens in the cache
  // Of a projection: another of the same input and shape, whose weights may have been loaded
  // instead.
  std::optional<LinearParams> twin;
  bool twins_feed_gate = false;
  // Of an op that ends a block: the channels that it sums over, as dealt to 2, 3, ... ranks.
  std::vector<std::vector<int64_t>> possible_rank_starts;
};

struct Parameter {
  double low = 0;
  double high = 0;
  bool integer = false;  // searched on an asinh scale; a real one on a log scale
  bool rippled = false;  // the distance has many local minima
};

// What a cause's function works with: it describes variants, and those that fit are kept.
class Suspect : public OpContext {
 public:
  Suspect(const OpContext& context, Evidence& evidence);

  void consider(const std::string& cause, const std::string& detail, const Mutation& mutation);
  // `detail` has {} where the parameter goes. Reports the roundest value that fits.
  void fit(const std::string& cause, const std::string& detail, const Parameter& parameter,
           const std::function<void(Edit&, double)>& mutate);

  const std::vector<Cause>& causes() const { return causes_; }

 private:
  bool keep_if_fits(Cause cause, const Mutation& mutation);

  Evidence& evidence_;
  double honest_distance_;
  std::vector<Cause> causes_;
};

// By Activation.
inline constexpr std::array kActivationNames = {"SiLU", "GELU (tanh)", "GELU (erf)", "ReLU"};

// Each tries the known wrong variants of one op; a new cause is one more function in their files.
void try_causes(Suspect& suspect, const AttentionParams& op);
void try_causes(Suspect& suspect, const AttentionBackwardParams& op);
void try_causes(Suspect& suspect, const RopeBackwardParams& op);
void try_causes(Suspect& suspect, const RmsNormBackwardParams& op);
void try_causes(Suspect& suspect, const LinearBackwardParams& op);
void try_causes(Suspect& suspect, const GatedActivationBackwardParams& op);
void try_causes(Suspect& suspect, const RopeParams& op);
void try_causes(Suspect& suspect, const RmsNormParams& op);
void try_causes(Suspect& suspect, const LinearParams& op);
void try_causes(Suspect& suspect, const GatedActivationParams& op);
void try_causes(Suspect& suspect, const AddParams& op);
void try_causes(Suspect& suspect, const RouteWeightsParams& op);
void try_causes(Suspect& suspect, const ExpertsParams& op);
void try_causes(Suspect& suspect, const ScaleParams& op);
void try_causes(Suspect& suspect, const AllReduceParams& op);
void try_rank_causes(Suspect& suspect, const LinearParams& op);
void try_rank_causes(Suspect& suspect, const ExpertsParams& op);

// The causes that fit.
std::vector<Cause> find_causes(const OpContext& context, Evidence& evidence);
// Best first, each name once: a cause with no fitted parameter outranks one with.
void rank_causes(std::vector<Cause>& causes);

}  // namespace plumbline
