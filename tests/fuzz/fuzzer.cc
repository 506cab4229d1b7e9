// libFuzzer's entry points. It leaves flags that begin with two dashes to us:
//   sparsed_fuzz                                     lists the targets
//   sparsed_fuzz --target=NAME --write-seeds=FOLDER
//   sparsed_fuzz --target=NAME [libFuzzer's flags] FOLDER... or FILE...
#include "tests/fuzz/fuzzer.h"

#include <sched.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <map>
#include <span>
#include <sstream>

#include "absl/synchronization/mutex.h"
#include "kernels/core/parallel.h"
#include "kernels/core/text.h"
#include "tests/support/files.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t most);

namespace sparsed::fuzz {
namespace {

std::map<std::string, Target>& Targets() {
  static std::map<std::string, Target> targets;
  return targets;
}

const Target* chosen = nullptr;

const test::ScratchFolder& Scratch() {
  static const test::ScratchFolder folder;
  return folder;
}

std::string FlagOf(std::span<char*> words, std::string_view start) {
  for (const std::string_view word : words) {
    if (word.starts_with(start)) return std::string(word.substr(start.size()));
  }
  return "";
}

// TBB counts the cores once. With one, the readers' buffers are as small on any machine.
void CountOneCore() {
  cpu_set_t all;
  cpu_set_t one = {};
  CPU_SET(sched_getcpu(), &one);
  Require(sched_getaffinity(0, sizeof all, &all) == 0 &&
              sched_setaffinity(0, sizeof one, &one) == 0 && CoreCount() == 1 &&
              sched_setaffinity(0, sizeof all, &all) == 0 && CoreCount() == 1,
          "one core is counted");
}

void Choose(std::span<char*> words) {
  const auto target = Targets().find(FlagOf(words, "--target="));
  if (target == Targets().end()) {
    if (words.size() > 1) fmt::print(stderr, "give --target=NAME, with one of:\n");
    for (const auto& [name, unused] : Targets()) fmt::print("{}\n", name);
    std::exit(words.size() > 1 ? 2 : 0);
  }
  chosen = &target->second;
  const std::filesystem::path folder = FlagOf(words, "--write-seeds=");
  if (folder.empty()) return;
  create_directories(folder);
  for (int i = 0; const std::string& seed : chosen->seeds()) {
    Require((std::ofstream(folder / fmt::format("seed-{}", i++)) << seed).flush().good(),
            "the seed is written");
  }
  std::exit(0);
}

}  // namespace

Registration::Registration(const std::string& name, Target target) {
  Targets().emplace(name, std::move(target));
}

void Require(bool holds, std::string_view claim, std::source_location where) {
  if (holds) return;
  // Not to stderr, which scripts/fuzz closes because Protobuf logs each bad string there.
  fmt::print("{}:{}: not so: {}\n", where.file_name(), where.line(), claim);
  std::fflush(stdout);
  std::abort();
}

void RequireOk(const absl::Status& status, std::source_location where) {
  if (!status.ok()) Require(false, "it succeeds: " + Escaped(status.ToString()), where);
}

void RequireClearError(const absl::Status& status, std::source_location where) {
  const std::string message(status.message());
  // Escaping changes only the quotes and backslashes of printable UTF-8.
  std::string plain = message;
  std::erase_if(plain, [](char c) { return c == '"' || c == '\\'; });
  if (message.empty() || Escaped(plain) != plain || IsInternal(status) || IsUnknown(status)) {
    Require(false, "the error is clear: " + Escaped(status.ToString()), where);
  }
}

std::filesystem::path ScratchPath(std::string_view name) { return Scratch().path() / name; }

std::filesystem::path WriteScratch(std::string_view name, std::string_view contents) {
  return Scratch().Write(name, contents);
}

std::string ContentsOf(const std::filesystem::path& path) {
  std::ostringstream contents;
  contents << std::ifstream(path, std::ios::binary).rdbuf();
  return contents.str();
}

std::string MutateBytes(std::string bytes) {
  const size_t size = bytes.size();
  bytes.resize(size + 16);
  bytes.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(bytes.data()), size, bytes.size()));
  return bytes;
}

}  // namespace sparsed::fuzz

using sparsed::fuzz::chosen;

extern "C" int LLVMFuzzerInitialize(int* count, char*** words) {
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  sparsed::fuzz::CountOneCore();
  sparsed::fuzz::Choose({*words, static_cast<size_t>(*count)});
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  chosen->run({reinterpret_cast<const char*>(data), size});
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most, unsigned seed) {
  if (!chosen->mutate) return LLVMFuzzerMutate(data, size, most);
  const std::string changed = chosen->mutate({reinterpret_cast<char*>(data), size}, seed);
  if (changed.size() > most) return size;
  std::ranges::copy(changed, data);
  return changed.size();
}
