"""A page as a parser sees it."""

from html.parser import HTMLParser


class Page(HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.elements, self.rows, self.pieces, self.in_cell = [], [], [], False
        self.feed(file.read_text(encoding="utf-8"))
        self.text = " ".join("".join(self.pieces).split())
        self.rows = [[" ".join(cell.split()) for cell in row] for row in self.rows]

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))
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
