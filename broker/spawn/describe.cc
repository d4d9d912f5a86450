#include "broker/spawn/describe.h"

#include <cstdlib>

#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "base/daemon/log.h"
#include "base/daemon/proto_time.h"
#include "base/text.h"
#include "policy/model/keys/key.h"
#include "policy/plan/backends/backend.h"

namespace spawnd::broker {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

// One field of a message, found by the name of a key. A value sets it, or is added to it.
class ProtoField {
 public:
  ProtoField(Message& message, absl::string_view name)
      : message_(&message),
        reflection_(*message.GetReflection()),
        field_(message.GetDescriptor()->FindFieldByName(std::string(name))) {
    if (field_ != nullptr) return;
    // No input leads here: a row of the table of keys has no field, and every test of Describe
    // fails.
    Log(Level::kError, "the protocol's Profile has no field ", name);
    std::abort();
  }

  template <typename T = Message>
  T& Child() const {
    return static_cast<T&>(field_->is_repeated() ? *reflection_.AddMessage(message_, field_)
                                                 : *reflection_.MutableMessage(message_, field_));
  }

  template <typename T>
  void Put(const T& value) const {
    if constexpr (requires { policy::ToText(value); }) {
      std::string text = ToUtf8(policy::ToText(value));
      field_->is_repeated() ? reflection_.AddString(message_, field_, std::move(text))
                            : reflection_.SetString(message_, field_, std::move(text));
    } else if constexpr (std::is_integral_v<T>) {
      if (field_->is_repeated()) return reflection_.AddUInt32(message_, field_, value);
      field_->cpp_type() == FieldDescriptor::CPPTYPE_UINT64
          ? reflection_.SetUInt64(message_, field_, value)
          : reflection_.SetUInt32(message_, field_, value);
    } else if constexpr (requires { value.has_value(); }) {
      if (value) Put(*value);
    } else {
      for (const auto& entry : value) Put(entry);
    }
  }

  void Put(bool flag) const { reflection_.SetBool(message_, field_, flag); }
  void Put(double number) const { reflection_.SetDouble(message_, field_, number); }
  void Put(absl::Duration time) const { ToProto(time, &Child<google::protobuf::Duration>()); }
  void Put(const policy::SshAgent& agent) const { Put(policy::KeysOf(agent)); }

  // The name alone: the value may be a credential.
  void Put(const std::pair<const std::string, std::string>& literal) const { Put(literal.first); }

  // DescribeProfile() adds each, with its keys.
  void Put(const std::map<std::string, policy::SecretSource>&) const {}

  void Put(const policy::RefsByRepository& rules) const {
    for (const auto& [repository, refs] : rules) {
      auto& push = Child<v1::Profile::Secret::Push>();
      push.set_repository(ToUtf8(repository));
      ProtoField(push, "refs").Put(refs);
    }
  }

  void Put(const policy::Grant& grant) const {
    auto& out = Child<v1::Profile::Grant>();
    out.set_from(ToUtf8(grant.from));
    out.set_to(ToUtf8(grant.to));
    out.set_optional(grant.optional);
  }

  void Put(const std::vector<policy::Strings>& commands) const {
    for (const policy::Strings& words : commands) ProtoField(Child(), "argv").Put(words);
  }

 private:
  Message* message_;
  const google::protobuf::Reflection& reflection_;
  const FieldDescriptor* field_;
};

// The message that holds the field of `slot`.
Message& TableOf(const policy::Slot& slot, v1::Profile& out) {
  const absl::string_view table = slot.key.table();
  if (table.empty()) return out;
  return table == "backend" ? *out.mutable_backend_settings() : ProtoField(out, table).Child();
}

v1::Profile::Secret* AddSecret(const std::string& name, const policy::SecretSource& secret,
                               v1::Profile& out) {
  const bool aws = secret.kind == policy::SecretSource::Kind::kAws;
  v1::Profile::Secret* entry = aws                ? out.mutable_aws()
                               : secret.token_url ? out.add_logins()
                                                  : out.add_secrets();
  entry->set_name(std::string(absl::StripPrefix(secret.Label(name), policy::kLoginPrefix)));
  entry->set_source(secret.withheld ? "" : ToUtf8(policy::SourceOf(secret)));
  entry->set_withheld(secret.withheld);
  entry->set_any_request(!secret.HasRules());
  entry->set_exclusive(secret.IsExclusive());
  return entry;
}

// `secret` is the message of the slot's, if it has one.
void DescribeKey(const policy::Slot& slot, Message* secret, v1::Profile& out) {
  const policy::Display& shown = slot.key.shown;
  if (shown.field == nullptr) return;
  const ProtoField field(secret != nullptr ? *secret : TableOf(slot, out),
                         *shown.field != 0 ? shown.field : slot.key.last_part());
  if (!slot.InForce()) return;
  // A default that is a path is shown like one that was written.
  if (absl::StartsWith(shown.if_unset, "~/") && slot.IsDefault()) {
    return field.Put(std::string(shown.if_unset));
  }
  std::visit([&field](auto value) { field.Put(*value); }, slot.Get());
}

}  // namespace

v1::Profile DescribeProfile(const policy::Access& access) {
  const policy::Profile& profile = access.profile;
  v1::Profile out;
  out.set_name(profile.name);
  out.set_worker_uid(access.worker.uid);
  DescribeRestriction(access.restriction, out);
  *out.mutable_backend() = DescribeBackend(access);
  for (const std::string& name : policy::Guarantees(profile)) out.add_guarantees(name);
  std::map<std::string, Message*> secrets;
  for (const auto& [name, secret] : profile.secrets) secrets[name] = AddSecret(name, secret, out);
  for (const policy::Slot& slot : policy::SlotsOf(profile))
    DescribeKey(slot, secrets[slot.secret], out);
  out.set_any_command(!profile.commands);
  const policy::SshAgent& agent = profile.ssh_agent;
  out.mutable_ssh_agent()->set_any_host(agent.mode != policy::SshAgent::Mode::kOff && !agent.hosts);
  // A remote command has its machine's network, home and /tmp, whatever the defaults are.
  if (policy::BackendOf(profile).remote) {
    out.mutable_filesystem()->clear_home();
    out.mutable_filesystem()->clear_tmp();
    out.mutable_network()->set_mode("host");
  }
  return out;
}

v1::Backend DescribeBackend(const policy::Access& access) {
  v1::Backend backend;
  backend.set_type(policy::BackendOf(access.profile).name);
  backend.set_target(ToUtf8(policy::BackendTarget(access)));
  return backend;
}

}  // namespace spawnd::broker
