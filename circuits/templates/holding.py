"""Which templates and words a search never sees. No seed changes the choice."""

from collections.abc import Iterable, Iterator
from hashlib import blake2b

from circuits.templates.drawing import Stock
from circuits.templates.file import TemplateFile
from circuits.templates.patterns import Pattern, Pools

SHARE = 4
"""One in this many is held back."""
LEAST_WORDS = 8


def divisions(file: TemplateFile, stock: Stock) -> Iterator[tuple[Stock, Stock]]:
    """The seen and the unseen stock: by templates and words, then by one of the two alone."""
    by_templates, by_words = _divided_templates(stock), _divided_words(file, stock.pools)
    for templates, pools in ((by_templates, by_words), (by_templates, ()), ((), by_words)):
        if templates is not None and pools is not None:
            seen, unseen = map(
                Stock, templates or [stock.templates] * 2, pools or [stock.pools] * 2
            )
            yield seen, unseen


def _divided_templates(stock: Stock) -> tuple[list[Pattern], list[Pattern]] | None:
    held = _mixed(each.written for each in stock.templates)[: len(stock.templates) // SHARE]
    seen = [each for each in stock.templates if each.written not in held]
    return (seen, [each for each in stock.templates if each.written in held]) if held else None


def _divided_words(file: TemplateFile, pools: Pools) -> tuple[Pools, Pools] | None:
    """A word is held back from every slot or from none, so a short list's words never are."""
    words = {slot: {file.slots.word(slot, index) for index in pool} for slot, pool in pools.items()}
    quotas = {
        slot: len(own) // SHARE
        for slot, own in words.items()
        if len(own) >= max(LEAST_WORDS, SHARE * sum(other == own for other in words.values()))
    }
    settled = {word for slot in words if slot not in quotas for word in words[slot]}
    held = set[str]()
    for slot, quota in quotas.items():
        held.update(_mixed(words[slot] - settled)[: max(0, quota - len(words[slot] & held))])
        settled |= words[slot]
    if not held:
        return None
    seen, unseen = {}, {}
    for slot, pool in pools.items():
        seen[slot] = [index for index in pool if file.slots.word(slot, index) not in held]
        unseen[slot] = [index for index in pool if file.slots.word(slot, index) in held] or [*pool]
    return seen, unseen


def _mixed(texts: Iterable[str]) -> list[str]:
    return sorted(texts, key=lambda text: blake2b(text.encode()).digest())
