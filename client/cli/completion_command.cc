// completion: prints a shell's script, which then asks this program what can come next.
#include <unistd.h>

#include <set>

#include "absl/strings/str_split.h"
#include "client/cli/command.h"
#include "completion_scripts.h"

namespace sparsed::cli {
namespace {

using Words = std::vector<std::string>;

// A Tab must not hang on a server that does not answer.
constexpr unsigned kSecondsForNames = 2;

// CLI11 offers an option's choices only in its help text, as "{a,b}".
Words ChoicesOf(const CLI::Option& option) {
  const std::string type = option.get_type_name();
  const size_t open = type.find('{');
  if (open == std::string::npos) return {};
  return absl::StrSplit(type.substr(open + 1, type.find('}') - open - 1), ',');
}

// Takes over a flag that says how to reach the server.
void Adopt(const std::string& flag, const std::string& value, Invocation& invocation) {
  Credentials& credentials = invocation.options.credentials;
  if (flag == "--server") invocation.server = value;
  if (flag == "--token-file") credentials.token_file = value;
  if (flag == "--tls") credentials.tls = true;
  if (flag == "--ca-cert") credentials.ca_cert = value;
  if (flag == "--client-cert") credentials.client_cert = value;
  if (flag == "--client-key") credentials.client_key = value;
  if (flag == "--tls-server-name") credentials.tls_server_name = value;
  if (flag == "--insecure") credentials.insecure = true;
}

Words ObjectNames(Invocation& invocation) {
  invocation.options.retry = std::chrono::seconds(0);
  alarm(kSecondsForNames);
  const absl::StatusOr<Cluster> cluster = invocation.Connect();
  if (!cluster.ok()) return {};
  std::set<std::string> names;
  for (const auto& [server, objects] : cluster->List()) {
    for (const v1::ObjectInfo& object : objects.value_or(std::vector<v1::ObjectInfo>())) {
      const std::string& name = object.name();
      if (!name.empty() && Escaped(name) == name) names.insert("@" + name);
    }
  }
  return {names.begin(), names.end()};
}

// What may follow `before`, for a word that begins with `typed`. Nothing leaves it to file names.
Words Candidates(const CLI::App& root, const Words& before, const std::string& typed,
                 Invocation& invocation) {
  const CLI::App* command = &root;
  const CLI::Option* open = nullptr;  // The flag that waits for its value.
  size_t operands = 0;
  for (const std::string& word : before) {
    if (const CLI::Option* flag = std::exchange(open, nullptr)) {
      Adopt(flag->get_name(), word, invocation);
    } else if (const size_t equals = word.find('=');
               word.starts_with("--") && equals != std::string::npos) {
      Adopt(word.substr(0, equals), word.substr(equals + 1), invocation);
    } else if (word.starts_with('-')) {
      Adopt(word, "", invocation);
      flag = command->get_option_no_throw(word);
      if (flag != nullptr && flag->get_items_expected_max() > 0) open = flag;
    } else if (command == &root) {
      const auto named = root.get_subcommands([&](const auto* c) { return c->check_name(word); });
      if (named.empty()) return {};
      command = named.front();
    } else {
      ++operands;
    }
  }

  Words words;
  if (typed.starts_with('@')) return ObjectNames(invocation);
  if (open != nullptr) return ChoicesOf(*open);
  if (typed.starts_with('-')) {
    for (const CLI::Option* option : command->get_options()) {
      if (option->get_group().empty()) continue;
      for (const std::string& name : option->get_lnames()) words.push_back("--" + name);
    }
    return words;
  }
  if (command == &root) {
    for (const CLI::App* each : root.get_subcommands({})) words.push_back(each->get_name());
    return words;
  }
  const auto places = command->get_options([](const auto* o) { return o->get_positional(); });
  const CLI::Option* place = operands < places.size() ? places[operands] : nullptr;
  if (command->check_name("rm") || (place != nullptr && place->check_name("OBJECT"))) {
    return ObjectNames(invocation);
  }
  return place == nullptr ? words : ChoicesOf(*place);
}

}  // namespace

Action Completion(CLI::App& command) {
  const auto shell = std::make_shared<std::string>();
  const auto answer = std::make_shared<bool>(false);
  command.add_option("SHELL", *shell)->required()->check(CLI::IsMember({"bash", "zsh", "fish"}));
  command
      .add_flag("--answer", *answer, "Reads the words so far, a line each, and prints what fits")
      ->group("");
  return [shell, answer, &command](Invocation& invocation) {
    if (!*answer) {
      fmt::print("{}", *shell == "bash" ? kBashScript : *shell == "zsh" ? kZshScript : kFishScript);
      return absl::OkStatus();
    }
    Words words;
    for (std::string word; std::getline(std::cin, word);) words.push_back(word);
    if (words.size() < 2) return absl::OkStatus();
    const Words before(words.begin() + 1, words.end() - 1);
    for (const auto& word : Candidates(*command.get_parent(), before, words.back(), invocation)) {
      if (word.starts_with(words.back())) fmt::print("{}\n", word);
    }
    return absl::OkStatus();
  };
}

}  // namespace sparsed::cli
