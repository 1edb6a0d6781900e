"""What an audit tried, told once for all the sections that share it."""

from collections.abc import Iterator

from verify.findings import AuditResult


def coverage_paragraphs(report: AuditResult) -> Iterator[str]:
    sections = [section for section in report.sections if section.tried]
    shared: dict[tuple[str, ...], list[str]] = {}
    for statement in dict.fromkeys(text for section in sections for text in section.tried):
        having = [section for section in sections if statement in section.tried]
        dtypes, checks = {s.dtype for s in having}, {s.check for s in having}
        if having == sections:
            where = []
        elif having == [section for section in sections if section.check in checks]:
            where = list(checks)
        elif having == [section for section in sections if section.dtype in dtypes]:
            where = list(dtypes)
        else:
            where = [f"{section.dtype} {section.check}" for section in having]
        shared.setdefault(tuple(sorted(where)), []).append(statement)
    for names, statements in sorted(shared.items(), key=lambda item: bool(item[0])):
        place = f" ({', '.join(names)})" if names else ""
        yield f"Tried{place}: {'; '.join(statements)}."
