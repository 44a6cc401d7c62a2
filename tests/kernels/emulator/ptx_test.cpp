#include <gmock/gmock.h>

#include <cstdlib>
#include <random>

#include "kernels/emulator/cudart/stand_in.h"
#include "kernels/emulator/errors.h"
#include "kernels/emulator/launch.h"
#include "kernels/emulator/module.h"
#include "tests/kernels/emulator/device_array.h"

namespace plumbline::emulator {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

std::string kernel_with(const std::string& body) {
  return ".version 8.0\n.target sm_80\n.address_size 64\n"
         ".entry k(.param .u64 out) {\n.reg .b32 %r<4>; .reg .b64 %rd<2>;\n"
         "ld.param.u64 %rd1, [out];\n" +
         body + "\n}\n";
}

TEST(Ptx, WhatIsMalformedOrNotEmulatedGetsAMessageWithItsLine) {
  const std::pair<std::string, const char*> refusals[] = {
      {"", "PTX line 1: expected PTX, which starts with .version"},
      {kernel_with("ret;").substr(0, 90), "PTX line 4: this brace is never closed"},
      {kernel_with("add.s32 %r1, %r2 %r3;"), "PTX line 7: expected ',' or ';', found '%r3'"},
      {kernel_with("add.s32 %r1, %r2;"), "PTX line 7: add.s32 has too few operands"},
      {kernel_with("add.s32 %r1, %r2, %r4;"), "%r4 is not declared"},
      {kernel_with("bra nowhere;"), "nowhere is not declared"},
      {kernel_with("tcgen05.fence::before_thread_sync;"),
       "tcgen05.fence::before_thread_sync is not"},
      {kernel_with("add.novel.s32 %r1, %r2, %r3;"),
       "the instruction add.novel.s32 is not emulated"},
      {kernel_with(".shared .b8 all[2000000000000];"), "a count of at most 2^30"},
      {".version 8.0\n.target sm_100a\n", "PTX for sm_100a cannot run on the emulated sm_80"}};
  for (const auto& [text, message] : refusals) {
    EXPECT_THAT([text = text] { Module(kA100, text).kernel("k"); },
                ThrowsMessage<Refusal>(HasSubstr(message)));
  }
}

TEST(Ptx, CountsAreThoseOfTheAccesses) {
  // Lanes are 64 bytes apart in both memories, and each reads its word twice.
  Module module(kA100, kernel_with(R"(
      .shared .align 4 .b8 tile[2048]; .reg .f32 %f;
      mov.u32 %r1, %tid.x; shl.b32 %r1, %r1, 6; cvt.u64.u32 %rd0, %r1; add.u64 %rd1, %rd1, %rd0;
      ld.global.f32 %f, [%rd1]; ld.global.f32 %f, [%rd1]; fma.rn.f32 %f, %f, %f, %f;
      mov.u32 %r2, tile; add.u32 %r2, %r2, %r1;
      st.shared.f32 [%r2], %f;)"));
  const DeviceArray memory(std::vector<float>(512));
  const float* address = memory.get();
  const void* argument = &address;
  const KernelCounts counts =
      count_launches([&] {
        run_kernel(kA100, module.kernel("k"), {.block = {32, 1, 1}}, &argument);
      }).at(0);
  EXPECT_EQ(counts.global_bytes, 2 * 32 * 32);
  EXPECT_EQ(counts.distinct_bytes, 32 * 32);
  EXPECT_EQ(counts.uncoalesced_sectors, 2 * (32 - 4));
  EXPECT_EQ(counts.uncoalesced_at, "PTX line 10");
  EXPECT_EQ(counts.bank_conflicts, 15);
  EXPECT_EQ(counts.other_flops, 2 * 32);
  EXPECT_EQ(counts.registers, std::nullopt);
}

// Replaces, drops or repeats words, lines and bytes.
std::string mutated(std::string text, std::mt19937_64& random) {
  constexpr std::array kOddWords = {"-1",         "0",       "4294967296", "9223372036854775807",
                                    "{}",         "[]",      "()",         "_",
                                    "{",          "}",       "\"",         ".v4",
                                    ".b64",       ".pred",   ".f16x2",     ".u8",
                                    "0f7FC00000", "%tid.x",  "|",          "!",
                                    "[0]",        ".shared", "@"};
  const auto piece = [&](const char* ends) {
    const size_t first = text.find_last_of(ends, random() % text.size()) + 1;
    return std::pair(first, text.find_first_of(ends, first) - first);
  };
  for (uint64_t edits = 1 + random() % 3; edits > 0 && !text.empty(); --edits) {
    const char* ends = std::array{" \t\n,;.", " \t\n,;", "\n"}[random() % 3];
    const auto [first, length] = piece(ends);
    const auto [other, other_length] = piece(ends);
    text.replace(first, length,
                 std::array{text.substr(other, other_length), text.substr(other, other_length),
                            std::string(kOddWords[random() % kOddWords.size()]),
                            std::string(random() % 2, static_cast<char>(random()))}[random() % 4]);
  }
  return text;
}

// Whatever decodes is run too. PLUMBLINE_FUZZ_ROUNDS sets the length of a longer run.
TEST(Ptx, NoMutationOfACompilersOutputCrashes) {
  setenv("PLUMBLINE_EMULATOR_STEPS", "1e4", 1);
  const char* given = std::getenv("PLUMBLINE_FUZZ_ROUNDS");
  const int rounds = given != nullptr ? std::atoi(given) : 1000;
  std::mt19937_64 random(rounds);
  std::vector<std::string> seeds;
  for (const Module* module : registered_modules(kH100)) {
    const std::string& whole = module->text();
    const size_t first_kernel = whole.rfind('\n', whole.find(".entry"));
    for (const auto& [name, function] : module->unit().functions) {
      if (!function.is_kernel || !function.body || function.body->size() > 30000) continue;
      const size_t start = whole.rfind(".entry", function.body->data() - whole.data());
      const size_t end = function.body->data() - whole.data() + function.body->size() + 1;
      seeds.push_back(whole.substr(0, first_kernel + 1) + whole.substr(start, end - start));
    }
  }
  int ran = 0, refused = 0;
  for (int round = 0; round < rounds; ++round) {
    const DeviceArray memory(std::vector<uint64_t>(1024, 1));
    const std::vector<void*> pointers(4096, memory.get());
    try {
      Module module(kH100, mutated(seeds[random() % seeds.size()], random));
      for (const auto& [name, function] : module.unit().functions) {
        if (!function.is_kernel) continue;
        const Program& program = module.kernel(name);
        const std::vector<const void*> arguments(program.parameters.size(), pointers.data());
        ++ran;
        run_kernel(
            kH100, program,
            {.grid = {4, 1, 1}, .block = {round % 2 == 0 ? 32 : 128, 1, 1}, .shared_bytes = 8200},
            arguments.data());
      }
    } catch (const Refusal&) {
      ++refused;
    } catch (const Fault&) {
      continue;
    }
  }
  unsetenv("PLUMBLINE_EMULATOR_STEPS");
  EXPECT_GT(ran, rounds / 20);
  EXPECT_GT(refused, rounds / 20);
}

}  // namespace
}  // namespace plumbline::emulator
