// For each source file, nvcc writes a constructor that registers its kernels and variables.

#include <list>

#include "kernels/emulator/binary/fatbin.h"
#include "kernels/emulator/cudart/api.h"

namespace plumbline::emulator {
namespace {

struct FatbinWrapper {
  int32_t magic, version;
  const char* fatbin;
};

struct SourceFile {
  const char* fatbin;
  std::map<int, std::unique_ptr<Module>> modules;  // by architecture

  Module& module(const Chip& chip) {
    std::unique_ptr<Module>& made = modules[chip.arch];
    if (!made) made = module_of_fatbin(chip, fatbin);
    return *made;
  }
};

struct Registered {
  SourceFile* file;
  const char* name;
  size_t bytes = 0;
  std::optional<int64_t> shared_opt_in;
};

struct Registry {
  std::list<SourceFile> files;
  std::map<const void*, Registered> by_host_address;
};

Registry& registry() {
  static Registry& all = *new Registry;
  return all;
}

Registered& registered(const void* host_address) {
  const auto found = registry().by_host_address.find(host_address);
  if (found == registry().by_host_address.end()) {
    throw Refusal("the CUDA runtime is given an address that is no kernel's and no variable's");
  }
  return found->second;
}

}  // namespace

const Program& registered_kernel(const Chip& chip, const void* function) {
  const Registered& kernel = registered(function);
  return kernel.file->module(chip).kernel(kernel.name);
}

std::vector<const Module*> registered_modules(const Chip& chip) {
  std::vector<const Module*> modules;
  for (SourceFile& file : registry().files) modules.push_back(&file.module(chip));
  return modules;
}

DeviceVariable registered_variable(const void* shadow) {
  const Registered& variable = registered(shadow);
  const uint64_t address = variable.file->module(runtime_state().chip).address_of(variable.name);
  return {std::bit_cast<std::byte*>(address), variable.bytes};
}

std::optional<int64_t>& shared_opt_in(const void* function) {
  return registered(function).shared_opt_in;
}

// These have their own names, for the kernels that are linked with the emulator.
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" {

void* __cudaRegisterFatBinary(const void* wrapper) {
  const char* fatbin = static_cast<const FatbinWrapper*>(wrapper)->fatbin;
  return &registry().files.emplace_back(SourceFile{fatbin});
}

void __cudaRegisterFunction(void* file, const void* function, char* /*symbol*/, const char* name) {
  registry().by_host_address[function] = {static_cast<SourceFile*>(file), name};
}

void __cudaRegisterVar(void* file, const void* shadow, char* /*symbol*/, const char* name,
                       int /*external*/, size_t bytes) {
  registry().by_host_address[shadow] = {static_cast<SourceFile*>(file), name, bytes};
}

void __cudaRegisterFatBinaryEnd() {}
void __cudaUnregisterFatBinary() {}
char __cudaInitModule() { return 1; }

cudaError_t __cudaGetKernel(const void** kernel, const void* function) {
  *kernel = function;
  return cudaSuccess;
}
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

void add_registration_functions(RuntimeFunctions& functions) {
  functions.add_unguarded("__cudaRegisterFatBinary", __cudaRegisterFatBinary);
  functions.add_unguarded("__cudaRegisterFunction", __cudaRegisterFunction);
  functions.add_unguarded("__cudaRegisterVar", __cudaRegisterVar);
  functions.add_unguarded("__cudaRegisterFatBinaryEnd", __cudaRegisterFatBinaryEnd);
  functions.add_unguarded("__cudaUnregisterFatBinary", __cudaUnregisterFatBinary);
  functions.add_unguarded("__cudaInitModule", __cudaInitModule);
  functions.add_unguarded("__cudaGetKernel cudaGetKernel", __cudaGetKernel);
}

}  // namespace plumbline::emulator
