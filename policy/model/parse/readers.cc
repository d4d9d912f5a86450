#include "policy/model/parse/readers.h"

namespace spawnd::policy {
namespace {

// The parser itself follows or checks it.
struct ReadElsewhere {
  template <typename T>
  void operator()(const Value&, T&) const {}
};

template <typename T, typename Reader>
void ReadInto(T& to, Reader reader, const Value& value, const Reading& reading) {
  if constexpr (std::is_invocable_v<Reader, const Value&, T&>) {
    reader(value, to);
  } else if constexpr (std::is_invocable_v<Reader, const Value&, const Reading&>) {
    to = reader(value, reading);
  } else if constexpr (std::is_assignable_v<T&, decltype(reader(value))>) {
    to = reader(value);
  } else if (auto valid = reader(value)) {
    to = *std::move(valid);
  }
}

// A row of the table, of which only the member and the reader are kept.
struct ReaderRow {
  template <typename T, typename Reader, typename Widens>
  ReaderRow(const char*, T& (*member)(Profile&, const std::string& secret), Reader reader, PathRole,
            Widens, Loses, Support, Applies, bool (*)(const Profile&), Display)
      : read([=](const Value& value, const Reading& reading, Profile& profile) {
          ReadInto(member(profile, reading.secret), reader, value, reading);
        }) {}

  std::function<void(const Value&, const Reading&, Profile&)> read;
};

}  // namespace
}  // namespace spawnd::policy

#define READ(...) __VA_ARGS__
#include "policy/model/keys/rows.h"
#undef READ

namespace spawnd::policy {

void ReadKey(const Key& key, const Value& value, const Reading& reading, Profile& profile) {
  static const auto* const rows = new std::vector<ReaderRow>(key_table::Rows<ReaderRow>());
  // Elsewhere it would be taken for a name or a path. A program may have it as an argument.
  if (value.IsList() && key.paths.kind != PathRole::kProgram) {
    for (const Value& item : value.Items()) {
      if (!item.Is(kInherited)) continue;
      item.Fail(R"("..." keeps the parent's entries only as the first in a list; move it there)");
      return;
    }
  }
  rows->at(&key - Keys().data()).read(value, reading, profile);
}

}  // namespace spawnd::policy
