"""The token audit of a pair file, in words."""

from probes.report.formats import Results, listed


def audit_summary(audit: Results) -> str:
    dropped = sum(map(len, audit["dropped"].values()))
    adjusted = len({row for rows in audit["adjusted"].values() for row in rows})
    scanned, distinct = len(audit["scanned_rows"]), audit["distinct_pairs"]
    which = (
        "all scanned" if scanned == distinct else f"a sample of {scanned:,} scanned (--examples)"
    )
    counts = f"{audit['rows']:,} rows, {dropped:,} dropped, {adjusted:,} adjusted"
    return f"{counts}; {distinct:,} distinct pairs, {which}"


def audit_lines(audit: Results) -> list[str]:
    lines = [
        f"{action} {len(rows):,}: {reason} (row{'s' * (len(rows) > 1)} {listed([*map(str, rows)])})"
        for action in ("dropped", "adjusted", "kept")
        for reason, rows in audit[action].items()
    ]
    if several := audit["rows_with_answers_of_several_tokens"]:
        lines.append(f"{several:,} with an answer of several tokens, scored by its log-probability")
    if audit["numerals_read_as_text"]:
        lines.append("the answers are numerals, read as text; for token ids use --answer-tokenizer")
    for row in audit["decoded"]:
        right, wrong = (
            " or ".join("+".join(map(repr, tokens[:8])) for tokens in row[side])
            for side in ("answers", "wrong_answers")
        )
        lines.append(f"row {row['row']} is scored as {right} against {wrong}")
    return lines
