#include "client/cli/command.h"

#include <cmath>

#include "absl/strings/numbers.h"
#include "client/cpp/internal/settings.h"

namespace sparsed::cli {

absl::StatusOr<Cluster> Invocation::Connect() {
  const auto connect = [&]() -> absl::StatusOr<Cluster> {
    if (!private_server_) return Cluster::Connect(address(), options);
    SPARSED_ASSIGN_OR_RETURN(Client client, private_server_->Connect(options));
    return Cluster(address(), std::move(client));
  };
  SPARSED_ASSIGN_OR_RETURN(Cluster cluster, connect());
  const std::lock_guard lock(mutex_);
  return clusters_.emplace_back(std::move(cluster));
}

absl::StatusOr<Cluster> Invocation::ConnectFor(const std::vector<std::string>& words) {
  if (server.empty() && std::ranges::none_of(words, IsObject)) {
    const std::lock_guard lock(mutex_);
    SPARSED_ASSIGN_OR_RETURN(private_server_, PrivateServer::Start());
    server = private_server_->address();
  }
  return Connect();
}

absl::Status Invocation::Compute(const std::vector<std::string>& operands,
                                 const std::vector<std::string>& outputs, Cluster::Work work) {
  std::vector<std::string> words = operands;
  words.insert(words.end(), outputs.begin(), outputs.end());
  SPARSED_ASSIGN_OR_RETURN(const Cluster cluster, ConnectFor(words));
  return Recovery(cluster).Run(operands, outputs,
                               [&] { return RunOn(cluster, operands, outputs, work); });
}

Recovery::Seconds Invocation::Patience(Recovery::Seconds usual) {
  const std::lock_guard lock(mutex_);
  if (private_server_) return {};
  return WithEnvironment(options).value_or(options).retry.value_or(usual);
}

void Invocation::Leave() {
  Recovery::Stop();
  const std::lock_guard lock(mutex_);
  for (const Cluster& cluster : clusters_) cluster.CloseSessions();
  clusters_.clear();
  private_server_.reset();
}

CLI::Validator WholeNumber(int64_t least, int64_t most) {
  const auto check = [=](std::string& text) {
    int64_t number = 0;
    if (!absl::SimpleAtoi(text, &number) || number < least || number > most) {
      return fmt::format("{} is not a whole number from {} to {}", text, least, most);
    }
    text = std::to_string(number);
    return std::string();
  };
  return {check, ""};
}

CLI::Validator FiniteNumber() {
  const auto check = [](const std::string& text) {
    double number = 0;
    return absl::SimpleAtod(text, &number) && std::isfinite(number)
               ? ""
               : text + " is not a finite number";
  };
  return {check, ""};
}

void AddDTypeFlag(CLI::App& command, std::optional<DType>& dtype) {
  command
      .add_option_function<std::string>(
          "--dtype", [&dtype](const std::string& name) { dtype = ParseDType(name); },
          "Cast the values of files on reading, and widen objects")
      ->transform(
          CLI::IsMember({"f16", "bf16", "f32", "f64", "i32", "i64", "bool"}, CLI::ignore_case));
}

void AddTextFlags(CLI::App& command, formats::TextOptions& text) {
  command
      .add_option_function<std::string>(
          "--format", [&text](const std::string& name) { text.format = ParseTextFormat(name); },
          "Whether the lines of a matrix in text list its entries or are its rows")
      ->transform(CLI::IsMember({"edges", "triplets", "table"}, CLI::ignore_case));
  command
      .add_option_function<std::string>(
          "--base", [&text](const std::string& base) { text.base = base == "1" ? 1 : 0; },
          "The first index; by default 0 for edges and 1 for triplets")
      ->check(CLI::IsMember({"0", "1"}));
}

void AddBlockFlag(CLI::App& command, std::optional<int64_t>& block_size) {
  command
      .add_option_function<std::string>(
          "--block", [&block_size](const std::string& size) { block_size = std::stoi(size); },
          "Keep the matrix's square blocks of this size that are not empty")
      ->type_name("N")
      ->check(CLI::IsMember({"8", "16", "32", "64", "128"}));
}

void AddSwitch(CLI::App& command, const std::string& name, std::optional<bool>& value,
               const std::string& on, const std::string& off) {
  CLI::Option* yes = command.add_flag_callback("--" + name, [&value] { value = true; }, on);
  command.add_flag_callback("--no-" + name, [&value] { value = false; }, off)->excludes(yes);
}

void AddPersistSwitch(CLI::App& command, std::optional<bool>& persist) {
  AddSwitch(command, "persist", persist,
            "Keep it on the server's disk, so that a restart brings it back",
            "Keep it off that disk, even if its name was persistent");
}

void AddOutputFlags(CLI::App& command, Destination& output) {
  // CLI11 handles options in the order they are added, so -o finds the switch set.
  AddPersistSwitch(command, output.persist);
  const auto take = [&output](const std::string& word) {
    output.word = word;
    if (!output.persist || IsObject(word)) return;
    throw CLI::RequiresError(*output.persist ? "--persist" : "--no-persist", "-o @name");
  };
  command
      .add_option_function<std::string>("-o,--output", take,
                                        "A file, or @name to keep the result on the server")
      ->type_name("FILE")
      ->required();
}

void AddAlgorithmFlag(CLI::App& command, v1::Algorithm& algorithm) {
  const auto choose = [&algorithm](const std::string& name) {
    algorithm = name == "vendor" ? v1::ALGORITHM_VENDOR : v1::ALGORITHM_UNSPECIFIED;
  };
  command.add_option_function<std::string>("--algorithm", choose, "vendor runs NVIDIA's library")
      ->transform(CLI::IsMember({"ours", "vendor"}, CLI::ignore_case));
}

}  // namespace sparsed::cli
