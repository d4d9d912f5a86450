#!/usr/bin/python3
"""Takes each protection out of a scratch copy of the checkout, and sees its test fail.

It needs what tests/run.sh installs, and root or sudo.
"""

import argparse
import dataclasses
import os
import pathlib
import shutil
import signal
import subprocess
import sys
import tempfile
from xml.etree import ElementTree

CHECKOUT = pathlib.Path(__file__).resolve().parents[1]
PYTEST = ("/usr/bin/python3", "-B", "-m", "pytest", "-q", "--tb=short", "--all-variants")
# What the harness copies or imports.
TARGETS = ("installable", "client_driver", "spawn_bench", "python_stubs")


@dataclasses.dataclass(frozen=True)
class Mutation:
    name: str
    guarantee: str
    removed: str
    file: str
    old: str
    new: str
    test: str
    # Part of the failed assertion's message. A mutant that is merely broken fails in another way.
    symptom: str
    # Empty for Python source, which the test installs itself.
    program: str = "spawnd"


MUTATIONS = (
    Mutation(
        "inherit", "Empty start", "only the variables in env.inherit come from the broker",
        "policy/model/env/environment.cc",
        " && MatchesOutside(profile_, env_.inherit, name) &&", " &&",
        "test_empty_start.py::test_only_the_base_variables_are_there[user]",
        "Extra items in the left set"),
    Mutation(
        "hermes-snapshot", "No stale state", "Hermes's snapshot omits a name that is newly owned",
        "client/hermes/spawnd_hermes/_environment.py", "if not call.owned.issuperset(",
        "if False and call.owned.issuperset(",
        "test_hermes_plugin.py::test_no_name_that_the_profile_has_owned_is_saved",
        "stale: first", program=""),
    Mutation(
        "ceiling", "Fail closed", "a profile above the ceiling is refused",
        "broker/spawn/spawner.cc", "RETURN_IF_ERROR(loaded_->CheckCeiling(access));", "",
        "test_ceiling.py::test_a_running_broker_follows_the_file_with_no_reload[user]",
        "Result(code=0"),
    Mutation(
        "ceiling-unusable", "Fail closed", "a ceiling that cannot be read refuses every spawn",
        "broker/spawn/policy_store.cc", "RETURN_IF_ERROR(policy::CeilingVerdict(problems));", "",
        "test_ceiling.py::test_one_that_cannot_be_used_refuses_every_spawn",
        "Result(code=0"),
    Mutation(
        "ceiling-reload", "Live policy", "a reload gives nothing above the ceiling",
        "broker/cache/loaded_policy.cc", "RETURN_IF_ERROR(within);", "",
        "test_ceiling.py::test_a_reload_gives_a_running_worker_nothing_above_it",
        "it went above the ceiling"),
    Mutation(
        "ceiling-brokers", "Fail closed", "a ceiling can forbid a user's own broker",
        "broker/spawn/policy_store.cc", "RETURN_IF_ERROR(policy::CheckBroker(*ceiling_, config_));",
        "", "test_ceiling.py::test_only_the_system_broker_serves_even_when_its_socket_is_gone",
        "Result(code=0"),
    Mutation(
        "per-task-sandbox", "Own secrets", "commands with different values share no sandbox",
        "broker/sandboxes/sandboxes.cc", "sandbox.brought() != request.brought", "false",
        "test_per_task_secrets.py::test_a_named_sandbox_serves_one_value", "Result(code=0"),
    Mutation(
        "per-task-placeholder", "Own secrets", "a per-task placeholder is one sandbox's",
        "broker/secrets/placeholder_ids.cc", 'salt_ = "/" + RandomHex(16);', "",
        "test_per_task_secrets.py::test_a_placeholder_is_worthless_in_any_other_spawn",
        "it was swapped"),
    Mutation(
        "absent-value", "Own secrets", "a value that a profile lacks is not inherited",
        "policy/model/env/environment.cc",
        "!BelongsToProfile(profile_, name)) {\n        RETURN", "true) {\n        RETURN",
        "test_own_secrets.py::test_missing_value_is_absent_not_inherited[user]",
        "assert 'TOKEN' not in"),
    Mutation(
        "home", "Own secrets", "each profile has a home and /tmp of its own",
        "policy/plan/paths/layout.cc",
        '"/", profile_.name,\n', '"/", "all",\n',
        "test_own_secrets.py::test_a_snapshot_in_tmp_or_home_reaches_no_other_profile[user]",
        "Result(code=0, out=\"export HOME='/home/a'"),
    Mutation(
        "cwd-commands", "Fail closed", "a profile with `commands` starts only where it says",
        "policy/plan/plan.cc", "if (plan.access.profile.commands) {", "if (false) {",
        "test_working_directory.py::test_a_profile_with_commands_starts_only_in_a_workspace[user]",
        "Result(code=0"),
    Mutation(
        "added-env-file", "Safe workspace", "an added directory's env files are hidden",
        "helpers/git/view/hiding.cc", "reach_.insert(top);", "",
        "test_added_directories.py::"
        "test_its_env_files_and_the_profiles_hidden_paths_look_empty[user-]",
        "assert ('canary-", "spawnd-git"),
    Mutation(
        "added-read-only", "Safe workspace", "a read-only directory in a writable one is covered",
        "policy/plan/paths/workspace.cc", "plan_.covers.read_only.push_back(top.path);", "",
        "test_added_directories.py::"
        "test_read_only_holds_however_directories_lie_in_each_other[user]",
        "assert 'www' == 'wrr'"),
    Mutation(
        "own-approval", "Known caller", "a system broker's caller cannot approve its own request",
        "policy/plan/callers.cc", "caller.uid == asker && (", "caller.uid == asker && false && (",
        "test_approvals.py::test_who_may_approve", "Result(code=0"),
    Mutation(
        "approval-binding", "Known caller", "a spawn's approval is bound to its whole request",
        "broker/mediation/approvals.cc", '" ", question.bound));', '" "));',
        "test_approvals.py::"
        "test_a_spawn_reads_no_secret_before_its_answer_and_gets_only_what_was_shown",
        "one question for two requests"),
    Mutation(
        "unrecorded-approval", "Fail closed", "no approval counts without its record",
        "broker/mediation/approvals.cc",
        "RETURN_IF_ERROR(audit_.Approval(entry->record, *seen, &caller));",
        "audit_.Approval(entry->record, *seen, &caller).IgnoreError();",
        "test_approvals.py::test_nothing_is_asked_or_approved_without_a_record", "Result(code=0"),
    Mutation(
        "asked-push", "Scoped use", "a push of an asked ref waits for its approval",
        "helpers/proxy/credentials/rules.cc", "co_return !judged.asked.empty();",
        "co_return false;",
        "test_approvals.py::test_a_push_that_a_rule_holds_is_bound_to_its_refs",
        "gave up waiting for the question", "spawnd-proxy"),
    Mutation(
        "dead-push", "Scoped use", "a held request is not sent once its client has gone",
        "helpers/proxy/broker_link.cc", "return client.ended() || client.deaf();", "return false;",
        "test_approvals.py::test_a_dead_push_is_not_sent_though_its_sandbox_lives",
        "sent for the dead", "spawnd-proxy"),
    Mutation(
        "past-writer", "Safe workspace", "credentials stay out of a project that another wrote",
        "broker/state/projects.cc",
        "if (!writes) return Refusal(holder, writer, spot);", "if (!writes) continue;",
        "test_shared_projects.py::"
        "test_a_profile_with_credentials_is_refused_where_another_has_written[user]",
        "Result(code=0"),
    Mutation(
        "running-holder", "Safe workspace", "a writer stays out while credentials are in use",
        "broker/state/projects.cc", "if (!turn.Reserve(mark.name)) {", "if (false) {",
        "test_shared_projects.py::test_a_named_sandbox_counts_as_running_until_it_ends[user]",
        "Result(code=0"),
    Mutation(
        "records-version", "Safe workspace", "a repeated command sees another broker's records",
        "broker/state/projects.cc", "return times[1].tv_sec;", "return 0;",
        "test_shared_projects.py::test_another_brokers_writer_stops_a_repeated_command[user]",
        "Result(code=0"),
    Mutation(
        "remade-directory", "Safe workspace", "a directory that git makes again keeps its writers",
        "broker/state/projects.cc", 'return DirectoryAt(path + "/.git").exists();',
        "return path.empty();",
        "test_shared_projects.py::test_a_directory_that_git_makes_again_keeps_its_writers[user-.]",
        "Result(code=0"),
    Mutation(
        "shared-claim", "Safe workspace", "a failed spawn leaves a record that another relies on",
        "broker/state/projects.cc", "if (left == 0) unlink", "if (left >= 0) unlink",
        "test_shared_projects.py::test_a_failed_spawn_leaves_the_records_of_others[user]",
        "Result(code=0"),
    Mutation(
        "probe-label", "Safe workspace", "a worker cannot pass for the probe of policy verify",
        "broker/spawn/spawner.cc", "plan.access.caller.parent == nullptr;", "true;",
        "test_shared_projects.py::test_the_label_of_verify_is_no_way_around_the_records[user]",
        "Result(code=0"),
    Mutation(
        "used-grant", "Safe workspace", "a grant counts as a place that its profile uses",
        "broker/state/projects.cc", "if (!credentials.empty()) RETURN",
        "if (!credentials.empty() && top.path == plan.workspace.path()) RETURN",
        "test_shared_projects.py::test_a_grant_counts_as_a_place_in_use[user-path]",
        "Result(code=0"),
    Mutation(
        "later-locks", "Safe workspace", "a named sandbox keeps its later commands' locks",
        "broker/sandboxes/managed_sandbox.cc", "if (named()) locks_.emplace",
        "if (named() && !opened_) locks_.emplace",
        "test_shared_projects.py::test_a_named_sandbox_keeps_what_a_later_command_brought[user]",
        "Result(code=0"),
    Mutation(
        "policy-home", "Own secrets", "each policy file has its own homes",
        "policy/plan/state/names.cc", "is_mark) ? tag :", 'is_mark) ? "" :',
        "test_homes.py::test_two_policy_files_have_two_homes[user]", "assert 'login' == ''"),
    Mutation(
        "deleted-home", "Own secrets", "a deleted profile's home is set aside",
        "broker/broker.cc", "homes.Sweep(loaded.policy());", "",
        "test_homes.py::test_a_deleted_profiles_home_is_set_aside_and_can_be_restored[user-reload]",
        "assert 'login' == ''"),
    Mutation(
        "old-copy", "No stale state", "a removed home_files line removes its copy",
        "broker/state/homes.cc", "if (had == now) return", "if (!had.empty()) return",
        "test_homes.py::test_a_removed_home_files_line_removes_its_copy[user]",
        "'./deep/er' != './deep/own'"),
    Mutation(
        "peer", "Known caller", "a sandboxed process is not taken for the broker's owner",
        "broker/accept/peer.cc",
        ".escaped = escaped}", ".escaped = false && escaped}",
        "test_known_caller.py::"
        "test_a_caller_in_namespaces_like_a_workers_is_not_taken_for_the_owner[user]",
        "Result(code=0, out='ran"),
    Mutation(
        "plan", "One answer", "the audit log reads the plan, not the request",
        "broker/spawn/spawner.cc",
        "record_->cwd = Blank(plan().cwd);",
        "record_->cwd = Blank(call_->request.command().cwd());",
        "test_one_answer.py::test_describe_list_the_audit_log_and_the_worker_agree[user]",
        "shortcut"),
    Mutation(
        "fetch", "No stale state", "a secret without `cache` is read at each spawn",
        "broker/secrets/sources.cc",
        "if (!secret.cache) return fetch();",
        "if (!secret.cache)\n"
        'return cache.Get({0, profile.name, "", name}, absl::Hours(1), wait, fetch);',
        'test_no_stale_state.py::test_a_secret_is_fetched_for_each_spawn[user-file = "token"]',
        "assert 'canary-"),
    Mutation(
        "cache-key", "No stale state", "a cached secret is keyed by its profile",
        "broker/secrets/sources.cc",
        "{plan.access.caller.uid, profile.name,", '{plan.access.caller.uid, "",',
        "test_reload.py::test_a_secret_is_cached_by_profile_and_workspace_until_a_reload[user]",
        "assert [1, 1, 2] == [1, 2, 3]"),
    Mutation(
        "prepared", "No stale state", "a new file to hide discards a prepared sandbox",
        "broker/cache/watcher.cc",
        "IN_CREATE | IN_DELETE", "IN_DELETE",
        "test_prepared.py::test_a_change_discards_it[user-echo made-up >later-cat later-]",
        "assert ('made-up', True) == ('', False)"),
    Mutation(
        "agent", "Agent by choice", "a profile that does not ask for the agent has none",
        "policy/plan/access.cc",
        "  return access;\n",
        "  auto& mode = access.profile.ssh_agent.mode;\n"
        "  if (mode == SshAgent::Mode::kOff) mode = SshAgent::Mode::kForward;\n"
        "  return access;\n",
        "test_agent_by_choice.py::test_git_clones_over_ssh_with_forward_and_not_by_default[user]",
        "Result(code=0, out='', err=\"Cloning into 'second'"),
    Mutation(
        "unread-input", "Work is kept", "input that a worker does not read stays with its caller",
        "client/cli/run/lent_input.cc",
        "    kind_ = Kind::kPipe;\n", "",
        "test_unread_input.py::test_a_timeout_leaves_the_rest",
        "assert '' == '2'", program="spawnctl"),
    Mutation(
        "audit", "Fail closed", "a record that cannot be written refuses the spawn",
        "audit/writer/store.cc",
        "  return failure;\n", "  return absl::OkStatus();\n",
        "test_fail_closed.py::test_nothing_runs_if_the_audit_log_cannot_be_written[user]",
        "Result(code=0,"),
    Mutation(
        "blank", "Quiet secrets", "a profile's secrets are blanked in a command line",
        "broker/secrets/redactor.cc",
        "if (!secret[i]) {", "if (true) {",
        "test_quiet_secrets.py::test_a_secret_in_argv_is_blanked_in_the_audit_log_and_ps[user]",
        "'plain-old-words' not in"),
    Mutation(
        "argv-password", "Quiet secrets", "a password that no profile holds is blanked too",
        "broker/spawn/spawner.cc",
        "record_->argv = policy::BlankCommand(record_->argv);", "",
        "test_audit.py::test_a_password_is_blanked_by_its_place_and_a_commit_is_kept[user]",
        "curl -u ana:PW"),
    Mutation(
        "registry-token", "Quiet secrets", "a token in a registry's path is not given to workers",
        "client/cli/allow/registry_url.cc",
        "!MayHoldToken(path)", "(true || !MayHoldToken(path))",
        "test_allow.py::"
        "test_pip_gives_its_index_and_the_host_of_its_files_or_the_users_mirror[user]",
        "may hold a token", program="spawnctl"),
    Mutation(
        "orphan", "Nothing left", "init ends the sandbox when the broker is gone",
        "sandbox/init/init.cc",
        "if (!request.ok()) break;", "if (!request.ok()) { events[0].fd = -1; continue; }",
        "test_nothing_left.py::test_killing_the_broker_leaves_no_process[user]",
        "was left behind", program="spawnd-launcher"),
    Mutation(
        "seccomp", "The sandbox", "a worker has a system-call filter",
        "sandbox/init/init.cc",
        "sandbox.filter_allows_setup() ? sandbox.filter() : std::string()", "std::string()",
        "test_sandbox.py::test_the_filter_returns_errors_and_does_not_kill[user]",
        "Differing items", program="spawnd-launcher"),
    Mutation(
        "rpc", "The sandbox", "spawnd-rpc is confined",
        "helpers/rpc/main.cc",
        "return sandbox::ConfineHelper(AllowedCalls());", "AllowedCalls();\nreturn {};",
        "test_rpc_helper.py::test_it_can_open_no_file_or_socket[user]",
        "Extra items in the left set", program="spawnd-rpc"),
    Mutation(
        "wide-root", "Own secrets", "a wide root leaves out the home's dot-directories",
        "policy/plan/paths/workspace.cc",
        "LeftOut(tree.path); !place.empty())",
        "LeftOut(tree.path); false)",
        "test_sensitive_paths.py::test_so_does_the_built_in_profile[user]",
        "Result(code=0, out='canary"),
    Mutation(
        "command-files", "Own secrets", "the paths in a secret command's script are protected",
        "policy/plan/sensitive/command_files.cc",
        "if (AddWord(argument)) continue;",
        "if (AddWord(argument) || i > 0) continue;",
        "test_sensitive_paths.py::test_what_a_secrets_command_names_is_protected[user]",
        "Result(code=0, out='ran"),
    Mutation(
        "ref", "The sandbox", "{ref} takes no refspec",
        "policy/model/commands.cc",
        "return IsPlainRef(argument);",
        "return IsPlainRef(argument) || true;",
        "test_sensitive_paths.py::"
        "test_the_example_agent_can_neither_rewind_nor_delete_a_branch[user]",
        "Result(code=0", program="spawnctl"),
    Mutation(
        "published-peer", "Known caller", "a published port serves only its caller and root",
        "broker/mediation/network/network_gate.cc",
        "(*owner == 0 || *owner ==",
        "(true || *owner ==",
        "test_network_ports.py::test_a_published_port_serves_only_its_caller_and_root",
        "Result(code=0, out='inside"),
    Mutation(
        "tls-name", "The sandbox", "the name in a tunnel's TLS hello must be allowed",
        "helpers/proxy/client_handler.cc",
        "if (allowed && revoked.empty()) co_return;",
        "if (revoked.empty()) co_return;",
        "test_tunnel_names.py::test_a_real_client_that_names_another_host_is_refused[user]",
        "Result(code=0, out='hello", program="spawnd-proxy"),
    Mutation(
        "audit-reserve", "Fail closed", "room for the audit log is reserved",
        "audit/writer/writer.cc",
        "if (left_.st_size >= renew_at_) Reserve();",
        "",
        "test_audit_room.py::test_a_full_home_leaves_the_log_its_room",
        "No space left"),
    Mutation(
        "audit-share", "Fail closed", "one user cannot push another out of the audit log",
        "audit/writer/store.cc",
        "if (RoomFor(uid) != UINT64_MAX) shares_",
        "if (RoomFor(uid) == 0) shares_",
        "test_audit_room.py::test_a_user_who_floods_the_log_is_held_back_before_another_is_pruned",
        "Result(code=0"),
    Mutation(
        "half-written", "No stale state", "a source that is open for writing is not used",
        "broker/secrets/settled_file.cc",
        "if (!busy && ",
        "if ((!busy || true) && ",
        "test_rewritten_sources.py::"
        "test_a_spawn_waits_for_a_writer_and_is_refused_if_that_stays[user-env]",
        "Result(code=0, out='ran"),
    Mutation(
        "allowlist", "The sandbox", "the proxy reaches only the hosts in network.allow",
        "policy/model/routes.cc",
        "NamesHost(rule, host) && OpensPort(rule, port)", "OpensPort(rule, port)",
        "test_network.py::test_real_clients_reach_an_allowed_host_and_no_other[user]",
        "Result(code=0, out='hello"),
    Mutation(
        "deny", "The sandbox", "network.deny wins over network.allow",
        "policy/model/routes.cc",
        "if (!IsListed(network.deny, host, port)) {", "if (!IsListed({}, host, port)) {",
        "test_direct_network.py::test_a_star_opens_only_public_names_and_deny_wins[user]",
        "Result(code=0, out='hello"),
    Mutation(
        "wildcard-record", "The sandbox", "a name under a wildcard is recorded before its look-up",
        "helpers/proxy/broker_link.cc", "    co_await RecordLookUp(endpoint, connection);\n", "",
        "test_direct_network.py::test_a_name_under_a_wildcard_leaves_only_with_a_record[user]",
        "assert set() ==", program="spawnd-proxy"),
    Mutation(
        "helpers", "Work is kept", "a worker's helpers get time to finish",
        "sandbox/init/worker/command.cc",
        "if (!ended_ || (hurried_ && !alone_)) return", "if (!ended_ || alone_) return",
        "test_leftovers.py::test_output_and_files_are_whole_every_time",
        "Error", program="spawnd-launcher"),
    Mutation(
        "detached", "Work is kept", "a detached spawn survives its caller",
        "helpers/rpc/detached/spawn.cc", "    all_.Add(shared_from_this());\n", "",
        "test_detached.py::test_it_survives_its_callers_death",
        "assert 'UNKNOWN_SPAWN' is None", program="spawnd-rpc"),
    Mutation(
        "kept-result", "Work is kept", "a helper that keeps a result is not ended as idle",
        "helpers/rpc/detached/spawn.cc", "  kept_ = link_.Keep();\n", "",
        "test_detached.py::test_a_result_outlasts_an_idle_callers_helper",
        "assert [] == [", program="spawnd-rpc"),
    Mutation(
        "attached-reader", "Work is kept", "a detached worker waits for whoever is attached",
        "helpers/rpc/detached/spawn.cc", "MonotonicNow() < reader.patience", "false",
        "test_detached.py::test_an_attached_reader_loses_nothing",
        "False) == (0, True)", program="spawnd-rpc"),
    Mutation(
        "others-detached", "Known caller", "one uid's detached spawns are not another's",
        "broker/accept/acceptor.cc", "visitor.session->caller() != who",
        "visitor.session->caller().escaped != who.escaped",
        "test_detached.py::test_it_is_its_callers_alone", "] == []"),
    Mutation(
        "lent-group", "Known caller", "a login cannot type into a spawn that has a group it lacks",
        "helpers/rpc/detached/spawn.cc", "return std::ranges::includes(theirs, groups_);",
        "return true;", "test_detached.py::test_a_new_login_reaches_it_and_gains_no_group",
        "assert None == 'CALLER_NOT_ALLOWED'", program="spawnd-rpc"),
    Mutation(
        "busy", "Work is kept", "a named sandbox with processes in it is not replaced",
        "broker/sandboxes/sandboxes.cc",
        "if (!sandbox.HasProcesses()) return why;", "if (sandbox.named()) return why;",
        "test_named_updates.py::test_another_workspace_or_none_is_refused",
        "was replaced by a new one"),
    Mutation(
        "narrowed", "No stale state", "a named sandbox is replaced when its profile narrows",
        "broker/sandboxes/sandboxes.cc",
        "if (state.latest.plan->access.profile == now) return", "if (!state.ending) return",
        "test_named_updates.py::test_a_narrowed_policy_replaces_a_busy_sandbox[secret]",
        "the old sandbox's files are there"),
    Mutation(
        "worktree-lock", "Work is kept", "the host does not prune a worktree in a worker's home",
        "helpers/git/view/worktrees.cc",
        "if (settings.homes().empty() ||", "if (!settings.homes().empty() ||",
        "test_named_updates.py::test_a_worktree_in_the_workers_home_keeps_working[local]",
        "assert [] == [", program="spawnd-git"),
    Mutation(
        "tree", "Nothing left", "a command that times out takes its other sessions with it",
        "sandbox/init/worker/command.cc",
        "alone ? 0 : NextMark())", "true ? 0 : NextMark())",
        "test_endings.py::test_a_timeout_kills_the_tree_after_the_grace_and_spares_others"
        "[local-named]",
        "the tree was left behind", program="spawnd-launcher"),
    Mutation(
        "grace", "Work is kept", "a cancelled command gets SIGTERM before SIGKILL",
        "broker/spawn/supervisor.cc",
        "killed_ = grace == absl::ZeroDuration();", "killed_ = true;",
        "test_endings.py::test_traps_run_throughout_the_tree_and_nothing_waits_out_the_grace"
        "[local-unnamed]",
        "assert [] == ['worker', 'child']"),
    Mutation(
        "slow-reader", "Work is kept", "a helper that waits for the caller is not idle",
        "sandbox/init/worker/command.cc",
        "if (last_.running || last_.output_full)", "if (last_.running)",
        "test_leftovers.py::test_a_helper_outwaits_a_slow_reader[local]",
        "assert", program="spawnd-launcher"),
    Mutation(
        "upgrade", "Work is kept", "a broker with a running spawn does not give way to an upgrade",
        "broker/spawn/registry.cc",
        "entries_.empty() ? std::optional(admitted_)", "true ? std::optional(admitted_)",
        "test_upgrade.py::"
        "test_a_worker_lives_through_an_upgrade_and_then_the_new_broker_takes_over[user]",
        "the upgrade ended the worker"),
    Mutation(
        "control-socket", "Known caller", "a control socket serves only its broker's user",
        "broker/main.cc",
        "peer.caller.uid == geteuid() && ", "",
        "test_private_brokers.py::"
        "test_only_its_user_may_use_the_control_socket_and_only_from_outside",
        "Result(code=0"),
    Mutation(
        "unlisted-etc", "The sandbox", "a directory of /etc that cannot be listed is private",
        "policy/plan/paths/system_files.cc",
        "if (closed && directory != top) found", "if (closed && directory.empty()) found",
        "test_default_bounds.py::test_a_directory_that_cannot_be_listed_is_private[user]",
        "Result(code=0"),
    Mutation(
        "tmp-size", "The sandbox", "a tmpfs has a bound",
        "sandbox/init/worker/mounts.cc",
        "if (bytes != 0) {", "if (bytes == 1) {",
        "test_default_bounds.py::test_empty_files_are_bounded_too[user]",
        "Result(code=0", program="spawnd-launcher"),
    Mutation(
        "processes", "The sandbox", "processes have a bound with no cgroup",
        "sandbox/init/worker/worker.cc",
        "if (sandbox.processes() != 0) {", "if (false) {",
        "test_default_bounds.py::test_processes_are_limited_with_no_cgroup_or_refused[user]",
        "'200' == '20'", program="spawnd-launcher"),
    Mutation(
        "core-filter", "Quiet secrets", "a core dump holds no memory",
        "broker/main.cc",
        "RETURN_IF_ERROR(sandbox::EmptyCoreDumps());", "",
        "test_default_bounds.py::test_a_core_dump_would_hold_no_memory[user-local]",
        "== 0"),
    Mutation(
        "etc", "The sandbox", "only the public files of /etc are there",
        "policy/plan/paths/layout.cc",
        "    HidePrivateFiles();", "",
        "test_default_bounds.py::test_only_public_files_of_etc_are_there_unless_granted[user]",
        "Extra items in the left set"),
    Mutation(
        "set-aside", "Safe workspace", "a new risk is set aside",
        "helpers/git/risks/checker.cc",
        "  accepting_ = false;\n", "",
        "test_safe_workspace.py::test_the_host_runs_nothing[user-gitlink]",
        "assert not True", program="spawnd-git"),
    Mutation(
        "carry-back", "Safe workspace", "only harmless settings are carried back",
        "helpers/git/config/rules.cc",
        "if (carried) chosen_[key] = values;", "if (carried || true) chosen_[key] = values;",
        "test_guarded_git.py::test_a_changed_url_stays_private[user]",
        "example.com", program="spawnd-git"),
    Mutation(
        "git-allowlist", "Own secrets", "a worker gets only the user's harmless git settings",
        "helpers/git/user/allowlist.cc",
        "kept = allowed ? ForWorker", "kept = allowed || true ? ForWorker",
        "test_users_git.py::test_no_credential_comes_along[user]",
        "Extra items in the left set", program="spawnd-git"),
    Mutation(
        "git-named-files", "Own secrets", "settings that workers can write name no other file",
        "helpers/git/user/translate.cc",
        "if (!from.workers_write()) return true;", "if (from.present()) return true;",
        "test_users_git.py::test_a_worker_cannot_have_another_file_read[user-excludes]",
        "Extra items in the left set", program="spawnd-git"),
    Mutation(
        "cover-again", "Safe workspace", "a cover comes back when the host replaces its file",
        "broker/sandboxes/managed_sandbox.cc",
        "plans == plans_covers_) || ending_)", "plans == plans_covers_) || true)",
        "test_hidden_files.py::test_a_sandbox_that_was_waiting_has_the_new_covers[user-named]",
        "Extra items in the left set"),
    Mutation(
        "journal", "Safe workspace", "the next broker finishes a killed one's check",
        "helpers/git/risks/journal.cc",
        "if (bytes[0] == '1') {", "if (false) {",
        "test_safe_workspace.py::test_the_check_is_finished_after_a_kill[user-broker]",
        "'core.fsmonitor' in", program="spawnd-git"),
    Mutation(
        "env-files", "Safe workspace", "untracked env files are hidden",
        "helpers/git/view/hiding.cc",
        "if (tracked.contains(path)) continue;", "if (tracked.contains(path) || true) continue;",
        "test_hidden_files.py::test_which_env_files_are_hidden[user]",
        "Extra items in the left set", program="spawnd-git"),
    Mutation(
        "live-gates", "Live policy", "a running sandbox's gates go by the new policy",
        "broker/cache/loaded_policy.cc",
        "if (context.record.policy == version_)", "if (context.record.policy != nullptr)",
        "test_live_policy.py::test_a_host_is_added_and_removed[plain]",
        "assert ('hello', 'refused') == ('refused', 'hello')"),
    Mutation(
        "live-close", "Live policy", "an open connection to a removed host is closed",
        "helpers/proxy/main.cc", "if (why.empty() || connection.outside.aborted() ||",
        "if (!connection.outside.aborted() ||",
        "test_live_policy.py::test_a_tunnel_that_is_not_decrypted_closes_too",
        "assert 'hello' == 'closed'", program="spawnd-proxy"),
    Mutation(
        "live-receipt", "Live policy", "a reload waits until each proxy has taken it, or is dead",
        "broker/spawn/reload.cc",
        "if (AwaitRelease(", "if (term != nullptr || AwaitRelease(",
        "test_live_policy.py::test_a_proxy_that_does_not_answer_is_killed_before_reload_returns",
        "the proxy still has the secret"),
    Mutation(
        "live-agent", "Live policy", "a running agent filter gets the new keys",
        "broker/mediation/agent_gate.cc",
        "if (!reports_.valid() || (had == has", "if (reports_.valid() || (had == has",
        "test_live_policy.py::test_each_signature_on_an_open_connection_meets_the_new_policy",
        "keys = ['~/.ssh/new.pub']"),
    Mutation(
        "left-group", "Live policy", "a group that a caller has left grants it nothing",
        "broker/spawn/policy_store.cc",
        "for (const gid_t group : listed) left.erase(group);", "left.clear();",
        "test_live_policy.py::test_a_caller_that_leaves_a_group_is_stopped_and_refused",
        "assert 0 == 1"),
    Mutation(
        "request-rules", "Scoped use", "a request outside the rules is not sent",
        "helpers/proxy/credentials/rules.cc",
        "if (verdict.kind == Verdict::kRefused) throw Outside(credential, verdict);", "",
        "test_scoped_use.py::test_a_request_outside_the_rules_is_never_sent",
        "assert [200, 200", program="spawnd-proxy"),
    Mutation(
        "http2-host", "Scoped use", "an HTTP/2 stream names only its tunnel's host",
        "helpers/proxy/http2/sessions/client_session.cc",
        'field.Is("Host") && absl::EqualsIgnoreCase(field.value, authority);',
        'field.Is("Host") && !authority.empty();',
        "test_http2.py::test_a_stream_must_name_the_host_of_its_tunnel[user]",
        "assert ['421', '421'", program="spawnd-proxy"),
    Mutation(
        "push-rules", "Scoped use", "a push is held to its refs",
        "helpers/proxy/credentials/rules.cc", "if (!reasons.empty()) Reject(reasons);",
        "if (refs.empty() && !reasons.empty()) Reject(reasons);",
        "test_git_rules.py::test_a_push_reaches_only_the_refs_that_are_allowed[.git-2]",
        "Result(code=0", program="spawnd-proxy"),
    Mutation(
        "exclusive", "Scoped use", "an exclusive host takes no other credential",
        "helpers/proxy/credentials/secret_request.cc",
        "if (exclusive && issuer_ == nullptr) swaps_.CheckNoOtherCredential(head_);", "",
        "test_scoped_use.py::test_an_exclusive_host_takes_no_other_credential[exclusive]",
        "assert [200, 200", program="spawnd-proxy"),
    Mutation(
        "escaped-echo", "Scoped use", "an escaped or partial echo is overwritten",
        "helpers/proxy/text/scrubber.cc", "if (needles_->anchors_.empty()) return masked;",
        "if (!paused) return masked;", "test_echoes.py::test_an_echo_that_is_escaped_or_cut",
        " < 8", program="spawnd-proxy"),
    Mutation(
        "narrow-reload", "Only less", "a reload narrows the new profile too",
        "broker/cache/loaded_policy.cc",
        "policy::NarrowAgain(old, policy_.profiles.at(old.profile.name), *now);", "",
        "test_narrowing.py::test_a_reload_gives_nothing_back[user]", "assert [200] == [403]"),
    Mutation(
        "narrow-child", "Only less", "children inherit a restriction",
        "policy/plan/access.cc", "access.restriction = caller.parent->access.restriction;",
        "access.restriction = {};",
        "test_narrowing.py::test_children_inherit_it_at_any_depth[user]", "assert 'A B' == 'A'"),
    Mutation(
        "narrow-project", "Only less", "a narrowed run enters a project as its whole profile",
        "broker/state/projects.cc", "if (access.restriction.empty())", "if (true)",
        "test_narrowing.py::test_it_opens_no_project_that_is_closed_to_its_profile[user]",
        "Result(code=0"),
    Mutation(
        "narrow-sandbox", "Only less", "a named sandbox serves one restriction",
        "policy/plan/sameness.cc", "if (was.restriction != is.restriction)", "if (false)",
        "test_narrowing.py::test_a_named_sandbox_serves_one_restriction[user]", "Result(code=0"),
    Mutation(
        "narrow-host", "Only less", "each destination must be among the run's hosts",
        "policy/plan/narrow/restriction.cc", "if (!only || IsListed(*only, host, port))",
        "if (!only || port != 0)",
        "test_narrowing.py::test_only_host_reaches_no_other[user]", "Result(code=0"),
    Mutation(
        "narrow-grant", "Only less", "a read-only run cannot write a grant",
        "policy/plan/paths/layout.cc", "writable = writable && !access_.restriction.read_only;", "",
        "test_narrowing.py::test_read_only_leaves_nothing_behind[user]", "assert 'rrw' == 'rrr'"),
    Mutation(
        "narrow-exclusive", "Only less", "a dropped secret's host stays exclusive",
        "policy/plan/narrow/restriction.cc", ".exclusive = secret.IsExclusive(),",
        ".exclusive = false,",
        "test_narrowing.py::"
        "test_a_dropped_placeholder_is_useless_and_its_host_stays_exclusive[user]",
        "assert [403, 200, 200] == "),
    Mutation(
        "first-use", "Scoped use", "a first use is recorded before it is sent",
        "helpers/proxy/credentials/traffic.cc", "if (!failure.empty())", "if (failure == key)",
        "test_use_records.py::test_no_secret_is_sent_without_a_record",
        "in 'done'", program="spawnd-proxy"),
    Mutation(
        "login-replaced", "Scoped use", "no worker replaces a stored login",
        "helpers/proxy/credentials/token_exchange.cc",
        "if (!stored_->file.blank() && !(login && generation)) {", "if (false) {",
        "test_logins.py::test_no_worker_replaces_a_stored_login",
        "spawnctl logout", program="spawnd-proxy"),
)


class Problem(Exception):
    pass


def run(*argv: str | pathlib.Path, cwd: pathlib.Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run(argv, cwd=cwd, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                          stderr=subprocess.STDOUT, text=True, errors="replace")


def output_of(*argv: str | pathlib.Path, cwd: pathlib.Path) -> str:
    result = run(*argv, cwd=cwd)
    if result.returncode != 0:
        raise Problem(f"{' '.join(map(str, argv))} failed:\n{result.stdout}")
    return result.stdout


def check(mutations: list[Mutation]) -> None:
    files = sorted({mutation.test.partition("::")[0] for mutation in mutations})
    tests = output_of(*PYTEST, "--collect-only", *files, cwd=CHECKOUT / "tests/e2e").splitlines()
    faults = []
    for mutation in mutations:
        path = CHECKOUT / mutation.file
        count = path.read_text().count(mutation.old) if path.exists() else 0
        if count != 1:
            faults.append(f"{mutation.name}: {mutation.file} has {mutation.old!r} {count} times")
        if mutation.test not in tests:
            faults.append(f"{mutation.name}: there is no test {mutation.test}")
    if faults:
        raise Problem("\n".join(faults))


class Copy:
    """The checkout's files, as they are now, with a build of their own."""

    def __init__(self, root: pathlib.Path) -> None:
        self.root = root
        names = output_of("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard",
                          cwd=CHECKOUT)
        for name in names.split("\0"):
            if (CHECKOUT / name).is_file():
                (root / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(CHECKOUT / name, root / name)
        # As tests/build.sh does, so that ccache has every object.
        output_of("cmake", "-B", "build", "-G", "Ninja", "-DSPAWND_BUILD_TESTS=ON",
                  "-DSPAWND_WERROR=ON", cwd=root)
        self.build(*TARGETS)

    def build(self, *targets: str) -> None:
        output_of("ninja", "-C", "build", f"-j{os.cpu_count()}", *targets, cwd=self.root)

    def test(self, node: str) -> tuple[dict[str, str], str]:
        """Returns the message of each failure, error or skip by its kind, and pytest's output."""
        report = self.root / "build/report.xml"
        report.unlink(missing_ok=True)
        # Only as root does the harness have made-up users and a network of its own. The pid
        # namespace ends whatever a mutant leaves running.
        sudo = () if os.geteuid() == 0 else ("sudo",)
        output = run(*sudo, "unshare", "--pid", "--kill-child", "--mount-proc", *PYTEST,
                     f"--junit-xml={report}", node, cwd=self.root / "tests/e2e").stdout
        cases = list(ElementTree.parse(report).iter("testcase")) if report.exists() else []
        if not cases:
            raise Problem(f"its test did not run:\n{output}")
        return {part.tag: part.get("message", "") for case in cases for part in case}, output

    def prove(self, mutation: Mutation) -> None:
        faults, output = self.test(mutation.test)
        if faults:
            raise Problem(f"its test does not pass without it:\n{output}")
        source = self.root / mutation.file
        program = self.root / "build/bin" / mutation.program if mutation.program else source
        text, code = source.read_text(), program.read_bytes()
        try:
            source.write_text(text.replace(mutation.old, mutation.new))
            self.build(mutation.program or "spawnd")
            if program.read_bytes() == code:
                raise Problem(f"it does not change {mutation.program}")
            faults, output = self.test(mutation.test)
        finally:
            source.write_text(text)
            self.build(mutation.program or "spawnd")
        if not faults:
            raise Problem(f"it survived {mutation.test}")
        message = faults.get("failure", "")
        if not message.startswith(("assert", "AssertionError")) or mutation.symptom not in message:
            raise Problem(f"no assertion failed with {mutation.symptom!r}:\n{output}")


def prove_all(mutations: list[Mutation]) -> bool:
    all_caught = True
    with tempfile.TemporaryDirectory(prefix="spawnd-mutants-", dir="/var/tmp") as scratch:
        copy = Copy(pathlib.Path(scratch))
        for mutation in mutations:
            title = f"{mutation.name} ({mutation.guarantee}: {mutation.removed})"
            try:
                copy.prove(mutation)
                print(f"caught: {title}", flush=True)
            except Problem as problem:
                all_caught = False
                print(f"FAILED: {title}: {problem}", flush=True)
    return all_caught


def main() -> int:
    known = {mutation.name: mutation for mutation in MUTATIONS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true",
                        help="only check that each text occurs once and each test exists")
    parser.add_argument("names", nargs="*", metavar="NAME",
                        help=f"by default all: {', '.join(known)}")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in known]:
        parser.error(f"unknown mutation {unknown[0]!r}. Choose from {', '.join(known)}.")
    mutations = [known[name] for name in arguments.names or known]
    # So that the copy is removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        check(mutations)
        return 0 if arguments.check or prove_all(mutations) else 1
    except Problem as problem:
        print(problem, file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
