"""Adam's bias correction, and where AdamW differs from it."""

from typing import Any

import sympy as sp

from spec.claim import Steps, claim
from spec.formulas import adam as formulas
from spec.steps import Below, Derived, Equal, Let, Refute
from spec.symbols import array, j, total

t = sp.Symbol("t", integer=True, positive=True)
x, g, m = sp.symbols("x g m", real=True)
v, beta, beta1, beta2, lr, eps, decay = sp.symbols("v β β1 β2 α eps λ", positive=True)
SETTINGS = formulas.Settings(t, lr, beta1, beta2, eps, decay)
SYMPY: Any = sp
"""It has the one function that these formulas use."""
RATES = [beta1 < 1, beta2 < 1]


@claim(
    "optim.adam-bias",
    "Started at 0, the running mean m_t = β m_(t-1) + (1 - β) g_t is a weighted sum of g_1 to g_t"
    " whose weights add up to 1 - β^t, at every step t. So if every g_j has the same expectation,"
    " m_t / (1 - β^t) has it too. With g² for g, the same holds for the second moment.",
    hypotheses=("0 < β < 1.",),
)
def bias_correction() -> Steps:
    G, mu = array("g"), sp.Symbol("μ", real=True)

    def closed(steps: Any) -> Any:
        return total((1 - beta) * beta**steps * beta**-j * G[j], j, steps)

    yield Let("Consider this sum.", "m_t", closed(t))
    first = formulas.running_mean(sp.S.Zero, G[1], beta)
    yield Equal("It is right after the first step.", closed(1), first)
    following = formulas.running_mean(closed(t), G[t + 1], beta)
    yield Equal("If it is right at t, it is right at t + 1.", following, closed(t + 1))
    mean = sp.Function("E")
    recurrence = mean(t + 1) - formulas.running_mean(mean(t), mu, beta)
    expected = sp.rsolve(recurrence, mean(t), {mean(0): 0})
    yield Derived(
        "The update is linear, so expectations obey it too. Solve it with μ for each E[g_j].",
        "E[m_t]",
        expected,
        (1 - beta**t) * mu,
    )
    unbiased = formulas.corrected(expected, beta, t)
    yield Equal("The correction removes the factor.", unbiased, mu, given=beta < 1)
    yield Refute(Equal("No correction is needed.", expected, mu, given=beta < 1))
    late = formulas.corrected(expected, beta, t + 1)
    yield Refute(Equal("The count of steps may be off by one.", late, mu, given=beta < 1))


@claim(
    "optim.adam-first-step",
    "Without decay, Adam's first step from zero moments is -α g / (|g| + eps), whatever β1 and β2"
    " are. So it moves each entry by less than the learning rate α.",
    hypotheses=("0 < β1, β2 < 1, and eps is positive.",),
)
def first_step() -> Steps:
    settings = SETTINGS._replace(step=1, weight_decay=0)
    move = formulas.adam_step(SYMPY, x, g, sp.S.Zero, sp.S.Zero, settings)[0] - x
    stated = -lr * g / (abs(g) + eps)
    yield Derived("Run the formula. The corrections cancel.", "x' - x", move, stated, given=RATES)
    yield Below("The quotient is below 1.", lr * abs(g) / (abs(g) + eps), lr)
    yield Refute(Equal("eps may go under the root.", stated, -lr * g / sp.sqrt(g**2 + eps)))


@claim(
    "optim.adamw",
    "Adam with weight decay λ is Adam on the loss plus λ x² / 2. AdamW is Adam on the loss alone,"
    " less α λ x, with the same moments. Unlike in gradient descent, the two are different steps.",
    hypotheses=("0 < β1, β2 < 1, and eps is positive.",),
)
def decoupled_decay() -> Steps:
    def undecayed(gradient: Any) -> Any:
        first, second = beta1 * m + (1 - beta1) * gradient, beta2 * v + (1 - beta2) * gradient**2
        ratio = first / (1 - beta1**t) / (sp.sqrt(second / (1 - beta2**t)) + eps)
        return [x - lr * ratio, first, second]

    adam = list(formulas.adam_step(SYMPY, x, g, m, v, SETTINGS))
    adamw = list(formulas.adamw_step(SYMPY, x, g, m, v, SETTINGS))
    point, *moments = undecayed(g)
    yield Let("The textbook's step, with no decay.", "x'", point)
    penalized = undecayed(g + sp.diff(decay * x**2 / 2, x))
    yield Derived("Add the penalty's derivative to g.", "Adam", penalized, adam, given=RATES)
    shrunk = [point - lr * decay * x, *moments]
    yield Derived("Subtract α λ x from the point instead.", "AdamW", shrunk, adamw, given=RATES)
    yield Refute(Equal("The two reach the same point.", adam[0], adamw[0], given=RATES))
