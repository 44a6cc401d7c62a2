// Records an engine's activations for `bench verify` and `bench diff`, as a folder of .npy files.
// Copy this header into the engine: it needs only C++17 and a little-endian host.
//
//   plumbline::DumpWriter dump("run.dump", "bfloat16", "my engine 1.2");
//   dump.begin_step(batch, tokens, ids, positions);            // once per forward call
//   dump.write("model.layers.0", hidden_states, {hidden});     // [batch, tokens, hidden]
//
// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <stdexcept>
#include <string>
#include <vector>

namespace plumbline {

// Every pointer is to dense host memory. Failures throw; no file is left half written.
class DumpWriter {
 public:
  // `dtype` is what the engine computes in: "float32", "float16" or "bfloat16". The folder must be
  // new or empty, so that the steps of two runs cannot mix. `tensor_parallel` counts the ranks that
  // share the model, of which one writes whole tensors.
  DumpWriter(const std::filesystem::path& folder, const std::string& dtype,
             const std::string& producer, const std::string& rounding = "eager",
             int tensor_parallel = 1)
      : folder_(folder) {
    std::filesystem::create_directories(folder);
    if (!std::filesystem::is_empty(folder)) fail(folder, "the folder is not empty");
    save(folder / "dump.json", R"({"format": "plumbline-dump", "version": 1, "dtype": )" +
                                   json_string(dtype) + R"(, "producer": )" +
                                   json_string(producer) + R"(, "rounding": )" +
                                   json_string(rounding) + R"(, "tensor_parallel": )" +
                                   std::to_string(tensor_parallel) + "}\n");
  }

  // Each array is [batch, tokens]. A 0 in the mask is padding.
  void begin_step(int64_t batch, int64_t tokens, const int32_t* input_ids,
                  const int32_t* position_ids, const int32_t* attention_mask = nullptr) {
    step_ = folder_ / "steps" / std::to_string(steps_++);
    rows_ = {batch, tokens};
    std::filesystem::create_directories(step_);
    save_array("input_ids", "<i4", input_ids, {});
    save_array("position_ids", "<i4", position_ids, {});
    if (attention_mask != nullptr) save_array("attention_mask", "<i4", attention_mask, {});
  }

  // `features` is the shape of one token's values, such as {hidden} or {heads, head_dim}. Writing
  // a name again in the same step replaces it.
  void write(const std::string& name, const float* data, const std::vector<int64_t>& features) {
    save_array(name, "<f4", data, features);
  }
  void write_fp16(const std::string& name, const void* data, const std::vector<int64_t>& features) {
    save_array(name, "<f2", data, features);
  }
  void write_bf16(const std::string& name, const void* data, const std::vector<int64_t>& features) {
    save_array(name, "<V2", data, features);  // as NumPy saves ml_dtypes.bfloat16
  }
  // For a tensor that the engine computed for each sequence's last token alone.
  void write_last_token(const std::string& name, const float* data, int64_t features) {
    save_shaped(name, "<f4", data, {rows_[0], 1, features});
  }
  // For what has rows of its own: an image, or a tensor or the ids of a vision tower or an encoder.
  void write_shaped(const std::string& name, const float* data, const std::vector<int64_t>& shape) {
    save_shaped(name, "<f4", data, shape);
  }

 private:
  [[noreturn]] static void fail(const std::filesystem::path& path, const std::string& cause) {
    throw std::runtime_error(path.string() + ": " + cause);
  }

  static std::string json_string(const std::string& text) {
    std::string json = "\"";
    for (const char letter : text) {
      if (letter == '"' || letter == '\\') json += '\\';
      json += static_cast<unsigned char>(letter) < ' ' ? ' ' : letter;
    }
    return json + '"';
  }

  static void save(const std::filesystem::path& path, const std::string& header,
                   const void* data = nullptr, int64_t bytes = 0) {
    const std::filesystem::path partial = path.string() + ".partial";
    std::ofstream file(partial, std::ios::binary);
    file << header;
    if (bytes > 0) file.write(static_cast<const char*>(data), bytes);
    file.close();
    if (!file) {
      std::filesystem::remove(partial);
      fail(path, "cannot write it");
    }
    std::filesystem::rename(partial, path);
  }

  void save_array(const std::string& name, const std::string& type, const void* data,
                  const std::vector<int64_t>& features) const {
    std::vector<int64_t> shape = rows_;
    shape.insert(shape.end(), features.begin(), features.end());
    save_shaped(name, type, data, shape);
  }

  void save_shaped(const std::string& name, const std::string& type, const void* data,
                   const std::vector<int64_t>& shape) const {
    if (steps_ == 0) fail(folder_, "call begin_step before writing " + name);
    if (name.empty() || name[0] == '.' || name.find_first_of("/\\") != std::string::npos) {
      fail(folder_, "'" + name + "' cannot be the name of a file");
    }
    std::string header = "{'descr': '" + type + "', 'fortran_order': False, 'shape': (";
    int64_t bytes = type.back() - '0';
    for (const int64_t size : shape) {
      if (size < 1) fail(folder_, name + " has an axis of size " + std::to_string(size));
      header += std::to_string(size) + ", ";
      bytes *= size;
    }
    header += ")}";
    // With the ten bytes before it and a newline, the header fills a multiple of 64 bytes.
    header += std::string(63 - (header.size() + 10) % 64, ' ') + '\n';
    const std::string version_and_size = {1, 0, static_cast<char>(header.size() % 256),
                                          static_cast<char>(header.size() / 256)};
    save(step_ / (name + ".npy"), "\x93NUMPY" + version_and_size + header, data, bytes);
  }

  std::filesystem::path folder_;
  std::filesystem::path step_;
  std::vector<int64_t> rows_ = {1, 1};
  int64_t steps_ = 0;
};

}  // namespace plumbline
