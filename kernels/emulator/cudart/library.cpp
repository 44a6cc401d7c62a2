// A library registers its kernels as it loads, so its calls are redirected beforehand, in a copy.

#include <dlfcn.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <regex>
#include <sstream>

#include "kernels/emulator/binary/elf.h"
#include "kernels/emulator/cudart/api.h"

namespace plumbline::emulator {
namespace {

bool is_nvidias_library(const std::string& name) {
  static const std::regex kNames(
      "lib(cuda|cudart|cublas|cudnn|cufft|curand|cusolver|cusparse|nccl|nvrtc)(Lt)?\\.so.*");
  return std::regex_match(name, kNames);
}

bool is_nvidias_function(std::string_view name) {
  static const std::regex kNames(
      "(__cuda|cu(da|blas|dnn|fft|rand|solver|sparse)?|nccl|nvrtc)[A-Z]\\w*");
  return std::regex_match(name.begin(), name.end(), kNames);
}

// Each function that is not emulated gets a stub of its own, which knows its name.
constexpr size_t kMostStubs = 1024;
auto& stub_names = *new std::vector<std::string>;

cudaError_t refuse_call(size_t stub) {
  if (runtime_state().failure) return cudaErrorLaunchFailure;
  try {
    throw Refusal(fmt::format("it calls {}, which is not emulated", stub_names[stub]));
  } catch (const Refusal&) {
    return note_failure();
  }
}

template <size_t... kStubs>
constexpr auto make_stubs(std::index_sequence<kStubs...>) {
  return std::array<cudaError_t (*)(), sizeof...(kStubs)>{+[] { return refuse_call(kStubs); }...};
}

uint64_t replacement_of(std::string_view name) {
  if (void* function = runtime_functions().find(name)) return address_of(function);
  if (name.ends_with("String") || name.ends_with("Name")) {
    return reinterpret_cast<uint64_t>(+[] { return runtime_state().failure_text.c_str(); });
  }
  static constexpr auto kStubs = make_stubs(std::make_index_sequence<kMostStubs>());
  const size_t stub = std::ranges::find(stub_names, name) - stub_names.begin();
  if (stub == kMostStubs) throw Refusal("it uses too many of NVIDIA's functions");
  if (stub == stub_names.size()) stub_names.emplace_back(name);
  return reinterpret_cast<uint64_t>(kStubs[stub]);
}

class Library {
 public:
  explicit Library(const std::filesystem::path& file)
      : file_(file), bytes_(read_all(file)), elf_(bytes_) {}

  void* open() {
    const bool imports = redirect_imports();
    const bool holds_runtime = redirect_static_runtime();
    if (!imports && !holds_runtime && elf_.section(".nv_fatbin").sh_size > 0) {
      throw Refusal("its symbols are stripped; keep them, or link it with -cudart shared");
    }
    open_dependencies();
    // The descriptor stays open, since dlopen would take another file of its name for this one.
    const int copy = memfd_create(file_.filename().c_str(), MFD_CLOEXEC);
    if (write(copy, bytes_.data(), bytes_.size()) != std::ssize(bytes_)) throw std::bad_alloc();
    void* handle = dlopen(fmt::format("/proc/self/fd/{}", copy).c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle == nullptr) throw Refusal(fmt::format("cannot load it: {}", dlerror()));
    return handle;
  }

 private:
  static std::string read_all(const std::filesystem::path& file) {
    std::ostringstream bytes;
    bytes << std::ifstream(file, std::ios::binary).rdbuf();
    return std::move(bytes).str();
  }

  template <class T>
  void put(uint64_t offset, const T& value) {
    part_of(bytes_, offset, sizeof(T));
    std::memcpy(&bytes_[offset], &value, sizeof(T));
  }

  // The dynamic linker looks for no symbol that is local and absolute. Returns whether the runtime
  // is among the imports.
  bool redirect_imports() {
    const Elf64_Shdr table = elf_.section(".dynsym");
    uint64_t at = table.sh_offset;
    bool registers = false;
    for (const Elf64_Sym& symbol : elf_.entries<Elf64_Sym>(table)) {
      const std::string_view name = elf_.string_of(table, symbol.st_name);
      if (symbol.st_shndx == SHN_UNDEF && is_nvidias_function(name)) {
        put(at, Elf64_Sym{symbol.st_name, ELF64_ST_INFO(STB_LOCAL, STT_FUNC), STV_HIDDEN, SHN_ABS,
                          replacement_of(name)});
        registers |= name == "__cudaRegisterFatBinary";
      }
      at += sizeof(symbol);
    }
    return registers;
  }

  // Each of its functions starts with a jump. It is one object file, so a function of the user's
  // with a like name lies outside those that are known here.
  bool redirect_static_runtime() {
    const Elf64_Shdr table = elf_.section(".symtab"), text = elf_.section(".text");
    std::map<uint64_t, std::string_view> functions;
    for (const Elf64_Sym& symbol : elf_.entries<Elf64_Sym>(table)) {
      const std::string_view name = elf_.string_of(table, symbol.st_name);
      if (ELF64_ST_TYPE(symbol.st_info) == STT_FUNC && symbol.st_shndx != SHN_UNDEF &&
          is_nvidias_function(name)) {
        functions[symbol.st_value] = name;
      }
    }
    const auto is_known = [](const auto& each) { return runtime_functions().find(each.second); };
    const auto first = std::ranges::find_if(functions, is_known);
    if (first == functions.end()) return false;
    if (elf_.header().e_machine != EM_X86_64) throw Refusal("link it with -cudart shared");
    const auto end = std::find_if(functions.rbegin(), functions.rend(), is_known).base();
    for (auto function = first; function != end; ++function) {
      const uint64_t at = function->first - text.sh_addr + text.sh_offset;
      put<uint16_t>(at, 0xB848);  // mov rax, address
      put(at + 2, replacement_of(function->second));
      put<uint16_t>(at + 10, 0xE0FF);  // jmp rax
    }
    return true;
  }

  // NVIDIA's libraries are dropped: the empty name stands for the program itself. Those that lie
  // beside the file may hold kernels too, and the copy's $ORIGIN would not lead to them.
  void open_dependencies() {
    const Elf64_Shdr table = elf_.section(".dynamic");
    const std::vector<Elf64_Dyn> entries = elf_.entries<Elf64_Dyn>(table);
    std::string folders;
    for (const Elf64_Dyn& entry : entries) {
      if (entry.d_tag != DT_RUNPATH && entry.d_tag != DT_RPATH) continue;
      folders += std::string(elf_.string_of(table, entry.d_un.d_val)) + ':';
    }
    for (size_t i = 0; i < entries.size(); ++i) {
      if (entries[i].d_tag != DT_NEEDED) continue;
      const std::string name(elf_.string_of(table, entries[i].d_un.d_val));
      const std::optional<std::filesystem::path> own = find_in(folders, name);
      if (is_nvidias_library(name)) {
        put(table.sh_offset + i * sizeof(Elf64_Dyn), Elf64_Dyn{DT_NEEDED, {0}});
        drop_versions_of(name);
      } else if (own && dlopen(name.c_str(), RTLD_NOW | RTLD_NOLOAD) == nullptr) {
        open_dependency(*own);
      }
    }
  }

  std::optional<std::filesystem::path> find_in(const std::string& folders,
                                               const std::string& name) const {
    std::istringstream list(folders);
    for (std::string folder; std::getline(list, folder, ':');) {
      for (const std::string_view origin : {"$ORIGIN", "${ORIGIN}"}) {
        if (folder.starts_with(origin)) folder.replace(0, origin.size(), file_.parent_path());
      }
      if (std::filesystem::exists(folder.append("/").append(name))) return folder;
    }
    return std::nullopt;
  }

  // The dynamic linker then knows it by its SONAME.
  static void open_dependency(const std::filesystem::path& file) {
    Library dependency(file);
    if (dependency.elf_.section(".nv_fatbin").sh_size > 0) {
      dependency.open();
    } else {
      dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
    }
  }

  void drop_versions_of(std::string_view library) {
    const Elf64_Shdr table = elf_.section(".gnu.version_r");
    uint64_t at = table.sh_offset;
    for (uint32_t i = 0; i < table.sh_info; ++i) {
      auto needed = read_at<Elf64_Verneed>(bytes_, at);
      if (elf_.string_of(table, needed.vn_file) == library) {
        needed.vn_file = 0;
        put(at, needed);
        uint64_t version = at + needed.vn_aux;
        for (int each = 0; each < needed.vn_cnt; ++each) {
          put<uint16_t>(version + offsetof(Elf64_Vernaux, vna_flags), VER_FLG_WEAK);
          version += read_at<Elf64_Vernaux>(bytes_, version).vna_next;
        }
      }
      at += needed.vn_next;
    }
  }

  std::filesystem::path file_;
  std::string bytes_;
  Elf elf_;
};

}  // namespace

void* open_library(const std::filesystem::path& file) { return Library(file).open(); }

}  // namespace plumbline::emulator
