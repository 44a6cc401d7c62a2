#pragma once

#include <cstring>
#include <vector>

#include "kernels/emulator/machine/global_memory.h"

namespace plumbline::emulator {

template <class T>
class DeviceArray {
 public:
  explicit DeviceArray(const std::vector<T>& values, const std::string& name = "an array")
      : size_(values.size()), memory_(allocate_global(size_ * sizeof(T), name)) {
    std::memcpy(host(), values.data(), size_ * sizeof(T));
  }

  T* get() const { return reinterpret_cast<T*>(memory_.get()); }
  std::vector<T> read() const { return {host(), host() + size_}; }

 private:
  T* host() const { return reinterpret_cast<T*>(host_bytes(get(), size_ * sizeof(T))); }

  size_t size_;
  DevicePointer memory_;
};

}  // namespace plumbline::emulator
