#compdef sparsectl
# Completes sparsectl in zsh. Load it, after compinit, with: source <(sparsectl completion zsh)
_sparsectl() {
  local -a found
  found=(${(f)"$(print -rl -- "${(@Q)words[1,CURRENT]}" |
    ${~words[1]} completion zsh --answer 2>/dev/null)"})
  if (($#found)); then compadd -a found; else _files; fi
}
if [[ $funcstack[1] == _sparsectl ]]; then _sparsectl; else compdef _sparsectl sparsectl; fi
