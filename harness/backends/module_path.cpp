#include "harness/backends/module_path.h"

#include <dlfcn.h>
#include <link.h>

namespace plumbline {

std::filesystem::path module_path(const char* file) {
  Dl_info holder{};
  link_map* object = nullptr;
  dladdr1(reinterpret_cast<void*>(&module_path), &holder, reinterpret_cast<void**>(&object),
          RTLD_DL_LINKMAP);
  // The main program has no name in the link map.
  const auto self =
      std::filesystem::canonical(*object->l_name == '\0' ? "/proc/self/exe" : object->l_name);
  return self.parent_path().parent_path() / "lib" / "plumbline" / file;
}

}  // namespace plumbline
