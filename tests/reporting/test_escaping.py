import html
import re
import string
import unicodedata

import pytest
from markdown_it import MarkdownIt

from mdlt_timm.reporting.escaping import latex_text, markdown_text

NAMES = [string.punctuation, "1. first", "2) second", "- item", "+ item", "    code", "# title", "> quote", "---"]
NAMES += ["![a](b)", "&amp;", "<b>", "~~gone~~", "a\\", "a\\|b", "__init__", "```", "[a]: b"]


@pytest.mark.parametrize("name", NAMES)
def test_a_name_renders_as_itself_in_a_paragraph_and_in_a_cell(name):
    render, text = MarkdownIt().enable(["table", "strikethrough"]).render, markdown_text(name)
    for page, tag in ((render(text), "p"), (render(f"| a | b |\n|--|--|\n| {text} | |"), "td")):
        assert html.unescape(re.search(f"<{tag}>([^<]*)</{tag}>", page)[1]) == name.strip()


def test_addresses_are_broken_up_and_ordinary_text_is_left_readable():
    assert markdown_text("https://www.example.org :cat:") == r"https\://www\.example.org \:cat:"
    for plain in ("97.1", "boda-m (lr=0.001, steps=5)", "timm/resnet50.a1", "PACS: test accuracy, %"):
        assert markdown_text(plain) == plain


def test_greek_letters_become_their_latex_commands():
    for letter in "αβγδεζηθικμνξπρστφχψω":
        assert latex_text(letter) == f"$\\{unicodedata.name(letter).split()[-1].lower()}$"
    assert latex_text("λ = 1") == r"$\lambda$ = 1"
