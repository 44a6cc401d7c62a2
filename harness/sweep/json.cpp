#include "harness/sweep/json.h"

#include <fmt/format.h>

#include <algorithm>
#include <boost/preprocessor/seq/for_each.hpp>
#include <boost/preprocessor/stringize.hpp>
#include <boost/preprocessor/variadic/to_seq.hpp>
#include <cmath>

#include "harness/base/input_error.h"
#include "harness/cases/workload_spec.h"

namespace plumbline {

void to_json(ResultJson& json, const Ratio& ratio);
void from_json(const ResultJson& json, Ratio& ratio);
void to_json(ResultJson& json, const OpResult& op);
void from_json(const ResultJson& json, OpResult& op);
void from_json(const ResultJson& json, Judgement& judgement);

namespace {

// Each struct lists its keys once, for a FieldWriter or a FieldReader to visit. FIELDS lists
// members under their own names, so renaming one changes the format.
#define FIELD(step, owner, name) field(BOOST_PP_STRINGIZE(name), (owner).name);
#define FIELDS(owner, ...) \
  BOOST_PP_SEQ_FOR_EACH(FIELD, owner, BOOST_PP_VARIADIC_TO_SEQ(__VA_ARGS__))

struct FieldWriter {
  ResultJson& json;

  void operator()(const char* key, const auto& value) const { json[key] = value; }
  void operator()(const char* key, const std::string& value) const {
    json[key] = value.empty() ? ResultJson() : ResultJson(value);
  }
  template <class T>
  void operator()(const char* key, const std::optional<T>& value) const {
    json[key] = value ? ResultJson(*value) : ResultJson();
  }
};

// A key that is absent or null keeps its default.
struct FieldReader {
  const ResultJson& json;

  const ResultJson* find(std::string_view key) const {
    if (!json.is_object()) return nullptr;
    for (const auto& [name, value] : json.get_ref<const ResultJson::object_t&>()) {
      if (name == key) return value.is_null() ? nullptr : &value;
    }
    return nullptr;
  }
  bool has(const char* key) const { return find(key) != nullptr; }

  void operator()(const char* key, auto& value) const {
    try {
      if (const ResultJson* found = find(key)) found->get_to(value);
    } catch (const ResultJson::type_error&) {
      throw InputError(fmt::format("'{}' has the wrong type ({})", key, json[key].type_name()));
    }
  }
  template <class T>
  void operator()(const char* key, std::optional<T>& value) const {
    if (has(key)) (*this)(key, value.emplace());
  }

  std::string required(const char* key) const {
    if (!has(key)) throw InputError(fmt::format("'{}' is missing", key));
    std::string text;
    (*this)(key, text);
    return text;
  }

  template <class Enum>
  Enum choice(const char* key, std::span<const std::string_view> names) const {
    const std::string name = required(key);
    const auto found = std::ranges::find(names, name);
    if (found == names.end())
      throw InputError(unknown_name(key, name, {names.begin(), names.end()}));
    return static_cast<Enum>(found - names.begin());
  }
};

void ratio_fields(auto& ratio, const auto& field) { FIELDS(ratio, estimate, low, high); }

void op_fields(auto& op, const auto& field) { FIELDS(op, name, kernel, median_s, flops, bytes); }

void judgement_fields(auto& judgement, const auto& field) {
  FIELDS(judgement, reason, time_ratio, measurements);
}

void timing_fields(auto& timing, const auto& field) {
  FIELDS(timing, median_s, spread, bound, roofline_fraction);
  field("memory_roof", timing.roofs.memory);
  field("roof_bytes_per_s", timing.roofs.bytes_per_s);
  field("roof_flops_per_s", timing.roofs.flops_per_s);
  FIELDS(timing, flags, speedup_over, speedup, ops, compute_s, communication_s, calls_per_sample,
         samples_s);
}

void case_fields(auto& result, const auto& field) {
  FIELDS(result, reason, causes, batch_invariant, replay, error_over_budget, rows, judged_rows,
         screened_rows, rounding, kernel, device, peer, index, flops, bytes, state_bytes,
         cache_error, gate);
}

void count_fields(auto& counts, const auto& field) {
  FIELDS(counts, kernel, launches, blocks, global_bytes, distinct_bytes, asynchronous_bytes,
         uncoalesced_sectors, uncoalesced_at, bank_conflicts, bank_conflicts_at, tensor_flops,
         other_flops, threads, shared_bytes, registers, spill_bytes, occupancy);
}

void context_fields(auto& context, const auto& field) {
  FIELDS(context, date, host_name, cpu, num_cpus, threads, devices, backends, asked_for, compiler,
         version, commit, seed, command, timed, run_id, sweep_id);
  field("shard_index", context.shard.index);
  field("shard_count", context.shard.count);
  field("complete", context.complete);
}

}  // namespace

std::string json_text(const ResultJson& json, int indent) {
  return json.dump(indent, ' ', false, ResultJson::error_handler_t::replace);
}

// With a callback, the parser searches a list after each object that it adds. So the long one is
// kept empty until the end.
ResultJson parse_stored_json(std::string_view text, const std::string& long_list,
                             const std::string& unwanted) {
  using Event = ResultJson::parse_event_t;
  std::string key;
  ResultJson::array_t items;
  ResultJson json = ResultJson::parse(text, [&](int depth, Event event, ResultJson& value) {
    if (depth > 32) throw InputError("not a Plumbline result: it is nested too deeply");
    if (depth == 1 && event == Event::key) return value.get_to(key) != unwanted;
    if (depth != 2 || event != Event::object_end || key != long_list) return true;
    items.push_back(std::move(value));
    return false;
  });
  if (json.contains(long_list) && json[long_list].is_array()) {
    for (ResultJson& item : items) json[long_list].push_back(std::move(item));
  }
  return json;
}

void to_json(ResultJson& json, const Ratio& ratio) { ratio_fields(ratio, FieldWriter{json}); }
void from_json(const ResultJson& json, Ratio& ratio) { ratio_fields(ratio, FieldReader{json}); }
void to_json(ResultJson& json, const OpResult& op) { op_fields(op, FieldWriter{json}); }
void from_json(const ResultJson& json, OpResult& op) { op_fields(op, FieldReader{json}); }

void emulator::to_json(ResultJson& json, const KernelCounts& counts) {
  count_fields(counts, FieldWriter{json});
}
void emulator::from_json(const ResultJson& json, KernelCounts& counts) {
  count_fields(counts, FieldReader{json});
}

void to_json(ResultJson& json, const Judgement& judgement) {
  json["verdict"] = name_of(judgement.change);
  judgement_fields(judgement, FieldWriter{json});
}

void from_json(const ResultJson& json, Judgement& judgement) {
  const FieldReader reader{json};
  judgement.change = reader.choice<Change>("verdict", kChangeNames);
  judgement_fields(judgement, reader);
}

void to_json(ResultJson& json, const Case& c) {
  json["suite"] = c.suite;
  json["workload"] = c.workload;
  ResultJson& params = json["params"] = ResultJson::object();
  for (const auto& param : c.params) {
    std::visit([&](const auto& value) { params[param.first] = value; }, param.second);
  }
}

void from_json(const ResultJson& json, Case& c) {
  const FieldReader reader{json};
  c.suite = reader.required("suite");
  reader("workload", c.workload);
  if (!reader.has("params") || !json["params"].is_object()) throw InputError("'params' is missing");
  for (const auto& [axis, value] : json["params"].items()) {
    if (value.is_string()) {
      c.params.emplace_back(axis, value.get<std::string>());
    } else if (value.is_number() && std::abs(value.get<double>()) < 0x1p62) {
      c.params.emplace_back(axis, value.get<int64_t>());
    } else {
      throw InputError(fmt::format("the axis '{}' is neither text nor a size", axis));
    }
  }
  // JSON objects have no order, and tools sort them; a case's name must not depend on that.
  const auto workload = std::ranges::find(workload_specs(), c.workload, &WorkloadSpec::name);
  if (workload == workload_specs().end()) return;
  std::ranges::stable_sort(c.params, {}, [&](const auto& param) {
    return std::ranges::find(workload->axes, param.first, &AxisSpec::name);
  });
}

void to_json(ResultJson& json, const CaseResult& result) {
  to_json(json, result.spec);
  json["backend"] = result.backend;
  json["status"] = name_of(result.status);
  case_fields(result, FieldWriter{json});
  if (!result.counts.empty()) json["counts"] = result.counts;
  if (result.timing) timing_fields(*result.timing, FieldWriter{json});
}

void from_json(const ResultJson& json, CaseResult& result) {
  const FieldReader reader{json};
  from_json(json, result.spec);
  result.backend = reader.required("backend");
  result.status = reader.choice<Status>("status", kStatusNames);
  case_fields(result, reader);
  reader("counts", result.counts);
  if (!reader.has("median_s")) return;
  Timing& timing = result.timing.emplace();
  timing_fields(timing, reader);
  if (timing.median_s <= 0) throw InputError("'median_s' must be above zero");
}

void to_json(ResultJson& json, const RunContext& context) {
  context_fields(context, FieldWriter{json});
}

void from_json(const ResultJson& json, RunContext& context) {
  context_fields(context, FieldReader{json});
  if (context.shard.index < 1 || context.shard.index > context.shard.count ||
      context.shard.count > kMaxCases) {
    throw InputError("'shard_index' must be from 1 to 'shard_count'");
  }
}

}  // namespace plumbline
