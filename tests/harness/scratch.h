#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>
#include <sstream>
#include <string>
#include <vector>

#include "harness/base/input_error.h"

namespace plumbline {

inline const std::filesystem::path kFixtures = PLUMBLINE_SOURCE_DIR "/data/fixtures";

inline std::string contents(const std::filesystem::path& path) {
  return (std::ostringstream() << std::ifstream(path).rdbuf()).str();
}

template <class T>
std::string bytes_of(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

inline std::string safetensors_bytes(const std::string& header, const std::string& data) {
  return bytes_of<uint64_t>({header.size()}) + header + data;
}

// The message of the InputError that the work throws.
inline std::string rejection(const std::function<void()>& work) {
  try {
    work();
  } catch (const InputError& error) {
    return error.what();
  }
  return "accepted";
}

class Scratch : public testing::Test {
 protected:
  Scratch() {
    std::string name = std::filesystem::temp_directory_path() / "plumbline-io-XXXXXX";
    folder_ = mkdtemp(name.data());
  }
  ~Scratch() override { remove_all(folder_); }

  std::filesystem::path write(const std::string& name, const std::string& bytes) const {
    create_directories((folder_ / name).parent_path());
    std::ofstream(folder_ / name) << bytes;
    return folder_ / name;
  }

  std::filesystem::path folder_;
};

}  // namespace plumbline
