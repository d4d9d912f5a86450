#include "client/cli/policy/report_html.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/text.h"

namespace spawnd::cli {
namespace {

// Characters that reorder the text around them, or that take no room.
bool IsInvisible(uint32_t code) {
  constexpr std::pair<uint32_t, uint32_t> kRanges[] = {
      {0xad, 0xad},     {0x34f, 0x34f},   {0x61c, 0x61c},   {0x115f, 0x1160},  {0x180b, 0x180f},
      {0x200b, 0x200f}, {0x2028, 0x202e}, {0x2060, 0x206f}, {0x3164, 0x3164},  {0xfeff, 0xfeff},
      {0xffa0, 0xffa0}, {0xfff9, 0xfffb}, {0xfffe, 0xffff}, {0xe0000, 0xe0fff}};
  return std::any_of(std::begin(kRanges), std::end(kRanges), [code](const auto& range) {
    return code >= range.first && code <= range.second;
  });
}

}  // namespace

void Html::CopyToGap(absl::string_view& markup) {
  const size_t gap = std::min(markup.find('$'), markup.size());
  text_.append(markup.data(), gap);
  markup.remove_prefix(std::min(gap + 1, markup.size()));
}

void Html::Put(absl::string_view text) {
  constexpr size_t kLongest = 1000;
  const std::string utf8 = Printable(text.substr(0, kLongest));
  for (size_t i = 0, length = 0; i < utf8.size(); i += length) {
    const unsigned char lead = utf8[i];
    length = lead < 0x80 ? 1 : lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
    uint32_t code = length == 1 ? lead : lead & (0x7f >> length);
    for (size_t next = 1; next < length; ++next) code = code << 6 | (utf8[i + next] & 0x3f);
    if (IsInvisible(code)) {
      absl::StrAppend(&text_, "\\u{", absl::Hex(code), "}");
    } else if (code == '<' || code == '>' || code == '&' || code == '"' || code == '\'') {
      absl::StrAppend(&text_, "&#", code, ";");
    } else {
      text_.append(utf8, i, length);
    }
  }
  if (text.size() > kLongest)
    absl::StrAppend(&text_, "… (", text.size() - kLongest, " more bytes)");
}

Html FoldedList(size_t count, size_t shown, size_t most, const std::function<Html(size_t)>& item) {
  if (count == 0) return Html("<span class='dim'>none</span>");
  Html list("<ul>");
  for (size_t i = 0; i < std::min(count, most); ++i) {
    if (i == shown) list.Add("</ul><details><summary>$ more</summary><ul>", count - shown);
    list.Add("<li>$</li>", item(i));
  }
  if (count > most) list.Add("<li class='dim'>and $ more, not listed</li>", count - most);
  list.Add("</ul>");
  if (std::min(count, most) > shown) list.Add("</details>");
  return list;
}

std::string Counted(size_t count, absl::string_view noun) {
  return absl::StrCat(count, " ", noun, count == 1 ? "" : "s");
}

Html ReportStyle() {
  return Html(R"(<style>
:root { color-scheme: light dark; --ink: #1b1f24; --dim: #59636e; --page: #fff; --panel: #f4f6f8;
  --rule: #d1d9e0; --link: #0a58ca; --bad: #b3261e; --warn: #8a5a00; --use: #0b6b58 }
@media screen and (prefers-color-scheme: dark) {
  :root { --ink: #e6edf3; --dim: #9da7b1; --page: #0f1318; --panel: #1a2028; --rule: #39424d;
    --link: #79b8ff; --bad: #ff9088; --warn: #e8b84a; --use: #5fd4b8 } }
body { font: 14px/1.5 system-ui, sans-serif; color: var(--ink); background: var(--page);
  max-width: 1080px; margin: 0 auto; padding: 16px 24px 48px; overflow-wrap: anywhere }
h1 { font-size: 24px; margin: 8px 0 }
h2 { font-size: 19px; margin: 28px 0 10px; border-bottom: 1px solid var(--rule) }
h3 { font-size: 15px; margin: 18px 0 6px }
p { margin: 6px 0 }
a { color: var(--link); text-decoration: none }
a:hover, nav a { text-decoration: underline }
nav, .counts, .legend { display: flex; flex-wrap: wrap; gap: 6px 18px; margin: 10px 0 }
code { font: 12.5px ui-monospace, monospace; unicode-bidi: isolate }
ul { list-style: none; margin: 0; padding: 0 }
summary { cursor: pointer }
dl { display: grid; grid-template-columns: 9em 1fr; gap: 2px 12px; margin: 8px 0 }
dt, .dim { color: var(--dim); font-weight: normal }
dd { margin: 0 }
.counts { gap: 8px }
.counts span { background: var(--panel); border: 1px solid var(--rule); border-radius: 6px;
  padding: 4px 14px }
.counts b { font-size: 19px }
.level { font-size: 11px; font-weight: bold; text-transform: uppercase; border: 1px solid;
  border-radius: 4px; padding: 1px 6px; white-space: nowrap }
.error, .high, .route { color: var(--bad) }
.medium, .route-use { color: var(--warn) }
.uses { color: var(--use) }
.finding { border-left: 3px solid var(--rule); padding-left: 12px; margin: 12px 0 }
.finding h3 { margin: 0 }
.finding li { margin: 4px 0 8px; break-inside: avoid }
.scroll { overflow: auto; max-height: min(85vh, 60em); width: fit-content; max-width: 100%;
  border: 1px solid var(--rule) }
table { border-collapse: separate; border-spacing: 0 }
th, td { border: solid var(--rule); border-width: 0 1px 1px 0; padding: 4px 10px; text-align: left;
  vertical-align: top }
th { background: var(--panel); font-weight: 600 }
thead th { position: sticky; top: 0; z-index: 2; vertical-align: bottom }
tbody th { position: sticky; left: 0; z-index: 1; min-width: 11em; max-width: 20em }
thead th:first-child { left: 0; z-index: 3 }
tbody tr:hover td { background: var(--panel) }
td { min-width: 8em }
.lists tbody th { min-width: 19em; max-width: 26em }
th summary { font-weight: normal }
.bounds td { min-width: 11em }
.bounds td li { padding-left: 1.5em; text-indent: -1.5em }
.matrix td { text-align: center; white-space: nowrap; min-width: 0 }
.matrix thead th { max-width: 14em; overflow-wrap: break-word }
.wide td, .wide thead th + th { padding: 4px }
.wide thead th + th span { writing-mode: vertical-rl; rotate: 180deg; max-height: 15em }
.profile { border-bottom: 1px solid var(--rule); padding: 4px 0 }
.profile dl { margin-left: 16px }
.profile:has(:target), tr:target > * { background: var(--panel); outline: 1px solid var(--link) }
:target { scroll-margin-top: 64px }
.diagram { width: 100%; height: auto }
svg text { font: 12px ui-monospace, monospace; fill: var(--ink) }
svg .heading { font: bold 12px system-ui, sans-serif; fill: var(--dim) }
svg rect { fill: var(--panel); stroke: var(--dim) }
svg path { fill: none; stroke: currentColor; stroke-width: 1.4 }
svg marker path { fill: var(--ink); stroke: none }
svg .plain { color: var(--dim); stroke-width: 1 }
svg .holds { stroke-width: 2.2 }
svg .uses { stroke-dasharray: 7 4 }
svg .possibly { stroke-dasharray: 1 4; stroke-linecap: round; stroke-width: 2 }
svg .spawn { color: var(--link) }
svg .route { stroke-dasharray: 9 3 2 3 }
svg:has(.group:hover) .group:not(:hover) { opacity: .15 }
svg:has(a:focus-visible) .group:not(:focus-within) { opacity: .15 }
@media print {
  body { max-width: none; padding: 0; font-size: 11px }
  nav { display: none }
  .scroll { overflow: visible; max-height: none }
  thead th, tbody th { position: static }
  .wide { font-size: 8px }
  .wide td, .wide thead th + th { padding: 1px }
  .diagram { max-height: 90vh }
  tr { break-inside: avoid }
  h2, h3, #access .legend { break-after: avoid }
  code { font-size: 10px }
  .matrix li { display: inline-block; margin-right: 1em }
  .matrix tbody th { max-width: 32em }
  ::details-content { content-visibility: visible } }
</style>)");
}

}  // namespace spawnd::cli
