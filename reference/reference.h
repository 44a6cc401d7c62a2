#pragma once

#include <cstdint>
#include <vector>

#include "reference/expected.h"

// Each op in naive fp64, with its error budget; docs/verdict.md gives the formulas. The op's
// tensors are in host memory, in any float dtype; its outputs need a shape but no data.
namespace plumbline::reference {

// One Expected for each output that is present.
std::vector<Expected> evaluate(const Op& op, const Request& request);

// N, or B * T.
int64_t token_count(const Op& op);

// Computes every token and stores the results in the op's outputs.
void run(const Op& op);

std::vector<Expected> compute(const AttentionParams& op, const Request& request);
std::vector<Expected> compute(const RopeParams& op, const Request& request);
std::vector<Expected> compute(const CacheAppendParams& op, const Request& request);
std::vector<Expected> compute(const RmsNormParams& op, const Request& request);
std::vector<Expected> compute(const LinearParams& op, const Request& request);
std::vector<Expected> compute(const EmbeddingParams& op, const Request& request);
std::vector<Expected> compute(const GatedActivationParams& op, const Request& request);
std::vector<Expected> compute(const AddParams& op, const Request& request);
std::vector<Expected> compute(const AllReduceParams& op, const Request& request);
std::vector<Expected> compute(const ScaleParams& op, const Request& request);
std::vector<Expected> compute(const HadamardParams& op, const Request& request);
std::vector<Expected> compute(const TopKParams& op, const Request& request);
std::vector<Expected> compute(const RouteWeightsParams& op, const Request& request);
std::vector<Expected> compute(const ExpertsParams& op, const Request& request);
std::vector<Expected> compute(const AttentionBackwardParams& op, const Request& request);
std::vector<Expected> compute(const RopeBackwardParams& op, const Request& request);
std::vector<Expected> compute(const RmsNormBackwardParams& op, const Request& request);
std::vector<Expected> compute(const LinearBackwardParams& op, const Request& request);
std::vector<Expected> compute(const GatedActivationBackwardParams& op, const Request& request);

}  // namespace plumbline::reference
