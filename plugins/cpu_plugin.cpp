#include "harness/backends/built_in.h"
#include "harness/backends/plugin_export.h"

const PlumblinePlugin* plumbline_plugin() {
  return plumbline::export_as_plugin("cpu-plugin", plumbline::make_cpu_backend);
}
