#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "policy/model/policy.h"
#include "policy/plan/context.h"
#include "policy/plan/paths/host.h"

namespace spawnd::policy {

// Whether `path` lies in what every sandbox sees of the host: /usr and /etc.
bool InBase(const std::string& path);

// What no worker may reach, and where workers can write, over all of a policy's profiles.
class ProtectedPaths {
 public:
  struct Entry {
    std::string path;   // With no links before its last step.
    std::string holds;  // Completes "which holds ...".
    // Workers may read it, but must not be able to change it.
    bool readable = false;
    // home_files may be copied from inside it.
    bool lends_files = false;
    // The profile whose env file this is, if that is what it is.
    std::string env_file_of;
    mode_t mode = 0;  // 0 if it does not exist.
    uid_t owner = 0;
    const char* fix = "";  // A sentence that a refusal adds.
  };

  // `home` is what "~" means.
  ProtectedPaths(const Policy& policy, const BrokerConfig& broker, const std::string& home,
                 const Views& views);

  // The entries that `path` is, holds or lies inside.
  std::vector<const Entry*> Overlapping(const std::string& path) const;

  // One entry of each owner and mode that /usr or /etc would show, if its mode allowed.
  const std::vector<Entry>& in_base() const { return in_base_; }

  // Whether some profile's workers could have put something in `dir`, which has no links. A root
  // that holds `unless_above` does not count.
  bool WorkersCanWriteIn(std::string dir, const std::string& unless_above = "") const;

  // The first link on the way that a worker could have made, or null.
  const Resolved::Link* PlantedLink(const Resolved& resolved) const;

 private:
  void Add(const Resolved& where, Entry entry);
  void AddPolicy(const Policy& policy, const Host& host);
  void FindWritable(const Policy& policy, const std::string& home, const Views& views);
  void AddProfile(const Profile& profile, const BrokerConfig& broker, const std::string& home,
                  const Views& views);

  std::multimap<std::string, Entry> entries_;
  std::vector<Entry> in_base_;
  std::set<std::string> writable_;
  // Directories above a place that every policy protects. No worker has ever had one of these.
  std::set<std::string> never_granted_;
};

// The paths, as written, that some profile's workers may write in.
std::set<std::string> WritablePaths(const Policy& policy);

}  // namespace spawnd::policy
