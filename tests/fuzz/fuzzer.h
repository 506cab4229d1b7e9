// How a target plugs into sparsed_fuzz, the one libFuzzer program that holds them all:
//
//   const Registration kAddress("address", {FuzzAddress, AddressSeeds});
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <source_location>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"

namespace sparsed::fuzz {

using Seeds = std::vector<std::string>;

struct Target {
  // Tries one input, and ends the process if it shows a fault.
  std::function<void(const std::string& input)> run;
  std::function<Seeds()> seeds;
  // In place of libFuzzer's changes to bytes.
  std::function<std::string(const std::string& input, uint32_t seed)> mutate;
};

struct Registration {
  Registration(const std::string& name, Target target);
};

// Each ends the process if its claim is false, so that libFuzzer keeps the input.
void Require(bool holds, std::string_view claim,
             std::source_location where = std::source_location::current());
void RequireOk(const absl::Status& status,
               std::source_location where = std::source_location::current());
// The error blames the input, not the program, and is one line of printable UTF-8.
void RequireClearError(const absl::Status& status,
                       std::source_location where = std::source_location::current());

// A path in a folder that lasts as long as the process.
std::filesystem::path ScratchPath(std::string_view name);
std::filesystem::path WriteScratch(std::string_view name, std::string_view contents);
std::string ContentsOf(const std::filesystem::path& path);

// One of libFuzzer's own changes, which know the values that the program has compared.
std::string MutateBytes(std::string bytes);

}  // namespace sparsed::fuzz
