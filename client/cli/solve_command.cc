#include <cmath>

#include "absl/strings/str_replace.h"
#include "client/cli/command.h"
#include "client/cli/curve.h"
#include "client/cli/progress_bar.h"
#include "client/cli/staged.h"
#include "proto/cpp/enum_words.h"
#include "proto/cpp/errors.h"

namespace sparsed::cli {
namespace {

struct Arguments {
  std::string a;
  std::string b;
  std::string guess;
  std::string coordinates;
  std::string near_nullspace;
  std::string reuse;
  std::string inverse;
  std::string history;
  Destination output;
  SolveOptions options;
  bool plot = false;
  std::optional<DType> dtype;
  formats::TextOptions text;
};

// Takes any spelling of the enum's values, and shows and completes `words`.
template <typename Enum>
void AddChoice(CLI::App& command, const std::string& flag, Enum& choice,
               const std::vector<std::string>& words, const std::string& help) {
  const auto& type = *google::protobuf::GetEnumDescriptor<Enum>();
  const auto spelling = [&type](const std::string& text) {
    const auto* value = FindByWord(type, text);
    return value == nullptr ? text : WordFor(*value);
  };
  const auto choose = [&type, &choice](const std::string& word) {
    choice = static_cast<Enum>(FindByWord(type, word)->number());
  };
  command.add_option_function<std::string>(flag, choose, help)
      ->transform(CLI::IsMember(words, spelling));
}

// The bar shows log(residual) on its way from the first value to the tolerance.
void ShowProgress(const v1::GetProgressResponse& batch, ProgressBar& bar) {
  const v1::SolveProgress& progress = batch.solve();
  if (progress.iterations() == 0) return;
  const double digits = std::log(progress.relative_residual()) / std::log(progress.target());
  const int64_t count = progress.right_hand_sides();
  std::string detail = fmt::format("iteration {}, residual {:.1e}", progress.iterations(),
                                   progress.relative_residual());
  if (count > 1) detail += fmt::format(", {}/{}", progress.finished(), count);
  bar.Show((progress.finished() + (digits > 0 ? std::min(digits, 1.0) : 0)) / count, detail);
}

// The largest residual of each iteration.
std::string Plot(const HostDense& history) {
  const std::vector<double> all = history.values.ToDoubles();
  std::vector<double> largest(history.shape[0], NAN);
  for (size_t i = 0; i < all.size(); ++i) {
    double& residual = largest[i / (all.size() / largest.size())];
    residual = std::fmax(residual, all[i]);
  }
  return DrawCurve(largest);
}

// "converged", "iteration limit" and so on.
std::string WordsFor(v1::SolveStatus status) {
  return absl::StrReplaceAll(WordFor(status), {{"_", " "}});
}

void PrintMethod(const v1::SolveOutcome& outcome) {
  fmt::print("method: {}\n", WordFor(outcome.method()));
  if (outcome.method() == v1::SOLVE_METHOD_DIRECT) {
    fmt::print("factor: {} on the host", FormatBytes(outcome.factor_bytes()));
  } else {
    fmt::print("preconditioner: {}", WordFor(outcome.preconditioner()));
  }
  std::vector<int64_t> rows;
  for (const v1::MultigridLevel& level : outcome.levels()) rows.push_back(level.rows());
  if (!rows.empty()) {
    fmt::print(", {} level{} of {} rows, complexity {:.2f}", rows.size(),
               rows.size() == 1 ? "" : "s", fmt::join(rows, ", "), outcome.operator_complexity());
  }
  if (!outcome.fallback().empty()) fmt::print("\nfallback: {}", outcome.fallback());
  fmt::print("\ntime: {:.1f} ms to set up, {:.1f} ms to solve\n", 1e3 * outcome.setup_seconds(),
             1e3 * outcome.solve_seconds());
}

void PrintOutcome(Json summary, const v1::SolveOutcome& outcome, bool json) {
  summary["status"] = WordsFor(outcome.status());
  summary["iterations"] = outcome.iterations();
  summary["residual"] = outcome.residual();
  summary["relative_residual"] = outcome.relative_residual();
  summary["failures"] = outcome.failures();
  if (outcome.failures() > 0) summary["first_failure"] = outcome.first_failure();
  summary["method"] = WordFor(outcome.method());
  summary["preconditioner"] = WordFor(outcome.preconditioner());
  if (!outcome.fallback().empty()) summary["fallback"] = outcome.fallback();
  for (const v1::MultigridLevel& level : outcome.levels()) {
    summary["levels"].push_back({{"rows", level.rows()}, {"entries", level.entries()}});
  }
  if (!outcome.levels().empty()) summary["complexity"] = outcome.operator_complexity();
  if (outcome.factor_bytes() > 0) summary["factor_bytes"] = outcome.factor_bytes();
  summary["setup_seconds"] = outcome.setup_seconds();
  summary["solve_seconds"] = outcome.solve_seconds();
  PrintSummary(summary, json);
  if (json) return;
  fmt::print("{} after {} iteration{}, with a true relative residual of {:.3g}\n",
             WordsFor(outcome.status()), outcome.iterations(), outcome.iterations() == 1 ? "" : "s",
             outcome.relative_residual());
  PrintMethod(outcome);
}

absl::Status SolveOn(const Assignment& member, const Arguments& given, Invocation& invocation) {
  Staged staged(member.client, given.dtype, given.text);
  SPARSED_ASSIGN_OR_RETURN(const Staged::Input* a, staged.Add(given.a, As::kSparse));
  SPARSED_ASSIGN_OR_RETURN(const Staged::Input* b, staged.Add(given.b, As::kDense));
  SPARSED_ASSIGN_OR_RETURN(const Staged::Input* guess, staged.Add(given.guess, As::kDense));
  SPARSED_ASSIGN_OR_RETURN(const Staged::Input* points, staged.Add(given.coordinates, As::kDense));
  SPARSED_ASSIGN_OR_RETURN(const Staged::Input* modes,
                           staged.Add(given.near_nullspace, As::kDense));
  SPARSED_ASSIGN_OR_RETURN(const Staged::Input* reuse, staged.Add(given.reuse, As::kSparse));
  SPARSED_ASSIGN_OR_RETURN(const Staged::Input* inverse, staged.Add(given.inverse, As::kSparse));
  SPARSED_RETURN_IF_ERROR(staged.StatObjects());

  BatchBuilder batch;
  SolveOptions options = given.options;
  const DType dtype = staged.RealTypeOf({a, b, guess, inverse}).value();
  // Our own kernels widen the matrix's values as they read them.
  const bool vendor = options.algorithm == v1::ALGORITHM_VENDOR;
  const Operand matrix = vendor ? staged.Widened(batch, *a, dtype) : a->operand;
  const Operand right_hand_sides = staged.Widened(batch, *b, dtype);
  if (guess != nullptr) options.initial_guess = staged.WidenedLike(batch, *guess, *b, dtype);
  // Multigrid's operands have no say in the type of x.
  const auto real = [&](const Staged::Input* input) -> std::optional<Operand> {
    if (input == nullptr) return std::nullopt;
    return staged.Widened(batch, *input, staged.RealTypeOf({input}));
  };
  options.coordinates = real(points);
  options.near_nullspace = real(modes);
  if (reuse != nullptr) options.reuse = reuse->operand;
  if (inverse != nullptr) options.approximate_inverse = inverse->operand;
  const Operand solution = batch.Solve(matrix, right_hand_sides, options);
  const int64_t bytes = std::min(ElementCount(b->shape), kMaxElements) * SizeOf(dtype);
  const OutputKey x = staged.Keep(batch, {solution, bytes}, given.output);
  OutputKey history;
  if (given.plot || !given.history.empty()) {
    history = staged.Keep(batch, {OutputOf(solution, "history")}, {given.history});
  }
  staged.Watch("solving", ShowProgress);
  SPARSED_ASSIGN_OR_RETURN(const Results results, staged.Execute(batch));
  SPARSED_RETURN_IF_ERROR(member.Publish());
  SPARSED_ASSIGN_OR_RETURN(Json summary, staged.Deliver(results, x, given.output.word));
  if (!given.history.empty()) {
    SPARSED_RETURN_IF_ERROR(staged.Deliver(results, history, given.history).status());
  }
  if (given.plot) {
    SPARSED_ASSIGN_OR_RETURN(const HostObject residuals,
                             staged.Receive(results, history, "history"));
    fmt::print(invocation.json ? stderr : stdout, "{}", Plot(std::get<HostDense>(residuals)));
  }

  const v1::StepResult& step = results.StepOf(x);
  PrintOutcome(std::move(summary), step.solve(), invocation.json);
  invocation.numerical_failure = !step.failure().empty();
  if (invocation.numerical_failure) fmt::print(stderr, "sparsectl: {}\n", step.failure());
  return absl::OkStatus();
}

absl::Status Run(const Arguments& given, Invocation& invocation) {
  SPARSED_RETURN_IF_ERROR(CheckOutputs({given.output.word, given.history}));
  return invocation.Compute({given.a, given.b, given.guess, given.coordinates, given.near_nullspace,
                             given.reuse, given.inverse},
                            {given.output.word, given.history}, [&](const Assignment& member) {
                              return SolveOn(member, given, invocation);
                            });
}

}  // namespace

Action Solve(CLI::App& command) {
  const auto given = std::make_shared<Arguments>();
  SolveOptions& options = given->options;
  const auto not_negative = [](const std::string& text) {
    return std::strtod(text.c_str(), nullptr) < 0 ? text + " is negative" : "";
  };
  command.add_option("A", given->a, "Any square sparse matrix: a file or @name")->required();
  command.add_option("B", given->b, "A vector, or a matrix of right-hand sides")->required();
  command
      .add_option("--tol", options.relative_tolerance,
                  "Stop at |B - A X| <= T |B|; by default 1e-8, or 1e-5 in f32")
      ->type_name("T")
      ->check(FiniteNumber())
      ->check(not_negative);
  command.add_option("--atol", options.absolute_tolerance, "Or at |B - A X| <= T")
      ->type_name("T")
      ->check(FiniteNumber())
      ->check(not_negative);
  command
      .add_option("--max-iter", options.max_iterations,
                  "By default 10 for each row, and at least 1000")
      ->type_name("N")
      ->transform(WholeNumber(1, INT32_MAX));
  AddChoice(command, "--method", options.method,
            {"auto", "cg", "minres", "gmres", "bicgstab", "direct"},
            "By default auto, which chooses from the matrix and falls back");
  command
      .add_option("--restart", options.restart, "The iterations of a gmres cycle; by default 30")
      ->type_name("N")
      ->transform(WholeNumber(1, 256));
  AddChoice(command, "--precond", options.preconditioner,
            {"auto", "amg", "jacobi", "block_jacobi", "none"},
            "The preconditioner; by default auto, which takes amg where that pays");
  command
      .add_option("--approximate-inverse", given->inverse,
                  "A sparse matrix to precondition with, by multiplying")
      ->type_name("M")
      ->excludes("--precond");
  command
      .add_option("--block", options.block_size, "The rows of a block_jacobi block; by default 8")
      ->type_name("N")
      ->transform(WholeNumber(1, 32));
  CLI::Option* coordinates = command
                                 .add_option("--coordinates", given->coordinates,
                                             "For amg in elasticity: the nodes, in 2 or 3 columns")
                                 ->type_name("FILE");
  command
      .add_option("--near-nullspace", given->near_nullspace,
                  "For amg: columns that A nearly annihilates; by default ones")
      ->type_name("FILE")
      ->excludes(coordinates);
  command
      .add_option("--reuse", given->reuse,
                  "For amg: take the aggregates of this matrix, which has A's pattern")
      ->type_name("@NAME");
  command.add_option("--guess", given->guess, "Where to start, in place of zeros")->type_name("X0");
  command.add_option("--history", given->history, "Gets the residual of each iteration")
      ->type_name("FILE");
  command.add_flag("--plot", given->plot, "Draw the convergence curve");
  AddAlgorithmFlag(command, options.algorithm);
  AddDTypeFlag(command, given->dtype);
  AddTextFlags(command, given->text);
  AddOutputFlags(command, given->output);
  command.final_callback([&options, &command] {
    if (options.restart != 0 && options.method != v1::SOLVE_METHOD_GMRES) {
      throw CLI::RequiresError("--restart", "--method gmres");
    }
    const v1::Preconditioner kind = options.preconditioner;
    if (options.block_size != 0 && kind != v1::PRECONDITIONER_BLOCK_JACOBI) {
      throw CLI::RequiresError("--block", "--precond block_jacobi");
    }
    if (kind == v1::PRECONDITIONER_AUTO || kind == v1::PRECONDITIONER_AMG) return;
    for (const char* flag : {"--coordinates", "--near-nullspace", "--reuse"}) {
      if (command.count(flag) > 0) throw CLI::RequiresError(flag, "--precond auto or amg");
    }
  });
  return [given](Invocation& invocation) { return Run(*given, invocation); };
}

}  // namespace sparsed::cli
