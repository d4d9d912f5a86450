"""Compilers, runtimes, debuggers and the usual commands work as they do outside."""

import json

import pytest

DEBUG = '[profiles.debug]\nextends = "plain"\nsyscalls.allow = ["@debug"]'
HELLO = '#include <stdio.h>\nint main(void) { printf("%d", 6 * 7); }\n'


def write(account, files):
    for name, text in files.items():
        account.write(account.project / name, text)


def test_make_and_cmake_build_a_program(broker, account):
    write(account, {"hello.c": HELLO,
                    "CMakeLists.txt": "project(hello C)\nadd_executable(hello hello.c)\n"})
    assert broker.sh("plain", """make -sj2 CC=gcc hello; ./hello
        (cmake -B build; cmake --build build -j2) >&2; build/hello""").ok() == "4242"


def test_python_in_a_virtual_environment(broker, account):
    write(account, {"work.py": """if __name__ == "__main__":
        import asyncio, concurrent.futures, multiprocessing, os, sqlite3, sys
        from multiprocessing import shared_memory

        async def echo():
            child = await asyncio.create_subprocess_exec("echo", "-n", "async", stdout=-1)
            return (await child.communicate())[0].decode()

        print(os.path.basename(sys.prefix), asyncio.run(echo()), os.ttyname(os.openpty()[1]))
        for method in ("fork", "spawn", "forkserver"):
            with multiprocessing.get_context(method).Pool(1) as pool:
                print(*pool.map(abs, [-1]))
        print(*concurrent.futures.ThreadPoolExecutor().map(abs, [-2]))
        shared_memory.SharedMemory(create=True, size=1).unlink()
        print(*sqlite3.connect("db").execute("pragma journal_mode = wal").fetchone())
    """})
    broker.sh("plain", "/usr/bin/python3 -m venv --without-pip venv").ok()
    assert broker.run("plain", "venv/bin/python", "work.py").ok().split() == [
        "venv", "async", "/dev/pts/0", "1", "1", "1", "2", "wal"]


def test_npm_installs_a_local_package_and_runs_threads(broker, account):
    write(account, {
        "package.json": json.dumps({"scripts": {"test": "node test.js"}}),
        "word/package.json": json.dumps({"name": "word", "version": "1.0.0"}),
        "word/index.js": 'module.exports = require("child_process").execSync("printf hi");',
        "test.js": """const threads = require("worker_threads");
            if (threads.isMainThread) new threads.Worker(__filename);
            else console.log(require("word") + " " + require("os").userInfo().homedir);"""})
    script = "npm install --offline --no-audit ./word >&2; npm --offline -s test"
    assert broker.sh("plain", script).ok() == "hi /home/plain"


def test_java_runs_threads_and_counts_the_processors(broker, account):
    write(account, {"Main.java": """class Main {
        public static void main(String[] arguments) throws Exception {
            java.net.InetAddress.getLocalHost();
            java.io.File.createTempFile("main", null);
            new ProcessBuilder("printenv", "HOME").inheritIO().start().waitFor();
            new Thread(() -> System.out.println(System.getProperty("user.home") + " "
                + Runtime.getRuntime().availableProcessors())).start();
        }
    }"""})
    assert broker.run("plain", "/usr/bin/java", "Main.java").ok().split() == [
        "/home/plain", "/home/plain", account.run("nproc").ok()]


def test_cargo_builds_threads_that_count_the_processors(broker, account):
    write(account, {
        "Cargo.toml": '[package]\nname = "count"\nversion = "1.0.0"\n',
        "src/main.rs": """fn main() {
            let count = std::thread::spawn(std::thread::available_parallelism).join();
            print!("{}", count.unwrap().unwrap());
        }"""})
    script = "PATH=/usr/bin; cargo build --offline; target/debug/count"
    assert broker.sh("plain", script).ok() == account.run("nproc").ok()


@pytest.mark.also("root")
def test_debuggers_work_with_the_debug_group(serve, account):
    write(account, {"hello.c": HELLO})
    broker = serve(DEBUG)
    assert "exited normally" in broker.sh("debug", "gdb -batch -ex run true").ok()
    broker.sh("plain", "setarch -R true").failed(1, "not permitted")
    # The leak checker stops the program's threads with ptrace.
    script = "gcc -fsanitize=address hello.c; setarch -R ./a.out"
    assert broker.sh("debug", script).ok() == "42"


COMMANDS = {
    "ssh -TG demo.invalid | grep ^hostname": "hostname demo.invalid",
    "echo a | cat /dev/stdin >/dev/stdout; bash -c 'cat <(echo b) /dev/fd/3 3<<<c'": "a\nb\nc",
    "echo a b | awk '{ print $2 }'": "b",
    "getent passwd $(id -un) | cut -d: -f6; id -gn >/dev/null": "/home/plain",
    'test "$(hostname -f)" = "$(uname -n)"; hostname -i; getent services ssh | wc -l':
        "127.0.1.1\n1",
    "ip -o -4 address | awk '{ print $4 }'": "127.0.0.1/8",
    "ps -o comm= -p $$; df . /tmp | wc -l; free >/dev/null": "sh\n3",
    "test $(getconf _NPROCESSORS_ONLN) -ge $(nproc); echo counted": "counted",
    "locale charmap; printf é | wc -m; TZ=Asia/Tokyo date -d @0 +%H": "UTF-8\n1\n09",
    "mkdir a; echo x >a/f; ln a/f a/g; cp -a a b; rsync -aH b/ /tmp/c; mv /tmp/c .; cat c/g": "x",
    "install -D -o $(id -un) -g $(id -gn) -m 750 /bin/echo d/e; d/e installed": "installed",
    "echo x >f; tar czf /tmp/t f; rm f; tar xf /tmp/t; cat f": "x",
    "script -qec 'tty | tr -d 0-9' /dev/null | tr -d '\\r'": "/dev/pts/",
    "tmux new -d 'echo pane >out; tmux wait -S done; cat'; tmux wait done; cat out; "
    "tmux kill-server": "pane",
    "valgrind -q --tool=none echo checked": "checked",
    "nice ionice -c3 timeout 600 flock lock echo wrapped": "wrapped",
}


@pytest.mark.also("root")
def test_ordinary_commands(broker):
    results = {script: broker.sh("plain", script, flags=["-n"]) for script in COMMANDS}
    assert {script: (result.code, result.out + result.err) for script, result in results.items()
            } == {script: (0, expected + "\n") for script, expected in COMMANDS.items()}


def test_var_tmp_is_the_sandboxs_own_tmp(broker):
    script = "echo text >/var/tmp/file; cat /tmp/file; ls -A /var/tmp/"
    assert broker.sh("plain", script, flags=["--no-workspace"]).ok() == "text\nfile"


@pytest.mark.also("root")
def test_tar_extracts_another_users_files(broker, account):
    broker.sh("plain", "echo text >f; tar --owner=1234 -cf t.tar f; rm f").ok()
    if account.user.uid == 0:
        # Root's tar gives files away, and a sandbox has no other user.
        broker.sh("plain", "tar xf t.tar").failed(2, "ownership")
        broker.sh("plain", "rm f; tar --no-same-owner -xf t.tar").ok()
    else:
        broker.sh("plain", "tar xf t.tar").ok()
    assert (account.project / "f").read_text() == "text\n"


def test_with_no_input_rg_searches_the_directory(broker, account):
    write(account, {"notes": "a word\n"})
    assert broker.run("plain", "rg", "word", flags=["-n"]).ok() == "notes:a word"
    argv = broker.run_argv("plain", "rg", "word")
    assert account.run("sh", "-c", '"$@" </dev/null', "-", *argv).ok() == "notes:a word"


@pytest.mark.parametrize("argv", [
    ["tool"], ["sh", "-c", "A=1 tool --flag"], ["env", "A=1", "tool"], ["./script"], ["venv/tool"],
], ids=" ".join)
def test_a_program_in_the_users_home_needs_the_grant_that_the_error_names(serve, account, argv):
    tool = account.write(".nvm/v1/bin/tool", '#!/bin/sh\ncat "${0%/*}/../lib/word"\n', 0o755)
    account.write(".nvm/v1/lib/word", "ran")
    account.write(account.project / "script", "#!/usr/bin/env tool\n", 0o755)
    account.symlink(account.mkdir(account.project / "venv") / "tool", tool)
    account.symlink(account.project / "lib", tool.parents[1] / "lib")
    env = {"PATH": f"{tool.parent}:{account.env['PATH']}"}
    broker = serve()
    error = broker.run("plain", *argv, env=env).failed(127, "In the policy, add ").err
    broker.stop()
    keys = error.partition("In the policy, add ")[2].rstrip(".\n").replace(" and ", "\n")
    assert serve(f'[profiles.p]\nextends = "plain"\n{keys}').run("p", *argv).ok() == "ran"


def test_a_script_of_the_workspace_that_exits_with_127_gets_no_advice(broker, account):
    script = account.write(account.project / "bin/script", "#!/bin/sh\nexit 127\n", 0o755)
    assert broker.run("plain", str(script)).failed(127).err == ""
