#include "helpers/ssh/scripts.h"

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "base/text.h"

namespace spawnd::remote {
namespace {

// What a worker keeps of the remote login's environment.
constexpr const char* kAccountVariables[] = {"HOME", "USER", "LOGNAME",      "SHELL",
                                             "PATH", "PWD",  "SSH_AUTH_SOCK"};

// The next two pass through the login shell, which may be csh or fish, as one quoted line. So they
// have no single quote, backslash or comment, and "!" only before a space.
constexpr char kControl[] = R"sh(
trap "" HUP PIPE; exec 2>/dev/null; kept=; started=; marks=;
marked() {
  found=; skipped=" $2 $3 ";
  for file in $(grep -l "^Max file locks .* $1 " /proc/[0-9]*/limits); do
    file=${file%/limits}; stat=;
    while read -r line; do stat=$line; done <$file/stat;
    set -- ${stat##*) };
    case $1$skipped in Z*|*" $3 "*) ;; *) found="$found ${file#/proc/}";; esac;
  done;
  [ -n "$found" ];
};
forget() { all=$marks; marks=; for mark in $all; do [ $mark = $1 ] || marks="$marks $mark"; done; };
purge() { for round in 1 2 3 4 5 6 7 8; do marked $1 || break; kill -s KILL $found; done; };
tree() {
  marked $2 $3 $4;
  kill -s $1 -- -$3; [ $3 = $4 ] || kill -s $1 -- -$4;
  for id in $found; do kill -s $1 $id; done;
  case $1 in KILL) [ -z "$found" ] || purge $2; forget $2;; esac;
};
echo "$0 ready";
while read -r order a b; do
  case $order in
    keep) kept="$kept $a"; started="$started $b";;
    mark) marks="$marks $a";;
    forget) forget $a;;
    tree) tree $a $b;;
    terminate)
      for signal in TERM CONT; do
        for id in $kept; do kill -s $signal -- -$id; done;
        for mark in $marks; do marked $mark "$kept" && kill -s $signal $found; done;
      done;;
    kill) for id in $b; do kill -s $a -- $id && break; done;;
    look*)
      how=no; [ "$b" = started ] && b=$started;
      for id in $b; do
        case $id in m*) [ $how = no ] && marked ${id#m} && how=yes; continue;; esac;
        kill -s 0 -- -$id || continue;
        states=RD; [ $a = busy ] || states="^Z ";
        table=$(ps -A -o pgid= -o stat=) || table="$id S";
        echo "$table" | grep -q "^ *$id  *[$states]" && how=yes;
      done;
      echo "$0 $order $how";;
    end*)
      how=exit; kill -s KILL $a && how=signal;
      for id in $b; do kill -s KILL -- -$id; done;
      echo "$0 $order $how";;
  esac;
  case $order in look*|end*)
    all=$kept; kept=;
    for id in $all; do { kill -s 0 -- -$id || kill -s 0 $id; } && kept="$kept $id"; done;
    all=$started; started=;
    for id in $all; do case "$kept " in *" $id "*) started="$started $id";; esac; done;;
  esac;
done;
for id in $kept; do kill -s KILL -- -$id; done;
for mark in $marks; do purge $mark; done
)sh";

// The worker runs in the foreground, since "&" would have it ignore SIGINT and SIGQUIT. The shells
// around it share its process group, and so must outlast its signals. A shell prints a message when
// a signal kills its child, unless that is SIGINT or SIGPIPE, or the shell is bash in POSIX mode.
constexpr char kJob[] = R"sh(
signals="HUP INT QUIT ILL TRAP ABRT BUS FPE USR1 SEGV USR2 PIPE ALRM TERM XCPU XFSZ VTALRM PROF SYS";
kill -s 0 -- -$$ && @PREPARE@ || exit;
exec 8>&1 9>&2 >/dev/null 2>&1;
[ -z "$BASH_VERSION" ] || set +o posix;
trap "" $signals; tail -f /dev/null </dev/null 8>&- 9>&- & witness=$! ;
echo "$0 $$ $witness" >&8;
{ trap : $signals; env -i @ACCOUNT@ /bin/sh -s; echo "=$?"; } 2>&1 | {
  code=137; how=exit;
  while read -r line; do
    case $line in =130|=141) how=signal; code=${line#=};; =*) code=${line#=};; *) how=signal;; esac;
  done;
  [ $code -gt 128 ] && [ $how = signal ] && exit $code;
  kill -s KILL $witness;
  while [ $code -gt 128 ] && kill -s 0 $witness && kill -s 0 $$; do :; done;
  exit $code;
};
code=$?; [ $code -gt 128 ] || wait $witness; exit $code
)sh";

// One compound command, so that nothing runs unless all of it has arrived. It uses only built-in
// commands once it has a value in hand, and a shell's own messages, which may quote one, are
// dropped.
constexpr char kStart[] = R"sh({
exec >/dev/null 2>&1
refuse() { echo "@TAG@ $*" >&8; exit 1; }
put() { command export "$1=$2" && eval "[ \"\$$1\" = \"\$2\" ]" || refuse variable "$1"; }
enter() { cd -P "$1$2" || refuse directory; }
try() {
  [ -e "$1" ] || return
  why=unrunnable
  [ -f "$1" ] && [ -x "$1" ] || return
  file=$1 why=interpreter line=
  read -r line <"$1"
  case $line in '#!'*) set -f; set -- ${line#??}; [ $# = 0 ] || [ -x "$1" ];; esac
}
locate() {
  why=missing
  case $1 in */*) try "$1" || refuse $why; return;; esac
  rest=${PATH-/bin:/usr/bin}:
  while [ -n "$rest" ]; do
    first=${rest%%:*} rest=${rest#*:}
    try "${first:-.}/$1" && return
  done
  refuse $why
}
)sh";

// exec searches again, which keeps argv[0]. It cannot with no PATH, or for what looks like an
// option.
constexpr char kLocate[] = R"sh(
locate "$1"
case $file in -*) file=./$file;; esac
case ${PATH+x}$1 in "$1"|x-*) shift; set -- "$file" "$@";; esac
)sh";

std::string ForLoginShell(const std::string& script, const std::string& tag) {
  return absl::StrCat("exec /bin/sh -c '", absl::StrReplaceAll(script, {{"\n", " "}}), "' ", tag);
}

}  // namespace

std::string ControlCommand(const std::string& tag) { return ForLoginShell(kControl, tag); }

std::string JobCommand(const std::string& tag, bool terminal) {
  std::string account;
  for (const char* name : kAccountVariables) {
    absl::StrAppend(&account, " ${", name, "+\"", name, "=$", name, "\"}");
  }
  // A terminal must neither echo the script nor change it.
  const char* prepare = terminal
                            ? "stty -echo -icanon -isig -iexten -icrnl -inlcr -igncr -istrip -ixon"
                            : R"(echo "$0 ready" >&2)";
  return ForLoginShell(absl::StrReplaceAll(kJob, {{"@PREPARE@", prepare}, {"@ACCOUNT@", account}}),
                       tag);
}

std::string StartScript(const std::string& tag, const Setup& setup, const Start& start) {
  std::string script = absl::StrReplaceAll(kStart, {{"@TAG@", tag}});
  // The option is -x in bash, and -w in dash. Only Linux shows the limit, and ignores it.
  absl::StrAppend(&script, "[ -r /proc/self/limits ] && { ulimit -x ", setup.mark(),
                  " || ulimit -w ", setup.mark(), "; }\n");
  if (setup.terminal()) script += "stty echo icanon isig iexten icrnl ixon opost\n";
  script += setup.agent() ? "[ -S \"$SSH_AUTH_SOCK\" ] || refuse agent\n" : "unset SSH_AUTH_SOCK\n";

  absl::string_view cwd = start.cwd();
  script += absl::StartsWith(cwd, "/") ? "enter ''" : "enter \"$HOME/\"";
  if (cwd == "~") cwd = "";
  absl::ConsumePrefix(&cwd, "~/");
  absl::StrAppend(&script, " '", absl::StrReplaceAll(cwd, {{"'", R"('\'')"}}),
                  "'\nexport PWD\nunset OLDPWD SHLVL\n");
  const std::vector<std::string> unset(setup.unset().begin(), setup.unset().end());
  for (const char* name : kAccountVariables) {
    if (AnyGlobMatches(unset, name)) absl::StrAppend(&script, "unset ", name, "\n");
  }

  // The search needs PATH, and its own variables must not overwrite the worker's.
  absl::StrAppend(&script, "put_path", kLocate, "put_variables\necho \"", tag,
                  " started $$\" >&8\n");
  const char* error = start.error_to_output() ? "&1" : start.null_error() ? "/dev/null" : "&9";
  absl::StrAppend(&script, "exec ", start.null_input() ? "</dev/null >" : ">",
                  start.null_output() ? "/dev/null" : "&8", " 2>", error,
                  " 8>&- 9>&-\nexec \"$@\"\n}\n");
  return script;
}

}  // namespace spawnd::remote
