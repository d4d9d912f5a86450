#include "policy/plan/clients/java_store.h"

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "base/digest/digest.h"
#include "base/ssh/wire.h"

namespace spawnd::policy {

std::string WithCertificates(absl::string_view store, absl::string_view pem) {
  using std::string_literals::operator""s;
  constexpr size_t kDigestBytes = 20;
  const std::string magic = "\xfe\xed\xfe\xed\0\0\0\2"s;
  if (!absl::StartsWith(store, magic) || store.size() < magic.size() + 4 + kDigestBytes) store = "";
  uint32_t count = store.empty() ? 0 : WireReader(store.substr(magic.size())).Uint32();
  std::string entries(store.empty() ? "" : store.substr(12, store.size() - 12 - kDigestBytes));
  for (const absl::string_view part : absl::StrSplit(pem, "-----", absl::SkipWhitespace())) {
    std::string der;
    if (absl::EndsWith(part, "CERTIFICATE") || !absl::Base64Unescape(part, &der) ||
        absl::StrContains(entries, der)) {
      continue;
    }
    // A trusted certificate: its alias of 64 bytes, its date, its type and itself.
    entries += "\0\0\0\2\0\x40"s + Sha256Hex(der) + std::string(8, '\0') + "\0\5X.509"s;
    entries += WireString(der);
    ++count;
  }
  const std::string body = magic + WireUint32(count) + entries;
  // The format's salt, after the password of every such store in UTF-16.
  return body + Sha1("\0c\0h\0a\0n\0g\0e\0i\0tMighty Aphrodite"s + body);
}

}  // namespace spawnd::policy
