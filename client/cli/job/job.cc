#include "client/cli/job/job.h"

#include <yaml-cpp/emitterstyle.h>
#include <yaml-cpp/eventhandler.h>

#include <algorithm>
#include <climits>
#include <filesystem>
#include <sstream>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "client/cli/job/pattern.h"
#include "client/cli/job/yaml_message.h"
#include "client/formats/io/input_file.h"
#include "kernels/core/status.h"
#include "kernels/core/text.h"

namespace sparsed::cli {
namespace {

// The parser takes some hundred bytes of memory for each value.
constexpr int64_t kMaxFileBytes = 1 << 20;

absl::StatusOr<std::string> ReadText(const std::string& path) {
  SPARSED_ASSIGN_OR_RETURN(const auto file, formats::InputFile::Open(path, {}));
  std::string text(kMaxFileBytes + 1, '\0');
  SPARSED_ASSIGN_OR_RETURN(const int64_t size, file->Read(text.data(), std::ssize(text)));
  if (size > kMaxFileBytes) {
    return Invalid("a job file has at most {}: put data in input files",
                   FormatBytes(kMaxFileBytes));
  }
  text.resize(size);
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  if (text.find('\0') != std::string::npos) return Invalid("this is not UTF-8 text");
  return absl::StrReplaceAll(text, {{"\r\n", "\n"}, {"\r", "\n"}});
}

// Notes the line of the first scalar that it is given.
struct FirstScalar final : YAML::EventHandler {
  using Mark = YAML::Mark;
  using Text = const std::string&;
  using Style = YAML::EmitterStyle::value;

  void OnScalar(const Mark& mark, Text, YAML::anchor_t, Text) override {
    if (line == 0) line = mark.line + 1;
  }
  void OnDocumentStart(const Mark&) override {}
  void OnDocumentEnd() override {}
  void OnNull(const Mark&, YAML::anchor_t) override {}
  void OnAlias(const Mark&, YAML::anchor_t) override {}
  void OnSequenceStart(const Mark&, Text, YAML::anchor_t, Style) override {}
  void OnSequenceEnd() override {}
  void OnMapStart(const Mark&, Text, YAML::anchor_t, Style) override {}
  void OnMapEnd() override {}

  int line = 0;
};

// YAML::Load ignores all after the first document, and LoadAll can loop for ever on a stray comma.
absl::Status CheckOneDocument(const std::string& text) {
  std::istringstream stream(text);
  YAML::Parser parser(stream);
  FirstScalar first;
  FirstScalar later;
  parser.HandleNextDocument(first);
  for (size_t left = text.size(); left > 0 && later.line == 0; --left) {
    if (!parser.HandleNextDocument(later)) break;
  }
  if (later.line == 0) return absl::OkStatus();
  return AtLine(later.line, Invalid("a job file holds one YAML document, and this lies outside it: "
                                    "after `---`, or indented less than the first line"));
}

absl::StatusOr<YAML::Node> Parse(const std::string& text) {
  try {
    SPARSED_RETURN_IF_ERROR(CheckOneDocument(text));
    return YAML::Load(text);
  } catch (const YAML::Exception& error) {
    const std::vector<std::string> lines = absl::StrSplit(text, '\n');
    const int index = std::clamp(error.mark.line, 0, static_cast<int>(lines.size()) - 1);
    const char* hint = "";
    if (lines[index].find_first_of("@{") != std::string::npos) {
      hint = "; a name that begins with @ or {, or has a {placeholder} inside braces, needs quotes";
    }
    if (lines[index].starts_with('\t')) hint = "; indent with spaces, not tabs";
    if (text.find("\u00A0") != std::string::npos) hint = "; the file has a no-break space";
    return AtLine(index + 1, Invalid("not YAML: {}{}", Escaped(error.msg), hint));
  }
}

class JobReader {
 public:
  explicit JobReader(const std::string& path)
      : job_{.path = path, .request = std::make_shared<v1::ExecuteRequest>()} {}

  absl::StatusOr<Job> Read() {
    SPARSED_ASSIGN_OR_RETURN(const std::string text, ReadText(job_.path));
    SPARSED_ASSIGN_OR_RETURN(const YAML::Node document, Parse(text));
    SPARSED_ASSIGN_OR_RETURN(const auto sections, EntriesOf(document, "a job"));
    std::vector<YamlEntry> outputs;
    for (const auto& [key, line, value] : sections) {
      if (key == "inputs") {
        SPARSED_ASSIGN_OR_RETURN(const auto inputs, EntriesOf(value, key));
        for (const YamlEntry& input : inputs) SPARSED_RETURN_IF_ERROR(ReadInput(input));
      } else if (key == "steps") {
        SPARSED_RETURN_IF_ERROR(ReadSteps(value));
      } else if (key == "outputs") {
        SPARSED_ASSIGN_OR_RETURN(outputs, EntriesOf(value, key));
      } else {
        return AtLine(line, Invalid("a job has inputs, steps and outputs, not {}", Quoted(key)));
      }
    }
    if (job_.request->steps().empty()) return AtLine(1, Invalid("the job has no steps"));
    if (outputs.empty()) return AtLine(1, Invalid("the job has no outputs"));
    for (const YamlEntry& output : outputs) SPARSED_RETURN_IF_ERROR(ReadOutput(output));
    return job_;
  }

 private:
  absl::StatusOr<Place> PlaceOf(const std::string& word, int line) const {
    if (word.empty()) return AtLine(line, Invalid("a name cannot be empty"));
    if (word.size() > PATH_MAX)
      return AtLine(line, Invalid("a name has at most {} bytes", PATH_MAX));
    if (word.starts_with("~/"))
      return AtLine(line, Invalid("~ is a shell's: write the folder out"));
    SPARSED_RETURN_IF_ERROR(AtLine(line, PlaceholdersOf(word).status()));
    if (IsObject(word)) return Place{word, true, line};
    const std::filesystem::path folder = std::filesystem::path(job_.path).parent_path();
    return Place{std::filesystem::path(Literally(folder.string())) / word, false, line};
  }

  absl::Status ReadInput(const YamlEntry& entry) {
    SPARSED_RETURN_IF_ERROR(AtLine(entry.line, CheckName(entry.key)));
    JobInput& input = job_.inputs.emplace_back(JobInput{entry.key});
    std::vector<YamlEntry> options = {{"file", entry.line, entry.value}};
    if (!entry.value.IsScalar()) {
      SPARSED_ASSIGN_OR_RETURN(options, EntriesOf(entry.value, "an input that is no file name"));
    }
    for (const auto& [key, line, value] : options) {
      SPARSED_ASSIGN_OR_RETURN(const std::string text, TextOf(value, Escaped(key)));
      if (key == "file") {
        SPARSED_ASSIGN_OR_RETURN(input.from, PlaceOf(text, line));
      } else {
        SPARSED_RETURN_IF_ERROR(AtLine(line, ReadOption(key, value, input)));
      }
    }
    if (input.from.pattern.empty()) return AtLine(entry.line, Invalid("the input has no file"));
    if (input.from.is_object && options.size() > 1) {
      return AtLine(entry.line,
                    Invalid("dtype, format, base, as and keep_mapping are for files, not objects"));
    }
    return absl::OkStatus();
  }

  static absl::Status ReadOption(const std::string& key, const YAML::Node& value, JobInput& input) {
    const std::string word = absl::AsciiStrToLower(value.Scalar());
    const auto expect = [&](bool valid, const char* expected) {
      return valid ? absl::OkStatus() : Invalid("{} is {}, not {}", key, expected, Quoted(word));
    };
    if (key == "dtype") {
      input.dtype = ParseDType(word);
      return expect(input.dtype.has_value(), "f16, bf16, f32, f64, i32, i64 or bool");
    }
    if (key == "format") {
      input.text.format = ParseTextFormat(word);
      return expect(input.text.format.has_value(), "edges, triplets or table");
    }
    if (key == "base") {
      input.text.base = word == "1" ? 1 : 0;
      return expect(word == "0" || word == "1", "0 or 1");
    }
    if (key == "as") {
      if (word == "sparse") input.as = As::kSparse;
      if (word == "dense") input.as = As::kDense;
      if (word == "vector") input.as = As::kVector;
      if (word == "matrix") input.as = As::kMatrix;
      return expect(input.as != As::kItself, "sparse, dense, vector or matrix");
    }
    if (key == "keep_mapping") {
      return expect(YAML::convert<bool>::decode(value, input.keep_mapping), "true or false");
    }
    return Invalid("an input has file, dtype, format, base, as and keep_mapping, not {}",
                   Quoted(key));
  }

  static absl::Status ReadOption(const std::string& key, const YAML::Node& value,
                                 JobOutput& output) {
    if (key == "output") {
      output.output = value.Scalar();
      return output.output.empty() ? absl::OkStatus() : CheckName(output.output);
    }
    if (key != "persist") {
      return Invalid("an output has step, output and persist, not {}", Quoted(key));
    }
    if (!output.to.is_object) return Invalid("persist is for a @name, not a file");
    if (YAML::convert<bool>::decode(value, output.persist.emplace())) return absl::OkStatus();
    return Invalid("persist is true or false, not {}", Quoted(value.Scalar()));
  }

  absl::Status ReadSteps(const YAML::Node& steps) {
    if (!steps.IsSequence()) {
      return AtLine(LineOf(steps), Invalid("steps must be a list: begin each one with `- `"));
    }
    MessageReader reader;
    for (const YAML::Node& step : steps) {
      SPARSED_RETURN_IF_ERROR(reader.Read(step, "a step", *job_.request->add_steps()));
    }
    for (const auto& [message, line] : reader.messages()) {
      const auto* type = message->GetDescriptor();
      if (type == v1::Output::descriptor()) {
        return AtLine(line, Invalid("list what a job keeps under its own `outputs`, not a step's"));
      }
      if (type == v1::Step::descriptor()) job_.lines[static_cast<const v1::Step*>(message)] = line;
      if (type != v1::Operand::descriptor()) continue;
      const auto& operand = static_cast<const v1::Operand&>(*message);
      if (!operand.has_name() && !operand.has_handle()) continue;
      const std::string word = operand.has_name() ? "@" + operand.name() : operand.handle();
      job_.objects.push_back({Literally(word), true, line});
    }
    return absl::OkStatus();
  }

  absl::Status ReadOutput(const YamlEntry& entry) {
    SPARSED_ASSIGN_OR_RETURN(const Place to, PlaceOf(entry.key, entry.line));
    if (to.is_object && !entry.key.starts_with('@')) {
      return AtLine(entry.line, Invalid("an output is a file or @name: an object never changes"));
    }
    JobOutput output{to};
    std::string id;
    std::vector<YamlEntry> fields;
    if (entry.value.IsMap()) {
      SPARSED_ASSIGN_OR_RETURN(fields, EntriesOf(entry.value, "an output"));
    }
    for (const auto& [key, line, value] : fields) {
      SPARSED_ASSIGN_OR_RETURN(const std::string text, TextOf(value, Escaped(key)));
      if (key == "step") {
        id = text;
      } else {
        SPARSED_RETURN_IF_ERROR(AtLine(line, ReadOption(key, value, output)));
      }
    }
    if (id.empty()) {
      return AtLine(entry.line, Invalid("an output is `FILE: {{step: ID}}`, with `output: NAME` "
                                        "for any but the step's first"));
    }
    const auto& steps = job_.request->steps();
    const auto step = std::ranges::find(steps, id, &v1::Step::id);
    if (step == steps.end()) {
      return AtLine(entry.line, Invalid("no step outside a repeat has the id {}", Quoted(id)));
    }
    output.step = static_cast<int>(step - steps.begin());
    job_.outputs.push_back(std::move(output));
    return absl::OkStatus();
  }

  Job job_;
};

}  // namespace

absl::Status Job::At(int line, const absl::Status& status) const {
  return WithContext(AtLine(line, status), Escaped(path));
}

absl::Status Job::AtStep(const absl::Status& status) const {
  // Such a message begins `step 2 (repeat) "id": step 0 (spmv): `. Only the line depends on that.
  const std::string message(status.message());
  const auto* steps = &request->steps();
  int line = 0;
  for (size_t at = 0; at < message.size();) {
    int index = 0;
    if (std::sscanf(message.c_str() + at, "step %9d (", &index) != 1) break;
    if (index < 0 || index >= steps->size()) break;
    const v1::Step& step = (*steps)[index];
    line = lines.at(&step);
    steps = &step.repeat().steps();
    at = message.find(')', at) + 1 + (step.id().empty() ? 0 : 1 + Quoted(step.id()).size()) + 2;
  }
  // A file is a table unless its input says otherwise, and only the server knows where that fails.
  const auto is_file = [](const JobInput& input) { return !input.from.is_object; };
  if (message.find("must be sparse, but is dense") != std::string::npos &&
      std::ranges::any_of(inputs, is_file)) {
    return At(line,
              Invalid("{}; if that is a file, give its input `format: edges` (counting from 0) "
                      "or `format: triplets` (from 1) for a list of entries, or else `as: sparse`",
                      message));
  }
  return line == 0 ? WithContext(status, Escaped(path)) : At(line, status);
}

absl::StatusOr<Job> ReadJob(const std::string& path) {
  absl::StatusOr<Job> job = JobReader(path).Read();
  return job.ok() ? job : WithContext(job.status(), Escaped(path));
}

}  // namespace sparsed::cli
