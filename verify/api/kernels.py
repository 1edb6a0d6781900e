"""`audit` for the operations that are judged through the search of `compare`."""

import re
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any

from verify.auditing.audits import CHECKS
from verify.auditing.kernels.audits import KernelAudit
from verify.auditing.kernels.examples import Examples
from verify.comparing.comparison import Settings
from verify.comparing.remote import Request, compare_in_worker
from verify.comparing.runners.base import Pair
from verify.dtypes import dtype_named
from verify.errors import UsageError, listed, unknown, whole_number
from verify.operations.contract import Contract
from verify.operations.kernels import FULLER, KERNELS
from verify.reports.comparison import ComparisonReport
from verify.reports.writers import comparison_writer
from verify.subjects.subject import Target
from verify.system.paths import source_files


def fuller(operation: object, error: UsageError) -> str | None:
    """The kernel to audit instead, if the subject needs an argument that only it has."""
    kernel = FULLER.get(operation) if isinstance(operation, str) else None
    missing = re.search(r"missing a required (?:keyword-only )?argument: '(\w+)'", str(error))
    if not (kernel and missing):
        return None
    further = {"weight", *kernel.options} & {*kernel.required, *kernel.options} - {"eps"}
    return kernel.name if any(missing[1] in kernel.spellings(name) for name in further) else None


def audit_kernel(
    name: str,
    target: Target,
    params: Mapping[str, Any],
    *,
    dtypes: Any,
    checks: Any,
    range: tuple[float, float] | None,
    width: int | None,
    masks: bool,
    seed: int,
    strict: bool,
    json: Any,
    html: Any,
    on_progress: Callable[[float], None],
    **unused: Any,
) -> ComparisonReport:
    """`unused` are the options of `audit` that only operations on rows have."""
    for option, value in unused.items():
        if value is not None and value is not False:
            raise UsageError(
                f"{option} does not apply to {name}, which is judged by comparison with a plain"
                f" form. `dlverify show {name}` lists the sizes and options that can be set."
            )
    kernel, params = KERNELS[name], {**params, **({} if width is None else {"width": width})}
    if not masks and "mask" in kernel.options:
        params["mask"] = None
    for check in listed("checks", checks):
        if check not in CHECKS:
            raise unknown("check", str(check), CHECKS)
    whole_number("seed", seed, least=0)
    Examples(kernel, params, seed)
    write = comparison_writer(json, html, source_files(target.function, target.vjp))
    formats = tuple(dict.fromkeys(map(dtype_named, listed("dtypes", dtypes))))
    asked = tuple(dict.fromkeys(listed("checks", checks)))
    job = KernelAudit(name, target, params, formats, asked, Contract(range).range, seed, strict)
    if not isinstance(target.function, str):
        result = job(nullcontext, on_progress)
    else:
        request = Request(Pair(target.function, name), None, Settings(), job=job)
        result = compare_in_worker(request, target.timeout, on_progress)
    write(result)
    return ComparisonReport(**vars(result))
