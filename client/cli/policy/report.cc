#include <algorithm>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "client/cli/commands.h"
#include "client/cli/console.h"
#include "client/cli/policy/common.h"
#include "client/cli/policy/report_model.h"
#include "policy/model/credentials.h"
#include "policy/model/env/environment.h"
#include "policy/plan/backends/backend.h"
#include "policy/review/routes/approvals.h"
#include "policy/review/routes/each_caller.h"
#include "policy/review/settings.h"

namespace spawnd::cli {
namespace {

using policy::Finding;
using policy::Strings;
using Model = ReportModel;
using Columns = std::vector<Model::Column>;

constexpr size_t kShown = 4;          // Of a list, before the fold.
constexpr size_t kMaxItems = 20;      // Of a list that each profile or secret has.
constexpr size_t kMaxLongList = 200;  // Of any other.
constexpr size_t kMaxWorded = 6;      // Columns with room for words.
constexpr size_t kMaxColumns = 30;

// By Model::Right. Each has a shape of its own, so that colour is not needed.
constexpr struct {
  const char* style;
  const char* sign;
  const char* word;
  const char* meaning;
} kRights[] = {{"", "", "", ""},
               {"route-use", "△", "route to use", "can use it through a route"},
               {"uses", "○", "uses", "can only use it"},
               {"route", "▲", "route", "gets the value through a route"},
               {"holds", "●", "holds", "holds the value"},
               {"route-use", "◇", "may_spawn", "through may_spawn"},
               {"holds", "◆", "granted", "granted"}};

Html Badge(const Finding& finding) {
  const std::string level(policy::NameOf(finding.level));
  return finding.accepted ? Html("<span class='level dim'>accepted $</span>", level)
                          : Html("<span class='level $'>$</span>", level, level);
}

Html Summary(const policy::Review& review, const Model& model) {
  Html html(
      "<h1>spawnd policy report</h1><dl><dt>File</dt><dd><code>$</code>$</dd>"
      "<dt>Policy hash</dt><dd><code>$</code></dd><dt>Judged for</dt><dd>$$</dd></dl>"
      "<div class='counts'>",
      review.path(),
      review.policy().files.size() > 1
          ? " and " + Counted(review.policy().files.size() - 1, "included file")
          : "",
      review.policy().hash,
      review.config().system ? "a system broker" : "the broker of " + review.config().owner.name,
      review.offline() ? ", offline" : "");
  const auto count = [&html](size_t number, const std::string& noun, bool plural) {
    html.Add("<span><b>$</b> $$</span> ", number, noun, plural && number != 1 ? "s" : "");
  };
  std::set<std::string> hosts;
  for (const Model::Profile& one : model.profiles) hosts.insert(one.hosts.begin(), one.hosts.end());
  count(model.caller_count, "caller", true);
  count(model.profiles.size(), "profile", true);
  count(model.secret_count, "secret", true);
  count(hosts.size(), "host", true);
  using enum policy::Level;
  for (const policy::Level level : {kError, kHigh, kMedium, kLow}) {
    const size_t number = absl::c_count_if(model.findings, [level](const Finding& one) {
      return one.level == level && !one.accepted;
    });
    if (number > 0 || level != kError)
      count(number, std::string(policy::NameOf(level)), level == kError);
  }
  count(
      absl::c_count_if(model.findings, [](const Finding& one) { return one.accepted.has_value(); }),
      "accepted", false);
  const size_t asking = absl::c_count_if(model.profiles, [](const Model::Profile& one) {
    return policy::AsksAnything(one.access->profile);
  });
  if (asking > 0) count(asking, "with approvals", false);
  if (review.ceiling().ceiling) {
    count(absl::c_count_if(model.profiles,
                           [](const Model::Profile& one) { return !one.excesses.empty(); }),
          "above the ceiling", false);
  }
  count(review.skipped().size(), "skipped", false);
  html.Add("</div>");
  return html;
}

Html Findings(const policy::Review& review, const Model& model) {
  if (model.findings.empty()) return Html("<p>No findings.</p>");
  Html html;
  for (auto first = model.findings.begin(); first != model.findings.end();) {
    const auto end = std::find_if(first, model.findings.end(), [first](const Finding& one) {
      return one.id != first->id || one.level != first->level ||
             one.accepted.has_value() != first->accepted.has_value();
    });
    const auto item = [&](size_t i) {
      const Finding& one = first[i];
      Html text;
      if (const auto found = model.index.find(one.profile); found != model.index.end())
        text.Add("<b>$</b> ", LinkTo(model, found->second));
      text.Add("<code class='dim'>$</code> $<br>", Where(review, {one.profile, one.file, one.line}),
               one.message);
      if (one.accepted) {
        text.Add("<b>Accepted:</b> <bdi>$</bdi>", policy::BlankTokens(*one.accepted));
      } else if (!one.fix.empty()) {
        text.Add("<b>Fix:</b> $", one.fix);
      }
      return text;
    };
    const size_t count = end - first;
    html.Add("<div class='finding'><h3>$ $ <span class='dim'>$</span></h3>$</div>\n", Badge(*first),
             first->id, count > 1 ? Counted(count, "finding") : "",
             FoldedList(count, 2, kMaxLongList, item));
    first = end;
  }
  return html;
}

std::string Meaning(const Model::Column& column, size_t profile) {
  const Model::Cell cell = column.cells[profile];
  const auto via = column.via.find(profile);
  return absl::StrCat(cell.possibly ? "possibly " : "", kRights[cell.right].meaning,
                      via == column.via.end() ? "" : ": " + via->second);
}

// The profiles, with those that have the same cells together.
std::vector<std::vector<size_t>> RowsOf(const Model& model, const Columns& columns) {
  std::map<std::vector<Model::Cell>, size_t> known;
  std::vector<std::vector<size_t>> rows;
  for (size_t i = 0; i < model.profiles.size(); ++i) {
    std::vector<Model::Cell> cells;
    cells.reserve(columns.size());
    for (const Model::Column& column : columns) cells.push_back(column.cells[i]);
    const size_t row = known.try_emplace(std::move(cells), known.size()).first->second;
    rows.resize(known.size());
    rows[row].push_back(i);
  }
  return rows;
}

Html Matrix(const Model& model, const Columns& columns, const std::vector<Model::Right>& rights) {
  if (columns.empty() || columns.size() > kMaxColumns || model.groups.empty()) return {};
  const bool worded = columns.size() <= kMaxWorded;
  Html html("<div class='legend'>");
  for (const Model::Right right : rights) {
    const auto& look = kRights[right];
    html.Add("<span class='$'>$ $</span>", look.style, look.sign, look.meaning);
  }
  if (&columns == &model.secrets) html.Add("<span>? possibly</span>");
  html.Add("</div><div class='scroll'><table class='matrix$'><thead><tr><th>Profile</th>",
           worded ? "" : " wide");
  std::map<std::string, int> uses;
  for (const Model::Column& column : columns) ++uses[column.name];
  for (const Model::Column& column : columns) {
    html.Add(
        "<th scope='col' title='$'><span>$$</span></th>", column.detail, column.name,
        uses[column.name] > 1 ? Html("<br><small class='dim'>$</small>", column.detail) : Html());
  }
  html.Add("</tr></thead><tbody>\n");
  const std::vector<std::vector<size_t>> groups = RowsOf(model, columns);
  const size_t rows = std::min(groups.size(), Model::kMaxListed);
  for (size_t g = 0; g < rows; ++g) {
    const std::vector<size_t>& members = groups[g];
    html.Add("<tr><th scope='row'>$</th>",
             FoldedList(members.size(), members.size() <= kShown ? kShown : 1,
                        std::max(kMaxItems, 10 * kMaxLongList / rows), [&](size_t i) {
                          const bool asks = model.profiles[members[i]].access->profile.ask;
                          return Html(
                              "$$", LinkTo(model, members[i]),
                              asks ? Html(" <small class='dim'>with approval</small>") : Html());
                        }));
    for (const Model::Column& column : columns) {
      const Model::Cell cell = column.cells[members[0]];
      const auto& look = kRights[cell.right];
      if (cell.right == Model::kNone) {
        html.Add("<td></td>");
        continue;
      }
      html.Add("<td class='$' title='$'>$$ $</td>", look.style, Meaning(column, members[0]),
               look.sign, cell.possibly ? "?" : "",
               !worded         ? ""
               : cell.possibly ? "possibly"
                               : look.word);
    }
    html.Add("</tr>\n");
  }
  html.Add("</tbody></table></div>");
  if (rows < groups.size())
    html.Add("<p><b>Only $ of $ groups of profiles have a row.</b></p>", rows, groups.size());
  return html;
}

// The same as a matrix, with a row for each column of that. It has room for the routes.
Html Lists(const Model& model, const Columns& columns, std::vector<Model::Right> rights) {
  std::set<Model::Right> seen;
  for (const Model::Column& column : columns) {
    for (const Model::Cell cell : column.cells) seen.insert(cell.right);
  }
  std::erase_if(rights, [&seen](Model::Right right) { return !seen.contains(right); });
  Html html("<div class='scroll'><table class='lists'><thead><tr><th>$</th>",
            &columns == &model.secrets ? "Secret" : "Caller");
  for (const Model::Right right : rights)
    html.Add("<th scope='col'>$ $</th>", kRights[right].sign, kRights[right].meaning);
  html.Add("</tr></thead><tbody>\n");
  const size_t most = std::max(kMaxItems, 10 * kMaxLongList / (columns.size() + 1));
  for (const Model::Column& column : columns) {
    html.Add("<tr><th scope='row'>$<br><code class='dim'>$</code></th>", column.name,
             column.detail);
    for (const Model::Right right : rights) {
      std::vector<size_t> found;
      for (size_t i = 0; i < column.cells.size(); ++i) {
        if (column.cells[i].right == right) found.push_back(i);
      }
      html.Add("<td>$</td>", FoldedList(found.size(), kShown, most, [&](size_t i) {
                 Html item("$$", LinkTo(model, found[i]),
                           column.cells[found[i]].possibly ? " (possibly)" : "");
                 if (const auto via = column.via.find(found[i]); via != column.via.end())
                   item.Add("<br><small class='dim'>$</small>", via->second);
                 return item;
               }));
    }
    html.Add("</tr>\n");
  }
  html.Add("</tbody></table></div>");
  return html;
}

Html AccessTables(const Model& model) {
  const std::vector<Model::Right> of_callers = {Model::kGranted, Model::kSpawns};
  const std::vector<Model::Right> of_secrets = {Model::kHolds, Model::kUses, Model::kRoute,
                                                Model::kRouteToUse};
  Html html("<h3>Who may use each profile</h3>$", Matrix(model, model.callers, of_callers));
  if (model.callers.empty()) html.Add("<p>No caller is granted a profile.</p>");
  if (model.callers.size() > kMaxColumns) html.Add("$", Lists(model, model.callers, of_callers));
  if (model.callers.size() < model.caller_count) {
    html.Add("<p><b>Only $ of $ callers are shown.</b></p>", model.callers.size(),
             model.caller_count);
  }
  html.Add("<h3>Which profiles reach each secret</h3>$", Matrix(model, model.secrets, of_secrets));
  if (model.secrets.empty()) {
    html.Add("<p>No profile has a secret.</p>");
  } else {
    if (model.secrets.size() <= kMaxColumns) html.Add("<h3>Sources and routes</h3>");
    html.Add("$", Lists(model, model.secrets, of_secrets));
  }
  if (model.secrets.size() < model.secret_count) {
    html.Add(
        "<p><b>Only $ of $ secrets are shown.</b> <code>spawnctl policy who-can</code> answers for "
        "any.</p>",
        model.secrets.size(), model.secret_count);
  }
  return html;
}

Html Brief(const policy::Review& review, const policy::Reach& reach, const Model::Profile& entry) {
  const policy::Profile& profile = entry.access->profile;
  Html html;
  const auto row = [&html](const char* name, const Strings& items) {
    if (items.empty()) return;
    html.Add("<dt>$</dt><dd>$</dd>", name,
             FoldedList(items.size(), kMaxItems, kMaxItems,
                        [&items](size_t i) { return Html("<code>$</code>", items[i]); }));
  };
  const auto each = [](const auto& items, const auto& describe) {
    Strings texts;
    texts.reserve(items.size());
    for (const auto& item : items) texts.push_back(describe(item));
    return texts;
  };
  const auto text_of = [](const auto& item) { return item.ToString(); };
  // To a system broker, it is any caller's home.
  const auto path = [&](const std::string& full) {
    return review.config().system && !profile.run_as ? policy::FromCallersHome(*entry.access, full)
                                                     : full;
  };
  const auto source = [&path](const policy::Grant& grant) { return path(grant.from); };
  row("Defined at", {Where(review, review.PlaceOf(profile, ""))});
  row("Backend",
      {absl::StrCat(policy::BackendOf(profile).name, " ", BackendTarget(*entry.access))});
  if (profile.run_as) row("Runs as", {profile.run_as->name});
  row("Commands", !profile.commands           ? Strings{"any"}
                  : profile.commands->empty() ? Strings{"none"}
                                              : each(*profile.commands, [](const Strings& words) {
                                                  return policy::BlankTokens(absl::StrJoin(
                                                      policy::WithoutTokens(words), " "));
                                                }));
  row("May spawn", profile.may_spawn);
  row("Secrets", each(reach.HoldingsOf(profile.name), [&](const policy::Holding& one) {
        std::string text =
            absl::StrCat(one.ToString(), ": ", one.possibly ? "possibly " : "",
                         kRights[one.has_value() ? Model::kHolds : Model::kUses].meaning);
        if (policy::IsBrought(profile, one.name)) text += ", from each request";
        if (one.kind != policy::Holding::Kind::kPlaceholder) return text;
        const policy::SecretSource& secret = profile.secrets.at(one.name);
        absl::StrAppend(&text, ", at ", absl::StrJoin(each(secret.hosts, text_of), ", "));
        return secret.HasRules() ? text + ", by its rules" : text;
      }));
  if (policy::AsksAnything(profile)) {
    row("Needs approval for", policy::QuestionsOf(profile));
    row("Approved by", {policy::ApproversOf(review, profile)});
  }
  row("Above the ceiling", each(entry.excesses, text_of));
  if (profile.ssh_agent.mode == policy::SshAgent::Mode::kFilter && profile.ssh_agent.hosts)
    row("Agent logins", each(*profile.ssh_agent.hosts, text_of));
  row("Hosts",
      entry.hosts.empty() ? Strings{"none"} : Strings(entry.hosts.begin(), entry.hosts.end()));
  row(profile.network.publish_to == "all" ? "Publishes to all users" : "Publishes to its caller",
      each(profile.network.publish, [](const policy::PortRange& range) {
        return absl::StrCat(range.first,
                            range.last == range.first ? "" : absl::StrCat("-", range.last));
      }));
  row("Sets", each(profile.env.set, [](const auto& variable) { return variable.first; }));
  row("Inherits", profile.env.inherit);
  row("From the caller", profile.env.from_caller);
  row(profile.workspace.writable ? "Workspaces" : "Workspaces (read)",
      each(profile.workspace.roots, path));
  row("Accepts writes of", profile.workspace.shared_with);
  row("Hides", profile.workspace.hide);
  row("Shows env files", profile.workspace.show);
  if (!profile.workspace.roots.empty() && profile.workspace.writable)
    row("Git guard", {profile.git.guard ? "on" : "off"});
  Strings limits;
  for (const policy::Setting& setting : SettingsOf(*entry.access)) {
    if (setting.origin && setting.key[0] == "limits")
      limits.push_back(setting.Name() + " = " + setting.toml);
  }
  row("Limits", limits);
  row("Reads", each(profile.filesystem.read, source));
  row("Writes", each(profile.filesystem.write, source));
  row("Copies in", each(profile.filesystem.home_files, source));
  row("Extra system calls", profile.syscalls.allow);
  return html;
}

Html Profiles(const policy::Review& review, const policy::Reach& reach, const Model& model) {
  constexpr size_t kMaxOpen = 8;
  const size_t listed = std::min(model.profiles.size(), Model::kMaxListed);
  Html html;
  if (listed < model.profiles.size()) {
    html.Add(
        "<p><b>Only $ of $ profiles are described</b>, worst findings first. "
        "<code>spawnctl policy explain</code> describes any.</p>",
        listed, model.profiles.size());
  }
  for (size_t i = 0; i < listed; ++i) {
    const Model::Profile& profile = model.profiles[i];
    Html badges = profile.worst != nullptr ? Badge(*profile.worst) : Html();
    if (!profile.excesses.empty())
      badges.Add(" <span class='level error'>above the ceiling</span>");
    if (profile.access->profile.ask)
      badges.Add(" <span class='level medium'>needs approval</span>");
    // A link to what is inside <details> opens it.
    html.Add(
        "<details class='profile'$><summary><b>$</b> $ <bdi class='dim'>$</bdi></summary>"
        "<dl id='p$'>$</dl></details>\n",
        listed <= kMaxOpen ? " open" : "", profile.name(), badges,
        policy::BlankTokens(profile.access->profile.description), i, Brief(review, reach, profile));
  }
  return html;
}

Html Skipped(const policy::Review& review) {
  const Strings skipped(review.skipped().begin(), review.skipped().end());
  if (skipped.empty()) return Html("<p>Nothing was skipped.</p>");
  return FoldedList(skipped.size(), kMaxItems, Model::kMaxListed,
                    [&skipped](size_t i) { return Html("$", skipped[i]); });
}

Html Page(const policy::Review& review, bool broker_differs) {
  const policy::Reach reach(review);
  const Model model = ModelOf(review, reach);
  const Html warning =
      broker_differs ? Html(
                           "<p class='high'><b>The running broker differs:</b> it has not loaded "
                           "this file as it is now.</p>")
                     : Html();
  return Html(R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>spawnd policy report: $</title>
$</head><body>
<header id="summary">$$
<nav><a href="#findings">Findings</a> <a href="#diagram">Diagram</a> <a href="#access">Access</a>
<a href="#rules">Rules</a> <a href="#approvals">Approvals</a> <a href="#ceiling">Ceiling</a>
<a href="#profiles">Profiles</a> <a href="#skipped">Skipped</a></nav></header>
<section id="findings"><h2>Findings</h2>$</section>
<section id="diagram"><h2>Diagram</h2>$</section>
<section id="access"><h2>Access</h2>$</section>
<section id="rules"><h2>Rules</h2>$</section>
<section id="approvals"><h2>Approvals</h2>$</section>
<section id="ceiling"><h2>Ceiling</h2>$</section>
<section id="profiles"><h2>Profiles</h2>$</section>
<section id="skipped"><h2>Skipped</h2>$</section>
</body></html>
)",
              review.path(), ReportStyle(), Summary(review, model), warning,
              Findings(review, model), Diagram(model), AccessTables(model), RulesPart(model),
              ApprovalsPart(review, model), CeilingPart(review, model),
              Profiles(review, reach, model), Skipped(review));
}

}  // namespace

int PolicyReportCommand(const Arguments& arguments) {
  const auto review = LoadReview(arguments, arguments.operand);
  if (!review.ok()) return CouldNotRun(review.status());
  return Report(Page(**review, BrokerDiffers(arguments, **review)).text());
}

}  // namespace spawnd::cli
