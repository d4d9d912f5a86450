#include "helpers/proxy/credentials/logins.h"

#include "absl/strings/str_cat.h"

namespace spawnd::proxy {

std::string TokenUrlOf(const Credential& login) {
  const Settings::Rule& host = login.entry.token_host();
  return absl::StrCat("https://", Endpoint{host.host(), host.port()}.ToString(443),
                      login.entry.token_path());
}

void StoredLogin::Load() {
  if (!file.Load()) return;
  login = Login::FromRecord(file.record(), credential->entry.id());
  if (login && login->url != TokenUrlOf(*credential)) login.reset();
  if (login) keyring_.Hide(credential->entry.name(), login->all_tokens);
}

std::optional<std::string> StoredLogin::TokenOf(const std::string& id) const {
  if (!login || !login->tokens.contains(id)) return std::nullopt;
  return login->tokens.at(id);
}

Task<std::shared_ptr<StoredLogin>> Logins::Get(SharedCredential credential) {
  const std::string name = credential->entry.name();
  const auto usable = [&] {
    return open_.contains(name) && open_[name]->credential == credential &&
           !open_[name]->file.IsRemoved();
  };
  if (!usable()) {
    UniqueFd file = co_await broker_.OpenLogin(name);
    // Another request may have been waiting for it too.
    if (!usable() && file.valid())
      open_[name] = std::make_shared<StoredLogin>(std::move(file), credential, keyring_);
  }
  if (!usable()) {
    throw Refusal(
        502,
        absl::StrCat("the broker cannot open the file of ", name, ". Check its state directory."),
        "LOGIN_FAILED");
  }
  open_[name]->Load();
  co_return open_[name];
}

void Logins::Update() {
  std::erase_if(open_, [this](const auto& named) {
    return keyring_.Named(named.first) != named.second->credential;
  });
}

}  // namespace spawnd::proxy
