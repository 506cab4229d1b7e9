// Job files, and the patterns in them.
#include "absl/strings/str_split.h"
#include "client/cli/job/job.h"
#include "client/cli/job/pattern.h"
#include "client/cli/job/promotion.h"
#include "server/plan/program.h"
#include "tests/fuzz/fuzzer.h"

namespace sparsed::fuzz {
namespace {

// Types are followed before any server has checked the steps.
void FollowTypes(const cli::Job& job) {
  cli::InputTypes types;
  for (const cli::JobInput& input : job.inputs) {
    types.inputs[input.variable] = {input.dtype.value_or(DType::kI32), {3}};
  }
  for (const auto& [name, promoted] : cli::PromotedTypes(*job.request, types)) {
    const DType own = types.inputs.at(name).dtype;
    Require(Promote(own, promoted) == promoted, "promotion never narrows");
    Require(own != DType::kBool || promoted == own, "a mask stays a mask");
  }
}

void FuzzJob(const std::string& input) {
  const absl::StatusOr<cli::Job> job = cli::ReadJob(WriteScratch("job.yaml", input));
  if (!job.ok()) return RequireClearError(job.status());

  std::vector<cli::Place> places = job->objects;
  for (const cli::JobInput& each : job->inputs) places.push_back(each.from);
  for (const cli::JobOutput& each : job->outputs) {
    places.push_back(each.to);
    Require(each.step < job->request->steps_size(), "an output comes from a step");
  }
  for (const cli::Place& place : places) RequireOk(cli::PlaceholdersOf(place.pattern).status());

  FollowTypes(*job);

  v1::ExecuteRequest received;
  Require(received.ParseFromString(job->request->SerializeAsString()), "a server can parse it");
  const absl::Status linked = Link(received.steps(), {}).status();
  if (!linked.message().empty() && linked.message().substr(0, 5) == "step ") {
    Require(job->AtStep(linked).message().find("job.yaml: line ") != std::string::npos,
            "the server's error is given its line");
  }
}

Seeds JobSeeds() {
  return {
      R"(inputs:
  A: meshes/{mesh}.mtx
  b: {file: "loads/{mesh}-{case}.npy", dtype: f32, as: vector, keep_mapping: yes}
  c: "@name"
steps:
  - id: x
    solve: {a: {variable: A}, b: {name: b}, relative_tolerance: 1e-10, maxIterations: 5}
outputs:
  "{mesh}/{case}.npy": {step: x, output: history}
)",
      R"(steps:
  - id: r
    repeat:
      max_turns: 1e3
      carried: [{name: v, initial: &one {dense: {shape: [1], values: {numbers: [.inf]}}}, next: *one}]
      until: {value: {step: m}, at_most: -.5}
      steps:
        - {id: m, map: {function: FUNCTION_ADD, operands: [{variable: v}, {number: 2}]}}
outputs: {"@kept": {step: r, persist: true}}
)",
      R"(inputs: {m: {file: m.npy, dtype: bool}, i: {file: i.mtx, dtype: i64, as: matrix}, x: x.csv}
steps:
  - id: l
    map:
      function: FUNCTION_LESS
      operands: [{variable: x}, {dense: {shape: [3, 1], values: {dtype: 6, integers: [1, 2, 3]}}}]
      bool_result: true
  - {id: g, gather: {x: {variable: i}, indices: {variable: m}}}
  - {id: s, sum: {x: {step: l}, axis: 0, dtype: D_TYPE_I32}}
  - {id: c, cholesky_solve: {a: {step: g}, b: {step: s}, factored: true}}
outputs: {c.npy: {step: c}}
)",
      R"(--- # JSON
{"steps": [{"id": "s", "require_success": true, "sum": {"axis": -1,
  "x": {"dense": {"values": {"dtype": 3, "data": "AACAPw=="}}}}}],
 "outputs": {"a{{b}}\u00e9.txt": {"step": "s"}}}
...
)"};
}

// A pattern, a line end and a text.
void FuzzPattern(const std::string& input) {
  const auto [pattern, text] =
      std::pair<std::string, std::string>(absl::StrSplit(input, absl::MaxSplits('\n', 1)));
  const std::string literal = cli::Literally(text);
  cli::Match match;
  Require(cli::PlaceholdersOf(literal).value().empty() && cli::Fits(literal, text, match) &&
              cli::Expand(literal, {}) == text,
          "a literal stands for itself");

  const auto names = cli::PlaceholdersOf(pattern);
  if (!names.ok()) return RequireClearError(names.status());
  // Matching may take the fourth power of the length.
  if (text.size() > 48 || !cli::Fits(pattern, text, match)) return;
  Require(match.size() == names->size(), "each placeholder is matched");
  Require(cli::Expand(pattern, match) == text, "the match gives the text back");
  for (const auto& [name, value] : match) {
    Require(!value.empty() && value != "." && value != ".." && value.find('/') == std::string::npos,
            "a placeholder stays in its folder");
  }
}

Seeds PatternSeeds() {
  return {"in/{mesh}-{case}.npy\nin/a-b-c.npy", "{a}/{{{b}}}.{a}\nx/{y}.x", "{a}.\n..."};
}

const Registration kJob("job", {FuzzJob, JobSeeds});
const Registration kPattern("pattern", {FuzzPattern, PatternSeeds});

}  // namespace
}  // namespace sparsed::fuzz
