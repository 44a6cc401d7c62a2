#include "harness/generate/offload.h"

#include <fmt/format.h>
#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "harness/base/input_error.h"
#include "harness/io/tensor_store.h"
#include "reference/storage.h"

namespace plumbline {
namespace {

constexpr int64_t kMiB = 1 << 20;
// A touch may map all of a huge page of the file. The reserve also covers libraries' own buffers.
constexpr int64_t kLargestPage = 2 * kMiB;
constexpr int64_t kReserve = 8 * kMiB;
constexpr size_t kCallsAhead = 8;

int64_t resident_bytes() {
  int64_t size = 0, pages = 0;
  std::ifstream("/proc/self/statm") >> size >> pages;
  return pages * getpagesize();
}

// A few rows at a time, so that neither file stays in memory.
void convert_through_files(const TensorView& from, const TensorView& to) {
  const int64_t step = std::max<int64_t>(kMiB / (from.elements() / from.shape[0]), 1);
  for (int64_t first = 0; first < from.shape[0]; first += step) {
    const int64_t count = std::min(step, from.shape[0] - first);
    reference::convert(from.slice(0, first, count), to.slice(0, first, count));
    release_mapped_pages();
  }
}

class FileMemory final : public Device {
 public:
  FileMemory(Device& host, std::filesystem::path folder)
      : host_(host), folder_(std::move(folder)) {}

  DeviceInfo info() const override { return host_.info(); }
  DeviceMemory allocate(int64_t bytes) override {
    return map_scratch_file(folder_, std::max<int64_t>(bytes, 1));
  }
  void upload(void* device, const void* host, int64_t bytes) override {
    host_.upload(device, host, bytes);
  }
  void download(void* host, const void* device, int64_t bytes) override {
    host_.download(host, device, bytes);
  }
  TimeSample time(const std::function<void()>& enqueue) override { return host_.time(enqueue); }
  std::vector<RoofProbe> probes(Roof roof, DType dtype) override {
    return host_.probes(roof, dtype);
  }

 private:
  Device& host_;
  std::filesystem::path folder_;
};

// A call's operands in mapped files, and the bytes of its other outputs.
struct Touched {
  std::vector<TensorView> mapped;
  int64_t output_bytes = 0;
  // Of a call that reads only some of its weights' first axis.
  TensorView choices;

  int least_rank;  // of those weights

  explicit Touched(const Executor::Call& call)
      : least_rank(call.node->rules().choices.empty() ? 2 : 3) {
    for_each_tensor(call.op, [&](std::string_view name, const TensorView& view, Role role) {
      if (name == call.node->rules().choices || name == call.node->rules().row_indices)
        choices = view;
      if (is_in_mapped_file(view.data)) {
        mapped.push_back(view);
      } else if (role == Role::output) {
        output_bytes += view.span_bytes();
      }
    });
  }

  bool is_indexed(const TensorView& view) const { return choices && view.rank >= least_rank; }

  int64_t most_bytes() const {
    int64_t bytes = 0;
    for (const TensorView& view : mapped) {
      const int64_t parts = is_indexed(view) ? choices.elements() : 1;
      bytes += std::min(view.span_bytes(),
                        parts * ((is_indexed(view) ? view.slice(0, 0, 1) : view).span_bytes() +
                                 2 * kLargestPage));
    }
    return bytes;
  }

  // Once its inputs are there.
  std::set<std::pair<const void*, int64_t>> ranges() const {
    std::set<std::pair<const void*, int64_t>> found;
    for (const TensorView& view : mapped) {
      if (!is_indexed(view)) found.emplace(view.data, view.span_bytes());
      for (int64_t i = 0; is_indexed(view) && i < choices.elements(); ++i) {
        const TensorView chosen =
            view.slice(0, std::clamp<int64_t>(choices.as<int32_t>()[i], 0, view.shape[0] - 1), 1);
        found.emplace(chosen.data, chosen.span_bytes());
      }
    }
    return found;
  }
};

}  // namespace

WeightSource mapped_weights(WeightSource source, DType dtype, const std::filesystem::path& folder) {
  const auto written =
      std::make_shared<std::map<std::string, std::pair<DeviceMemory, TensorView>>>();
  return [source = std::move(source), dtype, folder, written](const Value& weight) {
    if (written->contains(weight.name)) return written->at(weight.name).second;
    std::vector<TensorView> pieces = source.pieces(weight);
    const bool is_whole = pieces.empty();
    if (is_whole) pieces = {source(weight)};
    // One that has a dtype of its own is codes, or small.
    const DType due = weight.dtype ? pieces[0].dtype : dtype;
    if (is_whole && pieces[0].dtype == due &&
        reinterpret_cast<uintptr_t>(pieces[0].data) % size_of(due) == 0)
      return pieces[0];

    TensorView whole = TensorView::dense(nullptr, due, weight.shape);
    const DeviceMemory file = map_scratch_file(folder, whole.span_bytes());
    whole.data = file.get();
    int64_t done = 0;
    for (const TensorView& piece : pieces) {
      convert_through_files(piece, TensorView::dense(whole.bytes_at(done), due,
                                                     {piece.dims().begin(), piece.dims().end()}));
      done += piece.elements();
    }
    (*written)[weight.name] = {file, whole};
    return whole;
  };
}

std::unique_ptr<Device> file_memory(Device& host, const std::filesystem::path& folder) {
  return std::make_unique<FileMemory>(host, folder);
}

void MemoryBudget::admit(const Executor& executor, int64_t state_bytes) {
  make_room(bytes_);
  int64_t most = 0;
  const Executor::Call* largest = nullptr;
  for (const Executor::Call& call : executor.calls()) {
    if (const int64_t bytes = Touched(call).most_bytes(); bytes >= most)
      std::tie(most, largest) = std::pair(bytes, &call);
  }
  const int64_t own =
      resident_bytes() + executor.scratch_bytes() + executor.activation_bytes() + kReserve;
  if (own + state_bytes + most <= bytes_) return;
  throw InputError(
      fmt::format("--memory-budget is {} MiB, and this run needs {}: {} for {}, {} for a KV cache "
                  "that is not in --offload-dir, and {} for the program and a --prefill-chunk",
                  bytes_ / kMiB, (own + state_bytes + most) / kMiB + 1, most / kMiB, largest->name,
                  state_bytes / kMiB, own / kMiB));
}

void MemoryBudget::make_room(int64_t bytes) {
  // A range's neighbours may have come in with it.
  for (int64_t excess = resident_bytes() + bytes - bytes_; excess > 0;
       excess = resident_bytes() + bytes - bytes_) {
    if (resident_.empty()) {
      release_mapped_pages();
      malloc_trim(0);
      return;
    }
    for (; excess > 0 && !resident_.empty(); resident_.pop_back()) {
      release_mapped_pages(resident_.back().first, resident_.back().second);
      excess -= resident_.back().second;
      held_.erase(resident_.back());
    }
  }
}

void MemoryBudget::before(const Executor& executor, size_t call) {
  const std::vector<Executor::Call>& calls = executor.calls();
  const Touched touched(calls[call]);
  const std::set<Range> ranges = touched.ranges();
  const auto is_held = [&](const Range& range) { return held_.contains(range); };
  // The state's pages, and a table's, may be held and still not all touched.
  make_room(touched.most_bytes() + touched.output_bytes + executor.scratch_bytes() + kReserve);
  for (const Range& range : ranges) {
    if (is_held(range)) continue;
    if (touched.choices) read_mapped_pages_ahead(range.first, range.second);
    held_.insert(range);
    resident_.push_back(range);
  }
  const Executor::Call& later = calls[(call + kCallsAhead) % calls.size()];
  if (const Touched ahead(later); later.node->rules().is_projection) {
    for (const Range& range : ahead.ranges()) {
      if (!is_held(range)) read_mapped_pages_ahead(range.first, range.second);
    }
  }
}

}  // namespace plumbline
