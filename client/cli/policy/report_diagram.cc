#include <algorithm>

#include "absl/strings/str_cat.h"
#include "client/cli/policy/report_model.h"

namespace spawnd::cli {
namespace {

using Model = ReportModel;

constexpr size_t kMaxGroups = 20;
constexpr size_t kMaxBoxes = 24;  // Of each other kind.
constexpr size_t kRow = 34;
constexpr size_t kBoxHeight = 26;

// Boxes of one kind, one below the other.
struct Stack {
  size_t x;
  size_t width;
  size_t top = 0;
  std::vector<std::string> labels;
  std::map<std::string, size_t> rows;
  std::set<std::string> left_out;

  void Add(const std::string& key, const std::string& label) {
    if (rows.contains(key)) return;
    if (labels.size() == kMaxBoxes) {
      left_out.insert(key);
      return;
    }
    rows[key] = labels.size();
    labels.push_back(label);
  }
  size_t height() const { return labels.empty() ? 0 : (labels.size() + 1) * kRow; }
  size_t Middle(size_t row) const { return top + (row + 1) * kRow + kBoxHeight / 2; }
  size_t right() const { return x + width; }
};

// Both ends of a long name are kept, since either may be what tells it from the next.
std::string Fitted(const std::string& text, size_t most) {
  if (text.size() <= most) return text;
  const auto start_of_character = [&text](size_t at) {
    while (at > 0 && (text[at] & 0xc0) == 0x80) --at;
    return at;
  };
  return absl::StrCat(text.substr(0, start_of_character(most / 2)), "…",
                      text.substr(start_of_character(text.size() - most / 2 + 1)));
}

Html Box(const Stack& stack, size_t row, size_t radius) {
  const size_t y = stack.Middle(row);
  return Html(
      "<g><title>$</title><rect x='$' y='$' width='$' height='$' rx='$'/>"
      "<text x='$' y='$'>$</text></g>",
      stack.labels[row], stack.x, y - kBoxHeight / 2, stack.width, kBoxHeight, radius, stack.x + 10,
      y + 4, Fitted(stack.labels[row], (stack.width - 20) * 10 / 73));
}

Html Heading(const Stack& stack, const char* text) {
  if (stack.labels.empty()) return {};
  return Html("<text class='heading' x='$' y='$'>$</text>", stack.x, stack.top + kRow - 10, text);
}

Html Line(const char* style, const Stack& from, size_t from_row, const Stack& to, size_t to_row) {
  const size_t bend = (from.right() + to.x) / 2;
  const size_t y1 = from.Middle(from_row);
  const size_t y2 = to.Middle(to_row);
  return Html("<path class='$' d='M$ $C$ $ $ $ $ $'/>", style, from.right(), y1, bend, y1, bend, y2,
              to.x, y2);
}

// From one group to another, or to itself, on their left.
Html Arc(const Stack& stack, size_t from, size_t to, bool spawn) {
  const size_t offset = spawn ? 5 : 10;
  const size_t span = std::max(from, to) - std::min(from, to);
  const size_t bend = stack.x - std::min<size_t>(150, (spawn ? 36 : 56) + 9 * span);
  const size_t y1 = stack.Middle(from) + offset;
  const size_t y2 = stack.Middle(to) - offset;
  return Html("<path class='$' marker-end='url(#arrow)' d='M$ $C$ $ $ $ $ $'/>",
              spawn ? "spawn" : "route", stack.x, y1, bend, y1, bend, y2, stack.x, y2);
}

Html Arcs(const Model& model, const Stack& stack, size_t group) {
  std::set<std::pair<size_t, bool>> arcs;
  const auto add = [&](size_t to, bool spawn) {
    const size_t other = model.profiles[to].group;
    if (other < stack.labels.size()) arcs.emplace(other, spawn);
  };
  const std::vector<size_t>& members = model.groups[group];
  for (const std::string& pattern : model.profiles[members[0]].access->profile.may_spawn) {
    for (const size_t to : model.matching.at(pattern)) add(to, true);
  }
  for (const size_t member : members) {
    for (const size_t to : model.profiles[member].routes) add(to, false);
  }
  Html html;
  for (const auto& [to, spawn] : arcs) html.Add("$", Arc(stack, group, to, spawn));
  return html;
}

Html Legend() {
  constexpr std::pair<const char*, const char*> kLines[] = {{"plain", "may use, may connect"},
                                                            {"holds", "holds the value"},
                                                            {"uses", "can only use it"},
                                                            {"possibly", "possibly"},
                                                            {"spawn", "may spawn"},
                                                            {"route", "shared path or account"}};
  Html html("<div class='legend'>");
  for (const auto& [style, meaning] : kLines) {
    const bool arrow = absl::string_view(style) == "spawn" || absl::string_view(style) == "route";
    html.Add("<span><svg width='36' height='10'><path class='$' d='M0 5H34'$/></svg> $</span>",
             style, arrow ? Html(" marker-end='url(#arrow)'") : Html(), meaning);
  }
  html.Add("</div>");
  return html;
}

}  // namespace

Html Diagram(const Model& model) {
  if (model.groups.empty()) return Html("<p>The policy has no profiles.</p>");
  Stack callers = {1, 180};
  Stack groups = {360, 230};
  Stack secrets = {779, 300};
  Stack hosts = secrets;
  const size_t drawn = std::min(model.groups.size(), kMaxGroups);
  std::map<std::string, int> namesakes;
  for (const Model::Column& column : model.secrets) ++namesakes[column.name];
  const auto label = [&namesakes](const Model::Column& column) {
    if (namesakes[column.name] == 1) return column.name;
    return absl::StrCat(column.name, " (", column.detail.substr(column.detail.rfind('/') + 1), ")");
  };
  for (size_t g = 0; g < drawn; ++g) {
    const size_t first = model.groups[g][0];
    const Model::Profile& profile = model.profiles[first];
    const size_t others = model.groups[g].size() - 1;
    groups.labels.push_back(absl::StrCat(profile.name(),
                                         others == 0 ? "" : absl::StrCat(" +", others),
                                         profile.access->profile.ask ? " (asks)" : ""));
    for (size_t c = 0; c < model.callers.size(); ++c) {
      if (model.callers[c].cells[first].right == Model::kGranted)
        callers.Add(absl::StrCat(c), model.callers[c].name);
    }
    for (const auto& [s, cell] : profile.own) {
      if (s < model.secrets.size()) secrets.Add(absl::StrCat(s), label(model.secrets[s]));
      if (s >= model.secrets.size()) secrets.left_out.insert(absl::StrCat(s));
    }
    for (const std::string& host : profile.hosts) hosts.Add(host, host);
  }
  const size_t right = secrets.height() + hosts.height();
  const size_t height = std::max({callers.height(), groups.height(), right});
  callers.top = (height - callers.height()) / 2;
  groups.top = (height - groups.height()) / 2;
  secrets.top = (height - right) / 2;
  hosts.top = secrets.top + secrets.height();

  Html html(
      "<svg class='diagram' viewBox='0 0 1080 $' aria-label='Callers, profiles, secrets and hosts'>"
      "<marker id='arrow' viewBox='0 0 8 8' refX='8' refY='4' markerWidth='6' markerHeight='6' "
      "orient='auto'><path d='M0 0L8 4L0 8z'/></marker>$$$$\n",
      height, Heading(callers, "CALLERS"), Heading(groups, "PROFILES"), Heading(secrets, "SECRETS"),
      Heading(hosts, "HOSTS"));
  for (size_t g = 0; g < drawn; ++g) {
    const size_t first = model.groups[g][0];
    html.Add("<g class='group'>");
    for (size_t c = 0; c < model.callers.size(); ++c) {
      const auto row = callers.rows.find(absl::StrCat(c));
      if (row != callers.rows.end() && model.callers[c].cells[first].right == Model::kGranted)
        html.Add("$", Line("plain", callers, row->second, groups, g));
    }
    for (const auto& [s, cell] : model.profiles[first].own) {
      const char* style = cell.possibly                ? "possibly"
                          : cell.right == Model::kUses ? "uses"
                                                       : "holds";
      if (const auto row = secrets.rows.find(absl::StrCat(s)); row != secrets.rows.end())
        html.Add("$", Line(style, groups, g, secrets, row->second));
    }
    for (const std::string& host : model.profiles[first].hosts) {
      if (const auto row = hosts.rows.find(host); row != hosts.rows.end())
        html.Add("$", Line("plain", groups, g, hosts, row->second));
    }
    const Html box = Box(groups, g, 4);
    html.Add("$$</g>\n", Arcs(model, groups, g),
             first < Model::kMaxListed ? Html("<a href='#p$'>$</a>", first, box) : box);
  }
  size_t left_out = 0;
  for (const Stack* stack : {&callers, &secrets, &hosts}) {
    for (size_t row = 0; row < stack->labels.size(); ++row)
      html.Add("$", Box(*stack, row, stack == &secrets ? 0 : kBoxHeight / 2));
    left_out += stack->left_out.size();
  }
  html.Add("</svg>$", Legend());
  if (model.groups.size() < model.profiles.size())
    html.Add("<p class='dim'>A name with +N stands for N more profiles with the same access.</p>");
  if (drawn < model.groups.size()) {
    html.Add("<p><b>Only $ of $ groups of profiles are drawn</b>, worst findings first.</p>", drawn,
             model.groups.size());
  }
  if (left_out > 0)
    html.Add("<p><b>$ of their callers, secrets and hosts are not drawn.</b></p>", left_out);
  return html;
}

}  // namespace spawnd::cli
