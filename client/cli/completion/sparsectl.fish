# Completes sparsectl in fish. Load it with: sparsectl completion fish | source
function __sparsectl
    set -l words (commandline --current-process --tokenize --cut-at-cursor)
    set -l typed (commandline --current-token --cut-at-cursor | string unescape)
    set -l found (printf '%s\n' $words "$typed" | $words[1] completion fish --answer 2>/dev/null)
    if set -q found[1]
        printf '%s\n' $found
    else
        __fish_complete_path "$typed"
    end
end
complete --command sparsectl --no-files --arguments '(__sparsectl)'
