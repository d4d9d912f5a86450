// Policies. The input is a main file and perhaps an included one. No file is opened.

#include "base/paths.h"
#include "base/text.h"
#include "policy/model/credentials.h"
#include "policy/model/load/codec.h"
#include "policy/model/parse/load.h"
#include "policy/model/parse/names.h"
#include "tests/fuzz/fuzzer.h"

namespace spawnd::fuzz {
namespace {

using policy::Policy;
using policy::Profile;
using policy::SourceFile;

absl::StatusOr<Policy> Load(const std::vector<SourceFile>& files) {
  std::vector<policy::Problem> problems;
  absl::StatusOr<Policy> loaded = policy::LoadPolicy(
      files[0].path, {.home = "/home/ana", .system = true, .offline = true, .files = &files},
      &problems);
  REQUIRE(loaded.ok() == problems.empty());
  for (const policy::Problem& problem : problems) {
    REQUIRE(!problem.message.empty() && Printable(problem.message) == problem.message);
  }
  return loaded;
}

bool IsPort(int port) { return port >= 1 && port <= UINT16_MAX; }

bool IsNormal(const std::string& path) {
  return path.find('\0') == std::string::npos && NormalizePath(path) == path &&
         !IsWithin(path, "..");
}

bool IsHostPath(const std::string& path) {
  return IsNormal(path) && (path.starts_with('/') || IsWithin(path, "~"));
}

// What policy.h promises, and the planner relies on.
void CheckPaths(const Profile& profile) {
  const policy::Filesystem& filesystem = profile.filesystem;
  for (const auto* paths : {&profile.env.files, &profile.env.path, &profile.workspace.roots,
                            &filesystem.hide, &profile.ssh_agent.key_files}) {
    for (const std::string& path : *paths) REQUIRE(IsHostPath(path));
  }
  for (const auto* paths : {&profile.workspace.read_only, &profile.workspace.hide}) {
    for (const std::string& path : *paths) REQUIRE(IsNormal(path) && !path.starts_with('/'));
  }
  for (const auto* grants : {&filesystem.read, &filesystem.write, &filesystem.home_files}) {
    for (const policy::Grant& grant : *grants) {
      REQUIRE(IsHostPath(grant.from) && (grant.to.empty() || IsNormal(grant.to)));
    }
  }
  for (const policy::Grant& grant : filesystem.home_files) REQUIRE(!grant.to.starts_with('/'));
}

void CheckValues(const Profile& profile) {
  REQUIRE(policy::IsProfileName(profile.name));
  REQUIRE(!profile.run_as || profile.run_as->uid != 0);
  REQUIRE(!profile.limits.timeout || *profile.limits.timeout > absl::ZeroDuration());
  for (const auto& [name, secret] : profile.secrets) {
    REQUIRE(!secret.file.empty() + !secret.credential.empty() + !secret.command.empty() +
                secret.token_url.has_value() ==
            1);
  }
  for (const int port : profile.network.local_ports) REQUIRE(IsPort(port));
  for (const policy::PortRange& range : profile.network.publish) {
    REQUIRE(IsPort(range.first) && IsPort(range.last) && range.first <= range.last);
  }
}

// The audit log keeps the blanked text, and reviews of the past load it.
void ArchiveLoadsWithoutCredentials(const Policy& original) {
  std::vector<SourceFile> files = original.files;
  for (SourceFile& file : files) file.text = file.blanked;
  const absl::StatusOr<Policy> archived = Load(files);
  REQUIRE(archived.ok());
  REQUIRE(archived->profiles.size() == original.profiles.size());
  for (const auto& [name, profile] : original.profiles) {
    const Profile& copy = archived->profiles.at(name);
    if (profile.network.upstream && !profile.network.upstream->credentials.empty()) {
      REQUIRE(copy.network.upstream && copy.network.upstream->credentials == "secret:secret");
    }
    for (const auto& [variable, value] : profile.env.set) {
      if (!policy::IsLiteralCredential(variable, value)) continue;
      REQUIRE(copy.env.set.at(variable) == policy::kBlank);
    }
  }
}

// The broker gets from spawnd-policy just what was parsed. Other bytes crash nothing.
void ReachesTheBrokerWhole(Policy parsed, Dice dice) {
  policy::Codec writer;
  writer(parsed);
  std::string bytes = writer.written();
  Policy copy;
  policy::Codec reader(bytes);
  reader(copy);
  REQUIRE(reader.read_all() && copy.profiles == parsed.profiles && copy.files == parsed.files);
  for (int i = 0; i < 3; ++i) bytes[dice.Below(bytes.size())] = static_cast<char>(dice.Below(256));
  Policy damaged;
  policy::Codec careful(bytes);
  careful(damaged);
}

void Fuzz(absl::string_view input) {
  std::vector<SourceFile> files = {{"/etc/spawnd/policy.toml", TakeSection(input)}};
  if (!input.empty()) files.push_back({"/etc/spawnd/policy.d/more.toml", std::string(input)});
  const absl::StatusOr<Policy> loaded = Load(files);
  if (!loaded.ok()) return;
  for (const auto& [name, profile] : loaded->profiles) {
    CheckPaths(profile);
    CheckValues(profile);
  }
  ArchiveLoadsWithoutCredentials(*loaded);
  ReachesTheBrokerWhole(*loaded, Dice(files[0].text));
}

}  // namespace
}  // namespace spawnd::fuzz

FUZZ_TARGET(spawnd::fuzz::Fuzz)
