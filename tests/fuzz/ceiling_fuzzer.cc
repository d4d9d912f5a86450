// Ceilings, their way from spawnd-policy to the broker, and a profile's comparison with them.

#include "base/text.h"
#include "policy/model/keys/key.h"
#include "policy/model/load/codec.h"
#include "policy/model/parse/ceiling.h"
#include "policy/plan/ceiling/excesses.h"
#include "policy/review/imagined_host.h"
#include "tests/fuzz/fuzzer.h"

namespace spawnd::fuzz {
namespace {

// The input is a ceiling, and perhaps a policy.
void Fuzz(absl::string_view input) {
  std::vector<policy::Problem> problems;
  policy::Ceiling ceiling =
      policy::ParseCeiling(policy::kCeilingPath, TakeSection(input), {.offline = true}, problems);
  for (const policy::Problem& problem : problems) {
    REQUIRE(!problem.message.empty() && Printable(problem.message) == problem.message);
  }
  if (!problems.empty()) return;
  // No key is accepted and ignored.
  for (const policy::Slot& slot : policy::SlotsOf(ceiling.profile)) {
    REQUIRE(!ceiling.profile.origins.Find(slot.Name()) ||
            ceiling.bounds.contains(std::string(slot.key.name)));
  }

  policy::Codec writer;
  writer(ceiling);
  policy::Ceiling copy;
  policy::Codec reader(writer.written());
  reader(copy);
  REQUIRE(reader.read_all() && copy.profile == ceiling.profile && copy.bounds == ceiling.bounds);

  const std::vector<policy::SourceFile> files = {{"/etc/spawnd/policy.toml", std::string(input)}};
  const policy::Policy loaded =
      policy::LoadPolicy(files[0].path, {.system = true, .offline = true, .files = &files})
          .value_or(policy::BuiltinPolicy());
  const std::unique_ptr<policy::Host> host = policy::ImagineHost({}, {});
  for (const auto& [name, profile] : loaded.profiles) {
    const policy::Access access =
        policy::AccessTo(profile, {}, policy::ImaginedUser("ana")).value();
    for (const policy::Excess& excess : ExcessesOver(copy, access, {*host, *host, *host})) {
      REQUIRE(!excess.key.empty() && !excess.by.empty() && !excess.what.empty());
    }
  }
}

}  // namespace
}  // namespace spawnd::fuzz

FUZZ_TARGET(spawnd::fuzz::Fuzz)
