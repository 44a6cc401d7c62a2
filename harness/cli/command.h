#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace CLI {
class App;
}

namespace plumbline {

inline constexpr int kExitOk = 0;
inline constexpr int kExitFailed = 1;     // wrong numbers, a kernel that errored, or a regression
inline constexpr int kExitCannotRun = 2;  // what an exception becomes

struct Invocation {
  std::vector<std::string> self_command;
  std::string command_line;  // as typed, for the results
  std::vector<std::string> args;
  bool is_worker = false;  // a supervisor runs this command, and watches its kernels
};

// Runs a command once its flags are parsed, and returns the exit code.
using Action = std::function<int(const Invocation&)>;

// Each declares its flags. The table in bench_main.cpp gives their names and examples.
Action sweep_command(CLI::App& app);
Action check_command(CLI::App& app);
Action verify_command(CLI::App& app);
Action generate_command(CLI::App& app);
Action embed_command(CLI::App& app);
Action cache_cost_command(CLI::App& app);
Action diff_command(CLI::App& app);
Action audit_command(CLI::App& app);
Action selftest_command(CLI::App& app);
Action compare_command(CLI::App& app);
Action list_command(CLI::App& app);
Action machine_command(CLI::App& app);
Action merge_command(CLI::App& app);
Action history_command(CLI::App& app);
Action report_command(CLI::App& app);

// Of a command that judges: 1 if it found a fault, else 2 if it left something unjudged, else 0.
// Prints the shortfall.
int exit_code(bool failed, const std::optional<std::string>& shortfall);

// Results go to stdout; everything else goes to stderr, as "bench: ...".
void print_result(const std::string& text);
void print_note(const std::string& text);
// Writes the JSON if --json named a file, and prints the text unless that file is stdout.
void publish(const std::string& json_path, const std::string& json, const std::string& text);

}  // namespace plumbline
