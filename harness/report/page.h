#pragma once

#include <initializer_list>
#include <pugixml.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "harness/report/table.h"

namespace plumbline {

using Attributes = std::initializer_list<std::pair<const char*, std::string>>;
using Facts = std::vector<std::pair<std::string, std::string>>;

// Appends an HTML, SVG or XML element. Text and attributes are escaped when the tree is written.
pugi::xml_node add_element(pugi::xml_node parent, const char* tag, Attributes attributes = {},
                           std::string_view text = "");

void add_paragraph(pugi::xml_node parent, std::string_view text, Tone tone = Tone::plain);
void add_facts(pugi::xml_node parent, const Facts& facts);
void add_table(pugi::xml_node parent, const Table& table);

// A captioned figure, and in it the <svg> that is returned, which scales to its column's width.
pugi::xml_node add_svg(pugi::xml_node parent, const std::string& caption, double width,
                       double height);
// A coordinate as an attribute.
std::string svg_number(double value);

std::string xml_text(const pugi::xml_document& document, unsigned format);

// Of a command that judges, as its exit code goes.
inline Tone verdict_tone(bool failed, bool falls_short) {
  return failed ? Tone::bad : falls_short ? Tone::warning : Tone::good;
}

// One HTML file with no script, which fetches nothing. Its classes are in page.css.
class Page {
 public:
  Page(const std::string& title, const std::string& headline, Tone tone);

  pugi::xml_node header() const { return header_; }
  pugi::xml_node add_section(const std::string& title);

  std::string html() const;

 private:
  pugi::xml_document document_;
  pugi::xml_node header_;
};

}  // namespace plumbline
