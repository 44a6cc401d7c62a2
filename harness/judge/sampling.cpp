#include <algorithm>
#include <set>

#include "harness/base/random.h"
#include "harness/cases/op_module.h"
#include "harness/judge/oracle.h"
#include "reference/reference.h"

namespace plumbline {

reference::Indices sample_tokens(const Op& op, uint64_t seed) {
  // Each is about half a second of the reference's time.
  constexpr double kFlops = 6e8;
  constexpr double kOutputBytes = 2e6;
  const int64_t tokens = reference::token_count(op);
  const Work work = work_of(op);
  const double share =
      std::min(kFlops / std::max(work.flops, 1.0), kOutputBytes / work.bytes_written);
  if (share >= 1) return reference::index_range(0, tokens);

  const bool per_token = module_of(op).sequence == SequenceUse::per_token;
  const int64_t length = per_token ? tokens : first_operand(op).shape[1];
  std::set<int64_t> chosen = {0, length - 1, tokens - length, tokens - 1};
  for (int64_t edge = 1; edge < length; edge *= edge == 1 ? 16 : 2) {
    chosen.insert({edge - 1, edge});
  }
  Random random(seed);
  const auto wanted = static_cast<int64_t>(share * static_cast<double>(tokens));
  for (int64_t i = 0; i < std::max<int64_t>(wanted, 2); ++i) chosen.insert(random.below(tokens));
  return {chosen.begin(), chosen.end()};
}

reference::Indices spot_tokens(const Op& op, uint64_t seed) {
  const int64_t tokens = reference::token_count(op);
  Random random(seed);
  const std::set<int64_t> chosen = {random.below(tokens), random.below(tokens)};
  return {chosen.begin(), chosen.end()};
}

}  // namespace plumbline
