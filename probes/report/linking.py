"""Plain sentences as HTML, in which components can be clicked and terms explain themselves."""

import re
from collections.abc import Collection

from markupsafe import Markup, escape

from circuits.support.text import printable
from probes.report.terms import Term, finder

_COMPONENT = re.compile(r"\b(L\d+(?:H\d+|MLP))\b")
_QUOTED = re.compile(r"(“[^”]*”)")
_LINK = Markup('<a class="part" href="#{0}" data-component="{0}">{0}</a>')
_TERM = Markup('<span class="term" tabindex="0" data-tip="{}: {}">{}</span>')


class Linker:
    """For one page. A term is explained once in each section."""

    def __init__(self, terms: dict[str, Term], components: Collection[str]) -> None:
        self._terms, self._finder, self._components = terms, finder(terms), components
        self._used: set[str] = set()
        self._in_section: set[str] = set()

    def new_section(self) -> str:
        self._in_section.clear()
        return ""

    def used(self) -> dict[str, str]:
        return {name: term.meaning for name, term in self._terms.items() if name in self._used}

    def parts(self, text: object) -> Markup:
        """Only the components."""
        return Markup().join(
            _LINK.format(piece) if piece in self._components else piece
            for piece in _COMPONENT.split(printable(str(text)))
        )

    def explained(self, text: object) -> Markup:
        """Components and terms. Words in curly quotes come from prompts, and are left alone."""
        pieces = enumerate(_QUOTED.split(printable(str(text))))
        return Markup().join(escape(x) if i % 2 else self._with_terms(x) for i, x in pieces)

    def _with_terms(self, text: str) -> Markup:
        found, done = Markup(), 0
        for match in self._finder.finditer(text) if self._terms else ():
            name = list(self._terms)[(match.lastindex or 1) - 1]
            if name not in self._in_section:
                self._in_section.add(name)
                self._used.add(name)
                found += self.parts(text[done : match.start()])
                found += _TERM.format(name, self._terms[name].meaning, match[0])
                done = match.end()
        return found + self.parts(text[done:])
