"""The token audit of a pair file or a template file, in words."""

from probes.report.formats import listed, plural
from probes.results.study import Audit, FileEncoding, TemplateAudit


def audit_summary(audit: Audit) -> str:
    dropped = sum(map(len, audit.dropped.values()))
    adjusted = len({row for rows in audit.adjusted.values() for row in rows})
    scanned, distinct = len(audit.scanned_rows), audit.distinct_pairs
    which = (
        "all scanned" if scanned == distinct else f"a sample of {scanned:,} scanned (--examples)"
    )
    counts = f"{plural(audit.rows, 'row')}, {dropped:,} dropped, {adjusted:,} adjusted"
    return f"{counts}; {plural(distinct, 'distinct pair')}, {which}"


def audit_lines(audit: Audit) -> list[str]:
    lines = [_encoding_line(audit.encoding)] if audit.encoding else []
    lines += _template_lines(audit.templates) if audit.templates else []
    actions = {"dropped": audit.dropped, "adjusted": audit.adjusted, "kept": audit.kept}
    lines += [
        f"{action} {len(rows):,}: {reason} (row{'s' * (len(rows) > 1)} {listed(rows)})"
        for action, reasons in actions.items()
        for reason, rows in reasons.items()
    ]
    if several := audit.rows_with_answers_of_several_tokens:
        lines.append(f"{several:,} with an answer of several tokens, scored by its log-probability")
    if audit.numerals_read_as_text:
        lines.append("the answers are numerals, read as text; for token ids use --answer-tokenizer")
    for row in audit.decoded:
        sides = row.answers, row.wrong_answers
        texts = row.texts or [["".join(tokens) for tokens in side] for side in sides]
        right, wrong = (" or ".join(map(_answer, *each)) for each in zip(sides, texts, strict=True))
        lines.append(f"row {row.row} is scored as {right} against {wrong}")
    return lines


def _template_lines(about: TemplateAudit) -> list[str]:
    lines = [
        f"left out of {slot}: {', '.join(map(repr, words))} ({reason})"
        for slot, reasons in about.left_out.items()
        for reason, words in reasons.items()
    ]
    lines += [f"{place} has no one number of tokens" for place in about.several_lengths]
    if unused := [template for template, count in about.prompts.items() if not count]:
        lines.append(f"no pair is from {plural(len(unused), 'template')}, such as {unused[0]!r}")
    if held := about.held_back:
        words = {word for each in held.words.values() for word in each}
        counts = {"template": len(held.templates), "word": len(words)}
        kinds = (plural(count, kind) for kind, count in counts.items() if count)
        lines.append(f"held back from the search: {listed(kinds)}")
    return lines


def _answer(tokens: list[str], text: str) -> str:
    """An answer's tokens, after the whole of it where they hold only parts of its characters."""
    pieces = "+".join([*map(repr, tokens[:8]), *"…" * (len(tokens) > 8)])
    if "".join(tokens) == text:
        return pieces
    return f"{text!r} ({pieces})".replace(r"\\x", r"\x")  # `repr` doubles a byte's backslash


def _encoding_line(encoding: FileEncoding) -> str:
    sample = f"line {encoding.line} reads {encoding.text!r}"
    if not encoding.assumed:
        return f"read as {encoding.name} (--encoding), so {sample}"
    return (
        f"the file was assumed to be Windows-1252 ({encoding.name}), "
        f"so {sample}; if that is wrong, name its encoding with --encoding"
    )
