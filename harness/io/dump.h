#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kernels/api/dtype.h"
#include "kernels/api/rounding.h"

namespace plumbline {

struct DumpTensor {
  int64_t features = 0;  // 0 for an array under an unknown name that has no row per token
  DType storage = DType::f32;
  int64_t rows = 0;  // of a weight's gradient; other tensors have one for each token
  // Stored as [B, T, T, D], so that its shape does not tell whether heads or tokens come first.
  bool square = false;
};

// Of multi-axis positions: time, height and width.
inline constexpr int64_t kPositionAxes = 3;

// One forward call. The three vectors are [batch, tokens].
struct DumpStep {
  int64_t number = 0;  // as the file names it
  int64_t tokens = 0;
  std::vector<int32_t> input_ids;
  std::vector<int32_t> position_ids;
  std::vector<uint8_t> attention_mask;                 // all ones if the file has none
  std::map<std::string, DumpTensor> tensors;           // by Plumbline's names, unknown ones too
  std::map<std::string, DumpTensor> weight_gradients;  // NAME.weight.grad and NAME.bias.grad
  // Engines often compute the logits, or the last layer, for each sequence's last token alone.
  std::map<std::string, DumpTensor> last_token;
  std::vector<int32_t> axis_positions;  // [batch, tokens, kPositionAxes]; empty if all are alike
  std::vector<int64_t>
      pooled;  // of each sequence: the token that `last_token` has, if not the last

  int64_t kept_token(int64_t sequence) const {
    return pooled.empty() ? tokens - 1 : pooled[sequence];
  }
};

struct DumpHeader {
  DType dtype = DType::f32;  // what it was computed in
  Rounding rounding = kEagerRounding;
  std::string producer;
  int64_t batch = 0;
  std::vector<DumpStep> steps;      // in numeric order
  int ranks = 1;                    // that the engine split the model among
  std::vector<std::string> strays;  // what lies outside the steps, or is no array
  std::vector<std::string> notes;   // for the user, on how it was read
};

class TensorStore;

// Which token an encoder's head reads: a sequence's first or last real one, or its last of any
// kind.
enum class Pooling : uint8_t { none, first, last, last_slot };

// Recorded activations, read on demand. Every fault is an InputError that names the file.
class Dump {
 public:
  virtual ~Dump() = default;

  virtual const DumpHeader& header() const = 0;
  // Rows [first, first + count) of a tensor seen as [batch * tokens, features], of one in
  // `last_token` as [batch, features], or of a weight's gradient. `step` indexes header().steps.
  virtual std::vector<double> read(size_t step, const std::string& name, int64_t first,
                                   int64_t count) const = 0;
};

struct DumpOptions {
  std::optional<std::string> names;    // a shipped name map, or the path of one
  std::string family;                  // of the model, for the map
  Rounding rounding = Rounding::none;  // that the model allows, besides what the dump declares
  Pooling pooling = Pooling::none;
  // Lays out the file's arrays as the model has its tensors.
  std::function<std::unique_ptr<TensorStore>(std::unique_ptr<TensorStore>)> adapt;
};

// HDF5, a safetensors file, an .npz, or a folder of .npy files.
std::unique_ptr<Dump> open_dump(const std::filesystem::path& path, const DumpOptions& options = {});

// A header with no steps yet. Throws InputError naming `path`.
DumpHeader read_dump_attributes(const std::map<std::string, std::string>& attributes,
                                const std::filesystem::path& path);

}  // namespace plumbline
