#include "server/group_start.h"

#include <spawn.h>
#include <spdlog/spdlog.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <filesystem>
#include <fstream>
#include <numeric>
#include <sstream>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "kernels/core/periodic.h"
#include "kernels/core/text.h"
#include "kernels/ops/open_device.h"
#include "proto/cpp/address.h"
#include "server/persist/random_token.h"
#include "server/persist/sha256.h"

namespace sparsed {
namespace {

constexpr char kProgram[] = "/proc/self/exe";
constexpr size_t kMinSecretBytes = 16;
constexpr std::chrono::milliseconds kPollPeriod(20);

struct Launcher {
  const char* rank;
  const char* size;
  const char* local_rank;
};
// Each may run inside those after it, whose variables it then inherits.
constexpr Launcher kLaunchers[] = {
    {"RANK", "WORLD_SIZE", "LOCAL_RANK"},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"},
    {"SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID"},
};

absl::Status ReadUnlessSet(const char* variable, int64_t& value) {
  const char* text = std::getenv(variable);
  if (value != Arguments::kUnset || text == nullptr) return absl::OkStatus();
  if (absl::SimpleAtoi(text, &value) && value >= 0) return absl::OkStatus();
  return Invalid("{} is {}, which is not a whole number", variable, Quoted(text));
}

absl::Status ReadLauncher(Arguments& arguments) {
  const auto* launcher = std::ranges::find_if(
      kLaunchers, [](const Launcher& one) { return std::getenv(one.rank) != nullptr; });
  if (launcher == std::end(kLaunchers)) return absl::OkStatus();
  SPARSED_RETURN_IF_ERROR(ReadUnlessSet(launcher->rank, arguments.group.rank));
  SPARSED_RETURN_IF_ERROR(ReadUnlessSet(launcher->size, arguments.group.size));
  // A launcher may already have left each process a card of its own.
  if (CountGpus() <= 1) return absl::OkStatus();
  return ReadUnlessSet(launcher->local_rank, arguments.device);
}

absl::Status ReadDevices(Arguments& arguments) {
  GroupArguments& group = arguments.group;
  std::vector<int> ordinals;
  if (absl::AsciiStrToLower(group.devices) == "all") {
    ordinals.resize(std::max(arguments.backend == "cpu" ? 0 : CountGpus(), 1));
    std::iota(ordinals.begin(), ordinals.end(), 0);
  } else {
    for (const absl::string_view word : absl::StrSplit(group.devices, ',')) {
      if (absl::SimpleAtoi(word, &ordinals.emplace_back()) && ordinals.back() >= 0) continue;
      return Invalid("--devices is all or a list such as 0,1,2,3, not {}", Quoted(group.devices));
    }
  }
  const bool was_started = group.rank > 0 && group.size == std::ssize(ordinals);
  if (!was_started) {
    if (group.rank != Arguments::kUnset || group.size != Arguments::kUnset ||
        arguments.device != Arguments::kUnset || !group.address.empty()) {
      return Invalid("--devices makes a group by itself: give it no --device and no other group");
    }
    group.rank = 0;
    group.size = std::ssize(ordinals);
    group.address = "127.0.0.1:0";
  }
  if (group.rank >= group.size) return absl::OkStatus();
  if (was_started) prctl(PR_SET_PDEATHSIG, SIGKILL);  // Also if it hangs.
  arguments.device = ordinals[group.rank];
  // NCCL takes two ranks on one card only if they seem to be on different hosts.
  if (std::ranges::count(ordinals, arguments.device) > 1) {
    setenv("NCCL_HOSTID", fmt::format("sparsed-{}", group.rank).c_str(), /*overwrite=*/1);
  }
  return absl::OkStatus();
}

absl::Status CheckExposure(const Arguments& arguments) {
  const GroupArguments& group = arguments.group;
  const bool encrypts =
      !arguments.server.tls.certificate.empty() || (group.rank > 0 && !group.authorities.empty());
  if (IsLocal(group.address) || encrypts) return absl::OkStatus();
  const std::string risk =
      fmt::format("the group's secret travels to {} in the clear", Quoted(group.address));
  if (!arguments.server.insecure) {
    return Invalid("{}. Give {}, or say --insecure", risk,
                   group.rank == 0 ? "--tls-cert and --tls-key" : "--group-ca");
  }
  spdlog::warn("INSECURE: {}", risk);
  return absl::OkStatus();
}

absl::StatusOr<std::string> ReadFile(const std::string& path) {
  std::ostringstream text;
  if (text << std::ifstream(path).rdbuf()) return std::move(text).str();
  return Invalid("{} is empty or cannot be read", Quoted(path));
}

absl::StatusOr<std::string> SecretOf(const GroupArguments& group) {
  if (group.secret_file.empty() && !group.devices.empty()) return RandomToken(4);
  if (group.secret_file.empty()) {
    return Invalid(
        "a group needs --group-secret: a file, the same on all ranks, such as from "
        "`openssl rand -hex 32`");
  }
  const absl::StatusOr<std::string> text = ReadFile(group.secret_file);
  SPARSED_RETURN_IF_ERROR(WithContext(text.status(), "--group-secret"));
  std::string secret(absl::StripAsciiWhitespace(*text));
  if (secret.size() >= kMinSecretBytes && std::ranges::all_of(secret, absl::ascii_isgraph)) {
    return secret;
  }
  return Invalid("--group-secret {} must hold one word of at least {} ASCII characters",
                 Quoted(group.secret_file), kMinSecretBytes);
}

absl::StatusOr<GroupOptions> OptionsOf(const Arguments& arguments, const Device& device) {
  const GroupArguments& group = arguments.group;
  GroupOptions options{.rank = static_cast<int>(group.rank),
                       .size = static_cast<int>(group.size),
                       .address = group.address,
                       .backend = device.backend() == Backend::kCuda ? "cuda" : "cpu",
                       .tls = arguments.server.tls,
                       .authorities = group.authorities,
                       .start_timeout = std::chrono::seconds(group.timeout_seconds)};
  if (group.rank == 0) SPARSED_RETURN_IF_ERROR(CheckTlsFiles(options.tls));
  SPARSED_ASSIGN_OR_RETURN(options.secret, SecretOf(group));
  SPARSED_ASSIGN_OR_RETURN(const std::string program, ReadFile(kProgram));
  options.build = Sha256().Add(program).Finish();
  return options;
}

}  // namespace

absl::Status ResolveGroupFlags(Arguments& arguments) {
  GroupArguments& group = arguments.group;
  if (!group.devices.empty()) {
    SPARSED_RETURN_IF_ERROR(ReadDevices(arguments));
  } else if (!group.address.empty()) {
    // Without an address, the processes of a launcher are independent servers.
    SPARSED_RETURN_IF_ERROR(ReadLauncher(arguments));
    if (group.size == Arguments::kUnset || group.rank == Arguments::kUnset) {
      return Invalid(
          "--group-address needs --group-size and --group-rank, or the variables of "
          "Slurm, Open MPI or torchrun");
    }
  }
  if (arguments.device == Arguments::kUnset) arguments.device = 0;
  if (group.size == Arguments::kUnset) group.size = 1;
  if (group.rank == Arguments::kUnset) group.rank = 0;
  if (group.rank >= group.size) {
    return Invalid("there is no rank {} in a group of {}: ranks count from 0", group.rank,
                   group.size);
  }
  if (group.size == 1) return absl::OkStatus();
  if (SocketPathOf(group.address) || !GrpcTarget(group.address).ok()) {
    return Invalid("a group needs --group-address, the host:port of rank 0");
  }
  // NCCL would otherwise listen on an interface that other hosts reach.
  if (IsLocal(group.address)) setenv("NCCL_SOCKET_IFNAME", "lo", /*overwrite=*/0);
  return CheckExposure(arguments);
}

absl::Status LocalRanks::Start(const Arguments& arguments, const std::string& address,
                               const std::string& secret) {
  // The others inherit it, so it is never in a file or on a command line.
  const Descriptor file(memfd_create("group-secret", 0));
  if (dprintf(file.get(), "%s", secret.c_str()) < 0)
    return absl::InternalError("cannot pass on the secret");
  const std::string program = std::filesystem::read_symlink(kProgram);
  for (int64_t rank = 1; rank < arguments.group.size; ++rank) {
    std::vector<std::string> words = arguments.command_line;
    words.insert(words.end(), {fmt::format("--group-rank={}", rank),
                               fmt::format("--group-size={}", arguments.group.size),
                               "--group-address=" + address});
    if (arguments.group.secret_file.empty()) {
      words.push_back(fmt::format("--group-secret=/proc/self/fd/{}", file.get()));
    }
    std::vector<char*> argv;
    for (std::string& word : words) argv.push_back(word.data());
    argv.push_back(nullptr);
    pid_t process = 0;
    if (const int error =
            posix_spawn(&process, program.c_str(), nullptr, nullptr, argv.data(), environ)) {
      return absl::InternalError(
          fmt::format("cannot start rank {}: {}", rank, std::generic_category().message(error)));
    }
    processes_.push_back(process);
  }
  return absl::OkStatus();
}

absl::Status LocalRanks::Health() {
  for (size_t i = 0; i < processes_.size(); ++i) {
    if (waitpid(processes_[i], nullptr, WNOHANG) == 0) continue;
    return absl::UnavailableError(fmt::format("rank {} has exited", i + 1));
  }
  return absl::OkStatus();
}

LocalRanks::~LocalRanks() {
  for (const pid_t process : processes_) waitpid(process, nullptr, 0);
}

absl::Status JoinGroup(const Arguments& arguments, const std::shared_ptr<Device>& device,
                       const sigset_t& signals, JoinedGroup& joined) {
  SPARSED_ASSIGN_OR_RETURN(const GroupOptions options, OptionsOf(arguments, *device));
  const bool leads = options.rank == 0;
  SPARSED_ASSIGN_OR_RETURN(joined.membership,
                           leads ? Membership::Lead(options) : Membership::Follow(options));
  Membership& membership = *joined.membership;
  if (leads && !arguments.group.devices.empty()) {
    SPARSED_RETURN_IF_ERROR(
        joined.local_ranks.Start(arguments, membership.address(), options.secret));
  }
  spdlog::info("rank {} of {} waits for the group at {}", options.rank, options.size,
               Escaped(membership.address()));
  const auto check = [&] {
    constexpr timespec kAtOnce{};
    if (sigtimedwait(&signals, nullptr, &kAtOnce) > 0) {
      return absl::CancelledError("stopped before the group was complete");
    }
    SPARSED_RETURN_IF_ERROR(membership.Health());
    return joined.local_ranks.Health();
  };
  while (!membership.is_complete()) {
    SPARSED_RETURN_IF_ERROR(check());
    std::this_thread::sleep_for(kPollPeriod);
  }

  const std::jthread watch = Periodically(kPollPeriod, [&] {
    if (const absl::Status status = check(); !status.ok()) {
      spdlog::critical("{}", std::string(status.message()));
      std::_Exit(1);
    }
  });
  SPARSED_ASSIGN_OR_RETURN(
      auto ranks,
      Ranks::Connect(membership, device, HostMemoryBytes() / 2 / membership.ranks_on_host()));
  SPARSED_ASSIGN_OR_RETURN(joined.group, Group::Start(std::move(ranks), *device, [&membership] {
                             return membership.Health();
                           }));
  return absl::OkStatus();
}

}  // namespace sparsed
