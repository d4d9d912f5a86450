"""Every call and field of broker.proto has its counterpart in the Python and C++ clients."""

import re

import pytest
from spawnd.v1 import broker_pb2

from harness.account import canary
from harness.host import CHECKOUT
from harness.once import all_as_user  # noqa: F401
from test_python import both, python

CALLS = broker_pb2.DESCRIPTOR.services_by_name["Broker"].methods
# For clients that cannot receive descriptors. These two have Spawn and Signal.
ONLY_FOR_STUBS = {"Exec", "ExecRequest.start", "ExecRequest.signal", "ExecRequest.Signal.signal",
                  "ExecRequest.Signal.process_group"}
TASK = """
[profiles.task]
secrets.TASK_TOKEN.from_caller = true
env = { files = ["task.env"], allow = ["GONE", "GH_*"] }
"""


def short(descriptor):
    return descriptor.full_name.removeprefix("spawnd.v1.")


def fields_under(*messages):
    """Those of the messages, and of the protocol's other messages in them."""
    for message in messages:
        if message.file.package == "spawnd.v1" and not message.GetOptions().map_entry:
            for field in message.fields:
                yield field
                yield from fields_under(*filter(None, [field.message_type]))


REQUEST_FIELDS = set(fields_under(*(call.input_type for call in CALLS)))

# Notes each call, field and enum value that goes to the broker, whatever its answer.
USE_EVERYTHING = """
    import inspect
    from spawnd.v1.broker_pb2 import ExecRequest

    sent = set()

    def note(message):
        for field, value in message.ListFields():
            sent.add(field.full_name.removeprefix("spawnd.v1."))
            if field.enum_type:
                sent.add(field.enum_type.values_by_number[value].name)
            elif field.message_type and not field.message_type.GetOptions().map_entry:
                for inner in [value] if hasattr(value, "ListFields") else value:
                    note(inner)

    def spy(owner, name, seen):
        real = getattr(owner, name)
        setattr(owner, name, lambda self, *args: (seen(*args), real(self, *args))[1])

    for owner in (spawnd._client.Connection, aio._client._Link):
        spy(owner, "begin", lambda call, request, *_: (sent.add(call), note(request)))
    spy(spawnd._client._Outbox, "send", lambda data: note(ExecRequest.FromString(data)))
    spy(aio.Attachment, "_write", lambda data: note(ExecRequest.FromString(data)))

    async def call(function, *args, **options):
        try:
            result = function(*args, **options)
            return await result if inspect.isawaitable(result) else result
        except spawnd.Refused:
            return None

    async def main():
        client = package.Client()
        await call(
            client.popen, ["true"], profile="absent", cwd="/a", workspace="b", no_workspace=True,
            env={"A": "1"}, ssh_auth_sock="agent", stdin=PIPE, stdout=DEVNULL, stderr=STDOUT,
            terminal=spawnd.Terminal(), pass_fds=os.pipe(), timeout=1, labels={"a": "b"},
            sandbox="box", publish=[80], grace=1, replace=True, sandbox_id="id", start_timeout=600,
            add_dirs=[spawnd.ReadOnly("c")], on_waiting=print,
            restrict=spawnd.Restriction(True, True, True, ["a.test"], ["A"]))
        job = await call(client.detach, ["sleep", "infinity"], profile="plain",
                         terminal=spawnd.Terminal())
        attachment = await call(job.attach, 1, screen=(5, 6))
        await call(attachment.resize, 7, 8)
        await call(attachment.close)
        await call(job.write, b"x", close_stdin=True)
        await call(job.logs)
        await call((await call(job.follow)).close)
        await call(client.signal, job.spawn_id, 9, process_group=True, tree=True, grace=1)
        await call(job.wait)
        await call((await call(client.watch)).close)
        await call(client.stop, "plain", "box")
        await call(client.describe, "plain", settings_only=True)
        await call(client.list, all=True)
        await call(client.reload, stop_revoked=True)
        await call(client.share, "plain")
        await call(client.reset_home, "absent")
        await call(client.restore_home, "absent")
        await call(client.restore_item, "id")
        await call(client.logout, "plain", "name")
        await call(client.approve, "id", keep=True)
        await call(client.approve, "id", keep=False)
        await call(client.reject, "id")
        await call(client.close)
    asyncio.run(main())
    print(*sent)
"""


def values_of(fields):
    return {value.name for field in fields if field.enum_type
            for value in field.enum_type.values if value.number}


@pytest.mark.parametrize("package", ["spawnd", "aio"])
def test_python_can_send_every_call_and_field(account, serve, package):
    serve()
    sent = set(python(account, USE_EVERYTHING, f"package = {package}\n").out.split())
    # It sends these as bytes.
    sent |= {name.replace("RawText.", "Command.") for name in sent}
    wanted = {*(call.name for call in CALLS), *map(short, REQUEST_FIELDS),
              *values_of(REQUEST_FIELDS)}
    assert wanted - sent == ONLY_FOR_STUBS


def test_cpp_names_every_call_and_field():
    source = "".join(path.read_text() for path in (CHECKOUT / "client/cpp").glob("*.cc"))
    header = (CHECKOUT / "client/cpp/include/spawnd/client.h").read_text()
    missing = {call.name for call in CALLS if not re.search(rf"Status.* {call.name}\(", header)}
    missing |= {short(field) for field in REQUEST_FIELDS
                if not re.search(rf"\b(set|add|mutable)_{field.name}\(", source)}
    # It has types of its own for these events, and returns the other messages as they are.
    events = set(fields_under(*(message.DESCRIPTOR for message in (
        broker_pb2.Denied, broker_pb2.Notice, broker_pb2.Exited, broker_pb2.Dropped))))
    missing |= {short(field) for field in events if f".{field.name}()" not in source}
    missing |= {name for name in values_of(REQUEST_FIELDS | events) if name not in source}
    assert missing <= ONLY_FOR_STUBS and "Exec" in missing


@pytest.fixture
def task(account, serve):
    account.write_token("task.env", "GH_TOKEN={}\n")
    return serve(TASK)


@both
def test_python_gives_a_secret_and_learns_what_is_managed(account, task, twin):
    python(account, """
        value = input()
        options = dict(profile="task", env={"TASK_TOKEN": value}, stdin=DEVNULL)
        result = run(["printenv", "TASK_TOKEN"], stdout=PIPE, text=True, **options)
        assert result.stdout == value + "\\n"
        assert {"TASK_TOKEN", "GONE", "GH_TOKEN"} <= set(result.managed), result.managed
        with raises(spawnd.VariableRequired):
            run(["true"], profile="task")
        for env, kind, words in [
            ({"TASK_TOKEN": None}, TypeError, "env['TASK_TOKEN']"),
            ({**os.environ, "TASK_TOKEN": value}, spawnd.VariableNotAllowed, "os.environ"),
        ]:
            with raises(kind) as caught:
                run(["true"], profile="task", env=env)
            assert words in str(caught.error) and value not in str(caught.error), caught.error

        async def main():
            process = await aio.create_subprocess_exec("true", **options)
            await process.wait()
            return process.managed
        with Popen(["true"], **options) as process:
            job = spawnd.Detached(spawnd.detach(["true"], **options).spawn_id)
            assert job.managed is None and job.wait() == 0
            assert result.managed == process.managed == job.managed == asyncio.run(main())
    """, twin, stdin=canary())


def test_cpp_gives_a_secret_and_learns_what_is_managed(account, host, task):
    first, *managed = account.run(host.subjects / "client_driver", task.socket,
                                  "per-task").ok().split("\n")
    assert first == "VARIABLE_REQUIRED 13" and managed == managed[:1] * 3
    assert {"TASK_TOKEN", "GONE", "GH_TOKEN"} <= set(managed[0].split(","))
