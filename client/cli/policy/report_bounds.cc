// The parts of the report that say what holds a profile back: rules, approvals and the ceiling.

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "client/cli/policy/report_model.h"
#include "policy/model/routes.h"
#include "policy/review/routes/approvals.h"
#include "policy/review/uses.h"

namespace spawnd::cli {
namespace {

// A table whose first column lists the profiles that have the same other cells.
class ProfileTable {
 public:
  using Cells = std::vector<policy::Strings>;

  void Add(size_t profile, const Cells& cells) {
    const auto [entry, is_new] = index_.try_emplace(cells, rows_.size());
    if (is_new) rows_.push_back({&entry->first});
    rows_[entry->second].profiles.push_back(profile);
  }

  bool empty() const { return rows_.empty(); }

  Html ToHtml(const ReportModel& model, const policy::Strings& headings) const {
    constexpr size_t kBeforeFold = 4;
    constexpr size_t kInAll = 4000;  // Entries of each column.
    const size_t shown = std::min(rows_.size(), ReportModel::kMaxListed);
    const size_t most = std::max<size_t>(20, kInAll / shown);
    Html html("<div class='scroll'><table class='bounds'><thead><tr><th>Profiles</th>");
    for (const std::string& heading : headings) html.Add("<th scope='col'>$</th>", heading);
    html.Add("</tr></thead><tbody>\n");
    for (size_t r = 0; r < shown; ++r) {
      const std::vector<size_t>& profiles = rows_[r].profiles;
      html.Add("<tr><th scope='row'>$</th>",
               FoldedList(profiles.size(), profiles.size() <= kBeforeFold ? kBeforeFold : 2, most,
                          [&](size_t i) { return LinkTo(model, profiles[i]); }));
      for (const policy::Strings& items : *rows_[r].cells) {
        html.Add("<td>$</td>", FoldedList(items.size(), 2 * kBeforeFold, most, [&items](size_t i) {
                   return Html("<code>$</code>", items[i]);
                 }));
      }
      html.Add("</tr>\n");
    }
    html.Add("</tbody></table></div>");
    if (shown < rows_.size())
      html.Add("<p><b>Only $ of $ rows are shown.</b></p>", shown, rows_.size());
    return html;
  }

 private:
  struct Row {
    const Cells* cells;
    std::vector<size_t> profiles;
  };

  std::map<Cells, size_t> index_;
  std::vector<Row> rows_;
};

}  // namespace

Html RulesPart(const ReportModel& model) {
  ProfileTable table;
  for (size_t i = 0; i < model.profiles.size(); ++i) {
    const policy::Profile& profile = model.profiles[i].access->profile;
    for (const auto& [name, secret] : profile.secrets) {
      if (!IsPlaceholder(profile, name)) continue;
      table.Add(i, {{secret.Label(name) + (secret.IsExclusive() ? " †" : "")},
                    UsesOf(secret),
                    AskedUsesOf(secret)});
    }
  }
  if (table.empty()) return Html("<p>No secret is a placeholder, so none has rules.</p>");
  return Html(
      "<p class='dim'>Workers have only a placeholder for these secrets. Any other request with "
      "one is refused. † No other credential may go to its hosts.</p>$",
      table.ToHtml(model, {"Secret", "May be used for", "Only with approval"}));
}

Html ApprovalsPart(const policy::Review& review, const ReportModel& model) {
  ProfileTable table;
  for (size_t i = 0; i < model.profiles.size(); ++i) {
    const policy::Profile& profile = model.profiles[i].access->profile;
    if (AsksAnything(profile)) table.Add(i, {QuestionsOf(profile), {ApproversOf(review, profile)}});
  }
  if (table.empty()) return Html("<p>Nothing needs approval.</p>");
  return table.ToHtml(model, {"Need approval for", "Approved by"});
}

Html CeilingPart(const policy::Review& review, const ReportModel& model) {
  const policy::CeilingFile& file = review.ceiling();
  if (file.path.empty()) {
    return review.offline()
               ? Html("<p>None was looked at. Name one with <code>--ceiling FILE</code>.</p>")
               : Html("<p>This machine has no ceiling.</p>");
  }
  if (!file.problems.empty()) {
    return Html("<p class='error'><b>Every spawn is refused</b>, because of <code>$</code>:</p>$",
                file.path, FoldedList(file.problems.size(), 4, 20, [&file](size_t i) {
                  return Html("$", file.problems[i].message);
                }));
  }
  Html html(
      "<p><code>$</code> bounds every broker on the machine. It cannot stop a user from running a "
      "program without spawnd.</p><div class='scroll'><table class='bounds'><thead><tr><th>Key</th>"
      "<th scope='col'>At most</th></tr></thead><tbody>\n",
      file.path);
  const size_t shown = std::min(file.written.size(), ReportModel::kMaxListed);
  for (size_t i = 0; i < shown; ++i) {
    html.Add("<tr><th scope='row'><code>$</code></th><td><code>$</code></td></tr>\n",
             file.written[i].first, file.written[i].second);
  }
  html.Add("</tbody></table></div>");
  if (shown < file.written.size())
    html.Add("<p><b>Only $ of $ keys are shown.</b></p>", shown, file.written.size());
  if (file.ceiling && file.ceiling->system_only && !review.config().system)
    html.Add(
        "<p class='error'><b>It allows only the system broker, so this policy runs "
        "nothing.</b></p>");
  ProfileTable table;
  for (size_t i = 0; i < model.profiles.size(); ++i) {
    for (const policy::Excess& excess : model.profiles[i].excesses)
      table.Add(i, {{excess.what}, {excess.by}});
  }
  if (table.empty()) return Html("$<p>No profile exceeds it.</p>", html);
  return Html("$<h3 class='error'>Profiles that exceed it, and so are refused</h3>$", html,
              table.ToHtml(model, {"Excess", "Bounded by"}));
}

}  // namespace spawnd::cli
