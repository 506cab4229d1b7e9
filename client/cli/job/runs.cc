#include "client/cli/job/runs.h"

#include <algorithm>
#include <filesystem>
#include <numeric>

#include "client/cli/operands.h"
#include "client/formats/file.h"
#include "kernels/core/status.h"
#include "kernels/core/text.h"

namespace sparsed::cli {
namespace {

namespace fs = std::filesystem;
using Names = std::set<std::string>;

// The part of an input's pattern that names files. Empty for an object.
std::string FilePattern(const Place& place) {
  return place.is_object ? "" : formats::FileOf(place.pattern).string();
}

Match Only(const Match& match, const Names& names) {
  Match part;
  for (const std::string& name : names) part[name] = match.at(name);
  return part;
}

absl::Status CheckPlaceholders(const Job& job, const Names& all) {
  const auto known = [&](const Place& place) {
    const Names names = *PlaceholdersOf(place.pattern);
    for (const std::string& name : names) {
      if (all.contains(name)) continue;
      return job.At(place.line, Invalid("{{{}}} is in the name of no input file", name));
    }
    return absl::OkStatus();
  };
  for (const JobInput& input : job.inputs) SPARSED_RETURN_IF_ERROR(known(input.from));
  for (const JobOutput& output : job.outputs) {
    SPARSED_RETURN_IF_ERROR(known(output.to));
    if (*PlaceholdersOf(output.to.pattern) == all) continue;
    return job.At(output.to.line, Invalid("an output needs {{{}}} in its name, or each run would "
                                          "overwrite the last",
                                          fmt::join(all, "} and {")));
  }
  return absl::OkStatus();
}

// One run for each match of an input that has every placeholder, and a faulty one for each other
// file that none of those reads.
absl::StatusOr<std::vector<JobRun>> FindRuns(const Job& job, const Names& all) {
  if (all.empty()) return std::vector<JobRun>(1);
  std::set<Match> complete;
  std::vector<std::pair<const Place*, std::vector<Match>>> partial;
  for (const JobInput& input : job.inputs) {
    const Place& from = input.from;
    if (PlaceholdersOf(FilePattern(from))->empty()) continue;
    absl::StatusOr<std::vector<Match>> found = FindFiles(FilePattern(from));
    if (found.ok() && found->empty()) found = Invalid("no file matches {}", Escaped(from.pattern));
    SPARSED_RETURN_IF_ERROR(job.At(from.line, found.status()));
    if (found->front().size() == all.size()) {
      complete.insert(found->begin(), found->end());
    } else {
      partial.emplace_back(&from, *std::move(found));
    }
  }
  if (complete.empty()) {
    return job.At(partial.back().first->line,
                  Invalid("to pair files, one input must have all of {{{}}} in its name",
                          fmt::join(all, "}, {")));
  }
  std::vector<JobRun> runs;
  for (const Match& match : complete) runs.push_back({match});
  for (const auto& [from, matches] : partial) {
    const Names names = *PlaceholdersOf(FilePattern(*from));
    std::set<Match> read;
    for (const Match& match : complete) read.insert(Only(match, names));
    for (const Match& match : matches) {
      if (read.contains(match)) continue;
      const std::string file = Escaped(Expand(FilePattern(*from), match));
      runs.push_back(
          {.match = match, .fault = job.At(from->line, Invalid("no file pairs with {}", file))});
    }
  }
  return runs;
}

// The same for every spelling of a file's path.
std::string Identity(const Place& place, const std::string& word) {
  return place.is_object ? word : ResolvedPath(word);
}

absl::Status CheckCollisions(const Job& job, const std::vector<JobRun>& runs,
                             const std::string& journal) {
  Names read = {Identity({}, job.path)};
  for (const JobRun& run : runs) {
    for (size_t i = 0; i < run.inputs.size(); ++i) {
      const Place& from = job.inputs[i].from;
      const std::string& word = run.inputs[i]->word;
      read.insert(Identity(from, from.is_object ? word : formats::FileOf(word).string()));
    }
  }
  for (const Place& object : job.objects) read.insert(Expand(object.pattern, {}));
  if (read.contains(ResolvedPath(journal)))
    return Invalid("the journal {} would overwrite an input", Escaped(journal));
  const fs::path here = Literally(fs::current_path().string());
  Names written = {ResolvedPath(journal)};
  for (const JobRun& run : runs) {
    for (size_t i = 0; i < run.outputs.size(); ++i) {
      const Place& to = job.outputs[i].to;
      const std::string& word = run.outputs[i];
      const auto refuse = [&](const std::string& why) {
        return job.At(to.line, Invalid("{} {}", Escaped(word), why));
      };
      const std::string identity = Identity(to, word);
      if (!written.insert(identity).second) return refuse("would be written twice");
      if (read.contains(identity)) return refuse("would overwrite an input");
      if (to.is_object) continue;
      for (const JobInput& input : job.inputs) {
        const std::string pattern = (here / FilePattern(input.from)).lexically_normal();
        if (Match match; Fits(pattern, fs::absolute(word).lexically_normal().string(), match)) {
          return refuse(fmt::format("would be read as the input {} next time; use another folder",
                                    Quoted(input.variable)));
        }
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace

std::string JobRun::label() const {
  std::vector<std::string> parts;
  for (const auto& [name, value] : match) parts.push_back(name + "=" + Escaped(value));
  return fmt::format("{}", fmt::join(parts, " "));
}

absl::StatusOr<std::vector<JobRun>> ListRuns(const Job& job, const std::string& journal) {
  Names all;
  for (const JobInput& input : job.inputs) all.merge(*PlaceholdersOf(FilePattern(input.from)));
  SPARSED_RETURN_IF_ERROR(CheckPlaceholders(job, all));
  SPARSED_ASSIGN_OR_RETURN(std::vector<JobRun> runs, FindRuns(job, all));

  std::vector<std::map<std::string, std::shared_ptr<Source>>> sources(job.inputs.size());
  for (JobRun& run : runs) {
    if (!run.fault.ok()) continue;
    for (size_t i = 0; i < job.inputs.size(); ++i) {
      const std::string word = Expand(job.inputs[i].from.pattern, run.match);
      std::shared_ptr<Source>& source = sources[i][word];
      if (source == nullptr) (source = std::make_shared<Source>())->word = word;
      run.inputs.push_back(source);
    }
    for (const JobOutput& output : job.outputs) {
      run.outputs.push_back(Expand(output.to.pattern, run.match));
    }
  }

  // Sorts by the most shared inputs first, so that runs which share an upload are adjacent.
  std::vector<size_t> order(job.inputs.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t i) { return std::pair(sources[i].size(), i); });
  std::ranges::sort(runs, {}, [&](const JobRun& run) {
    std::vector<std::string_view> words;
    for (size_t i = 0; i < run.inputs.size(); ++i) words.push_back(run.inputs[order[i]]->word);
    return std::pair<decltype(words), const Match&>(words, run.match);
  });
  SPARSED_RETURN_IF_ERROR(CheckCollisions(job, runs, journal));
  return runs;
}

}  // namespace sparsed::cli
