# Completes sparsectl in bash. Load it with: source <(sparsectl completion bash)
# shellcheck shell=bash
_sparsectl() {
  local line=${COMP_LINE:0:COMP_POINT} words found
  # COMP_WORDS would split @name and host:port. Backslashes are meant to escape here.
  # shellcheck disable=SC2162
  read -a words <<<"$line"
  [[ $line != *[^\\]' ' ]] || words+=('')
  # Bash replaces only $2, the end of the word after any colon or equals sign.
  local kept=${line%"$2"}
  kept=${kept##*[^\\] }
  COMPREPLY=()
  while IFS= read -r found; do
    printf -v found %q "$found"
    COMPREPLY+=("${found#"$kept"}")
  done < <(printf '%s\n' "${words[@]}" | "${1/#\~/$HOME}" completion bash --answer 2>/dev/null)
}
complete -o default -F _sparsectl sparsectl
