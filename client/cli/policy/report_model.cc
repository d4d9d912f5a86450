#include "client/cli/policy/report_model.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "base/text.h"
#include "policy/model/backends.h"
#include "policy/model/routes.h"
#include "policy/review/routes/each_caller.h"

namespace spawnd::cli {
namespace {

using policy::Holding;
using policy::Strings;
using Kind = Holding::Kind;
using Model = ReportModel;

size_t MostColumns(size_t profiles) {
  constexpr size_t kMaxCells = 400'000;
  return std::clamp<size_t>(kMaxCells / (profiles + 1), 40, Model::kMaxListed);
}

bool Raise(Model::Cell& cell, Model::Cell to) {
  if (!(cell < to)) return false;
  cell = to;
  return true;
}

std::set<std::string> HostsOf(const policy::Profile& profile) {
  const policy::Network& network = profile.network;
  std::set<std::string> hosts;
  if (policy::BackendOf(profile).logs_in) hosts.insert("ssh " + profile.backend.host);
  if (network.mode == policy::Network::Mode::kHost) {
    hosts.insert("any host");
    return hosts;
  }
  for (const int port : network.local_ports) hosts.insert(absl::StrCat("localhost:", port));
  if (network.mode != policy::Network::Mode::kProxy) return hosts;
  for (const policy::HostRule& rule : network.allow) hosts.insert(rule.ToString());
  for (const policy::HostRule& rule : network.ask) hosts.insert(rule.ToString() + " with approval");
  for (const policy::Login& login : AgentLogins(profile)) hosts.insert("ssh " + login.host);
  return hosts;
}

void AddProfiles(const policy::Review& review, const policy::Reach& reach, Model& model) {
  const auto add = [&](const std::string& name, const policy::Finding* worst) {
    const auto found = review.profiles().find(name);
    if (found == review.profiles().end()) return;
    if (!model.index.emplace(name, model.profiles.size()).second) return;
    model.profiles.push_back({.access = &found->second,
                              .worst = worst,
                              .hosts = HostsOf(found->second.profile),
                              .excesses = review.Excesses(found->second)});
  };
  for (const policy::Finding& finding : model.findings) {
    if (!finding.accepted) add(finding.profile, &finding);
  }
  for (const auto& [name, access] : review.profiles()) add(name, nullptr);
  for (const auto& [name, access] : review.profiles()) {
    for (const std::string& pattern : access.profile.may_spawn) {
      const auto [entry, is_new] = model.matching.try_emplace(pattern);
      for (const std::string& other : is_new ? reach.Matching(pattern) : Strings())
        entry->second.push_back(model.index.at(other));
    }
  }
}

void AddCaller(const policy::Reach& reach, Model::Column column, const Strings& patterns,
               Model& model) {
  if (model.caller_count++ >= MostColumns(model.profiles.size())) return;
  column.cells.resize(model.profiles.size());
  std::vector<size_t> queue;
  for (const std::string& pattern : patterns) {
    for (const std::string& name : reach.Matching(pattern)) {
      const size_t i = model.index.at(name);
      if (Raise(column.cells[i], {Model::kGranted})) queue.push_back(i);
    }
  }
  std::set<std::string> followed;
  for (size_t next = 0; next < queue.size(); ++next) {
    const policy::Profile& from = model.profiles[queue[next]].access->profile;
    if (from.commands && from.commands->empty()) continue;
    for (const std::string& pattern : from.may_spawn) {
      if (!followed.insert(pattern).second) continue;
      for (const size_t i : model.matching.at(pattern)) {
        if (!Raise(column.cells[i], {Model::kSpawns})) continue;
        queue.push_back(i);
        if (i >= Model::kMaxListed) continue;
        column.via[i] =
            absl::StrCat("from ", Quoted(from.name),
                         model.profiles[i].access->profile.ask ? ", with approval" : "");
      }
    }
  }
  model.callers.push_back(std::move(column));
}

void AddCallers(const policy::Review& review, const policy::Reach& reach, Model& model) {
  const auto& rules = review.policy().callers;
  if (!rules) {
    if (review.config().system) return;
    AddCaller(reach, {review.config().owner.name, "the broker's owner"}, {"*"}, model);
    return;
  }
  for (const policy::CallerRule& rule : *rules) {
    Strings names = rule.user_names;
    for (const std::string& group : rule.group_names) names.push_back("group " + group);
    AddCaller(reach, {absl::StrJoin(names, ", "), absl::StrCat("line ", rule.line)}, rule.profiles,
              model);
  }
}

// Whether `wide` is a pattern, or a whole agent, that may take in `other`.
bool MayCover(const Holding& wide, const Holding& other) {
  if (wide.kind != other.kind) return false;
  if (wide.kind == Kind::kAgentKey) return wide.name.empty() && wide.source.empty();
  return wide.possibly && wide.source == other.source && GlobMatches(wide.name, other.name);
}

// Fills in the secrets' columns. Under a system broker, `judged` has a copy of each profile for
// each caller, and a cell has the strongest right of any copy.
class SecretColumns {
 public:
  SecretColumns(const policy::Review& judged, const policy::Reach& reach, Model& model)
      : judged_(judged), reach_(reach), model_(model) {
    for (const auto& [name, access] : judged.profiles())
      copies_.push_back({&access, model.index.at(policy::WithoutCaller(name))});
    absl::c_stable_sort(copies_,
                        [](const Copy& a, const Copy& b) { return a.profile < b.profile; });
  }

  void Add() {
    FindSecrets();
    model_.secret_count = secrets_.size();
    model_.secrets.resize(std::min(secrets_.size(), MostColumns(copies_.size())));
    for (size_t s = 0; s < model_.secrets.size(); ++s) Fill(s, model_.secrets[s]);
  }

 private:
  struct Copy {
    const policy::Access* access;
    size_t profile;
    std::map<size_t, Model::Cell> own;  // By secret.
  };
  struct Credential {
    const Holding* example;
    const policy::Access* holder;  // Of the example.
    std::set<std::string> names;
    std::set<size_t> profiles;
    size_t column = 0;
    bool several = false;  // It stands for one of each caller's.
  };

  // Callers' own credentials share a column if the same profiles get them from one place.
  void FindSecrets() {
    std::map<Strings, Credential> all;
    std::vector<Credential*> in_order;
    for (const Copy& copy : copies_) {
      for (const Holding& holding : reach_.HoldingsOf(copy.access->profile.name)) {
        const auto [entry, is_new] =
            all.try_emplace(holding.identity, Credential{&holding, copy.access});
        if (is_new) in_order.push_back(&entry->second);
        entry->second.names.insert(holding.ToString());
        entry->second.profiles.insert(copy.profile);
      }
    }
    std::map<std::pair<Strings, std::set<size_t>>, size_t> columns;
    for (Credential* one : in_order) {
      Strings identity = one->example->identity;
      for (std::string& part : identity) {
        part = part == one->holder->profile.name ? policy::WithoutCaller(part)
                                                 : policy::FromCallersHome(*one->holder, part);
      }
      const auto [entry, is_new] = columns.try_emplace({identity, one->profiles}, columns.size());
      one->column = entry->second;
      if (is_new) secrets_.push_back(*one);
      secrets_[one->column].several = !is_new;
    }
    for (Copy& copy : copies_) {
      for (const Holding& holding : reach_.HoldingsOf(copy.access->profile.name)) {
        const size_t column = all.at(holding.identity).column;
        const Model::Cell cell = {holding.has_value() ? Model::kHolds : Model::kUses,
                                  holding.possibly};
        Raise(copy.own[column], cell);
        Raise(model_.profiles[copy.profile].own[column], cell);
      }
    }
  }

  void Fill(size_t s, Model::Column& column) {
    const Credential& secret = secrets_[s];
    const Holding& example = *secret.example;
    column.name = absl::StrJoin(secret.names, ", ");
    column.detail = example.kind == Kind::kEnvFile ? "env:" + example.source : example.id;
    if (secret.several) {
      const std::string source = policy::FromCallersHome(*secret.holder, example.source);
      if (!source.empty()) absl::StrReplaceAll({{example.source, source}}, &column.detail);
      column.detail += ", each caller's own";
    }
    column.cells.resize(model_.profiles.size());
    std::vector<Model::Cell> own(copies_.size());
    for (size_t i = 0; i < copies_.size(); ++i) {
      for (const auto& [other, cell] : copies_[i].own) {
        if (other == s) {
          Raise(own[i], cell);
        } else if (MayCover(*secrets_[other].example, example)) {
          Raise(own[i], {cell.right, true});
        }
      }
      Raise(column.cells[copies_[i].profile], own[i]);
    }
    for (const bool value : {true, false}) {
      for (const bool possibly : {false, true}) {
        // Of two routes, the one that needs no approval is shown.
        if (reach_.any_asks()) AddRoutes(own, value, possibly, /*approved=*/false, column);
        AddRoutes(own, value, possibly, /*approved=*/true, column);
      }
    }
  }

  void AddRoutes(const std::vector<Model::Cell>& own, bool value, bool possibly, bool approved,
                 Model::Column& column) {
    Strings targets;
    bool given = false;
    for (size_t i = 0; i < own.size(); ++i) {
      if (own[i].possibly > possibly || own[i].right < Model::kUses) continue;
      given = true;
      if (!value || own[i].right == Model::kHolds)
        targets.push_back(copies_[i].access->profile.name);
    }
    std::map<std::string, policy::Step> routes;
    for (const policy::Step& login : reach_.OwnerLogins()) {
      if (given && login.possibly <= possibly && routes.emplace(login.from, login).second)
        targets.push_back(login.from);
    }
    if (targets.empty()) return;
    routes.merge(reach_.RoutesTo(targets, value, possibly, approved));
    for (const auto& [name, first] : routes) {
      const size_t i = model_.index.at(policy::WithoutCaller(name));
      if (!Raise(column.cells[i], {value ? Model::kRoute : Model::kRouteToUse, possibly})) continue;
      const policy::Step step = policy::WithoutCaller(judged_, first, /*any_home=*/true);
      if (i < Model::kMaxListed) column.via[i] = step.ToString();
      if (step.kind != policy::Step::Kind::kSpawn && !step.possibly && !step.to.empty())
        model_.profiles[i].routes.insert(model_.index.at(step.to));
    }
  }

  const policy::Review& judged_;
  const policy::Reach& reach_;
  Model& model_;
  std::vector<Copy> copies_;  // In the order of their profiles.
  std::vector<Credential> secrets_;
};

void Group(Model& model) {
  std::map<std::string, size_t> known;
  for (size_t i = 0; i < model.profiles.size(); ++i) {
    Model::Profile& profile = model.profiles[i];
    std::string look = absl::StrCat(absl::StrJoin(profile.hosts, " "), "\n",
                                    absl::StrJoin(profile.access->profile.may_spawn, " "), "\n",
                                    profile.access->profile.ask ? "?" : "");
    const auto add = [&look](Model::Cell cell) {
      look += static_cast<char>('a' + 2 * cell.right + cell.possibly);
    };
    for (const Model::Column& column : model.callers) add(column.cells[i]);
    for (const Model::Column& column : model.secrets) add(column.cells[i]);
    for (const auto& [secret, cell] : profile.own) {
      absl::StrAppend(&look, secret);
      add(cell);
    }
    profile.group = known.try_emplace(std::move(look), known.size()).first->second;
    model.groups.resize(known.size());
    model.groups[profile.group].push_back(i);
  }
}

}  // namespace

ReportModel ModelOf(const policy::Review& review, const policy::Reach& reach) {
  Model model;
  model.findings = policy::FindRisks(review, reach);
  absl::c_stable_sort(model.findings, [](const policy::Finding& a, const policy::Finding& b) {
    if (a.accepted.has_value() != b.accepted.has_value()) return b.accepted.has_value();
    return a.level != b.level ? a.level > b.level : a.id < b.id;
  });
  AddProfiles(review, reach, model);
  AddCallers(review, reach, model);
  if (const auto copies = policy::ForEachCaller(review, reach, "")) {
    const policy::Reach between(*copies);
    SecretColumns(*copies, between, model).Add();
  } else {
    SecretColumns(review, reach, model).Add();
  }
  Group(model);
  return model;
}

Html LinkTo(const ReportModel& model, size_t profile) {
  const std::string& name = model.profiles[profile].name();
  return profile < Model::kMaxListed ? Html("<a href='#p$'>$</a>", profile, name) : Html("$", name);
}

}  // namespace spawnd::cli
