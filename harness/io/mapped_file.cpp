#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "harness/base/input_error.h"
#include "harness/io/tensor_store.h"

namespace plumbline {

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
  void* mapping = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, descriptor, 0);
  const int cause = errno;
  close(descriptor);
  if (mapping == MAP_FAILED) reject_file(path, std::strerror(cause));
  data_ = {static_cast<const char*>(mapping),
           [mapping, size = size_](const char*) { munmap(mapping, size); }};

  if (bytes().starts_with("version https://git-lfs")) {
    reject_file(path, "this is a git-LFS pointer, not the file itself; run `git lfs pull`");
  }
}

}  // namespace plumbline
