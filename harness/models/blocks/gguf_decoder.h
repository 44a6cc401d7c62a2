#pragma once

// A decoder from a GGUF. Its settings are put in config.json's words, for the family to read as
// usual, and are taken as llama.cpp takes them.

#include <map>
#include <nlohmann/json.hpp>

#include "harness/io/gguf.h"
#include "harness/models/blocks/decoder.h"

namespace plumbline {

struct GgufLayout {
  // From a module's path, less its layer's, to GGUF's name; or the same of a whole tensor's name.
  std::map<std::string, std::string> names;
  // Each head's rows of Q and K have the two of a RoPE pair side by side.
  bool interleaved = false;

  bool interleaves(const std::string& tensor) const {
    return interleaved && (tensor.find(".self_attn.q_proj.") != std::string::npos ||
                           tensor.find(".self_attn.k_proj.") != std::string::npos);
  }
};

std::map<std::string, std::string> shared_gguf_names();
std::string name_in_gguf(const GgufLayout& layout, const std::string& name);

// Its getters take a key without the architecture before it, and throw InputError naming that.
class GgufDecoder {
 public:
  // Fills in what all decoders share.
  explicit GgufDecoder(const Gguf& file);

  bool has(const std::string& key) const { return settings_.has(prefix_ + key); }
  int64_t integer(const std::string& key, std::optional<int64_t> fallback = {}) const;
  double number(const std::string& key, std::optional<double> fallback = {}) const;
  // One for each layer, where the file may have one for all.
  std::vector<int64_t> by_layer(const std::string& key) const;
  [[noreturn]] void reject(const std::string& key, const std::string& cause) const;
  bool has_tensor(const std::string& name) const { return file_.arrays.contains(name); }
  int64_t rows_of(const std::string& tensor) const { return file_.array(tensor).shape[0]; }

  // Sets sliding_window and layer_types. By default, the last of every `period` layers is full.
  void read_windows(int64_t period, std::optional<int64_t> default_window = {});
  void read_experts();
  // Gives the layers without a window the table of divisors for their frequencies, if there is one.
  void read_rope_table(DecoderConfig& config) const;

  template <class Config, class... Arguments>
  std::unique_ptr<Config> read(Arguments... arguments) const {
    auto config = std::make_unique<Config>(as_config(), arguments...);
    config->gguf = std::make_shared<GgufLayout>(layout);
    read_rope_table(*config);
    return config;
  }
  JsonObject as_config() const { return JsonObject::parse(keys.dump(), file_.shards[0]); }

  int64_t layers = 0;
  nlohmann::json keys;
  GgufLayout layout;

 private:
  nlohmann::json rope_parameters() const;

  const Gguf& file_;
  const JsonObject& settings_;
  std::string prefix_;
};

// For DecoderConfig's functions of these names.
void locate_in_gguf(const std::shared_ptr<const GgufLayout>& layout, StoredWeights& files);
std::vector<Weight> pieces_in_gguf(const DecoderConfig& config, const StoredWeights& files,
                                   const Value& weight);

}  // namespace plumbline
