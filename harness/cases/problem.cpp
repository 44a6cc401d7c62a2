#include "harness/cases/problem.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <new>

#include "harness/cases/workload_spec.h"

namespace plumbline {

TensorView HostTensors::allocate(DType dtype, const std::vector<int64_t>& shape) {
  return allocate(TensorView::dense(nullptr, dtype, shape));
}

TensorView HostTensors::allocate(TensorView layout) {
  // calloc leaves large blocks untouched, so the gaps of a sparse layout cost nothing.
  layout.data = std::calloc(layout.span_bytes() + 1, 1);
  if (layout.data == nullptr) throw std::bad_alloc();
  buffers_.emplace_back(layout.data, std::free);
  return layout;
}

Op layout_of(const Case& c) { return workload_spec(c.workload).layout(c); }

Problem make_problem(const Case& c, uint64_t seed) {
  Problem problem{layout_of(c)};
  for_each_tensor(problem.op, [&](std::string_view, TensorView& view, Role) {
    view = problem.tensors.allocate(view);
  });
  Random random(seed);
  workload_spec(c.workload).fill(c, problem.op, random);
  return problem;
}

namespace {

template <class Word>
void flip_bits(const std::byte* from, std::byte* to, Word flips) {
  Word word = 0;
  std::memcpy(&word, from, sizeof word);
  word ^= flips;
  std::memcpy(to, &word, sizeof word);
}

}  // namespace

void vary(const TensorView& from, const TensorView& to, uint64_t seed) {
  constexpr int64_t kWords = 64;
  constexpr int64_t kWordBytes = sizeof(uint64_t);
  const uint64_t free_bits = size_of(from.dtype) == 2 ? 0x8003800380038003 : 0x8000000380000003;
  std::array<uint64_t, kWords> flips{};
  Random random(seed);
  for (uint64_t& word : flips) word = random.bits() & free_bits;

  const int64_t bytes = from.span_bytes();
  const std::byte* source = from.bytes_at(0);
  std::byte* target = to.bytes_at(0);
  const int64_t words = bytes / kWordBytes;
  for (int64_t i = 0; i < words; ++i)
    flip_bits(source + i * kWordBytes, target + i * kWordBytes, flips[i % kWords]);
  for (int64_t at = words * kWordBytes; at < bytes; at += 2)
    flip_bits(source + at, target + at, static_cast<uint16_t>(flips[0] >> at % kWordBytes * 8));
}

FreshValues::FreshValues(const Case& c, const Op& base) : base_(base), drawn_{base} {
  const std::vector<std::string_view>& listed = workload_spec(c.workload).varied;
  for_each_tensor(drawn_.op, [&](std::string_view name, TensorView& view, Role role) {
    if (role != Role::input || !is_float(view.dtype)) return;
    if (!listed.empty() && std::ranges::count(listed, name) == 0) return;
    varied_.push_back(name);
    view = drawn_.tensors.allocate(view);
  });
}

const Op& FreshValues::draw(uint64_t seed) {
  Random random(seed);
  for (const std::string_view name : varied_)
    vary(operand(base_, name), operand(drawn_.op, name), random.bits());
  return drawn_.op;
}

}  // namespace plumbline
