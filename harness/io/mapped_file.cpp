#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <mutex>

#include "harness/base/input_error.h"
#include "harness/io/tensor_store.h"

namespace plumbline {

namespace {

// The files that are mapped now.
class Mappings {
 public:
  static Mappings& all() {
    static Mappings mappings;
    return mappings;
  }

  // Null if it fails.
  std::shared_ptr<std::byte> map(int descriptor, size_t size, int protection, int sharing) {
    void* mapping = mmap(nullptr, size, protection, sharing, descriptor, 0);
    if (mapping == MAP_FAILED) return nullptr;
    const std::scoped_lock lock(mutex_);
    sizes_[static_cast<std::byte*>(mapping)] = size;
    return {static_cast<std::byte*>(mapping), [this, size](std::byte* first) {
              const std::scoped_lock unmapping(mutex_);
              sizes_.erase(first);
              munmap(first, size);
            }};
  }

  // Calls use(first, bytes) for the pages of each that the range touches.
  void for_each_part(const void* address, uint64_t bytes, const auto& use) {
    const auto page = static_cast<uintptr_t>(getpagesize());
    const auto begin = reinterpret_cast<uintptr_t>(address);
    const std::scoped_lock lock(mutex_);
    for (const auto& [first, size] : sizes_) {
      const auto own = reinterpret_cast<uintptr_t>(first);
      const uintptr_t from = std::max(own, begin - begin % page),
                      to = std::min(own + size, begin + bytes);
      if (from < to) use(first + (from - own), to - from);
    }
  }

 private:
  std::mutex mutex_;
  std::map<std::byte*, size_t> sizes_;
};

}  // namespace

void reject_file(const std::filesystem::path& path, const std::string& cause) {
  throw InputError(path.string() + ": " + cause);
}

MappedFile::MappedFile(const std::filesystem::path& path) {
  std::error_code error;
  const auto status = std::filesystem::status(path, error);
  if (error) {
    const std::string cause = error.message();
    reject_file(path, is_symlink(path, error) ? "the link leads nowhere" : cause);
  }
  if (!is_regular_file(status)) reject_file(path, "not a regular file");
  size_ = file_size(path);
  if (size_ == 0) reject_file(path, "the file is empty");

  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) reject_file(path, std::strerror(errno));
  const auto mapping = Mappings::all().map(descriptor, size_, PROT_READ, MAP_PRIVATE);
  const int cause = errno;
  close(descriptor);
  if (!mapping) reject_file(path, std::strerror(cause));
  data_ = std::reinterpret_pointer_cast<const char>(mapping);

  if (bytes().starts_with("version https://git-lfs")) {
    reject_file(path, "this is a git-LFS pointer, not the file itself; run `git lfs pull`");
  }
}

// The blocks are reserved first, since a write to a mapping has no way to report a full disk.
std::shared_ptr<std::byte> map_scratch_file(const std::filesystem::path& folder, int64_t bytes) {
  std::string name = folder / "plumbline-XXXXXX";
  const int descriptor = mkostemp(name.data(), O_CLOEXEC);
  if (descriptor < 0) reject_file(folder, std::strerror(errno));
  unlink(name.c_str());
  int cause = posix_fallocate(descriptor, 0, bytes);
  auto mapping = cause == 0
                     ? Mappings::all().map(descriptor, bytes, PROT_READ | PROT_WRITE, MAP_SHARED)
                     : nullptr;
  if (cause == 0) cause = errno;
  close(descriptor);
  if (!mapping)
    reject_file(folder, fmt::format("no room for a scratch file of {} bytes: {}", bytes,
                                    std::strerror(cause)));
  return mapping;
}

bool is_in_mapped_file(const void* address) {
  bool found = false;
  Mappings::all().for_each_part(address, 1, [&](void*, size_t) { found = true; });
  return found;
}

void release_mapped_pages(const void* first, uint64_t bytes) {
  Mappings::all().for_each_part(
      first, bytes, [](void* pages, size_t size) { madvise(pages, size, MADV_DONTNEED); });
}

void read_mapped_pages_ahead(const void* first, uint64_t bytes) {
  Mappings::all().for_each_part(
      first, bytes, [](void* pages, size_t size) { madvise(pages, size, MADV_WILLNEED); });
}

}  // namespace plumbline
