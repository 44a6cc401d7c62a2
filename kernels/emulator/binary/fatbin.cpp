#include "kernels/emulator/binary/fatbin.h"

#include <fmt/format.h>
#include <lz4.h>
#include <zstd.h>

#include "kernels/emulator/binary/elf.h"
#include "kernels/emulator/errors.h"

namespace plumbline::emulator {
namespace {

struct FatbinHeader {
  static constexpr uint32_t kMagic = 0xBA55ED50;

  uint32_t magic;
  uint16_t version, header_bytes;
  uint64_t bytes;  // of the entries after it
};

struct FatbinEntry {
  static constexpr uint16_t kPtx = 1, kCubin = 2;
  // The last marks code for one chip alone, as sm_90a is.
  static constexpr uint64_t kLz4 = 0x2000, kZstd = 0x8000, kExclusive = 0x100000;

  uint16_t kind, version;
  uint32_t header_bytes;
  uint64_t padded_bytes;
  uint32_t compressed_bytes;
  std::array<uint32_t, 2> options_and_version;
  int32_t arch;
  uint64_t name;
  uint64_t flags;
  uint64_t reserved;
  uint64_t whole_bytes;  // if it is compressed

  int rank() const { return 2 * arch + ((flags & kExclusive) != 0 ? 1 : 0); }
};

struct Image {
  FatbinEntry entry{};
  std::string_view bytes;
};

std::string unpacked(const Image& image) {
  const FatbinEntry& entry = image.entry;
  if ((entry.flags & (FatbinEntry::kLz4 | FatbinEntry::kZstd)) == 0)
    return std::string(image.bytes);
  if (entry.whole_bytes > 1 << 30) throw Refusal("the code of one source file is over 1 GiB");
  const std::string_view packed = part_of(image.bytes, 0, entry.compressed_bytes);
  std::string whole(entry.whole_bytes, '\0');
  const size_t count =
      (entry.flags & FatbinEntry::kZstd) != 0
          ? ZSTD_decompress(whole.data(), whole.size(), packed.data(), packed.size())
          : LZ4_decompress_safe(packed.data(), whole.data(), static_cast<int>(packed.size()),
                                static_cast<int>(whole.size()));
  if (count != whole.size()) throw Refusal("its compiled code cannot be decompressed");
  return whole;
}

}  // namespace

std::unique_ptr<Module> module_of_fatbin(const Chip& chip, const char* fatbin) {
  const auto header = read_at<FatbinHeader>({fatbin, sizeof(FatbinHeader)}, 0);
  if (header.magic != FatbinHeader::kMagic) throw Refusal("its compiled code is of no known kind");
  const std::string_view entries(fatbin + header.header_bytes, header.bytes);
  Image ptx, cubin;
  for (uint64_t at = 0; at < entries.size();) {
    const auto entry = read_at<FatbinEntry>(entries, at);
    at += std::max<uint64_t>(entry.header_bytes, sizeof(entry));
    const Image image = {entry, part_of(entries, at, entry.padded_bytes)};
    at += entry.padded_bytes;
    const bool may_be_older =
        entry.kind == FatbinEntry::kPtx && (entry.flags & FatbinEntry::kExclusive) == 0;
    if (entry.kind > FatbinEntry::kCubin || entry.arch > chip.arch ||
        (entry.arch < chip.arch && !may_be_older)) {
      continue;
    }
    Image& best = entry.kind == FatbinEntry::kPtx ? ptx : cubin;
    if (entry.rank() > best.entry.rank()) best = image;
  }
  if (ptx.bytes.empty()) {
    throw Refusal(fmt::format("it holds no PTX for the {}; build it with -arch=sm_{} and no -rdc",
                              chip.name, chip.arch == 90 ? "90a" : "80"));
  }
  std::string text = unpacked(ptx);
  text.resize(std::strlen(text.c_str()));
  return std::make_unique<Module>(chip, std::move(text), unpacked(cubin));
}

}  // namespace plumbline::emulator
