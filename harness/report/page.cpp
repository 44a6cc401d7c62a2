#include "harness/report/page.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <sstream>

#include "harness/report/text.h"

namespace plumbline {
namespace {

std::string tone_class(Tone tone) {
  constexpr std::array<const char*, 5> kClasses = {"", "good", "warning", "bad", "muted"};
  return kClasses[static_cast<size_t>(tone)];
}

void add_cell(pugi::xml_node row, const Column& column, const Cell& cell) {
  constexpr size_t kLongText = 48;
  std::string classes = tone_class(cell.tone);
  if (column.numeric) classes += " numeric";
  if (cell.text.size() > kLongText) classes += " long";
  std::string style;
  if (cell.bar) {
    classes += " bar";
    style = fmt::format("--share:{:.0f}%", 100 * std::clamp(*cell.bar, 0.0, 1.0));
  }
  add_element(row, "td", {{"class", classes}, {"style", style}}, cell.text);
}

}  // namespace

pugi::xml_node add_element(pugi::xml_node parent, const char* tag, Attributes attributes,
                           std::string_view text) {
  pugi::xml_node element = parent.append_child(tag);
  for (const auto& [name, value] : attributes) {
    if (!value.empty()) element.append_attribute(name) = printable(value).c_str();
  }
  // Even empty text forces an end tag. HTML would read <td/> as a tag left open.
  element.append_child(pugi::node_pcdata).set_value(printable(text).c_str());
  return element;
}

void add_paragraph(pugi::xml_node parent, std::string_view text, Tone tone) {
  add_element(parent, "p", {{"class", tone_class(tone)}}, text);
}

void add_facts(pugi::xml_node parent, const Facts& facts) {
  const pugi::xml_node list = add_element(parent, "dl");
  for (const auto& [name, value] : facts) {
    if (value.empty()) continue;
    const pugi::xml_node item = add_element(list, "div");
    add_element(item, "dt", {}, name);
    add_element(item, "dd", {}, value);
  }
}

void add_table(pugi::xml_node parent, const Table& table) {
  const pugi::xml_node node =
      add_element(add_element(parent, "div", {{"class", "scroll"}}), "table");
  const pugi::xml_node titles = add_element(add_element(node, "thead"), "tr");
  for (const Column& column : table.columns) {
    add_element(titles, "th", {{"class", column.numeric ? "numeric" : ""}}, column.title);
  }
  const pugi::xml_node body = add_element(node, "tbody");
  for (const auto& cells : table.rows) {
    const pugi::xml_node row = add_element(body, "tr");
    for (size_t i = 0; i < cells.size(); ++i) add_cell(row, table.columns[i], cells[i]);
  }
}

pugi::xml_node add_svg(pugi::xml_node parent, const std::string& caption, double width,
                       double height) {
  const pugi::xml_node figure = add_element(parent, "figure");
  add_element(figure, "figcaption", {}, caption);
  return add_element(figure, "svg",
                     {{"viewBox", fmt::format("0 0 {} {}", width, height)},
                      {"role", "img"},
                      {"aria-label", caption}});
}

std::string svg_number(double value) { return fmt::format("{:.1f}", value); }

std::string xml_text(const pugi::xml_document& document, unsigned format) {
  std::ostringstream text;
  document.save(text, "  ", format);
  return text.str();
}

Page::Page(const std::string& title, const std::string& headline, Tone tone) {
  document_.append_child(pugi::node_doctype).set_value("html");
  const pugi::xml_node html = add_element(document_, "html", {{"lang", "en"}});
  const pugi::xml_node head = add_element(html, "head");
  add_element(head, "meta", {{"charset", "utf-8"}}).remove_children();
  add_element(head, "meta", {{"name", "viewport"}, {"content", "width=device-width"}})
      .remove_children();
  add_element(head, "title", {}, title + " - Plumbline");
  add_element(head, "style", {},
#include "page_style.inc"
  );
  header_ = add_element(add_element(add_element(html, "body"), "main"), "header");
  add_element(header_, "div", {{"class", "brand"}}, "Plumbline");
  add_element(header_, "h1", {}, title);
  add_element(header_, "p", {{"class", "headline " + tone_class(tone)}}, headline);
}

pugi::xml_node Page::add_section(const std::string& title) {
  const pugi::xml_node section = add_element(header_.parent(), "section", {{"id", title}});
  add_element(section, "h2", {}, title);
  return section;
}

std::string Page::html() const {
  return xml_text(document_, pugi::format_raw | pugi::format_no_declaration) + '\n';
}

}  // namespace plumbline
