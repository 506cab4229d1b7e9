// The flags that every command takes.
#pragma once

#include "client/cli/command.h"

namespace sparsed::cli {

// They may stand before the command or after it, so both get them.
void AddGlobalFlags(CLI::App& app, Invocation& invocation);

}  // namespace sparsed::cli
