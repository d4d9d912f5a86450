#pragma once

#include <optional>
#include <string>
#include <vector>

#include "client/cli/doctor/findings.h"
#include "client/cli/doctor/scratch.h"
#include "spawnd/client.h"
#include "spawnd/v1/broker.pb.h"

namespace spawnd::cli::doctor {

using Profiles = google::protobuf::RepeatedPtrField<v1::Profile>;

// The broker that `run` would use.
struct Patient {
  Client client;
  v1::BrokerStatus status;

  bool is_private() const { return client.socket_path().empty(); }
};

// host.cc: this machine.

// Whether spawnctl itself runs in a sandbox, where the broker's files cannot be seen.
bool InSandbox();
// A spawn with no workspace, a timeout, and the label that marks it in the audit log.
Command TrialCommand(const std::string& profile, std::vector<std::string> argv);
Finding CheckSandbox(Scratch& scratch);
void CheckKernel(Findings& findings);
void CheckCoreDumps(Findings& findings);
// The kernel's features that the profiles' guarantees depend on.
void CheckLandlock(const Profiles& profiles, Findings& findings);

// setup.cc: the broker, its policy and its state directory.

// Adds what is wrong on the way to a broker. Nothing, if no profile could be tried through it.
std::optional<Patient> CheckSetup(const GlobalOptions& options, Scratch& scratch,
                                  bool sandbox_works, Findings& findings);

// profiles.cc.

// Returns whether a local spawn succeeded. `named` says that the user asked for these profiles.
bool CheckProfiles(const Patient& patient, const Profiles& profiles, bool named,
                   Findings& findings);

}  // namespace spawnd::cli::doctor
