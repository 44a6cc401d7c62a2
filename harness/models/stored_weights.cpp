#include "harness/models/stored_weights.h"

#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "harness/io/tensor_store.h"

namespace plumbline {

bool StoredWeights::are_copies(const std::string& a, const std::string& b) const {
  const TensorView first = tensor(a);
  const TensorView second = tensor(b);
  if (first.dtype != second.dtype || !std::ranges::equal(first.dims(), second.dims())) return false;
  constexpr int64_t kPiece = 1 << 22;
  const auto page = static_cast<uintptr_t>(getpagesize());
  for (int64_t done = 0; done < first.span_bytes(); done += kPiece) {
    const int64_t size = std::min(kPiece, first.span_bytes() - done);
    char* const copy = second.as<char>() + done;
    if (std::memcmp(first.as<char>() + done, copy, size) != 0) return false;
    // The copy will not be read again, and would count as memory in use.
    madvise(copy - reinterpret_cast<uintptr_t>(copy) % page, size, MADV_DONTNEED);
  }
  return true;
}

std::vector<int32_t> StoredWeights::indices(const std::string& name, int64_t count,
                                            int64_t limit) const {
  const std::string stored = use(name);
  const StoredArray& array = store->array(stored);
  const std::string due =
      fmt::format("tensor '{}' must be {} integers from 0 to {}", stored, count, limit - 1);
  if (array.type.bytes == 0 || array.type.float_dtype() || array.elements() != count)
    reject_file(array.file, due);
  std::vector<int32_t> values;
  for (const double value : store->read(stored, 0, count)) {
    if (value < 0 || value >= static_cast<double>(limit)) reject_file(array.file, due);
    values.push_back(static_cast<int32_t>(value));
  }
  return values;
}

std::vector<std::string> StoredWeights::unused() const {
  std::vector<std::string> names;
  for (const auto& [name, array] : store->arrays) {
    if (name.starts_with(scope) && !used_.contains(name)) names.push_back(name);
  }
  return names;
}

}  // namespace plumbline
