"""Users' names as text in Markdown and LaTeX: no markup, no link, and no way out of a table's cell."""

import re

# Besides inline markup: what starts a list, and what GitHub and the Hub would turn into a link or an emoji.
MARKDOWN = re.compile(r"([\\`*_\[\]<>|&~$#@]|^[-+]|:(?=\S))|(^\d+(?=[.)](?: |$))|www(?=\.))(.)", re.IGNORECASE)

GREEK = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau phi chi psi omega"
LATEX = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        **{character: f"{{{character}}}" for character in "[]*"},  # after a row's \\ they would be its arguments
        **{letter: f"$\\{name}$" for letter, name in zip("αβγδεζηθικλμνξπρστφχψω", GREEK.split(), strict=True)},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "−": "$-$",
        "–": "--",
    }
)


def markdown_text(text: str) -> str:
    return MARKDOWN.sub(r"\2\\\1\3", _one_line(text))


def latex_text(text: str) -> str:
    return _one_line(text).translate(LATEX)


def _one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text).strip()
