// The table of keys: one row for each key of a profile. key.h explains the columns.
//
// It is compiled twice. The parser defines READ(reader) as that reader, and key.cc as nothing, so
// that the broker links no part of the parser.

#pragma once

#include "policy/model/keys/key.h"
#include "policy/model/keys/widens.h"
#include "policy/model/keys/widens_use.h"

namespace spawnd::policy {
namespace key_table {
namespace {

using enum Applies;
using enum Backend::Type;
using enum Loses;
using P = Profile;

// Members.
template <auto... path>
struct Member {
  static auto& Of(Profile& profile, const std::string&) { return (profile.*....*path); }
};
template <auto... path>
constexpr auto At = &Member<path...>::Of;
template <auto member>
auto& OfSecret(Profile& profile, const std::string& secret) {
  return profile.secrets.at(secret).*member;
}
// For a key whose value no profile keeps. Nothing writes to it.
bool& NotKept(Profile&, const std::string&) {
  static bool always = true;
  return always;
}

constexpr PathRole kNoPaths = {PathRole::kNone, nullptr};

constexpr char kEmpty[] = "Remove it, or set it empty if it is inherited";
constexpr char kRemove[] = "Remove it, here or in the profile that this one extends";
constexpr Support kAll = {{kLocal, kSsh, kContainer}, nullptr};
constexpr Support NotSsh(const char* fix) { return {{kLocal, kContainer}, fix}; }
constexpr Support Only(Backend::Type type, const char* fix = nullptr) { return {{type}, fix}; }
constexpr Support kNotLocal = {{kSsh, kContainer}, nullptr};

inline bool Always(const Profile&) { return true; }
inline bool WithAgent(const Profile& profile) {
  return profile.ssh_agent.mode != SshAgent::Mode::kOff;
}
inline bool WithFilter(const Profile& profile) {
  return profile.ssh_agent.mode == SshAgent::Mode::kFilter;
}
inline bool WithProxy(const Profile& profile) {
  return profile.network.mode == Network::Mode::kProxy;
}
inline bool UnlessHost(const Profile& profile) {
  return profile.network.mode != Network::Mode::kHost;
}

constexpr Display Unset(const char* means) { return {means, ""}; }
constexpr Display kShown = Unset("none");
constexpr Display kExplained = {"none", nullptr};
constexpr Display kNotShown = {nullptr, nullptr};

// Each row: name, member, reader, path role, what widens, what a running spawn loses, backends,
// applies live, when in use, how shown.
template <typename Row>
std::vector<Row> Rows() {
  // clang-format off
  return {
    {"description", At<&P::description>, READ(Remark),
     kNoPaths, widens::kNever, kNothing, kAll, kLive, Always, kShown},
    {"extends", NotKept, READ(ReadElsewhere()),
     kNoPaths, widens::kNever, kNothing, kAll, kAtStart, Always, kNotShown},
    {"commands", At<&P::commands>, READ(Each<CommandPattern>),
     kNoPaths, widens::Commands, kCommand, kAll, kAtStart, Always, Unset("any")},
    {"may_spawn", At<&P::may_spawn>, READ(SpawnedProfiles),
     kNoPaths, widens::Spawns, kNothing, Only(kLocal, kEmpty), kLive, Always, kShown},
    {"run_as", At<&P::run_as>, READ(RunAs),
     kNoPaths, widens::User, kUser, Only(kLocal, "Use backend.user"), kAtStart, Always,
     Unset("the caller")},
    {"ask", At<&P::ask>, READ(Flag),
     kNoPaths, widens::SpawnApproval, kCommand, kAll, kAtStart, Always, kShown},
    {"approvers.users", At<&P::approvers, &Approvers::users>, READ(ApprovingUsers),
     kNoPaths, widens::Approving{"the user "}, kNothing, kAll, kLive, Always, kShown},
    {"approvers.groups", At<&P::approvers, &Approvers::groups>, READ(ApprovingGroups),
     kNoPaths, widens::Approving{"the group "}, kNothing, kAll, kLive, Always, kShown},

    {"env.files", At<&P::env, &Env::files>, READ(Each<HostPath>),
     {PathRole::kEnvFile, "a profile's variables"},
     widens::EnvFiles, kSecrets, kAll, kAtStart, Always, kShown},
    {"env.allow", At<&P::env, &Env::allow>, READ(Each<VariablePattern>),
     kNoPaths, widens::EnvFileNames, kSecrets, kAll, kAtStart, Always, kShown},
    {"env.set", At<&P::env, &Env::set>, READ(ReadLiterals),
     kNoPaths, widens::Literals, kVariables, kAll, kAtStart, Always, kShown},
    {"env.path", At<&P::env, &Env::path>, READ(Each<SearchPathEntry>),
     {PathRole::kReadable, nullptr}, widens::Entries{"find programs in "}, kVariables,
     NotSsh("Give the remote PATH in env.set"), kAtStart, Always, kShown},
    {"env.inherit", At<&P::env, &Env::inherit>, READ(Each<VariablePattern>),
     kNoPaths, widens::OutsideNames{"the broker"}, kVariables, kAll, kAtStart, Always, kShown},
    {"env.from_caller", At<&P::env, &Env::from_caller>, READ(Each<VariablePattern>),
     kNoPaths, widens::OutsideNames{"its caller"}, kVariables, kAll, kAtStart, Always, kShown},
    {"env.unset", At<&P::env, &Env::unset>, READ(Each<VariablePattern>),
     kNoPaths, widens::Removals, kVariables, kAll, kAtStart, Always, kShown},
    {"env.require", At<&P::env, &Env::require>, READ(Each<VariablePattern>),
     kNoPaths, widens::Requirements, kNothing, kAll, kAtStart, Always, kShown},

    // This row compares the source of each secret, login and lease, which Describe shows as one field.
    {"secrets", At<&P::secrets>, READ(ReadElsewhere()),
     kNoPaths, widens::Secrets, kSecrets, kAll, kToPlaceholder, Always, kShown},
    {"secrets.*.file", OfSecret<&SecretSource::file>, READ(HostPath),
     {PathRole::kSecret, "a profile's secret"},
     widens::kWithAnother, kSecrets, kAll, kToPlaceholder, Always, kExplained},
    {"secrets.*.credential", OfSecret<&SecretSource::credential>, READ(CredentialName),
     kNoPaths, widens::kWithAnother, kSecrets, kAll, kToPlaceholder, Always, kExplained},
    {"secrets.*.from_caller", OfSecret<&SecretSource::from_caller>, READ(Flag),
     kNoPaths, widens::kWithAnother, kSecrets, kAll, kToPlaceholder, Always, kShown},
    {"secrets.*.command", OfSecret<&SecretSource::command>, READ(SecretCommand),
     {PathRole::kProgram, "a secret's command"},
     widens::kWithAnother, kSecrets, kAll, kToPlaceholder, Always, kExplained},
    {"secrets.*.id", OfSecret<&SecretSource::id>, READ(NonEmptyString),
     kNoPaths, widens::kNever, kNothing, kAll, kToPlaceholder, Always, kShown},
    {"secrets.*.cache", OfSecret<&SecretSource::cache>, READ(Duration),
     kNoPaths, widens::Cache, kNothing, kAll, kToPlaceholder, Always, kShown},
    {"secrets.*.hosts", OfSecret<&SecretSource::hosts>, READ(SecretHosts),
     kNoPaths, widens::SecretHosts, kSecrets, NotSsh(kRemove), kToPlaceholder, Always, kShown},
    {"secrets.*.requests", OfSecret<&SecretSource::requests>, READ(RequestRules),
     kNoPaths, widens::Requests, kSecrets, NotSsh(kRemove), kToPlaceholder, Always, kShown},
    {"secrets.*.git.fetch", OfSecret<&SecretSource::fetch>, READ(Repositories),
     kNoPaths, widens::Fetches, kSecrets, NotSsh(kRemove), kToPlaceholder, Always,
     {"none", "git_fetch"}},
    {"secrets.*.git.push", OfSecret<&SecretSource::push>, READ(PushRules),
     kNoPaths, widens::Pushes, kSecrets, NotSsh(kRemove), kToPlaceholder, Always,
     {"none", "git_push"}},
    {"secrets.*.ask", OfSecret<&SecretSource::ask>, READ(AskedRequests),
     kNoPaths, widens::AskedUses, kSecrets, NotSsh(kRemove), kToPlaceholder, Always, kShown},
    {"secrets.*.git.ask", OfSecret<&SecretSource::ask_push>, READ(PushRules),
     kNoPaths, widens::AskedPushes, kSecrets, NotSsh(kRemove), kToPlaceholder, Always,
     {"none", "git_ask"}},
    {"secrets.*.exclusive", OfSecret<&SecretSource::exclusive>, READ(Flag),
     kNoPaths, widens::Exclusive, kSecrets, NotSsh(kRemove), kToPlaceholder, Always, kExplained},
    {"secrets.*.swap_in", OfSecret<&SecretSource::swap_in>, READ(Each<SwapPlace>),
     kNoPaths, widens::SwapPlaces, kSecrets, NotSsh(kRemove), kToPlaceholder, Always, kShown},
    {"secrets.*.as_file", OfSecret<&SecretSource::as_file>, READ(Flag),
     kNoPaths, widens::kNever, kNothing, NotSsh(kRemove), kAtStart, Always, kShown},

    {"logins.*.token_url", OfSecret<&SecretSource::token_url>, READ(TokenUrl),
     kNoPaths, widens::kWithAnother, kSecrets, NotSsh(kRemove), kToPlaceholder, Always, kExplained},
    {"logins.*.hosts", OfSecret<&SecretSource::hosts>, READ(Each<AllowedHost>),
     kNoPaths, widens::SecretHosts, kSecrets, NotSsh(kRemove), kToPlaceholder, Always, kShown},
    {"logins.*.requests", OfSecret<&SecretSource::requests>, READ(RequestRules),
     kNoPaths, widens::Requests, kSecrets, NotSsh(kRemove), kToPlaceholder, Always, kShown},
    {"logins.*.ask", OfSecret<&SecretSource::ask>, READ(AskedRequests),
     kNoPaths, widens::AskedUses, kSecrets, NotSsh(kRemove), kToPlaceholder, Always, kShown},
    {"logins.*.exclusive", OfSecret<&SecretSource::exclusive>, READ(Flag),
     kNoPaths, widens::Exclusive, kSecrets, NotSsh(kRemove), kToPlaceholder, Always, kExplained},

    {"aws.command", OfSecret<&SecretSource::command>, READ(SecretCommand),
     {PathRole::kProgram, "a secret's command"},
     widens::kWithAnother, kSecrets, NotSsh(kRemove), kToPlaceholder, Always, kExplained},
    {"aws.id", OfSecret<&SecretSource::id>, READ(NonEmptyString),
     kNoPaths, widens::kNever, kNothing, NotSsh(kRemove), kToPlaceholder, Always, kShown},
    {"aws.cache", OfSecret<&SecretSource::cache>, READ(Duration),
     kNoPaths, widens::Cache, kNothing, NotSsh(kRemove), kToPlaceholder, Always, kShown},
    {"aws.hosts", OfSecret<&SecretSource::hosts>, READ(Each<AllowedHost>),
     kNoPaths, widens::SecretHosts, kSecrets, NotSsh(kRemove), kToPlaceholder, Always, kShown},
    {"aws.requests", OfSecret<&SecretSource::requests>, READ(RequestRules),
     kNoPaths, widens::Requests, kSecrets, NotSsh(kRemove), kToPlaceholder, Always, kShown},
    {"aws.ask", OfSecret<&SecretSource::ask>, READ(AskedRequests),
     kNoPaths, widens::AskedUses, kSecrets, NotSsh(kRemove), kToPlaceholder, Always, kShown},
    {"aws.exclusive", OfSecret<&SecretSource::exclusive>, READ(Flag),
     kNoPaths, widens::Exclusive, kSecrets, NotSsh(kRemove), kToPlaceholder, Always, kExplained},

    {"ssh_agent.mode", At<&P::ssh_agent, &SshAgent::mode>, READ(AgentMode),
     kNoPaths, widens::AgentMode, kAgent, kAll, kLive, Always, kShown},
    {"ssh_agent.socket", At<&P::ssh_agent, &SshAgent::socket>, READ(HostPath),
     {PathRole::kSocket, "an ssh-agent"}, widens::AgentSocket, kAgent, kAll, kLive, WithAgent,
     Unset("the caller's, else the broker's")},
    // Revocation goes by what these files hold, not by their names.
    {"ssh_agent.known_hosts", At<&P::ssh_agent, &SshAgent::known_hosts>, READ(Each<HostPath>),
     {PathRole::kTrusted, "a profile's known hosts"},
     widens::AgentKnownHosts, kNothing, kAll, kLive, WithAgent, Unset("~/.ssh/known_hosts")},
    // Its entries go to two fields.
    {"ssh_agent.keys", At<&P::ssh_agent>, READ(ReadAgentKeys),
     {PathRole::kTrusted, "a key that a profile may use"},
     widens::AgentKeys, kAgent, kAll, kLive, WithFilter, kShown},
    {"ssh_agent.hosts", At<&P::ssh_agent, &SshAgent::hosts>, READ(Each<AgentLogin>),
     kNoPaths, widens::Logins, kAgent, kAll, kLive, WithFilter, Unset("any")},
    {"ssh_agent.sign", At<&P::ssh_agent, &SshAgent::sign>, READ(Each<SignatureNamespace>),
     kNoPaths, widens::Signatures, kAgent, kAll, kLive, WithFilter, kShown},

    {"workspace.roots", At<&P::workspace, &Workspace::roots>, READ(Each<HostPath>),
     {PathRole::kRoot, nullptr}, widens::Roots, kWorkspace,
     NotSsh("Set it empty, and name the remote directory in backend.cwd"), kAtStart, Always, kShown},
    {"workspace.writable", At<&P::workspace, &Workspace::writable>, READ(Flag),
     kNoPaths, widens::Writable, kWorkspace, NotSsh(kRemove), kAtStart, Always, kShown},
    {"workspace.read_only", At<&P::workspace, &Workspace::read_only>, READ(Each<WorkspacePath>),
     kNoPaths, widens::ReadOnly, kWorkspace, NotSsh(kEmpty), kAtStart, Always, kShown},
    {"workspace.hide", At<&P::workspace, &Workspace::hide>, READ(Each<WorkspacePattern>),
     kNoPaths, widens::HiddenInWorkspace, kWorkspace, NotSsh(kEmpty), kAtStart, Always, kShown},
    {"workspace.show", At<&P::workspace, &Workspace::show>, READ(Each<WorkspacePattern>),
     kNoPaths, widens::Shown, kWorkspace, NotSsh(kEmpty), kAtStart, Always, kShown},
    {"workspace.shared_with", At<&P::workspace, &Workspace::shared_with>, READ(SharingProfiles),
     kNoPaths, widens::Sharers, kWorkspace, NotSsh(kEmpty), kAtStart, Always, kShown},

    {"git.guard", At<&P::git, &Git::guard>, READ(Flag),
     kNoPaths, widens::GitGuard, kWorkspace, NotSsh(kRemove), kAtStart, Always, kShown},
    {"git.settings", At<&P::git, &Git::settings>, READ(GitSettings),
     kNoPaths, widens::UsersGit, kFiles, NotSsh(kRemove), kAtStart, Always, kShown},
    {"git.name", At<&P::git, &Git::name>, READ(GitIdentity),
     kNoPaths, widens::kAnyChange, kNothing, NotSsh(kEmpty), kAtStart, Always, Unset("the user's")},
    {"git.email", At<&P::git, &Git::email>, READ(GitIdentity),
     kNoPaths, widens::kAnyChange, kNothing, NotSsh(kEmpty), kAtStart, Always, Unset("the user's")},

    // This row compares the mounts of filesystem.write and env.path too: they lie over each other.
    {"filesystem.read", At<&P::filesystem, &Filesystem::read>, READ(Each<ReadGrant>),
     {PathRole::kReadable, nullptr},
     widens::Mounts, kFiles, NotSsh(kEmpty), kAtStart, Always, kShown},
    {"filesystem.write", At<&P::filesystem, &Filesystem::write>, READ(Each<ReadGrant>),
     {PathRole::kWritable, nullptr},
     widens::kWithAnother, kFiles, NotSsh(kEmpty), kAtStart, Always, kShown},
    {"filesystem.home_files", At<&P::filesystem, &Filesystem::home_files>, READ(ReadHomeFiles),
     {PathRole::kCopied, nullptr},
     widens::Copies, kFiles, NotSsh(kRemove), kAtStart, Always, kShown},
    {"filesystem.hide", At<&P::filesystem, &Filesystem::hide>, READ(Each<HiddenHostPath>),
     {PathRole::kHidden, nullptr},
     widens::Hidden, kFiles, NotSsh(kEmpty), kAtStart, Always, kShown},
    {"filesystem.home", At<&P::filesystem, &Filesystem::home>, READ(ReadLifetime),
     kNoPaths, widens::Rises{"keep its home between spawns"}, kFiles, NotSsh(kRemove), kAtStart,
     Always, kShown},
    {"filesystem.tmp", At<&P::filesystem, &Filesystem::tmp>, READ(ReadLifetime),
     kNoPaths, widens::Rises{"keep /tmp between spawns"}, kFiles, NotSsh(kRemove), kAtStart,
     Always, kShown},

    {"network.mode", At<&P::network, &Network::mode>, READ(NetworkMode),
     kNoPaths, widens::NetworkMode, kNetwork,
     NotSsh(R"(A remote command has its machine's network: use "host")"), kIfNarrowed, Always,
     kShown},
    {"network.local_ports", At<&P::network, &Network::local_ports>, READ(LocalPorts),
     kNoPaths, widens::LocalPorts, kNetwork, NotSsh(kEmpty), kIfNarrowed, UnlessHost, kShown},
    {"network.publish", At<&P::network, &Network::publish>, READ(Each<PublishedPorts>),
     kNoPaths, widens::Published, kNetwork, NotSsh(kEmpty), kLive, UnlessHost, kShown},
    {"network.publish_to", At<&P::network, &Network::publish_to>, READ(PortAudience),
     kNoPaths, widens::Audience, kNetwork, NotSsh(kRemove), kLive, UnlessHost, kShown},
    {"network.allow", At<&P::network, &Network::allow>, READ(Each<NetworkEntry>),
     kNoPaths, widens::Routes, kNetwork, NotSsh(kEmpty), kLive, WithProxy, kShown},
    {"network.ask", At<&P::network, &Network::ask>, READ(Each<NetworkEntry>),
     kNoPaths, widens::AskedRoutes, kNetwork, NotSsh(kEmpty), kLive, WithProxy, kShown},
    {"network.deny", At<&P::network, &Network::deny>, READ(Each<NetworkEntry>),
     kNoPaths, widens::DeniedRoutes, kNetwork, NotSsh(kEmpty), kLive, WithProxy, kShown},
    {"network.quiet", At<&P::network, &Network::quiet>, READ(Each<NetworkEntry>),
     kNoPaths, widens::kNever, kNothing, NotSsh(kEmpty), kLive, WithProxy, kShown},
    {"network.upstream", At<&P::network, &Network::upstream>, READ(Upstream),
     kNoPaths, widens::Upstream, kNetwork, NotSsh(kEmpty), kLive, WithProxy, kShown},
    {"network.ca_files", At<&P::network, &Network::ca_files>, READ(Each<HostPath>),
     {PathRole::kTrusted, "authorities that a profile trusts"},
     widens::Entries{"trust "}, kNetwork, NotSsh(kEmpty), kAtStart, WithProxy, kShown},

    {"syscalls.allow", At<&P::syscalls, &Syscalls::allow>, READ(Each<AllowedSyscall>),
     kNoPaths, widens::AllowedCalls, kSystemCalls, Only(kLocal, kEmpty), kAtStart, Always, kShown},
    {"syscalls.deny", At<&P::syscalls, &Syscalls::deny>, READ(Each<DeniedSyscall>),
     kNoPaths, widens::DeniedCalls, kSystemCalls, NotSsh(kEmpty), kAtStart, Always, kShown},

    {"limits.timeout", At<&P::limits, &Limits::timeout>, READ(Duration),
     kNoPaths, widens::kLimit, kTimeout, kAll, kAtStart, Always, kShown},
    {"limits.concurrent", At<&P::limits, &Limits::concurrent>, READ(Count),
     kNoPaths, widens::kLimit, kNothing, kAll, kLive, Always, kShown},
    {"limits.memory", At<&P::limits, &Limits::memory_bytes>, READ(MemoryLimit),
     kNoPaths, widens::kLimit, kResources, NotSsh(kRemove), kAtStart, Always,
     {"none", "memory_bytes"}},
    {"limits.cpus", At<&P::limits, &Limits::cpus>, READ(CpuLimit),
     kNoPaths, widens::kLimit, kResources, NotSsh(kRemove), kAtStart, Always, kShown},
    {"limits.processes", At<&P::limits, &Limits::processes>, READ(ProcessLimit),
     kNoPaths, widens::Bound{kDefaultProcesses}, kResources, NotSsh(kRemove), kAtStart, Always,
     Unset("8192")},
    {"limits.tmp", At<&P::limits, &Limits::tmp_bytes>, READ(MemoryLimit),
     kNoPaths, widens::Bound{kDefaultTmpBytes}, kResources, NotSsh(kRemove), kAtStart, Always,
     {"4G, or an eighth of memory if that is less", "tmp_bytes"}},
    {"limits.idle", At<&P::limits, &Limits::idle>, READ(Duration),
     kNoPaths, widens::kLimit, kNothing, kAll, kAtStart, Always, kShown},

    {"backend.type", At<&P::backend, &Backend::type>, READ(BackendType),
     kNoPaths, widens::kAnyChange, kBackend, kAll, kAtStart, Always, kExplained},
    {"backend.user", At<&P::backend, &Backend::user>, READ(BackendUser),
     kNoPaths, widens::kAnyChange, kBackend, kNotLocal, kAtStart, Always, Unset("the worker's")},
    {"backend.cwd", At<&P::backend, &Backend::cwd>, READ(NonEmptyString),
     kNoPaths, widens::kAnyChange, kBackend, kNotLocal, kAtStart, Always, Unset("the home")},
    {"backend.host", At<&P::backend, &Backend::host>, READ(RemoteHost),
     kNoPaths, widens::kAnyChange, kBackend, Only(kSsh), kAtStart, Always, kShown},
    {"backend.port", At<&P::backend, &Backend::port>, READ(Port),
     kNoPaths, widens::kAnyChange, kBackend, Only(kSsh), kAtStart, Always, kShown},
    {"backend.identity", At<&P::backend, &Backend::identity>, READ(HostPath),
     {PathRole::kSecret, "a backend's ssh key"}, widens::kAnyChange, kBackend, Only(kSsh), kAtStart,
     Always, Unset("the usual keys in ~/.ssh")},
    {"backend.known_hosts", At<&P::backend, &Backend::known_hosts>, READ(OneOrMoreHostPaths),
     {PathRole::kTrusted, "a backend's known hosts"}, widens::BackendKnownHosts, kBackend,
     Only(kSsh), kAtStart, Always, Unset("~/.ssh/known_hosts")},
    {"backend.unconfined", NotKept, READ(ReadElsewhere()),
     kNoPaths, widens::kNever, kNothing, Only(kSsh), kAtStart, Always, kExplained},
    {"backend.image", At<&P::backend, &Backend::image>, READ(Image),
     kNoPaths, widens::kAnyChange, kBackend, Only(kContainer), kAtStart, Always, kShown},
    {"backend.engine", At<&P::backend, &Backend::engine>, READ(Engine),
     {PathRole::kProgram, "a container engine"},
     widens::kAnyChange, kBackend, Only(kContainer), kAtStart, Always, kShown},

    // It gives no access. `diff` has its own words for it.
    {"accept", At<&P::accept>, READ(ReadAcceptances),
     kNoPaths, widens::kNever, kNothing, kAll, kLive, Always, kExplained},
  };
  // clang-format on
}

}  // namespace
}  // namespace key_table

}  // namespace spawnd::policy
