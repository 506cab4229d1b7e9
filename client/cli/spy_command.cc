// spy. The server counts the entries under a grid, so only the picture crosses back.
#include <sys/ioctl.h>
#include <unistd.h>

#include "absl/strings/match.h"
#include "client/cli/batch_transfer.h"
#include "client/cli/command.h"
#include "client/cli/picture.h"
#include "client/formats/io/output_file.h"

namespace sparsed::cli {
namespace {

constexpr int64_t kPngSize = 1024;
constexpr int64_t kLargestSize = 4096;

struct SpyArguments {
  std::string matrix;
  formats::TextOptions text;
  std::string output;
  int64_t size = 0;
};

// The dots along each side of the largest square that fits the terminal, with its frame, a title
// and the prompt.
int64_t TerminalSize() {
  winsize terminal{};
  if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &terminal) != 0 || terminal.ws_col == 0) return 128;
  return std::max(16, std::min(2 * (terminal.ws_col - 2), 4 * (terminal.ws_row - 4)));
}

// Keeps the matrix's proportions, but for a side that would be too thin to show anything.
Picture Frame(int64_t rows, int64_t columns, int64_t size) {
  constexpr int64_t kThinnest = 8;
  const int64_t longest = std::max(rows, columns);
  const auto cells = [&](int64_t extent) {
    return std::min({extent, size, std::max(kThinnest, extent * size / longest)});
  };
  return {
      .rows = cells(rows), .columns = cells(columns), .zoom = std::max<int64_t>(1, size / longest)};
}

absl::Status WritePng(const std::string& path, const Picture& picture) {
  SPARSED_ASSIGN_OR_RETURN(const std::string bytes, AsPng(picture));
  SPARSED_ASSIGN_OR_RETURN(const auto file, formats::OutputFile::Create(path));
  SPARSED_RETURN_IF_ERROR(file->Write(bytes));
  return file->Commit();
}

absl::Status Draw(const Client& client, const SpyArguments& given, bool is_file, bool json) {
  const std::string& output = given.output;
  BatchTransfer transfer(client);
  Operand matrix;
  Json summary;
  if (is_file) {
    SPARSED_ASSIGN_OR_RETURN(const HostObject read,
                             ReadOperand(given.matrix, std::nullopt, As::kPattern, given.text));
    SPARSED_ASSIGN_OR_RETURN(matrix, transfer.Send(read, given.matrix, {.skip_analysis = true}));
    summary = Summary(given.matrix, read);
  } else {
    SPARSED_ASSIGN_OR_RETURN(const v1::ObjectRef ref, ParseObject(given.matrix));
    SPARSED_ASSIGN_OR_RETURN(const v1::ObjectInfo info, client.Stat(ref));
    matrix.set_handle(info.handle());
    summary = Summary(info);
  }
  if (is_file && matrix.has_handle()) {  // The upload has merged any duplicates.
    SPARSED_ASSIGN_OR_RETURN(const v1::ObjectInfo info, client.Stat(ByHandle(matrix.handle())));
    summary.update(Summary(info));
  }
  const auto shape = summary["shape"].get<Shape>();
  if (summary["kind"] == "dense") {
    return Invalid("spy draws a sparse matrix, and {} is dense", Quoted(given.matrix));
  }
  if (shape[0] == 0 || shape[1] == 0) {
    return Invalid("{} has no rows or no columns to draw", Quoted(given.matrix));
  }

  const int64_t size = given.size > 0 ? given.size : output.empty() ? TerminalSize() : kPngSize;
  Picture picture = Frame(shape[0], shape[1], size);
  BatchBuilder batch;
  const OutputKey key =
      transfer.Expect(batch, batch.CountEntries(matrix, picture.rows, picture.columns), {},
                      8 * picture.rows * picture.columns);
  SPARSED_ASSIGN_OR_RETURN(const Results results, client.Execute(batch));
  SPARSED_ASSIGN_OR_RETURN(const HostObject counts, transfer.Receive(results, key, "counts"));
  picture.counts = ValuesOf(counts).As<double>();

  summary["grid"] = {picture.rows, picture.columns};
  if (!output.empty()) {
    SPARSED_RETURN_IF_ERROR(WithContext(WritePng(output, picture), Escaped(output)));
    summary["picture"] = output;
  } else if (json) {
    summary["counts"] = std::vector<int64_t>(picture.counts.begin(), picture.counts.end());
  }
  PrintSummary(summary, json);
  if (output.empty() && !json) fmt::print("{}", AsText(picture));
  return absl::OkStatus();
}

}  // namespace

Action Spy(CLI::App& command) {
  const auto given = std::make_shared<SpyArguments>();
  command.add_option("OBJECT", given->matrix, "@name, a handle or a file")->required();
  command
      .add_option("-o,--output", given->output, "Write a PNG instead of drawing in the terminal")
      ->type_name("FILE.png")
      ->check([](const std::string& file) {
        return absl::EndsWithIgnoreCase(file, ".png") ? "" : "must end in .png";
      });
  command.add_option("--size", given->size, "Dots along the longer side; by default 1024 in a PNG")
      ->transform(WholeNumber(1, kLargestSize));
  AddTextFlags(command, given->text);
  return [given](Invocation& invocation) -> absl::Status {
    // As with stat, an object's @ may be left out, unless its name looks like a file's.
    const bool is_file = !IsObject(given->matrix) && given->matrix.find('.') != std::string::npos;
    const std::string word =
        is_file || IsObject(given->matrix) ? given->matrix : "@" + given->matrix;
    return invocation.Compute({word}, {}, [&](const Member& member) {
      return Draw(member.client, *given, is_file, invocation.json);
    });
  };
}

}  // namespace sparsed::cli
