#include "client/cli/command.h"

#include "client/cli/operands.h"

namespace sparsed::cli {

absl::StatusOr<Client> Invocation::Connect() const {
  return Client::Connect(server.empty() ? kDefaultAddress : server);
}

absl::StatusOr<Client> Invocation::ConnectFor(const std::vector<std::string>& words) {
  if (!server.empty() || std::ranges::any_of(words, IsObject)) return Connect();
  const std::lock_guard lock(mutex_);
  SPARSED_ASSIGN_OR_RETURN(private_server_, PrivateServer::Start());
  return Client::Connect(private_server_->address());
}

void Invocation::StopPrivateServer() {
  const std::lock_guard lock(mutex_);
  private_server_.reset();
}

void AddDTypeFlag(CLI::App& command, std::optional<DType>& dtype) {
  command
      .add_option_function<std::string>(
          "--dtype", [&dtype](const std::string& name) { dtype = ParseDType(name); },
          "Cast the values of files on reading")
      ->transform(CLI::IsMember({"f16", "bf16", "f32", "f64", "i32"}, CLI::ignore_case));
}

void AddOutputFlag(CLI::App& command, std::string& output) {
  command.add_option("-o,--output", output, "A file, or @name to keep the result on the server")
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
