#include <H5Cpp.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "harness/base/text.h"
#include "harness/io/tensor_store.h"

namespace plumbline {
namespace {

// Reading a few rows at a time must not inflate a compressed chunk again for each of them.
constexpr size_t kChunkCacheBytes = size_t{256} << 20;
constexpr size_t kChunkCacheSlots = 12421;
constexpr size_t kMaxOpenDatasets = 8;
constexpr int kStepDepth = 2;  // of "steps/0/"

// The C++ API's exceptions say only which call failed. The cause is at the bottom of HDF5's error
// stack, which the next call clears, so it is kept here while this object lives.
class Hdf5Cause {
 public:
  Hdf5Cause() { H5Eset_auto2(H5E_DEFAULT, walk, &text); }
  Hdf5Cause(const Hdf5Cause&) = delete;
  Hdf5Cause& operator=(const Hdf5Cause&) = delete;
  ~Hdf5Cause() { H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr); }

  std::string text;

 private:
  static herr_t walk(hid_t stack, void* text) {
    return H5Ewalk2(stack, H5E_WALK_UPWARD, keep, text);
  }
  static herr_t keep(unsigned depth, const H5E_error2_t* error, void* text) {
    if (depth == 0 && error->desc != nullptr) *static_cast<std::string*>(text) = error->desc;
    return 0;
  }
};

// The type that an array is read in. HDF5 converts to it, slowly, from anything unusual.
ElementType hdf5_type(const H5::DataSet& dataset) {
  using enum ElementType::Kind;
  const H5T_class_t type_class = dataset.getTypeClass();
  if (type_class == H5T_INTEGER || type_class == H5T_ENUM) return {signed_int, 8};
  // As h5py saves ml_dtypes.bfloat16.
  if (type_class == H5T_OPAQUE && dataset.getDataType().getSize() == 2) return {brain_floating, 2};
  if (type_class != H5T_FLOAT) return {};
  const H5::FloatType type = dataset.getFloatType();
  size_t unused = 0;
  size_t exponent_bits = 0;
  size_t mantissa_bits = 0;
  type.getFields(unused, unused, exponent_bits, unused, mantissa_bits);
  if (type.getSize() == 2 && exponent_bits == 8 && mantissa_bits == 7) return {brain_floating, 2};
  if (type.getSize() == 2 && exponent_bits == 5 && mantissa_bits == 10) return {floating, 2};
  if (type.getSize() < 4) return {};
  return {floating, type.getSize() == 4 ? 4 : 8};
}

H5::DataType memory_type(const H5::DataSet& dataset, ElementType type) {
  if (!type.float_dtype()) return H5::IntType(H5::PredType::NATIVE_INT64);
  if (dataset.getTypeClass() == H5T_OPAQUE) return dataset.getDataType();
  H5::FloatType native;
  if (type.bytes == 2) {
    native.copy(dataset);
    native.setOrder(H5T_ORDER_LE);
  } else {
    native.copy(type.bytes == 4 ? H5::PredType::NATIVE_FLOAT : H5::PredType::NATIVE_DOUBLE);
  }
  return native;
}

std::vector<std::string> attribute_strings(const H5::Attribute& attribute, int64_t count) {
  const H5::StrType type = attribute.getStrType();
  std::vector<std::string> strings;
  if (type.isVariableStr()) {
    std::vector<char*> pointers(count);
    attribute.read(type, static_cast<void*>(pointers.data()));
    for (char* text : pointers) {
      strings.emplace_back(text != nullptr ? text : "");
      H5free_memory(text);
    }
    return strings;
  }
  const size_t size = type.getSize();
  std::string bytes(count * size, '\0');
  attribute.read(type, static_cast<void*>(bytes.data()));
  for (size_t at = 0; at < bytes.size(); at += size) {
    const std::string padded = bytes.substr(at, size);
    strings.push_back(padded.substr(0, padded.find('\0')));
  }
  return strings;
}

// Strings are joined by commas. What is neither those nor one number is not dropped, but gets a
// text that its reader will refuse.
std::string attribute_text(const H5::Attribute& attribute) {
  constexpr int64_t kMostStrings = 1024;
  const int64_t count = attribute.getSpace().getSimpleExtentNpoints();
  const H5T_class_t type_class = attribute.getTypeClass();
  if (count == 0) return "";
  if (type_class == H5T_STRING && count <= kMostStrings)
    return fmt::format("{}", fmt::join(attribute_strings(attribute, count), ","));
  if (count != 1 || (type_class != H5T_INTEGER && type_class != H5T_FLOAT)) return "array";
  double number = 0;
  attribute.read(H5::PredType::NATIVE_DOUBLE, &number);
  return fmt::to_string(without_nan_sign(number));
}

// Where HDF5's cause lies in the file's circumstances, and not in its bytes.
std::optional<std::string> hdf5_obstacle(const std::string& cause) {
  const auto says = [&](const char* words) { return cause.find(words) != std::string::npos; };
  if (says("unable to lock"))
    return "it is open for writing in another program, such as a notebook; close it there first";
  if (says("already open for write"))
    return "it is still open for writing, or its writer died before closing it";
  // A bad version of an object header is what any overwritten byte there gives.
  if (says("version") && !says("object header")) {
    return fmt::format(
        "its format is too new for the HDF5 {}.{} that Plumbline was built with; with h5py, write "
        "it with libver=('earliest', 'v110')",
        H5_VERS_MAJOR, H5_VERS_MINOR);
  }
  return std::nullopt;
}

// Selects the largest box that starts at element `first` and is a run of at most `count` elements.
H5::DataSpace select_run(const H5::DataSpace& space, const std::vector<int64_t>& shape,
                         int64_t first, int64_t count) {
  std::vector<hsize_t> start(shape.size());
  std::vector<hsize_t> extent(shape.size(), 1);
  bool inner_axes_whole = true;
  for (size_t axis = shape.size(); axis-- > 0;) {
    const int64_t index = first % shape[axis];
    start[axis] = index;
    if (inner_axes_whole) {
      const int64_t run = std::min(count, shape[axis] - index);
      extent[axis] = run;
      inner_axes_whole = run == shape[axis];
      count /= shape[axis];
    }
    first /= shape[axis];
  }
  if (!shape.empty()) space.selectHyperslab(H5S_SELECT_SET, extent.data(), start.data());
  return {static_cast<int>(extent.size()), extent.data()};
}

// By default HDF5 keeps some 8 kB for every dataset that it has seen, up to hundreds of megabytes.
void limit_metadata_cache(const H5::FileAccPropList& access) {
  H5AC_cache_config_t cache{.version = H5AC__CURR_CACHE_CONFIG_VERSION};
  H5Pget_mdc_config(access.getId(), &cache);
  cache.set_initial_size = true;
  cache.min_size = cache.initial_size = cache.max_size = size_t{128} << 10;
  H5Pset_mdc_config(access.getId(), &cache);
}

class Hdf5Store final : public TensorStore {
 public:
  explicit Hdf5Store(const std::filesystem::path& path) : path_(path) {
    guarded("truncated or damaged", [&] {
      H5::FileAccPropList access;
      access.setCache(0, kChunkCacheSlots, kChunkCacheBytes, 1.0);
      limit_metadata_cache(access);
      file_.openFile(path.string(), H5F_ACC_RDONLY, access);
      const H5::Group root = file_.openGroup("/");
      for (int index = 0; index < root.getNumAttrs(); ++index) {
        const H5::Attribute attribute = root.openAttribute(static_cast<unsigned>(index));
        attributes[attribute.getName()] = attribute_text(attribute);
      }
      list(root, "", 0);
    });
  }

  std::vector<double> read(const std::string& name, int64_t first, int64_t count) const override {
    const StoredArray& array = arrays.at(name);
    std::vector<char> bytes(count * array.type.bytes);
    guarded("cannot read " + name, [&] {
      if (!open_.contains(name)) {
        if (open_.size() == kMaxOpenDatasets) open_.clear();
        open_.emplace(name, file_.openDataSet(name));
      }
      const H5::DataSet& dataset = open_.at(name);
      require_filters(name, dataset);
      const H5::DataType type = memory_type(dataset, array.type);
      for (int64_t done = 0; done < count;) {
        const H5::DataSpace stored = dataset.getSpace();
        const H5::DataSpace run = select_run(stored, array.shape, first + done, count - done);
        dataset.read(&bytes[done * array.type.bytes], type, run, stored);
        done += run.getSimpleExtentNpoints();
      }
    });
    return array.type.decode(bytes.data(), count);
  }

 private:
  void guarded(const std::string& what, const auto& work) const {
    const Hdf5Cause cause;
    try {
      work();
    } catch (const H5::Exception& error) {
      reject_file(path_, fmt::format("{} (HDF5: {})", hdf5_obstacle(cause.text).value_or(what),
                                     cause.text.empty() ? error.getDetailMsg() : cause.text));
    }
  }

  void require_filters(const std::string& name, const H5::DataSet& dataset) const {
    if (H5Pall_filters_avail(dataset.getCreatePlist().getId()) > 0) return;
    reject_file(path_, name + " is compressed in a way that HDF5 here cannot undo; use gzip");
  }

  void list(const H5::Group& group, const std::string& prefix, int depth) {
    // One pass: asking for the links by index would take time quadratic in their number.
    std::vector<std::string> names;
    const auto keep = [](hid_t, const char* name, const H5L_info_t*, void* list) {
      static_cast<std::vector<std::string>*>(list)->emplace_back(name);
      return herr_t{0};
    };
    // Inside a step HDF5 does the descent, since it knows which groups it has been in.
    const hid_t id = group.getId();
    if ((depth < kStepDepth ? H5Literate(id, H5_INDEX_NAME, H5_ITER_NATIVE, nullptr, keep, &names)
                            : H5Lvisit(id, H5_INDEX_NAME, H5_ITER_NATIVE, keep, &names)) < 0) {
      throw H5::GroupIException("H5Literate", "cannot list " + prefix);
    }
    if (depth == kStepDepth && prefix.starts_with("steps/")) steps.push_back(prefix);
    for (const std::string& name : names) {
      const H5O_type_t kind = group.childObjType(name);
      if (kind == H5O_TYPE_GROUP && depth < kStepDepth) {
        list(group.openGroup(name), prefix + name + "/", depth + 1);
      } else if (kind == H5O_TYPE_DATASET) {
        const H5::DataSet dataset = group.openDataSet(name);
        const H5::DataSpace space = dataset.getSpace();
        std::vector<hsize_t> shape(space.getSimpleExtentNdims());
        space.getSimpleExtentDims(shape.data());
        if (space.getSimpleExtentType() == H5S_NULL) shape = {0};
        arrays[prefix + name] = {hdf5_type(dataset), {shape.begin(), shape.end()}};
      }
    }
  }

  std::filesystem::path path_;
  H5::H5File file_;
  mutable std::map<std::string, H5::DataSet> open_;  // a chunk cache lives as long as its dataset
};

}  // namespace

std::unique_ptr<TensorStore> open_hdf5_store(const std::filesystem::path& file) {
  return std::make_unique<Hdf5Store>(file);
}

}  // namespace plumbline
