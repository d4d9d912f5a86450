#include "helpers/proxy/formats/git.h"

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "helpers/proxy/formats/json.h"
#include "helpers/proxy/text/message.h"
#include "policy/requests/url.h"

namespace spawnd::proxy {
namespace {

constexpr size_t kLengthDigits = 4;
constexpr char kFlush[] = "0000";
constexpr size_t kMaxRefBytes = 1024;

[[noreturn]] void BadPush(absl::string_view why) {
  throw Refusal(400, absl::StrCat("the proxy cannot read this push: ", why, "."));
}

bool IsObjectId(absl::string_view text) {
  return (text.size() == 40 || text.size() == 64) && absl::c_all_of(text, absl::ascii_isxdigit);
}

// As git-check-ref-format(1) has it, so that no name leads to another's file.
bool IsRefName(absl::string_view name) {
  const auto bad = [](char c) {
    return absl::ascii_iscntrl(c) || absl::StrContains(" ~^:?*[\\", c);
  };
  const std::vector<absl::string_view> steps = absl::StrSplit(name, '/');
  const auto bad_step = [](absl::string_view step) {
    return step.empty() || step[0] == '.' || absl::EndsWith(step, ".lock");
  };
  return absl::StartsWith(name, "refs/") && name.size() <= kMaxRefBytes &&
         absl::c_none_of(name, bad) && absl::c_none_of(steps, bad_step) &&
         !absl::StrContains(name, "..") && !absl::StrContains(name, "@{");
}

// GitLab's and Gerrit's.
bool IsMergeOption(absl::string_view option) {
  const std::string name = requests::Folded(option.substr(0, option.find('=')));
  return absl::StrContains(name, "automerge") || absl::StrContains(name, "mergewhen") ||
         name == "submit";
}

// Whether it begins as an update does.
bool AddUpdate(absl::string_view line, Push& push) {
  const std::vector<absl::string_view> words = absl::StrSplit(line, absl::MaxSplits(' ', 2));
  if (words.size() != 3 || !IsObjectId(words[0]) || !IsObjectId(words[1])) return false;
  if (!IsRefName(words[2])) BadPush("it names a ref that git would not");
  // Gerrit also takes options in the ref's name.
  if (const size_t mark = words[2].find('%'); mark != line.npos) {
    for (const absl::string_view one : absl::StrSplit(words[2].substr(mark + 1), ','))
      push.merges |= IsMergeOption(one);
  }
  push.updates.push_back({std::string(words[2]), words[1].find_first_not_of('0') == words[1].npos,
                          std::string(words[0]), std::string(words[1])});
  return true;
}

// Servers differ on where its updates end, so any line that looks like one counts.
void AddSignedUpdates(absl::string_view certificate, Push& push) {
  enum { kHeader, kUpdates, kSignature } part = kHeader;
  for (const absl::string_view line : absl::StrSplit(certificate, '\n')) {
    if (part == kUpdates && absl::StartsWith(line, "-----BEGIN ")) part = kSignature;
    if (!AddUpdate(line, push) && part == kUpdates)
      BadPush("its certificate has a line that is no update");
    if (part == kHeader && line.empty()) part = kUpdates;
  }
  if (part != kSignature) BadPush("its certificate has no signature");
}

std::string Packet(absl::string_view bytes) {
  return absl::StrFormat("%04x%s", bytes.size() + kLengthDigits, bytes);
}

}  // namespace

std::optional<Push> ReadPush(absl::string_view start) {
  Push push;
  std::optional<std::string> certificate;  // While it is being read.
  bool has_options = false;
  bool in_options = false;
  while (start.size() >= kLengthDigits) {
    size_t size = 0;
    const absl::string_view digits = start.substr(0, kLengthDigits);
    if (!absl::c_all_of(digits, absl::ascii_isxdigit) || !absl::SimpleHexAtoi(digits, &size))
      BadPush("it is not in git's packets");
    if (size == 0 && !certificate) {
      if (!has_options || push.updates.empty() || std::exchange(in_options, true)) return push;
      start.remove_prefix(kLengthDigits);
      continue;
    }
    if (size < kLengthDigits + (in_options ? 0 : 1)) BadPush("it has a packet out of place");
    if (size > start.size()) break;
    const absl::string_view packet = start.substr(kLengthDigits, size - kLengthDigits);
    start.remove_prefix(size);
    if (in_options) {
      push.merges |= IsMergeOption(packet);
      push.options.emplace_back(packet);
      continue;
    }
    if (certificate) {
      if (absl::StrContains(packet, '\0') || !absl::EndsWith(packet, "\n"))
        BadPush("its certificate is not in lines");
      if (packet != "push-cert-end\n") {
        absl::StrAppend(&*certificate, packet);
        continue;
      }
      AddSignedUpdates(*certificate, push);
      certificate.reset();
      continue;
    }
    const std::pair<absl::string_view, absl::string_view> parts =
        absl::StrSplit(absl::StripSuffix(packet, "\n"), absl::MaxSplits(absl::ByChar('\0'), 1));
    for (const absl::string_view capability : absl::StrSplit(parts.second, ' ')) {
      push.wants_report |= absl::StartsWith(capability, "report-status");
      push.side_band |= capability == "side-band-64k";
      has_options |= absl::StrContains(capability, "push-options");
    }
    absl::string_view line = parts.first;
    if (line == "push-cert") {
      certificate.emplace();
    } else if (absl::ConsumePrefix(&line, "shallow ") ? !IsObjectId(line)
                                                      : !AddUpdate(line, push)) {
      BadPush("it has a line that is no update");
    }
  }
  return std::nullopt;
}

std::string RejectionOf(const Push& push, const std::map<std::string, std::string>& reasons) {
  std::vector<std::string> packets = {Packet("unpack ok\n")};
  for (const Push::Update& update : push.updates) {
    const auto reason = reasons.find(update.ref);
    packets.push_back(
        Packet(absl::StrCat("ng ", update.ref, " spawnd: ",
                            reason != reasons.end() ? reason->second.substr(0, 4 * kMaxRefBytes)
                                                    : "not sent, because another ref was refused",
                            "\n")));
  }
  packets.emplace_back(kFlush);
  std::string reply;
  for (const std::string& packet : packets)
    reply += push.side_band ? Packet("\1" + packet) : packet;
  return push.side_band ? reply + kFlush : reply;
}

bool IsLfsUpload(absl::string_view body) {
  const Json json = ParseJson(body).value_or(Json());
  const std::string operation = TextOf(json, "operation");
  // Go's parser would take a key in any letter case for it.
  int named = 0;
  for (const auto& item : json.items())
    named += requests::Folded(item.key()) == "operation" ? 1 : 0;
  if (named == 1 && (operation == "upload" || operation == "download"))
    return operation == "upload";
  throw Refusal(
      400, "the proxy cannot read this Git LFS request: it must be JSON that names one operation.");
}

std::string WithoutLfsCredentials(absl::string_view body,
                                  absl::FunctionRef<bool(const Endpoint&)> own) {
  std::optional<Json> json = ParseJson(body);
  if (!json || !Member(*json, "objects").is_array())
    throw Refusal(502, "the proxy cannot read the server's Git LFS reply.");
  for (Json& object : (*json)["objects"]) {
    if (!Member(object, "actions").is_object()) continue;
    bool stripped = false;
    for (Json& action : object["actions"]) {
      const std::optional<Url> url = SplitUrl(TextOf(action, "href"));
      if (!url || !own(url->endpoint) || !Member(action, "header").is_object()) continue;
      stripped |=
          std::erase_if(action["header"].get_ref<Json::object_t&>(), [](const auto& header) {
            return absl::EqualsIgnoreCase(header.first, "Authorization");
          }) != 0;
    }
    if (stripped) object.erase("authenticated");
  }
  return json->dump();
}

}  // namespace spawnd::proxy
