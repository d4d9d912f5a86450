#include "broker/spawn/describe.h"

#include "absl/strings/str_cat.h"
#include "base/daemon/proto_time.h"
#include "base/text.h"
#include "policy/plan/backends/backend.h"

namespace spawnd::broker {
namespace {

template <typename T>
using Repeated = google::protobuf::RepeatedPtrField<T>;

void Copy(const policy::Strings& from, Repeated<std::string>* to) {
  for (const std::string& text : from) to->Add(ToUtf8(text));
}

void Copy(const std::vector<policy::Grant>& from, Repeated<v1::Profile::Grant>* to) {
  for (const policy::Grant& grant : from) {
    v1::Profile::Grant& out = *to->Add();
    out.set_from(ToUtf8(grant.from));
    out.set_to(ToUtf8(grant.to));
  }
}

const char* Name(policy::Lifetime lifetime) {
  return lifetime == policy::Lifetime::kProfile ? "profile" : "private";
}

void Copy(const policy::Env& env, v1::Profile::Env* out) {
  Copy(env.files, out->mutable_files());
  Copy(env.allow, out->mutable_allow());
  Copy(env.require, out->mutable_require());
  for (const auto& [name, value] : env.set) out->add_set(name);
  Copy(env.path, out->mutable_path());
  Copy(env.inherit, out->mutable_inherit());
  Copy(env.from_caller, out->mutable_from_caller());
  Copy(env.unset, out->mutable_unset());
}

void Copy(const policy::SshAgent& agent, v1::Profile::SshAgent* out) {
  using Mode = policy::SshAgent::Mode;
  const bool filter = agent.mode == Mode::kFilter;
  out->set_mode(agent.mode == Mode::kOff ? "off" : filter ? "filter" : "forward");
  if (agent.mode == Mode::kOff) return;
  out->set_any_host(!agent.hosts);
  Copy(agent.fingerprints, out->mutable_keys());
  Copy(agent.key_files, out->mutable_keys());
  for (const policy::Login& login : agent.hosts.value_or(std::vector<policy::Login>())) {
    out->add_hosts(login.ToString());
  }
  Copy(agent.sign, out->mutable_sign());
  out->set_socket(ToUtf8(agent.socket));
  Copy(agent.known_hosts.value_or(policy::Strings{"~/.ssh/known_hosts"}),
       out->mutable_known_hosts());
}

void Copy(const policy::Workspace& workspace, v1::Profile::Workspace* out) {
  Copy(workspace.roots, out->mutable_roots());
  out->set_writable(workspace.writable);
  Copy(workspace.read_only, out->mutable_read_only());
  Copy(workspace.hide, out->mutable_hide());
}

void Copy(const policy::Filesystem& filesystem, v1::Profile::Filesystem* out) {
  Copy(filesystem.read, out->mutable_read());
  Copy(filesystem.write, out->mutable_write());
  Copy(filesystem.home_files, out->mutable_home_files());
  Copy(filesystem.hide, out->mutable_hide());
  out->set_home(Name(filesystem.home));
  out->set_tmp(Name(filesystem.tmp));
}

void Copy(const std::vector<policy::HostRule>& from, Repeated<std::string>* to) {
  for (const policy::HostRule& rule : from) to->Add(rule.ToString());
}

void Copy(const policy::Network& network, v1::Profile::Network* out) {
  using Mode = policy::Network::Mode;
  const bool proxy = network.mode == Mode::kProxy;
  out->set_mode(network.mode == Mode::kHost ? "host" : proxy ? "proxy" : "none");
  for (const int port : network.local_ports) out->add_local_ports(port);
  for (const auto& [first, last] : network.publish) {
    out->add_publish(first == last ? absl::StrCat(first) : absl::StrCat(first, "-", last));
  }
  if (!proxy) return;
  Copy(network.allow, out->mutable_allow());
  Copy(network.ca_files, out->mutable_ca_files());
  if (const auto& upstream = network.upstream) {
    out->set_upstream("http://" +
                      policy::HostRule{upstream->host, false, upstream->port}.ToString());
  }
}

void Copy(const policy::Backend& backend, v1::Profile::BackendSettings* out) {
  out->set_user(backend.user);
  out->set_cwd(ToUtf8(backend.cwd));
  out->set_engine(ToUtf8(backend.engine));
  out->set_image(backend.image);
  if (backend.type != policy::Backend::Type::kSsh) return;
  out->set_host(backend.host);
  out->set_port(backend.port);
  out->set_identity(ToUtf8(backend.identity));
  Copy(backend.known_hosts.value_or(policy::Strings{"~/.ssh/known_hosts"}),
       out->mutable_known_hosts());
}

}  // namespace

v1::Profile DescribeProfile(const policy::Access& access) {
  const policy::Profile& profile = access.profile;
  v1::Profile out;
  out.set_name(profile.name);
  out.set_description(profile.description);
  *out.mutable_backend() = DescribeBackend(access);
  Copy(profile.backend, out.mutable_backend_settings());
  Copy(policy::Guarantees(profile), out.mutable_guarantees());
  out.set_any_command(!profile.commands);
  for (const policy::Strings& pattern : profile.commands.value_or(std::vector<policy::Strings>())) {
    Copy(pattern, out.add_commands()->mutable_argv());
  }
  Copy(profile.env, out.mutable_env());
  for (const auto& [name, source] : profile.secrets) {
    v1::Profile::Secret& secret = *out.add_secrets();
    secret.set_name(name);
    secret.set_id(source.id);
    secret.set_source(ToUtf8(policy::SourceOf(source)));
    Copy(source.hosts, secret.mutable_hosts());
    if (source.cache) ToProto(*source.cache, secret.mutable_cache());
  }
  Copy(profile.ssh_agent, out.mutable_ssh_agent());
  Copy(profile.workspace, out.mutable_workspace());
  Copy(profile.filesystem, out.mutable_filesystem());
  Copy(profile.network, out.mutable_network());
  // A remote command has its machine's network, home and /tmp, whatever the defaults are.
  const bool remote = policy::BackendOf(profile).remote;
  if (remote) {
    out.mutable_filesystem()->clear_home();
    out.mutable_filesystem()->clear_tmp();
    out.mutable_network()->set_mode("host");
  }
  Copy(profile.syscalls.allow, out.mutable_syscalls()->mutable_allow());
  Copy(profile.syscalls.deny, out.mutable_syscalls()->mutable_deny());
  v1::Profile::Limits& limits = *out.mutable_limits();
  if (profile.limits.timeout) ToProto(*profile.limits.timeout, limits.mutable_timeout());
  if (profile.limits.idle) ToProto(*profile.limits.idle, limits.mutable_idle());
  limits.set_memory_bytes(profile.limits.memory_bytes.value_or(0));
  limits.set_cpus(profile.limits.cpus.value_or(0));
  limits.set_processes(profile.limits.processes.value_or(0));
  limits.set_concurrent(profile.limits.concurrent.value_or(0));
  Copy(profile.may_spawn, out.mutable_may_spawn());
  if (profile.run_as) out.set_run_as(ToUtf8(profile.run_as->name));
  out.set_worker_uid(access.worker.uid);
  return out;
}

v1::Backend DescribeBackend(const policy::Access& access) {
  v1::Backend backend;
  backend.set_type(policy::BackendOf(access.profile).name);
  backend.set_target(ToUtf8(policy::BackendTarget(access)));
  return backend;
}

}  // namespace spawnd::broker
