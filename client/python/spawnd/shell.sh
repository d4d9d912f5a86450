#!/bin/sh
# Runs the script in $1 between restoring and saving a Shell's state, in bash or any POSIX shell.
# The first line of input has a word, and the name of the state's directory. The word is "old" if
# there must be a state, "new" to start without it, or "any".
# shellcheck disable=SC2016,SC2154,SC2262,SC2263,SC2317,SC3044,SC3050,SC3067
_spawnd_script=$1
set --
IFS=" " read -r _spawnd_expects _spawnd_dir || exit 125
_spawnd_dir=${TMPDIR:-/tmp}/$_spawnd_dir
if [ "$_spawnd_expects" = old ] && [ ! -r "$_spawnd_dir/state" ]; then
  echo "spawnd: nothing ran, because the shell's directory and variables are lost: $_spawnd_dir" \
    "was removed. Call reset() to go on without them." >&2
  exit 125
fi
[ -d "$_spawnd_dir" ] || command -p mkdir -m 700 "$_spawnd_dir" 2>/dev/null
if [ -L "$_spawnd_dir" ] || [ ! -O "$_spawnd_dir" ]; then
  echo "spawnd: cannot keep the shell's state in $_spawnd_dir. Set TMPDIR in the profile." >&2
  exit 125
fi
if [ "$_spawnd_expects" = new ] || [ ! -f "$_spawnd_dir/state" ]; then
  true >|"$_spawnd_dir/state" || exit 125
fi

if [ -z "${SPAWND_MANAGED-}" ]; then
  echo "spawnd: with no SPAWND_MANAGED, a shell would save secrets. Take it out of env.unset." >&2
  exit 125
fi

# One `case`, fixed before the script can change SPAWND_MANAGED.
_spawnd_managed='""|[0-9]*|*[!A-Za-z0-9_]*|_spawnd_*|_|PWD|SHLVL|SHELLOPTS|BASHOPTS|SPAWND_MANAGED'
set -f
for _spawnd_name in $SPAWND_MANAGED; do
  case $_spawnd_name in *[!A-Za-z0-9_*]*) exit 125 ;; esac
  _spawnd_managed="$_spawnd_managed|$_spawnd_name"
done
set +f
eval "_spawnd_own() { case \$1 in $_spawnd_managed) return 1 ;; esac; }"

# Calls $1 with the name of each exported variable that is the user's own. Only in a subshell.
_spawnd_each() {
  _spawnd_action=$1
  _spawnd_one() { if _spawnd_own "${1%%=*}"; then "$_spawnd_action" "${1%%=*}" || exit; fi; }
  if [ -n "${BASH_VERSION-}" ]; then
    unset IFS
    for _spawnd_name in $(compgen -e); do _spawnd_one "$_spawnd_name"; done
  else
    alias export=_spawnd_one
    eval "$(export -p)"
  fi
}
# Prints $1, and $2 quoted, in linear time. Only in a subshell.
_spawnd_print() {
  if [ -n "${BASH_VERSION-}" ]; then
    printf '%s %q\n' "$1" "$2"
    return
  fi
  set -f
  IFS=\'
  _spawnd_parts="$2'"
  _spawnd_before="$1 "
  for _spawnd_part in $_spawnd_parts; do
    printf "%s'%s'" "$_spawnd_before" "$_spawnd_part" || return
    _spawnd_before="\\'"
  done
  echo
}
_spawnd_print_unset() { echo "_spawnd_unset $1"; }
_spawnd_print_export() { eval "[ -z \"\${$1+x}\" ] || _spawnd_print '_spawnd_export $1' \"\$$1\""; }
_spawnd_save() {
  [ -z "$_spawnd_saved" ] || return 0
  _spawnd_saved=1
  (
    umask 077
    {
      _spawnd_print _spawnd_cd "${PWD:-$(pwd)}" && echo "$_spawnd_given" &&
        _spawnd_each _spawnd_print_export
    } >|"$_spawnd_dir/$$" && command -p mv -f "$_spawnd_dir/$$" "$_spawnd_dir/state"
  ) 2>/dev/null && return
  # If the script has removed the state, the next one says so.
  [ -d "$_spawnd_dir" ] || return 0
  { true >|"$_spawnd_dir/$$"; } 2>/dev/null
  # With exports that mv cannot start with, no later script could start a program.
  echo "spawnd: the script ran, but its directory and variables were not saved, so the next starts" \
    "with those from before it. Either the exports are too large for a program to start with" \
    "(128 KiB for one, ARG_MAX in all), or $_spawnd_dir is full. Keep large values in files." >&2
  exit 125
}
_spawnd_cd() { cd -- "$1" 2>/dev/null || _spawnd_gone=$1; }
_spawnd_unset() { if _spawnd_own "$1"; then command unset -v "$1"; fi; }
_spawnd_export() { if _spawnd_own "$1"; then command export "$1=$2"; fi; }

# The state unsets all that the worker was given, then exports what the script left.
_spawnd_given=$(_spawnd_each _spawnd_print_unset)
_spawnd_saved=
_spawnd_gone=
# shellcheck source=/dev/null
. "$_spawnd_dir/state"
# Unlike other shells, bash would run the EXIT trap and save half of a script that has timed out.
[ -z "${BASH_VERSION-}" ] || trap '_spawnd_saved=1; trap - TERM; kill -TERM $$' TERM
trap '{ set +aeuvx; } 2>/dev/null; _spawnd_save' EXIT
if [ -n "$_spawnd_gone" ]; then
  echo "spawnd: cannot enter $_spawnd_gone, so nothing ran. The next command starts in $PWD." >&2
  exit 125
fi
eval "$_spawnd_script"
# Here too, in case the script has set a trap of its own.
{ _spawnd_status=$?; set +aeuvx; } 2>/dev/null
_spawnd_save
exit "$_spawnd_status"
