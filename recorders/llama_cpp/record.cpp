// Runs a prompt and a few greedy steps through llama.cpp, and records them.

#include <ggml-cpp.h>
#include <llama-cpp.h>

#include <CLI/CLI.hpp>
#include <iostream>
#include <thread>

#include "plumbline_llama.h"

namespace {

struct Flags {
  std::string model, prompt, file, out, rounding, lora, control_vector;
  std::vector<llama_token> tokens;
  int steps = 4;
  bool all_logits = false, no_repack = false, verbose = false;
  llama_model_params loading = llama_model_default_params();
  llama_context_params context = llama_context_default_params();
};

// CLI11 has no short names of several letters.
std::vector<std::string> with_long_names(int count, char** arguments) {
  const std::map<std::string, std::string> kLong = {
      {"-ub", "--ubatch-size"},   {"-fa", "--flash-attn"},    {"-ctk", "--cache-type-k"},
      {"-ctv", "--cache-type-v"}, {"-ngl", "--n-gpu-layers"}, {"-nr", "--no-repack"}};
  std::vector<std::string> reversed;
  for (int i = count - 1; i > 0; --i)
    reversed.push_back(kLong.count(arguments[i]) > 0 ? kLong.at(arguments[i]) : arguments[i]);
  return reversed;
}

void declare(CLI::App& app, Flags& flags) {
  llama_context_params& context = flags.context;
  context.n_ctx = 0;
  context.n_threads = static_cast<int32_t>(std::max(std::thread::hardware_concurrency(), 1U));
  app.add_option("-m,--model", flags.model, "A GGUF")->required()->check(CLI::ExistingFile);
  app.add_option("-o,--out", flags.out, "The dump, a new folder")->required();
  auto* prompt = app.add_option_group("Prompt")->require_option(1);
  prompt->add_option("-p,--prompt", flags.prompt, "Text, with no chat template");
  prompt->add_option("-f,--file", flags.file, "A file of it")->check(CLI::ExistingFile);
  prompt->add_option("--tokens", flags.tokens, "Token ids")->delimiter(',');
  app.add_option("-n,--n-predict,--predict", flags.steps, "Decode steps (default 4)")
      ->check(CLI::Range(0, 1 << 20));
  app.add_option("-c,--ctx-size", context.n_ctx, "The default is what the run needs");
  app.add_option("-b,--batch-size", context.n_batch)->check(CLI::Range(1, 1 << 20));
  app.add_option("--ubatch-size", context.n_ubatch, "Or -ub")->check(CLI::Range(1, 1 << 20));
  app.add_option("-t,--threads", context.n_threads)->check(CLI::Range(1, 512));
  const std::map<std::string, llama_flash_attn_type> modes = {
      {"on", LLAMA_FLASH_ATTN_TYPE_ENABLED},
      {"off", LLAMA_FLASH_ATTN_TYPE_DISABLED},
      {"auto", LLAMA_FLASH_ATTN_TYPE_AUTO}};
  const std::map<std::string, ggml_type> types = {{"f32", GGML_TYPE_F32},
                                                  {"f16", GGML_TYPE_F16},
                                                  {"bf16", GGML_TYPE_BF16},
                                                  {"q8_0", GGML_TYPE_Q8_0},
                                                  {"q4_0", GGML_TYPE_Q4_0}};
  const auto choose = [&](const char* name, auto& field, const auto& choices, const char* help) {
    app.add_option_function<std::string>(
           name, [&field, choices](const std::string& word) { field = choices.at(word); }, help)
        ->check(CLI::IsMember(choices));
  };
  choose("--flash-attn", context.flash_attn_type, modes, "Or -fa");
  choose("--cache-type-k", context.type_k, types, "Or -ctk");
  choose("--cache-type-v", context.type_v, types, "Or -ctv");
  app.add_option("--n-gpu-layers,--gpu-layers", flags.loading.n_gpu_layers, "Or -ngl");
  app.add_option("--lora", flags.lora, "A GGUF adapter")->check(CLI::ExistingFile);
  app.add_option("--control-vector", flags.control_vector, "A GGUF of directions")
      ->check(CLI::ExistingFile);
  app.add_flag("--no-repack", flags.no_repack, "Or -nr");
  app.add_flag("--all-logits", flags.all_logits, "Not only those of each micro-batch's last token");
  app.add_option("--rounding", flags.rounding, "More rounding points to declare");
  app.add_flag("-v,--verbose", flags.verbose, "Show llama.cpp's log");
}

std::vector<llama_token> prompt_tokens(Flags flags, const llama_vocab* vocab) {
  if (flags.tokens.empty()) {
    if (llama_vocab_type(vocab) == LLAMA_VOCAB_TYPE_NONE)
      throw std::runtime_error("the model has no tokenizer; give --tokens");
    if (std::ifstream file(flags.file, std::ios::binary); file)
      flags.prompt.assign(std::istreambuf_iterator<char>(file), {});
    const auto tokenize = [&] {
      return llama_tokenize(vocab, flags.prompt.data(), static_cast<int32_t>(flags.prompt.size()),
                            flags.tokens.data(), static_cast<int32_t>(flags.tokens.size()), true,
                            true);
    };
    flags.tokens.resize(-tokenize());
    tokenize();
  }
  if (flags.tokens.empty()) throw std::runtime_error("the prompt has no tokens");
  for (const llama_token token : flags.tokens) {
    if (token < 0 || token >= llama_vocab_n_tokens(vocab))
      throw std::runtime_error("token " + std::to_string(token) + " is outside the vocabulary");
  }
  return flags.tokens;
}

// The last layer runs only for the rows that want logits, so each micro-batch asks for one.
void decode(llama_context* context, std::vector<llama_token> tokens, bool all_logits) {
  const size_t most = llama_n_batch(context);
  for (size_t first = 0; first < tokens.size(); first += most) {
    std::vector<int8_t> logits(std::min(most, tokens.size() - first));
    for (size_t i = 0; i < logits.size(); ++i)
      logits[i] = all_logits || (i + 1) % llama_n_ubatch(context) == 0 || i + 1 == logits.size();
    llama_batch batch = llama_batch_get_one(&tokens[first], static_cast<int32_t>(logits.size()));
    batch.logits = logits.data();
    if (llama_decode(context, batch) != 0)
      throw std::runtime_error("llama.cpp could not decode a batch");
  }
}

// llama.cpp takes the directions of all layers but the first, end to end.
void steer(llama_context* context, const std::string& path) {
  const llama_model* model = llama_get_model(context);
  const int32_t width = llama_model_n_embd(model), layers = llama_model_n_layer(model);
  ggml_context* tensors = nullptr;
  const gguf_context_ptr file(gguf_init_from_file(path.c_str(), {false, &tensors}));
  if (!file) throw std::runtime_error(path + ": llama.cpp cannot load it");
  const ggml_context_ptr owner(tensors);
  std::vector<float> directions;
  for (int32_t layer = 1; layer < layers; ++layer) {
    const ggml_tensor* own =
        ggml_get_tensor(tensors, ("direction." + std::to_string(layer)).c_str());
    directions.resize(directions.size() + width);
    if (own == nullptr) continue;
    if (own->type != GGML_TYPE_F32 || ggml_nelements(own) != width)
      throw std::runtime_error(path + ": it is a control vector of another model");
    std::copy_n(static_cast<const float*>(own->data), width, directions.end() - width);
  }
  llama_set_adapter_cvec(context, directions.data(), directions.size(), width, 1, layers);
}

void record(Flags flags, const std::filesystem::path& folder) {
  flags.loading.use_extra_bufts = !flags.no_repack;
  const llama_model_ptr model(llama_model_load_from_file(flags.model.c_str(), flags.loading));
  if (!model) throw std::runtime_error(flags.model + ": llama.cpp cannot load it");
  const llama_vocab* vocab = llama_model_get_vocab(model.get());
  std::vector<llama_token> tokens = prompt_tokens(flags, vocab);
  flags.context.n_threads_batch = flags.context.n_threads;
  if (flags.context.n_ctx == 0)
    flags.context.n_ctx = static_cast<uint32_t>(tokens.size()) + flags.steps;

  plumbline::LlamaRecorder recorder(folder, flags.context, flags.rounding);
  const llama_context_ptr context(llama_init_from_model(model.get(), flags.context));
  if (!context) throw std::runtime_error("llama.cpp cannot make a context of these settings");
  if (!flags.control_vector.empty()) steer(context.get(), flags.control_vector);
  if (!flags.lora.empty()) {
    llama_adapter_lora* adapter = llama_adapter_lora_init(model.get(), flags.lora.c_str());
    if (adapter == nullptr) throw std::runtime_error(flags.lora + ": llama.cpp cannot load it");
    float scale = 1;
    llama_set_adapters_lora(context.get(), &adapter, 1, &scale);
  }
  for (int step = 0; step <= flags.steps; ++step) {
    decode(context.get(), tokens, flags.all_logits);
    recorder.finish();
    const float* logits = llama_get_logits_ith(context.get(), -1);
    tokens = {static_cast<llama_token>(
        std::max_element(logits, logits + llama_vocab_n_tokens(vocab)) - logits)};
  }
}

// The dump appears whole, or not at all.
void record_whole(const Flags& flags) {
  const std::filesystem::path out = (std::filesystem::absolute(flags.out) / "").parent_path();
  const std::filesystem::path partial = out.string() + ".partial";
  for (const std::filesystem::path& path : {out, partial}) {
    if (exists(path) && !(is_directory(path) && is_empty(path)))
      throw std::runtime_error(path.string() + ": it is there already");
  }
  try {
    record(flags, partial);
    std::filesystem::rename(partial, out);
  } catch (const std::exception&) {
    std::filesystem::remove_all(partial);
    throw;
  }
}

}  // namespace

int main(int count, char** arguments) {
  CLI::App app("Record llama.cpp for `bench verify`, with its own defaults", "llama-record");
  Flags flags;
  declare(app, flags);
  try {
    app.parse(with_long_names(count, arguments));
    if (!flags.verbose) {
      llama_log_set([](ggml_log_level level, const char* text,
                       void*) { std::cerr << (level == GGML_LOG_LEVEL_ERROR ? text : ""); },
                    nullptr);
    }
    ggml_backend_load_all();
    record_whole(flags);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  } catch (const std::exception& error) {
    std::cerr << "llama-record: " << error.what() << '\n';
    return 2;
  }
}
