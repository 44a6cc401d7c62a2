#include "harness/cli/bench_main.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <iostream>

#include "harness/base/atomic_file.h"
#include "harness/base/input_error.h"
#include "harness/cli/command.h"
#include "harness/cli/flags.h"
#include "harness/report/text.h"
#include "harness/sweep/kernel_watch.h"
#include "harness/sweep/machine.h"
#include "harness/sweep/worker.h"
#include "harness/sweep/worker_process.h"

namespace plumbline {
namespace {

struct Command {
  std::string_view name;
  const char* summary;
  const char* example;
  Action (*declare)(CLI::App&);
  std::string_view out_files;  // what its --out writes
};

constexpr std::string_view kRunFiles = "results.json results.csv report.html";

// The first has no name: it is what `bench` does by itself.
constexpr std::array kCommands = {
    Command{"", "Check each case, time it, and place it on a measured roofline",
            "--suite gqa_decode --set kv_len=128..32768*4 --out results", sweep_command, kRunFiles},
    Command{"check", "Correctness only: edge shapes and probe inputs",
            "check --suite all --backend cpu", check_command, kRunFiles},
    Command{"verify", "Judge a dump of activations, and a back end on its inputs",
            "verify --model SmolLM2-135M --dump smol.h5 --out verdict", verify_command,
            "verify.json verify.html"},
    Command{"diff", "Two dumps side by side, without weights", "diff hf.h5 mine.h5", diff_command},
    Command{"audit", "Compare a GGUF's settings and weights with its source's",
            "audit --model smol.gguf --source SmolLM2-135M", audit_command},
    Command{"generate", "Run a whole model: tokens, speed, memory and share of the roof",
            "generate --model SmolLM2-135M --tokens 1,4093,198 --max-new-tokens 64",
            generate_command},
    Command{"embed", "Run an encoder: embeddings or logits, speed, memory and share of the roof",
            "embed --model DIR --pixels images.npz", embed_command},
    Command{"cache-cost", "What int8 and fp8 KV caches cost a model, in logit KL",
            "cache-cost --model SmolLM2-135M --tokens @text.ids", cache_cost_command},
    Command{"selftest", "Planted bugs caught and false alarms raised, beside the usual rules",
            "selftest --seeds 5 --all", selftest_command},
    Command{"compare", "Regression gate over two stored results", "compare old.json new.json",
            compare_command, "compare.json compare.html"},
    Command{"list", "Suites, axes, presets and back ends", "list --toml gqa_decode > mine.toml",
            list_command},
    Command{"machine", "The hardware and its measured roofs", "machine --threads 8",
            machine_command},
    Command{"merge", "Join the shards of a sweep", "merge shard-*.json --out results",
            merge_command, kRunFiles},
    Command{"history", "Keep runs in SQLite, find step changes and draw trends",
            "history runs.db --add results/results.json --out trends", history_command,
            "history.html"},
    Command{"report", "Draw a stored result again", "report results.json --out page",
            report_command, "results.json results.csv report.html verify.json verify.html"},
};

const Command& command_named(const std::string& name) {
  std::vector<std::string> known;
  for (const Command& command : kCommands) {
    if (command.name == name) return command;
    if (!command.name.empty()) known.emplace_back(command.name);
  }
  throw InputError(unknown_name("command", name, known));
}

std::string help_footer(const Command& chosen) {
  std::string text = fmt::format("Example:\n  bench {}", chosen.example);
  if (!chosen.name.empty()) return text;
  text += "\n\nOther commands, each with its own --help:";
  for (const Command& command : kCommands) {
    if (!command.name.empty())
      text += fmt::format("\n  bench {:<9} {}", command.name, command.summary);
  }
  return text +
         "\n\nExit codes: 0 all is well; 1 wrong, errored or regressed; 2 could not run, or judged "
         "nothing.";
}

int dispatch(Invocation invocation) {
  const std::vector<std::string>& args = invocation.args;
  for (const std::string& arg : args) invocation.command_line += ' ' + shell_word(arg);

  const bool named = !args.empty() && !args[0].starts_with('-');
  const Command& command = command_named(named ? args[0] : "");
  CLI::App app(command.summary, named ? "bench " + args[0] : "bench");
  app.footer(help_footer(command));
  app.set_version_flag("--version", "plumbline " + plumbline_release());
  const Action action = command.declare(app);
  if (args.empty()) {
    std::cerr << app.help();
    return kExitCannotRun;
  }
  try {
    app.parse(std::vector(args.rbegin(), args.rend() - (named ? 1 : 0)));
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    throw InputError(fmt::format("{} (see {} --help)", error.what(), app.get_name()));
  }
  refuse_overwrites(app, command.out_files);
  return action(invocation);
}

// Of the first result that could not be printed, or 0.
int stdout_error = 0;

int exit_code_after(const std::function<int()>& work) {
  int code = kExitCannotRun;
  // The next file to be opened would take the place of a closed stdout.
  stdout_error = fcntl(STDOUT_FILENO, F_GETFD) < 0 ? errno : 0;
  try {
    if (stdout_error == 0) code = work();
  } catch (const std::bad_alloc&) {
    print_note("not enough memory");
  } catch (const WorkerLost& lost) {
    print_note(lost.what());
    code = kExitFailed;
  } catch (const std::exception& error) {
    print_note(error.what());
  }
  print_result("");  // flushes what CLI11 printed
  if (stdout_error == 0) return code;
  std::cout.clear();
  print_note(
      fmt::format("cannot write to stdout: {}", std::strerror(std::exchange(stdout_error, 0))));
  return code == kExitOk ? kExitCannotRun : code;
}

}  // namespace

int exit_code(bool failed, const std::optional<std::string>& shortfall) {
  if (failed) return kExitFailed;
  if (!shortfall) return kExitOk;
  print_note(*shortfall);
  return kExitCannotRun;
}

void print_result(const std::string& text) {
  if (!(std::cout << text << std::flush) && stdout_error == 0)
    stdout_error = errno != 0 ? errno : EIO;
}

void print_note(const std::string& text) { std::cerr << "bench: " + printable(text) + '\n'; }

void publish(const std::string& json_path, const std::string& json, const std::string& text) {
  if (!json_path.empty()) write_atomically(json_path, json);
  if (json_path != "/dev/stdout") print_result(text);
}

int bench_main(const std::vector<std::string>& args, const std::vector<std::string>& self_command) {
  return exit_code_after([&] {
    if (args.empty() || args[0] != kWorkerArgument) return dispatch({self_command, "bench", args});
    if (args.size() == 1) return run_worker();
    const Invocation invocation{self_command, "bench", {args.begin() + 1, args.end()}, true};
    return serve_job([&] { return exit_code_after([&] { return dispatch(invocation); }); });
  });
}

}  // namespace plumbline
