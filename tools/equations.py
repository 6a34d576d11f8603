"""A MkDocs hook that turns the manual's LaTeX into MathML, which browsers show without scripts or a network."""

import html
import re

from latex2mathml.converter import convert


def on_page_markdown(markdown, **_):
    """Git hosts know the fence `math`, and the extension Arithmatex knows dollars."""
    return re.sub(r"^```math\n(.*?)^```", r"$$\n\1$$", markdown, flags=re.S | re.M)


def on_page_content(content, **_):
    return re.sub(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', _mathml, content, flags=re.S)


def _mathml(match):
    latex = html.unescape(match[2]).replace("{aligned}", "{split}")  # the converter knows only this name
    if match[1] == "span":
        return convert(latex)
    return f'<div class="equations">{convert(latex, display="block")}</div>'
