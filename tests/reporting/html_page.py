"""A page as a parser sees it."""

from html.parser import HTMLParser


class Page(HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.elements, self.rows, self.pieces, self.in_cell = [], [], [], False
        self.starts = []  # of each table: its id, and its first row
        self.feed(file.read_text(encoding="utf-8"))
        self.text = " ".join("".join(self.pieces).split())
        self.rows = [[" ".join(cell.split()) for cell in row] for row in self.rows]
        ends = [*(start for _, start in self.starts[1:]), None]
        self.tables = {name: self.rows[start:end] for (name, start), end in zip(self.starts, ends, strict=False)}

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))
        if tag == "table":
            self.starts.append((dict(attributes).get("id"), len(self.rows)))
        if tag == "tr":
            self.rows.append([])
        if tag in ("td", "th"):
            self.rows[-1].append("")
            self.in_cell = True

    def handle_endtag(self, tag):
        self.in_cell &= tag not in ("td", "th")

    def handle_data(self, data):
        self.pieces.append(data)
        if self.in_cell:
            self.rows[-1][-1] += data

    def values(self, attribute):
        return [attributes[attribute] for _, attributes in self.elements if attribute in attributes]

    @property
    def tags(self):
        return {tag for tag, _ in self.elements}
