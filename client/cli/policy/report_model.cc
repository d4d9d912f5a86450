#include "client/cli/policy/report_model.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/text.h"
#include "policy/model/backends.h"
#include "policy/model/routes.h"

namespace spawnd::cli {
namespace {

using policy::Holding;
using policy::Strings;
using Kind = Holding::Kind;
using Model = ReportModel;

size_t MostColumns(const Model& model) {
  constexpr size_t kMaxCells = 400'000;
  return std::clamp<size_t>(kMaxCells / (model.profiles.size() + 1), 40, Model::kMaxListed);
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
  for (const policy::Login& login : AgentLogins(profile)) hosts.insert("ssh " + login.host);
  return hosts;
}

void AddProfiles(const policy::Review& review, const policy::Reach& reach, Model& model) {
  const auto add = [&](const std::string& name, const policy::Finding* worst) {
    const auto found = review.profiles().find(name);
    if (found == review.profiles().end()) return;
    if (!model.index.emplace(name, model.profiles.size()).second) return;
    model.profiles.push_back(
        {.access = &found->second, .worst = worst, .hosts = HostsOf(found->second.profile)});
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
  if (model.caller_count++ >= MostColumns(model)) return;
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
        if (i < Model::kMaxListed) column.via[i] = "from " + Quoted(from.name);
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

void AddRoutes(const policy::Reach& reach, Model::Column& column, Model& model) {
  const std::vector<Model::Cell> own = column.cells;
  for (const bool value : {true, false}) {
    for (const bool possibly : {false, true}) {
      Strings targets;
      for (size_t i = 0; i < own.size(); ++i) {
        if (own[i].possibly <= possibly && own[i].right >= (value ? Model::kHolds : Model::kUses))
          targets.push_back(model.profiles[i].name());
      }
      const bool given = absl::c_any_of(own, [possibly](Model::Cell cell) {
        return cell.possibly <= possibly && cell.right >= Model::kUses;
      });
      std::map<std::string, policy::Step> routes;
      for (const policy::Step& login : reach.OwnerLogins()) {
        if (given && login.possibly <= possibly && routes.emplace(login.from, login).second)
          targets.push_back(login.from);
      }
      if (targets.empty()) continue;
      routes.merge(reach.RoutesTo(targets, value, possibly));
      for (const auto& [name, step] : routes) {
        const size_t i = model.index.at(name);
        if (!Raise(column.cells[i], {value ? Model::kRoute : Model::kRouteToUse, possibly}))
          continue;
        if (i < Model::kMaxListed) column.via[i] = step.ToString();
        if (step.kind != policy::Step::Kind::kSpawn && !step.possibly && !step.to.empty())
          model.profiles[i].routes.insert(model.index.at(step.to));
      }
    }
  }
}

void AddSecrets(const policy::Reach& reach, Model& model) {
  std::map<Strings, size_t> known;
  std::vector<const Holding*> examples;
  std::vector<std::set<std::string>> names;
  for (Model::Profile& profile : model.profiles) {
    for (const Holding& holding : reach.HoldingsOf(profile.name())) {
      const auto [entry, is_new] = known.try_emplace(holding.identity, known.size());
      if (is_new) examples.push_back(&holding);
      if (is_new) names.emplace_back();
      names[entry->second].insert(holding.ToString());
      Raise(profile.own[entry->second],
            {holding.has_value() ? Model::kHolds : Model::kUses, holding.possibly});
    }
  }
  model.secret_count = examples.size();
  model.secrets.resize(std::min(examples.size(), MostColumns(model)));
  for (size_t s = 0; s < model.secrets.size(); ++s) {
    const Holding& example = *examples[s];
    Model::Column& column = model.secrets[s];
    column.name = absl::StrJoin(names[s], ", ");
    column.detail = example.kind == Kind::kEnvFile ? "env:" + example.source : example.id;
    column.cells.resize(model.profiles.size());
    for (size_t i = 0; i < model.profiles.size(); ++i) {
      for (const auto& [other, cell] : model.profiles[i].own) {
        if (other == s) {
          Raise(column.cells[i], cell);
        } else if (MayCover(*examples[other], example)) {
          Raise(column.cells[i], {cell.right, true});
        }
      }
    }
    AddRoutes(reach, column, model);
  }
}

void Group(Model& model) {
  std::map<std::string, size_t> known;
  for (size_t i = 0; i < model.profiles.size(); ++i) {
    Model::Profile& profile = model.profiles[i];
    std::string look = absl::StrCat(absl::StrJoin(profile.hosts, " "), "\n",
                                    absl::StrJoin(profile.access->profile.may_spawn, " "), "\n");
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
  AddSecrets(reach, model);
  Group(model);
  return model;
}

}  // namespace spawnd::cli
