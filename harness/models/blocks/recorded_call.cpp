#include "harness/models/blocks/recorded_call.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

namespace plumbline {
namespace {

// Given labels and no ids, transformers moves them one place on, after the first token.
void show_shifted(DerivedStore& store, const std::string& path, const std::string& labels,
                  const ModelConfig& config) {
  const StoredArray& array = store.file().array(labels);
  const auto start = static_cast<double>(config.feed.value().token);
  const auto pad = static_cast<double>(std::max<int64_t>(config.padding_id, 0));
  const int64_t tokens = array.shape[1];
  store.make(path, array, array.shape[0], [=, &store](int64_t b) {
    std::vector<double> ids = store.file().read(labels, b * tokens, tokens);
    ids.pop_back();
    ids.insert(ids.begin(), start);
    std::ranges::replace(ids, -100.0, pad);
    return ids;
  });
}

void show_decoder_step(DerivedStore& store, const Checkpoint& decoder,
                       const std::filesystem::path& path, int64_t number, int64_t& past) {
  const TensorStore& file = store.file();
  const std::string step = places_of_step(number)[0];
  const auto argument = [&](const std::string& name, int place) {
    return find_in_step(file, number, {"kwargs." + name, fmt::format("args.{}", place)});
  };
  const std::optional<std::string> ids = argument("decoder_input_ids", 4);
  const std::optional<std::string> source =
      ids ? ids : find_in_step(file, number, {"kwargs.labels"});
  if (!source || file.array(*source).shape.size() != 2 || file.array(*source).elements() == 0)
    reject_file(path, fmt::format("call {} has no decoder_input_ids of [batch, tokens]", number));
  const int64_t batch = file.array(*source).shape[0], tokens = file.array(*source).shape[1];
  ids ? store.show(step + "input_ids", *ids)
      : show_shifted(store, step + "input_ids", *source, *decoder.config);

  // The recorder counts from the length of the cache, unless it has the encoder's positions.
  if (!argument("position_ids", 3) && file.arrays.contains(step + "position_ids") &&
      file.array(step + "position_ids").elements() > 0)
    past = static_cast<int64_t>(file.read(step + "position_ids", 0, 1)[0]);
  store.make_numbers(step + "position_ids", batch, tokens, static_cast<double>(past), 1);
  past += tokens;
  store.arrays.erase(step + "attention_mask");
  store.arrays.erase(step + "inputs_embeds");
  if (const auto positions = argument("decoder_position_ids", 6))
    store.show(step + "position_ids", *positions);
  if (const auto mask = argument("decoder_attention_mask", 5))
    store.show(step + "attention_mask", *mask);

  for (const Value& value : decoder.graph.values) {
    if (value.kind != ValueKind::activation || !value.recordable) continue;
    std::vector<std::string> names = decoder.config->names_in_dump(value.name);
    names.insert(names.begin(), value.name);
    if (const auto found = find_in_step(file, number, names))
      show_by_token(store, step + value.name, *found, decoder.graph, value, batch, tokens);
  }
}

}  // namespace

std::vector<std::string> places_of_step(int64_t step) {
  return {fmt::format("steps/{}/", step), fmt::format("calls/{}/before/", step),
          fmt::format("calls/{}/", step)};
}

std::optional<std::string> find_in_step(const TensorStore& store, int64_t step,
                                        const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    for (const std::string& place : places_of_step(step)) {
      if (store.arrays.contains(place + name)) return place + name;
    }
  }
  return std::nullopt;
}

std::vector<int64_t> step_numbers(const TensorStore& store) {
  constexpr std::string_view kSteps = "steps/";
  std::set<int64_t> numbers;
  for (const auto& [name, array] : store.arrays) {
    if (name.starts_with(kSteps)) numbers.insert(std::atoll(name.c_str() + kSteps.size()));
  }
  return {numbers.begin(), numbers.end()};
}

void show_by_token(DerivedStore& store, const std::string& path, const std::string& source,
                   const Graph& graph, const Value& value, int64_t batch, int64_t tokens) {
  store.show(path, source);
  const Node* node = graph.producer(&value - graph.values.data());
  const int64_t heads = node != nullptr && node->is_per_token() ? node->outputs[0].heads : 0;
  const StoredArray& array = store.file().array(source);
  // With as many heads as the step has tokens, the recorder has flattened the last two axes.
  const bool heads_first = array.shape.size() >= 3 && array.shape[1] == heads &&
                           (heads != tokens || array.shape.size() == 4);
  const bool by_recorder = store.file().arrays.contains("calls/0/call");
  if (by_recorder && heads_first && array.elements() == batch * tokens * value.features())
    store.show_transposed(path, source, {batch, heads, tokens}, {batch, tokens, value.features()});
}

std::unique_ptr<TensorStore> with_decoder_steps(const Checkpoint& decoder,
                                                const std::filesystem::path& path,
                                                std::unique_ptr<TensorStore> file) {
  auto store = std::make_unique<DerivedStore>(std::move(file));
  int64_t past = 0;
  for (const int64_t number : step_numbers(store->file())) {
    if (find_in_step(store->file(), number, {"call"}))
      show_decoder_step(*store, decoder, path, number, past);
  }
  return store;
}

}  // namespace plumbline
