#pragma once

#include <list>

#include "kernels/api/ops/attention.h"
#include "reference/requantise.h"

namespace plumbline::reference {

// Of the cache types that are declared. Null for one that keeps the op's values.
struct CacheTypes {
  const Quantiser* keys = nullptr;
  const Quantiser* values = nullptr;

  explicit CacheTypes(Rounding rounding);
};

// The op on what an engine reads back from its cache, and on q as it meets the keys.
class RoundedCache {
 public:
  RoundedCache(const AttentionParams& given, const Request& asked);
  RoundedCache(const RoundedCache&) = delete;
  RoundedCache& operator=(const RoundedCache&) = delete;

  AttentionParams op;
  Request request;

 private:
  Inexact load(std::string_view input) const;
  void replace(std::string_view input, Inexact rows);

  Op variances_;
  std::list<Inexact> held_;
};

// What rounding the running sum to fp16 after each key adds to the budget. `p` has a row of weights
// for each row of `out`, and `v` a row for each key.
void add_fp16_value_sum(const Matrix& p, const Matrix& v, Expected& out);

}  // namespace plumbline::reference
