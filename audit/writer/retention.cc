#include "audit/writer/retention.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "absl/time/clock.h"
#include "audit/writer/archive.h"
#include "audit/writer/lines.h"
#include "audit/writer/record.h"
#include "audit/writer/writer.h"
#include "base/files.h"
#include "base/paths.h"
#include "base/status.h"

namespace spawnd::audit {
namespace {

// How many of the first `names` are due to go. The newest never is.
absl::StatusOr<size_t> CountDue(const std::string& directory, const std::vector<std::string>& names,
                                const Retention& retention) {
  std::vector<uint64_t> sizes;
  uint64_t total = retention.file_bytes();  // Room for the newest to grow.
  for (size_t i = 0; i + 1 < names.size(); ++i) {
    struct stat info;
    RETURN_IF_ERROR(Check(stat(JoinPath(directory, names[i]).c_str(), &info), names[i]));
    total += sizes.emplace_back(info.st_size);
  }
  size_t due = 0;
  for (; due < sizes.size(); total -= sizes[due++]) {
    if (total > retention.bytes) continue;
    // All of a file's records are of the day in its name.
    const std::string date = names[due].substr(names[due].find('-') + 1);
    absl::Time day;
    if (!absl::ParseTime("%Y-%m-%d.jsonl", date, &day, nullptr) ||
        day + absl::Hours(24) > absl::Now() - retention.age) {
      break;
    }
  }
  return due;
}

}  // namespace

absl::StatusOr<size_t> Pruner::Scan() {
  const UniqueFd directory(open(directory_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  RETURN_IF_ERROR(Check(directory.get(), "cannot open ", directory_));
  ASSIGN_OR_RETURN(std::vector<std::string> names, ListDirectory(directory.get()));
  std::erase_if(names, [](const std::string& name) { return !FirstSeqOf(name); });
  ASSIGN_OR_RETURN(const size_t due, CountDue(directory_, names, retention_));
  if (due == 0) return due;
  std::map<std::string, File> known = std::exchange(files_, {});
  for (const std::string& name : names) {
    File& file = files_[name] = std::move(known[name]);
    for (LineReader reader(JoinPath(directory_, name), file.bytes);;) {
      ASSIGN_OR_RETURN(const bool more, reader.Next());
      if (!more) break;
      file.bytes = reader.offset();
      file.last.assign(reader.line().data(), reader.line().size());
      if (MayBe(file.last, "policy")) file.policies.push_back(file.last);
    }
  }
  return due;
}

absl::StatusOr<bool> Pruner::Survey() {
  const absl::StatusOr<size_t> due = Scan();
  // Another broker is pruning.
  if (absl::IsNotFound(due.status())) return false;
  RETURN_IF_ERROR(due.status());
  return *due > 0;
}

absl::Status Pruner::Prune(Writer& writer) {
  ASSIGN_OR_RETURN(const size_t due, Scan());
  if (due == 0) return absl::OkStatus();
  const auto kept = std::next(files_.begin(), due);
  const std::string& last = std::prev(kept)->second.last;
  const std::optional<Record> last_record = ParseRecord(last);
  const absl::Time until = std::min(absl::Now(), last_record ? last_record->time : absl::Now());

  // Of each policy, the version that was in force when the kept records begin.
  struct Version {
    Value fields;
    absl::Time loaded = absl::InfinitePast();
    bool kept = false;
  };
  std::map<std::vector<std::string>, Version> in_force;
  std::vector<std::string> needed;
  std::vector<std::string> removed;
  for (const auto& [name, file] : files_) {
    const bool keep = name >= kept->first;
    if (!keep) removed.push_back(name);
    for (const std::string& line : file.policies) {
      const std::optional<Record> record = ParseRecord(line);
      // Writing an edited record again would give it a good hash.
      if (!record || Text(record->fields, "event") != "policy" || !MatchesItsHash(line)) continue;
      if (keep) needed.push_back(Text(record->fields, "policy"));
      const absl::Time loaded = TimeField(record->fields, "load_time").value_or(record->time);
      if (keep && loaded > until) continue;
      Version& version = in_force[PolicyKey(record->fields)];
      if (loaded >= version.loaded) version = {record->fields, loaded, keep};
    }
  }
  for (auto& [key, version] : in_force) {
    if (version.kept) continue;
    needed.push_back(Text(version.fields, "policy"));
    for (const char* field : {"v", "seq", "time", "prev", "hash"}) version.fields.erase(field);
    RETURN_IF_ERROR(writer.Append(Dump(version.fields)));
  }

  const Head head = LinkOf(last).value_or(Link()).head;
  Value fields = Value::parse(writer.own_fields());
  fields.update({{"event", "prune"},
                 {"files", removed},
                 {"last_seq", head.seq},
                 {"last_hash", head.hash},
                 {"until", TimeText(until)}});
  // First, so that a crash leaves too much and not too little.
  RETURN_IF_ERROR(writer.Append(Dump(fields)));
  for (const std::string& name : removed) {
    RETURN_IF_ERROR(Check(unlink(JoinPath(directory_, name).c_str()), "cannot remove ", name));
  }
  return RemoveArchivesExcept(directory_, needed);
}

}  // namespace spawnd::audit
