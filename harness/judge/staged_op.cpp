#include "harness/judge/staged_op.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "harness/cases/work.h"

namespace plumbline {
namespace {

constexpr int64_t kGuardBytes = 1024;
constexpr std::byte kPoison{0xff};

struct ByteRange {
  int64_t offset;
  int64_t bytes;
};

// The whole span, or one range for each outer index where these lie gigabytes apart.
std::vector<ByteRange> occupied_ranges(const TensorView& view) {
  if (view.strides[0] < int64_t{1} << 30) return {{0, view.span_bytes()}};
  std::vector<ByteRange> ranges;
  for (int64_t i = 0; i < view.shape[0]; ++i) {
    ranges.push_back({i * view.strides[0] * size_of(view.dtype), view.slice(0, i, 1).span_bytes()});
  }
  return ranges;
}

void poison(Device& device, std::byte* memory, int64_t bytes) {
  static const std::vector<std::byte> kBlock(4 << 20, kPoison);
  for (int64_t done = 0; done < bytes; done += std::ssize(kBlock)) {
    device.upload(memory + done, kBlock.data(), std::min(std::ssize(kBlock), bytes - done));
  }
}

template <class Bits>
int64_t count_unpoisoned(const std::byte* bytes, int64_t size) {
  const auto* elements = reinterpret_cast<const Bits*>(bytes);
  return std::count_if(elements, elements + size / sizeof(Bits),
                       [](Bits bits) { return bits != static_cast<Bits>(-1); });
}

// The poison is an int8 code too, but no row of codes is all poison: a row counts as a whole.
int64_t count_written_codes(const TensorView& view, const std::byte* bytes, int64_t size) {
  int64_t written = count_unpoisoned<uint8_t>(bytes, size);
  for (int64_t row = 0; row < view.rows(); ++row) {
    const int64_t changed =
        count_unpoisoned<uint8_t>(view.bytes_at(view.row_offset(row)), view.width());
    if (changed > 0) written += view.width() - changed;
  }
  return written;
}

bool device_holds(Device& device, const std::byte* memory, const std::byte* host, int64_t bytes) {
  std::vector<std::byte> block(std::min<int64_t>(bytes, 1 << 20));
  for (int64_t done = 0; done < bytes; done += std::ssize(block)) {
    const int64_t count = std::min(std::ssize(block), bytes - done);
    device.download(block.data(), memory + done, count);
    if (std::memcmp(block.data(), host + done, count) != 0) return false;
  }
  return true;
}

}  // namespace

bool same_row_bits(const TensorView& a, const TensorView& b, int64_t row) {
  return std::memcmp(a.bytes_at(a.row_offset(row)), b.bytes_at(b.row_offset(row)),
                     a.width() * size_of(a.dtype)) == 0;
}

bool same_output_bits(const Op& a, const Op& b) {
  bool same = true;
  for_each_tensor(a, [&](std::string_view name, const TensorView& ours, Role role) {
    const TensorView& theirs = operand(b, name);
    for (int64_t row = 0; role == Role::output && row < ours.rows(); ++row)
      same &= same_row_bits(ours, theirs, row);
  });
  return same;
}

int64_t footprint_bytes(const Op& op) {
  int64_t bytes = 0;
  for_each_tensor(op, [&](std::string_view, const TensorView& view, Role) {
    for (const ByteRange range : occupied_ranges(view)) bytes += range.bytes;
  });
  return bytes;
}

StagedOp::StagedOp(Backend& backend, const Op& host) : device_(backend.device()), op_(host) {
  for_each_tensor(op_, [&](std::string_view name, TensorView& view, Role role) {
    memory_.push_back(device_.allocate(view.span_bytes() + 2 * kGuardBytes));
    view.data = memory_.back().get() + kGuardBytes;
    poison(device_, view.bytes_at(0) - kGuardBytes, kGuardBytes);
    poison(device_, view.bytes_at(0) + view.span_bytes(), kGuardBytes);
    device_.confine(view.data, view.span_bytes(), name);
    put(operand(host, name), view, role);
  });
  kernel_ = backend.plan(op_);
  kernel_->read_lengths();
  kernel_->prepare();
}

void StagedOp::put(const TensorView& host, const TensorView& staged, Role role) {
  for (const auto [offset, bytes] : occupied_ranges(staged)) {
    if (role == Role::output) {
      poison(device_, staged.bytes_at(0) + offset, bytes);
    } else {
      device_.upload(staged.bytes_at(0) + offset, host.bytes_at(0) + offset, bytes);
    }
  }
}

void StagedOp::load(const Op& host) {
  for_each_tensor(op_, [&](std::string_view name, const TensorView& view, Role role) {
    if (role != Role::weight) put(operand(host, name), view, role);
  });
  kernel_->read_lengths();
  kernel_->prepare();
}

int64_t StagedOp::renew(const Op& host, std::span<const std::string_view> inputs) {
  int64_t bytes = 0;
  for (const std::string_view name : inputs) {
    put(operand(host, name), operand(op_, name), Role::input);
    bytes += operand(op_, name).span_bytes();
  }
  if (!written_bytes_) written_bytes_ = static_cast<int64_t>(work_of(host).bytes_written);
  for_each_tensor(op_, [&](std::string_view, const TensorView& view, Role role) {
    if (role != Role::output || view.span_bytes() > 4 * *written_bytes_) return;
    put({}, view, role);
    bytes += view.span_bytes();
  });
  return bytes;
}

void StagedOp::run() {
  const int64_t bytes = kernel_->info().workspace_bytes;
  const DeviceMemory workspace = device_.allocate(std::max<int64_t>(bytes, 1));
  poison(device_, workspace.get(), bytes);
  kernel_->run(workspace.get());
  device_.synchronize();
}

StagedOp::Result StagedOp::download(const Op& host, bool collect) {
  if (collect) kernel_->collect();
  device_.synchronize();
  Result result{{host}};
  for_each_tensor(result.problem.op, [&](std::string_view name, TensorView& view, Role role) {
    if (role != Role::output) return;
    const int64_t bytes = view.span_bytes() + 2 * kGuardBytes;
    std::byte* copy = result.problem.tensors.allocate(DType::boolean, {bytes}).bytes_at(0);
    device_.download(copy, operand(op_, name).bytes_at(0) - kGuardBytes, bytes);
    view.data = copy + kGuardBytes;
    result.written[name] = is_quantised(view.dtype)   ? count_written_codes(view, copy, bytes)
                           : size_of(view.dtype) == 2 ? count_unpoisoned<uint16_t>(copy, bytes)
                                                      : count_unpoisoned<uint32_t>(copy, bytes);
  });
  return result;
}

std::optional<std::string> StagedOp::changed_input(const Op& host) {
  std::optional<std::string> changed;
  for_each_tensor(op_, [&](std::string_view name, const TensorView& view, Role role) {
    if (role == Role::output || changed) return;
    for (const auto [offset, bytes] : occupied_ranges(view)) {
      if (!device_holds(device_, view.bytes_at(0) + offset,
                        operand(host, name).bytes_at(0) + offset, bytes)) {
        changed = name;
      }
    }
  });
  return changed;
}

}  // namespace plumbline
