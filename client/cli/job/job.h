// A job file: inputs, steps and outputs. docs/jobs.md describes it.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "client/cli/operands.h"

namespace sparsed::cli {

// A file, or an object on the server. Which one is settled before any placeholder is filled in.
struct Place {
  // A file's path from the working folder, or an object's word.
  std::string pattern;
  bool is_object = false;
  int line = 0;
};

struct JobInput {
  std::string variable;
  Place from;
  std::optional<DType> dtype;
  formats::TextOptions text;
  As as = As::kItself;
  bool keep_mapping = false;
};

struct JobOutput {
  Place to;
  int step = 0;
  std::string output;
  std::optional<bool> persist;
};

struct Job {
  std::string path;
  std::vector<JobInput> inputs;
  std::vector<JobOutput> outputs;
  // Holds the steps alone. It stays in place, since `lines` points into it.
  std::shared_ptr<v1::ExecuteRequest> request;
  std::map<const v1::Step*, int> lines;
  // The objects that steps refer to directly.
  std::vector<Place> objects;

  // `status` with the file and that line before its message.
  absl::Status At(int line, const absl::Status& status) const;
  // The same for an error of the server, with the line of the innermost step that it names.
  absl::Status AtStep(const absl::Status& status) const;
  int LineOfStep(int index) const { return lines.at(&request->steps(index)); }
};

// An error names the file and the line.
absl::StatusOr<Job> ReadJob(const std::string& path);

}  // namespace sparsed::cli
